"""What a `Fit` holds and predicts, warm starts, callbacks, and the fits that are refused."""

import pickle

import fastrisk as fr
import numpy as np
import pytest
from fastrisk import penalties, priors
from fastrisk.algorithms import GD, LBFGS, SGD, SVRG, Adam, Auto, CoordinateDescent, Newton
from formulas import values
from pytest import approx
from scipy.special import expit, softmax
from support import close, fit, params, problem

ALGORITHMS = [Auto, Newton, CoordinateDescent, LBFGS, GD, SGD, Adam, SVRG]
X, Y = problem("logistic", 300, 4, correlation=0.7)


@pytest.mark.parametrize("labels", [[0, 1], [-1, 1], [False, True], ["no", "yes"], [3, 7], [1.5, 2.5], [1, 2]])
@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_any_two_labels(loss, labels):
    y = np.array(labels)[Y.astype(int)]
    f, plain = fit(loss, X, y), fit(loss, X, Y)
    close(params(f), params(plain), 1e-5)
    assert f.classes.tolist() == labels
    assert f.predict(X).tolist() == [labels[int(z > 0)] for z in f.decision(X)]
    assert fr.empirical_risk("zero_one", f, X, y).value == approx(np.mean(f.predict(X) != y))
    with pytest.raises(ValueError, match=r"y has '?9.* at row 1"):
        fr.empirical_risk(loss, f, X[:2], [labels[0], "9" if "no" in labels else 9])


def test_proportions_are_weighted_labels(rng):
    p = rng.random(300)
    f = fit("logistic", X, p)
    twice = fit("logistic", np.r_[X, X], np.repeat([1, 0], 300), sample_weight=np.r_[p, 1 - p])
    close(params(f), params(twice), 1e-7)
    close(f.predict(X), expit(f.decision(X)))


def test_predictions_with_offsets(rng):
    offset, f, counts = rng.standard_normal(300), fit("logistic", X, Y), fit("poisson", X, Y)
    z = X @ f.coef + f.intercept + offset
    close(f.decision(X, offset=offset), z)
    close(f.predict_proba(X, offset=offset), np.c_[expit(-z), expit(z)])
    close(counts.predict(X, offset=offset), np.exp(X @ counts.coef + counts.intercept + offset))
    with pytest.raises(ValueError, match="no class probabilities"):
        fit("hinge", X, Y).predict_proba(X)


@pytest.mark.parametrize("algorithm", ["auto", "newton", "lbfgs", "gd", "svrg"])
def test_softmax(algorithm):
    X, y = problem("softmax", 300, 4)
    f = fit("softmax", X, np.array(["b", "c", "a"])[y], algorithm=algorithm)
    z = X @ f.coef + f.intercept
    assert f.classes.tolist() == ["a", "b", "c"] and f.coef.shape == (4, 3)
    assert abs(f.intercept.sum()) < 1e-10 and abs(f.coef.sum(axis=1)).max() < 1e-10
    close(f.predict_proba(X), softmax(z, axis=1))
    close(f.empirical_risk, values("softmax", (y + 1) % 3, z).mean())
    assert (f.predict(X) == f.classes[z.argmax(axis=1)]).all()


@pytest.mark.filterwarnings("ignore::fastrisk.ConvergenceWarning")
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_history_and_callback(algorithm):
    states, strategy = [], fr.SRM("logistic", "l2", 0.01)
    f = fr.Method(fr.Linear(), strategy, algorithm(callback=states.append)).fit(X + 5, Y)
    assert f.history["objective"][-1] == f.objective and f.history["passes"][-1] == f.passes > 0
    assert (np.diff(f.history["passes"]) >= 0).all() and (np.diff(f.history["seconds"]) >= 0).all()
    assert type(f.empirical_risk) is float and f.objective == approx(f.empirical_risk + 0.005 * f.coef @ f.coef)
    assert [state.iteration for state in states] == list(range(1, len(states) + 1))
    for state in states[0], states[-1]:
        close(state.objective, fr.structural_risk(strategy, fr.Linear().at(state.coef, state.intercept), X + 5, Y))
        assert state.objective == f.history["objective"][state.iteration]


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_callback_can_stop_the_fit_or_raise(algorithm, loss):
    calls = []
    f = fit(loss, X, Y, algorithm=algorithm(callback=lambda state: calls.append(state) or True))
    assert f.status == "stopped" and len(calls) == 1
    with pytest.raises(ZeroDivisionError):
        fit(loss, X, Y, algorithm=algorithm(callback=lambda state: 1 / 0))


@pytest.mark.parametrize("model", [fr.Linear(), fr.Polynomial(2)])
@pytest.mark.parametrize("algorithm", ["auto", "newton", "lbfgs", "gd", "svrg"])
def test_warm_start(algorithm, model):
    cold = fit("logistic", X + 2, Y, model=model, algorithm="newton")
    warm = fit("logistic", X + 2, Y, model=model, algorithm=algorithm, start=cold)
    assert warm.history["objective"][0] == approx(cold.objective, rel=1e-10)
    assert warm.status == "converged" and len(warm.history["objective"]) <= 3


@pytest.mark.parametrize("size", [30, 1000])
@pytest.mark.parametrize("algorithm", ["auto", "newton", "lbfgs"])
def test_a_bad_start_does_no_harm(algorithm, size):
    f = fit("logistic", X, Y, algorithm=algorithm, start=fr.Linear().at(np.full(4, size), -size))
    assert f.status == "converged" and f.objective == approx(fit("logistic", X, Y).objective, rel=1e-9)


def test_tolerance():
    loose, tight = (fit("logistic", X, Y, algorithm=GD(tol=tol)) for tol in (1e-3, 1e-12))
    assert loose.status == tight.status == "converged" and loose.passes < tight.passes
    assert loose.objective - tight.objective <= loose.gap + 1e-14 <= 1e-3 * np.log(2)
    assert fit("squared", X, Y, algorithm=GD(0.1, max_iter=900, tol=0)).passes == 900


def test_only_a_default_budget_warns():
    with pytest.warns(fr.ConvergenceWarning, match="default budget"):
        assert fit("logistic", X, Y, algorithm=GD(1e-6)).status == "stopped"
    assert fit("logistic", X, Y, algorithm=GD(1e-6, max_iter=5)).status == "stopped"


@pytest.mark.parametrize("model", [fr.Linear(), fr.Polynomial(2), fr.RandomFeatures(10)])
def test_a_fit_survives_pickling(model):
    f = fit("logistic", X, Y, "l2", 0.01, model=model)
    assert np.array_equal(pickle.loads(pickle.dumps(f)).decision(X), f.decision(X))


GAUSSIAN = fr.Conditional(fr.Linear(), "gaussian")


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: fr.Method(fr.Linear(), fr.ERM("zero_one")), "'logistic' or 'hinge'.*Finite"),
        (lambda: fr.Method(fr.Linear(), fr.MLE()), r"use Conditional\(Linear"),
        (lambda: fr.Method(fr.Linear(), fr.MAP(priors.Gaussian(1))), "use Conditional"),
        (lambda: fr.Method(GAUSSIAN, fr.ERM("squared")), r"use MLE\(\)"),
        (lambda: fr.ERM("negative_binomial"), r"Conditional\(model, fr.families.NegativeBinomial"),
        (lambda: fr.Conditional(fr.Linear(), "probit"), r"Bernoulli\('probit'\)"),
        (lambda: fr.Method(GAUSSIAN, fr.MAP(priors.Gaussian(1))), "must be given.*sd"),
        (lambda: fr.Method(fr.Conditional("linear", "bernoulli"), fr.MAP(priors.Beta(2, 2))), "Constant"),
        (lambda: fr.Method(fr.Linear(), fr.ERM("perceptron"), "newton"), "use Auto, SGD or GD"),
        (lambda: fr.Method(fr.Linear(), fr.ERM("squared"), "sdg"), "'sgd'"),
        (lambda: fr.SRM("squared", "l2", -1), "lam must be finite and not negative"),
        (lambda: fr.SRM("squared", "l2", np.nan), "lam must be finite"),
        (lambda: fr.SRM("squared", "l2", np.inf), "lam must be finite"),
        (lambda: fit("squared", X, Y, "l2", lambda n: -n), "lam must be finite and not negative"),
        (lambda: fit("squared", X, Y, "l2"), "lam is missing"),
        (lambda: penalties.GroupLasso([[0, 1], [1, 2]]), "overlap: feature 1"),
        (lambda: fit("squared", X, Y, penalties.GroupLasso([[4]]), 1), "position 4, but there are 4"),
        (lambda: fit("squared", X, Y, penalties.L1([1, 1]), 1), "factors has 2 entries, but there are 4"),
        (lambda: penalties.L2([1, -1]), "factors must be finite and not negative"),
        (lambda: penalties.ElasticNet(1.5), "l1_ratio must be from 0 to 1"),
        (lambda: fr.Linear(lower=[0, 2], upper=1), "cross at feature 1"),
        (lambda: fr.losses.Quantile(1), "q must be strictly between"),
        (lambda: fr.losses.Tweedie(0.5), "power must be"),
        (lambda: fr.Finite([]), "empty"),
        (lambda: SGD(0), "batch_size must be"),
        (lambda: GD(-1), "step must be finite and positive"),
        (lambda: GD(1, momentum=1), "momentum must be"),
        (lambda: fit("squared", X, Y, algorithm=SGD(step=lambda t: 1e-3 * (2 - t))), "at update 3"),
        (lambda: fit("squared", X, Y, start=fr.Linear().at([1.0])), "start has 1"),
        (lambda: fit("squared", None, Y), "only a Constant model"),
        (lambda: fit("logistic", X, np.ones(300)), "only one class"),
        (lambda: fit("hinge", X, Y, sample_weight=Y), "only one class"),
        (lambda: fit("logistic", X, np.arange(300) % 3), "row 2.*use 'softmax'"),
        (lambda: fit("softmax", X, X[:, 0]), "not measurements"),
        (lambda: fit("logistic", X[:3], ["a", "b", None]), "row 2.*missing"),
        (lambda: fit("squared", np.eye(100), np.ones(100), model=fr.Polynomial(10)), "46,897,636,623,980 terms"),
    ],
)
def test_refusals_name_the_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
