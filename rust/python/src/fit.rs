//! Fits. The arguments are the named tuples of `fastrisk._solution` and `fastrisk.algorithms`.

use std::sync::{Mutex, PoisonError};

use fastrisk_core::fit::smoothness::fit_with_smoothness;
use fastrisk_core::fit::{
    self as fitting, Algorithm, Batches, Memory, Problem, Record, Rule, Sampling, Schedule, Settings, Solution, Status,
    Step,
};
use fastrisk_core::penalty::{Group, Penalty};
use numpy::{IntoPyArray, PyArray1, PyUntypedArray};
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::additive::{Smoothing, describe_smoothness};
use crate::arrays::values;
use crate::attend::{attend, call_back, to_python};
use crate::data::Data;
use crate::loss::CompiledLoss;

/// A penalty and bounds with one entry for each column.
#[derive(FromPyObject)]
pub struct Constraints<'py> {
    l1: Bound<'py, PyUntypedArray>,
    l2: Bound<'py, PyUntypedArray>,
    lower: Bound<'py, PyUntypedArray>,
    upper: Bound<'py, PyUntypedArray>,
    groups: Vec<Vec<usize>>,
    group_weight: f64,
    pub standardize: bool,
    pub intercept: bool,
}

impl Constraints<'_> {
    pub fn penalty(&self, outputs: usize) -> PyResult<Penalty> {
        // An algorithm holds some tens of vectors of the parameters.
        fastrisk_core::afford((self.l1.len()? + 1).saturating_mul(outputs).saturating_mul(48)).map_err(to_python)?;
        let spread = |array, intercept: f64| -> PyResult<Vec<f64>> {
            let columns = values(Some(array))?.into_iter().chain([intercept]);
            Ok(columns.flat_map(|value| std::iter::repeat_n(value, outputs)).collect())
        };
        let group = |columns: &Vec<usize>| {
            let members: Vec<usize> = columns.iter().flat_map(|j| j * outputs..(j + 1) * outputs).collect();
            Group::new(members, self.group_weight)
        };
        let bounds = [spread(&self.lower, f64::NEG_INFINITY)?, spread(&self.upper, f64::INFINITY)?];
        let groups = self.groups.iter().filter(|_| self.group_weight > 0.0).map(group).collect();
        Ok(Penalty::new(spread(&self.l1, 0.0)?, spread(&self.l2, 0.0)?, bounds, groups))
    }
}

/// An algorithm and its settings.
#[derive(FromPyObject)]
pub struct Recipe {
    name: String,
    tol: Option<f64>,
    budget: Option<usize>,
    step: Option<f64>,
    /// Takes the first update and a count, and returns their steps.
    schedule: Option<Py<PyAny>>,
    momentum: f64,
    average: f64,
    batch_size: usize,
    shuffle_seed: Option<u64>,
    adam: (f64, f64, f64),
    replaces: bool,
    every: Option<usize>,
}

impl Recipe {
    /// `schedule` stands in for the Python one, if there is one.
    pub fn settings<'a>(&self, schedule: Schedule<'a>) -> PyResult<Settings<'a>> {
        let Self { momentum, average, adam: (beta1, beta2, epsilon), .. } = *self;
        let step =
            if self.schedule.is_some() { Step::Scheduled(schedule) } else { self.step.map_or(Step::Own, Step::Fixed) };
        let random = if self.replaces { Sampling::WithReplacement } else { Sampling::Shuffled };
        let (sampling, every) = (self.shuffle_seed.map_or(Sampling::Stored, random), self.every);
        let batches =
            |rule| Algorithm::Stochastic(Batches { sampling, every, ..Batches::new(rule, step, self.batch_size) });
        let algorithm = match self.name.as_str() {
            "Auto" => Algorithm::Auto,
            "Newton" => Algorithm::Newton,
            "CoordinateDescent" => Algorithm::CoordinateDescent,
            "LBFGS" => Algorithm::Lbfgs,
            "GD" => Algorithm::Gradient { step, momentum },
            "SGD" => batches(Rule::Sgd { momentum, average }),
            "Adam" => batches(Rule::Adam { beta1, beta2, epsilon }),
            "SVRG" => batches(Rule::Svrg),
            name => return Err(PyValueError::new_err(format!("there is no algorithm {name:?}"))),
        };
        Ok(Settings { algorithm, tol: self.tol, budget: self.budget, start: None, callback: None })
    }

    pub fn has_schedule(&self) -> bool {
        self.schedule.is_some()
    }

    /// What `settings` takes.
    pub fn schedule(&self) -> impl Fn(usize, &mut [f64]) -> fastrisk_core::Result<()> + Sync {
        |first, out| self.fill_steps(first, out)
    }

    pub fn fill_steps(&self, first: usize, out: &mut [f64]) -> fastrisk_core::Result<()> {
        call_back(|py| {
            let steps =
                self.schedule.as_ref().map(|schedule| schedule.bind(py).call1((first, out.len()))).transpose()?;
            let steps = values(steps.as_ref().map(|steps| steps.cast()).transpose()?)?;
            out.iter_mut().zip(steps).for_each(|(out, step)| *out = step);
            Ok(())
        })
    }
}

/// The fields of `fastrisk._memory.Memory`, in their order.
type MemoryFields<A> = (usize, usize, f64, f64, A, A, A, A);

fn read_memory(fields: MemoryFields<Bound<PyUntypedArray>>) -> PyResult<Memory> {
    let (updates, epochs, rows, weight, iterate, velocity, squares, total) = fields;
    let [iterate, velocity, squares, total] = [iterate, velocity, squares, total].map(|array| values(Some(&array)));
    Ok(Memory {
        updates,
        epochs,
        rows,
        weight,
        iterate: iterate?,
        velocity: velocity?,
        squares: squares?,
        total: total?,
    })
}

pub fn write_memory(py: Python<'_>, memory: Mutex<Memory>) -> MemoryFields<Bound<'_, PyArray1<f64>>> {
    let Memory { updates, epochs, rows, weight, iterate, velocity, squares, total } =
        memory.into_inner().unwrap_or_else(PoisonError::into_inner);
    let [iterate, velocity, squares, total] = [iterate, velocity, squares, total].map(|array| array.into_pyarray(py));
    (updates, epochs, rows, weight, iterate, velocity, squares, total)
}

/// The fields of `fastrisk._solution.Solution`.
pub fn describe(py: Python<'_>, solution: Solution) -> PyResult<Bound<'_, PyDict>> {
    let Solution { params, shift, objective, risk, status, gap, certified, rank, history, stages, .. } = solution;
    let (status, columns) = match status {
        Status::Converged => ("converged", vec![]),
        Status::Stationary => ("stationary", vec![]),
        Status::Stopped => ("stopped", vec![]),
        Status::Stalled => ("stalled", vec![]),
        Status::Collapsed => ("collapsed", vec![]),
        Status::Diverged => ("diverged", vec![]),
        Status::NoMinimizer(columns) => ("no_minimizer", columns),
    };
    let history: Vec<f64> =
        history.iter().flat_map(|record| [record.objective, record.passes, record.seconds]).collect();
    let fields = PyDict::new(py);
    // Python matches interned names to a function's arguments at once, which shows in a loop of small fits.
    fields.set_item(intern!(py, "params"), params.into_pyarray(py))?;
    fields.set_item(intern!(py, "shift"), shift.into_pyarray(py))?;
    fields.set_item(intern!(py, "history"), history.into_pyarray(py))?;
    fields.set_item(intern!(py, "objective"), objective)?;
    fields.set_item(intern!(py, "risk"), risk)?;
    fields.set_item(intern!(py, "gap"), gap)?;
    fields.set_item(intern!(py, "status"), status)?;
    fields.set_item(intern!(py, "columns"), columns)?;
    fields.set_item(intern!(py, "certified"), certified)?;
    fields.set_item(intern!(py, "rank"), rank)?;
    fields.set_item(intern!(py, "solver"), PyTuple::new(py, stages)?)?;
    Ok(fields)
}

/// `callback` takes the iteration, objective, passes, seconds and parameters, and returns whether to stop.
/// A mini-batch run goes on from `memory`, if there is one, and then returns its own.
/// With `smoothing`, REML chooses the penalty.
#[pyfunction]
#[allow(clippy::too_many_arguments)]
pub fn fit<'py>(
    kernel: &CompiledLoss,
    data: &Data,
    outputs: usize,
    constraints: Constraints<'py>,
    recipe: Recipe,
    start: Option<&Bound<PyUntypedArray>>,
    callback: Option<Py<PyAny>>,
    progress: Option<bool>,
    memory: Option<MemoryFields<Bound<PyUntypedArray>>>,
    smoothing: Option<Smoothing<'py>>,
) -> PyResult<Bound<'py, PyDict>> {
    let outputs = data.width(outputs);
    let (py, penalty, start) = (constraints.l1.py(), constraints.penalty(outputs)?, values(start)?);
    let Constraints { intercept, standardize, .. } = constraints;
    let schedule = recipe.schedule();
    let observe = |iteration: usize, record: &Record, params: &[f64]| {
        call_back(|py| {
            let state = (iteration, record.objective, record.passes, record.seconds, PyArray1::from_slice(py, params));
            callback.as_ref().map_or(Ok(false), |callback| callback.bind(py).call1(state)?.is_truthy())
        })
    };
    let memory = memory.map(read_memory).transpose()?.map(Mutex::new);
    let mut settings = recipe.settings(&schedule)?;
    if let Algorithm::Stochastic(batches) = &mut settings.algorithm {
        batches.memory = memory.as_ref();
    }
    settings.start = Some(&start[..]).filter(|start| !start.is_empty());
    settings.callback = if callback.is_some() { Some(&observe) } else { None };
    let reml = smoothing.as_ref().map(|given| (&given.smooths[..], given.likelihood.get()));
    let ((solution, chosen), scale) = attend(py, progress, |watch| {
        data.with_dataset(|dataset| {
            let problem = Problem { dataset, loss: &*kernel.0, outputs, intercept, penalty, standardize };
            let Some(reml) = reml else {
                let (solution, scale) = fitting::fit_with_scale(problem, &settings, watch)?;
                return Ok(((solution, None), scale));
            };
            let ((solution, chosen), scale) = fit_with_smoothness(problem, reml, &settings, watch)?;
            Ok(((solution, Some(chosen)), scale))
        })
    })?;
    let fields = describe(py, solution)?;
    fields.set_item(intern!(py, "scale"), scale)?;
    if let Some((chosen, smoothing)) = chosen.zip(smoothing.as_ref()) {
        fields.set_item("lams", chosen.strengths)?;
        fields.set_item("are_lams_settled", chosen.is_settled)?;
        fields.set_item("smoothness", describe_smoothness(chosen.smoothness, &smoothing.pairs)?)?;
    }
    fields.set_item(intern!(py, "memory"), memory.map(|memory| write_memory(py, memory)))?;
    Ok(fields)
}

/// Whether a fit with an intercept and no penalty would find a rank below the number of columns.
#[pyfunction]
pub fn has_dependent_columns(py: Python, data: &Data) -> PyResult<bool> {
    attend(py, None, |watch| data.with_dataset(|dataset| fitting::has_dependent_columns(dataset, watch)))
}
