"""Under a power-law spectrum, the risk of one-pass SGD is a power of the rows seen."""

import fastrisk as fr
import matplotlib.pyplot as plt
import numpy as np
from fastrisk.algorithms import SGD


def main(repeats=10):
    d, rows = 2000, np.geomspace(10, 3e4, 25)
    truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=0)).at(np.ones(d))
    figure, ax = plt.subplots(layout="constrained")
    for a in 1.5, 2, 3:
        P = fr.Joint(fr.designs.Gaussian(d, cov=np.arange(1.0, d + 1) ** -a), truth)
        study = fr.studies.trajectory(fr.Linear(intercept=False), fr.ERM("squared"), SGD(1, 0.05), P, rows, repeats)
        print(f"a = {a}, where the limit is {1 / a - 1:.2f}: {study.rate(sizes=(100, 3e4))}")
        study.plot(ax, label=f"a = {a}")
    return figure


if __name__ == "__main__":
    main().savefig("scaling_laws.png", dpi=80)
