//! Dual coordinate ascent with shrinking (Hsieh and others 2008), for a loss with kinks on many sparse columns.
//!
//! Each row has a slope α, and the coefficients are −Σ share·α·x/ridge. The best α for one row is the slope of the loss
//! smoothed to a width of share·‖x‖²/ridge, so the loss needs no conjugate. Parameters without a ridge get a proximal
//! term about a centre that follows them (the method of multipliers), and an L1 term or a bound is a proximal step.

use super::smoothing::first_width;
use super::stochastic::Shuffle;
use super::{Progress, Solver, Traits};
use crate::certify::{DualPoint, Evidence};
use crate::data::{Rows, Scratch};
use crate::loss::{Smoothing, Terms};
use crate::objective::{Objective, Point, moved};
use crate::query::FAR_BELOW;
use crate::simd::dot;
use crate::{Result, zeros};

/// Under a ridge, the passes before a method that is less sensitive to conditioning should take over.
const MOST_PASSES: f64 = 2000.0;
/// Rows are fetched this many at a time, while the next ones are prefetched.
const BLOCK: usize = 16;
/// A step visits at most this many times the rows, and ends once a sweep gains the second share of its first.
const VISITS: usize = 4;
const QUIET: f64 = 1e-3;
/// The active set is renewed after this many sweeps.
const SHRINK_EVERY: usize = 4;
/// A proximal term gives a typical row a width of this many residuals.
const PROXIMAL_WIDTH: f64 = 10.0;
/// The intercept's proximal term adds this share to a typical row's width.
const INTERCEPT_SHARE: f64 = 0.1;

/// One row, with the intercept as its last entry.
struct Row<'a> {
    index: usize,
    /// Of the total weight.
    share: f64,
    y: f64,
    offset: f64,
    entries: &'a [(usize, f64)],
}

/// Visits those of these rows that have weight.
fn each_row(
    objective: &Objective,
    total_weight: f64,
    rows: &[usize],
    mut visit: impl FnMut(Row) -> Result<()>,
) -> Result<()> {
    let source = objective.dataset.source().expect("the plan has checked it");
    let share_of_pass = rows.len() as f64 / source.shape().rows as f64;
    objective.meter.charge(share_of_pass, share_of_pass * objective.pass_work())?;
    let (mut scratch, mut entries) = (Scratch::default(), Vec::new());
    for (at, picks) in rows.chunks(BLOCK).enumerate() {
        objective.watch.check()?;
        source.prefetch(rows.chunks(BLOCK).nth(at + 1).unwrap_or_default());
        let batch = source.batch(&Rows::Picked(picks), &mut scratch)?;
        for (i, index) in picks.iter().copied().enumerate() {
            let share = batch.weight.get(i).unwrap_or(&1.0) / total_weight;
            if share > 0.0 {
                entries.clear();
                batch.x.each_in_row(i, objective.shift(), |j, x| entries.push((j, x)));
                entries.push((batch.x.columns(), 1.0));
                let offset = batch.offset.get(i).map_or(0.0, |offset| offset.max(FAR_BELOW));
                visit(Row { index, share, y: batch.y[i], offset, entries: &entries })?;
            }
        }
    }
    Ok(())
}

#[derive(Default)]
pub struct DualCoordinateAscent {
    total_weight: f64,
    /// For each parameter the inverse of its ridge or of its proximal weight.
    inverse_weights: Vec<f64>,
    /// The parameters that have a proximal term, each with its centre.
    centres: Vec<(usize, f64)>,
    params: Vec<f64>,
    /// The parameters before their proximal step.
    unshrunk: Vec<f64>,
    /// The line of each row: its slope α, and its value at a score of zero.
    slopes: Vec<f64>,
    heights: Vec<f64>,
    sweeps: usize,
}

impl DualCoordinateAscent {
    /// Gives each of these rows its best slope in turn, at the current parameters or at those that are `held`.
    /// Returns the gain, and the rows that are at or near their kink.
    fn sweep(&mut self, objective: &Objective, rows: &[usize], held: Option<&[f64]>) -> Result<(f64, Vec<usize>)> {
        let (mut gain, mut active, penalty) = (0.0, Vec::new(), objective.penalty);
        each_row(objective, self.total_weight, rows, |row| {
            let (mut score, mut width, params) = (0.0, 0.0, held.unwrap_or(&self.params));
            for (j, x) in row.entries {
                score += x * params[*j];
                width += x * x * self.inverse_weights[*j];
            }
            let (width, old) = (row.share * width, self.slopes[row.index]);
            let (alone, [mut value, mut slope, mut curvature]) = (score + width * old, [[0.0]; 3]);
            let terms = Terms { value: &mut value, slope: &mut slope, curvature: &mut curvature };
            objective.loss.evaluate(&[row.y], &[alone + row.offset], Smoothing::new(width), terms)?;
            let [slope] = slope;
            self.slopes[row.index] = slope;
            self.heights[row.index] = value[0] + slope * (0.5 * width * slope - alone);
            let change = row.share * (slope - old);
            if change != 0.0 {
                for (j, x) in row.entries.iter().copied() {
                    self.unshrunk[j] -= change * x * self.inverse_weights[j];
                    self.params[j] = match penalty.is_smooth() {
                        true => self.unshrunk[j],
                        false => penalty.prox_one(j, self.unshrunk[j], self.inverse_weights[j]),
                    };
                }
                gain += 0.5 * width * change * (slope - old);
            }
            if change != 0.0 || curvature[0] > 0.0 {
                active.push(row.index);
            }
            Ok(())
        })?;
        Ok((gain, active))
    }

    fn move_centres(&mut self, objective: &Objective) {
        for (j, centre) in &mut self.centres {
            self.unshrunk[*j] += self.params[*j] - std::mem::replace(centre, self.params[*j]);
            self.params[*j] = objective.penalty.prox_one(*j, self.unshrunk[*j], self.inverse_weights[*j]);
        }
    }
}

impl Solver for DualCoordinateAscent {
    fn traits(&self) -> Traits {
        Traits { patience: Some(usize::MAX), is_exacting: false, needs_smoothing: false }
    }

    fn begin(&mut self, objective: &Objective, params: Vec<f64>) -> Result<Point> {
        let point = objective.evaluate(params)?;
        let (rows, columns, ridge) = (objective.shape().rows, objective.layout.columns, objective.penalty.ridge());
        let squares = &objective.statistics.square[..columns];
        let proximal =
            PROXIMAL_WIDTH * first_width(&point) * rows as f64 / squares.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        let mut inverse_weights: Vec<f64> =
            ridge[..columns].iter().map(|l2| if *l2 > 0.0 { 1.0 / l2 } else { proximal }).collect();
        inverse_weights.push(if objective.statistics.intercept {
            INTERCEPT_SHARE * dot(&inverse_weights, squares)
        } else {
            0.0
        });
        let centres = (0..=columns).filter(|j| ridge[*j] == 0.0).map(|j| (j, point.params[j])).collect();
        let unshrunk: Vec<f64> = (0..=columns).map(|j| if ridge[j] > 0.0 { 0.0 } else { point.params[j] }).collect();
        let params = unshrunk.iter().enumerate().map(|(j, w)| objective.penalty.clamp(j, *w)).collect();
        let (slopes, heights) = (zeros(rows)?, zeros(rows)?);
        *self =
            Self { total_weight: point.weight, inverse_weights, centres, params, unshrunk, slopes, heights, sweeps: 0 };
        if point.params[..columns].iter().any(|w| *w != 0.0) {
            // The slopes at a start's scores are the dual point that belongs to it.
            self.sweep(objective, &(0..rows).collect::<Vec<_>>(), Some(&point.params))?;
        }
        Ok(point)
    }

    /// Its evidence is as cheap as any estimate, and so is asked for after every step.
    fn predict(&mut self, _objective: &Objective, _point: &mut Point, _aim: f64) -> Result<f64> {
        Ok(0.0)
    }

    fn step(&mut self, objective: &Objective, point: &Point, _report: &dyn Fn(f64)) -> Result<Progress> {
        if self.centres.len() == 1 && objective.meter.passes() > MOST_PASSES {
            return Ok(Progress::Outgrown);
        }
        let (mut order, mut shuffled): (Vec<usize>, _) = ((0..self.slopes.len()).collect(), Vec::new());
        let (mut first_gain, mut visits) = (None, VISITS * order.len());
        // After one sweep of all rows, further ones visit only those that may still move.
        while visits >= order.len() && !order.is_empty() {
            Shuffle::new(order.len(), 0, self.sweeps).fill(0..order.len(), &mut shuffled);
            shuffled.iter_mut().for_each(|place| *place = order[*place]);
            let (gain, active) = self.sweep(objective, &shuffled, None)?;
            self.move_centres(objective);
            (self.sweeps, visits) = (self.sweeps + 1, visits - order.len());
            if first_gain.is_none() || self.sweeps.is_multiple_of(SHRINK_EVERY) {
                order = active;
            }
            if gain <= QUIET * *first_gain.get_or_insert(gain) {
                break;
            }
        }
        // The dual value rises at every step, but the primal one need not fall.
        let next = objective.evaluate(self.params.clone())?;
        Ok(Progress::Moved(if next.value <= point.value { next } else { point.clone() }))
    }

    /// With an intercept the slopes must sum to zero, so those of the heavier sign are scaled down.
    fn evidence(&mut self, objective: &Objective, point: &mut Point, _is_last: bool) -> Result<Evidence> {
        let size = self.params.len();
        let (mut heights, mut gradients) = ([0.0; 2], [zeros(size)?, zeros(size)?]);
        let sloping: Vec<usize> = (0..self.slopes.len()).filter(|row| self.slopes[*row] != 0.0).collect();
        each_row(objective, self.total_weight, &sloping, |row| {
            let (slope, side) = (row.share * self.slopes[row.index], usize::from(self.slopes[row.index] > 0.0));
            heights[side] += row.share * self.heights[row.index];
            row.entries.iter().for_each(|(j, x)| gradients[side][*j] += slope * x);
            Ok(())
        })?;
        let masses = [-gradients[0][size - 1], gradients[1][size - 1]];
        let scales = [0, 1]
            .map(|side| if objective.statistics.intercept { (masses[1 - side] / masses[side]).min(1.0) } else { 1.0 });
        let gradient = moved(&moved(&vec![0.0; size], scales[0], &gradients[0]), scales[1], &gradients[1]);
        let lines = dot(&scales, &heights) + dot(&gradient, &point.params);
        let slopes = objective.with_penalty(Point { gradient, ..point.clone() }).gradient;
        let rounding =
            |i: usize| objective.statistics.precision * (masses[0] + masses[1]) * objective.mean_square(i).sqrt();
        let noise = (0..size).map(rounding).collect();
        Ok(Evidence::Dual(DualPoint { risk_gap: point.risk - lines, slopes, noise, near: point.params.clone() }))
    }
}
