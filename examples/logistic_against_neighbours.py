"""On two normal classes a linear rule is right, and learns at the rate 1/n. One neighbour never reaches Bayes's."""

import fastrisk as fr
import numpy as np
from sklearn.neighbors import KNeighborsClassifier


def growing_neighbourhood(X, y):
    return KNeighborsClassifier(round(len(y) ** 0.5)).fit(X, y)


def main(repeats=40):
    P = fr.Mixture([[-1, 0, 0], [1, 0, 0]])
    learners = {
        "logistic regression": fr.Method(fr.Linear(), fr.SRM("logistic", "l2", lam=lambda n: 1 / n)),
        "1 neighbour": KNeighborsClassifier(1),
        "sqrt(n) neighbours": growing_neighbourhood,
    }
    study = fr.studies.learning_curve(learners, P, np.geomspace(20, 2000, 5), repeats, loss="zero_one", draws=4000)
    print(study, study.rate(), sep="\n")
    return study.plot().figure


if __name__ == "__main__":
    main().savefig("logistic_against_neighbours.png", dpi=80)
