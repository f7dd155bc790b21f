//! Rows copied out as shifted, scaled f64, for the matrix products that read each entry many times.

use faer::{Mat, MatRef};

use super::dense::{Dense, Floats, with_floats};
use super::gram::add_gram_of_rows;
use super::{Block, SparseScratch};
use crate::simd::{dispatch, dot};

/// The Gram matrix of more columns than this is faster by a general product: stored by rows, and by columns.
const NARROW_GRAM: (usize, usize) = (256, 8);

/// A matrix that grows by rows. It keeps the layout of the blocks that fill it, so that no copy transposes.
#[derive(Default)]
pub struct Tile {
    values: Vec<f64>,
    /// Where the matrix begins in `values`, so that its lines are aligned with cache lines.
    start: usize,
    rows: usize,
    columns: usize,
    stride: usize,
    by_rows: bool,
    /// The addresses of the rows that are likely to fill the tile next.
    upcoming: std::ops::Range<usize>,
    kept: Vec<usize>,
    scales: Vec<f64>,
    sparse: SparseScratch,
}

impl Tile {
    /// Empties the tile, and makes room for `capacity` rows of blocks like this one.
    pub fn reset(&mut self, like: &Block, capacity: usize, columns: usize) {
        self.by_rows = like.dense.by_rows || like.sparse.is_some();
        // An odd number of cache lines keeps successive lines out of each other's cache sets.
        self.stride = if self.by_rows { columns } else { capacity }.next_multiple_of(8) | 8;
        (self.rows, self.columns) = (0, columns);
        let len = self.stride * if self.by_rows { capacity } else { columns };
        self.values.resize((len + 8).max(self.values.len()), 0.0);
        self.start = self.values.as_ptr().addr().wrapping_neg() % 64 / 8;
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn clear(&mut self) {
        self.rows = 0;
    }

    pub fn view(&self) -> MatRef<'_, f64> {
        if self.by_rows {
            MatRef::from_row_major_slice_with_stride(&self.values[self.start..], self.rows, self.columns, self.stride)
        } else {
            MatRef::from_column_major_slice_with_stride(
                &self.values[self.start..],
                self.rows,
                self.columns,
                self.stride,
            )
        }
    }

    /// Adds the tile's own Gram matrix to the lower triangle of `gram`, if it is narrow. Returns whether it was.
    pub fn add_narrow_gram(&self, gram: &mut Mat<f64>) -> bool {
        if self.columns > if self.by_rows { NARROW_GRAM.0 } else { NARROW_GRAM.1 } {
            return false;
        }
        let values = &self.values[self.start..];
        if self.by_rows {
            add_gram_of_rows(gram, &values[..self.rows * self.stride], self.stride, self.upcoming.clone());
        } else {
            let column = |j: usize| &values[j * self.stride..][..self.rows];
            (0..self.columns).for_each(|j| (j..self.columns).for_each(|i| gram[(i, j)] += dot(column(i), column(j))));
        }
        true
    }

    /// Replaces the contents by all of `dense`, shifted.
    pub fn hold(&mut self, dense: &Dense, shift: &[f64]) -> MatRef<'_, f64> {
        self.reset(&Block::from(*dense), dense.rows, dense.columns);
        self.keep(&vec![1.0; dense.rows]);
        self.push_dense(dense, shift, dense.columns, None);
        self.rows = dense.rows;
        self.view()
    }

    /// Notes the rows whose scale is not zero, and their scales.
    fn keep(&mut self, scale: &[f64]) {
        self.kept.clear();
        self.scales.clear();
        if scale.iter().fold(true, |all, scale| all & (*scale != 0.0)) {
            self.kept.extend(0..scale.len());
            self.scales.extend_from_slice(scale);
        } else {
            self.kept.extend((0..scale.len()).filter(|row| scale[*row] != 0.0));
            self.scales.extend(self.kept.iter().map(|row| scale[*row]));
        }
    }

    /// Appends `scale[i]` × row i for every non-zero scale. `columns` ascend; the one past the last is a column of ones.
    pub fn push(&mut self, block: &Block, shift: &[f64], scale: &[f64], columns: &[usize]) {
        let dense = columns.partition_point(|j| *j < block.dense.columns);
        let stored = columns.partition_point(|j| *j < block.columns());
        self.keep(scale);
        self.push_dense(&block.dense, shift, dense, (dense < block.dense.columns).then_some(columns));
        let Self { values, stride, sparse: scratch, kept, scales, .. } = self;
        let values = &mut values[self.start..];
        if let Some(sparse) = block.sparse.as_ref().map(|sparse| sparse.row_wise(scratch)) {
            let (width, wanted) = (block.dense.columns, &columns[dense..stored]);
            for ((row, scale), out) in kept.iter().zip(&*scales).zip(values.chunks_exact_mut(*stride).skip(self.rows)) {
                let out = &mut out[dense..stored];
                out.fill(0.0);
                sparse.each_in_line(*row, shift.get(width..).unwrap_or_default(), |j, x| {
                    let place = if wanted.len() == sparse.columns { Ok(j) } else { wanted.binary_search(&(width + j)) };
                    place.into_iter().for_each(|place| out[place] += scale * x);
                });
            }
        }
        if stored < columns.len() {
            let (first, step) =
                if self.by_rows { (self.rows * *stride + stored, *stride) } else { (stored * *stride + self.rows, 1) };
            values.iter_mut().skip(first).step_by(step).zip(&*scales).for_each(|(out, scale)| *out = *scale);
        }
        self.rows += kept.len();
        let Dense { rows, stride, by_rows, picks, .. } = block.dense;
        let (first, row_bytes) =
            with_floats!(block.dense.values, |x| (x.as_ptr().addr(), stride * size_of_val(&x[..x.len().min(1)])));
        let expected = if by_rows && picks.is_empty() { self.rows } else { 0 };
        self.upcoming = first + rows * row_bytes..first + (rows + expected) * row_bytes;
    }

    /// Writes the first `count` columns of the kept rows: those of `picked`, or else all.
    #[allow(clippy::useless_conversion)]
    fn push_dense(&mut self, dense: &Dense, shift: &[f64], count: usize, picked: Option<&[usize]>) {
        let column = |c: usize| picked.map_or(c, |picked| picked[c]);
        let shift_of = |j: usize| shift.get(j).copied().unwrap_or(0.0);
        let (kept, scales, first, by_rows) = (&self.kept, &self.scales, self.rows, self.by_rows);
        let lines = self.values[self.start..].chunks_exact_mut(self.stride);
        with_floats!(dense.values, |x| dispatch!(|_| if by_rows {
            for ((row, scale), out) in kept.iter().zip(scales).zip(lines.skip(first)) {
                let out = out[..count].iter_mut();
                if picked.is_some() || !dense.by_rows {
                    out.enumerate()
                        .for_each(|(c, out)| *out = scale * (dense.get(*row, column(c)) - shift_of(column(c))));
                } else if shift.is_empty() {
                    for (out, x) in out.zip(&x[dense.start(*row)..]) {
                        *out = scale * f64::from(*x);
                    }
                } else {
                    for ((out, x), shift) in out.zip(&x[dense.start(*row)..]).zip(shift) {
                        *out = scale * (f64::from(*x) - shift);
                    }
                }
            }
        } else {
            for (c, out) in lines.take(count).enumerate() {
                let (out, shift) = (out[first..].iter_mut().zip(scales), shift_of(column(c)));
                let x = &x[column(c) * dense.stride..][..dense.rows];
                if kept.len() == dense.rows {
                    for ((out, scale), x) in out.zip(x) {
                        *out = scale * (f64::from(*x) - shift);
                    }
                } else {
                    out.zip(kept).for_each(|((out, scale), row)| *out = scale * (f64::from(x[*row]) - shift));
                }
            }
        }));
    }
}
