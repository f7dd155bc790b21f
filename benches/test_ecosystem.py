"""Speed and memory on frames, Parquet and Dask."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import fastrisk as fr
import numpy as np
import pytest
from fastrisk._data.dask import Collections
from pytest import approx
from scipy.special import expit

PUBLIC_DATA = Path(os.environ.get("FASTRISK_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")
INSURANCE = PUBLIC_DATA / "insurance" / "freMTPL2freq.csv.gz"
LOGISTIC = fr.Method(fr.Linear(), fr.ERM("logistic"))


@pytest.mark.parametrize("contender", ["fastrisk", "glum"])
def test_insurance_frame(contender, race):
    import pandas as pd
    from glum import GeneralizedLinearRegressor

    if not INSURANCE.exists():
        (pytest.fail if os.environ.get("FASTRISK_DATA") else pytest.skip)(f"{INSURANCE} is absent")
    table = pd.read_csv(INSURANCE)
    X = table.iloc[:, 3:].astype(dict.fromkeys(["VehBrand", "VehGas", "Area", "Region"], "category"))
    y, offset = table.ClaimNb.to_numpy(float), np.log(table.Exposure.to_numpy())
    rival = GeneralizedLinearRegressor(family="poisson", alpha=0, drop_first=True, gradient_tol=1e-5)
    method = fr.Method(fr.Linear(), fr.ERM("poisson")) if contender == "fastrisk" else rival

    def risk(fit):
        return fr.mean_loss("poisson", y, fit.predict(X, offset=offset)).value

    fit = race("fit: Poisson, insurance frame", contender, lambda: method.fit(X, y, offset=offset), risk)
    assert risk(fit) == approx(0.1214643447528, rel=1e-7)


def write_rows(folder, rows, files=13, columns=50):
    """Each file is one row group. With a million rows in each, they come to 5.2 GB."""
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
import json, sys, fastrisk as fr
read = lambda file, key: int(next(line for line in open(file) if line.startswith(key)).split()[1])
fit = fr.Method(fr.Linear(), fr.ERM("logistic")).fit(fr.scan_parquet(sys.argv[1], target="y"))
peak, bytes_read = 1024 * read("/proc/self/status", "VmHWM"), read("/proc/self/io", "rchar")
print(json.dumps([peak, bytes_read, fit.status, fit.coef.tolist()]))
"""


@pytest.fixture(scope="module")
def files(request, tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("rows"), max(round(1e6 * request.config.getoption("scale")), 100_000)
    try:
        yield folder, write_rows(folder, rows)
    finally:
        for file in folder.iterdir():
            file.unlink()


@pytest.mark.huge
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("unit", "limit"), [("MB", 1000), ("reads", 8)])
def test_five_gigabytes_of_parquet(unit, limit, files, measure):
    folder, truth = files

    def figure():
        peak, read, status, coef = json.loads(subprocess.check_output([sys.executable, "-c", SCAN, folder]))
        assert (status, coef) == ("converged", approx(truth, abs=0.02))
        return peak / 1e6 if unit == "MB" else read / sum(file.stat().st_size for file in folder.iterdir())

    what = "peak memory" if unit == "MB" else "reads of the files"
    assert measure(f"scale: logistic on 5 GB of Parquet, {what}", "fastrisk", figure, unit) <= limit


@pytest.fixture(scope="module")
def client():
    from distributed import Client

    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        yield client


def spread(client, rows, partitions):
    """Rows of 50 columns with their labels, held by the workers."""
    import dask.array as da
    from distributed import wait

    rng, coef = da.random.default_rng(0), np.random.default_rng(0).standard_normal(50) * 2 / np.sqrt(50)
    X = rng.standard_normal((rows, 50), chunks=(-(-rows // partitions), -1))
    held = client.persist([X, (X @ coef - 0.5 + rng.logistic(size=rows, chunks=X.chunks[:1]) > 0).astype(float)])
    wait(held)
    return held


@pytest.fixture
def rounds(monkeypatch):
    """Gains an entry for each round."""
    seen, original = [], Collections._round
    monkeypatch.setattr(Collections, "_round", lambda *arguments: seen.append(None) or original(*arguments))
    return seen


@pytest.mark.parametrize("contender", ["fastrisk", "dask-glm lbfgs", "dask-glm newton"])
def test_dask_fit(contender, client, race, rows):
    X, y = spread(client, rows(2_000_000), 8)
    method = LOGISTIC
    if contender.startswith("dask-glm"):
        method = pytest.importorskip("dask_glm.estimators").LogisticRegression(solver=contender.split()[1], lamduh=0)

    def risk(fit):
        f = fit if method is LOGISTIC else fr.Linear().at(fit.coef_, fit.intercept_)
        return fr.empirical_risk("logistic", f, X, y).value

    fit = race("scale: logistic on Dask, 2M x 50", contender, lambda: method.fit(X, y), risk)
    assert risk(fit) == approx(LOGISTIC.fit(X, y).objective, rel=1e-6)


def test_dask_rounds(client, measure, rounds, rows):
    X, y = spread(client, rows(2_000_000), 8)

    def count():
        LOGISTIC.fit(X, y)
        return len(rounds)

    assert measure("scale: logistic on Dask, rounds", "fastrisk", count, "rounds") <= 10


@pytest.mark.parametrize("partitions", [8, 128])
def test_dask_round_cost(partitions, client, measure, rounds):
    X, y = spread(client, 200 * partitions, partitions)

    def milliseconds():
        began = time.perf_counter()
        assert LOGISTIC.fit(X, y).status == "converged"
        return 1e3 * (time.perf_counter() - began) / len(rounds)

    measure(f"scale: a Dask round over {partitions} tiny partitions", "fastrisk", milliseconds, "ms")
