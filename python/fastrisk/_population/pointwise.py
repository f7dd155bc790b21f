"""Pairs a loss and a kind of hypothesis with a family, or refuses a pairing that has no meaning."""

import math
from collections.abc import Callable
from dataclasses import astuple, dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from fastrisk import _fastrisk, families
from fastrisk._data.memory import ArrayData
from fastrisk._fastrisk import CompiledLoss
from fastrisk._links import BINARY_LINKS, OTHER_BERNOULLI_LINKS, Link, log_odds
from fastrisk._pairing import _TRANSFORMS, kernel_for
from fastrisk._population.negative_binomial import shape_divergence
from fastrisk._population.noise import (
    TINY,
    AdditiveNoise,
    GammaNoise,
    Noise,
    NoNoise,
    evaluate,
    exp_excess,
    noise_of,
    sigmoid,
)
from fastrisk._population.quadrature import gauss
from fastrisk._population.residual import Residual
from fastrisk._population.rules import HUGE_LOSS, ClassErrors, CrossEntropy, Deviance, Margin, Noiseless, Rule
from fastrisk._population.searched import GammaMoments, Searched
from fastrisk._values import Floats
from fastrisk.families import Family
from fastrisk.losses import Log, Loss, _BuiltIn

CERTAIN = 1000.0
"""Log-odds at which a probability is exactly 1 in float64."""
_MAPS: dict[str | None, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    None: (np.asarray, np.asarray),
    "exp": (np.exp, lambda mean: np.log(np.maximum(mean, TINY))),
    "log": (np.log, np.exp),
    "sigmoid": (sigmoid, lambda p: np.log(np.maximum(p, TINY)) - np.log(np.maximum(1 - p, TINY))),
}
"""Each transform from a hypothesis's score to the one that its loss needs, and its inverse."""


def _from_log_odds(link: Link | None, odds: Any) -> Any:
    """The inverse of `log_odds`."""
    from scipy.special import ndtri_exp

    if link == Link.PROBIT:
        return ndtri_exp(-np.logaddexp(0, -odds))
    return np.log(np.maximum(np.logaddexp(0, odds), TINY)) if link == Link.CLOGLOG else odds


@lru_cache(64)
def _accepts_zero(loss: _BuiltIn) -> bool:
    """Whether y may be 0. The engine is asked, since it holds each loss's domain."""
    try:
        _fastrisk.risk(loss._kernel(), ArrayData(None, np.zeros(1)).bind(), np.zeros(1))
    except ValueError:
        return False
    return True


def check_targets(loss: Loss, family: Family | None, outputs: int, truth: Family, classes: int) -> None:
    """Refuses a loss that cannot take every y of the truth, which has `classes` scores a row."""
    owner: Any = family if isinstance(loss, Log) and family else loss
    link = Link.LOGIT if isinstance(owner, Log) else owner.link
    if outputs > 1 or classes > 1:
        fits, needed = outputs == classes, f"{outputs} classes" if outputs > 1 else "one score a row"
    elif link in BINARY_LINKS:
        fits, needed = truth.link in BINARY_LINKS, "binary targets, from Bernoulli() or Threshold()"
    elif isinstance(owner, families.Gamma) or (isinstance(owner, _BuiltIn) and not _accepts_zero(owner)):
        fits, needed = isinstance(truth, families.Gamma), "positive targets, from Gamma(shape)"
    else:
        fits, needed = link != Link.LOG or truth.link != Link.IDENTITY, "targets that are not negative"
    if not fits:
        found = f"{truth!r} with {classes} classes" if classes > 1 else repr(truth)
        raise ValueError(f"the loss does not fit the family: {owner!r} is used with {needed}, but y comes from {found}")


@np.errstate(all="ignore")
def _choose(name: str, parameters: tuple[float, ...], kernel: CompiledLoss, noise: Noise, link: Link) -> Rule:
    if name == "class_zero_one":
        return ClassErrors(name, parameters, kernel, noise)
    for names, kind in [(("logistic", "softmax"), CrossEntropy), (Margin.NAMES, Margin), (Deviance.NAMES, Deviance)]:
        if name in names:
            return kind(name, parameters, kernel, noise)
    if isinstance(noise, GammaNoise) and name in GammaMoments.NAMES:
        return GammaMoments(name, parameters, kernel, noise)
    if isinstance(noise, NoNoise) and (noiseless := Noiseless(name, parameters, kernel, noise)).stated_kinks:
        return noiseless
    if isinstance(noise, AdditiveNoise):
        rule = Residual(name, parameters, kernel, noise)
        if (rule.stated_kinks or _is_of_residual(kernel, noise.scale)) and not math.isnan(rule.best):
            return rule
    return Searched(name, parameters, kernel, noise, link)


def _is_of_residual(kernel: CompiledLoss, scale: float) -> bool:
    """Whether the loss depends on y − z alone, as tested on a grid of irregular points."""
    residuals = scale * np.array([-40.3, -3.1, -0.7, 0.2, 1.3, 5.9, 27.1])
    starts = np.outer([1, scale], [-17.3, -0.6, 0, 0.4, 2.2, 31.7]).reshape(-1, 1)
    return np.allclose(evaluate(kernel, starts + residuals, starts), evaluate(kernel, residuals, 0.0), 1e-7, 0)


@lru_cache(64)
def _built_in(name: str, parameters: tuple[float, ...], truth: Family, link: Link) -> Rule:
    return _choose(name, parameters, CompiledLoss(name, *parameters), noise_of(truth), link)


def _base_rule(family: Family, truth: Family) -> Rule:
    return _built_in(family._base, family._base_parameters, truth, family.link)


def _cross_entropy(family: Family, truth: Family, t: Floats) -> Floats:
    """The least log loss that any score has under `family`."""
    from scipy.special import digamma

    if family._varies_by_row:
        return np.log(math.tau * math.e * noise_of(truth).variance(t)) / 2
    if isinstance(family, families.Poisson | families.NegativeBinomial):
        return noise_of(truth).at_mean(family._kernel(), t)
    factor, constant = family._terms()
    least = factor * _base_rule(family, truth).bayes(t) + constant
    if isinstance(family, families.Gamma):
        (shape,) = astuple(truth)
        return np.asarray(least + t + digamma(shape) - math.log(shape))
    return least


@dataclass(frozen=True)
class Pointwise:
    """The risk at a row, as bayes(t) + misfit(t) + regret(z, t)."""

    kernel: CompiledLoss
    """The loss of the hypothesis's own scores."""
    rule: Rule
    truth: Family
    transform: str | None = None
    family: Family | None = None
    """The hypothesis's, under log loss."""
    flip: float | None = None
    """That of a `Threshold`, which the rule sees as a Bernoulli `truth` with only two values of the log-odds."""
    link: Link | None = None
    true_link: Link | None = None
    """Those of the hypothesis and of the truth, if they are probit or cloglog. The rule sees their log-odds."""

    @classmethod
    def of(
        cls, loss: Loss, link: Link | None, family: Family | None, outputs: int, truth: Family, classes: int
    ) -> "Pointwise":
        kernel = kernel_for(loss, link, outputs, family)
        check_targets(loss, family, outputs, truth, classes)
        flip = None
        if isinstance(truth, families.Threshold):
            flip, truth = truth.flip, families.Bernoulli()
        own_link = true_link = None
        if truth.link in OTHER_BERNOULLI_LINKS:
            true_link, truth = truth.link, families.Bernoulli()
        if link in OTHER_BERNOULLI_LINKS and loss.link is not None:
            own_link, link, family = link, Link.LOGIT, families.Bernoulli()
        if isinstance(loss, Log):
            family = family or truth
            return cls(kernel, _base_rule(family, truth), truth, None, family, flip, own_link, true_link)
        if not isinstance(loss, _BuiltIn):
            if outputs > 1:
                raise ValueError("the expected risk of a user's loss needs one score a row")
            rule = _choose("", (), loss._kernel(), noise_of(truth), loss.link or link or Link.IDENTITY)
        else:
            name = "class_zero_one" if loss.name == "zero_one" and outputs > 1 else loss.name
            rule = _built_in(name, astuple(loss), truth, loss.link)
        return cls(
            kernel, rule, truth, _TRANSFORMS.get((loss.link, link or loss.link)), None, flip, own_link, true_link
        )

    def _seen(self, t: Floats) -> Floats:
        """The true scores as the rule takes them."""
        if self.flip is None:
            return np.asarray(log_odds(self.true_link, t))
        odds = np.clip(np.log1p(-self.flip) - np.log(self.flip), -CERTAIN, CERTAIN)
        return np.asarray(np.where(t > 0, odds, -odds))

    def _scored(self, z: Floats) -> Floats:
        """The hypothesis's scores as the rule takes them."""
        return np.asarray(_MAPS[self.transform][0](log_odds(self.link, z)))

    def _by_rule(self, term: Callable[[Floats, Floats], Floats], z: Floats, t: Floats) -> Floats:
        """Log-odds that overflow stop at the largest float. A term that grows with them is then infinite."""
        scores = self._scored(z)
        values = term(scores, self._seen(t))
        if self.link is None:
            return values
        return np.where((abs(scores) == np.finfo(float).max) & (values > HUGE_LOSS), math.inf, values)

    @property
    def is_squared_error(self) -> bool:
        """Whether the regret is `factor` times (z − t)²."""
        is_plain = self.truth.link == Link.IDENTITY and self.transform is None and self.rule.noise.df > 1
        return is_plain and self.rule.name == "squared"

    @property
    def is_exponential(self) -> bool:
        """Whether the rule gets about the exponential of the hypothesis's score."""
        return self.transform == "exp" or (self.link == Link.CLOGLOG and self.transform is None)

    def normal(self, pairs: Floats) -> tuple[Floats, str] | None:
        """The mean regret of each pair of jointly normal scores, and its method, if there is a quick way."""
        if self.link or self.true_link:
            return None
        if self.rule.name == "zero_one" and (flip := self.flip or 0.0) <= 0.5:
            errors = _fastrisk.zero_one_excess(pairs, self.flip is None, *(part.tolist() for part in gauss()))
            return (1 - 2 * flip) * errors, "quadrature"
        found = None if self.transform or self.flip is not None else self.rule.normal(pairs)
        return found and (self.factor * found[0], found[1])

    def smoothed_regret(self, z: Floats, sd: float, t: Floats) -> Floats | None:
        """The mean regret of z plus normal noise, if it has a formula."""
        found = None if self.transform or self.link else self.rule.smoothed_regret(z, sd, self._seen(t))
        return None if found is None else self.factor * found

    @property
    def factor(self) -> float:
        return self.family._terms()[0] if self.family else 1.0

    @property
    def has_misfit(self) -> bool:
        """Whether the hypothesis's family differs from the truth's. A density and a mass cannot be compared."""
        return self.family not in (None, self.truth) and (
            noise_of(self.family).is_discrete == self.rule.noise.is_discrete
        )

    @property
    def tail_index(self) -> float:
        return self.rule.noise.tail_index(self.rule.kernel)

    def bayes(self, t: Floats) -> Floats:
        if self.family is None:
            return self.rule.bayes(self._seen(t))
        return _cross_entropy(self.truth if self.has_misfit else self.family, self.truth, self._seen(t))

    def misfit(self, t: Floats) -> Floats:
        """What the wrong family, or its wrong scale, costs at the best score."""
        if self.family is None or not self.has_misfit:
            return np.zeros(len(t))
        is_alike = type(self.family) is type(self.truth) and not self.truth._varies_by_row
        if is_alike and isinstance(self.truth, families.Gaussian | families.Laplace):
            power = 2 if isinstance(self.truth, families.Gaussian) else 1
            ratio = math.log(astuple(self.truth)[0] / astuple(self.family)[0])
            return np.full(len(t), exp_excess(power * ratio) / power)
        if is_alike and isinstance(self.truth, families.NegativeBinomial) and self.truth.shape != math.inf:
            return shape_divergence(astuple(self.truth)[0], astuple(self.family)[0], t)
        return (_cross_entropy(self.family, self.truth, self._seen(t)) - self.bayes(t)).clip(0)

    def regret(self, z: Floats, t: Floats) -> Floats:
        return self.factor * self._by_rule(self.rule.regret, z, t)

    def excess(self, z: Floats, t: Floats) -> Floats:
        return self.regret(z, t) + self.misfit(t)

    def risk(self, z: Floats, t: Floats) -> Floats:
        if self.family is None:
            return self._by_rule(self.rule.risk, z, t)
        return self.bayes(t) + self.excess(z, t)

    def kinks(self, t: Floats) -> list[Any]:
        """In the hypothesis's scores."""
        own = [0.0] if self.transform in ("sigmoid", "log") else []
        kinks = own + [_MAPS[self.transform][1](kink) for kink in self.rule.kinks(t)]
        return [_from_log_odds(self.link, kink) for kink in kinks]

    def switches(self, z: Floats, t: Floats) -> Floats:
        """Columns whose changes of sign mark the kinks and bends of the risk."""
        if z.ndim == 2:
            first, second = np.triu_indices(z.shape[1], 1)
            return np.hstack([scores[:, first] - scores[:, second] for scores in (z, t)])
        return np.column_stack(
            [
                log_odds(self.true_link, t) if self.truth.link == Link.LOGIT else np.ones(len(t)),
                *(z - k for k in self.kinks(t)),
            ]
        )

    @property
    def is_smooth(self) -> bool:
        return self.truth.link in (Link.IDENTITY, Link.LOG) and not self.kinks(np.zeros(1))

    @property
    def is_analytic(self) -> bool:
        """Whether the regret is an analytic function of the hypothesis's score."""
        return self.rule.is_analytic and self.transform != "log"
