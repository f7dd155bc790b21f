//! The iterates of several algorithms at checkpoints along one run of each.

use std::sync::{Mutex, PoisonError};

use super::{Algorithm, Batches, Oracle, Problem, Record, Session, Settings, Status, fit};
use crate::loss::Form;
use crate::model::Layout;
use crate::objective::{ColumnStatistics, Meter, Objective, Origin, Point};
use crate::solver::stochastic::{Member, Runs};
use crate::{Result, Watch};

/// An algorithm, and the ascending counts of updates or iterations at which its iterate is wanted.
#[derive(Clone, Copy)]
pub struct Tracing<'a> {
    pub algorithm: Algorithm<'a>,
    pub updates: &'a [usize],
}

/// For each algorithm and checkpoint, the parameters in the user's coordinates. Those of a run that diverged are not
/// finite. All begin at `start`, or else where given steps begin. An oracle can stand in for the rows of given steps.
/// `weight` is that of all rows.
pub fn trace(
    (problem, weight): (Problem, f64),
    all: &[Tracing],
    start: Option<&[f64]>,
    oracle: Option<Oracle>,
    watch: &Watch,
) -> Result<Vec<Vec<Vec<f64>>>> {
    let Problem { dataset, loss, outputs, intercept, standardize, .. } = problem;
    let penalty =
        if standardize { Session::open(problem.clone(), &Settings::AUTO, watch)?.1 } else { problem.penalty.clone() };
    // Given steps need nothing that would take a pass to measure.
    let (statistics, meter) = (&ColumnStatistics { intercept, ..ColumnStatistics::default() }, &Meter::default());
    let layout = Layout { columns: penalty.size() / outputs - 1, outputs };
    let (origin, form, rows) = (Origin::Zero, Form::default(), dataset.shape().rows);
    let objective =
        Objective { dataset, loss, layout, statistics, penalty: &penalty, meter, watch, origin, stride: 1, form };
    let start = start.map_or_else(|| objective.textbook_start(), Vec::from);
    let start: Vec<f64> = start.iter().enumerate().map(|(i, value)| penalty.clamp(i, *value)).collect();

    let (mut found, mut shared, mut places) = (vec![Vec::new(); all.len()], Vec::new(), Vec::new());
    for (place, &Tracing { algorithm, updates }) in all.iter().enumerate() {
        let algorithm = algorithm.under(loss.traits().kind)?;
        let settings = Settings { algorithm, tol: Some(0.0), start: Some(&start), ..Settings::AUTO };
        match algorithm.as_batches(rows) {
            Some(batches) if batches.step.is_given() => {
                shared.push((batches, updates));
                places.push(place);
            }
            Some(batches) => {
                let (session, penalty) = Session::open(problem.clone(), &settings, watch)?;
                let own = session.objective(&penalty, meter);
                let point = own.evaluate_lightly(own.translate(start.clone(), Origin::Zero))?;
                found[place] = by_batches(&own, &[(batches, updates)], &point, None)?.remove(0);
            }
            None => found[place] = by_fit(problem.clone(), &settings, updates, watch)?,
        }
    }
    let point = Point { params: start, weight, ..Point::default() };
    places
        .into_iter()
        .zip(by_batches(&objective, &shared, &point, oracle)?)
        .for_each(|(place, own)| found[place] = own);
    Ok(found)
}

fn by_batches<'a>(
    objective: &Objective<'a>,
    all: &[(Batches<'a>, &[usize])],
    start: &Point,
    oracle: Option<Oracle<'a>>,
) -> Result<Vec<Vec<Vec<f64>>>> {
    let members = all.iter().map(|(batches, _)| Member { batches: *batches, penalty: objective.penalty }).collect();
    let windows =
        |member: usize, batches: &Batches| all[member].1.iter().map(|last| batches.unaveraged(*last)..*last).collect();
    let mut runs = Runs::new(objective, members, start, windows, oracle)?;
    runs.reach(usize::MAX, &|_| {})?;
    let in_user_units = |params: Vec<f64>| objective.about(Origin::Zero).translate(params, objective.origin);
    Ok(runs
        .snapshots
        .into_iter()
        .map(|own| own.into_iter().map(|snapshot| in_user_units(snapshot.params)).collect())
        .collect())
}

/// An ordinary fit, watched by a callback. If it can get no further, it stays at its last iterate.
fn by_fit(problem: Problem, settings: &Settings, iterations: &[usize], watch: &Watch) -> Result<Vec<Vec<f64>>> {
    let (start, outputs) = (settings.start.unwrap_or_default(), problem.outputs);
    let found = Mutex::new(vec![start.to_vec(); iterations.partition_point(|iteration| *iteration == 0)]);
    let note = |iteration: usize, _: &Record, params: &[f64]| {
        let mut found = found.lock().unwrap_or_else(PoisonError::into_inner);
        found.resize(iterations.partition_point(|wanted| *wanted <= iteration), params.to_vec());
        Ok(found.len() == iterations.len())
    };
    let layer = problem.dataset.modelled().and_then(|modelled| modelled.model.first_layer());
    let settings = Settings { budget: iterations.last().copied(), callback: Some(&note), ..*settings };
    let mut last = fit(problem, &settings, watch)?;
    let layer = layer.unwrap_or(Layout { columns: start.len() / outputs - 1, outputs });
    layer.move_intercepts(&mut last.params, &last.shift, -1.0);
    if last.status == Status::Diverged {
        last.params.fill(f64::NAN);
    }
    let mut found = found.into_inner().unwrap_or_else(PoisonError::into_inner);
    found.resize(iterations.len(), last.params);
    Ok(found)
}
