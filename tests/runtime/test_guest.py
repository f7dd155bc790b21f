"""fastrisk leaves the process as it found it, and works with the streams that it is given."""

import ast
import contextlib
import io
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fastrisk as fr
import pytest
from fastrisk import _progress
from fastrisk.studies import _runner

LINE = fr.Joint(fr.designs.Gaussian(1), fr.Conditional(fr.Linear(), fr.families.Gaussian(1)).at([1.0]))
COIN = fr.Joint(fr.designs.Gaussian(1), fr.Conditional(fr.Linear(), fr.families.Bernoulli()).at([9.0]))
OLS = fr.Method(fr.Linear(), fr.ERM("squared"))
LOGISTIC = fr.Method(fr.Linear(), fr.ERM("logistic"))
SEPARATED = [1, 2, 3, 4], [0, 0, 1, 1]


def separating_study(callback, **options):
    """Its fits have no minimiser, and the callback sends each through the Python code that warns."""
    method = fr.Method(fr.Linear(), fr.ERM("logistic"), fr.algorithms.Newton(callback=callback))
    study = fr.studies.learning_curve(method, COIN, [8], repeats=4, **options)
    assert (study["status"] == "no_minimizer").any()


def test_a_study_silences_only_its_own_fits():
    separating_study(lambda state: None)  # SciPy adds filters of its own when it is first imported
    inside, release = threading.Event(), threading.Event()

    def pause(state):
        inside.set()
        assert release.wait(60)

    with warnings.catch_warnings(record=True, action="always") as seen, ThreadPoolExecutor(1) as pool:
        filters = list(warnings.filters)
        other = pool.submit(separating_study, pause)
        try:
            assert inside.wait(60)
            assert warnings.filters == filters
            separating_study(lambda state: None)
            LOGISTIC.fit(*SEPARATED)
        finally:
            release.set()
        other.result()
        assert warnings.filters == filters
    assert [warning.category for warning in seen] == [fr.ConvergenceWarning]


def test_an_executors_thread_is_silent_for_the_study_and_warns_after_it():
    with warnings.catch_warnings(action="error"), ThreadPoolExecutor(1) as pool:
        separating_study(lambda state: None, executor=pool)
        with pytest.raises(fr.ConvergenceWarning):
            pool.submit(LOGISTIC.fit, *SEPARATED).result()


def test_no_module_touches_the_warning_filters():
    setters = {"catch_warnings", "simplefilter", "filterwarnings", "resetwarnings"}
    for path in Path(fr.__file__).parent.rglob("*.py"):
        nodes = ast.walk(ast.parse(path.read_bytes()))
        assert not setters & {getattr(node, "attr", None) or getattr(node, "id", None) for node in nodes}, path


class Log:
    text = ""

    def write(self, text):
        self.text += text

    def flush(self): ...


def closed_stream():
    stream = io.StringIO()
    stream.close()
    return stream


LONG_CALLS = {
    "cross_validate": lambda **options: fr.cross_validate(OLS, *LINE.sample(50).arrays(), **options),
    "study": lambda **options: fr.studies.learning_curve(OLS, LINE, [20], 3, **options),
}


@pytest.mark.parametrize("call", LONG_CALLS)
@pytest.mark.parametrize("progress", [True, False, None])
@pytest.mark.parametrize("make_stream", [Log, closed_stream, lambda: None], ids=["log", "closed", "none"])
def test_any_stderr_works(call, progress, make_stream, monkeypatch):
    for module in (_progress, _runner):
        monkeypatch.setattr(module, "PATIENCE", -1)
    with contextlib.redirect_stderr(stream := make_stream()):
        LONG_CALLS[call](progress=progress)
    if isinstance(stream, Log):
        assert ("fastrisk" in stream.text) == bool(progress)


def every_result():
    X, y = LINE.sample(60).arrays()
    labels, lasso = COIN.sample(60).arrays()[1], fr.Method(fr.Linear(), fr.SRM("squared", "l1"))
    ridge = fr.Method(fr.Linear(), fr.SRM("squared", "l2", lam=0.1))
    rough = fr.Method(fr.Linear(), fr.ERM("squared"), fr.algorithms.SGD(epochs=1))
    fits = [OLS.fit(X, y), ridge.fit(X, y), rough.fit(X, y), LOGISTIC.fit(*SEPARATED)]
    yield from [*fits, OLS, LINE, LINE.sample(9), LINE.truth, fr.Empirical(X, y), fr.designs.Fixed(X)]
    yield from [fits[0].summary(X, y), fits[1].summary(X, y), fits[3].summary(*SEPARATED)]
    yield fits[0].summary(X, y, "sandwich")
    yield LOGISTIC.fit(y, labels).summary(y, labels)
    yield from [fr.empirical_risk("squared", fits[0], X, y), fr.risk_gradient("squared", fits[0], X, y)]
    yield from [fr.excess_risk("squared", fits[0], LINE), fr.compare("squared", fits[0], fits[1], X, y)]
    yield from [
        fr.cross_validate(OLS, X, y),
        fr.path(lasso, X, y),
        fr.select(lasso, X, y),
        fr.select([OLS, ridge], X, y),
    ]

    origin = fr.Method(fr.Linear(intercept=False), fr.ERM("squared"))
    designs = [fr.designs.Uniform(1), fr.designs.Fixed(X)]
    cuts = fr.Finite([fr.Linear().at([1.0], cut) for cut in (-1, 0, 1)])
    convergence = fr.studies.convergence("squared", LINE.truth, LINE, [10, 100], 5)
    complexity = fr.studies.complexity([OLS, ridge], LINE, 20, 5)
    optimizers = fr.studies.optimizers(fr.Linear(), fr.ERM("squared"), ["gd"], X, y)
    yield from [convergence.rate(), complexity.bias_variance(), optimizers.trace(0)]
    for study in [
        convergence,
        complexity,
        optimizers,
        fr.studies.uniform_deviation("zero_one", cuts, COIN, [10], 5),
        fr.studies.learning_curve(LOGISTIC, COIN, [10], 5),
        fr.studies.learning_curve(origin, LINE, [10], 5),
        *(fr.studies.learning_curve(OLS, fr.Joint(design, LINE.truth), [60], 5) for design in designs),
        fr.studies.load(Path(__file__).parents[1] / "studies" / "study_version_1.npz"),
    ]:
        yield from [study, study.laws]


def test_every_result_prints_into_a_windows_pipe():
    pipe = io.TextIOWrapper(io.BytesIO(), "cp1252")
    with warnings.catch_warnings(record=True, action="always") as seen:
        results = list(every_result())
    for result in [*results, *(warning.message for warning in seen)]:
        print(result, repr(result), file=pipe)
    kinds = {fr.Fit, fr.Summary, fr.Risk, fr.CrossValidated, fr.Path, fr.Selection, fr.studies.Study}
    assert seen and kinds <= set(map(type, results))


def test_every_message_in_the_source_prints_into_a_windows_pipe():
    """This reaches the errors and notes that the results above do not. Plots and parsers may use any symbol."""
    exempt = {"_drawing.py", "_figures.py", "plots.py", "_plots.py"}
    for path in Path(fr.__file__).parent.rglob("*.py"):
        if path.name in exempt:
            continue
        tree, unprinted = ast.parse(path.read_bytes()), set()
        for node in ast.walk(tree):
            if isinstance(node, ast.Expr):
                unprinted.add(node.value)  # a docstring, which help() escapes
            elif isinstance(node, ast.Call) and getattr(node.func, "attr", None) in ("compile", "replace"):
                unprinted.update(node.args[:1])  # a pattern
        for node in set(ast.walk(tree)) - unprinted:
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                assert node.value.encode("cp1252", "replace").decode("cp1252") == node.value, (path, node.lineno)
