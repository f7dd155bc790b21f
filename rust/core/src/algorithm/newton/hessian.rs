//! When the Hessian is measured, on how many rows, and in which basis.

use faer::Mat;

use super::model::{LEAST_DAMPING, Space, Step};
use super::{Newton, Style};
use crate::Result;
use crate::algorithm::geometry::Geometry;
use crate::algorithm::objective::{Objective, Point};
use crate::loss::Kind;
use crate::risk::Want;

pub struct Hessian {
    /// As the pass gave it.
    pub measured: Mat<f64>,
    /// With BFGS updates, if there were any.
    pub learned: Option<Mat<f64>>,
    pub at: Vec<f64>,
    pub stride: usize,
    /// The sample's share of the total weight.
    pub share: f64,
    /// Iterations since it was measured.
    pub age: usize,
}

impl Newton {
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

    pub(super) fn next_want(&self, objective: &Objective) -> Want<'_> {
        if self.fuses(objective) && !self.space.columns.is_empty() { self.space.want() } else { Want::Gradient }
    }

    pub(super) fn measure(&mut self, objective: &Objective, point: &mut Point) -> Result<()> {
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
    pub(super) fn secure(&mut self, objective: &Objective, point: &mut Point) -> Result<bool> {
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

    /// After slow progress, decides whether a new Hessian is due, and from how large a sample.
    pub(super) fn renew(&mut self, objective: &Objective, ratio: f64) -> bool {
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
    pub(super) fn adapt(&mut self, objective: &Objective, from: &Point, step: &Step, found: Option<&(Point, f64)>) {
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
