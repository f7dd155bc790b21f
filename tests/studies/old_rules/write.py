"""Writes this folder's files. It must be run with the package of commit e41c02f."""

import json
import shutil
from functools import partial
from pathlib import Path

import fastrisk as fr
from fastrisk.algorithms import SGD, Adam

HERE = Path(__file__).parent
P = fr.Joint(fr.designs.Gaussian(2), fr.Conditional(fr.Linear(), fr.families.Gaussian(2)).at([1.0, -1.0]))
STUDENT = fr.Conditional(fr.Linear(), fr.families.StudentT(3))
SHUFFLED = fr.Method(fr.Linear(), fr.ERM("squared"), SGD(4, 0.02, 2, tol=0, seed=3))
BOTH = [fr.Method(STUDENT, fr.MLE()), fr.Method(STUDENT, fr.MLE(), Adam(4, 0.05, 2, tol=0))]
STUDIES = {
    "shuffled": partial(fr.studies.learning_curve, SHUFFLED, P, [20, 40], seed=1),
    "student": partial(fr.studies.learning_curve, BOTH[0], P, [40], loss="squared"),
    "both": partial(fr.studies.complexity, BOTH, P, 40, loss="squared"),
}
X, y = P.sample(60).arrays()
RACES = {
    "logistic": partial(fr.studies.optimizers, fr.Linear(), fr.ERM("logistic"), [SGD(epochs=2)], X, y > 0),
    "student": partial(fr.studies.optimizers, STUDENT, fr.MLE(), [SGD(epochs=2)], X, y),
}

if __name__ == "__main__":
    for name, study in STUDIES.items():
        begun, longer = HERE / f"{name}_checkpoint.npz", HERE / f"{name}_study.npz"
        study(repeats=2, checkpoint=begun)
        study(repeats=4, checkpoint=shutil.copy(begun, longer)).save(longer)
    found = {name: race(checkpoint=HERE / f"{name}_optimizers.npz")["suboptimality"] for name, race in RACES.items()}
    (HERE / "suboptimality.json").write_text(json.dumps({name: one.item() for name, one in found.items()}))
