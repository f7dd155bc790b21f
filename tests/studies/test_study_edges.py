"""Settings that look alike, laws that do not apply, and runs that blow up."""

import copy
from concurrent.futures import Executor, Future

import fastrisk as fr
import numpy as np
import pytest
from fastrisk import algorithms, families, studies
from scipy import stats

LINE = fr.Linear()
FINITE = fr.Finite([LINE.at([slope, -0.5]) for slope in (-1, 1, 1.5)])
X = np.random.default_rng(0).standard_normal((60, 2))
Y = X[:, 0] + np.random.default_rng(1).standard_normal(60)


def plane(family, coef=(1, -0.5)):
    return fr.Joint(fr.designs.Gaussian(2), fr.Conditional(LINE, family).at(coef))


def densities(sd):
    return fr.Conditional(FINITE, families.Gaussian(sd))


def costly_failures(cost):
    class Weighted(fr.losses.Loss):
        def value(self, y, z):
            return np.where(y > 0.5, 1, cost) * (y - z) ** 2

        def derivative(self, y, z):
            return np.where(y > 0.5, 2, 2 * cost) * (z - y)

    return Weighted()


NOISY, COIN = plane(families.Gaussian(1)), plane(families.Bernoulli())
DESCENT = LINE, fr.ERM("squared"), [algorithms.SGD(5, 0.01, epochs=2)]


@pytest.mark.parametrize(
    "study",
    [
        lambda k, **to: studies.learning_curve(fr.Method(densities(k), fr.MLE()), NOISY, [10], 2, **to),
        lambda k, **to: studies.uniform_deviation("log", densities(k), NOISY, [10], 2, **to),
        lambda k, **to: studies.convergence(costly_failures(k), LINE.at([1, 1]), COIN, [10], 2, **to),
        lambda k, **to: studies.optimizers(*DESCENT, k * X, Y, **to),
        lambda k, **to: studies.optimizers(*DESCENT, np.roll(X, k, axis=0), np.roll(Y, k), **to),
    ],
    ids=["fitted family", "given family", "loss", "units", "order"],
)
def test_a_checkpoint_tells_similar_settings_apart(study, tmp_path):
    path = tmp_path / "study.npz"
    assert repr(study(1, checkpoint=path)) == repr(study(1, checkpoint=path))
    with pytest.raises(ValueError, match="other settings"):
        study(2, checkpoint=path)
    with pytest.raises(ValueError, match="is a checkpoint"):
        studies.load(path)


def test_the_finite_class_bound_needs_whole_copies_of_a_fixed_design():
    P = fr.Joint(fr.designs.Fixed(X), COIN.truth)
    law = studies.uniform_deviation("zero_one", FINITE, P, [30, 60, 90], 5).laws["deviation"].values
    np.testing.assert_array_equal(law, [np.nan, fr.bounds.finite_class(3, 60), np.nan])


def test_lognormal_losses_are_flagged_and_get_no_normal_law():
    study = studies.convergence("squared", LINE.at([1, 1]), plane(families.Poisson(), (2, 1)), [10, 1000], 50)
    assert study.heavy_tails and not study.laws


@pytest.mark.parametrize("labels", [("no", "yes"), (1, 2)])
def test_a_finite_class_is_searched_on_any_labels(labels):
    method = fr.Method(FINITE, fr.ERM("zero_one"))
    named, coded = (studies.learning_curve(method, fr.Empirical(X, y), [5], 9) for y in (np.take(labels, Y > 0), Y > 0))
    np.testing.assert_array_equal(named["expected_risk"], coded["expected_risk"])


def test_a_run_that_blows_up_leaves_the_others_readable(tmp_path):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    runs = {"wild": algorithms.GD(1e3, max_iter=45), "lost": algorithms.GD(1e3, max_iter=200), "calm": "newton"}
    study = studies.optimizers(LINE, fr.ERM("squared"), runs, X, Y)
    assert study.plot(figure.subplots()).get_ylim()[1] < 1e4 * study.trace("calm")["suboptimality"][0]
    figure.savefig(tmp_path / "runs.png")


def test_sizes_from_geomspace_and_wide_covariances():
    assert COIN.sample(np.nextafter(1000.0, 0)).n == 1000
    with pytest.raises(ValueError, match="at most 10,000"):
        fr.designs.Gaussian(10_001, cov=np.broadcast_to(1.0, (10_001, 10_001)))


def test_infinite_medians_are_marked(tmp_path):
    figure = pytest.importorskip("matplotlib.figure").Figure(layout="constrained")
    ax = studies.convergence("squared", LINE.at([1, 1]), plane(families.StudentT(1)), [10, 1000], 5).plot(
        figure.subplots()
    )
    figure.savefig(tmp_path / "infinite.png")
    assert "infinite" in ax.get_legend_handles_labels()[1] and ax.get_xlim()[0] < 10 < 1000 < ax.get_xlim()[1]


class Copying(Executor):
    """Copies each task, as a pool of processes does."""

    tasks = 0

    def submit(self, job, units):
        self.tasks += 1
        future = Future()
        future.set_result(copy.deepcopy(job)(units))
        return future


def test_a_worker_finds_the_bayes_risk_once():
    rows = []

    def truth(X):
        rows.append(len(X))
        return X[:, 0]

    P = fr.Joint(fr.designs.Uniform(2), fr.Conditional(truth, families.Bernoulli()))
    studies.learning_curve(fr.Method(LINE, fr.ERM("logistic")), P, [50], 5, draws=100, executor=Copying())
    assert 1e6 < sum(rows) < 3e6  # a million rows, scored as the truth and as the best hypothesis


def test_large_data_is_sent_in_few_tasks():
    P, executor = fr.Empirical(np.ones((2**12, 2**10), np.float32), np.ones(2**12)), Copying()
    studies.convergence("squared", LINE.at(np.ones(2**10)), P, [10], 200, executor=executor)
    assert executor.tasks == 8


@pytest.mark.parametrize("df", [0.02, 0.2, 0.5, 3])
def test_the_least_log_loss_is_the_entropy_however_heavy_the_tails(df):
    P = plane(families.StudentT(df, 2))
    assert fr.expected_risk("log", P.truth, P).value == pytest.approx(stats.t(df, scale=2).entropy(), rel=1e-10)


def test_the_knots_of_a_spline_are_a_grid_and_plain_columns_are_not():
    P = fr.Joint(fr.designs.Uniform(3), fr.Conditional(fr.Linear(), fr.families.Gaussian(1)).at([1, 0, 0]))

    def study(*models):
        methods = [fr.Method(fr.Additive(terms), fr.ERM("squared")) for terms in models]
        return fr.studies.complexity(methods, P, 50, repeats=2, draws=100)

    knots = study(*([fr.terms.Spline(0, count), 1] for count in (2, 5)))
    assert (knots.axis, knots.grid.tolist()) == ("knots", [2, 5])
    assert study(*([fr.terms.Spline(0, 2), column] for column in (1, 2))).axis == "method"


@pytest.mark.parametrize("term", [fr.terms.Spline(0, 4), fr.terms.Bins(0, [0.5]), 0])
def test_an_additive_fit_serves_as_a_truth(term):
    x = np.linspace(0, 1, 50)
    truth = fr.Method(fr.Conditional(fr.Additive([term]), fr.families.Gaussian(0.1)), fr.MLE()).fit(x, np.sin(6 * x))
    X, y = fr.Joint(fr.designs.Uniform(1), truth).sample(500).arrays()
    zero = fr.Conditional(fr.Linear(), truth.family).at([0.0])
    noise = fr.Joint(fr.designs.Uniform(1), zero).sample(500).arrays()[1]
    assert y == pytest.approx(truth.predict(X) + noise, abs=1e-12)


def test_the_labels_of_a_short_logarithmic_axis_do_not_overlap():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    P = fr.Joint(fr.designs.Gaussian(1), fr.Conditional(fr.Linear(), fr.families.Gaussian(1)).at([1]))
    figure, ax = pyplot.subplots(figsize=(4, 3))
    fr.studies.convergence("squared", P.truth, P, [50, 800], repeats=3).plot(ax)
    figure.canvas.draw()
    boxes = [label.get_window_extent() for label in ax.get_xticklabels(which="both") if label.get_text()]
    pyplot.close(figure)
    assert len(boxes) > 1 and all(box.count_overlaps(boxes) == 1 for box in boxes)
