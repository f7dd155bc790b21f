//! Queries whose answer is some of the rows: a sample, or those near the kink of a loss.

use serde::{Deserialize, Serialize};

use super::influence::{Block, Scorer};
use super::plan::Plan;
use super::{Partial, RunningMean};
use crate::data::{Batch, Extract, Rows};
use crate::kernel::{SparseScratch, Stream, Tile};
use crate::loss::{Link, Loss, Smoothing, Terms};
use crate::model::fill_scores;
use crate::simd::{axpy, dispatch};
use crate::{Result, Watch};

/// A block of the rows near a kink is a matrix product, which is efficient from about this many rows.
const LEAST_BLOCK_ROWS: usize = 192;

#[derive(Clone, Serialize, Deserialize)]
pub enum Selection {
    /// One row in this many, of those that have weight. The columns' moments come too, which spares a read.
    Sample(usize),
    NearKink(NearKink),
    /// In `distinct`, at most so many of the distinct values of each column. All columns must be dense.
    Distinct(Vec<usize>),
}

/// For a loss with kinks. A row is *settled* if its slope is the same throughout its band about the score at `centre`,
/// and at each of the `trials`. The answer has the rows that the last of these unsettles, and sums of the settled ones.
#[derive(Clone, Serialize, Deserialize)]
pub struct NearKink {
    pub centre: Vec<f64>,
    /// Parameters of several outputs. The half-width of a row's band is the norm of its scores under them.
    pub band: Vec<f64>,
    pub trials: Vec<Vec<f64>>,
    /// With more rows than this, the answer has none.
    pub most_rows: usize,
}

/// Weighted sums over the settled rows of one slope and, under a loss of the margin, of one label.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Aggregate {
    slope: f64,
    /// The label, or zero under a loss of the residual.
    pub y: f64,
    pub weight: f64,
    /// Of the score at the centre. Under a loss of the residual, y is taken off.
    pub score: f64,
    pub x: Vec<f64>,
}

#[derive(Clone, Default, Debug, Serialize, Deserialize)]
pub struct Selected {
    pub rows: Extract,
    /// How many were chosen. It exceeds those in `rows` if there were too many to keep.
    pub count: usize,
    most_rows: usize,
    pub aggregates: Vec<Aggregate>,
}

impl Selected {
    pub(super) fn merge(&mut self, later: Self) {
        (self.count, self.most_rows) = (self.count + later.count, self.most_rows.max(later.most_rows));
        match self.count > self.most_rows {
            true => self.rows = Extract::default(),
            false => self.rows.append(later.rows),
        }
        for theirs in later.aggregates {
            let at = self.place_of(theirs.slope, theirs.y, theirs.x.len());
            let ours = &mut self.aggregates[at];
            (ours.weight, ours.score) = (ours.weight + theirs.weight, ours.score + theirs.score);
            axpy(1.0, &theirs.x, &mut ours.x);
        }
    }

    fn place_of(&mut self, slope: f64, y: f64, columns: usize) -> usize {
        self.aggregates.iter().position(|one| (one.slope, one.y) == (slope, y)).unwrap_or_else(|| {
            self.aggregates.push(Aggregate { slope, y, weight: 0.0, score: 0.0, x: vec![0.0; columns] });
            self.aggregates.len() - 1
        })
    }
}

/// A number that looks random in all its bits (the finaliser of SplitMix64).
pub fn scrambled(index: usize) -> u64 {
    let mix = |bits: u64, shift: u32, factor: u64| (bits ^ (bits >> shift)).wrapping_mul(factor);
    let first = (index as u64).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mix(mix(mix(first, 30, 0xbf58_476d_1ce4_e5b9), 27, 0x94d0_49bb_1331_11eb), 31, 1)
}

/// One row from each whole stretch of `stride`, at a scrambled place, so that no period of the data shows.
pub(super) fn sample(scorer: &Scorer, stride: usize, outputs: usize, watch: &Watch) -> Result<Selected> {
    let stretches = scorer.source.shape().rows / stride;
    let visit = |(kept, scratch): &mut (Extract, SparseScratch), rows: &Rows, batch: &Batch, _: &mut Block| {
        let (span, batch) = (rows.at(0)..rows.at(0) + rows.count(), Batch { x: batch.x.row_wise(scratch), ..*batch });
        let pick = |stretch: usize| stretch * stride + (scrambled(stretch) % stride as u64) as usize;
        let picks = (span.start / stride..span.end.div_ceil(stride).min(stretches)).map(pick);
        for i in picks.filter(|row| span.contains(row)).map(|row| row - span.start) {
            if batch.weight.get(i).is_none_or(|weight| *weight > 0.0) {
                kept.push(&batch, i, &[], outputs);
            }
        }
        Ok(())
    };
    let mut rows = Extract::default();
    scorer.each_block(&scorer.plan(0, false), watch, Default::default, visit, |(kept, _)| rows.append(kept))?;
    Ok(Selected { count: rows.rows(), rows, most_rows: usize::MAX, aggregates: Vec::new() })
}

/// The values and slopes of a loss at some scores.
fn terms(loss: &dyn Loss, y: &[f64], z: &[f64]) -> Result<[Vec<f64>; 2]> {
    let [mut value, mut slope, mut curvature] = [(); 3].map(|()| vec![0.0; y.len()]);
    loss.evaluate(
        y,
        z,
        Smoothing::default(),
        Terms { value: &mut value, slope: &mut slope, curvature: &mut curvature },
    )?;
    Ok([value, slope])
}

impl NearKink {
    /// The answer also has the loss at the last trial, or else at the centre.
    pub(super) fn run(&self, scorer: &Scorer, watch: &Watch) -> Result<Partial> {
        let start =
            || Partial { selected: Selected { most_rows: self.most_rows, ..Default::default() }, ..Default::default() };
        let visit = |sums: &mut Partial, rows: &Rows, batch: &Batch, block: &mut Block| {
            scorer.each_trial(rows, batch, false, block, |batch, block| self.add(scorer, batch, &mut block.tile, sums))
        };
        let (shape, mut total) = (scorer.source.shape(), start());
        // An odd number of cache lines keeps the runs of the band's scores out of each other's cache sets.
        let block_rows = shape.block_rows.max(LEAST_BLOCK_ROWS).next_multiple_of(8) | 8;
        let plan =
            Plan::new(&shape, 1, block_rows, shape.entries * self.band.len() / self.centre.len() + 8, shape.columns);
        total.signs = scorer.each_block(&plan, watch, start, visit, |sums| total.merge(sums))?;
        Ok(total)
    }

    fn add(&self, scorer: &Scorer, batch: &Batch, tile: &mut Tile, sums: &mut Partial) -> Result<()> {
        let (Scorer { loss, shift, .. }, count) = (*scorer, batch.y.len());
        let mut scores = |batch: &Batch, params: &[f64]| {
            let mut z = vec![0.0; count * params.len() / self.centre.len()];
            fill_scores(batch, params, shift, Stream::ScoresOnly, tile, &mut z);
            z
        };
        let (z, mut squares) = (scores(batch, &self.centre), vec![0.0; count]);
        for run in scores(&Batch { offset: &[], ..*batch }, &self.band).chunks_exact(count) {
            squares.iter_mut().zip(run).for_each(|(sum, score)| *sum += score * score);
        }
        let edge =
            |sign: f64| -> Vec<f64> { z.iter().zip(&squares).map(|(z, square)| z + sign * square.sqrt()).collect() };
        let ([_, slope], [_, above]) = (terms(loss, batch.y, &edge(-1.0))?, terms(loss, batch.y, &edge(1.0))?);

        // For each row, the first test that unsettles it, where the band is test 0.
        let mut unsettled: Vec<Option<usize>> = slope.iter().zip(&above).map(|(a, b)| (a != b).then_some(0)).collect();
        let [mut value, _] = terms(loss, batch.y, &z)?;
        for (test, trial) in (1..).zip(&self.trials) {
            let tried;
            [value, tried] = terms(loss, batch.y, &scores(batch, trial))?;
            (0..count).filter(|i| tried[*i] != slope[*i]).for_each(|i| unsettled[i] = unsettled[i].or(Some(test)));
        }
        sums.loss.merge(&dispatch!(|simd| RunningMean::of(simd, &value, batch.weight, None)));

        let (selected, scratch) = (&mut sums.selected, &mut SparseScratch::default());
        let (batch, is_margin) = (Batch { x: batch.x.row_wise(scratch), ..*batch }, loss.traits().link == Link::Margin);
        // For each aggregate, the weights of its rows.
        let mut masses = Vec::new();
        let weights = (0..count).map(|i| (i, batch.weight.get(i).copied().unwrap_or(1.0)));
        for (i, weight) in weights.filter(|(_, weight)| *weight > 0.0) {
            if unsettled[i].is_none() {
                let (label, score) = if is_margin { (batch.y[i], z[i]) } else { (0.0, z[i] - batch.y[i]) };
                let at = selected.place_of(slope[i], label, batch.x.columns());
                let sums = &mut selected.aggregates[at];
                (sums.weight, sums.score) = (sums.weight + weight, sums.score + weight * score);
                masses.resize(masses.len().max((at + 1) * count), 0.0);
                masses[at * count + i] = weight;
            } else if unsettled[i] == Some(self.trials.len()) {
                selected.rows.push(&batch, i, shift, 1);
                selected.count += 1;
            }
        }
        for (sums, masses) in selected.aggregates.iter_mut().zip(masses.chunks_exact(count)) {
            batch.x.add_transposed(shift, masses, &mut sums.x, Stream::Before(&[]), tile);
        }
        Ok(())
    }
}
