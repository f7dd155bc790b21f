"""Other learners, measures, a test distribution and the shortcut, against single fits and exact laws."""

import shutil
from pathlib import Path

import fastrisk as fr
import numpy as np
import pytest
from fastrisk import studies
from pytest import approx
from scipy import stats

neighbors, linear_model = pytest.importorskip("sklearn.neighbors"), pytest.importorskip("sklearn.linear_model")
F, curve = fr.families, studies.learning_curve
OLS, LOGISTIC = (fr.Method(fr.Linear(), fr.ERM(loss)) for loss in ("squared", "logistic"))


def joint(family, w=(1.0, -1.0), cov=None):
    return fr.Joint(fr.designs.Gaussian(len(w), cov), fr.Conditional(fr.Linear(), family).at(w, 0.5))


def has_mean(values, mean):
    return (abs(values.mean(axis=0) - mean) < 4 * values.std(axis=0) / np.sqrt(len(values))).all()


NOISY, COINS = joint(F.Gaussian(2)), joint(F.Bernoulli())
WORDS = fr.Empirical(X := COINS.sample(300).arrays()[0], np.where(X[:, 0] > X[:, 1] ** 2, "yes", "no"))


def test_learners_that_solve_one_problem_have_one_curve(tmp_path):
    learners = {"ours": OLS, "theirs": linear_model.LinearRegression(), "function": OLS.fit}
    learners["callable"] = lambda X, y: OLS.fit(X, y).predict
    study = curve(learners, NOISY, [10, 40], 4, measure={"kind": lambda f, sample: isinstance(f, fr.Fit)})
    assert study.labels == tuple(learners) and study["kind"][0, :, 0].tolist() == [1, 0, 1, 0]
    assert study["status"][0, :, 0].tolist() == ["converged", "unknown", "converged", "unknown"]
    for k in (1, 2, 3):
        assert study["empirical_risk"][:, k] == approx(study["empirical_risk"][:, 0])
        assert study["excess_risk"][:, k] == approx(study["excess_risk"][:, 0], rel=0.04)
    assert np.isnan(study.laws["excess_risk"].values).tolist() == [[False] * 2] + [[True] * 2] * 3
    study.save(tmp_path / "study")
    assert repr(studies.load(tmp_path / "study")) == repr(study)


@pytest.mark.parametrize("P", [COINS, fr.Mixture(np.eye(3)), WORDS])
@pytest.mark.parametrize("loss", ["zero_one", "log"])
def test_a_classifier_is_judged_by_its_labels_or_its_probabilities(P, loss):
    estimator = linear_model.LogisticRegression()
    study = curve(estimator, P, [60], 1, loss=loss)
    fitted = estimator.fit(*P.sample(60).arrays())
    X, y = (P.X, P.y) if P is WORDS else P.sample(200_000, 1).arrays()
    chances = fitted.predict_proba(X)[y[:, None] == fitted.classes_]
    expected = np.mean(fitted.predict(X) != y) if loss == "zero_one" else -np.log(chances).mean()
    assert study["expected_risk"][0, 0] == approx(expected, abs=1e-12 if P is WORDS else 0.01)


def test_neighbours_vary_along_their_own_axis_and_certainty_has_an_infinite_log_loss():
    learners = [neighbors.KNeighborsClassifier(k) for k in (1, 15)]
    study = studies.complexity(learners, fr.Mixture([-1, 1]), 200, 2, draws=2000)
    assert (study.axis, study.grid.tolist(), study.settings["loss"]) == ("n_neighbors", [1, 15], "zero_one")
    assert not study["empirical_risk"][:, 0].any() and (np.diff(study["excess_risk"]) < 0).all()
    assert curve(learners[0], COINS, [20], 1, loss="log", draws=100)["expected_risk"] == np.inf


def test_a_random_estimator_follows_the_seed():
    first, second = (curve(linear_model.SGDRegressor(tol=None, max_iter=2), NOISY, [30], 2, draws=99) for _ in "ab")
    assert np.array_equal(first["excess_risk"], second["excess_risk"])


def test_a_network_starts_anew_in_each_replicate_whether_or_not_it_is_measured():
    method = fr.Method(fr.Network(3, bias=False), fr.ERM("squared"), fr.algorithms.GD(0.01, max_iter=5, tol=0))
    teacher = fr.Conditional(method.model, F.Gaussian(0)).at(weights=np.eye(3), output=[1, 1, 1])
    P = fr.Joint(fr.designs.Fixed(np.eye(3)), teacher)  # so every replicate has the same rows
    plain, measured = (
        curve(method, P, [3], 4, loss="absolute", measure=m) for m in (None, {"w": lambda f, _: f.weights})
    )
    assert measured["w"].shape == (4, 1, 3, 3) and len(set(plain["excess_risk"].ravel())) == 4
    assert measured["w"][0, 0] == approx(method.fit(P.sample(3)).weights)
    for name in ("excess_risk", "empirical_risk"):
        assert measured[name] == approx(plain[name])


def test_a_users_curve_in_a_study():
    method = fr.Method(fr.Nonlinear(lambda coef, X: coef[0] + X @ coef[1:], np.zeros(3)), fr.ERM("squared"))
    assert curve(method, NOISY, [9, 30], 3)["empirical_risk"] == approx(curve(OLS, NOISY, [9, 30], 3)["empirical_risk"])


def test_a_measure_sees_each_fit_and_its_sample():
    measure = {"coef": lambda f, sample: f.coef, "risk": lambda f, sample: fr.empirical_risk("squared", f, sample)}
    study = curve(OLS, NOISY, [30, 10], 3, seed=4, measure=measure)
    assert study["coef"][2, 1] == approx(OLS.fit(NOISY.sample(10, 4, replicate=2)).coef)
    assert study["risk"] == approx(study["empirical_risk"])
    wild = fr.Method(fr.Linear(), fr.ERM("squared"), fr.algorithms.GD(50))
    assert np.isnan(studies.complexity([wild, OLS], NOISY, 20, 1, measure=measure)["coef"]).tolist() == [
        [[1, 1], [0, 0]]
    ]


@pytest.mark.parametrize("test", [joint(F.Laplace(1), (0.0, 3.0), [4, 9]), fr.Empirical(*NOISY.sample(50, 7).arrays())])
def test_fits_are_judged_under_the_test_distribution(test):
    study, fit = curve(OLS, NOISY, [20], 2, test=test), OLS.fit(NOISY.sample(20, replicate=1))
    assert study["expected_risk"][1, 0] == approx(fr.expected_risk("squared", fit, test).value)
    assert study["empirical_risk"][1, 0] == approx(fit.empirical_risk) and "excess_risk" not in study.laws


@pytest.mark.parametrize(
    "penalty, loss, P", [("l2", "squared", NOISY), ("l1", "squared", NOISY), ("l1", "logistic", COINS)]
)
def test_strengths_that_share_a_path_equal_their_single_fits(penalty, loss, P):
    methods = [fr.Method(fr.Linear(), fr.SRM(loss, penalty, lam)) for lam in (0.01, 30, 0, 0.2, 0.01)]
    judged = "hinge" if P is COINS else "absolute"
    study = studies.complexity(methods, P, 80, 2, loss=judged)
    for k, method in enumerate(methods):
        fit = method.fit(sample := P.sample(80, replicate=1))
        assert study["empirical_risk"][1, k] == approx(fr.empirical_risk(judged, fit, sample).value, rel=1e-5)


@pytest.mark.parametrize(
    "strategy",
    [fr.ERM("squared"), fr.SRM("squared", "l1", lambda n: 2 / n**0.5, standardize=True)],
    ids=["ols", "lasso"],
)
def test_the_shortcut_has_the_joint_law_of_real_rows(strategy):
    P, method = (
        joint(F.Gaussian(2), (1.0, 0.0, -1.0), [[2, 1, 0], [1, 2, 1], [0, 1, 2]]),
        fr.Method(fr.Linear(), strategy),
    )
    real, drawn = (curve(method, P, [3, 14, 30], 1500, seed, shortcut=bool(seed)) for seed in (0, 1))
    for statistic in (
        lambda s: s["excess_risk"],
        lambda s: s["empirical_risk"][:, 1:],
        lambda s: np.diff(s["excess_risk"]),
    ):
        assert stats.ks_2samp(statistic(real), statistic(drawn)).pvalue.min() > 1e-3


def test_a_trillion_rows_meet_the_exact_laws():
    study = curve(OLS, NOISY, [1e6, 1e12], 1000, shortcut=True, measure={"coef": lambda f, sample: f.coef})
    assert has_mean(study["excess_risk"], 4 * 3 / study.grid) and has_mean(study["empirical_risk"], 4 - 12 / study.grid)
    assert study["coef"][:, 1].std(axis=0) == approx(2e-6, rel=0.1) and (study["status"] == "converged").all()
    assert np.isnan(curve(OLS, NOISY, [1e9], 2, loss="absolute", shortcut=True)["empirical_risk"]).all()


@pytest.mark.parametrize("P", [NOISY, fr.Empirical(*NOISY.sample(50).arrays())])
def test_a_learner_that_writes_to_its_rows_spoils_no_other_fit(P):
    from sklearn import pipeline, preprocessing

    steps = [(preprocessing.StandardScaler(copy=copy), linear_model.LinearRegression()) for copy in (True, False)]
    careful, careless = (curve(pipeline.make_pipeline(*each), P, [20], 3, draws=200) for each in steps)
    assert careless["expected_risk"] == approx(careful["expected_risk"])


@pytest.mark.parametrize("fault", [lambda p: p[:, 1], lambda p: p[:, [0, 1, 1]], np.log, lambda p: p / 2])
def test_a_classifier_with_wrong_probabilities_is_named(fault):
    class Faulty(linear_model.LogisticRegression):
        def predict_proba(self, X):
            return fault(super().predict_proba(X))

    with pytest.raises(ValueError, match="the learner Faulty"):
        curve(Faulty(), COINS, [30], 1, loss="log", draws=50)


def within(radius):
    return lambda f, _: abs(f.coef[0]) < radius


def shifted(by):
    return fr.Generated(lambda rng, n: (rng.random((n, 2)), rng.random(n) + by))


@pytest.mark.parametrize(
    "first, second",
    [
        ({"P": shifted(0)}, {"P": shifted(1)}),
        ({"P": joint(F.Gaussian(lambda X: X[:, 0] ** 2))}, {"P": joint(F.Gaussian(lambda X: X[:, 1] ** 2))}),
        ({"method": lambda X, y: OLS.fit(X, y)}, {"method": lambda X, y: OLS.fit(X, 2 * y)}),
        ({"measure": {"m": lambda f, _: f.coef[0]}}, {"measure": {"m": lambda f, _: f.coef[1]}}),
        ({"measure": {"m": within(5)}}, {"measure": {"m": within(6)}}),
        ({"method": lambda X, y: OLS.fit(X[:10], y[:10])}, {"method": lambda X, y: OLS.fit(X[:15], y[:15])}),
        ({"measure": {"m": lambda f, _: f.n in {8, 20}}}, {"measure": {"m": lambda f, _: f.n in {8, 21}}}),
        ({"measure": {"m": lambda f, _: max(f.n < 9, True)}}, {"measure": {"m": lambda f, _: max(f.n < 9, False)}}),
        ({"test": shifted(0)}, {"test": shifted(1)}),
        ({"shortcut": True}, {}),
    ],
)
def test_a_checkpoint_refuses_other_functions_and_options(first, second, tmp_path):
    common = {"method": OLS, "P": NOISY, "sizes": [8, 20], "draws": 200}
    curve(**common | first, repeats=2, checkpoint=tmp_path / "work")
    resumed = curve(**common | first, repeats=3, checkpoint=tmp_path / "work")
    assert np.array_equal(resumed["expected_risk"], curve(**common | first, repeats=3)["expected_risk"])
    with pytest.raises(ValueError, match="other settings"):
        curve(**common | second, repeats=3, checkpoint=tmp_path / "work")


def broken(X, y):
    return lambda X: np.full(len(X), np.nan)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"method": {}}, "dict of learners is empty"),
        ({"method": linear_model.Ridge}, "a study fits"),
        ({"method": lambda X, y: None}, "learner <lambda> must return"),
        ({"method": broken}, "learner broken has NaN"),
        ({"method": lambda X, y: lambda X: np.ones(3)}, "output of the learner <lambda>"),
        ({"method": lambda X, y: lambda X: X}, r"learner <lambda> has shape \(5, 2\), but \(5,\)"),
        ({"measure": [len]}, "measure must be a dict"),
        ({"measure": {"status": len}}, "measure's name"),
        ({"measure": {"m": lambda f, sample: "a"}}, "measure 'm' must return a number"),
        ({"measure": {"m": lambda f, sample: np.nan}}, "measure 'm' returned NaN, in replicate 0 at n = 5"),
        ({"measure": {"m": lambda f, sample: np.ones(sample.n)}}, r"measure 'm' returned the shape \(5,\) at first"),
        ({"test": joint(F.Gaussian(1), [1.0])}, "test has 1 columns, but P has 2"),
        ({"test": 3}, "test must be"),
        ({"shortcut": True, "P": joint(F.Laplace(1))}, "shortcut.*noise must be Gaussian"),
        ({"shortcut": True, "P": shifted(0)}, "shortcut.*Gaussian design"),
        ({"shortcut": True, "method": fr.Method(fr.Polynomial(2), OLS.strategy)}, "shortcut.*Linear"),
        ({"shortcut": True, "method": fr.Method(OLS.model, OLS.strategy, "sgd")}, "shortcut.*all rows"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        curve(**{"method": OLS, "P": NOISY, "sizes": [5, 9], "repeats": 2} | arguments)


@pytest.mark.parametrize("arguments", [{"method": lambda X, y: 1 / 0}, {"measure": {"m": lambda f, sample: 1 / 0}}])
def test_an_exception_in_a_learner_or_a_measure_arrives_intact(arguments):
    with pytest.raises(ZeroDivisionError):
        curve(**{"method": OLS, "P": NOISY, "sizes": [5]} | arguments)


def test_a_checkpoint_from_before_exact_uniform_risks_resumes(tmp_path):
    path = shutil.copy(Path(__file__).with_name("checkpoint_uniform_version_1.npz"), tmp_path)
    P = fr.Joint(fr.designs.Uniform(2), NOISY.truth)
    resumed, fresh = (studies.complexity([OLS], P, 10, 6, draws=400, checkpoint=file) for file in (path, None))
    assert resumed["excess_risk"][:3] == approx(fresh["excess_risk"][:3], rel=0.15)
    assert np.array_equal(resumed["excess_risk"][3:], fresh["excess_risk"][3:])
    assert resumed.bias_variance()["variance"] == approx(fresh.bias_variance()["variance"], rel=0.15)
