//! Dual coordinate ascent with shrinking (Hsieh and others 2008), for a loss with kinks or the squared hinge.
//!
//! Each row has a slope α, and the coefficients are −Σ share·α·x/ridge. The best α for one row is the slope of the loss
//! smoothed to a width of share·‖x‖²/ridge, so the loss needs no conjugate. Parameters without a ridge get a proximal
//! term about a centre that follows them (the method of multipliers), and an L1 term or a bound is a proximal step.
//!
//! Sweeps run on one thread, so they visit only the rows that may move. A parallel pass over the scores finds those.

use super::forecast::Forecast;
use super::smoothing::{first_width, score_spread};
use super::{Progress, Solver, Traits};
use crate::Result;
use crate::certify::{DualPoint, Evidence};
use crate::data::{Rows, Scratch, Source, Table, copy_by_rows};
use crate::kernel::Block;
use crate::linalg::scrambled;
use crate::loss::{Kind, Link, Smoothing, Terms};
use crate::objective::{Objective, Point, VALUE_ROUNDING};
use crate::query::{FAR_BELOW, Query, Request, RowTerms, combine_rows};
use crate::simd::{dot, prefetch};

/// Visiting the rows one at a time, on one thread, costs about this many gradients.
const ROW_BY_ROW: f64 = 3.0;
/// Rows are fetched this many at a time, and each is prefetched so many rows before its turn.
const BLOCK: usize = 256;
const AHEAD: usize = 2;
/// A step visits at most this many times the rows.
const VISITS: usize = 8;
/// It ends once a sweep gains what should leave a gap within the aim, but between these shares of the first's gain.
/// By then the rows that it leaves out are further off than those that it visits.
const QUIET: (f64, f64) = (0.01, 0.1);
/// At a kink each slope moves this many times as far as would be best for it alone: successive over-relaxation.
const RELAXATION: f64 = 1.2;
/// Where nothing has a ridge, the proximal terms give a typical row a width of this many residuals.
const PROXIMAL_WIDTH: f64 = 10.0;
/// The proximal term of a parameter with no penalty adds at most this share of a typical row's width to any row.
const PROXIMAL_SHARE: f64 = 0.1;
/// The slopes must balance a coefficient with no penalty to this share of their rounding.
const BALANCE: f64 = 0.1;
/// The estimate of the gap may be too low, so a forecast always expects it to have to shrink by this factor.
const STILL_TO_GO: f64 = 0.1;
/// Noise may make a risk this many times the spread of the scores. More is taken for outliers.
const DWARFING: f64 = 10.0;

/// A row, and the line that lies below its loss.
#[derive(Clone, Copy, Default)]
struct Line {
    slope: f64,
    /// The line's value where the row's score is its offset.
    height: f64,
    /// How far the row's score moves for a unit of its slope. This and the rest are set at the first visit.
    width: f64,
    weight: f64,
    offset: f64,
}

fn source_of<'a>(objective: &Objective<'a>) -> &'a dyn Source {
    objective.dataset.source().expect("the plan has checked it")
}

#[derive(Default)]
pub struct DualCoordinateAscent {
    /// The work of the next solver in the plan, to which it hands over when that would pay.
    alternative: f64,
    forecast: Forecast,
    is_outgrown: bool,
    /// The share of the gap that may be left.
    wanted: f64,
    /// The dual value, if the parameters with a proximal term were balanced.
    lower: f64,
    /// The largest slope of a proximal term, over the sizes of its column and of the rows' slopes.
    imbalance: f64,
    total_weight: f64,
    /// For each parameter the inverse of its ridge or of its proximal weight.
    inverse_weights: Vec<f64>,
    /// The parameters that have a proximal term, each with its centre.
    centres: Vec<(usize, f64)>,
    params: Vec<f64>,
    /// The parameters before their proximal step. Empty under a smooth penalty, which has none.
    unshrunk: Vec<f64>,
    lines: Vec<Line>,
    /// What the sweeps read, if the source stores X by columns.
    copy: Option<Table>,
    /// The rows whose slope may move.
    active: Vec<usize>,
    /// Whether all coefficients have the same weight.
    is_uniform: bool,
    has_unpenalised: bool,
    /// The random numbers that the shuffles have used.
    draws: usize,
}

impl DualCoordinateAscent {
    pub fn new(alternative: f64) -> Self {
        Self { alternative, ..Self::default() }
    }

    /// Moves one parameter, before its proximal step.
    #[inline]
    fn nudge(&mut self, objective: &Objective, j: usize, step: f64) {
        if let Some(unshrunk) = self.unshrunk.get_mut(j) {
            *unshrunk += step;
            self.params[j] = objective.penalty.prox_one(j, *unshrunk, self.inverse_weights[j]);
        } else {
            self.params[j] += step;
        }
    }

    /// Moves the parameters for a change in a row's weighted slope.
    fn update(&mut self, objective: &Objective, (x, row): (&Block, usize), change: f64) {
        let (shift, columns) = (objective.shift(), x.columns());
        self.nudge(objective, columns, -change * self.inverse_weights[columns]);
        if !self.unshrunk.is_empty() {
            x.each_in_row(row, shift, |j, x| self.nudge(objective, j, -change * x * self.inverse_weights[j]));
        } else if self.is_uniform {
            x.add_row(row, shift, -change * self.inverse_weights[0], &mut self.params);
        } else {
            x.add_scaled_row(row, shift, (-change, &self.inverse_weights), &mut self.params);
        }
    }

    /// Takes the active rows, in a random order (Fisher and Yates).
    fn shuffled(&mut self) -> Vec<usize> {
        let mut rows = std::mem::take(&mut self.active);
        for place in 1..rows.len() {
            self.draws += 1;
            rows.swap(place, place.min((scrambled(0, self.draws).abs() * (place + 1) as f64) as u32 as usize));
        }
        rows
    }

    /// Gives each of these rows its best slope in turn, at the current parameters or at those that are `held`.
    /// Keeps those at or near their kink active, and returns the gain.
    fn sweep(&mut self, objective: &Objective, rows: &[usize], held: Option<&[f64]>) -> Result<f64> {
        let (share_of_pass, per_weight) = (rows.len() as f64 / self.lines.len() as f64, 1.0 / self.total_weight);
        objective.meter.charge(share_of_pass, ROW_BY_ROW * share_of_pass * objective.pass_work())?;
        let (mut gain, mut scratch, columns) = (0.0, Scratch::default(), objective.layout.columns);
        let relaxation = if objective.kind() == Kind::Kinked { RELAXATION } else { 1.0 };
        let copy = self.copy.clone();
        let source = copy.as_ref().map_or(source_of(objective), |copy| copy);
        self.active = Vec::with_capacity(rows.len());
        for picks in rows.chunks(BLOCK) {
            objective.watch.check()?;
            let batch = source.batch(&Rows::Picked(picks), &mut scratch)?;
            for (i, index) in picks.iter().copied().enumerate() {
                let later = (i + AHEAD).min(picks.len() - 1);
                batch.x.prefetch_row(later);
                prefetch(&self.lines[picks[later]].slope);
                prefetch(&self.lines[picks[later]].offset);
                let line = &mut self.lines[index];
                if line.weight == 0.0 {
                    line.weight = *batch.weight.get(i).unwrap_or(&1.0);
                    line.offset = batch.offset.get(i).map_or(0.0, |offset| offset.max(FAR_BELOW));
                    if line.weight == 0.0 {
                        continue;
                    }
                    let square = match self.is_uniform {
                        true => batch.x.row_square(i, objective.shift(), None) * self.inverse_weights[0],
                        false => batch.x.row_square(i, objective.shift(), Some(&self.inverse_weights)),
                    };
                    line.width = line.weight * per_weight * (square + self.inverse_weights[columns]) / relaxation;
                }
                let (params, Line { slope: old, width, .. }) = (held.unwrap_or(&self.params), *line);
                let score = params[columns] + batch.x.row_product(i, objective.shift(), &params[..columns]);
                let (alone, [mut value, mut slope, mut curvature]) = (score + width * old, [[0.0]; 3]);
                let terms = Terms { value: &mut value, slope: &mut slope, curvature: &mut curvature };
                objective.loss.evaluate(&batch.y[i..=i], &[alone + line.offset], Smoothing::new(width), terms)?;
                let [slope] = slope;
                (line.slope, line.height) = (slope, value[0] + slope * (0.5 * width * slope - alone));
                let change = line.weight * per_weight * (slope - old);
                if change != 0.0 {
                    self.update(objective, (&batch.x, i), change);
                    gain += 0.5 * width * change * (slope - old);
                }
                if change != 0.0 || curvature[0] > 0.0 {
                    self.active.push(index);
                }
            }
        }
        Ok(gain)
    }

    /// The current point, without its gradient. Rows whose slope is not that of their loss there become active.
    fn measure(&mut self, objective: &Objective) -> Result<Point> {
        objective.meter.charge(1.0, objective.pass_work())?;
        let query = Query { shift: objective.shift(), ..Query::new(Request::Gradient, &self.params, 1) };
        let terms = RowTerms::of(source_of(objective), objective.loss, &query, objective.watch)?;
        let (mut of_lines, mut squares, mut mass) = (0.0, 0.0, 0.0);
        self.active.clear();
        for ((row, score), slope) in terms.rows.iter().zip(&terms.scores).zip(&terms.slopes) {
            let line = self.lines[*row];
            of_lines += line.weight * (line.height + line.slope * (score - line.offset));
            squares += slope * (slope / line.weight);
            mass += line.weight * line.slope.abs();
            self.active.extend((line.slope * line.weight != *slope).then_some(row));
        }
        let [risk, of_lines, slope_squares, curvature] =
            [terms.loss, of_lines, squares, terms.curvatures.iter().sum()].map(|sum| sum / terms.weight);
        let (params, weight) = (self.params.clone(), terms.weight);
        let point =
            objective.with_penalty(Point { params, risk, slope_squares, curvature, weight, ..Point::default() });
        self.lower = point.value - (risk - of_lines);
        self.imbalance *= weight / mass;
        Ok(point)
    }

    /// With an intercept the slopes must sum to zero, so those of the heavier sign are scaled down.
    fn dual_point(&self, objective: &Objective, point: &Point) -> Result<DualPoint> {
        let (mut masses, mut heights, side) = ([0.0; 2], [0.0; 2], |line: &Line| usize::from(line.slope > 0.0));
        let share = |line: &Line| line.weight / self.total_weight;
        for line in self.lines.iter().filter(|line| line.slope != 0.0) {
            masses[side(line)] += share(line) * line.slope.abs();
            heights[side(line)] += share(line) * line.height;
        }
        let scales = [0, 1]
            .map(|side| if objective.statistics.intercept { (masses[1 - side] / masses[side]).min(1.0) } else { 1.0 });
        let factors: Vec<f64> = self.lines.iter().map(|line| scales[side(line)] * share(line) * line.slope).collect();
        objective.meter.charge(1.0, objective.pass_work())?;
        let mut gradient = combine_rows(source_of(objective), objective.shift(), &factors, objective.watch)?;
        gradient.push(scales[1] * masses[1] - scales[0] * masses[0]);
        let (lines, size) = (dot(&scales, &heights) + dot(&gradient, &point.params), gradient.len());
        let slopes = objective.with_penalty(Point { gradient, ..point.clone() }).gradient;
        let rounding =
            |i: usize| objective.statistics.precision * (masses[0] + masses[1]) * objective.mean_square(i).sqrt();
        let noise = (0..size).map(rounding).collect();
        Ok(DualPoint { risk_gap: point.risk - lines, slopes, noise, near: point.params.clone() })
    }

    fn move_centres(&mut self, objective: &Objective) {
        self.imbalance = 0.0;
        for at in 0..self.centres.len() {
            let (j, centre) = &mut self.centres[at];
            let (j, step) = (*j, self.params[*j] - std::mem::replace(centre, self.params[*j]));
            self.nudge(objective, j, step);
            // A parameter that cannot move gives NaN, which `max` passes over.
            self.imbalance = self.imbalance.max(step.abs() / self.inverse_weights[j] / objective.mean_square(j).sqrt());
        }
    }
}

/// For each parameter the inverse of its ridge, or of the weight of the proximal term that stands in for one.
fn inverse_weights(objective: &Objective, point: &Point, penalised: &[bool]) -> Vec<f64> {
    let Objective { statistics, penalty, layout, .. } = *objective;
    let total_square = statistics.square[..layout.columns].iter().sum::<f64>().max(f64::MIN_POSITIVE);
    let proximal = PROXIMAL_WIDTH * first_width(point) * objective.shape().rows as f64 / total_square;
    let of_penalised = |(l2, is_penalised): (&f64, &bool)| match *l2 > 0.0 {
        true => 1.0 / l2,
        false => proximal * f64::from(*is_penalised),
    };
    let mut inverses: Vec<f64> = penalty.ridge().iter().zip(penalised).map(of_penalised).collect();
    let typical = dot(&inverses, &statistics.square);
    for j in (0..inverses.len()).filter(|j| !penalised[*j] && !statistics.is_void[*j]) {
        inverses[j] = PROXIMAL_SHARE * typical / statistics.extent[j].powi(2);
    }
    inverses
}

/// An outlier loosens the tolerance with the objective, though it does not move the minimiser. So the gap of a regression
/// counts this many times over: by how far its risk dwarfs the spread of its scores.
fn outlier_factor(objective: &Objective, point: &Point) -> f64 {
    let spread = if objective.loss.traits().link == Link::Identity { score_spread(objective, point) } else { 0.0 };
    if spread > 0.0 { (point.risk / (DWARFING * spread)).max(1.0) } else { 1.0 }
}

impl Solver for DualCoordinateAscent {
    fn traits(&self) -> Traits {
        Traits { patience: Some(usize::MAX), is_exacting: false, needs_smoothing: false }
    }

    fn begin(&mut self, objective: &Objective, params: Vec<f64>) -> Result<Point> {
        // Exact statistics have checked every value of X.
        let is_checked = objective.statistics.is_exact;
        let point = if is_checked { objective.evaluate_lightly(params)? } else { objective.evaluate(params)? };
        let (rows, columns, ridge) = (objective.shape().rows, objective.layout.columns, objective.penalty.ridge());
        let penalised = objective.penalty.penalised();
        let inverse_weights = inverse_weights(objective, &point, &penalised);
        let unshrunk: Vec<f64> = (0..=columns).map(|j| if ridge[j] > 0.0 { 0.0 } else { point.params[j] }).collect();
        crate::afford(rows * size_of::<Line>() / size_of::<f64>())?;
        *self = Self {
            total_weight: point.weight,
            is_uniform: inverse_weights[..columns].iter().all(|inverse| *inverse == inverse_weights[0]),
            inverse_weights,
            centres: (0..=columns).filter(|j| ridge[*j] == 0.0).map(|j| (j, point.params[j])).collect(),
            params: unshrunk.iter().enumerate().map(|(j, w)| objective.penalty.clamp(j, *w)).collect(),
            unshrunk: if objective.penalty.is_smooth() { Vec::new() } else { unshrunk },
            lines: vec![Line::default(); rows],
            copy: copy_by_rows(source_of(objective), objective.watch)?,
            has_unpenalised: penalised[..columns].contains(&false),
            ..Self::new(self.alternative)
        };
        let all: Vec<usize> = (0..rows).collect();
        if point.params[..columns].iter().any(|w| *w != 0.0) {
            // The slopes at a start's scores are the dual point that belongs to it.
            self.sweep(objective, &all, Some(&point.params))?;
        }
        self.active = all;
        Ok(point)
    }

    fn predict(&mut self, objective: &Objective, point: &mut Point, aim: f64) -> Result<f64> {
        // Scaling the slopes balances the intercept at a cost in proportion. Other columns need balance up to rounding.
        let cost = if self.has_unpenalised { aim / (BALANCE * objective.statistics.precision) } else { point.value };
        let least = (VALUE_ROUNDING * point.value).max(f64::MIN_POSITIVE);
        let gap = (point.value - self.lower).max(cost * self.imbalance).max(least) * outlier_factor(objective, point);
        let outlook = self.forecast.note(objective.meter.work(), gap, aim.min(STILL_TO_GO * gap));
        self.wanted = aim / gap;
        self.is_outgrown = outlook.is_some_and(|outlook| outlook.pays(self.alternative));
        Ok(gap)
    }

    fn step(&mut self, objective: &Objective, point: &Point, _report: &dyn Fn(f64)) -> Result<Progress> {
        if self.is_outgrown {
            return Ok(Progress::Outgrown);
        }
        let (mut first_gain, mut visits) = (None, VISITS * self.lines.len());
        // At a kink the gap is about the root of what the dual has left to gain.
        let quiet = self.wanted.powi(if objective.kind() == Kind::Kinked { 2 } else { 1 }).clamp(QUIET.0, QUIET.1);
        while visits >= self.active.len() {
            let order = self.shuffled();
            let gain = self.sweep(objective, &order, None)?;
            self.move_centres(objective);
            visits -= order.len();
            if order.is_empty() || gain <= quiet * *first_gain.get_or_insert(gain) {
                break;
            }
        }
        // The dual value rises at every step, but the primal one need not fall.
        let next = self.measure(objective)?;
        Ok(Progress::Moved(if next.value <= point.value { next } else { point.clone() }))
    }

    fn evidence(&mut self, objective: &Objective, point: &mut Point, _is_last: bool) -> Result<Evidence> {
        // The certificate rests on a pass that checks what it reads.
        let Point { value, risk, .. } = objective.evaluate_with(Request::Value, point.params.clone())?;
        (point.value, point.risk) = (value, risk);
        let dual_point = self.dual_point(objective, point)?;
        point.gradient.clone_from(&dual_point.slopes);
        Ok(Evidence::Dual(dual_point))
    }
}
