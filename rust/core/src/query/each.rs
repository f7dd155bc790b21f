//! The losses of many linear hypotheses from one read of the rows. Their scores are one matrix product.

use serde::{Deserialize, Serialize};

use super::check::is_clean;
use super::gradient::weigh_terms;
use super::plan::Plan;
use super::trials::Trials;
use super::{Dataset, Partial, Query, Request, RunningMean};
use crate::data::{Batch, Rows, Scratch, Source, room};
use crate::kernel::{Stream, Tile};
use crate::loss::{Loss, Smoothing, Terms};
use crate::model::fill_scores;
use crate::simd::{axpy, dispatch, sum};
use crate::{Result, Watch, parallel};

/// Fewer hypotheses are faster in passes of their own, if the rows are in memory.
const LEAST_SHARING: usize = 3;
/// The most hypotheses in one pass, each of which has its sums in every piece.
const MOST_SHARING: usize = 4096;
/// The hypotheses in one product. With the most rows of a block, their scores stay in the second-level cache.
const PRODUCT: usize = 32;
/// A block has about so many entries, and between so many rows.
const BLOCK_ENTRIES: usize = 1 << 15;
const BLOCK_ROWS: (usize, usize) = (64, 512);

/// What each hypothesis wants. The query's `params` hold them one after the other, and each has one score a row.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Each {
    /// As in `RunningMean::of`.
    spread: Option<bool>,
    has_gradient: bool,
}

/// The answer to the query at each of these parameters in place of its own. It must want a value, a risk or a gradient.
pub fn answer_each(
    dataset: &dyn Dataset,
    loss: &dyn Loss,
    query: &Query,
    all: &[&[f64]],
    watch: &Watch,
) -> Result<Vec<Partial>> {
    let alone = |params: &[f64]| dataset.answer(loss, &Query { params, ..*query }, watch);
    let can_share = query.outputs == 1 && dataset.modelled().is_none() && !loss.is_foreign();
    let gains = all.len() >= LEAST_SHARING || all.len() > 1 && dataset.source().is_none();
    if !can_share || !gains || dataset.stored_passes().is_some() {
        return all.iter().copied().map(alone).collect();
    }
    let spread = if let Request::Risk { counts } = query.request { Some(counts) } else { None };
    let request = Request::Each(Each { spread, has_gradient: matches!(query.request, Request::Gradient) });
    let mut answers = Vec::with_capacity(all.len());
    for some in all.chunks(MOST_SHARING) {
        answers.extend(dataset.answer(loss, &Query { request, params: &some.concat(), ..*query }, watch)?.each);
    }
    // A pass of its own deals with whatever was unusual, or names it. One success shows that the data are sound.
    let are_sound = answers.iter().any(|answer| answer.overflow.is_none());
    for (answer, params) in answers.iter_mut().zip(all).filter(|(answer, _)| answer.overflow.is_some()) {
        if !are_sound || sum(params).is_finite() {
            *answer = alone(params)?;
        }
    }
    Ok(answers)
}

#[derive(Default)]
struct Buffers {
    scores: Vec<f64>,
    slopes: Vec<f64>,
    terms: Vec<f64>,
    tile: Tile,
}

impl Each {
    /// A hypothesis that meets anything unusual is marked with an `overflow`.
    pub(super) fn run(self, source: &dyn Source, loss: &dyn Loss, query: &Query, watch: &Watch) -> Result<Partial> {
        let (shape, size) = (source.shape(), source.shape().columns + 1);
        let count = query.params.len() / size;
        let side_by_side = |some: &[f64]| (0..size).flat_map(|i| some[i..].iter().step_by(size)).copied().collect();
        let products: Vec<Vec<f64>> = query.params.chunks(PRODUCT * size).map(side_by_side).collect();
        let own_rows = (BLOCK_ENTRIES / shape.entries.max(1)).clamp(BLOCK_ROWS.0, BLOCK_ROWS.1);
        let block_rows = if shape.picks && !shape.foreign { own_rows } else { shape.block_rows };
        let piece_cost = count * (size_of::<Partial>() / 8 + if self.has_gradient { size } else { 0 });
        let plan = Plan::new(&shape, 1, block_rows, (shape.entries + 8) * count, piece_cost);

        let sum_piece = |piece: usize| {
            let (mut scratch, mut buffers) = (Scratch::default(), Buffers::default());
            let mut total = Partial { each: vec![Partial::default(); count], ..Partial::default() };
            let gradient = |params: &Vec<f64>| vec![0.0; if self.has_gradient { params.len() } else { 0 }];
            let mut gradients: Vec<Vec<f64>> = products.iter().map(gradient).collect();
            plan.each_block(piece, source, watch, |rows: &Rows, _| {
                let (batch, traits) = (source.batch(rows, &mut scratch)?, loss.traits());
                let has_trials = Trials::of(&batch, traits.targets, self.spread == Some(true)).is_some();
                if has_trials || !is_clean(&traits, rows, &batch, &vec![0.0; rows.count()], &mut total.signs) {
                    total.each.iter_mut().for_each(|sums| sums.overflow = Some(0));
                }
                let mut parts = products.iter().zip(total.each.chunks_mut(PRODUCT)).zip(&mut gradients);
                parts.try_for_each(|((params, sums), gradient)| {
                    watch.check()?;
                    self.add(loss, &batch, &Query { params, ..*query }, &mut buffers, sums, gradient)
                })
            })?;
            for (all, gradient) in total.each.chunks_mut(PRODUCT).zip(gradients) {
                let width = all.len();
                for (k, sums) in all.iter_mut().enumerate() {
                    sums.vector = gradient.iter().skip(k).step_by(width).copied().collect();
                }
            }
            Ok(total)
        };
        let mut total = Partial::default();
        parallel::ordered(plan.pieces, watch, sum_piece, |sums| total.merge(sums))?;
        total.signs.check()?;
        Ok(total)
    }

    /// Adds a block for hypotheses whose parameters lie side by side in the query.
    fn add(
        self,
        loss: &dyn Loss,
        batch: &Batch,
        query: &Query,
        buffers: &mut Buffers,
        all: &mut [Partial],
        gradient: &mut [f64],
    ) -> Result<()> {
        let (rows, stream, width) = (batch.x.rows(), Stream::Before(&[]), all.len());
        let (scores, slopes) = (room(&mut buffers.scores, rows * width), room(&mut buffers.slopes, rows * width));
        let (value, curvature) = room(&mut buffers.terms, 2 * rows).split_at_mut(rows);
        fill_scores(&Batch { offset: &[], ..*batch }, query.params, query.shift, stream, &mut buffers.tile, scores);
        let (coefficients, intercepts) = gradient.split_at_mut(gradient.len().saturating_sub(width));
        let runs = scores.chunks_exact_mut(rows).zip(slopes.chunks_exact_mut(rows));
        for (k, (sums, (z, slope))) in all.iter_mut().zip(runs).enumerate() {
            axpy(1.0, batch.offset, z);
            if loss.traits().scores.count(z, 1)[0] > 0.0 {
                sums.overflow = Some(0);
            }
            let wanted = if self.has_gradient { rows } else { 0 };
            let terms = Terms { value, slope: &mut slope[..wanted], curvature: &mut curvature[..wanted] };
            loss.evaluate(batch.y, z, Smoothing::default(), terms)?;
            dispatch!(|simd| {
                sums.loss.merge(&RunningMean::of(simd, value, batch.weight, self.spread));
                if self.has_gradient {
                    intercepts[k] += weigh_terms(simd, batch.weight, (rows, 1), slope, curvature, sums);
                }
            });
        }
        if !coefficients.is_empty() {
            batch.x.add_transposed(query.shift, slopes, coefficients, stream, &buffers.tile);
        }
        Ok(())
    }
}
