"""The empirical risks of given hypotheses on many samples."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from fastrisk import _fastrisk
from fastrisk._data.adapters import as_dataset
from fastrisk._fastrisk import Sampler
from fastrisk._hypotheses import Hypothesis, as_hypothesis
from fastrisk._models import Conditional, Finite, Linear
from fastrisk._pairing import kernel_for
from fastrisk._population.distributions import Empirical, Joint, Population
from fastrisk._population.scoring import attach, linear
from fastrisk._risk import prepare
from fastrisk._values import Floats
from fastrisk.designs import Gaussian
from fastrisk.losses import Loss


def members(model: Any) -> list[Hypothesis]:
    """The hypotheses of a `Finite` model, or of a `Conditional` of one."""
    if isinstance(model, Conditional) and isinstance(model.model, Finite):
        return [Conditional(f, model.family) for f in members(model.model)]
    if not isinstance(model, Finite):
        raise TypeError(f"the model must be Finite(hypotheses), not {model!r}")
    return [as_hypothesis(f) for f in model.hypotheses]


def reduced(P: Population, hypotheses: list[Hypothesis]) -> tuple[Population, list[Hypothesis]]:
    """A problem with fewer columns whose scores have the same joint law, if there is one.

    Under a Gaussian design, linear scores are jointly normal, and need only one variate each.
    """
    if not (isinstance(P, Joint) and isinstance(P.design, Gaussian)) or P._family._varies_by_row:
        return P, hypotheses
    found = [linear(f, P.design.d) for f in (P.truth, *hypotheses)]
    params = [each for each in found if each is not None]
    if len(params) < len(found) or sum(each.shape[1] for each in params) >= P.design.d:
        return P, hypotheses
    stacked = np.hstack(params)
    triangle = np.linalg.qr(P.design._whitened(stacked[:-1].T).T, mode="r")
    truth, *others = np.split(np.vstack([triangle, stacked[-1]]), np.cumsum([p.shape[1] for p in params[:-1]]), axis=1)
    smaller = Joint(Gaussian(len(triangle)), Conditional(Linear(), P._family).at(truth[:-1], truth[-1]))
    pairs = zip(hypotheses, others, strict=True)
    return smaller, [replace(Linear().at(own[:-1], own[-1]), link=f.link, family=f.family) for f, own in pairs]


class Tallies:
    def __init__(self, loss: Loss, hypotheses: list[Hypothesis], P: Population, seed: int) -> None:
        self.seed, self.count = seed, len(hypotheses)
        # Hypotheses that read the same columns share each generated block.
        self.groups: dict[Sampler, list[tuple[int, Any]]] = {}
        shared = None if isinstance(P, Empirical) else P._sampler()
        shared_kernel = cache(partial(kernel_for, loss))
        for place, f in enumerate(hypotheses):
            if isinstance(P, Empirical):
                kernel, (data, params, shift, _) = prepare(loss, f, as_dataset(P.X, P.y))
                sampler = Sampler.picks(data, True)
            else:
                assert shared is not None
                outputs = P._outputs_of(f)
                # Neighbours that have one kernel are scored by one matrix product.
                kernel = shared_kernel(f.link, outputs, f.family)
                sampler, params, shift = attach(shared, f, P._columns, outputs)
            self.groups.setdefault(sampler, []).append((place, (kernel, params, shift)))

    def __call__(self, stretches: list[tuple[int, int, int]], has_errors: bool = False) -> Floats:
        """For each (replicate, first row, end) and each hypothesis, the mean loss, and its standard error or NaN."""
        found = np.empty((len(stretches), self.count, 2))
        for sampler, members in self.groups.items():
            places, candidates = zip(*members, strict=True)
            tallies = _fastrisk.replicate_risks(sampler, candidates, self.seed, stretches, has_errors)
            found[:, list(places)] = tallies.reshape(len(stretches), -1, 2)
        return found
