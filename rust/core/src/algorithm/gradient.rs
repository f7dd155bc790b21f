//! Full-batch gradient descent.

use super::Step;
use super::driver::{Driver, Outcome};
use super::judge::{Judge, Monitor};
use super::objective::{Objective, Point, moved};
use crate::Result;
use crate::simd::{axpy, dot};

/// v ← momentum·v + gradient, θ ← prox(θ − step·v), in the user's coordinates. The velocity is then that of the move
/// really made, or else momentum would weaken the penalty.
pub fn textbook(
    objective: &Objective,
    start: Vec<f64>,
    step: Step,
    momentum: f64,
    driver: &mut Driver,
) -> Result<Outcome> {
    let mut point = objective.evaluate(start)?;
    objective.meter.reset();
    driver.begin(objective, &point)?;
    let (mut judge, mut velocity) = (Judge::new(objective, true), vec![0.0; objective.size()]);
    let smooth = objective.penalty.is_smooth();
    let moving = objective.size() - if objective.survey.intercept { 0 } else { objective.outputs };
    while !driver.is_spent() {
        let mut length = [0.0];
        step.fill(driver.iterations, &mut length)?;
        velocity.iter_mut().zip(&point.gradient[..moving]).for_each(|(v, g)| *v = momentum * *v + g);
        let mut params = moved(&point.params, -length[0], &velocity);
        objective.penalty.prox(&mut params, |_| length[0]);
        if !smooth && length[0] > 0.0 {
            velocity = point.params.iter().zip(&params).map(|(from, to)| (from - to) / length[0]).collect();
        }
        point = objective.evaluate(params)?;
        driver.report(driver.iterations as f64);
        driver.advance(objective, &point)?;
        if judge.is_done(&point, driver)? {
            break;
        }
    }
    judge.conclude(point, driver)
}

/// Accelerated proximal descent on centred, scaled columns, with backtracking and restarts.
pub fn accelerated(objective: &Objective, mut point: Point, monitor: &mut Monitor) -> Result<Point> {
    let (penalty, steps) = (objective.penalty, objective.steps(point.stiffness()));
    let (mut ahead, mut length, mut pace) = (point.clone(), 1.0f64, 1.0f64);
    loop {
        let mut params: Vec<f64> =
            (0..steps.len()).map(|i| ahead.params[i] - length * steps[i] * ahead.gradient[i]).collect();
        penalty.prox(&mut params, |i| length * steps[i]);
        let step = moved(&params, -1.0, &ahead.params);
        let pull: Vec<f64> =
            step.iter().zip(&steps).map(|(d, s)| if *s > 0.0 { d / (length * s) } else { 0.0 }).collect();
        let next = objective.evaluate(params)?;
        // Curvature is measured by gradients, since values drown in rounding near the end.
        let curvature = dot(&moved(&next.gradient, -1.0, &ahead.gradient), &step);
        if !(next.value.is_finite() && curvature <= dot(&pull, &step)) {
            length *= 0.5;
            if length < 1e-30 {
                return Ok(point);
            }
            continue;
        }
        if monitor(&next)? || next.params == point.params && pace == 1.0 {
            return Ok(next);
        }
        let advance = moved(&next.params, -1.0, &point.params);
        let next_pace = if dot(&pull, &advance) <= 0.0 { 1.0 } else { 0.5 + (0.25 + pace * pace).sqrt() };
        let inertia = if next_pace > 1.0 { (pace - 1.0) / next_pace } else { 0.0 };
        (point, pace, length) = (next, next_pace, 1.1 * length);
        ahead = point.clone();
        if inertia > 0.0 {
            axpy(inertia, &advance, &mut ahead.params);
            ahead = Some(objective.evaluate(ahead.params)?)
                .filter(|far| far.value.is_finite())
                .unwrap_or_else(|| point.clone());
        }
    }
}
