"""A polynomial of degree 9 passes through ten noisy points and misses the curve. A penalty cures it."""

import fastrisk as fr
import matplotlib.pyplot as plt
import numpy as np


def sine(X):
    return np.sin(2 * np.pi * X[:, 0])


def main(repeats=300):
    P = fr.Joint(fr.designs.Uniform(1), fr.Conditional(sine, fr.families.Gaussian(sd=0.3)))
    X, y = fr.Joint(fr.designs.Fixed(np.linspace(0, 1, 10)), P.truth).sample(10, seed=1).arrays()
    figure, axes = plt.subplots(2, 3, figsize=(12, 7), layout="constrained")

    methods = {f"degree {degree}": fr.Method(fr.Polynomial(degree), fr.ERM("squared")) for degree in (0, 1, 3, 9)}
    methods["degree 9, SRM"] = fr.Method(fr.Polynomial(9), fr.SRM("squared", "l2", lam=1e-5))
    grid = np.linspace(0, 1, 300)[:, None]
    for ax, (name, method) in zip(axes.flat, methods.items(), strict=False):
        fit = method.fit(X, y)
        ax.plot(grid, sine(grid), color="grey", label="truth")
        ax.plot(grid, fit.predict(grid), label="fit")
        ax.plot(X, y, "o", label="sample")
        risks = f"empirical risk {fit.empirical_risk:.3f}, expected {fr.expected_risk('squared', fit, P):.3f}"
        ax.set(title=f"{name}\n{risks}", xlabel="x", ylabel="y", ylim=(-2, 2))
    axes[0, 0].legend()

    methods = [fr.Method(fr.Polynomial(9), fr.SRM("squared", "l2", lam)) for lam in np.geomspace(1e-9, 1, 10)]
    study = fr.studies.complexity(methods, P, n=30, repeats=repeats)
    print(study.bias_variance())
    study.plot(axes[1, 2], "bias_variance").set_title("degree 9 on 30 random points")
    return figure


if __name__ == "__main__":
    main().savefig("polynomial_overfitting.png", dpi=70)
