"""The risk at which SGD stalls is proportional to its step over its batch size."""

import fastrisk as fr
import matplotlib.pyplot as plt
import numpy as np
from fastrisk.algorithms import SGD


def main(repeats=40):
    truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=1)).at([1.0] * 10)
    P = fr.Joint(fr.designs.Gaussian(10), truth)
    sweep = fr.grid(SGD, step=np.geomspace(1e-3, 5e-2, 8), batch_size=[1, 4, 16, 64])
    study = fr.studies.trajectory(fr.Linear(), fr.ERM("squared"), sweep, P, rows=[400_000], repeats=repeats)
    print(study)
    figure, axes = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    study.plot(axes[0], against="step")
    study.plot(axes[1], against=("step", "batch_size"))
    return figure


if __name__ == "__main__":
    main().savefig("noise_floor.png", dpi=80)
