//! Trajectories, and the law of SGD's.

use fastrisk_core::fit::{Algorithm, Rule, Tracing};
use fastrisk_core::random::Stream;
use fastrisk_core::study::sgd_law::{self, Recursion, Spectrum};
use fastrisk_core::study::{Gradients, Plane, Samples, Trajectories, each};
use numpy::IntoPyArray;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::population::Sampler;
use super::{Array, Floats, Origin};
use crate::arrays::values;
use crate::attend::attend;
use crate::data::Data;
use crate::fit::{Constraints, Recipe};
use crate::loss::CompiledLoss;

/// The variants of `Plane`.
#[derive(FromPyObject)]
pub(super) enum GivenPlane<'py> {
    Rows(PyRef<'py, Sampler>),
    LeastSquares(f64),
}

/// The fields of `fastrisk.studies._trajectory.Plan`.
#[derive(FromPyObject)]
pub(super) struct Plan<'py> {
    origin: Origin<'py>,
    rows: usize,
    /// The fields of `Gradients`.
    gradients: Option<(Option<Array<'py>>, Array<'py>, GivenPlane<'py>)>,
    kernel: PyRef<'py, CompiledLoss>,
    judge: Option<PyRef<'py, CompiledLoss>>,
    /// Some rows with the columns and the model of the samples.
    data: PyRef<'py, Data>,
    outputs: usize,
    constraints: Constraints<'py>,
    /// Each with the counts of updates at the checkpoints.
    algorithms: Vec<(Recipe, Vec<usize>)>,
    start: Option<Array<'py>>,
}

/// For each replicate, algorithm and checkpoint: the parameters, then the empirical risk.
/// `replicates` has each one's number, and what it adds to the seeds of the shuffles.
#[pyfunction]
pub(super) fn trajectories<'py>(
    py: Python<'py>,
    plan: Plan<'py>,
    seed: u64,
    replicates: Vec<(u32, u64)>,
) -> PyResult<Floats<'py>> {
    let (wishart, start, outputs) =
        (plan.origin.wishart()?, values(plan.start.as_ref())?, plan.data.width(plan.outputs));
    let schedules: Vec<_> = plan.algorithms.iter().map(|(recipe, _)| recipe.schedule()).collect();
    let mut algorithms = Vec::new();
    for ((recipe, updates), schedule) in plan.algorithms.iter().zip(&schedules) {
        algorithms.push(Tracing { algorithm: recipe.settings(schedule)?.algorithm, updates });
    }
    let factor = values(plan.gradients.as_ref().and_then(|(factor, ..)| factor.as_ref()))?;
    let truth = values(plan.gradients.as_ref().map(|(_, truth, _)| truth))?;
    let gradients = plan.gradients.as_ref().map(|(.., plane)| {
        let plane = match plane {
            GivenPlane::Rows(sampler) => Plane::Rows(&sampler.0),
            GivenPlane::LeastSquares(sd) => Plane::LeastSquares(*sd),
        };
        Gradients { factor: &factor, truth: &truth, plane }
    });
    let (loss, model, samples) = (&*plan.kernel.0, plan.data.model.as_deref(), plan.origin.samples(&wishart));
    let judge = plan.judge.as_ref().map(|judge| &*judge.0);
    let has_foreign_rows = match samples {
        Samples::Lazy(population) | Samples::Held(population) => {
            let shape = population(Stream { seed, replicate: 0 }, 1).shape();
            model.map_or(shape, |model| model.shape(shape)).foreign
        }
        Samples::Shortcut(_) => false,
    };
    let has_schedules = plan.algorithms.iter().any(|(recipe, _)| recipe.has_schedule());
    let study = Trajectories {
        loss,
        model,
        outputs,
        intercept: plan.constraints.intercept,
        penalty: plan.constraints.penalty(outputs)?,
        standardize: plan.constraints.standardize,
        algorithms,
        start: Some(&start[..]).filter(|start| !start.is_empty()),
        samples,
        rows: plan.rows,
        gradients,
        judge,
        foreign: has_foreign_rows
            || has_schedules
            || loss.is_foreign()
            || judge.is_some_and(|judge| judge.is_foreign()),
    };
    let replicates: Vec<_> =
        replicates.into_iter().map(|(replicate, reseeding)| (Stream { seed, replicate }, reseeding)).collect();
    Ok(attend(py, Some(false), |watch| study.run(&replicates, watch))?.concat().into_pyarray(py))
}

/// The mean excess risk of each SGD at its counts of updates. `arrays` are those of a `Spectrum`.
#[pyfunction]
pub(super) fn sgd_laws<'py>(
    py: Python<'py>,
    arrays: [Array<'py>; 4],
    noise: f64,
    algorithms: Vec<(Recipe, Vec<usize>)>,
) -> PyResult<Floats<'py>> {
    let [eigenvalues, totals, kurtoses, errors] = arrays.map(|array| values(Some(&array)));
    let spectrum =
        Spectrum { eigenvalues: &eigenvalues?, totals: &totals?, kurtoses: &kurtoses?, errors: &errors?, noise };
    let schedules: Vec<_> = algorithms.iter().map(|(recipe, _)| recipe.schedule()).collect();
    let mut runs = Vec::new();
    for ((recipe, updates), schedule) in algorithms.iter().zip(&schedules) {
        let Algorithm::Stochastic(batches) = recipe.settings(schedule)?.algorithm else { continue };
        let Rule::Sgd { momentum, .. } = batches.rule else { continue };
        let windows: Vec<_> = updates.iter().map(|last| batches.unaveraged(*last)..*last).collect();
        runs.push((Recursion { step: batches.step, momentum, batch_size: batches.size }, windows));
    }
    if runs.len() < algorithms.len() {
        return Err(PyValueError::new_err("only SGD has this law"));
    }
    let has_schedules = algorithms.iter().any(|(recipe, _)| recipe.has_schedule());
    let laws = attend(py, None, |watch| {
        each(runs.len(), has_schedules, watch, |index| {
            sgd_law::excess_risks(&spectrum, &runs[index].0, &runs[index].1, watch)
        })
    })?;
    Ok(laws.concat().into_pyarray(py))
}
