//! The distinct values of columns, or a sample of them that does not depend on the order or the repeats of the rows.

use serde::{Deserialize, Serialize};

use super::plan::Plan;
use super::{Partial, scrambled};
use crate::data::{Scratch, Source};
use crate::{Result, Watch, parallel};

/// So many recent values are remembered, which spares a column with many ties most of its sorting.
const RECENT: usize = 1 << 12;

/// The values of least hash, known as a bottom-k sample, and the range of all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Distinct {
    most: usize,
    /// Hashes with their values. They may repeat, and be up to twice too many.
    kept: Vec<(u64, f64)>,
    /// No higher hash can be among the least.
    limit: u64,
    low: f64,
    high: f64,
}

impl Distinct {
    fn new(most: usize) -> Self {
        Self { most, kept: Vec::new(), limit: u64::MAX, low: f64::INFINITY, high: f64::NEG_INFINITY }
    }

    fn keep(&mut self, hash: u64, value: f64) {
        if hash <= self.limit {
            self.kept.push((hash, value));
            if self.kept.len() > 2 * self.most {
                self.thin();
            }
        }
    }

    fn thin(&mut self) {
        self.kept.sort_unstable_by_key(|(hash, _)| *hash);
        self.kept.dedup_by_key(|(hash, _)| *hash);
        self.limit = self.kept.get(self.most).map_or(self.limit, |(hash, _)| *hash);
        self.kept.truncate(self.most);
    }

    pub(super) fn merge(&mut self, later: Self) {
        (self.low, self.high) = (self.low.min(later.low), self.high.max(later.high));
        later.kept.into_iter().for_each(|(hash, value)| self.keep(hash, value));
    }

    /// In ascending order, with the least and the greatest of all.
    pub fn values(mut self) -> Vec<f64> {
        self.thin();
        let mut values: Vec<f64> = self.kept.into_iter().map(|(_, value)| value).collect();
        values.extend([self.low, self.high].into_iter().filter(|end| end.is_finite()));
        values.sort_unstable_by(f64::total_cmp);
        values.dedup();
        values
    }
}

/// Of each dense column, in the rows that have weight, at most so many.
pub(super) fn run(source: &dyn Source, most: &[usize], watch: &Watch) -> Result<Partial> {
    let shape = source.shape();
    let plan = Plan::new(&shape, 1, shape.block_rows, shape.entries, RECENT * shape.entries);
    let of_piece = |piece: usize| {
        let mut distinct: Vec<Distinct> = most.iter().copied().map(Distinct::new).collect();
        let (scratch, mut recent) = (&mut Scratch::default(), vec![f64::NAN; RECENT * most.len()]);
        plan.each_block(piece, source, watch, |rows, _| {
            let batch = source.batch(rows, scratch)?;
            for (j, (found, recent)) in distinct.iter_mut().zip(recent.chunks_exact_mut(RECENT)).enumerate() {
                for i in (0..rows.count()).filter(|i| batch.weight.get(*i) != Some(&0.0)) {
                    // Adding zero turns −0 into 0.
                    let value = batch.x.dense.get(i, j) + 0.0;
                    let hash = scrambled(value.to_bits() as usize);
                    if std::mem::replace(&mut recent[hash as usize % RECENT], value) != value {
                        (found.low, found.high) = (found.low.min(value), found.high.max(value));
                        found.keep(hash, value);
                    }
                }
            }
            Ok(())
        })?;
        Ok(Partial { distinct, ..Partial::default() })
    };
    let mut total = Partial::default();
    parallel::ordered(plan.pieces, watch, of_piece, |found| total.merge(found))?;
    Ok(total)
}
