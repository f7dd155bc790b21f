//! Fits along a descending grid of penalty strengths, each starting from the one before.

use super::objective::{Frame, Point};
use super::session::Session;
use super::{Algorithm, Problem, Settings, Solution, Status};
use crate::penalty::Penalty;
use crate::{Result, Watch};

/// The fit whose penalised coefficients are all zero, or as near as their bounds allow.
struct Null {
    solution: Solution,
    point: Point,
    /// The least strength at which that fit is the minimiser. Infinite under a ridge alone.
    threshold: f64,
    /// For each parameter, the slope that the penalty must hold back.
    pressure: Vec<f64>,
}

fn null_fit(session: &Session, unit: &Penalty) -> Result<Null> {
    let (mut pinned, penalised) = (unit.scaled(0.0), unit.penalised());
    for i in (0..penalised.len()).filter(|i| penalised[*i]) {
        (pinned.lower[i], pinned.upper[i]) = (unit.clamp(i, 0.0), unit.clamp(i, 0.0));
    }
    let (solution, mut point) = session.solve(&pinned, None, None, &|_| ())?;
    let objective = session.objective(&pinned);
    // In the centred frame, what is left of the intercept's slope does not leak into the others.
    if objective.frame == Frame::Shifted && point.gradient.len() == penalised.len() {
        objective.move_gradient(&mut point.gradient, &objective.survey.lift, -1.0);
    }
    let pressure = unit.scaled(0.0).steepest(&point.params, &point.gradient);
    let alone = (0..pressure.len()).filter(|i| unit.l1[*i] + unit.l2[*i] > 0.0).map(|i| pressure[i].abs() / unit.l1[i]);
    let needed = alone.chain(unit.groups.iter().map(|group| group.dual_norm(|i| pressure[i])));
    let threshold = needed.fold(0.0, f64::max);
    Ok(Null { solution, point, threshold, pressure })
}

/// The ends of a grid that runs from the null fit to about the unpenalised one. The problem's penalty has strength 1.
pub fn lam_range(problem: Problem, watch: &Watch) -> Result<[f64; 2]> {
    let (session, unit) = Session::open(problem, &Settings::AUTO, watch)?;
    let (Null { point, threshold, pressure, .. }, objective) = (null_fit(&session, &unit)?, session.objective(&unit));
    let (centred, rows) = (objective.framed(Frame::Centred), objective.shape().rows as f64);
    let live = |i: &usize| !objective.survey.idle[i / objective.outputs];
    let spread = |i: usize| centred.square(i / objective.outputs).sqrt();
    let tall = rows > objective.size() as f64;
    if threshold.is_infinite() || unit.l1.iter().all(|l1| *l1 == 0.0) && unit.groups.is_empty() {
        // A ridge matters from where it rivals all the curvature down to where it is below the sampling error.
        let ridged = (0..pressure.len()).filter(|i| unit.l2[*i] > 0.0).filter(live);
        let curvatures: Vec<f64> = ridged.map(|i| point.stiffness() * spread(i).powi(2) / unit.l2[i]).collect();
        let (total, least) = (curvatures.iter().sum::<f64>(), curvatures.iter().copied().fold(f64::INFINITY, f64::min));
        return Ok(if total > 0.0 { [100.0 * total, least * (0.01 / rows).min(1e-5)] } else { [1.0, 1e-4] });
    }
    // The bottom must also release the columns whose units make them the most heavily penalised.
    let weights = unit.sharp_weights();
    let sharp = (0..weights.len()).filter(|i| weights[*i] > 0.0).filter(live);
    let strongest = sharp.clone().map(|i| pressure[i].abs() / spread(i)).fold(0.0, f64::max);
    let bottom = sharp.map(|i| strongest * spread(i) / weights[i]).fold(threshold, f64::min);
    Ok(if bottom > 0.0 { [threshold, bottom * if tall { 1e-3 } else { 1e-2 }] } else { [1.0, 1e-3] })
}

/// The fit at each strength. The problem's penalty has strength 1.
pub fn path(problem: Problem, lams: &[f64], settings: &Settings, watch: &Watch) -> Result<Vec<Solution>> {
    let report = watch.reporter();
    let (session, unit) = Session::open(problem, settings, watch)?;
    let sharp = unit.l1.iter().any(|l1| *l1 > 0.0) || !unit.groups.is_empty();
    let exact = matches!(settings.algorithm, Algorithm::Auto | Algorithm::Newton | Algorithm::CoordinateDescent);
    let null = (sharp && exact).then(|| null_fit(&session, &unit)).transpose()?;
    let null = null.filter(|null| null.solution.status == Status::Converged);
    let (mut start, mut carried) = (null.as_ref().map(|null| null.point.params.clone()), None);
    crate::afford(lams.len().saturating_mul(3 * unit.l1.len()))?;
    let mut solutions = Vec::with_capacity(lams.len());
    for (index, lam) in lams.iter().enumerate() {
        report(index as f64 / lams.len() as f64);
        let zeroed =
            |null: &&Null| *lam >= null.threshold * (1.0 - 1e-12) && unit.sharp_value(&null.point.params) == 0.0;
        let solution = match null.as_ref().filter(zeroed) {
            Some(null) => Solution { rank: None, ..null.solution.clone() },
            None => session.solve(&unit.scaled(*lam), start.take(), Some(&mut carried), &|_| ())?.0,
        };
        start = (!matches!(solution.status, Status::NoMinimizer(_))).then(|| solution.params.clone());
        solutions.push(solution);
    }
    Ok(solutions)
}
