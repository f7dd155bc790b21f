"""Values that cannot matter: those in rows of no weight, and scores of -inf where the loss stays finite."""

import fastrisk as fr
import numpy as np
import pytest
from pytest import approx
from support import fit, params, problem


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1, 7.5])
@pytest.mark.parametrize("loss", ["squared", "hinge", "logistic", "poisson"])
def test_a_row_of_no_weight_may_hold_anything(loss, bad, rng):
    (X, y), offset = problem(loss, 900, 2), 0.1 * rng.standard_normal(900)
    live = rng.random(900) < 0.9
    masked = {"y": np.where(live, y, bad), "sample_weight": 1.0 * live, "offset": np.where(live, offset, bad)}
    kept = {"y": y[live], "offset": offset[live]}
    f, g = fr.Linear().at([1.0, -1.0]), fr.Linear().at([0.5, 0.0])
    for call, arguments in (fr.empirical_risk, [loss, f]), (fr.compare, [loss, f, g]):
        assert call(*arguments, X, **masked).interval() == approx(call(*arguments, X[live], **kept).interval())
    assert fr.risk_gradient(loss, f, X, **masked).coef == approx(fr.risk_gradient(loss, f, X[live], **kept).coef)
    if loss in ("squared", "poisson"):
        assert params(fit(loss, X, **masked)) == approx(params(fit(loss, X[live], **kept)), abs=1e-5)


@pytest.mark.parametrize("algorithm", ["auto", fr.algorithms.LBFGS(), fr.algorithms.Newton()], ids=str)
@pytest.mark.parametrize("model", [fr.Linear(), fr.Polynomial(2)], ids=repr)
@pytest.mark.parametrize("loss", ["poisson", fr.losses.Tweedie(1.5), "logistic"], ids=str)
def test_rows_of_no_exposure_change_no_fit(loss, model, algorithm, rng):
    X, y = problem(loss, 2000, 2)
    live = (rng.random(2000) < 0.8) & (np.arange(2000) > 600)
    y, offset = y * live, np.where(live, -3, -np.inf)
    f = fit(loss, X, y, model=model, algorithm=algorithm, offset=offset)
    assert f.status == "converged"
    assert params(f) == approx(params(fit(loss, X[live], y[live], model=model, offset=offset[live])), abs=1e-4)
    assert not np.exp(f.decision(X, offset=offset))[~live].any()


@pytest.mark.filterwarnings("ignore::fastrisk.ConvergenceWarning")
def test_rows_of_no_exposure_hide_no_separation():
    x, y, offset = [-2, -1, 1, 2, 3], [0, 0, 1, 1, 0], [0, 0, 0, 0, -np.inf]
    assert fit("logistic", x, y, offset=offset).status == "no_minimizer"


def test_a_score_of_minus_infinity_needs_a_finite_loss():
    assert fr.mean_loss("logistic", [0, 1], score=[-np.inf, 0]).value == approx(np.log(2) / 2)
    assert fr.mean_loss("softmax", [0], score=[[0, -np.inf, 0]]).value == approx(np.log(2))
    for loss, y, score in [("poisson", 1, -np.inf), ("squared", 0, -np.inf), ("softmax", 1, [0, -np.inf])]:
        with pytest.raises(ValueError, match=r"score has -infinity at row 0.*where the loss stays finite"):
            fr.mean_loss(loss, [y], score=[score])
    with pytest.raises(ValueError, match="offset has -infinity at row 1"):
        fit("poisson", [0, 1, 2], [1, 2, 3], offset=[0, -np.inf, 0])
    with pytest.raises(ValueError, match="offset has -infinity at row 0"):
        fr.Linear().at([[1.0, 2.0]]).decision([1], offset=[[-np.inf, -np.inf]])


def test_x_is_still_checked_beside_an_infinite_offset():
    f, data = fr.Linear().at([1.0]), {"X": [0, np.nan], "offset": [0, -np.inf]}
    for call in lambda: f.decision(**data), lambda: fr.empirical_risk("poisson", f, y=[0, 0], **data):
        with pytest.raises(ValueError, match="X has NaN at row 1"):
            call()
