"""Paths, cross-validation, model selection and paired comparisons."""

from fastrisk._selection.choice import Selection, select
from fastrisk._selection.comparison import compare
from fastrisk._selection.paths import Path, path
from fastrisk._selection.validation import CrossValidated, cross_validate

__all__ = ["CrossValidated", "Path", "Selection", "compare", "cross_validate", "path", "select"]
