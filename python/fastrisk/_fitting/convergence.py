"""The warnings and errors of a fit that did not converge."""

import math

from fastrisk._errors import DivergenceError
from fastrisk._fit import Fit
from fastrisk._links import Link
from fastrisk._network import Network
from fastrisk._nonlinear import Nonlinear
from fastrisk._solution import Solution
from fastrisk.losses import Perceptron

MOST_NAMES = 10
"""Of the columns that a warning lists."""


def divergence(solution: Solution) -> DivergenceError:
    objectives, passes, seconds = solution.history.reshape(-1, 3).T
    growth = f"the objective grew from {objectives[0]:.3e} to {objectives[-1]:.3e} in {len(objectives) - 1} iterations"
    history = {"objective": objectives, "passes": passes, "seconds": seconds}
    return DivergenceError(f"{growth}: use a smaller step, or step=None", history)


def convergence_warning(fit: Fit, solution: Solution, halted: bool) -> str | None:
    """The warning's text, if one is due. `halted` says that the user's callback ended the fit."""
    if solution.status == "no_minimizer":
        schema = fit._parametric().schema
        columns = sorted(schema.order[solution.columns]) if schema and schema.numbers_first else solution.columns
        names = [fit.feature_names[j] if fit.feature_names else j for j in columns]
        shown = ", ".join(map(repr, names[:MOST_NAMES]))
        shown += f" and {len(names) - MOST_NAMES} more" if len(names) > MOST_NAMES else ""
        along = f"column{'s' * (len(names) > 1)} {shown}"
        what = "the zero targets" if fit.link == Link.LOG else "the classes"
        if not names:
            return "there is no minimiser: every target is zero, so the intercept falls without bound"
        return (
            f"there is no minimiser: separation of {what} along {along} lets the coefficients grow without bound. "
            "Add a penalty or a prior, or drop the columns"
        )
    if solution.status == "collapsed":
        return (
            f"there is no minimiser: the fit is exact, so the estimated scale of {fit.method.model!r} collapses. "
            "Give it a value"
        )
    if not solution.are_lams_settled:
        return (
            "the lams of REML did not settle, as when classes are nearly separated or terms are nearly collinear: "
            "centre the numbers in an Interaction, or choose lam with select"
        )
    first, is_perceptron = fit.history["objective"][0], isinstance(fit.method.strategy.loss, Perceptron)
    # A run that starts at the minimum may end a rounding error above it.
    has_risen = fit.status == "stopped" and fit.objective > first and not math.isclose(fit.objective, first)
    if has_risen and getattr(fit.method.algorithm, "step", None) is not None and not is_perceptron:
        return (
            f"{fit.method.algorithm!r} ended above its start, at an objective of {fit.objective:.3e} "
            f"from {first:.3e}: use a smaller step or step=None, or shuffle rows that are stored in sorted order"
        )
    if fit.status == "stopped" and not halted and (fit.method._recipe.budget is None):
        if is_perceptron:
            return (
                "the perceptron still makes mistakes, so the classes may not be separable: use 'hinge', or set epochs"
            )
        cause, remedy = "its default budget ended", "Set max_iter, epochs or tol, or use another algorithm"
        if solution.status == "stalled":
            cause = "rounding prevents further progress"
            remedy = "Centre and rescale the columns, drop nearly dependent ones, or use a stronger penalty"
            if isinstance(fit.method._scores, Network | Nonlinear):
                cause = "no step that it tries lowers the objective, as at a kink or at the edge of the model's domain"
                remedy = "Use Auto, another start or a larger tol"
            if hasattr(fit.method.strategy.loss, "derivative"):
                cause += ", or the loss has a kink or a wrong derivative (see fastrisk.testing.check_loss)"
        return f"{fit.method.algorithm!r} stopped with a gap of {fit.gap:.1e}: {cause}. {remedy}"
    return None
