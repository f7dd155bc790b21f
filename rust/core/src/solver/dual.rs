//! Dual coordinate ascent with shrinking (Hsieh and others 2008), for a loss with kinks or the squared hinge.
//!
//! Each row has a slope α, and the coefficients are −Σ share·α·x/ridge. The best α for one row is the slope of the loss
//! smoothed to a width of share·‖x‖²/ridge, so the loss needs no conjugate. Parameters without a ridge get a proximal
//! term about a centre that follows them (the method of multipliers), and an L1 term or a bound is a proximal step.

use super::forecast::Forecast;
use super::smoothing::first_width;
use super::stochastic::Shuffle;
use super::{Progress, Solver, Traits};
use crate::certify::{DualPoint, Evidence};
use crate::data::{Rows, Scratch};
use crate::kernel::Block;
use crate::loss::{Kind, Smoothing, Terms};
use crate::objective::{Objective, Point};
use crate::query::{FAR_BELOW, combine_rows};
use crate::simd::dot;
use crate::{Result, zeros};

/// Visiting the rows one at a time, on one thread, costs about this many gradients.
const ROW_BY_ROW: f64 = 3.0;
/// Rows are fetched this many at a time, and each is prefetched so many rows before its turn.
const BLOCK: usize = 256;
const AHEAD: usize = 2;
/// A step visits at most this many times the rows. Measuring the gap after it costs about two sweeps.
const VISITS: usize = 8;
/// It ends once a sweep gains what should leave a gap within the aim, but between these shares of the first's gain.
const QUIET: (f64, f64) = (1e-6, 0.03);
/// The active set is renewed after this many sweeps.
const SHRINK_EVERY: usize = 4;
/// A proximal term gives a typical row a width of this many residuals.
const PROXIMAL_WIDTH: f64 = 10.0;
/// The intercept's proximal term adds this share to a typical row's width.
const INTERCEPT_SHARE: f64 = 0.1;

struct Row<'a> {
    index: usize,
    /// Of the total weight.
    share: f64,
    y: f64,
    offset: f64,
    /// Its block, and its place there.
    x: &'a Block<'a>,
    place: usize,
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
    objective.meter.charge(share_of_pass, ROW_BY_ROW * share_of_pass * objective.pass_work())?;
    let mut scratch = Scratch::default();
    for picks in rows.chunks(BLOCK) {
        objective.watch.check()?;
        let batch = source.batch(&Rows::Picked(picks), &mut scratch)?;
        for (i, index) in picks.iter().copied().enumerate() {
            batch.x.prefetch_row((i + AHEAD).min(picks.len() - 1));
            let share = batch.weight.get(i).unwrap_or(&1.0) / total_weight;
            if share > 0.0 {
                let offset = batch.offset.get(i).map_or(0.0, |offset| offset.max(FAR_BELOW));
                visit(Row { index, share, y: batch.y[i], offset, x: &batch.x, place: i })?;
            }
        }
    }
    Ok(())
}

#[derive(Default)]
pub struct DualCoordinateAscent {
    /// The work of the next solver in the plan, to which it hands over when that would pay.
    alternative: f64,
    forecast: Forecast,
    is_outgrown: bool,
    /// The share of the gap that may be left.
    wanted: f64,
    dual_point: Option<DualPoint>,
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
    /// How far each row's score moves for a unit of its slope.
    widths: Vec<f64>,
    /// Of the total weight.
    shares: Vec<f64>,
    /// Whether every coefficient has the same ridge and nothing else, so that an update is a plain multiple of its row.
    is_plain: bool,
    sweeps: usize,
}

impl DualCoordinateAscent {
    pub fn new(alternative: f64) -> Self {
        Self { alternative, ..Self::default() }
    }

    /// Moves the parameters for a change in a row's weighted slope.
    fn update(&mut self, objective: &Objective, row: &Row, change: f64) {
        let x = row.x;
        let Self { params, unshrunk, inverse_weights, .. } = self;
        let mut update_one = |j: usize, x: f64| {
            unshrunk[j] -= change * x * inverse_weights[j];
            params[j] = objective.penalty.prox_one(j, unshrunk[j], inverse_weights[j]);
        };
        update_one(x.columns(), 1.0);
        if self.is_plain {
            x.add_row(row.place, objective.shift(), -change * inverse_weights[0], &mut params[..x.columns()]);
        } else {
            x.each_in_row(row.place, objective.shift(), update_one);
        }
    }

    /// Gives each of these rows its best slope in turn, at the current parameters or at those that are `held`.
    /// Returns the gain, and the rows that are at or near their kink.
    fn sweep(&mut self, objective: &Objective, rows: &[usize], held: Option<&[f64]>) -> Result<(f64, Vec<usize>)> {
        let (mut gain, mut active) = (0.0, Vec::new());
        each_row(objective, self.total_weight, rows, |row| {
            let (coefficients, intercept) = held.unwrap_or(&self.params).split_at(row.x.columns());
            let score = intercept[0] + row.x.row_product(row.place, objective.shift(), coefficients);
            let (width, old) = (self.widths[row.index], self.slopes[row.index]);
            let (alone, [mut value, mut slope, mut curvature]) = (score + width * old, [[0.0]; 3]);
            let terms = Terms { value: &mut value, slope: &mut slope, curvature: &mut curvature };
            objective.loss.evaluate(&[row.y], &[alone + row.offset], Smoothing::new(width), terms)?;
            let [slope] = slope;
            self.slopes[row.index] = slope;
            self.heights[row.index] = value[0] + slope * (0.5 * width * slope - alone);
            let change = row.share * (slope - old);
            if change != 0.0 {
                self.update(objective, &row, change);
                gain += 0.5 * width * change * (slope - old);
            }
            if change != 0.0 || curvature[0] > 0.0 {
                active.push(row.index);
            }
            Ok(())
        })?;
        Ok((gain, active))
    }

    /// With an intercept the slopes must sum to zero, so those of the heavier sign are scaled down.
    fn dual_point(&self, objective: &Objective, point: &Point) -> Result<DualPoint> {
        let (mut masses, mut heights, side) = ([0.0; 2], [0.0; 2], |slope: f64| usize::from(slope > 0.0));
        for ((slope, height), share) in
            self.slopes.iter().zip(&self.heights).zip(&self.shares).filter(|row| *row.0.0 != 0.0)
        {
            masses[side(*slope)] += share * slope.abs();
            heights[side(*slope)] += share * height;
        }
        let scales = [0, 1]
            .map(|side| if objective.statistics.intercept { (masses[1 - side] / masses[side]).min(1.0) } else { 1.0 });
        let factors: Vec<f64> =
            self.slopes.iter().zip(&self.shares).map(|(slope, share)| scales[side(*slope)] * share * slope).collect();
        objective.meter.charge(1.0, objective.pass_work())?;
        let source = objective.dataset.source().expect("the plan has checked it");
        let mut gradient = combine_rows(source, objective.shift(), &factors, objective.watch)?;
        gradient.push(scales[1] * masses[1] - scales[0] * masses[0]);
        let (lines, size) = (dot(&scales, &heights) + dot(&gradient, &point.params), gradient.len());
        let slopes = objective.with_penalty(Point { gradient, ..point.clone() }).gradient;
        let rounding =
            |i: usize| objective.statistics.precision * (masses[0] + masses[1]) * objective.mean_square(i).sqrt();
        let noise = (0..size).map(rounding).collect();
        Ok(DualPoint { risk_gap: point.risk - lines, slopes, noise, near: point.params.clone() })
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
        let (slopes, heights, mut widths, mut shares) = (zeros(rows)?, zeros(rows)?, zeros(rows)?, zeros(rows)?);
        let all: Vec<usize> = (0..rows).collect();
        each_row(objective, point.weight, &all, |row| {
            let mut square = inverse_weights[columns];
            row.x.each_in_row(row.place, objective.shift(), |j, x| square += x * x * inverse_weights[j]);
            (widths[row.index], shares[row.index]) = (row.share * square, row.share);
            Ok(())
        })?;
        let is_plain = objective.penalty.is_smooth() && ridge[..columns].iter().all(|l2| *l2 == ridge[0] && *l2 > 0.0);
        let fresh = Self { total_weight: point.weight, is_plain, ..Self::new(self.alternative) };
        *self = Self { inverse_weights, centres, params, unshrunk, slopes, heights, widths, shares, ..fresh };
        if point.params[..columns].iter().any(|w| *w != 0.0) {
            // The slopes at a start's scores are the dual point that belongs to it.
            self.sweep(objective, &all, Some(&point.params))?;
        }
        Ok(point)
    }

    fn predict(&mut self, objective: &Objective, point: &mut Point, aim: f64) -> Result<f64> {
        let dual_point = self.dual_point(objective, point)?;
        let gap = self.dual_point.insert(dual_point).estimate(objective, point);
        let outlook = self.forecast.note(objective.meter.work(), gap, aim);
        self.wanted = aim / gap;
        self.is_outgrown = outlook.is_some_and(|outlook| outlook.pays(self.alternative));
        Ok(gap)
    }

    fn step(&mut self, objective: &Objective, point: &Point, _report: &dyn Fn(f64)) -> Result<Progress> {
        if self.is_outgrown {
            return Ok(Progress::Outgrown);
        }
        let (mut order, mut shuffled): (Vec<usize>, _) = ((0..self.slopes.len()).collect(), Vec::new());
        let (mut first_gain, mut visits) = (None, VISITS * order.len());
        // At a kink the gap is about the root of what the dual has left to gain.
        let quiet = self.wanted.powi(if objective.kind() == Kind::Kinked { 2 } else { 1 }).clamp(QUIET.0, QUIET.1);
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
            if gain <= quiet * *first_gain.get_or_insert(gain) {
                break;
            }
        }
        // The dual value rises at every step, but the primal one need not fall.
        let next = objective.evaluate(self.params.clone())?;
        Ok(Progress::Moved(if next.value <= point.value { next } else { point.clone() }))
    }

    fn evidence(&mut self, _objective: &Objective, _point: &mut Point, _is_last: bool) -> Result<Evidence> {
        Ok(Evidence::Dual(self.dual_point.take().expect("`predict` comes first")))
    }
}
