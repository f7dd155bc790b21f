//! Mini-batch descent: SGD, Adam and SVRG.

mod batch;
mod order;
mod tuning;
mod update;

use self::batch::{LARGE, Workspace, add_large};
pub use self::order::Shuffle;
use self::update::{Lazy, State, Update};
use super::driver::{Driver, Outcome};
use super::judge::Judge;
use super::objective::{Meter, Objective, Point};
use super::{Batches, Problem, Rule, Step};
use crate::data::{Rows, Scratch, Source};
use crate::kernel::Stream;
use crate::loss::Kind;
use crate::simd::axpy;
use crate::{Error, Result, parallel};

/// How far ahead shuffled rows are prefetched.
const AHEAD: usize = 32;

/// The default budget: ten epochs, or more to make 20,000 updates.
pub fn epochs(batches: &Batches, problem: &Problem) -> usize {
    let rows = problem.oracle.shape().rows;
    match (problem.loss.traits().kind, batches.rule) {
        (Kind::Perceptron, _) => (10_000_000 / rows).clamp(20, 10_000),
        (_, Rule::Svrg) => (200_000 / rows.div_ceil(batches.size)).clamp(100, 10_000),
        _ => (20_000 / rows.div_ceil(batches.size)).clamp(10, 2000),
    }
}

struct Epochs<'a> {
    update: Update<'a>,
    batches: Batches<'a>,
    source: &'a dyn Source,
    /// The number of updates over which an own step falls to zero.
    horizon: f64,
    /// The mean weight of a row. Dividing by it, and not by the batch's own, keeps the gradient unbiased.
    mean_weight: f64,
    /// Cut when an own step proves too long.
    caution: f64,
}

impl Epochs<'_> {
    fn is_large(&self) -> bool {
        self.batches.size * (self.source.shape().entries + 8) * self.update.objective.outputs >= LARGE
    }

    /// One epoch. SVRG corrects each batch by `anchor`, the point at which the epoch began.
    fn run(&self, mut state: State, epoch: usize, anchor: &Point, report: impl Fn(f64)) -> Result<State> {
        let (objective, size, shape) = (&self.update.objective, self.batches.size, self.source.shape());
        let shuffle =
            self.batches.shuffle.filter(|_| size < shape.rows).map(|seed| Shuffle::new(shape.rows, seed, epoch));
        let (large, svrg) = (self.is_large(), matches!(self.batches.rule, Rule::Svrg));
        let mut lazy = Lazy::new(&self.update, size).filter(|_| !large);
        let (mut scratch, mut workspace) = (Scratch::default(), Workspace::default());
        let (mut gradient, mut order, mut steps) = (vec![0.0; objective.size()], Vec::new(), Vec::new());
        let block_rows = if objective.loss.is_foreign() { size } else { shape.block_rows.clamp(32, 128) };
        let moving = objective.size() - if objective.survey.intercept { 0 } else { objective.outputs };
        let correction: Vec<f64> = (0..moving)
            .filter(|_| svrg)
            .map(|i| anchor.gradient[i] - objective.penalty.l2[i] * anchor.params[i])
            .collect();
        let stretch = size * (4096 / size).min(LARGE / objective.size()).max(1);
        for first in (0..shape.rows).step_by(stretch) {
            objective.watch.check()?;
            report(epoch as f64 + first as f64 / shape.rows as f64);
            let count = stretch.min(shape.rows - first);
            shuffle.iter().for_each(|shuffle| shuffle.fill(first..shape.rows.min(first + count + AHEAD), &mut order));
            steps.resize(count.div_ceil(size), 0.0);
            self.batches.step.fill(state.updates, &mut steps)?;
            let rows = |from: usize, to: usize| match shuffle {
                Some(_) => Rows::Picked(&order[from..to]),
                None => Rows::Range(first + from..first + to),
            };
            for (from, step) in (0..count).step_by(size).zip(&steps) {
                let to = count.min(from + size);
                let scale = 1.0 / ((to - from) as f64 * self.mean_weight);
                if large {
                    add_large(objective, self.source, &rows(from, to), &state.params, scale, &mut gradient)?;
                    if svrg {
                        add_large(objective, self.source, &rows(from, to), &anchor.params, -scale, &mut gradient)?;
                    }
                }
                for from in (from..to).step_by(block_rows).filter(|_| !large) {
                    let to = to.min(from + block_rows);
                    let next = order.get(from + AHEAD..order.len().min(to + AHEAD)).unwrap_or_default();
                    let stream = if shuffle.is_some() { Stream::Before(next) } else { Stream::ThenTransposed };
                    self.source.prefetch(next);
                    let batch = self.source.batch(&rows(from, to), &mut scratch)?;
                    lazy.iter_mut().for_each(|lazy| lazy.prepare(&batch.x, &mut state.params));
                    workspace.add(objective, (&batch, stream), &state.params, scale, &mut gradient)?;
                    if svrg {
                        workspace.add(objective, (&batch, stream), &anchor.params, -scale, &mut gradient)?;
                    }
                }
                if svrg {
                    axpy(1.0, &correction, &mut gradient);
                }
                let step = step * self.caution * (1.0 - state.updates as f64 / self.horizon);
                match &mut lazy {
                    Some(lazy) => lazy.apply(&mut state, step, &mut gradient),
                    None => self.update.apply(&mut state, step, &mut gradient),
                }
            }
        }
        lazy.iter_mut().for_each(|lazy| lazy.flush(&mut state.params));
        (0..if svrg { 3 } else { 1 }).for_each(|_| objective.meter.add(1));
        Ok(state)
    }
}

pub fn run(objective: &Objective, start: Vec<f64>, batches: &Batches, driver: &mut Driver) -> Result<Outcome> {
    let Some(source) = objective.oracle.source().filter(|source| source.shape().picks) else {
        return Err(Error::Input(
            "mini-batches need to pick rows, which this data cannot do: use Auto, LBFGS or GD".into(),
        ));
    };
    let (rows, size, textbook) = (source.shape().rows, objective.size(), !matches!(batches.step, Step::Own));
    let (batches, svrg) = (Batches { size: batches.size.min(rows), ..*batches }, matches!(batches.rule, Rule::Svrg));
    let total_updates = driver.budget.saturating_mul(rows.div_ceil(batches.size));
    let average_from = match batches.rule {
        Rule::Sgd { average: true, .. } if textbook => 0,
        Rule::Sgd { average: true, .. } => total_updates / 2,
        _ => usize::MAX,
    };
    let (scales, slope_units, smooth) =
        (vec![f64::from(textbook); size], vec![1.0; size], objective.penalty.is_smooth());
    let update =
        Update { objective: *objective, rule: batches.rule, scales, slope_units, textbook, smooth, average_from };
    let horizon =
        if textbook || svrg && objective.kind() != Kind::Kinked { f64::INFINITY } else { total_updates as f64 };

    // The passes that record the history are not the algorithm's own.
    let uncounted = Meter::default();
    let monitor = Objective { meter: &uncounted, ..*objective };
    let needs_x = svrg || driver.is_spent() || objective.loss.is_foreign();
    let mut point = if needs_x { monitor.evaluate(start)? } else { monitor.evaluate_lightly(start)? };
    driver.begin(objective, &point)?;
    let mut epochs = Epochs { update, batches, source, horizon, mean_weight: point.weight / rows as f64, caution: 1.0 };
    if !textbook {
        tuning::tune(&mut epochs.update, &point, batches.size)?;
    }
    let overlaps = !svrg
        && !epochs.is_large()
        && !objective.loss.is_foreign()
        && !source.shape().foreign
        && rows * (source.shape().entries + 8) > LARGE;
    let (mut judge, ceiling) =
        (Judge::new(objective, textbook), point.value + 0.5 * point.value.abs() + objective.noise(&point));
    let (mut state, mut ahead) = (epochs.update.start(point.params.clone()), None);
    while !driver.is_spent() {
        let run = |state: &State, epoch: usize| {
            let state = epochs.run(state.clone(), epoch, &point, |epochs| driver.report(epochs))?;
            Ok((state, driver.stamp(objective)))
        };
        let (next, stamp) = ahead.take().unwrap_or_else(|| run(&state, driver.iterations))?;
        let params = epochs.update.result(&next);
        // Small batches use one core, so another measures this epoch while the next one runs.
        let reached = if overlaps && driver.iterations + 1 < driver.budget {
            let (later, reached) =
                parallel::join(objective.watch, || run(&next, driver.iterations + 1), || monitor.evaluate(params));
            ahead = Some(later);
            reached?
        } else {
            monitor.evaluate(params)?
        };
        if !textbook && reached.value > ceiling {
            (epochs.caution, ahead) = (0.25 * epochs.caution, None);
            if epochs.caution < 1e-30 {
                point = monitor.evaluate(point.params)?;
                break;
            }
            continue;
        }
        (state, point) = (next, reached);
        driver.advance_at(objective, &point, stamp)?;
        if judge.is_done(&point, driver)? {
            break;
        }
    }
    judge.conclude(point, driver)
}
