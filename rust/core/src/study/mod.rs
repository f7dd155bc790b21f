//! The replicates of a study, run in parallel. Each depends only on its own stream.

mod fits;
mod gradients;
pub mod normal;
pub mod sgd_law;
mod trajectories;

use std::ops::Range;
use std::sync::Arc;

pub use self::fits::{Fits, Replicate, Samples, Size};
pub use self::gradients::{Gradients, Plane};
pub use self::trajectories::Trajectories;
use crate::data::{Rows, Scratch, Shape, Source, Subset};
use crate::kernel::{self, Tile};
use crate::loss::Loss;
use crate::query::{Local, Query, Request, RunningMean, answer_each};
use crate::random::{Population, Stream, hold};
use crate::{Error, Result, Watch, parallel, zeros};

/// The values of the rows that several candidates share, which stay in a cache.
const SHARED_VALUES: usize = 1 << 16;

/// `item(0..count)`, in parallel unless the user's code keeps the work on this thread.
pub fn each<T: Send>(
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

/// For each stretch of a stream's rows, the loss of each candidate. Several kinds need a source that `hold` takes.
pub fn tallies(
    population: &Population,
    candidates: &[Candidate],
    stretches: &[(Stream, Range<usize>)],
    has_spread: bool,
    watch: &Watch,
) -> Result<Vec<Vec<RunningMean>>> {
    let shape = population(Stream { seed: 0, replicate: 0 }, 1).shape();
    let foreign = shape.foreign || candidates.iter().any(|candidate| candidate.loss.is_foreign());
    let is_kin = |a: &Candidate, b: &Candidate| {
        Arc::ptr_eq(&a.loss, &b.loss) && a.shift == b.shift && a.params.len() == b.params.len()
    };
    let kinds: Vec<&[Candidate]> = candidates.chunk_by(is_kin).collect();
    let request = if has_spread { Request::Risk { counts: false } } else { Request::Value };
    let add = |source: &dyn Source, totals: &mut [RunningMean]| {
        let mut totals = totals.iter_mut();
        for kind in &kinds {
            let (Candidate { loss, params, shift }, all) = (&kind[0], kind.iter().map(|own| &own.params[..]));
            let query = Query { shift, ..Query::new(request, &[], params.len() / (shape.columns + 1)) };
            for (sums, total) in
                answer_each(&Local(source), &**loss, &query, &all.collect::<Vec<_>>(), watch)?.iter().zip(&mut totals)
            {
                total.merge(&sums.loss);
                sums.overflow.map_or(Ok(()), |row| Err(Error::overflow(row)))?;
            }
        }
        Ok::<_, Error>(())
    };
    // Long stretches share the threads better one at a time.
    let long = stretches.iter().any(|(_, rows)| rows.len() > 1 << 22) && kinds.len() == 1;
    each(stretches.len(), foreign || long, watch, |index| {
        let (stream, rows) = stretches[index].clone();
        let (source, mut totals) = (population(stream, rows.end), vec![RunningMean::default(); candidates.len()]);
        if kinds.len() == 1 {
            add(&Subset { source: &*source, rows: Rows::Range(rows) }, &mut totals)?;
        } else {
            let step = (SHARED_VALUES / (shape.columns + 1)).max(64);
            for first in rows.clone().step_by(step) {
                add(&hold(&*source, first, step.min(rows.end - first), watch)?, &mut totals)?;
            }
        }
        Ok(totals)
    })
}

/// The scores of many hypotheses of one output, in one run of rows for each. `params` and `shifts` have a row for each.
///
/// They share each block of features, and yet none is rounded differently for the company that it keeps.
pub fn scores_of_many(source: &dyn Source, params: &[f64], shifts: &[f64], watch: &Watch) -> Result<Vec<f64>> {
    let Shape { rows, columns, block_rows, .. } = source.shape();
    let hypotheses = params.len() / (columns + 1);
    let score_block = |index: usize| {
        let block = index * block_rows..rows.min((index + 1) * block_rows);
        let (mut scratch, mut tile, mut z) = (Scratch::default(), Tile::default(), zeros(hypotheses * block.len())?);
        let x = source.batch(&Rows::Range(block.clone()), &mut scratch)?.x;
        for (k, (z, params)) in z.chunks_exact_mut(block.len()).zip(params.chunks_exact(columns + 1)).enumerate() {
            z.fill(params[columns]);
            let shift = shifts.get(k * columns..(k + 1) * columns).unwrap_or_default();
            x.add_scores(shift, &params[..columns], z, kernel::Stream::ScoresOnly, &mut tile);
        }
        watch.check().map(|()| (block, z))
    };
    let mut scores = zeros(hypotheses * rows)?;
    parallel::ordered(rows.div_ceil(block_rows), watch, score_block, |(block, z)| {
        let runs = scores.chunks_exact_mut(rows).zip(z.chunks_exact(block.len()));
        runs.for_each(|(run, z)| run[block.clone()].copy_from_slice(z));
    })?;
    Ok(scores)
}
