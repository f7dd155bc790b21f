//! The loss of a block, its gradient, and products with its Hessian.

use super::{Partial, Query, RunningMean};
use crate::Result;
use crate::data::{Batch, room};
use crate::kernel::Stream;
use crate::model::Tape;
use crate::simd::{Simd, V, dispatch, fold, inlined, sum};

/// Multiplies each run of `terms` by the weights. A row of no weight gives zero, even if its term is infinite.
#[inline(always)]
pub fn weigh(terms: &mut [f64], weights: &[f64]) {
    if weights.is_empty() {
        return;
    }
    for run in terms.chunks_exact_mut(weights.len()) {
        run.iter_mut().zip(weights).for_each(|(term, weight)| *term = if *weight > 0.0 { *term * weight } else { 0.0 });
    }
}

/// Adds the weight of the rows, for a query that has no loss to add. Returns each row's weight.
pub fn add_weight<'a>(batch: &Batch, buffer: &'a mut Vec<f64>, sums: &mut Partial) -> &'a [f64] {
    let weights = room(buffer, batch.x.rows());
    weights.fill(1.0);
    sums.loss.merge(&dispatch!(|simd| RunningMean::of(simd, weights, batch.weight, None)));
    weigh(weights, batch.weight);
    weights
}

/// Adds the gradient that these slopes of the scores give to the vector. `total` is their sum, if that is known.
#[inline]
pub fn add_pullback(
    (query, batch): (&Query, &Batch),
    (slopes, total): (&[f64], Option<f64>),
    (stream, tape): (Stream, &mut Tape),
    sums: &mut Partial,
) -> Result<()> {
    let ((model, at), rows, size) = (query.scoring(), batch.x.rows(), query.params.len());
    let (coefficients, intercepts) = room(&mut sums.vector, size).split_at_mut(size - query.outputs);
    for (k, intercept) in intercepts.iter_mut().enumerate() {
        *intercept += total.unwrap_or_else(|| sum(&slopes[k * rows..][..rows]));
    }
    model.pullback(batch, at, slopes, coefficients, stream, tape)
}

/// Adds up the slope's square and the curvature, and multiplies both by the weights. Class probabilities stay as they are.
/// Returns the total of the weighted slopes.
#[inline(always)]
pub fn weigh_terms<S: Simd>(
    simd: S,
    weights: &[f64],
    (count, outputs): (usize, usize),
    slope: &mut [f64],
    curvature: &mut [f64],
    sums: &mut Partial,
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
pub fn apply_curvature(curvature: &[f64], weights: &[f64], count: usize, moves: &mut [f64]) {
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
