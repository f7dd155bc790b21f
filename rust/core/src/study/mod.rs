//! The replicates of a study, run in parallel. Each depends only on its own stream.

pub mod normal;

use std::ops::Range;
use std::sync::Arc;

use crate::data::{Rows, Source, Subset};
use crate::fit::{self, Algorithm, Problem, Settings, Solution, Status};
use crate::loss::{Kind, Loss};
use crate::model::Layout;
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

/// A shared start saves a Newton step from this many rows for each parameter, up to the second figure of rows.
const PILOTED_ROWS: (usize, usize) = (10, 2000);
/// Its sample is this many times a replicate's, so that its error adds little to theirs.
const PILOT_FACTOR: usize = 4;
/// No study has so many replicates.
const PILOT_STREAM: Stream = Stream { seed: 0, replicate: u32::MAX };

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
    /// A start for small smooth fits under `Auto`, from a sample of its own. Large ones start from samples by themselves.
    fn pilot(&self, population: &Population, rows: usize, watch: &Watch) -> Option<Vec<f64>> {
        let Self { loss, outputs, intercept, standardize, settings, .. } = *self;
        let is_smooth = matches!(loss.traits().kind, Kind::Smooth { .. }) && self.penalty.is_smooth();
        let is_small = (PILOTED_ROWS.0 * self.penalty.size()..=PILOTED_ROWS.1).contains(&rows);
        let is_free = matches!(settings.algorithm, Algorithm::Auto) && !self.foreign;
        let source = (is_smooth && is_small && is_free).then(|| population(PILOT_STREAM, PILOT_FACTOR * rows))?;
        if source.shape().foreign {
            return None;
        }
        // What is wrong with these rows need not be wrong with any replicate's.
        let held = hold(&*source, 0, PILOT_FACTOR * rows, watch).ok()?;
        let problem =
            Problem { dataset: &Local(&held), loss, outputs, intercept, penalty: self.penalty.clone(), standardize };
        let mut found = fit::fit(problem, &settings, watch).ok().filter(|found| found.status == Status::Converged)?;
        Layout { columns: source.shape().columns, outputs }.move_intercepts(&mut found.params, &found.shift, -1.0);
        Some(found.params)
    }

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
        let pilot = self.pilot(population, rows, watch);
        let fit = |source: &dyn Source, replicate: Replicate| {
            let mut settings = Settings { start: self.settings.start.or(pilot.as_deref()), ..self.settings };
            if let Algorithm::Stochastic(batches) = &mut settings.algorithm {
                batches.sampling = batches.sampling.with_seed(replicate.shuffle.unwrap_or(0));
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
