"""Extra memory, growth with the rows, and the delay of Ctrl-C. Each is measured in a new process."""

import os
import re
import signal
import sys
import threading
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import fastrisk as fr
import numpy as np
import pytest
from fastrisk.algorithms import GD, SGD
from workloads import independent, numpy_gradient, population, short

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def fit(loss, algorithm=None):
    return lambda coef, X, y: fr.Method(fr.Linear(), fr.SRM(loss, "l2", 1e-4), algorithm).fit(X, y)


JOBS = {
    ("gradient", "numpy"): numpy_gradient,
    ("gradient", "fastrisk"): lambda coef, X, y: fr.risk_gradient("logistic", fr.Linear().at(coef), X, y),
    ("epochs", "fastrisk"): fit("logistic", SGD(32, epochs=2)),
    ("logistic fit", "fastrisk"): fit("logistic"),
    ("ridge fit", "fastrisk"): fit("squared"),
    ("hinge fit", "fastrisk"): fit("hinge"),
    ("lasso selection", "fastrisk"): lambda coef, X, y: fr.select(fr.Method("linear", fr.SRM("squared", "l1")), X, y),
}


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def status(key):
    """One of this process's sizes, in megabytes."""
    return int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def extra_megabytes(job, n, d, storage):
    X, y, coef = independent(n, d, storage)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status("VmRSS")
    JOBS[job](coef, X, y)
    return status("VmHWM") - before


@pytest.mark.parametrize("job", JOBS, ids="-".join)
@pytest.mark.parametrize("n, storage", [(10**6, "f64 C"), (10**6, "f32 F"), (10**7, "f32 C")])
def test_extra_memory(n, storage, job, measure, rows):
    name = f"extra memory: {job[0]}, {short(rows(n))} x 100, {storage}"
    megabytes = measure(name, job[1], lambda: in_new_process(extra_megabytes, job, rows(n), 100, storage), "MB")
    # A tenth of 1M x 100 in float64. Folds keep a few numbers for each row.
    assert job[1] != "fastrisk" or megabytes < (40 * n / 1e6 if job[0] == "lasso selection" else 80)


def growth(job, n):
    X, y, coef = independent(10 * n, 100, "f32 C")
    small, large = (
        min(timeit.repeat(partial(JOBS[job], coef, X[:size], y[:size]), number=1, repeat=3)) for size in (n, 10 * n)
    )
    return large / small


@pytest.mark.parametrize("job", [job for job in JOBS if job[1] == "fastrisk"], ids="-".join)
def test_time_at_ten_times_the_rows(job, measure, rows):
    name = f"time at ten times the rows: {job[0]}, from {short(rows(10**6))} x 100, f32 C"
    assert measure(name, "fastrisk", lambda: in_new_process(growth, job, rows(10**6)), "times") < 20


def interrupt_milliseconds(algorithm, n):
    X, y, _ = independent(n, 100)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    delays = []
    for wait in np.linspace(0.05, 0.5, 5):
        due = time.perf_counter() + wait
        try:
            threading.Timer(wait, os.kill, [os.getpid(), signal.SIGINT]).start()
            while True:
                fit("logistic", algorithm)(None, X, y)
        except KeyboardInterrupt:
            delays.append(time.perf_counter() - due)
    return 1000 * max(delays)


@pytest.mark.parametrize("algorithm", [fr.algorithms.Newton(), GD(), SGD(1, epochs=10)], ids=repr)
def test_ctrl_c(algorithm, measure, rows):
    name = f"longest delay of Ctrl-C: {type(algorithm).__name__}, {short(rows(10**6))} x 100"
    assert measure(name, "fastrisk", lambda: in_new_process(interrupt_milliseconds, algorithm, rows(10**6)), "ms") < 250


def long_trajectory(n):
    sgd = SGD(1, 0.01, average=True)
    study = fr.studies.trajectory(fr.Linear(), fr.ERM("squared"), sgd, population(5), np.geomspace(1, n, 60), repeats=1)
    assert study["excess_risk"][0, 0, -1] < 50 / n
    return status("VmHWM")


def test_memory_of_a_trajectory(measure, rows):
    name = f"extra memory: the whole process, in a trajectory to {rows(10**9):,} x 5"
    assert measure(name, "fastrisk", lambda: in_new_process(long_trajectory, rows(10**9)), "MB") < 250


def fit_parquet(path, algorithm):
    fr.Method(fr.Linear(), fr.ERM("squared"), algorithm).fit(fr.scan_parquet(path, target="y"))
    return status("VmHWM")


@pytest.mark.parametrize("algorithm", [None, SGD(32, 0.01, 1, tol=0)], ids=["Auto", "SGD"])
def test_memory_on_parquet(measure, rows, tmp_path, algorithm):
    import pyarrow as pa
    import pyarrow.parquet as pq

    X, y = population(20).sample(rows(4_000_000)).arrays()
    table = pa.table({f"x{j}": X[:, j] for j in range(20)} | {"y": y})
    pq.write_table(table, tmp_path / "rows.parquet", row_group_size=250_000, use_dictionary=False, compression=None)
    name = f"extra memory: the whole process, in {'SGD' if algorithm else 'Auto'} on Parquet, {short(len(y))} x 20"
    measure(name, "fastrisk", lambda: in_new_process(fit_parquet, tmp_path / "rows.parquet", algorithm), "MB")
