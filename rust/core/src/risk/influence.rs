//! Passes that look at each row's own loss and slope: paired differences, the sandwich's meat, and leave-one-out.

use faer::linalg::solvers::Solve;
use faer::{Col, Mat, MatRef};

use super::check::{blame, is_clean};
use super::plan::Plan;
use super::{Tally, fill_scores};
use crate::data::{Batch, Rows, Scratch, Source};
use crate::kernel::{Stream, Tile, add_gram};
use crate::loss::{Loss, Signs, Smoothing, Terms};
use crate::simd::dispatch;
use crate::{Error, Result, Watch, parallel};

/// A hypothesis on a source, under a loss. `params` and `shift` are as in a `Request`.
#[derive(Clone, Copy)]
pub struct Scorer<'a> {
    pub source: &'a dyn Source,
    pub loss: &'a dyn Loss,
    pub params: &'a [f64],
    pub shift: &'a [f64],
}

/// The terms of one block, in one run of rows an output.
#[derive(Default)]
struct Block {
    z: Vec<f64>,
    value: Vec<f64>,
    slope: Vec<f64>,
    curvature: Vec<f64>,
    tile: Tile,
}

impl Scorer<'_> {
    fn outputs(&self) -> usize {
        self.params.len() / (self.source.shape().columns + 1)
    }

    fn evaluate(&self, rows: &Rows, batch: &Batch, with_slope: bool, out: &mut Block, signs: &mut Signs) -> Result<()> {
        let Block { z, value, slope, curvature, tile } = out;
        z.resize(rows.count() * self.outputs(), 0.0);
        value.resize(rows.count(), 0.0);
        slope.resize(z.len() * usize::from(with_slope), 0.0);
        curvature.resize(slope.len(), 0.0);
        fill_scores(batch, self.params, self.shift, Stream::ScoresOnly, tile, z);
        let traits = self.loss.traits();
        if !is_clean(&traits, rows, batch.y, z, signs) {
            return Err(Error::overflow(blame(&traits, rows, batch, z)?));
        }
        self.loss.evaluate(batch.y, z, Smoothing::default(), Terms { value, slope, curvature })
    }

    /// Visits the evaluated blocks of each piece with that piece's own state, and hands the states over in order.
    fn each_block<T: Send>(
        &self,
        (plan, with_slope): (&Plan, bool),
        watch: &Watch,
        start: impl Fn() -> T + Sync,
        visit: impl Fn(&mut T, &Rows, &Batch, &mut Block) -> Result<()> + Sync,
        mut collect: impl FnMut(T) + Send,
    ) -> Result<()> {
        let (report, mut all_signs) = (watch.reporter(), Signs::default());
        let run = |piece: usize| {
            let (mut state, mut scratch, mut block, mut signs) =
                (start(), Scratch::default(), Block::default(), Signs::default());
            plan.each_block(piece, self.source, watch, |rows, _| {
                let batch = self.source.batch(rows, &mut scratch)?;
                self.evaluate(rows, &batch, with_slope, &mut block, &mut signs)?;
                visit(&mut state, rows, &batch, &mut block)
            })?;
            Ok((piece, state, signs))
        };
        parallel::ordered(plan.pieces, watch, run, |(piece, state, signs)| {
            collect(state);
            all_signs.merge(signs);
            report((piece + 1) as f64 / plan.pieces as f64);
        })?;
        all_signs.check()
    }

    /// A plan for products with a matrix of this size.
    fn plan(&self, size: usize, foreign: bool) -> Plan {
        let mut shape = self.source.shape();
        shape.foreign |= foreign || self.loss.is_foreign();
        let block_rows = shape.block_rows.max(if shape.foreign { 4096 } else { 192 });
        Plan::new(&shape, 1, block_rows, shape.entries + 8 + size * size / 8, size * size)
    }
}

/// The block's `columns`, the last of which may be the intercept's, with each row times its scale.
fn scaled_rows<'t>(
    tile: &'t mut Tile,
    batch: &Batch,
    shift: &[f64],
    scale: &[f64],
    columns: &[usize],
) -> MatRef<'t, f64> {
    tile.reset(&batch.x, scale.len(), columns.len());
    tile.push(&batch.x, shift, scale, columns);
    tile.view()
}

/// The first hypothesis's loss less the second's. Both sources hold the same rows.
pub fn paired(first: &Scorer, second: &Scorer, counts: bool, watch: &Watch) -> Result<Tally> {
    // The one with the longer blocks leads, since it may be unable to give shorter ones.
    let swapped = second.source.shape().block_rows > first.source.shape().block_rows;
    let (lead, other, sign) = if swapped { (second, first, -1.0) } else { (first, second, 1.0) };
    let (plan, mut total) = (lead.plan(0, other.source.shape().foreign), Tally::default());
    let visit =
        |(tally, scratch, theirs): &mut (Tally, Scratch, Block), rows: &Rows, batch: &Batch, ours: &mut Block| {
            other.evaluate(rows, &other.source.batch(rows, scratch)?, false, theirs, &mut Signs::default())?;
            ours.value.iter_mut().zip(&theirs.value).for_each(|(ours, theirs)| *ours = sign * (*ours - theirs));
            tally.merge(&dispatch!(|simd| Tally::of(simd, &ours.value, batch.weight, Some(counts))));
            Ok(())
        };
    lead.each_block((&plan, false), watch, Default::default, visit, |(tally, ..)| total.merge(&tally))?;
    Ok(total)
}

/// The lower triangle of Σ w²·g·gᵀ, or Σ w·g·gᵀ for counts, where g is a row's gradient in `columns` times `basis`.
pub fn scatter(
    scorer: &Scorer,
    columns: &[usize],
    basis: MatRef<f64>,
    counts: bool,
    watch: &Watch,
) -> Result<Mat<f64>> {
    let (outputs, size) = (scorer.outputs(), basis.ncols());
    let visit = |sum: &mut Mat<f64>, rows: &Rows, batch: &Batch, block: &mut Block| {
        let count = rows.count();
        let x = scaled_rows(&mut block.tile, batch, scorer.shift, &vec![1.0; count], columns);
        let weight = |i: usize| batch.weight.get(i).map_or(1.0, |w| if counts { w.sqrt() } else { *w });
        let slope = |i: usize, k: usize| if weight(i) > 0.0 { weight(i) * block.slope[k * count + i] } else { 0.0 };
        let gradients = Mat::from_fn(count, basis.nrows(), |i, p| x[(i, p / outputs)] * slope(i, p % outputs));
        add_gram(sum, (gradients * basis).as_ref());
        Ok(())
    };
    let mut total = Mat::zeros(size, size);
    scorer.each_block(
        (&scorer.plan(size, false), true),
        watch,
        || Mat::zeros(size, size),
        visit,
        |sum| total += sum,
    )?;
    Ok(total)
}

/// The curvature of a fit's objective, in coordinates where it is the identity and the penalty's part is diagonal.
pub struct Curvature<'a> {
    pub columns: &'a [usize],
    pub basis: MatRef<'a, f64>,
    /// The penalty's curvature and slope along each coordinate.
    pub penalty: [&'a [f64]; 2],
    pub total_weight: f64,
    /// lam for one row fewer, over lam.
    pub ratio: f64,
    /// Rows whose leverage, or the move of whose score, is above these are not estimated.
    pub limits: [f64; 2],
}

/// The `validation` loss of each row after one Newton step on the objective without it, which is exact if that is
/// quadratic. Also returns the rows that were left for a refit.
///
/// Leaving out a share ω of the weight removes ω × the row's terms, and scales the penalty by 1 + δ = (1 − ω)·ratio.
pub fn leave_one_out(
    scorer: &Scorer,
    at: &Curvature,
    validation: &dyn Loss,
    counts: bool,
    watch: &Watch,
) -> Result<(Tally, Vec<usize>)> {
    let (outputs, size) = (scorer.outputs(), at.basis.ncols());
    let bases: Vec<_> =
        (0..outputs).map(|k| Mat::from_fn(at.columns.len(), size, |j, c| at.basis[(j * outputs + k, c)])).collect();
    let visit = |(tally, refits): &mut (Tally, Vec<usize>), rows: &Rows, batch: &Batch, block: &mut Block| {
        let (count, Block { z, value, slope, curvature, tile }) = (rows.count(), block);
        let mut weights = if batch.weight.is_empty() { vec![1.0; count] } else { batch.weight.to_vec() };
        let shares: Vec<f64> = weights.iter().map(|w| if counts { w.min(1.0) } else { *w } / at.total_weight).collect();
        let deltas: Vec<f64> = shares.iter().map(|share| (at.ratio - 1.0) - share * at.ratio).collect();
        let x = scaled_rows(tile, batch, scorer.shift, &vec![1.0; count], at.columns);
        let whitened: Vec<Mat<f64>> = bases.iter().map(|basis| x * basis).collect();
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
                refits.push(rows.at(i));
                weights[i] = 0.0;
                z[i..].iter_mut().step_by(count).for_each(|z| *z = 0.0);
            }
        }
        validation.evaluate(batch.y, z, Smoothing::default(), Terms { value, slope: &mut [], curvature: &mut [] })?;
        tally.merge(&dispatch!(|simd| Tally::of(simd, value, &weights, Some(counts))));
        Ok(())
    };
    let (plan, mut total, mut refits) = (scorer.plan(size, validation.is_foreign()), Tally::default(), Vec::new());
    scorer.each_block((&plan, true), watch, Default::default, visit, |(tally, rows)| {
        total.merge(&tally);
        refits.extend(rows);
    })?;
    Ok((total, refits))
}
