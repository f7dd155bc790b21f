"""The saved format of fits: each type's name in the file, its class and its fields, and how older versions differ.

The strings in this table are the format. They stay as they are when a class or a field is renamed. Any other change
needs a new `VERSION`, with an entry in `ADDED`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, TypeVar

from fastrisk import algorithms, families, losses, penalties, priors, schedules, terms
from fastrisk._additive.basis import AdditiveBasis, Product
from fastrisk._additive.margins import Curve, Levels, Numbers
from fastrisk._additive.smoothness import Smoothness
from fastrisk._bases import Architecture, FourierBasis, PolynomialBasis
from fastrisk._data.schema import Column, Schema
from fastrisk._hypotheses import Parametric
from fastrisk._memory import Memory
from fastrisk._models import Additive, Conditional, Constant, Finite, Linear, Polynomial, RandomFeatures
from fastrisk._names import ByName
from fastrisk._network import Network, NetworkHypothesis
from fastrisk._strategies import ERM, MAP, MLE, SRM

FORMAT, VERSION = "fastrisk.fit", 3

T = TypeVar("T")


@dataclass(frozen=True, repr=False)
class _Unsaved(losses.Loss):
    """Stands in for the user's code: a loss, a callback, a schedule or a hypothesis. Predictions need none of them."""

    description: str

    def __repr__(self) -> str:
        return f"<unsaved {self.description}>"

    def __call__(self, *_: object) -> NoReturn:
        raise TypeError(f"a saved fit holds no code, so {self.description} is gone: build the method again, or pickle")

    _kernel = __call__


@dataclass(frozen=True)
class SavedType:
    cls: type | None
    """None for a class that imports this module. It is filled in by `saved_as`."""
    keys: str = ""
    """The keys in the file, separated by spaces."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """For a key that is no longer the name of its attribute, that name."""

    @property
    def attributes(self) -> dict[str, str]:
        """For each key, the attribute that it is read from, and the argument that it is passed back as."""
        return {key: self.renamed.get(key, key) for key in self.keys.split()}


TYPES = {
    "Fit": SavedType(
        None,
        "method hypothesis link family classes n objective empirical_risk status gap certified history rank index "
        "feature_names solver had_offset memory smoothness",
        {"memory": "_memory", "smoothness": "_smoothness"},
    ),
    "Memory": SavedType(Memory, "updates epochs rows weight iterate velocity squares total"),
    "Method": SavedType(None, "model strategy algorithm"),
    "Parametric": SavedType(Parametric, "model params inputs basis shift link family classes schema had_offset"),
    "NetworkHypothesis": SavedType(
        NetworkHypothesis, "model params inputs basis shift link family classes schema had_offset"
    ),
    "Architecture": SavedType(Architecture, "model"),
    "PolynomialBasis": SavedType(PolynomialBasis, "degree legendre centre scale mixing to_user magnitudes blocks"),
    "FourierBasis": SavedType(FourierBasis, "features bandwidth seed to_user"),
    "AdditiveBasis": SavedType(AdditiveBasis, "products has_names lams"),
    "Product": SavedType(Product, "term margins drops_first"),
    "Numbers": SavedType(Numbers, "name position size extremes mean"),
    "Levels": SavedType(Levels, "name position labels values edges baseline open shares"),
    "Curve": SavedType(Curve, "name position breaks degree baseline means mixing roughness"),
    "Smoothness": SavedType(Smoothness, "edf covariances"),
    "ByName": SavedType(ByName, "pairs"),
    "Schema": SavedType(Schema, "columns numbers_first"),
    "Column": SavedType(Column, "name levels baseline unused open shares size"),
    "Unsaved": SavedType(_Unsaved, "description"),
    "Linear": SavedType(Linear, "intercept lower upper unseen"),
    "Additive": SavedType(Additive, "terms intercept unseen lower upper"),
    "Constant": SavedType(Constant),
    "Polynomial": SavedType(Polynomial, "degree basis"),
    "RandomFeatures": SavedType(RandomFeatures, "n_features bandwidth seed"),
    "Network": SavedType(Network, "hidden activation bias seed"),
    "Finite": SavedType(Finite, "hypotheses"),
    "Conditional": SavedType(Conditional, "model family"),
    "ERM": SavedType(ERM, "loss"),
    "SRM": SavedType(SRM, "loss penalty lam standardize"),
    "MLE": SavedType(MLE),
    "MAP": SavedType(MAP, "prior"),
    "algorithms.Auto": SavedType(algorithms.Auto, "tol callback max_iter"),
    "algorithms.Newton": SavedType(algorithms.Newton, "tol callback max_iter"),
    "algorithms.CoordinateDescent": SavedType(algorithms.CoordinateDescent, "tol callback max_iter"),
    "algorithms.LBFGS": SavedType(algorithms.LBFGS, "tol callback max_iter"),
    "algorithms.GD": SavedType(algorithms.GD, "tol callback step momentum max_iter"),
    "algorithms.SGD": SavedType(
        algorithms.SGD, "tol callback batch_size step epochs momentum average shuffle seed every"
    ),
    "algorithms.Adam": SavedType(
        algorithms.Adam, "tol callback batch_size step epochs beta1 beta2 epsilon shuffle seed every"
    ),
    "algorithms.SVRG": SavedType(algorithms.SVRG, "tol callback batch_size step epochs shuffle seed every"),
    "families.Gaussian": SavedType(families.Gaussian, "sd"),
    "families.Laplace": SavedType(families.Laplace, "scale"),
    "families.StudentT": SavedType(families.StudentT, "df scale"),
    "families.Bernoulli": SavedType(families.Bernoulli, "link"),
    "families.Threshold": SavedType(families.Threshold, "flip"),
    "families.Categorical": SavedType(families.Categorical),
    "families.Poisson": SavedType(families.Poisson),
    "families.NegativeBinomial": SavedType(families.NegativeBinomial, "shape"),
    "families.Gamma": SavedType(families.Gamma, "shape"),
    "losses.ZeroOne": SavedType(losses.ZeroOne),
    "losses.Log": SavedType(losses.Log),
    "losses.Squared": SavedType(losses.Squared),
    "losses.Absolute": SavedType(losses.Absolute),
    "losses.Logistic": SavedType(losses.Logistic),
    "losses.Softmax": SavedType(losses.Softmax),
    "losses.Hinge": SavedType(losses.Hinge),
    "losses.SquaredHinge": SavedType(losses.SquaredHinge),
    "losses.Perceptron": SavedType(losses.Perceptron),
    "losses.Exponential": SavedType(losses.Exponential),
    "losses.Poisson": SavedType(losses.Poisson),
    "losses.Gamma": SavedType(losses.Gamma),
    "losses.Huber": SavedType(losses.Huber, "delta"),
    "losses.Quantile": SavedType(losses.Quantile, "q"),
    "losses.EpsilonInsensitive": SavedType(losses.EpsilonInsensitive, "epsilon"),
    "losses.Tweedie": SavedType(losses.Tweedie, "power"),
    "penalties.L1": SavedType(penalties.L1, "factors"),
    "penalties.L2": SavedType(penalties.L2, "factors"),
    "penalties.ElasticNet": SavedType(penalties.ElasticNet, "l1_ratio factors"),
    "penalties.GroupLasso": SavedType(penalties.GroupLasso, "groups"),
    "penalties.Roughness": SavedType(penalties.Roughness, "factors"),
    "terms.Spline": SavedType(terms.Spline, "column knots degree"),
    "terms.Bins": SavedType(terms.Bins, "column edges"),
    "terms.Factor": SavedType(terms.Factor, "column"),
    "terms.Interaction": SavedType(terms.Interaction, "a b"),
    "priors.Gaussian": SavedType(priors.Gaussian, "sd"),
    "priors.Laplace": SavedType(priors.Laplace, "scale"),
    "priors.Beta": SavedType(priors.Beta, "a b"),
    "schedules.InversePower": SavedType(schedules.InversePower, "first decay power"),
    "schedules.Exponential": SavedType(schedules.Exponential, "first half_life"),
    "schedules.Cosine": SavedType(schedules.Cosine, "first updates"),
}

ADDED: dict[int, dict[str, dict[str, Any]]] = {
    2: {
        # Version 1 did not record an offset, so its fits go on predicting without one.
        "Fit": {"solver": (), "had_offset": False},
        "Parametric": {"had_offset": False},
        # With no blocks, a polynomial keeps the powers and products of indicators that it was fitted with.
        "PolynomialBasis": {"blocks": ()},
        "Column": {"unused": (), "open": False, "shares": None, "size": None},
        "Linear": {"unseen": "error"},
    },
    3: {
        "families.Bernoulli": {"link": "logit"},
        "Fit": {"memory": None, "smoothness": None},
        **{f"algorithms.{name}": {"every": None} for name in ("SGD", "Adam", "SVRG")},
    },
}
"""The keys that each version added, with the values that give an older file its old behaviour."""


def migrated(name: str, entries: dict[str, Any], version: int) -> dict[str, Any]:
    """The entries of an object from a file of that version, as the current version has them."""
    for later in range(version + 1, VERSION + 1):
        entries = entries | ADDED[later].get(name, {})
    return entries


def saved_as(name: str) -> Callable[[type[T]], type[T]]:
    """Gives a row of `TYPES` its class."""

    def register(cls: type[T]) -> type[T]:
        TYPES[name] = replace(TYPES[name], cls=cls)
        return cls

    return register
