"""The risk of the minimum-norm fit peaks where the features just suffice to interpolate, and then falls again."""

import fastrisk as fr
import numpy as np


def main(repeats=50):
    truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=0.3)).at(np.full(8, 8**-0.5))
    P = fr.Joint(fr.designs.Gaussian(8), truth)
    widths = [3, 6, 12, 25, 40, 50, 59, 70, 90, 150, 300, 600]
    ax = None
    for name, strategy in {"no penalty": fr.ERM("squared"), "ridge": fr.SRM("squared", "l2", lam=1e-3)}.items():
        methods = [fr.Method(fr.RandomFeatures(width, bandwidth=4), strategy) for width in widths]
        study = fr.studies.complexity(methods, P, n=60, repeats=repeats, draws=4000)
        print(study, end="\n\n")
        ax = study.plot(ax, "expected_risk", label=name)
    return ax.figure


if __name__ == "__main__":
    main().savefig("double_descent.png", dpi=80)
