"""Fits on partitions copy a sample into memory, and under a loss with kinks the rows near them, to save reads."""

import dask.array as da
import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
from fastrisk._data.parquet import Files
from fastrisk.algorithms import Auto, Newton
from fastrisk.losses import EpsilonInsensitive, Quantile
from pytest import approx
from support import fit, params

ROWS = 40_000
INPUTS = ["a", "b", "level"]


def table(rng):
    rows = pd.DataFrame({"a": rng.normal(size=ROWS), "b": 1e6 + rng.exponential(size=ROWS)})
    # The baseline is rare, and so is the last level.
    rows["level"] = rng.choice(list("pqrst"), ROWS, p=[3e-4, 0.5, 0.3, 0.1994, 3e-4])
    z = rows.a + 0.5 * (rows.b - 1e6) - (rows.level == "r")
    rows["real"], rows["whole"] = z + rng.standard_t(3, ROWS), 3 + np.round(0.2 * z + 0.3 * rng.normal(size=ROWS))
    rows["label"], rows["kind"] = z + rng.logistic(size=ROWS) > 0, np.digitize(z + rng.logistic(size=ROWS), [0, 1])
    rows["count"] = rng.poisson(np.exp(0.3 * z))
    rows["weight"], rows["offset"] = rng.integers(0, 3, ROWS), rng.normal(size=ROWS)
    return rows


@pytest.fixture
def scanned(tmp_path, monkeypatch):
    """Fits a table from Parquet, and counts the reads of X."""
    reads, read = [], Files.map

    def counted(self, job, columns, targets):
        reads.append(columns is None or "a" in columns)
        return read(self, job, columns, targets)

    def run(method, rows, target, **roles):
        for part, some in enumerate(np.array_split(np.arange(len(rows)), 3)):
            rows.iloc[some].to_parquet(tmp_path / f"{part}.parquet", index=False)
        reads.clear()
        return method.fit(fr.scan_parquet(tmp_path, target, columns=INPUTS, **roles)), sum(reads)

    monkeypatch.setattr(Files, "map", counted)
    return run


@pytest.mark.parametrize(("loss", "target"), [("logistic", "label"), ("poisson", "count"), ("softmax", "kind")])
def test_a_sample_saves_reads_though_the_rows_are_sorted(loss, target, scanned, rng):
    rows, strategy = table(rng).query("level not in ['p', 't']").sort_values(target), fr.SRM(loss, "l2", 1e-4)
    (got, reads), (cold, more) = (
        scanned(fr.Method(fr.Linear(), strategy, a), rows, target) for a in (Auto(), Newton())
    )
    assert (got.status, got.solver[0]) == ("converged", "subsample")
    assert got.objective == approx(cold.objective, rel=1e-10)
    assert reads < more


KINKED = {
    "median": (fr.Linear(), fr.ERM("absolute"), "real", {}),
    "tail": (fr.Linear(), fr.ERM(Quantile(0.95)), "real", {"sample_weight": "weight", "offset": "offset"}),
    "ties": (fr.Linear(), fr.ERM("absolute"), "whole", {}),
    "two kinks": (fr.Linear(lower=0), fr.SRM(EpsilonInsensitive(0.5), "l1", 1e-3), "real", {}),
    "hinge": (fr.Linear(), fr.SRM("hinge", "l2", 1e-3), "label", {"sample_weight": "weight"}),
    "features": (fr.RandomFeatures(5), fr.ERM("absolute"), "real", {}),
}


@pytest.mark.parametrize(("model", "strategy", "target", "roles"), KINKED.values(), ids=KINKED)
def test_a_loss_with_kinks_takes_few_reads(model, strategy, target, roles, scanned, rng):
    rows, method = table(rng).sort_values("a"), fr.Method(model, strategy)
    got, reads = scanned(method, rows, target, **roles)
    given = {role: rows[name] for role, name in roles.items()}
    want = method.fit(rows[INPUTS], rows[target], **given)
    assert (got.status, got.certified, got.solver[-1], got.rank) == ("converged", True, "near_kink", want.rank)
    assert got.objective - got.gap <= want.objective + 1e-12
    assert got.objective == approx(want.objective, rel=2e-7)
    assert got.empirical_risk == approx(
        fr.empirical_risk(strategy.loss, got, rows[INPUTS], rows[target], **given).value
    )
    assert reads <= 4


def test_rows_that_the_sample_misjudges_are_fetched_later(scanned, rng):
    # A few rows outweigh all others, so the minimiser is far from that of a sample that lacks them.
    rows, method = table(rng), fr.Method(fr.Linear(), fr.ERM("absolute"))
    rows.loc[:2, ["a", "real", "weight"]] = [3, -50, 3000]
    got, _ = scanned(method, rows, "real", sample_weight="weight")
    want = method.fit(rows[INPUTS], rows.real, sample_weight=rows.weight)
    assert got.status == "converged" and len(got.history["objective"]) > 1 and got.passes > 5
    assert got.objective == approx(want.objective, rel=2e-7)


def test_a_far_target_moves_no_median(scanned, rng):
    rows, method = table(rng), fr.Method(fr.Linear(), fr.ERM("absolute"))
    rows.loc[5, "real"] = 1e3
    near, _ = scanned(method, rows, "real")
    rows.loc[5, "real"] = 1e12
    assert scanned(method, rows, "real")[0].coef[:2] == approx(near.coef[:2], abs=1e-3)


@pytest.mark.parametrize("algorithm", [Auto(max_iter=1), Auto(callback=lambda state: True)])
def test_a_fit_near_the_kinks_can_be_cut_short(algorithm, scanned, rng):
    rows = table(rng)
    got, reads = scanned(fr.Method(fr.Linear(), fr.ERM("absolute"), algorithm), rows, "real")
    assert got.objective == approx(fr.empirical_risk("absolute", got, rows[INPUTS], rows.real).value)
    assert reads <= 4


@pytest.mark.parametrize("loss", ["logistic", "absolute"])
def test_dependent_columns_and_written_defaults(loss, rng):
    levels = np.eye(6)[np.minimum(rng.integers(0, 1000, ROWS), 5)]
    X = np.column_stack([levels, rng.normal(size=ROWS)])
    y = 2 * X[:, -1] + rng.logistic(size=ROWS)
    y, parts = y > 1 if loss == "logistic" else y, da.from_array(X, (7000, -1))
    got, want = fit(loss, parts, y), fit(loss, X, y)
    assert (got.objective, got.rank) == (approx(want.objective, rel=2e-7), 6)
    assert got.coef[:6].sum() == approx(0, abs=1e-9)
    written = Auto(tol=1e-10 if loss == "logistic" else 1e-7, max_iter=2000)
    assert np.array_equal(params(fr.Method(fr.Linear(), fr.ERM(loss), written).fit(parts, y)), params(got))


def test_separation_is_found_from_a_sample_too(rng):
    X = np.column_stack([rng.random(ROWS) < 0.01, rng.normal(size=ROWS)])
    y = (X[:, 1] + rng.logistic(size=ROWS) > 0) & (X[:, 0] == 0)
    with pytest.warns(fr.ConvergenceWarning, match="no minimiser"):
        assert fit("logistic", da.from_array(X, (7000, -1)), y).status == "no_minimizer"


def test_a_bad_value_in_the_sample_is_named_by_its_row_in_the_data(scanned, rng):
    rows = table(rng)
    rows.loc[30_000:, "offset"] = -np.inf
    with pytest.raises(ValueError, match="offset has -infinity at row 30000"):
        scanned(fr.Method(fr.Linear(), fr.ERM("absolute")), rows, "real", offset="offset")
