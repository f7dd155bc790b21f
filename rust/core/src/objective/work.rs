//! What passes and matrices cost. The unit of work is one entry of X in a gradient.

use crate::data::Shape;

/// A Gram matrix takes in about this many of its entries, half of them by symmetry, in one unit of work.
pub const MATRIX_SPEED: f64 = 24.0;
/// The loss of a row costs about as much as this many entries.
pub const LOSS_COST: usize = 8;
/// Clearing, scaling and solving with an entry of a matrix take about this much work.
pub const ENTRY_WORK: f64 = 12.0;
/// A triangular factor of the rows costs about this many Gram matrices.
pub const QR_COST: f64 = 4.0;
/// Each output after the first adds this share to the cost of an entry, which has been read already.
const FURTHER_OUTPUT: f64 = 0.2;
/// A scattered product of sparse entries costs as much as the square of this many dense ones.
const SCATTERING: usize = 4;
/// The sufficient statistics of all folds may hold this many values, or as many as the rows do.
const SMALL_MEMORY: f64 = 3e7;

/// The work of a gradient, on rows with so many stored entries.
pub fn pass_work(rows: usize, entries: usize, outputs: usize) -> f64 {
    rows as f64 * (entries as f64 * (1.0 + FURTHER_OUTPUT * (outputs - 1) as f64) + (LOSS_COST * outputs) as f64)
}

/// The work of summing the outer products of the rows over `size` parameters. With several outputs they are dense.
pub fn hessian_work(rows: usize, entries: usize, size: usize, outputs: usize) -> f64 {
    let width = if outputs > 1 { size } else { size.min(SCATTERING * (entries + 1)) };
    rows as f64 * (width as f64).powi(2) / MATRIX_SPEED
}

/// The work of XᵀX.
pub fn gram_work(shape: &Shape) -> f64 {
    hessian_work(shape.rows, shape.entries, shape.columns, 1)
}

/// Whether the sufficient statistics of `folds` sets of these rows fit in memory, and take no more than this work.
pub fn statistics_cost_less(shape: &Shape, folds: usize, work: f64) -> bool {
    let (matrix, stored) = (((shape.columns + 1) as f64).powi(2), shape.rows as f64 * (shape.entries + 1) as f64);
    let values = folds as f64 * matrix;
    // Each training set adds up the matrices of the other folds.
    let union_work = folds as f64 * values;
    shape.columns > 0
        && matrix <= stored
        && values <= stored.max(SMALL_MEMORY)
        && gram_work(shape) + union_work <= work
        && crate::afford(4 * values as usize).is_ok()
}
