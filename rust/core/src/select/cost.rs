//! Whether a matrix that serves many fits of least squares costs less than their passes. Work is as in `Meter`.

use crate::data::Shape;
use crate::objective::{MATRIX_SPEED, gram_work, pass_work, statistics_cost_less};

/// Without a matrix, a fit takes about this many passes from a cold start, and the second from its neighbour on a path.
const PASSES: (f64, f64) = (40.0, 10.0);
/// Reducing a matrix to a band costs about this many times the cube of its side, in the units of a Gram matrix.
const REDUCTION: f64 = 2.0;

/// The work of `paths` paths of `lams` fits each, by passes alone.
fn passes_work(shape: &Shape, paths: usize, lams: usize) -> f64 {
    let passes = paths as f64 * (PASSES.0 + PASSES.1 * lams.saturating_sub(1) as f64);
    passes * pass_work(shape.rows, shape.entries, 1)
}

/// Whether to measure the sufficient statistics of `folds` sets of these rows, for as many paths of `lams` fits.
pub fn statistics_pay(shape: &Shape, folds: usize, lams: usize) -> bool {
    statistics_cost_less(shape, folds, passes_work(shape, folds, lams))
}

/// Whether to reduce XXᵀ if `is_wide`, or else XᵀX, for `paths` paths of `lams` fits under a ridge.
pub(super) fn reduction_pays(shape: &Shape, is_wide: bool, paths: usize, lams: usize) -> bool {
    let (rows, columns) = (shape.rows as f64, shape.columns as f64 + 1.0);
    let (side, product, copied) = if is_wide {
        (rows, rows * rows * columns / MATRIX_SPEED, rows * columns)
    } else {
        (columns, gram_work(shape), 0.0)
    };
    product + REDUCTION * side.powi(3) / MATRIX_SPEED <= passes_work(shape, paths, lams)
        && crate::afford((6.0 * side * side + copied) as usize).is_ok()
}
