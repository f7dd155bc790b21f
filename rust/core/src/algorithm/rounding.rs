//! How finely the objective can be known in f64.

use super::Survey;
use super::objective::{Objective, Point};
use crate::loss::{Kind, Link};

impl Objective<'_> {
    /// The rounding error of a typical score.
    fn score_noise(&self, point: &Point) -> f64 {
        let Survey { offset, square, .. } = self.survey;
        let terms = point.params.iter().enumerate().map(|(i, w)| w * w * square[i / self.outputs]);
        let unit = f64::from(self.loss.traits().link != Link::Identity);
        2.0 * f64::EPSILON * (terms.sum::<f64>() + unit + offset.mean().powi(2) + offset.variance()).sqrt()
    }

    /// A gap that is as good as none: within the last digits of the value, or caused by rounding the parameters.
    pub fn rounding(&self, point: &Point) -> f64 {
        let noise = self.score_noise(point);
        if self.kind() == Kind::Kinked && self.smoothing.width == 0.0 {
            return 4.0 * f64::EPSILON * point.value + noise;
        }
        // A far outlier swells the value of a robust loss, but not its slopes, which still lead to the minimiser.
        let typical = if self.is_piecewise() { 1e3 * point.slope_squares / point.curvature } else { f64::INFINITY };
        4.0 * f64::EPSILON * point.value.abs().min(typical) + point.curvature * noise * noise
    }

    /// The share of the value that may hide in slopes which count as balanced. It is within the default tolerance.
    pub fn balance(&self) -> f64 {
        if self.kind() == Kind::Kinked { 1e-9 } else { 1e-10 }
    }

    /// Whether `next` is lower than `point` by more than the value's last digits.
    pub fn gained(&self, point: &Point, next: &Point) -> bool {
        next.value < point.value - self.rounding(point).max(4.0 * f64::EPSILON * point.value.abs())
    }

    /// The rounding error of the objective's value.
    pub fn noise(&self, point: &Point) -> f64 {
        let noise = self.score_noise(point);
        4.0 * f64::EPSILON * point.value.abs() + (point.curvature * noise + point.slope_squares.sqrt()) * noise
    }
}
