//! Rows that lie in files or on other machines. Python carries each request to them, and the sums back.

use std::sync::Arc;

use fastrisk_core::data::{Batch, FeatureMap, Mapped, Rows, Scratch, Shape, Source};
use fastrisk_core::loss::Loss;
use fastrisk_core::risk::{Local, Oracle, OwnedRequest, Request, Sums};
use fastrisk_core::{Error, Result, Watch};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::attend::{attend, call_back};
use crate::data::Data;
use crate::loss::{Kernel, steps};

pub const NOT_LOCAL: &str = "this needs the rows in memory, and they are in Parquet files or Dask partitions";

/// Stands in for the rows, of which only the shape is known here.
pub struct Absent(pub Shape);

impl Source for Absent {
    fn shape(&self) -> Shape {
        self.0
    }

    fn batch<'s>(&'s self, _: &Rows, _: &'s mut Scratch) -> Result<Batch<'s>> {
        Err(Error::Input(NOT_LOCAL.into()))
    }
}

#[derive(Clone)]
pub struct Remote {
    /// Takes a loss's steps, a message and the scores a row, and yields `answer` for each partition in order.
    pub ask: Arc<Py<PyAny>>,
    pub maps: Vec<Arc<FeatureMap>>,
    pub shape: Shape,
}

fn garbled(error: postcard::Error) -> PyErr {
    PyValueError::new_err(format!(
        "a message to or from a worker cannot be read ({error}): is fastrisk the same there?"
    ))
}

impl Oracle for Remote {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn run(&self, loss: &dyn Loss, request: &Request, watch: &Watch) -> Result<Sums> {
        let maps: Vec<&FeatureMap> = self.maps.iter().map(Arc::as_ref).collect();
        let (mut total, mut first_row, report) = (Sums::default(), 0, watch.reporter());
        call_back(|py| {
            let message = postcard::to_stdvec(&(maps, OwnedRequest::new(request))).map_err(garbled)?;
            for reply in self.ask.bind(py).call1((steps(py, loss)?, message, request.outputs))?.try_iter()? {
                let reply: PyBackedBytes = reply?.extract()?;
                let (rows, sums): (usize, Sums) = postcard::from_bytes(&reply).map_err(garbled)?;
                total.merge_partition(sums, first_row);
                first_row += rows;
                report(first_row as f64 / self.shape.rows as f64);
                if watch.check().is_err() {
                    break;
                }
            }
            Ok(())
        })?;
        watch.check()?;
        if first_row != self.shape.rows {
            let before = self.shape.rows;
            return Err(Error::Input(format!("X changed between passes, from {before} rows to {first_row}")));
        }
        total.signs.check()?;
        Ok(total)
    }

    fn source(&self) -> Option<&dyn Source> {
        None
    }
}

/// One partition's reply to a message.
#[pyfunction]
pub fn answer(py: Python, kernel: &Kernel, data: &Data, message: &[u8]) -> PyResult<Vec<u8>> {
    let (maps, request): (Vec<FeatureMap>, OwnedRequest) = postcard::from_bytes(message).map_err(garbled)?;
    let map = |source, map| Arc::new(Mapped { source, map: Arc::new(map) }) as Arc<dyn Source>;
    let source = maps.into_iter().fold(data.local()?, map);
    let sums = attend(py, Some(false), |watch| Local(&*source).run(&*kernel.0, &request.request(), watch))?;
    postcard::to_stdvec(&(source.shape().rows, sums)).map_err(garbled)
}
