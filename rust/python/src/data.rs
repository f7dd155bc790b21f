//! Data sets. Python has checked their shapes.

use std::sync::Arc;

use fastrisk_core::data::{self, Compressed, Mapped, Source, Table};
use fastrisk_core::risk::{Local, Oracle};
use fastrisk_core::{Mat, Result};
use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;

use crate::arrays::{values, view};
use crate::attend::attend;

type Array<'py> = Bound<'py, PyUntypedArray>;

/// A matrix of inputs that is not one dense array.
#[pyclass(frozen, module = "fastrisk._fastrisk")]
pub struct Design {
    pub design: Arc<dyn data::Design>,
    /// Whether it is free of duplicate and unsorted entries.
    #[pyo3(get)]
    pub canonical: bool,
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
        Ok(Self { canonical: matrix.is_canonical(), design: Arc::new(matrix) })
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
}

/// Rows with their targets, weights and offsets.
#[pyclass(frozen, module = "fastrisk._fastrisk")]
pub struct Data {
    pub source: Arc<dyn Source>,
    /// Whether a weight stands for that many equal rows.
    #[pyo3(get)]
    pub counts: bool,
    /// The sample size: the rows of positive weight, or the sum of the counts.
    #[pyo3(get)]
    pub n: u64,
}

impl Data {
    /// Rows of equal weight.
    pub fn of(source: Arc<dyn Source>) -> Self {
        Self { n: source.shape().rows as u64, counts: false, source }
    }

    /// The rows, for work that must read them in this process.
    pub fn local(&self) -> PyResult<Arc<dyn Source>> {
        Ok(self.source.clone())
    }

    /// Lends the oracle that answers passes over these rows.
    pub fn with_oracle<T>(&self, job: impl FnOnce(&dyn Oracle) -> Result<T>) -> Result<T> {
        job(&Local(&*self.source))
    }
}

#[pymethods]
impl Data {
    #[new]
    #[pyo3(signature = (rows, x, y, offset=None, weight=None, counts=false))]
    fn new(
        py: Python,
        rows: usize,
        x: Option<&Bound<PyAny>>,
        y: Option<Array>,
        offset: Option<Array>,
        weight: Option<Array>,
        counts: bool,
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
        let n = if counts { table.weight_totals.0 as u64 } else { table.weight_totals.1 as u64 };
        Ok(Self { source: Arc::new(table), counts, n })
    }

    /// The same rows, with their features in place of their inputs.
    fn mapped(&self, map: &FeatureMap) -> Self {
        Self { source: Arc::new(Mapped { source: self.source.clone(), map: map.0.clone() }), ..*self }
    }

    #[getter]
    fn rows(&self) -> usize {
        self.source.shape().rows
    }

    #[getter]
    fn columns(&self) -> usize {
        self.source.shape().columns
    }
}
