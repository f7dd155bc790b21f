"""Being a good guest in a Python process."""

import io
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fastrisk as fr
import pytest
import threadpoolctl
from fastrisk.algorithms import GD, SGD
from support import fit, params, problem, python, sparse_problem

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


@pytest.fixture(autouse=True)
def restore_threads():
    before = fr.get_threads()
    yield
    fr.set_threads(before)


@pytest.mark.parametrize(
    "loss, penalty, algorithm, data",
    [
        ("logistic", "l2", "auto", lambda: problem("logistic", 100_000, 10)),
        ("absolute", "l1", "auto", lambda: problem("squared", 50_000, 10)),
        ("softmax", "l2", "lbfgs", lambda: problem("softmax", 30_000, 10)),
        ("logistic", "l2", SGD(32, epochs=3), lambda: problem("logistic", 50_000, 10)),
        ("logistic", "l2", SGD(30_000, 0.1, 3), lambda: problem("logistic", 100_000, 10)),
        ("logistic", "l1", "auto", lambda: sparse_problem("logistic", 30_000, 3000, 10)),
    ],
)
def test_equal_bits_on_any_number_of_threads(loss, penalty, algorithm, data):
    (X, y), results = data(), set()
    for threads in (1, 2, 5):
        fr.set_threads(threads)
        f = fit(loss, X, y, penalty, 1e-4, algorithm=algorithm)
        results.add((params(f).tobytes(), f.gap, fr.empirical_risk(loss, f, X, y)))
    assert len(results) == 1


def test_several_python_threads():
    def job(seed):
        return params(fit("logistic", *problem("logistic", 30_000, 10, seed))).tobytes()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(job, range(8))) == list(map(job, range(8)))


def test_a_callback_may_call_the_library():
    (X, y), risks = problem("logistic", 100_000, 10), []

    def validate(state):
        risks.append(fr.empirical_risk("logistic", fr.Linear().at(state.coef, state.intercept), X, y).value)

    f = fit("logistic", X, y, algorithm=SGD(32, 0.01, 3, callback=validate))
    assert risks == pytest.approx(f.history["objective"][1:], rel=1e-12)


@posix_only
def test_fork_after_use():
    script = """
        import os, signal
        y = np.arange(3e6)
        risk = lambda: fr.mean_loss("squared", y, y + 2).value
        risk()
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(int(risk()))
        print(os.waitstatus_to_exitcode(os.wait()[1]), risk())
    """
    assert python(script, FASTRISK_NUM_THREADS="2") == "4 4.0"


@posix_only
def test_ctrl_c_ends_endless_fits_and_the_gil_is_free():
    # The signal comes from a Python thread, which could not run if a fit held the GIL.
    script = """
        import os, signal, threading
        from fastrisk.algorithms import GD, SGD
        signal.signal(signal.SIGINT, signal.default_int_handler)
        X = np.random.default_rng(0).standard_normal((100_000, 10))
        for algorithm in GD(1e-9, max_iter=1e12, tol=0), SGD(1, 1e-9, 1e12, tol=0), SGD(50_000, 1e-9, 1e12, tol=0):
            try:
                threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
                fr.Method(fr.Linear(), fr.ERM("squared"), algorithm).fit(X, X[:, 0])
            except KeyboardInterrupt:
                print(fr.mean_loss("absolute", X[:, 0], X[:, 0]).value)
    """
    assert python(script).split() == ["0.0"] * 3


def test_thread_limits():
    fr.set_threads(3)
    with threadpoolctl.threadpool_limits(1):
        assert fr.get_threads() == 1
    assert [pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "fastrisk"] == [3]
    with pytest.raises(ValueError, match="number of threads"):
        fr.set_threads(0)


@pytest.mark.parametrize("own, shared, expected", [("3", "1", "3"), ("", "1", "1")])
def test_thread_limits_from_the_environment(own, shared, expected):
    assert python("print(fr.get_threads())", FASTRISK_NUM_THREADS=own, OMP_NUM_THREADS=shared) == expected


@pytest.mark.parametrize("variable", ["FASTRISK_NUM_THREADS", "FASTRISK_SIMD"])
def test_a_misspelt_setting_is_refused(variable):
    with pytest.raises(AssertionError, match=f"ValueError: {variable}"):
        python("", **{variable: "many"})


@pytest.mark.parametrize("cap, allowed", [("scalar", ["scalar"]), ("avx2", ["scalar", "neon", "avx2"])])
def test_narrower_instruction_sets(cap, allowed):
    folder = Path(__file__).parents[1] / "risk"
    files = [str(folder / name) for name in ("test_losses.py", "test_layouts.py", "test_bad_data.py")]
    chosen = "not (storages_and or fits_agree or first_bad or corrupt or made_dense)"
    arguments = ["-q", "--tb=line", "-p", "no:cacheprovider", "-k", chosen, *files]
    output = python(f"import pytest; fr.show_config(); print('exit', int(pytest.main({arguments})))", FASTRISK_SIMD=cap)
    assert any(f"instruction set: {name}\n" in output for name in allowed)
    assert output.endswith("exit 0"), output


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    "stream, progress, seconds, shown",
    [
        (io.StringIO, True, 0.2, True),
        (Terminal, None, 0.2, False),
        (Terminal, False, 0.2, False),
        (Terminal, None, 2.4, True),
        (io.StringIO, None, 2.4, False),
    ],
)
def test_progress_bar(stream, progress, seconds, shown, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    slow = GD(1e-3, max_iter=round(seconds / 0.05), tol=0, callback=lambda state: time.sleep(0.05))
    fit("squared", *problem("squared", 100, 2), algorithm=slow, progress=progress)
    assert ("fastrisk" in sys.stderr.getvalue()) == shown


def test_import_loads_no_heavy_library():
    script = "import sys; print([name for name in ('scipy', 'tqdm', 'pandas', 'matplotlib') if name in sys.modules])"
    assert python(script) == "[]"
