"""Other libraries' estimators and outputs in the risk calls, and scikit-learn's tools on our estimators."""

import math

import dask.array as da
import fastrisk as fr
import numpy as np
import pandas as pd
import pytest
from fastrisk.sklearn import RiskClassifier, RiskRegressor
from pytest import approx
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectFromModel
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from support import fit, problem


def risk(*arguments, **more):
    return fr.empirical_risk(*arguments, **more).value


def test_each_loss_gets_its_form():
    X, y = problem("logistic", 300, 3)
    y = np.where(y, "yes", "no")
    soft, hard = LogisticRegression().fit(X, y), LinearSVC().fit(X, y)
    p = soft.predict_proba(X)
    assert [risk(loss, soft, X, y) for loss in ("log", "logistic", "softmax")] == approx([metrics.log_loss(y, p)] * 3)
    assert risk("squared", soft, X, y) == approx(metrics.brier_score_loss(y == "yes", p[:, 1]))
    assert risk("hinge", hard, X, y) == approx(metrics.hinge_loss(y, hard.decision_function(X)))
    errors = [own.value for own in fr.empirical_risk("zero_one", [soft, hard], X, y)]
    assert errors == approx([1 - soft.score(X, y), 1 - hard.score(X, y)])
    assert fr.compare("zero_one", soft, hard, X, y).value == approx(errors[0] - errors[1])
    assert fr.structural_risk(fr.ERM("logistic"), soft, X, y) == approx(metrics.log_loss(y, p))
    assert fr.Method(fr.Finite([hard, soft]), fr.ERM("hinge")).fit(X, y).objective == approx(
        min(risk("hinge", one, X, y) for one in (soft, hard))
    )
    with pytest.raises(ValueError, match="LinearSVC gives no probabilities"):
        risk("log", hard, X, y)
    with pytest.raises(NotFittedError):
        risk("squared", LinearRegression(), X, y == "yes")


def test_several_classes_and_counts():
    X, y = problem("softmax", 300, 3)
    classifier = LogisticRegression().fit(X, y + 5)
    assert risk("log", classifier, X, y + 5) == approx(metrics.log_loss(y, classifier.predict_proba(X)))
    assert risk("zero_one", classifier, X, y + 5) == approx(1 - classifier.score(X, y + 5))
    rates = PoissonRegressor().fit(X, y)
    assert 2 * risk("poisson", rates, X, y) == approx(metrics.mean_poisson_deviance(y, rates.predict(X)))
    with pytest.raises(ValueError, match="take no offset"):
        risk("poisson", rates, X, y, offset=X[:, 0])
    ours = RiskRegressor("poisson").fit(X, y, offset=X[:, 0])
    assert risk("poisson", ours, X, y, offset=X[:, 0]) == approx(ours.fit_.objective)


def test_a_class_that_is_ruled_out_has_an_infinite_log_loss():
    P = fr.Joint(fr.designs.Gaussian(2), fr.Conditional(fr.Linear(), "bernoulli").at([1.0, 0.0]))
    X, y = P.sample(200).arrays()
    tree = DecisionTreeClassifier(random_state=0).fit(X[:100], y[:100])
    assert risk("log", tree, X[:100], y[:100]) == 0 and risk("log", tree, X, y) == math.inf
    assert fr.expected_risk("log", tree, P, draws=1000).value == math.inf
    soft = LogisticRegression().fit(X, y)
    same = fr.Conditional(fr.Linear(), "bernoulli").at(soft.coef_[0], soft.intercept_[0])
    found = fr.excess_risk("zero_one", soft, P, draws=20_000)
    assert abs(found.value - fr.excess_risk("zero_one", same, P).value) < 4 * found.stderr


def test_columns_go_by_name_and_missing_values_are_the_estimators_affair(tmp_path):
    X, y = problem("squared", 200, 2)
    table = pd.DataFrame({"y": y, "b": X[:, 1], "other": "text", "a": X[:, 0]})
    table.to_parquet(tmp_path / "a.parquet", row_group_size=50)
    line = make_pipeline(make_column_transformer(("passthrough", ["a", "b"])), LinearRegression()).fit(
        table[["a", "b"]], y
    )
    least = fit("squared", X, y).objective
    assert [
        risk("squared", line, table, y),
        risk("squared", line, fr.scan_parquet(tmp_path / "a.parquet", "y")),
    ] == approx([least] * 2)
    X[0, 0] = np.nan
    filling = make_pipeline(SimpleImputer(copy=False), LinearRegression()).fit(X.copy(), y)
    assert risk("squared", filling, X, y) == approx(np.mean((filling.predict(X.copy()) - y) ** 2)) and np.isnan(X[0, 0])


@pytest.mark.parametrize(
    ("loss", "form"), [("log", "proba"), ("hinge", "score"), ("zero_one", "prediction"), ("zero_one", "proba")]
)
def test_paired_outputs_are_a_comparison(loss, form, rng):
    X, y = problem("logistic", 200, 3)
    f, g = fit("logistic", X[:50], y[:50]), fit("logistic", X[50:100], y[50:100])
    method = {"proba": "predict_proba", "score": "decision", "prediction": "predict"}[form]
    ours, theirs = getattr(f, method)(X), getattr(g, method)(X)
    for more in [{}, {"sample_weight": rng.random(200)}, {"groups": np.arange(200) // 7}]:
        expected = fr.compare(loss, f, g, X, y, **more)
        for outputs in (ours, da.from_array(ours, chunks=(70, -1)[: ours.ndim])):
            found = fr.mean_loss(loss, y, **{form: outputs}, against=theirs, **more)
            assert (found.value, *found.interval()) == approx((expected.value, *expected.interval()))
    part = X[:, 0] > 0
    by = fr.mean_loss(loss, y, **{form: ours}, against=theirs, by=part)
    assert by[True].value == approx(fr.compare(loss, f, g, X[part], y[part]).value)


def test_the_second_models_outputs_are_checked_and_matched():
    first, second = pd.DataFrame({"a": [0.9, 0.2], "b": [0.1, 0.8]}), pd.DataFrame({"b": [0.1, 0.8], "a": [0.9, 0.2]})
    assert fr.mean_loss("log", ["a", "b"], proba=first, against=second).value == 0
    with pytest.raises(ValueError, match=r"against.* row 1"):
        fr.mean_loss("log", [0, 1], proba=[0.5, 0.5], against=[0.5, 1.5])
    with pytest.raises(ValueError, match=r"against.* 2 rows"):
        fr.mean_loss("squared", [0, 1], [0, 1], against=[1, 2, 3])


def test_a_search_varies_the_parameters_of_a_penalty():
    X, y = problem("squared", 100, 8)
    penalty, ratios = fr.penalties.ElasticNet(0.5), [0.01, 1.0]
    pipeline = make_pipeline(RiskRegressor(penalty=penalty, lam=0.3))
    search = GridSearchCV(pipeline, {"riskregressor__penalty__l1_ratio": ratios}, cv=3).fit(X, y)
    alone = GridSearchCV(pipeline, {"riskregressor__penalty": list(map(fr.penalties.ElasticNet, ratios))}, cv=3).fit(
        X, y
    )
    assert search.cv_results_["mean_test_score"].tolist() == alone.cv_results_["mean_test_score"].tolist()
    assert len(set(search.cv_results_["mean_test_score"])) == 2 and penalty.l1_ratio == 0.5
    estimator = RiskRegressor().set_params(penalty="l1", penalty__factors=[0, 1], model__intercept=False)
    assert (estimator.penalty, estimator.model) == (fr.penalties.L1([0, 1]), fr.Linear(intercept=False))
    counts = RiskRegressor("log", model=fr.Conditional(fr.Linear(), fr.families.NegativeBinomial()))
    assert counts.set_params(**counts.get_params() | {"model__family__shape": 2}).model.family.shape == 2
    with pytest.raises(ValueError, match=r"no parameter 'alpha': it has \['factors'\]"):
        estimator.set_params(penalty__alpha=1)
    with pytest.raises(ValueError, match="RiskRegressor has no parameter 'penalties'"):
        estimator.set_params(penalties__l1_ratio=1)


@pytest.mark.parametrize("model", [None, fr.Additive(["town", "noise", fr.terms.Bins("x", [0]), "colour"])])
def test_a_selector_keeps_whole_columns(model, rng):
    frame = pd.DataFrame({"colour": rng.choice(list("rgb"), 600), "x": rng.standard_normal(600)})
    frame = frame.assign(noise=rng.standard_normal(600), town=rng.choice(list("abcd"), 600))
    y = 2 * frame.x + 3 * (frame.town == "c") + 0.1 * rng.standard_normal(600)
    for estimator, target in [(RiskRegressor(lam=0.2), y), (RiskClassifier(lam=0.04), np.digitize(y, [0, 2]))]:
        estimator.set_params(penalty="l1", model=model)
        selector = SelectFromModel(estimator).fit(frame, target)
        assert selector.get_feature_names_out().tolist() == ["x", "town"]
        assert selector.set_output(transform="pandas").transform(frame).equals(frame[["x", "town"]])
        assert hasattr(selector.estimator_, "coef_") == (model is None)


def test_a_selector_never_silently_takes_levels_for_columns(rng):
    frame = pd.DataFrame({"town": rng.choice(list("abc"), 60), "x": rng.standard_normal(60)})
    selector = SelectFromModel(RiskRegressor()).fit(frame, frame.x)
    assert selector.estimator_.coef_ == approx([0, 0, 1])
    assert selector.get_support().tolist() == [False, True]
    # A column of one level has no feature, so now there are as many coefficients as columns.
    frame["land"] = "England"
    assert selector.fit(frame, frame.x).get_support().tolist() == [False, True, False]


@pytest.mark.parametrize("labels", [[2, 0, 1], [7, 8, 9], ["c", "a", "b"], None])
def test_importances_follow_the_order_of_the_columns(labels, rng):
    X = rng.standard_normal((30, 3))
    y, given = X @ [3, 0, -1], X if labels is None else pd.DataFrame(X, columns=labels)
    first, _, last = [0, 1, 2] if labels is None else map(str, labels)
    for model in (None, fr.Additive([last, first])):
        assert RiskRegressor(model=model).fit(given, y).feature_importances_ == approx([3, 0, 1])


def test_the_sign_of_the_decision_function_is_the_prediction():
    X, y = problem("logistic", 300, 3)
    estimator = RiskClassifier("log", model=fr.Conditional(fr.Linear(), fr.families.Bernoulli("cloglog"))).fit(X, y)
    assert ((estimator.decision_function(X) > 0) == estimator.predict(X)).all()
    assert risk("hinge", make_pipeline(estimator), X, y) == approx(risk("hinge", estimator, X, y))
