//! The coefficients of least norm among those with the same scores, with no matrix.

use crate::Result;
use crate::objective::{Objective, Origin, Point, cg};

const EFFORT: cg::Effort = cg::Effort { reduction: 1e-12, iterations: 1000 };
/// If the solve has not converged, the objective shows it by rising more than this share.
const RISE: f64 = 1e-12;

/// Conjugate gradients from zero, in the user's units, never leave the span of the rows.
pub fn by_conjugate_gradients(objective: &Objective, point: Point) -> Result<Point> {
    let (centred, layout) = (objective.about(Origin::Mean), objective.layout);
    let mut params = centred.translate(point.params.clone(), objective.origin);
    let is_live = |j: usize| j < layout.columns && !objective.statistics.is_void[j];
    let unit: Vec<f64> = (0..=layout.columns).map(|j| f64::from(is_live(j))).collect();
    for k in 0..layout.outputs {
        let place = |j: usize| layout.parameters_of(j).start + k;
        let negated: Vec<f64> = (0..=layout.columns).map(|j| -params[place(j)] * unit[j]).collect();
        let solved = cg::solve(&centred.gram_product(&negated)?, &unit, EFFORT, |v| centred.gram_product(v))?;
        (0..layout.columns).for_each(|j| params[place(j)] = solved.step[j]);
    }
    let least = objective.evaluate(objective.translate(params, Origin::Mean))?;
    let allowed = RISE * point.value.abs() + objective.value_noise(&point) / f64::EPSILON.powf(0.25);
    Ok(if least.value <= point.value + allowed { least } else { point })
}
