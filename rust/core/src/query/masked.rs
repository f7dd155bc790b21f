//! Values that cannot matter: y and the offset in a row of no weight, and an offset of −∞ where the loss stays finite.
//!
//! Only a block that fails the checks comes here. It is read again with harmless values in their place.

use crate::Result;
use crate::data::Batch;
use crate::loss::{Domain, FAR, Loss, Smoothing, Terms};

/// Stands for an offset of −∞. Its exponential is zero, its product with zero is not NaN, and its square is finite.
pub const FAR_BELOW: f64 = -FAR;

/// The targets and offsets of a block, with those that cannot matter replaced.
pub struct Masked {
    y: Vec<f64>,
    offset: Vec<f64>,
    /// The rows of positive weight that have an offset of −∞.
    pub saturated: Vec<usize>,
}

impl Masked {
    /// Bad values that do matter stay, for the checks to name.
    pub fn of(loss: &dyn Loss, batch: &Batch, outputs: usize) -> Result<Self> {
        let (traits, rows) = (loss.traits(), batch.x.rows());
        let mut masked = Self { y: batch.y.to_vec(), offset: batch.offset.to_vec(), saturated: Vec::new() };
        for i in (0..batch.weight.len()).filter(|i| batch.weight[*i] == 0.0) {
            // Every loss takes a target of 1, and scores of 1/K.
            if let Some(y) = masked.y.get_mut(i) {
                *y = 1.0;
            }
            for offset in masked.offset.iter_mut().skip(i).step_by(rows) {
                if !offset.is_finite() || batch.x.columns() == 0 {
                    *offset = 1.0 / outputs as f64;
                }
            }
        }
        if traits.scores == Domain::Real && traits.targets.count(&masked.y, outputs)[0] == 0.0 {
            masked.saturate(loss, rows)?;
        }
        Ok(masked)
    }

    /// Replaces −∞ in the rows whose loss has a limit there: those where it is the same at two scores far below zero.
    fn saturate(&mut self, loss: &dyn Loss, rows: usize) -> Result<()> {
        let outputs = self.offset.len() / rows;
        let infinities = |i: usize| (0..outputs).filter(|k| self.offset[k * rows + i] == f64::NEG_INFINITY).count();
        let others_are_finite = |i: usize| (0..outputs).all(|k| self.offset[k * rows + i] < f64::INFINITY);
        // Of several classes, one must stay possible.
        let is_candidate = |i: &usize| (1..outputs.max(2)).contains(&infinities(*i)) && others_are_finite(*i);
        let candidates: Vec<usize> = (0..self.y.len()).filter(is_candidate).collect();
        if candidates.is_empty() {
            return Ok(());
        }
        let y: Vec<f64> = candidates.iter().map(|i| self.y[*i]).collect();
        let losses_at = |floor: f64| -> Result<Vec<f64>> {
            let runs = self.offset.chunks_exact(rows);
            let z: Vec<f64> = runs.flat_map(|run| candidates.iter().map(move |i| run[*i].max(floor))).collect();
            let mut value = vec![0.0; y.len()];
            let terms = Terms { value: &mut value, slope: &mut [], curvature: &mut [] };
            loss.evaluate(&y, &z, Smoothing::default(), terms)?;
            Ok(value)
        };
        let (far, farther) = (losses_at(FAR_BELOW)?, losses_at(2.0 * FAR_BELOW)?);
        for ((i, far), farther) in candidates.into_iter().zip(far).zip(farther) {
            if far == farther && far.is_finite() {
                self.offset[i..].iter_mut().step_by(rows).for_each(|offset| *offset = offset.max(FAR_BELOW));
                self.saturated.push(i);
            }
        }
        Ok(())
    }

    pub fn batch<'a>(&'a self, batch: &Batch<'a>) -> Batch<'a> {
        Batch { y: &self.y, offset: &self.offset, ..*batch }
    }
}
