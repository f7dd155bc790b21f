"""Class labels, and their codes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrisk._data import arrow
from fastrisk._data.arrays import as_array, check_rows, is_number, is_plain, refuse_first, vector, weights
from fastrisk._data.live_rows import read_live
from fastrisk._errors import BadValueError

SLICE = 2**17
"""How many labels are tested at a time, so that memory does not grow with the rows."""


class Labels(NamedTuple):
    """A label for each row. Text is kept as codes, since a vector of it may be larger than X and is slow to sort."""

    numbers: NDArray[Any]
    """The labels, or else their positions in `names`."""
    names: NDArray[Any] | None = None
    """Sorted. Some may be unused."""

    def named(self, numbers: NDArray[Any]) -> NDArray[Any]:
        return numbers if self.names is None else self.names[numbers]

    def refuse_first(self, name: str, bad: NDArray[np.bool_], rule: str) -> None:
        if bad.any():
            row = int(bad.argmax())
            raise BadValueError(name, row, None, self.named(self.numbers[row : row + 1]).item(), rule)


def _count(labels: NDArray[Any], test: Callable[[NDArray[Any]], NDArray[np.bool_]]) -> int:
    """How many labels pass a test."""
    count = 0
    for first in range(0, len(labels), SLICE):
        count += int(np.count_nonzero(test(labels[first : first + SLICE])))
    return count


def has_fractions(labels: NDArray[Any]) -> bool:
    return labels.dtype.kind == "f" and _count(labels, lambda part: part != np.rint(part)) > 0


def _is_missing(label: Any) -> bool:
    same = label == label
    return label is None or not (isinstance(same, bool | np.bool_) and same)


def _own_codes(values: Any) -> tuple[NDArray[Any], list[Any]] | None:
    """Of a frame's column of text, with none missing. They spare making an object of every row."""
    kind = str(getattr(values, "dtype", None))
    if hasattr(type(values), "factorize") and values.dtype.kind in "OU" and not kind.startswith(("object", "decimal")):
        codes, found = values.factorize()
        return (codes, found.tolist()) if codes.min(initial=0) == 0 and set(map(type, found)) == {str} else None
    if hasattr(type(values), "dictionary_encode") and "string" in str(values.type) and not values.null_count:
        encoded = values.dictionary_encode()
        encoded = encoded.combine_chunks() if hasattr(encoded, "chunks") else encoded
        return None if encoded.dictionary.null_count else (encoded.indices.to_numpy(), encoded.dictionary.to_pylist())
    if hasattr(type(values), "replace_strict") and kind.startswith(("String", "Categorical", "Enum")):
        found = values.unique().to_list()
        if found and None not in found:
            return values.cast(str).replace_strict(found, list(range(len(found)))).to_numpy(), found
    return None


def _from_objects(name: str, codes: NDArray[Any], found: list[Any]) -> Labels:
    objects = np.fromiter(found, object, len(found))
    missing = np.array(list(map(_is_missing, found)), bool)
    Labels(codes, objects).refuse_first(name, missing[codes], "labels must not be missing")
    kinds = set(map(type, found))
    if len({issubclass(kind, str) for kind in kinds}) > 1:
        raise TypeError(f"{name} mixes text with other labels")
    simple = np.array(found) if all(map(np.isscalar, found)) else objects
    if simple.dtype.kind == "O" and all(map(is_number, kinds)):
        # Decimals, as databases give them, mean what floats do. Those that floats would merge are ids.
        floats = objects.astype(float)
        simple = floats if len(np.unique(floats)) == len(floats) else simple
    if simple.dtype.kind in "biufc":
        return coded(name, simple[codes])
    try:
        names, places = np.unique(simple, return_inverse=True)
    except TypeError as error:
        raise TypeError(f"{name} must hold labels that can be sorted: {error}") from None
    return Labels(places[codes], names)


def coded(name: str, values: Any, sample_weight: Any = None) -> Labels:
    """Checked labels, none of them missing. A row of zero weight may hold anything, and its code means nothing."""
    if isinstance(values, Labels):
        return values
    labels, live = read_live(lambda part: _coded(name, part), values, sample_weight)
    if labels is None:
        return Labels(np.zeros(len(values), np.intp))
    if live is None:
        return labels
    numbers = np.full(len(values), labels.numbers[0])
    numbers[live] = labels.numbers
    return Labels(numbers, labels.names)


def _coded(name: str, values: Any) -> Labels:
    if is_plain(values, 1):
        return _from_vector(name, values)
    values = arrow.plain(name, values) if arrow.is_arrow_column(values) else values
    if type(values) is not np.ndarray and (own := _own_codes(values)):
        return _from_objects(name, *own)
    # NumPy would turn a NaN among strings into "nan".
    is_text = isinstance(values, list | tuple) and not set(map(type, values)).isdisjoint([str, np.str_, bytes, list])
    labels = vector(name, as_array(name, np.array(values, object) if is_text else values))
    if labels.dtype.kind == "O" or hasattr(labels.dtype, "na_object"):
        labels = labels.astype(object, copy=False)
        try:
            places = {label: place for place, label in enumerate(dict.fromkeys(labels))}
        except TypeError as error:
            raise TypeError(f"{name} must hold one label a row: {error}") from None
        return _from_objects(name, np.fromiter(map(places.__getitem__, labels), np.intp, len(labels)), list(places))
    return _from_vector(name, labels)


def _from_vector(name: str, labels: NDArray[Any]) -> Labels:
    if labels.dtype.kind == "c":
        raise TypeError(f"{name} must hold labels, not complex numbers")
    if labels.dtype.kind in "fmM" and _count(labels, np.isfinite) < len(labels):
        refuse_first(name, ~np.isfinite(labels), labels, "labels must be finite")
    if is_numeric(labels):
        return Labels(labels)
    return Labels(np.searchsorted(names := np.unique(labels), labels), names)


def as_labels(name: str, values: Any, sample_weight: Any = None) -> NDArray[Any]:
    """Checked labels, as a plain vector."""
    labels = coded(name, values, sample_weight)
    return labels.named(labels.numbers)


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
        if low < high and _count(labels, lambda part: (part == low) | (part == high)) == len(labels):
            return np.array([low, high])
    return np.unique(labels)


def _holds_numbers(y: Any) -> bool:
    return is_plain(y, 1) or (not isinstance(y, Labels) and is_numeric(as_array("y", y)))


def encode(y: Any, classes: NDArray[Any], binary: bool, sample_weight: Any = None) -> Any:
    """y as the positions of its labels in `classes`. Rows of no weight may have any label."""
    weight = None if sample_weight is None else weights(sample_weight)
    standard, all_used = is_standard(classes, binary), weight is None or weight.all()
    if standard and all_used and _holds_numbers(y):
        return y  # the pass checks it
    numbers, names = labels = coded("y", y, weight)
    used = True if weight is None or all_used or len(weight) != len(numbers) else weight != 0
    if standard and names is None:
        return numbers if used is True else np.where(used, numbers, np.True_)  # 1 is in every standard coding
    keys = numbers if names is None else names
    comparable = is_numeric(keys) == is_numeric(classes)
    codes = np.searchsorted(classes, keys).clip(max=len(classes) - 1) if comparable else np.zeros(len(keys), int)
    unknown = classes[codes] != keys if comparable else codes == 0
    codes, unknown = (codes, unknown) if names is None else (codes[numbers], unknown[numbers])
    labels.refuse_first("y", unknown & used, f"the fit knows only the classes {_listed(classes)}")
    return codes


def _listed(classes: NDArray[Any]) -> str:
    return ", ".join(map(repr, classes[:8].tolist())) + (", ..." if len(classes) > 8 else "")


def _is_zeros_and_ones(y: Any) -> bool:
    """Whether y holds both 0 and 1, and nothing else. Such labels are the most common, and need no other check."""
    if not is_plain(y, 1):
        return False
    ones = _count(y, lambda part: part == 1)
    return 0 < ones < len(y) and ones == np.count_nonzero(y)


def discover(y: Any, sample_weight: Any, binary: bool, proportions: bool) -> tuple[Any, NDArray[Any] | None]:
    """The codes of y and its sorted classes. If it holds `proportions`, they stay, and there are no classes."""
    if sample_weight is None and _is_zeros_and_ones(y):
        return y, np.array([0, 1], y.dtype)
    numbers = (labels := coded("y", y, sample_weight)).numbers
    weight = None if sample_weight is None else weights(sample_weight)
    check_rows("y", len(numbers), sample_weight=weight)
    # A row of no weight counts for nothing, not even for its class. Bad weights get their error later.
    live = weight != 0 if weight is not None and weight.any() and not weight.all() else True
    used = numbers if live is True else numbers[live]
    fractional = has_fractions(used)
    if fractional and proportions and used.min() >= 0 and used.max() <= 1:
        return numbers, None
    classes = labels.named(distinct(used))
    if len(classes) == 1:
        raise ValueError(f"y has only one class, {_listed(classes)}, and a classifier needs at least two")
    if fractional and len(classes) > 2:
        rule = "classes must be labels, not measurements"
        if proportions:
            outside = (numbers < 0) | (numbers > 1)
            labels.refuse_first("y", outside & live, f"proportions must lie in [0, 1], and {rule}")
        labels.refuse_first("y", (numbers != numbers.round()) & live, rule)
    if binary and len(classes) > 2:
        third = np.sort(np.unique(used, return_index=True)[1])[2]
        rule = f"that makes {len(classes)} classes ({_listed(classes)}), and this loss takes two: use 'softmax'"
        labels.refuse_first("y", (numbers == used[third]) & live, rule)
    return encode(labels, classes, binary, weight), classes
