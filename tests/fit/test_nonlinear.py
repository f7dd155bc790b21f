"""A user's own parametric function, against NIST's certified values, SciPy, and linear models in disguise."""

import pickle

import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
from fastrisk.algorithms import GD, LBFGS, SGD, Adam, Auto, CoordinateDescent, Newton
from pytest import approx
from scipy import optimize, sparse

SQUARED = fr.ERM("squared")
CURVES = {
    "Misra1a": lambda b, x: b[0] * (1 - np.exp(-b[1] * x)),
    "Chwirut2": lambda b, x: np.exp(-b[0] * x) / (b[1] + b[2] * x),
    "Eckerle4": lambda b, x: b[0] / b[1] * np.exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "MGH09": lambda b, x: b[0] * (x * x + x * b[1]) / (x * x + x * b[2] + b[3]),
    "Rat43": lambda b, x: b[0] / (1 + np.exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Thurber": lambda b, x: np.polyval(b[3::-1], x) / np.polyval([b[6], b[5], b[4], 1], x),
}


def decay(coef, X):
    return coef[0] * np.exp(-coef[1] * X[:, 0])


def decay_jacobian(coef, X):
    return np.exp(-coef[1] * X) * np.c_[np.ones(len(X)), -coef[0] * X]


def plane(coef, X):
    return X @ coef[1:] + coef[0]


DECAY = fr.Nonlinear(decay, [1, 1])


@pytest.fixture
def rows(rng):
    x = rng.uniform(0, 3, 60)
    return x, 4 * np.exp(-0.7 * x) + 0.1 * rng.standard_normal(60)


def by_scipy(x, y, **options):
    tight = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15, "method": "trf", "jac": "3-point"}
    return optimize.curve_fit(lambda x, *coef: decay(coef, x[:, None]), x, y, [1, 1], **tight, **options)


@pytest.mark.parametrize("start", [0, 1], ids=["far", "near"])
@pytest.mark.parametrize("name", CURVES)
def test_nists_certified_values(public_data, name, start):
    lines = (public_data / "nist_nonlinear" / f"{name}.dat").read_text().splitlines()
    table = np.array([line.split()[2:] for line in lines[40:60] if line.split()[1:2] == ["="]], float).T
    y, x = np.loadtxt(lines[60:]).T
    fit = fr.Method(fr.Nonlinear(lambda coef, X: CURVES[name](coef, X[:, 0]), table[start]), SQUARED).fit(x, y)
    assert (fit.status, fit.certified, fit.solver) == ("stationary", False, ("gauss_newton",))
    assert fit.coef == approx(table[2], rel=1e-7) and fit.summary(x, y).stderr == approx(table[3], rel=1e-6)


@pytest.mark.parametrize("jacobian", [None, decay_jacobian])
def test_weighted_estimates_and_errors_are_scipys(rng, rows, jacobian):
    weight = rng.uniform(0.5, 2, 60)
    coef, covariance = by_scipy(*rows, sigma=weight**-0.5)
    fit = fr.Method(fr.Nonlinear(decay, [0, 0], jacobian), SQUARED).fit(*rows, sample_weight=weight)
    summary = fit.summary(*rows, cov="model", sample_weight=weight)
    assert fit.coef == approx(coef, rel=1e-8) and summary.covariance == approx(covariance, rel=1e-6)
    assert summary.names == ("coef0", "coef1") and summary.df == 58 and fit.intercept == 0


@pytest.mark.parametrize(
    "strategy",
    [
        *map(
            fr.ERM, ["logistic", "poisson", "gamma", "absolute", "hinge", fr.losses.Huber(0.1), fr.losses.Quantile(0.8)]
        ),
        fr.SRM("squared", "l2", 0.1),
        fr.SRM("logistic", "l1", 0.05),
        fr.SRM("squared", fr.penalties.GroupLasso([[1, 2]]), 0.1),
    ],
    ids=repr,
)
def test_a_linear_function_gets_the_linear_fit(rng, strategy):
    X, offset = rng.standard_normal((200, 2)), rng.uniform(0, 0.2, 200)
    y, ones = np.exp(0.5 * X[:, 0] + 0.5 * rng.standard_normal(200)), np.c_[np.ones(200), X]
    y = y > 1 if strategy.loss.link in ("logit", "margin") else y
    expected = fr.Method(fr.Linear(intercept=False), strategy).fit(ones, y, offset=offset)
    fit = fr.Method(fr.Nonlinear(plane, [1, -1, 1]), strategy).fit(sparse.csc_array(X), y, offset=offset)
    assert fit.status == "stationary" and fit.objective == approx(expected.objective, rel=1e-6)
    assert fit.coef == approx(expected.coef, abs=1e-3)
    assert fr.structural_risk(strategy, fit, X, y, offset=offset) == approx(fit.objective)
    for cov in ("auto", "HC3"):
        stderr = expected.summary(ones, y, cov, offset=offset).stderr
        assert fit.summary(X, y, cov, offset=offset).stderr == approx(stderr, rel=1e-4, nan_ok=True)


def test_a_family_with_a_free_scale(rows):
    fit = fr.Method(fr.Conditional(DECAY, fr.families.StudentT(4)), fr.MLE()).fit(*rows)

    def log_loss(theta):
        return np.mean(2.5 * np.log1p(((decay(theta, rows[0][:, None]) - rows[1]) / theta[2]) ** 2 / 4)) + np.log(
            theta[2]
        )

    best = optimize.minimize(log_loss, [4, 0.7, 0.1], method="Nelder-Mead", options={"xatol": 1e-8}).x
    assert [*fit.coef, fit.family.scale] == approx(best, rel=1e-5)


@pytest.mark.parametrize("algorithm", [Newton(), CoordinateDescent(), LBFGS(), GD(), GD(0.2)], ids=repr)
def test_named_algorithms_reach_the_same_point(rows, algorithm):
    fit = fr.Method(fr.Nonlinear(decay, [1, 1], decay_jacobian), SQUARED, algorithm).fit(*rows)
    assert fit.status == "stationary" and fit.coef == approx(by_scipy(*rows)[0], rel=1e-4)


@pytest.mark.parametrize("algorithm", [SGD(8, epochs=60), Adam(8, 0.05, 60)], ids=repr)
def test_mini_batches_come_near_it(rows, algorithm):
    assert fr.Method(DECAY, SQUARED, algorithm).fit(*rows).coef == approx(by_scipy(*rows)[0], rel=0.03)


def test_bounds_hold_in_every_call(rows):
    def within(coef, X):
        assert coef[0] <= 3
        return decay(coef, X)

    fit = fr.Method(fr.Nonlinear(within, [5, 1], upper=[3, np.inf]), SQUARED).fit(*rows)
    assert fit.coef == approx(by_scipy(*rows, bounds=(-np.inf, [3, np.inf]))[0], rel=1e-6)
    assert fit.status == "stationary" and "bounds" in fit.summary(*rows).note


def test_differences_suit_any_scale_of_coefficient():
    """A location far from zero, a rate near it, and a level whose estimate is zero."""
    x = 1.7e9 + np.linspace(-300, 300, 50)
    model = fr.Nonlinear(lambda c, X: c[0] + np.tanh(c[1] * (X[:, 0] - c[2])), [1, 0.003, 1.7e9 + 100])
    fit = fr.Method(model, SQUARED).fit(x, np.tanh(0.01 * (x - 1.7e9)))
    assert fit.status == "stationary" and fit.coef - [0, 0.01, 1.7e9] == approx(0, abs=1e-12)


def test_a_step_outside_the_domain_is_taken_back():
    x, tried = np.linspace(1, 2, 20), []

    def root(coef, X):
        tried.append(coef[0])
        return np.sqrt(X[:, 0] - coef[0])

    assert fr.Method(fr.Nonlinear(root, [-30]), SQUARED).fit(x, np.sqrt(x - 0.99)).coef == approx([0.99], rel=1e-12)
    assert max(tried) > 1


def test_curvatures_of_a_far_start_do_not_end_the_fit(rows):
    """The rate's curvature falls by a factor of 1e52 in the first steps."""
    fit = fr.Method(fr.Nonlinear(decay, [1, -20]), SQUARED).fit(*rows)
    assert fit.status == "stationary" and fit.coef == approx(by_scipy(*rows)[0], rel=1e-8)


def test_redundant_coefficients_get_no_errors(rows):
    fit = fr.Method(fr.Nonlinear(lambda c, X: c[2] * decay(c, X), [1, 1, 2]), SQUARED).fit(*rows)
    assert fit.status == "stationary" and fit.coef[0] * fit.coef[2] == approx(by_scipy(*rows)[0][0], rel=1e-6)
    assert "not identified" in fit.summary(*rows).note


def test_a_given_start_replaces_one_outside_the_domain(rows):
    model = fr.Nonlinear(lambda c, X: decay(np.sqrt(c), X), [-1, -1])
    assert fr.Method(model, SQUARED).fit(*rows, start=model.at([1, 1])).coef == approx(by_scipy(*rows)[0] ** 2)


def test_frames_partitions_folds_and_copies(rows, tmp_path):
    (x, y), method = rows, fr.Method(DECAY, SQUARED)
    frame, fit = pd.DataFrame({"x": x, "y": y}), method.fit(*rows)
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=25)
    scan = fr.scan_parquet(tmp_path / "rows.parquet", target="y")
    for found in (method.fit(frame[["x"]], y), method.fit(scan)):
        assert found.predict(frame) == approx(fit.predict(x), rel=1e-8)
        assert found.summary(scan).stderr == approx(fit.summary(*rows).stderr, rel=1e-6)
    assert fr.cross_validate(method, scan, folds=2).value == approx(0.01, rel=0.5)
    x, y = x[:8], y[:8]
    left = [decay(by_scipy(np.delete(x, i), np.delete(y, i))[0], x[[i], None]) - y[i] for i in range(8)]
    assert fr.cross_validate(method, x, y, "loo").value == approx(np.mean(np.square(left)))
    assert np.array_equal(pickle.loads(pickle.dumps(fit)).predict(x), fit.predict(x))
    with pytest.raises(TypeError, match="pickle it"):
        fit.save(tmp_path / "fit.json")


def test_the_gradient(rows):
    (x, y), coef = rows, np.array([2, 0.3])
    expected = 2 * (decay(coef, x[:, None]) - y) @ decay_jacobian(coef, x[:, None]) / 60
    assert fr.risk_gradient("squared", DECAY.at(coef), x, y).coef == approx(expected, rel=1e-8)


@pytest.mark.parametrize(
    ("function", "jacobian", "message"),
    [
        (lambda c, X: c[0], None, r"function '<lambda>' must return real numbers of shape \(3,\)"),
        (lambda c, X: 1j * X[:, 0], None, "not complex128"),
        (lambda c, X: np.log(c[0] - X[:, 0] + 0.5), None, "function has NaN at row 2"),
        (decay, lambda c, X: decay_jacobian(c, X).T, r"jacobian '<lambda>' must return real numbers of shape \(3, 2\)"),
        (decay, lambda c, X: decay_jacobian(c, X) * X / X, "Jacobian has NaN at row 0, column 0"),
    ],
)
@pytest.mark.parametrize("algorithm", [Auto(), SGD(step=0.1)], ids=repr)
def test_a_bad_result_is_named(function, jacobian, message, algorithm):
    with pytest.raises(ValueError, match=message):
        fr.Method(fr.Nonlinear(function, [1, 1], jacobian), SQUARED, algorithm).fit([0, 1, 2], [3, 2, 1])


def test_nan_is_named_in_every_call_unless_its_row_has_no_weight():
    f = fr.Nonlinear(lambda c, X: c[0] * np.sqrt(X[:, 0]), [1]).at([2])
    for call in (
        f,
        lambda x: fr.empirical_risk("squared", f, x, [0, 0]),
        lambda x: fr.risk_gradient("squared", f, x, [0, 0]),
    ):
        with pytest.raises(ValueError, match="function has NaN at row 1"):
            call([1, -1])
    assert fr.Method(f.model, SQUARED).fit([1, -1, 4], [3, 0, 6], sample_weight=[1, 0, 1]).coef == approx([3])
    with pytest.raises(ValueError, match="X has NaN at row 1"):
        fr.Nonlinear(lambda c, X: c[0] * (X[:, 0] > 0), [1]).at([1])([1, np.nan])


@pytest.mark.parametrize("calls", [0, 30])
def test_an_exception_arrives_intact(rows, calls):
    error, count = KeyError("mine"), iter(range(calls, -1, -1))

    def failing(coef, X):
        if not next(count):
            raise error
        return decay(coef, X)

    with pytest.raises(KeyError) as caught:
        fr.Method(fr.Nonlinear(failing, [1, 1]), SQUARED).fit(*rows)
    assert caught.value is error


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (fr.Nonlinear(decay, [1, 1], lambda c, X: decay_jacobian(c, X) * [1, 2]), "wrong in column 1"),
        (fr.Nonlinear(lambda c, X: decay(c, X - X.min()), [1, 1]), "each row on its own"),
    ],
)
def test_wrong_code_is_caught_by_the_check_and_by_a_fit(rows, model, message):
    x, y = np.sort(rows[0]), -np.sort(-rows[1])
    with pytest.raises(AssertionError, match=message):
        fr.testing.check_model(model, x)
    with pytest.warns(UserWarning) as caught:
        fr.Method(model, SQUARED).fit(x, y)
    assert message in str(caught[0].message)


def test_the_check_passes_right_code_and_sees_past_a_start_that_hides_an_error():
    x = [0.0, 1, 2]
    fr.testing.check_model(fr.Nonlinear(decay, [0, 0], decay_jacobian), x)
    fr.testing.check_model(fr.Nonlinear(lambda c, X: abs(X[:, 0] - c[0]), [1], lambda c, X: np.sign(c[0] - X)), x)
    with pytest.raises(AssertionError, match="wrong in column 1"):
        fr.testing.check_model(fr.Nonlinear(decay, [1, 1], lambda c, X: decay_jacobian([1, c[1]], X)), x)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fr.Nonlinear([1, 1], decay), TypeError, "function must be callable"),
        (lambda: fr.Nonlinear(decay, []), ValueError, "start must hold"),
        (lambda: fr.Nonlinear(decay, [1, np.nan]), ValueError, "start has NaN"),
        (lambda: fr.Nonlinear(decay, [1, 1], lower=[0, 0, 0]), ValueError, "lower has 3 entries"),
        (lambda: DECAY.at([1]), ValueError, r"shape \(2,\)"),
        (lambda: DECAY.at([1, 1], 2), ValueError, "intercept must be 0"),
        (lambda: fr.Method(DECAY, fr.ERM("softmax")), ValueError, "one score a row"),
        (lambda: fr.Method(DECAY, fr.SRM("squared", "l2", 1, True)), ValueError, "no columns to standardize"),
        (
            lambda: fr.Method(DECAY, SQUARED).fit(pd.DataFrame({"a": ["u", "v"] * 9}), np.ones(18)),
            TypeError,
            "categorical columns 'a'",
        ),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "curve, truth, largest",
    [
        (lambda b, x: b[0] * x / (b[1] + x), [500, 100], 1000),
        (lambda b, x: b[0] / (1 + np.exp(b[1] * (b[2] - x))), [100, 1.2, 5], 10),
    ],
    ids=["michaelis-menten", "logistic"],
)
def test_common_curves_are_found_from_a_start_of_ones(curve, truth, largest, seed):
    rng = np.random.default_rng(seed)
    x = np.linspace(0, largest, 50)
    y = curve(truth, x) + 3 * rng.standard_normal(50)
    fit = fr.Method(fr.Nonlinear(lambda coef, X: curve(coef, X[:, 0]), np.ones(len(truth))), SQUARED).fit(x, y)
    assert fit.coef == approx(optimize.least_squares(lambda b: curve(b, x) - y, truth).x, rel=1e-4)
    assert fit.status == "stationary" and (np.diff(fit.history["objective"]) <= 1e-9 * fit.objective).all()
