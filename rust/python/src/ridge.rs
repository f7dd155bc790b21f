//! Validation of a ridge by the spectral route. `lams` multiply the constraints.

use fastrisk_core::fit::{Problem, Solution};
use fastrisk_core::select::{self, Fold, WeightedRows};
use numpy::{IntoPyArray, PyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::attend::attend;
use crate::data::Data;
use crate::fit::{Constraints, Recipe, describe};
use crate::loss::CompiledLoss;
use crate::select::Pool;

/// A solution, the leave-one-out losses that it gives, the rows that need a refit, and any rows' scores.
type LeftOut<'py> = (Bound<'py, PyDict>, Pool, Vec<usize>, (Bound<'py, PyArray1<usize>>, Bound<'py, PyArray1<f64>>));

/// Leave-one-out of a ridge at each of `lams` times the constraints. `None` where the spectral route cannot serve.
#[pyfunction]
#[allow(clippy::too_many_arguments)]
pub fn ridge_left_out<'py>(
    py: Python<'py>,
    kernel: &CompiledLoss,
    data: &Data,
    constraints: Constraints,
    recipe: Recipe,
    lams: Vec<f64>,
    validation: &CompiledLoss,
    ratio: f64,
    most_leverage: f64,
    keeps_scores: bool,
) -> PyResult<Vec<Option<LeftOut<'py>>>> {
    let (penalty, Constraints { intercept, standardize, .. }) = (constraints.penalty(1)?, constraints);
    let schedule = |first: usize, out: &mut [f64]| recipe.fill_steps(first, out);
    let (settings, source) = (recipe.settings(&schedule)?, data.local()?);
    let scoring = select::Validation {
        source: &*source,
        loss: &*validation.0,
        counts: data.counts,
        ratio,
        most_leverage,
        keeps_scores,
    };
    let found = attend(py, Some(false), |watch| {
        data.with_dataset(|dataset| {
            let problem = Problem { dataset, loss: &*kernel.0, outputs: 1, intercept, penalty, standardize };
            select::leave_one_out(problem, &lams, &settings, &scoring, watch)
        })
    })?;
    let present = |(solution, left_out): (Solution, select::LeftOut)| {
        let pool = Pool::of(left_out.losses, data.counts, validation.0.traits().range);
        let (rows, scores) = left_out.scores;
        Ok((describe(py, solution)?, pool, left_out.refits, (rows.into_pyarray(py), scores.into_pyarray(py))))
    };
    found.into_iter().map(|found| found.map(present).transpose()).collect()
}

/// Rows and their weights.
type Rows = (Vec<usize>, Vec<f64>);
/// The solutions on all rows, and each fold's risk at each lam.
type FoldRisks<'py> = (Vec<Option<Bound<'py, PyDict>>>, Vec<Option<Vec<f64>>>);

fn weighted((rows, weights): Rows) -> PyResult<WeightedRows> {
    if rows.is_empty() || rows.len() != weights.len() {
        return Err(PyValueError::new_err("a fold needs rows, and a weight for each"));
    }
    Ok(WeightedRows { rows, weights })
}

/// Cross-validation of a ridge on wide data. Each fold is its training rows, its test rows and a factor for its lams.
#[pyfunction]
#[allow(clippy::too_many_arguments)]
pub fn ridge_folds<'py>(
    py: Python<'py>,
    kernel: &CompiledLoss,
    data: &Data,
    constraints: Constraints,
    recipe: Recipe,
    lams: Vec<f64>,
    validation: &CompiledLoss,
    folds: Vec<(Rows, Rows, f64)>,
) -> PyResult<Option<FoldRisks<'py>>> {
    let (penalty, Constraints { intercept, standardize, .. }) = (constraints.penalty(1)?, constraints);
    let schedule = |first: usize, out: &mut [f64]| recipe.fill_steps(first, out);
    let settings = recipe.settings(&schedule)?;
    let fold = |(train, test, factor)| Ok(Fold { train: weighted(train)?, test: weighted(test)?, factor });
    let folds: Vec<Fold> = folds.into_iter().map(fold).collect::<PyResult<_>>()?;
    let found = attend(py, Some(false), |watch| {
        data.with_dataset(|dataset| {
            let problem = Problem { dataset, loss: &*kernel.0, outputs: 1, intercept, penalty, standardize };
            select::over_folds(problem, &lams, &settings, (&folds, &*validation.0), watch)
        })
    })?;
    let Some((fits, risks)) = found else { return Ok(None) };
    let fits = fits.into_iter().map(|fit| fit.map(|fit| describe(py, fit)).transpose()).collect::<PyResult<_>>()?;
    Ok(Some((fits, risks)))
}
