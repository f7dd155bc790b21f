//! Rows from the user's sampler. It is called for fixed chunks, so that row i depends only on the stream and on i.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use super::inputs::generated_shape;
use super::philox::Stream;
use crate::data::{Batch, Rows, Scratch, Shape, Source, room};
use crate::kernel::Dense;
use crate::{Error, Result};

/// Chunks double from this many rows, so that a short sample wastes few, until they hold about so many values.
const FIRST_ROWS: usize = 128;
const CHUNK_VALUES: usize = 1 << 19;
/// A sample of at most this many values keeps all its chunks, and a larger one only the last.
const KEPT_VALUES: usize = 1 << 24;

/// Gives the chunk that has these rows: each column of X in turn, and then y.
pub type Draw = dyn Fn(Stream, Range<usize>) -> Result<Vec<f64>> + Send + Sync;

pub struct Drawn {
    draw: Arc<Draw>,
    stream: Stream,
    rows: usize,
    columns: usize,
    /// By their first rows.
    kept: Mutex<BTreeMap<usize, Arc<Vec<f64>>>>,
}

impl Drawn {
    pub fn new(draw: Arc<Draw>, stream: Stream, rows: usize, columns: usize) -> Self {
        Self { draw, stream, rows, columns, kept: Mutex::default() }
    }

    fn keeps_all(&self) -> bool {
        self.rows.saturating_mul(self.columns + 1) <= KEPT_VALUES
    }

    /// The rows of the chunk that holds this row, and its values.
    fn chunk(&self, row: usize) -> Result<(Range<usize>, Arc<Vec<f64>>)> {
        let longest = (CHUNK_VALUES / (self.columns + 1)).next_power_of_two();
        let length = (1 << row.max(FIRST_ROWS).ilog2()).min(longest);
        let first = row - row % length;
        let kept = || self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(values) = kept().get(&first) {
            return Ok((first..first + length, values.clone()));
        }
        let values = Arc::new((self.draw)(self.stream, first..first + length)?);
        if !self.keeps_all() {
            kept().clear();
        }
        kept().insert(first, values.clone());
        Ok((first..first + length, values))
    }
}

impl Source for Drawn {
    fn shape(&self) -> Shape {
        Shape { foreign: true, ..generated_shape(self.rows, self.columns) }
    }

    fn batch<'s>(&'s self, rows: &Rows, scratch: &'s mut Scratch) -> Result<Batch<'s>> {
        if matches!(rows, Rows::Picked(picks) if !self.keeps_all() && !picks.is_sorted()) {
            let remedy = "use shuffle=False, since its rows are independent already, or fit its arrays()";
            return Err(Error::Input(format!("this sample of a Generated is too large to shuffle: {remedy}")));
        }
        let count = rows.count();
        let (out, mut done) = (room(&mut scratch.x.values, count * (self.columns + 1)), 0);
        while done < count {
            let row = rows.at(done);
            let (chunk, values) = self.chunk(row)?;
            let run = (0..(count - done).min(chunk.end - row)).take_while(|i| rows.at(done + i) == row + i).count();
            for (out, column) in out.chunks_exact_mut(count).zip(values.chunks_exact(chunk.len())) {
                out[done..done + run].copy_from_slice(&column[row - chunk.start..][..run]);
            }
            done += run;
        }
        let (x, y) = out.split_at(count * self.columns);
        Ok(Batch { x: Dense::by_columns(x, count, self.columns).into(), y, weight: &[], offset: &[] })
    }
}
