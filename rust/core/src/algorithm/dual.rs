//! Dual coordinate ascent, for a loss with kinks under a ridge or an L1 penalty on many sparse columns.
//!
//! Each row has a slope α, and the coefficients are −Σ share·α·x/ridge. The best α for one row is the slope of the loss
//! smoothed to a width of share·‖x‖²/ridge, so the loss needs no conjugate. Parameters without a ridge get one about a
//! centre that follows them (the method of multipliers), and an L1 term or a bound is a proximal step.

use super::driver::{Driver, Outcome, Verdict};
use super::objective::{Frame, Objective, moved};
use super::smoothing::first_width;
use super::stochastic::Shuffle;
use crate::data::{Rows, Scratch, Source};
use crate::loss::{Kind, Smoothing, Terms};
use crate::penalty::shrink;
use crate::simd::dot;
use crate::{Result, zeros};

/// Under a ridge, the sweeps over all rows before a method that is less sensitive to conditioning takes over.
const PATIENCE: f64 = 2000.0;
const BLOCK: usize = 16;

pub fn applies(objective: &Objective) -> bool {
    let (penalty, shape) = (objective.penalty, objective.shape());
    let ridged = penalty.groups.is_empty() && (0..objective.columns()).all(|j| penalty.l1[j] + penalty.l2[j] > 0.0);
    objective.kind() == Kind::Kinked && ridged && objective.can_sample() && !shape.foreign && objective.stride == 1
}

struct Dual<'a> {
    objective: &'a Objective<'a>,
    source: &'a dyn Source,
    total_weight: f64,
    smooth: bool,
    /// Inverse ridges, and last the intercept's.
    slack: Vec<f64>,
    params: Vec<f64>,
    /// The parameters before their proximal step.
    raw: Vec<f64>,
    slopes: Vec<f64>,
    /// Each row's term of the dual objective, which is proportional to its slope.
    terms: Vec<f64>,
    scratch: Scratch,
    entries: Vec<(usize, f64)>,
}

impl Dual<'_> {
    /// Calls `visit` with each row of positive weight, its share of the weight, its target and its offset.
    fn each_row(
        &mut self,
        rows: &[usize],
        mut visit: impl FnMut(&mut Self, usize, [f64; 3]) -> Result<()>,
    ) -> Result<()> {
        let mut scratch = std::mem::take(&mut self.scratch);
        for (at, picks) in rows.chunks(BLOCK).enumerate() {
            self.objective.watch.check()?;
            self.source.prefetch(rows.chunks(BLOCK).nth(at + 1).unwrap_or_default());
            let batch = self.source.batch(&Rows::Picked(picks), &mut scratch)?;
            for (i, row) in picks.iter().enumerate() {
                let share = batch.weight.get(i).unwrap_or(&1.0) / self.total_weight;
                self.entries.clear();
                batch.x.each_in_row(i, self.objective.shift(), |j, x| self.entries.push((j, x)));
                self.entries.push((batch.x.columns(), 1.0));
                if share > 0.0 {
                    visit(self, *row, [share, batch.y[i], *batch.offset.get(i).unwrap_or(&0.0)])?;
                }
            }
        }
        self.scratch = scratch;
        Ok(())
    }

    /// Updates these rows in turn. Returns the gain, and the rows that are at or near their kink.
    fn sweep(&mut self, rows: &[usize]) -> Result<(f64, Vec<usize>)> {
        let (mut gain, mut restless, penalty, smooth) = (0.0, Vec::new(), self.objective.penalty, self.smooth);
        self.each_row(rows, |dual, row, [share, y, offset]| {
            let sums = |(z, width): (f64, f64), (j, x): &(usize, f64)| {
                (z + x * dual.params[*j], width + x * x * dual.slack[*j])
            };
            let (z, width) = dual.entries.iter().fold((0.0, 0.0), sums);
            let (width, old) = (share * width, dual.slopes[row]);
            let (at, [mut value, mut slope, mut curvature]) = (z + width * old, [[0.0]; 3]);
            let terms = Terms { value: &mut value, slope: &mut slope, curvature: &mut curvature };
            dual.objective.loss.evaluate(&[y], &[at + offset], Smoothing::new(width), terms)?;
            (dual.slopes[row], dual.terms[row]) = (slope[0], value[0] + slope[0] * (0.5 * width * slope[0] - at));
            let change = share * (slope[0] - old);
            if change != 0.0 {
                for (j, x) in &dual.entries {
                    dual.raw[*j] -= change * x * dual.slack[*j];
                    dual.params[*j] =
                        if smooth { dual.raw[*j] } else { penalty.prox_one(*j, dual.raw[*j], dual.slack[*j]) };
                }
                gain += 0.5 * width * change * (slope[0] - old);
            }
            if change != 0.0 || curvature[0] > 0.0 {
                restless.push(row);
            }
            Ok(())
        })?;
        Ok((gain, restless))
    }

    /// A lower bound on the minimum. With an intercept the slopes must sum to zero, so the heavier sign is scaled down.
    fn bound(&mut self, rows: &[usize]) -> Result<f64> {
        let (size, mut totals) = (self.params.len(), [0.0; 2]);
        let mut gradients = [zeros(size)?, zeros(size)?];
        self.each_row(rows, |dual, row, [share, ..]| {
            let (slope, side) = (share * dual.slopes[row], usize::from(dual.slopes[row] > 0.0));
            totals[side] += share * dual.terms[row];
            dual.entries.iter().for_each(|(j, x)| gradients[side][*j] += slope * x);
            Ok(())
        })?;
        let masses = [-gradients[0][size - 1], gradients[1][size - 1]];
        let scale = |side: usize| {
            if self.objective.survey.intercept { (masses[1 - side] / masses[side]).min(1.0) } else { 1.0 }
        };
        let gradient = moved(&gradients[0].iter().map(|g| scale(0) * g).collect::<Vec<_>>(), scale(1), &gradients[1]);
        let (penalty, columns) = (self.objective.penalty, 0..size - 1);
        // An L1 term alone can balance only so much slope, so all slopes are scaled down to that.
        let is_open = |j: &usize| {
            penalty.l2[*j] == 0.0
                && (if gradient[*j] < 0.0 { penalty.upper[*j] } else { penalty.lower[*j] }).is_infinite()
        };
        let common = columns.clone().filter(is_open).map(|j| penalty.l1[j] / gradient[j].abs()).fold(1.0, f64::min);
        let least = |j: usize| {
            let (slope, l1, l2) = (common * gradient[j], penalty.l1[j], penalty.l2[j]);
            let w = penalty.clamp(j, if is_open(&j) || slope.abs() <= l1 { 0.0 } else { -shrink(slope, l1) / l2 });
            slope * w + l1 * w.abs() + 0.5 * l2 * w * w
        };
        Ok(common * (scale(0) * totals[0] + scale(1) * totals[1]) + columns.map(least).sum::<f64>())
    }
}

pub fn solve(objective: &Objective, driver: &mut Driver) -> Result<Outcome> {
    debug_assert!(objective.frame == Frame::Shifted);
    let (source, columns) = (objective.oracle.source().expect("checked by `applies`"), objective.columns());
    let (penalty, square) = (objective.penalty, &objective.survey.square);
    let mut point =
        objective.evaluate(objective.null_guess().iter().enumerate().map(|(j, w)| penalty.clamp(j, *w)).collect())?;
    driver.begin(objective, &point)?;
    let (rows, (scratch, entries)) = (source.shape().rows, Default::default());
    // A borrowed ridge gives a typical row a width of some ten residuals. The intercept counts for a tenth of a row.
    let borrowed =
        10.0 * first_width(&point) * rows as f64 / square[..columns].iter().sum::<f64>().max(f64::MIN_POSITIVE);
    let mut slack: Vec<f64> =
        penalty.l2[..columns].iter().map(|l2| if *l2 > 0.0 { 1.0 / l2 } else { borrowed }).collect();
    slack.push(if objective.survey.intercept { 0.1 * dot(&slack, square) } else { 0.0 });
    let following: Vec<usize> = (0..=columns).filter(|j| penalty.l2[*j] == 0.0).collect();
    let (mut centres, slopes, terms, smooth) = (point.params.clone(), zeros(rows)?, zeros(rows)?, penalty.is_smooth());
    let raw: Vec<f64> = (0..=columns).map(|j| if penalty.l2[j] > 0.0 { 0.0 } else { centres[j] }).collect();
    let (params, total_weight) = (centres.clone(), point.weight);
    let mut dual =
        Dual { objective, source, total_weight, smooth, slack, params, raw, slopes, terms, scratch, entries };
    let (mut visits, mut shuffles) = (0, 0);
    let (mut order, mut places, mut lower) = (Vec::new(), Vec::new(), f64::NEG_INFINITY);
    loop {
        let (mut first_gain, mut budget) = (None, 4 * rows);
        order.clear();
        order.extend(0..rows);
        // After one sweep of all rows, further ones visit only those that may still move.
        while budget >= order.len() && !order.is_empty() {
            Shuffle::new(order.len(), 0, shuffles).fill(0..order.len(), &mut places);
            places.iter_mut().for_each(|place| *place = order[*place]);
            let (gain, restless) = dual.sweep(&places)?;
            (visits, shuffles, budget) = (visits + order.len(), shuffles + 1, budget - order.len());
            for j in following.iter().copied() {
                dual.raw[j] += dual.params[j] - std::mem::replace(&mut centres[j], dual.params[j]);
                dual.params[j] = penalty.prox_one(j, dual.raw[j], dual.slack[j]);
            }
            if first_gain.is_none() || shuffles % 4 == 0 {
                order = restless;
            }
            if gain <= 1e-3 * *first_gain.get_or_insert(gain) {
                break;
            }
        }
        (0..visits / rows).for_each(|_| objective.meter.add(1));
        visits %= rows;
        point = objective.evaluate(dual.params.clone())?;
        driver.advance(objective, &point)?;
        let active: Vec<usize> = (0..rows).filter(|row| dual.slopes[*row] != 0.0).collect();
        lower = lower.max(dual.bound(&active)?);
        let gap = (point.value - lower).max(0.0) + objective.noise(&point);
        let met = gap <= driver.target(objective, &point, gap)?;
        if met || driver.is_spent() || following.len() == 1 && objective.meter.passes() > PATIENCE {
            let verdict = if met { Verdict::Met } else { Verdict::Stopped };
            return Ok(Outcome { certified: true, ..Outcome::estimated(point, verdict, gap) });
        }
    }
}
