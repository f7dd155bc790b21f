//! X·v and Xᵀ·v for column-major blocks.
#![allow(unsafe_code)]

use super::dense::{Dense, Shift, Stream, load_unchecked};
use crate::simd::{Float, Simd, V, prefetch};

const GROUP: usize = 4;
/// A block of more bytes than this has left the cache by its second product.
const CACHED: usize = 1 << 19;

/// What to prefetch with the load at `at`: the value `distance + (at >> pace)` further on in memory.
#[derive(Clone, Copy)]
pub(super) struct Ahead {
    distance: usize,
    pace: u32,
    /// Whether columns with a coefficient of zero can stay unread.
    skips: bool,
}

impl Ahead {
    #[inline(always)]
    pub fn new<S: Simd, T>(_: S, block: &Dense, _: &[T], stream: Stream, transposed: bool) -> Self {
        let large = block.rows * block.columns * size_of::<T>() > CACHED;
        let (distance, pace) = match stream {
            _ if large => (GROUP * block.stride, 0),
            Stream::Before(_) => (0, 0),
            Stream::ScoresOnly => (block.rows, 0),
            // The scores fetch the first half of each column's next run, and the transposed product the second.
            Stream::ThenTransposed => (block.rows + usize::from(transposed) * block.rows / 2, 1),
        };
        Self { distance, pace, skips: large && matches!(stream, Stream::ThenTransposed) }
    }
}

/// The values of `C` columns from `first`, checked once for all the loads that follow.
#[inline(always)]
fn group<'x, T, const C: usize>(block: &Dense, x: &'x [T], first: usize) -> &'x [T] {
    &x[first * block.stride..][..(C - 1) * block.stride + block.rows]
}

/// The last register of a column, which overlaps the one before it. A column shorter than a register is padded in front.
#[inline(always)]
fn load_end<S: Simd, T: Float>(simd: S, column: &[T]) -> V<S> {
    match column.len().checked_sub(V::<S>::LANES) {
        Some(at) => V::load(simd, &column[at..]),
        None => V::from_fn(simd, |lane| column[(lane + column.len()).saturating_sub(V::<S>::LANES)].into()),
    }
}

/// Calls `$kernel::<.., C>(.., first)` over all columns, in groups as large as possible.
macro_rules! in_groups {
    ($block:ident, $kernel:ident($($argument:expr),*)) => {{
        let mut first = 0;
        while first + GROUP <= $block.columns {
            $kernel::<S, T, GROUP>($($argument),*, first);
            first += GROUP;
        }
        for first in first..$block.columns {
            $kernel::<S, T, 1>($($argument),*, first);
        }
    }};
}

#[inline(always)]
#[allow(clippy::too_many_arguments)]
fn score_columns<S: Simd, T: Float, const C: usize>(
    simd: S,
    block: &Dense,
    x: &[T],
    shift: impl Shift,
    ahead: Ahead,
    coef: &[f64],
    z: &mut [f64],
    first: usize,
) {
    let (columns, z) = (group::<T, C>(block, x, first), &mut z[..block.rows]);
    let coef: [f64; C] = std::array::from_fn(|c| coef[first + c]);
    let mut at = 0;
    while at + V::<S>::LANES <= z.len() {
        let mut sum = V::load(simd, &z[at..]);
        for (c, coef) in coef.iter().enumerate() {
            prefetch(columns.as_ptr().wrapping_add(c * block.stride + ahead.distance + (at >> ahead.pace)));
            // SAFETY: c < C and at + LANES ≤ rows, which `group` has checked to lie within `columns`.
            let x = unsafe { load_unchecked(simd, columns, c * block.stride + at) };
            sum = shift.of_column(x, first + c).mul_add(*coef, sum);
        }
        sum.store(&mut z[at..]);
        at += V::<S>::LANES;
    }
    if at < z.len() {
        let mut sum = V::splat(simd, 0.0);
        for (c, coef) in coef.iter().enumerate() {
            let x = load_end(simd, &columns[c * block.stride..][..block.rows]);
            sum = shift.of_column(x, first + c).mul_add(*coef, sum);
        }
        z[at..].iter_mut().rev().zip(sum.as_slice().iter().rev()).for_each(|(z, sum)| *z += sum);
    }
}

#[inline(always)]
pub(super) fn add_scores<S: Simd, T: Float>(
    simd: S,
    block: &Dense,
    x: &[T],
    shift: impl Shift,
    ahead: Ahead,
    coef: &[f64],
    z: &mut [f64],
) {
    if ahead.skips && 2 * coef.iter().filter(|w| **w != 0.0).count() < coef.len() {
        for j in (0..coef.len()).filter(|j| coef[*j] != 0.0) {
            score_columns::<S, T, 1>(simd, block, x, shift, Ahead { distance: 64, ..ahead }, coef, z, j);
        }
    } else {
        in_groups!(block, score_columns(simd, block, x, shift, ahead, coef, z));
    }
}

#[inline(always)]
#[allow(clippy::too_many_arguments)]
fn dot_columns<S: Simd, T: Float, const C: usize>(
    simd: S,
    block: &Dense,
    x: &[T],
    shift: impl Shift,
    ahead: Ahead,
    slope: &[f64],
    gradient: &mut [f64],
    first: usize,
) {
    let (columns, slope) = (group::<T, C>(block, x, first), &slope[..block.rows]);
    let mut sums = [V::splat(simd, 0.0); C];
    let mut at = 0;
    while at + V::<S>::LANES <= slope.len() {
        let slope = V::load(simd, &slope[at..]);
        for (c, sum) in sums.iter_mut().enumerate() {
            prefetch(columns.as_ptr().wrapping_add(c * block.stride + ahead.distance + (at >> ahead.pace)));
            // SAFETY: c < C and at + LANES ≤ rows, which `group` has checked to lie within `columns`.
            let x = unsafe { load_unchecked(simd, columns, c * block.stride + at) };
            *sum = shift.of_column(x, first + c).mul_add(slope, *sum);
        }
        at += V::<S>::LANES;
    }
    if at < slope.len() {
        let repeated = (at + V::<S>::LANES - slope.len()) as f64;
        let slope = V::from_fn(simd, |lane| lane as f64).ge(repeated).select(load_end(simd, slope), 0.0);
        for (c, sum) in sums.iter_mut().enumerate() {
            let x = load_end(simd, &columns[c * block.stride..][..block.rows]);
            *sum = shift.of_column(x, first + c).mul_add(slope, *sum);
        }
    }
    for (gradient, sum) in gradient[first..].iter_mut().zip(sums) {
        *gradient += sum.total();
    }
}

#[inline(always)]
pub(super) fn add_transposed<S: Simd, T: Float>(
    simd: S,
    block: &Dense,
    x: &[T],
    shift: impl Shift,
    ahead: Ahead,
    slope: &[f64],
    gradient: &mut [f64],
) {
    in_groups!(block, dot_columns(simd, block, x, shift, ahead, slope, gradient));
}
