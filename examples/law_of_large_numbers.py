"""The empirical risk approaches the expected risk like 1/√n, unless the loss has heavy tails."""

import fastrisk as fr
import matplotlib.pyplot as plt
import numpy as np


def main(repeats=300):
    figure, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    for ax, noise in zip(axes, [fr.families.Gaussian(sd=1), fr.families.StudentT(df=2.5)], strict=True):
        truth = fr.Conditional(fr.Linear(), noise).at([1.0])
        P = fr.Joint(fr.designs.Gaussian(1), truth)
        study = fr.studies.convergence("squared", truth, P, sizes=np.geomspace(100, 1e6, 9), repeats=repeats)
        print(study, study.rate(), sep="\n", end="\n\n")
        study.plot(ax).set_title(f"{noise} noise: slope {study.rate().slope:.2f}")
    return figure


if __name__ == "__main__":
    main().savefig("law_of_large_numbers.png", dpi=80)
