//! Products that skip the zeros of a triangular factor, and its inverse.

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatMut, MatRef, Par};

use crate::linalg::{Cholesky, cut_columns, symmetric};
use crate::{Result, Watch, parallel};

/// The columns that one thread computes at a time. They are fixed, so any number of threads gives the same bits.
const PANEL: usize = 128;

/// The rows from the first to the last that is not zero. Of a triangular matrix they are half, on average.
fn occupied_rows(panel: MatRef<f64>) -> Range<usize> {
    let is_occupied = |i: &usize| panel.row(*i).iter().any(|value| *value != 0.0);
    let first = (0..panel.nrows()).find(is_occupied).unwrap_or(0);
    first..(first..panel.nrows()).rfind(is_occupied).map_or(first, |last| last + 1)
}

/// A matrix whose panels are filled in parallel, from zero. `fill` also takes the index of a panel's first column.
fn filled(shape: (usize, usize), watch: &Watch, fill: impl Fn(usize, MatMut<f64>) + Sync) -> Result<Mat<f64>> {
    let mut out = Mat::zeros(shape.0, shape.1);
    parallel::each(cut_columns(out.as_mut(), PANEL), watch, |(left, panel)| {
        fill(left, panel);
        watch.check()
    })?;
    Ok(out)
}

fn by_panels(a: MatRef<f64>, b: MatRef<f64>, is_lower: bool, watch: &Watch) -> Result<Mat<f64>> {
    filled((a.nrows(), b.ncols()), watch, |left, out| {
        let (top, panel) = (if is_lower { left } else { 0 }, b.subcols(left, out.ncols()));
        let inner = occupied_rows(panel);
        matmul(out.get_mut(top.., ..), Accum::Add, a.get(top.., inner.clone()), panel.get(inner, ..), 1.0, Par::Seq);
    })
}

/// a·b
pub fn product(a: MatRef<f64>, b: MatRef<f64>, watch: &Watch) -> Result<Mat<f64>> {
    by_panels(a, b, false, watch)
}

/// aᵀ·a
pub fn gram(a: MatRef<f64>, watch: &Watch) -> Result<Mat<f64>> {
    Ok(symmetric(by_panels(a.transpose(), a, true, watch)?, 1.0))
}

/// bᵀ·middle·b, for a symmetric `middle`.
pub fn congruence(middle: MatRef<f64>, b: MatRef<f64>, watch: &Watch) -> Result<Mat<f64>> {
    let half = product(middle, b, watch)?;
    Ok(symmetric(by_panels(half.transpose(), b, true, watch)?, 1.0))
}

/// Reads the upper triangle alone.
pub fn triangular_inverse(upper: MatRef<f64>, watch: &Watch) -> Result<Mat<f64>> {
    filled(upper.shape(), watch, |left, mut out| {
        let end = left + out.ncols();
        (left..end).for_each(|j| out[(j, j - left)] = 1.0);
        upper.get(..end, ..end).solve_upper_triangular_in_place(out.get_mut(..end, ..));
    })
}

/// The upper triangular B for which Bᵀ·matrix·B is the identity, if the matrix is positive definite.
pub fn inverse_root(matrix: Mat<f64>, watch: &Watch) -> Result<Option<Mat<f64>>> {
    Cholesky::new(matrix, watch)?.map(|found| triangular_inverse(found.factor().transpose(), watch)).transpose()
}

/// These rows and columns of a square matrix.
pub fn part(matrix: &Mat<f64>, places: &[usize]) -> Mat<f64> {
    Mat::from_fn(places.len(), places.len(), |a, b| matrix[(places[a], places[b])])
}

/// A matrix of `count` rows, with those of `rows` at these places and zeros elsewhere.
pub fn spread_rows(rows: Mat<f64>, places: &[usize], count: usize) -> Mat<f64> {
    if places.len() == count {
        return rows;
    }
    let mut all = Mat::zeros(count, rows.ncols());
    for c in 0..rows.ncols() {
        places.iter().zip(rows.col_as_slice(c)).for_each(|(place, value)| all[(*place, c)] = *value);
    }
    all
}
