//! The one pass: for each block the scores, then the loss, then the transposed product, while it is in cache.

use std::cell::Cell;

use super::check::{blame, is_clean};
use super::curvature::Accumulator;
use super::influence::Scorer;
use super::masked::{FAR_BELOW, Masked};
use super::plan::Plan;
use super::trials::Trials;
use super::{Request, Sums, Tally, Want, fill_scores};
use crate::data::{Batch, Rows, SLACK, Scratch, Source, check_finite, misalignment, room};
use crate::kernel::{Block, Dense, Moments, Stream, Tile, add_moments};
use crate::loss::{Domain, Kind, Loss, Terms, Traits};
use crate::simd::{Simd, V, dispatch, fold, inlined, sum};
use crate::{Result, Watch, parallel, zeros};

/// Values handed to a foreign loss at a time, to make its call overhead small.
const FOREIGN_BATCH: usize = 1 << 15;

#[derive(Default)]
struct Buffers {
    z: Vec<f64>,
    value: Vec<f64>,
    slope: Vec<f64>,
    curvature: Vec<f64>,
    tile: Tile,
}

// Kept between passes, since allocating them would double the time of a small one.
thread_local!(static KEPT: Cell<Option<Box<(Scratch, Buffers, Tile)>>> = const { Cell::new(None) });

pub fn run(source: &dyn Source, loss: &dyn Loss, request: &Request, watch: &Watch) -> Result<Sums> {
    let (shape, outputs) = (source.shape(), request.outputs);
    let entries = if request.params.len() > outputs { shape.entries } else { 0 };
    let (size, sums) = match request.want {
        Want::Hessian { columns, .. } => (columns.len() * outputs, request.params.len()),
        Want::Gram(columns) | Want::Triangle(columns) => (columns.len(), 0),
        Want::Gradient | Want::Product(_) => (0, request.params.len()),
        Want::Survey => (0, 4 * shape.columns),
        Want::Value | Want::Risk { .. } | Want::Reach => (0, 0),
        Want::OuterProducts(products) => {
            return products.run(&Scorer { source, loss, params: request.params, shift: request.shift }, watch);
        }
    };
    let block_rows = match () {
        () if loss.is_foreign() => shape.block_rows.max(FOREIGN_BATCH.min(64 * FOREIGN_BATCH / (entries + 1))),
        () if outputs > 1 || matches!(request.want, Want::Survey) => {
            shape.block_rows.max((8192 / (entries + 1)).min(128))
        }
        () => shape.block_rows,
    };
    let row_cost = (entries + 8) * outputs + size * size.min(entries * outputs + 1) / 8;
    // Each piece has a matrix to clear and merge, which is worth more of them only while threads would be idle.
    let matrix_cost = size * size * (shape.rows / request.stride / 1000).clamp(1, 8);
    let mut plan = Plan::new(&shape, request.stride, block_rows, row_cost, sums + matrix_cost);
    if loss.is_foreign() {
        plan.pieces = 1;
    }
    let pass = Pass { loss, traits: loss.traits(), request };
    let small = plan.block_rows * (shape.columns + outputs) + 512 * size < 1 << 18;
    let sum_piece = |piece: usize| {
        let mut kept = KEPT.take().unwrap_or_default();
        let (scratch, buffers, tile) = &mut *kept;
        let mut accumulator = match request.want {
            Want::Hessian { columns, basis } => Some(Accumulator::new(columns, basis, outputs, false, tile)),
            Want::Gram(columns) => Some(Accumulator::new(columns, None, 1, false, tile)),
            Want::Triangle(columns) => Some(Accumulator::new(columns, None, 1, true, tile)),
            _ => None,
        };
        // Until the piece ends, the vector has slack, so that the kernels write whole cache lines.
        let mut total = Sums { is_triangle: matches!(request.want, Want::Triangle(_)), ..Sums::default() };
        match request.want {
            Want::Survey => total.moments = vec![Moments::default(); shape.columns + 2],
            _ if sums > 0 => total.vector = zeros(sums + SLACK)?,
            _ => {}
        }
        plan.each_block(piece, source, watch, |rows, next| {
            let batch = source.batch(rows, scratch)?;
            let mut add = |batch: &Batch| pass.add((rows, next), batch, buffers, accumulator.as_mut(), &mut total);
            match Trials::of(&batch, pass.traits.targets, matches!(request.want, Want::Risk { counts: true })) {
                Some(trials) => trials.batches(&batch).iter().try_for_each(add),
                None => add(&batch),
            }
        })?;
        if !total.vector.is_empty() {
            total.vector.drain(..misalignment(&total.vector));
            total.vector.truncate(sums);
        }
        if total.overflow.is_none() && !sum(&total.vector).is_finite() {
            plan.each_block(piece, source, watch, |rows, _| check_finite(&source.batch(rows, scratch)?.x, rows))?;
        }
        total.matrix = accumulator.map(Accumulator::finish);
        KEPT.set(small.then_some(kept));
        Ok((piece, total))
    };
    let (mut total, report) = (Sums::default(), watch.reporter());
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
    request: &'a Request<'a>,
}

/// Multiplies each run of `terms` by the weights. A row of no weight gives zero, even if its term is infinite.
#[inline(always)]
fn weigh(terms: &mut [f64], weights: &[f64]) {
    if weights.is_empty() {
        return;
    }
    for run in terms.chunks_exact_mut(weights.len()) {
        run.iter_mut().zip(weights).for_each(|(term, weight)| *term = if *weight > 0.0 { *term * weight } else { 0.0 });
    }
}

impl Pass<'_> {
    fn add(
        &self,
        (rows, next): (&Rows, &[usize]),
        batch: &Batch,
        buffers: &mut Buffers,
        mut accumulator: Option<&mut Accumulator>,
        sums: &mut Sums,
    ) -> Result<()> {
        if self.add_if_clean((rows, next), batch, buffers, accumulator.as_deref_mut(), sums)? {
            return Ok(());
        }
        let Request { params, outputs, shift, .. } = *self.request;
        let masked = Masked::of(self.loss, batch, outputs)?;
        let batch = &masked.batch(batch);
        sums.saturated.0 += masked.saturated.len();
        sums.saturated.1 += masked.saturated.iter().map(|i| batch.weight.get(*i).unwrap_or(&1.0)).sum::<f64>();
        if !self.add_if_clean((rows, next), batch, buffers, accumulator, sums)? {
            let z = room(&mut buffers.z, rows.count() * outputs);
            fill_scores(batch, params, shift, Stream::ScoresOnly, &mut buffers.tile, z);
            sums.overflow = sums.overflow.or(Some(blame(&self.traits, rows, batch, z)?));
            // The objective is infinite here, and a line search may still read the other sums.
            let infinite = room(&mut buffers.value, rows.count());
            infinite.fill(f64::INFINITY);
            sums.loss.merge(&dispatch!(|simd| Tally::of(simd, infinite, batch.weight, None)));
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
        sums: &mut Sums,
    ) -> Result<bool> {
        let Request { want, params, outputs, shift, smoothing, .. } = *self.request;
        let (count, len) = (rows.count(), rows.count() * outputs);
        let x = if params.len() > outputs { batch.x } else { Block::empty(count) };
        let with_slope = match want {
            Want::Value | Want::Risk { .. } | Want::OuterProducts(_) => false,
            Want::Gradient | Want::Hessian { .. } | Want::Product(_) => true,
            Want::Reach => return self.add_reach(rows, batch, buffers, sums),
            Want::Survey => return Ok(self.add_survey(rows, batch, buffers, sums)),
            Want::Gram(_) | Want::Triangle(_) => {
                let ones = room(&mut buffers.value, count);
                ones.fill(1.0);
                sums.loss.merge(&dispatch!(|simd| Tally::of(simd, ones, batch.weight, None)));
                weigh(ones, batch.weight);
                accumulator.into_iter().for_each(|matrix| matrix.add(&x, shift, ones, &[]));
                return Ok(true);
            }
        };
        let stream = match rows {
            Rows::Picked(_) => Stream::Before(next),
            Rows::Range(_) if with_slope => Stream::ThenTransposed,
            Rows::Range(_) => Stream::ScoresOnly,
        };
        let z = if params == [0.0] && !batch.offset.is_empty() {
            batch.offset
        } else {
            let z = room(&mut buffers.z, len);
            fill_scores(batch, params, shift, stream, &mut buffers.tile, z);
            z
        };
        // A foreign loss must not see bad values. A built-in one goes first, since it prefetches.
        if self.loss.is_foreign() && !is_clean(&self.traits, rows, batch, z, &mut sums.signs) {
            return Ok(false);
        }
        let terms = if with_slope { len } else { 0 };
        let value = room(&mut buffers.value, count);
        let (slope, curvature) = (room(&mut buffers.slope, terms), room(&mut buffers.curvature, terms));
        self.loss.evaluate(batch.y, z, smoothing, Terms { value, slope, curvature })?;
        if !is_clean(&self.traits, rows, batch, z, &mut sums.signs) {
            return Ok(false);
        }
        let slope_total = dispatch!(|simd| {
            let spread = if let Want::Risk { counts } = want { Some(counts) } else { None };
            sums.loss.merge(&Tally::of(simd, value, batch.weight, spread));
            if with_slope { weigh_terms(simd, batch.weight, (count, outputs), slope, curvature, sums) } else { 0.0 }
        });
        if let Want::Product(direction) = want {
            let batch = Batch { offset: &[], ..*batch };
            fill_scores(&batch, direction, shift, Stream::Before(&[]), &mut buffers.tile, slope);
            apply_curvature(curvature, batch.weight, count, slope);
        }
        if with_slope {
            let (coef, intercepts) = room(&mut sums.vector, params.len()).split_at_mut(params.len() - outputs);
            if outputs == 1 && !matches!(want, Want::Product(_)) {
                intercepts[0] += slope_total;
            } else {
                intercepts.iter_mut().enumerate().for_each(|(k, total)| *total += sum(&slope[k * count..][..count]));
            }
            if !coef.is_empty() {
                batch.x.add_transposed(shift, slope, coef, stream, &buffers.tile);
            }
        }
        if let Some(matrix) = accumulator {
            if outputs == 1 {
                matrix.add(&x, shift, curvature, &[]);
            } else {
                value.fill(1.0);
                weigh(value, batch.weight);
                matrix.add(&x, shift, value, curvature);
            }
        }
        Ok(true)
    }

    fn add_reach(&self, rows: &Rows, batch: &Batch, buffers: &mut Buffers, sums: &mut Sums) -> Result<bool> {
        let Request { params, outputs, shift, smoothing, .. } = *self.request;
        let count = batch.y.len();
        if self.loss.is_foreign() && !self.has_clean_inputs(rows, batch, &mut buffers.z, sums) {
            return Ok(false);
        }
        // No move lifts a score from −∞.
        let can_move = |at: &usize| batch.offset.get(*at).is_none_or(|offset| *offset > FAR_BELOW);
        let moves = room(&mut buffers.z, count * outputs);
        fill_scores(&Batch { offset: &[], ..*batch }, params, shift, Stream::ScoresOnly, &mut buffers.tile, moves);
        let (far, slope) = (room(&mut buffers.value, count), room(&mut buffers.slope, count));
        if outputs == 1 && matches!(self.traits.kind, Kind::Smooth { .. } | Kind::Opaque) {
            far.iter_mut().zip(&*moves).for_each(|(far, step)| *far = 300f64.copysign(*step));
            self.loss.evaluate(batch.y, far, smoothing, Terms { value: &mut [], slope, curvature: &mut [] })?;
        }
        for i in (0..count).filter(|i| batch.weight.get(*i).is_none_or(|weight| *weight > 0.0)) {
            let (reach, adverse) = if outputs == 1 {
                let size = if can_move(&i) { moves[i].abs() } else { 0.0 };
                (size, size * f64::from(slope[i] * moves[i] > 0.0))
            } else {
                // A move that all classes share changes nothing.
                let own = moves[batch.y[i] as usize * count + i];
                let ends = |(low, high): (f64, f64), at: usize| (low.min(moves[at]), high.max(moves[at]));
                let (low, high) = (i..moves.len()).step_by(count).filter(can_move).fold((own, own), ends);
                (0.5 * (high - low), high - own)
            };
            (sums.reach, sums.adverse) = (sums.reach.max(reach), sums.adverse.max(adverse));
        }
        Ok(true)
    }

    /// Checks y and the offset, without the scores. Leaves zeros in `buffer`.
    fn has_clean_inputs(&self, rows: &Rows, batch: &Batch, buffer: &mut Vec<f64>, sums: &mut Sums) -> bool {
        let zero = room(buffer, rows.count() * self.request.outputs);
        zero.fill(0.0);
        let z = if batch.offset.is_empty() { &*zero } else { batch.offset };
        is_clean(&self.traits, rows, batch, z, &mut sums.signs)
    }

    fn add_survey(&self, rows: &Rows, batch: &Batch, buffers: &mut Buffers, sums: &mut Sums) -> bool {
        let (count, columns) = (rows.count(), batch.x.columns());
        // The offset's moments place the first guess, so an ordinary offset stands in for one of −∞.
        // Whether the loss allows it there is left to the passes that evaluate the loss.
        let ordinary = batch.offset.iter().copied().find(|offset| offset.abs() < -FAR_BELOW).unwrap_or(0.0);
        let offset = room(&mut buffers.value, batch.offset.len());
        for (offset, given) in offset.iter_mut().zip(batch.offset) {
            *offset = if *given <= FAR_BELOW { ordinary } else { *given };
        }
        if !self.has_clean_inputs(rows, &Batch { offset, ..*batch }, &mut buffers.z, sums) {
            return false;
        }
        let zero = &*room(&mut buffers.z, count);
        let [y, offset] = [batch.y, offset].map(|values| if values.is_empty() { zero } else { values });
        add_moments(&batch.x, batch.weight, &mut sums.moments[..columns]);
        for (values, moments) in [y, offset].into_iter().zip(sums.moments[columns..].chunks_mut(1)) {
            add_moments(&Dense::by_columns(values, count, 1).into(), batch.weight, moments);
        }
        if self.traits.targets == Domain::Proportion {
            for (i, y) in batch.y.iter().enumerate().filter(|(_, y)| 0.0 < **y && **y < 1.0) {
                sums.floor -= batch.weight.get(i).unwrap_or(&1.0) * (y * y.ln() + (1.0 - y) * (-y).ln_1p());
            }
        }
        true
    }
}

/// Adds up the slope's square and the curvature, and multiplies both by the weights. Class probabilities stay as they are.
/// Returns the total of the weighted slopes.
#[inline(always)]
fn weigh_terms<S: Simd>(
    simd: S,
    weights: &[f64],
    (count, outputs): (usize, usize),
    slope: &mut [f64],
    curvature: &mut [f64],
    sums: &mut Sums,
) -> f64 {
    let mut slope_total = 0.0;
    for k in 0..outputs {
        let (slope, curvature) = (&slope[k * count..][..count], &curvature[k * count..][..count]);
        let terms =
            inlined!(|slope: V<S>, h: V<S>| [slope, slope * slope, if outputs > 1 { h * (1.0 - h) } else { h }]);
        let [slopes, squares, total] = if weights.is_empty() {
            fold(simd, [slope, curvature], inlined!(|[slope, h]| terms(slope, h)))
        } else {
            fold(
                simd,
                [slope, curvature, weights],
                inlined!(|[slope, h, w]| {
                    let [slope, square, h] = terms(slope, h);
                    [w.gt(0.0).select(w * slope, 0.0), w.gt(0.0).select(w * square, 0.0), w.gt(0.0).select(w * h, 0.0)]
                }),
            )
        };
        slope_total += slopes;
        sums.slope_squares += squares;
        sums.curvature += total / outputs as f64;
    }
    weigh(slope, weights);
    if outputs == 1 {
        weigh(curvature, weights);
    }
    slope_total
}

/// Multiplies the moves of the scores by each row's weighted curvature.
fn apply_curvature(curvature: &[f64], weights: &[f64], count: usize, moves: &mut [f64]) {
    dispatch!(|_| {
        if moves.len() > count {
            let mut mean = vec![0.0; count];
            for (moves, p) in moves.chunks_exact(count).zip(curvature.chunks_exact(count)) {
                mean.iter_mut().zip(moves).zip(p).for_each(|((mean, step), p)| *mean += p * step);
            }
            moves
                .chunks_exact_mut(count)
                .for_each(|run| run.iter_mut().zip(&mean).for_each(|(step, mean)| *step -= mean));
            weigh(moves, weights);
        }
        moves.iter_mut().zip(curvature).for_each(|(step, curvature)| *step *= curvature);
    });
}
