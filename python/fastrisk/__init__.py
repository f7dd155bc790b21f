"""Statistical learning as model + strategy + algorithm."""

from fastrisk import (
    algorithms,
    bounds,
    designs,
    families,
    losses,
    penalties,
    priors,
    schedules,
    studies,
    terms,
    testing,
)
from fastrisk._auc import auc
from fastrisk._data.arrays import Counts
from fastrisk._data.parquet import scan_parquet
from fastrisk._errors import ConvergenceWarning, DivergenceError
from fastrisk._fastrisk import VERSION as __version__
from fastrisk._fit import Fit
from fastrisk._fit_all import fit_all
from fastrisk._grid import grid
from fastrisk._hypotheses import Hypothesis
from fastrisk._inference.summary import Summary
from fastrisk._loading import load
from fastrisk._method import Method
from fastrisk._models import Additive, Conditional, Constant, Finite, Linear, Polynomial, RandomFeatures
from fastrisk._network import Network
from fastrisk._nonlinear import Nonlinear
from fastrisk._outputs import mean_loss
from fastrisk._population import Empirical, Generated, Joint, Mixture, Sample, excess_risk, expected_risk
from fastrisk._results import Gradient, Risk
from fastrisk._risk import empirical_risk, risk_gradient, structural_risk
from fastrisk._runtime import get_threads, set_threads, show_config
from fastrisk._selection import CrossValidated, Path, Selection, compare, cross_validate, path, select
from fastrisk._strategies import ERM, MAP, MLE, SRM

__all__ = [
    "ERM",
    "MAP",
    "MLE",
    "SRM",
    "Additive",
    "Conditional",
    "Constant",
    "ConvergenceWarning",
    "Counts",
    "CrossValidated",
    "DivergenceError",
    "Empirical",
    "Finite",
    "Fit",
    "Generated",
    "Gradient",
    "Hypothesis",
    "Joint",
    "Linear",
    "Method",
    "Mixture",
    "Network",
    "Nonlinear",
    "Path",
    "Polynomial",
    "RandomFeatures",
    "Risk",
    "Sample",
    "Selection",
    "Summary",
    "__version__",
    "algorithms",
    "auc",
    "bounds",
    "compare",
    "cross_validate",
    "designs",
    "empirical_risk",
    "excess_risk",
    "expected_risk",
    "families",
    "fit_all",
    "get_threads",
    "grid",
    "load",
    "losses",
    "mean_loss",
    "path",
    "penalties",
    "priors",
    "risk_gradient",
    "scan_parquet",
    "schedules",
    "select",
    "set_threads",
    "show_config",
    "structural_risk",
    "studies",
    "terms",
    "testing",
]
