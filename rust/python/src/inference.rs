//! Covariances, and the curvature behind leave-one-out.

use fastrisk_core::fit::Problem;
use fastrisk_core::inference::{self, Curvature, Estimator, Fitted, Refusal, Terms};
use fastrisk_core::{Mat, Result, Watch};
use numpy::{IntoPyArray, PyArray1, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::values;
use crate::attend::attend;
use crate::data::Data;
use crate::fit::Constraints;
use crate::loss::CompiledLoss;

type Array<'py> = Bound<'py, PyUntypedArray>;

/// The fields of `fastrisk._inference.curvature.Fitted`.
#[derive(FromPyObject)]
pub struct GivenFit<'py> {
    kernel: Bound<'py, CompiledLoss>,
    data: Bound<'py, Data>,
    params: Array<'py>,
    shift: Option<Array<'py>>,
    constraints: Constraints<'py>,
    has_full_rank: bool,
}

impl GivenFit<'_> {
    fn lend<T: Send>(&self, job: impl FnOnce(&Fitted, &Watch) -> Result<T> + Send) -> PyResult<T> {
        let (params, shift) = (&values(Some(&self.params))?, &values(self.shift.as_ref())?);
        let (loss, data, outputs) = (&*self.kernel.get().0, self.data.get(), self.params.shape()[1]);
        let (penalty, has_full_rank) = (self.constraints.penalty(outputs)?, self.has_full_rank);
        let Constraints { intercept, standardize, .. } = self.constraints;
        attend(self.data.py(), None, |watch| {
            data.with_dataset(|dataset| {
                let problem = Problem { dataset, loss, outputs, intercept, penalty, standardize };
                job(&Fitted { problem, params, shift, has_full_rank }, watch)
            })
        })
    }
}

/// The entries of a matrix, column after column.
fn flattened<'py>(py: Python<'py>, matrix: &Mat<f64>) -> Bound<'py, PyArray1<f64>> {
    let columns: Vec<&[f64]> = (0..matrix.ncols()).map(|c| matrix.col_as_slice(c)).collect();
    columns.concat().into_pyarray(py)
}

/// For each entry of `params`, whether the model has it and it lies on no kink or bound.
#[pyfunction]
pub fn free_parameters<'py>(params: Array<'py>, constraints: Constraints) -> PyResult<Bound<'py, PyArray1<bool>>> {
    let (outputs, flat) = (params.shape()[1], values(Some(&params))?);
    let free = inference::free_parameters(&constraints.penalty(outputs)?, &flat, outputs, constraints.intercept);
    Ok(free.into_pyarray(params.py()))
}

/// The fields of `fastrisk._inference.curvature.Curvature`, with the basis flattened by columns.
#[pyfunction]
pub fn curvature(fitted: GivenFit<'_>) -> PyResult<Bound<'_, PyDict>> {
    let (at, penalty_share) = fitted.lend(|fitted, watch| {
        let mut at = Curvature::at(fitted, watch)?;
        let shares = at.diagonalise_penalty(watch)?;
        Ok((at, shares))
    })?;
    let (py, fields) = (fitted.data.py(), PyDict::new(fitted.data.py()));
    fields.set_item("basis", flattened(py, &at.basis))?;
    fields.set_item("penalty_share", penalty_share.into_pyarray(py))?;
    fields.set_item("penalty_gradient", at.penalty_gradient.into_pyarray(py))?;
    fields.set_item("columns", at.columns)?;
    fields.set_item("weight", at.weight)?;
    fields.set_item("is_singular", !at.aliased.is_empty())?;
    Ok(fields)
}

/// The fields of `fastrisk._inference.covariance._Covariance`, or the name of the reason why there are none.
/// `cov` is "sandwich", "HC3", or anything else for the inverse Hessian. The others are as in `Terms` and `Estimator`.
#[pyfunction]
pub fn covariance<'py>(
    fitted: GivenFit<'py>,
    cov: &str,
    columns: Vec<usize>,
    conversion: Option<Array>,
    surplus: Option<&CompiledLoss>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, counts, surplus) = (fitted.data.py(), fitted.data.get().counts, surplus.map(|kernel| &*kernel.0));
    let estimator = match cov {
        "sandwich" | "HC3" => Estimator::Sandwich { counts, by_leverage: cov == "HC3", surplus },
        _ => Estimator::Model,
    };
    let entries = values(conversion.as_ref())?;
    let conversion = conversion.map(|array| {
        let (rows, width) = (array.shape()[0], array.shape()[1]);
        Mat::from_fn(rows, width, |i, j| entries[i * width + j])
    });
    let terms = Terms { columns: &columns, conversion: conversion.as_ref().map(Mat::as_ref) };
    let found = match fitted.lend(|fitted, watch| inference::covariance(fitted, estimator, &terms, watch))? {
        Ok(found) => found,
        Err(Refusal::NotIdentified) => return Ok("not_identified".into_pyobject(py)?.into_any()),
        Err(Refusal::NotAMinimum) => return Ok("not_a_minimum".into_pyobject(py)?.into_any()),
    };
    let fields = PyDict::new(py);
    fields.set_item("matrix", flattened(py, &found.matrix))?;
    fields.set_item("has_full_leverage", found.has_full_leverage)?;
    fields.set_item("risk", found.risk)?;
    fields.set_item("parameters", found.parameters)?;
    fields.set_item("decrement", found.decrement)?;
    fields.set_item("mean_variance", found.mean_variance)?;
    Ok(fields.into_any())
}
