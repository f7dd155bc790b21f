"""On small samples a logistic MLE is poor, or does not exist. A prior helps, and fades as n grows."""

import fastrisk as fr
import matplotlib.pyplot as plt
import numpy as np


def main(repeats=500):
    model = fr.Conditional(fr.Linear(), fr.families.Bernoulli())
    P = fr.Joint(fr.designs.Gaussian(5), model.at([1.0, -1.0, 0.5, 0.0, 0.0]))
    figure, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    for ax, strategy in zip(axes, [fr.MLE(), fr.MAP(fr.priors.Gaussian(sd=1))], strict=True):
        study = fr.studies.learning_curve(fr.Method(model, strategy), P, np.geomspace(20, 5000, 8), repeats)
        print(study, study.rate(), sep="\n", end="\n\n")
        study.plot(ax).set_title(str(strategy))
    return figure


if __name__ == "__main__":
    main().savefig("mle_against_map.png", dpi=80)
