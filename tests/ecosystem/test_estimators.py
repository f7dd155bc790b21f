import subprocess
import sys

import numpy as np
import pytest
import sklearn
from ecosystem_cases import INPUTS, fit, one_hot, table
from fastrisk.sklearn import RiskClassifier, RiskRegressor
from pytest import approx
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

rows = table()
X = rows[INPUTS]
matrix = one_hot(X, ()).to_numpy()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        RiskRegressor(),
        RiskRegressor("poisson", "l2", 1e-2),
        RiskClassifier(),
        RiskClassifier(penalty="l2", lam=1e-2),
        RiskClassifier("squared_hinge", "l2", 1e-2),
    ],
    ids=repr,
)
def test_conformance(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def test_ridge_and_logistic_regression():
    ours, theirs = RiskRegressor(penalty="l2", lam=0.1).fit(X, rows.real), Ridge(30).fit(matrix, rows.real)
    assert ours.coef_ == approx(theirs.coef_)
    for y in (rows.label, rows.kind):
        ours = RiskClassifier(penalty="l2", lam=1 / 600).fit(X, y)
        theirs = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(matrix, y)
        assert ours.coef_ == approx(theirs.coef_, abs=1e-6)
        assert ours.predict_proba(X) == approx(theirs.predict_proba(matrix), abs=1e-6)
        assert np.array_equal(ours.predict(X), theirs.predict(matrix))


def test_a_search_over_a_pipeline_in_processes():
    pipeline, grid = make_pipeline(StandardScaler(), RiskRegressor(penalty="l1")), {"riskregressor__lam": [9, 1e-3]}
    search = GridSearchCV(pipeline, grid, n_jobs=2, cv=3).fit(matrix, rows.real)
    scaled = StandardScaler().fit_transform(matrix)
    assert search.predict(matrix) == approx(fit("squared", scaled, rows.real, "l1", 1e-3).predict(scaled))


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (RiskRegressor(lam=1), "no penalty"),
        (RiskRegressor(penalty="l2"), "'l2' needs a weight"),
        (RiskRegressor("hinge"), "RiskClassifier"),
        (RiskClassifier("gamma"), "RiskReg"),
    ],
)
def test_settings_that_would_mislead(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, rows["count"])


def test_extras_are_loaded_on_use_and_named_when_absent():
    script = """
import sys, fastrisk as fr
fr.Method("linear", fr.ERM("squared")).fit([1, 2], [1, 2])
print(*{"dask", "matplotlib", "narwhals", "pandas", "pyarrow", "scipy", "sklearn"} & set(sys.modules))
sys.modules.update(pyarrow=None, sklearn=None)
for use in ("import fastrisk.sklearn", "fr.scan_parquet('rows.parquet')"):
    try:
        exec(use)
    except ImportError as error:
        print(error)
"""
    loaded, sklearn, parquet = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert loaded == ""
    assert "fastrisk[sklearn]" in sklearn
    assert "fastrisk[parquet]" in parquet


@pytest.mark.parametrize("kind", [RiskRegressor, RiskClassifier])
def test_a_search_scores_with_the_offset_or_not_at_all(kind):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((400, 1))
    known = -3 * x[:, 0] + rng.normal(0, 2, 400)
    y = known + 3 * x[:, 0] + rng.logistic(size=400)
    y = y > 0 if kind is RiskClassifier else y
    grid = {"lam": [100, 1e-4]}
    with pytest.raises(ValueError, match="offset=0"):
        GridSearchCV(kind(penalty="l2"), grid, error_score="raise").fit(x, y, offset=known)
    with sklearn.config_context(enable_metadata_routing=True):
        estimator = kind(penalty="l2").set_fit_request(offset=True).set_score_request(offset=True)
        assert GridSearchCV(estimator, grid).fit(x, y, offset=known).best_params_ == {"lam": 1e-4}


@pytest.mark.parametrize(("kind", "target"), [(RiskRegressor, "real"), (RiskClassifier, "label")])
def test_the_target_of_a_row_of_zero_weight_may_be_missing(kind, target):
    live = (rows.weight > 0).to_numpy()
    y = rows[target].where(live)
    alone = kind().fit(matrix[live], y[live], rows.weight[live])
    estimator = kind().fit(matrix, y, rows.weight)
    assert estimator.coef_ == approx(alone.coef_)
    assert estimator.score(matrix, y, rows.weight) == approx(alone.score(matrix[live], y[live], rows.weight[live]))
