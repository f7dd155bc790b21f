//! Watches an algorithm that has no evidence of its own, and never touches its iterates.
//!
//! A small gradient proves nothing when columns are correlated. So once an iterate looks converged, another solver
//! bounds the minimum on the side, with at most as much work as the run has done.

use std::rc::Rc;

use super::Outcome;
use crate::Result;
use crate::certify::{self, Bound, Ending, Tolerance};
use crate::loss::Kind;
use crate::objective::{Descent, Meter, Objective, Origin, Point};

/// Work that any run may spend on its bound, since it takes about a millisecond.
const FREE_WORK: f64 = 1e6;
/// No bound under a loss with kinks takes fewer passes than this, so less is not worth spending.
const KINK_PASSES: f64 = 60.0;
/// A run has diverged once its objective is this many times both its start and the null model's.
const DIVERGED: f64 = 1e12;

/// Moves parameters about `Origin::Shift` to those of least norm that have the same scores.
pub type Projector = Rc<dyn Fn(&mut Vec<f64>)>;

/// What the solver on the side has found.
#[derive(Default)]
pub struct Findings {
    pub bound: Bound,
    /// Short of a bound, what it expected the minimum to be.
    pub expected_minimum: Option<f64>,
    pub rank: Option<usize>,
    /// Where columns are dependent and the run's answer is to be written with the least norm.
    pub projector: Option<Projector>,
}

/// Bounds the minimum within the meter's limit, from parameters about `Origin::Shift` if they are worth starting from.
type Reference<'a> = &'a dyn Fn(Option<Vec<f64>>, &Meter) -> Result<Findings>;

pub struct Observer<'a> {
    tolerance: &'a Tolerance<'a>,
    reference: Reference<'a>,
    /// The objective at the start.
    start: f64,
    found: Findings,
    /// The work that the reference has done.
    spent: f64,
    /// The work that it needs before it is worth another try. Infinite once it has finished.
    needed: f64,
}

impl<'a> Observer<'a> {
    pub fn new(tolerance: &'a Tolerance<'a>, reference: Reference<'a>) -> Self {
        Self { tolerance, reference, start: f64::INFINITY, found: Findings::default(), spent: 0.0, needed: 0.0 }
    }

    pub(super) fn begin(&mut self, objective: &Objective, point: &Point) {
        self.needed = if objective.kind() == Kind::Kinked { KINK_PASSES * objective.pass_work() } else { 0.0 };
        self.start = point.value;
        self.tolerance.note_start(point.value);
    }

    /// Whether the run should end at this iterate.
    pub(super) fn observe(&mut self, objective: &Objective, point: &Point) -> Result<Option<Ending>> {
        if self.has_diverged(objective, point)? {
            return Ok(Some(Ending::Diverged));
        }
        if self.tolerance.tol == 0.0 {
            return Ok(None);
        }
        if objective.kind() == Kind::Perceptron {
            return Ok(certify::is_separated_by(point).then_some(Ending::Reached));
        }
        let uncounted = Meter::default();
        let aside = Objective { meter: &uncounted, ..*objective };
        if self.allowance(objective) >= self.needed {
            // At a kink the slope stays large up to the minimum, so no iterate looks converged.
            let estimate = if objective.kind() == Kind::Kinked { 0.0 } else { estimate(objective, point) };
            if estimate <= self.tolerance.allowed(&aside, point, estimate)? {
                self.consult(objective, point)?;
            }
        }
        let answer = self.with_least_norm(&aside, point)?;
        Ok(self
            .tolerance
            .accepts(&aside, answer.as_ref().unwrap_or(point), &self.found.bound)?
            .then_some(Ending::Reached))
    }

    /// The point with the same scores and the least norm, if that is another. Its objective can differ by the rounding
    /// of the columns, which is more than the tolerance in float32.
    fn with_least_norm(&self, objective: &Objective, point: &Point) -> Result<Option<Point>> {
        let Some(project) = &self.found.projector else { return Ok(None) };
        let shifted = objective.about(Origin::Shift).translate(point.params.clone(), objective.origin);
        let mut least = shifted.clone();
        project(&mut least);
        (least != shifted).then(|| objective.evaluate(objective.translate(least, Origin::Shift))).transpose()
    }

    fn has_diverged(&self, objective: &Objective, point: &Point) -> Result<bool> {
        let is_far = point.value > DIVERGED * self.start.abs() && objective.kind() != Kind::Perceptron;
        Ok(point.value.is_infinite() || is_far && point.value > DIVERGED * self.tolerance.null_objective()?.abs())
    }

    fn allowance(&self, objective: &Objective) -> f64 {
        objective.meter.work() + FREE_WORK - self.spent
    }

    fn consult(&mut self, objective: &Objective, point: &Point) -> Result<()> {
        let allowance = self.allowance(objective);
        let meter = Meter::limited(allowance);
        // A convex problem is solved sooner from scratch than from an iterate that has gone uphill.
        let is_useful = point.value <= self.start || matches!(objective.kind(), Kind::NonConvex | Kind::Opaque);
        let start = is_useful.then(|| objective.about(Origin::Shift).translate(point.params.clone(), objective.origin));
        let mut found = (self.reference)(start, &meter)?;
        found.bound.absorb(std::mem::take(&mut self.found.bound));
        self.found = Findings { expected_minimum: found.expected_minimum.or(self.found.expected_minimum), ..found };
        self.spent += meter.work();
        self.needed = if meter.has_refused() { 2.0 * allowance } else { f64::INFINITY };
        Ok(())
    }

    /// Gives the run's outcome its bound, an estimate of its gap and the least norm. Returns the rank, if it is known.
    pub fn conclude(mut self, objective: &Objective, outcome: &mut Outcome) -> Result<Option<usize>> {
        let (point, aside) = (&outcome.point, Objective { meter: &Meter::default(), ..*objective });
        if !point.value.is_finite() || objective.kind() == Kind::Perceptron || point.gradient.is_empty() {
            (outcome.bound, outcome.estimate) = (self.found.bound, point.value.abs());
            return Ok(None);
        }
        if self.tolerance.tol > 0.0 && self.needed.is_finite() && self.allowance(objective) > 0.5 * self.needed {
            self.consult(objective, point)?;
        }
        if !self.found.bound.is_known() && self.found.expected_minimum.is_none() {
            self.found.bound = certify::bound_in_one_pass(&aside, point)?;
        }
        let by_reference = self.found.expected_minimum.map(|minimum| point.value - minimum).filter(|gap| *gap > 0.0);
        outcome.estimate = by_reference.unwrap_or_else(|| estimate(objective, point));
        if let Some(least) = self.with_least_norm(&aside, point)? {
            outcome.point = least;
        }
        outcome.bound = self.found.bound;
        Ok(self.found.rank)
    }
}

/// The gap if the centred columns were uncorrelated.
fn estimate(objective: &Objective, point: &Point) -> f64 {
    let centred = objective.about(Origin::Mean);
    Descent::new(&centred, &centred.translate_point(point, objective.origin)).estimate
}
