"""Single passes and epochs of SGD, beside NumPy."""

import fastrisk as fr
import numpy as np
import pytest
from scipy.special import expit
from workloads import RISKS, independent, numpy_gradient, short

SIZES = [10**3, 10**4, 10**5, 10**6, 10**7, pytest.param(10**8, marks=pytest.mark.huge)]
SHAPES = [
    *((10**k, 10, "f64 C") for k in range(3, 8)),
    pytest.param(10**8, 10, "f64 C", marks=pytest.mark.huge),
    *((n, d, "f64 C") for n, d in [(10**7, 1), (10**7, 3), (10**6, 30), (1000, 100), (10**6, 100), (10**5, 1000)]),
    *((n, d, storage) for n, d in [(10**7, 10), (10**6, 100)] for storage in ["f64 F", "f32 C", "f32 F"]),
    *((10**6, 100, storage) for storage in ["f64 CSR", "f64 CSC"]),
]
contenders = pytest.mark.parametrize("contender", ["numpy", "fastrisk"])


@contenders
@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("n", SIZES)
def test_mean_loss(n, loss, contender, race, rows):
    X, y, _ = independent(rows(n), 1)
    z = X[:, 0]
    calls = {"numpy": lambda: RISKS[loss](y, z), "fastrisk": lambda: fr.mean_loss(loss, y, score=z).value}
    value = race(f"mean loss: {loss}, {short(len(y))}", contender, calls[contender])
    assert value == pytest.approx(RISKS[loss](y, z), rel=1e-12)


@contenders
@pytest.mark.parametrize("n, d, storage", SHAPES)
def test_gradient(n, d, storage, contender, race, rows):
    X, y, coef = independent(rows(n), d, storage)
    calls = {
        "numpy": lambda: numpy_gradient(coef, X, y),
        "fastrisk": lambda: fr.risk_gradient("logistic", fr.Linear().at(coef), X, y),
    }
    result = race(f"logistic risk and gradient: {short(len(y))} x {d}, {storage}", contender, calls[contender])
    value, gradient = numpy_gradient(coef, X, y)
    tol = 1e-4 if X.dtype == np.float32 else 1e-12  # NumPy also sums in float32
    assert result[0] == pytest.approx(value, abs=tol) and result[1] == pytest.approx(gradient, abs=tol)


def fused_loop():
    """What an expert would write with numba: one read of X, on all cores."""
    import numba

    @numba.njit(parallel=True, fastmath=True)
    def gradient(coef, X, y):
        (n, d), parts = X.shape, numba.get_num_threads()
        values, slopes = np.zeros(parts), np.zeros((parts, d))
        for part in numba.prange(parts):
            value, slope = 0.0, np.zeros(d)
            for i in range(n * part // parts, n * (part + 1) // parts):
                z = 0.0
                for j in range(d):
                    z += X[i, j] * coef[j]
                odds = np.exp(-abs(z))
                value += max(z, 0.0) + np.log1p(odds) - y[i] * z
                residual = (1.0 if z > 0 else odds) / (1 + odds) - y[i]
                for j in range(d):
                    slope[j] += residual * X[i, j]
            values[part], slopes[part] = value, slope
        return values.sum() / n, slopes.sum(axis=0) / n

    return gradient


def jitted(coef, X, y):
    """JAX in float64, with its arrays already in place."""
    import jax

    jax.config.update("jax_enable_x64", True)
    gradient = jax.jit(jax.value_and_grad(lambda w, X, y: (jax.numpy.logaddexp(0, z := X @ w) - y * z).mean()))
    arrays = [jax.device_put(array) for array in (coef, X, y)]
    return lambda: jax.block_until_ready(gradient(*arrays))


@pytest.mark.parametrize("contender", ["numba", "jax", "fastrisk"])
@pytest.mark.parametrize("n, d", [(10**7, 10), (10**6, 100)])
def test_gradient_beside_a_fused_loop(n, d, contender, race, rows):
    (X, y, coef), loop = independent(rows(n), d), fused_loop()
    calls = {
        "numba": lambda: loop(coef, X, y),
        "fastrisk": lambda: fr.risk_gradient("logistic", fr.Linear().at(coef), X, y),
    }
    if contender == "jax":
        calls["jax"] = jitted(coef, X, y)
    result = race(f"beside compilers: logistic gradient, {short(len(y))} x {d}", contender, calls[contender])
    assert np.asarray(result[1]) == pytest.approx(numpy_gradient(coef, X, y)[1], abs=1e-11)


@contenders
@pytest.mark.parametrize("d, batch", [(10, 32), (100, 32), (100, 1024)])
def test_epochs(d, batch, contender, race, rows, step=0.02, epochs=3):
    X, y, truth = independent(rows(10**6), d)

    def numpy():
        rng, coef = np.random.default_rng(0), np.zeros(d)
        for _ in range(epochs):
            order = rng.permutation(len(y))
            for first in range(0, len(y), batch):
                picked = order[first : first + batch]
                block = X[picked]
                coef -= step / len(picked) * ((expit(block @ coef) - y[picked]) @ block)
        return coef

    def fastrisk():
        sgd = fr.algorithms.SGD(batch, step, epochs, tol=0)
        return fr.Method(fr.Linear(intercept=False), fr.ERM("logistic"), sgd).fit(X, y).coef

    name = f"{epochs} shuffled epochs: {short(len(y))} x {d}, batches of {batch}"
    coef = race(name, contender, {"numpy": numpy, "fastrisk": fastrisk}[contender])
    if contender == "fastrisk":
        assert RISKS["logistic"](y, X @ coef) == pytest.approx(RISKS["logistic"](y, X @ numpy()), rel=5e-3)
    assert coef @ truth > 0
