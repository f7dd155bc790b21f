//! The one loop.

use super::{Monitor, Progress, Solver};
use crate::Result;
use crate::certify::{self, Bound, Ending, Tolerance};
use crate::objective::{Objective, Point, VALUE_ROUNDING};

/// A step that shrinks the estimated gap by this factor has made progress, even if the value cannot show it.
const SHRINKING: f64 = 0.9;
/// An estimate this many times the rounding of the parameters is believed, though an outlier hides it in the value.
const ABOVE_ROUNDING: f64 = 1e3;
/// Evidence whose gap is more than this many times the prediction was not just unlucky.
const DISAPPOINTING: f64 = 10.0;
/// After evidence that showed nothing, the estimate must fall by this factor before the next attempt.
const BACK_OFF: f64 = 100.0;

#[derive(Clone, Copy)]
pub enum Goal<'a> {
    /// Until the solver's own evidence shows the tolerance to be met.
    Certified(&'a Tolerance<'a>),
    /// Until the solver estimates a gap this small. The result is only a start for something else.
    Rough(f64),
    /// Until the monitor ends it.
    Monitored,
}

pub struct Outcome {
    pub point: Point,
    pub bound: Bound,
    /// The solver's own last estimate of the gap.
    pub estimate: f64,
    pub ending: Ending,
}

/// Counts the steps in a row that have lowered neither the value nor the estimated gap.
struct Stall {
    lowest: f64,
    least_estimate: f64,
    steps: usize,
}

impl Stall {
    fn note(&mut self, objective: &Objective, point: &Point, estimate: f64) {
        let rounding = VALUE_ROUNDING * point.value.abs();
        let has_fallen = point.value < self.lowest - rounding;
        let is_hidden = estimate < 10.0 * rounding && estimate > ABOVE_ROUNDING * objective.parameter_rounding(point);
        if has_fallen || estimate < SHRINKING * self.least_estimate {
            *self = Self { lowest: self.lowest.min(point.value), least_estimate: estimate, steps: 0 };
        } else if !is_hidden || estimate == self.least_estimate {
            self.steps += 1;
        } else {
            self.least_estimate = estimate;
        }
    }
}

/// Steps from `start` until the goal is met, the monitor ends the run, or the solver gets no further.
pub fn run(
    solver: &mut dyn Solver,
    objective: &Objective,
    start: Vec<f64>,
    goal: Goal,
    monitor: &mut Monitor,
) -> Result<Outcome> {
    let mut point = monitor.start(objective, solver.begin(objective, start)?)?;
    if let Goal::Certified(tolerance) = goal {
        tolerance.note_start(point.value);
    }
    let traits = solver.traits();
    let mut stall = Stall { lowest: f64::INFINITY, least_estimate: f64::INFINITY, steps: 0 };
    let (mut bound, mut estimate, mut is_stuck) = (Bound::default(), f64::INFINITY, false);
    // How much looser than predicted the evidence has proved so far.
    let mut calibration = 1.0;

    let ending = loop {
        if let Some(patience) = traits.patience {
            let aim = match goal {
                Goal::Certified(tolerance) => tolerance.aim(objective, &point, f64::INFINITY)?,
                Goal::Rough(gap) => gap,
                Goal::Monitored => 0.0,
            };
            estimate = solver.predict(objective, &mut point, aim)?;
            stall.note(objective, &point, estimate);
            is_stuck |= stall.steps > patience;
            monitor.note_estimate(&point, estimate);
        }
        match goal {
            Goal::Rough(gap) if estimate <= gap => break Ending::Reached,
            Goal::Certified(tolerance) if estimate.is_finite() => {
                let predicted = estimate * solver.looseness() * calibration;
                if is_stuck || predicted <= tolerance.target(objective, &point, predicted, traits.is_exacting)? {
                    let evidence = solver.evidence(objective, &mut point, is_stuck)?;
                    let found = certify::bound(objective, &point, evidence, tolerance)?;
                    let gap = found.gap(point.value);
                    bound.absorb(found);
                    if bound.has_no_minimiser() {
                        break Ending::Reached;
                    }
                    if tolerance.accepts(objective, &point, &bound)? {
                        point = solver.polish(objective, point)?;
                        break Ending::Reached;
                    }
                    if gap > DISAPPOINTING * predicted && solver.improve_evidence() {
                        (is_stuck, stall.steps) = (false, stall.steps.saturating_sub(1));
                        continue;
                    }
                    if predicted > 0.0 {
                        calibration *= (gap / predicted).clamp(1.0, BACK_OFF);
                    }
                }
            }
            _ => {}
        }
        if let Some(ending) = monitor.ending().or(is_stuck.then_some(Ending::Stuck)) {
            break ending;
        }
        match solver.step(objective, &point, &|share| monitor.report(share))? {
            Progress::Moved(next) => {
                point = next;
                monitor.advance(objective, &point)?;
            }
            Progress::Adjusted => objective.watch.check()?,
            Progress::Stuck => is_stuck = true,
            Progress::Outgrown => break Ending::Outgrown,
        }
    };
    Ok(Outcome { point, bound, estimate, ending })
}
