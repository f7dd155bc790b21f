//! What `OnRows` keeps for each row. Each vector has one run of rows for each output.

use crate::simd::dispatch;

/// The loss at some scores.
#[derive(Clone, Default)]
pub struct Scored {
    pub scores: Vec<f64>,
    pub risk: f64,
    pub slopes: Vec<f64>,
    /// With several outputs, the probabilities p whose curvature is diag(p) − ppᵀ.
    pub curvatures: Vec<f64>,
}

/// The curvature of each row, times its weight.
#[derive(Clone, Default)]
pub struct Curvature {
    pub weighted: Vec<f64>,
    /// Empty with one output.
    pub probabilities: Vec<f64>,
}

impl Curvature {
    /// The changes of the weighted slopes that an image gives.
    pub fn apply(&self, image: &[f64]) -> Vec<f64> {
        let (moves, mean) = image.split_at(self.weighted.len());
        let mut changes = moves.to_vec();
        dispatch!(|_| {
            for run in changes.chunks_mut(if mean.is_empty() { moves.len() } else { mean.len() }) {
                run.iter_mut().zip(mean).for_each(|(change, mean)| *change -= mean);
            }
            changes.iter_mut().zip(&self.weighted).for_each(|(change, curvature)| *change *= curvature);
        });
        changes
    }
}
