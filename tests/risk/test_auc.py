"""The area under the ROC curve."""

import math

import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from sklearn.metrics import roc_auc_score


def placements(y, score):
    """Of the positive rows and of the negative ones, from all pairs."""
    wins = (np.sign(score[y == 1, None] - score[y == 0]) + 1) / 2
    return wins.mean(axis=1), wins.mean(axis=0)


def delong(parts):
    return parts[0].mean(), math.sqrt(sum(part.var(ddof=1) / len(part) for part in parts))


@pytest.fixture
def ranked(rng):
    y = (rng.random(300) < 0.3).astype(int)
    return y, np.round(y + rng.standard_normal(300), 1), y + 2 * rng.standard_normal(300)


def test_the_area_and_its_error_are_delongs(ranked):
    y, score, other = ranked
    area = fr.auc(y, score)
    assert (area.value, area.stderr, area.n) == approx((*delong(placements(y, score)), 300), rel=1e-12)
    paired = fr.auc(y, score, against=other)
    differences = [a - b for a, b in zip(placements(y, score), placements(y, other), strict=True)]
    assert (paired.value, paired.stderr) == approx(delong(differences), rel=1e-12)
    assert paired.interval() == approx(paired.value + 1.968 * paired.stderr * np.array([-1, 1]), abs=1e-4)


def test_only_the_order_matters(ranked):
    y, score, _ = ranked
    labels, area = pd.Series(np.where(y, "sick", "fit")), fr.auc(y, score)
    assert fr.auc(labels, np.exp(score).astype(np.float32)[:, None]) == area == fr.auc(2 * y - 1, list(score))
    assert fr.auc(labels, score, classes=["sick", "fit"]).value == approx(1 - area.value)
    assert fr.auc([0, 1, 0, 1], [-np.inf, -0.0, 0.0, np.inf]).value == 0.875


def test_weights_counts_and_groups(ranked, rng):
    y, score, _ = ranked
    copies = rng.integers(0, 4, 300)
    repeated, counted = (
        fr.auc(y.repeat(copies), score.repeat(copies)),
        fr.auc(y, score, sample_weight=fr.Counts(copies)),
    )
    assert (counted.value, counted.stderr, counted.n) == approx((repeated.value, repeated.stderr, repeated.n))
    weighted = fr.auc(y, np.where(copies, score, np.nan), sample_weight=copies * 1e307)
    assert weighted.value == approx(roc_auc_score(y, score, sample_weight=copies)) and weighted.stderr > counted.stderr
    clustered = fr.auc(y.repeat(copies), score.repeat(copies), groups=np.arange(300).repeat(copies))
    assert clustered.stderr == approx(weighted.stderr, rel=0.01)
    levels, places = np.unique(score, return_inverse=True)
    trials = np.bincount(places)
    pooled = fr.auc(np.bincount(places, y) / trials, levels, sample_weight=fr.Counts(trials))
    assert (pooled.value, pooled.stderr) == approx(delong(placements(y, score)))


def test_many_rows_are_sorted_in_parts(rng):
    y = rng.random(1_200_000) < 0.95
    score = (y + rng.standard_normal(len(y))).round(3)
    statistic = stats.mannwhitneyu(score[y], score[~y]).statistic
    assert fr.auc(y, score).value == approx(statistic / y.sum() / (~y).sum(), rel=1e-12)


@pytest.mark.parametrize(("shift", "positives", "negatives"), [(0, 30, 30), (1.2, 15, 200), (2.5, 40, 40)])
def test_the_interval_covers(shift, positives, negatives, rng):
    y, truth = np.repeat([1, 0], [positives, negatives]), stats.norm.cdf(shift / 2**0.5)
    low, high = np.transpose([fr.auc(y, shift * y + rng.standard_normal(len(y))).interval() for _ in range(600)])
    assert 0.92 < np.mean((low <= truth) & (truth <= high)) < 0.99 and low.min() >= 0 and high.max() <= 1


def test_a_perfect_ranking_has_an_interval():
    assert fr.auc([0] * 50 + [1] * 10, range(60)).interval() == approx((0.025**0.1, 1))
    assert math.isnan(fr.auc([0, 0, 1], [1, 3, 2]).stderr)


@pytest.mark.parametrize(
    ("y", "score", "more", "message"),
    [
        ([1, 1, 1], [1, 2, 3], {}, "two classes, and y has 1"),
        ([0, 1, 2], [1, 2, 3], {}, "y == label"),
        ([0, 1, 1], [1, 2, 3], {"sample_weight": [0, 1, 1]}, "two classes"),
        ([0, 1, 1], [1, 2, 3], {"sample_weight": [1, -1, 1]}, "sample_weight"),
        ([0, 1, 1], [1, 2, 3], {"sample_weight": [0, 0, 0]}, "all zero"),
        ([0, 1, 1], [1, np.nan, 3], {}, "score.* row 1"),
        ([0, 1, 1], [1, 2], {}, "y has 3 rows, but score has 2"),
        ([0, 1], [[0.4, 0.6], [0.3, 0.7]], {}, r"proba\[:, 1\]"),
        ([0, 1, 2], [1, 2, 3], {"classes": [0, 1]}, "neither"),
        ([0, 1, 1], [1, 2, 3], {"groups": [5, 5, 5]}, "only one cluster"),
        ([0, 1, 1], [1, 2, 3], {"groups": [1, 2]}, "groups has 2"),
        ([], [], {}, "empty"),
    ],
)
def test_bad_input(y, score, more, message):
    with pytest.raises(ValueError, match=message):
        fr.auc(y, score, **more)


def test_auc_as_a_loss_names_the_calls_that_take_it():
    with pytest.raises(ValueError, match=r"use fr\.auc\(y, score\)"):
        fr.mean_loss("auc", [0, 1], score=[0.2, 0.7])
