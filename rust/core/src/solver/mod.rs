//! Solvers, which only take steps, and the one loop that runs them.

mod active_set;
mod continuation;
mod coordinate;
mod dual;
mod elimination;
mod forecast;
mod gauss_newton;
mod gradient;
mod interior;
mod kernel_newton;
mod lbfgs;
mod line_search;
mod monitor;
mod newton;
mod newton_cg;
mod observer;
mod preconditioned;
mod quadratic;
mod run;
mod smoothing;
pub mod stochastic;
mod working_set;

pub use self::active_set::{Accuracy, ActiveSet};
pub use self::continuation::{Relaxation, follow};
pub use self::coordinate::CoordinateDescent;
pub use self::dual::DualCoordinateAscent;
pub use self::elimination::EliminatingNewton;
pub use self::gauss_newton::GaussNewton;
pub use self::gradient::{Fista, GradientDescent, Schedule, Step};
pub use self::interior::interior_point;
pub use self::kernel_newton::KernelNewton;
pub use self::lbfgs::Lbfgs;
pub use self::monitor::{Callback, Monitor, Record};
pub use self::newton::{Hessians, Newton};
pub use self::newton_cg::NewtonCg;
pub use self::observer::{Findings, Observer, Projector};
pub use self::preconditioned::PreconditionedLbfgs;
pub use self::run::{Goal, Outcome};
pub use self::smoothing::{first_width, minimise, narrow};
pub use self::working_set::{Backing, WorkingSet};
use crate::Result;
use crate::certify::Evidence;
use crate::objective::{Descent, Objective, Point};

/// A step with less than this relative decrease changes no digit of the value.
const IMPERCEPTIBLE: f64 = 1e-24;

/// What came of a step.
pub enum Progress {
    Moved(Point),
    /// It found nothing lower, and has changed something for another try.
    Adjusted,
    /// It found nothing lower, and has nothing left to try.
    Stuck,
    /// The problem needs a solver of another kind.
    Outgrown,
}

/// What the loop needs to know of a solver.
#[derive(Clone, Copy)]
pub struct Traits {
    /// How many steps in a row may show no progress before it counts as stuck. `None` for given or random steps.
    pub patience: Option<usize>,
    /// Whether its last steps are so cheap that it should go beyond the tolerance, to `Tolerance::aim`.
    pub is_exacting: bool,
    /// Whether it needs the kinks of a loss smoothed.
    pub needs_smoothing: bool,
}

/// A way to take steps. For each iterate the loop calls `predict`, perhaps `evidence`, and then `step`.
pub trait Solver {
    fn traits(&self) -> Traits;

    /// The first point of a run. The objective may differ from that of the last run in its rows, smoothing or penalty.
    fn begin(&mut self, objective: &Objective, params: Vec<f64>) -> Result<Point> {
        objective.evaluate(params)
    }

    /// The solver's own estimate of the gap. It need be accurate only if it is below `aim`.
    fn predict(&mut self, objective: &Objective, point: &mut Point, _aim: f64) -> Result<f64> {
        Ok(Descent::new(objective, point).estimate)
    }

    /// How many times its estimate the gap from its evidence will be.
    fn looseness(&self) -> f64 {
        1.0
    }

    /// `report` takes the share of this step that is done.
    fn step(&mut self, objective: &Objective, point: &Point, report: &dyn Fn(f64)) -> Result<Progress>;

    /// `is_last` says that no step will follow.
    fn evidence(&mut self, _objective: &Objective, _point: &mut Point, is_last: bool) -> Result<Evidence> {
        Ok(Evidence::Gradient { thorough: is_last })
    }

    /// After evidence that showed far less than was predicted: makes the next better, or returns false if it cannot.
    fn improve_evidence(&mut self) -> bool {
        false
    }

    /// Last steps from a point that meets the tolerance, where they are cheap.
    fn polish(&mut self, _objective: &Objective, point: Point) -> Result<Point> {
        Ok(point)
    }

    /// The predictor step of a continuation: the minimiser of a quadratic model of `objective`, if it can make one.
    fn extrapolate(&mut self, _objective: &Objective, _params: &[f64]) -> Result<Option<Vec<f64>>> {
        Ok(None)
    }
}

/// The point `to`, unless it is higher by more than rounding. The gain of a polishing step may be too small to show.
fn unless_higher(objective: &Objective, point: Point, to: Vec<f64>) -> Result<Point> {
    let next = objective.evaluate(to)?;
    Ok(if next.value <= point.value + objective.value_noise(&point) { next } else { point })
}

#[cfg(test)]
mod tests;
