//! The location, spread and rounding of each column, which make the solvers free of units.

use super::Meter;
use crate::kernel::Moments;
use crate::loss::{Link, Loss, score_of_log_odds};
use crate::model::Layout;
use crate::query::{Dataset, Partial, Query, Request};
use crate::{Error, Result, Watch};

/// A sample of this many rows places dense columns well enough to centre them.
const SAMPLE_ROWS: usize = 4096;
/// A sample with fewer rows of positive weight is not trusted.
const LEAST_SAMPLE_ROWS: usize = SAMPLE_ROWS / 16;
/// Values beyond this size, or with a spread below its inverse, cannot be squared and summed.
const LARGEST_SIZE: f64 = 1e145;
/// A mean below this many standard deviations harms no conditioning. It may also come from one far value, and
/// subtracting it would then round away the digits of all the other rows.
const HARMLESS_MEAN: f64 = 0.5;
/// A column that is stored as sparse is shifted only if it has every entry, and a mean of this many standard deviations.
const HARMFUL_SPARSE_MEAN: f64 = 10.0;

/// What a solver needs of the statistics.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    /// Whether they must come from all rows.
    pub exact: bool,
    /// Whether the kernels must centre every dense column, however small its mean.
    pub centred: bool,
}

#[derive(Clone, Default)]
pub struct ColumnStatistics {
    pub intercept: bool,
    /// Subtracted inside the kernels. Empty when the columns are near enough to centred.
    pub shift: Vec<f64>,
    /// Each column's mean less its shift. Empty without an intercept.
    pub shifted_mean: Vec<f64>,
    /// This and the next four have an entry for each column, and a last for the intercept.
    pub variance: Vec<f64>,
    /// The mean square, after the shift.
    pub square: Vec<f64>,
    /// The largest magnitude, after the shift.
    pub extent: Vec<f64>,
    /// The size of the rounding errors that the column may carry, from its storage and from our arithmetic.
    pub noise: Vec<f64>,
    /// Whether the column is zero or, beside an intercept, constant, up to that noise.
    pub is_void: Vec<bool>,
    /// The relative rounding of our sums over a row or a column.
    pub precision: f64,
    pub y: Moments,
    pub offset: Moments,
    /// The risk of a perfect fit.
    pub least_risk: f64,
    /// Whether the columns are a polynomial's terms.
    pub are_powers: bool,
    /// Whether every row was seen.
    pub is_exact: bool,
    /// Of a model that is not linear: a start, about the shift, that suits these rows.
    pub start: Vec<f64>,
}

fn can_be_squared(values: &Moments) -> bool {
    let is_too_small = values.variance() < LARGEST_SIZE.powi(-2) && values.low != values.high;
    values.variance() < LARGEST_SIZE.powi(2) && values.mean().abs() < LARGEST_SIZE && !is_too_small
}

impl ColumnStatistics {
    pub fn measure(
        (dataset, loss, layout): (&dyn Dataset, &dyn Loss, Layout),
        intercept: bool,
        needs: Needs,
        meter: &Meter,
        watch: &Watch,
    ) -> Result<Self> {
        let (shape, zeros) = (dataset.shape(), vec![0.0; layout.size()]);
        let ask = |request: Request, stride: usize| {
            meter.charge(1.0 / stride as f64, 0.0)?;
            dataset.answer(loss, &Query { stride, ..Query::new(request, &zeros, layout.outputs) }, watch)
        };
        let is_dense = shape.dense_columns == shape.columns;
        if !needs.exact && is_dense && dataset.can_sample() && shape.rows > 8 * SAMPLE_ROWS {
            let sample = ask(Request::Moments, shape.rows / SAMPLE_ROWS)?;
            // A sample may miss a rare column, a rare class, or every row that has weight.
            if let Ok(statistics) = Self::of(dataset, sample, intercept, needs)
                && statistics.y.count >= LEAST_SAMPLE_ROWS
                && statistics.y.low < statistics.y.high
                && !statistics.is_void[..layout.columns].contains(&true)
            {
                return Ok(Self { is_exact: false, ..statistics });
            }
        }
        Self::of(dataset, ask(Request::Moments, 1)?, intercept, needs).or_else(|error| {
            // The cause may be a NaN or an infinity, which a pass over the scores names with its row.
            ask(Request::Value, 1)?;
            Err(error)
        })
    }

    fn of(dataset: &dyn Dataset, sums: Partial, intercept: bool, needs: Needs) -> Result<Self> {
        let shape = dataset.shape();
        let (y, offset) = (sums.moments[shape.columns], sums.moments[shape.columns + 1]);
        // Rounding errors in a sum grow with the square root of its length.
        let precision = f64::EPSILON * (16.0 + 4.0 * (shape.columns.min(shape.rows) as f64).sqrt());
        let least_risk = sums.least_loss / y.weight;
        let mut all = Self { intercept, precision, y, offset, least_risk, is_exact: true, ..Self::default() };
        all.are_powers = shape.are_powers;

        for (j, stored) in sums.moments[..shape.columns].iter().enumerate() {
            let column = stored.with_zeros(&y);
            if !can_be_squared(&column) {
                return Err(Error::Column(j, "is too large or too small to square (beyond 1e±145): rescale it"));
            }
            let (mean, variance) = (column.mean(), column.variance());
            let is_shifted = match j < shape.dense_columns {
                true => needs.centred || mean.abs() > HARMLESS_MEAN * variance.sqrt(),
                false => stored.count == y.count && mean.abs() > HARMFUL_SPARSE_MEAN * variance.sqrt(),
            };
            let shift = if intercept && is_shifted { mean } else { 0.0 };
            let square = variance + (mean - shift).powi(2);
            let noise = 2.0 * dataset.epsilon(j) * (variance + mean * mean).sqrt() + precision * square.sqrt();
            all.shift.push(shift);
            all.shifted_mean.push(mean - shift);
            all.variance.push(variance);
            all.square.push(square);
            all.extent.push((column.high - shift).max(shift - column.low));
            all.noise.push(noise);
            all.is_void.push(if intercept { variance.sqrt() <= noise } else { square == 0.0 });
        }
        if !can_be_squared(&y) || offset.variance() >= LARGEST_SIZE.powi(2) {
            let message = "y or the offset is too large or too small to square (beyond 1e±145): rescale it";
            return Err(Error::Input(message.into()));
        }
        // The kernels are faster with no shift at all.
        let off_centre = all.shift.iter().zip(&all.variance).filter(|(shift, _)| **shift != 0.0);
        if off_centre.map(|(shift, variance)| shift * shift / variance).sum::<f64>() < HARMLESS_MEAN.powi(2) {
            all.drop_shift();
        }
        if !intercept {
            all.shifted_mean.clear();
        }
        all.push_intercept(2.0 * shape.epsilon + precision);
        Ok(all)
    }

    fn drop_shift(&mut self) {
        for (j, shift) in std::mem::take(&mut self.shift).into_iter().enumerate() {
            self.shifted_mean[j] += shift;
            self.square[j] = self.variance[j] + self.shifted_mean[j].powi(2);
            self.extent[j] += shift.abs();
        }
    }

    fn push_intercept(&mut self, noise: f64) {
        [&mut self.variance, &mut self.square, &mut self.extent].into_iter().for_each(|values| values.push(1.0));
        self.noise.push(noise);
        self.is_void.push(!self.intercept);
    }

    /// The statistics of the same rows with other, unshifted columns: the mean square, extent and noise of each.
    pub fn with_columns(&self, [square, extent, noise]: [Vec<f64>; 3]) -> Self {
        let (shift, shifted_mean) = (Vec::new(), Vec::new());
        let (variance, is_void) = (square.clone(), vec![false; square.len()]);
        let mut other =
            Self { shift, shifted_mean, variance, square, extent, noise, is_void, start: Vec::new(), ..*self };
        other.push_intercept(self.noise[self.noise.len() - 1]);
        other
    }

    /// Those of some ascending columns, which end with the intercept's.
    pub fn restricted(&self, columns: &[usize]) -> Self {
        let pick = |values: &[f64]| columns.iter().filter_map(|j| values.get(*j).copied()).collect();
        let [shift, shifted_mean, variance, square, extent, noise] =
            [&self.shift, &self.shifted_mean, &self.variance, &self.square, &self.extent, &self.noise]
                .map(|all| pick(all));
        let is_void = columns.iter().map(|j| self.is_void[*j]).collect();
        Self { shift, shifted_mean, variance, square, extent, noise, is_void, start: Vec::new(), ..*self }
    }

    /// An intercept near the best for a model with nothing else, or zero if there is none.
    pub(super) fn first_intercept(&self, link: Link) -> f64 {
        let mean = self.y.mean();
        let positives = if self.y.low < 0.0 { 0.5 * (mean + 1.0) } else { mean };
        let log_odds = (positives / (1.0 - positives)).ln();
        let score = match link {
            Link::Identity => mean,
            Link::Log => mean.ln(),
            Link::Logit => log_odds,
            Link::Probit | Link::Cloglog => score_of_log_odds(link, log_odds).unwrap_or(f64::NAN),
            Link::Margin => f64::NAN,
        };
        if self.intercept && score.is_finite() { score - self.offset.mean() } else { 0.0 }
    }

    /// The standard deviation, or 1 for a constant column.
    pub fn deviation(&self, column: usize) -> f64 {
        let deviation = self.variance[column].sqrt();
        if deviation > self.noise[column] { deviation } else { 1.0 }
    }
}
