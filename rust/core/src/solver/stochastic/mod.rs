//! Mini-batch descent: SGD (Robbins and Monro 1951), Adam (Kingma and Ba 2015) and SVRG (Johnson and Zhang 2013).
//! A step is one epoch.

mod batch;
mod epoch;
mod order;
mod tuning;
mod update;

use std::time::Instant;

use self::batch::LARGE;
use self::epoch::Epochs;
pub use self::order::Shuffle;
use self::update::{State, Update};
use super::{Progress, Solver, Step, Traits};
use crate::loss::Kind;
use crate::objective::{Meter, Objective, Point};
use crate::{Error, Result, parallel};

/// An epoch with an own step is taken back if it ends this share above the start, and the step is cut by `CAUTION`.
const OVERSHOOT: f64 = 0.5;
const CAUTION: f64 = 0.25;
/// An own step that had to be cut this far finds nothing but rounding.
const LEAST_CAUTION: f64 = 1e-30;

#[derive(Clone, Copy)]
pub enum Rule {
    Sgd { momentum: f64, average: bool },
    Adam { beta1: f64, beta2: f64, epsilon: f64 },
    Svrg,
}

#[derive(Clone, Copy)]
pub struct Batches<'a> {
    pub rule: Rule,
    pub step: Step<'a>,
    pub size: usize,
    /// The seed of the shuffles, or `None` to take the rows in order.
    pub shuffle: Option<u64>,
}

impl Batches<'_> {
    /// The default budget: so many updates, within a least and a most number of epochs.
    pub fn default_epochs(&self, kind: Kind, rows: usize) -> usize {
        match (kind, self.rule) {
            (Kind::Perceptron, _) => (10_000_000 / rows).clamp(20, 10_000),
            (_, Rule::Svrg) => (200_000 / rows.div_ceil(self.size)).clamp(100, 10_000),
            _ => (20_000 / rows.div_ceil(self.size)).clamp(10, 2000),
        }
    }
}

/// The state after an epoch, and the seconds that it took.
type Finished = Result<(State, f64)>;

pub struct MiniBatches<'a> {
    epochs: Epochs<'a>,
    budget: usize,
    done: usize,
    state: State,
    /// The next epoch, if it has run already.
    ahead: Option<Finished>,
    /// The objective above which an own step was too long.
    ceiling: f64,
}

impl<'a> MiniBatches<'a> {
    /// `budget` counts epochs.
    pub fn new(objective: &Objective<'a>, batches: Batches<'a>, budget: usize) -> Result<Self> {
        let Some(source) = objective.dataset.source().filter(|source| source.shape().picks) else {
            return Err(Error::Input(
                "mini-batches need to pick rows, which this data cannot do: use Auto, LBFGS or GD".into(),
            ));
        };
        let (rows, size, textbook) = (source.shape().rows, objective.layout.size(), batches.step.is_given());
        let batches = Batches { size: batches.size.min(rows), ..batches };
        let updates = budget.saturating_mul(rows.div_ceil(batches.size));
        let average_from = match batches.rule {
            Rule::Sgd { average: true, .. } if textbook => 0,
            Rule::Sgd { average: true, .. } => updates / 2,
            _ => usize::MAX,
        };
        let (scales, slope_units) = (vec![f64::from(textbook); size], vec![1.0; size]);
        let update = Update { objective: *objective, rule: batches.rule, scales, slope_units, textbook, average_from };
        // On a smooth loss SVRG's noise vanishes by itself.
        let keeps_step = textbook || matches!(batches.rule, Rule::Svrg) && objective.kind() != Kind::Kinked;
        let horizon = if keeps_step { f64::INFINITY } else { updates as f64 };
        let state = update.start(Vec::new());
        let epochs = Epochs { update, batches, source, horizon, mean_weight: 1.0, caution: 1.0 };
        Ok(Self { epochs, budget, done: 0, state, ahead: None, ceiling: f64::INFINITY })
    }

    fn is_svrg(&self) -> bool {
        matches!(self.epochs.batches.rule, Rule::Svrg)
    }

    /// Small batches use one core, so another can measure this epoch while the next one runs.
    fn overlaps(&self, objective: &Objective) -> bool {
        let is_foreign = objective.loss.is_foreign() || objective.shape().foreign;
        let is_long = objective.pass_work() > LARGE as f64;
        !self.is_svrg() && !self.epochs.is_large() && !is_foreign && is_long && self.done + 1 < self.budget
    }
}

impl Solver for MiniBatches<'_> {
    fn traits(&self) -> Traits {
        Traits { patience: None, is_exacting: false, needs_smoothing: false }
    }

    fn begin(&mut self, objective: &Objective, params: Vec<f64>) -> Result<Point> {
        let uncounted = Objective { meter: &Meter::default(), ..*objective };
        let needs_x = self.is_svrg() || self.budget == 0 || objective.loss.is_foreign();
        let evaluate = || if needs_x { uncounted.evaluate(params) } else { uncounted.evaluate_lightly(params) };
        let point = objective.meter.off_the_clock(evaluate)?;
        self.epochs.mean_weight = point.weight / objective.shape().rows as f64;
        if !self.epochs.update.textbook && point.value.is_finite() {
            tuning::tune(&mut self.epochs.update, &point, self.epochs.batches.size)?;
            self.ceiling = point.value + OVERSHOOT * point.value.abs() + objective.value_noise(&point);
        }
        self.state = self.epochs.update.start(point.params.clone());
        Ok(point)
    }

    fn step(&mut self, objective: &Objective, point: &Point, report: &dyn Fn(f64)) -> Result<Progress> {
        let (began, uncounted) = (Instant::now(), Objective { meter: &Meter::default(), ..*objective });
        let ahead = self.ahead.take();
        let run = |state: &State, later: usize| -> Finished {
            let began = Instant::now();
            let state =
                self.epochs.run(state.clone(), self.done + later, point, &|share| report(later as f64 + share))?;
            Ok((state, began.elapsed().as_secs_f64()))
        };
        let (state, seconds) = ahead.unwrap_or_else(|| run(&self.state, 0))?;
        let evaluate = || uncounted.evaluate(self.epochs.update.result(&state));
        let (ahead, reached) = match self.overlaps(objective) {
            true => parallel::join(objective.watch, || Some(run(&state, 1)), evaluate),
            false => (None, evaluate()),
        };
        let reached = reached?;
        // The pass that measures an epoch is the algorithm's own only for SVRG, which also reads each batch twice.
        let passes = if self.is_svrg() { 3.0 } else { 1.0 };
        objective.meter.charge(passes, passes * objective.pass_work())?;
        if !self.is_svrg() {
            objective.meter.exclude_seconds(began.elapsed().as_secs_f64() - seconds);
        }
        if reached.value > self.ceiling {
            self.epochs.caution *= CAUTION;
            return Ok(if self.epochs.caution < LEAST_CAUTION { Progress::Stuck } else { Progress::Adjusted });
        }
        (self.state, self.ahead, self.done) = (state, ahead, self.done + 1);
        Ok(Progress::Moved(reached))
    }
}
