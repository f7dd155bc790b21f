//! Mini-batch descent as a solver. A step is an epoch, or the updates between two records.

use std::sync::PoisonError;
use std::time::Instant;

use super::batch::LARGE;
use super::epochs::{Epochs, rows_after};
use super::recursion::State;
use super::run::{Member, Run};
use super::{Batches, Memory, Rule};
use crate::data::{Rows, Scratch};
use crate::objective::{Meter, Objective, Point};
use crate::query::Request;
use crate::solver::{Progress, Solver, Traits};
use crate::{Result, parallel};

/// A step with an own length is taken back if it ends this share above the start, and the length is cut by `CAUTION`.
const OVERSHOOT: f64 = 0.5;
const CAUTION: f64 = 0.25;
/// An own step that had to be cut this far finds nothing but rounding.
const LEAST_CAUTION: f64 = 1e-30;

pub(super) const TRAITS: Traits = Traits { patience: None, is_exacting: false, needs_smoothing: false };

/// Where some updates have led, and what they took.
struct Reached {
    state: State,
    epochs: usize,
    passes: f64,
    seconds: f64,
}

pub struct MiniBatches<'a> {
    batches: Batches<'a>,
    budget: usize,
    /// Whether anything reads the gradients of the points before the last.
    needs_gradients: bool,
    epochs: Epochs<'a>,
    run: Run<'a>,
    /// The count of updates at which the budget ends, and that after which iterates are averaged.
    last_update: usize,
    average_from: usize,
    /// The state at the current point.
    accepted: State,
    /// The updates that were made since the last record, their rows and their seconds.
    unrecorded: (usize, usize, f64),
    /// The next step, if it has run already.
    ahead: Option<Result<Reached>>,
    /// The objective above which an own step was too long.
    ceiling: f64,
}

impl<'a> MiniBatches<'a> {
    /// `budget` counts epochs.
    pub fn new(objective: &Objective<'a>, batches: Batches<'a>, budget: usize, needs_gradients: bool) -> Result<Self> {
        Ok(Self {
            batches,
            budget,
            needs_gradients: needs_gradients || batches.rule == Rule::Svrg,
            epochs: Epochs::new(objective, batches.sampling)?,
            run: Run::new(objective, &[Member { batches, penalty: objective.penalty }], &[]),
            last_update: 0,
            average_from: 0,
            accepted: State::default(),
            unrecorded: (0, 0, 0.0),
            ahead: None,
            ceiling: f64::INFINITY,
        })
    }

    /// The count of updates at the record that follows the one at `first`.
    fn next_record(&self, first: usize) -> usize {
        let epoch = self.run.objective.shape().rows.div_ceil(self.run.batch_size);
        first.saturating_add(self.batches.every.unwrap_or(epoch)).min(self.last_update)
    }

    /// Makes the updates up to a count. `report` takes the count that is done.
    fn update_until(&mut self, last: usize, report: &dyn Fn(f64)) -> Result<()> {
        let (began, size, rows) = (Instant::now(), self.run.batch_size, self.run.objective.shape().rows);
        for stop in [self.average_from.clamp(self.run.updates(), last), last] {
            let (position, done) = (self.epochs.position, self.run.updates());
            let count = rows_after(position / size + stop - done, size, rows) - position;
            let report = |own: f64| report(done as f64 + own * (stop - done) as f64);
            self.epochs.feed(std::slice::from_mut(&mut self.run), count, &report)?;
            self.unrecorded.1 += count;
            self.unrecorded.0 += stop - done;
            if stop == self.average_from && count > 0 {
                self.run.state.total.fill(0.0);
            }
        }
        self.unrecorded.2 += began.elapsed().as_secs_f64();
        Ok(())
    }

    /// Makes the updates up to the next record.
    fn advance(&mut self, report: &dyn Fn(f64)) -> Result<Reached> {
        let (first, rows) = (self.run.updates() - self.unrecorded.0, self.run.objective.shape().rows);
        let last = self.next_record(first);
        self.update_until(last, &|done| report((done - first as f64) / (last - first) as f64))?;
        let (_, consumed, seconds) = std::mem::take(&mut self.unrecorded);
        // SVRG also reads each batch at its anchor, and all rows for the anchor's gradient.
        let passes = consumed as f64 / rows as f64 * if self.batches.rule == Rule::Svrg { 3.0 } else { 1.0 };
        Ok(Reached { state: self.run.state.clone(), epochs: self.epochs.begun, passes, seconds })
    }

    /// If the updates use one core, another can measure this step while the next one runs.
    fn overlaps(&self, objective: &Objective) -> bool {
        let is_foreign = objective.loss.is_foreign() || objective.shape().foreign;
        let uses_all_cores =
            self.run.is_large(self.run.batch_size) || self.epochs.copies_for(std::slice::from_ref(&self.run));
        let (is_long, has_more) = (objective.pass_work() > LARGE as f64, self.run.updates() < self.last_update);
        self.batches.rule != Rule::Svrg && !uses_all_cores && !is_foreign && is_long && has_more
    }

    fn remember(&self, epochs: usize) {
        if let Some(memory) = self.batches.memory {
            let memory = &mut *memory.lock().unwrap_or_else(PoisonError::into_inner);
            *memory = Memory { epochs, rows: memory.rows, weight: memory.weight, ..self.run.memory(0, &self.accepted) };
        }
    }

    /// Goes on from the memory, and adds the rows of this start to it.
    fn recall(&mut self, start: &Point, rows: usize) {
        let mut own = Memory::default();
        let mut shared = self.batches.memory.map(|memory| memory.lock().unwrap_or_else(PoisonError::into_inner));
        let memory = shared.as_deref_mut().unwrap_or(&mut own);
        (memory.rows, memory.weight) = (memory.rows + rows as f64, memory.weight + start.weight);
        let Memory { updates, epochs, rows, weight, iterate, velocity, squares, total } = memory.clone();
        let params = if iterate.is_empty() { start.params.clone() } else { iterate };
        let [params, velocity, squares, total] = [params, velocity, squares, total].map(Into::into);
        self.run.state =
            self.run.recursion.completed(State { params, updates, velocity, squares, total, ..State::default() });
        (self.run.mean_weight, self.epochs.begun) = (weight / rows, epochs);
    }

    fn prepare(&mut self, start: &Point, rows: usize) {
        self.recall(start, rows);
        self.last_update = self.run.updates().saturating_add(self.batches.updates(self.budget, rows));
        self.average_from = self.batches.unaveraged(self.last_update);
        self.accepted = self.run.state.clone();
        self.remember(self.epochs.begun);
    }
}

/// Whether the rows are at hand, and have no weights.
fn is_unweighted(objective: &Objective) -> Result<bool> {
    let Some(source) = objective.dataset.source() else { return Ok(false) };
    Ok(source.batch(&Rows::Range(0..1), &mut Scratch::default())?.weight.is_empty())
}

impl Solver for MiniBatches<'_> {
    fn traits(&self) -> Traits {
        TRAITS
    }

    fn begin(&mut self, objective: &Objective, params: Vec<f64>) -> Result<Point> {
        let (uncounted, rows) = (Objective { meter: &Meter::default(), ..*objective }, objective.shape().rows);
        let (is_own, start) = (!self.batches.step.is_given(), params.clone());
        let needs_gradient = self.batches.rule == Rule::Svrg || self.budget == 0;
        let evaluate = || match () {
            () if needs_gradient => uncounted.evaluate(params),
            // A user's loss must not see bad values, so X is checked before the first batch.
            () if objective.loss.is_foreign() => {
                uncounted.evaluate_with(if is_own { Request::Gradient } else { Request::Value }, params)
            }
            () => uncounted.evaluate_lightly(params),
        };
        let point = if !is_own
            && !needs_gradient
            && !objective.is_linear()
            && !self.run.is_foreign()
            && is_unweighted(objective)?
        {
            // A random start takes a pass to measure. Given steps need nothing of it, so half a step is made meanwhile.
            self.prepare(&Point { params: start, weight: rows as f64, ..Point::default() }, rows);
            let first = self.run.updates();
            let halfway =
                if objective.pass_work() > LARGE as f64 { first.midpoint(self.next_record(first)) } else { first };
            let both = || parallel::join(objective.watch, || self.update_until(halfway, &|_| ()), evaluate);
            let (updated, point) = objective.meter.off_the_clock(both);
            point.and_then(|point| updated.map(|()| point))?
        } else {
            let point = objective.meter.off_the_clock(evaluate)?;
            self.prepare(&point, rows);
            point
        };
        if is_own && point.value.is_finite() {
            self.run.tune(&point, self.last_update)?;
            self.ceiling = point.value + OVERSHOOT * point.value.abs() + objective.value_noise(&point);
        }
        Ok(point)
    }

    fn step(&mut self, objective: &Objective, point: &Point, report: &dyn Fn(f64)) -> Result<Progress> {
        let (began, uncounted) = (Instant::now(), Objective { meter: &Meter::default(), ..*objective });
        if self.batches.rule == Rule::Svrg && self.epochs.position == 0 {
            self.run.set_anchor(point);
        }
        let reached = self.ahead.take().unwrap_or_else(|| self.advance(report))?;
        // The last gradient bounds the gap, which under any other model it cannot.
        let is_last = reached.state.updates == self.last_update && objective.is_linear();
        let request = if self.needs_gradients || is_last { Request::Gradient } else { Request::Value };
        let params = self.run.result(0, &reached.state, self.average_from);
        let evaluate = || uncounted.evaluate_with(request, params);
        let (ahead, found) = match self.overlaps(objective) {
            true => parallel::join(objective.watch, || Some(self.advance(&|share| report(1.0 + share))), evaluate),
            false => (None, evaluate()),
        };
        let found = found?;
        objective.meter.charge(reached.passes, reached.passes * objective.pass_work())?;
        // The pass that measures a step is the algorithm's own only where it is SVRG's next anchor.
        if self.batches.rule != Rule::Svrg || self.epochs.position > 0 {
            objective.meter.exclude_seconds(began.elapsed().as_secs_f64() - reached.seconds);
        }
        if found.value > self.ceiling {
            self.run.state = self.accepted.clone();
            self.run.steps.caution *= CAUTION;
            return Ok(if self.run.steps.caution < LEAST_CAUTION { Progress::Stuck } else { Progress::Adjusted });
        }
        (self.accepted, self.ahead) = (reached.state, ahead);
        self.remember(reached.epochs);
        Ok(Progress::Moved(found))
    }
}
