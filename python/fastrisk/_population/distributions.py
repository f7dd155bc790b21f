"""Distributions of rows, and their samples."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from fastrisk._additive.basis import AdditiveBasis
from fastrisk._bases import Architecture
from fastrisk._data.arrays import check_rows, is_sparse, numeric, refuse_first, vector
from fastrisk._data.dataset import ScoreFunction
from fastrisk._data.labels import as_labels, is_numeric
from fastrisk._data.memory import ArrayData, memory_data
from fastrisk._data.samples import GeneratedData, LazySample, ResampledData, SampleData
from fastrisk._fastrisk import Data, Sampler, afford, moments
from fastrisk._hypotheses import Function, Hypothesis
from fastrisk._links import CLASS_LINKS, Link
from fastrisk._models import Conditional, Model
from fastrisk._population.scoring import generate, parametric, with_features, with_scores_of
from fastrisk._values import Floats, whole
from fastrisk.designs import Design, Fixed
from fastrisk.families import Family, Gaussian

RESERVED_REPLICATE = 2**32 - 1
"""The replicate for Monte Carlo integrals and other internal draws, so that no user's sample shares their rows."""


class Distribution(ABC):
    def sample(self, n: float, seed: int = 0, *, replicate: int = 0) -> Sample:
        """Rows that are generated whenever they are read.

        Args:
            n: The number of rows. Floats such as 1e6 count.
            seed: The seed of the rows.
            replicate: Each is an independent sample: the one that a study of this seed uses.

        Returns:
            A `Sample`, to pass as `X` to any risk call or fit.

        Examples:
            >>> truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=1)).at([2.0])
            >>> P = fr.Joint(fr.designs.Gaussian(1), truth)
            >>> fr.Method(fr.Linear(), fr.ERM("squared")).fit(P.sample(1e4, seed=1)).coef.round(1)
            array([2.])
        """
        if whole("replicate", replicate, 0) >= RESERVED_REPLICATE:
            raise ValueError(f"replicate must be below {RESERVED_REPLICATE:,}")
        if isinstance(n, float) and math.isfinite(n) and math.isclose(n, round(n), rel_tol=1e-13):
            n = round(n)  # np.geomspace gives 999.9999999999999
        return Sample(self, whole("n", n, 1), whole("seed", seed, 0), int(replicate))

    @abstractmethod
    def _dataset(self, sample: Sample) -> SampleData: ...

    @abstractmethod
    def _arrays(self, sample: Sample) -> tuple[Any, NDArray[Any]]: ...


def as_distribution(P: Any, name: str = "P") -> Population:
    if not isinstance(P, Synthetic | Empirical):
        kinds = "Joint(design, truth), Mixture(means), Generated(sampler) or Empirical(X, y)"
        raise TypeError(f"{name} must be {kinds}, not {type(P).__name__}")
    return P


def require_memory(what: str, values: int, remedy: str) -> None:
    """Refuses at once a result of so many floats if it would leave less than its own size to work in."""
    try:
        afford(2 * values)
    except MemoryError:
        raise TooLargeError(f"{what} would take {8 * values / 1e9:,.1f} GB, too large for memory: {remedy}") from None


class TooLargeError(MemoryError, ValueError):
    """The result would take over half of the memory that the process can use."""


class Synthetic(Distribution):
    """A distribution whose rows are generated, as dense numbers with the codes of any labels."""

    @property
    @abstractmethod
    def _columns(self) -> int: ...

    @abstractmethod
    def _sampler(self) -> Sampler: ...

    @abstractmethod
    def _classes(self, binary: bool) -> NDArray[Any]: ...

    @abstractmethod
    def _typical_inputs(self, rows: int) -> Floats: ...

    def _outputs_of(self, f: Hypothesis, name: str = "the hypothesis") -> int:
        """How many scores a row f gives, after checking that it takes these inputs."""
        if inner := parametric(f):
            if inner.inputs and inner.inputs != self._columns:
                raise ValueError(f"the design has {self._columns} columns, but {name} takes {inner.inputs}")
            return inner.outputs
        scores = f.decision(self._typical_inputs(7))
        return scores.size // len(scores)

    def _dataset(self, sample: Sample) -> SampleData:
        return GeneratedData(sample, False, self)

    def _scored_by(self, function: ScoreFunction) -> tuple[Sampler, int]:
        f = Function(function)
        outputs = self._outputs_of(f)
        return with_scores_of(self._sampler(), f, outputs, False), outputs

    def _arrays(self, sample: Sample) -> tuple[Floats, Floats]:
        require_memory(f"{sample.n:,} rows", sample.n * (self._columns + 1), _STAY_LAZY)
        X, y = generate(self._sampler(), self._columns, sample.n, sample.seed, sample.replicate)
        X.flags.writeable = True
        return X, y


@dataclass(frozen=True)
class Joint(Synthetic):
    """P(X, Y), as a design for X and a conditional probability for Y.

    Attributes:
        design: One of `fastrisk.designs`.
        truth: `Conditional(model, family).at(coef)`, `Conditional(callable, family)`, or a fit of a `Conditional`.

    Examples:
        >>> truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=1)).at([2.0])
        >>> P = fr.Joint(fr.designs.Gaussian(1), truth)
        >>> fr.expected_risk("squared", truth, P).value
        1.0
    """

    design: Design
    truth: Hypothesis

    def __post_init__(self) -> None:
        if not isinstance(self.design, Design):
            raise TypeError(
                f"design must be designs.Gaussian, Uniform, StudentT or Fixed, not {type(self.design).__name__}"
            )
        if isinstance(self.truth, Conditional) and isinstance(self.truth.model, Model):
            raise TypeError(f"truth is the model {self.truth!r}: give it coefficients with .at(coef)")
        if not isinstance(self.truth, Hypothesis) or self.truth.family is None:
            raise TypeError("truth needs a family: use Conditional(model, family).at(coef) or Conditional(f, family)")
        if not self._family._is_complete:
            raise ValueError(f"the truth's family {self._family!r} lacks {list(vars(self._family))[-1]}")
        if (self._outputs_of(self.truth, "the truth") > 1) != (self.truth.link == Link.SOFTMAX):
            needed = "one score for each class" if self.truth.link == Link.SOFTMAX else "one score a row"
            raise ValueError(f"under {self._family!r}, the truth must give {needed}")
        if self._family._varies_by_row:
            self._spreads(self._typical_inputs(7))

    @property
    def _columns(self) -> int:
        return self.design.d

    @property
    def _family(self) -> Family:
        assert self.truth.family is not None
        return self.truth.family

    def _typical_inputs(self, rows: int) -> Floats:
        if isinstance(self.design, Fixed):
            return np.asarray(self.design.X)
        return generate(self.design._sampler(), self.design.d, rows, 0, RESERVED_REPLICATE)[0]

    def _true_scores(self, X: Floats) -> NDArray[Any]:
        """All that y depends on. A row's own standard deviation is the imaginary part, as `RowNoise` reads it."""
        t = self.truth.decision(X)
        return t + 1j * self._spreads(X) if self._family._varies_by_row else t

    def _spreads(self, X: Floats) -> Floats:
        name = "the result of the function sd"
        spreads = vector(name, numeric(name, cast(Gaussian, self._family).sd(X))).astype(float)
        check_rows("X", len(X), **{name: spreads})
        refuse_first(name, ~(np.isfinite(spreads) & (spreads >= 0)), spreads, "it must be finite and not negative")
        return spreads

    def _sampler(self) -> Sampler:
        if isinstance(self.design, Fixed):
            scored = self.design._sampler(self.truth.decision(self.design.X))
        elif (inner := parametric(self.truth)) and isinstance(inner.basis, Architecture):
            model = inner.basis.model._compiled(self.design.d, inner.outputs)
            scored = self.design._sampler().scored_under(model, inner.params, inner.shift)
        elif inner and not isinstance(inner.basis, AdditiveBasis):  # the sampler scores only dense features
            inputs = self.design._sampler()
            features = with_features(inputs, inner, self.design.d)
            scored = inputs.scored(None if features is inputs else features, inner.params, inner.shift, inner.outputs)
        else:
            scored = with_scores_of(self.design._sampler(), self.truth, self._outputs_of(self.truth), True)
        if self._family._varies_by_row:
            return scored.labelled(self._family._base, [1.0], self._spreads)
        return scored.labelled(self._family._base, self._family._parameters, None)

    def _classes(self, binary: bool) -> NDArray[Any]:
        count = max(self._outputs_of(self.truth), 2)
        if self.truth.link not in CLASS_LINKS:
            raise ValueError(f"a classifier needs classes, but y comes from {self._family!r}")
        if binary and count > 2:
            raise ValueError(f"y has {count} classes, and this loss takes two: use 'softmax'")
        return np.arange(count)


_STAY_LAZY = "pass the sample itself as X, which takes none"


@dataclass(frozen=True, eq=False, repr=False)
class Empirical(Distribution):
    """A data set as the population: a sample draws its rows with replacement. X and y are not copied.

    Attributes:
        X: An array, a sparse matrix or a data frame.
        y: The targets or labels.

    Examples:
        >>> P = fr.Empirical([1.0, 2.0, 3.0], [2.0, 4.0, 7.0])
        >>> round(fr.expected_risk("absolute", fr.Linear().at([2.0]), P).value, 3)
        0.333
    """

    X: Any
    y: Any

    def __post_init__(self) -> None:
        if self.y is None or self.X is None:
            raise TypeError("Empirical needs both X and y, in memory")
        moments(self._rows())  # names a bad value by its row here, not by its place in some sample

    def _targets(self) -> NDArray[Any]:
        labels = as_labels("y", self.y)
        return labels if is_numeric(labels) else np.unique(labels, return_inverse=True)[1]

    def _rows(self) -> Data:
        return ArrayData(self.X, self._targets()).bind(1, ("csr",))

    def _dataset(self, sample: Sample) -> SampleData:
        return ResampledData(sample, False, memory_data(self.X, self.y))

    def _arrays(self, sample: Sample) -> tuple[Any, NDArray[Any]]:
        rows = self._rows()
        width = self.X.nnz // rows.rows if is_sparse(self.X) else rows.columns
        require_memory(f"{sample.n:,} rows", sample.n * (width + 3), _STAY_LAZY)
        positions = Sampler.picks(ArrayData(None, np.arange(rows.rows)).bind(), True)
        picked = generate(positions, 0, sample.n, sample.seed, sample.replicate)[1].astype(np.intp)
        y = as_labels("y", self.y)[picked]
        if hasattr(self.X, "columns"):
            return self.X.take(picked) if hasattr(self.X, "take") else self.X[picked], y
        return (self.X.tocsr() if is_sparse(self.X) else np.asarray(self.X))[picked], y

    def __repr__(self) -> str:
        return f"Empirical(<{len(self.y):,} rows>)"


Population = Synthetic | Empirical


@dataclass(frozen=True)
class Sample(LazySample):
    """Rows that are generated whenever they are read, and take no memory. Pass it as `X`, and leave out `y`.

    Row i depends only on the seed, the replicate and i, so a shorter sample is a prefix of a longer one.

    Attributes:
        P: The distribution, whose `sample` method makes a `Sample`.
        n: The number of rows.
        seed: The seed of the rows.
        replicate: Which of that seed's independent samples it is.

    Examples:
        >>> truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=1)).at([2.0])
        >>> P = fr.Joint(fr.designs.Gaussian(1), truth)
        >>> round(fr.empirical_risk("squared", truth, P.sample(1e5)).value, 1)
        1.0
    """

    P: Distribution
    n: int
    seed: int = 0
    replicate: int = 0

    def arrays(self) -> tuple[Any, NDArray[Any]]:
        """The rows, in memory.

        Returns:
            X and y. A `MemoryError` is raised at once if they would take over half of the memory.

        Examples:
            >>> truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=1)).at([2.0])
            >>> X, y = fr.Joint(fr.designs.Gaussian(1), truth).sample(100).arrays()
            >>> X.shape, y.shape
            ((100, 1), (100,))
        """
        return self.P._arrays(self)

    def __len__(self) -> int:
        return self.n

    def _dataset(self) -> SampleData:
        return self.P._dataset(self)
