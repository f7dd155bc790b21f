//! Finds the rows of a row-major block, and prefetches part of the next block in step with the loads from this one.
//! Both products share that work, so memory is busy throughout.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use super::dense::{Dense, FIRST_CACHE, LAST_CACHE, SECOND_CACHE, Stream, prefetch_halves};
use crate::simd::{Simd, V, prefetch};

/// Rows that are read side by side.
pub(super) const GROUP: usize = 8;
/// The bytes by which hints must run ahead to hide the latency of memory.
const LEAST_LEAD: usize = 10_000;

pub(super) trait Walk<'x, T> {
    /// The next `R` rows.
    fn rows<const R: usize>(&mut self) -> [&'x [T]; R];
    /// Called with the loads of a register from `at` in each of those rows.
    fn hint<S: Simd, const R: usize>(&mut self, at: usize);
}

pub(super) struct Consecutive<'x, T> {
    next: *const T,
    left: usize,
    columns: usize,
    stride: usize,
    ahead: *const T,
    /// How many halves of the next block to fetch, and how many bytes that is for a register of each row in a group.
    halves: usize,
    step: usize,
    values: PhantomData<&'x [T]>,
}

impl<'x, T> Consecutive<'x, T> {
    #[inline(always)]
    pub fn new<S: Simd>(_: S, block: &Dense, x: &'x [T], stream: Stream, transposed: bool) -> Self {
        let Dense { rows, columns, stride, .. } = *block;
        assert!((rows - 1) * stride + columns <= x.len());
        let bytes = rows * stride * size_of::<T>();
        // The gaps of a narrow view into wide rows are not worth fetching. Hints for a large block push this one out
        // of a cache, which only pays if the rows come from memory.
        let idle =
            stride > 2 * columns || bytes > SECOND_CACHE / 3 || bytes > FIRST_CACHE && size_of_val(x) < LAST_CACHE;
        let halves = if idle { 0 } else { stream.halves() };
        let step = (GROUP / 2 * halves * stride * size_of::<T>()).div_ceil(columns.div_ceil(V::<S>::LANES));
        let ahead = x.as_ptr().wrapping_byte_add(bytes.max(LEAST_LEAD) + usize::from(transposed) * bytes / 2);
        Self { next: x.as_ptr(), left: rows, columns, stride, ahead, halves, step, values: PhantomData }
    }
}

impl<'x, T> Walk<'x, T> for Consecutive<'x, T> {
    #[inline(always)]
    fn rows<const R: usize>(&mut self) -> [&'x [T]; R] {
        self.left = self.left.checked_sub(R).expect("the block has these rows");
        let mut rows = [&[][..]; R];
        for row in &mut rows {
            // SAFETY: this is one of the block's rows, and `new` has checked that the last lies within the slice.
            *row = unsafe { std::slice::from_raw_parts(self.next, self.columns) };
            self.next = self.next.wrapping_add(self.stride);
        }
        rows
    }

    #[inline(always)]
    fn hint<S: Simd, const R: usize>(&mut self, _: usize) {
        if R == GROUP {
            // Two hints a cache line measure faster than one.
            prefetch_halves::<T, 32>(self.ahead, R * V::<S>::LANES, self.halves);
            self.ahead = self.ahead.wrapping_byte_add(self.step);
        }
    }
}

pub(super) struct Picked<'x, T> {
    x: &'x [T],
    columns: usize,
    stride: usize,
    picks: &'x [usize],
    next: &'x [usize],
    first: usize,
    /// Of each group of next rows, the scores fetch the first half and the transposed product the second.
    half: usize,
    ahead: [*const T; GROUP / 2],
}

impl<'x, T> Picked<'x, T> {
    #[inline(always)]
    pub fn new<S: Simd>(_: S, block: &Dense<'x>, x: &'x [T], stream: Stream<'x>, transposed: bool) -> Self {
        let Dense { columns, stride, picks, .. } = *block;
        let next = if let Stream::Before(next) = stream { next } else { &picks[block.rows..] };
        let (half, ahead) = (usize::from(transposed) * GROUP / 2, [x.as_ptr(); GROUP / 2]);
        Self { x, columns, stride, picks, next, first: 0, half, ahead }
    }
}

impl<'x, T> Walk<'x, T> for Picked<'x, T> {
    #[inline(always)]
    fn rows<const R: usize>(&mut self) -> [&'x [T]; R] {
        let Self { x, columns, stride, picks, first, .. } = *self;
        self.first += R;
        for (r, ahead) in self.ahead.iter_mut().enumerate().take(R) {
            let row = self.next.get(first + r + if R == 1 { 0 } else { self.half }).unwrap_or(&picks[first]);
            *ahead = x.as_ptr().wrapping_add(row.wrapping_mul(stride));
            prefetch(ahead.wrapping_add(columns - 1));
        }
        let mut rows = [&[][..]; R];
        for (row, pick) in rows.iter_mut().zip(&picks[first..first + R]) {
            *row = &x[pick * stride..][..columns];
        }
        rows
    }

    #[inline(always)]
    fn hint<S: Simd, const R: usize>(&mut self, at: usize) {
        self.ahead.iter().take(R).for_each(|row| prefetch(row.wrapping_add(at)));
    }
}
