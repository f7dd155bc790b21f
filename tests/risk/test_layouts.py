"""Every way of storing the same numbers gives the same risk, gradient and scores."""

import fastrisk as fr
import numpy as np
import pytest
from formulas import risk_and_gradient
from scipy import sparse
from support import close, problem


def unaligned(X):
    copy = np.zeros(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape)
    copy[:] = X
    return copy


def long_indices(X):
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def untidy(X):
    """With each entry split in two, and each line's entries in descending order."""
    lines = np.repeat(np.arange(len(X.indptr) - 1), np.diff(X.indptr))
    order = np.repeat(np.lexsort((-X.indices, lines)), 2)
    return type(X)((X.data[order] / 2, X.indices[order], 2 * X.indptr), shape=X.shape)


COMMON = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "C f32": lambda X: X.astype(np.float32),
    "F f32": lambda X: X.astype(np.float32, order="F"),
    "csr": sparse.csr_array,
    "csc": sparse.csc_array,
}
STORAGES = COMMON | {
    "list": np.ndarray.tolist,
    "object": lambda X: X.astype(object),
    "f16": lambda X: X.astype(np.float16),
    "long double": lambda X: X.astype(np.longdouble),
    "big-endian": lambda X: X.astype(">f8"),
    "big-endian f32": lambda X: X.astype(">f4", order="F"),
    "unaligned": unaligned,
    "every other row": lambda X: np.repeat(X, 2, axis=0)[::2],
    "every other column": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "some columns": lambda X: np.pad(X, [(0, 0), (1, 2)], constant_values=np.nan)[:, 1:-2],
    "some F rows": lambda X: np.asfortranarray(np.pad(X, [(1, 2), (0, 0)], constant_values=np.nan))[1:-2],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "unmasked": np.ma.masked_invalid,
    "csr_matrix f32": lambda X: sparse.csr_matrix(X, dtype=np.float32),
    "csc f32": lambda X: sparse.csc_array(X, dtype=np.float32),
    "csr i64": lambda X: long_indices(sparse.csr_array(X)),
    "csc i64": lambda X: long_indices(sparse.csc_array(X)),
    "untidy csr": lambda X: untidy(sparse.csr_array(X)),
    "untidy csc": lambda X: untidy(sparse.csc_array(X)),
    "untidy coo": lambda X: untidy(sparse.csr_array(X)).tocoo(),
    "lil": sparse.lil_array,
}


def case(n, d, classes=None, extras=True):
    """A loss's name, coefficients, intercept and data. Even float16 holds X exactly."""
    rng, shape = np.random.default_rng([n, d]), () if classes is None else (classes,)
    X = rng.integers(-64, 64, (n, d)) / 32 * (rng.random((n, d)) < 0.7)
    y, coef = rng.integers(0, classes or 2, n), rng.standard_normal((d, *shape)) / np.sqrt(d)
    data = {"sample_weight": rng.uniform(0.1, 2, n), "offset": rng.standard_normal((n, *shape))} if extras else {}
    return "softmax" if classes else "logistic", coef, rng.standard_normal(shape), X, y, data


def check(stored, loss, coef, intercept, X, y, data):
    f, expected = fr.Linear().at(coef, intercept), risk_and_gradient(loss, coef, intercept, X, y, **data)
    for got, wanted in zip(fr.risk_gradient(loss, f, stored, y, **data), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-12, atol=1e-14, err_msg=f"shape {X.shape}")
    close(fr.empirical_risk(loss, f, stored, y, **data).value, expected[0])
    close(f.decision(stored, offset=data.get("offset")), X @ coef + intercept + data.get("offset", 0))


@pytest.mark.parametrize("d", [*range(1, 21), 33, 100])
@pytest.mark.parametrize("storage", COMMON)
def test_widths_and_awkward_row_counts(storage, d):
    for n in (1, 2, 7, 8, 9, 63, 257, 1031):
        parts = case(n, d, extras=n % 3 == 0)
        check(COMMON[storage](parts[3]), *parts)


@pytest.mark.parametrize("classes", [None, 2, 3, 10, 17])
@pytest.mark.parametrize("storage", STORAGES)
def test_storages_and_classes(storage, classes):
    for n, d in [(5, 1), (301, 3), (530, 19)]:
        parts = case(n, d, classes)
        check(STORAGES[storage](parts[3]), *parts)


@pytest.mark.parametrize("n, d, classes", [(200_003, 3, None), (40_001, 21, 3), (37, 9001, None)])
@pytest.mark.parametrize("storage", [*COMMON, "untidy csc"])
def test_data_of_many_blocks(storage, n, d, classes):
    parts = case(n, d, classes)
    check(STORAGES[storage](parts[3]), *parts)


@pytest.mark.parametrize("dtype", ["bool", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", ">i4", "f4"])
def test_small_types_never_wrap(dtype, rng):
    X, y, weight, offset = (rng.integers(0, 128, shape).astype(dtype) for shape in [(300, 9), 300, 300, 300])
    coef, (exact_X, exact_y, exact_weight, exact_offset) = np.ones(9), (a.astype(float) for a in (X, y, weight, offset))
    expected = risk_and_gradient("squared", coef, 0, exact_X, exact_y, exact_weight, exact_offset)
    got = fr.risk_gradient("squared", fr.Linear().at(coef), X, y, sample_weight=weight, offset=offset)
    close(got.value, expected[0])
    close(got.coef, expected[1])
    close(fr.mean_loss("squared", y, offset).value, np.mean((exact_y - exact_offset) ** 2))


@pytest.mark.parametrize("form", ["tocsr", "tocsc", "tocoo"])
def test_integer_duplicates_never_wrap(form):
    X = getattr(sparse.csr_array((np.int8([100, 100, 1]), [0, 0, 0], [0, 2, 3]), shape=(2, 1)), form)()
    assert fr.Linear().at([1.0]).decision(X).tolist() == [200, 1]
    close(fr.Method(fr.Linear(intercept=False), fr.ERM("squared")).fit(X, [400, 2]).coef, [2])


@pytest.mark.parametrize("order", "CF")
def test_read_only_memory_map(order, tmp_path):
    parts = case(500, 11)
    np.save(tmp_path / "X.npy", np.asarray(parts[3], order=order))
    check(np.load(tmp_path / "X.npy", mmap_mode="r"), *parts)


def test_sparse_data_is_never_made_dense():
    size = 2_000_000  # 32 TB if dense
    for X in sparse.eye_array(size, format="csr"), sparse.eye_array(size, format="csc"):
        assert fr.empirical_risk("squared", fr.Linear().at(np.full(size, 3.0)), X, np.ones(size)).value == 4


def test_vectors_and_columns_are_alike():
    f = fr.Linear().at([2.0], 1.0)
    assert fr.empirical_risk("squared", f, [1, 2], [[3], [3]]).value == 2
    assert fr.empirical_risk("squared", f, [[1], [2]], [3, 3], offset=np.broadcast_to(0.0, 2)).value == 2


@pytest.mark.parametrize("algorithm", ["auto", "lbfgs", "sgd"])
@pytest.mark.parametrize("storage", STORAGES)
def test_fits_agree_and_leave_their_inputs_alone(storage, algorithm):
    X, y = problem("logistic", 200, 9)
    X = np.round(32 * X) / 32 * (abs(X) > 0.5)
    stored, algorithm = STORAGES[storage](X), fr.algorithms.SGD(16, 0.1, 2) if algorithm == "sgd" else algorithm
    arrays = [y, *(getattr(stored, name) for name in ("data", "indices", "indptr") if hasattr(stored, "indptr"))]
    copies = [array.copy() for array in arrays]
    method = fr.Method(fr.Linear(), fr.SRM("logistic", "l2", 0.01), algorithm)
    close(method.fit(stored, y).objective, method.fit(X, y).objective, 1e-9)
    assert all(map(np.array_equal, arrays, copies))
