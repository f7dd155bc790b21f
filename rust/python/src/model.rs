//! Models that are not linear: a network, or a function that the user wrote in NumPy.

use std::any::Any;
use std::sync::Arc;

use fastrisk_core::Result;
use fastrisk_core::data::{Batch, Shape};
use fastrisk_core::kernel::Stream;
use fastrisk_core::model::{Activation, At, Model, Network, Nonlinear, Tape, fill_scores};
use fastrisk_core::simd::{axpy, dot};
use numpy::{IntoPyArray, PyArray1, PyArrayMethods, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::attend::call_back;

/// The user's code gets this many rows at a time, which makes its call overhead small, and at most so many values.
const BATCH: (usize, usize) = (1 << 14, 1 << 21);
/// A row costs NumPy about as much for each parameter as this many entries cost a linear model.
const WORK: usize = 20;

#[pyclass(frozen, module = "fastrisk._fastrisk")]
pub struct CompiledModel(pub Arc<dyn Nonlinear>);

#[pymethods]
impl CompiledModel {
    #[staticmethod]
    fn network(
        inputs: usize,
        hidden: usize,
        outputs: usize,
        activation: &str,
        has_biases: bool,
        seed: u64,
    ) -> PyResult<Self> {
        let activation = match activation {
            "relu" => Activation::Relu,
            "tanh" => Activation::Tanh,
            "erf" => Activation::Erf,
            _ => return Err(PyValueError::new_err(format!("there is no activation {activation:?}"))),
        };
        Ok(Self(Arc::new(Network { inputs, hidden, outputs, activation, has_biases, seed })))
    }

    #[staticmethod]
    fn function(evaluator: Bound<PyAny>) -> PyResult<Self> {
        Ok(Self(Arc::new(Function::new(evaluator)?)))
    }

    /// Where given steps begin in this replicate of a study, or in a single fit.
    #[pyo3(signature = (replicate=0))]
    fn start<'py>(&self, py: Python<'py>, replicate: u32) -> Bound<'py, PyArray1<f64>> {
        fastrisk_core::fit::textbook_start(&*self.0, replicate).into_pyarray(py)
    }
}

/// function(coef, X) + intercept + offset. The intercept is never fitted.
pub struct Function {
    /// A `fastrisk._own_model.Evaluator`.
    evaluator: Py<PyAny>,
    start: Vec<f64>,
    /// The relative error of the Jacobian.
    epsilon: f64,
}

impl Function {
    pub fn new(evaluator: Bound<PyAny>) -> PyResult<Self> {
        let (start, epsilon) = (evaluator.getattr("start")?.extract()?, evaluator.getattr("epsilon")?.extract()?);
        Ok(Self { evaluator: evaluator.unbind(), start, epsilon })
    }

    /// What another process needs to build this model, if it is a `Function`.
    pub fn evaluator_of(model: &dyn Nonlinear) -> Option<&Py<PyAny>> {
        (model as &dyn Any).downcast_ref::<Self>().map(|function| &function.evaluator)
    }

    /// Adds the result of one of the evaluator's methods to `out`, in runs of rows. Rows of no weight get nothing.
    fn add(&self, method: &str, batch: &Batch, at: At, out: &mut [f64]) -> Result<()> {
        let (rows, columns, scratch) = (batch.x.rows(), batch.x.columns(), &mut Default::default());
        let (block, mut x) = (batch.x.row_wise(scratch), vec![0.0; rows * columns]);
        (0..rows).for_each(|i| block.each_in_row(i, &[], |j, value| x[j * rows + i] += value));
        if x.iter().any(|value| !value.is_finite()) {
            // The function could hide it. The pass names the entry.
            out.fill(f64::NAN);
            return Ok(());
        }
        call_back(|py| {
            let coef = PyArray1::from_slice(py, &at.params[..self.start.len()]);
            let x = x.into_pyarray(py).reshape([columns, rows])?.getattr("T")?;
            let result: PyReadonlyArray1<f64> = self.evaluator.bind(py).call_method1(method, (coef, x))?.extract()?;
            for (out, run) in out.chunks_exact_mut(rows).zip(result.as_slice()?.chunks_exact(rows)) {
                let live = out.iter_mut().zip(run).enumerate().filter(|(i, _)| batch.weight.get(*i) != Some(&0.0));
                live.for_each(|(_, (out, value))| *out += value);
            }
            Ok(())
        })
    }

    fn jacobian_of(&self, batch: &Batch, at: At) -> Result<Vec<f64>> {
        let mut jacobian = vec![0.0; batch.x.rows() * self.start.len()];
        self.add("jacobian", batch, at, &mut jacobian)?;
        Ok(jacobian)
    }
}

impl Model for Function {
    fn scores(&self, batch: &Batch, at: At, stream: Stream, tape: &mut Tape, z: &mut [f64]) -> Result<()> {
        fill_scores(batch, &at.params[self.start.len()..], &[], stream, &mut tape.tile, z);
        self.add("scores", batch, at, z)
    }

    fn pushforward(&self, batch: &Batch, at: At, direction: &[f64], _: &mut Tape, moves: &mut [f64]) -> Result<()> {
        moves.fill(direction[self.start.len()]);
        let jacobian = self.jacobian_of(batch, at)?;
        jacobian.chunks_exact(moves.len()).zip(direction).for_each(|(column, step)| axpy(*step, column, moves));
        Ok(())
    }

    fn pullback(&self, batch: &Batch, at: At, slopes: &[f64], out: &mut [f64], _: Stream, _: &mut Tape) -> Result<()> {
        let jacobian = self.jacobian_of(batch, at)?;
        jacobian.chunks_exact(slopes.len()).zip(out).for_each(|(column, out)| *out += dot(column, slopes));
        Ok(())
    }
}

impl Nonlinear for Function {
    fn size(&self) -> usize {
        self.start.len() + 1
    }

    fn outputs(&self) -> usize {
        1
    }

    fn is_identified(&self) -> bool {
        true
    }

    fn shape(&self, inputs: Shape) -> Shape {
        let own_rows = (BATCH.1 / (inputs.columns + self.size())).clamp(8, BATCH.0);
        Shape {
            entries: inputs.entries + WORK * self.size(),
            block_rows: if inputs.picks { own_rows } else { inputs.block_rows },
            picks: inputs.picks,
            foreign: true,
            epsilon: self.epsilon,
            ..Shape::dense(inputs.rows, self.start.len(), false)
        }
    }

    fn start(&self, _: &mut dyn FnMut() -> f64) -> Vec<f64> {
        [&self.start[..], &[0.0]].concat()
    }

    fn jacobian(&self, batch: &Batch, at: At, _: &mut Tape, out: &mut [f64]) -> Result<()> {
        out.fill(0.0);
        self.add("jacobian", batch, at, out)
    }
}
