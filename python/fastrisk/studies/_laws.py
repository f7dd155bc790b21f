"""What theory says about fitted methods, where its conditions can be seen to hold."""

import math

import numpy as np

from fastrisk import designs, families, losses
from fastrisk._bases import count_terms
from fastrisk._links import Link
from fastrisk._method import Method
from fastrisk._models import Conditional, Constant, Linear, Polynomial
from fastrisk._population import Empirical, Joint
from fastrisk._population.noise import noise_of
from fastrisk._population.scoring import parametric
from fastrisk._strategies import ERM, MLE
from fastrisk._values import Floats
from fastrisk.algorithms import LBFGS, Auto, CoordinateDescent, Newton
from fastrisk.studies._result import Law


def tail_note(index: float, values: Floats, is_lopsided: bool = False) -> str | None:
    """A warning if theory or the replicates show heavy tails. `index` is the order of the first infinite moment."""
    advice = "Read medians: means and standard errors are unreliable."
    if index <= 2:
        return f"Heavy tails: the loss has an infinite {'mean' if index <= 1 else 'variance'}. {advice}"
    with np.errstate(all="ignore"):
        # Under light tails the largest replicate is a few times the 90% point.
        extreme = abs(values).max(axis=0) > 25 * np.quantile(abs(values), 0.9, axis=0, method="higher")
        skewed = (abs(values).mean(axis=0) > 10 * np.median(abs(values), axis=0)) & np.median(values, axis=0).astype(
            bool
        )
    if is_lopsided or (len(values) >= 20 and (extreme | skewed).any()):
        return f"Heavy tails: a few replicates are far above the rest. {advice}"
    return None


def _parameters(method: Method, P: Joint) -> tuple[int, bool] | None:
    """How many parameters a score has and whether one is an intercept, if the method is plain and holds the truth."""
    model, truth, design = method._scores, parametric(P.truth), P.design
    exact = isinstance(method.algorithm, Auto | Newton | LBFGS | CoordinateDescent)
    if not (truth and exact and method.algorithm._recipe().budget is None and isinstance(method.strategy, ERM | MLE)):
        return None
    if not isinstance(model, Constant | Polynomial) and model not in (Linear(), Linear(intercept=False)):
        return None
    degree, intercept = getattr(model, "degree", int(isinstance(model, Linear))), getattr(model, "intercept", True)
    true_degree = 0 if truth.inputs == 0 else 1 if truth.basis is None else getattr(truth.basis, "degree", math.inf)
    if true_degree > degree or (not intercept and truth._in_user_units()[-1].any()):
        return None
    if isinstance(design, designs.Fixed):
        if degree > 1:
            enough = design.d == 1 and len(np.unique(design.X)) > degree
            return (degree + 1, True) if enough else None
        columns = np.hstack([design.X[:, : design.d * degree], np.ones((len(design.X), int(intercept)))])
        return int(np.linalg.matrix_rank(columns / abs(columns).max(axis=0).clip(1e-300))), intercept
    rank = design._rank if isinstance(design, designs.Gaussian) else design.d
    return count_terms(rank, degree) + intercept, intercept


def _law(method: Method, n: int, loss: losses.Loss, P: Joint) -> dict[str, tuple[str, float]]:
    if (found := _parameters(method, P)) is None:
        return {}
    (p, intercept), truth, trained = found, P._family, method.strategy.loss
    family = method.model.family if isinstance(method.model, Conditional) else None
    least_squares = isinstance(trained, losses.Squared) or isinstance(family, families.Gaussian)
    if least_squares and isinstance(loss, losses.Squared) and truth.link == Link.IDENTITY:
        noise, d = float(noise_of(truth).variance(np.zeros(1))[0]), p - intercept
        if isinstance(P.design, designs.Fixed):
            excess = "sigma²·p/n", p / n if n % len(P.design.X) == 0 else math.nan
        elif not isinstance(P.design, designs.Gaussian) or getattr(method._scores, "degree", 1) > 1:
            excess = "sigma²·p/n as n grows", p / n
        elif intercept:
            excess = (
                "sigma²·(1/n + (1 + 1/n)·d/(n - d - 2))",
                1 / n + (1 + 1 / n) * d / (n - d - 2) if n > d + 2 else math.nan,
            )
        else:
            excess = "sigma²·d/(n - d - 1)", d / (n - d - 1) if n > d + 1 else math.nan
        training = max(1 - p / n, 0) if n >= len(getattr(P.design, "X", ())) else math.nan
        laws = {"excess_risk": (excess[0], noise * excess[1]), "empirical_risk": ("sigma²·(1 - p/n)", noise * training)}
        return laws if noise < math.inf else {}
    # These losses are log losses up to terms without the score.
    canonical = truth._base if truth._base in ("logistic", "softmax", "poisson") else None
    names = [getattr(each, "name", "") for each in (trained, loss)]
    if family == truth and names[1] in ("log", canonical):
        estimated = 0
    elif type(family) is type(truth) and family and not family._is_complete and names[1] == "log":
        estimated = 1
    elif family is None and canonical and names[0] == canonical and names[1] in ("log", canonical):
        estimated = 0
    else:
        return {}
    count = p * max(P._outputs_of(P.truth) - 1, 1) + estimated
    return {"excess_risk": ("p/(2n) as n grows", count / (2 * n))}


def learning_laws(cells: list[tuple[Method, int]], loss: losses.Loss, P: Joint | Empirical) -> dict[str, Law]:
    """The laws of the mean risks, with NaN at the cells that they do not cover."""
    found = [_law(method, n, loss, P) if isinstance(P, Joint) else {} for method, n in cells]
    laws = {}
    for name in ("excess_risk", "empirical_risk"):
        formulas, values = zip(*(cell.get(name, ("", math.nan)) for cell in found), strict=True)
        if not np.isnan(values).all():
            laws[name] = Law(" or ".join(filter(None, dict.fromkeys(formulas))), "mean", np.array(values))
    return laws
