"""The demo, `python -m fastrisk`: a risk and a mini-batch fit on ten million rows beside NumPy, then two studies."""

import argparse
import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np

import fastrisk as fr
from fastrisk._values import Floats

T = TypeVar("T")
COLUMNS, BATCH, STEP = 10, 32, 0.02


def numpy_risk(coef: Floats, X: Floats, y: Floats) -> float:
    z = X @ coef
    return float(np.mean(np.logaddexp(0, z) - y * z))


def numpy_epoch(X: Floats, y: Floats) -> Floats:
    coef, order = np.zeros(COLUMNS), np.random.default_rng(1).permutation(len(y))
    for first in range(0, len(y), BATCH):
        rows = order[first : first + BATCH]
        batch = X[rows]
        coef -= STEP / len(rows) * ((1 / (1 + np.exp(-(batch @ coef))) - y[rows]) @ batch)
    return coef


def timed(call: Callable[[], T], repeats: int = 1) -> tuple[T, float]:
    """The result, and the shortest time."""
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - began)
    return result, min(seconds)


def show(name: str, seconds: float, risk: float, note: str = "") -> None:
    print(f"  {name:<9}{seconds:8.3f} s   risk {risk:.12f}   {note}".rstrip(), flush=True)


def main(rows: int = 10_000_000, plot: str | None = None) -> None:
    fr.show_config()
    print(f"\nDrawing {rows:,} rows of {COLUMNS} columns from a logistic model", flush=True)
    rng = np.random.default_rng(0)
    X, truth = rng.standard_normal((rows, COLUMNS)), np.linspace(-1, 1, COLUMNS)
    y = (X @ truth > rng.logistic(size=rows)).astype(float)

    print("\nLogistic risk of the true coefficients (best of 3)")
    risk, ours = timed(lambda: fr.empirical_risk("logistic", fr.Linear().at(truth), X, y), 3)
    value, theirs = timed(lambda: numpy_risk(truth, X, y), 3)
    show("NumPy", theirs, value)
    show("fastrisk", ours, risk.value, f"{theirs / ours:.1f}x NumPy's speed, standard error {risk.stderr:.1e}")

    print(f"\nOne shuffled epoch of SGD in batches of {BATCH} (each side shuffles in its own way)")
    model, strategy = fr.Linear(intercept=False), fr.ERM("logistic")
    fit, ours = timed(lambda: fr.Method(model, strategy, fr.algorithms.SGD(BATCH, STEP, epochs=1)).fit(X, y))
    coef, theirs = timed(lambda: numpy_epoch(X, y))
    show("NumPy", theirs, numpy_risk(coef, X, y))
    show("fastrisk", ours, fit.objective, f"{theirs / ours:.1f}x NumPy's speed")

    print("\nThe minimiser, with nothing tuned")
    fit, ours = timed(lambda: fr.Method(model, strategy).fit(X, y))
    show("fastrisk", ours, fit.objective, f"{fit.status} in {fit.passes:.1f} passes, gap {fit.gap:.0e}")

    print("\nHow fast the empirical risk approaches the expected risk")
    best = fr.Conditional(fr.Linear(), fr.families.Bernoulli()).at(truth)
    population = fr.Joint(fr.designs.Gaussian(COLUMNS), best)
    study = fr.studies.convergence("logistic", best, population, np.geomspace(100, rows, 6), repeats=20)
    print(study, study.rate(), sep="\n")

    print("\nA sweep of SGD's step on a stream of least squares, beside its exact law")
    line = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=1)).at(truth)
    stream = fr.Joint(fr.designs.Gaussian(COLUMNS), line)
    sweep = fr.grid(fr.algorithms.SGD, batch_size=1, step=[0.0003, 0.001, 0.003, 0.01, 0.03])
    study = fr.studies.trajectory(model, fr.ERM("squared"), sweep, stream, np.geomspace(1, 1e5, 40), repeats=100)
    measured, laws = study["excess_risk"][:, :, -1].mean(axis=0), study.laws["excess_risk"].values[:, -1]
    for label, mean, law in zip(study.labels, measured, laws, strict=True):
        print(f"  {label:<13}mean excess risk {mean:.4f} after {study.grid[-1]:,} rows, law {law:.4f}")
    if plot:
        study.plot().figure.savefig(plot)
        print(f"The plot is in {plot}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m fastrisk", description=__doc__)
    parser.add_argument("--plot", metavar="FILE", help="save the sweep's plot, which needs the 'plot' extra")
    main(plot=parser.parse_args().plot)
