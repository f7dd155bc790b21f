//! Summaries of a fit's residuals.

use serde::{Deserialize, Serialize};

use super::influence::{Block, Scorer};
use super::moments::least_loss;
use super::{FAR_BELOW, Partial, RunningMean};
use crate::data::{Batch, Rows};
use crate::simd::dispatch;
use crate::{Result, Watch};

/// A bin holds the values whose bits agree but for so many, which gives sixteen bins to each power of two.
const DROPPED_BITS: u32 = 48;
const BINS: usize = 1 << (63 - DROPPED_BITS);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Residuals {
    /// In `loss`, each row's squared slope over its curvature. Under the expected curvature of a half deviance, that
    /// is its squared Pearson residual. `least_loss` and `saturated` come too.
    Pearson { counts: bool },
    /// In `vector`, the weight of the rows whose loss lies in each bin.
    Histogram,
}

impl Residuals {
    /// The least value of a bin.
    pub fn edge(bin: usize) -> f64 {
        f64::from_bits((bin as u64) << DROPPED_BITS)
    }

    pub(super) fn run(self, scorer: &Scorer, watch: &Watch) -> Result<Partial> {
        let (counts, bins) = if let Self::Pearson { counts } = self { (counts, 0) } else { (false, BINS) };
        let visit = |sums: &mut Partial, rows: &Rows, batch: &Batch, block: &mut Block| {
            scorer.each_trial(rows, batch, counts, block, |batch, block| {
                match self {
                    Self::Pearson { .. } => add_pearson(scorer, batch, block, sums),
                    Self::Histogram => add_to_bins(&block.value, batch.weight, &mut sums.vector),
                }
                Ok(())
            })
        };
        let (start, mut total) = (|| Partial { vector: vec![0.0; bins], ..Partial::default() }, Partial::default());
        total.signs =
            scorer.each_block(&scorer.plan_for(0, bins, false), watch, start, visit, |sums| total.merge(sums))?;
        Ok(total)
    }
}

fn add_pearson(scorer: &Scorer, batch: &Batch, block: &mut Block, sums: &mut Partial) {
    let (count, Block { value, slope, curvature, .. }) = (batch.y.len(), block);
    value.fill(0.0);
    for (slopes, curvatures) in slope.chunks_exact(count).zip(curvature.chunks_exact(count)) {
        for ((square, slope), curvature) in value.iter_mut().zip(slopes).zip(curvatures) {
            *square += if *slope == 0.0 { 0.0 } else { slope * (slope / curvature) };
        }
    }
    sums.loss.merge(&dispatch!(|simd| RunningMean::of(simd, value, batch.weight, None)));
    sums.least_loss += least_loss(batch, scorer.loss.traits().targets);
    if batch.offset.len() == count {
        let saturated = (0..count).filter(|i| batch.offset[*i] <= FAR_BELOW);
        for weight in saturated.map(|i| *batch.weight.get(i).unwrap_or(&1.0)).filter(|weight| *weight > 0.0) {
            sums.saturated = (sums.saturated.0 + 1, sums.saturated.1 + weight);
        }
    }
}

fn add_to_bins(values: &[f64], weights: &[f64], bins: &mut [f64]) {
    for (i, value) in values.iter().enumerate() {
        bins[(value.abs().to_bits() >> DROPPED_BITS) as usize] += weights.get(i).unwrap_or(&1.0);
    }
}
