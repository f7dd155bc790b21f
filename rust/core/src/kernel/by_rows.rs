//! X·v and Xᵀ·v for row-major blocks.
//!
//! A row's last register overlaps the one before it, with the repeated lanes zeroed, so no load leaves the row.

use super::dense::{Dense, Shift};
use super::walk::{GROUP, Walk};
use crate::simd::{Float, Simd, V, inlined};

/// Rows shorter than this do not fill the widest register. Sources hand them over by columns.
pub const NARROW: usize = 8;

/// Where a row's last register starts, and a function that zeroes the lanes which the others cover.
#[inline(always)]
fn last_register<S: Simd>(simd: S, columns: usize) -> (usize, impl Fn(V<S>) -> V<S>) {
    assert!(columns >= NARROW);
    let repeated = columns.next_multiple_of(V::<S>::LANES) - columns;
    let fresh = V::from_fn(simd, |lane| lane as f64).ge(repeated as f64);
    (columns - V::<S>::LANES, inlined!(move |register| fresh.select(register, 0.0)))
}

/// Calls `$short::<K>` if rows fill K registers for a small K, and otherwise evaluates `$long`. With K known, the
/// vector stays in registers and a row has no loop, whose set-up would cost as much as the products.
macro_rules! by_length {
    ($block:ident, $short:ident($($argument:expr),*), $long:expr) => {
        match $block.columns.div_ceil(V::<S>::LANES) {
            2 if V::<S>::LANES >= 4 => $short::<S, T, 2>($($argument),*),
            3 if V::<S>::LANES >= 4 => $short::<S, T, 3>($($argument),*),
            4 if V::<S>::LANES >= 4 => $short::<S, T, 4>($($argument),*),
            _ => $long,
        }
    };
}

/// Where each of a row's `K` registers starts.
#[inline(always)]
fn places<S: Simd, const K: usize>(last: usize) -> [usize; K] {
    assert!(last > (K - 2) * V::<S>::LANES);
    std::array::from_fn(|k| if k + 1 == K { last } else { k * V::<S>::LANES })
}

/// The products of the next `R` rows with `coef`, still spread over the lanes. `end` is the last register of `coef`.
#[inline(always)]
fn score_rows<'x, S: Simd, T: Float, const R: usize>(
    simd: S,
    walk: &mut impl Walk<'x, T>,
    shift: impl Shift,
    coef: &[f64],
    (last, end): (usize, V<S>),
) -> [V<S>; R] {
    let (rows, mut sums) = (walk.rows::<R>(), [V::splat(simd, 0.0); R]);
    let mut add = inlined!(|at: usize, coef: V<S>| {
        walk.hint::<S, R>(at);
        let shifted = shift.of_lanes(simd, at);
        for (sum, row) in sums.iter_mut().zip(rows) {
            *sum = shifted(V::load(simd, &row[at..])).mul_add(coef, *sum);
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
fn score_short_rows<'x, S: Simd, T: Float, const K: usize>(
    simd: S,
    walk: &mut impl Walk<'x, T>,
    shift: impl Shift,
    coef: &[f64],
    (last, end): (usize, V<S>),
    z: &mut [[f64; GROUP]],
) {
    let (places, mut factors) = (places::<S, K>(last), [end; K]);
    for k in 0..K - 1 {
        factors[k] = V::load(simd, &coef[places[k]..]);
    }
    for z in z {
        let (rows, mut sums) = (walk.rows::<GROUP>(), [V::splat(simd, 0.0); GROUP]);
        places.iter().for_each(|at| walk.hint::<S, GROUP>(*at));
        for (sum, row) in sums.iter_mut().zip(rows) {
            for (at, factor) in places.into_iter().zip(factors) {
                *sum = shift.of_lanes(simd, at)(V::load(simd, &row[at..])).mul_add(factor, *sum);
            }
        }
        V::add_totals(sums, z);
    }
}

#[inline(always)]
pub(super) fn add_scores<'x, S: Simd, T: Float>(
    simd: S,
    block: &Dense,
    shift: impl Shift,
    mut walk: impl Walk<'x, T>,
    coef: &[f64],
    z: &mut [f64],
) {
    let (last, fresh) = last_register(simd, block.columns);
    let (coef, walk) = (&coef[..block.columns], &mut walk);
    let end = (last, fresh(V::load(simd, &coef[last..])));
    let (groups, rest) = z.as_chunks_mut::<GROUP>();
    by_length!(block, score_short_rows(simd, walk, shift, coef, end, groups), {
        for z in groups {
            V::add_totals(score_rows(simd, walk, shift, coef, end), z);
        }
    });
    for z in rest {
        *z += score_rows::<S, T, 1>(simd, walk, shift, coef, end)[0].total();
    }
}

/// Adds the next `R` rows to the gradient, except for their last register, which it returns.
#[inline(always)]
fn spread_rows<'x, S: Simd, T: Float, const R: usize>(
    simd: S,
    walk: &mut impl Walk<'x, T>,
    shift: impl Shift,
    slope: &[f64; R],
    (last, gradient): (usize, &mut [f64]),
) -> V<S> {
    let (rows, mut slopes) = (walk.rows::<R>(), [V::splat(simd, 0.0); R]);
    for r in 0..R {
        slopes[r] = V::splat(simd, slope[r]);
    }
    let mut combine = inlined!(|at: usize, first: V<S>| {
        walk.hint::<S, R>(at);
        let (shifted, mut chains) = (shift.of_lanes(simd, at), [first, V::splat(simd, -0.0)]);
        for r in 0..R {
            chains[r % 2] = shifted(V::load(simd, &rows[r][at..])).mul_add(slopes[r], chains[r % 2]);
        }
        chains[0] + chains[1]
    });
    let mut at = 0;
    while at < last {
        combine(at, V::load(simd, &gradient[at..])).store(&mut gradient[at..]);
        at += V::<S>::LANES;
    }
    combine(last, V::splat(simd, -0.0))
}

#[inline(always)]
fn spread_short_rows<'x, S: Simd, T: Float, const K: usize>(
    simd: S,
    walk: &mut impl Walk<'x, T>,
    shift: impl Shift,
    slope: &[[f64; GROUP]],
    (last, gradient): (usize, &mut [f64]),
) -> V<S> {
    let (places, mut sums) = (places::<S, K>(last), [[V::splat(simd, 0.0); K]; 2]);
    for slope in slope {
        let rows = walk.rows::<GROUP>();
        places.iter().for_each(|at| walk.hint::<S, GROUP>(*at));
        for r in 0..GROUP {
            for (at, sum) in places.into_iter().zip(&mut sums[r % 2]) {
                *sum = shift.of_lanes(simd, at)(V::load(simd, &rows[r][at..])).mul_add(slope[r], *sum);
            }
        }
    }
    for (k, at) in places.into_iter().enumerate().take(K - 1) {
        (sums[0][k] + sums[1][k] + V::load(simd, &gradient[at..])).store(&mut gradient[at..]);
    }
    sums[0][K - 1] + sums[1][K - 1]
}

#[inline(always)]
pub(super) fn add_transposed<'x, S: Simd, T: Float>(
    simd: S,
    block: &Dense,
    shift: impl Shift,
    mut walk: impl Walk<'x, T>,
    slope: &[f64],
    gradient: &mut [f64],
) {
    let (last, fresh) = last_register(simd, block.columns);
    let (gradient, walk) = (&mut gradient[..block.columns], &mut walk);
    let (groups, rest) = slope.as_chunks::<GROUP>();
    let mut end = by_length!(block, spread_short_rows(simd, walk, shift, groups, (last, gradient)), {
        let mut end = V::splat(simd, 0.0);
        for slope in groups {
            end = end + spread_rows(simd, walk, shift, slope, (last, gradient));
        }
        end
    });
    for slope in rest {
        end = end + spread_rows(simd, walk, shift, &[*slope], (last, gradient));
    }
    (fresh(end) + V::load(simd, &gradient[last..])).store(&mut gradient[last..]);
}
