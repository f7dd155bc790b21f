"""Data and methods that several of these tests share."""

import fastrisk as fr
import numpy as np
import pandas as pd


def fit(loss, X, y=None, penalty=None, lam=None, model="linear", algorithm=None, **data):
    strategy = fr.SRM(loss, penalty, lam) if penalty else fr.ERM(loss)
    return fr.Method(model, strategy, algorithm).fit(X, y, **data)


def params(result):
    return np.r_[np.ravel(result.intercept), result.coef.ravel()]


def inputs(n=600, seed=0):
    """Text and numbers in turn, so that the engine's order is not the user's."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "city": rng.choice(["Oslo", "Lima", "Pune"], n),
            "age": rng.normal(40, 10, n),
            "plan": rng.choice(["b", "a"], n),
            "visits": rng.integers(0, 5, n),
        }
    )


def one_hot(X, drop=("city", "plan")):
    """The matrix that a frame stands for, made by pandas."""
    blocks = [
        X[[name]]
        if pd.api.types.is_numeric_dtype(X[name])
        else pd.get_dummies(X[name], drop_first=name in drop).rename(columns=lambda level, n=name: f"{n}[{level}]")
        for name in X
    ]
    return pd.concat(blocks, axis=1).astype(float)


def table(n=600, seed=0):
    """Inputs with a target of each kind, weights and offsets."""
    X, rng = inputs(n, seed), np.random.default_rng(seed + 1)
    z = 0.03 * (X.age - 40) + 0.8 * (X.city == "Oslo") - 0.5 * (X.plan == "b") + 0.1 * X.visits
    return X.assign(
        real=z + rng.normal(size=n),
        count=rng.poisson(np.exp(z)),
        label=np.where(z + rng.logistic(size=n) > 0, "yes", "no"),
        share=1 / (1 + np.exp(-z - rng.normal(size=n))),
        kind=np.array(["u", "v", "w"])[np.digitize(z + rng.logistic(size=n), [-0.5, 1])],
        weight=rng.integers(0, 4, n),
        shift=rng.normal(0, 0.1, n),
    )


INPUTS = ["city", "age", "plan", "visits"]
_linear, _families = fr.Linear(), fr.families

# A method and the column of its target, for every kind of request that an algorithm makes.
METHODS = {
    "least squares": (fr.Method(_linear, fr.ERM("squared")), "real"),
    "lasso": (fr.Method(_linear, fr.SRM("squared", "l1", 0.02, standardize=True)), "real"),
    "logistic": (fr.Method(_linear, fr.ERM("logistic")), "label"),
    "proportions": (fr.Method(_linear, fr.ERM("logistic")), "share"),
    "softmax": (fr.Method(_linear, fr.SRM("softmax", "l2", 0.01)), "kind"),
    "hinge": (fr.Method(_linear, fr.SRM("hinge", "l2", 0.01)), "label"),
    "lbfgs": (fr.Method(_linear, fr.SRM("poisson", "l2", 0.01), "lbfgs"), "count"),
    "bounds": (fr.Method(fr.Linear(lower=0), fr.ERM(fr.losses.Huber(1))), "real"),
    "poisson": (fr.Method(fr.Conditional(_linear, _families.Poisson()), fr.MAP(fr.priors.Gaussian(1))), "count"),
    "student": (fr.Method(fr.Conditional(_linear, _families.StudentT(4)), fr.MLE()), "real"),
    "gaussian": (fr.Method(fr.Conditional(_linear, _families.Gaussian()), fr.MLE()), "real"),
    "polynomial": (fr.Method(fr.Polynomial(2), fr.ERM("squared")), "real"),
    "fourier": (fr.Method(fr.RandomFeatures(20, 10.0), fr.SRM("logistic", "l2", 0.01)), "label"),
    "constant": (fr.Method(fr.Constant(), fr.ERM("poisson")), "count"),
}


class Quartic(fr.losses.Loss):
    def value(self, y, z):
        return (y - z) ** 4

    def derivative(self, y, z):
        return -4 * (y - z) ** 3
