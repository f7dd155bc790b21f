//! Fits by mini-batches that share their epochs, and the passes that measure them.
//!
//! Each member is still a solver under the one loop. The first to need an epoch runs it for all, and the others
//! find theirs waiting.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::PoisonError;
use std::time::Instant;

use super::mini_batches::TRAITS;
use super::run::Member;
use super::runs::{Runs, Snapshot};
use super::{Batches, Memory};
use crate::Result;
use crate::objective::{Objective, Point};
use crate::query::{Dataset, Query, Request, answer_each};
use crate::simd::divide;
use crate::solver::{Progress, Solver, Traits};

/// A member after an epoch.
struct Record {
    point: Point,
    memory: Option<Memory>,
    seconds: f64,
}

pub struct Cohort<'a> {
    objective: Objective<'a>,
    members: Vec<Member<'a>>,
    runs: Runs<'a>,
    start: Point,
    /// The epochs that have run, and the most that may.
    epochs: usize,
    budget: usize,
    /// Whether anything reads the gradients of the points before the last.
    needs_gradients: bool,
    records: Vec<VecDeque<Record>>,
}

impl<'a> Cohort<'a> {
    /// The members have given steps, and record each epoch. The objective measures the points, and may know its `rows`
    /// only by their sums.
    pub fn new(
        (objective, rows): (&Objective<'a>, &'a dyn Dataset),
        members: Vec<Member<'a>>,
        start: Vec<f64>,
        budget: usize,
        needs_gradients: bool,
    ) -> Result<Self> {
        let (start, count) = (objective.evaluate_lightly(start)?, objective.shape().rows);
        let windows = |_, batches: &Batches| {
            let first = batches.unaveraged(batches.updates(budget, count));
            (1..=budget).map(|epochs| batches.updates(epochs, count)).map(|last| first.min(last)..last).collect()
        };
        let runs = Runs::new(&Objective { dataset: rows, ..*objective }, members.clone(), &start, windows, None)?;
        let records = members.iter().map(|_| VecDeque::new()).collect();
        Ok(Self { objective: *objective, members, runs, start, epochs: 0, budget, needs_gradients, records })
    }

    /// Runs an epoch, and measures it for the members from `first` on. The earlier ones have ended.
    fn advance(&mut self, first: usize, report: &dyn Fn(f64)) -> Result<()> {
        let (began, objective, rows) = (Instant::now(), self.objective, self.objective.shape().rows);
        self.epochs += 1;
        self.runs
            .reach(self.epochs.saturating_mul(rows), &|row| report(row / rows as f64 - (self.epochs - 1) as f64))?;
        let seconds = began.elapsed().as_secs_f64();
        let snapshots: Vec<Snapshot> =
            self.runs.snapshots.iter_mut().filter_map(VecDeque::pop_front).skip(first).collect();
        let all: Vec<&[f64]> = snapshots.iter().map(|snapshot| &snapshot.params[..]).collect();
        let request =
            if self.needs_gradients || self.epochs == self.budget { Request::Gradient } else { Request::Value };
        let query = Query::new(request, &[], objective.layout.outputs);
        let answers = answer_each(objective.dataset, objective.loss, &query, &all, objective.watch)?;
        for (member, (Snapshot { params, memory }, mut sums)) in (first..).zip(snapshots.into_iter().zip(answers)) {
            divide(&mut sums.vector, sums.loss.weight());
            let memory = memory.map(|memory| {
                let total = params.iter().take(memory.total.len()).map(|mean| mean * memory.updates as f64).collect();
                Memory { epochs: self.epochs, rows: rows as f64, weight: self.start.weight, total, ..memory }
            });
            let point = Objective { penalty: self.members[member].penalty, ..objective }.point_of(sums, params);
            self.records[member].push_back(Record { point, memory, seconds });
        }
        Ok(())
    }
}

/// One member as a solver. They must be run in their order.
pub struct Share<'c, 'a> {
    pub cohort: &'c RefCell<Cohort<'a>>,
    pub member: usize,
}

impl Solver for Share<'_, '_> {
    fn traits(&self) -> Traits {
        TRAITS
    }

    fn begin(&mut self, objective: &Objective, _: Vec<f64>) -> Result<Point> {
        let cohort = self.cohort.borrow();
        Ok(objective.with_penalty(cohort.objective.without_penalty(cohort.start.clone())))
    }

    fn step(&mut self, objective: &Objective, _: &Point, report: &dyn Fn(f64)) -> Result<Progress> {
        let (began, cohort) = (Instant::now(), &mut *self.cohort.borrow_mut());
        if cohort.records[self.member].is_empty() {
            cohort.advance(self.member, report)?;
        }
        let Record { point, memory, seconds } = cohort.records[self.member].pop_front().expect("it has been measured");
        if let (Some(own), Some(memory)) = (cohort.members[self.member].batches.memory, memory) {
            *own.lock().unwrap_or_else(PoisonError::into_inner) = memory;
        }
        objective.meter.charge(1.0, objective.pass_work())?;
        objective.meter.exclude_seconds(began.elapsed().as_secs_f64() - seconds);
        Ok(Progress::Moved(point))
    }
}
