//! A path on working sets. Several strengths are solved on one set, and one pass then checks the columns that were
//! left out for them all: batch screening (Qian and others 2020).

use std::cell::Cell;

use super::predictor::{Predictor, Sparse, stops};
use super::stored::PathFit;
use crate::certify::{Ending, Status, Tolerance, screened_bound, verdict};
use crate::fit::{Record, Session, Solution};
use crate::objective::{Meter, Objective, Point};
use crate::penalty::{Penalty, Screen};
use crate::query::held::Column;
use crate::solver::{Accuracy, ActiveSet, Backing};
use crate::{Error, Result};

/// A column joins a set if its predicted pressure falls short of the batch's last strength by at most the first share,
/// plus the second times the share by which the strength falls, and at most by the third.
const MARGIN: (f64, f64, f64) = (0.05, 0.4, 0.22);
/// A set has room for this many columns beside those in use, or for this many times as many.
const SPARE: (usize, usize) = (400, 3);
/// A strength reads each column of its set about this many times.
const READS: usize = 4;
/// The solutions of a batch, which a failed check would waste, may cost this many passes.
const RISKED_PASSES: f64 = 6.0;
/// Beyond this many strengths a pass is bound by arithmetic. A batch also ends above this share of its first.
const LONGEST_BATCH: usize = 9;
const WIDEST_BATCH: f64 = 0.4;

/// The solution at one strength, over a working set.
struct Found {
    point: Point,
    is_solved: bool,
    /// The weighted slope of each row.
    slopes: Vec<f64>,
}

/// Some of the screen's columns.
struct Set {
    places: Vec<usize>,
    columns: Vec<usize>,
    parameters: Vec<usize>,
    unit: Penalty,
}

pub struct Screened<'s> {
    session: &'s Session<'s>,
    /// Under the penalty of strength 1.
    objective: Objective<'s>,
    tol: f64,
    screen: Screen,
    backing: Backing<'s>,
    solver: ActiveSet,
    predictor: Predictor,
    /// What the solutions so far have taken.
    counted: (f64, f64),
}

impl<'s> Screened<'s> {
    /// The problem must have a minimiser.
    /// `None` if the columns that no strength holds at zero cannot be fitted this way.
    pub fn open(session: &'s Session<'s>, objective: &Objective<'s>, tol: f64, first_lam: f64) -> Result<Option<Self>> {
        let screen = Screen::new(objective.penalty, objective.layout, &objective.statistics.is_void);
        let (backing, solver, predictor) =
            (Backing::new(objective, &screen)?, ActiveSet::default(), Predictor::default());
        let mut path =
            Self { session, objective: *objective, tol, screen, backing, solver, predictor, counted: (0.0, 0.0) };
        let mut params = objective.first_guess();
        if let Backing::Rows(_) = path.backing {
            let unheld = path.screen.pressures(std::iter::repeat(0.0));
            let set = path.select(Screen::highest(&unheld, 0.0, 1))?;
            let null = path.solve(&set, first_lam, set.parameters.iter().map(|i| params[*i]).collect(), true)?;
            if !null.is_solved {
                return Ok(None);
            }
            set.parameters.iter().zip(null.point.params).for_each(|(i, w)| params[*i] = w);
        }
        let point = objective.without_penalty(objective.evaluate(params)?);
        let slopes = path.slopes_of(&point);
        let top = Screen::threshold(&path.screen.pressures(slopes.iter().copied()));
        path.predictor.note_solution(top, Sparse::of(0.., &point.params));
        path.predictor.note_slopes(top, slopes);
        if let Backing::Gram(gram) = &mut path.backing {
            gram.rebase(&point);
        }
        Ok(Some(path))
    }

    fn pass_work(&self) -> f64 {
        Column::work_of(&self.objective.shape()) * self.objective.layout.outputs as f64
    }

    fn slopes_of(&self, point: &Point) -> Vec<f64> {
        self.objective.layout.parameters_of_all(&self.screen.columns).into_iter().map(|i| point.gradient[i]).collect()
    }

    fn select(&mut self, places: Vec<usize>) -> Result<Set> {
        let columns: Vec<usize> = places.iter().map(|at| self.screen.columns[*at]).collect();
        let parameters = self.objective.layout.parameters_of_all(&columns);
        self.backing.risk().select(&columns)?;
        Ok(Set { unit: self.objective.penalty.restricted(&parameters), places, columns, parameters })
    }

    fn solve(&mut self, set: &Set, lam: f64, mut start: Vec<f64>, is_asked: bool) -> Result<Found> {
        let (penalty, accuracy) =
            (set.unit.scaled(lam), if is_asked { Accuracy::Gap(self.tol) } else { Accuracy::Rough });
        start.iter_mut().enumerate().for_each(|(place, w)| *w = penalty.clamp(place, *w));
        let (mut point, is_solved) =
            self.solver.solve((&self.objective, self.backing.risk()), (&set.columns, &penalty), start, accuracy)?;
        let slopes = match &mut self.backing {
            Backing::Rows(rows) => rows.weighted_slopes().to_vec(),
            Backing::Gram(gram) => {
                // Only the data set's own gradient is evidence.
                let params =
                    Sparse::of(set.parameters.iter().copied(), &point.params).dense(self.objective.layout.size());
                let whole = self.objective.without_penalty(self.objective.evaluate(params)?);
                gram.rebase(&whole);
                let gradient = set.parameters.iter().map(|i| whole.gradient[*i]).collect();
                point = Objective { penalty: &penalty, ..self.objective }.with_penalty(Point {
                    params: point.params,
                    gradient,
                    ..whole
                });
                Vec::new()
            }
        };
        Ok(Found { point, is_solved, slopes })
    }

    /// The columns for the strengths down to `lam`, how many of them are not in use, and whether more were wanted.
    fn choose(&self, lam: f64, missed: &[usize]) -> (Vec<usize>, usize, bool) {
        let (all, layout) = (self.screen.columns.len(), self.objective.layout);
        if let Backing::Gram(_) = self.backing {
            return ((0..all).collect(), 0, false);
        }
        let mut pressures = self.screen.pressures(self.predictor.slopes(lam));
        let place_of = |i: usize| self.screen.columns.partition_point(|j| *j < layout.column_of(i));
        self.screen.insist_on(self.predictor.support().map(place_of).chain(missed.iter().copied()), &mut pressures);
        let in_use = pressures.iter().filter(|pressure| pressure.is_infinite()).count();
        let fall = (1.0 - lam / self.predictor.last_lam()).max(0.0);
        let (least, room) = (lam * (1.0 - (MARGIN.0 + MARGIN.1 * fall).min(MARGIN.2)), SPARE.0.max(SPARE.1 * in_use));
        let places = Screen::highest(&pressures, least, room);
        let spare = places.len() - in_use;
        (places, spare, spare >= room)
    }

    /// For each solution of a batch, the slope of the risk in each of the screen's parameters.
    fn all_slopes(&mut self, batch: &[Found]) -> Result<Vec<Vec<f64>>> {
        let (Backing::Rows(rows), outputs) = (&mut self.backing, self.objective.layout.outputs) else {
            return Ok(vec![Vec::new(); batch.len()]);
        };
        self.objective.meter.charge(1.0, batch.len() as f64 * self.objective.pass_work())?;
        let vectors: Vec<&[f64]> = batch.iter().flat_map(|found| found.slopes.chunks(rows.held.rows())).collect();
        let columns = &self.screen.columns[..self.screen.columns.len() - 1];
        let products = rows.held.products(columns, &vectors, self.objective.watch)?;
        let of_solution = |at: usize| {
            let mut slopes = Vec::with_capacity((columns.len() + 1) * outputs);
            match outputs {
                1 => slopes.extend(products[at.min(products.len())..].iter().step_by(batch.len())),
                _ => slopes.extend(products.chunks(outputs).skip(at).step_by(batch.len()).flatten()),
            }
            // The intercept is in every set.
            slopes.resize(slopes.len() + outputs, 0.0);
            slopes
        };
        Ok((0..batch.len()).map(of_solution).collect())
    }

    /// Hands over the solution at each of these descending, positive strengths.
    pub fn run(&mut self, lams: &[f64], mut emit: impl FnMut(PathFit)) -> Result<()> {
        let stops = stops(self.predictor.last_lam(), lams);
        let (mut next, mut length) = (0, LONGEST_BATCH);
        // Where a check has failed: the columns that it found wanting, and the solutions that lacked them.
        let (mut missed, mut retries) = (Vec::new(), Vec::<Sparse>::new());
        while next < stops.len() {
            let is_near = |stop: &&(f64, bool)| stop.0 >= WIDEST_BATCH * stops[next].0;
            let ahead = &stops[next..][..stops[next..].iter().take(length).take_while(is_near).count()];
            let (places, spare, is_full) = self.choose(ahead[ahead.len() - 1].0, &missed);
            if is_full && ahead.len() > 1 {
                length = ahead.len() * 2 / 3;
                continue;
            }
            let work_before = self.objective.meter.work();
            let (set, mut trail, mut batch) = (self.select(places)?, self.predictor.trail.clone(), Vec::new());
            for (at, (lam, is_asked)) in ahead.iter().copied().enumerate() {
                let start = match retries.get(at) {
                    Some(earlier) => earlier.over(&set.parameters),
                    None => trail.start(lam, &set.parameters, &set.unit, self.objective.kind()),
                };
                let found = self.solve(&set, lam, start, is_asked)?;
                trail.note(lam, Sparse::of(set.parameters.iter().copied(), &found.point.params));
                batch.push(found);
                if !batch[at].is_solved {
                    break;
                }
            }

            let work = (self.objective.meter.work() - work_before) / batch.len() as f64;
            let (all_slopes, mut has_failed) = (self.all_slopes(&batch)?, false);
            retries.clear();
            for ((found, slopes), (lam, is_asked)) in batch.into_iter().zip(all_slopes).zip(ahead.iter().copied()) {
                let mut pressures = if slopes.is_empty() {
                    vec![0.0; set.places.len()]
                } else {
                    self.screen.pressures(slopes.iter().copied())
                };
                set.places.iter().for_each(|at| pressures[*at] = 0.0);
                let pressure = pressures.iter().copied().fold(0.0, f64::max) / lam;
                let params = Sparse::of(set.parameters.iter().copied(), &found.point.params);
                has_failed |= found.is_solved && pressure.is_finite() && pressure > 1.0;
                if has_failed {
                    missed.extend(Screen::highest(&pressures, (1.0 - MARGIN.0) * lam, SPARE.0.max(set.places.len())));
                    retries.push(params);
                    continue;
                }
                self.predictor.note_solution(lam, params);
                self.predictor.note_slopes(lam, slopes);
                if is_asked {
                    emit(self.conclude(&set, lam, found.point, pressure)?);
                }
                next += 1;
            }
            // A set that failed only grows, so its strengths end up solved.
            if has_failed {
                missed.extend(set.places);
            } else {
                missed.clear();
            }
            // A longer batch shares its pass among more strengths, but each of them reads more idle columns.
            let balanced = ((self.screen.columns.len() * ahead.len()) as f64 / (READS * spare.max(1)) as f64).sqrt();
            // It also risks more, which is not worth it where a pass costs little beside a solution.
            let safe = 1.0 + RISKED_PASSES * self.pass_work() / work.max(1.0);
            length =
                if has_failed { retries.len() } else { (balanced.min(safe).round() as usize).clamp(1, LONGEST_BATCH) };
        }
        Ok(())
    }

    /// The solution from a set's point or, if that is not proven, from the solvers of a single fit.
    fn conclude(&mut self, set: &Set, lam: f64, point: Point, pressure: f64) -> Result<PathFit> {
        let (meter, outputs) = (self.objective.meter, self.objective.layout.outputs);
        let record = Record {
            objective: point.value,
            passes: meter.passes() - self.counted.0,
            seconds: meter.seconds() - self.counted.1,
        };
        let solution = match self.certified(set, lam, &point, pressure, record)? {
            Some(solution) => PathFit::sparse(solution, outputs, |at| set.columns[at]),
            None => {
                let start =
                    Sparse::of(set.parameters.iter().copied(), &point.params).dense(self.objective.layout.size());
                let penalty = self.objective.penalty.scaled(lam);
                let mut solution = self.session.solve(&penalty, Some(start), &mut self.session.newton(), None)?.0;
                solution.history.iter_mut().for_each(|later| later.passes += record.passes);
                PathFit::sparse(solution, outputs, |column| column)
            }
        };
        self.counted = (meter.passes(), meter.seconds());
        Ok(solution)
    }

    /// It is judged as a problem of the set's columns alone, so the others cost nothing here.
    fn certified(&self, set: &Set, lam: f64, point: &Point, pressure: f64, record: Record) -> Result<Option<Solution>> {
        let whole = self.objective;
        let (statistics, penalty) = (whole.statistics.restricted(&set.columns), set.unit.scaled(lam));
        let layout = crate::model::Layout { columns: set.columns.len() - 1, ..whole.layout };
        // The data set has other columns. A verdict that rounding decides would query it, and this meter refuses that.
        let meter = Meter::limited(0.0);
        let objective = Objective { layout, statistics: &statistics, penalty: &penalty, meter: &meter, ..whole };
        let (fit_null, start_value) = (|| self.session.null_objective(&whole), Cell::new(0.0));
        let tolerance = Tolerance::new(self.tol, &fit_null, &start_value);
        let bound = screened_bound(&objective, point, pressure);
        let verdict = match verdict(&objective, point, (&bound, f64::INFINITY), Ending::Reached, &tolerance) {
            Err(Error::Interrupted) if meter.has_refused() => return Ok(None),
            verdict => verdict?,
        };
        let mut params = point.params.clone();
        objective.centre_classes(&mut params);
        Ok((verdict.status == Status::Converged).then(|| Solution {
            params,
            shift: objective.shift().to_vec(),
            objective: point.value,
            risk: point.risk,
            status: verdict.status,
            gap: verdict.gap,
            certified: verdict.certified,
            rank: None,
            history: vec![record],
            stages: vec!["working_set"],
        }))
    }
}
