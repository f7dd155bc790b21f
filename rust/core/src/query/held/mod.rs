//! The rows' targets and some columns of X, copied out of a source in this process. A solver that keeps to a working
//! set reads these many times, and the whole of X seldom.

mod by_rows;
mod column;
mod products;
mod rounded;
mod transposed;

use std::cell::OnceCell;

pub use self::by_rows::ByRows;
pub use self::column::{Column, add_all, dots};
use self::rounded::Single;
use super::masked::Masked;
use crate::data::{Batch, Rows, Scratch, Source};
use crate::kernel::Dense;
use crate::loss::Loss;
use crate::{Result, Watch, parallel};

/// A block that the source must compute has at most this many values.
const BLOCK_VALUES: usize = 1 << 18;
/// The dense columns that one thread copies at a time.
const COPIED_TOGETHER: usize = 32;
const NOT_HELD: u32 = u32::MAX;

pub struct Held<'a> {
    source: &'a dyn Source,
    shift: &'a [f64],
    /// Whether the source hands out its dense values without computing or gathering them.
    is_in_place: bool,
    pub y: Vec<f64>,
    /// They sum to 1.
    pub weights: Vec<f64>,
    pub total_weight: f64,
    /// One run of rows for each output.
    pub offset: Vec<f64>,
    /// Where each column is held. The one past the last is the intercept's.
    slots: Vec<u32>,
    columns: Vec<Column>,
    /// Beside each of those, a copy in single precision once it has been wanted.
    singles: Vec<OnceCell<Single>>,
}

fn has_copied(scratch: &Scratch) -> bool {
    !scratch.x.values.is_empty() || scratch.inner.as_deref().is_some_and(has_copied)
}

impl<'a> Held<'a> {
    /// Holds only the intercept's column. A pass must have checked the source's values.
    pub fn new(
        source: &'a dyn Source,
        loss: &dyn Loss,
        outputs: usize,
        shift: &'a [f64],
        watch: &Watch,
    ) -> Result<Self> {
        let (shape, scratch) = (source.shape(), &mut Scratch::default());
        // A solver keeps some ten values for each score.
        crate::afford(shape.rows * (3 + 10 * outputs))?;
        let (mut y, mut weights, mut offset) = (Vec::new(), Vec::new(), vec![0.0; shape.rows * outputs]);
        for first in (0..shape.rows).step_by(shape.block_rows) {
            watch.check()?;
            let rows = shape.block_rows.min(shape.rows - first);
            let batch = source.batch(&Rows::Range(first..first + rows), scratch)?;
            let masked = Masked::of(loss, &batch, outputs)?;
            let batch = masked.batch(&batch);
            y.extend(batch.y);
            weights.extend((0..rows).map(|i| batch.weight.get(i).copied().unwrap_or(1.0)));
            for (k, run) in batch.offset.chunks_exact(rows).enumerate() {
                offset[k * shape.rows + first..][..rows].copy_from_slice(run);
            }
        }
        let total_weight = crate::simd::sum(&weights);
        crate::simd::divide(&mut weights, total_weight);
        let mut slots = vec![NOT_HELD; shape.columns];
        slots.push(0);
        let columns = vec![Column::Dense(vec![1.0; shape.rows], 0)];
        let (is_in_place, singles) = (!has_copied(scratch), vec![OnceCell::new()]);
        Ok(Self { source, shift, is_in_place, y, weights, total_weight, offset, slots, columns, singles })
    }

    pub fn rows(&self) -> usize {
        self.y.len()
    }

    /// A column that has been fetched, less its shift.
    #[inline]
    pub fn column(&self, column: usize) -> &Column {
        &self.columns[self.slots[column] as usize]
    }

    /// Whether a few columns can be read for far less than all of them.
    pub fn can_pick_columns(&self) -> bool {
        let shape = self.source.shape();
        self.is_in_place && shape.dense_columns == shape.columns
    }

    /// Visits the source's blocks, each with its first row.
    fn each_block(&self, watch: &Watch, mut visit: impl FnMut(usize, &Batch) -> Result<()>) -> Result<()> {
        let (shape, scratch) = (self.source.shape(), &mut Scratch::default());
        let computed = shape.block_rows.max(BLOCK_VALUES / shape.entries.max(1));
        let block_rows = if self.can_pick_columns() { shape.rows } else { computed };
        for first in (0..shape.rows).step_by(block_rows) {
            watch.check()?;
            visit(first, &self.source.batch(&Rows::Range(first..shape.rows.min(first + block_rows)), scratch)?)?;
        }
        Ok(())
    }

    /// Copies those of these ascending columns that it does not hold yet. Returns the share of a pass that it took.
    pub fn fetch(&mut self, columns: &[usize], watch: &Watch) -> Result<f64> {
        let shape = self.source.shape();
        let missing: Vec<usize> = columns.iter().copied().filter(|j| self.slots[*j] == NOT_HELD).collect();
        if missing.is_empty() {
            return Ok(0.0);
        }
        let (dense, sparse) = missing.split_at(missing.partition_point(|j| *j < shape.dense_columns));
        // Half as much again is for their copies in single precision.
        crate::afford(shape.rows * dense.len() * 3 / 2)?;
        let (mut fetched, shift): (Vec<Column>, _) =
            (dense.iter().map(|_| Column::dense(shape.rows)).collect(), self.shift);
        if !dense.is_empty() {
            self.each_block(watch, |_, batch| {
                let parts = dense.chunks(COPIED_TOGETHER).zip(fetched.chunks_mut(COPIED_TOGETHER)).collect();
                parallel::each(parts, watch, |(columns, copies)| {
                    copy_dense(&batch.x.dense, columns, shift, copies);
                    watch.check()
                })
            })?;
        }
        fetched.append(&mut self.copy_sparse(sparse, watch)?);
        for (j, column) in missing.iter().zip(fetched) {
            self.slots[*j] = self.columns.len() as u32;
            self.columns.push(column);
            self.singles.push(OnceCell::new());
        }
        Ok(if self.can_pick_columns() { missing.len() as f64 / shape.columns as f64 } else { 1.0 })
    }

    /// The products of these ascending columns with each vector, in one pass: one run of products a column.
    pub fn products(&mut self, columns: &[usize], vectors: &[&[f64]], watch: &Watch) -> Result<Vec<f64>> {
        if !self.can_pick_columns() {
            // Such a source is slow to read, so it is read once.
            self.fetch(columns, watch)?;
            return dots(&columns.iter().map(|j| self.column(*j)).collect::<Vec<_>>(), vectors, watch);
        }
        let mut all = crate::zeros(self.source.shape().columns * vectors.len())?;
        self.each_block(watch, |_, batch| {
            products::add_products(&batch.x.dense, self.shift, vectors, &mut all, watch)
        })?;
        for (place, j) in columns.iter().enumerate().filter(|(place, j)| place != *j) {
            all.copy_within(j * vectors.len()..(j + 1) * vectors.len(), place * vectors.len());
        }
        all.truncate(columns.len() * vectors.len());
        Ok(all)
    }
}

/// Appends the block's rows to the copies of these columns.
fn copy_dense(block: &Dense, columns: &[usize], shift: &[f64], copies: &mut [Column]) {
    // A few rows at a time, so that neighbouring columns find their cache lines and pages again.
    let run = if block.by_rows { 16 } else { block.rows };
    for first in (0..block.rows).step_by(run) {
        for (j, copy) in columns.iter().zip(&mut *copies) {
            if let Column::Dense(values, _) = copy {
                block.extend_with_column(
                    *j,
                    first..block.rows.min(first + run),
                    *shift.get(*j).unwrap_or(&0.0),
                    values,
                );
            }
        }
    }
}
