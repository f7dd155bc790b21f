//! Many runs that share the rows, and stop at checkpoints.

use std::collections::VecDeque;
use std::ops::Range;

use super::epochs::{Epochs, rows_after};
use super::run::{Member, Run, groups};
use super::tails::Tails;
use super::{Batches, Memory};
use crate::Result;
use crate::objective::{Objective, Point};

/// Stands in for the rows. Writes the gradient of a batch of this size, for this update, at these parameters.
pub type Oracle<'a> = &'a (dyn Fn(usize, usize, &[f64], &mut [f64]) -> Result<()> + Sync);

/// A member at a checkpoint.
pub struct Snapshot {
    pub params: Vec<f64>,
    /// Only if the member has a place for one. It lacks the sum of the iterates.
    pub memory: Option<Memory>,
}

/// The runs that take the rows in one order, each with its members and its checkpoints.
struct Feed<'a> {
    epochs: Epochs<'a>,
    runs: Vec<Run<'a>>,
    watchers: Vec<(Vec<usize>, Tails)>,
    consumed: usize,
}

pub struct Runs<'a> {
    members: Vec<Member<'a>>,
    feeds: Vec<Feed<'a>>,
    /// The rows of an epoch.
    rows: usize,
    /// For each member, those that have not been taken.
    pub snapshots: Vec<VecDeque<Snapshot>>,
    oracle: Option<Oracle<'a>>,
}

impl<'a> Runs<'a> {
    /// `windows` gives the `Tails` of a member, and must give the same for those that differ only in step and penalty.
    /// Only a single member may have an own step.
    pub fn new(
        objective: &Objective<'a>,
        members: Vec<Member<'a>>,
        start: &Point,
        windows: impl Fn(usize, &Batches) -> VecDeque<Range<usize>>,
        oracle: Option<Oracle<'a>>,
    ) -> Result<Self> {
        let (mut feeds, rows) = (Vec::<Feed>::new(), objective.shape().rows);
        let alone = || (0..members.len()).map(|member| vec![member]).collect();
        for group in if oracle.is_some() { alone() } else { groups(objective, &members) } {
            let own: Vec<Member> = group.iter().map(|member| members[*member]).collect();
            let (batches, mut run) = (own[0].batches, Run::new(objective, &own, &start.params));
            let windows = windows(group[0], &batches);
            run.mean_weight = start.weight / rows as f64;
            if !batches.step.is_given() {
                run.tune(start, windows.back().map_or(0, |last| last.end))?;
            }
            if !feeds.iter().any(|feed| feed.epochs.sampling == batches.sampling) {
                let epochs = Epochs::new(objective, batches.sampling)?;
                feeds.push(Feed { epochs, runs: Vec::new(), watchers: Vec::new(), consumed: 0 });
            }
            let feed = feeds.iter_mut().find(|feed| feed.epochs.sampling == batches.sampling).expect("there is one");
            feed.runs.push(run);
            feed.watchers.push((group, Tails::new(windows)));
        }
        let snapshots = members.iter().map(|_| VecDeque::new()).collect();
        Ok(Self { members, feeds, rows, snapshots, oracle })
    }

    /// Goes through every checkpoint up to so many rows. `report` takes the rows that an order has consumed.
    pub fn reach(&mut self, last_row: usize, report: &dyn Fn(f64)) -> Result<()> {
        for Feed { epochs, runs, watchers, consumed } in &mut self.feeds {
            let row_of = |run: &Run, tails: &Tails| Some(rows_after(tails.next_mark()?, run.batch_size, self.rows));
            while let Some(row) = runs.iter().zip(&*watchers).filter_map(|(run, (_, tails))| row_of(run, tails)).min()
                && row <= last_row
            {
                match self.oracle {
                    Some(oracle) => runs.iter_mut().try_for_each(|run| run.consult(oracle, row / run.batch_size))?,
                    None => epochs.feed(runs, row - *consumed, &|share| {
                        report(*consumed as f64 + share * (row - *consumed) as f64)
                    })?,
                }
                *consumed = row;
                for (run, (group, tails)) in runs.iter_mut().zip(&mut *watchers) {
                    if row_of(run, tails) != Some(row) {
                        continue;
                    }
                    for values in tails.note(&mut run.state) {
                        for (lane, &member) in group.iter().enumerate() {
                            let memory = self.members[member].batches.memory.map(|_| run.memory(lane, &run.state));
                            self.snapshots[member].push_back(Snapshot { params: run.of_member(lane, &values), memory });
                        }
                    }
                }
            }
        }
        Ok(())
    }
}
