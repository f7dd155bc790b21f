//! Proximal Newton with a dense Hessian. The Hessian may come from a sample, be kept up to date by BFGS, and cover only
//! a working set of columns. The gradient is always exact.

mod model;
mod proof;
mod subproblem;
mod working_set;

use faer::Mat;

pub use self::model::reach;
use self::model::{LEAST_DAMPING, Space, Step};
pub use self::proof::separation;
pub use self::working_set::CAPACITY;
use super::driver::{Driver, Goal, Outcome, Verdict};
use super::geometry::Geometry;
use super::objective::{Objective, Point};
use super::search::search;
use crate::Result;
use crate::loss::Kind;
use crate::risk::Want;

struct Hessian {
    /// As the pass gave it.
    measured: Mat<f64>,
    /// With BFGS updates, if there were any.
    learned: Option<Mat<f64>>,
    at: Vec<f64>,
    stride: usize,
    /// The sample's share of the total weight.
    share: f64,
    /// Iterations since it was measured.
    age: usize,
}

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

    /// What a Hessian of all rows costs, in gradient passes.
    fn hessian_cost(&self, objective: &Objective) -> usize {
        let entries = (objective.shape().entries + 1) * objective.outputs;
        let size = if objective.outputs > 1 { self.space.size() } else { self.space.size().min(4 * entries) };
        2 + size * size / (24 * entries)
    }

    /// The stride of the sample for the Hessian: large enough to be accurate, and no dearer than a pass or two.
    fn stride(&self, objective: &Objective) -> usize {
        let exact = self.style != Style::Thrifty
            || !objective.can_sample()
            || matches!(objective.kind(), Kind::Quadratic | Kind::Kinked);
        let (rows, size) = (objective.shape().rows, self.space.size().max(1));
        let wanted = (rows / (2 * self.hessian_cost(objective))).clamp(30 * size, 2000 * size).max(rows / 64).max(4096);
        if exact || rows < 3 * wanted { 1 } else { (rows / wanted).min(self.stride_limit) }
    }

    /// Whether the pass that evaluates the next point should measure the Hessian as well.
    fn fuses(&self, objective: &Objective) -> bool {
        let cheap = self.hessian_cost(objective) <= 3 || objective.oracle.source().is_none() || objective.is_small();
        let renews =
            self.style != Style::Thrifty || cheap || matches!(objective.kind(), Kind::Kinked | Kind::Quadratic);
        renews && self.stride(objective) == 1 && (objective.kind() != Kind::Quadratic || self.hessian.is_none())
    }

    fn next_want(&self, objective: &Objective) -> Want<'_> {
        if self.fuses(objective) && !self.space.columns.is_empty() { self.space.want() } else { Want::Gradient }
    }

    fn measure(&mut self, objective: &Objective, point: &mut Point) -> Result<()> {
        let stride = if point.hessian.is_some() { 1 } else { self.stride(objective) };
        let (matrix, weight) = match point.hessian.take() {
            Some(matrix) => (matrix, point.weight),
            None => {
                let sample = objective.sampled(objective.stride * stride);
                sample.hessian(&point.params, &self.space.columns, self.space.pass_basis())?
            }
        };
        if weight == 0.0 {
            self.stride_limit = 1;
            return self.measure(objective, point);
        }
        let (measured, at, share) = (self.space.reduce_matrix(matrix), point.params.clone(), weight / point.weight);
        self.hessian = Some(Hessian { measured, learned: None, at, stride, share, age: 0 });
        Ok(())
    }

    /// Makes sure that the columns are independent, or else changes to a basis in which they are.
    /// Returns whether anything changed.
    fn secure(&mut self, objective: &Objective, point: &mut Point) -> Result<bool> {
        if self.geometry.is_some() || self.partial || objective.stride > 1 || self.space.columns.is_empty() {
            return Ok(false);
        }
        // Where the loss has flat parts, its Hessian says nothing about the columns.
        if let Some(hessian) = self.hessian.as_ref().filter(|_| !objective.is_piecewise()) {
            if self.space.is_sound(objective, point, &hessian.measured, true) {
                return Ok(false);
            }
            if hessian.stride > 1 {
                self.stride_limit = 1;
                self.measure(objective, point)?;
                return self.secure(objective, point).map(|_| true);
            }
        }
        let geometry = Geometry::new(objective, &self.space.columns, point.stiffness())?;
        let old = std::mem::replace(&mut self.space, Space::new(objective, objective.movable(), Some(&geometry)));
        if let Some(project) = &geometry.projector {
            project(&mut point.params);
            *point = objective.evaluate(std::mem::take(&mut point.params))?;
        } else if let Some(hessian) = self.hessian.take().filter(|hessian| hessian.stride == 1 && hessian.age == 0) {
            point.hessian = (old.pass_basis().is_none() && !geometry.harsh).then_some(hessian.measured);
        }
        self.geometry = Some(geometry);
        self.measure(objective, point).map(|()| true)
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
                if choice.overflows {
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
                return Ok(Outcome::estimated(point, verdict, step.decrease));
            }
            let found = search(objective, &point, &step.to, self.next_want(objective))?;
            let gained = found.as_ref().is_some_and(|(next, _)| objective.gained(&point, next));
            // Beside an outlier the value cannot show a gain, and the model must be believed.
            let blind =
                step.decrease < 4e1 * f64::EPSILON * point.value && step.decrease > 1e3 * objective.rounding(&point);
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

    /// After slow progress, decides whether a new Hessian is due, and from how large a sample.
    fn renew(&mut self, objective: &Objective, ratio: f64) -> bool {
        let Some(Hessian { age, stride, .. }) = self.hessian else { return true };
        if objective.kind() == Kind::Quadratic || age == 0 {
            return false;
        }
        // Passes with a stale Hessian may cost as much as a new one, but no more.
        let due = age * stride * 2 >= self.hessian_cost(objective) || ratio > 0.5;
        if due && stride > 1 && ratio > 0.2 && age > 1 {
            self.stride_limit = stride.div_ceil(4);
        }
        due && (age > 1 || stride == 1)
    }

    /// Updates the damping and the Hessian from what a line search found.
    fn adapt(&mut self, objective: &Objective, from: &Point, step: &Step, found: Option<&(Point, f64)>) {
        let Some((next, length)) = found else {
            if objective.kind() != Kind::Quadratic {
                (self.hessian, self.stride_limit) = (None, 1);
            }
            return;
        };
        if objective.is_piecewise() {
            let factor = if *length < 0.5 { 1.0 / length } else { 0.1 / length.max(1.0) };
            self.damping = (self.damping * factor).clamp(LEAST_DAMPING, 1.0);
        }
        let Some(hessian) = self.hessian.as_mut().filter(|_| objective.kind() != Kind::Quadratic) else { return };
        if *length < 0.2 && hessian.age == 0 {
            self.stride_limit = self.stride_limit.min(hessian.stride.div_ceil(4));
        }
        if self.style != Style::Thrifty
            || objective.kind() == Kind::Kinked
            || !(0.2..5.0).contains(length)
            || next.hessian.is_some()
        {
            self.hessian = None;
        } else {
            hessian.age += 1;
            let learned = hessian.learned.get_or_insert_with(|| hessian.measured.clone());
            self.space.learn(objective, learned, step, *length, [from, next]);
        }
    }
}
