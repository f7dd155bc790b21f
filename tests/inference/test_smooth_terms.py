"""The printed summary of an additive fit, and the clusters that the test of a spline needs."""

import dask.dataframe as dd
import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from fastrisk.terms import Factor, Interaction, Spline
from pytest import approx
from support import fit

TERMS = [Spline("x", 4), Spline("z", 4), "shop"]


@pytest.fixture
def panel(rng):
    firm = np.arange(120).repeat(5)
    X = pd.DataFrame({"x": rng.random(600), "z": rng.random(600), "shop": rng.choice(["a", "b"], 600), "firm": firm})
    return X, np.sin(6 * X.x) + rng.standard_normal(120)[firm] + rng.standard_normal(600)


def printed(summary):
    """The cells of each line, by its first word."""
    return {words[0]: words[1:] for line in repr(summary).splitlines() if (words := line.split())}


def test_an_unpenalised_spline_is_printed_with_the_f_test_of_nested_models(panel):
    X, y = panel
    summary = fit("squared", X, y, model=fr.Additive([Spline("x", [0.3, 0.6]), "shop"])).summary(X, y)
    whole, without = (smf.ols(f"y ~ shop{more}", X.assign(y=y)).fit() for more in ("+ bs(x, knots=[0.3, 0.6])", ""))
    statistic, p, df = whole.compare_f_test(without)
    assert list(map(float, printed(summary)["x"])) == approx([5, 5, statistic, df, p], rel=5e-3, abs=0)
    assert "shop[b]" in printed(summary) and "x[B1]" not in repr(summary) and "x[B1]" in summary.table()["term"]


@pytest.mark.parametrize("loss", ["squared", "softmax"])
def test_each_smooth_term_has_its_edf_and_its_test(panel, loss):
    X, y = panel
    y = y if loss == "squared" else np.digitize(y, [-1, 1])
    model = fr.Additive(["shop", Interaction(Spline("x", 4), "shop"), Spline("z", 4)])
    f = fit(loss, X, y, "roughness", 1e-5, model=model)
    summary = f.summary(X, y)
    for term, edf in [("x*shop", f.edf["x*shop[a]"] + f.edf["x*shop[b]"]), ("z", f.edf["z"])]:
        assert list(map(float, printed(summary)[term][1:])) == approx([edf, *summary.test(term)], rel=5e-3, abs=0)
    assert "[S" not in repr(summary) + summary._repr_html_()


@pytest.mark.parametrize(
    ("penalty", "lam", "groups", "reason"),
    [
        ("roughness", 1e-5, "shop", "10 clusters for each"),
        ("l2", 0.0, "shop", "not positive definite"),
        ("l2", 0.1, None, "other than roughness"),
        ("l1", 0.01, None, "selects and shrinks"),
    ],
)
def test_a_refused_test_is_explained_once(panel, penalty, lam, groups, reason):
    summary = fit("squared", *panel, penalty, lam, model=fr.Additive(TERMS)).summary(*panel, groups=groups)
    assert repr(summary).count(reason) == summary._repr_html_().count(reason) == 1
    assert "p" not in printed(summary)["smooth"] and {"x", "z"} <= set(printed(summary))


def test_printing_leaves_a_costly_test_to_the_user(panel, monkeypatch):
    monkeypatch.setattr("fastrisk._inference.summary.MOST_PRINTING_WORK", 20_000)
    model = fr.Additive([Spline("x", 1), Spline("z", 25)])
    summary = fit("squared", *panel, "roughness", 1e-5, model=model).summary(*panel)
    assert len(printed(summary)["x"]) == 5 and "No test of 'z'" in repr(summary) and summary.test("z").p > 0


def test_names_stay_text_in_html(panel):
    X, y = panel[0].rename(columns={"x": "<b>", "shop": "<i>"}), panel[1]
    page = fit("squared", X, y, "l2", 0.1, model=fr.Additive([Spline("<b>", 4), "<i>"])).summary(X, y)._repr_html_()
    assert "<b>" not in page and "<i>" not in page and "<td>&lt;b&gt;</td>" in page and page.count("<table>") == 2


@pytest.mark.parametrize("form", ["frame", "array", "dask"])
def test_effects_nested_in_the_clusters_need_no_more_clusters(panel, form):
    X, y = panel
    peer = smf.ols("y ~ x + C(firm)", X.assign(y=y)).fit(cov_type="cluster", cov_kwds={"groups": X.firm}, use_t=True)
    x, firm, groups = "x", "firm", "firm"
    if form == "array":
        x, firm, groups, X = 0, 1, X.firm, X[["x", "firm"]].to_numpy()
    # So large a penalty leaves a line.
    f = fit("squared", X, y, "roughness", 1e6, model=fr.Additive([Spline(x, 4), Factor(firm)]))
    if form == "dask":
        X, y = (dd.from_pandas(part, npartitions=7) for part in (X, y))
    summary = f.summary(X, y, groups=groups)
    assert summary.test(x) == approx((peer.tvalues["x"] ** 2, 1, peer.pvalues["x"]), rel=1e-4)
    assert "within one cluster" in summary.note
    for term in (firm, [x, firm], "intercept"):
        with pytest.raises(ValueError, match="10 clusters for each"):
            summary.test(term)


def test_a_level_in_two_clusters_is_not_nested_unless_that_row_has_no_weight(panel):
    X, y = panel
    groups, weights = np.append(1, X.firm[1:]), np.append(0.0, np.ones(599))
    method = fr.Method(fr.Additive([Spline("x", 4), Factor("firm")]), fr.SRM("squared", "roughness", lam=1e-4))
    with pytest.raises(ValueError, match="10 clusters for each"):
        method.fit(X, y).summary(X, y, groups=groups).test("x")
    f = method.fit(X, y, sample_weight=weights, offset=X.z)
    assert f.summary(X, y, groups=groups, sample_weight=weights, offset=X.z).test("x").p < 1e-6


@pytest.mark.filterwarnings("ignore::fastrisk.ConvergenceWarning")
@pytest.mark.parametrize(("loss", "rows"), [("squared", 1), ("poisson", 3)])
def test_clusters_that_their_own_effect_fits_exactly_do_not_count(loss, rows, rng):
    firm = np.r_[np.repeat(np.arange(4), 40), np.repeat(4 + np.arange(200), rows)]
    X, y = pd.DataFrame({"firm": firm, "x": rng.random(len(firm))}), rng.poisson(5, len(firm)) * (firm < 4)
    method = fr.Method(fr.Additive([Factor("firm"), Spline("x", 5)]), fr.SRM(loss, "roughness", lam=1e-3))
    with pytest.raises(ValueError, match="there are 4 that count"):
        method.fit(X, y).summary(X, y, groups=firm).test("x")


@pytest.mark.filterwarnings("ignore::fastrisk.ConvergenceWarning")
def test_a_spline_that_separates_the_classes_has_no_test(rng):
    x = rng.random(3000)
    fit = fr.Method(fr.Additive([Spline(0, 5)]), fr.SRM("logistic", "roughness", lam=1e-3)).fit(x, x > 0.5)
    with pytest.raises(ValueError, match="only the penalty informs"):
        fit.summary(x, x > 0.5).test(0)
