//! Replicates, and the pieces of an expected risk.

mod population;
mod trajectories;

use fastrisk_core::fit::Status;
use fastrisk_core::loss::{Smoothing, Terms};
use fastrisk_core::parallel;
use fastrisk_core::random::{Stream, Wishart};
use fastrisk_core::study::normal::{self, Pair};
use fastrisk_core::study::{self, Candidate, Fits, Replicate, Samples, Size};
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1, PyUntypedArray};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use self::population::Sampler;
use crate::arrays::values;
use crate::attend::attend;
use crate::data::Data;
use crate::fit::{Constraints, Recipe};
use crate::loss::CompiledLoss;

type Array<'py> = Bound<'py, PyUntypedArray>;
type Floats<'py> = Bound<'py, PyArray1<f64>>;

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Sampler>()?;
    module.add_function(wrap_pyfunction!(pointwise, module)?)?;
    module.add_function(wrap_pyfunction!(normal_pairs, module)?)?;
    module.add_function(wrap_pyfunction!(logistic_excess, module)?)?;
    module.add_function(wrap_pyfunction!(zero_one_excess, module)?)?;
    module.add_function(wrap_pyfunction!(logistic_regrets, module)?)?;
    module.add_function(wrap_pyfunction!(scores_of_many, module)?)?;
    module.add_function(wrap_pyfunction!(trajectories::trajectories, module)?)?;
    module.add_function(wrap_pyfunction!(trajectories::sgd_laws, module)?)?;
    module.add_function(wrap_pyfunction!(replicate_risks, module)?)?;
    module.add_function(wrap_pyfunction!(replicate_fits, module)?)
}

/// The loss, or its slope, at each target and its one score.
#[pyfunction]
fn pointwise<'py>(
    kernel: &CompiledLoss,
    y: PyReadonlyArray1<'py, f64>,
    z: PyReadonlyArray1<'py, f64>,
    slope: bool,
) -> PyResult<Floats<'py>> {
    let (py, y, z) = (y.py(), y.as_slice()?, z.as_slice()?);
    if y.len() != z.len() {
        return Err(PyValueError::new_err("y and z differ in length"));
    }
    let mut out = vec![0.0; y.len()];
    if !out.is_empty() {
        let (value, slope) = if slope { (&mut [][..], &mut out[..]) } else { (&mut out[..], &mut [][..]) };
        let terms = Terms { value, slope, curvature: &mut [] };
        attend(py, Some(false), |_| kernel.0.evaluate(y, z, Smoothing::default(), terms))?;
    }
    Ok(out.into_pyarray(py))
}

/// Of each score, given the true log-odds.
#[pyfunction]
fn logistic_regrets<'py>(z: PyReadonlyArray1<'py, f64>, t: PyReadonlyArray1<'py, f64>) -> PyResult<Floats<'py>> {
    let (py, z, t) = (z.py(), z.as_slice()?, t.as_slice()?);
    if z.len() != t.len() {
        return Err(PyValueError::new_err("z and t differ in length"));
    }
    let mut out = vec![0.0; z.len()];
    normal::logistic_regrets(z, t, &mut out);
    Ok(out.into_pyarray(py))
}

/// The five fields of a `Pair` for each row of `params`.
#[pyfunction]
fn normal_pairs<'py>(factor: Option<Array<'py>>, truth: Array<'py>, params: Array<'py>) -> PyResult<Floats<'py>> {
    let (py, factor) = (truth.py(), values(factor.as_ref())?);
    let (truth, params) = (values(Some(&truth))?, values(Some(&params))?);
    let fields = attend(py, Some(false), |watch| {
        let mut fields = Vec::new();
        for params in params.chunks_exact(truth.len()) {
            watch.check()?;
            let Pair { mean, sd, bias, along, across } = Pair::new(&factor, &truth, params);
            fields.extend([mean, sd, bias, along, across]);
        }
        Ok(fields)
    })?;
    Ok(fields.into_pyarray(py))
}

/// The function of each row of `pairs`.
fn of_each_pair<'py>(pairs: &Array<'py>, function: impl Fn(Pair) -> f64 + Sync) -> PyResult<Floats<'py>> {
    let (fields, mut out) = (values(Some(pairs))?, Vec::new());
    let groups: Vec<_> = fields.as_chunks::<5>().0.chunks(64).collect();
    let one = |&[mean, sd, bias, along, across]: &[f64; 5]| function(Pair { mean, sd, bias, along, across });
    attend(pairs.py(), Some(false), |watch| {
        let group = |index: usize| watch.check().map(|()| groups[index].iter().map(one).collect::<Vec<_>>());
        parallel::ordered(groups.len(), watch, group, |group| out.extend(group))
    })?;
    Ok(out.into_pyarray(pairs.py()))
}

/// For each row of `pairs`, given a Gauss-Legendre rule on [0, 1].
#[pyfunction]
fn logistic_excess<'py>(pairs: Array<'py>, nodes: Vec<f64>, weights: Vec<f64>) -> PyResult<Floats<'py>> {
    of_each_pair(&pairs, |pair| pair.logistic_excess(&nodes, &weights))
}

/// Likewise.
#[pyfunction]
fn zero_one_excess<'py>(pairs: Array<'py>, is_soft: bool, nodes: Vec<f64>, weights: Vec<f64>) -> PyResult<Floats<'py>> {
    of_each_pair(&pairs, |pair| pair.zero_one_excess(is_soft, &nodes, &weights))
}

/// For each (replicate, first row, end) and each (kernel, params, shift): the mean loss, and its standard error
/// if that is asked for.
#[pyfunction]
fn replicate_risks<'py>(
    py: Python<'py>,
    sampler: &Sampler,
    candidates: Vec<(PyRef<CompiledLoss>, Array, Option<Array>)>,
    seed: u64,
    stretches: Vec<(u32, usize, usize)>,
    has_errors: bool,
) -> PyResult<Floats<'py>> {
    let candidate = |(kernel, params, shift): &(PyRef<CompiledLoss>, Array, Option<Array>)| {
        Ok(Candidate { loss: kernel.0.clone(), params: values(Some(params))?, shift: values(shift.as_ref())? })
    };
    let candidates = candidates.iter().map(candidate).collect::<PyResult<Vec<_>>>()?;
    let stretches: Vec<_> =
        stretches.into_iter().map(|(replicate, first, end)| (Stream { seed, replicate }, first..end)).collect();
    let tallies =
        attend(py, Some(false), |watch| study::tallies(&sampler.0, &candidates, &stretches, has_errors, watch))?;
    Ok(tallies
        .iter()
        .flatten()
        .flat_map(|loss| [loss.mean(), if has_errors { loss.stderr(false) } else { f64::NAN }])
        .collect::<Vec<_>>()
        .into_pyarray(py))
}

/// The scores of each row of `params` and of `shifts`, one after the other.
#[pyfunction]
fn scores_of_many<'py>(data: &Data, params: Array<'py>, shifts: Option<Array<'py>>) -> PyResult<Floats<'py>> {
    let (py, source, shifts) = (params.py(), data.local()?, values(shifts.as_ref())?);
    let params = values(Some(&params))?;
    Ok(attend(py, Some(false), |watch| study::scores_of_many(&*source, &params, &shifts, watch))?.into_pyarray(py))
}

/// Where the rows of `replicate_fits` come from.
#[derive(FromPyObject)]
enum Origin<'py> {
    /// With whether to hold each sample in memory.
    Rows(PyRef<'py, Sampler>, bool),
    /// The fields of a `Wishart`.
    Shortcut(Option<Array<'py>>, Array<'py>, f64),
}

impl Origin<'_> {
    /// What `samples` takes. It is empty unless this is a shortcut.
    fn wishart(&self) -> PyResult<Wishart> {
        let Self::Shortcut(factor, truth, sd) = self else {
            return Ok(Wishart { factor: vec![], truth: vec![], sd: 0.0 });
        };
        Ok(Wishart { factor: values(factor.as_ref())?, truth: values(Some(truth))?, sd: *sd })
    }

    fn samples<'a>(&'a self, wishart: &'a Wishart) -> Samples<'a> {
        match self {
            Self::Rows(sampler, true) => Samples::Held(&sampler.0),
            Self::Rows(sampler, false) => Samples::Lazy(&sampler.0),
            Self::Shortcut(..) => Samples::Shortcut(wishart),
        }
    }
}

/// For each replicate, size and lam: its place in `fastrisk.studies._result.STATUSES`, its risk, its rank, its
/// parameters and its shift.
///
/// `replicates` has each one's number and the seed of its shuffles, and `sizes` the fields of each `Size`. The
/// constraints are those of lam = 1, and `data` is some rows with the columns and the model of the samples.
#[pyfunction]
#[allow(clippy::too_many_arguments)]
fn replicate_fits<'py>(
    origin: Origin<'py>,
    seed: u64,
    replicates: Vec<(u32, Option<u64>)>,
    sizes: Vec<(usize, Option<f64>, Vec<f64>)>,
    kernel: &CompiledLoss,
    judge: Option<&CompiledLoss>,
    data: &Data,
    outputs: usize,
    constraints: Constraints,
    recipe: Bound<'py, PyAny>,
) -> PyResult<Floats<'py>> {
    let (py, recipe) = (recipe.py(), recipe.extract::<Recipe>()?);
    let (foreign, schedule) = (recipe.has_schedule(), recipe.schedule());
    let Constraints { intercept, standardize, .. } = constraints;
    let (model, outputs) = (data.model.as_deref(), data.width(outputs));
    let (penalty, settings) = (constraints.penalty(outputs)?, recipe.settings(&schedule)?);
    let width = 3 + penalty.size() + data.source.shape().columns;
    let sizes = sizes.into_iter().map(|(rows, tol, lams)| Size { rows, tol, lams }).collect();
    let judge = judge.map(|judge| &*judge.0);
    let fits =
        Fits { loss: &*kernel.0, model, outputs, intercept, penalty, standardize, settings, sizes, judge, foreign };
    let replicate = |(replicate, shuffle)| Replicate { stream: Stream { seed, replicate }, shuffle };
    let replicates: Vec<_> = replicates.into_iter().map(replicate).collect();
    let wishart = origin.wishart()?;
    let samples = origin.samples(&wishart);
    let solutions = attend(py, Some(false), |watch| fits.run(samples, &replicates, watch))?;
    let mut out = vec![0.0; width * solutions.iter().map(Vec::len).sum::<usize>()];
    for (out, solution) in out.chunks_exact_mut(width).zip(solutions.iter().flatten()) {
        let status = match solution.status {
            Status::Converged => 0.0,
            Status::Stationary => 1.0,
            Status::Stopped | Status::Stalled => 2.0,
            Status::NoMinimizer(_) | Status::Collapsed => 3.0,
            Status::Diverged => {
                out[..2].copy_from_slice(&[4.0, f64::INFINITY]);
                continue;
            }
        };
        out[..3].copy_from_slice(&[status, solution.risk, solution.rank.unwrap_or(0) as f64]);
        out[3..].iter_mut().zip(solution.params.iter().chain(&solution.shift)).for_each(|(out, value)| *out = *value);
    }
    Ok(out.into_pyarray(py))
}
