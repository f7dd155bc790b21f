//! Local minima, for losses that are not known to be convex.

use super::{Bound, ModelStep};
use crate::Result;
use crate::loss::{Form, Kind};
use crate::objective::{Objective, Point, cg, moved};
use crate::query::Request;
use crate::simd::dot;

/// The probe of a user's loss should raise it by this share: far above its rounding, and well within its parabola.
const PROBE_RISE: f64 = 1e-6;
/// Over this many probes, a smooth loss keeps at least this share of its curvature.
const FAR_PROBE: f64 = 10.0;
const KEPT_CURVATURE: f64 = 0.1;
/// A user's formula may lose this many times more digits than ours.
const USERS_ROUNDING: f64 = 100.0;
/// Curvatures above minus this share of the typical one count as flat. A difference quotient is no more accurate.
const CURVATURE_SLACK: f64 = 1e-6;
/// Conjugate gradients meet a direction of negative curvature before they can converge this far.
const SEARCH: cg::Effort = cg::Effort { reduction: 1e-4, iterations: 200 };

/// The model's decrease as an estimate, unless the point proves not to be a local minimum.
pub(super) fn bound(objective: &Objective, point: &Point, model: &ModelStep) -> Result<Bound> {
    if !model.is_estimate {
        return Ok(Bound::default());
    }
    let is_minimum = objective.kind() != Kind::Opaque || {
        let probe = probe(objective, point);
        lies_above_its_tangent(objective, point, &probe)?
            && keeps_its_curvature(objective, point, &probe)?
            && !has_negative_curvature(objective, point, &probe)?
    };
    Ok(Bound { estimated: is_minimum.then_some(point.value - model.decrease), ..Bound::default() })
}

/// A short step with no pattern in all free parameters.
fn probe(objective: &Objective, point: &Point) -> Vec<f64> {
    let (active, curvature) = (objective.penalty.active(&point.params), point.typical_curvature());
    let rise = PROBE_RISE * point.value.abs().max(point.slope_squares / curvature) / active.len() as f64;
    let inverses = objective.inverse_curvatures(curvature);
    let entry = |i: usize| if active[i] { 0.0 } else { (rise * inverses[i]).sqrt() * (1.0 + (i * i) as f64).sin() };
    (0..active.len()).map(entry).collect()
}

/// Fails at a maximum, and where the derivative does not belong to the value.
fn lies_above_its_tangent(objective: &Objective, point: &Point, probe: &[f64]) -> Result<bool> {
    let smooth_part = |value: f64, params: &[f64]| value - objective.penalty.nonsmooth_value(params);
    for sign in [1.0, -1.0] {
        let params = moved(&point.params, sign, probe);
        let tangent = smooth_part(point.value, &point.params) + sign * dot(&point.gradient, probe);
        if smooth_part(objective.value(&params)?, &params) < tangent - USERS_ROUNDING * objective.value_noise(point) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Fails at a kink, whose huge curvature ends just beside it, and so makes any gap look small.
fn keeps_its_curvature(objective: &Objective, point: &Point, probe: &[f64]) -> Result<bool> {
    let modelled = dot(probe, &objective.in_form(Form::Unclipped).hessian_product(&point.params, probe)?);
    let risk_at = |length: f64| {
        objective.evaluate_with(Request::Value, moved(&point.params, length, probe)).map(|moved| moved.risk)
    };
    let second_difference = risk_at(FAR_PROBE)? + risk_at(-FAR_PROBE)? - 2.0 * point.risk;
    let least = KEPT_CURVATURE * FAR_PROBE.powi(2) * modelled - USERS_ROUNDING * objective.value_noise(point);
    // Beyond the loss's domain the difference is not a number, which is no sign of a kink.
    Ok(second_difference.is_nan() || second_difference >= least)
}

/// Finds a saddle by Steihaug's (1983) test on the true Hessian. Newton's model has clipped the curvatures at zero.
fn has_negative_curvature(objective: &Objective, point: &Point, probe: &[f64]) -> Result<bool> {
    let (unclipped, typical) = (objective.in_form(Form::Unclipped), point.typical_curvature());
    if unclipped.evaluate(point.params.clone())?.curvature >= point.curvature - CURVATURE_SLACK * typical {
        return Ok(false);
    }
    let mut inverses = objective.inverse_curvatures(typical);
    (0..probe.len()).filter(|i| probe[*i] == 0.0).for_each(|i| inverses[i] = 0.0);
    let diagonal: Vec<f64> = inverses.iter().map(|inverse| if *inverse > 0.0 { 1.0 / inverse } else { 0.0 }).collect();
    let start: Vec<f64> = probe.iter().zip(&diagonal).map(|(step, curvature)| step * curvature).collect();
    let solved = cg::solve(&start, &inverses, SEARCH, |direction| {
        let mut change = unclipped.hessian_product(&point.params, direction)?;
        for (i, change) in change.iter_mut().enumerate() {
            *change += (objective.penalty.ridge()[i] + CURVATURE_SLACK * diagonal[i]) * direction[i];
        }
        objective.penalty.add_group_product(&point.params, direction, &mut change);
        Ok(change)
    })?;
    Ok(solved.is_indefinite)
}
