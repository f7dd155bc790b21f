//! A quadratic model of the risk over some columns, and the step that minimises it with the penalty.

use faer::linalg::solvers::{Solve, SolveLstsq};
use faer::{Col, Mat, MatRef, Side};

use super::subproblem::Subproblem;
use crate::algorithm::geometry::{Geometry, is_well_conditioned};
use crate::algorithm::objective::{Objective, Point, moved};
use crate::penalty::Penalty;
use crate::risk::Want;
use crate::simd::dot;
use crate::{Error, Result};

/// The least damping that keeps a singular matrix solvable.
pub const LEAST_DAMPING: f64 = 1e-13;

/// The coordinates of a model: the parameters of some columns, or a basis for them.
pub struct Space {
    pub columns: Vec<usize>,
    parameters: Vec<usize>,
    penalty: Penalty,
    /// The basis for each output side by side, and the ridge's Hessian in it.
    whitening: Option<(Mat<f64>, Mat<f64>)>,
    /// The basis in which passes form their products, if they must.
    harsh: Option<Mat<f64>>,
}

pub struct Step {
    pub to: Vec<f64>,
    /// The step in the coordinates of the space.
    reduced: Col<f64>,
    /// How much the model falls.
    pub decrease: f64,
    /// Whether the model is so nearly singular that the decrease may be understated.
    pub doubtful: bool,
    /// Whether the step leaves slopes that the penalty does not balance, so that the decrease is no bound.
    pub unbalanced: bool,
}

impl Space {
    pub fn new(objective: &Objective, columns: Vec<usize>, geometry: Option<&Geometry>) -> Self {
        let (parameters, outputs) = (objective.parameters_of(&columns), objective.outputs);
        let penalty = objective.penalty.restricted(&parameters);
        let geometry = geometry.filter(|_| penalty.is_smooth());
        let whitening = geometry.map(|geometry| {
            let basis = geometry.basis.kron(Mat::<f64>::identity(outputs, outputs));
            let ridge =
                basis.transpose() * Mat::from_fn(basis.nrows(), basis.ncols(), |i, k| penalty.l2[i] * basis[(i, k)]);
            (basis, ridge)
        });
        let harsh = geometry.filter(|geometry| geometry.harsh).map(|geometry| geometry.basis.clone());
        Self { columns, parameters, penalty, whitening, harsh }
    }

    pub fn size(&self) -> usize {
        self.parameters.len()
    }

    pub fn pass_basis(&self) -> Option<MatRef<'_, f64>> {
        self.harsh.as_ref().map(Mat::as_ref)
    }

    pub fn want(&self) -> Want<'_> {
        Want::Hessian { columns: &self.columns, basis: self.pass_basis() }
    }

    /// A Hessian from a pass, in the coordinates of the space.
    pub fn reduce_matrix(&self, hessian: Mat<f64>) -> Mat<f64> {
        match &self.whitening {
            Some((basis, _)) if self.harsh.is_none() => basis.transpose() * hessian * basis,
            _ => hessian,
        }
    }

    fn reduce(&self, gradient: &[f64]) -> Col<f64> {
        let part = Col::from_fn(self.size(), |i| gradient[self.parameters[i]]);
        self.whitening.as_ref().map(|(basis, _)| basis.transpose() * &part).unwrap_or(part)
    }

    /// The curvature that a coordinate would have under a loss of unit curvature.
    fn unit(&self, objective: &Objective, i: usize) -> f64 {
        let square =
            if self.whitening.is_some() { 1.0 } else { objective.square(self.parameters[i] / objective.outputs) };
        if square > 0.0 { square } else { 1.0 }
    }

    /// Adds curvature along a shift of all of a column's classes, which changes no probability.
    fn pin_classes(
        &self,
        objective: &Objective,
        stiffness: f64,
        matrix: &mut Mat<f64>,
        pinned: impl Fn(usize) -> bool,
    ) {
        let outputs = objective.outputs;
        for first in (0..matrix.nrows()).step_by(outputs).filter(|first| outputs > 1 && pinned(*first)) {
            let curvature = stiffness * self.unit(objective, first) / outputs as f64;
            (0..outputs * outputs).for_each(|at| matrix[(first + at / outputs, first + at % outputs)] += curvature);
        }
    }

    /// What damping adds to a coordinate of this curvature.
    fn damping(&self, objective: &Objective, point: &Point, i: usize, curvature: f64, damping: f64) -> f64 {
        LEAST_DAMPING * curvature + damping * point.stiffness() * self.unit(objective, i)
    }

    /// The risk's Hessian plus the ridge and the damping.
    fn complete(&self, objective: &Objective, point: &Point, mut matrix: Mat<f64>, damping: f64) -> Mat<f64> {
        let (stiffness, smooth) = (point.stiffness(), self.penalty.is_smooth());
        let untouched = if smooth || objective.outputs == 1 { Vec::new() } else { self.penalty.untouched() };
        self.pin_classes(objective, stiffness, &mut matrix, |i| smooth || untouched[i]);
        match &self.whitening {
            Some((_, ridge)) => matrix += ridge,
            None => (0..self.size()).for_each(|i| matrix[(i, i)] += self.penalty.l2[i]),
        }
        for i in (0..matrix.nrows()).filter(|_| damping > 0.0) {
            matrix[(i, i)] += self.damping(objective, point, i, matrix[(i, i)], damping);
        }
        matrix
    }

    /// Whether the columns are clearly independent under this Hessian, with or without help from the ridge.
    pub fn is_sound(&self, objective: &Objective, point: &Point, hessian: &Mat<f64>, with_ridge: bool) -> bool {
        let mut matrix = hessian.clone();
        if with_ridge {
            matrix = self.complete(objective, point, matrix, 0.0);
        } else {
            self.pin_classes(objective, point.stiffness(), &mut matrix, |_| true);
        }
        let noise = |i: usize| point.curvature * objective.survey.noise[self.parameters[i] / objective.outputs].powi(2);
        is_well_conditioned(matrix, noise)
    }

    /// Minimises the model at `point`. `damping` is relative to the loss's typical curvature.
    pub fn step(&self, objective: &Objective, point: &Point, hessian: &Mat<f64>, damping: f64) -> Result<Step> {
        self.step_by(objective, point, hessian, damping, false)
    }

    /// As `step`. A smooth model is minimised by a factorisation, unless it is to be done `by_coordinates`.
    pub fn step_by(
        &self,
        objective: &Objective,
        point: &Point,
        hessian: &Mat<f64>,
        damping: f64,
        by_coordinates: bool,
    ) -> Result<Step> {
        let (gradient, mut to) = (self.reduce(&point.gradient), point.params.clone());
        if !self.penalty.is_smooth() || by_coordinates && self.whitening.is_none() {
            let matrix = self.complete(objective, point, hessian.clone(), damping.max(LEAST_DAMPING));
            let from: Vec<f64> = self.parameters.iter().map(|i| to[*i]).collect();
            let mut subproblem =
                Subproblem::new(&matrix, &self.penalty, from.clone(), gradient.iter().copied().collect());
            // A large model is not worth much more work than the passes that would replace it.
            let pass = objective.shape().rows.saturating_mul(objective.shape().entries + 8).saturating_mul(50);
            let factorisations = 4 + pass.max(100_000_000) / self.size().max(1).pow(3);
            let solved = subproblem.solve(1e-3 * objective.rounding(point), factorisations, objective.watch)?;
            let reduced = Col::from_fn(from.len(), |i| subproblem.params[i] - from[i]);
            let smooth_rise = reduced.transpose() * (gradient + &matrix * &reduced * 0.5);
            let decrease = (-smooth_rise - self.penalty.sharp_change(&from, &subproblem.params)).max(0.0);
            self.parameters.iter().zip(&subproblem.params).for_each(|(i, value)| to[*i] = *value);
            let added = |i: usize| self.damping(objective, point, i, matrix[(i, i)], damping.max(LEAST_DAMPING));
            let unbalanced = decrease < 1e-4 * point.value
                && self
                    .is_unbalanced(objective, point, &mut subproblem, |i, further| added(i) * (reduced[i] + further));
            return Ok(Step { to, reduced, decrease, doubtful: subproblem.doubtful || !solved, unbalanced });
        }
        let fallbacks = (0..10).map(|k| damping.max(LEAST_DAMPING) * 100f64.powi(k));
        for (attempt, damping) in [damping].into_iter().chain(fallbacks).enumerate() {
            let Ok(cholesky) = self.complete(objective, point, hessian.clone(), damping).llt(Side::Lower) else {
                continue;
            };
            let reduced = -cholesky.solve(&gradient);
            let step = self.whitening.as_ref().map_or_else(|| reduced.clone(), |(basis, _)| basis * &reduced);
            self.parameters.iter().zip(step.iter()).for_each(|(i, step)| to[*i] += step);
            let decrease = -0.5 * (gradient.transpose() * &reduced);
            return Ok(Step { to, reduced, decrease: decrease.max(0.0), doubtful: attempt > 0, unbalanced: false });
        }
        Err(Error::Input("the curvature of the objective overflows: rescale y or the offset".into()))
    }

    /// Along a direction of no curvature the damping holds a step back, however much the penalty would fall. The
    /// model's decrease then shows nothing, but the slopes at its minimiser do. `held` gives the slope that the
    /// damping bears in a coordinate, if that moves so much further.
    fn is_unbalanced(
        &self,
        objective: &Objective,
        point: &Point,
        solved: &mut Subproblem,
        held: impl Fn(usize, f64) -> f64,
    ) -> bool {
        let (penalty, weights) = (&self.penalty, self.penalty.sharp_weights());
        let negligible = point.value * objective.balance();
        let is_off = |i: usize, slope: f64| {
            let noise = 100.0 * f64::EPSILON * (self.unit(objective, i) * point.slope_squares).sqrt();
            let excused = if weights[i] > 0.0 { noise.min(1e-2 * weights[i]) } else { 100.0 * noise };
            slope.abs() > 1e-5 * weights[i] + excused + (0.01 * penalty.l2[i] * negligible).sqrt()
        };
        let slopes = penalty.steepest(&solved.params, &solved.gradient);
        // Slopes that come from the parameters' last digits vanish after one more step, taken on paper.
        (0..slopes.len()).any(|i| is_off(i, slopes[i].abs() + held(i, 0.0).abs()))
            && solved.direction_along(&slopes).is_none_or(|step| {
                -dot(&slopes, &step) > negligible || (0..step.len()).any(|i| is_off(i, held(i, step[i])))
            })
    }

    /// The part of the parameters that lies along directions of almost no curvature, if that moves any score much.
    pub fn flat_part(&self, objective: &Objective, point: &Point, hessian: &Mat<f64>) -> Option<Vec<f64>> {
        const FLAT: f64 = 1e-9;
        let extent = |i: usize| objective.survey.extent[self.parameters[i] / objective.outputs];
        let reach = |part: &Col<f64>| (0..self.size()).map(|i| extent(i) * part[i].abs()).sum::<f64>();
        let mut part = Col::from_fn(self.size(), |i| point.params[self.parameters[i]]);
        // No curvature vanishes before some score is far out.
        if reach(&part) < 15.0
            || self.penalty.penalised().iter().rev().skip(objective.outputs).all(|penalised| *penalised)
        {
            return None;
        }
        let cholesky = self.complete(objective, point, hessian.clone(), FLAT).llt(Side::Lower).ok()?;
        if let Some((basis, _)) = &self.whitening {
            let scaled = Mat::from_fn(basis.nrows(), basis.ncols(), |i, k| extent(i) * basis[(i, k)]);
            part = scaled.col_piv_qr().solve_lstsq(Col::from_fn(self.size(), |i| extent(i) * part[i]));
        }
        for _ in 0..3 {
            part = cholesky
                .solve(Col::from_fn(part.nrows(), |i| FLAT * point.stiffness() * self.unit(objective, i) * part[i]));
        }
        let (part, mut direction) =
            (self.whitening.as_ref().map(|(basis, _)| basis * &part).unwrap_or(part), vec![0.0; objective.size()]);
        self.parameters.iter().zip(part.iter()).for_each(|(i, value)| direction[*i] = *value);
        (reach(&part) > 1.0).then_some(direction)
    }

    /// The BFGS update: makes `hessian` agree with the change of gradient over `length` × `step`.
    pub fn learn(&self, objective: &Objective, hessian: &mut Mat<f64>, step: &Step, length: f64, ends: [&Point; 2]) {
        let risk_gradient = |point: &Point| {
            let terms = point.gradient.iter().zip(&point.params).zip(&objective.penalty.l2);
            terms.map(|((g, w), l2)| g - l2 * w).collect::<Vec<f64>>()
        };
        let change = self.reduce(&moved(&risk_gradient(ends[1]), -1.0, &risk_gradient(ends[0])));
        let step = &step.reduced * length;
        let expected = &*hessian * &step;
        let (seen, modelled) = (step.transpose() * &change, step.transpose() * &expected);
        if seen > 1e-4 * modelled && modelled > 0.0 && seen > objective.rounding(ends[1]) {
            *hessian +=
                &change * change.transpose() * (1.0 / seen) - &expected * expected.transpose() * (1.0 / modelled);
        }
    }
}

/// The largest move of any score along `direction`, bounded from the survey if that is enough to stay below `enough`.
pub fn reach(objective: &Objective, direction: &[f64], enough: f64) -> Result<f64> {
    let extents: Vec<f64> = (0..direction.len()).map(|i| objective.survey.extent[i / objective.outputs]).collect();
    let bound = dot(&direction.iter().map(|step| step.abs()).collect::<Vec<_>>(), &extents);
    let intercepts_only = direction[..direction.len() - objective.outputs].iter().all(|step| *step == 0.0);
    if intercepts_only || bound <= enough && objective.survey.exact {
        return Ok(bound);
    }
    Ok(objective.run(Want::Reach, direction)?.reach)
}
