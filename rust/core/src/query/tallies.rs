//! The losses of one hypothesis, or their differences from another's, over all rows and by group.

use serde::{Deserialize, Serialize};

use super::influence::{Block, Scorer};
use super::trials::Trials;
use super::{ByGroup, Grouping, RunningMean};
use crate::data::{Batch, Rows, Scratch};
use crate::simd::dispatch;
use crate::{Result, Watch};

/// How the rows are grouped.
#[derive(Clone, Copy, Default)]
pub struct Groupings<'a> {
    /// Each of these groups gets a mean of its own.
    pub subgroups: Option<Grouping<'a>>,
    /// Ways to group the rows into independent units.
    pub clusters: &'a [Grouping<'a>],
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tallies {
    pub all: RunningMean,
    pub subgroups: ByGroup<RunningMean>,
    /// For each way to cluster the rows, the weight of each cluster and its weighted sum.
    clusters: Vec<ByGroup<f64>>,
}

impl From<RunningMean> for Tallies {
    fn from(all: RunningMean) -> Self {
        Self { all, ..Self::default() }
    }
}

impl Tallies {
    /// The first hypothesis's losses, less those of any second. Both sources hold the same rows.
    pub fn of(first: &Scorer, second: Option<&Scorer>, counts: bool, groups: Groupings, watch: &Watch) -> Result<Self> {
        let all_groupings = || groups.clusters.iter().chain(&groups.subgroups);
        all_groupings().try_for_each(|grouping| grouping.check(&first.source.shape()))?;
        // The one with the longer blocks leads, since it may be unable to give shorter ones.
        let (lead, other, sign) = match second {
            Some(second) if second.source.shape().block_rows > first.source.shape().block_rows => {
                (second, Some(first), -1.0)
            }
            _ => (first, second, 1.0),
        };
        let visit = |state: &mut (Self, Scratch, Block), rows: &Rows, batch: &Batch, ours: &mut Block| {
            let (tallies, scratch, theirs) = state;
            let other_batch = other.map_or(Ok(*batch), |other| other.source.batch(rows, scratch))?;
            let mut add = |batch: &Batch, other_batch: &Batch| {
                lead.evaluate(rows, batch, false, ours)?;
                if let Some(other) = other {
                    other.evaluate(rows, other_batch, false, theirs)?;
                    ours.value.iter_mut().zip(&theirs.value).for_each(|(ours, theirs)| *ours = sign * (*ours - theirs));
                }
                tallies.add(rows, (&ours.value, batch.weight), counts, groups);
                Ok(())
            };
            let trials = Trials::of(batch, lead.loss.traits().targets, counts)
                .or_else(|| Trials::of(&other_batch, other?.loss.traits().targets, counts));
            match trials {
                Some(trials) => {
                    let mut pairs = trials.batches(batch).into_iter().zip(trials.batches(&other_batch));
                    pairs.try_for_each(|(batch, other_batch)| add(&batch, &other_batch))
                }
                None => add(batch, &other_batch),
            }
        };
        let start = || {
            let (subgroups, clusters) = (ByGroup::new(1), vec![ByGroup::new(2); groups.clusters.len()]);
            (Self { subgroups, clusters, ..Self::default() }, Scratch::default(), Block::default())
        };
        let is_foreign = other.is_some_and(|other| other.source.shape().foreign || other.loss.is_foreign());
        let (plan, mut total) = (lead.plan(0, is_foreign).summing_by(all_groupings()), Self::default());
        lead.each_block(&plan, watch, start, visit, |(tallies, ..)| total.merge(&tallies))?;
        Ok(total)
    }

    fn add(&mut self, rows: &Rows, (values, weights): (&[f64], &[f64]), counts: bool, groups: Groupings) {
        self.all.merge(&dispatch!(|simd| RunningMean::of(simd, values, weights, Some(counts))));
        let weighted =
            values.iter().enumerate().map(|(i, value)| (rows.at(i), *value, *weights.get(i).unwrap_or(&1.0)));
        let live = weighted.filter(|(.., weight)| *weight > 0.0);
        if let Some(Grouping { codes, .. }) = groups.subgroups {
            live.clone().for_each(|(row, value, weight)| self.subgroups.of(codes[row])[0].push(value, weight, counts));
        }
        for (clusters, grouping) in self.clusters.iter_mut().zip(groups.clusters) {
            for (row, value, weight) in live.clone() {
                let sums = clusters.of(grouping.codes[row]);
                sums[0] += weight;
                sums[1] += weight * value;
            }
        }
    }

    /// Adds the tallies of later rows.
    pub fn merge(&mut self, later: &Self) {
        self.all.merge(&later.all);
        self.subgroups.merge(&later.subgroups, RunningMean::merge);
        self.clusters.resize(self.clusters.len().max(later.clusters.len()), ByGroup::default());
        for (own, later) in self.clusters.iter_mut().zip(&later.clusters) {
            own.merge(later, |own, later| *own += later);
        }
    }

    /// The means of the clusters of one grouping, each with its weight. Their standard error is the clustered one.
    /// They are tallied apart for each subgroup, which `owner` gives for each cluster.
    pub fn of_clusters(&self, grouping: usize, owner: impl Fn(u32) -> u32) -> ByGroup<RunningMean> {
        let mut means = ByGroup::<RunningMean>::new(1);
        for (cluster, sums) in self.clusters.get(grouping).into_iter().flat_map(ByGroup::iter) {
            means.of(owner(cluster))[0].push(sums[1] / sums[0], sums[0], false);
        }
        means
    }
}
