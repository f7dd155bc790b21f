"""The same numbers from any threads, executor or checkpoint, and results that can be saved and looked at."""

import multiprocessing
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import fastrisk as fr
import numpy as np
import pytest
from fastrisk import studies


def wave(X):
    return np.sin(3 * X[:, 0])


def curve(function=wave):
    return fr.Joint(fr.designs.Uniform(1), fr.Conditional(function, fr.families.Gaussian(0.3)))


COINS = fr.Joint(fr.designs.Gaussian(3), fr.Conditional(fr.Linear(), fr.families.Bernoulli()).at([1, 0.5, 0]))
DEGREES = [fr.Method(fr.Polynomial(degree), fr.ERM("squared")) for degree in (0, 1, 4)]
LOGISTIC, X_AND_Y = fr.Method(fr.Linear(), fr.ERM("logistic")), COINS.sample(300).arrays()
SHIFTS = fr.Finite([fr.Linear().at([1, 0, 0], b) for b in (-1, 0, 1)])
STUDIES = {
    "convergence": partial(studies.convergence, "logistic", COINS.truth, COINS, [10, 1000]),
    "learning_curve": partial(studies.learning_curve, LOGISTIC, COINS, [8, 100]),
    "on_data": partial(studies.learning_curve, LOGISTIC, fr.Empirical(*X_AND_Y), [50, 100]),
    "complexity": partial(studies.complexity, DEGREES, curve(), 20),
    "uniform_deviation": partial(studies.uniform_deviation, "zero_one", SHIFTS, COINS, [10, 100]),
    "optimizers": partial(studies.optimizers, "linear", fr.ERM("logistic"), ["sgd", "lbfgs"], *X_AND_Y),
}
every_study = pytest.mark.parametrize("study", STUDIES.values(), ids=STUDIES)


def assert_same(first, second):
    for name in first.quantities.keys() - {"seconds"}:
        np.testing.assert_array_equal(first[name], second[name][: first.repeats])
    if first.settings["study"] == "complexity" and first.repeats == second.repeats:
        assert first.bias_variance()["variance"].tolist() == second.bias_variance()["variance"].tolist()


@pytest.fixture(scope="module", params=["threads", "processes", "dask"])
def executor(request):
    if request.param == "dask":
        distributed = pytest.importorskip("distributed")
        options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
            yield client.get_executor()
    else:
        spawned = partial(ProcessPoolExecutor, mp_context=multiprocessing.get_context("spawn"))
        with (ThreadPoolExecutor if request.param == "threads" else spawned)(2) as pool:
            yield pool


@every_study
def test_an_executor_gives_the_local_numbers(study, executor):
    assert_same(study(repeats=6), study(repeats=6, executor=executor))


@every_study
def test_more_replicates_or_threads_change_nothing(study):
    fr.set_threads(1)
    try:
        few = study(repeats=3)
    finally:
        fr.set_threads(None)
    more = study(repeats=40)
    if study is not STUDIES["optimizers"]:  # whose minimum is the least objective of any run
        assert_same(few, more)
    assert few.table().keys() <= more.table().keys()


@every_study
def test_a_checkpoint_grows_and_refuses_other_settings(study, tmp_path):
    path = tmp_path / "work"
    study(repeats=2, checkpoint=path)
    assert_same(study(repeats=5), study(repeats=5, checkpoint=path))
    saved = path.read_bytes()
    for other, message in [({"repeats": 5, "seed": 1}, "its seed is 0, not 1"), ({"repeats": 4}, "5 repeats")]:
        with pytest.raises(ValueError, match=message):
            study(**other, checkpoint=path)
    assert path.read_bytes() == saved and list(tmp_path.iterdir()) == [path]


def test_a_checkpoint_knows_functions_and_data_by_what_they_give(tmp_path):
    def run(function=wave, lam=1, path="curve", P=None):
        method = fr.Method(fr.Linear(), fr.SRM("squared", "l2", lambda n: lam / n))
        return studies.learning_curve(method, P or curve(function), [20], 2, checkpoint=tmp_path / path)

    assert_same(run(), run(lambda X: wave(X)))
    X, y = X_AND_Y
    run(path="data", P=fr.Empirical(X, y))
    for other in [{"function": lambda X: 1.01 * wave(X)}, {"lam": 2}, {"path": "data", "P": fr.Empirical(X, y[::-1])}]:
        with pytest.raises(ValueError, match="other settings"):
            run(**other)
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(ValueError, match="not a fastrisk checkpoint"):
        run(path="notes")
    assert (tmp_path / "notes").read_text() == "mine"


def linear_method(algorithm):
    return fr.Method(fr.Linear(), fr.ERM("logistic"), algorithm)


OF_ALGORITHM = {
    "learning_curve": lambda sgd, **rest: studies.learning_curve(linear_method(sgd), COINS, [20, 300], 1, **rest),
    "complexity": lambda sgd, **rest: studies.complexity([linear_method(sgd)], COINS, 300, 2, **rest),
    "optimizers": lambda sgd, **rest: studies.optimizers("linear", fr.ERM("logistic"), [sgd], *X_AND_Y, **rest),
    "trajectory": lambda sgd, **rest: studies.trajectory("linear", fr.ERM("logistic"), sgd, COINS, [6000], 1, **rest),
}


@pytest.mark.parametrize("study", OF_ALGORITHM.values(), ids=OF_ALGORITHM)
def test_a_checkpoint_knows_every_step_of_a_schedule(study, tmp_path):
    def run(steps):
        return study(fr.algorithms.SGD(1, steps.__getitem__, epochs=20, tol=0), checkpoint=tmp_path / "work")

    steps = np.full(6000, 0.01)
    assert_same(run(steps), run(steps.copy()))
    steps[5003] = 0.02
    with pytest.raises(ValueError, match="one of the functions differs"):
        run(steps)


@pytest.mark.parametrize("name", ["learning_curve", "optimizers"])
@pytest.mark.parametrize("schedule", [lambda t: 0.1 * (1 - t / 50), ([0.1] * 50).__getitem__])
def test_a_checkpoint_needs_no_step_beyond_the_run(name, schedule, tmp_path):
    study = partial(OF_ALGORITHM[name], fr.algorithms.GD(schedule, max_iter=50))
    assert_same(study(), study(checkpoint=tmp_path / "work"))


def test_a_checkpoint_knows_a_model_and_a_callback(tmp_path):
    def run(shape=np.sin, last=3):
        model = fr.Nonlinear(lambda coef, X: coef[0] * shape(coef[1] * X[:, 0]), [1, 0])
        method = fr.Method(model, fr.ERM("squared"), fr.algorithms.GD(0.1, callback=lambda s: s.iteration >= last))
        return studies.learning_curve(method, curve(), [20], 2, checkpoint=tmp_path / "work")

    assert_same(run(), run())
    for other in [{"shape": np.tanh}, {"last": 4}]:
        with pytest.raises(ValueError, match="one of the functions differs"):
            run(**other)


SCRIPT = """
import sys, time, fastrisk as fr
def truth(X):
    time.sleep(float(sys.argv[2]))
    return X[:, 0]
P = fr.Joint(fr.designs.Uniform(1), fr.Conditional(truth, fr.families.Gaussian(1)))
fr.studies.convergence("squared", fr.Linear().at([1.0]), P, [10, 50], repeats=2000, checkpoint=sys.argv[1])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_a_stopped_study_resumes_with_the_same_numbers(stop, tmp_path):
    path, calls = tmp_path / "work.npz", []

    def done():
        with np.load(path) as file:
            return len(file["rows"])

    def allow_interrupts():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [sys.executable, "-c", SCRIPT, path, "0.01"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=allow_interrupts) as process:
        while process.poll() is None and not (path.exists() and done()):
            time.sleep(0.05)
        process.send_signal(getattr(signal, stop))
        assert (b"KeyboardInterrupt" in process.stderr.read()) == (stop == "SIGINT")
    kept = done()
    P = curve(lambda X: calls.append(len(X)) or X[:, 0])
    P = fr.Joint(P.design, fr.Conditional(P.truth.model, fr.families.Gaussian(1)))
    study = partial(studies.convergence, "squared", fr.Linear().at([1.0]), P, [10, 50], repeats=2000)
    resumed = study(checkpoint=path)
    assert 0 < kept < 4000 and calls.count(10) + calls.count(40) == 4000 - kept
    assert_same(study(), resumed)


def test_progress_is_shown_on_request(capsys):
    STUDIES["convergence"](repeats=3)
    assert not capsys.readouterr().err
    STUDIES["convergence"](repeats=3, progress=True)
    assert "fastrisk" in capsys.readouterr().err


@every_study
def test_a_saved_study_is_the_same_study(study, tmp_path):
    first = study(repeats=4)
    first.save(tmp_path / "study")
    second = studies.load(tmp_path / "study")
    assert_same(first, second)
    assert (repr(first), first.settings) == (repr(second), second.settings)


def test_tables_become_frames():
    pandas, study = pytest.importorskip("pandas"), STUDIES["learning_curve"](repeats=9)
    frame = study.table().to_pandas()
    assert frame.equals(pandas.DataFrame(study.table()))
    assert frame["median"].tolist() == np.median(study["excess_risk"], axis=0).tolist()


@pytest.fixture
def ax():
    return pytest.importorskip("matplotlib.figure").Figure().subplots()


@every_study
@pytest.mark.parametrize("repeats", [1, 5])
def test_plots_are_labelled(study, repeats, ax, tmp_path):
    assert study(repeats=repeats).plot(ax) is ax
    ax.figure.savefig(tmp_path / "plot.png", dpi=20)
    assert ax.get_xlabel() and ax.get_ylabel() and ax.get_legend().get_texts()


def test_curves_on_narrow_axes_share_a_legend_that_fits(ax):
    ax.figure.set_size_inches(3.2, 3)
    for label in ("first", "second"):
        studies.learning_curve(LOGISTIC, COINS, [400, 1600], 3).plot(ax, label=label)
    texts = [text.get_text() for text in ax.get_legend().get_texts()]
    assert texts[:2] == ["first", "second"] and len(set(texts)) == len(texts) == 6
    ax.figure.draw_without_rendering()
    assert ax.get_legend().get_window_extent().width < ax.bbox.width


def test_the_plot_of_a_fit_falls_to_its_gap(ax):
    fit = fr.Method(fr.Linear(), fr.ERM("logistic"), fr.algorithms.GD(step=1, max_iter=5)).fit(*X_AND_Y)
    assert fit.plot(ax).lines[0].get_ydata() == pytest.approx(fit.history["objective"] - fit.objective + fit.gap)


def test_names_stay_text(ax, tmp_path):
    names = [r"$\broken{$", "_hidden", "<script>"]
    study = studies.optimizers("linear", fr.ERM("logistic"), dict.fromkeys(names, "newton"), *X_AND_Y)
    study.plot(ax).figure.savefig(tmp_path / "plot.png", dpi=20)
    assert len(ax.get_legend().get_texts()) == 3 and "&lt;script&gt;" in study._repr_html_()


def test_a_missing_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"fastrisk\[plot\]"):
        STUDIES["convergence"](repeats=2).plot()
