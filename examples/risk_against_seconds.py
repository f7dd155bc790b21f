"""An optimiser need only reach the error of the sample: beyond it, the excess risk stays where it is."""

import fastrisk as fr
import matplotlib.pyplot as plt
from fastrisk.algorithms import GD, SGD, Newton


def main(repeats=1):
    truth = fr.Conditional(fr.Linear(), fr.families.Bernoulli()).at([0.3] * 50)
    P = fr.Joint(fr.designs.Gaussian(50, cov=[0.9**j for j in range(50)]), truth)
    X, y = P.sample(200_000).arrays()
    algorithms = {
        "GD": GD(step=6, max_iter=200, tol=0),
        "SGD": SGD(batch_size=16, step=0.25, epochs=2, average=True, every=500, tol=0),
        "Newton": Newton(),
    }
    study = fr.studies.optimizers(fr.Linear(), fr.ERM("logistic"), algorithms, X, y, repeats=repeats, test=P)
    print(study)
    figure, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    for ax, against in zip(axes, ["passes", "seconds"], strict=True):
        study.plot(ax, "excess_risk", against=against).set_xscale("log")
    return figure


if __name__ == "__main__":
    main().savefig("risk_against_seconds.png", dpi=80)
