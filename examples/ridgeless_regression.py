"""Least squares of minimum norm is worst where the rows just suffice to determine it. A ridge removes the peak."""

import fastrisk as fr
import numpy as np


def main(repeats=50):
    d = 200
    truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=0.5)).at(np.full(d, d**-0.5))
    P, slopes = fr.Joint(fr.designs.Gaussian(d), truth), fr.Linear(intercept=False)
    learners = {
        "no penalty": fr.Method(slopes, fr.ERM("squared")),
        "best ridge": fr.Method(slopes, fr.SRM("squared", "l2", lam=lambda n: 2 * 0.5**2 * d / n)),
    }
    sizes = [30, 50, 80, 120, 150, 175, 190, 196, 204, 210, 225, 260, 330, 500, 800, 1500]
    study = fr.studies.learning_curve(learners, P, sizes, repeats)
    print(study, study.rate(), sep="\n")
    ax = study.plot()
    ax.set_ylim(bottom=3e-3)
    ax.legend(loc="lower left", fontsize="small")
    return ax.figure


if __name__ == "__main__":
    main().savefig("ridgeless_regression.png", dpi=80)
