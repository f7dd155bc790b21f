//! Leave-one-out at every strength: a row's residual without it is its residual over 1 − its leverage (Allen 1974).
//!
//! Leaving out a share ω of the weight is the same as keeping the total and scaling the penalty by (1 − ω)·ratio, so
//! each row takes its residual and its leverage at a strength of its own.

use faer::Mat;

use super::rows::{Targets, in_order, with_block};
use super::tall::Tall;
use super::wide::Wide;
use super::{Columns, LEAST_EIGENVALUE, Reduced, Ridge, Route};
use crate::Result;
use crate::data::Source;
use crate::fit::Solution;
use crate::loss::{Loss, Smoothing, Terms};
use crate::query::RunningMean;
use crate::simd::dispatch;

/// A row is refitted if 1 − its leverage is below this share of the terms that give it.
const LEAST_REMAINDER: f64 = 1e-6;
/// So is a row with more than this share of the weight, since its own strength is far from the fit's.
const MOST_SHARE: f64 = 0.5;
/// The rows that a thread takes at a time: of tall data, where they are multiplied by a matrix, and of wide data.
const BLOCK_ROWS: (usize, usize) = (256, 64);

/// How rows are left out and scored.
pub struct Validation<'a> {
    /// The rows of the problem's data set.
    pub source: &'a dyn Source,
    pub loss: &'a dyn Loss,
    /// Whether a weight stands for repeated rows, of which one is left out.
    pub counts: bool,
    /// lam for one row fewer, over lam. Infinity stands for a prior, whose lam follows the weight that is left.
    pub ratio: f64,
    /// Rows of higher leverage are left for a refit.
    pub most_leverage: f64,
    /// Whether each row's score is kept.
    pub keeps_scores: bool,
}

#[derive(Clone, Default)]
pub struct LeftOut {
    pub losses: RunningMean,
    /// The rows that are not among them.
    pub refits: Vec<usize>,
    /// The rows of positive weight, and their scores. Those of the refits mean nothing.
    pub scores: (Vec<usize>, Vec<f64>),
}

/// A row in the fit to all rows.
struct Influence {
    residual: f64,
    /// 1 − the leverage of all its weight, and the size of the terms that gave it.
    remainder: f64,
    size: f64,
}

impl Validation<'_> {
    /// What leaving out this share of the weight multiplies the strength by.
    fn factor(&self, share: f64) -> f64 {
        if self.ratio.is_finite() { (1.0 - share) * self.ratio } else { 1.0 }
    }

    /// Whether the reduction has enough digits at this strength.
    pub(super) fn is_accurate(&self, ridge: &Ridge, lam: f64, fit: &Solution) -> bool {
        let Reduced { band, norm } = ridge.reduced();
        // Tall data gets its residuals by subtraction from y.
        let cancellation =
            if matches!(ridge.route, Route::Tall(_)) { (ridge.null.risk / fit.risk).sqrt() } else { 1.0 };
        band.exceeds(LEAST_EIGENVALUE * cancellation * norm - self.factor(MOST_SHARE) * lam)
    }

    pub(super) fn run(&self, ridge: &Ridge, columns: &Columns, lams: &[f64]) -> Result<Vec<LeftOut>> {
        let mut totals = vec![LeftOut::default(); lams.len()];
        let collect = |found: Vec<LeftOut>| {
            for (total, own) in totals.iter_mut().zip(found) {
                total.losses.merge(&own.losses);
                total.refits.extend(own.refits);
                total.scores.0.extend(own.scores.0);
                total.scores.1.extend(own.scores.1);
            }
        };
        match &ridge.route {
            _ if lams.is_empty() => {}
            Route::Tall(tall) => self.of_tall(ridge, tall, columns, lams, collect)?,
            Route::Wide(wide) => self.of_wide(ridge, wide, lams, collect)?,
        }
        Ok(totals)
    }

    /// Scores a block at each strength. `influences` takes each row's own strength.
    fn score(
        &self,
        (rows, total_weight): (&Targets, f64),
        lams: &[f64],
        influences: impl Fn(&[f64]) -> Vec<Influence>,
    ) -> Result<Vec<LeftOut>> {
        let removed: Vec<f64> = rows.weights.iter().map(|weight| if self.counts { 1.0 } else { *weight }).collect();
        let score_at = |lam: &f64| {
            let strengths: Vec<f64> = removed.iter().map(|weight| lam * self.factor(weight / total_weight)).collect();
            let (mut scores, mut weights, mut refits) = (rows.y.clone(), rows.weights.clone(), Vec::new());
            for (i, Influence { residual, remainder, size }) in influences(&strengths).into_iter().enumerate() {
                let part = removed[i] / rows.weights[i];
                let remainder = (1.0 - part) + part * remainder;
                let is_exact = remainder >= LEAST_REMAINDER * size && removed[i] <= MOST_SHARE * total_weight;
                if is_exact && 1.0 - remainder <= self.most_leverage {
                    scores[i] -= residual / remainder;
                } else {
                    weights[i] = 0.0;
                    refits.push(rows.places[i]);
                }
            }
            let mut losses = vec![0.0; scores.len()];
            let terms = Terms { value: &mut losses, slope: &mut [], curvature: &mut [] };
            self.loss.evaluate(&rows.y, &scores, Smoothing::default(), terms)?;
            Ok(LeftOut {
                losses: dispatch!(|simd| RunningMean::of(simd, &losses, &weights, Some(self.counts))),
                refits,
                scores: if self.keeps_scores { (rows.places.clone(), scores) } else { Default::default() },
            })
        };
        if rows.y.is_empty() { Ok(Vec::new()) } else { lams.iter().map(score_at).collect() }
    }

    fn of_tall(
        &self,
        Ridge { objective, null, .. }: &Ridge,
        tall: &Tall,
        columns: &Columns,
        lams: &[f64],
        collect: impl FnMut(Vec<LeftOut>) + Send,
    ) -> Result<()> {
        let (band, watch, free) = (&tall.reduced.band, objective.watch, columns.free.len());
        let size = band.size();
        let rotation = band.out_of_basis(Mat::identity(size, size), watch)?;
        let to_free = tall.parameters(columns, [Mat::identity(free, free), Mat::zeros(size, free)]);
        let to_reduced = tall.parameters(columns, [Mat::zeros(free, size), rotation]);
        let [of_free, side] = tall.sides(columns, &[null]);
        let (side, mean) = (band.to_basis(side, watch)?, null.params[objective.layout.columns]);

        let shape = self.source.shape();
        let block_rows = shape.block_rows.max(BLOCK_ROWS.0);
        let score_block = |index: usize| {
            let span = index * block_rows..shape.rows.min((index + 1) * block_rows);
            with_block(self.source, span, objective.shift(), |x, rows| {
                let (whitened, reduced) = (x * &to_free, x * &to_reduced);
                let explained = &whitened * &of_free;
                let squares: Vec<f64> = whitened.row_iter().map(|row| row.squared_norm_l2()).collect();
                self.score((&rows, null.weight), lams, |strengths| {
                    let influence = |(i, [square, cross]): (usize, [f64; 2])| Influence {
                        residual: rows.responses[i] - mean - explained[(i, 0)] - cross,
                        remainder: 1.0 - rows.weights[i] / null.weight * (squares[i] + square),
                        size: 1.0,
                    };
                    let forms = band.inverse_forms(reduced.as_ref(), side.col_as_slice(0), strengths);
                    forms.into_iter().enumerate().map(influence).collect()
                })
            })
        };
        in_order(shape.rows.div_ceil(block_rows), shape.foreign || self.loss.is_foreign(), watch, score_block, collect)
    }

    /// Here 1 − the leverage is lam times a diagonal entry of the inverse, which needs no subtraction from 1.
    fn of_wide(
        &self,
        Ridge { objective, null, .. }: &Ridge,
        wide: &Wide,
        lams: &[f64],
        collect: impl FnMut(Vec<LeftOut>) + Send,
    ) -> Result<()> {
        let (band, watch) = (&wide.dual.reduced.band, objective.watch);
        let size = band.size();
        let (rotation, side) =
            (band.out_of_basis(Mat::identity(size, size), watch)?, band.to_basis(wide.dual.side(), watch)?);
        let score_block = |index: usize| {
            let span = index * BLOCK_ROWS.1..size.min((index + 1) * BLOCK_ROWS.1);
            let (rows, reduced) = (wide.targets.part(span.clone()), rotation.get(span.clone(), ..));
            let squares: Vec<f64> = span.map(|i| wide.dual.basis.row(i).squared_norm_l2()).collect();
            self.score((&rows, null.weight), lams, |strengths| {
                let influence = |(i, [square, dual]): (usize, [f64; 2])| Influence {
                    residual: strengths[i] * dual / (rows.weights[i] / null.weight).sqrt(),
                    remainder: strengths[i] * (square - squares[i] / (wide.dual.filler + strengths[i])),
                    size: strengths[i] * square,
                };
                let forms = band.inverse_forms(reduced, side.col_as_slice(0), strengths);
                forms.into_iter().enumerate().map(influence).collect()
            })
        };
        in_order(size.div_ceil(BLOCK_ROWS.1), self.loss.is_foreign(), watch, score_block, collect)
    }
}
