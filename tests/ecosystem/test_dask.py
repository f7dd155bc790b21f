import os
import signal
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import fastrisk as fr
import numpy as np
import pytest
import scipy.sparse
from distributed import Client
from ecosystem_cases import INPUTS, METHODS, Quartic, fit, one_hot, params, table
from pytest import approx

# In this order, no partition has every class or every level.
rows = table().sort_values(["label", "city"], ignore_index=True)
X = rows[INPUTS]
matrix = one_hot(X).to_numpy()
chunks = (50, 0, 350, 200)


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "set_as_default": False}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # else its HTTP server claims port 8787
    with Client(n_workers=2, threads_per_worker=1, **options) as client:
        client.run(lambda folder: __import__("sys").path.append(folder), str(Path(__file__).parent))
        yield client


@pytest.fixture
def client(cluster):
    with cluster.as_current():
        yield cluster


@pytest.mark.parametrize("name", ["logistic", "softmax", "poisson", "polynomial", "fourier"])
def test_frames_on_workers_agree_with_memory(name, client):
    (method, target), parts = METHODS[name], dd.from_pandas(rows, 4)
    kept = (parts.age > 30) & ((parts.label == "yes") | (parts.city == "Pune") | (parts.plan == "a"))
    parts, local = parts[kept], rows[kept.compute()]
    got = method.fit(parts[INPUTS], parts[target], sample_weight=parts.weight)
    want = method.fit(local[INPUTS], local[target], sample_weight=local.weight)
    assert (got.n, got.feature_names) == (want.n, want.feature_names)
    assert got.objective == approx(want.objective, rel=1e-9)
    assert client.compute(got.predict(parts)).result() == approx(got.predict(local))


def test_shuffles_on_workers_are_matched_or_refused(client):
    parts, want = dd.from_pandas(rows, 3), fit("squared", X, rows.real)
    frame = parts.merge(parts[["age"]], on="age", broadcast=False)
    held = frame.persist()
    for inputs, y in [(frame, frame.real), (held, held.real.compute())]:
        assert fr.empirical_risk("squared", want, inputs, y).value == approx(want.objective)
    with pytest.raises(ValueError, match="shuffles X and y separately"):
        fr.empirical_risk("squared", want, frame, held.real)


def test_own_losses_and_their_exceptions_travel(client):
    class Failing(Quartic):
        def derivative(self, y, z):
            raise KeyError("mine")

    parts = da.from_array(matrix, (chunks, -1))
    assert fit(Quartic(), parts, rows.real).objective == approx(fit(Quartic(), matrix, rows.real).objective)
    with pytest.raises(KeyError, match="mine"):
        fit(Failing(), parts, rows.real)


def test_killing_a_worker_changes_no_bit(client):
    parts, killed = da.from_array(matrix, (50, -1)), []

    def kill(state):
        if state.iteration == 1:
            holder = next(address for address, keys in client.has_what().items() if keys)
            killed.append(client.run(os.getpid, workers=[holder])[holder])
            os.kill(killed[0], getattr(signal, "SIGKILL", signal.SIGTERM))

    calm = fit("logistic", parts, rows.label)
    shaken = fit("logistic", parts, rows.label, algorithm=fr.algorithms.Auto(callback=kill))
    assert killed[0] not in client.run(os.getpid, on_error="ignore").values()
    assert np.array_equal(params(shaken), params(calm))
    assert calm.passes + 1 <= 10


@pytest.mark.parametrize(
    "pair",
    [
        lambda: (da.from_array(matrix, (chunks, 2)), da.from_array(rows.real.to_numpy(), 77)),
        lambda: (da.from_array(matrix, 100).map_blocks(scipy.sparse.csr_matrix), rows.real.tolist()),
        lambda: (dd.from_pandas(X, 3), dd.from_pandas(rows.real, 5)),
        lambda: (dd.from_pandas(X, 3), rows.real),
        lambda: (dd.from_pandas(X, 3).astype({"city": "category"}), da.from_array(rows.real.to_numpy(), 77)),
        lambda: (dd.from_pandas(one_hot(X), 3).values, dd.from_pandas(rows.real, 3).values),
    ],
)
def test_any_chunks_without_a_cluster(pair):
    (parts, y), want = pair(), fit("squared", matrix, rows.real)
    got = fit("squared", parts, y)
    assert params(got) == approx(params(want))
    assert fr.empirical_risk("squared", got, parts, y).value == approx(want.objective)
    assert got.predict(parts).compute() == approx(want.predict(matrix))


def test_predictions_are_lazy_arrays():
    parts, result = da.from_array(matrix, (chunks, -1)), fit("softmax", matrix, rows.kind)
    proba = result.predict_proba(parts)
    assert proba.shape == (600, 3)
    assert proba.compute() == approx(result.predict_proba(matrix))


def test_bad_partitions():
    holed, frame = matrix.copy(), dd.from_pandas(rows, 3)
    holed[444, 2] = np.nan
    for parts, y, message in [
        (da.from_array(holed, 100), rows.real, "NaN at row 444, column 2"),
        (da.from_array(matrix, 100), rows.real[1:], "600 rows, but y has 599"),
        (da.from_array(matrix[:0]), np.empty(0), "empty"),
        (da.from_array(matrix, 100), None, "y is missing"),
        (frame[INPUTS], frame.real[frame.age > 40], "a partition of X has 200 rows"),
        (frame[INPUTS], frame.real.map_partitions(lambda part: part[::-1]), "index of y differs"),
        (frame[INPUTS], rows.real[::-1], "index of y differs"),
        (frame[INPUTS], dd.from_pandas(rows.real[::-1], 5, sort=False), "index of y differs"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            fit("squared", parts, y)
