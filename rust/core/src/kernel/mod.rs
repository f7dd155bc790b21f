//! Products with one block of rows, in each storage layout.
//!
//! Every product takes a `shift`, which is subtracted from each stored entry of its column before anything is
//! multiplied. An empty shift is zero.

mod by_columns;
mod by_rows;
mod copy;
mod dense;
mod gram;
mod moments;
mod panel;
mod row;
mod scattered;
pub mod single;
mod sparse;
mod square;
mod tile;
mod triangle;
mod walk;

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

pub use by_rows::NARROW;
pub use dense::{Dense, Floats, Stream};
pub use gram::DenseColumns;
pub use moments::{Moments, add_moments};
pub use panel::Panels;
pub use scattered::{add_combination, add_dots};
pub use sparse::{Indices, Sparse, SparseScratch};
pub use square::SparseSquare;
pub use tile::Tile;
pub use triangle::add_to_triangle;

/// Consecutive or picked rows of X: dense columns first, then sparse ones.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub dense: Dense<'a>,
    pub sparse: Option<Sparse<'a>>,
}

impl<'a> From<Dense<'a>> for Block<'a> {
    fn from(dense: Dense<'a>) -> Self {
        Self { dense, sparse: None }
    }
}

/// How many runs of `rows` the values hold. There is most often one, and a division is slow.
#[inline(always)]
pub fn runs(values: &[f64], rows: usize) -> usize {
    if values.len() == rows { 1 } else { values.len() / rows }
}

/// Splits per-column values into those of the dense and of the sparse columns.
fn split(values: &[f64], at: usize) -> (&[f64], &[f64]) {
    values.split_at(at.min(values.len()))
}

impl Block<'_> {
    /// A block of no columns.
    pub fn empty(rows: usize) -> Self {
        Dense::by_columns(&[], rows, 0).into()
    }

    pub fn rows(&self) -> usize {
        self.dense.rows
    }

    pub fn columns(&self) -> usize {
        self.dense.columns + self.sparse.map_or(0, |sparse| sparse.columns)
    }

    /// z += X·coef. With K outputs, `coef` holds K values a column, and `z` one run of rows an output.
    pub fn add_scores(&self, shift: &[f64], coef: &[f64], z: &mut [f64], stream: Stream, tile: &mut Tile) {
        let (rows, width) = (self.rows(), self.dense.columns);
        let outputs = runs(z, rows);
        let (shift, coef) = (split(shift, width), coef.split_at(width * outputs));
        if outputs == 1 {
            self.dense.add_scores(shift.0, coef.0, z, stream);
        } else if width > 0 {
            let (z, x) = (MatMut::from_column_major_slice_mut(z, rows, outputs), tile.hold(&self.dense, shift.0));
            // A fit begins with no coefficients, and its proof steps in the intercepts alone.
            if matches!(stream, Stream::ScoresOnly) || coef.0.iter().any(|w| *w != 0.0) {
                matmul(z, Accum::Add, x, MatRef::from_row_major_slice(coef.0, width, outputs), 1.0, Par::Seq);
            }
        }
        if let Some(sparse) = &self.sparse {
            sparse.add_scores(shift.1, coef.1, z, outputs);
        }
    }

    /// gradient += Xᵀ·slope, shaped as in `add_scores`, which must have been called with the same tile.
    pub fn add_transposed(&self, shift: &[f64], slope: &[f64], gradient: &mut [f64], stream: Stream, tile: &Tile) {
        let (rows, width) = (self.rows(), self.dense.columns);
        let outputs = runs(slope, rows);
        let (shift, gradient) = (split(shift, width), gradient.split_at_mut(width * outputs));
        if outputs == 1 {
            self.dense.add_transposed(shift.0, slope, gradient.0, stream);
        } else if width > 0 {
            let gradient = MatMut::from_row_major_slice_mut(gradient.0, width, outputs);
            let slope = MatRef::from_column_major_slice(slope, rows, outputs);
            matmul(gradient, Accum::Add, tile.view().transpose(), slope, 1.0, Par::Seq);
        }
        if let Some(sparse) = &self.sparse {
            sparse.add_transposed(shift.1, slope, gradient.1, outputs);
        }
    }

    /// Some consecutive rows of a block whose sparse part is stored by rows.
    #[inline]
    pub fn part(&self, first: usize, rows: usize) -> Self {
        let picks = self.dense.picks.get(first..first + rows).unwrap_or_default();
        let skipped =
            if self.dense.by_rows { first * self.dense.stride * usize::from(picks.is_empty()) } else { first };
        let values = match self.dense.values {
            Floats::F32(values) => Floats::F32(values.get(skipped..).unwrap_or_default()),
            Floats::F64(values) => Floats::F64(values.get(skipped..).unwrap_or_default()),
        };
        let sparse = self.sparse.map(|sparse| Sparse { lines: &sparse.lines[first..first + rows], rows, ..sparse });
        Self { dense: Dense { values, rows, picks, ..self.dense }, sparse }
    }

    /// The same block with its sparse part stored by rows.
    pub fn row_wise<'s>(&'s self, scratch: &'s mut SparseScratch) -> Block<'s> {
        Block { dense: self.dense, sparse: self.sparse.as_ref().map(|sparse| sparse.row_wise(scratch)) }
    }
}
