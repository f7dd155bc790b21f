"""The roughness penalty and REML, against dense linear algebra on SciPy's B-splines."""

import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
from fastrisk.penalties import Roughness
from fastrisk.terms import Factor, Interaction, Spline
from pytest import approx
from scipy import linalg, optimize
from scipy.interpolate import BSpline
from support import close, fit, targets

KNOTS = {"x": np.linspace(0.1, 0.9, 9), "z": np.array([20.0, 30, 50, 80])}
MODEL = fr.Additive([Spline("x", KNOTS["x"]), "g", Spline("z", KNOTS["z"]), "t"])
REML = fr.SRM("squared", "roughness", "reml")


def table(loss="squared", n=400):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.random(n), "z": 100 * rng.random(n), "g": rng.choice(list("ab"), n)})
    X["t"] = 1e3 + rng.standard_normal(n)
    return X, targets(rng, loss, (2 * np.sin(7 * X.x) + (X.z / 40 - 1) ** 2 + (X.g == "b")).to_numpy())


def spline(x, knots):
    """B-splines less the first, and a root of the matrix of their ∫ f″·g″ by Simpson's rule, which is exact."""
    breaks = np.array([x.min(), *knots, x.max()])
    curves = BSpline(np.pad(breaks, 3, mode="edge"), np.eye(len(breaks) + 2)[:, 1:], 3)
    nodes = [(breaks[:-1], 1), ((breaks[:-1] + breaks[1:]) / 2, 4), (breaks[1:], 1)]
    return curves(x), np.vstack([curves(at, 2) * np.sqrt(np.diff(breaks) * w / 6)[:, None] for at, w in nodes])


def dense(X):
    """The design of MODEL, with the splines first, and the matrix of each one's roughness."""
    (first, a), (second, b) = (spline(X[name], KNOTS[name]) for name in "xz")
    design = np.column_stack([first, second, X.g == "b", X.t - 1e3, np.ones(len(X))])
    return design, [linalg.block_diag(i * a.T @ a, (1 - i) * b.T @ b, np.zeros((3, 3))) for i in (1, 0)]


@pytest.mark.parametrize("algorithm", ["auto", "newton", "lbfgs"])
def test_a_given_lam_solves_the_penalised_normal_equations(algorithm):
    X, y = table()
    (design, (a, b)), weight = dense(X), X.x.to_numpy() + 0.1
    f = fit("squared", X, y, Roughness({"z": 1e5}), 1e-4, model=MODEL, algorithm=algorithm, sample_weight=weight)
    weighted = 2 * design.T * weight / weight.sum()
    inverse = np.linalg.inv(weighted @ design + 1e-4 * a + 10 * b)
    close(f.predict(X), design @ inverse @ weighted @ y, 1e-9 if algorithm != "lbfgs" else 1e-4)
    edf = np.diag(inverse @ weighted @ design)
    assert f.edf == approx({"x": edf[:12].sum(), "z": edf[12:19].sum()}) and f.lams == approx({"x": 1e-4, "z": 10})
    assert fr.structural_risk(f.method.strategy, f, X, y, sample_weight=weight) == approx(f.objective, rel=1e-12)


def test_roughness_is_exact_on_knots_of_very_unequal_spacing():
    x = np.geomspace(1e-4, 1e5, 400)
    f = fit("squared", x, x**2, "roughness", 0, model=fr.Additive([Spline(0)]))
    penalty = fr.structural_risk(fr.SRM("squared", "roughness", 1), f, x, f.predict(x))
    assert penalty == approx(0.5 * 4 * np.ptp(x), rel=1e-4)


@pytest.mark.parametrize("loss", ["squared", "poisson", "logistic"])
def test_reml_minimises_the_restricted_likelihood_of_its_working_model(loss):
    X, y = table(loss)
    (design, matrices), n = dense(X), len(y)
    f = fit(loss, X, y, "roughness", "reml", model=MODEL)
    z = f.decision(X)
    mean = {"squared": z, "poisson": np.exp(z), "logistic": 1 / (1 + np.exp(-z))}[loss]
    weight = {"squared": np.ones(n), "poisson": mean, "logistic": mean * (1 - mean)}[loss]
    working, hessian = z + (y - mean) / weight, design.T * weight @ design

    def criterion(logs):
        penalty = sum(np.exp(log) * matrix for log, matrix in zip(logs, matrices, strict=True))
        coef = np.linalg.solve(hessian + penalty, design.T @ (weight * working))
        deviance = weight @ (working - design @ coef) ** 2 + coef @ penalty @ coef
        of_fit = (n - 5) * np.log(deviance) if loss == "squared" else deviance
        return of_fit + np.linalg.slogdet(hessian + penalty)[1] - logs @ [11, 6]

    found = np.log(np.array(list(f.lams.values())) * n / (2 if loss == "squared" else 1))
    assert found == approx(optimize.minimize(criterion, found + 1, method="Nelder-Mead").x, abs=0.02)
    assert (f.status, f.solver[0]) == ("converged", "reml")
    again = fit(loss, X, y, Roughness(f.lams), 1, model=MODEL)
    assert again.objective == approx(f.objective, rel=1e-9) and again.edf == approx(f.edf, abs=0.01)
    close(f.summary(X, y).stderr, again.summary(X, y).stderr, 1e-4)


def skewed(seed, n=1000):
    """A column, and a wave in its ranks that is fine enough to pass for noise."""
    rng = np.random.default_rng(seed)
    x = rng.lognormal(size=n)
    rank = x.argsort().argsort() / n
    return x, 2 * rank**2 + 0.3 * np.sin(45 * rank) + rng.standard_normal(n) / 2


@pytest.mark.parametrize("seed", range(6))
def test_reml_finds_the_best_of_several_minima(seed):
    x, y = skewed(seed)
    knots, n = np.quantile(x, np.linspace(0, 1, 22)[1:-1]), len(x)
    curves, root = spline(x, knots)
    curves, centred = curves - curves.mean(axis=0), y - y.mean()

    def criterion(lam):
        penalised, moments = curves.T @ curves + n * lam / 2 * root.T @ root, curves.T @ centred
        deviance = centred @ centred - moments @ np.linalg.solve(penalised, moments)
        return (n - 2) * np.log(deviance) + np.linalg.slogdet(penalised)[1] - 22 * np.log(lam)

    f = fr.Method(fr.Additive([Spline(0, knots)]), REML).fit(x, y)
    assert criterion(f.lams[0]) < min(map(criterion, np.geomspace(1e-10, 10, 100))) + 0.01


def test_reml_does_not_depend_on_units():
    X, y = table()
    method, other = fr.Method(fr.Additive([Spline("x"), Spline("z")]), REML), X.assign(x=1e9 + 1e6 * X.x, z=X.z / 1e9)
    first, second = method.fit(X, y), method.fit(other, 1e6 * y, sample_weight=np.full(len(y), 1e-3))
    close(second.predict(other), 1e6 * first.predict(X), 1e-5)
    assert second.lams["x"] == approx(1e18 * first.lams["x"], rel=1e-3)


def test_exposure_as_weights_equals_exposure_as_an_offset():
    X, counts = table("poisson")
    method, years = fr.Method(MODEL, fr.SRM("poisson", "roughness", "reml")), 1 + X.x.to_numpy()
    rates = method.fit(X, counts / years, sample_weight=years)
    close(rates.predict(X), method.fit(X, counts, offset=np.log(years)).predict(X, offset=0), 1e-3)


@pytest.mark.parametrize(
    ("family", "loss"), [("gaussian", "squared"), (fr.families.Gaussian(1.3), None), ("gamma", "gamma")]
)
def test_a_family_has_lams_in_the_units_of_its_log_loss(family, loss):
    X, y = table(loss or "squared")
    f = fit("log", X, y, "roughness", "reml", model=fr.Conditional(MODEL, family))
    again = fit("log", X, y, Roughness(f.lams), 1, model=fr.Conditional(MODEL, f.family))
    assert again.objective == approx(f.objective, rel=1e-8)
    if loss:
        close(f.predict(X), fit(loss, X, y, "roughness", "reml", model=MODEL).predict(X), 1e-6)


@pytest.mark.parametrize(
    ("family", "draw"),
    [
        (fr.families.NegativeBinomial(), lambda rng, z: rng.negative_binomial(2, 2 / (2 + np.exp(z + 1)))),
        (fr.families.StudentT(3), lambda rng, z: z + 2 * rng.standard_t(3, len(z))),
        (fr.families.Bernoulli("probit"), lambda rng, z: z + rng.standard_normal(len(z)) > 0),
    ],
)
def test_reml_beside_an_estimated_shape_and_under_another_link(family, draw):
    rng = np.random.default_rng(0)
    X = rng.random((5000, 2))
    score = np.sin(7 * X[:, 0]) + X[:, 1] - 0.5
    y, model = draw(rng, score), fr.Additive([Spline(0), Spline(1)])
    f = fit("log", X, y, "roughness", "reml", model=fr.Conditional(model, family))
    assert np.std(f.decision(X) - score) < 0.12 and f.edf[0] > 5 and f.edf[1] < 3
    assert getattr(f.family, "shape", getattr(f.family, "scale", 2)) == approx(2, rel=0.1)
    assert fit("log", X, y, "roughness", "reml", model=fr.Conditional(model, f.family)).edf == approx(f.edf, abs=0.02)


def test_softmax_of_two_classes_is_logistic():
    X, y = table("logistic")
    first, second = (fit(loss, X, y, "roughness", "reml", model=MODEL) for loss in ("softmax", "logistic"))
    close(first.predict_proba(X), second.predict_proba(X), 1e-3)
    assert first.edf == approx(second.edf, abs=0.02)
    # Each class has half of the log-odds.
    close(2 * band(first.plot_terms()[0], 1)[2], band(second.plot_terms()[0])[2], 1e-2)


def test_each_level_gets_its_own_smoothness():
    X, _ = table(n=2000)
    y = np.where(X.g == "a", np.sin(12 * X.x), X.x) + np.random.default_rng(1).standard_normal(2000) / 5
    f = fr.Method(fr.Additive(["g", Interaction(Spline("x"), "g")]), REML).fit(X, y)
    assert f.edf["x*g[a]"] > 10 and f.edf["x*g[b]"] < 3 and f.lams.keys() == f.edf.keys()


def test_a_surface_has_a_lam_for_each_direction():
    X, _ = table(n=2000)
    truth = np.sin(8 * X.x) * X.z / 50
    y = truth + np.random.default_rng(1).standard_normal(2000) / 5
    f = fr.Method(fr.Additive([Interaction(Spline("x", 6), Spline("z", 6))]), REML).fit(X, y)
    assert np.std(f.predict(X) - truth) < 0.03 and list(f.lams) == ["x*z along x", "x*z along z"]
    assert f.edf["x*z"] < 30 and f.plot_terms()[0].get_ylabel() == "z"


def test_an_eliminated_factor_gives_the_fit_of_its_indicators():
    rng = np.random.default_rng(0)
    x, level, side = rng.random(3000), np.arange(3000) % 300, rng.integers(3, size=3000)
    y = np.sin(7 * x) + rng.standard_normal(300)[level] + rng.standard_normal(3000)
    X = np.column_stack([x, level, side, np.eye(300)[level]])
    plain = fr.Method(fr.Additive([Spline(0), Factor(2), *range(4, 303)]), REML).fit(X, y)
    eliminated = fr.Method(fr.Additive([Spline(0), Factor(2), Factor(1)]), REML).fit(X, y)
    close(eliminated.predict(X), plain.predict(X), 1e-6)
    variances = np.concatenate(plain._smoothness.covariances[2:])
    close(eliminated._smoothness.covariances[2], variances, 1e-5)


def test_awkward_data_still_gets_its_smoothness():
    X, y = table("poisson")
    method = fr.Method(fr.Additive(["x", Spline("x"), "g"]), fr.SRM("poisson", "roughness", "reml"))
    expected = fr.Method(fr.Additive([Spline("x"), "g"]), method.strategy).fit(X, y)
    close(method.fit(X, y).predict(X), expected.predict(X), 1e-3)
    with pytest.warns(fr.ConvergenceWarning, match=r"g\[c\]"):
        assert method.fit(X.assign(g=X.g.where(y + X.x > 0.1, "c")), y).edf["x"] > 4
    for exact in (0 * X.x, 3 * X.x, X.x**3):
        close(fr.Method(fr.Additive([Spline("x")]), REML).fit(X, exact).predict(X), exact.to_numpy(), 1e-6)


def test_select_chooses_lam_for_a_loss_that_is_no_likelihood():
    X, _ = table()
    y = np.sin(7 * X.x) + np.random.default_rng(1).laplace(size=len(X)) / 4
    method = fr.Method(fr.Additive([Spline("x")]), fr.SRM(fr.losses.Quantile(0.5), "roughness"))
    best = fr.select(method, X, y, lams=12, folds=3).best
    assert np.std(best.predict(X) - np.sin(7 * X.x)) < 0.08 and best.lams == {"x": best.method.strategy.lam}
    assert best.edf is None and not best.plot_terms()[0].collections


def test_leave_one_out_chooses_the_smoothness_again_for_each_row():
    (X, y), method = table(n=20), fr.Method(fr.Additive([Spline("x", 4)]), REML)
    left_out = [method.fit(X.drop(row), np.delete(y, row)).predict(X.loc[[row]])[0] for row in X.index]
    assert fr.cross_validate(method, X, y, folds="loo").value == approx(np.mean((y - left_out) ** 2), rel=1e-6)


def test_fit_all_gives_each_penalty_its_own_features():
    (X, y), steps = table(), fr.algorithms.GD(1e-3, max_iter=3)
    strategies = fr.ERM("squared"), fr.SRM("squared", "roughness", 1e-7), REML
    methods, x = [fr.Method(fr.Additive([Spline(0, 4)]), own, steps) for own in strategies], X.x.to_numpy()
    for method, found in zip(methods, fr.fit_all(methods, x, y), strict=True):
        close(found.predict(x), method.fit(x, y).predict(x), 1e-9)


def test_equal_bits_on_any_number_of_threads():
    X, y = table("poisson", 40_000)
    threads, found = fr.get_threads(), []
    for count in (1, 3):
        fr.set_threads(count)
        found.append(fit("poisson", X, y, "roughness", "reml", model=MODEL).coef)
    fr.set_threads(threads)
    assert np.array_equal(*found)


def band(ax, curve=0):
    """A curve's points, its values, and the half-widths of its band."""
    x, effect = ax.lines[curve].get_data()
    vertices = ax.collections[curve].get_paths()[0].vertices
    return x, effect, np.array([np.ptp(vertices[vertices[:, 0] == at, 1]) / 2 for at in x])


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pytest.importorskip("matplotlib.pyplot").close("all")


@pytest.mark.parametrize("lam", [0, 1e-4])
def test_bands_are_those_of_the_posterior_of_the_centred_curve(lam):
    X, y = table()
    (design, matrices), n = dense(X), len(y)
    f = fit("squared", X, y, "roughness" if lam else None, lam, model=MODEL)
    inverse = np.linalg.inv(design.T @ design + n * lam / 2 * sum(matrices))
    variance = n * f.empirical_risk / (n - np.trace(inverse @ design.T @ design))
    axes = f.plot_terms(level=0.9)
    x, effect, widths = band(axes[0])
    centred = spline(x, KNOTS["x"])[0] - design[:, :12].mean(axis=0)
    close(effect, centred @ (inverse @ design.T @ y)[:12], 1e-6)
    close(widths, 1.644854 * np.sqrt(variance * (centred @ inverse[:12, :12] * centred).sum(axis=1)), 1e-5)
    assert np.ptp(axes[1].collections[0].get_segments()[1][:, 1]) / 2 == approx(
        1.644854 * np.sqrt(variance * inverse[19, 19]), rel=1e-5
    )


def test_an_outlier_leaves_the_band_and_an_aliased_term_removes_it():
    rng = np.random.default_rng(0)
    x = np.append(60, rng.random(499))
    y = np.sin(40 * x) + rng.standard_normal(500) / 4
    knots = np.linspace(0, 1, 22)[1:-1]
    f = fr.Method(fr.Additive([Spline(0, knots)]), REML).fit(x, y)
    at, _, widths = band(f.plot_terms()[0])
    _, low, high = f.summary(x, y).predict(at)
    assert widths[1:-1] == approx((high - low)[1:-1] / 2, rel=0.05)
    assert not fr.Method(fr.Additive([Spline(0), 0]), REML).fit(x[1:], y[1:]).plot_terms()[0].collections


def test_knots_outside_the_data_need_no_distinct_values():
    x = np.arange(6.0)
    f = fit("squared", x, x**3, model=fr.Additive([Spline(0, [-2, -1, 2.5, 8, 9])]))
    assert len(f.coef) == 4 and f.predict([1.5]) == approx(1.5**3)


def test_a_lam_that_is_another_word_is_told_of_reml():
    with pytest.raises(TypeError, match="or 'reml', not 'REML'"):
        fr.SRM("squared", "roughness", "REML")


def test_level_names_stay_text():
    X, y = table()
    X = X.assign(g=X.g.map({"a": r"$\bad{$", "b": "_b"}))
    axes = fr.Method(fr.Additive(["g", Interaction(Spline("x"), "g")]), REML).fit(X, y).plot_terms()
    axes[0].figure.canvas.draw()
    assert len(axes[1].get_legend().get_texts()) == 2


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: fr.Method(MODEL, fr.SRM("absolute", "roughness", "reml")), "select"),
        (lambda: fr.Method(MODEL, fr.SRM(fr.losses.Huber(1), "roughness", "reml")), "select"),
        (lambda: fr.Method(fr.Linear(), REML), "Additive"),
        (lambda: fr.select(fr.Method(MODEL, REML), *table()), "none to vary"),
        (lambda: fr.path(fr.Method(MODEL, REML), *table()), "none to vary"),
        (lambda: fr.SRM("squared", "l2", "reml"), "roughness"),
        (lambda: fr.SRM("squared", "roughness", 1, standardize=True), "standardize"),
        (lambda: fr.Method(fr.Additive([Spline("x"), "t"], lower={"t": 0}), REML), "bounds"),
        (lambda: fit("squared", *table(), "roughness", 1, model=fr.Additive([Spline("x")], lower=0)), "bounds"),
        (lambda: fr.Method(fr.Additive([Spline("x", degree=1)]), REML).fit(*table()), "degree=2"),
        (lambda: fit("squared", *table(), Roughness({"t": 1}), 1, model=MODEL), "'t', but the splines are 'x', 'z'"),
        (lambda: fr.Method(fr.Additive([Interaction(Spline("x"), Factor("z"))]), REML).fit(*table()), "fewer knots"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ValueError, match=message):
        build()
