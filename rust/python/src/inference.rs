//! Covariances, and the curvature behind leave-one-out.

use fastrisk_core::fit::Problem;
use fastrisk_core::inference::{self, Clustering, Curvature, Estimator, Fitted, LevelSums, Refusal, Spread};
use fastrisk_core::query::{Mass, Request, Residuals};
use fastrisk_core::{Mat, Result, Watch};
use numpy::npyffi::NPY_ORDER;
use numpy::{IntoPyArray, PyArray1, PyArray2, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::arrays::{GivenGrouping, groupings, values};
use crate::attend::attend;
use crate::data::Data;
use crate::fit::Constraints;
use crate::loss::CompiledLoss;
use crate::risk::{run, unsaturated_size};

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
    separated_under: Option<Bound<'py, CompiledLoss>>,
}

impl GivenFit<'_> {
    fn lend<T: Send>(&self, job: impl FnOnce(&Fitted, &Watch) -> Result<T> + Send) -> PyResult<T> {
        let (params, shift) = (&values(Some(&self.params))?, &values(self.shift.as_ref())?);
        let (loss, data, outputs) = (&*self.kernel.get().0, self.data.get(), self.params.shape()[1]);
        let (penalty, has_full_rank) = (self.constraints.penalty(outputs)?, self.has_full_rank);
        let Constraints { intercept, standardize, .. } = self.constraints;
        let separated_under = self.separated_under.as_ref().map(|kernel| &*kernel.get().0);
        attend(self.data.py(), None, |watch| {
            data.with_dataset(|dataset| {
                let problem = Problem { dataset, loss, outputs, intercept, penalty, standardize };
                job(&Fitted { problem, params, shift, has_full_rank, separated_under }, watch)
            })
        })
    }
}

fn matrix<'py>(py: Python<'py>, matrix: &Mat<f64>) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let columns: Vec<&[f64]> = (0..matrix.ncols()).map(|c| matrix.col_as_slice(c)).collect();
    let shape = [matrix.nrows(), matrix.ncols()];
    columns.concat().into_pyarray(py).reshape_with_order(shape, NPY_ORDER::NPY_FORTRANORDER)
}

/// For each entry of `params`, whether the model has it and it lies on no kink or bound.
#[pyfunction]
pub fn free_parameters<'py>(params: Array<'py>, constraints: Constraints) -> PyResult<Bound<'py, PyArray1<bool>>> {
    let (outputs, flat) = (params.shape()[1], values(Some(&params))?);
    let free = inference::free_parameters(&constraints.penalty(outputs)?, &flat, outputs, constraints.intercept);
    Ok(free.into_pyarray(params.py()))
}

/// The fields of `fastrisk._inference.curvature.Curvature`.
#[pyfunction]
pub fn curvature(fitted: GivenFit<'_>) -> PyResult<Bound<'_, PyDict>> {
    let at = fitted.lend(Curvature::at)?;
    let (py, fields) = (fitted.data.py(), PyDict::new(fitted.data.py()));
    fields.set_item("basis", matrix(py, &at.basis)?)?;
    fields.set_item("penalty_share", at.penalty_shares.into_pyarray(py))?;
    fields.set_item("penalty_gradient", at.penalty_gradient.into_pyarray(py))?;
    fields.set_item("columns", at.columns)?;
    fields.set_item("weight", at.weight)?;
    fields.set_item("is_singular", at.is_singular)?;
    Ok(fields)
}

/// The fields of `fastrisk._inference.variances.Form`, but for its left factor.
fn spread(py: Python<'_>, spread: Spread) -> PyResult<Bound<'_, PyTuple>> {
    let triplets = |LevelSums { factor, clusters, places, values }| {
        (factor, clusters.into_pyarray(py), places.into_pyarray(py), values.into_pyarray(py))
    };
    let shared: Vec<_> = spread.shared.into_iter().map(triplets).collect();
    (matrix(py, &spread.right)?, spread.of_levels.into_pyarray(py), shared).into_pyobject(py)
}

/// The fields of `fastrisk._inference.covariance._Found`, or the name of the reason why there are none.
/// Each of `groups` has one of `factors`. The others are as in `Estimator`.
#[pyfunction]
pub fn covariance<'py>(
    fitted: GivenFit<'py>,
    cov: &str,
    groups: Vec<GivenGrouping>,
    factors: Vec<f64>,
    surplus: Option<&CompiledLoss>,
    near_share: Option<f64>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, counts, surplus) = (fitted.data.py(), fitted.data.get().counts, surplus.map(|kernel| &*kernel.0));
    let mass = match cov {
        "sandwich" | "clustered" => Some(Mass::Gradient),
        "HC1" => Some(Mass::Checked),
        "HC3" => Some(Mass::Jackknife),
        _ => None,
    };
    let with_factor = |(grouping, factor)| Clustering { grouping, factor };
    let clusterings: &Vec<_> = &groupings(&groups)?.into_iter().zip(factors).map(with_factor).collect();
    let estimator = Estimator { mass, counts, clusterings, surplus, near_share };
    let found = match fitted.lend(|fitted, watch| inference::covariance(fitted, estimator, watch))? {
        Ok(found) => found,
        Err(Refusal::NotSeparated) => return Ok("not_separated".into_pyobject(py)?.into_any()),
        Err(Refusal::NotAMinimum) => return Ok("not_a_minimum".into_pyobject(py)?.into_any()),
    };
    let fields = PyDict::new(py);
    for (name, directions) in [("basis", found.basis), ("aliased", found.aliased), ("separated", found.separated)] {
        fields.set_item(name, matrix(py, &directions)?)?;
    }
    for (name, form) in [("sandwich", found.sandwich), ("reliance", found.reliance)] {
        fields.set_item(name, form.map(|form| spread(py, form)).transpose()?)?;
    }
    let before = found.before_separation.map(|(basis, own)| PyResult::Ok((matrix(py, &basis)?, own.into_pyarray(py))));
    fields.set_item("before_separation", before.transpose()?)?;
    fields.set_item("of_levels", found.of_levels.into_pyarray(py))?;
    fields.set_item("has_levels", found.has_levels)?;
    fields.set_item("risk", found.risk)?;
    fields.set_item("parameters", found.parameters)?;
    fields.set_item("influence", found.influence)?;
    fields.set_item("decrement", found.decrement)?;
    fields.set_item("mean_variance", found.mean_variance)?;
    fields.set_item("typical_variance", found.typical_variance)?;
    Ok(fields.into_any())
}

/// The weighted means of each row's squared slope over its curvature, and of the least loss that it could have. Then
/// the sample size without the rows that have an offset of −∞.
#[pyfunction]
pub fn residuals(kernel: &CompiledLoss, data: &Data, params: Array, shift: Option<Array>) -> PyResult<[f64; 3]> {
    let request = Request::Residuals(Residuals::Pearson { counts: data.counts });
    let sums = run(params.py(), &*kernel.0, data, request, &values(Some(&params))?, &values(shift.as_ref())?)?;
    Ok([sums.loss.mean(), sums.least_loss / sums.loss.weight(), unsaturated_size(data, &sums)])
}

/// A histogram of the losses: the lower and the upper edge of each bin that holds any, and its weight.
#[pyfunction]
pub fn histogram(kernel: &CompiledLoss, data: &Data, params: Array, shift: Option<Array>) -> PyResult<Vec<[f64; 3]>> {
    let request = Request::Residuals(Residuals::Histogram);
    let bins = run(params.py(), &*kernel.0, data, request, &values(Some(&params))?, &values(shift.as_ref())?)?.vector;
    let used = bins.into_iter().enumerate().filter(|(_, weight)| *weight > 0.0);
    Ok(used.map(|(bin, weight)| [Residuals::edge(bin), Residuals::edge(bin + 1), weight]).collect())
}
