//! The one pass: for each block the scores, then the loss, then the query's own sums, while the block is in cache.

use std::cell::Cell;

use super::check::{blame, is_clean};
use super::factors::{self, FactorAccumulator};
use super::gradient::{add_pullback, add_weight, apply_curvature, weigh, weigh_terms};
use super::influence::Scorer;
use super::masked::{FAR_BELOW, Masked};
use super::matrices::{Accumulator, LARGE_SIDE};
use super::modelled::by_linearising;
use super::plan::Plan;
use super::trials::Trials;
use super::unmixed::by_unmixing;
use super::{DualCheck, Partial, Query, Request, RunningMean, Selection, distinct, dual, moments, ray, selection};
use crate::data::{Batch, Rows, SLACK, Scratch, Shape, Source, check_finite, misalignment, room};
use crate::kernel::{Block, Moments, Stream, Tile};
use crate::loss::{Form, Loss, Recession, Smoothing, Terms, Traits};
use crate::model::{At, Model, Tape};
use crate::simd::{dispatch, sum};
use crate::{Result, Watch, parallel, zeros};

/// Values handed to a foreign loss at a time, to make its call overhead small.
const FOREIGN_BATCH: usize = 1 << 15;
/// Buffers of up to this many values are kept between passes, since allocating them would double the time of a small one.
const KEPT_VALUES: usize = 1 << 18;
/// With several outputs a block is a matrix product, which is efficient from about this many rows.
const PRODUCT_ROWS: usize = 96;
/// The moments of a sparse entry cost about this many multiplications, since they miss the cache.
const SCATTERED_MOMENT: usize = 6;

#[derive(Default)]
struct Buffers {
    z: Vec<f64>,
    value: Vec<f64>,
    slope: Vec<f64>,
    curvature: Vec<f64>,
    tape: Tape,
    /// Only while a piece is summed for `Request::FactorHessian`.
    factors: Option<FactorAccumulator>,
}

thread_local!(static KEPT: Cell<Option<Box<(Scratch, Buffers, Tile)>>> = const { Cell::new(None) });

/// The sizes of a query's answer: the side of its matrix, its vector, and its moments.
fn sizes(query: &Query, shape: &Shape) -> (usize, usize, usize) {
    let parameters = query.params.len();
    match query.request {
        Request::Hessian { columns, .. } | Request::HessianRoot(columns) => {
            (columns.len() * query.outputs, parameters, 0)
        }
        Request::Gram(columns) | Request::GramRoot(columns) => (columns.len(), 0, 0),
        Request::Gradient | Request::FactorHessian(_) | Request::Product(_) | Request::Dual(_) => (0, parameters, 0),
        Request::Moments => (0, 0, shape.columns + 2),
        Request::WeightedMoments(_) => (0, 0, parameters / query.outputs),
        Request::Value
        | Request::Risk { .. }
        | Request::Ray
        | Request::OuterProducts(_)
        | Request::Residuals(_)
        | Request::Each(_)
        | Request::Select(_) => (0, 0, 0),
    }
}

fn plan(shape: &Shape, loss: &dyn Loss, query: &Query) -> Plan {
    let (outputs, (side, vector, moments)) = (query.outputs, sizes(query, shape));
    let entries = if query.params.len() > outputs { shape.entries } else { 0 };
    let block_rows = match () {
        () if loss.is_foreign() => shape.block_rows.max(FOREIGN_BATCH.min(64 * FOREIGN_BATCH / (entries + 1))),
        // Matrix products and moments have more to set up for each block.
        () if outputs > 1 => shape.block_rows.max(PRODUCT_ROWS.min(KEPT_VALUES / (entries + 1))),
        () if moments > 0 => shape.block_rows.max((8192 / (entries + 1)).min(128)),
        () => shape.block_rows,
    };
    let of_scattered_moments =
        if moments > 0 { SCATTERED_MOMENT * entries.saturating_sub(shape.dense_columns) } else { 0 };
    let row_cost = (entries + 8) * outputs + of_scattered_moments + side * side.min(entries * outputs + 1) / 8;
    // Each piece has a matrix to clear and merge, which is worth more of them only while threads would be idle.
    let matrix_cost =
        side * side * (shape.rows / query.stride / 1000).clamp(1, 8) * if side > LARGE_SIDE { 4 } else { 1 };
    let (of_row, of_piece) = if let Request::FactorHessian(_) = query.request { factors::costs(shape) } else { (0, 0) };
    let (row_cost, matrix_cost) = (row_cost + of_row, matrix_cost + of_piece);
    let mut plan = Plan::new(shape, query.stride, block_rows, row_cost, vector + 4 * moments + matrix_cost);
    if loss.is_foreign() {
        plan.pieces = 1;
    }
    plan
}

pub fn run(source: &dyn Source, loss: &dyn Loss, query: &Query, watch: &Watch) -> Result<Partial> {
    if let Some(sums) = by_linearising(source, loss, query, watch)? {
        return Ok(sums);
    }
    if let Some(sums) = by_unmixing(source, loss, query, watch)? {
        return Ok(sums);
    }
    let Query { request, params, outputs, shift, form, .. } = *query;
    let scorer = &Scorer { source, loss, params, shift };
    match request {
        Request::OuterProducts(products) => return products.run(scorer, query.groups, watch),
        Request::Residuals(residuals) => return residuals.run(scorer, watch),
        Request::Each(each) => return each.run(source, loss, query, watch),
        Request::Select(Selection::NearKink(near)) => return near.run(scorer, watch),
        Request::Select(Selection::Distinct(most)) => return distinct::run(source, most, watch),
        Request::Select(Selection::Sample(stride)) => {
            let moments = run(source, loss, &Query { request: Request::Moments, ..*query }, watch)?;
            return Ok(Partial { selected: selection::sample(scorer, *stride, outputs, watch)?, ..moments });
        }
        _ => {}
    }
    let (shape, recession) = (query.model.map_or(source.shape(), |model| model.shape(source.shape())), Recession(loss));
    let loss = if form == Form::Recession { &recession } else { loss };
    let (plan, (side, vector, moments)) = (plan(&shape, loss, query), sizes(query, &shape));
    let (model, at) = query.scoring();
    let pass = Pass { loss, traits: loss.traits(), model, at, query };
    let is_kept = plan.block_rows * (shape.columns + outputs) + 512 * side < KEPT_VALUES;

    let sum_piece = |piece: usize| {
        let mut kept = KEPT.take().unwrap_or_default();
        let (scratch, buffers, tile) = &mut *kept;
        let is_triangle = matches!(request, Request::HessianRoot(_) | Request::GramRoot(_));
        let mut accumulator = match request {
            Request::Hessian { columns, basis } => Some(Accumulator::new(columns, basis, outputs, false, tile)),
            Request::HessianRoot(columns) => Some(Accumulator::new(columns, None, outputs, true, tile)),
            Request::Gram(columns) | Request::GramRoot(columns) => {
                Some(Accumulator::new(columns, None, 1, is_triangle, tile))
            }
            _ => None,
        };
        if let Request::FactorHessian(factors) = request {
            buffers.factors = Some(FactorAccumulator::new(&shape, factors)?);
        }
        let mut total = Partial { is_triangle, moments: vec![Moments::default(); moments], ..Partial::default() };
        if vector > 0 {
            // Until the piece ends, the vector has slack, so that the kernels write whole cache lines.
            total.vector = zeros(vector + SLACK)?;
        }
        plan.each_block(piece, source, watch, |rows, next| {
            let batch = source.batch(rows, scratch)?;
            let mut add = |batch: &Batch| pass.add((rows, next), batch, buffers, accumulator.as_mut(), &mut total);
            if form == Form::Recession {
                // Only an offset of −∞ outlasts every move.
                let offset: Vec<f64> =
                    batch.offset.iter().map(|z| if *z <= FAR_BELOW { FAR_BELOW } else { 0.0 }).collect();
                return add(&Batch { offset: &offset, ..batch });
            }
            match Trials::of(&batch, pass.traits.targets, matches!(request, Request::Risk { counts: true })) {
                Some(trials) => trials.batches(&batch).iter().try_for_each(add),
                None => add(&batch),
            }
        })?;
        if vector > 0 {
            total.vector.drain(..misalignment(&total.vector));
            total.vector.truncate(vector);
        }
        if total.overflow.is_none() && !sum(&total.vector).is_finite() {
            plan.each_block(piece, source, watch, |rows, _| check_finite(&source.batch(rows, scratch)?.x, rows))?;
        }
        total.matrix = accumulator.map(Accumulator::finish);
        total.factor_hessian = buffers.factors.take().map(FactorAccumulator::finish);
        KEPT.set(is_kept.then_some(kept));
        Ok((piece, total))
    };
    let (mut total, report) = (Partial::default(), watch.reporter());
    parallel::ordered(plan.pieces, watch, sum_piece, |(piece, sums)| {
        total.merge(sums);
        report((piece + 1) as f64 / plan.pieces as f64);
    })?;
    total.signs.check()?;
    Ok(total)
}

struct Pass<'a> {
    loss: &'a dyn Loss,
    traits: Traits,
    model: &'a dyn Model,
    at: At<'a>,
    query: &'a Query<'a>,
}

impl Pass<'_> {
    /// Adds a block. One that fails the checks is read again without the values that cannot matter.
    fn add(
        &self,
        (rows, next): (&Rows, &[usize]),
        batch: &Batch,
        buffers: &mut Buffers,
        mut accumulator: Option<&mut Accumulator>,
        sums: &mut Partial,
    ) -> Result<()> {
        if self.add_if_clean((rows, next), batch, buffers, accumulator.as_deref_mut(), sums)? {
            return Ok(());
        }
        let masked = Masked::of(self.loss, batch, self.query.outputs)?;
        let batch = &masked.batch(batch);
        sums.saturated.0 += masked.saturated.len();
        sums.saturated.1 += masked.saturated.iter().map(|i| batch.weight.get(*i).unwrap_or(&1.0)).sum::<f64>();
        if !self.add_if_clean((rows, next), batch, buffers, accumulator, sums)? {
            let z = room(&mut buffers.z, rows.count() * self.query.outputs);
            self.model.scores(batch, self.at, Stream::ScoresOnly, &mut buffers.tape, z)?;
            sums.overflow = sums.overflow.or(Some(blame(&self.traits, rows, batch, z)?));
            // The objective is infinite here, and a line search may still read the other sums.
            let infinite = room(&mut buffers.value, rows.count());
            infinite.fill(f64::INFINITY);
            sums.loss.merge(&dispatch!(|simd| RunningMean::of(simd, infinite, batch.weight, None)));
        }
        Ok(())
    }

    /// Adds nothing and returns false if a target or a score is outside its domain.
    fn add_if_clean(
        &self,
        (rows, next): (&Rows, &[usize]),
        batch: &Batch,
        buffers: &mut Buffers,
        accumulator: Option<&mut Accumulator>,
        sums: &mut Partial,
    ) -> Result<bool> {
        let Query { request, params, outputs, shift, .. } = *self.query;
        match request {
            Request::Gram(_) | Request::GramRoot(_) => {
                let weights = add_weight(batch, &mut buffers.value, sums);
                accumulator.into_iter().for_each(|matrix| matrix.add(&self.columns_of(batch), shift, weights, &[]));
            }
            Request::Moments | Request::Ray => {
                // The offset's moments place the first guess, so an ordinary offset stands in for one of −∞.
                // Whether the loss allows it there is left to the passes that evaluate the loss.
                let ordinary = batch.offset.iter().copied().find(|offset| offset.abs() < -FAR_BELOW).unwrap_or(0.0);
                let offset: Vec<f64> =
                    batch.offset.iter().map(|z| if *z <= FAR_BELOW { ordinary } else { *z }).collect();
                let zeros = vec![0.0; rows.count() * outputs];
                if !is_clean(
                    &self.traits,
                    rows,
                    batch,
                    if offset.is_empty() { &zeros } else { &offset },
                    &mut sums.signs,
                ) {
                    return Ok(false);
                }
                match request {
                    Request::Ray => sums.ray.merge(ray::judge(self.loss, batch, params, shift, outputs)?),
                    _ => moments::add_plain(&Batch { offset: &offset, ..*batch }, self.traits.targets, sums),
                }
            }
            _ => return self.add_evaluated((rows, next), batch, buffers, accumulator, sums),
        }
        Ok(true)
    }

    /// The block of X, or none of it for the intercept alone.
    fn columns_of<'b>(&self, batch: &Batch<'b>) -> Block<'b> {
        if self.query.params.len() > self.query.outputs { batch.x } else { Block::empty(batch.x.rows()) }
    }

    fn evaluate(&self, y: &[f64], z: &[f64], out: Terms) -> Result<()> {
        match self.query.form {
            Form::Smoothed(smoothing) => self.loss.evaluate(y, z, smoothing, out),
            Form::Unclipped => self.loss.evaluate_unclipped(y, z, out),
            Form::Recession => self.loss.evaluate(y, z, Smoothing::default(), out),
        }
    }

    /// As `add_if_clean`, for the queries that need the loss at the scores.
    fn add_evaluated(
        &self,
        (rows, next): (&Rows, &[usize]),
        batch: &Batch,
        buffers: &mut Buffers,
        accumulator: Option<&mut Accumulator>,
        sums: &mut Partial,
    ) -> Result<bool> {
        let Query { request, params, outputs, shift, .. } = *self.query;
        let (count, len, tape) = (rows.count(), rows.count() * outputs, &mut buffers.tape);
        let with_slope = !matches!(request, Request::Value | Request::Risk { .. });
        let stream = match rows {
            Rows::Picked(_) => Stream::Before(next),
            Rows::Range(_) if with_slope => Stream::ThenTransposed,
            Rows::Range(_) => Stream::ScoresOnly,
        };
        let z = if params == [0.0] && !batch.offset.is_empty() {
            batch.offset
        } else {
            let z = room(&mut buffers.z, len);
            self.model.scores(batch, self.at, stream, tape, z)?;
            z
        };
        // A foreign loss must not see bad values. A built-in one goes first, since it prefetches.
        if self.loss.is_foreign() && !is_clean(&self.traits, rows, batch, z, &mut sums.signs) {
            return Ok(false);
        }
        let terms = if with_slope { len } else { 0 };
        let value = room(&mut buffers.value, count);
        let (slope, curvature) = (room(&mut buffers.slope, terms), room(&mut buffers.curvature, terms));
        self.evaluate(batch.y, z, Terms { value, slope, curvature })?;
        if !is_clean(&self.traits, rows, batch, z, &mut sums.signs) {
            return Ok(false);
        }
        let is_gradient = with_slope && !matches!(request, Request::WeightedMoments(_) | Request::Dual(_));
        let slope_total = dispatch!(|simd| {
            let spread = if let Request::Risk { counts } = request { Some(counts) } else { None };
            sums.loss.merge(&RunningMean::of(simd, value, batch.weight, spread));
            if is_gradient { weigh_terms(simd, batch.weight, (count, outputs), slope, curvature, sums) } else { 0.0 }
        });
        match request {
            Request::Value | Request::Risk { .. } => {}
            Request::WeightedMoments(weighting) => {
                moments::add_weighted(batch, params.len() / outputs - 1, weighting, [slope, curvature], sums);
            }
            Request::Dual(check) => {
                let changes = self.check_dual(check, batch, [slope, curvature], tape, sums)?;
                add_pullback((self.query, batch), (&changes, None), (stream, tape), sums)?;
            }
            Request::Product(direction) => {
                self.model.pushforward(batch, self.at, direction, tape, slope)?;
                apply_curvature(curvature, batch.weight, count, slope);
                add_pullback((self.query, batch), (slope, None), (stream, tape), sums)?;
            }
            _ => {
                add_pullback((self.query, batch), (slope, (outputs == 1).then_some(slope_total)), (stream, tape), sums)?
            }
        }
        buffers.factors.iter_mut().for_each(|factors| factors.add(&batch.x, shift, curvature));
        match accumulator {
            Some(matrix) if outputs == 1 => matrix.add(&self.columns_of(batch), shift, curvature, &[]),
            Some(matrix) => {
                value.fill(1.0);
                weigh(value, batch.weight);
                matrix.add(&self.columns_of(batch), shift, value, curvature);
            }
            None => {}
        }
        Ok(true)
    }

    /// Adds the block's dual sums, and returns the weighted changes of its slopes.
    fn check_dual(
        &self,
        check: DualCheck,
        batch: &Batch,
        [slope, curvature]: [&[f64]; 2],
        tape: &mut Tape,
        sums: &mut Partial,
    ) -> Result<Vec<f64>> {
        let (mut moves, mut measured) = (vec![0.0; slope.len()], Vec::new());
        if let Some(params) = check.measured_at {
            let (value, slope) = (&mut vec![0.0; batch.y.len()], &mut vec![0.0; slope.len()]);
            measured.resize(slope.len(), 0.0);
            self.model.scores(batch, At { params, ..self.at }, Stream::Before(&[]), tape, &mut moves)?;
            self.evaluate(batch.y, &moves, Terms { value, slope, curvature: &mut measured })?;
        }
        self.model.pushforward(batch, self.at, check.step, tape, &mut moves)?;
        let measured = if measured.is_empty() { curvature } else { &measured };
        sums.dual.merge(dual::check(self.loss, batch, [slope, curvature, measured], &mut moves)?);
        weigh(&mut moves, batch.weight);
        Ok(moves)
    }
}
