//! The sufficient statistics of least squares, and a data set that answers from them without reading its rows.
//!
//! Under squared loss, the Gram matrix and the loss and gradient at one point give the loss and gradient at any other.

use std::sync::{Mutex, PoisonError};

use faer::Mat;

use super::{Dataset, DualSums, Partial, Partitions, Query, Request, RunningMean};
use crate::data::{Shape, Source};
use crate::kernel::Moments;
use crate::loss::{Form, Loss, by_name};
use crate::simd::{axpy, dispatch, dot};
use crate::{Result, Watch};

/// A loss is taken from the statistics only if its terms are at most this many times larger, which keeps 13 digits.
const MOST_CANCELLATION: f64 = 256.0;
/// The same for a product with the Hessian. It only gives a direction, so half of the digits are enough.
const MOST_PRODUCT_CANCELLATION: f64 = 1e8;
/// A sample of this many rows centres dense columns well enough, and spares a pass if it skips most rows.
const SAMPLE_ROWS: usize = 4096;
const LEAST_STRIDE: usize = 8;

/// Whether this is the built-in squared loss.
pub fn is_squared(loss: &dyn Loss) -> bool {
    let origin = loss.origin().and_then(|origin| origin.downcast_ref::<(String, Vec<f64>)>());
    origin.is_some_and(|(name, _)| name == "squared")
}

/// The weighted sums of the loss and of its gradient at some parameters, all about the statistics' shift.
#[derive(Clone)]
struct Anchor {
    params: Vec<f64>,
    loss: f64,
    gradient: Vec<f64>,
}

#[derive(Clone)]
pub struct SufficientStatistics {
    /// The answer to `Request::Moments`.
    moments: Vec<Moments>,
    /// About the mean of each column, or zero for a sparse one with entries left out.
    shift: Vec<f64>,
    /// Σ w·x·xᵀ over the shifted columns and a column of ones. Both triangles are filled.
    gram: Mat<f64>,
    anchor: Anchor,
    /// The rows of positive weight.
    count: usize,
    /// Those that it took to measure them.
    passes: usize,
}

/// The shift for rows with these moments, and the parameters of their mean.
fn centre(moments: &[Moments]) -> (Vec<f64>, Vec<f64>) {
    let (columns, [y, offset]) = moments.split_last_chunk().expect("y and the offset follow the columns");
    let shift = columns.iter().map(|column| if column.count == y.count { column.mean() } else { 0.0 }).collect();
    (shift, [vec![0.0; columns.len()], vec![y.mean() - offset.mean()]].concat())
}

impl SufficientStatistics {
    /// It is `None` if a sum is not finite, which a fit to the rows will explain.
    pub fn measure(rows: &dyn Dataset, watch: &Watch) -> Result<Option<Self>> {
        let (squared, shape) = (by_name("squared", &[])?, rows.shape());
        let zeros = vec![0.0; shape.columns + 1];
        let moments = |stride: usize| {
            rows.answer(&*squared, &Query { stride, ..Query::new(Request::Moments, &zeros, 1) }, watch)
                .map(|sums| sums.moments)
        };
        let stride = shape.rows / SAMPLE_ROWS;
        if stride >= LEAST_STRIDE && shape.dense_columns == shape.columns && rows.can_sample() {
            let sample = moments(stride)?;
            // Only all the rows can show that a column is constant.
            if sample[..=shape.columns].iter().all(|column| column.low < column.high)
                && let Some(statistics) = Self::centred_by(sample, rows, &*squared, watch)?
                && statistics.is_centred()
            {
                return Ok(Some(statistics.with_own_moments()));
            }
        }
        Ok(Self::centred_by(moments(1)?, rows, &*squared, watch)?.map(|statistics| Self { passes: 2, ..statistics }))
    }

    fn centred_by(
        moments: Vec<Moments>,
        rows: &dyn Dataset,
        squared: &dyn Loss,
        watch: &Watch,
    ) -> Result<Option<Self>> {
        let size = rows.shape().columns + 1;
        let (shift, params) = centre(&moments);
        if !shift.iter().chain(&params).all(|mean| mean.is_finite()) {
            return Ok(None);
        }
        let columns: Vec<usize> = (0..size).collect();
        let query = Query::new(Request::Hessian { columns: &columns, basis: None }, &params, 1);
        let sums = rows.answer(squared, &Query { shift: &shift, ..query }, watch)?;
        let mut gram = sums.matrix.expect("asked for");
        for j in 0..size {
            for i in j..size {
                gram[(i, j)] *= 0.5;
                gram[(j, i)] = gram[(i, j)];
            }
        }
        let anchor = Anchor { params, loss: sums.loss.mean() * sums.loss.weight(), gradient: sums.vector };
        let is_finite = anchor.loss.is_finite() && (0..size).all(|j| gram[(j, j)].is_finite());
        Ok(is_finite.then_some(Self { moments, shift, gram, anchor, count: sums.loss.count, passes: 1 }))
    }

    fn weight(&self) -> f64 {
        self.gram[(self.columns(), self.columns())]
    }

    /// The mean of a shifted column, and its variance.
    fn spread(&self, j: usize) -> (f64, f64) {
        let mean = self.gram[(j, self.columns())] / self.weight();
        (mean, self.gram[(j, j)] / self.weight() - mean * mean)
    }

    /// Whether each shift is within a standard deviation of its mean, so that no variance has cancelled.
    fn is_centred(&self) -> bool {
        (0..self.columns()).map(|j| self.spread(j)).all(|(mean, variance)| mean * mean < variance)
    }

    /// Replaces a sample's means and variances of the columns by those of all rows. The rest may stay the sample's:
    /// ranges and the moments of y only guide a solver under squared loss.
    fn with_own_moments(self) -> Self {
        let widened = |(j, sample): (usize, &Moments)| {
            let own = self.shift.get(j).map(|shift| (shift + self.spread(j).0, self.spread(j).1));
            let (mean, variance) = own.unwrap_or((sample.mean(), sample.variance()));
            sample.widened_to(self.count, self.weight(), mean, variance)
        };
        Self { moments: self.moments.iter().enumerate().map(widened).collect(), ..self }
    }

    /// Those of the union of disjoint sets of rows. Each set was centred on its own mean, and moving it to the common
    /// one only adds positive terms (Chan, Golub and LeVeque 1983), so a far row in one set costs the others nothing.
    pub fn of_union(first: &Self, others: &[&Self]) -> Self {
        let mut moments = first.moments.clone();
        for other in others {
            moments.iter_mut().zip(&other.moments).for_each(|(own, other)| own.merge(other));
        }
        let (shift, params) = centre(&moments);
        let size = params.len();
        let mut gram = Mat::zeros(size, size);
        let mut anchor = Anchor { params, loss: 0.0, gradient: vec![0.0; size] };
        for part in std::iter::once(&first).chain(others) {
            let gap = part.gap_to(&shift);
            (0..size).for_each(|j| part.add_column(j, &gap, gram.col_as_slice_mut(j)));
            let (mut own, _) = part.expand(&part.anchor, anchor.params.clone());
            axpy(own.gradient[size - 1], &gap, &mut own.gradient);
            axpy(1.0, &own.gradient, &mut anchor.gradient);
            anchor.loss += own.loss;
        }
        let count = first.count + others.iter().map(|other| other.count).sum::<usize>();
        let passes = others.iter().fold(first.passes, |most, other| most.max(other.passes));
        Self { moments, shift, gram, anchor, count, passes }
    }

    pub fn columns(&self) -> usize {
        self.shift.len()
    }

    /// What a row gains if it is shifted by `shift` in place of ours. The last entry, for the ones, is zero.
    fn gap_to(&self, shift: &[f64]) -> Vec<f64> {
        self.shift.iter().enumerate().map(|(j, own)| own - shift.get(j).unwrap_or(&0.0)).chain([0.0]).collect()
    }

    /// Adds a column of the Gram matrix of rows that have gained `gap`.
    fn add_column(&self, j: usize, gap: &[f64], out: &mut [f64]) {
        let totals = self.gram.col_as_slice(self.columns());
        let (own_gap, moved_total) = (gap[j], totals[j] + gap[j] * self.weight());
        let terms = self.gram.col_as_slice(j).iter().zip(totals).zip(gap);
        dispatch!(|_| for (out, ((entry, total), gap)) in out.iter_mut().zip(terms) {
            *out += entry + own_gap * total + moved_total * gap;
        });
    }

    /// The Gram matrix times `step`, and the size of the terms in stepᵀ·Gram·step.
    fn product(&self, step: &[f64]) -> (Vec<f64>, f64) {
        let (mut product, mut size) = (vec![0.0; step.len()], 0.0);
        for (j, step) in step.iter().enumerate().filter(|(_, step)| **step != 0.0) {
            axpy(*step, self.gram.col_as_slice(j), &mut product);
            size += step * step * self.gram[(j, j)];
        }
        (product, size)
    }

    /// The sums at `params` by Taylor's formula, which is exact, and the size of the terms in the loss.
    fn expand(&self, from: &Anchor, params: Vec<f64>) -> (Anchor, f64) {
        let step: Vec<f64> = params.iter().zip(&from.params).map(|(to, from)| to - from).collect();
        let (product, size) = self.product(&step);
        let loss = from.loss + dot(&from.gradient, &step) + dot(&product, &step);
        let mut gradient = from.gradient.clone();
        axpy(2.0, &product, &mut gradient);
        (Anchor { params, loss, gradient }, from.loss + size)
    }

    /// Sums of these rows with only their tally, for this total loss.
    fn tally(&self, loss: f64) -> Partial {
        Partial { loss: RunningMean::of_total(self.count, self.weight(), loss), ..Partial::default() }
    }
}

struct State {
    /// The last point at which the rows were read.
    anchor: Anchor,
    /// The last point that was asked for.
    last: Anchor,
    /// Over the rows, with those that measured the statistics.
    passes: usize,
}

/// Rows with their statistics. A query that those cannot answer, or not accurately, goes to the rows. A loss that was
/// read from the rows anchors the later ones, as in iterative refinement, so even a near-perfect fit takes few passes.
pub struct Summarised<'a> {
    rows: &'a dyn Dataset,
    statistics: &'a SufficientStatistics,
    state: Mutex<State>,
}

/// Translates between a query's parameters and shift, and those of the statistics.
struct Coordinates {
    gap: Vec<f64>,
    /// How many leading parameters the query leaves out: none, or all but the intercept.
    skipped: usize,
}

impl Coordinates {
    fn inward(&self, given: &[f64]) -> Vec<f64> {
        let mut params = [&vec![0.0; self.skipped], given].concat();
        params[self.gap.len() - 1] += dot(&params, &self.gap);
        params
    }

    /// `sign` is 1 to give a gradient to the query, and −1 to take one from it.
    fn moved_gradient(&self, gradient: &[f64], sign: f64) -> Vec<f64> {
        let mut moved = gradient.to_vec();
        axpy(sign * gradient[gradient.len() - 1], &self.gap, &mut moved);
        moved.split_off(self.skipped)
    }
}

impl<'a> Summarised<'a> {
    pub fn new(rows: &'a dyn Dataset, statistics: &'a SufficientStatistics) -> Self {
        let state =
            State { anchor: statistics.anchor.clone(), last: statistics.anchor.clone(), passes: statistics.passes };
        Self { rows, statistics, state: Mutex::new(state) }
    }

    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn read(&self, loss: &dyn Loss, query: &Query, watch: &Watch) -> Result<Partial> {
        self.state().passes += 1;
        self.rows.answer(loss, query, watch)
    }

    /// The loss and its gradient.
    fn evaluate(&self, loss: &dyn Loss, query: &Query, coordinates: &Coordinates, watch: &Watch) -> Result<Partial> {
        let (mut at, size) = self.statistics.expand(&self.state().anchor, coordinates.inward(query.params));
        if !(size.is_finite() && size <= MOST_CANCELLATION * at.loss) {
            let sums = self.read(loss, &Query { request: Request::Gradient, ..*query }, watch)?;
            at.loss = sums.loss.mean() * sums.loss.weight();
            if at.loss.is_finite() && coordinates.skipped == 0 {
                at.gradient = coordinates.moved_gradient(&sums.vector, -1.0);
                let state = &mut *self.state();
                (state.anchor, state.last) = (at.clone(), at);
            }
            return Ok(sums);
        }
        // A line search compares nearby points. The trapezoid rule gives their difference with no cancellation.
        let last = &mut self.state().last;
        let term = |j: usize| 0.5 * (at.gradient[j] + last.gradient[j]) * (at.params[j] - last.params[j]);
        let continued = last.loss + (0..at.params.len()).map(term).sum::<f64>();
        if (continued - at.loss).abs() <= 4.0 * f64::EPSILON * size {
            at.loss = continued;
        }
        let weight = self.statistics.weight();
        let vector = coordinates.moved_gradient(&at.gradient, 1.0);
        let sums =
            Partial { vector, slope_squares: 4.0 * at.loss, curvature: 2.0 * weight, ..self.statistics.tally(at.loss) };
        *last = at;
        Ok(sums)
    }

    /// `factor` times the Gram matrix over these columns of the query.
    fn matrix(&self, columns: &[usize], factor: f64, coordinates: &Coordinates) -> Mat<f64> {
        let mut matrix = Mat::zeros(columns.len(), columns.len());
        let mut column = vec![0.0; coordinates.gap.len()];
        for (place, j) in columns.iter().enumerate() {
            column.fill(0.0);
            self.statistics.add_column(coordinates.skipped + j, &coordinates.gap, &mut column);
            let entries = matrix.col_as_slice_mut(place).iter_mut().zip(columns).skip(place);
            entries.for_each(|(entry, i)| *entry = factor * column[coordinates.skipped + i]);
        }
        matrix
    }

    /// The Hessian times `direction`, and Σ w·(x·direction)², unless they have lost too many digits.
    fn hessian_product(&self, direction: &[f64], coordinates: &Coordinates) -> Option<(Vec<f64>, f64)> {
        let direction = coordinates.inward(direction);
        let (mut product, size) = self.statistics.product(&direction);
        let squares = dot(&direction, &product);
        product.iter_mut().for_each(|entry| *entry *= 2.0);
        (size <= MOST_PRODUCT_CANCELLATION * squares).then(|| (coordinates.moved_gradient(&product, 1.0), squares))
    }
}

impl Dataset for Summarised<'_> {
    fn shape(&self) -> Shape {
        self.rows.shape()
    }

    fn epsilon(&self, column: usize) -> f64 {
        self.rows.epsilon(column)
    }

    fn answer(&self, loss: &dyn Loss, query: &Query, watch: &Watch) -> Result<Partial> {
        if !is_squared(loss) || query.form == Form::Recession {
            return self.read(loss, query, watch);
        }
        watch.check()?;
        let statistics = self.statistics;
        let skipped = statistics.columns() + 1 - query.params.len();
        let coordinates = &Coordinates { gap: statistics.gap_to(query.shift), skipped };
        let evaluate = || self.evaluate(loss, query, coordinates, watch);
        Ok(match query.request {
            Request::Moments => Partial { moments: statistics.moments.clone(), ..Partial::default() },
            Request::Value => Partial { vector: Vec::new(), ..evaluate()? },
            Request::Gradient => evaluate()?,
            Request::Hessian { columns, basis: None } => {
                Partial { matrix: Some(self.matrix(columns, 2.0, coordinates)), ..evaluate()? }
            }
            Request::Gram(columns) => {
                Partial { matrix: Some(self.matrix(columns, 1.0, coordinates)), ..statistics.tally(0.0) }
            }
            Request::Product(direction) => match self.hessian_product(direction, coordinates) {
                Some((vector, _)) => Partial { vector, ..statistics.tally(0.0) },
                None => self.read(loss, query, watch)?,
            },
            Request::Dual(check) => match self.hessian_product(check.step, coordinates) {
                Some((vector, gap)) => {
                    let sums = evaluate()?;
                    let square_change = 4.0 * (dot(&sums.vector, check.step) + gap);
                    let dual = DualSums { gap, violation: 0.0, square_change, least_curvature: Some(2.0) };
                    Partial { vector, dual, ..sums }
                }
                None => self.read(loss, query, watch)?,
            },
            _ => self.read(loss, query, watch)?,
        })
    }

    fn partitions(&self, outputs: usize, seed: Option<u64>) -> Result<Partitions<'_>> {
        self.rows.partitions(outputs, seed)
    }

    fn stored_passes(&self) -> Option<usize> {
        Some(self.state().passes)
    }

    /// None, so that no solver samples the rows or goes round the statistics.
    fn source(&self) -> Option<&dyn Source> {
        None
    }
}
