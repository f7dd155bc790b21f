"""SGD starts fast and stalls at its noise, GD is slow and steady, and SVRG has the merits of both."""

import fastrisk as fr
import matplotlib.pyplot as plt
from fastrisk.algorithms import GD, SGD, SVRG


def main(repeats=3):
    truth = fr.Conditional(fr.Linear(), fr.families.Bernoulli()).at([0.3] * 20)
    X, y = fr.Joint(fr.designs.Gaussian(20, cov=[0.8**j for j in range(20)]), truth).sample(20_000).arrays()
    algorithms = {
        "GD": GD(step=4, max_iter=60, tol=0),
        "SGD": SGD(batch_size=16, step=0.1, epochs=60, tol=0),
        "SVRG": SVRG(batch_size=16, step=0.1, epochs=20, tol=0),
    }
    study = fr.studies.optimizers(fr.Linear(), fr.SRM("logistic", "l2", 1e-3), algorithms, X, y, repeats=repeats)
    print(study)
    figure, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    study.plot(axes[0], "passes")
    study.plot(axes[1], "seconds")
    return figure


if __name__ == "__main__":
    main().savefig("gd_sgd_svrg.png", dpi=80)
