//! Partial sums: all that crosses a thread or a machine.

use faer::Mat;

use crate::kernel::{Moments, add_to_triangle};
use crate::loss::Signs;
use crate::simd::{Simd, axpy, fold, inlined};

/// A sum that carries its own rounding error.
#[derive(Clone, Copy, Default, Debug, serde::Serialize, serde::Deserialize)]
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

/// The weighted mean of some values, with what its standard error needs.
#[derive(Clone, Copy, Default, Debug, serde::Serialize, serde::Deserialize)]
pub struct Tally {
    /// Rows of positive weight.
    pub count: usize,
    weight: Compensated,
    total: Compensated,
    /// Total, mean and sum of squared deviations under the weights of the variance: w², or w for counts.
    spread: [f64; 3],
}

impl Tally {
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
        let spread = match spread {
            Some(_) if weights.is_empty() => {
                [rows, mean, fold(simd, [values], inlined!(|[v]| [(v - mean) * (v - mean)]))[0]]
            }
            Some(counts) => {
                let [mass, first, second] = fold(
                    simd,
                    [values, weights],
                    inlined!(|[v, w]| {
                        let (mass, deviation) = (if counts { w } else { w * w }, w.gt(0.0).select(v - mean, 0.0));
                        [mass, mass * deviation, mass * deviation * deviation]
                    }),
                );
                if mass > 0.0 { [mass, mean + first / mass, second - first * (first / mass)] } else { [0.0; 3] }
            }
            None => [0.0; 3],
        };
        Self { count: count as usize, weight: Compensated(weight, 0.0), total: Compensated(total, 0.0), spread }
    }

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.weight.add(other.weight);
        self.total.add(other.total);
        let ([mass, mean, squares], [more, other_mean, other_squares]) = (self.spread, other.spread);
        if more > 0.0 {
            let (step, share) = (other_mean - mean, more / (mass + more));
            self.spread = [mass + more, mean + share * step, squares + other_squares + mass * share * step * step];
        }
    }

    pub fn weight(&self) -> f64 {
        self.weight.get()
    }

    pub fn mean(&self) -> f64 {
        self.total.get() / self.weight()
    }

    /// The standard error of the mean. It is NaN for one row, and infinite with the mean.
    pub fn stderr(&self, counts: bool) -> f64 {
        let (n, [mass, mean, squares]) = (if counts { self.weight() } else { self.count as f64 }, self.spread);
        let squares = squares.max(0.0) + mass * (mean - self.mean()).powi(2);
        match () {
            () if n <= 1.0 => f64::NAN,
            () if self.spread[2].is_finite() => (squares * n / (n - 1.0)).sqrt() / self.weight(),
            () => f64::INFINITY,
        }
    }
}

/// The answer to a request. What it did not ask for is zero or empty.
#[derive(Clone, Default, Debug, serde::Serialize, serde::Deserialize)]
pub struct Sums {
    pub loss: Tally,
    /// Σ w·L′², over all outputs.
    pub slope_squares: f64,
    /// Σ w·L″, averaged over the outputs.
    pub curvature: f64,
    pub vector: Vec<f64>,
    #[serde(with = "crate::data::portable")]
    pub matrix: Option<Mat<f64>>,
    /// Whether `matrix` is a triangular factor, and not a sum.
    pub is_triangle: bool,
    pub moments: Vec<Moments>,
    /// Σ w·(the least loss that any score could have in the row). Part of a survey.
    pub floor: f64,
    /// The largest move of any score. With several outputs it is from the middle of the row's moves.
    pub reach: f64,
    /// The largest move in a direction in which its row's loss ends up rising.
    pub adverse: f64,
    /// The first row whose inputs are finite but whose score is not. The other sums then mean nothing.
    pub overflow: Option<usize>,
    pub signs: Signs,
}

impl Sums {
    /// Adds the sums of later rows.
    pub fn merge(&mut self, later: Self) {
        self.loss.merge(&later.loss);
        self.slope_squares += later.slope_squares;
        self.curvature += later.curvature;
        self.floor += later.floor;
        self.reach = self.reach.max(later.reach);
        self.adverse = self.adverse.max(later.adverse);
        self.overflow = self.overflow.or(later.overflow);
        self.signs.merge(later.signs);
        if self.vector.is_empty() {
            self.vector = later.vector;
        } else {
            axpy(1.0, &later.vector, &mut self.vector);
        }
        if self.moments.is_empty() {
            self.moments = later.moments;
        } else {
            self.moments.iter_mut().zip(&later.moments).for_each(|(own, later)| own.merge(later));
        }
        self.is_triangle |= later.is_triangle;
        match (&mut self.matrix, later.matrix) {
            (Some(own), Some(later)) if self.is_triangle => add_to_triangle(own, later),
            (Some(own), Some(later)) => *own += later,
            (own, later) => *own = own.take().or(later),
        }
    }
}
