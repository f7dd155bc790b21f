//! A data set in partitions with a sample of its rows in memory, so that fits to samples cost no read.

use std::sync::OnceLock;

use super::{Dataset, Local, Partial, Query, Request, Selection};
use crate::data::{Extract, Extracted, Shape, Source};
use crate::loss::{Kind, Loss};
use crate::{Error, Result, Watch};

/// The most values in the sample. They take 64 MB.
const MOST_VALUES: usize = 1 << 23;
/// The sample has at most one row in this many. A larger one would not save another round.
const LEAST_STRIDE: usize = 8;
/// With this many rows for each parameter, a smooth loss is two Newton steps from its minimum, and more rows rarely
/// save one. Under a loss with kinks, a larger sample still narrows the band of rows to hold.
const ROWS_A_PARAMETER: usize = 1500;

/// One row in `stride`.
pub struct HeldSample {
    pub source: Extracted,
    pub stride: usize,
}

/// It draws the sample during the first pass for the columns' moments, and then answers queries with a stride from it.
pub struct Sampled<'a> {
    all: &'a dyn Dataset,
    sample: OnceLock<HeldSample>,
}

impl<'a> Sampled<'a> {
    pub fn new(all: &'a dyn Dataset) -> Self {
        Self { all, sample: OnceLock::new() }
    }
}

/// Rows that were copied from a data set, as a source.
pub fn hold(rows: Extract, from: &dyn Dataset) -> Extracted {
    let shape = from.shape();
    rows.into_source(shape, (0..shape.columns).map(|j| from.epsilon(j)).collect())
}

impl Dataset for Sampled<'_> {
    fn shape(&self) -> Shape {
        self.all.shape()
    }

    fn epsilon(&self, column: usize) -> f64 {
        self.all.epsilon(column)
    }

    fn answer(&self, loss: &dyn Loss, query: &Query, watch: &Watch) -> Result<Partial> {
        match (self.sample.get(), query.request) {
            (Some(sample), _) if query.stride > 1 => {
                let on_sample = Query { stride: (query.stride / sample.stride).max(1), ..*query };
                let result = Local(&sample.source).answer(loss, &on_sample, watch);
                if let Err(Error::Value(_)) = result {
                    // A full pass names a bad value by its row in the data.
                    self.all.answer(loss, &Query { request: Request::Value, stride: 1, ..*query }, watch)?;
                }
                result
            }
            (None, Request::Moments) => {
                let shape = self.shape();
                let values = shape.rows.saturating_mul(Extract::row_size(&shape, query.outputs));
                let enough = match loss.traits().kind {
                    Kind::Kinked => usize::MAX,
                    _ => ROWS_A_PARAMETER * query.params.len(),
                };
                let stride = values.div_ceil(MOST_VALUES).max(shape.rows / enough).max(LEAST_STRIDE);
                let request = Request::Select(&Selection::Sample(stride));
                let mut sums = self.all.answer(loss, &Query { request, ..*query }, watch)?;
                let rows = std::mem::take(&mut sums.selected.rows);
                if rows.rows() > 0 {
                    // Rows of no weight are left out, and so are the ends of the partitions.
                    let stride = shape.rows / rows.rows();
                    self.sample.get_or_init(|| HeldSample { source: hold(rows, self.all), stride });
                }
                Ok(sums)
            }
            _ => self.all.answer(loss, query, watch),
        }
    }

    fn source(&self) -> Option<&dyn Source> {
        None
    }

    fn held_sample(&self) -> Option<&HeldSample> {
        self.sample.get()
    }
}
