//! The running mean of some losses, with the moments that its interval needs.

use serde::{Deserialize, Serialize};

use crate::simd::{Simd, V, dispatch, fold, inlined};

/// A sum that carries its own rounding error.
#[derive(Clone, Copy, Default, Debug, Serialize, Deserialize)]
struct Compensated(f64, f64);

impl Compensated {
    #[inline]
    fn add(&mut self, other: Self) {
        let sum = self.0 + other.0;
        let taken = sum - self.0;
        *self = Self(sum, self.1 + other.1 + ((self.0 - (sum - taken)) + (other.0 - taken)));
    }

    fn get(self) -> f64 {
        if self.0.is_finite() { self.0 + self.1 } else { self.0 }
    }
}

/// The sums of m, m·d, m·d² and m·d³, for masses m and deviations d from `centre`.
#[derive(Clone, Copy, Default, Debug, Serialize, Deserialize)]
struct Powers {
    centre: f64,
    sums: [f64; 4],
}

impl Powers {
    /// `mass` gives a row's mass from its weight. A row of no weight may have an infinite value.
    #[inline(always)]
    fn of<S: Simd>(simd: S, values: &[f64], weights: &[f64], centre: f64, mass: impl Fn(V<S>) -> V<S>) -> Self {
        let sums = fold(
            simd,
            [values, weights],
            inlined!(|[v, w]| {
                let (mass, deviation) = (mass(w), w.gt(0.0).select(v - centre, 0.0));
                let first = mass * deviation;
                [mass, first, first * deviation, first * deviation * deviation]
            }),
        );
        Self { centre, sums }
    }

    /// Adds one value. The first becomes the centre.
    #[inline]
    fn push(&mut self, value: f64, mass: f64) {
        if self.sums[0] == 0.0 {
            self.centre = value;
        }
        let (deviation, mut term) = (value - self.centre, mass);
        for sum in &mut self.sums {
            *sum += term;
            term *= deviation;
        }
    }

    /// The sums about another centre, by the binomial theorem.
    #[inline]
    fn about(&self, centre: f64) -> [f64; 4] {
        let ([mass, first, second, third], step) = (self.sums, self.centre - centre);
        [
            mass,
            first + step * mass,
            second + step * (2.0 * first + step * mass),
            third + step * (3.0 * second + step * (3.0 * first + step * mass)),
        ]
    }

    /// The new centre lies between the two, so that values far from zero do not cancel.
    #[inline]
    fn merge(&mut self, other: &Self) {
        if other.sums[0] == 0.0 {
            return;
        }
        if self.sums[0] == 0.0 {
            *self = *other;
            return;
        }
        let share = other.sums[0] / (self.sums[0] + other.sums[0]);
        let centre = self.centre + share * (other.centre - self.centre);
        let (ours, theirs) = (self.about(centre), other.about(centre));
        *self = Self { centre, sums: std::array::from_fn(|k| ours[k] + theirs[k]) };
    }
}

/// The weighted mean of some values, with what its standard error and skewness need.
#[derive(Clone, Copy, Default, Debug, Serialize, Deserialize)]
pub struct RunningMean {
    /// Rows of positive weight.
    pub count: usize,
    weight: Compensated,
    total: Compensated,
    /// Under the masses of the mean's variance: w², or w for counts.
    variance: Powers,
    /// Under the masses of its third cumulant, w³. Empty for counts and equal weights, where `variance` serves.
    cumulant: Powers,
}

impl RunningMean {
    /// Tallies a block. `weights` may be empty. `spread` is `Some(counts)` if the standard error is wanted.
    #[inline(always)]
    pub fn of<S: Simd>(simd: S, values: &[f64], weights: &[f64], spread: Option<bool>) -> Self {
        let rows = values.len() as f64;
        let [count, weight, total] = if weights.is_empty() {
            [rows, rows, fold(simd, [values], inlined!(|terms| terms))[0]]
        } else {
            // A row of no weight may have an infinite loss.
            fold(
                simd,
                [values, weights],
                inlined!(|[v, w]| { [w.gt(0.0).select(1.0, 0.0), w, w.gt(0.0).select(w * v, 0.0)] }),
            )
        };
        let mean = total / weight;
        let (mut variance, mut cumulant) = Default::default();
        match spread {
            Some(_) if weights.is_empty() => {
                let [second, third] = fold(
                    simd,
                    [values],
                    inlined!(|[v]| {
                        let square = (v - mean) * (v - mean);
                        [square, square * (v - mean)]
                    }),
                );
                variance = Powers { centre: mean, sums: [rows, 0.0, second, third] };
            }
            Some(true) => variance = Powers::of(simd, values, weights, mean, inlined!(|w: V<S>| w)),
            Some(false) => {
                variance = Powers::of(simd, values, weights, mean, inlined!(|w: V<S>| w * w));
                cumulant = Powers::of(simd, values, weights, mean, inlined!(|w: V<S>| w * w * w));
            }
            None => {}
        }
        let (weight, total) = (Compensated(weight, 0.0), Compensated(total, 0.0));
        Self { count: count as usize, weight, total, variance, cumulant }
    }

    /// Tallies values of equal weight, with their spread.
    pub fn of_values(values: &[f64]) -> Self {
        dispatch!(|simd| Self::of(simd, values, &[], Some(false)))
    }

    /// Adds one value of positive weight, with its spread. Values and blocks must not be mixed before a merge.
    #[inline]
    pub fn push(&mut self, value: f64, weight: f64, counts: bool) {
        self.count += 1;
        self.weight.add(Compensated(weight, 0.0));
        self.total.add(Compensated(weight * value, 0.0));
        self.variance.push(value, if counts { weight } else { weight * weight });
        if !counts {
            self.cumulant.push(value, weight * weight * weight);
        }
    }

    /// For `count` values of which only the total weight and the weighted sum are known.
    pub fn of_total(count: usize, weight: f64, total: f64) -> Self {
        Self { count, weight: Compensated(weight, 0.0), total: Compensated(total, 0.0), ..Self::default() }
    }

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.weight.add(other.weight);
        self.total.add(other.total);
        if self.cumulant.sums[0] > 0.0 || other.cumulant.sums[0] > 0.0 {
            self.cumulant = *self.cubed();
            self.cumulant.merge(other.cubed());
        }
        self.variance.merge(&other.variance);
    }

    /// The powers under the masses of the third cumulant.
    fn cubed(&self) -> &Powers {
        if self.cumulant.sums[0] > 0.0 { &self.cumulant } else { &self.variance }
    }

    pub fn weight(&self) -> f64 {
        self.weight.get()
    }

    pub fn mean(&self) -> f64 {
        self.total.get() / self.weight()
    }

    /// The standard error of the mean. It is NaN for one row, and infinite with the mean.
    pub fn stderr(&self, counts: bool) -> f64 {
        let n = if counts { self.weight() } else { self.count as f64 };
        let squares = self.variance.about(self.mean())[2];
        match () {
            () if n <= 1.0 => f64::NAN,
            () if squares.is_finite() => (squares.max(0.0) * n / (n - 1.0)).sqrt() / self.weight(),
            () => f64::INFINITY,
        }
    }

    /// The skewness of the mean: that of the values over √n. It is zero if they are constant or their cubes overflow.
    pub fn skewness(&self) -> f64 {
        let (squares, cubes) = (self.variance.about(self.mean())[2], self.cubed().about(self.mean())[3]);
        let skewness = cubes / squares / squares.sqrt();
        // Only rounding can take it beyond 1.
        if skewness.is_finite() { skewness.clamp(-1.0, 1.0) } else { 0.0 }
    }

    /// Kish's effective sample size (Σw)²/Σw², which for counts and equal weights is n.
    pub fn effective_size(&self) -> f64 {
        self.weight() * (self.weight() / self.variance.sums[0])
    }
}
