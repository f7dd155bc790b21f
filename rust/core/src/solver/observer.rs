//! Watches an algorithm that has no evidence of its own, and never touches its iterates.
//!
//! A small gradient proves nothing when columns are correlated. So once an iterate looks converged, another solver
//! bounds the minimum on the side, with at most as much work as the run has done.

use crate::Result;
use crate::certify::{self, Bound, Ending, Tolerance};
use crate::loss::Kind;
use crate::objective::{Descent, Meter, Objective, Origin, Point};

/// Work that any run may spend on its bound, since it takes about a millisecond.
const FREE_WORK: f64 = 1e6;
/// A run has diverged once its objective is this many times both its start and the null model's.
const DIVERGED: f64 = 1e12;

/// Bounds the minimum within the meter's limit, from parameters about `Origin::Shift` if they are worth starting from.
/// Short of a bound, it gives what it expected the minimum to be, if it got that far.
type Reference<'a> = &'a dyn Fn(Option<Vec<f64>>, &Meter) -> Result<(Bound, Option<f64>)>;

pub struct Observer<'a> {
    tolerance: &'a Tolerance<'a>,
    reference: Reference<'a>,
    /// The objective at the start.
    start: f64,
    bound: Bound,
    expected_minimum: Option<f64>,
    /// The work that the reference has done.
    spent: f64,
    /// The work that it needs before it is worth another try. Infinite once it has finished.
    needed: f64,
}

impl<'a> Observer<'a> {
    pub fn new(tolerance: &'a Tolerance<'a>, reference: Reference<'a>) -> Self {
        let (bound, expected_minimum) = Default::default();
        Self { tolerance, reference, start: f64::INFINITY, bound, expected_minimum, spent: 0.0, needed: 0.0 }
    }

    pub(super) fn begin(&mut self, point: &Point) {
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
        Ok(self.tolerance.accepts(&aside, point, &self.bound)?.then_some(Ending::Reached))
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
        let (bound, expected_minimum) = (self.reference)(start, &meter)?;
        self.bound.absorb(bound);
        self.expected_minimum = expected_minimum.or(self.expected_minimum);
        self.spent += meter.work();
        self.needed = if meter.has_refused() { 2.0 * allowance } else { f64::INFINITY };
        Ok(())
    }

    /// The bound at the last iterate, and an estimate of its gap.
    pub fn conclude(mut self, objective: &Objective, point: &Point) -> Result<(Bound, f64)> {
        if !point.value.is_finite() || objective.kind() == Kind::Perceptron || point.gradient.is_empty() {
            return Ok((self.bound, point.value.abs()));
        }
        if self.tolerance.tol > 0.0 && self.needed.is_finite() && self.allowance(objective) > 0.5 * self.needed {
            self.consult(objective, point)?;
        }
        if !self.bound.is_known() && self.expected_minimum.is_none() {
            self.bound = certify::bound_in_one_pass(&Objective { meter: &Meter::default(), ..*objective }, point)?;
        }
        let by_reference = self.expected_minimum.map(|minimum| point.value - minimum).filter(|gap| *gap > 0.0);
        Ok((self.bound, by_reference.unwrap_or_else(|| estimate(objective, point))))
    }
}

/// The gap if the centred columns were uncorrelated.
fn estimate(objective: &Objective, point: &Point) -> f64 {
    let centred = objective.about(Origin::Mean);
    Descent::new(&centred, &centred.translate_point(point, objective.origin)).estimate
}
