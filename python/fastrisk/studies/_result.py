"""What a study returns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrisk._values import Floats, real, whole
from fastrisk.studies import _drawing, _figures, _store
from fastrisk.studies._rate import Rate, fit_slope, is_power_law
from fastrisk.studies._table import Table

STATUSES = np.array(["converged", "stationary", "stopped", "no_minimizer", "diverged", "unknown"])
LONGEST_REPR = 60
"""A study of several series prints only their last points if its table has more rows than this."""


class Law(NamedTuple):
    """What theory says of a quantity at each point of the grid. It is NaN where it does not apply.

    Attributes:
        formula: The law, as text.
        statistic: What it predicts, such as `"mean"` or `"median"`.
        values: Its value at each point of the grid.

    Examples:
        >>> truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=1)).at([2.0])
        >>> P = fr.Joint(fr.designs.Gaussian(1), truth)
        >>> method = fr.Method(fr.Linear(), fr.ERM("squared"))
        >>> law = fr.studies.learning_curve(method, P, sizes=[10, 100], repeats=5).laws["empirical_risk"]
        >>> law.formula, law.values
        ('sigma²·(1 - p/n)', array([0.8 , 0.98]))
    """

    formula: str
    statistic: str
    values: Floats


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """Quantities over replicates and a grid: `study["name"]` is an array of repeats × grid.

    A study of several algorithms or learners has a *series* for each, and arrays of repeats × series × grid.

    Attributes:
        settings: The arguments, as text.
        axis: What the grid holds, such as `"n"` or `"degree"`.
        grid: The sizes, the setting that the methods vary, or else positions in the list.
        quantities: Every array by name. The first is the default of `table`, `plot` and `rate`.
        laws: The known law of each quantity that has one.
        notes: What a reader must know: fits with no minimiser, heavy tails, Monte Carlo error.
        heavy_tails: Whether means and standard errors are unreliable.
        labels: The names of the methods or algorithms, where the grid holds positions, or else of the series.

    Examples:
        >>> truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=1)).at([2.0])
        >>> P = fr.Joint(fr.designs.Gaussian(1), truth)
        >>> study = fr.studies.convergence("squared", truth, P, sizes=[100, 1000, 10_000])
        >>> study.axis, study["gap"].shape
        ('n', (100, 3))
    """

    settings: dict[str, str]
    axis: str
    grid: NDArray[Any]
    quantities: dict[str, NDArray[Any]]
    laws: dict[str, Law] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    heavy_tails: bool = False
    labels: tuple[str, ...] = ()
    _parts: dict[str, Floats] = field(default_factory=dict)
    """What tables and plots need besides: the parts of the squared risk, the optimisers' traces, the least value that
    can be told from error, where a budget was chosen, each label's settings, and a trajectory's updates and start."""

    @property
    def repeats(self) -> int:
        """The number of replicates."""
        return len(next(iter(self.quantities.values())))

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self.quantities:
            raise KeyError(f"this study has no {name!r}: it has {', '.join(map(repr, self.quantities))}")
        return self.quantities[name]

    def __contains__(self, name: object) -> bool:
        return name in self.quantities

    @property
    def _cells(self) -> tuple[int, ...]:
        """The shape of a quantity in one replicate."""
        return next(iter(self.quantities.values())).shape[1:]

    @property
    def _has_series(self) -> bool:
        return len(self._cells) == 2

    def _numbers(self) -> list[str]:
        """The quantities that have one number in each cell."""
        return [name for name in self.quantities if name != "status" and self[name].shape[1:] == self._cells]

    def _numeric(self, quantity: str | None) -> str:
        names = self._numbers()
        if quantity is not None and quantity not in names:
            raise ValueError(f"quantity must be one of {', '.join(map(repr, names))}, not {quantity!r}")
        return quantity or next((name for name in names if not np.isnan(self[name]).all()), names[0])

    def _law(self, name: str) -> Law | None:
        """None also if it applies nowhere."""
        law = self.laws.get(name)
        return None if law is None or np.isnan(law.values).all() else law

    def _position(self, name: str, label: int | str) -> int:
        if isinstance(label, str):
            if label not in self.labels:
                raise ValueError(f"{name} must be one of {', '.join(map(repr, self.labels))}, not {label!r}")
            return self.labels.index(label)
        if whole(name, label, 0) >= len(self.labels):
            raise ValueError(f"this study has {len(self.labels)} algorithms and {self.repeats} replicates")
        return int(label)

    def series(self, which: int | str) -> Study:
        """The study of one algorithm or learner alone.

        Args:
            which: Its position or its label.

        Returns:
            A `Study` whose arrays are repeats × grid.

        Examples:
            >>> truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=1)).at([2.0])
            >>> P = fr.Joint(fr.designs.Gaussian(1), truth)
            >>> sweep = fr.grid(fr.algorithms.SGD, batch_size=1, step=[0.01, 0.1])
            >>> study = fr.studies.trajectory(fr.Linear(), fr.ERM("squared"), sweep, P, rows=[10, 100, 1000])
            >>> study.series("step=0.1")["excess_risk"].shape
            (20, 3)
        """
        if not self._has_series:
            raise ValueError("only a trajectory, or a learning curve of several learners, has series")
        k = self._position("which", which)
        return replace(
            self,
            quantities={name: values[:, k] for name, values in self.quantities.items()},
            laws={n: law._replace(values=law.values[k]) for n, law in self.laws.items()},
            labels=(),
            _parts={name: values[k] for name, values in self._parts.items() if values.shape == self._cells},
        )

    def _failures(self) -> dict[str, NDArray[Any]]:
        """At each point, how many fits ended in each way short of a minimiser."""
        counts = {str(name): (self["status"] == name).sum(axis=0) for name in STATUSES[2:5] if "status" in self}
        return {name: count for name, count in counts.items() if count.any()}

    def table(self, quantity: str | None = None) -> Table:
        """One quantity's spread over the replicates beside its law, the others' means, and the failed fits.

        Args:
            quantity: The default is the study's first.

        Returns:
            A `Table` with a row for each point of the grid, in each series.

        Examples:
            >>> truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=1)).at([2.0])
            >>> P = fr.Joint(fr.designs.Gaussian(1), truth)
            >>> study = fr.studies.convergence("squared", truth, P, sizes=[100, 1000, 10_000])
            >>> list(study.table())
            ['n', '5%', 'median', '95%', 'mean', 'stderr', 'law', 'mean empirical_risk']
        """
        name = self._numeric(quantity)
        values, notes = self[name], list(self.notes)
        columns: dict[str, Any] = {self.axis: self.labels or self.grid}
        if self._has_series:
            series = "algorithm" if self.settings["study"] == "trajectory" else "learner"
            columns = {series: np.repeat(self.labels, len(self.grid)), self.axis: np.tile(self.grid, len(self.labels))}
        with np.errstate(all="ignore"):
            if self.repeats == 1:
                columns[name] = values[0]
            else:
                low, high = _drawing.band(values)
                columns |= {"5%": low, "median": np.median(values, axis=0), "95%": high, "mean": values.mean(axis=0)}
                columns["stderr"] = values.std(axis=0, ddof=1) / math.sqrt(self.repeats)
            if law := self._law(name):
                columns["law"] = law.values
                notes.insert(0, f"law: {law.formula}, for the {law.statistic}")
            others = [other for other in self._numbers() if other != name]
            columns |= {"mean " * (self.repeats > 1) + other: self[other].mean(axis=0) for other in others}
        loss = f" under {self.settings['loss']} loss" if "loss" in self.settings else ""
        title = f"{self.settings['study']}{loss}: {name} over {self.repeats:,} replicate{'s' * (self.repeats > 1)}"
        return Table({key: np.ravel(column) for key, column in (columns | self._failures()).items()}, title, notes)

    def rate(self, quantity: str | None = None, *, level: float = 0.95, sizes: Any = None) -> Any:
        """The slope of a quantity's median against n on log-log axes, with an interval.

        It leaves out, and names, the sizes where the median is not positive and finite, is within the error of a
        Monte Carlo risk, or rests on fits of which a quarter have no minimiser or diverged.

        Args:
            quantity: The default is the study's first.
            level: The confidence level of the interval.
            sizes: The least and greatest n to use. The default is all.

        Returns:
            A `Rate`. For several series, a dict of them by label, with None for one that has no rate.

        Examples:
            >>> truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=1)).at([2.0])
            >>> P = fr.Joint(fr.designs.Gaussian(1), truth)
            >>> study = fr.studies.convergence("squared", truth, P, sizes=[100, 1000, 10_000])
            >>> round(study.rate().slope, 1)
            -0.5
        """
        name, level = self._numeric(quantity), real("level", level, "strictly between 0 and 1")
        if self.axis not in ("n", "rows"):
            raise ValueError(f"a rate is a slope against the sample size, but this study varies the {self.axis}")
        if sizes is not None and np.shape(sizes) != (2,):
            raise ValueError(f"sizes must be the least and greatest n to use, not {sizes!r}")
        least, greatest = (0, math.inf) if sizes is None else sizes
        each = [self.series(k) for k in range(len(self.labels))] if self._has_series else [self]
        rates = [study._rate(name, level, least, greatest) for study in each]
        if not any(rates):
            raise ValueError(
                f"a rate needs two sizes at which the median {name} is positive, finite and fairly measured, "
                f"but there are fewer. {' '.join(self.notes)}".strip()
            )
        return dict(zip(self.labels, rates, strict=True)) if len(rates) > 1 else rates[0]

    def _rate(self, name: str, level: float, least: float, greatest: float) -> Rate | None:
        grid, places = np.unique(self.grid, return_index=True)
        wanted, medians = (least <= grid) & (grid <= greatest), np.median(self[name], axis=0)
        lost = sum(count for status, count in self._failures().items() if status != "stopped")
        floor = self._parts.get("resolution", 0) if name != "empirical_risk" else 0
        fair = ((medians > floor) & (medians < math.inf) & (4 * lost < self.repeats))[places]
        used = wanted & fair
        if used.sum() < 2:
            return None
        curve = grid[used].astype(float), self[name][:, places[used]]
        found = fit_slope(*curve, level)
        span = int(grid[used][0]), int(grid[used][-1])
        return Rate(*found, level, name, span, tuple(grid[wanted & ~fair].tolist()), is_power_law(*curve))

    def bias_variance(self) -> Table:
        """The parts of the mean squared error of the predicted mean of y, for each method of a `complexity` study.

        They are `"bias2"`, `"variance"` and `"noise"`. Under `Empirical`, bias and noise come as `"bias2_plus_noise"`.

        Returns:
            A `Table` with a row for each method.

        Examples:
            >>> truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=1)).at([2.0])
            >>> P = fr.Joint(fr.designs.Gaussian(1), truth)
            >>> methods = [fr.Method(fr.Polynomial(degree), fr.ERM("squared")) for degree in (0, 1)]
            >>> fr.studies.complexity(methods, P, n=100).bias_variance()["bias2"].round(1)
            array([4., 0.])
        """
        if "variance" not in self._parts:
            raise ValueError(
                "bias and variance come from a complexity study of two or more replicates, whose methods predict a mean"
            )
        names = [name for name in ("bias2", "bias2_plus_noise", "variance", "noise") if name in self._parts]
        columns: dict[str, Any] = {self.axis: self.labels or self.grid, **{name: self._parts[name] for name in names}}
        return Table(columns | self._failures(), "parts of the mean squared error", self.notes)

    def trace(self, algorithm: int | str, replicate: int = 0) -> Table:
        """One run of an `optimizers` study, iterate by iterate.

        Args:
            algorithm: Its position or its name.
            replicate: Which of its runs.

        Returns:
            A `Table` of the `"suboptimality"`, the `"passes"` and the `"seconds"`, and with `test` the `"excess_risk"`.

        Examples:
            >>> algorithms = {"gd": fr.algorithms.GD(step=0.375, max_iter=3, tol=0)}
            >>> study = fr.studies.optimizers(fr.Linear(), fr.ERM("squared"), algorithms, [-1, 0, 1], [-2, 0, 2])
            >>> study.trace("gd")["suboptimality"][-3:].round(3)
            array([0.667, 0.167, 0.042])
        """
        if "traces" not in self._parts:
            raise ValueError("only an optimizers study has traces")
        k = self._position("algorithm", algorithm)
        if whole("replicate", replicate, 0) >= self.repeats:
            raise ValueError(f"this study has {len(self.grid)} algorithms and {self.repeats} replicates")
        trace = self._parts["traces"][int(replicate), k]
        names = ("suboptimality", "passes", "seconds", "excess_risk")[: len(trace)]
        return Table(dict(zip(names, trace[:, ~np.isnan(trace[1])], strict=True)), self.labels[k])

    def plot(
        self,
        ax: Any = None,
        quantity: str | Sequence[str] | None = None,
        *,
        against: str | tuple[str, str] | None = None,
        label: str | None = None,
    ) -> Any:
        """Draws the study. It needs the `plot` extra.

        Args:
            ax: The matplotlib axes. The default is those of a new figure.
            quantity: The default is the study's first. A list draws several. A `complexity` study also has
                `"bias_variance"`.
            against: The horizontal axis. A trajectory has `"rows"` and `"updates"`, and `optimizers` has `"passes"`
                and `"seconds"`, which it also takes as `quantity`. The name of a setting that varies draws the last
                values against it, and two names draw them as a heat map.
            label: The study's name in the legend, when several share axes.

        Returns:
            The axes. Without `ax`, a long sweep of several settings gets a panel for each value of the lesser ones,
            and these are the first panel's.

        Examples:
            >>> truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=1)).at([2.0])
            >>> P = fr.Joint(fr.designs.Gaussian(1), truth)
            >>> study = fr.studies.convergence("squared", truth, P, sizes=[100, 1000, 10_000])
            >>> study.plot().figure.savefig("convergence.png")
        """
        if isinstance(ax, str):
            raise TypeError(f"ax must be matplotlib axes: write plot(quantity={ax!r})")
        return _figures.draw(self, ax, quantity, against, label)

    def save(self, path: _store.PathLike) -> None:
        """Writes the study and its settings, atomically. `fastrisk.studies.load` reads it.

        Args:
            path: The file. No suffix is added.

        Examples:
            >>> truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=1)).at([2.0])
            >>> P = fr.Joint(fr.designs.Gaussian(1), truth)
            >>> study = fr.studies.convergence("squared", truth, P, sizes=[100, 1000, 10_000])
            >>> study.save("study.npz")
            >>> fr.studies.load("study.npz").repeats
            100
        """
        header = {name: getattr(self, name) for name in ("settings", "axis", "notes", "heavy_tails", "labels")}
        header["laws"] = {name: law[:2] for name, law in self.laws.items()}
        groups = {"quantity": self.quantities, "law": {name: law[2] for name, law in self.laws.items()}}
        arrays = {f"{kind}.{name}": values for kind in groups for name, values in groups[kind].items()}
        parts = {f"part.{name}": values for name, values in self._parts.items()}
        _store.write(path, "study", header, {"grid": self.grid, **arrays, **parts})

    def _shown(self) -> Table:
        table = self.table()
        if not self._has_series or len(table[self.axis]) <= LONGEST_REPR:
            return table
        is_last = table[self.axis] == self.grid.max()
        notes = [*table.notes, f"These are the last of {len(self.grid)} points. table() has them all."]
        return Table({name: column[is_last] for name, column in table.items()}, table.title, notes)

    def __repr__(self) -> str:
        return repr(self._shown())

    def _repr_html_(self) -> str:
        return self._shown()._repr_html_()
