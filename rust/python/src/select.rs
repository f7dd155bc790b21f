//! Paths, pools of losses, and leave-one-out.

use std::collections::HashMap;
use std::sync::Arc;

use fastrisk_core::data::Source;
use fastrisk_core::fit::Problem;
use fastrisk_core::loss::Range;
use fastrisk_core::query::influence::{self, Curvature, Scorer};
use fastrisk_core::query::{Groupings, Query, Request, RunningMean, Tallies};
use fastrisk_core::select;
use fastrisk_core::{Error, Mat};
use numpy::IntoPyArray;
use numpy::{PyArray1, PyReadonlyArray1, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{GivenGrouping, groupings, values};
use crate::attend::attend;
use crate::data::Data;
use crate::fit::{Constraints, Recipe, describe};
use crate::loss::CompiledLoss;
use crate::risk::{Estimate, estimate, run};

type Array<'py> = Bound<'py, PyUntypedArray>;

fn matrix(array: &Array) -> PyResult<Mat<f64>> {
    let (entries, shape) = (values(Some(array))?, array.shape());
    Ok(Mat::from_fn(shape[0], shape[shape.len() - 1], |i, j| entries[i * shape[shape.len() - 1] + j]))
}

/// A kernel, a data set, and the parameters and shift of a hypothesis.
#[derive(FromPyObject)]
pub struct BoundHypothesis<'py>(Bound<'py, CompiledLoss>, Bound<'py, Data>, Array<'py>, Option<Array<'py>>);

/// What a `Scorer` borrows.
struct Held<'a>(&'a CompiledLoss, Arc<dyn Source>, Vec<f64>, Vec<f64>);

impl BoundHypothesis<'_> {
    fn hold(&self) -> PyResult<Held<'_>> {
        let (source, params, shift) = self.1.get().as_linear(values(Some(&self.2))?, values(self.3.as_ref())?)?;
        Ok(Held(self.0.get(), source, params, shift))
    }
}

impl Held<'_> {
    fn scorer(&self) -> Scorer<'_> {
        Scorer { source: &*self.1, loss: &*self.0.0, params: &self.2, shift: &self.3 }
    }
}

/// How many leading columns store every entry.
#[pyfunction]
pub fn dense_columns(data: &Data) -> usize {
    data.source.shape().dense_columns
}

/// The top and the bottom of an automatic grid. The constraints are those of lam = 1.
#[pyfunction]
pub fn lam_range(
    py: Python,
    kernel: &CompiledLoss,
    data: &Data,
    outputs: usize,
    constraints: Constraints,
) -> PyResult<[f64; 2]> {
    if data.model.is_some() {
        let remedy = "give lams as a list, such as np.geomspace(1e-1, 1e-5, 9)";
        return Err(pyo3::exceptions::PyValueError::new_err(format!(
            "only a linear model has an automatic grid: {remedy}"
        )));
    }
    let (penalty, Constraints { intercept, standardize, .. }) = (constraints.penalty(outputs)?, constraints);
    attend(py, Some(false), |watch| {
        data.with_dataset(|dataset| {
            select::lam_range(Problem { dataset, loss: &*kernel.0, outputs, intercept, penalty, standardize }, watch)
        })
    })
}

/// As `fit`, at each of `lams` times the constraints.
#[pyfunction]
#[allow(clippy::too_many_arguments)]
pub fn path<'py>(
    py: Python<'py>,
    kernel: &CompiledLoss,
    data: &Data,
    outputs: usize,
    constraints: Constraints,
    recipe: Recipe,
    lams: Vec<f64>,
    progress: Option<bool>,
) -> PyResult<Vec<Bound<'py, PyDict>>> {
    let outputs = data.width(outputs);
    let (penalty, Constraints { intercept, standardize, .. }) = (constraints.penalty(outputs)?, constraints);
    let schedule = |first: usize, out: &mut [f64]| recipe.fill_steps(first, out);
    let settings = recipe.settings(&schedule)?;
    let solutions = attend(py, progress, |watch| {
        data.with_dataset(|dataset| {
            let problem = Problem { dataset, loss: &*kernel.0, outputs, intercept, penalty, standardize };
            select::path(problem, &lams, &settings, watch)
        })
    })?;
    let with_support = |select::PathFit { solution, support }| {
        let fields = describe(py, solution)?;
        fields.set_item("support", support.map(|columns| columns.into_pyarray(py)))?;
        Ok(fields)
    };
    solutions.into_iter().map(with_support).collect()
}

/// The mean loss of each hypothesis, given as its parameters and its shift.
#[pyfunction]
pub fn mean_losses(
    py: Python,
    kernel: &CompiledLoss,
    data: &Data,
    hypotheses: Vec<(Array, Option<Array>)>,
) -> PyResult<Vec<f64>> {
    let copied = |(params, shift): &(Array, Option<Array>)| Ok((values(Some(params))?, values(shift.as_ref())?));
    let hypotheses: Vec<(Vec<f64>, Vec<f64>)> = hypotheses.iter().map(copied).collect::<PyResult<_>>()?;
    attend(py, Some(false), |watch| {
        data.with_dataset(|dataset| {
            let mean = |(params, shift): &(Vec<f64>, Vec<f64>)| {
                let query = Query::new(Request::Value, params, params.len() / (dataset.shape().columns + 1));
                let sums = dataset.answer(&*kernel.0, &Query { shift, ..query }, watch)?;
                sums.overflow.map_or(Ok(sums.loss.mean()), |row| Err(Error::overflow(row)))
            };
            hypotheses.iter().map(mean).collect()
        })
    })
}

/// Losses gathered from several passes, as if from one.
#[pyclass(module = "fastrisk._fastrisk")]
#[derive(Default)]
pub struct Pool {
    tallies: Tallies,
    counts: bool,
    range: Option<Range>,
}

impl Pool {
    pub fn of(tally: RunningMean, counts: bool, range: Range) -> Self {
        let mut pool = Self::default();
        pool.absorb(&tally, counts, range);
        pool
    }

    fn absorb(&mut self, tally: &RunningMean, counts: bool, range: Range) -> (f64, f64) {
        self.absorb_all(&Tallies::from(*tally), counts, range)
    }

    fn absorb_all(&mut self, tallies: &Tallies, counts: bool, range: Range) -> (f64, f64) {
        self.tallies.merge(tallies);
        self.counts = counts;
        self.range = Some(self.range.map_or(range, |own| own.union(range)));
        (tallies.all.mean(), tallies.all.weight())
    }

    /// The sample size of a tally, and its estimate.
    fn sized(&self, tally: &RunningMean, counts: bool) -> (u64, Estimate) {
        let size = if counts { tally.weight().round() as u64 } else { tally.count as u64 };
        (size, estimate(tally, counts, self.range.unwrap_or(Range::REAL)))
    }
}

fn garbled(error: postcard::Error) -> PyErr {
    pyo3::exceptions::PyValueError::new_err(format!("a pool of losses cannot be sent or read: {error}"))
}

/// Each method that adds returns the mean and the weight of what it added.
#[pymethods]
impl Pool {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn add(&mut self, py: Python, hypothesis: BoundHypothesis) -> PyResult<(f64, f64)> {
        let (data, params, shift) = (hypothesis.1.get(), values(Some(&hypothesis.2))?, values(hypothesis.3.as_ref())?);
        let sums = run(py, &*hypothesis.0.get().0, data, Request::Risk { counts: data.counts }, &params, &shift)?;
        Ok(self.absorb(&sums.loss, data.counts, hypothesis.0.get().0.traits().range))
    }

    /// Adds losses of equal weight that lie within `bounds`.
    fn add_values(&mut self, losses: Array, bounds: (f64, f64)) -> PyResult<(f64, f64)> {
        let tally = RunningMean::of_values(&values(Some(&losses))?);
        Ok(self.absorb(&tally, false, Range { low: bounds.0, high: bounds.1, is_discrete: false }))
    }

    /// Adds the losses of another pool.
    fn merge(&mut self, other: &Self) {
        if let Some(range) = other.range {
            self.absorb_all(&other.tallies, other.counts, range);
        }
    }

    fn __getstate__(&self) -> PyResult<Vec<u8>> {
        postcard::to_stdvec(&(&self.tallies, self.counts, self.range)).map_err(garbled)
    }

    fn __setstate__(&mut self, state: &[u8]) -> PyResult<()> {
        (self.tallies, self.counts, self.range) = postcard::from_bytes(state).map_err(garbled)?;
        Ok(())
    }

    /// Adds the first's losses less the second's.
    fn add_difference(&mut self, py: Python, first: BoundHypothesis, second: BoundHypothesis) -> PyResult<(f64, f64)> {
        self.add_grouped(py, first, Some(second), None, Vec::new())
    }

    /// Adds the first's losses less those of any second, also for each of the subgroups and of the clusters.
    fn add_grouped(
        &mut self,
        py: Python,
        first: BoundHypothesis,
        second: Option<BoundHypothesis>,
        subgroups: Option<GivenGrouping>,
        clusters: Vec<GivenGrouping>,
    ) -> PyResult<(f64, f64)> {
        let (ours, theirs) = (first.hold()?, second.as_ref().map(BoundHypothesis::hold).transpose()?);
        let (subgroups, clusters) = (groupings(subgroups.as_slice())?.pop(), &groupings(&clusters)?);
        let (counts, groups) = (first.1.get().counts, Groupings { subgroups, clusters });
        let scorers = (ours.scorer(), theirs.as_ref().map(Held::scorer));
        let tallies = attend(py, None, |watch| Tallies::of(&scorers.0, scorers.1.as_ref(), counts, groups, watch))?;
        let range = scorers.0.loss.traits().range;
        Ok(self.absorb_all(&tallies, counts, scorers.1.map_or(range, |second| range.minus(second.loss.traits().range))))
    }

    /// By the code of each subgroup, its sample size and all that its `Risk` is built from.
    fn subgroups(&self) -> HashMap<u32, (u64, Estimate)> {
        self.tallies.subgroups.iter().map(|(code, own)| (code, self.sized(&own[0], self.counts))).collect()
    }

    /// The same with the clusters of one grouping as the sample. `owners` has each cluster's subgroup, or else it is 0.
    fn clusters(&self, grouping: usize, owners: PyReadonlyArray1<u32>) -> PyResult<HashMap<u32, (u64, Estimate)>> {
        let owners = owners.as_slice()?;
        let means = self.tallies.of_clusters(grouping, |cluster| owners.get(cluster as usize).copied().unwrap_or(0));
        Ok(means.iter().map(|(code, own)| (code, self.sized(&own[0], false))).collect())
    }

    /// Adds the leave-one-out losses that one Newton step can give, and returns the other rows and all scores.
    #[allow(clippy::too_many_arguments)]
    fn add_left_out<'py>(
        &mut self,
        hypothesis: BoundHypothesis,
        validation: &CompiledLoss,
        columns: Vec<usize>,
        basis: Array<'py>,
        penalty: [Vec<f64>; 2],
        total_weight: f64,
        ratio: f64,
        limits: [f64; 2],
    ) -> PyResult<(Vec<usize>, Bound<'py, PyArray1<f64>>)> {
        let (py, held, basis, counts) = (basis.py(), hypothesis.hold()?, matrix(&basis)?, hypothesis.1.get().counts);
        let at = Curvature {
            columns: &columns,
            basis: basis.as_ref(),
            penalty: [&penalty[0], &penalty[1]],
            total_weight,
            ratio,
            limits,
        };
        let (tally, refits, scores) =
            attend(py, None, |watch| influence::leave_one_out(&held.scorer(), &at, &*validation.0, counts, watch))?;
        self.absorb(&tally, counts, validation.0.traits().range);
        Ok((refits, scores.into_pyarray(py)))
    }

    /// The mean and its standard error.
    fn result(&self) -> (f64, f64) {
        (self.tallies.all.mean(), self.tallies.all.stderr(self.counts))
    }

    /// All that a `Risk` is built from.
    fn tally(&self) -> Estimate {
        estimate(&self.tallies.all, self.counts, self.range.unwrap_or(Range::REAL))
    }
}
