//! The Hessian of data with factors, in space that follows its entries.
//!
//! Its rows are in an `Order` that gives it this form, where the *edge* is dense and the *lines* are sparse:
//!
//! ```text
//!     dense columns and intercept   │ corner
//!     other sparse columns          │ edge    lines, diagonal
//!     levels of the widest factor   │ edge    lines             diagonal
//! ```

use std::ops::Range;

use faer::{Mat, MatRef};
use serde::{Deserialize, Serialize};

use super::lines::{Lines, Triplet};
use super::matrices::add_gram;
use crate::data::{Factors, Shape};
use crate::kernel::{Block, SparseScratch};
use crate::simd::{axpy, dispatch, prefetch};
use crate::{Result, zeros};

/// Products among the sparse columns outside wider factors than this are summed in a dense matrix, and not sorted.
const NARROW_LEVELS: usize = 128;
/// That matrix has at most this many columns, so that it stays in a cache.
const NARROW_COLUMNS: usize = 384;
/// Triplets are sorted once there are this many, and sorted parts are added up once there are that many.
const MOST_TRIPLETS: usize = 1 << 22;
const MOST_PARTS: usize = 8;
/// The rows of the edge are padded to whole vectors of this length.
const LANES: usize = 4;
/// How many entries ahead those rows are prefetched.
const AHEAD: usize = 16;

/// The *place* of each column in a `FactorHessian`. The column past the last is the intercept.
#[derive(Clone, Default, Debug, Serialize, Deserialize)]
pub struct Order {
    dense_columns: usize,
    widest: Range<usize>,
    columns: usize,
}

impl Order {
    pub fn new(shape: &Shape, factors: Factors) -> Self {
        let widest = factors.widest().unwrap_or(shape.columns..shape.columns);
        Self { dense_columns: shape.dense_columns, widest, columns: shape.columns }
    }

    pub fn size(&self) -> usize {
        self.columns + 1
    }

    /// The side of the corner, whose last place is the intercept's.
    pub fn corner(&self) -> usize {
        self.dense_columns + 1
    }

    /// The places of the widest factor, which are the last.
    pub fn levels(&self) -> Range<usize> {
        self.size() - self.widest.len()..self.size()
    }

    #[inline]
    pub fn place_of(&self, column: usize) -> usize {
        match column {
            _ if self.widest.contains(&column) => self.levels().start + column - self.widest.start,
            _ if column < self.dense_columns => column,
            _ if column == self.columns => self.dense_columns,
            _ if column < self.widest.start => column + 1,
            _ => column + 1 - self.widest.len(),
        }
    }

    /// The places of a factor's columns.
    pub fn places_of(&self, span: &Range<usize>) -> Range<usize> {
        self.place_of(span.start)..self.place_of(span.start) + span.len()
    }

    /// Reorders a value for each column.
    pub fn to_places<T: Copy>(&self, values: &[T]) -> Vec<T> {
        let Self { dense_columns: dense, widest: Range { start, end }, columns } = *self;
        [0..dense, columns..columns + 1, dense..start, end..columns, start..end].map(|span| &values[span]).concat()
    }

    /// Undoes `to_places`.
    pub fn to_columns<T: Copy>(&self, values: &[T]) -> Vec<T> {
        let (corner, middle, levels) = (self.corner(), self.widest.start + 1, self.levels());
        let spans = [0..corner - 1, corner..middle, levels.clone(), middle..levels.start, corner - 1..corner];
        spans.map(|span| &values[span]).concat()
    }

    /// The values that a place has in the edge: its products with the corner's columns, its diagonal, and padding.
    fn edge_stride(&self) -> usize {
        (self.corner() + 1).next_multiple_of(LANES)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FactorHessian {
    order: Order,
    /// A row for each place. Those of the corner hold it whole.
    edge: Vec<f64>,
    /// The lines are the sum of these.
    parts: Vec<Lines>,
}

impl FactorHessian {
    pub(super) fn merge(&mut self, later: Self) {
        axpy(1.0, &later.edge, &mut self.edge);
        self.parts.extend(later.parts);
        if self.parts.len() > MOST_PARTS {
            self.add_up_parts();
        }
    }

    fn add_up_parts(&mut self) {
        if self.parts.len() != 1 {
            self.parts = vec![Lines::sum(self.order.size(), &self.parts)];
        }
    }

    /// The merged sums times a factor, ready to be read.
    pub fn finish(mut self, factor: f64) -> Self {
        self.add_up_parts();
        self.parts[0].scale(factor);
        self.edge.iter_mut().for_each(|value| *value *= factor);
        self
    }

    pub fn order(&self) -> &Order {
        &self.order
    }

    pub fn lines(&self) -> &Lines {
        &self.parts[0]
    }

    /// The products of a place with the columns of the corner.
    #[inline]
    pub fn edge(&self, place: usize) -> &[f64] {
        &self.edge[place * self.order.edge_stride()..][..self.order.corner()]
    }

    /// Those of all places, as a matrix.
    pub fn edges(&self) -> MatRef<'_, f64> {
        let order = &self.order;
        MatRef::from_row_major_slice_with_stride(&self.edge, order.size(), order.corner(), order.edge_stride())
    }

    /// Its product with a vector. Both have an entry for each column.
    pub fn times(&self, vector: &[f64]) -> Vec<f64> {
        let (v, corner) = (self.order.to_places(vector), self.order.corner());
        let mut product = vec![0.0; v.len()];
        for (place, row) in self.edge.chunks_exact(self.order.edge_stride()).enumerate() {
            product[place] += row[..corner].iter().zip(&v).map(|(entry, v)| entry * v).sum::<f64>();
            if place >= corner {
                product[place] += row[corner] * v[place];
                product.iter_mut().zip(&row[..corner]).for_each(|(sum, entry)| *sum += entry * v[place]);
                for (other, entry) in self.lines().row(place) {
                    product[place] += entry * v[other];
                    product[other] += entry * v[place];
                }
            }
        }
        self.order.to_columns(&product)
    }

    /// An entry for each column.
    pub fn diagonal(&self) -> Vec<f64> {
        let rows = self.edge.chunks_exact(self.order.edge_stride());
        self.order.to_columns(&rows.map(|row| row[self.order.corner()]).collect::<Vec<_>>())
    }
}

/// The work that it adds to a row, and that of starting and merging a piece. The pieces' lines are merged on one thread,
/// and the longer a piece is, the more of their entries it has added up by then.
pub fn costs(shape: &Shape) -> (usize, usize) {
    let (entries, corner) = (shape.entries.saturating_sub(shape.dense_columns), shape.dense_columns + 1);
    (
        corner * corner / 8 + entries * (corner + 8 * entries),
        shape.columns * (corner + 1) + (shape.rows / 2).min(1 << 21),
    )
}

/// A stored entry of a block's sparse part.
struct Entry {
    row: u32,
    place: u32,
    narrow: Option<u16>,
    value: f64,
}

/// Adds each entry's products with the `scaled` row that it belongs to, and its square.
fn add_to_edge(entries: &[Entry], scaled: &[f64], (corner, stride): (usize, usize), edge: &mut [f64]) {
    dispatch!(|_| for (at, entry) in entries.iter().enumerate() {
        if let Some(ahead) = entries.get(at + AHEAD) {
            let first = ahead.place as usize * stride;
            [first, first + corner].into_iter().for_each(|at| prefetch(edge.as_ptr().wrapping_add(at)));
        }
        let sums = &mut edge[entry.place as usize * stride..][..stride];
        let row = &scaled[entry.row as usize * stride..][..stride];
        let multiplier = row[corner] * entry.value;
        // An indicator is its own square, so the row's last 1 gives its diagonal.
        let diagonal = (entry.value != 1.0).then(|| sums[corner] + multiplier * multiplier);
        for (sums, terms) in sums.as_chunks_mut::<LANES>().0.iter_mut().zip(row.as_chunks::<LANES>().0) {
            let (old, terms) = (*sums, *terms);
            *sums = std::array::from_fn(|lane| old[lane] + multiplier * terms[lane]);
        }
        if let Some(diagonal) = diagonal {
            sums[corner] = diagonal;
        }
    });
}

/// Sums a `FactorHessian` over the blocks of a piece.
pub struct FactorAccumulator {
    sums: FactorHessian,
    /// Its lower triangle.
    corner: Mat<f64>,
    triplets: Vec<Triplet>,
    /// For each sparse column, its place, and its index in `narrow` if it has one.
    sparse_columns: Vec<(u32, Option<u16>)>,
    narrow: Mat<f64>,
    /// For each row of a block, its part in the corner's columns and then a 1, times the root of its weight.
    scaled: Vec<f64>,
    entries: Vec<Entry>,
    scratch: SparseScratch,
}

impl FactorAccumulator {
    pub fn new(shape: &Shape, factors: Factors) -> Result<Self> {
        let order = Order::new(shape, factors);
        let mut sparse_columns: Vec<_> =
            (shape.dense_columns..shape.columns).map(|j| (order.place_of(j) as u32, Some(0))).collect();
        for span in factors.spans().filter(|span| span.len() > NARROW_LEVELS) {
            span.for_each(|j| sparse_columns[j - shape.dense_columns].1 = None);
        }
        let mut count = 0;
        for (_, index) in sparse_columns.iter_mut().filter(|(_, index)| index.is_some()) {
            *index = (count < NARROW_COLUMNS).then_some(count as u16);
            count += usize::from(index.is_some());
        }
        Ok(Self {
            corner: Mat::zeros(order.corner(), order.corner()),
            sums: FactorHessian { edge: zeros(order.size() * order.edge_stride())?, parts: Vec::new(), order },
            triplets: Vec::new(),
            sparse_columns,
            narrow: Mat::zeros(count, count),
            scaled: Vec::new(),
            entries: Vec::new(),
            scratch: SparseScratch::default(),
        })
    }

    /// Adds Σ weight·x·xᵀ.
    pub fn add(&mut self, block: &Block, shift: &[f64], weights: &[f64]) {
        let (dense_shift, sparse_shift) = shift.split_at(block.dense.columns.min(shift.len()));
        let Self { sums, triplets, sparse_columns, narrow, scaled, entries, scratch, .. } = self;
        let (corner, stride) = (sums.order.corner(), sums.order.edge_stride());
        let roots: Vec<f64> = weights.iter().map(|weight| weight.sqrt()).collect();
        scaled.resize(roots.len() * stride, 0.0);
        for j in 0..block.dense.columns {
            let shift = dense_shift.get(j).unwrap_or(&0.0);
            let rows = scaled.chunks_exact_mut(stride).zip(&roots).enumerate();
            rows.for_each(|(i, (row, root))| row[j] = root * (block.dense.get(i, j) - shift));
        }
        scaled.chunks_exact_mut(stride).zip(&roots).for_each(|(row, root)| [row[corner - 1], row[corner]] = [*root; 2]);
        add_gram(&mut self.corner, MatRef::from_row_major_slice_with_stride(scaled, roots.len(), corner, stride));

        let Some(sparse) = block.row_wise(scratch).sparse else { return };
        entries.clear();
        sparse.each(sparse_shift, |row, j, value| {
            let (place, narrow) = sparse_columns[j];
            entries.push(Entry { row: row as u32, place, narrow, value });
        });
        entries.retain(|entry| weights[entry.row as usize] != 0.0);
        add_to_edge(entries, scaled, (corner, stride), &mut sums.edge);
        for row in entries.chunk_by(|a, b| a.row == b.row) {
            for (at, later) in row.iter().enumerate().skip(1) {
                let weighted = weights[later.row as usize] * later.value;
                for earlier in &row[..at] {
                    let (places, product) = ([later.place, earlier.place], weighted * earlier.value);
                    match later.narrow.zip(earlier.narrow) {
                        Some((a, b)) => narrow[(a.max(b).into(), a.min(b).into())] += product,
                        None => triplets.push((places[0].max(places[1]), places[0].min(places[1]), product)),
                    }
                }
            }
        }
        if triplets.len() >= MOST_TRIPLETS {
            sums.parts.push(Lines::of(sums.order.size(), triplets));
            sums.add_up_parts();
            triplets.clear();
        }
    }

    pub fn finish(self) -> FactorHessian {
        let Self { mut sums, corner, mut triplets, sparse_columns, narrow, .. } = self;
        let places: Vec<u32> = sparse_columns.iter().filter_map(|(place, index)| index.and(Some(*place))).collect();
        for (b, first) in places.iter().enumerate() {
            let later = places.iter().zip(narrow.col_as_slice(b)).skip(b + 1).filter(|(_, value)| **value != 0.0);
            triplets.extend(later.map(|(second, value)| (*first.max(second), *first.min(second), *value)));
        }
        sums.parts.push(Lines::of(sums.order.size(), &triplets));
        let side = sums.order.corner();
        for (a, row) in sums.edge.chunks_exact_mut(sums.order.edge_stride()).take(side).enumerate() {
            (0..side).for_each(|b| row[b] = corner[(a.max(b), a.min(b))]);
            row[side] = row[a];
        }
        sums
    }
}
