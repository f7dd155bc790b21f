//! One method, fitted to many samples. A replicate's sizes and strengths share its rows and their sums.

use std::sync::Arc;

use super::each;
use crate::data::{Rows, Shape, Source, Subset};
use crate::fit::{self, Algorithm, Problem, Settings, Solution, Status};
use crate::loss::{Kind, Loss};
use crate::model::{Layout, Nonlinear};
use crate::penalty::Penalty;
use crate::query::{Dataset, Local, Modelled, Query, Request, SufficientStatistics, Summarised, is_squared};
use crate::random::{Population, Stream, Wishart, hold};
use crate::select::{self, PathFit};
use crate::{Error, Result, Watch};

/// The user's code fills samples of about this many values ahead of the threads that fit them.
const VALUES_AHEAD: usize = 1 << 22;
/// A shared start saves a Newton step from this many rows for each parameter, up to the second figure of rows.
const PILOTED_ROWS: (usize, usize) = (10, 2000);
/// Its sample is this many times a replicate's, so that its error adds little to theirs.
const PILOT_FACTOR: usize = 4;
/// No study has so many replicates.
const PILOT_STREAM: Stream = Stream { seed: 0, replicate: u32::MAX };
/// Up to this many dense columns, nested least-squares fits are fastest from one growing Gram matrix.
const MOST_NESTED_COLUMNS: usize = 2048;

#[derive(Clone, Copy)]
pub enum Samples<'a> {
    /// Generated whenever they are read.
    Lazy(&'a Population),
    /// Generated once, and kept in memory for a replicate's fits.
    Held(&'a Population),
    /// Stand-ins that only least squares may take for real rows.
    Shortcut(&'a Wishart),
}

/// A replicate's rows, and how many of the first make the sample of each size.
type Nested = (Arc<dyn Source>, Vec<usize>);

/// The fits to the first rows of each sample.
pub struct Size {
    pub rows: usize,
    pub tol: Option<f64>,
    /// The strengths of the penalty, which descend.
    pub lams: Vec<f64>,
}

pub struct Fits<'a> {
    pub loss: &'a dyn Loss,
    /// `None` is the linear model. Under any other, `outputs` is 1, as in a `Problem`.
    pub model: Option<&'a dyn Nonlinear>,
    pub outputs: usize,
    pub intercept: bool,
    /// At a strength of 1.
    pub penalty: Penalty,
    pub standardize: bool,
    pub settings: Settings<'a>,
    /// They ascend.
    pub sizes: Vec<Size>,
    /// The loss of each solution's `risk`, if it is not the one that was minimised.
    pub judge: Option<&'a dyn Loss>,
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
    fn problem<'p>(&'p self, dataset: &'p dyn Dataset, lam: f64) -> Problem<'p> {
        let Self { loss, outputs, intercept, standardize, .. } = *self;
        Problem { dataset, loss, outputs, intercept, penalty: self.penalty.scaled(lam), standardize }
    }

    /// Whether the fits may share starts and sums, which only `Auto` on a linear model is free to do.
    fn may_share(&self) -> bool {
        matches!(self.settings.algorithm, Algorithm::Auto) && self.model.is_none()
    }

    /// A start for small smooth fits under `Auto`, from a sample of its own. Large ones start from samples by themselves.
    fn pilot(&self, samples: Samples, size: &Size, watch: &Watch) -> Option<Vec<f64>> {
        let (Samples::Lazy(population) | Samples::Held(population), &[lam]) = (samples, &size.lams[..]) else {
            return None;
        };
        let is_smooth = matches!(self.loss.traits().kind, Kind::Smooth { .. }) && self.penalty.is_smooth();
        let is_small = (PILOTED_ROWS.0 * self.penalty.size()..=PILOTED_ROWS.1).contains(&size.rows);
        let is_free = self.may_share() && !self.foreign;
        let source = (is_smooth && is_small && is_free).then(|| population(PILOT_STREAM, PILOT_FACTOR * size.rows))?;
        if source.shape().foreign {
            return None;
        }
        // What is wrong with these rows need not be wrong with any replicate's.
        let held = hold(&*source, 0, PILOT_FACTOR * size.rows, watch).ok()?;
        let found = fit::fit(self.problem(&Local(&held), lam), &Settings { tol: size.tol, ..self.settings }, watch);
        let mut found = found.ok().filter(|found| found.status == Status::Converged)?;
        let layout = Layout { columns: source.shape().columns, outputs: self.outputs };
        layout.move_intercepts(&mut found.params, &found.shift, -1.0);
        Some(found.params)
    }

    /// Whether the fits to rows of this shape should share their sufficient statistics.
    fn shares_statistics(&self, shape: &Shape, size: &Size) -> bool {
        let is_dense = shape.dense_columns == shape.columns && (1..=MOST_NESTED_COLUMNS).contains(&shape.columns);
        let pays = (self.sizes.len() > 1 && is_dense && shape.rows > shape.columns + 1)
            || (size.lams.len() > 1 && select::statistics_pay(shape, 1, size.lams.len()));
        pays && self.may_share() && is_squared(self.loss)
    }

    /// The fit at each strength. A fit may start from its neighbour only where its start cannot change its end.
    fn fit_strengths(&self, rows: &dyn Dataset, lams: &[f64], own: &Settings, watch: &Watch) -> Result<Vec<PathFit>> {
        let is_convex = !matches!(self.loss.traits().kind, Kind::NonConvex | Kind::Perceptron);
        if lams.len() > 1 && self.may_share() && own.budget.is_none() && is_convex {
            return select::path(self.problem(rows, 1.0), lams, own, watch);
        }
        lams.iter().map(|lam| fit::fit(self.problem(rows, *lam), own, watch).map(PathFit::whole)).collect()
    }

    /// The solution with every column, and with its risk under the study's loss.
    fn completed(&self, PathFit { solution, support }: PathFit, rows: &Local, watch: &Watch) -> Result<Solution> {
        let mut solution = Solution { history: Vec::new(), ..solution };
        if let Some(support) = support {
            let layout = Layout { columns: rows.shape().columns, outputs: self.outputs };
            let (mut params, mut shift) = (vec![0.0; layout.size()], vec![0.0; layout.columns]);
            layout.parameters_of_all(&support).into_iter().zip(&solution.params).for_each(|(i, w)| params[i] = *w);
            support.iter().zip(&solution.shift).for_each(|(j, centre)| shift[*j] = *centre);
            (solution.params, solution.shift) = (params, shift);
        }
        if let Some(judge) = self.judge.filter(|_| solution.status != Status::Diverged) {
            let outputs = self.model.map_or(self.outputs, Nonlinear::outputs);
            let query = Query::new(Request::Risk { counts: false }, &solution.params, outputs);
            let sums = rows.answer(judge, &Query { model: self.model, shift: &solution.shift, ..query }, watch)?;
            solution.risk = sums.overflow.map_or(Ok(sums.loss.mean()), |row| Err(Error::overflow(row)))?;
        }
        Ok(solution)
    }

    /// The fits of one replicate: by size, and then by strength.
    fn fit_sample(
        &self,
        (source, ends): &Nested,
        replicate: Replicate,
        pilots: &[Option<Vec<f64>>],
        watch: &Watch,
    ) -> Result<Vec<Solution>> {
        let part = |rows| Subset { source: &**source, rows: Rows::Range(rows) };
        let (mut solutions, mut statistics, mut measured) = (Vec::new(), None, 0);
        for ((size, &end), pilot) in self.sizes.iter().zip(ends).zip(pilots) {
            let rows = part(0..end);
            if self.shares_statistics(&rows.shape(), size)
                && let Some(added) = SufficientStatistics::measure(&Local(&part(measured..end)), watch)?
            {
                let earlier = statistics.as_ref().map(|earlier| SufficientStatistics::of_union(earlier, &[&added]));
                (statistics, measured) = (Some(earlier.unwrap_or(added)), end);
            }
            let rows = Local(&rows);
            let summarised = statistics.as_ref().filter(|_| measured == end).map(|own| Summarised::new(&rows, own));
            let dataset: &dyn Dataset = summarised.as_ref().map_or(&rows, |summarised| summarised);
            let modelled =
                self.model.map(|model| Modelled { rows: dataset, model, replicate: replicate.stream.replicate });
            let dataset = modelled.as_ref().map_or(dataset, |modelled| modelled);
            let start = self.settings.start.or(pilot.as_deref());
            let mut settings = Settings { tol: size.tol, start, ..self.settings };
            if let Algorithm::Stochastic(batches) = &mut settings.algorithm {
                batches.sampling = batches.sampling.with_seed(replicate.shuffle.unwrap_or(0));
            }
            for fit in self.fit_strengths(dataset, &size.lams, &settings, watch)? {
                solutions.push(self.completed(fit, &rows, watch)?);
            }
        }
        Ok(solutions)
    }

    /// For each replicate, its fits: by size, and then by strength.
    pub fn run(&self, samples: Samples, replicates: &[Replicate], watch: &Watch) -> Result<Vec<Vec<Solution>>> {
        let sizes: Vec<usize> = self.sizes.iter().map(|size| size.rows).collect();
        let rows = sizes.last().copied().unwrap_or(1);
        let sample = |stream: Stream| -> Result<Nested> {
            Ok(match samples {
                Samples::Lazy(population) => (population(stream, rows), sizes.clone()),
                Samples::Held(population) => {
                    (Arc::new(hold(&*population(stream, rows), 0, rows, watch)?), sizes.clone())
                }
                Samples::Shortcut(wishart) => {
                    let (table, ends) = wishart.sample(stream, &sizes, watch)?;
                    (Arc::new(table), ends)
                }
            })
        };
        let pilots: Vec<_> = self.sizes.iter().map(|size| self.pilot(samples, size, watch)).collect();
        let fit = |sample: &Nested, replicate: Replicate| self.fit_sample(sample, replicate, &pilots, watch);
        let shape = match samples {
            Samples::Lazy(population) | Samples::Held(population) => population(PILOT_STREAM, rows).shape(),
            Samples::Shortcut(wishart) => Shape::dense(rows, wishart.truth.len() - 1, false),
        };
        let foreign = self.foreign
            || self.loss.is_foreign()
            || self.judge.is_some_and(Loss::is_foreign)
            || self.model.is_some_and(|model| model.shape(Shape { foreign: false, ..shape }).foreign);
        if !(shape.foreign && matches!(samples, Samples::Held(_))) {
            let draw_and_fit = |index: usize| fit(&sample(replicates[index].stream)?, replicates[index]);
            return each(replicates.len(), foreign || shape.foreign, watch, draw_and_fit);
        }
        let mut solutions = Vec::new();
        for group in replicates.chunks(VALUES_AHEAD.div_ceil(rows * (shape.columns + 1))) {
            let held = group.iter().map(|replicate| sample(replicate.stream)).collect::<Result<Vec<_>>>()?;
            solutions.extend(each(group.len(), foreign, watch, |index| fit(&held[index], group[index]))?);
        }
        Ok(solutions)
    }
}
