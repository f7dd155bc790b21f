//! Coordinate descent with covariance updates, as in glmnet (Friedman, Hastie and Tibshirani 2010).
//!
//! Each step sweeps over a quadratic model of the risk, one coordinate or group at a time, and factorises nothing.

use super::line_search::{Path, Trial, search};
use super::quadratic::{Curvature, Damping, GRAM_FLOOR, Proposal, Subproblem, working_set};
use super::{Progress, Solver, Traits};
use crate::Result;
use crate::objective::{Descent, Objective, Point};

/// The most parameters in one model. Beyond it, each step takes the block with the most to gain.
const BLOCK: usize = 1024;
/// The sweeps over a model may cost this many times its Hessian, and always this much work.
const SWEEP_SHARE: f64 = 4.0;
const SWEEP_WORK: f64 = 1e6;
const PATIENCE: usize = 8;

#[derive(Default)]
pub struct CoordinateDescent {
    columns: Vec<usize>,
    damping: Damping,
    proposal: Option<Proposal>,
}

impl CoordinateDescent {
    fn choose_columns(&mut self, objective: &Objective, point: &Point) {
        if working_set::is_worthwhile(objective) {
            let choice = working_set::choose(objective, point, &self.columns, BLOCK);
            self.columns = choice.columns.unwrap_or_else(|| std::mem::take(&mut self.columns));
        } else {
            self.columns = objective.movable_columns();
        }
        if self.columns.len() * objective.layout.outputs > BLOCK {
            self.columns = working_set::greediest(objective, point, BLOCK);
        }
    }
}

impl Solver for CoordinateDescent {
    fn traits(&self) -> Traits {
        Traits { patience: Some(PATIENCE), is_exacting: false, needs_smoothing: true }
    }

    fn begin(&mut self, objective: &Objective, params: Vec<f64>) -> Result<Point> {
        self.damping = Damping::new(objective);
        objective.evaluate(params)
    }

    fn predict(&mut self, objective: &Objective, point: &mut Point, _aim: f64) -> Result<f64> {
        self.choose_columns(objective, point);
        let parameters = objective.layout.parameters_of_all(&self.columns);
        let hessian = Curvature::Gram(objective.hessian(&point.params, &self.columns)?.0);
        let damping = self.damping.diagonal(GRAM_FLOOR, (objective, point), &hessian, &parameters);
        let work = SWEEP_WORK + SWEEP_SHARE * (objective.pass_work() + objective.hessian_work(parameters.len()));
        let mut model = Subproblem::new((objective, point), &parameters, &hessian, &damping);
        model.descend(1 + (work / (parameters.len() as f64 + 1.0).powi(2)) as usize, 0.0, 0.0)?;
        let proposal = self.proposal.insert(Proposal::of(&model, &parameters, point));
        Ok(proposal.decrease.max(Descent::new(objective, point).estimate))
    }

    fn step(&mut self, objective: &Objective, point: &Point, _report: &dyn Fn(f64)) -> Result<Progress> {
        let mut proposal = self.proposal.take().expect("`predict` comes first");
        proposal.centre_classes(objective);
        let found =
            search(objective, point, Path::Straight { direction: &proposal.step, to: &proposal.to }, Trial::default())?;
        self.damping.adapt(found.as_ref().map(|(_, length)| *length));
        Ok(found.map_or(Progress::Adjusted, |(next, _)| Progress::Moved(next)))
    }
}
