//! The iterates of several algorithms along one run of each, for many replicates.

use std::sync::Arc;

use super::gradients::Gradients;
use super::{Samples, each};
use crate::data::Source;
use crate::fit::{Algorithm, Oracle, Problem, Tracing, trace};
use crate::loss::Loss;
use crate::model::Nonlinear;
use crate::penalty::Penalty;
use crate::query::{Dataset, Local, Modelled, Query, Request, answer_each};
use crate::random::{Stream, hold};
use crate::{Result, Watch, parallel};

/// The slot of an update from which the seed of its own stream comes.
const SEED_SLOT: u32 = u32::MAX;

pub struct Trajectories<'a> {
    pub loss: &'a dyn Loss,
    pub model: Option<&'a dyn Nonlinear>,
    pub outputs: usize,
    pub intercept: bool,
    pub penalty: Penalty,
    pub standardize: bool,
    pub algorithms: Vec<Tracing<'a>>,
    pub start: Option<&'a [f64]>,
    pub samples: Samples<'a>,
    /// The rows of a sample.
    pub rows: usize,
    /// They stand in for the rows, which are then never read.
    pub gradients: Option<Gradients<'a>>,
    /// The loss of each iterate's empirical risk, if that is wanted.
    pub judge: Option<&'a dyn Loss>,
    /// Whether a schedule, a loss, the model or the samples call the user's code.
    pub foreign: bool,
}

impl Trajectories<'_> {
    /// For each algorithm and checkpoint: the parameters, and then the empirical risk or NaN.
    /// `reseeding` is added to the seed of each algorithm's shuffles.
    fn replicate(&self, stream: Stream, reseeding: u64, watch: &Watch) -> Result<Vec<f64>> {
        let Self { loss, outputs, intercept, standardize, rows, .. } = *self;
        let source: Arc<dyn Source> = match self.samples {
            Samples::Lazy(population) => population(stream, rows),
            Samples::Held(population) => Arc::new(hold(&*population(stream, rows), 0, rows, watch)?),
            Samples::Shortcut(wishart) => Arc::new(wishart.sample(stream, &[rows], watch)?.0),
        };
        let local = Local(&*source);
        let modelled = self.model.map(|model| Modelled { rows: &local, model, replicate: stream.replicate });
        let dataset: &dyn Dataset = modelled.as_ref().map_or(&local, |modelled| modelled);
        let mut algorithms = self.algorithms.clone();
        for tracing in &mut algorithms {
            if let Algorithm::Stochastic(batches) = &mut tracing.algorithm {
                let seed = batches.sampling.seed().unwrap_or(0).wrapping_add(reseeding) % (1 << 63);
                batches.sampling = batches.sampling.with_seed(seed);
            }
        }
        let draw = self.gradients.as_ref().map(|gradients| {
            move |size: usize, update: usize, params: &[f64], out: &mut [f64]| {
                let own = Stream { seed: stream.bits(update, SEED_SLOT)[0], ..stream };
                gradients.draw(loss, (own, size), params, out, watch)
            }
        });
        let problem = Problem { dataset, loss, outputs, intercept, penalty: self.penalty.clone(), standardize };
        let oracle = draw.as_ref().map(|draw| draw as Oracle);
        let iterates = trace((problem, rows as f64), &algorithms, self.start, oracle, watch)?;

        let iterates: Vec<&[f64]> = iterates.iter().flatten().map(Vec::as_slice).collect();
        let mut risks = vec![f64::NAN; iterates.len()];
        if let Some(judge) = self.judge {
            let answers = answer_each(dataset, judge, &Query::new(Request::Value, &[], outputs), &iterates, watch)?;
            risks = answers.iter().map(|sums| sums.overflow.map_or(sums.loss.mean(), |_| f64::INFINITY)).collect();
        }
        Ok(iterates.iter().zip(risks).flat_map(|(params, risk)| params.iter().copied().chain([risk])).collect())
    }

    pub fn run(&self, replicates: &[(Stream, u64)], watch: &Watch) -> Result<Vec<Vec<f64>>> {
        let one = |(stream, reseeding): &(Stream, u64)| self.replicate(*stream, *reseeding, watch);
        // Those that would leave threads idle run one at a time, and share out their own work.
        let (many, rest) = replicates.split_at(replicates.len() - replicates.len() % parallel::threads());
        let mut found = each(many.len(), self.foreign, watch, |index| one(&many[index]))?;
        found.extend(rest.iter().map(one).collect::<Result<Vec<_>>>()?);
        Ok(found)
    }
}
