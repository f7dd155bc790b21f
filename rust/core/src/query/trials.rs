//! A proportion with a count stands for that many single trials.

use crate::data::Batch;
use crate::loss::Domain;

/// The failures and the successes of a block, each as targets and their counts.
pub struct Trials([(Vec<f64>, Vec<f64>); 2]);

impl Trials {
    /// None if the rows are single trials already. Also if a target is no proportion, which is left to the checks.
    pub fn of(batch: &Batch, targets: Domain, counts: bool) -> Option<Self> {
        if !counts || !matches!(targets, Domain::Binary | Domain::Proportion) {
            return None;
        }
        let rows = || batch.y.iter().zip(batch.weight);
        let has_fraction = rows().fold(false, |found, (y, count)| found | ((*count > 0.0) & (0.0 < *y) & (*y < 1.0)));
        if !has_fraction || rows().any(|(y, count)| *count > 0.0 && !(0.0..=1.0).contains(y)) {
            return None;
        }
        let successes: Vec<f64> = rows().map(|(y, count)| if *count > 0.0 { y * count } else { 0.0 }).collect();
        let failures = batch.weight.iter().zip(&successes).map(|(count, successes)| count - successes).collect();
        Some(Self([(vec![0.0; batch.y.len()], failures), (vec![1.0; batch.y.len()], successes)]))
    }

    /// The same rows twice: as failures, then as successes.
    pub fn batches<'a>(&'a self, batch: &Batch<'a>) -> [Batch<'a>; 2] {
        self.0.each_ref().map(|(y, weight)| Batch { y, weight, ..*batch })
    }
}
