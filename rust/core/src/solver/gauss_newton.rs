//! Damped Gauss-Newton (Levenberg 1944; Marquardt 1963), as Moré's (1978) scaled trust-region method.
//!
//! Its model is Newton's for the linearised scores, under any loss and penalty, from a QR factorisation of the Jacobian.

use faer::Mat;

use super::quadratic::{Curvature, Proposal};
use super::{Progress, Solver, Traits};
use crate::Result;
use crate::certify::Evidence;
use crate::loss::Kind;
use crate::objective::{Objective, Point};
use crate::query::Request;

/// A step is taken if it gains the first share of what the model promised. Below the second the region shrinks, and
/// above the third it grows.
const AGREEMENT: (f64, f64, f64) = (1e-4, 0.25, 0.75);
/// The factors by which the region then changes, from the length of the step.
const RESIZING: (f64, f64) = (0.25, 2.0);
/// A damped step is between these shares of the radius.
const FILLING: (f64, f64) = (0.9, 1.1);
/// The least damping, relative to the Hessian's diagonal, that leaves a step free of the rounding of its factor.
const LEAST_DAMPING: f64 = 1e-24;
/// Where parameters can stand in for each other, the errors of a Jacobian from differences promise a gain that no step
/// finds. This much damping removes it.
const NOISE_DAMPING: f64 = 1e-8;
/// A start of zero gives no scale, so the first region also allows a step that removes this share of the residuals.
const FIRST_REACH: f64 = 0.1;
/// Bisection narrows any range of dampings enough within this many trials.
const MOST_TRIALS: usize = 30;
/// With large residuals the convergence is linear, so the last digits may take this many steps.
const MOST_POLISHING: usize = 100;
/// The value cannot show what such a step gains, but must not rise by this share.
const POLISHING_RISE: f64 = 1e-10;
const PATIENCE: usize = 8;

pub struct GaussNewton {
    parameters: Vec<usize>,
    root: Curvature,
    /// For each of `parameters`, the largest curvature so far. Lengths are measured in these units.
    scales: Vec<f64>,
    radius: f64,
    /// Whether a step was taken since the scales were reset.
    has_moved: bool,
    /// The first radius, as a multiple of the length of the start.
    boldness: f64,
    /// Whether the first region was too small for the undamped step.
    pub was_held_back: bool,
}

impl Default for GaussNewton {
    fn default() -> Self {
        Self {
            parameters: Vec::new(),
            root: Curvature::Root(Mat::new()),
            scales: Vec::new(),
            radius: 0.0,
            has_moved: false,
            boldness: 1.0,
            was_held_back: false,
        }
    }
}

impl GaussNewton {
    /// With MINPACK's first radius, which lets the first step go far from the start.
    pub fn bold() -> Self {
        Self { boldness: 100.0, ..Self::default() }
    }

    /// Evaluates the objective, and takes the model at that point.
    fn linearise(&mut self, objective: &Objective, params: Vec<f64>) -> Result<Point> {
        let mut point = objective.evaluate_with(Request::HessianRoot(&self.parameters), params)?;
        self.root = Curvature::Root(point.hessian.take().expect("asked for"));
        self.scales.iter_mut().enumerate().for_each(|(a, scale)| *scale = scale.max(self.root.entry(a, a)));
        Ok(point)
    }

    /// Takes the scales and the radius from this point alone.
    fn reset_region(&mut self, objective: &Objective, point: &Point) {
        let curvature = point.typical_curvature();
        let scale = |(a, i): (usize, &usize)| match self.root.entry(a, a) {
            own if own > 0.0 && !objective.kind().is_piecewise() => own,
            // Where the loss is straight, the Hessian says nothing of a parameter's unit.
            _ => curvature * objective.mean_square(*i) + objective.penalty.ridge()[*i],
        };
        self.scales = self.parameters.iter().enumerate().map(scale).collect();
        self.radius = self.length(&point.params).max(FIRST_REACH * (point.slope_squares / curvature).sqrt());
        self.has_moved = false;
    }

    fn length(&self, step: &[f64]) -> f64 {
        self.parameters.iter().zip(&self.scales).map(|(i, scale)| scale * step[*i].powi(2)).sum::<f64>().sqrt()
    }

    /// The model's minimiser, damped by `floor` × the Hessian's diagonal plus `damping` × the scales.
    fn propose(&self, objective: &Objective, point: &Point, floor: f64, damping: f64) -> Result<Proposal> {
        let entry = |(a, scale): (usize, &f64)| {
            let own = self.root.entry(a, a);
            floor * if own > 0.0 { own } else { *scale } + damping * scale
        };
        let added: Vec<f64> = self.scales.iter().enumerate().map(entry).collect();
        let negligible = f64::EPSILON.powi(2) * point.value.abs();
        Proposal::minimising((objective, point), &self.parameters, &self.root, &added, negligible)
    }

    /// The model's minimiser within the region, and what the undamped model gains there.
    fn within_region(&self, objective: &Objective, point: &Point) -> Result<Proposal> {
        let mut proposal = self.propose(objective, point, LEAST_DAMPING, 0.0)?;
        if self.length(&proposal.step) <= FILLING.1 * self.radius {
            return Ok(proposal);
        }
        // No step is longer than the scaled slope over the damping.
        let slopes = objective.penalty.least_subgradient(&point.params, &point.gradient);
        let squares = self.parameters.iter().zip(&self.scales).map(|(i, scale)| slopes[*i].powi(2) / scale);
        let mut high = squares.sum::<f64>().sqrt() / self.radius;
        let mut low = LEAST_DAMPING * high;
        for _ in 0..MOST_TRIALS {
            let damping = low.sqrt() * high.sqrt();
            proposal = self.propose(objective, point, LEAST_DAMPING, damping)?;
            let length = self.length(&proposal.step);
            proposal.decrease += 0.5 * damping * length * length;
            match length / self.radius {
                share if share < FILLING.0 => high = damping,
                share if share <= FILLING.1 => break,
                _ => low = damping,
            }
        }
        Ok(proposal)
    }
}

impl Solver for GaussNewton {
    fn traits(&self) -> Traits {
        Traits { patience: Some(PATIENCE), is_exacting: true, needs_smoothing: true }
    }

    fn begin(&mut self, objective: &Objective, params: Vec<f64>) -> Result<Point> {
        self.parameters = objective.movable_parameters();
        crate::afford(super::Newton::values(self.parameters.len()) as usize)?;
        self.scales.clear();
        let point = self.linearise(objective, params)?;
        self.reset_region(objective, &point);
        self.radius *= self.boldness;
        let undamped = self.propose(objective, &point, LEAST_DAMPING, 0.0)?;
        self.was_held_back = self.length(&undamped.step) > FILLING.1 * self.radius;
        Ok(point)
    }

    fn predict(&mut self, objective: &Objective, point: &mut Point, _aim: f64) -> Result<f64> {
        Ok(self.propose(objective, point, LEAST_DAMPING, 0.0)?.decrease)
    }

    fn step(&mut self, objective: &Objective, point: &Point, _report: &dyn Fn(f64)) -> Result<Progress> {
        loop {
            let Proposal { step, to, decrease } = self.within_region(objective, point)?;
            // Below the rounding of the value, no step can be judged.
            if to == point.params || decrease.is_nan() || decrease <= f64::EPSILON * point.value.abs() {
                if !self.has_moved {
                    return Ok(Progress::Stuck);
                }
                // A curvature from a far start may be so large that it holds its parameter in place.
                self.reset_region(objective, point);
                return Ok(Progress::Adjusted);
            }
            let (agreement, length) = ((point.value - objective.value(&to)?) / decrease, self.length(&step));
            if agreement < AGREEMENT.1 {
                self.radius = RESIZING.0 * length.min(self.radius);
            } else if agreement > AGREEMENT.2 {
                self.radius = self.radius.max(RESIZING.1 * length);
            }
            if agreement > AGREEMENT.0 {
                self.has_moved = true;
                return self.linearise(objective, to).map(Progress::Moved);
            }
        }
    }

    fn evidence(&mut self, objective: &Objective, point: &mut Point, is_last: bool) -> Result<Evidence> {
        let floor = if is_last { NOISE_DAMPING } else { LEAST_DAMPING };
        Ok(Evidence::Decrease(self.propose(objective, point, floor, 0.0)?.decrease))
    }

    /// Least squares goes on with full steps for as long as they shrink, which is until only rounding is left.
    fn polish(&mut self, objective: &Objective, mut point: Point) -> Result<Point> {
        let mut proposal = self.propose(objective, &point, LEAST_DAMPING, 0.0)?;
        for _ in 0..if objective.loss.traits().kind == Kind::Quadratic { MOST_POLISHING } else { 1 } {
            if objective.value(&proposal.to)? > point.value + POLISHING_RISE * point.value.abs() {
                break;
            }
            let next = self.linearise(objective, proposal.to)?;
            let following = self.propose(objective, &next, LEAST_DAMPING, 0.0)?;
            if following.decrease.is_nan() || following.decrease >= proposal.decrease {
                break;
            }
            (point, proposal) = (next, following);
        }
        Ok(point)
    }

    fn extrapolate(&mut self, objective: &Objective, params: &[f64]) -> Result<Option<Vec<f64>>> {
        let point = self.linearise(objective, params.to_vec())?;
        Ok(Some(self.propose(objective, &point, LEAST_DAMPING, 0.0)?.to))
    }
}
