"""Repeated experiments against known risks: each gives a table, a plot and, over sizes, a rate.

Replicate r of a seed is always the same sample, so adding replicates leaves the earlier ones unchanged, and the
numbers do not depend on threads, executors or checkpoints. Every study takes:

    progress: Whether to show a bar. By default, on long studies in a terminal or a notebook.
    checkpoint: A file that keeps finished work. The same call resumes from it, and may ask for more repeats.
    executor: Any `concurrent.futures` executor, to spread the work over.
"""

from fastrisk.studies._deviation import convergence, uniform_deviation
from fastrisk.studies._learning import complexity, learning_curve
from fastrisk.studies._loading import load
from fastrisk.studies._optimizers import optimizers
from fastrisk.studies._rate import Rate
from fastrisk.studies._result import Law, Study
from fastrisk.studies._table import Table
from fastrisk.studies._trajectory import trajectory

__all__ = [
    "Law",
    "Rate",
    "Study",
    "Table",
    "complexity",
    "convergence",
    "learning_curve",
    "load",
    "optimizers",
    "trajectory",
    "uniform_deviation",
]
