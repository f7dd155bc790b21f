//! X·v and Xᵀ·v for row-major blocks.
//!
//! A row's last register overlaps the one before it, with the repeated lanes zeroed, so no load leaves the row.
#![allow(unsafe_code)]

use super::dense::{Dense, Shift, Stream, load_unchecked};
use crate::simd::{Float, Simd, V, inlined, prefetch};

/// Rows shorter than this do not fill the widest register. Sources hand them over by columns.
pub const NARROW: usize = 8;
const GROUP: usize = 8;

/// Finds a block's rows, and prefetches part of the next block in step with the loads from this one.
/// Both products share that work, so memory is busy throughout.
pub(super) trait Walk {
    /// Where `R` rows from `first` start in `x`, each checked to hold `columns` values.
    fn starts<const R: usize>(&mut self, first: usize) -> [usize; R];
    /// Called with each load from `at` in the `r`-th of those rows.
    fn hint(&mut self, r: usize, at: usize);
}

pub(super) struct Consecutive {
    len: usize,
    columns: usize,
    stride: usize,
    ahead: *const u8,
    step: usize,
}

impl Consecutive {
    #[inline(always)]
    pub fn new<S: Simd, T>(_: S, block: &Dense, x: &[T], stream: Stream, transposed: bool) -> Self {
        let halves = match stream {
            // The gaps of a narrow view into wide rows are not worth fetching.
            _ if block.stride > 2 * block.columns => 0,
            // The processor follows long rows by itself, and a whole block of them would flush the cache.
            _ if block.columns * size_of::<T>() >= 4000 => 0,
            Stream::ScoresOnly => 2,
            Stream::ThenTransposed => 1,
            Stream::Before(_) => 0,
        };
        let row_bytes = block.stride * size_of::<T>();
        let step = (row_bytes * halves).div_ceil(2 * block.columns.div_ceil(V::<S>::LANES));
        let distance = if halves == 0 { 0 } else { block.rows * row_bytes * (2 + usize::from(transposed)) / 2 };
        let ahead = x.as_ptr().cast::<u8>().wrapping_add(distance);
        Self { len: x.len(), columns: block.columns, stride: block.stride, ahead, step }
    }
}

impl Walk for Consecutive {
    #[inline(always)]
    fn starts<const R: usize>(&mut self, first: usize) -> [usize; R] {
        assert!((first + R - 1) * self.stride + self.columns <= self.len);
        std::array::from_fn(|r| (first + r) * self.stride)
    }

    #[inline(always)]
    fn hint(&mut self, _: usize, _: usize) {
        prefetch(self.ahead);
        self.ahead = self.ahead.wrapping_add(self.step);
    }
}

pub(super) struct Picked<'a, T> {
    x: &'a [T],
    block: &'a Dense<'a>,
    next: &'a [usize],
    /// Of each group of next rows, the scores fetch the first half and the transposed product the second.
    half: usize,
    ahead: [*const T; GROUP / 2],
}

impl<'a, T> Picked<'a, T> {
    #[inline(always)]
    pub fn new<S: Simd>(_: S, block: &'a Dense, x: &'a [T], stream: Stream<'a>, transposed: bool) -> Self {
        let next = if let Stream::Before(next) = stream { next } else { &block.picks[block.rows..] };
        Self { x, block, next, half: usize::from(transposed) * GROUP / 2, ahead: [x.as_ptr(); GROUP / 2] }
    }
}

impl<T> Walk for Picked<'_, T> {
    #[inline(always)]
    fn starts<const R: usize>(&mut self, first: usize) -> [usize; R] {
        let Dense { picks, columns, stride, .. } = *self.block;
        for (r, ahead) in self.ahead.iter_mut().enumerate().take(R) {
            let row = self.next.get(first + r + if R == 1 { 0 } else { self.half }).unwrap_or(&picks[first]);
            *ahead = self.x.as_ptr().wrapping_add(row.wrapping_mul(stride));
            prefetch(ahead.wrapping_add(columns - 1));
        }
        let mut starts = [0; R];
        for (start, row) in starts.iter_mut().zip(&picks[first..first + R]) {
            *start = row * stride;
            assert!(*start <= self.x.len() && columns <= self.x.len() - *start);
        }
        starts
    }

    #[inline(always)]
    fn hint(&mut self, r: usize, at: usize) {
        if r.is_multiple_of(2) {
            prefetch(self.ahead[r / 2].wrapping_add(at));
        }
    }
}

/// Where a row's last register starts, and a function that zeroes the lanes which the others cover.
#[inline(always)]
fn last_register<S: Simd>(simd: S, columns: usize) -> (usize, impl Fn(V<S>) -> V<S>) {
    assert!(columns >= NARROW);
    let repeated = columns.next_multiple_of(V::<S>::LANES) - columns;
    let fresh = V::from_fn(simd, |lane| lane as f64).ge(repeated as f64);
    (columns - V::<S>::LANES, inlined!(move |register| fresh.select(register, 0.0)))
}

/// The products of `R` rows with `coef`, still spread over the lanes. `end` is the last register of `coef`.
#[inline(always)]
fn score_rows<S: Simd, T: Float, const R: usize>(
    simd: S,
    x: &[T],
    shift: impl Shift,
    coef: &[f64],
    (last, end): (usize, V<S>),
    walk: &mut impl Walk,
    first: usize,
) -> [V<S>; R] {
    let starts = walk.starts::<R>(first);
    let mut sums = [V::splat(simd, 0.0); R];
    let mut add = inlined!(|at: usize, coef: V<S>| {
        let shifted = shift.of_lanes(simd, at);
        for (r, sum) in sums.iter_mut().enumerate() {
            walk.hint(r, at);
            // SAFETY: at ≤ columns − LANES, and `starts` has checked that the row lies within `x`.
            *sum = shifted(unsafe { load_unchecked(simd, x, starts[r] + at) }).mul_add(coef, *sum);
        }
    });
    let mut at = 0;
    while at < last {
        add(at, V::load(simd, &coef[at..]));
        at += V::<S>::LANES;
    }
    add(last, end);
    sums
}

#[inline(always)]
pub(super) fn add_scores<S: Simd, T: Float>(
    simd: S,
    block: &Dense,
    x: &[T],
    shift: impl Shift,
    mut walk: impl Walk,
    coef: &[f64],
    z: &mut [f64],
) {
    let (last, fresh) = last_register(simd, block.columns);
    let end = (last, fresh(V::load(simd, &coef[last..])));
    let (groups, rest) = z.as_chunks_mut::<GROUP>();
    for (g, z) in groups.iter_mut().enumerate() {
        V::add_totals(score_rows(simd, x, shift, coef, end, &mut walk, g * GROUP), z);
    }
    for (i, z) in rest.iter_mut().enumerate() {
        *z += score_rows::<S, T, 1>(simd, x, shift, coef, end, &mut walk, groups.len() * GROUP + i)[0].total();
    }
}

/// Adds `R` rows to the gradient, except for their last register, which it returns.
#[inline(always)]
fn spread_rows<S: Simd, T: Float, const R: usize>(
    simd: S,
    x: &[T],
    shift: impl Shift,
    slope: [f64; R],
    (last, gradient): (usize, &mut [f64]),
    walk: &mut impl Walk,
    first: usize,
) -> V<S> {
    let starts = walk.starts::<R>(first);
    let mut combine = inlined!(|at: usize| {
        let shifted = shift.of_lanes(simd, at);
        let mut chains = [V::splat(simd, 0.0); 2];
        for (r, slope) in slope.iter().enumerate() {
            walk.hint(r, at);
            // SAFETY: at ≤ columns − LANES, and `starts` has checked that the row lies within `x`.
            let x = unsafe { load_unchecked(simd, x, starts[r] + at) };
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
    mut walk: impl Walk,
    slope: &[f64],
    gradient: &mut [f64],
) {
    let (last, fresh) = last_register(simd, block.columns);
    let mut end = V::splat(simd, 0.0);
    let (groups, rest) = slope.as_chunks::<GROUP>();
    for (g, slope) in groups.iter().enumerate() {
        end = end + spread_rows(simd, x, shift, *slope, (last, gradient), &mut walk, g * GROUP);
    }
    for (i, slope) in rest.iter().enumerate() {
        end = end + spread_rows(simd, x, shift, [*slope], (last, gradient), &mut walk, groups.len() * GROUP + i);
    }
    (fresh(end) + V::load(simd, &gradient[last..])).store(&mut gradient[last..]);
}
