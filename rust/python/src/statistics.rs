//! The sufficient statistics of least squares.

use std::sync::Arc;

use fastrisk_core::query::SufficientStatistics;
use fastrisk_core::select::statistics_pay;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::attend::attend;
use crate::data::Data;

#[pyclass(frozen, module = "fastrisk._fastrisk")]
pub struct Statistics(Arc<SufficientStatistics>);

#[pymethods]
impl Statistics {
    /// Whether to measure those of `folds` sets of these rows, for as many paths of `lams` fits.
    #[staticmethod]
    fn pay(data: &Data, folds: usize, lams: usize) -> bool {
        statistics_pay(&data.source.shape(), folds, lams)
    }

    /// `None` if a sum is not finite.
    #[staticmethod]
    fn measure(py: Python, data: &Data) -> PyResult<Option<Self>> {
        let found =
            attend(py, Some(false), |watch| data.with_dataset(|rows| SufficientStatistics::measure(rows, watch)))?;
        Ok(found.map(|statistics| Self(Arc::new(statistics))))
    }

    /// Those of the union of disjoint sets of rows.
    #[staticmethod]
    fn of_union(py: Python, parts: Vec<Py<Self>>) -> PyResult<Self> {
        let parts: Vec<&SufficientStatistics> = parts.iter().map(|part| &*part.get().0).collect();
        match parts.split_first() {
            Some((first, others)) if others.iter().all(|other| other.columns() == first.columns()) => {
                attend(py, Some(false), |_| Ok(Self(Arc::new(SufficientStatistics::of_union(first, others)))))
            }
            _ => Err(PyValueError::new_err("a union needs statistics of the same columns")),
        }
    }

    /// The rows that they belong to, which from now on are read only where the statistics cannot answer.
    fn beside(&self, data: &Data) -> PyResult<Data> {
        if data.source.shape().columns != self.0.columns() {
            return Err(PyValueError::new_err("these statistics are of other columns"));
        }
        Ok(Data { statistics: Some(self.0.clone()), ..data.clone() })
    }
}
