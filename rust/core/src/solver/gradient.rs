//! Full-batch gradient descent.

use super::{Progress, Solver, Traits};
use crate::Result;
use crate::objective::{Meter, Objective, Point, difference, moved};
use crate::simd::dot;

/// FISTA lengthens its step by this factor after each success, so that it follows a falling curvature.
const GROWTH: f64 = 1.1;
/// A step that had to be halved down to this finds nothing but rounding.
const SHORTEST: f64 = 1e-30;
/// Momentum carries it uphill for many steps on an ill-conditioned problem.
const PATIENCE: usize = 1000;

/// Fills the slice with the steps of the updates from this one on. The first is update 0.
pub type Schedule<'a> = &'a (dyn Fn(usize, &mut [f64]) -> Result<()> + Sync);

#[derive(Clone, Copy)]
pub enum Step<'a> {
    /// The algorithm chooses its own scaling and steps.
    Own,
    /// The textbook recursion, in the user's coordinates.
    Fixed(f64),
    Scheduled(Schedule<'a>),
}

impl Step<'_> {
    pub fn is_given(self) -> bool {
        !matches!(self, Self::Own)
    }

    /// Fills `out` with the steps from update `first` on. An algorithm's own step counts as 1.
    pub(crate) fn fill(self, first: usize, out: &mut [f64]) -> Result<()> {
        match self {
            Self::Own => out.fill(1.0),
            Self::Fixed(step) => out.fill(step),
            Self::Scheduled(schedule) => schedule(first, out)?,
        }
        Ok(())
    }
}

/// Polyak's heavy ball with given steps: v ← momentum·v + gradient, θ ← prox(θ − step·v).
pub struct GradientDescent<'a> {
    step: Step<'a>,
    momentum: f64,
    velocity: Vec<f64>,
    updates: usize,
}

impl<'a> GradientDescent<'a> {
    pub fn new(step: Step<'a>, momentum: f64) -> Self {
        Self { step, momentum, velocity: Vec::new(), updates: 0 }
    }
}

impl Solver for GradientDescent<'_> {
    fn traits(&self) -> Traits {
        Traits { patience: None, is_exacting: false, needs_smoothing: false }
    }

    fn begin(&mut self, objective: &Objective, params: Vec<f64>) -> Result<Point> {
        self.velocity = vec![0.0; params.len()];
        // Each update counts for one pass: the one that follows it, which gives the next gradient.
        Objective { meter: &Meter::default(), ..*objective }.evaluate(params)
    }

    fn step(&mut self, objective: &Objective, point: &Point, report: &dyn Fn(f64)) -> Result<Progress> {
        report(0.0);
        let mut length = [0.0];
        self.step.fill(self.updates, &mut length)?;
        let [length] = length;
        self.updates += 1;
        let slopes = &point.gradient[..objective.fitted_parameters()];
        self.velocity.iter_mut().zip(slopes).for_each(|(v, slope)| *v = self.momentum * *v + slope);
        let mut params = moved(&point.params, -length, &self.velocity);
        if !objective.penalty.is_smooth() && length > 0.0 {
            objective.penalty.prox(&mut params, |_| length);
            // The velocity is that of the move really made, or else momentum would weaken the penalty.
            self.velocity = point.params.iter().zip(&params).map(|(from, to)| (from - to) / length).collect();
        }
        Ok(Progress::Moved(objective.evaluate(params)?))
    }
}

/// FISTA (Beck and Teboulle 2009) on scaled columns, with the gradient restarts of O'Donoghue and Candès (2015).
#[derive(Default)]
pub struct Fista {
    inverse_curvatures: Vec<f64>,
    /// The point that momentum has carried it to, from which the next step is taken.
    ahead: Point,
    /// The inverse of the estimated Lipschitz constant.
    length: f64,
    /// Nesterov's t, which is 1 after a restart.
    t: f64,
}

impl Solver for Fista {
    fn traits(&self) -> Traits {
        Traits { patience: Some(PATIENCE), is_exacting: false, needs_smoothing: true }
    }

    fn begin(&mut self, objective: &Objective, params: Vec<f64>) -> Result<Point> {
        let point = objective.evaluate(params)?;
        let inverse_curvatures = objective.inverse_curvatures(point.typical_curvature());
        *self = Self { inverse_curvatures, ahead: point.clone(), length: 1.0, t: 1.0 };
        Ok(point)
    }

    fn step(&mut self, objective: &Objective, point: &Point, _report: &dyn Fn(f64)) -> Result<Progress> {
        let (next, gradient_map) = loop {
            let steps: Vec<f64> = self.inverse_curvatures.iter().map(|inverse| self.length * inverse).collect();
            let mut params: Vec<f64> =
                (0..steps.len()).map(|i| self.ahead.params[i] - steps[i] * self.ahead.gradient[i]).collect();
            objective.penalty.prox(&mut params, |i| steps[i]);
            let moves = difference(&params, &self.ahead.params);
            let per_step = |(moved, step): (&f64, &f64)| if *step > 0.0 { moved / step } else { 0.0 };
            let gradient_map: Vec<f64> = moves.iter().zip(&steps).map(per_step).collect();
            let next = objective.evaluate(params)?;
            // Curvature is measured by gradients, since values drown in rounding near the end.
            let curvature = dot(&difference(&next.gradient, &self.ahead.gradient), &moves);
            if next.value.is_finite() && curvature <= dot(&gradient_map, &moves) {
                break (next, gradient_map);
            }
            self.length *= 0.5;
            if self.length < SHORTEST {
                return Ok(Progress::Stuck);
            }
        };
        if next.params == point.params && self.t == 1.0 {
            return Ok(Progress::Stuck);
        }
        let advance = difference(&next.params, &point.params);
        let restarts = dot(&gradient_map, &advance) <= 0.0;
        let t = if restarts { 1.0 } else { 0.5 + (0.25 + self.t * self.t).sqrt() };
        let momentum = if restarts { 0.0 } else { (self.t - 1.0) / t };
        (self.t, self.length, self.ahead) = (t, GROWTH * self.length, next.clone());
        if momentum > 0.0 {
            let ahead = objective.evaluate(moved(&next.params, momentum, &advance))?;
            if ahead.value.is_finite() {
                self.ahead = ahead;
            }
        }
        Ok(Progress::Moved(next))
    }
}
