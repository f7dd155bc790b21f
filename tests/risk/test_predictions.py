"""Probabilities and labels, which the pass computes, against SciPy on the scores."""

import pickle

import fastrisk as fr
import numpy as np
import pytest
import scipy.sparse
from scipy.special import expit, softmax

rng = np.random.default_rng(0)
SOFTMAX, LOGISTIC = (fr.Conditional(fr.Linear(), family) for family in ("categorical", "bernoulli"))
LAYOUTS = [np.asarray, np.asfortranarray, scipy.sparse.csr_array, scipy.sparse.csc_array, np.float32]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("rows", "columns", "classes"), [(1, 3, 2), (1003, 7, 3), (205, 700, 37)])
def test_many_classes(layout, rows, columns, classes):
    X = rng.normal(size=(rows, columns)).astype(np.float32).astype(float)
    coef, intercept = rng.normal(size=(columns, classes)), rng.normal(size=classes)
    f, scores = SOFTMAX.at(coef, intercept), X @ coef + intercept
    np.testing.assert_allclose(f.decision(layout(X)), scores, atol=1e-11)
    np.testing.assert_allclose(f.predict_proba(layout(X)), softmax(scores, axis=1), rtol=1e-11)
    assert np.array_equal(f.predict(layout(X)), scores.argmax(axis=1))


def test_both_tails_of_two_classes_keep_their_digits():
    z = np.r_[-1e300, np.linspace(-700, 700, 1001), 1e300]
    f = LOGISTIC.at([1.0])
    np.testing.assert_allclose(f.predict_proba(z), expit(np.c_[-z, z]), rtol=1e-15)
    assert np.array_equal(f.predict(z), z > 0)


def test_huge_tied_and_excluded_scores():
    scores = np.array([[1e300, -1e300, 0], [5, 5, 5], [-np.inf, 2, 2], [-900, -1500, -np.inf]])
    f, X = SOFTMAX.at(np.zeros((1, 3))), np.zeros(4)
    np.testing.assert_allclose(f.predict_proba(X, offset=scores), softmax(scores, axis=1), rtol=1e-15)
    assert f.predict(X, offset=scores).tolist() == [0, 0, 1, 0]
    assert LOGISTIC.at([1.0]).predict_proba([0], offset=[-np.inf]).tolist() == [[1, 0]]


@pytest.mark.parametrize("method", ["predict", "predict_proba"])
def test_a_missing_input_is_named(method):
    X = np.zeros((500, 2))
    X[321, 1] = np.nan
    with pytest.raises(ValueError, match="row 321"):
        getattr(SOFTMAX.at(np.ones((2, 3))), method)(X)


def test_a_link_reads_as_its_string(tmp_path):
    fit = fr.Method(fr.Linear(), fr.ERM("logistic")).fit([0, 1, 2, 3], [0, 1, 0, 1])
    fit.save(tmp_path / "fit.json")
    assert '"link": "logit"' in (tmp_path / "fit.json").read_text()
    for link in (fit.link, fr.load(tmp_path / "fit.json").link, pickle.loads(pickle.dumps(fit)).link):
        assert (link, repr(link), f"{link}", hash(link)) == ("logit", "'logit'", "logit", hash("logit"))
