//! The location, spread and rounding of each column, which make the algorithms free of units.

use super::Problem;
use super::objective::Meter;
use crate::kernel::Moments;
use crate::risk::{Request, Want};
use crate::{Error, Result, Watch};

/// A sample of this many rows places dense columns well enough to centre them.
const SAMPLE_ROWS: usize = 4096;

#[derive(Clone, Default)]
pub struct Survey {
    pub intercept: bool,
    /// Subtracted inside the kernels. Empty when the columns are near enough to centred.
    pub shift: Vec<f64>,
    /// Each column's mean less its shift. Empty without an intercept.
    pub lift: Vec<f64>,
    /// The rest have an entry for each column, and a last for the intercept.
    pub variance: Vec<f64>,
    /// The mean square, after the shift.
    pub square: Vec<f64>,
    /// The largest magnitude, after the shift.
    pub extent: Vec<f64>,
    /// The size of the rounding errors that the column may carry.
    pub noise: Vec<f64>,
    /// Whether the column is zero or, beside an intercept, constant, up to that noise.
    pub idle: Vec<bool>,
    pub y: Moments,
    pub offset: Moments,
    /// The risk of a perfect fit.
    pub floor: f64,
    /// Whether every row was seen.
    pub exact: bool,
}

impl Survey {
    pub(super) fn take(problem: &Problem, exact: bool, meter: &Meter, watch: &Watch) -> Result<Self> {
        let Problem { oracle, loss, outputs, intercept, .. } = *problem;
        let (shape, params) = (oracle.shape(), vec![0.0; problem.penalty.l1.len()]);
        let may_sample = !exact && shape.picks && shape.dense_columns == shape.columns && oracle.source().is_some();
        let stride = if may_sample && shape.rows > 8 * SAMPLE_ROWS { shape.rows / SAMPLE_ROWS } else { 1 };
        let sums = oracle.run(loss, &Request { stride, ..Request::new(Want::Survey, &params, outputs) }, watch)?;
        meter.add(stride);
        let (weight, count) = (sums.moments[shape.columns].weight, sums.moments[shape.columns].count);
        let mut survey = Self { intercept, floor: sums.floor / weight, exact: stride == 1, ..Self::default() };
        (survey.y, survey.offset) = (sums.moments[shape.columns], sums.moments[shape.columns + 1]);
        // Rounding in our own arithmetic, which grows with the number of columns.
        let working = f64::EPSILON * (16.0 + 4.0 * (shape.columns.min(shape.rows) as f64).sqrt());
        let mut off_centre = 0.0;
        for (j, column) in sums.moments.into_iter().take(shape.columns).enumerate() {
            let (full, column) = (column.count == count, column.with_zeros(&survey.y));
            let (mean, variance) = (column.mean(), column.variance());
            if count > 0 && !(variance < 1e290 && mean.abs() < 1e145) || variance < 1e-290 && column.low != column.high
            {
                return Self::refuse(problem, j, stride, meter, watch);
            }
            let shifts = intercept && (j < shape.dense_columns || full && mean * mean > 100.0 * variance);
            let shift = if shifts { mean } else { 0.0 };
            off_centre += if shift == 0.0 { 0.0 } else { shift * shift / variance };
            survey.shift.push(shift);
            survey.lift.push(mean);
            survey.variance.push(variance);
            survey.extent.push((column.high - mean).max(mean - column.low));
        }
        if off_centre < 0.25 {
            survey.shift.clear();
        }
        for j in 0..shape.columns {
            let (mean, variance) = (survey.lift[j], survey.variance[j]);
            let lift = mean - survey.shift.get(j).unwrap_or(&0.0);
            let square = variance + lift * lift;
            let epsilon = oracle.source().map_or(shape.epsilon, |source| source.epsilon(j));
            let noise = 2.0 * epsilon * (variance + mean * mean).sqrt() + working * square.sqrt();
            survey.idle.push(if intercept { variance.sqrt() <= noise } else { square == 0.0 });
            (survey.lift[j], survey.extent[j]) = (lift, survey.extent[j] + lift.abs());
            survey.square.push(square);
            survey.noise.push(noise);
        }
        // A sample may miss a rare column, a rare class, or every row that has weight.
        if stride > 1 && (count < SAMPLE_ROWS / 16 || survey.idle.contains(&true) || survey.y.variance() < 1e-290) {
            return Self::take(problem, true, meter, watch);
        }
        let vanishes = survey.y.variance() < 1e-290 && survey.y.low != survey.y.high && stride == 1;
        if vanishes
            || !(survey.y.variance() < 1e290 && survey.y.mean().abs() < 1e145 && survey.offset.variance() < 1e290)
        {
            return Err(Error::Input(
                "y or the offset is too large or too small to square (beyond 1e±145): rescale it".into(),
            ));
        }
        if !intercept {
            survey.lift.clear();
        }
        [&mut survey.variance, &mut survey.square, &mut survey.extent].into_iter().for_each(|values| values.push(1.0));
        survey.noise.push(2.0 * shape.epsilon + working);
        survey.idle.push(!intercept);
        Ok(survey)
    }

    /// Explains a column whose squares cannot be formed.
    fn refuse(problem: &Problem, column: usize, stride: usize, meter: &Meter, watch: &Watch) -> Result<Self> {
        if stride > 1 {
            return Self::take(problem, true, meter, watch);
        }
        let params = vec![0.0; problem.penalty.l1.len()];
        problem.oracle.run(problem.loss, &Request::new(Want::Value, &params, problem.outputs), watch)?;
        Err(Error::Input(format!(
            "column {column} of X is too large or too small to square (beyond 1e±145): rescale it"
        )))
    }

    /// The standard deviation, or 1 for a constant column.
    pub fn spread(&self, column: usize) -> f64 {
        let spread = self.variance[column].sqrt();
        if spread > self.noise[column] { spread } else { 1.0 }
    }

    /// The survey of the intercept alone.
    pub(super) fn without_columns(&self) -> Self {
        let last = |values: &[f64]| values[values.len() - 1..].to_vec();
        let (variance, square, extent, noise) = (vec![1.0], vec![1.0], vec![1.0], last(&self.noise));
        Self { shift: vec![], lift: vec![], variance, square, extent, noise, idle: vec![!self.intercept], ..*self }
    }
}
