//! A start for a loss with kinks under a smooth penalty, by a primal-dual interior-point method (Portnoy and Koenker
//! 1997) with Mehrotra's (1992) predictor and corrector.
//!
//! Newton's method on a smoothing takes hundreds of steps to find which rows end on their kink, if those are many.
//! This takes about fifteen, each with a matrix of all rows. It solves one narrow smoothing, from which Newton's goes on.

use super::first_width;
use crate::Result;
use crate::data::{Rows, Scratch, Source};
use crate::linalg::RoughFactor;
use crate::loss::{Link, limiting_slopes};
use crate::objective::{Objective, Point};
use crate::query::{Query, Request, RowTerms, Submatrix, combine_rows};

/// The width of the smoothing, as a share of the first residuals. It seldom has to be narrowed further.
const WIDTH: f64 = 1e-7;
/// It ends when the barrier moves a typical score by this share of what the smoothing does. A row whose slope is near
/// the end of its range is moved far more, and must still be left on the right side.
const BARRIER: f64 = 1e-8;
const MOST_ITERATIONS: usize = 50;
/// A step goes this share of the way to the nearest bound.
const CAUTION: f64 = 0.995;

/// A term max(low·t, high·t) of the risk, where t is a row's score less `at`.
#[derive(Clone, Copy)]
struct Kink {
    /// Among the rows of positive weight.
    row: usize,
    share: f64,
    at: f64,
    slope: f64,
    /// How far the slope is below `high` and above `low`.
    slacks: [f64; 2],
    /// The positive and the negative part of t, less the smoothing's share of it.
    parts: [f64; 2],
}

/// A change of a kink's slope and parts.
#[derive(Clone, Copy, Default)]
struct Change {
    slope: f64,
    parts: [f64; 2],
}

impl Kink {
    /// How far the score moves for a unit of the slope.
    fn compliance(&self, width: f64) -> f64 {
        width + self.parts[0] / self.slacks[0] + self.parts[1] / self.slacks[1]
    }

    /// Newton's step if the row gets this score, and each part times its slack should be its entry of `aims`.
    fn change(&self, score: f64, width: f64, aims: [f64; 2]) -> Change {
        let Self { slacks, parts, .. } = *self;
        let misfit = score - self.at - width * self.slope - aims[0] / slacks[0] + aims[1] / slacks[1];
        let slope = misfit / self.compliance(width);
        let new_parts = [(aims[0] + parts[0] * slope) / slacks[0], (aims[1] - parts[1] * slope) / slacks[1]];
        Change { slope, parts: [new_parts[0] - parts[0], new_parts[1] - parts[1]] }
    }

    fn moved(&self, change: &Change, length: f64) -> Self {
        let (step, Self { slacks, parts, .. }) = (length * change.slope, *self);
        let parts = [0, 1].map(|side| parts[side] + length * change.parts[side]);
        Self { slope: self.slope + step, slacks: [slacks[0] - step, slacks[1] + step], parts, ..*self }
    }

    /// Its share of the mean product of a part and its slack, which is zero at the solution.
    fn barrier(&self) -> f64 {
        0.5 * self.share * (self.parts[0] * self.slacks[0] + self.parts[1] * self.slacks[1])
    }
}

/// The length, up to 1, that keeps every slack and part positive.
fn step_length(kinks: &[Kink], changes: &[Change]) -> f64 {
    let falls = |(Kink { slacks, parts, .. }, change): (&Kink, &Change)| {
        [change.slope / slacks[0], -change.slope / slacks[1], -change.parts[0] / parts[0], -change.parts[1] / parts[1]]
    };
    CAUTION / kinks.iter().zip(changes).flat_map(falls).fold(CAUTION, f64::max)
}

/// The kinks of the rows, each with its slope in the middle of its range.
fn kinks_of(objective: &Objective, source: &dyn Source, terms: &RowTerms, spread: f64) -> Result<Vec<Kink>> {
    let (traits, mut kinks, mut scratch) = (objective.loss.traits(), Vec::new(), Scratch::default());
    let (half, mut row) = (0.5 * traits.dead_zone, 0);
    for picks in terms.rows.chunks(source.shape().block_rows) {
        let batch = source.batch(&Rows::Picked(picks), &mut scratch)?;
        let [lows, highs] = limiting_slopes(objective.loss, batch.y)?;
        for (i, y) in batch.y.iter().copied().enumerate() {
            let mut add = |at: f64, low: f64, high: f64| {
                let (t, share) = (terms.scores[row] - at, batch.weight.get(i).unwrap_or(&1.0) / terms.weight);
                let (slacks, parts) = ([0.5 * (high - low); 2], [t.max(0.0) + spread, (-t).max(0.0) + spread]);
                kinks.push(Kink { row, share, at, slope: 0.5 * (low + high), slacks, parts });
            };
            if traits.link == Link::Margin {
                add(if y > 0.0 { 1.0 } else { -1.0 }, lows[i], highs[i]);
            } else if half > 0.0 {
                add(y - half, lows[i], 0.0);
                add(y + half, 0.0, highs[i]);
            } else {
                add(y, lows[i], highs[i]);
            }
            row += 1;
        }
    }
    Ok(kinks)
}

/// The minimiser of a narrow smoothing and its width, or `None` if it has not been found.
/// The objective must be about `Origin::Shift`, and its rows must be at hand.
pub fn interior_point(objective: &Objective, first: &Point) -> Result<Option<(Vec<f64>, f64)>> {
    let (source, shift) = (objective.dataset.source().expect("the plan has checked it"), objective.shift());
    let (columns, ridge, watch) = (objective.movable_columns(), objective.penalty.ridge(), objective.watch);
    let (ones, added) = (vec![1.0; columns.len()], columns.iter().map(|j| ridge[*j]).collect::<Vec<_>>());
    let terms_at = |params: &[f64]| {
        objective.meter.charge(1.0, objective.pass_work())?;
        RowTerms::of(source, objective.loss, &Query { shift, ..Query::new(Request::Gradient, params, 1) }, watch)
    };
    let (mut params, width) = (first.params.clone(), WIDTH * first_width(first));
    let terms = terms_at(&params)?;
    let mut kinks = kinks_of(objective, source, &terms, first_width(first))?;
    let RowTerms { rows, mut scores, .. } = terms;

    for _ in 0..MOST_ITERATIONS {
        let barrier: f64 = kinks.iter().map(Kink::barrier).sum();
        let slope_squares: f64 = kinks.iter().map(|kink| kink.share * kink.slope.powi(2)).sum();
        // The slopes of an exact fit are all zero.
        if barrier <= BARRIER * width * slope_squares.max(f64::EPSILON) {
            return Ok(Some((params, width)));
        }
        let mut roots = vec![0.0; rows.len()];
        kinks.iter().for_each(|kink| roots[kink.row] += kink.share / kink.compliance(width));
        roots.iter_mut().for_each(|curvature| *curvature = curvature.sqrt());
        objective.meter.charge(1.0, objective.hessian_work(columns.len()))?;
        let matrix =
            Submatrix { source, shift, rows: &rows, row_factors: &roots, columns: &columns, column_factors: &ones };
        let Some(factor) = RoughFactor::<f64>::new(&matrix.gram(watch)?, &ones, &added, watch)? else { break };

        // The parameters and the scores after a whole step towards these aims, and the changes of the kinks.
        let solve = |aims: &[[f64; 2]]| -> Result<(Vec<f64>, Vec<f64>, Vec<Change>)> {
            let mut slopes = vec![0.0; objective.shape().rows];
            for (kink, aims) in kinks.iter().zip(aims) {
                slopes[rows[kink.row]] += kink.share * (kink.slope + kink.change(scores[kink.row], width, *aims).slope);
            }
            let mut gradient = combine_rows(source, shift, &slopes, watch)?;
            gradient.push(slopes.iter().sum());
            let mut step: Vec<f64> = columns.iter().map(|j| gradient[*j] + ridge[*j] * params[*j]).collect();
            factor.solve(&mut step);
            let mut to = params.clone();
            columns.iter().zip(step).for_each(|(j, step)| to[*j] -= step);
            let scores = terms_at(&to)?.scores;
            let changes =
                kinks.iter().zip(aims).map(|(kink, aims)| kink.change(scores[kink.row], width, *aims)).collect();
            Ok((to, scores, changes))
        };
        let (.., predicted) = solve(&vec![[0.0; 2]; kinks.len()])?;
        let length = step_length(&kinks, &predicted);
        let left: f64 = kinks.iter().zip(&predicted).map(|(kink, change)| kink.moved(change, length).barrier()).sum();
        let aim = barrier * (left / barrier).powi(3);
        let correct = |change: &Change| [aim + change.parts[0] * change.slope, aim - change.parts[1] * change.slope];
        let (to, scores_there, changes) = solve(&predicted.iter().map(correct).collect::<Vec<_>>())?;
        let length = step_length(&kinks, &changes);
        kinks.iter_mut().zip(&changes).for_each(|(kink, change)| *kink = kink.moved(change, length));
        for (from, to) in params.iter_mut().zip(to).chain(scores.iter_mut().zip(scores_there)) {
            *from += length * (to - *from);
        }
    }
    Ok(None)
}
