//! Truncated Newton (Dembo and Steihaug 1983): each step by conjugate gradients, with no matrix.

use super::line_search::search_orthant_wise;
use super::quadratic::Damping;
use super::{Progress, Solver, Traits};
use crate::Result;
use crate::objective::{Descent, Objective, Point, cg};

/// One digit a step keeps the convergence fast, and wastes little on a model that is far from the minimum.
const EFFORT: cg::Effort = cg::Effort { reduction: 0.1, iterations: 200 };
/// Keeps the step finite on dependent columns.
const LEAST_DAMPING: f64 = 1e-12;
const PATIENCE: usize = 8;

#[derive(Default)]
pub struct NewtonCg {
    damping: Damping,
}

impl Solver for NewtonCg {
    fn traits(&self) -> Traits {
        Traits { patience: Some(PATIENCE), is_exacting: false, needs_smoothing: true }
    }

    fn begin(&mut self, objective: &Objective, params: Vec<f64>) -> Result<Point> {
        self.damping = Damping::new(objective);
        objective.evaluate(params)
    }

    fn step(&mut self, objective: &Objective, point: &Point, _report: &dyn Fn(f64)) -> Result<Progress> {
        let descent = Descent::new(objective, point);
        let solved = descent.newton_step(objective, point, self.damping.share().max(LEAST_DAMPING), EFFORT)?;
        let found = search_orthant_wise(objective, point, &descent, solved.step)?;
        self.damping.adapt(found.as_ref().map(|(_, length)| *length));
        Ok(found.map_or(Progress::Adjusted, |(next, _)| Progress::Moved(next)))
    }
}
