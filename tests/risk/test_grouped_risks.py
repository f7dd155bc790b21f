"""Clustered standard errors of risks, and risks by subgroup."""

import dask.array as da
import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx
from support import fit

F, G = fr.Linear().at([1.0]), fr.Linear().at([0.5], 0.1)


def described(risk):
    return risk.value, risk.n, risk.stderr, *risk.interval()


@pytest.fixture
def rows(rng):
    table = pd.DataFrame({"x": rng.standard_normal(3000), "firm": rng.integers(0, 40, 3000)})
    table["year"], table["side"] = rng.integers(0, 25, 3000), rng.choice(["east", "west"], 3000)
    table["y"] = table.x + rng.standard_normal(40)[table.firm] + rng.standard_normal(25)[table.year]
    return table.assign(w=rng.random(3000) * (rng.random(3000) > 0.1))


@pytest.mark.parametrize("groups", [["firm"], ["firm", "year"]])
def test_a_clustered_error_is_that_of_a_regression_on_a_constant(groups, rows):
    live, data = rows[rows.w > 0], {"groups": rows[groups], "sample_weight": rows.w}
    ours, theirs = (live.y - live.x) ** 2, (live.y - G.predict(live.x)) ** 2
    found = [
        (fr.empirical_risk("squared", F, rows.x, rows.y, **data), ours),
        (fr.mean_loss("squared", rows.y, rows.x, **data), ours),
        (fr.compare("squared", F, G, rows.x, rows.y, **data), ours - theirs),
    ]
    for risk, values in found:
        model = sm.WLS(values.to_numpy(), np.ones(len(live)), live.w)
        peer = model.fit(cov_type="cluster", cov_kwds={"groups": live[groups].to_numpy().squeeze()})
        assert (risk.value, risk.n, risk.stderr) == approx((peer.params[0], len(live), peer.bse[0]))


@pytest.mark.parametrize("loss", ["logistic", "zero_one"])
def test_copies_in_a_cluster_add_nothing(loss, rows):
    x, y = rows.x[:50].to_numpy(), rows.y[:50].to_numpy() > 0
    once, person = fr.empirical_risk(loss, F, x, y), np.arange(50).repeat(7)
    assert described(fr.empirical_risk(loss, F, x, y, groups=np.arange(50))) == approx(described(once))
    copied = fr.empirical_risk(loss, F, x[person], y[person], groups=person)
    assert copied.stderr == approx(once.stderr) and copied.interval() == approx(once.interval(), rel=0.03)


def test_no_errors_in_few_clusters_prove_little():
    risk = fr.mean_loss("zero_one", [1] * 1000, [1] * 1000, groups=np.arange(1000) % 10)
    assert risk.interval() == approx(fr.mean_loss("zero_one", [1] * 10, [1] * 10).interval())


@pytest.mark.parametrize("weights", ["none", "plain", "counts"])
@pytest.mark.parametrize("clustered", [False, True])
def test_a_subgroup_has_the_risk_of_its_rows_alone(weights, clustered, rows):
    def risk(part, **more):
        weight = {"none": None, "plain": part.w, "counts": fr.Counts((3 * part.w).round())}[weights]
        groups = part.firm if clustered else None
        return fr.empirical_risk("absolute", F, part.x, part.y + 1e6, sample_weight=weight, groups=groups, **more)

    found = risk(rows, by=rows.side)
    assert list(found) == ["east", "west"]
    for side, part in rows.groupby("side"):
        assert described(found[side]) == approx(described(risk(part))) and found[side].stderr > 0


def test_every_form_of_output_has_subgroups(rows):
    y, by, p = np.where(rows.y > 0, "up", "down"), rows.x.to_numpy() > 1, 1 / (1 + np.exp(-rows.x.to_numpy()))
    forms = [
        ("zero_one", {"prediction": np.where(p > 0.5, "up", "down")}, {}),
        ("zero_one", {"proba": p}, {"classes": ["down", "up"]}),
        ("log", {"proba": np.c_[p, 1 - p]}, {"classes": ["up", "down"]}),
    ]
    for loss, outputs, names in forms:
        want = fr.mean_loss(loss, y[by], **{form: values[by] for form, values in outputs.items()}, **names)
        lazy = {form: da.from_array(values, 1000) for form, values in outputs.items()}
        for given in outputs, lazy:
            assert described(fr.mean_loss(loss, y, by=by, **given, **names)[True]) == approx(described(want))


def test_partitions_name_their_groups_by_column(rows, tmp_path):
    for part in range(3):
        rows[1000 * part : 1000 * part + 1000].to_parquet(tmp_path / f"{part}.parquet", index=False)
    f, g = fit("squared", rows[["x"]], rows.y), fit("squared", rows[["x", "side"]], rows.y)

    def risks(*data, **weights):
        [by_side] = fr.empirical_risk("squared", [f], *data, by="side", groups="firm", **weights)
        two_way = fr.empirical_risk("squared", f, *data, groups=["firm", "year"], **weights)
        paired = fr.compare("squared", f, g, *data, groups="year", **weights)
        return np.array([described(risk) for risk in (*by_side.values(), two_way, paired)])

    assert risks(fr.scan_parquet(tmp_path, "y", sample_weight="w")) == approx(risks(rows, rows.y, sample_weight=rows.w))


def test_bad_groups_are_refused(rows):
    for arguments, message in [
        ({"groups": np.zeros(3000)}, "only one cluster"),
        ({"by": rows.side[:5]}, "3000 rows, but by has 5"),
        ({"by": rows.side, "groups": [rows.firm, rows.year]}, "groups must be one column"),
    ]:
        with pytest.raises(ValueError, match=message):
            fr.mean_loss("squared", rows.y, rows.x, **arguments)


def test_subgroups_are_one_column():
    X, y = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1]}), [1, 2, 3, 5]
    f = fit("squared", X, y)
    assert fr.empirical_risk("squared", f, X, y, by=["a"]) == fr.empirical_risk("squared", f, X, y, by="a")
    for by in ["a", "b"], [X.a, X.b], X:
        with pytest.raises(ValueError, match="by has 2 columns of labels: combine them"):
            fr.empirical_risk("squared", f, X, y, by=by)
