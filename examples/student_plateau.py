"""A student network first makes all its units alike, and lingers there until each picks one of the teacher's."""

import fastrisk as fr
import numpy as np


def main(repeats=10):
    d, model = 50, fr.Network(2, "erf", bias=False)
    teacher = fr.Conditional(model, fr.families.Gaussian(sd=0.01)).at(weights=np.eye(d, 2), output=[1, 1])
    P = fr.Joint(fr.designs.Gaussian(d), teacher)
    start = model.at(weights=np.random.default_rng(0).normal(0, 1e-3, (d, 2)), output=[1, 1])
    sgd, rows = fr.algorithms.SGD(batch_size=1, step=0.2 / d), np.geomspace(10, 1e5, 50)
    study = fr.studies.trajectory(model, fr.ERM("squared"), sgd, P, rows, repeats, start=start)
    print(study)
    return study.plot().figure


if __name__ == "__main__":
    main().savefig("student_plateau.png", dpi=80)
