//! Products with dense columns that lie anywhere in memory, as those of a working set do.
#![allow(unsafe_code)]

use std::ops::Range;

use super::dense::{Dense, Floats, load_unchecked, with_floats};
use crate::simd::{Float, Simd, V, dispatch, inlined, prefetch};

/// The columns that are read side by side: for one vector, and for several.
const ALONE: usize = 8;
const GROUP: usize = 4;
/// The vectors that each such read serves. Their sums and one register of each fill sixteen registers.
const SHARED: usize = 3;
/// With several vectors, a group of columns is read in runs of this many rows, which stay in cache.
const RUN: usize = 1024;

/// The products of A columns with B vectors over some rows. With each register it asks for the next `step` bytes of
/// the columns `ahead`, if B is above 1: only then is there time to spare.
#[inline(always)]
fn tile<S: Simd, T: Float, const A: usize, const B: usize>(
    simd: S,
    (columns, vectors): ([&[T]; A], [&[f64]; B]),
    rows: Range<usize>,
    (ahead, step): ([*const T; A], usize),
) -> [[f64; B]; A] {
    let (end, lanes) = (rows.end, V::<S>::LANES);
    assert!(columns.iter().all(|values| values.len() >= end) && vectors.iter().all(|values| values.len() >= end));
    let (mut sums, mut at, mut fetched) = ([[V::splat(simd, 0.0); B]; A], rows.start, 0);
    let mut add = inlined!(|at: usize| {
        let mut loaded = [V::splat(simd, 0.0); B];
        for b in 0..B {
            // SAFETY: the register ends before `end`, which every slice reaches.
            loaded[b] = unsafe { load_unchecked(simd, vectors[b], at) };
        }
        for a in 0..A {
            // SAFETY: as above.
            let x = unsafe { load_unchecked(simd, columns[a], at) };
            for b in 0..B {
                sums[a][b] = x.mul_add(loaded[b], sums[a][b]);
            }
        }
    });
    while B > 1 && at + 2 * lanes <= end {
        ahead.iter().for_each(|column| prefetch(column.wrapping_byte_add(fetched)));
        add(at);
        add(at + lanes);
        (at, fetched) = (at + 2 * lanes, fetched + 2 * step);
    }
    while at + lanes <= end {
        add(at);
        at += lanes;
    }
    let mut totals = [[0.0; B]; A];
    for a in 0..A {
        for b in 0..B {
            totals[a][b] = sums[a][b].total();
        }
    }
    for i in at..end {
        for a in 0..A {
            for b in 0..B {
                totals[a][b] += columns[a][i].into() * vectors[b][i];
            }
        }
    }
    totals
}

/// N slices from `first`. The last is repeated where they run out.
#[inline(always)]
fn padded<'a, T, const N: usize>(slices: &[&'a [T]], first: usize) -> [&'a [T]; N] {
    std::array::from_fn(|at| slices[(first + at).min(slices.len() - 1)])
}

/// Adds each column's product with each vector to `out`, which has one run of products a column.
pub fn add_dots<T: Float>(columns: &[&[T]], vectors: &[&[f64]], out: &mut [f64]) {
    let (rows, count) = (vectors[0].len(), vectors.len());
    if count == 1 {
        return dispatch!(|simd| for first in (0..columns.len()).step_by(ALONE) {
            let unused = ([std::ptr::null(); ALONE], 0);
            let totals = tile::<_, T, ALONE, 1>(simd, (padded(columns, first), [vectors[0]]), 0..rows, unused);
            out[first..columns.len()].iter_mut().zip(totals).for_each(|(out, [total])| *out += total);
        });
    }
    let (tiles, run) = (count.div_ceil(SHARED), rows.div_ceil(rows.div_ceil(RUN).max(1)).next_multiple_of(16).max(1));
    dispatch!(|simd| for row in (0..rows).step_by(run) {
        let rows = row..rows.min(row + run);
        let step = (lanes_of(simd) * size_of::<T>()).div_ceil(tiles);
        for first in (0..columns.len()).step_by(GROUP) {
            for (share, vector) in (0..count).step_by(SHARED).enumerate() {
                let next: [&[T]; GROUP] = padded(columns, first + GROUP);
                let ahead = next.map(|column| column.as_ptr().wrapping_add(row + share * rows.len() / tiles));
                let operands = (padded(columns, first), padded(vectors, vector));
                let totals = tile::<_, T, GROUP, SHARED>(simd, operands, rows.clone(), (ahead, step));
                for (column, totals) in (first..columns.len()).zip(totals) {
                    let out = &mut out[column * count..][vector..count];
                    out.iter_mut().zip(totals).for_each(|(out, total)| *out += total);
                }
            }
        }
    })
}

#[inline(always)]
fn lanes_of<S: Simd>(_: S) -> usize {
    V::<S>::LANES
}

/// Adds the first N columns, and returns N.
#[inline(always)]
fn combine<S: Simd, const N: usize>(simd: S, columns: &[&[f64]], coef: &[f64], out: &mut [f64]) -> usize {
    let columns: [&[f64]; N] = std::array::from_fn(|c| &columns[c][..out.len()]);
    let (coef, lanes, mut at): ([f64; N], _, _) = (std::array::from_fn(|c| coef[c]), V::<S>::LANES, 0);
    for out in out.chunks_exact_mut(lanes) {
        let mut sum = V::load(simd, out);
        for c in 0..N {
            // SAFETY: each column is as long as `out`, which holds this register.
            sum = unsafe { load_unchecked(simd, columns[c], at) }.mul_add(coef[c], sum);
        }
        sum.store(out);
        at += lanes;
    }
    for (i, out) in out.iter_mut().enumerate().skip(at) {
        (0..N).for_each(|c| *out += coef[c] * columns[c][i]);
    }
    N
}

/// out += Σ coef·column
pub fn add_combination(columns: &[&[f64]], coef: &[f64], out: &mut [f64]) {
    let mut first = 0;
    dispatch!(|simd| while first < columns.len() {
        let (left, coef) = (&columns[first..], &coef[first..]);
        first += if left.len() < ALONE {
            combine::<_, 1>(simd, left, coef, out)
        } else {
            combine::<_, ALONE>(simd, left, coef, out)
        };
    })
}

impl Dense<'_> {
    /// Some neighbouring columns of a matrix stored by rows.
    pub fn panel(&self, columns: Range<usize>) -> Self {
        let values = match self.values {
            Floats::F32(values) => Floats::F32(&values[columns.start..]),
            Floats::F64(values) => Floats::F64(&values[columns.start..]),
        };
        Self { values, columns: columns.len(), ..*self }
    }

    /// Appends some rows of a column, less its shift.
    #[allow(clippy::useless_conversion)]
    pub fn extend_with_column(&self, column: usize, rows: Range<usize>, shift: f64, out: &mut Vec<f64>) {
        with_floats!(self.values, |values| if self.by_rows {
            out.extend(rows.map(|i| f64::from(values[self.start(i) + column]) - shift));
        } else {
            out.extend(values[column * self.stride..][rows].iter().map(|x| f64::from(*x) - shift));
        })
    }
}
