//! Starting points that cost less than the iterations they save, or that avoid a bad local minimum.

use super::auto::{minimize, solve};
use super::driver::{Driver, Goal};
use super::newton::{Newton, Style};
use super::objective::Objective;
use super::smoothing::first_width;
use crate::Result;
use crate::loss::{Kind, Link, Smoothing, by_name};
use crate::risk::Want;

/// A start from rough fits to growing samples, each as precise as its own sampling error.
pub(super) fn warm_up(objective: &Objective, start: Vec<f64>, width: &mut f64, driver: &Driver) -> Result<Vec<f64>> {
    let (rows, size) = (objective.shape().rows, objective.size());
    let least = (if objective.kind() == Kind::Kinked { 40 } else { 20 } * size).max(2000);
    let (mut params, mut stride) = (start.clone(), 1);
    while objective.can_sample()
        && objective.kind() != Kind::Quadratic
        && rows / (8 * stride) >= least
        && stride < 1 << 20
    {
        stride *= 8;
    }
    while stride > 1 {
        let sample = objective.sampled(stride);
        let [null, warm] = [&start, &params].map(|params| sample.evaluate_with(Want::Value, params.clone()));
        let (null, warm) = (null?, warm?);
        // A smaller sample may have been misled by rare rows.
        let best = if warm.value <= null.value { warm } else { null };
        if best.value.is_finite() {
            let goal = Goal::Rough(0.1 * best.value * size as f64 / sample.shape().rows as f64);
            let mut aside = driver.aside(0.0, if objective.kind() == Kind::Kinked { 60 } else { 12 });
            params =
                minimize(&mut Newton::new(&sample, Style::Thrifty), &sample, best.params, width, goal, &mut aside)?
                    .point
                    .params;
        }
        stride /= 8;
    }
    Ok(params)
}

/// A start for a weak sharp penalty on wide data, from rough fits under ever weaker multiples of it.
/// From zero, far more columns would enter than there are rows, and they could leave only one at a time.
/// A kink keeps the wide smoothing that suits the first point, which is left in `width`.
pub(super) fn weaken(objective: &Objective, params: Vec<f64>, width: &mut f64, driver: &Driver) -> Result<Vec<f64>> {
    let (first, weights) = (objective.evaluate(params)?, objective.penalty.sharp_weights());
    if objective.kind() == Kind::Kinked {
        *width = first_width(&first);
    }
    let pressures = first.gradient.iter().zip(weights).filter(|(_, w)| *w > 0.0).map(|(slope, w)| slope.abs() / w);
    let (mut factor, mut params) = (0.01 * pressures.fold(0.0, f64::max).min(1e16), first.params);
    while factor > 3.0 {
        let penalty = objective.penalty.scaled(factor);
        let stage = Objective { penalty: &penalty, ..objective.smoothed(Smoothing::new(*width)) };
        let goal = Goal::Rough(1e-4 * stage.evaluate_with(Want::Value, params.clone())?.value);
        let mut newton = Newton::new(&stage, Style::Thrifty);
        params = newton.minimize(&stage, params, goal, &mut driver.aside(0.0, 100))?.point.params;
        factor *= 0.1;
    }
    Ok(params)
}

/// A start for a loss that ignores far rows, and so has local minima: a rough fit under absolute loss.
pub fn robust_start(objective: &Objective, start: Vec<f64>) -> Result<Vec<f64>> {
    if objective.loss.traits().link != Link::Identity {
        return Ok(start);
    }
    let absolute = by_name("absolute", &[])?;
    let mut driver = Driver::new(1e-4, 200, None, &|_| ());
    Ok(solve(&Objective { loss: &*absolute, ..*objective }, start, true, &mut driver)?.point.params)
}
