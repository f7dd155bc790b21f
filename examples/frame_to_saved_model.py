"""From a table with a text column to a selected, summarised and saved model.

The table is the diabetes data of Efron, Hastie, Johnstone and Tibshirani, which ships with scikit-learn.
"""

import fastrisk as fr
import matplotlib.pyplot as plt
from sklearn.datasets import load_diabetes


def main(path="diabetes.json"):
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    X["sex"] = X["sex"].map({1: "first", 2: "second"})

    lasso = fr.Method(fr.Linear(), fr.SRM("squared", "l1", standardize=True))
    ridge = fr.Method(fr.Linear(), fr.SRM("squared", "l2", standardize=True))
    chosen = fr.select(ridge, X, y, lams=40, rule="1se", nested=5)
    print(chosen, chosen.best.summary(X, y), sep="\n")

    chosen.best.save(path)
    print("The saved model predicts", fr.load(path).predict(X.head(3)))

    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    fr.path(lasso, X, y).plot(left)
    chosen.plot(right)
    return figure


if __name__ == "__main__":
    main().savefig("frame_to_saved_model.png", dpi=80)
