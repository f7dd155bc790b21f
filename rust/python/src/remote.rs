//! Rows that lie in files or on other machines. Python carries each query to them, and the sums back.

use std::sync::Arc;

use fastrisk_core::data::{Batch, FeatureMap, Mapped, Rows, Scratch, Shape, Source};
use fastrisk_core::loss::Loss;
use fastrisk_core::query::{Dataset, Local, OwnedQuery, Partial, Partitions, Query};
use fastrisk_core::{Error, Result, Watch};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::arrays::{GivenGrouping, groupings};
use crate::attend::{attend, call_back};
use crate::data::Data;
use crate::loss::{CompiledLoss, steps};
use crate::model::Function;

pub const NOT_LOCAL: &str = "this needs the rows in memory, and they are in Parquet files or Dask partitions";

/// Stands in for the rows, of which only the number is known here. `like` has columns of the same types.
pub struct Absent {
    pub rows: usize,
    pub like: Arc<dyn Source>,
}

impl Source for Absent {
    fn shape(&self) -> Shape {
        Shape { rows: self.rows, picks: false, foreign: true, ..self.like.shape() }
    }

    fn epsilon(&self, column: usize) -> f64 {
        self.like.epsilon(column)
    }

    fn batch<'s>(&'s self, _: &Rows, _: &'s mut Scratch) -> Result<Batch<'s>> {
        Err(Error::Input(NOT_LOCAL.into()))
    }
}

#[derive(Clone)]
pub struct Remote {
    /// Python's `Partitioned`. Its `ask` yields `answer` for each partition, and its `stream` each partition's `Data`.
    pub rows: Arc<Py<PyAny>>,
    pub maps: Vec<Arc<FeatureMap>>,
    /// The absent rows, after the maps.
    pub source: Arc<dyn Source>,
    pub lends_rows: bool,
}

fn garbled(error: postcard::Error) -> PyErr {
    PyValueError::new_err(format!(
        "a message to or from a worker cannot be read ({error}): is fastrisk the same there?"
    ))
}

fn mapped(source: Arc<dyn Source>, maps: impl Iterator<Item = Arc<FeatureMap>>) -> Arc<dyn Source> {
    maps.fold(source, |source, map| Arc::new(Mapped { source, map }))
}

impl Dataset for Remote {
    fn shape(&self) -> Shape {
        self.source.shape()
    }

    fn epsilon(&self, column: usize) -> f64 {
        self.source.epsilon(column)
    }

    fn answer(&self, loss: &dyn Loss, query: &Query, watch: &Watch) -> Result<Partial> {
        let maps: Vec<&FeatureMap> = self.maps.iter().map(Arc::as_ref).collect();
        let (mut total, mut first_row, report) = (Partial::default(), 0, watch.reporter());
        call_back(|py| {
            let message = postcard::to_stdvec(&(maps, OwnedQuery::new(query))).map_err(garbled)?;
            let message = (message, query.model.and_then(Function::evaluator_of));
            for reply in
                self.rows.bind(py).call_method1("ask", (steps(py, loss)?, message, query.outputs))?.try_iter()?
            {
                let reply: PyBackedBytes = reply?.extract()?;
                let (rows, sums): (usize, Partial) = postcard::from_bytes(&reply).map_err(garbled)?;
                total.merge_partition(sums, first_row);
                first_row += rows;
                report(first_row as f64 / self.shape().rows as f64);
                if watch.check().is_err() {
                    break;
                }
            }
            Ok(())
        })?;
        watch.check()?;
        if first_row != self.shape().rows {
            let before = self.shape().rows;
            return Err(Error::Input(format!("X changed between passes, from {before} rows to {first_row}")));
        }
        total.signs.check()?;
        Ok(total)
    }

    fn source(&self) -> Option<&dyn Source> {
        None
    }

    fn partitions(&self, outputs: usize, seed: Option<u64>) -> Result<Partitions<'_>> {
        let stream =
            call_back(|py| Ok(self.rows.bind(py).call_method1("stream", (outputs, seed))?.try_iter()?.unbind()))?;
        let next = move |py: Python| {
            let Some(data) = stream.bind(py).clone().next() else { return Ok(None) };
            Ok(Some(mapped(data?.cast::<Data>()?.get().local()?, self.maps.iter().cloned())))
        };
        Ok(Box::new(std::iter::from_fn(move || call_back(&next).transpose())))
    }

    fn lends_rows(&self) -> bool {
        self.lends_rows
    }
}

/// One partition's reply to a message: a query, and the evaluator of the user's own model if it is under one.
#[pyfunction]
#[pyo3(signature = (kernel, data, message, groups=Vec::new()))]
pub fn answer(
    py: Python,
    kernel: &CompiledLoss,
    data: &Data,
    message: (PyBackedBytes, Option<Bound<PyAny>>),
    groups: Vec<GivenGrouping>,
) -> PyResult<Vec<u8>> {
    let (maps, query): (Vec<FeatureMap>, OwnedQuery) = postcard::from_bytes(&message.0).map_err(garbled)?;
    let groups = if query.has_groups { groupings(&groups)? } else { Vec::new() };
    let (mut query, function) = (Query { groups: &groups, ..query.query() }, message.1.map(Function::new).transpose()?);
    query.model = function.as_ref().map(|function| function as _).or(query.model);
    let source = mapped(data.local()?, maps.into_iter().map(Arc::new));
    let sums = attend(py, Some(false), |watch| Local(&*source).answer(&*kernel.0, &query, watch))?;
    postcard::to_stdvec(&(source.shape().rows, sums)).map_err(garbled)
}

/// The reply that two consecutive partitions would give as one.
#[pyfunction]
pub fn merge_answers(first: &[u8], later: &[u8]) -> PyResult<Vec<u8>> {
    let (rows, mut sums): (usize, Partial) = postcard::from_bytes(first).map_err(garbled)?;
    let (later_rows, later): (usize, Partial) = postcard::from_bytes(later).map_err(garbled)?;
    sums.merge_partition(later, rows);
    postcard::to_stdvec(&(rows + later_rows, sums)).map_err(garbled)
}
