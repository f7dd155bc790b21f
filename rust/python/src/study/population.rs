//! Distributions, as makers of lazy samples. Python has checked their parameters.

use std::sync::Arc;

use fastrisk_core::data::{Mapped, Source};
use fastrisk_core::kernel::Dense;
use fastrisk_core::random::{
    self, Draw, Drawn, Family, Function, Inputs, Labelled, Law, Picks, Scored, Scorer, Stream,
};
use numpy::{IntoPyArray, PyArray1, PyArrayMethods, PyUntypedArray};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::arrays::values;
use crate::attend::{attend, call_back, to_python};
use crate::data::{Data, FeatureMap};
use crate::model::CompiledModel;

type Array<'a, 'py> = Option<&'a Bound<'py, PyUntypedArray>>;

#[pyclass(frozen, module = "fastrisk._fastrisk")]
pub struct Sampler(pub random::Population);

impl Sampler {
    fn of<S: Source + 'static>(make: impl Fn(Stream, usize) -> S + Send + Sync + 'static) -> Self {
        Self(Arc::new(move |stream, rows| Arc::new(make(stream, rows))))
    }

    fn of_law(law: Law) -> Self {
        let law = Arc::new(law);
        Self::of(move |stream, rows| Inputs { law: law.clone(), stream, rows })
    }
}

/// Calls a Python function with a block of inputs.
fn of_inputs(function: Py<PyAny>) -> Arc<Function> {
    Arc::new(move |x: &Dense, out: &mut [f64]| {
        let entries: Vec<f64> = (0..x.rows).flat_map(|i| (0..x.columns).map(move |j| x.get(i, j))).collect();
        call_back(|py| {
            let found = function.bind(py).call1((entries.into_pyarray(py).reshape([x.rows, x.columns])?,))?;
            out.iter_mut().zip(values(Some(found.cast()?))?).for_each(|(out, value)| *out = value);
            Ok(())
        })
    })
}

#[pymethods]
impl Sampler {
    #[staticmethod]
    fn gaussian(columns: usize, factor: Array) -> PyResult<Self> {
        Ok(Self::of_law(Law::Gaussian { columns, factor: values(factor)? }))
    }

    #[staticmethod]
    fn uniform(low: Vec<f64>, high: Vec<f64>) -> Self {
        Self::of_law(Law::Uniform { low, high })
    }

    #[staticmethod]
    fn mixture(columns: usize, factor: Array, means: Array, cuts: Vec<f64>) -> PyResult<Self> {
        Ok(Self::of_law(Law::Mixture { columns, factor: values(factor)?, means: values(means)?, cuts }))
    }

    #[staticmethod]
    fn student(columns: usize, df: f64) -> Self {
        Self::of_law(Law::Student { columns, df })
    }

    /// Rows with their y from `function(seed, replicate, first row, rows)`, which returns the columns one by one.
    #[staticmethod]
    fn drawn(columns: usize, function: Py<PyAny>) -> Self {
        let draw: Arc<Draw> = Arc::new(move |Stream { seed, replicate }, rows| {
            call_back(|py| values(Some(function.bind(py).call1((seed, replicate, rows.start, rows.len()))?.cast()?)))
        });
        Self::of(move |stream, rows| Drawn::new(draw.clone(), stream, rows, columns))
    }

    /// The rows of a data set, drawn with replacement or taken in turn.
    #[staticmethod]
    fn picks(data: &Data, random: bool) -> PyResult<Self> {
        let source = data.local()?;
        if !source.shape().picks {
            return Err(PyValueError::new_err("rows cannot be drawn from this data: load it into memory"));
        }
        Ok(Self::of(move |stream, rows| Picks { source: source.clone(), stream: random.then_some(stream), rows }))
    }

    /// With features in place of the inputs.
    fn mapped(&self, map: &FeatureMap) -> Self {
        let (inner, map) = (self.0.clone(), map.0.clone());
        Self::of(move |stream, rows| Mapped { source: inner(stream, rows), map: map.clone() })
    }

    /// With offsets that are linear in the inputs, or in the columns of `features`.
    fn scored(&self, features: Option<&Self>, params: Array, shift: Array, outputs: usize) -> PyResult<Self> {
        let (inner, features) = (self.0.clone(), features.map(|features| features.0.clone()));
        let (params, shift): (Arc<[f64]>, Arc<[f64]>) = (values(params)?.into(), values(shift)?.into());
        Ok(Self::of(move |stream, rows| {
            let features = features.as_ref().map(|features| features(stream, rows));
            let scorer = Scorer::Linear { features, params: params.clone(), shift: shift.clone() };
            Scored { source: inner(stream, rows), scorer, outputs, keeps_inputs: true }
        }))
    }

    /// With offsets from a model that is not linear.
    fn scored_under(&self, model: &CompiledModel, params: Array, shift: Array) -> PyResult<Self> {
        let (inner, outputs) = (self.0.clone(), model.0.outputs());
        let scorer =
            Scorer::Modelled { model: model.0.clone(), params: values(params)?.into(), shift: values(shift)?.into() };
        Ok(Self::of(move |stream, rows| Scored {
            source: inner(stream, rows),
            scorer: scorer.clone(),
            outputs,
            keeps_inputs: true,
        }))
    }

    /// With offsets from a function of X, which returns one run of rows for each output.
    fn scored_by(&self, function: Py<PyAny>, outputs: usize, keeps_inputs: bool) -> Self {
        let scorer = Scorer::Foreign(of_inputs(function));
        let inner = self.0.clone();
        Self::of(move |stream, rows| Scored {
            source: inner(stream, rows),
            scorer: scorer.clone(),
            outputs,
            keeps_inputs,
        })
    }

    /// With y drawn at the offsets, from the family that has this base loss. `spread` is as in `Labelled`.
    fn labelled(&self, base: &str, parameters: Vec<f64>, spread: Option<Py<PyAny>>) -> PyResult<Self> {
        let (inner, family) = (self.0.clone(), Family::by_name(base, &parameters).map_err(to_python)?);
        let spread = spread.map(of_inputs);
        Ok(Self::of(move |stream, rows| Labelled {
            source: inner(stream, rows),
            family,
            spread: spread.clone(),
            stream,
        }))
    }

    fn sample(&self, rows: usize, seed: u64, replicate: u32) -> Data {
        Data::of(self.0(Stream { seed, replicate }, rows))
    }

    /// Fills `x`, column after column, and `y` with dense rows from `first` on.
    fn write(
        &self,
        seed: u64,
        replicate: u32,
        first: usize,
        x: &Bound<PyArray1<f64>>,
        y: &Bound<PyArray1<f64>>,
    ) -> PyResult<()> {
        let (py, mut x, mut y) = (x.py(), x.try_readwrite()?, y.try_readwrite()?);
        let (x, y) = (x.as_slice_mut()?, y.as_slice_mut()?);
        let source = self.0(Stream { seed, replicate }, first + y.len());
        attend(py, None, |watch| random::write(&*source, first, x, y, watch))
    }
}
