//! What is known of the minimum, and the status that follows.
//!
//! Solvers offer `Evidence`. Only this module turns it into a `Bound`, and only `verdict` says "converged".

mod cone;
mod duality;
mod local;
mod null_space;
mod rank;
mod screening;
mod separation;
mod status;
mod tolerance;

pub use self::duality::{DualPoint, ModelStep, gap_by_ridge, gap_of_gradient};
pub use self::null_space::NullSpace;
pub use self::rank::{Rank, dependent_columns, is_well_conditioned};
pub use self::screening::screened_bound;
pub use self::separation::may_separate;
pub use self::status::{Ending, Status, Verdict, is_separated_by, verdict};
pub use self::tolerance::{Tolerance, default_tol};
use crate::Result;
use crate::loss::{Form, Kind};
use crate::objective::{Objective, Origin, Point};

/// What a solver can show about its point.
pub enum Evidence {
    /// Nothing but the gradient. `thorough` asks for Newton's step in every free parameter, at the cost of a linear solve.
    Gradient {
        thorough: bool,
    },
    /// The minimiser of a quadratic model of the risk plus the penalty.
    Model(ModelStep),
    Dual(DualPoint),
    /// What a step in the linearised scores would gain, under a model that is not linear.
    Decrease(f64),
}

/// Lower bounds on the minimum. The default knows nothing.
#[derive(Clone, Default, Debug)]
pub struct Bound {
    /// The value of the dual problem at a feasible point.
    proven: Option<f64>,
    /// From a quadratic model, where no dual point is at hand or the loss is not known to be convex.
    estimated: Option<f64>,
    /// If the objective falls for ever, the columns along which it does. Empty for the intercept alone.
    separating: Option<Vec<usize>>,
    /// How much higher these bounds are for the loss with its kinks than for its smoothing.
    smoothing_credit: f64,
}

impl Bound {
    /// Adds what another bound on the same minimum knows.
    pub fn absorb(&mut self, other: Self) {
        let higher = |a: Option<f64>, b: Option<f64>| a.into_iter().chain(b).reduce(f64::max);
        if other.proven.or(other.estimated) >= self.proven.or(self.estimated) {
            self.smoothing_credit = other.smoothing_credit;
        }
        self.proven = higher(self.proven, other.proven);
        // An estimate holds only near the point at which it was made.
        self.estimated = other.estimated.or(self.estimated);
        self.separating = other.separating.or(self.separating.take());
    }

    /// The bound on the minimum of a loss with kinks that this bound for its smoothing implies.
    pub fn unsmoothed(self) -> Self {
        let raise = |lower: Option<f64>| lower.map(|lower| lower + self.smoothing_credit);
        Self { proven: raise(self.proven), estimated: raise(self.estimated), smoothing_credit: 0.0, ..self }
    }

    /// The same bound for a problem whose separating columns are these.
    pub fn with_columns(self, columns: &[usize]) -> Self {
        Self { separating: self.separating.map(|_| columns.to_vec()), ..self }
    }

    /// The estimate that a step would gain this much, and no more.
    pub fn of_decrease(objective: &Objective, point: &Point, decrease: f64) -> Self {
        let estimated = decrease.is_finite().then_some(point.value - decrease);
        Self { estimated, smoothing_credit: 0.5 * kink_width(objective) * point.slope_squares, ..Self::default() }
    }

    pub fn is_known(&self) -> bool {
        self.proven.or(self.estimated).is_some()
    }

    pub fn has_no_minimiser(&self) -> bool {
        self.separating.is_some()
    }

    /// How far a value may be above the minimum. It is infinite if nothing is known.
    pub fn gap(&self, value: f64) -> f64 {
        self.proven
            .into_iter()
            .chain(self.estimated)
            .map(|lower| (value - lower).max(0.0))
            .fold(f64::INFINITY, f64::min)
    }

    /// No built-in loss is below that of a perfect fit, and no penalty is negative.
    fn of_perfect_fit(objective: &Objective) -> Self {
        let least = if objective.statistics.is_exact { objective.statistics.least_risk } else { 0.0 };
        Self { proven: (objective.kind() != Kind::Opaque).then_some(least), ..Self::default() }
    }
}

/// Whether every local minimum is a global one, so that a dual point can bound it.
fn is_convex(objective: &Objective) -> bool {
    objective.is_linear() && !matches!(objective.kind(), Kind::NonConvex | Kind::Opaque)
}

/// The width to which kinks are smoothed. The conjugate of a smoothed kink is that of the kink plus width·α²/2.
fn kink_width(objective: &Objective) -> f64 {
    match (objective.kind(), objective.form) {
        (Kind::Kinked, Form::Smoothed(smoothing)) => smoothing.width,
        _ => 0.0,
    }
}

/// What the evidence shows. Work that cannot bring the gap within the tolerance is left undone.
pub fn bound(objective: &Objective, point: &Point, evidence: Evidence, tolerance: &Tolerance) -> Result<Bound> {
    let perfect = Bound::of_perfect_fit(objective);
    let may_separate = may_separate(objective);
    let is_perfect = tolerance.accepts(objective, point, &perfect)?;
    if is_perfect && !may_separate {
        return Ok(perfect);
    }
    let shifted = objective.about(Origin::Shift);
    let (objective, point) = (&shifted, &shifted.translate_point(point, objective.origin));
    let is_convex = is_convex(objective);
    let model = match evidence {
        Evidence::Decrease(decrease) => return Ok(Bound::of_decrease(objective, point, decrease)),
        _ if !objective.is_linear() => return Ok(Bound::default()),
        Evidence::Dual(dual) => return Ok(dual.bound(objective, point)),
        Evidence::Model(model) => model,
        Evidence::Gradient { thorough } => {
            let optimistic = duality::gap_of_gradient(objective, point);
            let is_cheap = !thorough && is_convex && duality::needs_only_intercepts(objective, point);
            if is_cheap && optimistic > tolerance.allowed(objective, point, optimistic)? {
                return Ok(Bound::default());
            }
            ModelStep::by_conjugate_gradients(objective, point, is_cheap)?
        }
    };
    let (mut bound, is_interior) = match () {
        // Stored columns are known only up to their rounding. Powers of them are exact, and we have rounded them.
        _ if model.has_ambiguous_rank && objective.statistics.are_powers => (Bound::default(), false),
        _ if !is_convex => (local::bound(objective, point, &model)?, false),
        _ => model.bound(objective, point)?,
    };
    if may_separate && !is_interior {
        bound.separating = separation::find(objective, point, &model.step)?;
    }
    if bound.has_no_minimiser() {
        // Along an exponential tail the quadratic model sees half of what is left to gain.
        bound.estimated = Some(point.value - 2.0 * model.decrease);
    } else if is_perfect {
        bound.absorb(perfect);
    }
    Ok(bound)
}

/// Looks for separation along Newton's step from a point about `Origin::Shift`, whose bound came from other columns.
pub fn with_separation(objective: &Objective, point: &Point, step: &[f64], bound: Bound) -> Result<Bound> {
    Ok(Bound { separating: separation::find(objective, point, step)?, ..bound })
}

/// The bound that the gradient gives with at most one more pass, if every coefficient has a penalty.
pub fn bound_in_one_pass(objective: &Objective, point: &Point) -> Result<Bound> {
    let shifted = objective.about(Origin::Shift);
    let (objective, point) = (&shifted, &shifted.translate_point(point, objective.origin));
    let is_smooth = matches!(objective.kind(), Kind::Quadratic | Kind::Smooth { .. } | Kind::PiecewiseQuadratic);
    let has_one_intercept = objective.layout.outputs == 1 || !objective.statistics.intercept;
    if !(is_smooth && objective.is_linear() && has_one_intercept && duality::needs_only_intercepts(objective, point)) {
        return Ok(Bound::default());
    }
    Ok(ModelStep::by_conjugate_gradients(objective, point, true)?.bound(objective, point)?.0)
}

#[cfg(test)]
mod tests;
