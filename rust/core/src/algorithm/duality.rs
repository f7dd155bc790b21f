//! The duality gap of a penalised problem from its gradient alone, for problems too large for a Hessian.

use super::objective::{Objective, Point};
use super::{cg, newton};
use crate::Result;
use crate::loss::Kind;

/// The gap if the risk had this gradient, given as in `Point`. Parameters with no penalty are left out.
///
/// Slopes that an L1 term or a group cannot balance are all scaled down until they can. For a convex loss that is
/// never negative, that costs at most the same share of the risk.
pub fn penalised_gap(objective: &Objective, point: &Point, gradient: &[f64]) -> f64 {
    let (penalty, params) = (objective.penalty, &point.params);
    let noise =
        |i: usize| 8.0 * f64::EPSILON * (point.slope_squares * objective.survey.square[i / objective.outputs]).sqrt();
    let is_open = |i: usize| (if gradient[i] < 0.0 { penalty.upper[i] } else { penalty.lower[i] }).is_infinite();
    let open_slope = |i: usize| if is_open(i) { (gradient[i].abs() - noise(i)).max(0.0) } else { 0.0 };
    let alone = (0..params.len()).filter(|i| penalty.l2[*i] == 0.0 && penalty.l1[*i] > 0.0);
    let excess =
        alone.map(|i| open_slope(i) / penalty.l1[i]).chain(penalty.groups.iter().map(|g| g.dual_norm(open_slope)));
    let scale = 1.0 / excess.fold(1.0, f64::max);
    let mut gap = (1.0 - scale) * point.risk;
    for (i, w) in params.iter().enumerate().filter(|(i, _)| penalty.l1[*i] + penalty.l2[*i] > 0.0) {
        let (l1, l2) = (penalty.l1[i], penalty.l2[i]);
        let slope = scale * (gradient[i] - l2 * w) + l2 * w;
        let best = match l2 > 0.0 {
            true => penalty.prox_one(i, w - slope / l2, 1.0 / l2),
            false if is_open(i) || slope.abs() <= l1 => penalty.clamp(i, 0.0),
            false => penalty.clamp(i, -slope * f64::INFINITY),
        };
        gap += (l1 * (w.abs() - best.abs()) - (best - w) * (slope + 0.5 * l2 * (best - w))).max(0.0);
    }
    for group in &penalty.groups {
        let bounded =
            |i: &usize| [penalty.lower[*i], penalty.upper[*i]].iter().any(|bound| bound.is_finite() && *bound != 0.0);
        let along: f64 = group.members.iter().map(|i| gradient[*i] * params[*i]).sum();
        gap += if group.members.iter().any(bounded) {
            f64::INFINITY
        } else {
            (group.norm(params) + scale * along).max(0.0)
        };
    }
    gap
}

/// The duality gap, if the intercepts are the only parameters without a penalty. `steps` are inverse curvatures.
pub fn gap(objective: &Objective, point: &Point, steps: &[f64]) -> Result<Option<f64>> {
    let (penalised, first_intercept) = (objective.penalty.penalised(), objective.size() - objective.outputs);
    if (0..first_intercept).any(|i| !penalised[i] && steps[i] > 0.0) {
        return Ok(None);
    }
    // The dual point must have no slope along the intercepts, so it is taken one Newton step along them.
    let mut steps = steps.to_vec();
    steps[..first_intercept].fill(0.0);
    let mut gradient = point.gradient.clone();
    centre_classes(&mut gradient[first_intercept..], objective.outputs);
    let solved =
        cg::solve(&gradient, &steps, 1e-8, objective.outputs.max(2) - 1, |v| objective.product(&point.params, v))?;
    let slip = if let Kind::Smooth { rate } = objective.kind() { rate } else { 0.0 }
        * newton::reach(objective, &solved.step, 1.0)?;
    let flat = solved.decrease == 0.0 && !solved.converged;
    Ok((slip <= 0.5 && !flat).then(|| 2.0 * solved.decrease + penalised_gap(objective, point, &solved.residual)))
}

/// Makes each run of `classes` values sum to zero.
pub fn centre_classes(values: &mut [f64], classes: usize) {
    for run in values.chunks_exact_mut(classes).filter(|_| classes > 1) {
        let mean = run.iter().sum::<f64>() / classes as f64;
        run.iter_mut().for_each(|value| *value -= mean);
    }
}
