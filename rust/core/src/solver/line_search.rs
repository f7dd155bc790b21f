//! The line search: the strong Wolfe conditions, by bracketing and interpolation.
//!
//! Near the minimum the values drown in rounding, and the slopes decide, as in Hager and Zhang's (2005) approximate
//! Wolfe conditions.

use std::borrow::Cow;

use crate::Result;
use crate::objective::{Descent, Objective, Point, difference, moved};
use crate::query::Request;
use crate::simd::dot;

/// Armijo's condition: a step must gain this share of what its first slope promised.
const ARMIJO: f64 = 1e-4;
/// Wolfe's condition: the slope must flatten to this share of the first.
const WOLFE: f64 = 0.5;
/// Where the curvature jumps, the next model is only good if the step ends near the minimum of its line.
const WOLFE_PIECEWISE: f64 = 0.2;
/// A projected path has kinks and may never flatten, so its slope need only not have turned steeply upwards.
const WOLFE_PROJECTED: f64 = 0.9;
/// A quasi-Newton method learns more from its next step than from another trial on the same line.
const WOLFE_ROUGH: f64 = 0.9;
const MOST_TRIALS: usize = 60;
/// A line that still falls after this many longer trials is left to the next iteration.
const MOST_EXTENSIONS: usize = 12;
/// Each longer trial is between these multiples of the last.
const EXTENSION: (f64, f64) = (2.0, 16.0);
/// A bracket this narrow, relative to its length, lies around a kink of the penalty and has no flat spot.
const NARROW: f64 = 1e-3;

/// The points that a search may try.
pub enum Path<'a> {
    /// The line through `to`, which is at length 1, and beyond it as far as the next kink or bound.
    Straight { direction: &'a [f64], to: &'a [f64] },
    /// The line of a quasi-Newton direction, under a smooth penalty.
    Rough(&'a [f64]),
    /// Along a direction, with each parameter stopped at its next kink or bound, as in OWL-QN.
    Projected(&'a [f64]),
}

/// The first trial: its length, and what to compute there.
#[derive(Clone, Copy)]
pub struct Trial<'a> {
    pub length: f64,
    pub request: Request<'a>,
}

impl Default for Trial<'_> {
    fn default() -> Self {
        Self { length: 1.0, request: Request::Gradient }
    }
}

#[derive(Clone, Copy)]
struct Probe {
    length: f64,
    value: f64,
    slope: f64,
}

impl Path<'_> {
    /// The parameters at a length, the mean direction that leads there, and the mean slope that the first point predicts.
    fn at(&self, objective: &Objective, from: &Point, length: f64) -> (Vec<f64>, Cow<'_, [f64]>, f64) {
        let penalty = objective.penalty;
        let descent = |step: &[f64]| dot(&from.gradient, step) + penalty.nonsmooth_change(&from.params, step);
        match *self {
            Self::Straight { direction, to } => {
                let mut params = if length == 1.0 { to.to_vec() } else { moved(&from.params, length, direction) };
                if !penalty.is_smooth() {
                    params.iter_mut().enumerate().for_each(|(i, w)| *w = penalty.clamp(i, *w));
                }
                (params, direction.into(), descent(direction))
            }
            Self::Rough(direction) => (moved(&from.params, length, direction), direction.into(), descent(direction)),
            Self::Projected(direction) => {
                let mut params = moved(&from.params, length, direction);
                penalty.drop_reversed_groups(&from.params, &mut params);
                penalty.stop_at_kinks(&from.params, &mut params);
                let step = difference(&params, &from.params);
                let slope = descent(&step) / length;
                (params, step.into_iter().map(|step| step / length).collect(), slope)
            }
        }
    }
}

/// Where to look next between a falling and a rising probe, as a share of their distance.
fn interpolate(low: Probe, high: Probe, noise: f64, overflows: i32) -> f64 {
    if !(high.value.is_finite() && high.slope > 0.0) {
        return 0.1f64.powi(overflows.max(1));
    }
    let width = high.length - low.length;
    let secant = low.slope / (low.slope - high.slope);
    if (high.slope - low.slope) * width < 100.0 * noise {
        return secant.clamp(0.1, 0.5);
    }
    // The tangents meet in the middle of a parabola, at the corner of a V, and at the foot of a wall.
    let tangents = ((high.slope * width - (high.value - low.value)) / (high.slope - low.slope)) / width;
    match tangents {
        0.0..0.4 => tangents.max(1e-6),
        0.6..0.9 => 0.6,
        0.9..=1.0 if low.length > 0.0 => 0.5,
        0.9..=1.0 => 0.2,
        _ => secant.clamp(1e-3, 0.95),
    }
}

/// A lower point on the path and its length, or `None` if there is none.
pub fn search(objective: &Objective, from: &Point, path: Path, first: Trial) -> Result<Option<(Point, f64)>> {
    let (wolfe, longest) = match path {
        Path::Projected(_) => (WOLFE_PROJECTED, 1.0),
        Path::Rough(_) => (WOLFE_ROUGH, f64::INFINITY),
        Path::Straight { direction, .. } => (
            if objective.kind().is_piecewise() { WOLFE_PIECEWISE } else { WOLFE },
            objective.penalty.longest_step(&from.params, direction).max(1.0),
        ),
    };
    let noise = objective.value_noise(from);
    let (mut low, mut high) = (Probe { length: 0.0, value: from.value, slope: 0.0 }, None::<Probe>);
    let (mut length, mut best, mut overflows) = (first.length, None::<(Point, f64)>, 0);

    for trial in 0..MOST_TRIALS {
        let (params, direction, descent) = path.at(objective, from, length);
        if params == from.params && high.is_some() {
            break;
        }
        if descent.is_nan() || descent >= 0.0 {
            // A shorter step stops fewer parameters.
            let Path::Projected(_) = path else { break };
            length *= 0.3;
            continue;
        }
        if low.length == 0.0 {
            low.slope = descent;
        }
        let point = objective.evaluate_with(if trial == 0 { first.request } else { Request::Gradient }, params)?;
        let slope = dot(&point.gradient, &direction) + objective.penalty.arriving_slope(&point.params, &direction);
        let probe = Probe { length, value: point.value, slope };
        overflows = if point.value.is_finite() { 0 } else { overflows + 1 };

        let is_lower = point.value <= from.value + ARMIJO * length * descent + noise;
        let is_flat = slope.abs() <= wolfe * descent.abs();
        let can_extend = trial <= MOST_EXTENSIONS && EXTENSION.0 * length <= longest;
        let is_falling = is_lower && slope < 0.0;
        let is_enough = match path {
            Path::Straight { .. } | Path::Rough(_) => is_falling && high.is_none() && !can_extend,
            Path::Projected(_) => is_falling || point.value < from.value - noise,
        };
        if is_lower && (is_flat || is_enough) {
            return Ok(Some((point, length)));
        }
        // On a convex function, a slope that still falls proves a decrease that the values may not show.
        let lowest = best.as_ref().map_or(from.value, |(best, _)| best.value);
        if is_falling || is_lower && point.value < lowest - noise {
            best = Some((point, length));
        }
        if is_falling {
            low = probe;
        } else {
            high = Some(probe);
        }
        length = match high {
            Some(high) if high.length - low.length < NARROW * low.length => break,
            Some(high) => low.length + interpolate(low, high, noise, overflows) * (high.length - low.length),
            None => {
                let secant = (descent / (descent - slope)).abs();
                (length * secant.clamp(EXTENSION.0, EXTENSION.1)).min((1.0 - NARROW) * longest)
            }
        };
    }
    Ok(best)
}

/// Searches along a direction from a gradient: straight if the penalty is smooth, and otherwise orthant-wise.
pub fn search_orthant_wise(
    objective: &Objective,
    from: &Point,
    descent: &Descent,
    mut direction: Vec<f64>,
) -> Result<Option<(Point, f64)>> {
    if objective.penalty.is_smooth() {
        let to = moved(&from.params, 1.0, &direction);
        return search(objective, from, Path::Straight { direction: &direction, to: &to }, Trial::default());
    }
    // A parameter may leave its kink or bound only on the side where the objective falls.
    for (i, step) in direction.iter_mut().enumerate() {
        if descent.active[i] && *step * descent.slopes[i] >= 0.0 {
            *step = 0.0;
        }
    }
    descent.group_moves.iter().for_each(|(i, step)| direction[*i] = *step);
    search(objective, from, Path::Projected(&direction), Trial::default())
}
