"""With a given step, each algorithm is its textbook recursion, written out here in NumPy."""

import math
from dataclasses import replace

import fastrisk as fr
import numpy as np
import pytest
from fastrisk.algorithms import GD, SGD, SVRG, Adam
from fastrisk.penalties import L1, L2, ElasticNet
from fastrisk.schedules import Cosine, Exponential, InversePower
from formulas import SLOPES
from scipy import sparse
from support import close, fit, params, problem, sparse_problem, with_ones


def recursion(algorithm, loss, X, y, penalty=None, lam=0.0, lower=-np.inf, weight=None, start=None):
    """The intercept and coefficients after the algorithm's budget, with the rows taken in order."""
    A, n, get = with_ones(X), len(y), vars(algorithm).get
    weight = np.ones(n) if weight is None else weight / weight.mean()
    shape = (-1, 1) if loss == "softmax" else (-1,)
    theta = np.zeros((A.shape[1], 3) if loss == "softmax" else A.shape[1]) if start is None else start
    penalised = (np.arange(A.shape[1]) > 0).reshape(shape)
    ratio, size = penalty.l1_ratio if penalty else 0, get("batch_size", n)

    def gradient(theta, rows):
        slopes = SLOPES[loss](y[rows], A[rows] @ theta) * weight[rows].reshape(shape)
        return A[rows].T @ slopes / len(slopes) + lam * (1 - ratio) * penalised * theta

    iterates, velocity, first, second = [], 0, 0, 0
    for _ in range(get("epochs", get("max_iter"))):
        anchor, full = theta, gradient(theta, slice(None))
        for rows in (slice(at, at + size) for at in range(0, n, size)):
            t, g = len(iterates), gradient(theta, rows)
            step = algorithm.step(t) if callable(algorithm.step) else algorithm.step
            if isinstance(algorithm, Adam):
                first = algorithm.beta1 * first + (1 - algorithm.beta1) * g
                second = algorithm.beta2 * second + (1 - algorithm.beta2) * g**2
                step /= np.sqrt(second / (1 - algorithm.beta2 ** (t + 1))) + algorithm.epsilon
                direction = first / (1 - algorithm.beta1 ** (t + 1))
            elif isinstance(algorithm, SVRG):
                direction = g - gradient(anchor, rows) + full
            else:
                direction = algorithm.momentum * velocity + g
            before, theta = theta, theta - step * direction
            shrunk = np.sign(theta) * np.maximum(abs(theta) - step * lam * ratio, 0)
            theta = np.where(penalised, np.maximum(shrunk, lower), theta)
            velocity = (before - theta) / step if get("momentum") else 0
            iterates.append(theta)
    return np.mean(iterates[-math.ceil(get("average") * len(iterates)) :], axis=0) if get("average") else theta


IN_ORDER = {"epochs": 3, "shuffle": False, "tol": 0}
ALGORITHMS = [
    GD(0.1, max_iter=15, tol=0),
    GD(InversePower(0.1, 0.1), momentum=0.6, max_iter=15, tol=0),
    SGD(1, 0.01, **IN_ORDER),
    SGD(16, 0.05, **IN_ORDER),
    SGD(10_000, 0.1, **IN_ORDER),
    SGD(7, Exponential(0.02, 20), momentum=0.8, **IN_ORDER),
    SGD(16, lambda t: 0.1 / (1 + t), average=True, **IN_ORDER),
    SGD(3, 0.01, momentum=0.5, average=0.3, **IN_ORDER),
    Adam(1, 0.01, **IN_ORDER),
    SVRG(2, 0.01, **IN_ORDER),
    Adam(16, 0.02, **IN_ORDER),
    Adam(9, Cosine(0.05, 30), beta1=0.5, beta2=0.9, epsilon=1e-3, **IN_ORDER),
    SVRG(8, 0.03, **IN_ORDER),
]


@pytest.mark.parametrize("penalty, lower", [(None, None), (L2(), None), (L1(), None), (ElasticNet(0.5), -0.01)])
@pytest.mark.parametrize("loss", SLOPES)
@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda algorithm: type(algorithm).__name__)
def test_given_step_follows_the_textbook(algorithm, loss, penalty, lower, rng):
    X, y = problem(loss, 101, 9)
    weight, lam = rng.uniform(0.5, 1.5, 101) if lower else None, 0.05 if penalty else 0
    expected = recursion(algorithm, loss, X, y, penalty, lam, lower or -np.inf, weight)
    for stored in X, np.asfortranarray(X), sparse.csc_array(X):
        f = fit(loss, stored, y, penalty, lam, model=fr.Linear(lower=lower), algorithm=algorithm, sample_weight=weight)
        close(params(f), expected, 1e-11)


@pytest.mark.parametrize(
    "algorithm", [SGD(30_000, 0.3, **IN_ORDER), SVRG(30_000, 0.3, **IN_ORDER), SGD(500, 0.1, **IN_ORDER)]
)
def test_large_batches_and_overlapped_epochs(algorithm):
    X, y = problem("logistic", 70_001, 10)
    close(params(fit("logistic", X, y, algorithm=algorithm)), recursion(algorithm, "logistic", X, y), 1e-11)


def test_momentum_does_not_weaken_the_penalty():
    X, y = problem("squared", 100, 5)
    f = fit("squared", X, y, "l1", 0.3, algorithm=GD(0.02, momentum=0.8, max_iter=500))
    close(f.objective, fit("squared", X, y, "l1", 0.3).objective, 1e-9)


@pytest.mark.parametrize("lower", [None, 0, 0.01])
@pytest.mark.parametrize("penalty, lam", [(None, 0), (L2(), 0.1), (L2(), 4.9), (L1(), 1e-3), (ElasticNet(0.1), 0.02)])
@pytest.mark.parametrize("loss, step", [("logistic", 0.2), ("softmax", InversePower(0.2, 0.01))])
@pytest.mark.filterwarnings("ignore:there is no minimiser", "ignore:.*ended above its start")
def test_lazy_sparse_updates_equal_dense_ones(loss, step, penalty, lam, lower):
    X, y = sparse_problem(loss, 1500, 60, 3)
    model, algorithm = fr.Linear(lower=lower), SGD(2, step, **IN_ORDER)
    dense, lazy = (fit(loss, data, y, penalty, lam, model=model, algorithm=algorithm) for data in (X.toarray(), X))
    close(params(lazy), params(dense), 1e-10)


SPARSE_RULES = [
    SGD(1, 0.1, average=True, **IN_ORDER),
    SGD(2, InversePower(0.2, 0.01), average=0.4, **IN_ORDER),
    SGD(2, 0.05, momentum=0.9, **IN_ORDER),
    SGD(3, Cosine(0.2, 1200), momentum=0.3, average=True, **IN_ORDER),
    SGD(1, 0.1, momentum=1e-30, **IN_ORDER),
    Adam(2, 0.01, **IN_ORDER),
    Adam(2, InversePower(0.02, 0.01), beta1=0.5, beta2=0.95, epsilon=1e-3, **IN_ORDER),
    SVRG(2, 0.1, **IN_ORDER),
]


@pytest.mark.parametrize("penalty, lam", [(None, 0), (L2(), 1e-3), (L2(), 2.0), (L1(), 1e-3), (ElasticNet(0.1), 0.02)])
@pytest.mark.parametrize("loss", ["logistic", "softmax"])
@pytest.mark.parametrize("algorithm", SPARSE_RULES, ids=lambda algorithm: type(algorithm).__name__)
@pytest.mark.filterwarnings("ignore:there is no minimiser", "ignore:.*ended above its start")
def test_sparse_momentum_averages_and_adam_equal_dense_ones(algorithm, loss, penalty, lam, rng):
    X, y = sparse_problem(loss, 1001, 80, 3)
    given = {"algorithm": algorithm, "sample_weight": rng.integers(0, 3, 1001)}
    close(
        params(fit(loss, X, y, penalty, lam, **given)), params(fit(loss, X.toarray(), y, penalty, lam, **given)), 1e-9
    )


@pytest.mark.filterwarnings("ignore:.*ended above its start")
def test_a_step_that_cancels_the_coefficients_of_sparse_rows():
    X, y = sparse_problem("logistic", 300, 80, 3)
    algorithm = SGD(1, InversePower(2.0), average=True, **IN_ORDER)
    close(
        params(fit("logistic", X, y, "l2", 0.5, algorithm=algorithm)),
        recursion(algorithm, "logistic", X.toarray(), y, L2(), 0.5),
        1e-11,
    )


@pytest.mark.parametrize("penalty, lam", [(None, 0), ("l2", 1e-3), ("l1", 1e-3)])
@pytest.mark.parametrize("algorithm", [SGD(2, average=True), SGD(2, momentum=0.5), Adam(2), SVRG(2)], ids=repr)
def test_own_steps_on_sparse_rows(algorithm, penalty, lam):
    X, y = sparse_problem("squared", 4000, 80, 3)
    found = fit("squared", X, y, penalty, lam, algorithm=replace(algorithm, epochs=20))
    assert found.objective <= 1.005 * fit("squared", X, y, penalty, lam).objective


@pytest.mark.parametrize("algorithm", [SGD(7, 0.05, average=0.5), Adam(7, 0.02), SVRG(7, 0.05)], ids=repr)
def test_records_after_every_few_updates_change_no_iterate(algorithm):
    X, y = problem("logistic", 101, 3)
    states, algorithm = [], replace(algorithm, epochs=3, tol=0)
    recorded = fit("logistic", X, y, algorithm=replace(algorithm, every=4, callback=states.append))
    plain = fit("logistic", X, y, algorithm=algorithm)
    close(params(recorded), params(plain), 1e-13)
    # An epoch has 15 updates, so the last record comes after one.
    assert len(states) == 12 == len(recorded.history["objective"]) - 1
    close(recorded.passes, plain.passes)
    close(states[0].passes * 101, 28 * (3 if isinstance(algorithm, SVRG) else 1))


def test_draws_with_replacement_are_multinomial():
    # Row i moves only coefficient i, by one step each time that it is drawn.
    sgd = SGD(1, 1e-6, 1, shuffle="replace", tol=0)
    f = fit(
        "absolute", sparse.eye_array(20_000).tocsr(), np.ones(20_000), model=fr.Linear(intercept=False), algorithm=sgd
    )
    draws = np.rint(1e6 * f.coef).astype(int)
    assert draws.sum() == 20_000
    assert np.bincount(draws)[:4] / 20_000 == pytest.approx(np.exp(-1) / np.array([1, 1, 2, 6]), abs=0.012)


@pytest.mark.parametrize("algorithm", [ALGORITHMS[0], ALGORITHMS[3]])
def test_recursion_from_a_start(algorithm):
    X, y = problem("logistic", 101, 2)
    f = fit("logistic", X, y, algorithm=algorithm, start=fr.Linear().at([1, -2], 0.5))
    close(params(f), recursion(algorithm, "logistic", X, y, start=np.array([0.5, 1, -2])), 1e-11)


def test_schedules():
    assert [InversePower(6, 3, 0.5)(t) for t in (0, 1, 5)] == [6, 3, 1.5]
    assert [Exponential(8, 10)(t) for t in (0, 10, 30)] == [8, 4, 1]
    close([Cosine(2, 10)(t) for t in (0, 5, 10, 99)], [2, 1, 0, 0])


def test_each_epoch_takes_every_row_once_in_a_new_order():
    # Row i moves only coefficient i, by the step of its update, which so records when the row came.
    def turns(seed):
        states = []
        sgd = SGD(1, lambda t: 1e-6 * (t % 50 + 1), 2, seed=seed, tol=0, callback=states.append)
        fit("absolute", np.eye(50), np.ones(50), model=fr.Linear(intercept=False), algorithm=sgd)
        return [tuple(np.rint(1e6 * coef)) for coef in (states[0].coef, states[1].coef - states[0].coef)]

    orders = turns(0) + turns(1)
    assert all(sorted(order) == list(range(1, 51)) for order in orders)
    assert len(set(orders)) == 4 and turns(0) == orders[:2]


@pytest.mark.parametrize("algorithm", [SGD(epochs=10), Adam(epochs=10), SVRG(epochs=10), GD(max_iter=50)], ids=repr)
@pytest.mark.parametrize("loss, y_unit", [("squared", 1e-6), ("squared", 1e8), ("logistic", 1), ("poisson", 1e4)])
def test_own_steps_need_no_tuning_in_any_units(loss, y_unit, algorithm):
    X, y = problem(loss, 5000, 4, correlation=0.5)
    X, y = X * [1e-8, 1, 1e8, 3600] + [0, 100, 0, 1.7e9], y * y_unit
    assert fit(loss, X, y, algorithm=algorithm).objective <= 1.002 * fit(loss, X, y).objective


@pytest.mark.parametrize("budget", [10, 1000])
@pytest.mark.parametrize("step", [1.5, 1e3, 1e200])
@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_divergence_raises(loss, step, budget):
    X, y = problem(loss, 200, 5)
    for algorithm in GD(step, max_iter=budget), SGD(8, step, budget), SVRG(8, step, budget):
        with pytest.raises(fr.DivergenceError, match="smaller step"):
            fit(loss, 3 * X, y, algorithm=algorithm)


def test_a_run_that_ends_above_its_start_returns_its_iterate_and_warns():
    X, y = problem("squared", 200, 5)
    algorithm = GD(1.5, max_iter=3)
    with pytest.warns(fr.ConvergenceWarning, match="ended above its start"):
        f = fit("squared", 3 * X, y, algorithm=algorithm)
    close(params(f), recursion(algorithm, "squared", 3 * X, y), 1e-11)


def test_perceptron_of_li_hang_example_2_1():
    f = fit("perceptron", [[3, 3], [4, 3], [1, 1]], [1, 1, -1])
    assert f.status == "converged" and params(f).tolist() == [-3, 1, 1]


def test_perceptron_does_not_converge_on_overlapping_classes():
    with pytest.warns(fr.ConvergenceWarning):
        assert fit("perceptron", [0, 1, 2], [1, 0, 1]).status == "stopped"
