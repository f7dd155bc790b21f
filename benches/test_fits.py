"""Default fits beside the fastest libraries for each problem. NumPy scores every answer."""

from collections import defaultdict
from functools import lru_cache

import numpy as np
import pytest
from rivals import Task, fastrisk, glum, liblinear, scikit_learn, skglm, statsmodels
from workloads import RISKS, correlated, documents, raw, short

# The task, the rows, the columns and the rivals. What follows a name's comma chooses the data.
RACES = {
    "logistic": (Task("logistic", lam=1e-6), 10**6, 100, [scikit_learn, glum]),
    "logistic, raw": (Task("logistic", lam=1e-6), 10**6, 100, [scikit_learn, glum]),
    "Poisson": (Task("poisson", lam=1e-6), 10**6, 100, [scikit_learn, glum]),
    "Poisson, raw": (Task("poisson", lam=1e-6), 10**6, 100, [scikit_learn, glum]),
    "ridge": (Task("squared", lam=1e-4), 10**6, 100, [scikit_learn]),
    "ridge, raw": (Task("squared", lam=1e-4), 10**6, 100, [scikit_learn]),
    "softmax of 10 classes": (Task("softmax", lam=1e-5), 200_000, 50, [scikit_learn]),
    "hinge": (Task("hinge", lam=1e-4), 200_000, 100, [liblinear]),
    "quantile": (Task("quantile"), 500_000, 20, [statsmodels]),
    "quantile, raw": (Task("quantile"), 500_000, 20, [statsmodels]),
    "lasso, wide": (Task("squared", "l1", 0.08), 1000, 20_000, [skglm]),
    "logistic L2, sparse": (Task("logistic", "l2", 2e-6, False), 500_000, 50_000, [liblinear]),
    "logistic L1, sparse": (Task("logistic", "l1", 2e-6, False), 500_000, 50_000, [liblinear]),
}
scores = defaultdict(list)


@lru_cache(1)
def data(kind, loss, n, d):
    if kind == "sparse":
        return documents(n, d)
    if kind == "wide":
        X, y = correlated(loss, n, d, neighbours=0.6, support=50)
        return np.asfortranarray(X), y  # the rival's best layout
    return raw(*correlated(loss, n, d)) if kind == "raw" else correlated(loss, n, d)


@pytest.mark.parametrize(
    "name, adapter", [(name, adapter) for name, (*_, rivals) in RACES.items() for adapter in [*rivals, fastrisk]]
)
def test_fit(name, adapter, race, rows):
    task, n, d, _ = RACES[name]
    X, y = data(name.partition(", ")[2], task.loss, rows(n), d)

    def objective(answer):
        coef, intercept = answer
        penalty = np.abs(coef).sum() if task.penalty == "l1" else np.square(coef).sum() / 2
        return RISKS[task.loss](y, X @ coef + intercept) + task.lam * penalty

    title, contender = f"fit: {name}, {short(len(y))} x {short(d)}", adapter.__name__.replace("_", "-")
    score = objective(race(title, contender, lambda: adapter(task, X, y), objective))
    scores[name].append(score)
    if adapter is fastrisk:  # it runs after its rivals
        assert score <= min(scores[name]) * (1 + (1e-6 if task.loss in ("hinge", "quantile") else 1e-8))
