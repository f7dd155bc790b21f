//! How finely the objective can be known in f64.
//!
//! These figures come from the column statistics and cost no pass. A far value that has no bearing on the fit
//! inflates them, so their measured forms check them wherever they would decide a status.

use super::{Objective, Point};
use crate::Result;
use crate::loss::{Form, Kind, Link};
use crate::query::Weighting;

/// The relative rounding of a value: a few units in its last place.
pub const VALUE_ROUNDING: f64 = 4.0 * f64::EPSILON;

impl Objective<'_> {
    /// The most that a step in these leading parameters can move a score.
    pub fn largest_move(&self, step: &[f64]) -> f64 {
        step.iter().enumerate().map(|(i, step)| step.abs() * self.statistics.extent[self.layout.column_of(i)]).sum()
    }

    /// The rounding error of a typical score, given the mean square of each column.
    fn score_noise(&self, params: &[f64], mean_square: impl Fn(usize) -> f64) -> f64 {
        let offset = &self.statistics.offset;
        let of_column = |(j, own): (usize, &[f64])| own.iter().map(|w| w * w).sum::<f64>() * mean_square(j);
        let products: f64 = params.chunks_exact(self.layout.outputs).enumerate().map(of_column).sum();
        // A logarithm or an exponential rounds its argument by about ε, however small that is.
        let link = f64::from(self.loss.traits().link != Link::Identity);
        2.0 * f64::EPSILON * (products + link + offset.mean().powi(2) + offset.variance()).sqrt()
    }

    fn typical_score_noise(&self, params: &[f64]) -> f64 {
        self.score_noise(params, |j| self.statistics.square[j])
    }

    fn has_sharp_kinks(&self) -> bool {
        self.kind() == Kind::Kinked && self.form == Form::default()
    }

    /// What it costs to miss the best scores by this much: first order at a kink, and otherwise second.
    fn cost_of(&self, point: &Point, score_noise: f64) -> f64 {
        if self.has_sharp_kinks() { score_noise } else { point.curvature * score_noise * score_noise }
    }

    /// How far above the minimum the rounding of the parameters may leave the objective.
    pub fn parameter_rounding(&self, point: &Point) -> f64 {
        self.cost_of(point, self.typical_score_noise(&point.params))
    }

    /// The rounding error of a typical score, from a pass that weighs each row by a term of its loss.
    fn measured_score_noise(&self, point: &Point, weighting: Weighting) -> Result<f64> {
        let squares = self.weighted_squares(&point.params, weighting)?;
        let total = squares[self.layout.intercepts().start].max(f64::MIN_POSITIVE);
        Ok(self.score_noise(&point.params, |j| squares[self.layout.parameters_of(j).start] / total))
    }

    /// As `parameter_rounding`, from the rows that bear on it.
    pub fn measured_parameter_rounding(&self, point: &Point) -> Result<f64> {
        let weighting = if self.has_sharp_kinks() { Weighting::Slope } else { Weighting::Curvature };
        Ok(self.cost_of(point, self.measured_score_noise(point, weighting)?))
    }

    fn noise_of_value(&self, point: &Point, score_noise: f64) -> f64 {
        VALUE_ROUNDING * point.value.abs() + point.slope_squares.sqrt() * score_noise + self.cost_of(point, score_noise)
    }

    /// As `value_noise`, from the rows that bear on it.
    pub fn measured_value_noise(&self, point: &Point) -> Result<f64> {
        Ok(self.noise_of_value(point, self.measured_score_noise(point, Weighting::Slope)?))
    }

    /// The rounding error of the objective's value.
    pub fn value_noise(&self, point: &Point) -> f64 {
        self.noise_of_value(point, self.typical_score_noise(&point.params))
    }

    /// The rounding error of one entry of the gradient.
    pub fn slope_noise(&self, point: &Point, parameter: usize) -> f64 {
        self.statistics.precision * (self.mean_square(parameter) * point.slope_squares).sqrt()
    }
}
