//! The scale of Student's t, for fixed coefficients.

use super::{Rows, Search};
use crate::Result;
use crate::fit::Solution;
use crate::loss::{FreeScale, by_name};
use crate::query::Request;

/// A round changes the log of the scale by at most this, so that the coefficients follow a scale that collapses.
const LONGEST_MOVE: f64 = 8.0;
/// Newton's method on the log of the scale ends with a step this short. The next would be about its square.
const LAST_STEP: f64 = 1e-4;
/// Enough for bisection alone to get there.
const MOST_STEPS: usize = 30;

pub struct StudentScale {
    pub df: f64,
}

impl Search for StudentScale {
    /// The standard deviation of y, or 1 if that is no use.
    fn first(&self, rows: &Rows) -> Result<f64> {
        let moments = rows.without_model(rows.problem.loss, Request::Moments)?.moments;
        let columns = rows.plain().shape().columns;
        Ok(Some(moments[columns].variance().sqrt()).filter(|sd| sd.is_normal()).unwrap_or(1.0))
    }

    fn loss(&self, scale: f64) -> Result<FreeScale> {
        FreeScale::by_name("student_t", &[self.df, scale])
    }

    fn own_term(&self, _: &Rows, scale: f64) -> Result<f64> {
        Ok(scale.ln())
    }

    /// With u = r²/(r² + df·scale²) for a residual r, the log loss is convex in the log of the scale. Its slope is
    /// 1 − (df + 1)·mean(u), and its curvature is 2(df + 1)·mean(u(1 − u)).
    fn best(&self, rows: &Rows, solution: &Solution, scale: f64) -> Result<(f64, f64)> {
        let (mut low, mut high, mut moved, mut first_slope) = (-LONGEST_MOVE, LONGEST_MOVE, 0.0f64, None);
        for _ in 0..MOST_STEPS {
            let shares = by_name("student_t_share", &[self.df, scale * moved.exp()])?;
            let (mean, spread) = rows.value_and_curvature(&*shares, solution)?;
            let slope = 1.0 - (self.df + 1.0) * mean;
            first_slope.get_or_insert(slope);
            *(if slope > 0.0 { &mut high } else { &mut low }) = moved;
            // The log of mean(u) is nearly linear where the scale is too large.
            let newton = moved + ((self.df + 1.0) * mean).ln() * mean / (2.0 * spread);
            let next = if (low..=high).contains(&newton) { newton } else { 0.5 * (low + high) };
            if (std::mem::replace(&mut moved, next) - next).abs() < LAST_STEP {
                break;
            }
        }
        Ok((scale * moved.exp(), -0.5 * first_slope.unwrap_or(0.0) * moved))
    }
}
