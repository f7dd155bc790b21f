//! Checks, row by row, the dual point that a Newton step gives: α = slope + curvature × the move of the score.

use super::gradient::apply_curvature;
use crate::Result;
use crate::data::Batch;
use crate::loss::{Kind, Loss, limiting_slopes};

/// A change of slope over which the curvature may fall by more than this share is too near the end of its range.
const MOST_SLIP: f64 = 0.5;

#[derive(Clone, Copy)]
pub struct DualCheck<'a> {
    pub step: &'a [f64],
    /// The parameters at which the step's curvatures were measured, if not those of the query.
    pub measured_at: Option<&'a [f64]>,
}

#[derive(Clone, Copy, Default, Debug, serde::Serialize, serde::Deserialize)]
pub struct DualSums {
    /// A bound on Σ w·(L(z) + L*(α) − α·z), the rows' side of the duality gap.
    pub gap: f64,
    /// Σ w·(how far α is from a slope that the row's loss is known to take)²
    pub violation: f64,
    /// Σ w·(α² − L′²)
    pub square_change: f64,
    /// The least curvature of any row, or the least probability of any class.
    pub least_curvature: Option<f64>,
}

impl DualSums {
    pub(super) fn merge(&mut self, later: Self) {
        self.gap += later.gap;
        self.violation += later.violation;
        self.square_change += later.square_change;
        self.least_curvature = self.least_curvature.into_iter().chain(later.least_curvature).reduce(f64::min);
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self {
            gap: factor * self.gap,
            violation: factor * self.violation,
            square_change: factor * self.square_change,
            ..self
        }
    }
}

/// Checks a block with these slopes and curvatures, whose `measured` curvatures are those of the step.
/// `moves` comes as the moves of the scores, and leaves as the changes of slope.
pub fn check(
    loss: &dyn Loss,
    batch: &Batch,
    [slope, curvature, measured]: [&[f64]; 3],
    moves: &mut [f64],
) -> Result<DualSums> {
    let (rows, traits, mut sums) = (batch.y.len(), loss.traits(), DualSums::default());
    apply_curvature(measured, &[], rows, moves);
    let limits = if traits.kind.is_piecewise() { Some(limiting_slopes(loss, batch.y)?) } else { None };
    // With classes, each probability may fall to zero as one exponential does.
    let rate = match traits.kind {
        Kind::Smooth { rate } if moves.len() == rows => rate,
        Kind::Smooth { .. } => 1.0,
        _ => 0.0,
    };
    let mut least_curvature = f64::INFINITY;
    for first in (0..moves.len()).step_by(rows) {
        for i in 0..rows {
            let weight = batch.weight.get(i).copied().unwrap_or(1.0);
            let (slope, curvature, change) = (slope[first + i], curvature[first + i], moves[first + i]);
            if weight > 0.0 {
                least_curvature = least_curvature.min(curvature);
            }
            if weight == 0.0 || change == 0.0 {
                continue;
            }
            let (alpha, per_curvature) = (slope + change, change / curvature);
            let slip = rate.min(traits.link.most_rate((1.0 - MOST_SLIP) * curvature)) * per_curvature.abs();
            if slip.is_nan() || slip > MOST_SLIP {
                sums.violation += weight * change * change;
                continue;
            }
            sums.gap += weight * 0.5 * change * per_curvature / (1.0 - slip);
            sums.square_change += weight * change * (slope + alpha);
            if let Some([low, high]) = &limits {
                sums.violation += weight * (alpha - alpha.clamp(low[i], high[i])).powi(2);
                // A slope of the other sign belongs to the other kink.
                sums.gap += if alpha * slope <= 0.0 { weight * traits.dead_zone * alpha.abs() } else { 0.0 };
            }
        }
    }
    Ok(DualSums { least_curvature: Some(least_curvature), ..sums })
}
