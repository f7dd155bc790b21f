//! The area under the ROC curve.

use fastrisk_core::select::{Area, Ranked};
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

use crate::attend::attend;

type Floats<'py> = PyReadonlyArray1<'py, f64>;

/// The area of `scores`, less that of any `others`, with its variance and the independent units of the smaller class.
/// `groups` is each row's group, and the number of groups.
#[pyfunction]
pub fn auc(
    is_positive: PyReadonlyArray1<bool>,
    scores: Floats,
    others: Option<Floats>,
    weights: Option<Floats>,
    counts: bool,
    groups: Option<(PyReadonlyArray1<u32>, usize)>,
) -> PyResult<(f64, f64, f64)> {
    let rows = Ranked {
        is_positive: is_positive.as_slice()?,
        weights: weights.as_ref().map_or(Ok(&[][..]), Floats::as_slice)?,
        counts,
        groups: groups.as_ref().map(|(codes, count)| codes.as_slice().map(|codes| (codes, *count))).transpose()?,
    };
    let (py, scores, others) = (scores.py(), scores.as_slice()?, others.as_ref().map(Floats::as_slice).transpose()?);
    let Area { value, variance, units } = attend(py, Some(false), |watch| rows.area(scores, others, watch))?;
    Ok((value, variance, units))
}
