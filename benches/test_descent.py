"""Sweeps, streams and networks, beside compiled loops. Every contender runs the same recursion on the same rows."""

import fastrisk as fr
import numba
import numpy as np
import pytest
from fastrisk.algorithms import SGD, Adam
from sklearn.linear_model import SGDRegressor
from workloads import documents, population, short

LINE, SQUARED = fr.Linear(intercept=False), fr.ERM("squared")


@numba.njit(fastmath=True)
def one_pass(X, y, step, w):
    for i in range(len(y)):
        residual = -y[i]
        for j in range(len(w)):
            residual += X[i, j] * w[j]
        for j in range(len(w)):
            w[j] -= 2 * step * residual * X[i, j]
    return w


@numba.njit(parallel=True)
def each_step(X, y, steps):
    W = np.zeros((len(steps), X.shape[1]))
    for k in numba.prange(len(steps)):
        W[k] = one_pass(X, y, steps[k], np.zeros(X.shape[1]))
    return W


@pytest.mark.parametrize("contender", ["fastrisk", "numba"])
@pytest.mark.parametrize("count, n, d", [(1, 2_000_000, 15), (1, 100_000, 500), (40, 500_000, 30)])
def test_single_rows(race, rows, contender, count, n, d):
    (X, y), steps = population(d).sample(rows(n)).arrays(), np.geomspace(1e-2, 0.3, count) / d
    methods = [fr.Method(LINE, SQUARED, SGD(1, step, 1, shuffle=False, tol=0)) for step in steps]
    calls = {
        "fastrisk": lambda: np.array([fit.coef for fit in fr.fit_all(methods, X, y)]),
        "numba": lambda: each_step(X, y, steps),
    }
    what = "an epoch of single rows" if count == 1 else f"the same for {count} steps"
    name = f"gradient descent: {what}, {short(len(y))} x {d}, ours with its objectives"
    assert race(name, contender, calls[contender])[-1] == pytest.approx(one_pass(X, y, steps[-1], np.zeros(d)))


@pytest.mark.parametrize("contender", ["fastrisk", "scikit-learn"])
@pytest.mark.parametrize("average", [False, True])
def test_sparse_rows(race, rows, contender, average):
    X, y = documents(rows(200_000), 50_000)
    ours = fr.Method(LINE, fr.SRM("squared", "l2", 2e-5), SGD(1, 0.05, 5, average=average, tol=0))
    recursion = {"alpha": 1e-5, "learning_rate": "constant", "eta0": 0.1, "average": average}
    theirs = SGDRegressor(fit_intercept=False, max_iter=5, tol=None, random_state=0, **recursion)
    name = f"gradient descent: 5 epochs of sparse rows{', averaged' * average}, {short(len(y))} x 50k"
    race(name, contender, lambda: (ours if contender == "fastrisk" else theirs).fit(X, y))


@pytest.mark.parametrize("contender", ["fastrisk", "numba"])
def test_trajectories(race, rows, contender):
    P, n, steps, repeats = population(10), rows(200_000), np.geomspace(1e-3, 3e-2, 16), 10

    def loop():
        rng, excess = np.random.default_rng(0), []
        for _ in range(repeats):
            X = rng.standard_normal((n, 10))
            W = each_step(X, X @ P.truth.coef + rng.standard_normal(n), steps)
            excess.append(np.square(W - P.truth.coef).sum(axis=1))
        return excess

    def ours():
        return fr.studies.trajectory(LINE, SQUARED, fr.grid(SGD, batch_size=1, step=steps), P, [n], repeats)

    name = f"gradient descent: a trajectory of 16 steps and 10 seeds to {short(n)} x 10"
    race(name, contender, loop if contender == "numba" else ours)


def jax_epoch(X, y, units, batch):
    import jax

    jax.config.update("jax_enable_x64", True)
    rng, d = np.random.default_rng(0), X.shape[1]
    start = [rng.normal(0, d**-0.5, (d, units)), np.zeros(units), rng.normal(0, units**-0.5, units), np.zeros(())]

    def risk(params, X, y):
        weights, biases, output, intercept = params
        return ((jax.nn.relu(X @ weights + biases) @ output + intercept - y) ** 2).mean()

    def adam(value, mean, square, t):
        return value - 1e-3 * mean / (1 - 0.9**t) / ((square / (1 - 0.999**t)) ** 0.5 + 1e-8)

    def update(state, rows):
        params, means, squares, t = state
        gradient = jax.grad(risk)(params, *rows)
        means = jax.tree.map(lambda old, g: 0.9 * old + 0.1 * g, means, gradient)
        squares = jax.tree.map(lambda old, g: 0.999 * old + 0.001 * g * g, squares, gradient)
        return (jax.tree.map(lambda *each: adam(*each, t), params, means, squares), means, squares, t + 1), None

    zeros, batches = jax.tree.map(np.zeros_like, start), jax.device_put((X.reshape(-1, batch, d), y.reshape(-1, batch)))
    epoch = jax.jit(lambda batches: jax.lax.scan(update, (start, zeros, zeros, 1.0), batches)[0][0])
    return lambda: jax.block_until_ready(epoch(batches))


@pytest.mark.parametrize("contender", ["fastrisk", "jax"])
@pytest.mark.parametrize("units, batch", [(16, 32), (64, 128)])
def test_network(race, rows, contender, units, batch):
    X, y = population(30).sample(rows(512_000) // batch * batch).arrays()
    y = np.abs(y)
    ours = fr.Method(fr.Network(units), SQUARED, Adam(batch, 1e-3, 1, shuffle=False, tol=0))
    call = jax_epoch(X, y, units, batch) if contender == "jax" else lambda: ours.fit(X, y)
    race(f"network: an epoch of Adam, {units} units, batches of {batch}, {short(len(y))} x 30", contender, call)
