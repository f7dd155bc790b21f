"""Hostile input and tight memory must give errors, never a crash."""

import sys

import fastrisk as fr
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import sparse
from support import python

EXTREMES = st.sampled_from([-(2**31), -1, 0, 1, 2, 3, 4, 5, 9, 2**31 - 1])


@settings(max_examples=300)
@given(
    st.sampled_from([sparse.csr_array, sparse.csc_array]),
    st.sampled_from([np.int32, np.int64]),
    st.lists(st.tuples(st.sampled_from(["indptr", "indices"]), st.integers(0, 20), EXTREMES), max_size=3),
    st.sampled_from([None, "indptr", "indices", "data"]),
)
def test_sparse_structure_is_valid_or_refused(layout, index_type, edits, shortened):
    X = layout(np.triu(np.arange(1.0, 17).reshape(4, 4)))
    X.indptr, X.indices = X.indptr.astype(index_type), X.indices.astype(index_type)
    for name, at, value in edits:
        getattr(X, name)[at % len(getattr(X, name))] = value
    if shortened:
        setattr(X, shortened, getattr(X, shortened)[:-1])
    starts, stored = X.indptr.tolist(), min(len(X.indices), len(X.data))
    valid = len(starts) == 5 and starts[0] == 0 and starts == sorted(starts) and starts[-1] <= stored
    f = fr.Linear().at([1.0, 2, 3, 4])
    if not (valid and all(0 <= index < 4 for index in X.indices[: starts[-1]])):
        with pytest.raises(ValueError, match="corrupt"):
            f.decision(X)
        return
    dense = np.zeros((4, 4))
    for line in range(4):
        np.add.at(dense[line], X.indices[starts[line] : starts[line + 1]], X.data[starts[line] : starts[line + 1]])
    assert f.decision(X) == approx((dense if layout is sparse.csr_array else dense.T) @ f.coef)


def test_more_than_two_to_the_31_entries():
    """The rows overlap in memory, so the array takes 18 MB."""
    rows, columns = 2**21 + 5, 2**10
    X = np.lib.stride_tricks.sliding_window_view(np.arange(rows + columns - 1.0), columns)
    f = fr.Linear().at(np.eye(columns)[-1])
    assert X.size > 2**31 and fr.empirical_risk("absolute", f, X, X[:, 0]).value == columns - 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")
@pytest.mark.parametrize(
    "call",
    [
        "fit('softmax', sparse.eye_array(2000, 10**6, format='csr'), np.arange(2000) % 500)",
        "fit('squared', np.broadcast_to(np.random.rand(2000, 1), (2000, 10**5)), np.random.rand(2000))",
        "fit('squared', np.random.rand(3000, 9), np.random.rand(3000), fr.RandomFeatures(10**6))",
        "fr.Linear().at(np.ones((1, 10**5))).decision(np.ones(10**5))",
        "fr.path(fr.Method(fr.Linear(), fr.SRM('squared', 'l1')), sparse.eye(9, 10**5), np.arange(9), 10**3).coefs",
    ],
)
def test_a_memory_cap_gives_an_error(call):
    output = python(f"""
        import resource
        from scipy import linalg, sparse
        fit = lambda loss, X, y, model=fr.Linear(): fr.Method(model, fr.ERM(loss)).fit(X, y)
        fit("squared", np.random.rand(10**5, 9), np.random.rand(10**5))
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**28, used + 2**28))
        try:
            {call}
        except MemoryError:
            print("refused")
    """)
    assert output == "refused"


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")
def test_python_refuses_by_the_engines_limit():
    """The engine's own tests cover cgroups, on mock files. A cap on the address space takes the same path here."""
    output = python("""
        import resource
        P = fr.Joint(fr.designs.Gaussian(1), fr.Conditional(fr.Linear(), fr.families.Gaussian(1)).at([1.0]))
        P.sample(10**5).arrays()
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**29, used + 2**29))
        print(len(P.sample(2 * 10**6).arrays()[1]))
        try:
            P.sample(25 * 10**6).arrays()
        except MemoryError as error:
            print(error)
    """)
    assert output.startswith("2000000\n25,000,000 rows would take 0.4 GB, too large for memory")
