//! Weighted means, spreads and ranges of columns.

use super::dense::with_floats;
use super::{Block, Dense, Floats};
use crate::simd::{Float, Simd, V, dispatch, inlined, prefetch};

/// Sums over one column's stored entries in rows of positive weight. They are taken about one of those entries,
/// so a large offset does not cancel.
#[derive(Clone, Copy, Default, Debug, serde::Serialize, serde::Deserialize)]
#[repr(align(64))]
pub struct Moments {
    pub count: usize,
    pub weight: f64,
    pivot: f64,
    first: f64,
    second: f64,
    pub low: f64,
    pub high: f64,
}

impl Moments {
    /// `count` rows of total `weight` that all hold `value`.
    #[inline]
    pub fn of(value: f64, weight: f64, count: usize) -> Self {
        Self { count, weight, pivot: value, first: 0.0, second: 0.0, low: value, high: value }
    }

    #[inline(always)]
    fn add(&mut self, value: f64, weight: f64) {
        if self.count == 0 {
            *self = Self::of(value, weight, usize::from(weight > 0.0));
        } else if weight > 0.0 {
            let step = value - self.pivot;
            self.first += weight * step;
            self.second += step * (weight * step);
            self.count += 1;
            self.weight += weight;
            self.low = if value < self.low { value } else { self.low };
            self.high = if value > self.high { value } else { self.high };
        }
    }

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        if self.count == 0 {
            *self = *other;
        } else if other.count > 0 {
            let step = other.pivot - self.pivot;
            let first = other.first + other.weight * step;
            self.second += other.second + step * (other.first + first);
            self.first += first;
            self.count += other.count;
            self.weight += other.weight;
            self.low = if other.low < self.low { other.low } else { self.low };
            self.high = if other.high > self.high { other.high } else { self.high };
        }
    }

    /// The moments of `count` rows of total `weight`, with this mean and variance, and the range of this sample of them.
    pub fn widened_to(&self, count: usize, weight: f64, mean: f64, variance: f64) -> Self {
        Self { count, weight, pivot: mean, first: 0.0, second: weight * variance, ..*self }
    }

    /// With zeros for the entries that a sparse column does not store. `full` is a column that stores all.
    pub fn with_zeros(mut self, full: &Self) -> Self {
        self.merge(&Self::of(0.0, (full.weight - self.weight).max(0.0), full.count - self.count));
        self
    }

    pub fn mean(&self) -> f64 {
        self.pivot + self.first / self.weight
    }

    pub fn variance(&self) -> f64 {
        let square = self.second / self.weight;
        let variance = square - (self.first / self.weight).powi(2);
        if variance < f64::EPSILON * square { f64::EPSILON * square } else { variance }
    }
}

/// Σw·t, Σw·t², and the least and greatest value in each lane, where t is a value less the pivot.
#[inline(always)]
fn lane_sums<S: Simd>(pivot: V<S>, count: usize, entry: impl Fn(usize) -> (V<S>, V<S>)) -> [V<S>; 4] {
    let [mut first, mut second, mut low, mut high] = [pivot.constant(0.0), pivot.constant(0.0), pivot, pivot];
    for i in 0..count {
        let (x, weight) = entry(i);
        let x = weight.gt(0.0).select(x, pivot);
        (first, second) = (weight.mul_add(x - pivot, first), (weight * (x - pivot)).mul_add(x - pivot, second));
        (low, high) = (low.at_most(x), high.at_least(x));
    }
    [first, second, low, high]
}

#[inline(always)]
fn add_dense<S: Simd, T: Float>(simd: S, block: &Dense, x: &[T], weights: &[f64], out: &mut [Moments]) {
    let (lanes, Dense { rows, columns, stride, .. }) = (V::<S>::LANES, *block);
    let Some(anchor) = weights.iter().position(|weight| *weight > 0.0) else { return };
    let (count, weight) = (weights.iter().filter(|weight| **weight > 0.0).count(), weights.iter().sum());
    if block.by_rows {
        for (group, out) in out.chunks_mut(lanes).enumerate() {
            // The last register overlaps the one before it.
            let at = (group * lanes).min(columns - lanes);
            let load = inlined!(|row| (V::load(simd, &x[block.start(row) + at..]), V::splat(simd, weights[row])));
            let (pivot, sums) = (load(anchor).0, lane_sums(load(anchor).0, rows, load));
            for (lane, out) in (group * lanes - at..).zip(out) {
                let [first, second, low, high] = sums.each_ref().map(|sum| sum.as_slice()[lane]);
                out.merge(&Moments { count, weight, pivot: pivot.as_slice()[lane], first, second, low, high });
            }
        }
        return;
    }
    for (j, out) in out.iter_mut().enumerate() {
        let column = &x[j * stride..][..rows];
        let load = inlined!(|register: usize| {
            let rest = &column[register * lanes..];
            prefetch(rest.as_ptr().wrapping_add(2 * stride));
            let x = if rest.len() < lanes {
                V::from_fn(simd, |lane| rest[lane.min(rest.len() - 1)].into())
            } else {
                V::load(simd, rest)
            };
            (x, V::load(simd, &weights[register * lanes..]))
        });
        let pivot = column[anchor].into();
        let [first, second, low, high] = lane_sums(V::splat(simd, pivot), rows.div_ceil(lanes), load);
        let low = low.as_slice().iter().fold(pivot, |low, x| if *x < low { *x } else { low });
        let high = high.as_slice().iter().fold(pivot, |high, x| if *x > high { *x } else { high });
        out.merge(&Moments { count, weight, pivot, first: first.total(), second: second.total(), low, high });
    }
}

/// Adds the block to the moments of its columns. `weights` may be empty.
pub fn add_moments(block: &Block, weights: &[f64], out: &mut [Moments]) {
    // Zero weights fill the last register.
    let mut padded = if weights.is_empty() { vec![1.0; block.rows()] } else { weights.to_vec() };
    padded.resize(block.rows().next_multiple_of(8), 0.0);
    let (dense, sparse) = out.split_at_mut(block.dense.columns);
    with_floats!(block.dense.values, |x| dispatch!(|simd| add_dense(simd, &block.dense, x, &padded, dense)));
    if let Some(entries) = &block.sparse {
        if entries.first_row.is_some() {
            return entries.each(&[], |i, j, x| sparse[j].add(x, padded[i]));
        }
        // Rows scatter over the columns' moments, which are too many for the cache.
        for (i, weight) in padded[..entries.rows].iter().enumerate() {
            entries.each_in_line((i + 1).min(entries.rows - 1), &[], |j, _| prefetch(sparse.as_ptr().wrapping_add(j)));
            entries.each_in_line(i, &[], |j, x| sparse[j].add(x, *weight));
        }
    }
}
