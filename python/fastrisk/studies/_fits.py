"""The job of `learning_curve` and `complexity`: fits learners to samples, and judges the fits."""

from __future__ import annotations

import math
import uuid
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrisk._data.labels import encode
from fastrisk._errors import warn, without_convergence_warnings
from fastrisk._fit import Fit
from fastrisk._hypotheses import Hypothesis
from fastrisk._links import INFINITE_RISK, Link
from fastrisk._method import Method
from fastrisk._models import Conditional, Constant, Finite, Linear
from fastrisk._population import Empirical, Joint, Sample, expected_risk
from fastrisk._population.distributions import Population, as_distribution
from fastrisk._population.noise import AdditiveNoise, noise_of
from fastrisk._population.pointwise import check_targets
from fastrisk._runtime import get_threads
from fastrisk._values import Floats, flag, whole
from fastrisk.losses import Log, Loss, Squared, as_loss
from fastrisk.studies._evaluators import Errors, Evaluator, as_test, best_fit, evaluator, risk_notes
from fastrisk.studies._laws import learning_laws, tail_note
from fastrisk.studies._learners import check_learner, default_loss
from fastrisk.studies._measures import Measure, Measures
from fastrisk.studies._old_rules import OldRules
from fastrisk.studies._own_code import code_digests, most_updates
from fastrisk.studies._replicates import Cell, Fitted, Fitter, Setting, fitter, grouped
from fastrisk.studies._result import STATUSES, Study
from fastrisk.studies._runner import Job
from fastrisk.studies._settings import constants_digest, describe, fingerprint, payload_size
from fastrisk.studies._shortcut import GaussianTruth, require_least_squares
from fastrisk.studies._tallies import members

OWN_WIDTH = 6
"""A fit's status, empirical, expected and excess risk, their standard error, and its squared error. Measures follow."""
BATCH_FITS = 200
"""Fits with long vectors of errors are judged this many at a time, so that their memory is reused."""


def _takes_codes(method: Method) -> bool:
    """Whether its hypotheses take the codes of labels, not the labels."""
    return bool(method._beta) or (isinstance(method._scores, Finite) and members(method.model)[0].classes is None)


def _link(method: Method) -> Any:
    return (method.model.family if isinstance(method.model, Conditional) else method.strategy.loss).link


@lru_cache(8)
def _floors(study: uuid.UUID) -> dict[Any, float]:
    """A study's Bayes risks. They cost more than a task, so a worker keeps them from one to the next."""
    return {}


class Fits(Job):
    """A unit is one fit: a replicate's sample, and a cell's learner and size."""

    takes_axes = True
    """Whether the mean square of a linear error is found exactly, from its values along the design's axes."""

    def __init__(
        self,
        cells: list[Cell],
        P: Any,
        rules: OldRules,
        seed: int,
        loss: Loss | str | None,
        test: Any,
        measure: Measure | None,
        shortcut: bool,
        draws: int | None,
    ) -> None:
        for learner, _ in cells:
            check_learner(learner)
        self.cells, self.steps, self.P, self.seed = cells, len(cells), as_distribution(P), whole("seed", seed, 0)
        self.methods = [learner for learner, _ in cells if isinstance(learner, Method)]
        self.test, self.is_shifted, self.measures = as_test(test, self.P), test is not None, Measures(measure)
        self.loss = self._common_loss() if loss is None else as_loss(loss)
        self.draws = None if draws is None else whole("draws", draws, 2)
        self.payload_size = payload_size(self.P) + self.is_shifted * payload_size(self.test)
        self.rules, self.follows_old_rules, self.identity = rules, any(rules), uuid.uuid4()
        self.notes, self.least = list(filter(None, [rules.note()])), math.nan
        for learner, _ in cells if flag("shortcut", shortcut) else ():
            require_least_squares(learner, self.loss)
        seen: list[tuple[Any, Loss]] = []
        for method in self.methods:
            if (method.model, method.strategy.loss) not in seen:
                seen.append((method.model, method.strategy.loss))
                self._dry_run(method)
        exact_law = GaussianTruth.of(self.P) if shortcut else None
        self.setting = Setting(self.loss, self.P, self.seed, rules.shares_shuffles, bool(self.measures), exact_law)
        self.groups = grouped(cells, self.setting)
        # The smaller fits are cheap to repeat, so the largest decide whether a chunk may end within a replicate.
        largest = max(n for _, n in cells)
        if any(len(group) > 1 and cells[place][1] == largest for group in self.groups for place in group):
            self.grain = self.steps
        if self.measures:
            self._probe_measures()
        self.width = OWN_WIDTH + self.measures.width

    def _common_loss(self) -> Loss:
        losses = [method.strategy.loss for method in self.methods]
        if len({(type(loss), describe(loss)) for loss in losses}) > 1:
            raise ValueError("the methods minimise different losses: name the one to compare them by, as loss=")
        return as_loss(losses[0]) if losses else default_loss([learner for learner, _ in self.cells], self.P)

    def _dry_run(self, method: Method) -> None:
        """Refuses what has no meaning before any replicate runs, and finds what excess risk is measured from."""
        if isinstance(self.P, Joint) and not isinstance(method._scores, Finite):
            classes, family = self.P._outputs_of(self.P.truth), getattr(method.model, "family", None)
            outputs = max(classes, 2) if _link(method) == Link.SOFTMAX else 1
            check_targets(method.strategy.loss, family, outputs, self.P._family, classes)
        if isinstance(self.test, Empirical):
            best = best_fit(method, self.loss, self.test)
            self.least = np.fmin(self.least, expected_risk(self.loss, best, self.test).value)
            if best.status not in ("converged", "stationary"):
                self.notes.append(f"The fit of {describe(method.model)} to all rows has the status {best.status}.")
            self.test = _coded(self.test, best) if _takes_codes(method) else self.test
        if not self.is_shifted:
            self.P = self.test
        elif isinstance(self.P, Empirical) and _takes_codes(method):
            self.P = _coded(self.P, best_fit(method, self.loss, self.P))

    @cached_property
    def fitters(self) -> list[Fitter]:
        return [fitter([self.cells[place] for place in group], self.setting) for group in self.groups]

    @cached_property
    def evaluator(self) -> Evaluator:
        return evaluator(self.loss, self.test, self.draws, self.least, _floors(self.identity))

    @property
    def predicts_means(self) -> bool:
        """Whether each fit predicts the mean of y, whose squared error has a bias and a variance."""
        links = {*map(_link, self.methods), self.test.truth.link if isinstance(self.test, Joint) else None}
        are_known = len(self.methods) == self.steps or isinstance(self.loss, Squared)
        moments = self.test.design._moments if isinstance(self.test, Joint) else None
        is_finite = moments is None or bool(np.isfinite(moments[1]).all())
        return are_known and is_finite and not links & {Link.MARGIN, Link.SOFTMAX}

    @cached_property
    def errors(self) -> Errors:
        linear = [m for m in self.methods if isinstance(m._scores, Linear | Constant) and _link(m) == Link.IDENTITY]
        link = _link(self.methods[0]) if self.methods else None
        return Errors(self.test, link, len(linear) == self.steps and self.takes_axes, self.draws)

    def sum_errors(self, stored: int | None) -> None:
        """Sums each cell's errors, for their bias. An older checkpoint may have them at random rows, not along axes."""
        if stored not in (None, len(self.errors.roots)):
            self.takes_axes = False
            del self.errors
        self.summed = len(self.errors.roots)

    def _measured(self, fitted: Fitted, i: int, replicate: int, place: int) -> tuple[Any, Sample | None]:
        """The arguments of a measure."""
        if fitted.results is None:
            return fitted.hypothesis(i), None
        return fitted.results[i], Sample(self.P, self.cells[place][1], self.seed, replicate)

    def _probe_measures(self) -> None:
        """On the cheapest fit of the first replicate that does not diverge."""
        for index in np.argsort([self.cells[group[0]][1] for group in self.groups], kind="stable"):
            with without_convergence_warnings():
                fit, sample = self._measured(self.fitters[index]([0]), 0, 0, self.groups[index][0])
                if fit is not None:
                    return self.measures.probe(fit, sample)

    def _rows(self, fitted: Fitted, replicates: list[int], group: list[int]) -> Floats:
        rows = np.zeros((len(fitted.status), self.width + self.summed))
        with np.errstate(all="ignore"):
            rows[:, 0], rows[:, 1], rows[:, 2:5] = fitted.status, fitted.risk, self.evaluator(fitted)
            if self.summed:
                self.errors.write(fitted, errors := rows[:, self.width :])
                rows[:, 5] = np.einsum("ij,ij->i", errors, errors)
        if fitted.is_opaque:
            # A probability of zero was given a huge score in place of an infinite one.
            rows[:, 4] = np.where(rows[:, 2] > INFINITE_RISK, 0, rows[:, 4])
            rows[:, 1:4] = np.where(rows[:, 1:4] > INFINITE_RISK, math.inf, rows[:, 1:4])
        for i, row in enumerate(rows if self.measures else ()):
            arguments = self._measured(fitted, i, replicates[i // len(group)], group[i % len(group)])
            row[OWN_WIDTH : self.width] = self.measures.row(*arguments)
        return rows

    def compute(self, units: range) -> Floats:
        rows = np.zeros((len(units), self.width + self.summed))
        touched = np.arange(units.start // self.steps, (units.stop - 1) // self.steps + 1)
        for group, fit in zip(self.groups, self.fitters, strict=True):
            # A group is always fitted whole, so that no result depends on where a chunk ends.
            places = touched[:, None] * self.steps + group - units.start
            is_wanted = (places >= 0) & (places < len(units))
            needed = np.flatnonzero(is_wanted.any(axis=1))
            step = max(BATCH_FITS // len(group), 2 * get_threads()) if self.summed else len(touched)
            for first in range(0, len(needed), step):
                batch = needed[first : first + step]
                replicates, kept = touched[batch].tolist(), is_wanted[batch]
                rows[places[batch][kept]] = self._rows(fit(replicates), replicates, group)[kept.ravel()]
        return rows

    def options(self) -> dict[str, str]:
        """The settings that a study has only where they apply. One is the rule for shuffles, which has changed."""
        shuffles = any(method._recipe.shuffle_seed is not None for method in self.methods)
        options = {
            "shuffles": shuffles and not self.rules.shares_shuffles and "one for each replicate",
            "test": self.is_shifted and describe(self.test),
            "measure": self.measures and describe(list(self.measures.functions)),
            "shortcut": self.setting.shortcut and "True",
        }
        return {name: text for name, text in options.items() if isinstance(text, str)}

    def _foreign_hypotheses(self) -> list[Hypothesis]:
        """What each learner of the user's makes of its smallest sample."""
        smallest: dict[int, Cell] = {}
        for learner, n in sorted(self.cells, key=lambda cell: cell[1]):
            if not isinstance(learner, Method):
                smallest.setdefault(id(learner), (learner, n))
        with without_convergence_warnings():
            return [f for cell in smallest.values() if (f := fitter([cell], self.setting)([0]).hypothesis(0))]

    def fingerprint(self) -> Any:
        own = [cell for cell in self.cells if isinstance(cell[0], Method)]
        of_test = fingerprint(self.test, self.loss, [], []) if self.is_shifted else []
        of_code = [constants_digest(learner) for learner, _ in self.cells if not isinstance(learner, Method)]
        of_fits = fingerprint(self.P, self.loss, self._foreign_hypotheses(), own)
        return of_fits + of_test + of_code + self.measures.fingerprint

    def code_fingerprint(self) -> list[float]:
        largest = max(n for _, n in self.cells)
        return code_digests([(method, most_updates(method.algorithm, largest)) for method in self.methods], self.P)

    def _excess_of(self, f: Hypothesis) -> tuple[float, float]:
        _, excess, error = self.evaluator(Fitted(np.zeros(1, int), np.zeros(1), lambda _: f))[0]
        return excess, error

    def _notes(self, status: NDArray[Any], risks: Floats, errors: Floats) -> list[str]:
        notes = risk_notes(self.test, self.least, risks, errors) + self.notes
        remarks = {
            "no_minimizer": "have no minimiser. They are kept, with the risks of their last iterates",
            "diverged": "diverged. They are kept, with infinite risks",
            "stopped": "stopped short of the minimiser",
        }
        for name, remark in remarks.items():
            if count := (status == name).sum():
                notes.append(f"{count:,} of {status.size:,} fits {remark}.")
        return notes

    def study(
        self, rows: Floats, axis: str, grid: NDArray[Any], labels: tuple[str, ...], parts: dict[str, Floats]
    ) -> Study:
        """`rows` is repeats × cells × width, where the cells have the shape that the study will show."""
        shape = rows.shape[1:-1]
        status, empirical, expected, excess, errors = np.moveaxis(rows[..., :5], -1, 0).copy()
        status, risks = STATUSES[status.astype(int)], expected if np.isnan(excess).all() else excess
        notes = self._notes(status, risks, errors)
        if note := self.rules.note():
            warn(note)
        if heavy := tail_note(self._tail_index(), risks):
            notes.append(heavy)
        quantities = {"excess_risk": excess, "expected_risk": expected, "empirical_risk": empirical, "status": status}
        quantities |= self.measures.quantities(rows[..., OWN_WIDTH:])
        laws = learning_laws(self.cells, self.loss, self.P, self._excess_of)
        if self.is_shifted:
            laws.pop("excess_risk", None)
        laws = {name: law._replace(values=law.values.reshape(shape)) for name, law in laws.items()}
        budgets = [isinstance(each, Method) and each.algorithm._recipe().budget is not None for each, _ in self.cells]
        parts = parts | {"resolution": 5 * np.median(errors, axis=0), "has_budget": 1.0 * np.reshape(budgets, shape)}
        return Study(self.settings, axis, grid, quantities, laws, tuple(notes), bool(heavy), labels, parts)

    def _tail_index(self) -> float:
        noise = noise_of(self.P._family) if isinstance(self.P, Joint) else None
        if not isinstance(noise, AdditiveNoise):
            return math.inf
        if not isinstance(self.loss, Log):
            return noise.tail_index(self.loss._kernel())
        families = [getattr(method.model, "family", None) for method in self.methods]
        kernels = [family._base_kernel() for family in families if family and not family._shapes_base]
        return min(map(noise.tail_index, kernels), default=math.inf)


def _coded(P: Empirical, best: Fit) -> Population:
    return P if best.classes is None else Empirical(P.X, encode(P.y, best.classes, len(best.classes) == 2))
