//! X·v and Xᵀ·v for row-major blocks.
//!
//! A row's last register overlaps the one before it, with the repeated lanes zeroed, so no load leaves the row.
#![allow(unsafe_code)]

use super::dense::{Dense, Shift, Stream, load_unchecked};
use crate::simd::{Float, Simd, V, inlined, prefetch};

/// Rows shorter than this do not fill the widest register. Sources hand them over by columns.
pub const NARROW: usize = 8;
const GROUP: usize = 8;

/// Walks over part of the next block, one hint for each load from this one, so that memory is busy throughout.
struct Ahead {
    at: *const u8,
    step: usize,
}

impl Ahead {
    /// Covers `halves` halves of the next block, starting at half `first`.
    #[inline(always)]
    fn new<S: Simd, T>(block: &Dense, x: &[T], first: usize, halves: usize) -> Self {
        let row_bytes = block.stride * size_of::<T>();
        let step = (row_bytes * halves).div_ceil(2 * block.columns.div_ceil(V::<S>::LANES));
        let at = x.as_ptr().cast::<u8>().wrapping_add(block.rows * row_bytes * (2 + first) / 2);
        let idle = halves == 0 || block.stride > 2 * block.columns;
        if idle { Self { at: x.as_ptr().cast(), step: 0 } } else { Self { at, step } }
    }

    #[inline(always)]
    fn hint(&mut self) {
        prefetch(self.at);
        self.at = self.at.wrapping_add(self.step);
    }
}

/// Where a row's last register starts, and `register` with the lanes that the others cover set to zero.
#[inline(always)]
fn last_register<S: Simd>(simd: S, columns: usize) -> (usize, impl Fn(V<S>) -> V<S>) {
    let repeated = columns.next_multiple_of(V::<S>::LANES) - columns;
    let fresh = V::from_fn(simd, |lane| lane as f64).ge(repeated as f64);
    (columns - V::<S>::LANES, inlined!(move |register| fresh.select(register, 0.0)))
}

/// The values of `R` rows from `first`, checked once for all the loads that follow.
#[inline(always)]
fn group<'x, T, const R: usize>(block: &Dense, x: &'x [T], first: usize) -> &'x [T] {
    assert!(block.columns >= NARROW);
    &x[first * block.stride..][..(R - 1) * block.stride + block.columns]
}

#[inline(always)]
#[allow(clippy::too_many_arguments)]
fn score_rows<S: Simd, T: Float, const R: usize>(
    simd: S,
    block: &Dense,
    x: &[T],
    shift: impl Shift,
    coef: &[f64],
    first: usize,
    ahead: &mut Ahead,
) -> [V<S>; R] {
    let rows = group::<T, R>(block, x, first);
    let (last, fresh) = last_register(simd, block.columns);
    let mut sums = [V::splat(simd, 0.0); R];
    let mut add = inlined!(|at: usize, coef: V<S>| {
        let shifted = shift.of_lanes(simd, at);
        for (r, sum) in sums.iter_mut().enumerate() {
            ahead.hint();
            // SAFETY: r < R and at ≤ columns − LANES, which `group` has checked to lie within `rows`.
            *sum = shifted(unsafe { load_unchecked(simd, rows, r * block.stride + at) }).mul_add(coef, *sum);
        }
    });
    let mut at = 0;
    while at < last {
        add(at, V::load(simd, &coef[at..]));
        at += V::<S>::LANES;
    }
    add(last, fresh(V::load(simd, &coef[last..])));
    sums
}

#[inline(always)]
pub(super) fn add_scores<S: Simd, T: Float>(
    simd: S,
    block: &Dense,
    x: &[T],
    shift: impl Shift,
    coef: &[f64],
    z: &mut [f64],
    stream: Stream,
) {
    let halves = match stream {
        Stream::ScoresOnly => 2,
        Stream::ThenTransposed => 1,
        Stream::Cached => 0,
    };
    let mut ahead = Ahead::new::<S, T>(block, x, 0, halves);
    let (groups, rest) = z.as_chunks_mut::<GROUP>();
    for (g, z) in groups.iter_mut().enumerate() {
        let sums = score_rows::<S, T, GROUP>(simd, block, x, shift, coef, g * GROUP, &mut ahead);
        V::add_totals(sums, z);
    }
    for (i, z) in rest.iter_mut().enumerate() {
        *z += score_rows::<S, T, 1>(simd, block, x, shift, coef, groups.len() * GROUP + i, &mut ahead)[0].total();
    }
}

/// Adds `R` rows to the gradient, except for their last register, which it returns.
#[inline(always)]
#[allow(clippy::too_many_arguments)]
fn spread_rows<S: Simd, T: Float, const R: usize>(
    simd: S,
    block: &Dense,
    x: &[T],
    shift: impl Shift,
    slope: &[f64; R],
    first: usize,
    gradient: &mut [f64],
    ahead: &mut Ahead,
) -> V<S> {
    let (rows, slope) = (group::<T, R>(block, x, first), *slope);
    let last = block.columns - V::<S>::LANES;
    let mut combine = inlined!(|at: usize| {
        let shifted = shift.of_lanes(simd, at);
        let mut chains = [V::splat(simd, 0.0); 2];
        for (r, slope) in slope.iter().enumerate() {
            ahead.hint();
            // SAFETY: r < R and at ≤ columns − LANES, which `group` has checked to lie within `rows`.
            let x = unsafe { load_unchecked(simd, rows, r * block.stride + at) };
            chains[r % 2] = shifted(x).mul_add(*slope, chains[r % 2]);
        }
        chains[0] + chains[1]
    });
    let mut at = 0;
    while at < last {
        (combine(at) + V::load(simd, &gradient[at..])).store(&mut gradient[at..]);
        at += V::<S>::LANES;
    }
    combine(last)
}

#[inline(always)]
pub(super) fn add_transposed<S: Simd, T: Float>(
    simd: S,
    block: &Dense,
    x: &[T],
    shift: impl Shift,
    slope: &[f64],
    gradient: &mut [f64],
    stream: Stream,
) {
    let mut ahead = Ahead::new::<S, T>(block, x, 1, usize::from(stream != Stream::Cached));
    let mut end = V::splat(simd, 0.0);
    let (groups, rest) = slope.as_chunks::<GROUP>();
    for (g, slope) in groups.iter().enumerate() {
        end = end + spread_rows(simd, block, x, shift, slope, g * GROUP, gradient, &mut ahead);
    }
    for (i, slope) in rest.iter().enumerate() {
        end = end + spread_rows(simd, block, x, shift, &[*slope], groups.len() * GROUP + i, gradient, &mut ahead);
    }
    let (last, fresh) = last_register(simd, block.columns);
    (fresh(end) + V::load(simd, &gradient[last..])).store(&mut gradient[last..]);
}
