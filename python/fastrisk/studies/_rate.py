"""The slope of a median on log-log axes, with an interval from resampling whole replicates."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from fastrisk._values import Floats

RESAMPLES = 2000
MEDIAN_ERROR = 1.15
"""The standard error of the median of a few normal values, over that of their mean."""
MOST_BEND = 0.15
"""A log median this far from the line is 16% off, which shows in a plot."""
BEND_ERRORS, BEND_REPEATS = 4, 5
"""It must also be so many standard errors off, which takes this many replicates to judge."""


@dataclass(frozen=True)
class Rate:
    """The median of a quantity falls like n**slope.

    Attributes:
        slope: The least-squares slope of the log median against log n.
        low: The lower end of the interval. Both ends are NaN for a single replicate.
        high: Its upper end.
        level: Its confidence level.
        quantity: What was fitted.
        sizes: The least and greatest n of the fit. The rate says nothing beyond them.
        left_out: The sizes at which the median is not a fair measurement.
        is_power_law: False if the medians clearly leave the line. The slope is then only an average.

    Examples:
        >>> truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=1)).at([2.0])
        >>> P = fr.Joint(fr.designs.Gaussian(1), truth)
        >>> study = fr.studies.convergence("squared", truth, P, sizes=[100, 1000, 10_000])
        >>> rate = study.rate()
        >>> rate.low < -0.5 < rate.high, rate.sizes
        (True, (100, 10000))
    """

    slope: float
    low: float
    high: float
    level: float
    quantity: str
    sizes: tuple[int, int]
    left_out: tuple[int, ...] = ()
    is_power_law: bool = True

    def __repr__(self) -> str:
        interval = f"{100 * self.level:g}% interval {self.low:.3f} to {self.high:.3f}"
        text = f"median {self.quantity} ~ n^{self.slope:.3f} "
        text += f"({'one replicate, so no interval' if math.isnan(self.low) else interval})"
        text += f" for n from {self.sizes[0]:,} to {self.sizes[1]:,}"
        text += f", leaving out n = {', '.join(f'{n:,}' for n in self.left_out)}" if self.left_out else ""
        remark = ". The curve is not a power law, so this is only its average slope: narrow the range with sizes="
        return text if self.is_power_law else text + remark


def is_power_law(sizes: Floats, values: Floats) -> bool:
    """Whether the medians lie on a line in log-log axes, as far as the replicates can tell."""
    if len(values) < BEND_REPEATS:
        return True
    # Ranks two standard errors to either side of the median's give its own, whatever the distribution.
    step = 0.5 / math.sqrt(len(values))
    with np.errstate(all="ignore"):
        low, high = (np.quantile(values, 0.5 + 2 * side * step, axis=0, method="nearest") for side in (-1, 1))
        errors, logs = np.log(high / low) / 4, np.log(np.median(values, axis=0))
        line = np.polynomial.polynomial.polyvander(np.log(sizes), 1)
        residual_maker = np.eye(len(sizes)) - line @ np.linalg.pinv(line)
        allowed = BEND_ERRORS * np.sqrt(residual_maker**2 @ errors**2)
        return not (abs(residual_maker @ logs) > np.maximum(allowed, MOST_BEND)).any()


def fit_slope(sizes: Floats, values: Floats, level: float) -> tuple[float, float, float]:
    """The slope and its interval. A replicate's sizes share rows, so its whole row of `values` is resampled."""
    from scipy.special import stdtrit

    centred, repeats = np.log(sizes) - np.log(sizes).mean(), len(values)

    def slopes(values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.asarray(np.log(np.median(values, axis=-1)).T @ centred / (centred @ centred))

    slope, tail = float(slopes(values.T)), (1 - level) / 2
    if repeats == 1:
        return slope, math.nan, math.nan
    if repeats < 5 or tail < 0.5**repeats / 2:
        # So few replicates have no resamples far enough out. Student's interval on their own slopes has the cover.
        own = slopes(values.T[..., None])
        error = float(own.std(ddof=1)) / math.sqrt(repeats) if np.isfinite(own).all() else math.inf
        margin = -float(stdtrit(repeats - 1, tail)) * error * (1 if repeats == 2 else MEDIAN_ERROR)
        return slope, slope - margin, slope + margin
    generator, batches = np.random.RandomState(0), min(RESAMPLES * values.size // 2**22 + 1, RESAMPLES)
    picks = (generator.randint(repeats, size=(RESAMPLES // batches, repeats)) for _ in range(batches))
    resampled = np.concatenate([slopes(values.T.take(rows, axis=1)) for rows in picks])
    # A resample whose median is zero or infinite counts against both ends.
    low = np.quantile(np.where(np.isfinite(resampled), resampled, -np.inf), tail, method="lower")
    high = np.quantile(np.where(np.isfinite(resampled), resampled, np.inf), 1 - tail, method="higher")
    return slope, float(low), float(high)
