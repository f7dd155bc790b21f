//! A loss with kinks on many rows, by the preprocessing of Portnoy and Koenker (1997).
//!
//! A rough fit tells on which side of its kink most rows will end. Those on each side are replaced by their
//! mean, and the rest are held in memory. By Jensen's inequality the reduced objective is nowhere above the true one,
//! so a bound on its minimum holds for the true minimum too. A second read checks that no replaced row has changed
//! sides. Any that has is held too, and the reduced problem is solved again.
//!
//! On partitions the rough fit is to a sample, so that two reads suffice. In memory it is to a wide smoothing.

use std::cell::Cell;

use faer::Mat;

use crate::Result;
use crate::certify::{Bound, Ending, Tolerance};
use crate::data::{Extract, Rows, Source, Subset};
use crate::linalg::Cholesky;
use crate::objective::{ColumnStatistics, Meter, Objective, Point};
use crate::query::{Aggregate, HeldSample, Local, NearKink, Request, Selected, Selection, hold, scrambled};
use crate::simd::dot;
use crate::solver::{Goal, Monitor, Outcome, first_width};

/// The most values in the rows that are held from partitions. They take 128 MB.
const MOST_VALUES: usize = 1 << 24;
/// In memory, at most this many times the rows that were meant to be are held.
const MOST_EXCESS: f64 = 3.0;
/// A row is held if it lies within the first many standard errors of its kink, or the second if memory allows no more.
const STANDARD_ERRORS: (f64, f64) = (6.0, 3.0);
/// The standard error of a row's score is estimated from this many random directions.
const DIRECTIONS: usize = 16;
/// Each column counts as seen in this share of one more row, so a level that the sample lacks has a very wide band.
const PRIOR_ROWS: f64 = 0.01;
/// The band's width is chosen on this many rows, by so many bisections of the range of its binary logarithm.
const WIDTH_ROWS: usize = 8192;
const WIDTH_STEPS: usize = 11;
const WIDTH_RANGE: (f64, f64) = (-60.0, 10.0);
/// After this many reduced problems, the sample is taken to have misled.
const MOST_TRIALS: usize = 5;

/// Solves an objective from a start, given a goal and a monitor.
pub type Solve<'a> = &'a mut dyn FnMut(&Objective, Vec<f64>, Goal, &mut Monitor) -> Result<Outcome>;

/// The rows to hold, given a fit to the data set's held sample. `None` if they are plainly too many.
pub fn about_a_sample(objective: &Objective, centre: &[f64]) -> Result<Option<NearKink>> {
    // The null model has none of the data's columns.
    let has_columns = objective.layout.columns == objective.dataset.shape().columns;
    let Some(sample) = objective.dataset.held_sample().filter(|_| has_columns) else { return Ok(None) };
    let most_rows = MOST_VALUES / Extract::row_size(&objective.shape(), 1);
    let band = band(objective, sample, centre, most_rows)?;
    Ok(band.map(|band| NearKink { centre: centre.to_vec(), band, trials: Vec::new(), most_rows }))
}

/// About this share of the rows, given the minimiser of a smoothing. Its curvature is their density at the kink.
pub fn about_a_smoothing(objective: &Objective, point: &Point, share: f64) -> Option<NearKink> {
    let mut band = vec![0.0; point.params.len()];
    band[objective.layout.intercepts()].fill(0.5 * share / point.curvature);
    let most_rows = (MOST_EXCESS * share * objective.shape().rows as f64) as usize;
    (point.curvature > 0.0).then(|| NearKink { centre: point.params.clone(), band, trials: Vec::new(), most_rows })
}

/// The outcome is `Outgrown` if too many rows would have to be held.
pub fn minimise(
    objective: &Objective,
    mut query: NearKink,
    solve: Solve,
    goal: Goal,
    monitor: &mut Monitor,
) -> Result<Outcome> {
    let (point, mut selected) = read(objective, &query)?;
    let point = monitor.start(objective, point)?;
    let mut best = Outcome { point, bound: Bound::default(), estimate: f64::INFINITY, ending: Ending::Outgrown };

    // The held rows have had the shift taken off.
    let statistics = ColumnStatistics { shift: Vec::new(), ..objective.statistics.clone() };
    // A stricter scale than the null model's objective, which would take many reads to find.
    let (first_value, start_value) = (best.point.value, Cell::new(0.0));
    let (scale, mut held) = (|| Ok(first_value), Extract::default());
    while selected.count <= query.most_rows && query.trials.len() < MOST_TRIALS && monitor.ending().is_none() {
        query.most_rows -= selected.count;
        held.append(selected.rows);
        let source = hold(with_means(held.clone(), &selected.aggregates, objective, &query.centre), objective.dataset);
        let (dataset, meter) = (&Local(&source), &Meter::default());
        let reduced = Objective { dataset, statistics: &statistics, meter, ..*objective };
        let (start, tolerance) = (best.point.params.clone(), goal_tolerance(goal, &scale, &start_value));
        let own_goal = tolerance.as_ref().map_or(goal, Goal::Certified);
        let outcome = monitor.hidden(|monitor| solve(&reduced, start, own_goal, monitor))?;
        objective.meter.charge(0.0, meter.work())?;

        query.trials.push(outcome.point.params.clone());
        let tried;
        (tried, selected) = read(objective, &query)?;
        best.bound.absorb(outcome.bound);
        if selected.count == 0 {
            // Here the two objectives agree in all but rounding, and so do their gradients.
            let point = Point { value: tried.value, risk: tried.risk, ..outcome.point };
            monitor.record(objective, &point)?;
            let is_short =
                matches!(goal, Goal::Certified(tolerance) if !tolerance.accepts(objective, &point, &best.bound)?);
            let ending = if is_short { Ending::Outgrown } else { outcome.ending };
            return Ok(Outcome {
                point,
                ending: monitor.ending().unwrap_or(ending),
                estimate: outcome.estimate,
                ..best
            });
        }
        if tried.value < best.point.value {
            monitor.record(objective, &tried)?;
            best.point = tried;
        }
    }
    if let Some(ending) = monitor.ending() {
        (best.point, best.ending) = (objective.evaluate(best.point.params)?, ending);
    }
    Ok(best)
}

fn goal_tolerance<'a>(goal: Goal, scale: &'a dyn Fn() -> Result<f64>, start: &'a Cell<f64>) -> Option<Tolerance<'a>> {
    match goal {
        Goal::Certified(tolerance) => Some(Tolerance::new(tolerance.tol, scale, start)),
        _ => None,
    }
}

/// One pass. The point is the last trial, or else the centre, and has no gradient.
fn read(objective: &Objective, query: &NearKink) -> Result<(Point, Selected)> {
    let params = query.trials.last().unwrap_or(&query.centre).clone();
    let sums = objective.query(Request::Select(&Selection::NearKink(query.clone())), &query.centre)?;
    let point = Point { params, risk: sums.loss.mean(), weight: sums.loss.weight(), ..Point::default() };
    Ok((objective.with_penalty(point), sums.selected))
}

/// Adds a row for the mean of each aggregate. Its offset gives it the mean score at the centre, which was summed
/// from small residuals, so the rounding of the mean of x only affects the distance from there.
fn with_means(mut rows: Extract, aggregates: &[Aggregate], objective: &Objective, centre: &[f64]) -> Extract {
    let (coefficients, intercept) = centre.split_at(objective.layout.columns);
    for sums in aggregates {
        let x: Vec<f64> = sums.x.iter().map(|sum| sum / sums.weight).collect();
        let offset = sums.score / sums.weight - (dot(&x, coefficients) + intercept[0]);
        rows.push_values(&x, objective.shape().dense_columns, [sums.y, sums.weight, offset]);
    }
    rows
}

/// Random directions whose covariance is the inverse of the sample's Gram matrix, as parameters of several outputs.
/// A row's scores under them have a norm in proportion to the standard error of its fitted score.
fn directions(objective: &Objective, sample: &HeldSample) -> Result<Option<Vec<f64>>> {
    let (columns, rows) = (objective.movable_columns(), sample.source.shape().rows);
    let mut gram = objective.sampled(sample.stride).gram(&columns)?.0;
    for (c, square) in columns.iter().map(|j| objective.mean_square(*j)).enumerate() {
        gram[(c, c)] += if square > 0.0 { PRIOR_ROWS * square / rows as f64 } else { 1.0 };
    }
    let Some(cholesky) = Cholesky::new(gram, objective.watch)? else { return Ok(None) };
    let sign = |c: usize, k: usize| if scrambled(c * DIRECTIONS + k) & 1 == 0 { 1.0 } else { -1.0 };
    let mut drawn = Mat::from_fn(columns.len(), DIRECTIONS, sign);
    cholesky.factor().transpose().solve_upper_triangular_in_place(drawn.as_mut());
    let mut params = vec![0.0; objective.layout.size() * DIRECTIONS];
    for (j, row) in columns.iter().zip(drawn.row_iter()) {
        params[j * DIRECTIONS..].iter_mut().zip(row.iter()).for_each(|(out, value)| *out = *value);
    }
    Ok(Some(params))
}

/// The band, unless it would hold more than `most_rows`.
///
/// With p parameters and a sample of m rows, at most a share t·√(p/m) of the rows lie within t standard errors of their
/// kink, whatever their density there. So the band is widened until it has that share, beside any ties at the kink.
fn band(objective: &Objective, sample: &HeldSample, centre: &[f64], most_rows: usize) -> Result<Option<Vec<f64>>> {
    let rows = sample.source.shape().rows;
    let (unit, affordable) =
        ((centre.len() as f64 / rows as f64).sqrt(), most_rows as f64 / objective.shape().rows as f64);
    if STANDARD_ERRORS.1 * unit > affordable {
        return Ok(None);
    }
    let Some(directions) = directions(objective, sample)? else { return Ok(None) };
    let picks: Vec<usize> = (0..rows).step_by(rows.div_ceil(WIDTH_ROWS)).collect();
    let source = Subset { source: &sample.source, rows: Rows::Picked(&picks) };
    let few = Objective { dataset: &Local(&source), meter: &Meter::default(), ..*objective };
    let typical = first_width(&few.evaluate(centre.to_vec())?);
    let band_at = |log: f64| -> Vec<f64> { directions.iter().map(|value| value * typical * log.exp2()).collect() };
    let share_at = |log: f64| -> Result<f64> {
        let query = NearKink { centre: centre.to_vec(), band: band_at(log), trials: Vec::new(), most_rows: 0 };
        Ok(read(&few, &query)?.1.count as f64 / picks.len() as f64)
    };
    let (mut low, mut high) = WIDTH_RANGE;
    // A tenth of the memory is left for the error of this estimate, and for rows that change sides.
    let wanted = (share_at(low)? + STANDARD_ERRORS.0 * unit).min(0.9 * affordable);
    for _ in 0..WIDTH_STEPS {
        let middle = 0.5 * (low + high);
        *(if share_at(middle)? < wanted { &mut low } else { &mut high }) = middle;
    }
    Ok((share_at(high)? <= affordable).then(|| band_at(high)))
}
