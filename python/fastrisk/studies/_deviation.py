"""How the empirical risks of given hypotheses approach their expected risks."""

from __future__ import annotations

import math
from concurrent.futures import Executor
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrisk import bounds
from fastrisk._hypotheses import Hypothesis, as_hypothesis
from fastrisk._models import Conditional, Finite
from fastrisk._population import Joint, expected_risk
from fastrisk._population.distributions import Population, as_distribution
from fastrisk._population.expected import expected_risks, pointwise_for
from fastrisk._results import Risk
from fastrisk._values import Floats, real, whole
from fastrisk.designs import Fixed
from fastrisk.losses import Loss, ZeroOne, as_loss
from fastrisk.studies._laws import tail_note
from fastrisk.studies._result import Law, Study
from fastrisk.studies._runner import Job, run
from fastrisk.studies._settings import as_sizes, fingerprint, payload_size, settings
from fastrisk.studies._store import PathLike
from fastrisk.studies._tallies import Tallies, members, reduced

NORMAL_QUARTILE = 0.6744897501960817


class _Stretches(Job):
    """A sample's sizes are nested, so each row is read once: in the stretch between two `cuts`."""

    def __init__(self, loss: Loss, hypotheses: list[Hypothesis], P: Population, cuts: NDArray[Any], seed: int):
        self.loss, self.seed, self.cuts = loss, seed, cuts.tolist()
        self.given, self.reduced = (P, hypotheses), reduced(P, hypotheses)
        self.payload_size = payload_size(P)

    def stretch(self, replicate: int, step: int) -> tuple[int, int, int]:
        return replicate, self.cuts[step], self.cuts[step + 1]

    @cached_property
    def tallies(self) -> Tallies:
        return Tallies(self.loss, self.reduced[1], self.reduced[0], self.seed)

    def fingerprint(self) -> Any:
        return fingerprint(self.given[0], self.loss, self.given[1], [])


class _Means(_Stretches):
    """A unit is one stretch, so that even a single replicate can be spread out and resumed."""

    width = 2

    def compute(self, units: range) -> Floats:
        return self.tallies([self.stretch(*divmod(unit, self.steps)) for unit in units], has_errors=True)[:, 0]


class _Suprema(_Stretches):
    """A unit is a replicate."""

    steps = 1
    expected: Floats

    def compute(self, units: range) -> Floats:
        group, cuts, found = max(2**20 // (self.width * len(self.expected)), 1), np.array(self.cuts)[:, None], []
        for first in range(0, len(units), group):
            stretches = [self.stretch(r, k) for r in units[first : first + group] for k in range(self.width)]
            means = self.tallies(stretches)[..., 0].reshape(-1, self.width, len(self.expected))
            found.append((self.expected - (means * np.diff(cuts, axis=0)).cumsum(axis=1) / cuts[1:]).max(axis=2))
        return np.vstack(found)


def _caveats(risks: list[Risk], notes: list[str]) -> dict[str, Floats]:
    """Notes the error of expected risks that are not exact, and returns what a rate must stay above."""
    error = max(risk.stderr for risk in risks)
    if error > 0:
        notes.append(f"The expected risk has a standard error of {error:.2g}, which hides smaller gaps: raise draws.")
    return {"resolution": np.array(5 * error)}


def _tail_index(loss: Loss, f: Hypothesis, P: Population) -> float:
    return pointwise_for(loss, f, P).tail_index if isinstance(P, Joint) else math.inf


def convergence(
    loss: Loss | str,
    f: Any,
    P: Population,
    sizes: ArrayLike,
    repeats: int = 100,
    seed: int = 0,
    *,
    draws: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
    executor: Executor | None = None,
) -> Study:
    """The law of large numbers: how one hypothesis's empirical risk approaches its expected risk.

    Memory does not grow with the sizes. For linear hypotheses under a Gaussian design, time does not grow with d.

    Args:
        loss: A loss, or its name.
        f: `model.at(coef)`, a `Fit`, or a callable from rows to scores.
        P: A `Joint`, a `Mixture`, a `Generated` or an `Empirical`.
        sizes: The sample sizes, which are rounded to whole numbers.
        repeats: The number of replicates.
        seed: The seed of their samples.
        draws: The rows of X behind each expected risk, where Monte Carlo is needed.
        progress: Whether to show a bar. By default, on long studies in a terminal or a notebook.
        checkpoint: A file that keeps finished work. The same call resumes from it, and may ask for more repeats.
        executor: Any `concurrent.futures` executor, to spread the work over.

    Returns:
        A `Study` of the `"gap"` and the `"empirical_risk"`, each repeats × sizes.

    Examples:
        >>> truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=1)).at([2.0])
        >>> P = fr.Joint(fr.designs.Gaussian(1), truth)
        >>> study = fr.studies.convergence("squared", truth, P, sizes=[100, 1000, 10_000])
        >>> round(study.rate().slope, 1)
        -0.5
    """
    loss, f, P = as_loss(loss), as_hypothesis(f, loss), as_distribution(P)
    grid, seed, repeats = as_sizes(sizes), whole("seed", seed, 0), whole("repeats", repeats, 1)
    expected, longest = expected_risk(loss, f, P, draws=draws), int(grid.max())
    cuts = np.union1d(grid, np.array(range(0, longest, max(2**27, longest >> 14))))
    job = _Means(loss, [f], P, cuts, seed)
    job.steps = len(cuts) - 1
    job.settings = settings("convergence", loss=loss, f=f, P=P, sizes=grid.tolist(), seed=seed)
    means, errors = run(job, repeats, progress, checkpoint, executor)[0].transpose(2, 0, 1)
    lengths, centre = np.diff(cuts).astype(float), expected.value if math.isfinite(expected.value) else 0.0
    with np.errstate(all="ignore"):
        # The gaps are summed by themselves, so that small ones keep their digits.
        sums = (np.stack([means, means - centre]) * lengths).cumsum(axis=2)
        risks, signed = (sums / cuts[1:])[..., np.searchsorted(cuts, grid) - 1]
        within = np.where(lengths > 1, errors**2 * (lengths - 1), 0)
        squares = ((within + (means - risks[:, grid.argmax()].mean()) ** 2) * lengths).sum(axis=1)
        sd = math.sqrt(squares.sum() / (repeats * longest))
    # Where one replicate holds most of the variance, more rows would show more of it, and σ is unknown.
    is_lopsided = (
        repeats >= 20 and longest >= 100 and not isinstance(loss, ZeroOne) and squares.max() > squares.sum() / 2
    )
    gaps = abs(signed) if math.isfinite(expected.value) else np.full(signed.shape, math.inf)
    index, notes, laws = _tail_index(loss, f, P), [f"expected risk: {expected!r}"], {}
    # The rows of a fixed design are not independent draws, so their σ overstates the gap.
    is_random = not isinstance(getattr(P, "design", None), Fixed)
    if is_random and index > 2 and not is_lopsided and sd > 0 and math.isfinite(expected.value + sd):
        formula = f"0.674·sigma/sqrt(n), with the losses' sigma = {sd:.4g}"
        laws["gap"] = Law(formula, "median", NORMAL_QUARTILE * sd / np.sqrt(grid))
    elif 1 < index < 2:
        notes.append(f"Theory gives the gap a slope of {1 / index - 1:.3g} for large n, not -0.5.")
    if heavy := tail_note(index if math.isfinite(expected.value) else min(index, 1), gaps, is_lopsided):
        notes.append(heavy)
    parts, quantities = _caveats([expected], notes), {"gap": gaps, "empirical_risk": risks}
    return Study(job.settings, "n", grid, quantities, laws, tuple(notes), bool(heavy), (), parts)


def uniform_deviation(
    loss: Loss | str,
    finite_model: Finite | Conditional,
    P: Population,
    sizes: ArrayLike,
    repeats: int = 100,
    seed: int = 0,
    *,
    delta: float = 0.05,
    draws: int | None = None,
    progress: bool | None = None,
    checkpoint: PathLike | None = None,
    executor: Executor | None = None,
) -> Study:
    """The largest expected minus empirical risk over a finite class.

    Args:
        loss: A loss, or its name.
        finite_model: A `Finite` model, or a `Conditional` of one.
        P: A `Joint`, a `Mixture`, a `Generated` or an `Empirical`.
        sizes: The sample sizes, which are rounded to whole numbers.
        repeats: The number of replicates.
        seed: The seed of their samples.
        delta: Under `"zero_one"`, the law is the finite-class bound that holds with probability 1 − `delta`.
        draws: The rows of X behind each expected risk, where Monte Carlo is needed.
        progress: Whether to show a bar. By default, on long studies in a terminal or a notebook.
        checkpoint: A file that keeps finished work. The same call resumes from it, and may ask for more repeats.
        executor: Any `concurrent.futures` executor, to spread the work over.

    Returns:
        A `Study` of the `"deviation"`, which is repeats × sizes.

    Examples:
        >>> truth = fr.Conditional(fr.Linear(), fr.families.Bernoulli()).at([2.0])
        >>> P = fr.Joint(fr.designs.Gaussian(1), truth)
        >>> cuts = fr.Finite([fr.Linear().at([1.0], cut) for cut in (-1, 0, 1)])
        >>> study = fr.studies.uniform_deviation("zero_one", cuts, P, sizes=[100])
        >>> print(np.quantile(study["deviation"], 0.95) < study.laws["deviation"].values)
        [ True]
    """
    loss, hypotheses, P = as_loss(loss), members(finite_model), as_distribution(P)
    grid, seed, repeats = as_sizes(sizes), whole("seed", seed, 0), whole("repeats", repeats, 1)
    delta = real("delta", delta, "strictly between 0 and 1")
    risks = expected_risks(loss, hypotheses, P, draws)
    job = _Suprema(loss, hypotheses, P, np.union1d(grid, 0), seed)
    job.width, job.expected = len(job.cuts) - 1, np.array([risk.value for risk in risks])
    given = {"loss": loss, "model": Finite(hypotheses), "P": P, "sizes": grid.tolist(), "seed": seed, "draws": draws}
    job.settings = settings("uniform_deviation", **given)
    deviations = run(job, repeats, progress, checkpoint, executor)[0][:, 0, np.searchsorted(job.cuts, grid) - 1]
    notes, laws = [], {}
    if isinstance(loss, ZeroOne):
        bound = np.array([bounds.finite_class(len(hypotheses), n, delta) for n in grid.tolist()])
        if isinstance(design := getattr(P, "design", None), Fixed):
            # Part of a fixed design has another risk than the whole, which the bound does not allow for.
            bound[grid % len(design.X) > 0] = math.nan
        formula = f"at most sqrt((ln {len(hypotheses):,} + ln {1 / delta:.4g})/(2n))"
        if not np.isnan(bound).all():
            laws["deviation"] = Law(formula, f"{100 - 100 * delta:g}% point", bound)
            share = (deviations > bound).mean(axis=0).max()
            notes.append(f"At any one size, at most {share:.1%} of replicates exceed the finite-class bound.")
    if heavy := tail_note(_tail_index(loss, hypotheses[0], P), abs(deviations)):
        notes.append(heavy)
    parts = _caveats(risks, notes)
    return Study(job.settings, "n", grid, {"deviation": deviations}, laws, tuple(notes), bool(heavy), (), parts)
