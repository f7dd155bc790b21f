//! Sources of row blocks.

pub mod additive;
mod array;
mod by_rows;
mod compressed;
mod extract;
mod factors;
mod features;
mod frame;
pub(crate) mod portable;
mod strided;
mod subset;
mod table;

use std::ops::Range;

pub use additive::Unmixed;
pub use array::{Array, Dtype};
pub use by_rows::copy_by_rows;
pub use compressed::Compressed;
pub use extract::{Extract, Extracted};
pub use factors::Factors;
pub use features::{FeatureMap, Mapped};
pub use frame::{Column, Encoding, Frame, Framed};
pub use strided::Strided;
pub use subset::{Fold, Subset};
pub use table::Table;

use crate::kernel::{Block, SparseScratch};
use crate::{BadValue, Error, Result};

/// Which rows to fetch.
#[derive(Clone)]
pub enum Rows<'a> {
    Range(Range<usize>),
    Picked(&'a [usize]),
}

impl Rows<'_> {
    pub fn count(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::Picked(rows) => rows.len(),
        }
    }

    /// The position in the source of the `i`-th of these rows.
    #[inline]
    pub fn at(&self, i: usize) -> usize {
        match self {
            Self::Range(range) => range.start + i,
            Self::Picked(rows) => rows[i],
        }
    }
}

/// What a pass and an algorithm need to know to plan their work.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub rows: usize,
    pub columns: usize,
    /// The leading columns that store every entry. The others are sparse.
    pub dense_columns: usize,
    /// Stored entries in an average row.
    pub entries: usize,
    /// How many rows to fetch at a time.
    pub block_rows: usize,
    /// Whether `Rows::Picked` can be fetched.
    pub picks: bool,
    /// Whether rows must be fetched from the thread that began the pass, as when they come from the user's code.
    pub foreign: bool,
    /// The relative rounding of the stored values.
    pub epsilon: f64,
    /// Whether the columns are a polynomial's terms.
    pub are_powers: bool,
    pub factors: Factors,
}

impl Shape {
    /// A dense matrix of f64 whose blocks are stored by rows or by columns.
    pub fn dense(rows: usize, columns: usize, by_rows: bool) -> Self {
        let block_rows = match columns.max(1) {
            // From memory, this block and the next must stay in a first-level cache that another thread may share.
            // Rows that are in a cache already need no next block, and gain from fewer blocks.
            columns if by_rows => match if rows.saturating_mul(columns) > 1 << 20 { 1600 } else { 6400 } / columns {
                // Very short rows are bound by arithmetic, and so by the overhead of a block.
                many @ 128.. => many.next_multiple_of(32).clamp(256, 512),
                many @ 48.. => many.next_multiple_of(32),
                few => few.max(1).next_multiple_of(8),
            },
            // Columns settle for the second, as memory is fast only in long runs.
            columns @ ..=256 => (2048 / columns * 32).min(512),
            // A block too large for that cache is read twice, and then only the length of its runs matters.
            columns => (rows / 2).max((1 << 18) / columns).clamp(48, 1024),
        };
        Self {
            rows,
            columns,
            dense_columns: columns,
            entries: columns,
            block_rows,
            picks: true,
            foreign: false,
            epsilon: f64::EPSILON,
            are_powers: false,
            factors: Factors::default(),
        }
    }
}

/// Space for the rows that cannot be read in place.
#[derive(Default)]
pub struct DesignScratch {
    pub values: Vec<f64>,
    pub picks: Vec<usize>,
    /// The rows that will be picked next, if a view knows them.
    pub upcoming: Vec<usize>,
    pub sparse: SparseScratch,
}

#[derive(Default)]
pub struct Scratch {
    pub x: DesignScratch,
    pub y: Vec<f64>,
    pub weight: Vec<f64>,
    pub offset: Vec<f64>,
    pub terms: additive::TermScratch,
    /// For a source that wraps another.
    pub inner: Option<Box<Scratch>>,
}

/// A matrix of inputs.
pub trait Design: Send + Sync {
    fn shape(&self) -> Shape;
    fn block<'s>(&'s self, rows: &Rows, scratch: &'s mut DesignScratch) -> Block<'s>;
    /// Says that these rows come next.
    fn prefetch(&self, _rows: &[usize]) {}
}

/// Some rows with all that belongs to them. What the data lacks is empty.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub x: Block<'a>,
    pub y: &'a [f64],
    pub weight: &'a [f64],
    /// One run of rows for each output.
    pub offset: &'a [f64],
}

/// A data set. Values are checked by the pass that reads them, not here.
pub trait Source: Send + Sync {
    fn shape(&self) -> Shape;
    fn batch<'s>(&'s self, rows: &Rows, scratch: &'s mut Scratch) -> Result<Batch<'s>>;
    /// Says that these rows come next.
    fn prefetch(&self, _rows: &[usize]) {}
    /// The relative rounding of one column, where columns differ in type.
    fn epsilon(&self, _column: usize) -> f64 {
        self.shape().epsilon
    }
    /// If some columns are combinations of B-splines, the same rows with those in their place.
    fn unmixed(&self) -> Option<(Mapped, &Unmixed)> {
        None
    }
}

/// The values that `room` may skip.
pub const SLACK: usize = 8;

/// How many values come before the first cache line that begins in the buffer.
#[inline]
pub fn misalignment(buffer: &[f64]) -> usize {
    buffer.as_ptr().addr().wrapping_neg() % 64 / 8
}

/// The first `len` values of a scratch buffer, grown as needed and starting on a cache line.
#[inline]
pub fn room(buffer: &mut Vec<f64>, len: usize) -> &mut [f64] {
    if buffer.len() < len + SLACK {
        buffer.resize(len + SLACK, 0.0);
    }
    let start = misalignment(buffer);
    &mut buffer[start..start + len]
}

/// Fails with the first entry of the block that is NaN or infinite.
pub fn check_finite(x: &Block, rows: &Rows) -> Result<()> {
    let scratch = &mut Default::default();
    let x = x.row_wise(scratch);
    for i in 0..x.rows() {
        let mut first: Option<(usize, f64)> = None;
        x.each_in_row(i, &[], |j, value| {
            if !value.is_finite() && first.is_none_or(|(earlier, _)| j < earlier) {
                first = Some((j, value));
            }
        });
        if let Some((column, value)) = first {
            let rule = "values must be finite".into();
            return Err(Error::Value(BadValue { argument: "X", row: rows.at(i), column: Some(column), value, rule }));
        }
    }
    Ok(())
}
