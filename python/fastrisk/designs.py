"""Distributions of the inputs X."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastrisk._data.arrays import numeric, refuse_first
from fastrisk._data.memory import ArrayData
from fastrisk._fastrisk import Sampler
from fastrisk._values import Floats, Value, per_feature, real, spread, whole

__all__ = ["Design", "Fixed", "Gaussian", "StudentT", "Uniform"]

MOST_COLUMNS = 1_000_000
MOST_CORRELATED = 10_000
_LEAST_PIVOT = 1e-6
"""A correlation matrix with a smaller pivot in its Cholesky factor may be singular."""


class Design(Value):
    """The base of all designs.

    Attributes:
        d: The number of columns.

    Examples:
        >>> fr.designs.Uniform(3).d
        3
    """

    d: int

    def _sampler(self) -> Sampler:
        raise NotImplementedError

    @property
    def _moments(self) -> tuple[Floats, Floats] | None:
        """The means and variances of columns that are independent but not normal."""
        return None

    def _key(self) -> tuple[object, ...]:
        return tuple(
            (value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value for value in vars(self).values()
        )

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


def _columns(d: Any) -> int:
    if whole("d", d, 1) > MOST_COLUMNS:
        raise ValueError(f"d must be at most {MOST_COLUMNS:,}, not {int(d):,}")
    return int(d)


def _frozen_copy(name: str, values: Any) -> Floats:
    array = np.array(numeric(name, values), float)
    refuse_first(name, ~np.isfinite(array), array, "values must be finite")
    array.flags.writeable = False
    return array


def _root(cov: Floats) -> Floats:
    """A lower triangular L with L·Lᵀ = cov, or only its diagonal if cov holds variances.

    The tests are made on correlations, so that they are free of units.
    """
    variances = np.diag(cov) if cov.ndim == 2 else cov
    if variances.min() < 0:
        raise ValueError(f"cov is not positive semi-definite: the variance of column {variances.argmin()} is negative")
    if cov.ndim == 1:
        return np.sqrt(cov)
    scale = np.where(variances > 0, np.sqrt(variances), 1.0)
    correlation = cov / scale / scale[:, None]
    if not np.allclose(correlation, correlation.T, rtol=0, atol=1e-10):
        raise ValueError("cov is not symmetric")
    try:
        root = np.linalg.cholesky(correlation)
        if np.diag(root).min() > _LEAST_PIVOT:
            return np.asarray(scale[:, None] * root)
    except np.linalg.LinAlgError:
        pass
    eigenvalues, vectors = np.linalg.eigh(correlation)
    if eigenvalues[0] < -1e-10 * max(eigenvalues[-1], 1e-300):
        raise ValueError(
            f"cov is not positive semi-definite: its correlation matrix has the eigenvalue {eigenvalues[0]:.3g}"
        )
    eigenvalues[eigenvalues < 4e-16 * len(cov) * eigenvalues[-1]] = 0
    root = np.linalg.qr((vectors * np.sqrt(eigenvalues)).T)[1].T
    return np.asarray(np.sqrt(variances)[:, None] * root)


@dataclass(frozen=True, repr=False, eq=False)
class Gaussian(Design):
    """Normal inputs with mean zero.

    Attributes:
        d: The number of columns.
        cov: A d × d covariance matrix, which may be singular, or the d variances, which cost only O(d). The default
            is the identity.

    Examples:
        >>> fr.designs.Gaussian(2, cov=[[1, 0.5], [0.5, 1]])
        Gaussian(d=2, cov=[[1.0, 0.5], [0.5, 1.0]])
    """

    d: int
    cov: Any = None
    _factor: Floats | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self._set(d=_columns(self.d), _factor=None)
        if self.cov is not None:
            if self.d > MOST_CORRELATED and np.ndim(self.cov) > 1:
                raise ValueError(f"with a matrix as cov, d must be at most {MOST_CORRELATED:,}, not {self.d:,}")
            cov = _frozen_copy("cov", np.full(self.d, self.cov) if np.isscalar(self.cov) else self.cov)
            if cov.shape not in [(self.d,), (self.d, self.d)]:
                raise ValueError(f"cov has shape {cov.shape}, but d is {self.d}")
            self._set(cov=cov, _factor=_root(cov))

    def _sampler(self) -> Sampler:
        return Sampler.gaussian(self.d, self._factor)

    def _coloured(self, white: Floats) -> Floats:
        """The inputs that these rows of standard normal variates stand for."""
        if self._factor is None:
            return white
        return white * self._factor if self._factor.ndim == 1 else white @ self._factor.T

    def _whitened(self, coef: Floats) -> Floats:
        """For rows of coefficients, those that give the same scores from the standard normal variates."""
        if self._factor is None:
            return coef
        return coef * self._factor if self._factor.ndim == 1 else coef @ self._factor

    @property
    def _rank(self) -> int:
        if self._factor is None or self._factor.ndim == 1:
            return self.d if self._factor is None else int(np.count_nonzero(self._factor))
        scaled = self._factor / abs(self._factor).max(axis=1, keepdims=True).clip(1e-300)
        return self.d if abs(np.diag(scaled)).min() > _LEAST_PIVOT else int(np.linalg.matrix_rank(scaled))

    def __repr__(self) -> str:
        if self.cov is None:
            return f"Gaussian(d={self.d})"
        return f"Gaussian(d={self.d}, cov={self.cov.tolist() if self.cov.size <= 9 else '...'})"


@dataclass(frozen=True, repr=False, eq=False)
class Uniform(Design):
    """Independent uniform inputs.

    Attributes:
        d: The number of columns.
        low: The lower end: one number, or one for each column.
        high: The upper end, likewise.

    Examples:
        >>> fr.designs.Uniform(2, low=-1, high=[1, 10])
        Uniform(d=2, low=-1.0, high=(1.0, 10.0))
    """

    d: int
    low: Any = 0.0
    high: Any = 1.0

    def __post_init__(self) -> None:
        self._set(d=_columns(self.d), low=per_feature("low", self.low), high=per_feature("high", self.high))
        low, high = self._ends
        with np.errstate(all="ignore"):
            valid = (low < high) & np.isfinite(high - low)
        if not valid.all():
            j = valid.argmin()
            raise ValueError(f"low must be below high, and both finite, but column {j} has {low[j]} and {high[j]}")

    @property
    def _ends(self) -> tuple[Floats, Floats]:
        return spread("low", self.low, self.d), spread("high", self.high, self.d)

    def _sampler(self) -> Sampler:
        return Sampler.uniform(*(end.tolist() for end in self._ends))

    @property
    def _moments(self) -> tuple[Floats, Floats]:
        low, high = self._ends
        return low + (high - low) / 2, (high - low) ** 2 / 12


@dataclass(frozen=True, repr=False, eq=False)
class StudentT(Design):
    """Independent inputs with heavy tails: Student's t, with a centre of 0 and a scale of 1.

    Attributes:
        d: The number of columns.
        df: The degrees of freedom. Moments of this order and above are infinite.

    Examples:
        >>> truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=1)).at([1.0, 0.0])
        >>> fr.excess_risk("squared", fr.Linear().at([0.0, 0.0]), fr.Joint(fr.designs.StudentT(2, df=3), truth))
        3 (closed form)
    """

    d: int
    df: float

    def __post_init__(self) -> None:
        self._set(d=_columns(self.d), df=real("df", self.df, "finite and positive"))

    def _sampler(self) -> Sampler:
        return Sampler.student(self.d, self.df)

    @property
    def _moments(self) -> tuple[Floats, Floats]:
        return np.zeros(self.d), np.full(self.d, self.df / (self.df - 2) if self.df > 2 else np.inf)


@dataclass(frozen=True, repr=False, eq=False)
class Fixed(Design):
    """Given inputs: row i of a sample is `X[i mod len(X)]`, and only y is random.

    Attributes:
        X: The rows, as an n × d array. It is copied.

    Examples:
        >>> truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=1)).at([1.0])
        >>> X, y = fr.Joint(fr.designs.Fixed([1, 2, 3]), truth).sample(5).arrays()
        >>> X.ravel()
        array([1., 2., 3., 1., 2.])
    """

    X: Any

    def __post_init__(self) -> None:
        X = _frozen_copy("X", self.X)
        if not X.size:
            raise ValueError(f"X is empty: its shape is {X.shape}")
        self._set(X=X.reshape(len(X), -1), d=X.size // len(X))

    def _sampler(self, scores: Floats | None = None) -> Sampler:
        outputs = 1 if scores is None else scores.size // len(scores)
        return Sampler.picks(ArrayData(self.X, offset=scores).bind(outputs), False)

    def __repr__(self) -> str:
        return f"Fixed(<{len(self.X):,} × {self.d}>)"
