"""Gradient descent that stops after t steps of η is nearly a ridge with lam = 1/(η·t)."""

import fastrisk as fr
import matplotlib.pyplot as plt
import numpy as np
from fastrisk.algorithms import GD


def main(repeats=100):
    d, n, step = 50, 60, 0.02
    truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=1)).at([0.25] * d)
    P = fr.Joint(fr.designs.Gaussian(d), truth)
    model, steps = fr.Linear(intercept=False), np.unique(np.geomspace(1, 5000, 25).round())
    stopped = fr.studies.trajectory(model, fr.ERM("squared"), GD(step), P, n * steps, repeats, n=n)
    ridges = [fr.Method(model, fr.SRM("squared", "l2", lam)) for lam in 1 / (step * steps)]
    ridge = fr.studies.complexity(ridges, P, n, repeats)
    print(f"Least mean excess risk: {stopped['excess_risk'].mean(axis=0).min():.3f} by early stopping,", end=" ")
    print(f"{ridge['excess_risk'].mean(axis=0).min():.3f} by ridge")
    figure, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    stopped.plot(axes[0], against="updates")
    ridge.plot(axes[1]).invert_xaxis()
    return figure


if __name__ == "__main__":
    main().savefig("early_stopping.png", dpi=80)
