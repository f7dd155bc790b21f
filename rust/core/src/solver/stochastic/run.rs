//! One run of mini-batch updates, or several that lie side by side. It takes rows in stretches of any length.

use std::ops::Range;

use super::batch::{LARGE, Workspace, add_large};
use super::by_row::{self, ByRow};
use super::order::Order;
use super::piece::Piece;
use super::reader::Reader;
use super::recursion::{Recursion, State};
use super::runs::Oracle;
use super::steps::Steps;
use super::{Batches, Memory, Rule, lazy, modes, tuning};
use crate::Result;
use crate::data::Source;
use crate::loss::Kind;
use crate::objective::{LOSS_COST, Objective, Point};
use crate::penalty::Penalty;
use crate::query::is_squared;
use crate::simd::divide;

/// A batch is read in blocks of between these many rows, which stay in the first-level cache.
const BLOCK_ROWS: (usize, usize) = (32, 128);
/// Smaller batches are faster a row at a time than as a block.
const LEAST_BLOCK: usize = 4;
/// Fewer runs are faster one by one than in lanes that are mostly padding.
const LEAST_RUNS: usize = 4;
/// With more columns, runs side by side leave the cache, and one run fills the registers by itself.
const MOST_LANE_COLUMNS: usize = 256;
/// Catching up pays if a batch touches less than one column in this many.
const SPARSITY: usize = 8;
/// The steps that are found at a time for an oracle, to make the call of a schedule cheap.
const PLANNED_UPDATES: usize = 4096;

/// How a run takes its rows.
#[derive(Clone, Copy, PartialEq)]
enum Route {
    /// A batch's gradient from its blocks, then an update of every parameter.
    Blocks,
    ByRow,
    Modes,
    Lazy,
}

/// What sets a run apart from the others on the same rows.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub batches: Batches<'a>,
    pub penalty: &'a Penalty,
}

pub struct Run<'a> {
    pub(super) objective: Objective<'a>,
    pub(super) recursion: Recursion,
    pub(super) steps: Steps<'a>,
    pub(super) state: State,
    pub batch_size: usize,
    /// The mean weight of a row. Dividing by it, and not by the batch's own, keeps the gradient unbiased.
    pub mean_weight: f64,
    /// The parameters at which SVRG's epoch began.
    pub(super) anchor: Vec<f64>,
    pub(super) workspace: Workspace,
    route: Route,
    /// The products in one row's gradient.
    row_work: usize,
}

fn can_go_by_row(objective: &Objective, penalty: &Penalty) -> bool {
    let shape = objective.shape();
    let has_one_score = objective.is_linear() && objective.layout.outputs == 1 && !objective.loss.is_foreign();
    has_one_score && shape.dense_columns == shape.columns && penalty.is_separable()
}

/// The positions of the members that form each run.
pub fn groups(objective: &Objective, members: &[Member]) -> Vec<Vec<usize>> {
    let has_lane = |Member { batches, penalty }: &Member| {
        let is_narrow = objective.layout.columns <= MOST_LANE_COLUMNS;
        is_narrow && batches.step.is_given() && batches.rule != Rule::Svrg && can_go_by_row(objective, penalty)
    };
    let mut alike: Vec<Vec<usize>> = Vec::new();
    for (place, member) in members.iter().enumerate() {
        let key = |Member { batches, .. }: &Member| (batches.rule, batches.size, batches.sampling);
        let takes = |group: &&mut Vec<usize>| has_lane(&members[group[0]]) && key(&members[group[0]]) == key(member);
        match alike.iter_mut().find(takes).filter(|_| has_lane(member)) {
            Some(group) => group.push(place),
            None => alike.push(vec![place]),
        }
    }
    let groups = alike.iter().flat_map(|group| group.chunks(by_row::MOST_RUNS));
    groups
        .flat_map(|group| group.chunks(if group.len() < LEAST_RUNS { 1 } else { group.len() }))
        .map(Vec::from)
        .collect()
}

impl<'a> Run<'a> {
    /// The members must be one of `groups`, and begin at `start`.
    pub fn new(objective: &Objective<'a>, members: &[Member<'a>], start: &[f64]) -> Self {
        let (Member { batches, penalty }, lanes) = (members[0], by_row::lanes_for(members.len()));
        let parameters =
            if lanes == 1 { by_row::padded(objective.layout.size()) } else { objective.fitted_parameters() };
        let penalties: Vec<&Penalty> = members.iter().map(|member| member.penalty).collect();
        let recursion = Recursion::new(batches.rule, lanes, Penalty::side_by_side(&penalties, lanes, parameters));
        let params = start.iter().flat_map(|value| std::iter::repeat_n(*value, lanes)).collect::<Vec<_>>().into();
        let mut run = Self {
            objective: Objective { penalty, ..*objective },
            state: recursion.completed(State { params, ..State::default() }),
            recursion,
            steps: Steps::new(
                members.iter().map(|member| member.batches.step).collect(),
                if lanes == 1 { 1 } else { by_row::MOST_RUNS },
            ),
            batch_size: batches.size.min(objective.shape().rows),
            mean_weight: 1.0,
            anchor: Vec::new(),
            workspace: Workspace::default(),
            route: Route::Blocks,
            row_work: (objective.shape().entries + LOSS_COST) * objective.layout.outputs,
        };
        run.route = run.best_route();
        run
    }

    /// Gives a single run an own step, which falls to zero over so many updates.
    pub fn tune(&mut self, start: &Point, updates: usize) -> Result<()> {
        let rule = self.recursion.rule;
        let [mut scales, mut units] = tuning::tune(&self.objective, rule, start, self.batch_size)?;
        scales.resize(self.state.params.len(), 0.0);
        units.resize(self.state.params.len(), 1.0);
        (self.recursion.scales, self.recursion.slope_units) = (scales, units);
        // On a smooth loss SVRG's noise vanishes by itself.
        if rule != Rule::Svrg || self.objective.kind() == Kind::Kinked {
            self.steps.horizon = updates as f64;
        }
        self.route = self.best_route();
        Ok(())
    }

    fn best_route(&self) -> Route {
        let (objective, shape) = (&self.objective, self.objective.shape());
        let is_sparse = objective.is_linear() && shape.dense_columns < shape.columns && !self.is_large(self.batch_size);
        let touched = self.batch_size * shape.entries;
        match () {
            () if self.recursion.lanes > 1 => Route::ByRow,
            () if self.batch_size < LEAST_BLOCK && can_go_by_row(objective, objective.penalty) => Route::ByRow,
            () if is_sparse && touched < shape.columns && modes::suits(self) => Route::Modes,
            () if is_sparse && SPARSITY * touched < shape.columns && lazy::suits(self) => Route::Lazy,
            () => Route::Blocks,
        }
    }

    pub(super) fn goes_by_row(&self) -> bool {
        self.route == Route::ByRow
    }

    /// Whether so many rows of a batch are worth a pass of their own, on all threads.
    pub(super) fn is_large(&self, rows: usize) -> bool {
        rows.saturating_mul(self.row_work) >= LARGE
    }

    /// Whether its updates call the user's code.
    pub(super) fn is_foreign(&self) -> bool {
        self.objective.loss.is_foreign() || !self.objective.is_linear() && self.objective.shape().foreign
    }

    pub(super) fn row_share(&self) -> f64 {
        1.0 / (self.batch_size as f64 * self.mean_weight)
    }

    /// The ridge of the coefficients, if they all have the same.
    pub(super) fn common_ridge(&self) -> Option<f64> {
        let ridges = &self.objective.penalty.ridge()[self.objective.layout.coefficients()];
        ridges.iter().all(|ridge| *ridge == ridges[0]).then(|| ridges.first().copied().unwrap_or(0.0))
    }

    pub fn updates(&self) -> usize {
        self.state.updates
    }

    /// One member's entries of an array of the state, without padding.
    pub(super) fn of_member(&self, member: usize, values: &[f64]) -> Vec<f64> {
        let own = values.iter().skip(member).step_by(self.recursion.lanes).copied();
        let len = if values.is_empty() { 0 } else { self.objective.layout.size() };
        own.chain(std::iter::repeat(0.0)).take(len).collect()
    }

    /// What a member returns at a state, if its iterates are averaged after so many updates.
    pub(super) fn result(&self, member: usize, state: &State, average_from: usize) -> Vec<f64> {
        if state.total.is_empty() || state.updates <= average_from {
            return self.of_member(member, &state.params);
        }
        let mut mean = self.of_member(member, &state.total);
        divide(&mut mean, (state.updates - average_from) as f64);
        mean
    }

    /// A member's share of a state.
    pub(super) fn memory(&self, member: usize, state: &State) -> Memory {
        let iterate = if state.total.is_empty() { &[] } else { &state.params[..] };
        let [iterate, velocity, squares, total] = [iterate, &state.velocity[..], &state.squares[..], &state.total[..]]
            .map(|values| self.of_member(member, values));
        Memory { updates: state.updates, iterate, velocity, squares, total, ..Memory::default() }
    }

    /// Makes a point of the objective SVRG's anchor.
    pub(super) fn set_anchor(&mut self, point: &Point) {
        let mut gradient = self.objective.without_penalty(point.clone()).gradient;
        gradient.truncate(self.objective.fitted_parameters());
        gradient.resize(self.state.params.len(), 0.0);
        (self.anchor, self.recursion.full_gradient) = (point.params.clone(), gradient);
    }

    pub(super) fn begin_epoch(&mut self) -> Result<()> {
        let params = &self.state.params;
        if self.recursion.rule == Rule::Svrg && self.anchor != params[..self.objective.layout.size()] {
            let aside = Objective { meter: &Default::default(), ..self.objective };
            self.set_anchor(&aside.evaluate(self.of_member(0, params))?);
        }
        Ok(())
    }

    /// Makes the update of a last, short batch.
    pub(super) fn end_epoch(&mut self) -> Result<()> {
        let State { pending, updates, .. } = self.state;
        if pending > 0 {
            self.state.gradient.iter_mut().for_each(|slope| *slope *= self.batch_size as f64 / pending as f64);
            self.steps.plan(updates..updates + 1)?;
            self.recursion.apply(&mut self.state, self.steps.at(updates));
        }
        Ok(())
    }

    /// Must be called before it takes so many rows, on the thread that began the fit.
    pub(super) fn expect(&mut self, rows: usize) -> Result<()> {
        self.steps.plan(self.state.updates..self.state.updates + (self.state.pending + rows) / self.batch_size)
    }

    /// Goes on to this count of updates, with gradients from an oracle. It must be a single run.
    pub(super) fn consult(&mut self, oracle: Oracle, last: usize) -> Result<()> {
        let size = self.objective.layout.size();
        for first in (self.state.updates..last).step_by(PLANNED_UPDATES) {
            let updates = first..last.min(first + PLANNED_UPDATES);
            self.steps.plan(updates.clone())?;
            for update in updates {
                self.objective.watch.check()?;
                oracle(self.batch_size, update, &self.state.params[..size], &mut self.state.gradient[..size])?;
                self.state.gradient[self.objective.fitted_parameters()..].fill(0.0);
                self.recursion.apply(&mut self.state, self.steps.at(update));
            }
        }
        Ok(())
    }

    pub(super) fn consume_piece(&mut self, piece: &Piece) -> Result<()> {
        if !self.goes_by_row() {
            return self.consume(piece, &Order::Stored, 0..piece.rows);
        }
        let (loss, batch_size, scale) = (self.objective.loss, self.batch_size, self.row_share());
        let kernel = ByRow {
            loss,
            is_squared: is_squared(loss),
            recursion: &self.recursion,
            steps: &self.steps,
            batch_size,
            scale,
            anchor: &self.anchor,
        };
        kernel.consume(piece, &mut self.state)
    }

    /// Takes the rows at these positions of an order.
    pub(super) fn consume(&mut self, source: &dyn Source, order: &Order, positions: Range<usize>) -> Result<()> {
        let mut reader = Reader::new(source, order, positions, self.objective.watch);
        while reader.left() > 0 {
            let batches = if self.state.pending == 0 { reader.left() / self.batch_size } else { 0 };
            let taken = match self.route {
                Route::Modes if batches > 0 => modes::consume(self, &mut reader, batches)?,
                Route::Lazy if batches > 0 => lazy::consume(self, &mut reader, batches)?,
                _ => 0,
            };
            if taken == 0 {
                self.consume_blocks(&mut reader)?;
            }
        }
        Ok(())
    }

    /// Takes what is left of the current batch, or of the reader.
    fn consume_blocks(&mut self, reader: &mut Reader) -> Result<()> {
        let (count, scale) = (reader.left().min(self.batch_size - self.state.pending), self.row_share());
        let (is_large, size, source) = (self.is_large(count), self.objective.layout.size(), reader.source);
        let Self { objective, workspace, anchor, state: State { params, gradient, .. }, .. } = self;
        let points = [(&params[..size], scale), (anchor, -scale)];
        let (mut points, gradient) = (points[..1 + usize::from(!anchor.is_empty())].iter(), &mut gradient[..size]);
        if is_large {
            let rows = reader.rows(count)?;
            points.try_for_each(|(params, scale)| add_large(objective, source, &rows, params, *scale, gradient))?;
        } else {
            let block_rows = match objective.loss.is_foreign() || count <= BLOCK_ROWS.0 {
                true => count,
                false => source.shape().block_rows.clamp(BLOCK_ROWS.0, BLOCK_ROWS.1),
            };
            for first in (0..count).step_by(block_rows) {
                let (batch, stream) = reader.batch(block_rows.min(count - first))?;
                points.clone().try_for_each(|(params, scale)| {
                    workspace.add(objective, (&batch, stream), params, *scale, gradient)
                })?;
            }
        }
        self.state.pending += count;
        if self.state.pending == self.batch_size {
            let steps = self.steps.at(self.state.updates);
            self.recursion.apply(&mut self.state, steps);
        }
        Ok(())
    }
}
