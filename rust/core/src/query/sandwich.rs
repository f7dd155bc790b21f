//! The middle of a sandwich covariance: the sum of the outer products of the rows' gradients.

use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::linalg::solvers::Solve;
use faer::{Accum, Col, Mat, MatRef, Par};

use super::Partial;
use super::influence::{Block, Scorer, whiten};
use super::matrices::{add_gram, add_tile_gram};
use super::plan::Plan;
use super::sparse_row::SparseRow;
use crate::data::{Batch, Rows};
use crate::kernel::{SparseScratch, Tile};
use crate::{Result, Watch};

/// A row whose leverage is this close to 1 is fitted exactly: its residual is rounding, and says nothing of its variance.
const FULL_LEVERAGE: f64 = 1e-8;
/// The fewest rows in a block: for a matrix product to be efficient, and for a call of the user's loss or a sparse block.
const BLOCK_ROWS: (usize, usize) = (512, 4096);
/// Clearing and merging a piece's matrix costs about as much as this many multiplications for each entry.
const MERGE_COST: usize = 32;

/// A query for Σ w²·g·gᵀ, or Σ w·g·gᵀ for counts, where g is a row's gradient in `columns` times `basis`.
#[derive(Clone, Copy)]
pub struct OuterProducts<'a> {
    pub columns: &'a [usize],
    pub basis: MatRef<'a, f64>,
    pub counts: bool,
    /// For HC3 (MacKinnon and White 1985), the total weight. Each gradient is then divided by 1 − its row's leverage,
    /// and `basis` must make the Hessian of the mean objective the identity.
    pub total_weight: Option<f64>,
    /// Whether to sum the gradients in `columns` as they are, with one output. That spares a product and keeps them
    /// sparse, but loses digits to ill conditioning. HC3 then takes the inverse Hessian as `basis`, and HC0 none.
    pub is_raw: bool,
}

impl OuterProducts<'_> {
    /// The share of the total weight that leaving out a row removes. Of a counted row, one copy is left out.
    fn share(&self, weight: f64, total: f64) -> f64 {
        (if self.counts { weight.min(1.0) } else { weight }) / total
    }

    /// The factor of a row's gradient, whose square is its mass in the sum.
    fn root_mass(&self, weight: f64) -> f64 {
        if self.counts { weight.sqrt() } else { weight }
    }

    fn plan(scorer: &Scorer, size: usize, is_sparse: bool) -> Plan {
        let mut shape = scorer.source.shape();
        shape.foreign |= scorer.loss.is_foreign();
        let block_rows = shape.block_rows.max(if is_sparse || shape.foreign { BLOCK_ROWS.1 } else { BLOCK_ROWS.0 });
        let (row_cost, merge_cost) = match is_sparse {
            true => ((shape.entries + 4).pow(2), size * size),
            false => (shape.entries + 8 + size * size / 8, MERGE_COST * size * size),
        };
        Plan::new(&shape, 1, block_rows, row_cost, merge_cost)
    }

    /// HC0 on dense rows: the Gram matrix of the rows, each times its weighted slope.
    fn run_dense(&self, scorer: &Scorer, watch: &Watch) -> Result<Partial> {
        let size = self.columns.len();
        let visit = |sums: &mut Partial, rows: &Rows, batch: &Batch, block: &mut Block| {
            scorer.each_trial(rows, batch, self.counts, block, |batch, block| {
                self.weigh(batch, &mut block.slope);
                block.tile.reset(&batch.x, rows.count(), size);
                block.tile.push(&batch.x, scorer.shift, &block.slope, self.columns);
                add_tile_gram(sums.matrix.get_or_insert_with(|| Mat::zeros(size, size)), &block.tile);
                Ok(())
            })
        };
        let (plan, mut total) = (Self::plan(scorer, size, false), Partial::default());
        total.signs = scorer.each_block(&plan, watch, Partial::default, visit, |sums| total.merge(sums))?;
        Ok(total)
    }

    /// Multiplies one output's slopes by their `root_mass`. A row of no weight may have had any slope.
    fn weigh(&self, batch: &Batch, slopes: &mut [f64]) {
        for (slope, weight) in slopes.iter_mut().zip(batch.weight) {
            *slope = if *weight > 0.0 { self.root_mass(*weight) * *slope } else { 0.0 };
        }
    }

    fn run_sparse(&self, scorer: &Scorer, watch: &Watch) -> Result<Partial> {
        let size = self.columns.len();
        let plan = Self::plan(scorer, size, true);
        let visit = |state: &mut (Partial, SparseRow, SparseScratch), rows: &Rows, batch: &Batch, block: &mut Block| {
            let (sums, row, scratch) = state;
            let (x, matrix) = (batch.x.row_wise(scratch), sums.matrix.get_or_insert_with(|| Mat::zeros(size, size)));
            scorer.each_trial(rows, batch, self.counts, block, |batch, block| {
                let weights = (0..rows.count()).map(|i| (i, batch.weight.get(i).copied().unwrap_or(1.0)));
                for (i, weight) in weights.filter(|(_, weight)| *weight > 0.0) {
                    row.read(&x, i, scorer.shift, self.columns);
                    let leverage =
                        |total| self.share(weight, total) * block.curvature[i] * row.quadratic_form(self.basis);
                    let rest = 1.0 - self.total_weight.map_or(0.0, leverage);
                    if rest > FULL_LEVERAGE {
                        row.add_square((self.root_mass(weight) * block.slope[i] / rest).powi(2), matrix);
                    } else {
                        row.add_square_at_once(sums.full_leverage.get_or_insert_with(|| Mat::zeros(size, size)));
                    }
                }
                Ok(())
            })
        };
        let mut total = Partial::default();
        total.signs = scorer.each_block(&plan, watch, Default::default, visit, |(mut sums, row, _)| {
            if let Some(matrix) = &mut sums.matrix {
                row.finish(matrix);
            }
            total.merge(sums)
        })?;
        Ok(total)
    }

    pub(super) fn run(&self, scorer: &Scorer, watch: &Watch) -> Result<Partial> {
        if self.is_raw {
            let shape = scorer.source.shape();
            let is_sparse =
                self.total_weight.is_some() || SparseRow::pays(shape.entries, shape.dense_columns, shape.columns);
            return if is_sparse { self.run_sparse(scorer, watch) } else { self.run_dense(scorer, watch) };
        }
        let (bases, size) = (scorer.split_by_output(self.basis), self.basis.ncols());
        let is_triangular = bases.len() == 1
            && self.basis.nrows() == size
            && (0..size).all(|c| self.basis.col(c).iter().skip(c + 1).all(|value| *value == 0.0));
        let visit = |sums: &mut Partial, rows: &Rows, batch: &Batch, block: &mut Block| {
            let whitened = match is_triangular {
                true => vec![self.times_triangle(&mut block.tile, batch, scorer.shift)],
                false => whiten(&mut block.tile, batch, scorer.shift, self.columns, &bases),
            };
            scorer.each_trial(rows, batch, self.counts, block, |batch, block| {
                self.add(&whitened, batch, block, sums);
                Ok(())
            })
        };
        let mut total = Partial::default();
        total.signs = scorer
            .each_block(&Self::plan(scorer, size, false), watch, Partial::default, visit, |sums| total.merge(sums))?;
        Ok(total)
    }

    /// As `whiten`, in half the work, for one output and an upper triangular basis.
    fn times_triangle(&self, tile: &mut Tile, batch: &Batch, shift: &[f64]) -> Mat<f64> {
        let (rows, size) = (batch.x.rows(), self.columns.len());
        tile.reset(&batch.x, rows, size);
        tile.push(&batch.x, shift, &vec![1.0; rows], self.columns);
        let (mut out, full, upper) =
            (Mat::zeros(rows, size), BlockStructure::Rectangular, BlockStructure::TriangularUpper);
        triangular::matmul(&mut out, full, Accum::Replace, tile.view(), full, self.basis, upper, 1.0, Par::Seq);
        out
    }

    fn add(&self, whitened: &[Mat<f64>], batch: &Batch, block: &mut Block, sums: &mut Partial) {
        let (count, size) = (batch.y.len(), self.basis.ncols());
        let weight = |i: usize| batch.weight.get(i).copied().unwrap_or(1.0);
        if let Some(total) = self.total_weight {
            let shares: Vec<f64> = (0..count).map(|i| self.share(weight(i), total)).collect();
            if let [x] = whitened {
                for i in divide_by_leverage(x, &shares, block) {
                    add_gram(sums.full_leverage.get_or_insert_with(|| Mat::zeros(size, size)), x.subrows(i, 1));
                }
            } else {
                solve_for_leverage(whitened, &shares, block);
            }
        }
        let mut gradients = Mat::<f64>::zeros(count, size);
        for (x, slopes) in whitened.iter().zip(block.slope.chunks_exact_mut(count)) {
            self.weigh(batch, slopes);
            for c in 0..size {
                let terms = gradients.col_as_slice_mut(c).iter_mut().zip(x.col_as_slice(c)).zip(&*slopes);
                terms.for_each(|((gradient, x), slope)| *gradient += x * slope);
            }
        }
        add_gram(sums.matrix.get_or_insert_with(|| Mat::zeros(size, size)), gradients.as_ref());
    }
}

/// The dot product of each row of `a` with the same row of `b`.
fn row_products(a: &Mat<f64>, b: &Mat<f64>) -> Vec<f64> {
    let mut products = vec![0.0; a.nrows()];
    for c in 0..a.ncols() {
        products.iter_mut().zip(a.col_as_slice(c)).zip(b.col_as_slice(c)).for_each(|((sum, a), b)| *sum += a * b);
    }
    products
}

/// Divides each slope by 1 − its row's leverage. Returns the rows of full leverage, whose slopes become zero.
fn divide_by_leverage(x: &Mat<f64>, shares: &[f64], block: &mut Block) -> Vec<usize> {
    let (squares, mut full) = (row_products(x, x), Vec::new());
    for i in (0..shares.len()).filter(|i| shares[*i] > 0.0) {
        let rest = 1.0 - shares[i] * block.curvature[i] * squares[i];
        if rest > FULL_LEVERAGE {
            block.slope[i] /= rest;
        } else {
            block.slope[i] = 0.0;
            full.push(i);
        }
    }
    full
}

/// The same for K classes, where a row's leverage is a K × K matrix. At a finite minimiser it has no eigenvalue of 1.
fn solve_for_leverage(whitened: &[Mat<f64>], shares: &[f64], block: &mut Block) {
    let (count, classes) = (shares.len(), whitened.len());
    let products: Vec<Vec<Vec<f64>>> =
        (0..classes).map(|k| (0..=k).map(|l| row_products(&whitened[k], &whitened[l])).collect()).collect();
    for i in (0..count).filter(|i| shares[*i] > 0.0) {
        let p = |k: usize| block.curvature[k * count + i];
        let curvature = Mat::from_fn(classes, classes, |k, l| p(k) * (f64::from(k == l) - p(l)));
        let spread = Mat::from_fn(classes, classes, |k, l| shares[i] * products[k.max(l)][k.min(l)][i]);
        let rest = Mat::<f64>::identity(classes, classes) - curvature * spread;
        let slopes = rest.partial_piv_lu().solve(Col::from_fn(classes, |k| block.slope[k * count + i]));
        slopes.iter().enumerate().for_each(|(k, slope)| block.slope[k * count + i] = *slope);
    }
}
