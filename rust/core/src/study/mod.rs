//! The replicates of a study, run in parallel. Each depends only on its own stream.

pub mod normal;

use std::ops::Range;
use std::sync::Arc;

use crate::data::{Rows, Source, Subset};
use crate::fit::{self, Algorithm, Problem, Settings, Solution, Status};
use crate::loss::Loss;
use crate::penalty::Penalty;
use crate::query::{Dataset, Local, Query, Tally, Want};
use crate::random::{Population, Stream, hold};
use crate::{Error, Result, Watch, parallel};

/// The most values that a thread keeps in memory to spare generating them again.
const HELD: usize = 1 << 21;

/// `item(0..count)`, in parallel unless the user's code keeps the work on this thread.
fn each<T: Send>(
    count: usize,
    foreign: bool,
    watch: &Watch,
    item: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    if foreign {
        return (0..count).map(item).collect();
    }
    let mut results = Vec::with_capacity(count);
    parallel::ordered(count, watch, item, |result| results.push(result))?;
    Ok(results)
}

/// A hypothesis under a loss. `params` and `shift` are as in a `Query`.
pub struct Candidate {
    pub loss: Arc<dyn Loss>,
    pub params: Vec<f64>,
    pub shift: Vec<f64>,
}

/// For each stretch of a stream's rows, the loss of each candidate. Several need a source that `hold` takes.
pub fn tallies(
    population: &Population,
    candidates: &[Candidate],
    stretches: &[(Stream, Range<usize>)],
    watch: &Watch,
) -> Result<Vec<Vec<Tally>>> {
    let shape = population(Stream { seed: 0, replicate: 0 }, 1).shape();
    let foreign = shape.foreign || candidates.iter().any(|candidate| candidate.loss.is_foreign());
    let add = |source: &dyn Source, totals: &mut [Tally]| {
        candidates.iter().zip(totals).try_for_each(|(Candidate { loss, params, shift }, total)| {
            let outputs = params.len() / (shape.columns + 1);
            let query = Query { shift, ..Query::new(Want::Risk { counts: false }, params, outputs) };
            let sums = Local(source).answer(&**loss, &query, watch)?;
            total.merge(&sums.loss);
            sums.overflow.map_or(Ok(()), |row| Err(Error::overflow(row)))
        })
    };
    // Long stretches share the threads better one at a time.
    let long = stretches.iter().any(|(_, rows)| rows.len() > 1 << 22) && candidates.len() == 1;
    each(stretches.len(), foreign || long, watch, |index| {
        let (stream, rows) = stretches[index].clone();
        let (source, mut totals) = (population(stream, rows.end), vec![Tally::default(); candidates.len()]);
        if candidates.len() == 1 {
            add(&Subset { source: &*source, rows: Rows::Range(rows) }, &mut totals)?;
        } else {
            let step = (HELD / 32 / (shape.columns + 1)).max(64);
            for first in rows.clone().step_by(step) {
                add(&hold(&*source, first, step.min(rows.end - first), watch)?, &mut totals)?;
            }
        }
        Ok(totals)
    })
}

/// One method, to be fitted to many samples.
pub struct Fits<'a> {
    pub loss: &'a dyn Loss,
    pub outputs: usize,
    pub intercept: bool,
    pub penalty: Penalty,
    pub standardize: bool,
    pub settings: Settings<'a>,
    /// Whether the settings call the user's code.
    pub foreign: bool,
}

/// What sets one fit of a study apart from the others.
#[derive(Clone, Copy)]
pub struct Replicate {
    pub stream: Stream,
    /// The seed of its shuffles, if the algorithm shuffles.
    pub shuffle: Option<u64>,
}

impl Fits<'_> {
    /// The fit to each replicate's sample, or `None` where it diverged. `generated` rows are worth holding.
    pub fn run(
        &self,
        population: &Population,
        replicates: &[Replicate],
        rows: usize,
        generated: bool,
        watch: &Watch,
    ) -> Result<Vec<Option<Solution>>> {
        let Self { loss, outputs, intercept, standardize, .. } = *self;
        let shape = population(Stream { seed: 0, replicate: 0 }, rows).shape();
        let values = rows.saturating_mul(shape.columns + 1);
        let (held, foreign) = (generated && values <= HELD, self.foreign || loss.is_foreign());
        let sample = |stream: Stream| -> Result<Arc<dyn Source>> {
            let source = population(stream, rows);
            Ok(if held { Arc::new(hold(&*source, 0, rows, watch)?) } else { source })
        };
        let fit = |source: &dyn Source, replicate: Replicate| {
            let mut settings = self.settings;
            if let Algorithm::Stochastic(batches) = &mut settings.algorithm {
                batches.shuffle = replicate.shuffle;
            }
            let (dataset, penalty) = (&Local(source), self.penalty.clone());
            let solution =
                fit::fit(Problem { dataset, loss, outputs, intercept, penalty, standardize }, &settings, watch)?;
            Ok((solution.status != Status::Diverged).then(|| Solution { history: Vec::new(), ..solution }))
        };
        if !(shape.foreign && held) {
            let draw_and_fit = |index: usize| fit(&*sample(replicates[index].stream)?, replicates[index]);
            return each(replicates.len(), foreign || shape.foreign, watch, draw_and_fit);
        }
        // The user's truth runs here, a group of samples ahead of the threads that fit them.
        let mut solutions = Vec::new();
        for group in replicates.chunks(2 * HELD / values) {
            let samples = group.iter().map(|replicate| sample(replicate.stream)).collect::<Result<Vec<_>>>()?;
            solutions.extend(each(group.len(), foreign, watch, |index| fit(&*samples[index], group[index]))?);
        }
        Ok(solutions)
    }
}
