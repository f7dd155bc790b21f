"""Networks with one hidden layer, against the same formulas in NumPy."""

import pickle

import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
from fastrisk.algorithms import GD, LBFGS, SGD, SVRG, Adam, Auto, CoordinateDescent, Newton
from pytest import approx
from scipy import sparse, special

ACTIVATIONS = {"relu": lambda z: np.maximum(z, 0), "tanh": np.tanh, "erf": lambda z: special.erf(z / 2**0.5)}
SQUARED = fr.ERM("squared")


def scores(f, X, activation="tanh"):
    return ACTIVATIONS[activation](X @ f.weights + f.biases) @ f.output + f.intercept


def member(model, flat, d, outputs=()):
    """From `coef` and then the intercepts."""
    weights, biases, output, intercept = np.split(
        flat, [d * model.hidden, (d + 1) * model.hidden, -np.prod(outputs, dtype=int)]
    )
    return model.at(
        weights=weights.reshape(d, -1), biases=biases, output=output.reshape(-1, *outputs), intercept=intercept
    )


def flat(f):
    return np.r_[f.coef, f.intercept]


def bent(rng, n=600):
    """No line explains any of the variance of y, which is 0.37. That of the noise is 0.01."""
    X = rng.standard_normal((n, 3))
    return X, abs(X[:, 0]) + 0.1 * rng.standard_normal(n)


def table(rng, n=400):
    frame = pd.DataFrame({"shop": rng.choice(["depot", "mall", "street"], n), "day": rng.uniform(0, 4, n)})
    y = abs(frame.day - 2) * np.where(frame.shop == "mall", 2, 1) + 0.05 * rng.standard_normal(n)
    return frame.assign(day=1.7e9 + 86400 * frame.day), y.to_numpy()


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("hidden", "outputs"), [(1, ()), (16, ()), (19, ()), (5, (3,))])
def test_scores_and_gradients(rng, activation, hidden, outputs):
    d, K, model = 9, np.prod(outputs, dtype=int), fr.Network(hidden, activation)
    X, y, weight = rng.standard_normal((203, d)), rng.integers(3, size=203), rng.integers(3, size=203)
    offset, theta = rng.standard_normal((203, *outputs)), rng.standard_normal((d + 1 + K) * hidden + K) / 2

    def risk(theta):
        z = scores(member(model, theta, d, outputs), X, activation) + offset
        return np.average(special.logsumexp(z, 1) - z[np.arange(203), y] if outputs else (z - y) ** 2, weights=weight)

    f = member(model, theta, d, outputs)
    assert np.array_equal(flat(f), theta) and f(X) == approx(scores(f, X, activation), abs=1e-13)
    found = fr.risk_gradient("softmax" if outputs else "squared", f, X, y, sample_weight=weight, offset=offset)
    assert found.value == approx(risk(theta), rel=1e-13)
    for step in 1e-7 * rng.standard_normal((3, len(theta))):
        assert flat(found) @ step == approx((risk(theta + step) - risk(theta - step)) / 2, rel=1e-5)


@pytest.mark.parametrize("store", [np.asfortranarray, np.float32, sparse.csr_array, sparse.csc_array, pd.DataFrame])
@pytest.mark.parametrize("d", [2, 11])
def test_every_storage_gives_the_same_steps(rng, store, d):
    X, y = rng.integers(-2, 3, (300, d)) / 2, rng.standard_normal(300)
    method = fr.Method(fr.Network(3), SQUARED, SGD(16, 0.05, 2, tol=0))
    expected, found = method.fit(X, y), method.fit(store(X), y)
    assert flat(found) == approx(flat(expected), abs=1e-12)
    assert found.predict(store(X)) == approx(scores(expected, X, "relu"), abs=1e-12)


@pytest.mark.parametrize("size", [7, 100])
def test_given_steps_are_the_textbook_recursion(rng, size):
    (X, y), model = bent(rng, 100), fr.Network(4, "tanh", seed=3)
    theta = flat(fr.Method(model, SQUARED, GD(0.1, max_iter=0)).fit(X, y))
    ridge = 0.1 * np.repeat([1, 0, 1, 0], [12, 4, 4, 1])
    for first in range(0, 100, size):
        rows = slice(first, first + size)
        theta = theta - 0.05 * (
            flat(fr.risk_gradient("squared", member(model, theta, 3), X[rows], y[rows])) + ridge * theta
        )
    algorithm = GD(0.05, max_iter=1) if size == 100 else SGD(size, 0.05, 1, shuffle=False)
    assert flat(fr.Method(model, fr.SRM("squared", "l2", 0.1), algorithm).fit(X, y)) == approx(theta, abs=1e-13)


def test_the_start_follows_the_seed(rng):
    X, y = rng.standard_normal((5, 100)), rng.standard_normal(5)
    first, again, other = (fr.Method(fr.Network(50, seed=s), SQUARED, GD(1, max_iter=0)).fit(X, y) for s in (0, 0, 1))
    assert first.hypothesis == again.hypothesis and abs(np.corrcoef(first.coef, other.coef)[0, 1]) < 0.05
    assert (first.weights.var(), first.output.var()) == (approx(0.01, rel=0.1), approx(0.02, rel=0.5))


@pytest.mark.parametrize(
    "algorithm",
    [
        Auto(),
        Newton(30),
        CoordinateDescent(30),
        LBFGS(100),
        GD(max_iter=300),
        SGD(16, epochs=60),
        Adam(16, epochs=60),
        SVRG(epochs=60),
    ],
    ids=repr,
)
def test_every_algorithm_learns_without_tuning_in_any_units(rng, algorithm):
    X, y = bent(rng)
    X, y = X * [1e3, 1, 1e-4] + [1e9, 5, 0], 1e4 * y + 1e6
    fit = fr.Method(fr.Network(6), SQUARED, algorithm).fit(X, y)
    assert fit.status in ("stationary", "stopped") and not fit.certified
    assert fit.empirical_risk == approx(np.mean((fit.predict(X) - y) ** 2)) and fit.empirical_risk < 0.03e8


@pytest.mark.parametrize(
    "loss", ["logistic", "squared_hinge", "hinge", "poisson", "gamma", "absolute", fr.losses.Huber(0.1)], ids=str
)
def test_other_losses_find_what_a_line_cannot(rng, loss):
    X, y = bent(rng)
    y = y > 0.7 if "hinge" in str(loss) or loss == "logistic" else np.exp(y)
    network, line = (fr.Method(model, fr.SRM(loss, "l2", 1e-3)).fit(X, y) for model in (fr.Network(4), fr.Linear()))
    assert network.status == "stationary" and network.empirical_risk < 0.4 * line.empirical_risk


@pytest.mark.parametrize("algorithm", [Auto(), Adam(16, epochs=60), SGD(16, 0.2, 60)], ids=repr)
@pytest.mark.parametrize("bias", [True, False])
def test_softmax(rng, algorithm, bias):
    X = rng.standard_normal((500, 2))
    y = np.where(X[:, 0] * X[:, 1] > 0, "same", np.where(X[:, 0] > 0, "east", "west"))
    fit = fr.Method(fr.Network(8, bias=bias), fr.SRM("softmax", "l2", 1e-3), algorithm).fit(X, y)
    assert np.mean(fit.predict(X) == y) > 0.95 and fit.output.shape == (8, 3) and fit.intercept.any() == bias
    assert fit.predict_proba(X) == approx(special.softmax(scores(fit, X, "relu"), 1))


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("penalty", ["l2", "l1", fr.penalties.GroupLasso([[0], [1, 2]])], ids=str)
def test_penalties_leave_out_the_biases(rng, penalty, standardize):
    X, y = bent(rng)
    X, strategy = X * [2, 1, 0.5] + 3, fr.SRM("squared", penalty, 0.02, standardize)
    fit = fr.Method(fr.Network(3, "tanh"), strategy).fit(X, y)
    weights = fit.weights * (X.std(0)[:, None] if standardize else 1)
    both, norm = np.r_[weights.ravel(), fit.output], np.linalg.norm
    value = {"l2": both @ both / 2, "l1": abs(both).sum()}.get(
        penalty, norm(weights[0]) + norm(weights[1:]) + norm(fit.output)
    )
    assert fit.objective == approx(np.mean((scores(fit, X) - y) ** 2) + 0.02 * value, rel=1e-9)
    assert fr.structural_risk(strategy, fit, X, y) == approx(fit.objective, rel=1e-9)
    assert fit.status == "stationary" and (penalty == "l2" or not fit.weights[1:].any())
    if penalty == "l2" and not standardize:
        slopes = fr.risk_gradient("squared", fit, X, y).coef
        assert slopes + 0.02 * fit.coef * np.repeat([1, 0, 1], [9, 3, 3]) == approx(0, abs=1e-4)


def test_a_large_fit_begins_on_samples_and_has_equal_bits_on_any_threads(rng):
    (X, y), threads, fits = bent(rng, 20_000), fr.get_threads(), []
    for count in (1, 3):
        fr.set_threads(count)
        fits.append(fr.Method(fr.Network(4), SQUARED, Auto(20)).fit(X, y))
    fr.set_threads(threads)
    assert fits[0].solver == ("subsample", "lbfgs") and fits[0].empirical_risk < 0.0105
    assert fits[0].hypothesis == fits[1].hypothesis


def test_frames_saving_and_a_start(rng, tmp_path):
    frame, y = table(rng)
    frame["shop"] = pd.Categorical(frame.shop, ["depot", "kiosk", "mall", "street"])
    method = fr.Method(fr.Conditional(fr.Network(8), "gaussian"), fr.MLE())
    fit = method.fit(frame, y)
    assert fit.feature_names == ("shop[depot]", "shop[mall]", "shop[street]", "day") and fit.family.sd < 0.06
    X = np.c_[pd.get_dummies(frame.shop).drop(columns="kiosk"), frame.day].astype(float)
    assert fit.predict(frame) == approx(scores(fit, X, "relu"), abs=1e-8)
    average = np.r_[X[:, :3].mean(0), X[0, 3]]
    assert fit.predict(frame[:1].assign(shop="kiosk"))[0] == approx(scores(fit, average, "relu"), abs=1e-8)
    fit.save(tmp_path / "fit.json")
    for copy in (fr.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert np.array_equal(copy.predict(frame), fit.predict(frame)) and copy.method == method
    resumed = fr.Method(method.model, fr.MLE(), Auto(0)).fit(frame[["day", "shop"]], y, start=fit)
    assert resumed.predict(frame) == approx(fit.predict(frame), abs=1e-8)


def test_partitions_give_the_fit_in_memory(rng, tmp_path):
    frame, y = table(rng)
    frame.assign(y=y).to_parquet(tmp_path / "rows.parquet", row_group_size=150)
    scan, method = (
        fr.scan_parquet(tmp_path / "rows.parquet", target="y"),
        fr.Method(fr.Network(3, "tanh"), SQUARED, LBFGS(8)),
    )
    fit = method.fit(frame, y)
    assert method.fit(scan).predict(frame) == approx(fit.predict(frame), abs=1e-8)
    assert fr.empirical_risk("squared", fit, scan).value == approx(fit.empirical_risk)


def test_validation_refits_each_fold(rng):
    (X, y), method = bent(rng, 120), fr.Method(fr.Network(3, "tanh"), fr.SRM("squared", "l2", 0.01), LBFGS(10))
    train, test = np.arange(80), np.arange(80, 120)
    fit = method.fit(X[train], y[train])
    expected = np.mean((fit.predict(X[test]) - y[test]) ** 2)
    assert fr.cross_validate(method, X, y, [(train, test)]).value == approx(expected)
    assert fr.compare("squared", fit, lambda X: 0 * X[:, 0], X[test], y[test]).value == approx(
        expected - np.mean(y[test] ** 2)
    )
    left = [(method.fit(np.delete(X[:9], i, 0), np.delete(y[:9], i)).predict(X[[i]]) - y[i]) ** 2 for i in range(9)]
    assert fr.cross_validate(method, X[:9], y[:9], "loo").value == approx(np.mean(left))


def test_a_path_leaves_the_saddle_at_zero(rng):
    (X, y), method = bent(rng, 200), fr.Method(fr.Network(4), fr.SRM("squared", "l2"))
    null, weak = fr.path(method, X, y, [10, 1e-3]).fits
    assert null.empirical_risk == approx(y.var()) and weak.empirical_risk < 0.012
    assert fr.select(method, X, y, [10, 1e-3, 0], folds=2, rule="1se").lam == 1e-3


def test_a_fold_may_lack_a_class(rng):
    X = np.r_[rng.standard_normal((60, 1)), [[0]]]
    y = np.r_[np.digitize(X[:60, 0], [-0.5, 0.5]) + 1, 0]
    method, folds = fr.Method(fr.Network(3), fr.SRM("softmax", "l2", 0.01)), [(np.arange(40), np.arange(40, 61))]
    expected = np.mean(method.fit(X[:40], y[:40]).predict(X[40:]) != y[40:])
    assert fr.cross_validate(method, X, y, folds, "zero_one").value == approx(expected)


def test_estimators(rng):
    from fastrisk.sklearn import RiskClassifier, RiskRegressor

    X, y = bent(rng, 300)
    assert RiskRegressor("squared", "l2", 1e-3, model=fr.Network(4)).fit(X, y).score(X, y) > 0.95
    labels = np.digitize(y, [0.5, 1])
    assert RiskClassifier("logistic", "l2", 1e-3, model=fr.Network(4)).fit(X, labels).score(X, labels) > 0.8


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_an_activation_hides_no_bad_input(activation, store):
    f, X = fr.Network(1, activation).at(weights=[[1.0], [1.0]], output=[1.0]), store([[1.0, 2], [0, -np.inf]])
    for call in (
        f,
        lambda X: fr.risk_gradient("squared", f, X, [0, 1]),
        lambda X: fr.Method(f.model, SQUARED).fit(X, [0, 1]),
    ):
        with pytest.raises(ValueError, match="X has -infinity at row 1, column 1"):
            call(X)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda X, y: fr.Network(0), ValueError, "hidden must be a whole number"),
        (lambda X, y: fr.Network(2, "gelu"), ValueError, "activation must be"),
        (
            lambda X, y: fr.Network(2).at(weights=[[1, 2, 3]], output=[1, 1]),
            ValueError,
            r"weights must have shape \(d, 2\)",
        ),
        (lambda X, y: fr.Network(1).at(weights=[[np.nan]], output=[1]), ValueError, "weights has NaN"),
        (lambda X, y: fr.Network(1, bias=False).at(weights=[[1]], output=[1], intercept=1), ValueError, "bias=False"),
        (lambda X, y: fr.Network(1).at(weights=[[1]], output=[1])(X), ValueError, "X has 3 columns"),
        (
            lambda X, y: fr.Conditional(fr.Network(1), "categorical").at(weights=[[1]], output=[1]),
            ValueError,
            "output must",
        ),
        (lambda X, y: fr.Method(fr.Network(10**13), SQUARED).fit(X, y), MemoryError, "too large for memory"),
        (lambda X, y: fr.Method(fr.Network(2), fr.ERM("perceptron")), ValueError, "for linear models"),
        (lambda X, y: fr.Method(fr.Network(2), fr.ERM("softmax"), "newton"), ValueError, "no matrix of curvatures"),
        (
            lambda X, y: fr.Method(fr.Network(2), SQUARED).fit(X, y, start=fr.Linear().at([1, 1, 1])),
            ValueError,
            "start belongs",
        ),
        (
            lambda X, y: fr.Method(fr.Network(2), SQUARED, Auto(1)).fit(X, y).summary(X, y),
            ValueError,
            "no standard errors",
        ),
        (
            lambda X, y: fr.select(fr.Method(fr.Network(2), fr.SRM("squared", "l2")), X, y),
            ValueError,
            "give lams as a list",
        ),
        (lambda X, y: fr.Method(fr.Network(2), SQUARED, GD(100)).fit(X, y), fr.DivergenceError, "smaller step"),
    ],
)
def test_refusals(rng, call, error, message):
    with pytest.raises(error, match=message):
        call(*bent(rng, 30))


@pytest.mark.parametrize(
    "algorithm", [SGD(50, 0.01, 2, 0.5, 0.75, shuffle=False), Adam(50, 0.01, 2, shuffle=False)], ids=repr
)
def test_measuring_the_start_beside_the_first_updates_changes_no_bit(rng, algorithm):
    """Weights of 1 make the start be measured first."""
    (X, y), method = bent(rng, 10_020), fr.Method(fr.Network(16), SQUARED, algorithm)
    beside, before = method.fit(X, y), method.fit(X, y, sample_weight=np.ones(len(y)))
    assert beside.hypothesis == before.hypothesis and beside.history["passes"].tolist() == [0, 1, 2]
    assert beside.history["objective"] == approx(before.history["objective"], rel=1e-12)


@pytest.mark.parametrize("loss", ["squared", "softmax"])
def test_an_update_and_partitions_go_on_as_one_epoch(rng, loss, tmp_path):
    X, y = bent(rng, 200)
    frame, y = pd.DataFrame(X, columns=list("abc")), np.digitize(y, [0.5, 1])
    method = fr.Method(fr.Network(3), fr.ERM(loss), Adam(10, 0.01, 1, shuffle=False, tol=0))
    whole = flat(method.fit(frame, y))
    assert flat(method.fit(frame[:100], y[:100]).update(frame[100:], y[100:])) == approx(whole, abs=1e-12)
    frame.assign(y=y).to_parquet(tmp_path / "rows.parquet", row_group_size=75)
    assert flat(method.fit(fr.scan_parquet(tmp_path / "rows.parquet", target="y"))) == approx(whole, abs=1e-12)
