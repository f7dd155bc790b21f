"""The finite-class bound beside the deviation that it bounds, for 100 threshold classifiers."""

import fastrisk as fr
import numpy as np


def main(repeats=300):
    P = fr.Joint(fr.designs.Gaussian(1), fr.Conditional(fr.Linear(), fr.families.Bernoulli()).at([2.0]))
    thresholds = fr.Finite([fr.Linear().at([1.0], -cut) for cut in np.linspace(-2, 2, 100)])
    study = fr.studies.uniform_deviation("zero_one", thresholds, P, np.geomspace(30, 30_000, 7), repeats)
    print(study, study.rate(), sep="\n")
    print("rows for a deviation of 0.01:", fr.bounds.sample_size("finite_class", 0.01, size=100))
    return study.plot().figure


if __name__ == "__main__":
    main().savefig("finite_class_bound.png", dpi=80)
