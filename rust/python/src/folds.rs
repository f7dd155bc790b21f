//! Views of the rows of a fold.

use std::sync::Arc;

use fastrisk_core::data::Fold;
use numpy::{PyReadonlyArray1, PyUntypedArray};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arrays::values;
use crate::data::Data;

/// A view of these rows, of which `n` count. `total_weight` is theirs, if it is not `n`.
///
/// `counts` and `y` have an entry for each of the rows, and replace their weights and targets. `outputs` names the
/// columns of the offset that are kept.
#[pyfunction]
#[pyo3(signature = (data, rows, n, counts=None, y=None, outputs=None, total_weight=None))]
pub fn subset(
    data: &Data,
    rows: PyReadonlyArray1<usize>,
    n: u64,
    counts: Option<Bound<PyUntypedArray>>,
    y: Option<Bound<PyUntypedArray>>,
    outputs: Option<Vec<usize>>,
    total_weight: Option<f64>,
) -> PyResult<Data> {
    let (source, rows) = (data.local()?, rows.as_slice()?.to_vec());
    let shape = source.shape();
    if !shape.picks || rows.iter().any(|row| *row >= shape.rows) {
        return Err(PyValueError::new_err("these rows cannot be picked"));
    }
    let (weight, y) = (values(counts.as_ref())?, values(y.as_ref())?);
    if [&weight, &y].iter().any(|given| !given.is_empty() && given.len() != rows.len()) {
        return Err(PyValueError::new_err("counts and y must have an entry for each of the rows"));
    }
    let mut view = Data::of(Arc::new(Fold { source, rows, weight, y, outputs }));
    (view.n, view.counts) = (n, data.counts);
    view.weight = total_weight.unwrap_or(n as f64);
    Ok(view)
}
