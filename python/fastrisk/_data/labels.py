"""Class labels, and their codes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrisk._data.arrays import as_array, check_rows, refuse_first, vector, weights


def _is_missing(label: Any) -> bool:
    same = label == label
    return label is None or not (isinstance(same, bool | np.bool_) and same)


def _whole_column(values: Any) -> NDArray[Any] | None:
    """A pandas or Arrow column of text with none missing. Its own codes spare making an object of every row."""
    if hasattr(values, "factorize") and values.dtype.kind == "O" and str(values.dtype) != "object":
        codes, found = values.factorize()
        found = found.tolist()
    elif hasattr(values, "dictionary_encode") and "string" in str(values.type) and not values.null_count:
        coded = values.dictionary_encode()
        coded = coded.combine_chunks() if hasattr(coded, "chunks") else coded
        codes, found = coded.indices.to_numpy(), coded.dictionary.to_pylist()
    else:
        return None
    whole = len(codes) and codes.min() >= 0 and all(isinstance(label, str) for label in found)
    return np.array(found)[codes] if whole else None


def as_labels(name: str, values: Any) -> NDArray[Any]:
    """A vector of labels, none of them missing."""
    if (text := _whole_column(values)) is not None:
        return text
    labels = vector(name, as_array(name, values))
    if labels.dtype.kind in "US" and isinstance(values, list | tuple):
        # NumPy would turn a NaN among strings into "nan".
        labels = vector(name, np.array(values, object))
    if labels.dtype.kind == "O":
        refuse_first(name, np.frompyfunc(_is_missing, 1, 1)(labels).astype(bool), labels, "labels must not be missing")
        kinds = set(map(type, labels))
        if all(issubclass(kind, str) for kind in kinds) or not any(issubclass(kind, str) for kind in kinds):
            return as_labels(name, simple) if (simple := np.array(labels.tolist())).dtype.kind != "O" else labels
        raise TypeError(f"{name} mixes text with other labels")
    if labels.dtype.kind == "c":
        raise TypeError(f"{name} must hold labels, not complex numbers")
    if labels.dtype.kind in "fmM":
        refuse_first(name, ~np.isfinite(labels), labels, "labels must be finite")
    return labels


def is_numeric(labels: NDArray[Any]) -> bool:
    return labels.dtype.kind in "biuf"


def is_standard(classes: NDArray[Any], binary: bool) -> bool:
    """Whether the engine reads these labels as they are."""
    standard = ([0, 1], [-1, 1]) if binary else (list(range(len(classes))),)
    return is_numeric(classes) and classes.tolist() in standard


def distinct(labels: NDArray[Any]) -> NDArray[Any]:
    if is_numeric(labels) and len(labels):
        # Sorting a long vector of two labels would take longer than the fit.
        low, high = labels.min(), labels.max()
        if low < high and np.count_nonzero(labels == low) + np.count_nonzero(labels == high) == len(labels):
            return np.array([low, high])
    return np.unique(labels)


def encode(y: Any, classes: NDArray[Any], binary: bool, sample_weight: Any = None) -> Any:
    """y as the positions of its labels in `classes`. Rows of no weight may have any label."""
    if sample_weight is not None and not (weight := weights(sample_weight)).all() and len(weight) == len(y):
        labels = as_labels("y", y)
        y = np.where(weight == 0, labels[weight.argmax()], labels)
    if is_standard(classes, binary) and is_numeric(as_array("y", y)):
        return y
    labels = as_labels("y", y)
    comparable = is_numeric(labels) == is_numeric(classes)
    codes = np.searchsorted(classes, labels).clip(max=len(classes) - 1) if comparable else np.zeros(len(labels), int)
    unknown = classes[codes] != labels if comparable else codes == 0
    refuse_first("y", unknown, labels, f"the fit knows only the classes {_listed(classes)}")
    return codes


def _listed(classes: NDArray[Any]) -> str:
    return ", ".join(map(repr, classes[:8].tolist())) + (", ..." if len(classes) > 8 else "")


def discover(y: Any, sample_weight: Any, binary: bool, proportions: bool) -> tuple[Any, NDArray[Any] | None]:
    """The codes of y and its sorted classes. If it holds `proportions`, they stay, and there are no classes."""
    labels = as_labels("y", y)
    weight = None if sample_weight is None else weights(sample_weight)
    check_rows("y", len(labels), sample_weight=weight)
    # A row of no weight counts for nothing, not even for its class. Bad weights get their error later.
    unused = weight == 0 if weight is not None and weight.any() and not weight.all() else None
    used = labels if unused is None else labels[~unused]
    fractional = used.dtype.kind == "f" and bool((used != used.round()).any())
    if fractional and proportions and used.min() >= 0 and used.max() <= 1:
        return labels, None
    classes = distinct(used)
    if len(classes) == 1:
        raise ValueError(f"y has only one class, {_listed(classes)}, and a classifier needs at least two")
    if fractional and len(classes) > 2:
        rule = "classes must be labels, not measurements"
        if proportions:
            refuse_first("y", (labels < 0) | (labels > 1), labels, f"proportions must lie in [0, 1], and {rule}")
        refuse_first("y", labels != labels.round(), labels, rule)
    if binary and len(classes) > 2:
        third = np.sort(np.unique(used, return_index=True)[1])[2]
        rule = f"that makes {len(classes)} classes ({_listed(classes)}), and this loss takes two: use 'softmax'"
        refuse_first("y", labels == used[third], labels, rule)
    return encode(labels if unused is None else np.where(unused, classes[0], labels), classes, binary), classes
