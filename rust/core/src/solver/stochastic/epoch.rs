//! One pass of mini-batch updates.

use super::batch::{LARGE, Workspace, add_large};
use super::update::{Lazy, State, Update};
use super::{Batches, Rule, Shuffle};
use crate::Result;
use crate::data::{Rows, Scratch, Source};
use crate::kernel::Stream;
use crate::objective::{LOSS_COST, Point};
use crate::simd::axpy;

/// How far ahead shuffled rows are prefetched.
const AHEAD: usize = 32;
/// Rows are shuffled, steps computed and interrupts answered for about this many rows at a time.
const STRETCH: usize = 4096;
/// A batch is read in blocks of between these many rows, which stay in the first-level cache.
const BLOCK_ROWS: (usize, usize) = (32, 128);

pub struct Epochs<'a> {
    pub update: Update<'a>,
    pub batches: Batches<'a>,
    pub source: &'a dyn Source,
    /// The number of updates over which an own step falls to zero.
    pub horizon: f64,
    /// The mean weight of a row. Dividing by it, and not by the batch's own, keeps the gradient unbiased.
    pub mean_weight: f64,
    /// Multiplies an own step. It is cut when that proves too long.
    pub caution: f64,
}

impl Epochs<'_> {
    /// Whether a batch is worth a pass of its own, on all threads.
    pub fn is_large(&self) -> bool {
        self.batches.size * (self.source.shape().entries + LOSS_COST) * self.update.objective.layout.outputs >= LARGE
    }

    /// One epoch. SVRG corrects each batch by `anchor`, the point at which the epoch began.
    pub fn run(&self, mut state: State, epoch: usize, anchor: &Point, report: &dyn Fn(f64)) -> Result<State> {
        let (objective, size, shape) = (&self.update.objective, self.batches.size, self.source.shape());
        let shuffle =
            self.batches.shuffle.filter(|_| size < shape.rows).map(|seed| Shuffle::new(shape.rows, seed, epoch));
        let (is_large, is_svrg) = (self.is_large(), matches!(self.batches.rule, Rule::Svrg));
        let mut lazy = Lazy::new(&self.update, size).filter(|_| !is_large);
        let (mut scratch, mut workspace) = (Scratch::default(), Workspace::default());
        let (mut gradient, mut order, mut steps) = (vec![0.0; objective.layout.size()], Vec::new(), Vec::new());
        let block_rows =
            if objective.loss.is_foreign() { size } else { shape.block_rows.clamp(BLOCK_ROWS.0, BLOCK_ROWS.1) };
        let full_gradient = if is_svrg { objective.without_penalty(anchor.clone()).gradient } else { Vec::new() };
        let stretch = size * (STRETCH / size).min(LARGE / objective.layout.size()).max(1);

        for first in (0..shape.rows).step_by(stretch) {
            objective.watch.check()?;
            report(first as f64 / shape.rows as f64);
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
                if is_large {
                    add_large(objective, self.source, &rows(from, to), &state.params, scale, &mut gradient)?;
                    if is_svrg {
                        add_large(objective, self.source, &rows(from, to), &anchor.params, -scale, &mut gradient)?;
                    }
                }
                for from in (from..to).step_by(block_rows).filter(|_| !is_large) {
                    let to = to.min(from + block_rows);
                    let next = order.get(from + AHEAD..order.len().min(to + AHEAD)).unwrap_or_default();
                    let stream = if shuffle.is_some() { Stream::Before(next) } else { Stream::ThenTransposed };
                    self.source.prefetch(next);
                    let batch = self.source.batch(&rows(from, to), &mut scratch)?;
                    lazy.iter_mut().for_each(|lazy| lazy.prepare(&batch.x, &mut state.params));
                    workspace.add(objective, (&batch, stream), &state.params, scale, &mut gradient)?;
                    if is_svrg {
                        workspace.add(objective, (&batch, stream), &anchor.params, -scale, &mut gradient)?;
                    }
                }
                if is_svrg {
                    axpy(1.0, &full_gradient[..objective.fitted_parameters()], &mut gradient);
                }
                let step = step * self.caution * (1.0 - state.updates as f64 / self.horizon);
                match &mut lazy {
                    Some(lazy) => lazy.apply(&mut state, step, &mut gradient),
                    None => self.update.apply(&mut state, step, &mut gradient),
                }
            }
        }
        lazy.iter_mut().for_each(|lazy| lazy.flush(&mut state.params));
        Ok(state)
    }
}
