//! Reads of local rows for a solver's own matrices, which may be in single precision. No status rests on them.

use faer::reborrow::ReborrowMut;
use faer::traits::RealField;
use faer::traits::math_utils::from_f64;
use faer::{Mat, MatMut};

use super::gradient::weigh;
use super::plan::Plan;
use super::sparse_row::SparseRow;
use super::{FAR_BELOW, Query};
use crate::data::{Batch, Rows, Scratch, Source};
use crate::kernel::{Stream, Tile};
use crate::loss::{Form, Loss, Smoothing, Terms};
use crate::model::fill_scores;
use crate::simd::axpy;
use crate::{Result, Watch, linalg, parallel};

/// The rows that one thread copies at a time.
const CHUNK: usize = 32;
/// The rows in each product of a Gram matrix: enough to hide the cost of reading and writing the matrix.
const PANEL: usize = 1024;

/// The rows of positive weight that a query reads. The other vectors hold a value for each of them and each output.
#[derive(Default)]
pub struct RowTerms {
    pub rows: Vec<usize>,
    pub weight: f64,
    /// The weighted sum of their losses.
    pub loss: f64,
    pub scores: Vec<f64>,
    /// These two are times the row's weight. The curvatures of several outputs are the diagonal of the row's Hessian.
    pub slopes: Vec<f64>,
    pub curvatures: Vec<f64>,
}

impl RowTerms {
    /// The parameters must be those of a pass that has found the rows valid.
    pub fn of(source: &dyn Source, loss: &dyn Loss, query: &Query, watch: &Watch) -> Result<Self> {
        let (shape, Query { params, outputs, shift, stride, form, .. }) = (source.shape(), *query);
        let smoothing = if let Form::Smoothed(smoothing) = form { smoothing } else { Smoothing::default() };
        let mut plan = Plan::new(&shape, stride, shape.block_rows.max(CHUNK), (shape.entries + 8) * outputs, 0);
        if loss.is_foreign() {
            plan.pieces = 1;
        }
        let read_piece = |piece: usize| {
            let (mut terms, mut scratch, mut tile) = (Self::default(), Scratch::default(), Tile::default());
            plan.each_block(piece, source, watch, |rows, _| {
                let (batch, count) = (source.batch(rows, &mut scratch)?, rows.count());
                let offset: Vec<f64> = batch.offset.iter().map(|offset| offset.max(FAR_BELOW)).collect();
                let [mut z, mut slope, mut curvature] = [(); 3].map(|()| vec![0.0; count * outputs]);
                fill_scores(&Batch { offset: &offset, ..batch }, params, shift, Stream::ScoresOnly, &mut tile, &mut z);
                let mut value = vec![0.0; count];
                let out = Terms { value: &mut value, slope: &mut slope, curvature: &mut curvature };
                loss.evaluate(batch.y, &z, smoothing, out)?;
                if outputs > 1 {
                    curvature.iter_mut().for_each(|p| *p *= 1.0 - *p);
                }
                weigh(&mut value, batch.weight);
                terms.loss += value.iter().sum::<f64>();
                weigh(&mut slope, batch.weight);
                weigh(&mut curvature, batch.weight);
                for i in (0..count).filter(|i| batch.weight.get(*i).is_none_or(|weight| *weight > 0.0)) {
                    terms.rows.push(rows.at(i));
                    terms.weight += batch.weight.get(i).unwrap_or(&1.0);
                    terms.scores.extend(z[i..].iter().step_by(count));
                    terms.slopes.extend(slope[i..].iter().step_by(count));
                    terms.curvatures.extend(curvature[i..].iter().step_by(count));
                }
                Ok(())
            })?;
            Ok(terms)
        };
        let mut all = Self::default();
        parallel::ordered(plan.pieces, watch, read_piece, |later| {
            all.rows.extend(later.rows);
            all.weight += later.weight;
            all.loss += later.loss;
            all.scores.extend(later.scores);
            all.slopes.extend(later.slopes);
            all.curvatures.extend(later.curvatures);
        })?;
        Ok(all)
    }
}

/// Part of the shifted X, with a positive factor for each of its rows and columns. Both lists ascend, and the column
/// past the last of X is one of ones.
#[derive(Clone, Copy)]
pub struct Submatrix<'a> {
    pub source: &'a dyn Source,
    pub shift: &'a [f64],
    pub rows: &'a [usize],
    pub row_factors: &'a [f64],
    pub columns: &'a [usize],
    pub column_factors: &'a [f64],
}

/// Consecutive rows are read faster as a range.
fn fetched(rows: &[usize]) -> Rows<'_> {
    let span = rows[0]..rows[rows.len() - 1] + 1;
    if span.len() == rows.len() { Rows::Range(span) } else { Rows::Picked(rows) }
}

impl Submatrix<'_> {
    fn subrows(&self, first: usize, count: usize) -> Self {
        Self { rows: &self.rows[first..][..count], row_factors: &self.row_factors[first..][..count], ..*self }
    }

    /// Writes its transpose, so that each row is a column of `out`.
    fn write_transposed<T: RealField>(&self, out: MatMut<T>, watch: &Watch) -> Result<()> {
        parallel::each(linalg::cut_columns(out, 4 * CHUNK), watch, |(first, part)| {
            let (mut scratch, mut tile) = (Scratch::default(), Tile::default());
            for (at, mut part) in linalg::cut_columns(part, CHUNK) {
                let own = self.subrows(first + at, part.ncols());
                let block = self.source.batch(&fetched(own.rows), &mut scratch)?.x;
                tile.reset(&block, own.rows.len(), self.columns.len());
                tile.push(&block, self.shift, own.row_factors, self.columns);
                for (out, row) in part.rb_mut().col_iter_mut().zip(tile.view().row_iter()) {
                    faer::zip!(out, row.transpose(), faer::ColRef::from_slice(self.column_factors))
                        .for_each(|faer::unzip!(out, x, factor)| *out = from_f64(x * factor));
                }
            }
            watch.check()
        })
    }

    /// The lower triangle of the products of its columns.
    pub fn gram<T: RealField>(&self, watch: &Watch) -> Result<Mat<T>> {
        let (shape, size) = (self.source.shape(), self.columns.len());
        if SparseRow::pays(shape.entries, shape.dense_columns, shape.columns) {
            return self.sparse_gram(watch);
        }
        let (mut gram, mut panel) = (Mat::zeros(size, size), Mat::zeros(size, PANEL.min(self.rows.len())));
        for first in (0..self.rows.len()).step_by(PANEL) {
            let count = PANEL.min(self.rows.len() - first);
            self.subrows(first, count).write_transposed(panel.subcols_mut(0, count), watch)?;
            linalg::add_gram(gram.as_mut(), from_f64(1.0), panel.subcols(0, count).transpose(), watch)?;
        }
        Ok(gram)
    }

    fn sparse_gram<T: RealField>(&self, watch: &Watch) -> Result<Mat<T>> {
        let (size, factors) = (self.columns.len(), self.column_factors);
        // Each half has a matrix to clear and merge.
        let halves = if self.rows.len() * self.source.shape().entries.pow(2) > 8 * size * size { 2 } else { 1 };
        let add_half = |half: usize| {
            let (mut gram, mut row, mut scratch) = (Mat::zeros(size, size), SparseRow::default(), Scratch::default());
            for (rows, roots) in self.rows.chunks(CHUNK).zip(self.row_factors.chunks(CHUNK)).skip(half).step_by(halves)
            {
                watch.check()?;
                let block = self.source.batch(&fetched(rows), &mut scratch)?.x;
                for (i, root) in roots.iter().enumerate() {
                    row.read(&block, i, self.shift, self.columns);
                    row.add_square(root * root, &mut gram);
                }
            }
            row.finish(&mut gram);
            Ok(gram)
        };
        let mut grams = Vec::new();
        parallel::ordered(halves, watch, add_half, |gram| grams.push(gram))?;
        let sum = |a: usize, b: usize| if a < b { 0.0 } else { grams.iter().map(|gram| gram[(a, b)]).sum() };
        Ok(Mat::from_fn(size, size, |a, b| from_f64(sum(a, b) * factors[a] * factors[b])))
    }

    /// The lower triangle of the products of its rows.
    pub fn kernel<T: RealField>(&self, watch: &Watch) -> Result<Mat<T>> {
        let size = self.rows.len();
        // The matrix is also scaled and factorised in a copy.
        crate::afford(size.saturating_mul(self.columns.len() + 3 * size) / (size_of::<f64>() / size_of::<T>()))?;
        let (mut kernel, mut values) = (Mat::zeros(size, size), vec![from_f64(0.0); self.columns.len() * size]);
        let mut transposed = MatMut::from_column_major_slice_mut(&mut values, self.columns.len(), size);
        self.write_transposed(transposed.as_mut(), watch)?;
        linalg::add_gram(kernel.as_mut(), from_f64(1.0), transposed.as_ref(), watch)?;
        Ok(kernel)
    }
}

/// The sum of the shifted rows of X, each times its entry of `factors`.
pub fn combine_rows(source: &dyn Source, shift: &[f64], factors: &[f64], watch: &Watch) -> Result<Vec<f64>> {
    let shape = source.shape();
    let plan = Plan::new(&shape, 1, shape.block_rows, shape.entries, shape.columns);
    let add_piece = |piece: usize| {
        let (mut sum, mut scratch, tile) = (vec![0.0; shape.columns], Scratch::default(), Tile::default());
        plan.each_block(piece, source, watch, |rows, _| {
            let factors = &factors[rows.at(0)..][..rows.count()];
            source.batch(rows, &mut scratch)?.x.add_transposed(shift, factors, &mut sum, Stream::ScoresOnly, &tile);
            Ok(())
        })?;
        Ok(sum)
    };
    let mut total = vec![0.0; shape.columns];
    parallel::ordered(plan.pieces, watch, add_piece, |sum| axpy(1.0, &sum, &mut total))?;
    Ok(total)
}
