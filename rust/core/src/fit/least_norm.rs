//! Dependent columns, with no matrix: whether there are any, and the coefficients of least norm.

use crate::Result;
use crate::linalg::generic_vector;
use crate::objective::{Objective, Origin, Point, cg};

const EFFORT: cg::Effort = cg::Effort { reduction: 1e-12, iterations: 1000 };
/// If the solve has not converged, the objective shows it by rising more than this share of the first guess's.
const RISE: f64 = 1e-12;
/// A generic vector has a part of about 1 in each null direction. One that comes back to within this has none.
const RECOVERED: f64 = 1e-4;
const RECOVERY: cg::Effort = cg::Effort { reduction: 1e-8, iterations: 1000 };

/// Whether the columns without a penalty are independent: only then can a generic vector be recovered from its scores.
pub fn are_free_columns_independent(objective: &Objective) -> Result<bool> {
    let (centred, layout, unconstrained) =
        (objective.about(Origin::Mean), objective.layout, objective.penalty.unconstrained());
    let inverse_square = |j: usize| {
        let i = layout.parameters_of(j).start;
        if unconstrained[i] && !objective.statistics.is_void[j] { centred.mean_square(i).recip() } else { 0.0 }
    };
    let inverses: Vec<f64> = (0..=layout.columns).map(inverse_square).collect();
    if inverses[..layout.columns].iter().all(|inverse| *inverse == 0.0) {
        return Ok(true);
    }
    let probe: Vec<f64> =
        generic_vector(inverses.len()).iter().zip(&inverses).map(|(v, inverse)| v * inverse.sqrt()).collect();
    let solved = cg::solve(&centred.gram_product(&probe)?, &inverses, RECOVERY, |v| centred.gram_product(v))?;
    let misses =
        (0..probe.len()).filter(|j| inverses[*j] > 0.0).map(|j| (probe[j] + solved.step[j]).powi(2) / inverses[j]);
    Ok(misses.sum::<f64>().sqrt() < RECOVERED)
}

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
    let allowed = RISE * point.value.abs().max(objective.value(&objective.first_guess())?)
        + objective.value_noise(&point) / f64::EPSILON.powf(0.25);
    Ok(if least.value <= point.value + allowed { least } else { point })
}
