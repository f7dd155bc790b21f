//! The budget, the history and the callback of a fit.

use super::Observer;
use crate::certify::Ending;
use crate::loss::Form;
use crate::objective::{Meter, Objective, Origin, Point};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub objective: f64,
    pub passes: f64,
    pub seconds: f64,
}

/// Gets the iteration, its record and the parameters in the user's coordinates. Answers whether to stop.
pub type Callback<'a> = &'a (dyn Fn(usize, &Record, &[f64]) -> Result<bool> + Sync);

#[derive(Default)]
pub struct Monitor<'a> {
    budget: usize,
    iterations: usize,
    /// While set, iterations are on another problem than the user's: they use the budget, but leave no record.
    is_hidden: bool,
    history: Vec<Record>,
    ending: Option<Ending>,
    /// Where the solver last expected the minimum to be.
    expected_minimum: Option<f64>,
    callback: Option<Callback<'a>>,
    /// Takes the share of the budget that is used, for algorithms that are likely to use it all.
    progress: Option<&'a dyn Fn(f64)>,
    pub observer: Option<Observer<'a>>,
}

impl<'a> Monitor<'a> {
    pub fn new(budget: usize, callback: Option<Callback<'a>>, progress: Option<&'a dyn Fn(f64)>) -> Self {
        Self { budget, callback, progress, ..Self::default() }
    }

    /// For work that the user does not see.
    pub fn silent(budget: usize) -> Self {
        Self { budget, is_hidden: true, ..Self::default() }
    }

    /// Runs a job whose iterations leave no record.
    pub fn hidden<T>(&mut self, job: impl FnOnce(&mut Self) -> T) -> T {
        let was_hidden = std::mem::replace(&mut self.is_hidden, true);
        let result = job(self);
        self.is_hidden = was_hidden;
        result
    }

    /// Runs a job that may use only so many iterations of the budget.
    pub fn within<T>(&mut self, iterations: usize, job: impl FnOnce(&mut Self) -> T) -> T {
        let budget = self.budget;
        self.budget = budget.min(self.iterations.saturating_add(iterations));
        let result = job(self);
        self.budget = budget;
        result
    }

    /// Why the run must end, if it must.
    pub fn ending(&self) -> Option<Ending> {
        self.ending.or((self.iterations >= self.budget).then_some(Ending::Spent))
    }

    pub fn iterations(&self) -> usize {
        self.iterations
    }

    pub fn expected_minimum(&self) -> Option<f64> {
        self.expected_minimum
    }

    pub(super) fn note_estimate(&mut self, point: &Point, estimate: f64) {
        if estimate.is_finite() {
            self.expected_minimum = Some(point.value - estimate);
        }
    }

    pub(super) fn report(&self, share_of_step: f64) {
        if let Some(progress) = self.progress {
            progress((self.iterations as f64 + share_of_step) / self.budget as f64);
        }
    }

    fn stamp(&self, objective: &Objective, point: &Point) -> Record {
        // Time is taken off the clock after it has passed, which must not make the history run backwards.
        let seconds = objective.meter.seconds().max(self.history.last().map_or(0.0, |last| last.seconds));
        Record { objective: point.value, passes: objective.meter.passes(), seconds }
    }

    /// Checks the point from which a solver begins, and records it if it is the fit's first.
    pub fn start(&mut self, objective: &Objective, point: Point) -> Result<Point> {
        if !point.value.is_finite() {
            return Err(Error::Input(
                "the objective overflows at the start: rescale y, the offset or the start".into(),
            ));
        }
        if self.history.is_empty() && !self.is_hidden {
            self.history.push(self.stamp(objective, &point));
            self.observer.iter_mut().for_each(|observer| observer.begin(objective, &point));
        }
        Ok(point)
    }

    /// Counts an iteration.
    pub(super) fn advance(&mut self, objective: &Objective, point: &Point) -> Result<()> {
        self.iterations += 1;
        if objective.form == Form::default() || self.is_hidden {
            self.record(objective, point)?;
        } else {
            // The history is of the loss with its kinks.
            let (uncounted, sharp) = (Meter::default(), objective.in_form(Form::default()));
            let evaluate = || Objective { meter: &uncounted, ..sharp }.evaluate(point.params.clone());
            self.record(&sharp, &objective.meter.off_the_clock(evaluate)?)?;
        }
        objective.watch.check()
    }

    /// Adds a point to the history, and shows it to the callback and the observer.
    pub fn record(&mut self, objective: &Objective, point: &Point) -> Result<()> {
        if self.is_hidden {
            return Ok(());
        }
        let record = self.stamp(objective, point);
        self.history.push(record);
        objective.meter.off_the_clock(|| {
            if let Some(observer) = &mut self.observer {
                self.ending = self.ending.or(observer.observe(objective, point)?);
            }
            if let Some(callback) = self.callback.filter(|_| self.ending != Some(Ending::Diverged)) {
                let params = objective.about(Origin::Zero).translate(point.params.clone(), objective.origin);
                if callback(self.history.len() - 1, &record, &params)? {
                    self.ending = self.ending.or(Some(Ending::Spent));
                }
            }
            Ok(())
        })
    }

    /// The history, ending with the result.
    pub fn finish(mut self, objective: &Objective, point: &Point) -> Vec<Record> {
        let last = self.stamp(objective, point);
        match self.history.last_mut() {
            Some(record) if record.objective == last.objective => record.passes = record.passes.max(last.passes),
            _ => self.history.push(last),
        }
        self.history
    }
}
