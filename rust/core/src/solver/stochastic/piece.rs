//! Dense rows, copied in their order while the runs work on the rows before them.

use std::ops::Range;

use super::order::Order;
use crate::Result;
use crate::data::{Batch, Rows, Scratch, Shape, Source, misalignment, room};
use crate::kernel::{Dense, Floats, NARROW};

/// What all pieces of a feed have in common.
#[derive(Clone, Copy)]
pub struct Format<'a> {
    /// The values from one row to the next: its columns, `last`, then zeros.
    pub stride: usize,
    /// The intercept's column: 1, or 0 without an intercept.
    pub last: f64,
    /// Subtracted from the columns. Empty for none.
    pub shift: &'a [f64],
}

#[derive(Default)]
pub struct Piece {
    pub rows: usize,
    pub columns: usize,
    stride: usize,
    x: Vec<f64>,
    pub y: Vec<f64>,
    pub weight: Vec<f64>,
    /// One run of rows for each output.
    pub offset: Vec<f64>,
    picks: Vec<usize>,
    scratch: Scratch,
}

impl Piece {
    pub fn load(&mut self, source: &dyn Source, order: &Order, positions: Range<usize>, format: Format) -> Result<()> {
        (self.rows, self.columns, self.stride) = (positions.len(), source.shape().columns, format.stride);
        let rows = if order.is_stored() {
            Rows::Range(positions)
        } else {
            order.fill(positions, &mut self.picks);
            Rows::Picked(&self.picks)
        };
        let batch = source.batch(&rows, &mut self.scratch)?;
        for (own, values) in
            [(&mut self.y, batch.y), (&mut self.weight, batch.weight), (&mut self.offset, batch.offset)]
        {
            values.clone_into(own);
        }
        if self.x.len() < self.rows * self.stride + crate::data::SLACK {
            // A buffer that grows may move, and leave old values where the padding will be.
            self.x.clear();
        }
        let x = room(&mut self.x, self.rows * self.stride);
        batch.x.copy_rows(x, self.stride);
        for row in x.chunks_exact_mut(self.stride) {
            row.iter_mut().zip(format.shift).for_each(|(x, shift)| *x -= shift);
            row[self.columns] = format.last;
        }
        Ok(())
    }

    /// The rows from this one on.
    #[inline(always)]
    fn from(&self, row: usize) -> &[f64] {
        &self.x[misalignment(&self.x) + row * self.stride..]
    }

    /// A row with its padding.
    #[inline(always)]
    pub fn row(&self, row: usize) -> &[f64] {
        &self.from(row)[..self.stride]
    }
}

impl Source for Piece {
    fn shape(&self) -> Shape {
        Shape { picks: false, ..Shape::dense(self.rows, self.columns, true) }
    }

    fn batch<'s>(&'s self, rows: &Rows, scratch: &'s mut Scratch) -> Result<Batch<'s>> {
        let (first, count, columns) = (rows.at(0), rows.count(), self.columns);
        let part = |values: &'s [f64]| values.get(first..first + count).unwrap_or_default();
        let x = if columns >= NARROW {
            Dense { values: Floats::F64(self.from(first)), stride: self.stride, ..Dense::by_rows(&[], count, columns) }
        } else {
            let values = room(&mut scratch.x.values, count * columns);
            for (j, column) in values.chunks_exact_mut(count).enumerate() {
                column.iter_mut().zip(self.from(first).chunks(self.stride)).for_each(|(x, row)| *x = row[j]);
            }
            Dense::by_columns(values, count, columns)
        };
        scratch.offset.clear();
        self.offset.chunks_exact(self.rows).for_each(|run| scratch.offset.extend_from_slice(part(run)));
        Ok(Batch { x: x.into(), y: part(&self.y), weight: part(&self.weight), offset: &scratch.offset })
    }
}
