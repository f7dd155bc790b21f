"""Speed and memory on frames, Parquet and Dask. Run with `pytest -s benches/test_ecosystem.py` to see the figures."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import fastrisk as fr
import numpy as np
import pytest
from pytest import approx
from scipy.special import expit

INSURANCE = Path(__file__).resolve().parents[2] / "shared/data/insurance/freMTPL2freq.csv.gz"
LOGISTIC = fr.Method(fr.Linear(), fr.ERM("logistic"))


def timed(call, repeats=3):
    """The best time, and the result."""
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - began)
    return min(seconds), result


def test_insurance_frame_beside_glum():
    import pandas as pd
    from glum import GeneralizedLinearRegressor

    if not INSURANCE.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{INSURANCE} is absent")
    table = pd.read_csv(INSURANCE)
    X = table.iloc[:, 3:].astype(dict.fromkeys(["VehBrand", "VehGas", "Area", "Region"], "category"))
    y, offset = table.ClaimNb.to_numpy(float), np.log(table.Exposure.to_numpy())
    rival = GeneralizedLinearRegressor(family="poisson", alpha=0, drop_first=True, gradient_tol=1e-5)
    ours, fit = timed(lambda: fr.Method(fr.Linear(), fr.ERM("poisson")).fit(X, y, offset=offset))
    theirs, _ = timed(lambda: rival.fit(X, y, offset=offset))
    print(f"\nfastrisk {ours:.3f} s, glum {theirs:.3f} s")
    assert fit.objective <= fr.mean_loss("poisson", y, rival.predict(X, offset=offset)).value * (1 + 1e-8)
    assert theirs >= 3 * ours


def write_rows(folder, files=13, rows=1_000_000, columns=50):
    """5.2 GB, with each file one row group."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = np.random.default_rng(0)
    coef = rng.standard_normal(columns) * 2 / np.sqrt(columns)
    for number in range(files):
        X = rng.standard_normal((columns, rows))
        table = pa.table({f"x{j}": x for j, x in enumerate(X)} | {"y": rng.random(rows) < expit(coef @ X - 0.5)})
        pq.write_table(table, folder / f"part-{number:02}.parquet", row_group_size=rows, use_dictionary=False)
    return coef


SCAN = """
import json, sys, time, fastrisk as fr
read = lambda file, key: int(next(line for line in open(file) if line.startswith(key)).split()[1])
began = time.perf_counter()
fit = fr.Method(fr.Linear(), fr.ERM("logistic")).fit(fr.scan_parquet(sys.argv[1], target="y"))
peak, bytes_read = 1024 * read("/proc/self/status", "VmHWM"), read("/proc/self/io", "rchar")
print(json.dumps([time.perf_counter() - began, peak, bytes_read, fit.status, fit.coef.tolist()]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_five_gigabytes_of_parquet(tmp_path):
    try:
        truth = write_rows(tmp_path)
        size = sum(file.stat().st_size for file in tmp_path.iterdir())
        seconds, peak, read, status, coef = json.loads(subprocess.check_output([sys.executable, "-c", SCAN, tmp_path]))
    finally:
        for file in tmp_path.iterdir():
            file.unlink()
    print(f"\n{size / 1e9:.2f} GB: {seconds:.1f} s, {peak / 1e6:.0f} MB at the peak, {read / size:.2f} reads")
    assert (status, coef) == ("converged", approx(truth, abs=0.005))
    assert size >= 5e9
    assert peak < 1e9
    assert read <= 8 * size


def test_dask_beside_dask_glm_and_a_local_fit(monkeypatch):
    import dask.array as da
    from dask_glm.estimators import LogisticRegression
    from distributed import Client, wait
    from fastrisk._dask import Collections

    rounds, original = [], Collections._round
    monkeypatch.setattr(Collections, "_round", lambda *arguments: rounds.append(1) or original(*arguments))
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        rng, coef = da.random.default_rng(0), np.random.default_rng(0).standard_normal(50) * 2 / np.sqrt(50)
        X = rng.standard_normal((2_000_000, 50), chunks=(250_000, -1))
        X, y = client.persist([X, (X @ coef - 0.5 + rng.logistic(size=len(X), chunks=250_000) > 0).astype(float)])
        wait([X, y])
        ours, fit = timed(lambda: LOGISTIC.fit(X, y))
        print(f"\nfastrisk on Dask {ours:.2f} s in {len(rounds) // 3} rounds")
        assert len(rounds) <= 3 * 10
        for solver in ("lbfgs", "newton"):
            rival = LogisticRegression(solver=solver, lamduh=0)
            theirs, _ = timed(lambda rival=rival: rival.fit(X, y), 1)
            gap = (
                fr.empirical_risk("logistic", fr.Linear().at(rival.coef_, rival.intercept_), X, y).value - fit.objective
            )
            print(f"dask-glm {solver} {theirs:.2f} s, {gap:.1e} above our objective")
            assert gap > -1e-10
        for count in (8, 128):
            small = client.persist(rng.standard_normal((100 * count, 50), chunks=(100, -1)))
            rounds.clear()
            seconds, _ = timed(lambda small=small: LOGISTIC.fit(small, np.arange(len(small)) % 2), 1)
            print(f"a round over {count} tiny partitions: {1e3 * seconds / len(rounds):.0f} ms")
        X, y = X.compute(), y.compute()
    local, want = timed(lambda: LOGISTIC.fit(X, y))
    print(f"fastrisk in memory {local:.2f} s")
    assert fit.objective == approx(want.objective, rel=1e-10)
