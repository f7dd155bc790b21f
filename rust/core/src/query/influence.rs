//! Passes that look at each row's own loss and slope, and leave-one-out.

use faer::linalg::solvers::Solve;
use faer::{Col, Mat, MatRef};

use super::RunningMean;
use super::check::{blame, is_clean};
use super::masked::Masked;
use super::plan::Plan;
use super::trials::Trials;
use crate::data::{Batch, Rows, Scratch, Source};
use crate::kernel::{Stream, Tile};
use crate::loss::{Loss, Signs, Smoothing, Terms};
use crate::model::fill_scores;
use crate::simd::dispatch;
use crate::{Error, Result, Watch, parallel};

/// A hypothesis on a source, under a loss. `params` and `shift` are as in a `Query`.
#[derive(Clone, Copy)]
pub struct Scorer<'a> {
    pub source: &'a dyn Source,
    pub loss: &'a dyn Loss,
    pub params: &'a [f64],
    pub shift: &'a [f64],
}

/// The terms of one block, in one run of rows an output.
#[derive(Default)]
pub(super) struct Block {
    z: Vec<f64>,
    pub value: Vec<f64>,
    pub slope: Vec<f64>,
    pub curvature: Vec<f64>,
    pub tile: Tile,
    signs: Signs,
}

impl Scorer<'_> {
    pub(super) fn outputs(&self) -> usize {
        self.params.len() / (self.source.shape().columns + 1)
    }

    /// Checks the block and fills `out` with its terms. If values that cannot matter were replaced, returns those in use.
    pub(super) fn evaluate(
        &self,
        rows: &Rows,
        batch: &Batch,
        with_slope: bool,
        out: &mut Block,
    ) -> Result<Option<Masked>> {
        let Block { z, value, slope, curvature, tile, signs } = out;
        z.resize(rows.count() * self.outputs(), 0.0);
        value.resize(rows.count(), 0.0);
        slope.resize(z.len() * usize::from(with_slope), 0.0);
        curvature.resize(slope.len(), 0.0);
        let traits = self.loss.traits();
        let mut score = |batch: &Batch| {
            fill_scores(batch, self.params, self.shift, Stream::ScoresOnly, tile, z);
            is_clean(&traits, rows, batch, z, signs)
        };
        let masked = if score(batch) { None } else { Some(Masked::of(self.loss, batch, self.outputs())?) };
        let batch = masked.as_ref().map_or(*batch, |masked| masked.batch(batch));
        if masked.is_some() && !score(&batch) {
            return Err(Error::overflow(blame(&traits, rows, &batch, z)?));
        }
        self.loss.evaluate(batch.y, z, Smoothing::default(), Terms { value, slope, curvature })?;
        Ok(masked)
    }

    /// Visits the block with all its terms. Counted proportions are visited twice, as failures and as successes.
    pub(super) fn each_trial(
        &self,
        rows: &Rows,
        batch: &Batch,
        counts: bool,
        block: &mut Block,
        mut visit: impl FnMut(&Batch, &mut Block) -> Result<()>,
    ) -> Result<()> {
        let mut evaluate = |batch: &Batch| match self.evaluate(rows, batch, true, block)? {
            Some(masked) => visit(&masked.batch(batch), block),
            None => visit(batch, block),
        };
        match Trials::of(batch, self.loss.traits().targets, counts) {
            Some(trials) => trials.batches(batch).iter().try_for_each(evaluate),
            None => evaluate(batch),
        }
    }

    /// Visits the blocks of each piece with that piece's own state, and hands the states over in order.
    pub(super) fn each_block<T: Send>(
        &self,
        plan: &Plan,
        watch: &Watch,
        start: impl Fn() -> T + Sync,
        visit: impl Fn(&mut T, &Rows, &Batch, &mut Block) -> Result<()> + Sync,
        mut collect: impl FnMut(T) + Send,
    ) -> Result<Signs> {
        let (report, mut all_signs) = (watch.reporter(), Signs::default());
        let run = |piece: usize| {
            let (mut state, mut scratch, mut block) = (start(), Scratch::default(), Block::default());
            plan.each_block(piece, self.source, watch, |rows, _| {
                visit(&mut state, rows, &self.source.batch(rows, &mut scratch)?, &mut block)
            })?;
            Ok((piece, state, block.signs))
        };
        parallel::ordered(plan.pieces, watch, run, |(piece, state, signs)| {
            collect(state);
            all_signs.merge(signs);
            report((piece + 1) as f64 / plan.pieces as f64);
        })?;
        all_signs.check()?;
        Ok(all_signs)
    }

    /// The rows of a basis that belong to each output.
    pub(super) fn split_by_output(&self, basis: MatRef<f64>) -> Vec<Mat<f64>> {
        let outputs = self.outputs();
        let of_output =
            |k: usize| Mat::from_fn(basis.nrows() / outputs, basis.ncols(), |j, c| basis[(j * outputs + k, c)]);
        (0..outputs).map(of_output).collect()
    }

    /// A plan for products with a matrix of this size.
    pub(super) fn plan(&self, size: usize, foreign: bool) -> Plan {
        self.plan_for(size * size / 8, size * size, foreign)
    }

    /// A plan for so many multiplications in each row beside its scores, and in each piece.
    pub(super) fn plan_for(&self, row_cost: usize, piece_cost: usize, foreign: bool) -> Plan {
        let mut shape = self.source.shape();
        shape.foreign |= foreign || self.loss.is_foreign();
        let block_rows = shape.block_rows.max(if shape.foreign { 4096 } else { 192 });
        Plan::new(&shape, 1, block_rows, shape.entries + 8 + row_cost, piece_cost)
    }
}

/// The block's `columns`, the last of which may be the intercept's, times the basis of each output.
pub(super) fn whiten(
    tile: &mut Tile,
    batch: &Batch,
    shift: &[f64],
    columns: &[usize],
    bases: &[Mat<f64>],
) -> Vec<Mat<f64>> {
    tile.reset(&batch.x, batch.x.rows(), columns.len());
    tile.push(&batch.x, shift, &vec![1.0; batch.x.rows()], columns);
    bases.iter().map(|basis| tile.view() * basis).collect()
}

/// The curvature of a fit's objective, in coordinates where it is the identity and the penalty's part is diagonal.
pub struct Curvature<'a> {
    pub columns: &'a [usize],
    pub basis: MatRef<'a, f64>,
    /// The penalty's curvature and slope along each coordinate.
    pub penalty: [&'a [f64]; 2],
    pub total_weight: f64,
    /// lam for one row fewer, over lam. Infinity stands for a prior, whose lam follows the weight that is left.
    pub ratio: f64,
    /// Rows whose leverage, or the move of whose score, is above these are not estimated.
    pub limits: [f64; 2],
}

/// The `validation` loss of each row after one Newton step on the objective without it, which is exact if that is
/// quadratic. Also returns the rows that were left for a refit, and the scores row after row.
///
/// Leaving out a share ω of the weight removes ω × the row's terms, and scales the penalty by 1 + δ = (1 − ω)·ratio.
pub fn leave_one_out(
    scorer: &Scorer,
    at: &Curvature,
    validation: &dyn Loss,
    counts: bool,
    watch: &Watch,
) -> Result<(RunningMean, Vec<usize>, Vec<f64>)> {
    let (outputs, size) = (scorer.outputs(), at.basis.ncols());
    let bases = scorer.split_by_output(at.basis);
    // Leaves the validation losses in the block. Returns the rows that need a refit.
    let step_each_row = |whitened: &[Mat<f64>], batch: &Batch, block: &mut Block| -> Result<Vec<usize>> {
        let (count, Block { z, value, slope, curvature, .. }) = (batch.y.len(), block);
        let weights = (0..count).map(|i| batch.weight.get(i).copied().unwrap_or(1.0));
        let shares: Vec<f64> = weights.map(|w| if counts { w.min(1.0) } else { w } / at.total_weight).collect();
        let delta = |share: &f64| if at.ratio.is_finite() { (at.ratio - 1.0) - share * at.ratio } else { 0.0 };
        let (deltas, mut refits): (Vec<f64>, _) = (shares.iter().map(delta).collect(), Vec::new());
        // Each row's xᵀH⁻¹x for every pair of outputs, and its xᵀH⁻¹·(the penalty's slope).
        let (mut spreads, mut pulls) = (vec![0.0; outputs * outputs * count], vec![0.0; outputs * count]);
        let mut solved = vec![0.0; count];
        dispatch!(|_| for (k, c) in (0..outputs).flat_map(|k| (0..size).map(move |c| (k, c))) {
            for ((solved, u), delta) in solved.iter_mut().zip(whitened[k].col_as_slice(c)).zip(&deltas) {
                *solved = u / (1.0 + delta * at.penalty[0][c]);
            }
            pulls[k * count..].iter_mut().zip(&solved).for_each(|(pull, u)| *pull += u * at.penalty[1][c]);
            for (l, other) in whitened.iter().enumerate() {
                let spreads = spreads[(k * outputs + l) * count..].iter_mut();
                spreads.zip(&solved).zip(other.col_as_slice(c)).for_each(|((spread, a), b)| *spread += a * b);
            }
        });
        for i in (0..count).filter(|i| shares[*i] > 0.0) {
            let spread = |k: usize, l: usize| shares[i] * spreads[(k * outputs + l) * count + i];
            let push = |k: usize| {
                (0..outputs).map(|l| spread(k, l) * slope[l * count + i]).sum::<f64>()
                    - deltas[i] * pulls[k * count + i]
            };
            let (leverage, moved) = if outputs == 1 {
                let leverage = spread(0, 0) * curvature[i];
                let step = push(0) / (1.0 - leverage);
                z[i] += step;
                (leverage, step.abs())
            } else {
                let p = |k: usize| curvature[k * count + i];
                let hat = Mat::from_fn(outputs, outputs, spread)
                    * Mat::from_fn(outputs, outputs, |k, l| p(k) * (f64::from(k == l) - p(l)));
                let step =
                    (Mat::<f64>::identity(outputs, outputs) - &hat).partial_piv_lu().solve(Col::from_fn(outputs, push));
                step.iter().enumerate().for_each(|(k, step)| z[k * count + i] += step);
                (hat.diagonal().column_vector().iter().fold(0.0, |most, h| h.max(most)), step.norm_max())
            };
            if !(leverage <= at.limits[0] && moved <= at.limits[1]) {
                refits.push(i);
                z[i..].iter_mut().step_by(count).for_each(|z| *z = 0.0);
            }
        }
        validation.evaluate(batch.y, z, Smoothing::default(), Terms { value, slope: &mut [], curvature: &mut [] })?;
        Ok(refits)
    };
    let visit = |state: &mut (RunningMean, Vec<usize>, Vec<f64>), rows: &Rows, batch: &Batch, block: &mut Block| {
        let (tally, refits, scores) = state;
        let whitened = whiten(&mut block.tile, batch, scorer.shift, at.columns, &bases);
        let (mut trials, mut left) = (Vec::new(), Vec::new());
        scorer.each_trial(rows, batch, counts, block, |batch, block| {
            left.extend(step_each_row(&whitened, batch, block)?);
            let weights = if batch.weight.is_empty() { vec![1.0; rows.count()] } else { batch.weight.to_vec() };
            trials.push((block.value.clone(), weights));
            Ok(())
        })?;
        // A row is refitted with all its trials.
        left.sort_unstable();
        left.dedup();
        for (values, mut weights) in trials {
            left.iter().for_each(|i| weights[*i] = 0.0);
            tally.merge(&dispatch!(|simd| RunningMean::of(simd, &values, &weights, Some(counts))));
        }
        refits.extend(left.into_iter().map(|i| rows.at(i)));
        scores.extend((0..rows.count()).flat_map(|i| block.z[i..].iter().step_by(rows.count()).take(outputs)));
        Ok(())
    };
    let mut scores = Vec::new();
    let (plan, mut total, mut refits) =
        (scorer.plan(size, validation.is_foreign()), RunningMean::default(), Vec::new());
    scorer.each_block(&plan, watch, Default::default, visit, |(tally, rows, own)| {
        total.merge(&tally);
        refits.extend(rows);
        scores.extend(own);
    })?;
    Ok((total, refits, scores))
}
