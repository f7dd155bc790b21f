//! One column of X, copied out, and products with lists of them.

use std::ops::Range;
use std::sync::Arc;

use super::transposed::Entries;
use crate::data::{SLACK, Shape, misalignment};
use crate::kernel::{add_combination, add_dots};
use crate::simd::{axpy, dispatch, fold, inlined, prefetch};
use crate::{Result, Watch, parallel};

/// A stored entry of a sparse column costs as much as this many dense ones.
const SPARSE_COST: usize = 6;
/// How many entries of a sparse column ahead are prefetched.
const AHEAD: usize = 96;
/// The least work that is worth handing to another thread, and the most pieces that a product is cut into.
const PIECE: usize = 1 << 17;
const MOST_PIECES: usize = 16;

pub enum Column {
    /// The values begin at the given place, which is on a cache line.
    Dense(Vec<f64>, usize),
    /// Some of the entries that were copied together.
    Sparse(Arc<Entries>, Range<usize>),
}

impl Column {
    /// An empty dense column with room for its values.
    pub(super) fn dense(rows: usize) -> Self {
        let mut values = Vec::with_capacity(rows + SLACK);
        let start = misalignment(&values);
        values.resize(start, 0.0);
        Self::Dense(values, start)
    }

    pub(super) fn as_dense(&self) -> Option<&[f64]> {
        if let Self::Dense(values, start) = self { Some(&values[*start..]) } else { None }
    }

    /// The work of reading every column of a matrix, and the intercept's.
    pub fn work_of(shape: &Shape) -> f64 {
        let sparse_entries = shape.entries.saturating_sub(shape.dense_columns);
        shape.rows as f64 * (shape.dense_columns + 1 + SPARSE_COST * sparse_entries) as f64
    }

    /// The work of reading it, in dense entries.
    pub fn work(&self) -> usize {
        match self {
            Self::Dense(values, start) => values.len() - start,
            Self::Sparse(_, span) => SPARSE_COST * (span.len() + 2),
        }
    }

    /// The rows and the values of a sparse column.
    #[inline]
    pub(super) fn entries(&self) -> (&[u32], &[f64]) {
        match self {
            Self::Dense(..) => (&[], &[]),
            Self::Sparse(all, span) => (&all.rows[span.clone()], &all.values[span.clone()]),
        }
    }

    #[inline]
    fn each_entry(&self) -> impl Iterator<Item = (usize, f64)> {
        let (rows, values) = self.entries();
        rows.iter().zip(values).map(|(i, x)| (*i as usize, *x))
    }

    /// Asks for the entries of a sparse column that `each_quartet` does not.
    fn prefetch(&self) {
        let (rows, values) = self.entries();
        (0..rows.len().min(AHEAD)).step_by(8).for_each(|at| {
            prefetch(&rows[at]);
            prefetch(&values[at]);
        });
    }

    /// Visits the entries of a sparse column, each with its place in a run of four, whose loads overlap.
    #[inline(always)]
    fn each_quartet(&self, mut visit: impl FnMut(usize, usize, f64)) {
        let (rows, values) = self.entries();
        let (rows, values) = (rows.as_chunks::<4>(), values.as_chunks::<4>());
        for (rows, values) in rows.0.iter().zip(values.0) {
            prefetch(rows.as_ptr().wrapping_add(AHEAD));
            prefetch(values.as_ptr().wrapping_add(AHEAD));
            (0..4).for_each(|k| visit(k, rows[k] as usize, values[k]));
        }
        rows.1.iter().zip(values.1).for_each(|(i, x)| visit(0, *i as usize, *x));
    }

    /// Σ x·weight·v
    pub fn weighted_dot(&self, weights: &[f64], v: &[f64]) -> f64 {
        match self {
            Self::Dense(x, start) => {
                dispatch!(|simd| fold(simd, [&x[*start..], weights, v], inlined!(|[x, w, v]| [x * w * v]))[0])
            }
            Self::Sparse(..) => self.each_entry().map(|(i, x)| x * weights[i] * v[i]).sum(),
        }
    }

    /// Σ x²·weight
    pub fn weighted_square(&self, weights: &[f64]) -> f64 {
        match self {
            Self::Dense(x, start) => self.weighted_dot(weights, &x[*start..]),
            Self::Sparse(..) => self.each_entry().map(|(i, x)| x * x * weights[i]).sum(),
        }
    }

    /// out += factor·x
    pub fn add_to(&self, factor: f64, out: &mut [f64]) {
        match self {
            Self::Dense(x, start) => axpy(factor, &x[*start..], out),
            Self::Sparse(..) => self.each_quartet(|_, i, x| out[i] += factor * x),
        }
    }

    /// out += factor·x·weight
    pub fn add_weighted_to(&self, factor: f64, weights: &[f64], out: &mut [f64]) {
        match self {
            Self::Dense(x, start) => {
                dispatch!(|_| for ((out, x), w) in out.iter_mut().zip(&x[*start..]).zip(weights) {
                    *out += factor * x * w;
                })
            }
            Self::Sparse(..) => {
                self.each_entry().for_each(|(i, x)| out[i] += factor * x * weights[i]);
            }
        }
    }
}

fn sparse_dot(column: &Column, v: &[f64]) -> f64 {
    let mut sums = [0.0; 4];
    column.each_quartet(|k, i, x| sums[k] += x * v[i]);
    (sums[0] + sums[1]) + (sums[2] + sums[3])
}

pub(super) fn pieces(work: usize) -> usize {
    1 << (work / PIECE).clamp(1, MOST_PIECES).ilog2()
}

/// Cuts the columns into at most `most` runs of about equal work, given `repeats` reads of each.
fn runs<'a, 'c>(columns: &'a [&'c Column], repeats: usize, most: usize) -> Vec<&'a [&'c Column]> {
    let total: usize = columns.iter().map(|column| column.work()).sum();
    let share = total.div_ceil(pieces(total * repeats).min(most));
    let mut filled = 0;
    let is_full = |column: &&Column| {
        filled = if filled >= share { column.work() } else { filled + column.work() };
        filled >= share
    };
    columns.split_inclusive(is_full).collect()
}

/// Each column's product with each vector: one run of products a column.
pub fn dots(columns: &[&Column], vectors: &[&[f64]], watch: &Watch) -> Result<Vec<f64>> {
    let mut products = vec![0.0; columns.len() * vectors.len()];
    let mut left = &mut products[..];
    let mut parts = Vec::new();
    for run in runs(columns, vectors.len(), MOST_PIECES) {
        parts.push((run, left.split_off_mut(..run.len() * vectors.len()).expect("the runs cover the columns")));
    }
    parallel::each(parts, watch, |(run, mut out)| {
        for alike in run.chunk_by(|a, b| a.as_dense().is_some() == b.as_dense().is_some()) {
            let out = out.split_off_mut(..alike.len() * vectors.len()).expect("as above");
            let dense: Vec<&[f64]> = alike.iter().map_while(|column| column.as_dense()).collect();
            add_dots(&dense, vectors, out);
            for (k, vector) in vectors.iter().enumerate().filter(|_| dense.is_empty()) {
                for (at, column) in alike.iter().enumerate() {
                    alike.get(at + 1).inspect(|next| next.prefetch());
                    out[at * vectors.len() + k] = sparse_dot(column, vector);
                }
            }
        }
        watch.check()
    })?;
    Ok(products)
}

/// out += Σ coef·column
pub fn add_all(columns: &[&Column], coef: &[f64], out: &mut [f64], watch: &Watch) -> Result<()> {
    let (work, rows) = (columns.iter().map(|column| column.work()).sum::<usize>(), out.len());
    // Each run of columns has a sum of its own, which must cost far less than the run.
    let runs = runs(columns, 1, (work / (16 * rows)).clamp(1, 4));
    let add_run = |first: usize, run: &[&Column], out: &mut [f64]| {
        let (mut dense, mut dense_coef) = (Vec::new(), Vec::new());
        for (at, (column, coef)) in run.iter().zip(&coef[first..]).enumerate() {
            run.get(at + 1).inspect(|next| next.prefetch());
            match column.as_dense() {
                Some(values) => {
                    dense.push(values);
                    dense_coef.push(*coef);
                }
                None => column.add_to(*coef, out),
            }
        }
        add_combination(&dense, &dense_coef, out);
    };
    if runs.len() <= 1 {
        add_run(0, columns, out);
        return watch.check();
    }
    let sum_run = |at: usize| {
        let mut sum = vec![0.0; rows];
        add_run(runs[..at].iter().map(|run| run.len()).sum(), runs[at], &mut sum);
        Ok(sum)
    };
    parallel::ordered(runs.len(), watch, sum_run, |sum| axpy(1.0, &sum, out))
}
