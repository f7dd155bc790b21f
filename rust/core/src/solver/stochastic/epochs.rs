//! Takes runs through the epochs of a data set, in memory or a partition at a time. They share each read.

use std::ops::Range;
use std::sync::Arc;

use super::by_row::padded;
use super::order::{Order, Sampling};
use super::piece::{Format, Piece};
use super::run::Run;
use crate::data::Source;
use crate::objective::Objective;
use crate::query::Partitions;
use crate::{Error, Result, parallel};

/// A piece has about this many values, so that it stays in the second-level cache while it is written.
const PIECE_VALUES: usize = 1 << 14;
/// Sources are slow with fewer rows at a time, so a piece has so many unless they exceed the second figure of values.
const LEAST_PIECE: (usize, usize) = (32, 1 << 22);
/// The threads meet after about this many values, which takes several times as long as waking them.
const ROUND_VALUES: usize = 1 << 17;
/// Longer rows are fetched as fast as they are used, so a single run in blocks gains nothing from a copy.
const MOST_COPIED_COLUMNS: usize = 256;
/// Runs that read for themselves take at least this many updates at a time.
const SPAN_UPDATES: usize = 1 << 16;
/// A sparse run brings all columns up to date after a span, so a span has at least this many entries for each column.
const SPAN_ENTRIES: usize = 4;

/// The rows that so many updates consume, in epochs of `rows` whose last batch may be short.
pub fn rows_after(updates: usize, batch_size: usize, rows: usize) -> usize {
    let in_epoch = rows.div_ceil(batch_size);
    (updates / in_epoch).saturating_mul(rows).saturating_add(updates % in_epoch * batch_size)
}

fn least_batch(runs: &[Run]) -> usize {
    runs.iter().map(|run| run.batch_size).min().unwrap_or(1)
}

/// The rows that are being read.
struct Current {
    /// A partition, or `None` for the data set's own source.
    partition: Option<Arc<dyn Source>>,
    order: Order,
    left: Range<usize>,
}

pub struct Epochs<'a> {
    objective: Objective<'a>,
    pub sampling: Sampling,
    /// How many have begun.
    pub begun: usize,
    /// The rows that the current one has taken.
    pub position: usize,
    partitions: Option<Partitions<'a>>,
    current: Current,
    /// The pieces that the runs take, and those that are loaded meanwhile.
    pieces: [Vec<Piece>; 2],
}

impl<'a> Epochs<'a> {
    pub fn new(objective: &Objective<'a>, sampling: Sampling) -> Result<Self> {
        let refusal = match objective.dataset.source() {
            Some(source) if !source.shape().picks => {
                "mini-batches need to pick rows, which this data cannot do: use Auto, LBFGS or GD"
            }
            None if matches!(sampling, Sampling::WithReplacement(_)) => {
                "shuffle='replace' draws from all rows at once, and these are read in partitions: use shuffle=True"
            }
            _ => {
                let current = Current { partition: None, order: Order::Stored, left: 0..0 };
                let (objective, pieces) = (*objective, Default::default());
                return Ok(Self { objective, sampling, begun: 0, position: 0, partitions: None, current, pieces });
            }
        };
        Err(Error::Input(refusal.into()))
    }

    /// Gives each run the next so many rows. `report` takes the share of them that is done.
    pub fn feed(&mut self, runs: &mut [Run], rows: usize, report: &dyn Fn(f64)) -> Result<()> {
        let (mut done, epoch_rows) = (0, self.objective.shape().rows);
        while done < rows {
            if self.position == 0 {
                self.begun += 1;
                runs.iter_mut().try_for_each(Run::begin_epoch)?;
            }
            if self.current.left.is_empty() {
                self.open_next(least_batch(runs))?;
            }
            let first = self.current.left.start;
            let positions = first..first + self.current.left.len().min(rows - done);
            self.current.left.start = positions.end;
            self.share(runs, positions.clone(), &|taken| report((done + taken) as f64 / rows as f64))?;
            (done, self.position) = (done + positions.len(), (self.position + positions.len()) % epoch_rows);
            if self.position == 0 {
                (self.partitions, self.current.partition) = (None, None);
                runs.iter_mut().try_for_each(Run::end_epoch)?;
            }
        }
        Ok(())
    }

    fn open_next(&mut self, least_batch: usize) -> Result<()> {
        let (dataset, epoch) = (self.objective.dataset, self.begun - 1);
        let mut rows = dataset.shape().rows;
        if dataset.source().is_none() {
            self.current.partition = None;
            if self.partitions.is_none() {
                self.partitions =
                    Some(dataset.partitions(self.objective.outputs(), self.sampling.seed_of_partitions(epoch))?);
            }
            self.current.partition = self.partitions.iter_mut().flatten().next().transpose()?;
            let found = self.current.partition.as_ref().map(|partition| partition.shape().rows);
            let changed = || Error::Input(format!("X changed between passes: it no longer has {rows} rows"));
            rows = found.filter(|found| self.position + found <= rows).ok_or_else(changed)?;
        }
        // The order within one batch of all rows changes nothing, and the stored one is read fastest.
        let is_moot = least_batch >= dataset.shape().rows && matches!(self.sampling, Sampling::Shuffled(_));
        self.current.order = if is_moot { Order::Stored } else { self.sampling.order(rows, epoch, self.position) };
        self.current.left = 0..rows;
        Ok(())
    }

    /// Whether the rows are copied for the runs, which keeps every thread busy.
    pub fn copies_for(&self, runs: &[Run]) -> bool {
        let source = self.current.partition.as_deref().or(self.objective.dataset.source());
        let shape = source.map_or(self.objective.shape(), Source::shape);
        // A network's products hide the fetching of rows that follow each other.
        let waits_for_rows = self.objective.is_linear() || self.sampling != Sampling::Stored;
        let is_narrow = !runs[0].is_large(runs[0].batch_size) && shape.columns <= MOST_COPIED_COLUMNS;
        let gains = runs.len() > 1 || is_narrow && waits_for_rows;
        runs.iter().any(Run::goes_by_row) || gains && shape.dense_columns == shape.columns && !runs[0].is_foreign()
    }

    /// Gives each run these positions of the current order. `report` takes the number of rows that are done.
    fn share(&mut self, runs: &mut [Run], positions: Range<usize>, report: &dyn Fn(usize)) -> Result<()> {
        let copies = self.copies_for(runs);
        let Self { objective, current: Current { partition, order, .. }, pieces, .. } = self;
        let source = partition.as_deref().or(objective.dataset.source()).expect("a partition is open");
        if copies {
            return Copier { objective, source, order }.share(runs, pieces, positions, report);
        }
        let shape = source.shape();
        let span =
            SPAN_UPDATES.saturating_mul(least_batch(runs)).max(SPAN_ENTRIES * shape.columns / shape.entries.max(1));
        for first in positions.clone().step_by(span) {
            report(first - positions.start);
            let span = first..positions.end.min(first.saturating_add(span));
            runs.iter_mut().try_for_each(|run| run.expect(span.len()))?;
            let consume = |run: &mut Run| run.consume(source, order, span.clone());
            match shape.foreign || runs[0].is_foreign() {
                true => runs.iter_mut().try_for_each(consume)?,
                false => parallel::each(runs.iter_mut().collect(), objective.watch, consume)?,
            }
        }
        Ok(())
    }
}

/// Copies rounds of pieces, each while the runs take the one before it.
struct Copier<'a> {
    objective: &'a Objective<'a>,
    source: &'a dyn Source,
    order: &'a Order,
}

enum Task<'t, 'a> {
    Consume(&'t mut Run<'a>),
    Load(&'t mut Piece, Range<usize>),
}

impl Copier<'_> {
    fn share(
        &self,
        runs: &mut [Run],
        pieces: &mut [Vec<Piece>; 2],
        positions: Range<usize>,
        report: &dyn Fn(usize),
    ) -> Result<()> {
        let Self { objective, source, order } = *self;
        // Only an own step has a shift, and such a run has its rows to itself. Blocks are shifted by their kernels.
        let shift = if runs[0].goes_by_row() { objective.shift() } else { &[] };
        let (shape, last) = (source.shape(), f64::from(objective.statistics.intercept));
        let format = Format { stride: padded(shape.columns + 1), last, shift };
        let least_rows = if shape.foreign { shape.block_rows } else { LEAST_PIECE.0 };
        let piece_rows = (PIECE_VALUES / format.stride).max(least_rows.min(LEAST_PIECE.1 / format.stride)).max(1);
        let round = (ROUND_VALUES / (piece_rows * format.stride)).max(2);
        pieces.iter_mut().for_each(|pieces| pieces.resize_with(round, Piece::default));

        let (mut starts, mut ready_count, mut done) = (positions.clone().step_by(piece_rows), 0, 0);
        loop {
            let [ready, spare] = &mut *pieces;
            let ready = &ready[..ready_count];
            let rows: usize = ready.iter().map(|piece| piece.rows).sum();
            runs.iter_mut().try_for_each(|run| run.expect(rows))?;
            let load = |(piece, first)| Task::Load(piece, first..positions.end.min(first + piece_rows));
            let mut loads: Vec<Task> = spare.iter_mut().zip(&mut starts).map(load).collect();
            if ready.is_empty() && loads.is_empty() {
                return Ok(());
            }
            ready_count = loads.len();
            let work = |task: Task| {
                objective.watch.check()?;
                match task {
                    Task::Consume(run) => ready.iter().try_for_each(|piece| run.consume_piece(piece)),
                    Task::Load(piece, positions) => piece.load(source, order, positions, format),
                }
            };
            if shape.foreign {
                loads.drain(..).try_for_each(work)?;
            }
            let consumers = runs.iter_mut().filter(|_| rows > 0).map(Task::Consume);
            parallel::each(consumers.chain(loads).collect(), objective.watch, work)?;
            done += rows;
            report(done);
            pieces.swap(0, 1);
        }
    }
}
