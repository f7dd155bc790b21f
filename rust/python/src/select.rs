//! Paths, folds, and the passes behind standard errors and leave-one-out.

use std::sync::Arc;

use fastrisk_core::data::Source;
use fastrisk_core::fit::Problem;
use fastrisk_core::loss::Range;
use fastrisk_core::query::influence::{self, Curvature, Scorer};
use fastrisk_core::query::{Query, Tally, Want};
use fastrisk_core::select;
use fastrisk_core::{Error, Mat, Side};
use numpy::{IntoPyArray, PyArray1, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::values;
use crate::attend::attend;
use crate::data::Data;
use crate::fit::{Constraints, Recipe, describe};
use crate::loss::Kernel;
use crate::risk::{Estimate, estimate, run};

type Array<'py> = Bound<'py, PyUntypedArray>;
type Floats<'py> = Bound<'py, PyArray1<f64>>;

fn matrix(array: &Array) -> PyResult<Mat<f64>> {
    let (entries, shape) = (values(Some(array))?, array.shape());
    Ok(Mat::from_fn(shape[0], shape[shape.len() - 1], |i, j| entries[i * shape[shape.len() - 1] + j]))
}

/// A symmetric matrix, flattened, from its lower triangle.
fn mirrored<'py>(py: Python<'py>, lower: &Mat<f64>) -> Floats<'py> {
    let size = lower.nrows();
    let entries = (0..size * size).map(|at| (at / size, at % size)).map(|(i, j)| lower[(i.max(j), i.min(j))]);
    entries.collect::<Vec<_>>().into_pyarray(py)
}

/// A kernel, a data set, and the parameters and shift of a hypothesis.
#[derive(FromPyObject)]
pub struct Scored<'py>(Bound<'py, Kernel>, Bound<'py, Data>, Array<'py>, Option<Array<'py>>);

/// What a `Scorer` borrows.
struct Held<'a>(&'a Kernel, Arc<dyn Source>, Vec<f64>, Vec<f64>);

impl Scored<'_> {
    fn hold(&self) -> PyResult<Held<'_>> {
        Ok(Held(self.0.get(), self.1.get().local()?, values(Some(&self.2))?, values(self.3.as_ref())?))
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
    kernel: &Kernel,
    data: &Data,
    outputs: usize,
    constraints: Constraints,
) -> PyResult<[f64; 2]> {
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
    kernel: &Kernel,
    data: &Data,
    outputs: usize,
    constraints: Constraints,
    recipe: Recipe,
    lams: Vec<f64>,
    progress: Option<bool>,
) -> PyResult<Vec<Bound<'py, PyDict>>> {
    let (penalty, Constraints { intercept, standardize, .. }) = (constraints.penalty(outputs)?, constraints);
    let schedule = |first: usize, out: &mut [f64]| recipe.fill_steps(first, out);
    let settings = recipe.settings(&schedule)?;
    let solutions = attend(py, progress, |watch| {
        data.with_dataset(|dataset| {
            let problem = Problem { dataset, loss: &*kernel.0, outputs, intercept, penalty, standardize };
            select::path(problem, &lams, &settings, watch)
        })
    })?;
    solutions.into_iter().map(|solution| describe(py, solution)).collect()
}

/// The total weight, and the weighted sums of the loss, its gradient, and its Hessian over `columns` times `basis`.
#[pyfunction]
pub fn hessian<'py>(
    scored: Scored<'py>,
    columns: Vec<usize>,
    basis: Option<Array>,
) -> PyResult<(f64, f64, Floats<'py>, Floats<'py>)> {
    let (py, kernel, data) = (scored.0.py(), scored.0.get(), scored.1.get());
    let (params, shift, basis) =
        (values(Some(&scored.2))?, values(scored.3.as_ref())?, basis.as_ref().map(matrix).transpose()?);
    let sums = attend(py, None, |watch| {
        data.with_dataset(|dataset| {
            let want = Want::Hessian { columns: &columns, basis: basis.as_ref().map(Mat::as_ref) };
            let query = Query::new(want, &params, params.len() / (dataset.shape().columns + 1));
            let sums = dataset.answer(&*kernel.0, &Query { shift: &shift, ..query }, watch)?;
            sums.overflow.map_or(Ok(sums), |row| Err(Error::overflow(row)))
        })
    })?;
    let (weight, hessian) = (sums.loss.weight(), mirrored(py, &sums.matrix.unwrap_or_else(Mat::new)));
    let total = if weight > 0.0 { sums.loss.mean() * weight } else { 0.0 };
    Ok((weight, total, sums.vector.into_pyarray(py), hessian))
}

/// The eigenvalues of a small symmetric matrix, ascending, and its eigenvectors as flattened rows.
/// NumPy's routine would leave BLAS threads spinning on the cores that the next pass needs.
#[pyfunction]
pub fn eigen<'py>(py: Python<'py>, symmetric: Array) -> PyResult<(Floats<'py>, Floats<'py>)> {
    let symmetric = matrix(&symmetric)?;
    let found = attend(py, Some(false), |_| {
        symmetric.self_adjoint_eigen(Side::Lower).map_err(|_| Error::Input("the matrix cannot be factorised".into()))
    })?;
    let vectors: Vec<f64> = found.U().col_iter().flat_map(|vector| vector.iter().copied()).collect();
    Ok((PyArray1::from_iter(py, found.S().column_vector().iter().copied()), vectors.into_pyarray(py)))
}

/// Losses gathered from several passes, as if from one.
#[pyclass(module = "fastrisk._fastrisk")]
#[derive(Default)]
pub struct Pool {
    tally: Tally,
    counts: bool,
    range: Option<Range>,
}

impl Pool {
    fn absorb(&mut self, tally: &Tally, counts: bool, range: Range) -> (f64, f64) {
        self.tally.merge(tally);
        self.counts = counts;
        self.range = Some(self.range.map_or(range, |own| own.union(range)));
        (tally.mean(), tally.weight())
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

    fn add(&mut self, py: Python, scored: Scored) -> PyResult<(f64, f64)> {
        let (data, params, shift) = (scored.1.get(), values(Some(&scored.2))?, values(scored.3.as_ref())?);
        let sums = run(py, &*scored.0.get().0, data, Want::Risk { counts: data.counts }, &params, &shift)?;
        Ok(self.absorb(&sums.loss, data.counts, scored.0.get().0.traits().range))
    }

    /// Adds losses of equal weight that lie within `bounds`.
    fn add_values(&mut self, losses: Array, bounds: (f64, f64)) -> PyResult<(f64, f64)> {
        let tally = Tally::of_values(&values(Some(&losses))?);
        Ok(self.absorb(&tally, false, Range { low: bounds.0, high: bounds.1, is_discrete: false }))
    }

    /// Adds the losses of another pool.
    fn merge(&mut self, other: &Self) {
        if let Some(range) = other.range {
            self.absorb(&other.tally, other.counts, range);
        }
    }

    fn __getstate__(&self) -> PyResult<Vec<u8>> {
        postcard::to_stdvec(&(self.tally, self.counts, self.range)).map_err(garbled)
    }

    fn __setstate__(&mut self, state: &[u8]) -> PyResult<()> {
        (self.tally, self.counts, self.range) = postcard::from_bytes(state).map_err(garbled)?;
        Ok(())
    }

    /// Adds the first's losses less the second's.
    fn add_difference(&mut self, py: Python, first: Scored, second: Scored) -> PyResult<(f64, f64)> {
        let (held, counts) = ([first.hold()?, second.hold()?], first.1.get().counts);
        let tally = attend(py, None, |watch| influence::paired(&held[0].scorer(), &held[1].scorer(), counts, watch))?;
        let [ours, theirs] = held.map(|held| held.0.0.traits().range);
        Ok(self.absorb(&tally, counts, ours.minus(theirs)))
    }

    /// Adds the leave-one-out losses that one Newton step can give, and returns the other rows.
    #[allow(clippy::too_many_arguments)]
    fn add_left_out(
        &mut self,
        scored: Scored,
        validation: &Kernel,
        columns: Vec<usize>,
        basis: Array,
        penalty: [Vec<f64>; 2],
        total_weight: f64,
        ratio: f64,
        limits: [f64; 2],
    ) -> PyResult<Vec<usize>> {
        let (py, held, basis, counts) = (basis.py(), scored.hold()?, matrix(&basis)?, scored.1.get().counts);
        let at = Curvature {
            columns: &columns,
            basis: basis.as_ref(),
            penalty: [&penalty[0], &penalty[1]],
            total_weight,
            ratio,
            limits,
        };
        let (tally, refits) =
            attend(py, None, |watch| influence::leave_one_out(&held.scorer(), &at, &*validation.0, counts, watch))?;
        self.absorb(&tally, counts, validation.0.traits().range);
        Ok(refits)
    }

    /// The mean and its standard error.
    fn result(&self) -> (f64, f64) {
        (self.tally.mean(), self.tally.stderr(self.counts))
    }

    /// All that a `Risk` is built from.
    fn tally(&self) -> Estimate {
        estimate(&self.tally, self.counts, self.range.unwrap_or(Range::REAL))
    }
}
