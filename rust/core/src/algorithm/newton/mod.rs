//! Proximal Newton with a dense Hessian. The Hessian may come from a sample, be kept up to date by BFGS, and cover only
//! a working set of columns. The gradient is always exact.

mod hessian;
mod model;
mod proof;
mod subproblem;
mod working_set;

use self::hessian::Hessian;
pub use self::model::reach;
use self::model::{LEAST_DAMPING, Space, Step};
pub use self::proof::separation;
pub use self::working_set::CAPACITY;
use super::driver::{Driver, Goal, Outcome, Verdict};
use super::geometry::Geometry;
use super::objective::{Objective, Point};
use super::search::search;
use crate::Result;
use crate::risk::Want;

/// What a fit hands to the next on a path, whose penalty differs but whose risk is the same.
pub struct Carried {
    /// The last point, with the gradient of the risk alone.
    point: Option<Point>,
    columns: Vec<usize>,
    hessian: Option<Hessian>,
    rank: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// Samples and reuses Hessians.
    Thrifty,
    /// Measures the exact Hessian at every iteration.
    Exact,
    /// As `Exact`, and minimises each model by coordinates even if the penalty is smooth.
    ByCoordinates,
}

pub struct Newton {
    style: Style,
    /// The rank, if an earlier fit found it.
    rank: Option<usize>,
    /// Whether the space is a working set.
    partial: bool,
    /// The most parameters in a working set. Beyond it the fit ends with an infinite gap.
    pub capacity: usize,
    space: Space,
    geometry: Option<Geometry>,
    hessian: Option<Hessian>,
    /// The finest sample that slow progress has called for.
    stride_limit: usize,
    damping: f64,
    fallback: Option<Vec<f64>>,
}

impl Newton {
    pub fn new(objective: &Objective, style: Style) -> Self {
        let columns = objective.movable();
        let partial = columns.len() * objective.outputs > 256 && !objective.penalty.is_smooth();
        let space = Space::new(objective, if partial { Vec::new() } else { columns }, None);
        Self {
            style,
            rank: None,
            capacity: CAPACITY,
            partial,
            space,
            geometry: None,
            hessian: None,
            stride_limit: usize::MAX,
            damping: 0.0,
            fallback: None,
        }
    }

    /// Gives a safe start, for when the real one comes from a sample and proves to be bad on the rows that it missed.
    pub fn fall_back_on(&mut self, start: Vec<f64>) {
        self.fallback = Some(start);
    }

    /// The decrease of one step, with the Hessian of a sample just large enough for a rough figure.
    pub fn estimate(&self, objective: &Objective, point: Point) -> Result<f64> {
        let rows = (20 * self.space.size()).max(2000);
        let (columns, sample) = (objective.movable(), objective.sampled((objective.shape().rows / rows).max(1)));
        let (hessian, weight) = sample.hessian(&point.params, &columns, None)?;
        if weight == 0.0 {
            return Ok(point.value);
        }
        Ok(Space::new(objective, columns, None)
            .step(objective, &point, &hessian, 0.1 / rows as f64)?
            .decrease
            .min(point.value))
    }

    fn step(&self, objective: &Objective, point: &Point) -> Result<Step> {
        let hessian = self.hessian.as_ref().expect("measured before each step");
        // A sample alone may be separable or singular where the data is not.
        let least = if objective.stride > 1 { 1e-3 / objective.shape().rows as f64 } else { 0.0 };
        let (matrix, damping) = (hessian.learned.as_ref().unwrap_or(&hessian.measured), self.damping.max(least));
        let mut step = self.space.step_by(objective, point, matrix, damping, self.style == Style::ByCoordinates)?;
        // Without a whitening basis, nothing else keeps a step out of the null space.
        if let Some(project) = self.geometry.as_ref().and_then(|geometry| geometry.projector.as_ref())
            && !objective.penalty.is_smooth()
        {
            project(&mut step.to);
        }
        Ok(step)
    }

    /// Takes one full step on `model`, which differs from `objective` only in its smoothing, if that is lower.
    pub fn leap(&mut self, model: &Objective, objective: &Objective, params: Vec<f64>) -> Result<Vec<f64>> {
        if self.space.columns.is_empty() {
            return Ok(params);
        }
        let mut point = model.evaluate_with(self.space.want(), params)?;
        self.measure(model, &mut point)?;
        let measured = self.hessian.take().expect("just measured").measured;
        let to = self.space.step(model, &point, &measured, LEAST_DAMPING)?.to;
        let value = |params: &[f64]| objective.evaluate_with(Want::Value, params.to_vec()).map(|point| point.value);
        Ok(if value(&to)? <= value(&point.params)? { to } else { point.params })
    }

    pub fn minimize(
        &mut self,
        objective: &Objective,
        start: Vec<f64>,
        goal: Goal,
        driver: &mut Driver,
    ) -> Result<Outcome> {
        (self.hessian, self.damping) = (None, if objective.is_piecewise() { 1e-3 } else { 0.0 });
        let carried = driver.carried.take().and_then(|carried| self.resume(objective, carried, &start));
        let mut point = carried.map_or_else(|| objective.evaluate_with(self.next_want(objective), start), Ok)?;
        if let Some(safe) = self.fallback.take() {
            let null = objective.sampled(64).evaluate_with(Want::Value, safe.clone())?.value;
            driver.note_height(null);
            if point.value > 2.0 * null {
                point = objective.evaluate(safe)?;
            }
        }
        driver.begin(objective, &point)?;
        let (mut previous, mut idle, mut doubts, mut first) = (f64::INFINITY, 0, 0, true);
        loop {
            let mut covered = true;
            if self.partial {
                let choice = working_set::choose(objective, &point, &self.space.columns, self.capacity);
                if let Some(columns) = choice.columns {
                    (self.space, self.hessian, point.hessian) = (Space::new(objective, columns, None), None, None);
                }
                if choice.overflows && objective.size() > self.capacity {
                    return Ok(Outcome::estimated(point, Verdict::Stalled, f64::INFINITY));
                }
                covered = choice.covered;
            }
            if point.hessian.is_some() || self.hessian.is_none() {
                self.measure(objective, &mut point)?;
            }
            if std::mem::take(&mut first) {
                self.secure(objective, &mut point)?;
            }
            let mut step = self.step(objective, &point)?;
            let target = match goal {
                Goal::Proof => driver.aim(objective, &point, step.decrease),
                Goal::Rough(gap) => gap.max(objective.rounding(&point)),
            };
            if step.decrease > target
                && step.decrease > 0.03 * previous
                && self.renew(objective, step.decrease / previous)
            {
                self.measure(objective, &mut point)?;
                step = self.step(objective, &point)?;
            }
            if step.decrease <= target && self.damping > LEAST_DAMPING {
                self.damping = LEAST_DAMPING;
                step = self.step(objective, &point)?;
            }
            // Towards an infimum the steps stay long while their gains fall by a steady factor.
            let receding = goal == Goal::Proof && driver.is_negligible(step.decrease) && step.decrease > 0.1 * previous;
            if receding && let Some(columns) = proof::receding(objective, &point, &step)? {
                let gap = 2.0 * step.decrease;
                return self.conclude(objective, point, step, (Verdict::Unbounded(columns), gap), driver);
            }
            if covered && (step.decrease <= target || idle > 2) {
                if goal != Goal::Proof {
                    return Ok(Outcome::estimated(point, Verdict::Met, step.decrease));
                }
                if let Some((verdict, gap)) = self.prove(objective, &mut point, &mut step, target, idle > 2)? {
                    return self.conclude(objective, point, step, (verdict, gap), driver);
                }
            }
            if driver.is_spent() || idle > 3 || doubts > 200 {
                let verdict = if driver.is_spent() { Verdict::Stopped } else { Verdict::Stalled };
                let gap = if step.unbalanced { point.value } else { step.decrease };
                return Ok(Outcome::estimated(point, verdict, gap));
            }
            let found = search(objective, &point, &step.to, self.next_want(objective))?;
            let gained = found.as_ref().is_some_and(|(next, _)| objective.gained(&point, next));
            // Beside an outlier the value cannot show a gain, and the model must be believed.
            let blind =
                step.decrease < 40.0 * f64::EPSILON * point.value && step.decrease > 1e3 * objective.rounding(&point);
            idle = if gained || found.is_some() && (step.decrease < 0.6 * previous || blind) { 0 } else { idle + 1 };
            doubts += usize::from(step.doubtful && step.decrease > 0.9 * previous && !objective.is_piecewise());
            previous = step.decrease;
            self.adapt(objective, &point, &step, found.as_ref());
            if let Some((next, _)) = found {
                point = next;
                driver.advance(objective, &point)?;
            }
        }
    }

    /// Takes over an earlier fit's Hessian, and returns its last point if that is the start.
    fn resume(&mut self, objective: &Objective, carried: Carried, start: &[f64]) -> Option<Point> {
        if self.partial {
            self.space = Space::new(objective, carried.columns.clone(), None);
        }
        self.rank = carried.rank;
        self.hessian =
            carried.hessian.filter(|_| self.style == Style::Thrifty && self.space.columns == carried.columns);
        carried.point.filter(|point| point.params == start).map(|point| objective.penalised(point, 1.0))
    }
}
