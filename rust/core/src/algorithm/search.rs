//! The line search of the Newton methods.

use super::objective::{Objective, Point, moved};
use crate::Result;
use crate::loss::{Kind, Link};
use crate::risk::Want;
use crate::simd::dot;

#[derive(Clone, Copy)]
struct Probe {
    length: f64,
    value: f64,
    slope: f64,
}

/// Where to look next between a falling and a rising probe, as a share of their distance.
fn interpolate(low: Probe, high: Probe, noise: f64) -> f64 {
    let width = high.length - low.length;
    // The tangents meet in the middle of a parabola, at the corner of a V, and at the foot of a wall.
    let tangents = ((high.slope * width - (high.value - low.value)) / (high.slope - low.slope)) / width;
    let secant = low.slope / (low.slope - high.slope);
    match tangents {
        _ if !(high.value.is_finite() && high.slope > 0.0) => 0.1,
        // The values have drowned in rounding, and only the slopes can be trusted.
        _ if (high.slope - low.slope) * width < 100.0 * noise => secant.clamp(0.1, 0.5),
        0.0..0.4 => tangents.max(1e-6),
        0.6..0.9 => 0.6,
        0.9..=1.0 if low.length > 0.0 => 0.5,
        0.9..=1.0 => 0.2,
        _ => secant.clamp(1e-3, 0.95),
    }
}

/// Searches from a point towards `to`, and beyond as far as the next kink or bound, until the slope has flattened.
/// `first` is what to compute at `to`. Returns the point and the length, or `None` if nothing is lower.
pub fn search(objective: &Objective, from: &Point, to: &[f64], first: Want) -> Result<Option<(Point, f64)>> {
    let (penalty, direction) = (objective.penalty, moved(to, -1.0, &from.params));
    let descent = dot(&from.gradient, &direction) + penalty.sharp_change(&from.params, to);
    let (noise, flat) = (objective.noise(from), if objective.is_piecewise() { 0.2 } else { 0.5 } * descent.abs());
    let (mut low, mut high) = (Probe { length: 0.0, value: from.value, slope: descent }, None);
    let longest = penalty.room(&from.params, &direction).max(1.0);
    // A classifier's curvature falls as its scores grow, so far from the minimum a Newton step falls short.
    let classifies = matches!(objective.loss.traits().link, Link::Logit | Link::Margin)
        && matches!(objective.kind(), Kind::Smooth { .. });
    let share = -descent / (from.value - objective.survey.floor);
    let bold = classifies && matches!(first, Want::Hessian { .. }) && longest.is_infinite() && share > 0.01;
    let (mut length, mut best) = (if bold { 1.0 + share.sqrt().min(1.0) } else { 1.0 }, None);
    for round in (0..40).take_while(|_| descent < 0.0) {
        let point = match round {
            0 if !bold => objective.evaluate_with(first, to.to_vec())?,
            0 => objective.evaluate_with(first, moved(&from.params, length, &direction))?,
            _ => objective.evaluate(moved(&from.params, length, &direction))?,
        };
        let slope = dot(&point.gradient, &direction) + penalty.arriving_slope(&point.params, &direction);
        let probe = Probe { length, value: point.value, slope };
        let lower = point.value <= from.value + 1e-4 * length * descent + noise;
        if lower && (slope.abs() <= flat || slope < 0.0 && high.is_none() && (round > 12 || 2.0 * length > longest)) {
            return Ok(Some((point, length)));
        }
        // On a convex function, a slope that still falls proves a decrease that the values may not show.
        if lower
            && (slope < 0.0
                || point.value < best.as_ref().map_or(from.value, |(best, _): &(Point, f64)| best.value) - noise)
        {
            best = Some((point, length));
        }
        if lower && slope < 0.0 {
            low = probe;
        } else {
            high = Some(probe);
        }
        length = match high {
            // A kink of the penalty has no flat spot to find.
            Some(high) if high.length - low.length < 1e-3 * low.length => break,
            Some(high) => low.length + interpolate(low, high, noise) * (high.length - low.length),
            None => length * (descent / (descent - slope)).abs().clamp(2.0, 16.0).min(0.999 * longest / length),
        };
    }
    Ok(best)
}
