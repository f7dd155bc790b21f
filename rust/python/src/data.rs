//! Data sets. Python has checked their shapes.

use std::sync::Arc;

use fastrisk_core::data::{self, Column, Compressed, Encoding, Frame, Framed, Mapped, Source, Table};
use fastrisk_core::model::Nonlinear;
use fastrisk_core::query::{Dataset, Linearised, Local, Modelled, SufficientStatistics, Summarised};
use fastrisk_core::{Mat, Result};
use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use crate::additive::{GivenInput, GivenTerm, additive};
use crate::arrays::{values, view};
use crate::attend::{attend, to_python};
use crate::model::CompiledModel;
use crate::remote::{Absent, NOT_LOCAL, Remote};

type Array<'py> = Bound<'py, PyUntypedArray>;
/// Rows, parameters and a shift.
type LinearScores = (Arc<dyn Source>, Vec<f64>, Vec<f64>);
type GivenColumn<'py> = (String, Bound<'py, PyAny>, Option<Vec<Option<u32>>>, u32);

fn column((name, given, places, width): GivenColumn) -> PyResult<Column> {
    if let Ok(array) = given.cast::<PyUntypedArray>() {
        return Ok(Column {
            name,
            values: view(array)?,
            encoding: places.map_or(Encoding::Dense, Encoding::Codes),
            width,
        });
    }
    let (stored, numbers): (Array, Array) = given.extract()?;
    let stored = values(Some(&stored))?.into_iter().map(|row| row as usize).collect();
    Ok(Column { name, values: view(&numbers)?, encoding: Encoding::Sparse(stored), width })
}

/// A matrix of inputs that is not one dense array.
#[pyclass(frozen, module = "fastrisk._fastrisk")]
pub struct Design {
    pub design: Arc<dyn data::Design>,
    /// Whether it is free of duplicate and unsorted entries.
    #[pyo3(get)]
    pub canonical: bool,
    frame: Option<Arc<Frame>>,
}

#[pymethods]
impl Design {
    #[staticmethod]
    fn compressed(
        py: Python,
        indptr: Array,
        indices: Array,
        data: Array,
        shape: [usize; 2],
        by_rows: bool,
    ) -> PyResult<Self> {
        let parts = [view(&indptr)?, view(&indices)?, view(&data)?];
        let matrix = attend(py, Some(false), |watch| Compressed::new(parts, shape, by_rows, watch))?;
        Ok(Self { canonical: matrix.is_canonical(), design: Arc::new(matrix), frame: None })
    }

    /// Each column is its name, its numbers or codes, each code's indicator, and how many columns of X it gives.
    /// The numbers of a sparse column are a pair: the rows that it stores, and their values.
    #[staticmethod]
    fn frame(rows: usize, columns: Vec<GivenColumn>) -> PyResult<Self> {
        let columns = columns.into_iter().map(column).collect::<PyResult<_>>()?;
        let frame = Arc::new(Frame::new(rows, columns).map_err(to_python)?);
        Ok(Self { canonical: true, design: frame.clone(), frame: Some(frame) })
    }

    #[getter]
    fn shape(&self) -> (usize, usize) {
        let shape = self.design.shape();
        (shape.rows, shape.columns)
    }
}

#[pyclass(frozen, module = "fastrisk._fastrisk")]
pub struct FeatureMap(pub Arc<data::FeatureMap>);

#[pymethods]
impl FeatureMap {
    #[staticmethod]
    fn polynomial(
        centre: Array,
        scale: Array,
        legendre: bool,
        terms: Vec<Vec<(usize, usize)>>,
        mixing: Option<Array>,
    ) -> PyResult<Self> {
        let (size, entries) = (terms.len(), values(mixing.as_ref())?);
        let mixing =
            (entries.len() == size * size && size > 0).then(|| Mat::from_fn(size, size, |i, j| entries[i * size + j]));
        let (centre, scale) = (values(Some(&centre))?, values(Some(&scale))?);
        Ok(Self(Arc::new(data::FeatureMap::Polynomial { centre, scale, legendre, terms, mixing })))
    }

    /// `frequencies` has a row for each input.
    #[staticmethod]
    fn fourier(frequencies: Array, phases: Array) -> PyResult<Self> {
        Ok(Self(Arc::new(data::FeatureMap::Fourier {
            frequencies: values(Some(&frequencies))?,
            phases: values(Some(&phases))?,
        })))
    }

    #[staticmethod]
    fn additive(inputs: Vec<GivenInput>, terms: Vec<GivenTerm>) -> PyResult<Self> {
        Ok(Self(Arc::new(data::FeatureMap::Additive(additive(inputs, terms)?))))
    }
}

/// Rows with their targets, weights and offsets.
#[pyclass(frozen, module = "fastrisk._fastrisk")]
#[derive(Clone)]
pub struct Data {
    pub source: Arc<dyn Source>,
    /// Whether a weight stands for that many equal rows.
    #[pyo3(get)]
    pub counts: bool,
    /// The sample size: the rows of positive weight, or the sum of the counts.
    #[pyo3(get)]
    pub n: u64,
    /// The sum of the weights.
    #[pyo3(get)]
    pub weight: f64,
    pub remote: Option<Remote>,
    /// If they are known, they answer most queries under squared loss.
    pub statistics: Option<Arc<SufficientStatistics>>,
    /// What gives the scores, if they are not linear in the columns.
    pub model: Option<Arc<dyn Nonlinear>>,
    /// The replicate of a study, which varies such a model's random start.
    pub replicate: u32,
}

impl Data {
    /// Rows of equal weight.
    pub fn of(source: Arc<dyn Source>) -> Self {
        let rows = source.shape().rows;
        Self {
            n: rows as u64,
            weight: rows as f64,
            counts: false,
            source,
            remote: None,
            statistics: None,
            model: None,
            replicate: 0,
        }
    }

    /// The rows, for work that must read them in this process.
    pub fn local(&self) -> PyResult<Arc<dyn Source>> {
        if self.model.is_some() {
            return Err(PyTypeError::new_err("this needs a model that is linear in its coefficients"));
        }
        if self.remote.is_some() { Err(PyTypeError::new_err(NOT_LOCAL)) } else { Ok(self.source.clone()) }
    }

    /// What gives the linear model the scores of this one.
    pub fn as_linear(&self, params: Vec<f64>, shift: Vec<f64>) -> PyResult<LinearScores> {
        let source = Self { model: None, ..self.clone() }.local()?;
        let Some(model) = self.model.clone() else { return Ok((source, params, shift)) };
        let intercepts = vec![0.0; model.outputs()];
        Ok((Arc::new(Linearised { source, model, params, shift, has_jacobian: false }), intercepts, Vec::new()))
    }

    /// The parameters for each column, given the scores a row. See `Layout`.
    pub fn width(&self, outputs: usize) -> usize {
        if self.model.is_some() { 1 } else { outputs }
    }

    /// Lends the dataset that answers passes over these rows.
    pub fn with_dataset<T>(&self, job: impl FnOnce(&dyn Dataset) -> Result<T>) -> Result<T> {
        let local = Local(&*self.source);
        let rows: &dyn Dataset = if let Some(remote) = &self.remote { remote } else { &local };
        match (&self.model, &self.statistics) {
            (Some(model), _) => job(&Modelled { rows, model: &**model, replicate: self.replicate }),
            (None, Some(statistics)) => job(&Summarised::new(rows, statistics)),
            (None, None) => job(rows),
        }
    }
}

#[pymethods]
impl Data {
    /// `total_weight` is that of the whole data set, if these rows are one partition of it.
    #[new]
    #[pyo3(signature = (rows, x, y, offset=None, weight=None, counts=false, total_weight=None))]
    #[allow(clippy::too_many_arguments)]
    fn new(
        py: Python,
        rows: usize,
        x: Option<&Bound<PyAny>>,
        y: Option<Array>,
        offset: Option<Array>,
        weight: Option<Array>,
        counts: bool,
        total_weight: Option<f64>,
    ) -> PyResult<Self> {
        let design: Option<Arc<dyn data::Design>> = match x.map(|x| (x, x.cast::<PyUntypedArray>())) {
            Some((_, Ok(array))) if !array.is_empty() => Some(Arc::new(view(array)?)),
            Some((x, Err(_))) => Some(x.cast::<Design>()?.get().design.clone()),
            _ => None,
        };
        let optional = |array: Option<Array>| array.as_ref().map(view).transpose();
        let mut table = Table::new(rows, design, optional(y)?, optional(offset)?);
        if let Some(weight) = optional(weight)? {
            table = attend(py, Some(false), |watch| table.weighted(weight, counts, watch))?;
        }
        if let Some(total) = total_weight {
            table = table.scaled_for(total);
        }
        let weight = table.weight_totals.0;
        let n = if counts { table.weight_totals.0 as u64 } else { table.weight_totals.1 as u64 };
        let source: Arc<dyn Source> = match x.and_then(|x| x.cast::<Design>().ok()?.get().frame.clone()) {
            Some(frame) => Arc::new(Framed::new(table, frame)),
            None => Arc::new(table),
        };
        Ok(Self { source, counts, n, weight, remote: None, statistics: None, model: None, replicate: 0 })
    }

    /// `rows` rows that are shaped like those of `like`, and that `partitions` can reach.
    #[staticmethod]
    fn partitioned(
        partitions: Py<PyAny>,
        like: &Self,
        rows: usize,
        n: u64,
        weight: f64,
        counts: bool,
        lends_rows: bool,
    ) -> Self {
        let source = Arc::new(Absent { rows, like: like.source.clone() });
        let remote = Some(Remote { rows: Arc::new(partitions), maps: Vec::new(), source: source.clone(), lends_rows });
        Self { source, counts, n, weight, remote, statistics: None, model: None, replicate: 0 }
    }

    /// The same rows, with their features in place of their inputs.
    fn mapped(&self, map: &FeatureMap) -> Self {
        let source = Arc::new(Mapped { source: self.source.clone(), map: map.0.clone() });
        let mut remote = self.remote.clone();
        if let Some(remote) = &mut remote {
            remote.maps.push(map.0.clone());
            remote.source = source.clone();
        }
        Self { source, remote, statistics: None, model: None, ..*self }
    }

    fn as_replicate(&self, replicate: u32) -> Self {
        Self { replicate, ..self.clone() }
    }

    /// The same rows, scored by this model. Its parameters, less the last, then count as the columns.
    fn under(&self, model: &CompiledModel) -> Self {
        Self { model: Some(model.0.clone()), statistics: None, ..self.clone() }
    }

    #[getter]
    fn rows(&self) -> usize {
        self.source.shape().rows
    }

    #[getter]
    fn columns(&self) -> usize {
        self.model.as_ref().map_or(self.source.shape().columns, |model| model.size() - 1)
    }

    /// The relative rounding of each column.
    #[getter]
    fn epsilons(&self) -> Vec<f64> {
        (0..self.source.shape().columns).map(|column| self.source.epsilon(column)).collect()
    }

    /// Whether some columns leave out their zeros.
    #[getter]
    fn is_sparse(&self) -> bool {
        let shape = self.source.shape();
        shape.dense_columns < shape.columns
    }
}
