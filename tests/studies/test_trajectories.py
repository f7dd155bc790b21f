"""Trajectories against separate fits, and the law of SGD against simulation and closed forms."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import fastrisk as fr
import numpy as np
import pytest
from fastrisk.algorithms import GD, LBFGS, SGD, SVRG, Adam, Newton
from fastrisk.schedules import InversePower
from fastrisk.studies import trajectory
from matplotlib import pyplot as plt
from support import close

SLOPES, SQUARED = fr.Linear(intercept=False), fr.ERM("squared")
COEF = {"coef": lambda f, sample: np.append(f.coef, f.intercept)}
CORRELATED = [[1, 0.6, 0], [0.6, 2, -0.3], [0, -0.3, 0.5]]


def world(family=None, cov=None, intercept=0.0, coef=(1.0, -1.0, 0.5)):
    truth = fr.Conditional(fr.Linear(), family or fr.families.Gaussian(0.7)).at(coef, intercept)
    return fr.Joint(fr.designs.Gaussian(len(coef), cov), truth)


def z_scores(values, expected):
    return (values.mean(axis=0) - expected) / values.std(axis=0) * np.sqrt(len(values))


@pytest.mark.parametrize("model", [fr.Linear(), fr.Polynomial(2)])
@pytest.mark.filterwarnings("ignore:.*ended above its start")
def test_each_checkpoint_is_the_fit_to_the_rows_so_far(model):
    P, strategy, rows = world(fr.families.Bernoulli()), fr.SRM("logistic", "l1", 0.01), [600, 12, 120, 12]
    sweep = [
        *fr.grid(SGD, batch_size=[1, 6], step=[0.01, 0.02, 0.05, InversePower(0.1)], average=[False, 0.3]),
        Adam(4, 0.01),
    ]
    study = trajectory(model, strategy, sweep, P, rows, 2, 7, measure=COEF, draws=64)
    for k, algorithm in enumerate(sweep):
        method = fr.Method(model, strategy, replace(algorithm, epochs=1, shuffle=False, tol=0))
        for found, count in zip(study["coef"][1, k], rows, strict=True):
            close(found, COEF["coef"](method.fit(*P.sample(count, 7, replicate=1).arrays()), None), 1e-11)


@pytest.mark.parametrize(
    "algorithm",
    [SGD(10, 0.05), SGD(10, 0.05, shuffle="replace"), SVRG(10, 0.05), GD(0.1, 0.5), GD(), LBFGS(), Newton()],
    ids=repr,
)
def test_epochs_over_one_sample_are_those_of_a_fit(algorithm):
    P, start = world(fr.families.Poisson(), intercept=0.2, coef=(0.3, -0.3)), fr.Linear().at([0.1, 0.0], 0.1)
    study = trajectory(fr.Linear(), fr.ERM("poisson"), algorithm, P, [9, 50, 150], 1, n=50, start=start, measure=COEF)
    X, y = P.sample(50).arrays()
    for found, risk, budget in zip(study["coef"][0, 0], study["empirical_risk"][0, 0], (0, 1, 3), strict=True):
        limited = replace(algorithm, tol=0, **{"epochs" if hasattr(algorithm, "epochs") else "max_iter": budget})
        fit = fr.Method(fr.Linear(), fr.ERM("poisson"), limited).fit(X, y, start=start)
        close([*found, risk], [*fit.coef, fit.intercept, fit.empirical_risk], 1e-9)
    assert np.isnan(study.laws["excess_risk"].values).all() and "law" not in study.table()


def test_own_steps_on_a_stream_approach_the_best_rate():
    study = trajectory(
        fr.Linear(),
        SQUARED,
        [SGD(8, average=True), Adam(8)],
        world(cov=[1e4, 1, 1e-4], coef=(0.01, 1, 100)),
        [20_000],
        30,
    )
    assert (study["excess_risk"].mean(axis=0) < [[10 * 4 * 0.49 / 20_000], [100 * 4 * 0.49 / 20_000]]).all()


def test_a_tail_forgets_a_run_that_was_far_off():
    # Long first steps take the iterates beyond 1e14, where a running sum would keep no useful digit.
    sgd = SGD(1, InversePower(20.0), average=0.5)
    study = trajectory(SLOPES, SQUARED, sgd, world(), [40, 20_000, 30_000], 20)
    assert np.median(study["excess_risk"][:, 0, 0]) > 1e28 and np.median(study["excess_risk"][:, 0, 1:]) < 1e-3


OPTIONS = [
    SGD(1, 0.03),
    SGD(5, 0.1),
    SGD(2, InversePower(0.1, 0.1, 0.7)),
    SGD(4, 0.02, momentum=0.8),
    SGD(1, 0.03, average=True),
    SGD(3, InversePower(0.05, 0.05), momentum=0.5, average=0.4),
]


@pytest.mark.parametrize("shortcut", [False, True])
@pytest.mark.parametrize(
    "model, P",
    [
        (SLOPES, world()),
        (SLOPES, world(cov=[2, 1, 0.1], intercept=0.8)),
        (fr.Linear(), world(cov=CORRELATED, intercept=0.8)),
        (fr.Linear(), world(fr.families.Laplace(0.5), intercept=-2.0, coef=[0.0])),
    ],
)
def test_the_law_agrees_with_simulation(model, P, shortcut):
    start = model.at(np.full(P.design.d, 0.3))
    study = trajectory(model, SQUARED, OPTIONS, P, [6, 20, 30, 90], 1500, start=start, shortcut=shortcut)
    assert abs(z_scores(study["excess_risk"], study.laws["excess_risk"].values)).max() < 4


def test_the_law_has_the_known_limits():
    # Each of d coordinates settles where (1 − 2η)²m + 4η²(m + d·m + σ²)/B = m. Averages reach σ²d/t, and a little more.
    sweep = [SGD(10**6, 0.01), SGD(10**6, 0.01, average=True), SGD(10**6, 0.01, average=0.5), SGD(10**6, 2.0)]
    law = fr._fastrisk.sgd_laws(
        [np.array([value]) for value in (1.0, 3.0, 1.0, 2.25)], 0.49, [(each._recipe(), [10**15]) for each in sweep]
    )
    floor = 3 * 0.49 * 1e-8 / (1 - 0.01 - 4e-8)
    assert law == pytest.approx([floor, 3 * 0.49e-21, 6 * 0.49e-21, np.inf], rel=1e-5, abs=0)


@pytest.mark.parametrize("change", [{"test": world(cov=CORRELATED)}, {"loss": "absolute"}, {"n": 20}])
def test_no_law_where_its_conditions_fail(change):
    assert np.isnan(
        trajectory(SLOPES, SQUARED, SGD(1, 0.01), world(), [9], 1, **change).laws["excess_risk"].values
    ).all()


def test_drawn_gradients_have_the_law_of_real_ones():
    P, given = world(fr.families.Bernoulli(), CORRELATED, 0.5), {"rows": [8, 64], "repeats": 2500, "measure": COEF}
    real, drawn = (
        trajectory(
            fr.Linear(),
            fr.SRM("logistic", "l1", 0.05),
            [SGD(4, 0.5), Adam(8, 0.1)],
            P,
            shortcut=each,
            seed=int(each),
            **given,
        )["coef"]
        for each in (False, True)
    )
    for power in (1, 2):
        assert abs(z_scores(real**power - drawn**power, 0)).max() < 4


@pytest.mark.parametrize("d", range(1, 9))
@pytest.mark.parametrize("size", [1.0, 0.3, 7e5])
def test_a_drawn_gradient_where_the_error_is_parallel_to_the_truth(d, size):
    """From zero, a step of 1/4 on a huge batch halves the error."""
    study = trajectory(SLOPES, SQUARED, SGD(10**12, 0.25), world(coef=[size] * d), [1e12], 2, shortcut=True)
    close(study["excess_risk"].ravel(), [d * size**2 / 4] * 2, 1e-4)


def test_early_stopping_on_a_trillion_rows():
    study = trajectory(SLOPES, SQUARED, GD(0.25), world(), [1e12, 3e12, 1e14], 300, n=1e12, shortcut=True)
    close(study["excess_risk"][0, 0, :2], [2.25 / 4, 2.25 / 64], 1e-4)
    assert abs(z_scores(study["excess_risk"][:, 0, 2], 3 * 0.49e-12)) < 4
    close(study["empirical_risk"][:, 0, 2], np.full(300, 0.49), 1e-4)


@pytest.mark.parametrize(
    "P", [fr.Mixture([[-1.0, 0], [1, 0]]), fr.Empirical(*world(fr.families.Bernoulli()).sample(200).arrays())]
)
def test_other_distributions(P):
    study = trajectory(fr.Linear(), fr.ERM("logistic"), SGD(4, 0.1, average=True), P, [1, 4000], 3)
    close(study["expected_risk"][:, 0, 0], [np.log(2)] * 3, 1e-9)
    assert (abs(study["excess_risk"][:, 0, 1]) < 0.01).all()


def test_results_do_not_depend_on_threads_executors_or_checkpoints(tmp_path):
    sweep = fr.grid(SGD, batch_size=[1, 64], step=np.geomspace(1e-3, 0.1, 5))

    def run(repeats, **options):
        return trajectory(SLOPES, SQUARED, sweep, world(), [10, 40_000], repeats, **options)["excess_risk"]

    plain = run(3)
    run(1, checkpoint=tmp_path / "c.npz")
    with ThreadPoolExecutor(2) as pool:
        assert np.array_equal(run(3, checkpoint=tmp_path / "c.npz", executor=pool), plain)
    with pytest.raises(ValueError, match=r"other settings|differs"):
        run(3, checkpoint=tmp_path / "c.npz", start=SLOPES.at([1, 0, 0]))
    fr.set_threads(1)
    try:
        assert np.array_equal(run(3), plain)
    finally:
        fr.set_threads(None)


def test_tables_rates_and_files(tmp_path):
    named = {"mean": SGD(1, 0.05, average=True), "last": SGD(1, 0.05), "wild": SGD(1, 9.0)}
    trajectory(SLOPES, SQUARED, named, world(), np.geomspace(3e3, 3e4, 30), 60).save(tmp_path / "s.npz")
    study = pickle.loads(pickle.dumps(fr.studies.load(tmp_path / "s.npz")))
    rates = study.rate()
    assert (rates["mean"].slope, rates["last"].slope, rates["wild"]) == (
        pytest.approx(-1, abs=0.2),
        pytest.approx(0, abs=0.2),
        None,
    )
    assert study.series("mean").rate() == rates["mean"]
    assert study.table()["algorithm"][29:31].tolist() == ["mean", "last"] and str(study).count("wild") == 1
    assert "60 of 180 runs have infinite risks" in study.notes[-1]


def test_figures():
    def drawn(steps, sizes, **options):
        study = trajectory(SLOPES, SQUARED, fr.grid(SGD, step=steps, batch_size=sizes), world(), [4, 40, 400], 2)
        return study.plot(**options)

    short = drawn([0.01, 0.1], 2, against="updates")
    assert [text.get_text() for text in short.get_legend().get_texts()][:2] == ["step=0.01", "step=0.1"]
    assert short.lines[0].get_xdata().tolist() == [2, 20, 200]
    steps = np.geomspace(0.01, 9, 13)
    long = drawn(steps, [1, 2])
    assert len(long.get_legend().get_texts()) == 1 and [ax.get_ylabel() for ax in long.figure.axes][-1] == "step"
    assert [ax.get_title() for ax in long.figure.axes[:2]] == ["batch_size=1", "batch_size=2"]
    assert drawn(steps, [1, 2], against=("step", "batch_size")).images[0].get_array().shape == (2, 13)
    assert drawn(steps, [1, 2], against="step").get_xscale() == "log"
    with pytest.raises(ValueError, match="'rows', 'updates', 'step'"):
        drawn(steps, 1, against="seconds")
    plt.close("all")


def test_a_chosen_budget_is_not_drawn_as_a_failure():
    ax = fr.studies.learning_curve(fr.Method(SLOPES, SQUARED, SGD(4, 0.01, 1)), world(), [20, 40], 3).plot()
    assert not any("stopped" in text.get_text() for text in ax.get_legend().get_texts())
    plt.close("all")


def test_optimizers_under_a_test_distribution(tmp_path):
    P, algorithms = world(), [GD(0.1, max_iter=5, tol=0), "newton"]
    fr.studies.optimizers(SLOPES, SQUARED, algorithms, P.sample(100), test=P).save(tmp_path / "s.npz")
    study = fr.studies.load(tmp_path / "s.npz")
    fits = [fr.Method(SLOPES, SQUARED, GD(0.1, max_iter=k, tol=0)).fit(P.sample(100)) for k in range(1, 6)]
    close(study.trace(0)["excess_risk"][1:], [fr.excess_risk("squared", fit, P).value for fit in fits])
    assert study["excess_risk"][0, 0] == study.trace(0)["excess_risk"][-1]
    assert study.plot(quantity="excess_risk", against="seconds").get_xlabel() == "seconds"
    plt.close("all")


@pytest.mark.parametrize(
    "change, message",
    [
        ({"rows": [10, 0]}, "rows must be at least 1"),
        ({"rows": []}, "rows is empty"),
        ({"algorithms": []}, "algorithms is empty"),
        ({"algorithms": GD(0.1)}, "cannot run on a stream"),
        ({"algorithms": SVRG()}, "cannot run on a stream"),
        ({"algorithms": SGD(), "shortcut": True}, "shortcut.*given step"),
        ({"n": 10, "shortcut": True}, "shortcut.*all rows"),
        ({"model": fr.Polynomial(2), "shortcut": True}, "shortcut.*Linear"),
        (
            {"algorithms": [SGD(1, 0.1)] * 3000, "rows": range(1, 3000), "P": world(coef=np.ones(20_000))},
            "too large for memory",
        ),
    ],
)
def test_refusals(change, message):
    with pytest.raises(ValueError, match=message):
        trajectory(
            **{"model": SLOPES, "strategy": SQUARED, "algorithms": SGD(1, 0.1), "P": world(), "rows": [10]} | change
        )


def test_algorithms_that_look_alike_get_labels_of_their_own():
    P = fr.Joint(fr.designs.Gaussian(3), fr.Conditional(fr.Linear(), fr.families.Gaussian(1)).at([1, 2, 3]))
    schedules = [SGD(1, lambda t: 0.01), SGD(1, lambda t: 0.1 / (t + 1))]
    study = fr.studies.trajectory(fr.Linear(), fr.ERM("squared"), schedules, P, [10, 100], repeats=2)
    assert len(study.rate()) == 2


def test_the_law_holds_without_noise():
    P = fr.Joint(fr.designs.Gaussian(4), fr.Conditional(fr.Linear(), fr.families.Gaussian(0)).at([1] * 4))
    study = fr.studies.trajectory(fr.Linear(intercept=False), fr.ERM("squared"), SGD(1, 0.05), P, [30], repeats=2)
    assert study.laws["excess_risk"].values[0, 0] == pytest.approx(4 * (1 - 0.2 + 0.01 * 6) ** 30)


LINE = fr.Joint(fr.designs.Gaussian(5), fr.Conditional(fr.Linear(), fr.families.Gaussian(1)).at([0.01] * 5))


def test_an_epoch_with_a_short_last_batch_consumes_n_rows():
    sgd = SGD(49, 0.01, epochs=10, shuffle=False, tol=0)
    study = fr.studies.trajectory(fr.Linear(), fr.ERM("squared"), sgd, LINE, [500], repeats=1, n=50)
    with pytest.warns(fr.ConvergenceWarning, match="above its start"):
        fit = fr.Method(fr.Linear(), fr.ERM("squared"), sgd).fit(*LINE.sample(50).arrays())
    assert study["empirical_risk"].item() == pytest.approx(fit.empirical_risk)


def test_a_checkpoint_from_a_schedule_that_differs_late_is_refused(tmp_path):
    def run(late):
        sgd = SGD(1, lambda t: 0.01 if t < 4000 else late)
        fr.studies.trajectory(fr.Linear(), fr.ERM("squared"), sgd, LINE, [5000], 1, checkpoint=tmp_path / "c.npz")

    run(0.01)
    with pytest.raises(ValueError, match=r"other settings|differs"):
        run(0.001)


def test_a_heat_map_greys_only_the_runs_that_blow_up():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    sweep = fr.grid(SGD, step=[0.001, 0.05, 0.3], batch_size=[1, 64])
    study = fr.studies.trajectory(fr.Linear(), fr.ERM("squared"), sweep, LINE, [200], repeats=20)
    ax = study.plot(against=("step", "batch_size"))
    (image,) = ax.images
    assert (image.get_array() > image.norm.vmax).tolist() == [[False, False, True], [False] * 3]
    pyplot.close(ax.figure)
