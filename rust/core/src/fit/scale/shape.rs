//! The shape of the negative binomial, for fixed coefficients.
//!
//! The search is over the dispersion, 1/shape. The likelihood is smooth in that down to zero, which is the Poisson
//! distribution, and where counts with no overdispersion end.

use super::{Rows, Search};
use crate::Result;
use crate::fit::Solution;
use crate::loss::{FreeScale, by_name};
use crate::query::Request;

/// The secant method ends with a step of this share of the dispersion. The next would be far shorter.
const LAST_STEP: f64 = 1e-4;
/// Its first two points differ by at least this share, so that rounding does not decide their secant.
const FIRST_STEP: f64 = 1e-2;
/// Until the root is bracketed, a step that the secant cannot give multiplies the dispersion by this.
const WIDENING: f64 = 8.0;
/// Enough for widening and bisection alone.
const MOST_STEPS: usize = 60;

pub struct CountShape;

impl Search for CountShape {
    fn first(&self, _: &Rows) -> Result<f64> {
        Ok(1.0)
    }

    fn loss(&self, shape: f64) -> Result<FreeScale> {
        FreeScale::by_name("negative_binomial", &[shape])
    }

    fn own_term(&self, rows: &Rows, shape: f64) -> Result<f64> {
        Ok(rows.without_model(&*by_name("negative_binomial_least", &[shape])?, Request::Value)?.loss.mean())
    }

    /// The slope of the log loss is half of an allowed spread less the observed one. Their ratio is about
    /// (1 + dispersion·μ)/(1 + the true dispersion·μ), and so nearly linear, which suits the secant method.
    fn best(&self, rows: &Rows, solution: &Solution, shape: f64) -> Result<(f64, f64)> {
        let spreads = |at: f64| rows.value_and_curvature(&*by_name("negative_binomial_shape", &[1.0 / at])?, solution);
        let start = 1.0 / shape;
        let (observed, allowed) = spreads(start)?;
        let slope = 0.5 * (allowed - observed);
        // Where every count is zero, nothing is allowed, and nothing is known of the shape.
        if allowed == 0.0 || (start == 0.0 && slope >= 0.0) {
            return Ok((shape, 0.0));
        }
        let mut last = (start, allowed / observed - 1.0);
        let (mut low, mut high) = if slope < 0.0 { (Some(start), None) } else { (None, Some(start)) };
        let first_step = last.1.abs().max(FIRST_STEP).copysign(last.1);
        let mut at = if start > 0.0 { start / (1.0 + first_step) } else { 1.0 };
        for _ in 0..MOST_STEPS {
            let (observed, allowed) = spreads(at)?;
            let surplus = allowed / observed - 1.0;
            if at == 0.0 && surplus >= 0.0 {
                break;
            }
            *(if surplus < 0.0 { &mut low } else { &mut high }) = Some(at);
            let secant = at - surplus * (at - last.0) / (surplus - last.1);
            last = (at, surplus);
            at = match (low, high) {
                _ if (low.unwrap_or(0.0)..=high.unwrap_or(f64::MAX)).contains(&secant) => secant,
                (Some(low), Some(high)) => 0.5 * (low + high),
                (Some(low), None) => WIDENING * low,
                (None, _) => 0.0,
            };
            if (at - last.0).abs() < LAST_STEP * at {
                break;
            }
        }
        Ok((1.0 / at, -0.5 * slope * (at - start)))
    }

    /// A few large counts that the model can fit exactly give the likelihood a second peak there.
    fn rival(&self) -> Option<f64> {
        Some(f64::INFINITY)
    }
}
