//! The triangular factor of rows that arrive a block at a time.
//!
//! faer's QR treats a column as dependent once its residual is below 16·rows·ε, which would decide the rank for us.

use faer::linalg::matmul::matmul;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Mat, Par};

use crate::simd::{axpy, dot};

/// Columns whose reflections are applied to the rest in one matrix product.
const PANEL: usize = 24;

/// Replaces the upper triangular `r` by the R of the QR factorisation of `r` stacked on `rows`.
pub fn add_to_triangle(r: &mut Mat<f64>, mut rows: Mat<f64>) {
    let size = r.ncols();
    for first in (0..size).step_by(PANEL) {
        let end = size.min(first + PANEL);
        // Reflection k is I − v·vᵀ/half, where v is 1 in row k of `r`, and column k of `rows` below.
        let halves: Vec<f64> = (first..end).map(|k| reflect(r, &mut rows, k, end)).collect();
        let (done, mut rest) = rows.as_mut().split_at_col_mut(end);
        let (vectors, mut top) = (done.rb().get(.., first..), r.get_mut(first..end, end..));
        let mut overlaps = vectors.transpose() * vectors;
        halves.into_iter().enumerate().for_each(|(k, half)| overlaps[(k, k)] = half);
        let mut amounts = vectors.transpose() * rest.rb() + top.rb();
        overlaps.solve_lower_triangular_in_place(&mut amounts);
        top -= &amounts;
        matmul(rest.rb_mut(), Accum::Add, vectors, &amounts, -1.0, Par::Seq);
    }
}

/// Moves column `k` of `rows` into `r`, and reflects the columns up to `end` alike. Returns vᵀv/2.
fn reflect(r: &mut Mat<f64>, rows: &mut Mat<f64>, k: usize, end: usize) -> f64 {
    let norm = r[(k, k)].hypot(rows.col(k).norm_l2()).copysign(r[(k, k)]);
    let head = r[(k, k)] + norm;
    let scale = if head.abs() > f64::MIN_POSITIVE { 1.0 / head } else { 0.0 };
    let vector: Vec<f64> = rows.col_as_slice(k).iter().map(|value| scale * value).collect();
    let half = 0.5 * (1.0 + dot(&vector, &vector));
    rows.col_as_slice_mut(k).copy_from_slice(&vector);
    r[(k, k)] = -norm;
    for j in k + 1..end {
        let amount = (r[(k, j)] + dot(&vector, rows.col_as_slice(j))) / half;
        r[(k, j)] -= amount;
        axpy(-amount, &vector, rows.col_as_slice_mut(j));
    }
    half
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_products_and_a_residual_of_1e_14() {
        let mut rows = Mat::from_fn(600, 60, |i, j| ((i * i + 7 * i * j + j * j * j) % 1009) as f64 - 504.0);
        for i in 0..600 {
            // Column 59 differs from column 3 only in a row that no other column has.
            rows[(i, 59)] = rows[(i, 3)];
            rows[(i, 30)] = 0.0;
        }
        rows.row_mut(0).fill(0.0);
        rows[(0, 59)] = 1e-14 * rows.col(3).norm_l2();
        let mut r = Mat::zeros(60, 60);
        add_to_triangle(&mut r, rows.get(..250, ..).to_owned());
        add_to_triangle(&mut r, rows.get(250.., ..).to_owned());
        let gram = rows.transpose() * &rows;
        assert!((r.transpose() * &r - &gram).norm_max() < 1e-14 * gram.norm_max());
        assert!((r[(59, 59)].abs() / rows[(0, 59)] - 1.0).abs() < 0.05);
    }
}
