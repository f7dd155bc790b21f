"""Reads scores from a fitted estimator of another library, in the form that a loss needs."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrisk._data.arrays import check_rows, numeric, refuse_first
from fastrisk._data.labels import as_labels
from fastrisk._links import NEVER, Link
from fastrisk._values import Floats
from fastrisk.losses import Loss, ZeroOne

TOTAL_ERROR = 1e-3
"""A row's probabilities may miss a total of 1 by this much, as those of low precision do."""


class Reader(NamedTuple):
    """A function from rows to scores, and what those are."""

    function: Callable[[Any], Floats]
    link: Link
    classes: NDArray[Any] | None


@dataclass(frozen=True)
class Checked:
    """Someone else's function of rows, whose faults get their name."""

    function: Callable[[Any], Any]
    owner: str
    width: int | None = None
    """How many values it must give a row, if that is known."""
    columns: tuple[str, ...] = ()
    """Those that it reads from a frame, if it names them."""
    checks_inputs: bool = False
    """Whether it refuses by itself any missing values that it cannot take."""

    def __call__(self, X: Any) -> Floats:
        name = f"the output of {self.owner}"
        # Other fits meet the same rows, and a step such as StandardScaler(copy=False) writes to them.
        values = numeric(name, self.function(deepcopy(self._narrowed(X))))
        check_rows("X", X.shape[0], **{name: values})
        if self.width and values.size != self.width * len(values):
            needed = (len(values), self.width)[: 1 + (self.width > 1)]
            raise ValueError(f"{name} has shape {values.shape}, but {needed} is needed")
        refuse_first(name, ~np.isfinite(values), values, "values must be finite")
        return values[:, 0] if values.shape[1:] == (1,) else values

    def _narrowed(self, X: Any) -> Any:
        present = getattr(X, "column_names", getattr(X, "columns", ()))
        if not self.columns or not set(self.columns) <= set(present):
            return X
        if not hasattr(X, "column_names"):
            return X[list(self.columns)]
        # A Parquet file gives Arrow tables, which not every step of a pipeline takes.
        return X.select(self.columns).to_pandas() if find_spec("pandas") else X.select(self.columns)


@dataclass(frozen=True)
class _Classifier:
    fitted: Any
    name: str
    classes: NDArray[Any]
    """Sorted. The estimator may know only some of them."""
    several: bool
    """Whether there is a score for each class."""

    @property
    def _places(self) -> NDArray[np.intp]:
        return np.searchsorted(self.classes, as_labels("classes_", self.fitted.classes_))

    def votes(self, X: Any) -> Floats:
        chosen = np.reshape(self.fitted.predict(X), (-1, 1)) == self.classes
        if not chosen.any(axis=1).all():
            raise ValueError(f"{self.name} predicted a label that is none of {self.classes}")
        return np.asarray(1.0 * chosen if self.several else 2.0 * chosen[:, 1] - 1)

    def margins(self, X: Any) -> Any:
        margins = self.fitted.decision_function(X)
        return -margins if self._places.tolist() == [1, 0] else margins

    def log_odds(self, X: Any) -> Floats:
        logs, places = np.full((X.shape[0], len(self.classes)), -NEVER), self._places
        chances = Checked(self.fitted.predict_proba, self.name, len(places))(X).reshape(len(logs), -1)
        if chances.min() < 0 or abs(chances.sum(axis=1) - 1).max() > TOTAL_ERROR:
            raise ValueError(f"predict_proba of {self.name} must give probabilities that sum to 1 in each row")
        with np.errstate(divide="ignore"):
            logs[:, places] = np.log(chances, dtype=float).clip(-NEVER)
        return logs if self.several else logs[:, 1] - logs[:, 0]


def reader(
    fitted: Any, name: str, loss: Loss | None, classes: NDArray[Any] | None = None, several: bool = False
) -> Reader:
    """Without a loss, a classifier gives log-odds if it can, and else its votes.

    `classes` are those of y, if they are known. `several` asks for a score for each class even if there are two.
    """
    columns = tuple(getattr(fitted, "feature_names_in_", ()))

    def read(function: Any, link: Link, width: int | None = None) -> Reader:
        return Reader(Checked(function, name, width, columns, True), link, classes)

    if not hasattr(fitted, "classes_"):
        return read(fitted.predict, Link.IDENTITY, 1)
    own = np.unique(as_labels(f"classes_ of {name}", fitted.classes_))
    if classes is None:
        # An estimator that has seen only one of the usual two labels rules out the other.
        classes = np.array([0, 1], own.dtype) if own.tolist() in ([0], [1]) else own
    if len(classes) < 2 or not np.isin(own, classes).all():
        raise ValueError(f"{name} has the classes {own}, but y has {classes if len(classes) > 1 else 'at least two'}")
    several = several or len(classes) > 2 or (loss is not None and loss.link == Link.SOFTMAX)
    classifier, has_chances = _Classifier(fitted, name, classes, several), hasattr(fitted, "predict_proba")
    if isinstance(loss, ZeroOne) or (loss is None and not has_chances):
        return read(classifier.votes, Link.SOFTMAX if several else Link.MARGIN)
    if loss is not None and loss.link == Link.MARGIN and hasattr(fitted, "decision_function"):
        return read(classifier.margins, Link.MARGIN, None if several else 1)
    if not has_chances:
        raise ValueError(f"{name} gives no probabilities, which {loss!r} needs: use loss='zero_one'")
    return read(classifier.log_odds, Link.SOFTMAX if several else Link.LOGIT)
