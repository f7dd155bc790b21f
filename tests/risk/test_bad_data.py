"""Bad data gets an error that names the argument, the cause and the first bad position."""

import fastrisk as fr
import numpy as np
import pytest
from formulas import SCALAR_LOSSES
from scipy import sparse
from support import fit, problem

F = fr.Linear().at([1.0, 0.0, -1.0])
CALLS = {
    "risk": lambda X, y, **data: fr.empirical_risk("hinge", F, X, y, **data),
    "callable": lambda X, y, **data: fr.empirical_risk("zero_one", lambda X: np.ones(X.shape[0]), X, y, **data),
    "gradient": lambda X, y, **data: fr.risk_gradient("logistic", F, X, y, **data),
    "fit": lambda X, y, **data: fit("squared", X, y, **data),
    "sampled fit": lambda X, y, **data: fit("logistic", X, y, **data),
    "polynomial": lambda X, y, **data: fit("squared", X, y, model=fr.Polynomial(2), **data),
    "constant": lambda X, y, **data: fit("squared", X, y, model=fr.Constant(), **data),
    "sgd": lambda X, y, **data: fit("hinge", X, y, algorithm=fr.algorithms.SGD(step=0.1, epochs=1), **data),
}
STORAGES = [np.array, np.asfortranarray, np.float32, sparse.csr_array, sparse.csc_array]


@pytest.mark.parametrize("value, word", [(np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "-infinity")])
@pytest.mark.parametrize("call", CALLS)
def test_first_bad_entry_of_x(call, value, word):
    X, y = problem("logistic", 40_000, 3)
    X[20_011, 1:] = X[20_012:, 0] = value  # column 1 has a coefficient of zero
    for storage in STORAGES:
        with pytest.raises(ValueError, match=f"X has {word} at row 20011, column 1"):
            CALLS[call](storage(X), y)


@pytest.mark.parametrize("argument", ["y", "sample_weight", "offset"])
@pytest.mark.parametrize("call", CALLS)
def test_first_bad_entry_of_a_vector(call, argument):
    X, y = problem("logistic", 40_000, 3)
    data = {"y": y, "sample_weight": np.ones(40_000), "offset": np.zeros(40_000)}
    data[argument][20_011:] = np.nan
    with pytest.raises(ValueError, match=f"{argument} has NaN at row 20011"):
        CALLS[call](X, **data)


@pytest.mark.parametrize("call", CALLS)
def test_the_first_bad_row_wins_in_a_later_column(call):
    X, y = problem("logistic", 100, 3)
    X[3, 2] = X[5, 0] = np.nan
    for storage in STORAGES:
        with pytest.raises(ValueError, match="row 3, column 2"):
            CALLS[call](storage(X), y, sample_weight=np.arange(100) > 10)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("loss", SCALAR_LOSSES, ids=repr)
def test_no_loss_hides_a_bad_value(loss, value):
    for row in (0, 8, 16):
        bad = np.where(np.arange(17) == row, value, 1)
        if value == -np.inf and (loss.name == "zero_one" or getattr(loss, "power", 1) < 1):
            limit = fr.mean_loss(loss, np.ones(17), score=bad.clip(-500))
            assert fr.mean_loss(loss, np.ones(17), score=bad).value == pytest.approx(limit.value)
        else:
            with pytest.raises(ValueError, match=f"score has .* at row {row}:"):
                fr.mean_loss(loss, np.ones(17), score=bad)
        with pytest.raises(ValueError, match=f"y has .* at row {row}:"):
            fr.mean_loss(loss, bad, score=np.ones(17))


@pytest.mark.parametrize(
    "loss, y, cause",
    [
        ("logistic", [0, 1, 2], "binary"),
        ("logistic", [0, 1, -0.5], "proportions"),
        ("logistic", [0, 1, -1], "not a mix"),
        ("hinge", [0, 1, 0.5], "binary"),
        ("zero_one", [-1, 1, 0], "not a mix"),
        ("poisson", [0, 1, -1], "not negative"),
        ("gamma", [1, 1, 0], "positive"),
        (fr.losses.Tweedie(3), [1, 1, 0], "positive"),
        ("squared", [1, 1, None], "numbers"),
        ("squared", np.ma.masked_equal([0, 1, 2], 2), "masked"),
    ],
)
def test_target_outside_the_domain(loss, y, cause):
    with pytest.raises(ValueError, match=f"y has .* at row 2: .*{cause}"):
        fr.mean_loss(loss, y, score=np.zeros(3))


def test_conventions_cannot_mix_across_blocks():
    with pytest.raises(ValueError, match=r"row 500000.*not a mix"):
        fr.mean_loss("hinge", np.repeat([0, -1], 500_000), score=np.zeros(1_000_000))


@pytest.mark.parametrize("label", [3, -1, 0.5])
def test_class_without_a_score(label):
    with pytest.raises(ValueError, match=r"y has .* at row 1: .*0 to 2"):
        fr.mean_loss("softmax", [0, label], score=np.zeros((2, 3)))


@pytest.mark.parametrize(
    "change, message",
    [
        ({"X": np.zeros((4, 3, 1))}, "X must .* 3 dimensions"),
        ({"X": "rows.parquet"}, r"not a single str: .*scan_parquet\(path\)"),
        ({"X": {"a": [1, 2, 3, 4]}}, "not a single dict: pass an array or a data frame"),
        ({"X": [[1, 2, 3], [1], [1], [1]]}, "X is not rectangular"),
        ({"X": np.zeros((4, 3), complex)}, "X must hold real numbers"),
        ({"X": np.full((4, 3), "1")}, "X must hold real numbers, not text"),
        ({"X": np.ma.masked_equal(np.arange(12).reshape(4, 3), 5)}, "X has .* row 1, column 2: masked"),
        ({"X": np.zeros((0, 3)), "y": []}, "is empty"),
        ({"y": [0, 1, 0]}, "X has 4 rows, but y has 3"),
        ({"y": 1}, "y must be an array"),
        ({"y": None}, "y is missing"),
        ({"y": np.zeros((4, 2))}, r"y must have one value a row.*\(4, 2\)"),
        ({"offset": [0]}, "4 rows, but offset has 1"),
        ({"sample_weight": [1]}, "4 rows, but sample_weight has 1"),
        ({"sample_weight": [1, 1, -2, -1]}, "sample_weight has -2.* at row 2"),
        ({"sample_weight": [1, np.inf, 1, 1]}, "sample_weight has infinity at row 1"),
        ({"sample_weight": [0, 0, 0, 0]}, "sample_weight is all zero"),
        ({"sample_weight": fr.Counts([1, 1.5, 1, 1])}, "1.5 at row 1.*whole"),
    ],
)
@pytest.mark.parametrize("call", ["risk", "fit", "sampled fit"])
def test_bad_shapes_types_and_weights(call, change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        CALLS[call](**{"X": np.eye(4, 3), "y": [0, 1, 0, 1]} | change)


@pytest.mark.parametrize(
    "part, at, value, message",
    [
        ("indices", 1, 3, "1 has the .* index 3"),
        ("indices", 2, -1, "2 has the .* index -1"),
        ("indptr", 0, 1, "start at 0"),
        ("indptr", 2, 0, "decreases.* 1$"),
        ("indptr", 3, 99, "stored entries.* 2$"),
        ("indptr", 1, -5, "decreases.* 0$"),
    ],
)
@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_corrupt_sparse_indices(index_type, form, part, at, value, message):
    X = sparse.eye_array(3, format=form)
    X.indices, X.indptr = X.indices.astype(index_type), X.indptr.astype(index_type)
    getattr(X, part)[at] = value
    for call in CALLS.values():
        with pytest.raises(ValueError, match=f"X is a corrupt sparse matrix: .*{message}"):
            call(X, [0, 1, 1])


@pytest.mark.parametrize(
    "loss, y, outputs, message",
    [
        ("squared", [1], {}, "exactly one"),
        ("squared", [1], {"prediction": [1], "score": [1]}, "exactly one"),
        ("squared", [1, 2], {"prediction": [1]}, "y has 2 rows, but prediction has 1"),
        ("squared", [1], {"proba": [1]}, "prediction= or score="),
        ("logistic", [1], {"prediction": [0.5]}, "needs score="),
        ("logistic", [1], {"proba": [0.5]}, "'log' with proba="),
        ("log", [1], {"score": [0.5]}, "needs proba="),
        ("log", [1, 1], {"proba": [0.5, 1.5]}, "proba has 1.5 at row 1"),
        ("log", [1], {"proba": [[0.5, 0.7]]}, "row 0.*sum to 1"),
        ("poisson", [1, 1], {"prediction": [1, -1]}, "prediction has -1.* at row 1"),
        ("softmax", [1], {"score": [0.5]}, "one score for each class"),
        ("zero_one", [0, 1], {"prediction": [0, 0.7]}, "prediction has 0.7 at row 1"),
        ("zero_one", [0, 1], {"prediction": [-1, 1]}, "0 and 1.*-1 and 1"),
        ("zero_one", [0, 1], {"prediction": ["0", "1"]}, "no label could match"),
        ("sqared", [1], {"score": [1]}, "not a loss: use .*'squared'"),
        (fr.losses.Huber, [1], {"score": [1]}, r"write Huber\(...\)"),
    ],
)
def test_outputs_in_the_wrong_form(loss, y, outputs, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fr.mean_loss(loss, y, **outputs)


@pytest.mark.parametrize(
    "loss, f, message",
    [
        ("squared", fr.Linear().at([1, 2]), "X has 3 columns, but the hypothesis takes 2"),
        ("squared", fr.Linear(), "not a hypothesis"),
        ("squared", lambda X: [0, np.nan, 0], "NaN at row 1"),
        ("squared", lambda X: [0], "X has 3 rows"),
        ("squared", fr.Linear().at(np.eye(3)), "one score a row"),
        ("log", F, "needs probabilities"),
        ("hinge", fr.Conditional(fr.Linear(), "poisson").at([1, 2, 3]), "needs margins"),
        ("log", fr.Conditional(fr.Linear(), "gaussian").at([1, 2, 3]), "until all its parameters"),
    ],
)
def test_unusable_hypothesis(loss, f, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fr.empirical_risk(loss, f, np.eye(3), [0, 1, 1])


def test_bad_coefficients_and_predictions():
    with pytest.raises(ValueError, match="coef has NaN at row 1"):
        fr.Linear().at([0, np.nan])
    with pytest.raises(ValueError, match="X has NaN at row 0, column 1"):
        F.predict([[0, np.nan, 0]])
    with pytest.raises(ValueError, match="no useful gradient"):
        fr.risk_gradient("zero_one", F, np.eye(3), [0, 1, 1])
