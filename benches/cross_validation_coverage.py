"""How often the 95% interval of cross-validation holds the method's mean risk at the folds' training size.

Prints the table of docs/selection.md: `python benches/cross_validation_coverage.py [data sets]`.
"""

import sys
import warnings

import fastrisk as fr
import numpy as np

ROWS = 100
SCHEMES = {"5-fold": (5, 80), "Hold-out of 0.2": (0.2, 80), "Leave-one-out": ("loo", 99)}
"""`folds`, and the training size."""
SETTINGS = [
    # The name, the columns, the first column's coefficient, the strategy and the validation loss.
    ("Least squares", 5, 0, fr.ERM("squared"), "squared"),
    ("Least squares", 20, 0, fr.ERM("squared"), "squared"),
    ("Least squares", 50, 0, fr.ERM("squared"), "squared"),
    ("Least squares", 70, 0, fr.ERM("squared"), "squared"),
    ("Ridge, λ = 0.02", 200, 1, fr.SRM("squared", "l2", 0.02), "squared"),
    ("Lasso, λ = 0.2", 50, 1, fr.SRM("squared", "l1", 0.2), "squared"),
    ("Logistic error rate, λ = 0.01", 20, 1, fr.SRM("logistic", "l2", 0.01), "zero_one"),
    ("The same on pure noise", 2, 0, fr.SRM("logistic", "l2", 0.01), "zero_one"),
]


def draw(rng, rows, columns, signal, loss):
    X = rng.standard_normal((rows, columns))
    y = signal * X[:, 0] + rng.standard_normal(rows)
    return X, y > 0 if loss == "zero_one" else y


def mean_risk(rng, method, rows, columns, signal, loss, fits=2000):
    """Over fresh training sets, each judged on fresh rows."""
    samples = ([draw(rng, rows, columns, signal, loss) for _ in range(2)] for _ in range(fits))
    return np.mean([fr.empirical_risk(loss, method.fit(*train), *test).value for train, test in samples])


def main(repeats):
    print(f"| Method | Columns | {' | '.join(SCHEMES)} |\n|{' --- |' * (2 + len(SCHEMES))}")
    for name, columns, signal, strategy, loss in SETTINGS:
        rng, method, cells = np.random.default_rng(0), fr.Method(fr.Linear(), strategy), []
        truths = {size: mean_risk(rng, method, size, columns, signal, loss) for size in (80, 99)}
        for folds, size in SCHEMES.values():
            samples = (draw(rng, ROWS, columns, signal, loss) for _ in range(repeats))
            risks = [fr.cross_validate(method, *sample, folds, loss) for sample in samples]
            low, high = np.transpose([risk.interval() for risk in risks])
            coverage = np.mean((low <= truths[size]) & (truths[size] <= high))
            width = np.median(high - low) / (3.92 * np.std([risk.value for risk in risks]))
            cells.append(f"{coverage:.0%} ({width:.1f})")
        print(f"| {name} | {columns} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", fr.ConvergenceWarning)
    main(int(sys.argv[1]) if sys.argv[1:] else 300)
