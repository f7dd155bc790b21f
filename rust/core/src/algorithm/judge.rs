//! The stopping test of the first-order algorithms.
//!
//! A small gradient proves nothing when columns are correlated. So once an iterate looks converged, `Auto` continues
//! from it on the side, and its lower bound on the minimum judges this and all later iterates.

use super::descent::Slopes;
use super::driver::{Driver, Outcome, Verdict};
use super::newton::{CAPACITY, Newton, Style};
use super::objective::{Frame, Meter, Objective, Point};
use super::{auto, duality, smoothing};
use crate::loss::{Kind, Smoothing};
use crate::{Error, Result};

/// Sees each iterate, and answers whether to stop.
pub type Monitor<'a> = dyn FnMut(&Point) -> Result<bool> + 'a;

pub struct Judge<'a> {
    objective: Objective<'a>,
    /// Whether the iterates follow given steps, and so may diverge and must not be altered.
    textbook: bool,
    reference: Option<Outcome>,
}

impl<'a> Judge<'a> {
    pub fn new(objective: &Objective<'a>, textbook: bool) -> Self {
        Self { objective: *objective, textbook, reference: None }
    }

    fn consult(&mut self, point: &Point, driver: &Driver) -> Result<()> {
        let meter = Meter::default();
        let aside = Objective { meter: &meter, frame: Frame::Shifted, ..self.objective };
        let mut start = aside.adopt(point.params.clone(), self.objective.frame);
        // Far from the minimum, a fresh start is quicker and safer.
        let fresh = self.objective.kind() != Kind::NonConvex
            && driver.history().first().is_some_and(|first| point.value > first.objective);
        if fresh {
            start = aside.null_guess().into_iter().enumerate().map(|(i, w)| aside.penalty.clamp(i, w)).collect();
        }
        let tol: f64 = if aside.kind() == Kind::Kinked { 1e-8 } else { 1e-11 };
        self.reference = Some(auto::solve(
            &aside,
            start,
            fresh,
            &mut driver.aside(tol.min(0.1 * driver.tol).max(1e-3 * tol), 2000),
        )?);
        Ok(())
    }

    /// The gap by the reference, or else as if the columns were uncorrelated.
    fn gap(&self, point: &Point) -> f64 {
        match &self.reference {
            Some(reference) => (point.value - (reference.point.value - reference.gap)).max(0.0),
            None => {
                let shifted = self.objective.framed(Frame::Shifted);
                Slopes::new(&shifted, &shifted.adopt_point(point, self.objective.frame)).estimate
            }
        }
    }

    pub fn is_done(&mut self, point: &Point, driver: &mut Driver) -> Result<bool> {
        let first = driver.history().first().map_or(f64::INFINITY, |first| first.objective);
        if self.textbook && (point.value.is_infinite() || point.value > 1e40 * first && first > 0.0) {
            return Err(diverged(driver));
        }
        if self.objective.kind() == Kind::Perceptron {
            return Ok(driver.tol > 0.0 && point.slope_squares == 0.0 && point.value == 0.0);
        }
        Ok(driver.tol > 0.0 && self.is_met(point, driver)?)
    }

    fn is_met(&mut self, point: &Point, driver: &mut Driver) -> Result<bool> {
        let gap = self.gap(point);
        let met = gap <= driver.target(&self.objective, point, gap)?;
        if met && self.reference.is_none() {
            self.consult(point, driver)?;
            return self.is_met(point, driver);
        }
        Ok(met)
    }

    /// Fails if the run has ended far above where it began, or on a steady climb.
    fn check_divergence(&self, point: &Point, driver: &Driver) -> Result<()> {
        let history = driver.history();
        let climbing = history.len() > 5 && history[history.len() - 6..].is_sorted_by(|a, b| a.objective < b.objective);
        let exceeds = |base: f64| point.value > base + if climbing { 0.0 } else { 100.0 * base.abs() };
        if exceeds(history[0].objective) && self.objective.kind() != Kind::Perceptron {
            let zero =
                Objective { meter: &Meter::default(), ..self.objective }.evaluate(vec![0.0; point.params.len()])?;
            if exceeds(zero.value) {
                return Err(diverged(driver));
            }
        }
        Ok(())
    }

    pub fn conclude(mut self, mut point: Point, driver: &mut Driver) -> Result<Outcome> {
        let objective = self.objective;
        if self.textbook {
            self.check_divergence(&point, driver)?;
        }
        let unmet = if driver.is_spent() { Verdict::Stopped } else { Verdict::Stalled };
        if objective.kind() == Kind::Perceptron {
            let (gap, separated) = (point.value, point.slope_squares == 0.0 && point.value == 0.0);
            return Ok(Outcome {
                certified: true,
                ..Outcome::estimated(point, if separated { Verdict::Met } else { unmet }, gap)
            });
        }
        if self.reference.is_none() && objective.is_small() {
            self.consult(&point, driver)?;
        }
        let met = self.is_met(&point, driver)?;
        let mut gap = self.gap(&point);
        let Some(reference) = self.reference else {
            let gap = estimate_gap(&objective, &point, gap)?;
            return Ok(Outcome::estimated(point, unmet, gap));
        };
        if let Some(project) = reference.projector.as_ref().filter(|_| !self.textbook) {
            let mut params = objective.framed(Frame::Shifted).adopt(point.params, objective.frame);
            project(&mut params);
            point = objective.evaluate(objective.adopt(params, Frame::Shifted))?;
            // The iterates may have fitted the rounding errors between dependent columns, which the projection undoes.
            let above = |point: &Point| (point.value - (reference.point.value - reference.gap)).max(0.0);
            if met && above(&point) > driver.target(&objective, &point, above(&point))? {
                point = objective.evaluate(objective.adopt(reference.point.params.clone(), Frame::Shifted))?;
            }
            gap = above(&point);
        }
        let verdict = match reference.verdict {
            Verdict::Met if met => Verdict::Met,
            Verdict::Unbounded(columns) => Verdict::Unbounded(columns),
            _ => unmet,
        };
        Ok(Outcome { point, verdict, gap, ..reference })
    }
}

/// A cheap estimate of the gap: one Newton step on a small sample's Hessian, or else `fallback`.
fn estimate_gap(objective: &Objective, point: &Point, fallback: f64) -> Result<f64> {
    let meter = Meter::default();
    let mut aside = Objective { meter: &meter, frame: Frame::Shifted, ..*objective };
    if objective.size() > CAPACITY / 4 || !objective.can_sample() {
        return Ok(fallback);
    }
    if objective.kind() == Kind::Kinked {
        aside.smoothing = Smoothing::new(0.1 * smoothing::first_width(point));
    }
    Newton::new(&aside, Style::Thrifty).estimate(&aside, aside.adopt_point(point, objective.frame))
}

fn diverged(driver: &Driver) -> Error {
    let history = driver.history();
    let (first, last, count) = (history[0].objective, history[history.len() - 1].objective, history.len() - 1);
    Error::Diverged(format!(
        "the objective grew from {first:.3e} to {last:.3e} in {count} iterations: use a smaller step, or step=None"
    ))
}

/// Runs a first-order method for smooth objectives on centred columns, through narrowing smoothings if there are kinks.
pub fn supervise(
    objective: &Objective,
    start: Vec<f64>,
    driver: &mut Driver,
    method: fn(&Objective, Point, &mut Monitor) -> Result<Point>,
) -> Result<Outcome> {
    let centred = objective.framed(Frame::Centred);
    let mut point = centred.evaluate(centred.adopt(start, objective.frame))?;
    driver.begin(&centred, &point)?;
    let mut judge = Judge::new(&centred, false);
    if objective.kind() == Kind::Kinked {
        judge.consult(&point, driver)?;
        let mut width = smoothing::first_width(&point);
        for _ in 0..400 {
            let smooth = centred.smoothed(Smoothing::new(width));
            let mut done = driver.is_spent() || judge.is_done(&point, driver)?;
            if done {
                break;
            }
            // A stage ends when the smoothing, and not the iterate, accounts for most of the gap.
            method(&smooth, smooth.evaluate(point.params.clone())?, &mut |iterate| {
                point = centred.evaluate(iterate.params.clone())?;
                driver.advance(&centred, &point)?;
                done = driver.is_spent() || judge.is_done(&point, driver)?;
                let slack = point.value - iterate.value - 0.5 * width * iterate.slope_squares;
                Ok(done || judge.gap(&point) < 2.0 * slack)
            })?;
            let wide = smooth.evaluate(point.params.clone())?;
            let slack = point.value - wide.value - 0.5 * width * wide.slope_squares;
            width *= if judge.gap(&point) < 10.0 * slack { 0.3 } else { 0.9 };
        }
    } else if !driver.is_spent() {
        point = method(&centred, point, &mut |point| {
            driver.advance(&centred, point)?;
            Ok(judge.is_done(point, driver)? || driver.is_spent())
        })?;
    }
    let mut outcome = judge.conclude(point, driver)?;
    outcome.point.params = objective.adopt(outcome.point.params, Frame::Centred);
    let intercepts = objective.size() - objective.outputs;
    duality::centre_classes(&mut outcome.point.params[intercepts..], objective.outputs);
    Ok(outcome)
}
