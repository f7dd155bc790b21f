//! Judges a direction row by row: whether any row's loss rises along it, and how far the others' scores move.

use super::FAR_BELOW;
use crate::Result;
use crate::data::Batch;
use crate::loss::{Loss, flat_sides};

/// A move is zero if it is below this share of the sizes of the row's own products. It allows for a direction that
/// was computed from other rows, some of them a few orders of magnitude larger.
const OWN_ROUNDING: f64 = 1e-11;
/// A move towards a flat tail counts only if it is this many times that.
const CLEAR: f64 = 1e3;

#[derive(Clone, Copy, Default, Debug, serde::Serialize, serde::Deserialize)]
pub struct RaySums {
    pub raises_a_loss: bool,
    /// The largest move of a score towards a flat tail of its loss.
    pub reach: f64,
}

impl RaySums {
    pub(super) fn merge(&mut self, later: Self) {
        self.raises_a_loss |= later.raises_a_loss;
        self.reach = self.reach.max(later.reach);
    }

    fn add(&mut self, size: f64, is_towards_flat: bool, magnitude: f64) {
        self.raises_a_loss |= !is_towards_flat && size > OWN_ROUNDING * magnitude;
        if is_towards_flat && size > CLEAR * OWN_ROUNDING * magnitude {
            self.reach = self.reach.max(size);
        }
    }
}

/// `direction` holds `outputs` entries for each column and for the intercept.
pub fn judge(loss: &dyn Loss, batch: &Batch, direction: &[f64], shift: &[f64], outputs: usize) -> Result<RaySums> {
    let (rows, mut sums, scratch) = (batch.y.len(), RaySums::default(), &mut Default::default());
    let sides = if outputs == 1 { flat_sides(loss, batch.y)? } else { Vec::new() };
    let (x, intercepts) = (batch.x.row_wise(scratch), &direction[direction.len() - outputs..]);
    let (mut moves, mut magnitudes) = (vec![0.0; outputs], vec![0.0; outputs]);
    for i in (0..rows).filter(|i| batch.weight.get(*i).is_none_or(|weight| *weight > 0.0)) {
        moves.copy_from_slice(intercepts);
        magnitudes.iter_mut().zip(intercepts).for_each(|(magnitude, step)| *magnitude = step.abs());
        if direction.len() > outputs {
            x.each_in_row(i, shift, |j, x| {
                for (k, step) in direction[j * outputs..][..outputs].iter().enumerate() {
                    moves[k] += x * step;
                    magnitudes[k] += (x * step).abs();
                }
            });
        }
        // No move lifts a score from −∞.
        for k in (0..outputs).filter(|k| batch.offset.get(k * rows + i).is_none_or(|offset| *offset > FAR_BELOW)) {
            if outputs == 1 {
                sums.add(moves[0].abs(), sides[i][usize::from(moves[0] > 0.0)], magnitudes[0]);
            } else {
                let own = batch.y[i] as usize;
                sums.add((moves[k] - moves[own]).abs(), moves[k] < moves[own], magnitudes[k] + magnitudes[own]);
            }
        }
    }
    Ok(sums)
}
