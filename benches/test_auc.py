"""AUC on ten million rows. Ours comes with DeLong's standard error."""

import fastrisk as fr
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

CONTENDERS = {"fastrisk": lambda y, score: fr.auc(y, score).value, "scikit-learn": roc_auc_score}


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("scores", ["distinct", "tied"])
def test_auc(race, rows, scores, contender):
    rng = np.random.default_rng(0)
    y = (rng.random(rows(10_000_000)) < 0.3).astype(np.int64)
    score = y + rng.standard_normal(len(y))
    score = score.round(2) if scores == "tied" else score
    area = race(f"AUC: {len(y):,} rows, {scores} scores", contender, lambda: CONTENDERS[contender](y, score))
    assert area == pytest.approx(0.76, abs=3 / np.sqrt(len(y)))
