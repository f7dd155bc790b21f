"""Folds and paths on Parquet and Dask."""

import threading
import warnings

import dask.array as da
import dask.dataframe as dd
import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
from fastrisk._data.parquet import Files
from fastrisk._selection.learners import Call, Learner
from pytest import approx
from sklearn.model_selection import KFold

pytestmark = pytest.mark.filterwarnings("ignore:the best lam")
LAMS = [0.3, 0.03, 0.003]


def linear(loss, penalty="l2", lam=0.01, **options):
    return fr.Method(fr.Linear(), fr.SRM(loss, penalty, lam, **options))


@pytest.fixture
def table(rng):
    n = 400
    table = pd.DataFrame({"a": rng.standard_normal(n), "b": rng.standard_normal(n), "town": rng.choice(list("xyz"), n)})
    table.loc[7, "town"] = "lone"
    score = table.a - table.b + (table.town == "x")
    return table.assign(
        real=score + rng.standard_normal(n),
        label=np.where(score + rng.logistic(size=n) > 0, "yes", "no"),
        kind=np.r_[0, 1 + np.digitize((score + rng.standard_normal(n))[1:], [-1, 1])],
        visits=rng.poisson(np.exp(score / 3)),
        share=rng.binomial(4, 1 / (1 + np.exp(-score))) / 4,
        weight=rng.uniform(0.1, 3, n) * (np.arange(n) > 60),
        trials=4,
        copies=rng.integers(0, 5, n),
        known=rng.standard_normal(n) / 3,
    )


@pytest.fixture
def scan(table, tmp_path):
    """Files of very different sizes."""
    for place, (start, end) in enumerate([(0, 50), (50, 51), (51, 53), (53, 250), (250, 400)]):
        table[start:end].to_parquet(tmp_path / f"{place}.parquet", index=False)
    return lambda target, columns=("a", "b", "town"), **options: fr.scan_parquet(
        tmp_path, target, columns=columns, **options
    )


@pytest.fixture
def reads(monkeypatch):
    counted, original = [], Files.map
    monkeypatch.setattr(Files, "map", lambda *arguments: counted.append(1) or original(*arguments))
    return counted


def folds_of(method, rows, folds, seed=0):
    """The weights of each fold's training and test rows, and their targets, as the partitions give them."""
    splits = Learner.of(method, Call.of(rows, None, None, None, None)).split(folds, seed)

    def held(subset):
        parts = list(
            subset.masked().map(lambda part: (getattr(part.sample_weight, "counts", part.sample_weight), part.y))
        )
        return [np.concatenate([np.asarray(part[k]) for part in parts]) for k in (0, 1)]

    return [(held(splits.train(fold)), held(splits.test(fold))) for fold in range(splits.count)]


def as_masks(folds):
    return [(train[0] > 0, test[0] > 0) for train, test in folds]


FINITE = fr.Method(fr.Finite([fr.Linear().at([w, -w]) for w in (0.0, 0.5, 1.0)]), fr.ERM("logistic"))
CASES = {
    "least squares": (fr.Method(fr.Linear(), fr.ERM("squared")), "real", {"offset": "known"}, None),
    "weighted lasso": (linear("squared", "l1", standardize=True), "real", {"sample_weight": "weight"}, "absolute"),
    "labels": (linear("logistic"), "label", {"sample_weight": "weight"}, None),
    "absent class": (linear("softmax"), "kind", {}, "zero_one"),
    "prior": (fr.Method(fr.Conditional(fr.Linear(), "poisson"), fr.MAP(fr.priors.Gaussian(0.2))), "visits", {}, None),
    "polynomial": (fr.Method(fr.Polynomial(2), fr.ERM("squared")), "real", {}, None),
    "median": (linear("absolute"), "real", {}, None),
    "finite": (FINITE, "label", {"columns": ["a", "b"]}, None),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("folds", [3, 0.3])
def test_each_fold_is_as_in_memory(name, folds, table, scan):
    method, target, options, loss = CASES[name]
    rows = scan(target, **options)
    held = {key: table[column] for key, column in options.items() if key != "columns"}
    X, masks = table[options.get("columns", ["a", "b", "town"])], as_masks(folds_of(method, rows, folds))
    found, wanted = (
        fr.cross_validate(method, rows, None, folds, loss),
        fr.cross_validate(method, X, table[target], masks, loss, **held),
    )
    assert found.folds == approx(wanted.folds, rel=1e-3 if name == "median" else 1e-5) and found.n == wanted.n
    if loss != "zero_one" and name != "finite":
        assert found.interval() == approx(wanted.interval(), rel=1e-3)


@pytest.mark.parametrize("name", ["weighted lasso", "labels", "absent class", "prior"])
def test_a_selection_and_a_path_are_as_in_memory(name, table, scan):
    method, target, options, loss = CASES[name]
    rows, held = scan(target, **options), {key: table[column] for key, column in options.items()}
    X, masks = table[["a", "b", "town"]], as_masks(folds_of(method, rows, 3, 5))
    found = fr.select(method, rows, None, LAMS, 3, loss=loss, seed=5)
    wanted = fr.select(method, X, table[target], LAMS, masks, loss=loss, **held)
    assert np.r_[found.scores, found.stderrs] == approx(np.r_[wanted.scores, wanted.stderrs], abs=1e-5)
    assert found.best.coef == approx(wanted.best.coef, abs=1e-4)
    assert fr.path(method, rows, lams=4).coefs == approx(fr.path(method, X, table[target], 4, **held).coefs, abs=1e-3)


def test_folds_are_stratified_and_balanced_across_partitions(table, scan):
    folds = folds_of(linear("softmax"), scan("kind"), 7)
    tests = np.array([test[0] for _, test in folds])
    assert (tests.sum(axis=0) == 1).all() and all((train[0] + test[0] == 1).all() for train, test in folds)
    sizes = np.array([np.bincount(table.kind, test) for test in tests])
    assert np.ptp(sizes, axis=0).max() == 1 and np.ptp(sizes.sum(axis=1)) == 1
    assert not np.array_equal(tests[0], folds_of(linear("softmax"), scan("kind"), 7, seed=1)[0][1][0])


@pytest.mark.parametrize(("target", "counts"), [("share", "trials"), ("label", "copies")])
def test_copies_and_trials_are_dealt_among_the_folds(target, counts, table, scan):
    method, rows, X = linear("logistic"), scan(target, ["a", "b"], sample_weight=fr.Counts(counts)), table[["a", "b"]]
    folds = folds_of(method, rows, 4)
    assert np.array_equal(sum(test[0] for _, test in folds), table[counts])
    assert np.ptp([test[0].sum() for _, test in folds]) <= 1
    if target == "share":
        assert sum(test[0] * test[1] for _, test in folds) == approx(4 * table.share.to_numpy())
    fits = [method.fit(X, y, sample_weight=fr.Counts(times)) for (times, y), _ in folds]
    wanted = [
        fr.empirical_risk("logistic", f, X, y, sample_weight=times).value
        for f, (_, (times, y)) in zip(fits, folds, strict=True)
    ]
    found = fr.cross_validate(method, rows, folds=4)
    assert found.folds == approx(wanted, rel=1e-5) and found.n == table[counts].sum()


def test_folds_and_lams_share_their_reads(scan, reads):
    def count(call, *arguments, **options):
        reads.clear()
        call(*arguments, **options)
        return len(reads)

    logistic, rows = linear("logistic"), scan("label", ["a", "b"])
    one_fit, lams = count(logistic.fit, rows), np.geomspace(1, 1e-4, 30)
    assert count(fr.cross_validate, logistic, rows, folds=10) <= one_fit + 5
    assert count(fr.path, logistic, rows, lams=lams) <= one_fit + 3
    assert count(fr.select, logistic, rows, lams=lams) <= 2 * one_fit + 5
    assert count(fr.select, logistic, rows, lams=lams[::4], nested=5) <= 4 * one_fit + 12
    assert count(fr.select, linear("squared", "l1"), scan("real", ["a", "b"]), folds=10) <= 5


def test_a_nested_choice_among_methods_never_sees_its_test_rows(table):
    X, y = da.from_array(table[["a", "b"]].to_numpy(), (90, 2)), da.from_array(table.real.to_numpy(), 90)
    methods = [fr.Method(fr.Constant(), fr.ERM("squared")), fr.Method(fr.Linear(), fr.ERM("squared"))]
    chosen = fr.select(methods, X, y, folds=3, nested=4, seed=2)
    assert chosen.index == 1
    assert chosen.risk.folds == approx(fr.cross_validate(methods[1], X, y, 4, seed=3).folds)


def test_a_finite_model_competes_beside_a_fitted_one(table, scan):
    methods, rows = [linear("logistic"), FINITE], scan("label", ["a", "b"])
    masks = as_masks(folds_of(methods[0], rows, 5))
    wanted = fr.select(methods, table[["a", "b"]], table.label, folds=masks).scores
    assert fr.select(methods, rows).scores == approx(wanted, rel=1e-5)


def test_results_repeat_bit_for_bit(table):
    parts = dd.from_pandas(table, npartitions=3)
    first, second = (fr.select(linear("logistic"), parts[["a", "town"]], parts.label, LAMS) for _ in range(2))
    assert np.array_equal(first.scores, second.scores)


def test_a_bad_value_is_named_by_its_row_and_leaves_no_thread(table, tmp_path):
    table.loc[321, "b"] = np.nan
    table.to_parquet(tmp_path / "bad.parquet", row_group_size=100)
    before = threading.active_count()
    with pytest.raises(ValueError, match="row 321, column 'b'"):
        fr.select(linear("logistic"), fr.scan_parquet(tmp_path / "bad.parquet", "label", columns=["a", "b"]), lams=LAMS)
    assert threading.active_count() == before


def test_an_interrupt_ends_every_fit(scan, monkeypatch):
    original, rounds = Files.map, iter(range(5, -1, -1))

    def interrupted(*arguments):
        if not next(rounds):
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(Files, "map", interrupted)
    before = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        fr.select(linear("logistic"), scan("label"), lams=LAMS)
    assert threading.active_count() == before


def test_the_warning_of_a_fold_blames_the_callers_line(scan):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fr.cross_validate(fr.Method(fr.Linear(), fr.ERM("logistic")), scan("label"), folds=3)
    assert [one.filename for one in caught if "no minimiser" in str(one.message)] == [__file__] * 2


def test_rows_that_come_in_another_order_are_refused(table, rng):
    shuffled = dd.from_pandas(table, npartitions=2).map_partitions(lambda part: part.sample(frac=1), meta=table[:0])
    with pytest.raises(ValueError, match="changed their order"):
        fr.cross_validate(linear("squared"), shuffled[["a", "b"]], shuffled.real)


@pytest.mark.parametrize("folds", ["loo", KFold(3), [([0, 1], [2])]], ids=["loo", "splitter", "list"])
@pytest.mark.parametrize("call", [fr.cross_validate, fr.select])
def test_what_needs_the_rows_in_memory_is_refused(call, folds, scan):
    with pytest.raises(TypeError, match=r"needs the rows in memory.*a count or a fraction"):
        call(linear("absolute"), scan("real"), folds=folds)
