//! X·v and Xᵀ·v for column-major blocks.
#![allow(unsafe_code)]

use super::dense::{Dense, LAST_CACHE, SECOND_CACHE, Shift, Stream, load_unchecked, prefetch_halves};
use crate::simd::{Float, Simd, V, inlined};

/// Columns that are read side by side. Memory is fastest with about this many streams.
const GROUP: usize = 8;

/// The registers of a column that one step reads: enough to span whole cache lines.
const fn registers<S: Simd>() -> usize {
    if V::<S>::LANES == 8 { 4 } else { 8 }
}

/// The values, and what to prefetch with the step from row `at`: `halves` of a step, from `distance + at·halves/2`.
#[derive(Clone, Copy)]
pub(super) struct Columns<'x, T> {
    x: &'x [T],
    distance: usize,
    halves: usize,
    /// Whether columns with a coefficient of zero can stay unread.
    skips: bool,
}

impl<'x, T> Columns<'x, T> {
    #[inline(always)]
    pub fn new<S: Simd>(_: S, block: &Dense, x: &'x [T], stream: Stream, transposed: bool) -> Self {
        // It has left the cache by its second product.
        let large = block.rows * block.columns * size_of::<T>() > SECOND_CACHE / 2;
        let cached = block.columns > 1 && block.stride * block.columns * size_of::<T>() < LAST_CACHE;
        let (distance, halves) = match () {
            () if cached => (0, 0),
            () if large => (GROUP * block.stride, 2),
            () => (block.rows + usize::from(transposed) * block.rows / 2, stream.halves()),
        };
        Self { x, distance, halves, skips: large && matches!(stream, Stream::ThenTransposed) }
    }
}

/// Neighbouring columns of a block, checked once for all the loads that follow.
#[derive(Clone, Copy)]
struct Group<'x, T, H> {
    values: &'x [T],
    first: usize,
    columns: usize,
    rows: usize,
    stride: usize,
    shift: H,
    ahead: Columns<'x, T>,
}

impl<'x, T: Float, H: Shift> Group<'x, T, H> {
    #[inline(always)]
    fn new(block: &Dense, shift: H, ahead: Columns<'x, T>, first: usize, columns: usize) -> Self {
        let Dense { rows, stride, .. } = *block;
        let values = &ahead.x[first * stride..][..(columns - 1) * stride + rows];
        Self { values, first, columns, rows, stride, shift, ahead }
    }

    /// Prefetches for the step of `count` registers from row `at`. Among the loads, its branches would cause spills.
    #[inline(always)]
    fn hint<S: Simd>(self, at: usize, count: usize) {
        let Columns { distance, halves, .. } = self.ahead;
        if count > 1 && halves > 0 {
            let first = self.values.as_ptr().wrapping_add(distance + at * halves / 2);
            for c in 0..self.columns {
                prefetch_halves::<T, 64>(first.wrapping_add(c * self.stride), count * V::<S>::LANES, halves);
            }
        }
    }

    /// Hands over `count` shifted registers of column `c`, from row `at`.
    #[inline(always)]
    fn read<S: Simd>(self, simd: S, c: usize, at: usize, count: usize, mut take: impl FnMut(usize, V<S>)) {
        assert!(c < self.columns && at + count * V::<S>::LANES <= self.rows);
        for r in 0..count {
            // SAFETY: the register lies within the group's rows and columns, which `new` has checked.
            let x = unsafe { load_unchecked(simd, self.values, c * self.stride + at + r * V::<S>::LANES) };
            take(r, self.shift.of_column(x, self.first + c));
        }
    }

    #[inline(always)]
    fn end<S: Simd>(self, simd: S, c: usize) -> V<S> {
        self.shift.of_column(load_end(simd, &self.values[c * self.stride..][..self.rows]), self.first + c)
    }

    #[inline(always)]
    fn add_scores<S: Simd>(self, simd: S, coef: &[f64], z: &mut [f64]) {
        let (coef, z, lanes) = (&coef[self.first..][..self.columns], &mut z[..self.rows], V::<S>::LANES);
        let mut at = 0;
        let mut steps = inlined!(|count: usize| while at + count * lanes <= z.len() {
            self.hint::<S>(at, count);
            let (z, mut sums) = (&mut z[at..at + count * lanes], [V::splat(simd, 0.0); 8]);
            for (r, sum) in sums[..count].iter_mut().enumerate() {
                *sum = V::load(simd, &z[r * lanes..]);
            }
            for (c, coef) in coef.iter().enumerate() {
                self.read(simd, c, at, count, inlined!(|r, x: V<S>| sums[r] = x.mul_add(*coef, sums[r])));
            }
            for (r, sum) in sums[..count].iter().enumerate() {
                sum.store(&mut z[r * lanes..]);
            }
            at += count * lanes;
        });
        steps(registers::<S>());
        steps(1);
        if at < z.len() {
            let mut sum = V::splat(simd, 0.0);
            for (c, coef) in coef.iter().enumerate() {
                sum = self.end(simd, c).mul_add(*coef, sum);
            }
            z[at..].iter_mut().rev().zip(sum.as_slice().iter().rev()).for_each(|(z, sum)| *z += sum);
        }
    }

    /// The products of the group's `C` columns with `slope`, each spread over the lanes of `GROUP / C` registers.
    #[inline(always)]
    fn dots<S: Simd, const C: usize>(self, simd: S, slope: &[f64]) -> [V<S>; GROUP] {
        let (slope, lanes, chains) = (&slope[..self.rows], V::<S>::LANES, GROUP / C);
        let (mut sums, mut at) = ([V::splat(simd, 0.0); GROUP], 0);
        let mut steps = inlined!(|count: usize| while at + count * lanes <= slope.len() {
            self.hint::<S>(at, count);
            let slope = &slope[at..at + count * lanes];
            for c in 0..C {
                self.read(
                    simd,
                    c,
                    at,
                    count,
                    inlined!(|r: usize, x: V<S>| {
                        let sum = &mut sums[c * chains + r % chains];
                        *sum = x.mul_add(V::load(simd, &slope[r * lanes..]), *sum);
                    }),
                );
            }
            at += count * lanes;
        });
        steps(registers::<S>());
        steps(1);
        if at < slope.len() {
            let repeated = (at + lanes - slope.len()) as f64;
            let slope = V::from_fn(simd, |lane| lane as f64).ge(repeated).select(load_end(simd, slope), 0.0);
            for c in 0..C {
                sums[c * chains] = self.end(simd, c).mul_add(slope, sums[c * chains]);
            }
        }
        sums
    }
}

/// The last register of a column, which overlaps the one before it. A column shorter than a register is padded in front.
#[inline(always)]
fn load_end<S: Simd, T: Float>(simd: S, column: &[T]) -> V<S> {
    match column.len().checked_sub(V::<S>::LANES) {
        Some(at) => V::load(simd, &column[at..]),
        None => V::from_fn(simd, |lane| column[(lane + column.len()).saturating_sub(V::<S>::LANES)].into()),
    }
}

#[inline(always)]
pub(super) fn add_scores<S: Simd, T: Float>(
    simd: S,
    block: &Dense,
    shift: impl Shift,
    ahead: Columns<T>,
    coef: &[f64],
    z: &mut [f64],
) {
    let sparse = ahead.skips && 2 * coef.iter().filter(|w| **w != 0.0).count() < coef.len();
    let whole = if sparse { 0 } else { block.columns - block.columns % GROUP };
    for first in (0..whole).step_by(GROUP) {
        Group::new(block, shift, ahead, first, GROUP).add_scores(simd, coef, z);
    }
    let (size, ahead) = if sparse { (1, Columns { distance: 64, ..ahead }) } else { (GROUP, ahead) };
    for first in (whole..block.columns).step_by(size).filter(|j| !sparse || coef[*j] != 0.0) {
        Group::new(block, shift, ahead, first, size.min(block.columns - first)).add_scores(simd, coef, z);
    }
}

#[inline(always)]
pub(super) fn add_transposed<S: Simd, T: Float>(
    simd: S,
    block: &Dense,
    shift: impl Shift,
    ahead: Columns<T>,
    slope: &[f64],
    gradient: &mut [f64],
) {
    let (groups, rest) = gradient.as_chunks_mut::<GROUP>();
    for (g, gradient) in groups.iter_mut().enumerate() {
        V::add_totals(Group::new(block, shift, ahead, g * GROUP, GROUP).dots::<S, GROUP>(simd, slope), gradient);
    }
    for (j, gradient) in (groups.len() * GROUP..).zip(rest) {
        let [a, b, c, d, e, f, g, h] = Group::new(block, shift, ahead, j, 1).dots::<S, 1>(simd, slope);
        *gradient += (((a + b) + (c + d)) + ((e + f) + (g + h))).total();
    }
}
