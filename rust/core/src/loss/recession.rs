//! What a loss does as its scores go to infinity along a direction.

use super::{Domain, Kind, Loss, Smoothing, Terms, Traits, limiting_slopes};
use crate::Result;

/// A move must exceed this to count as one towards a flat tail. It is far above what a projection leaves.
const LEAST_MOVE: f64 = 1e-6;

/// For each row of a loss with one score, whether the loss never rises on the way down, and on the way up.
pub fn flat_sides(loss: &dyn Loss, y: &[f64]) -> Result<Vec<[bool; 2]>> {
    let [below, above] = limiting_slopes(loss, y)?;
    Ok(below.into_iter().zip(above).map(|(below, above)| [below >= 0.0, above <= 0.0]).collect())
}

/// The square of each move that does not lead towards a flat tail of the base loss. Its scores are the moves along a
/// direction, so it is zero exactly on the directions that raise no row's loss.
pub struct Recession<'a>(pub &'a dyn Loss);

impl Loss for Recession<'_> {
    fn traits(&self) -> Traits {
        Traits { kind: Kind::PiecewiseQuadratic, ..self.0.traits() }
    }

    fn evaluate(&self, y: &[f64], moves: &[f64], _: Smoothing, out: Terms) -> Result<()> {
        let rows = y.len();
        let (mut value, mut slope, mut curvature) = (vec![0.0; rows], vec![0.0; moves.len()], vec![0.0; moves.len()]);
        if self.0.traits().targets == Domain::Class {
            // A class is held unless it falls behind the row's own. The held ones must move alike.
            for (i, class) in y.iter().enumerate() {
                let own = moves.get(*class as usize * rows + i).copied().unwrap_or(0.0);
                let held = || (i..moves.len()).step_by(rows).filter(|at| moves[*at] >= own - LEAST_MOVE);
                let share = 1.0 / held().count() as f64;
                let mean = share * held().map(|at| moves[at]).sum::<f64>();
                for at in held() {
                    (slope[at], curvature[at]) = (share * (moves[at] - mean), share);
                    value[i] += 0.5 * slope[at] * (moves[at] - mean);
                }
            }
        } else {
            for (i, sides) in flat_sides(self.0, y)?.into_iter().enumerate() {
                if moves[i].abs() <= LEAST_MOVE || !sides[usize::from(moves[i] > 0.0)] {
                    (value[i], slope[i], curvature[i]) = (0.5 * moves[i] * moves[i], moves[i], 1.0);
                }
            }
        }
        for (wanted, term) in [(out.value, value), (out.slope, slope), (out.curvature, curvature)] {
            wanted.copy_from_slice(&term[..wanted.len()]);
        }
        Ok(())
    }

    fn is_foreign(&self) -> bool {
        self.0.is_foreign()
    }
}
