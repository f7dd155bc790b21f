//! A data set with its column statistics and an algorithm, ready to fit under any number of penalties.

use std::cell::Cell;

use super::stages::{self, Solved, run_about};
use super::{Algorithm, Problem, Settings, Solution, Step, nonlinear};
use crate::certify::{Ending, Tolerance, Verdict, default_tol, verdict};
use crate::loss::{Form, Loss};
use crate::model::Layout;
use crate::objective::{ColumnStatistics, Meter, Needs, Objective, Origin, Point};
use crate::penalty::Penalty;
use crate::query::Dataset;
use crate::solver::stochastic::MiniBatches;
use crate::solver::{
    CoordinateDescent, Findings, Fista, Goal, GradientDescent, Hessians, Lbfgs, Monitor, Newton, Observer, Solver,
};
use crate::{Result, Watch};

/// The null model only sets the scale of the tolerance, so it is fitted to this accuracy within this many iterations.
/// Each divides an exponential by e at least.
const NULL_TOL: f64 = 1e-3;
const NULL_ITERATIONS: usize = 1000;
/// The bound that judges a named algorithm is this much finer than its tolerance, but at most the second share of the
/// default, which is as far as rounding reliably allows.
const REFERENCE_TOL: (f64, f64) = (0.1, 1e-4);

pub struct Session<'a> {
    dataset: &'a dyn Dataset,
    loss: &'a dyn Loss,
    layout: Layout,
    statistics: ColumnStatistics,
    watch: &'a Watch<'a>,
    settings: Settings<'a>,
    /// The passes that the statistics took, until a fit has counted them.
    pub(crate) uncounted_passes: Cell<f64>,
    null_objective: Cell<Option<f64>>,
}

impl<'a> Session<'a> {
    /// Also returns the problem's penalty, in the user's units.
    pub fn open(problem: Problem<'a>, settings: &Settings<'a>, watch: &'a Watch<'a>) -> Result<(Self, Penalty)> {
        let Problem { dataset, loss, outputs, intercept, mut penalty, standardize } = problem;
        let algorithm = settings.algorithm.under(loss.traits().kind)?;
        let layout = Layout { columns: penalty.size() / outputs - 1, outputs };
        // A Hessian corrects for rough statistics and for correlation with the intercept. Own first-order steps cannot.
        let scales_itself = !algorithm.is_textbook() && !matches!(algorithm, Algorithm::Auto | Algorithm::Newton);
        let (needs, meter) = (Needs { exact: standardize || scales_itself, centred: scales_itself }, Meter::default());
        let (statistics, inputs, layer) = match dataset.modelled() {
            Some(modelled) => {
                let [inputs, own] = ColumnStatistics::under(modelled, loss, (intercept, needs.exact), &meter, watch)?;
                (own, Some(inputs), modelled.model.first_layer())
            }
            None => {
                let own = ColumnStatistics::measure((dataset, loss, layout), intercept, needs, &meter, watch)?;
                (own, None, Some(layout))
            }
        };
        if let Some(layer) = layer.filter(|_| standardize) {
            // What follows the first layer's coefficients counts with its intercepts.
            let column_of = |i: usize| layer.column_of(i).min(layer.columns);
            penalty = penalty.standardized(|i| inputs.as_ref().unwrap_or(&statistics).deviation(column_of(i)));
        }
        let settings = Settings { algorithm, ..*settings };
        let uncounted_passes = Cell::new(if algorithm.is_textbook() { 0.0 } else { meter.passes() });
        Ok((
            Self {
                dataset,
                loss,
                layout,
                statistics,
                watch,
                settings,
                uncounted_passes,
                null_objective: Cell::new(None),
            },
            penalty,
        ))
    }

    pub(crate) fn objective<'s>(&'s self, penalty: &'s Penalty, meter: &'s Meter) -> Objective<'s> {
        let Self { dataset, loss, layout, watch, .. } = *self;
        let origin = if self.settings.algorithm.is_textbook() { Origin::Zero } else { Origin::Shift };
        Objective {
            dataset,
            loss,
            layout,
            statistics: &self.statistics,
            penalty,
            meter,
            watch,
            origin,
            stride: 1,
            form: Form::default(),
        }
    }

    /// Lends the objective under a penalty, about the origin of this session's starts and solutions.
    pub fn lend<T>(&self, penalty: &Penalty, job: impl FnOnce(&Objective) -> T) -> T {
        job(&self.objective(penalty, &Meter::default()))
    }

    /// A solver to pass to `solve`. It carries what one fit has measured on to the next.
    pub fn newton(&self) -> Newton {
        let is_named = matches!(self.settings.algorithm, Algorithm::Newton);
        Newton::new(if is_named { Hessians::Exact } else { Hessians::Subsampled })
    }

    /// The least objective of the intercept alone.
    pub(crate) fn null_objective(&self, objective: &Objective) -> Result<f64> {
        if let Some(known) = self.null_objective.get() {
            return Ok(known);
        }
        let found = Objective { meter: &Meter::default(), ..*objective }.without_columns(|null| -> Result<f64> {
            let (mut params, mut value) = (None, null.value(&null.first_guess())?);
            let (newton, monitor) = (&mut Newton::new(Hessians::Subsampled), &mut Monitor::silent(NULL_ITERATIONS));
            // The accuracy is a share of the value, so it is asked for again while the value falls steeply.
            let mut is_falling = value.is_finite() && null.statistics.intercept;
            while is_falling {
                let point =
                    stages::solve(null, params, newton, Goal::Rough(NULL_TOL * value.abs()), monitor)?.outcome.point;
                is_falling = point.value.abs() < 0.5 * value.abs() && monitor.ending().is_none();
                (params, value) = (Some(point.params), point.value);
            }
            Ok(value)
        })?;
        self.null_objective.set(Some(found));
        Ok(found)
    }

    /// `start` is about the origin of `lend`. Also returns the solution as a point, with its gradient.
    pub fn solve(
        &self,
        penalty: &Penalty,
        start: Option<Vec<f64>>,
        newton: &mut Newton,
        progress: Option<&dyn Fn(f64)>,
    ) -> Result<(Solution, Point)> {
        self.solve_as((&self.settings, None), penalty, start, newton, progress)
    }

    /// As `solve`, under settings that need the same statistics, and perhaps by a solver that stands for their algorithm.
    pub(super) fn solve_as(
        &self,
        (settings, solver): (&Settings, Option<&mut dyn Solver>),
        penalty: &Penalty,
        start: Option<Vec<f64>>,
        newton: &mut Newton,
        progress: Option<&dyn Fn(f64)>,
    ) -> Result<(Solution, Point)> {
        let meter = Meter::default();
        meter.charge(self.uncounted_passes.take(), 0.0)?;
        let (objective, Settings { algorithm, tol, budget, callback, .. }) =
            (self.objective(penalty, &meter), *settings);
        let (fit_null, start_value) = (|| self.null_objective(&objective.about(Origin::Shift)), Cell::new(0.0));
        let is_network = objective.model().is_some_and(|model| !model.is_identified());
        let tol = tol.unwrap_or(if is_network { nonlinear::NETWORK_TOL } else { default_tol(objective.kind()) });
        let tolerance = Tolerance::new(tol, &fit_null, &start_value);
        let budget = budget.unwrap_or(algorithm.default_budget(objective.kind(), objective.shape().rows));
        let start = start.map(|start| self.feasible(&objective, start));

        let consult = |start: Option<Vec<f64>>, meter: &Meter| {
            let share = REFERENCE_TOL.0 * (default_tol(objective.kind()) / tolerance.tol).clamp(0.0, 1.0);
            let finer = tolerance.scaled(share.max(REFERENCE_TOL.1 * default_tol(objective.kind()) / tolerance.tol));
            let aside = Objective { meter, ..objective.about(Origin::Shift) };
            let mut monitor = Monitor::silent(Algorithm::Auto.default_budget(objective.kind(), 0));
            let newton = &mut Newton::new(Hessians::Subsampled);
            let findings = |Solved { outcome, rank, projector, .. }, monitor: &Monitor| {
                let projector = projector.filter(|_| !algorithm.is_textbook());
                Findings { bound: outcome.bound, expected_minimum: monitor.expected_minimum(), rank, projector }
            };
            let found = match start {
                start if aside.is_linear() => {
                    stages::solve(&aside, start, newton, Goal::Certified(&finer), &mut monitor)
                        .map(|solved| findings(solved, &monitor))
                }
                Some(start) if is_network => nonlinear::by_gradient(&aside, start, &tolerance),
                Some(start) => nonlinear::by_gauss_newton(&aside, start, Goal::Certified(&finer), &mut monitor)
                    .map(|solved| findings(solved, &monitor)),
                // A minimum that was found from elsewhere says nothing of this run's.
                None => Ok(Findings::default()),
            };
            match found {
                Err(_) if meter.has_refused() => {
                    Ok(Findings { expected_minimum: monitor.expected_minimum(), ..Findings::default() })
                }
                found => found,
            }
        };
        let records = if let Algorithm::Stochastic(batches) = algorithm {
            batches.records(budget, objective.shape().rows)
        } else {
            budget
        };
        let mut monitor = Monitor::new(records, callback, progress);
        let solved = match algorithm {
            Algorithm::Auto if is_network => nonlinear::by_lbfgs(&objective, start, &tolerance, &mut monitor)?,
            Algorithm::Auto | Algorithm::Newton if !objective.is_linear() => {
                let start = start.unwrap_or_else(|| objective.first_guess());
                nonlinear::by_short_and_long_steps(&objective, start, &tolerance, &mut monitor)?
            }
            Algorithm::Auto | Algorithm::Newton => {
                stages::solve(&objective, start, newton, Goal::Certified(&tolerance), &mut monitor)?
            }
            _ => {
                monitor.observer = Some(Observer::new(&tolerance, &consult));
                self.run_named((settings, solver), &objective, start, budget, &mut monitor)?
            }
        };
        let Solved { outcome, rank, stages, .. } = solved;
        let (point, uncounted) = (outcome.point, Objective { meter: &Meter::default(), ..objective });
        let history = monitor.finish(&objective, &point);
        let Verdict { status, gap, certified } =
            verdict(&uncounted, &point, (&outcome.bound, outcome.estimate), outcome.ending, &tolerance)?;
        let (params, shift) = (point.params.clone(), objective.shift().to_vec());
        let solution = Solution {
            params,
            shift,
            objective: point.value,
            risk: point.risk,
            status,
            gap,
            certified,
            rank,
            history,
            stages,
        };
        Ok((solution, point))
    }

    /// A start within the bounds. A column that cannot change the scores would keep its start for ever, and gets zero.
    pub(super) fn feasible(&self, objective: &Objective, mut start: Vec<f64>) -> Vec<f64> {
        for (i, w) in start.iter_mut().enumerate() {
            let is_void = self.statistics.is_void[self.layout.column_of(i)] && !self.settings.algorithm.is_textbook();
            *w = objective.penalty.clamp(i, if is_void { 0.0 } else { *w });
        }
        start
    }

    /// Runs an algorithm that the monitor's observer judges.
    fn run_named(
        &self,
        (settings, given): (&Settings, Option<&mut dyn Solver>),
        objective: &Objective,
        start: Option<Vec<f64>>,
        budget: usize,
        monitor: &mut Monitor,
    ) -> Result<Solved> {
        let start = start.unwrap_or_else(|| match self.settings.algorithm.is_textbook() {
            true => self.feasible(objective, objective.textbook_start()),
            false => objective.first_guess(),
        });
        let (name, origin, solver): (_, _, &mut dyn Solver) = match (settings.algorithm, given) {
            (Algorithm::Gradient { step: Step::Own, .. }, _) => ("fista", Origin::Mean, &mut Fista::default()),
            (Algorithm::Gradient { .. }, Some(given)) => ("gd", Origin::Zero, given),
            (Algorithm::Gradient { step, momentum }, _) => {
                ("gd", Origin::Zero, &mut GradientDescent::new(step, momentum))
            }
            (Algorithm::Stochastic(batches), Some(given)) => (batches.rule.name(), objective.origin, given),
            (Algorithm::Stochastic(batches), _) => {
                let solver = MiniBatches::new(objective, batches, budget, settings.reads_gradients())?;
                (batches.rule.name(), objective.origin, &mut { solver })
            }
            (Algorithm::CoordinateDescent, _) => {
                ("coordinate_descent", Origin::Shift, &mut CoordinateDescent::default())
            }
            _ => ("lbfgs", Origin::Mean, &mut Lbfgs::default()),
        };
        let mut outcome = run_about(origin, solver, objective, start, Goal::Monitored, monitor)?;
        let rank = match monitor.observer.take().filter(|_| outcome.ending != Ending::Diverged) {
            Some(observer) => objective.meter.off_the_clock(|| observer.conclude(objective, &mut outcome))?,
            None => None,
        };
        Ok(Solved { outcome, rank, projector: None, stages: vec![name] })
    }
}
