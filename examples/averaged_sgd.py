"""SGD with a constant step stalls at its noise, and the mean of its iterates reaches the rate 1/n."""

import fastrisk as fr
import numpy as np
from fastrisk.algorithms import SGD


def main(repeats=40):
    truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=1)).at([1.0] * 10)
    P = fr.Joint(fr.designs.Gaussian(10), truth)
    sweep = fr.grid(SGD, batch_size=1, step=0.01, average=[False, True, 0.5])
    study = fr.studies.trajectory(fr.Linear(), fr.ERM("squared"), sweep, P, np.geomspace(1, 1e6, 40), repeats)
    for label, rate in study.rate(sizes=(1e4, 1e6)).items():
        print(f"{label}: {rate}")
    return study.plot().figure


if __name__ == "__main__":
    main().savefig("averaged_sgd.png", dpi=80)
