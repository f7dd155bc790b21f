//! Mini-batch descent: SGD (Robbins and Monro 1951), Adam (Kingma and Ba 2015) and SVRG (Johnson and Zhang 2013).
//!
//! `Epochs` reads the rows in their order, and gives them to `Run`s. A run applies its `Recursion` by the route that
//! suits the data: in blocks, a row at a time, or on the non-zeros alone.

mod batch;
mod by_row;
mod cohort;
mod epochs;
mod lazy;
mod mini_batches;
mod modes;
mod order;
mod piece;
mod reader;
mod recursion;
mod run;
mod runs;
mod steps;
mod tails;
mod tuning;

use std::sync::Mutex;

pub use self::cohort::{Cohort, Share};
pub use self::mini_batches::MiniBatches;
pub use self::order::Sampling;
pub use self::run::Member;
pub use self::runs::{Oracle, Runs};
use super::Step;
use crate::loss::Kind;

/// An own step is long at first, so its average leaves out the first half of the iterates.
const OWN_AVERAGE: f64 = 0.5;

#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    /// It returns the mean of the last share of its iterates, or the last alone if `average` is zero.
    Sgd {
        momentum: f64,
        average: f64,
    },
    Adam {
        beta1: f64,
        beta2: f64,
        epsilon: f64,
    },
    Svrg,
}

impl Rule {
    pub const PLAIN: Self = Self::Sgd { momentum: 0.0, average: 0.0 };

    pub fn name(self) -> &'static str {
        match self {
            Self::Sgd { .. } => "sgd",
            Self::Adam { .. } => "adam",
            Self::Svrg => "svrg",
        }
    }

    #[inline(always)]
    fn momentum(self) -> f64 {
        if let Self::Sgd { momentum, .. } = self { momentum } else { 0.0 }
    }

    fn average(self) -> f64 {
        if let Self::Sgd { average, .. } = self { average } else { 0.0 }
    }
}

/// What a run with given steps needs to go on with more rows. An array that its rule does not need is empty.
#[derive(Clone, Default)]
pub struct Memory {
    pub updates: usize,
    pub epochs: usize,
    /// The rows of all earlier data sets, and their weight.
    pub rows: f64,
    pub weight: f64,
    /// The last iterate, where that is not the result.
    pub iterate: Vec<f64>,
    pub velocity: Vec<f64>,
    pub squares: Vec<f64>,
    pub total: Vec<f64>,
}

#[derive(Clone, Copy)]
pub struct Batches<'a> {
    pub rule: Rule,
    pub step: Step<'a>,
    pub size: usize,
    pub sampling: Sampling,
    /// The updates between two records, in place of an epoch's.
    pub every: Option<usize>,
    /// Where the run finds the state that it goes on from, and leaves its own.
    pub memory: Option<&'a Mutex<Memory>>,
}

impl<'a> Batches<'a> {
    /// With the rows in their stored order.
    pub fn new(rule: Rule, step: Step<'a>, size: usize) -> Self {
        Self { rule, step, size, sampling: Sampling::Stored, every: None, memory: None }
    }

    /// The default budget: so many updates, within a least and a most number of epochs.
    pub fn default_epochs(&self, kind: Kind, rows: usize) -> usize {
        match (kind, self.rule) {
            (Kind::Perceptron, _) => (10_000_000 / rows).clamp(20, 10_000),
            (_, Rule::Svrg) => (200_000 / rows.div_ceil(self.size)).clamp(100, 10_000),
            _ => (20_000 / rows.div_ceil(self.size)).clamp(10, 2000),
        }
    }

    fn updates(&self, epochs: usize, rows: usize) -> usize {
        epochs.saturating_mul(rows.div_ceil(self.size))
    }

    /// The records that so many epochs leave.
    pub fn records(&self, epochs: usize, rows: usize) -> usize {
        self.every.map_or(epochs, |every| self.updates(epochs, rows).div_ceil(every))
    }

    /// How many of so many updates come before those whose iterates are averaged.
    pub fn unaveraged(&self, updates: usize) -> usize {
        let share = if self.rule.average() == 1.0 && !self.step.is_given() { OWN_AVERAGE } else { self.rule.average() };
        if share == 1.0 { 0 } else { updates.saturating_sub((share * updates as f64).ceil() as usize) }
    }
}
