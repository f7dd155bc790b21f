//! The middle of a sandwich covariance: the sum of the outer products of the rows' gradients.

use faer::linalg::solvers::Solve;
use faer::{Col, Mat, MatRef};

use super::influence::{Block, Scorer, whiten};
use super::plan::Plan;
use super::sparse_row::SparseRow;
use super::{Dataset, Partial, Query, Want};
use crate::data::{Batch, Rows};
use crate::kernel::{SparseScratch, add_gram};
use crate::loss::Loss;
use crate::{Error, Result, Watch};

/// A row whose leverage is this close to 1 is fitted exactly: its residual is rounding, and says nothing of its variance.
const FULL_LEVERAGE: f64 = 1e-8;

/// A query for Σ w²·g·gᵀ, or Σ w·g·gᵀ for counts, where g is a row's gradient in `columns` times `basis`.
#[derive(Clone, Copy)]
pub struct OuterProducts<'a> {
    pub columns: &'a [usize],
    pub basis: MatRef<'a, f64>,
    pub counts: bool,
    /// For HC3 (MacKinnon and White 1985), the total weight. Each gradient is then divided by 1 − its row's leverage,
    /// and `basis` must make the Hessian of the mean objective the identity.
    pub total_weight: Option<f64>,
    /// Whether to sum the gradients in `columns` as they are, which keeps them sparse. `basis` is then the inverse Hessian.
    pub is_sparse: bool,
}

impl OuterProducts<'_> {
    /// The sums in `basis`. Here `is_sparse` only allows the sparse route, which loses digits to ill conditioning.
    pub fn ask(
        self,
        dataset: &dyn Dataset,
        loss: &dyn Loss,
        params: &[f64],
        shift: &[f64],
        watch: &Watch,
    ) -> Result<Partial> {
        let shape = dataset.shape();
        let outputs = params.len() / (shape.columns + 1);
        let run = |products: OuterProducts| {
            let query = Query { shift, ..Query::new(Want::OuterProducts(products), params, outputs) };
            let sums = dataset.answer(loss, &query, watch)?;
            sums.overflow.map_or(Ok(sums), |row| Err(Error::overflow(row)))
        };
        if !(self.is_sparse && outputs == 1 && SparseRow::pays(shape.entries, shape.columns)) {
            return run(OuterProducts { is_sparse: false, ..self });
        }
        let inverse = self.basis * self.basis.transpose();
        let sums = run(OuterProducts { basis: inverse.as_ref(), ..self })?;
        let in_basis = |lower: Mat<f64>| {
            let whole = Mat::from_fn(lower.nrows(), lower.ncols(), |i, j| lower[(i.max(j), i.min(j))]);
            self.basis.transpose() * whole * self.basis
        };
        Ok(Partial { matrix: sums.matrix.map(in_basis), full_leverage: sums.full_leverage.map(in_basis), ..sums })
    }

    /// The share of the total weight that leaving out a row removes. Of a counted row, one copy is left out.
    fn share(&self, weight: f64, total: f64) -> f64 {
        (if self.counts { weight.min(1.0) } else { weight }) / total
    }

    fn run_sparse(&self, scorer: &Scorer, watch: &Watch) -> Result<Partial> {
        let (shape, size) = (scorer.source.shape(), self.columns.len());
        let mut plan = Plan::new(&shape, 1, shape.block_rows.max(4096), (shape.entries + 4).pow(2), size * size);
        if scorer.loss.is_foreign() {
            plan.pieces = 1;
        }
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
                        let mass = if self.counts { weight } else { weight * weight };
                        row.add_square(mass * (block.slope[i] / rest).powi(2), matrix);
                    } else {
                        row.add_square(1.0, sums.full_leverage.get_or_insert_with(|| Mat::zeros(size, size)));
                    }
                }
                Ok(())
            })
        };
        let mut total = Partial::default();
        total.signs = scorer.each_block(&plan, watch, Default::default, visit, |(sums, ..)| total.merge(sums))?;
        Ok(total)
    }

    pub(super) fn run(&self, scorer: &Scorer, watch: &Watch) -> Result<Partial> {
        if self.is_sparse {
            return self.run_sparse(scorer, watch);
        }
        let (bases, size) = (scorer.split_by_output(self.basis), self.basis.ncols());
        let visit = |sums: &mut Partial, rows: &Rows, batch: &Batch, block: &mut Block| {
            let whitened = whiten(&mut block.tile, batch, scorer.shift, self.columns, &bases);
            scorer.each_trial(rows, batch, self.counts, block, |batch, block| {
                self.add(&whitened, batch, block, sums);
                Ok(())
            })
        };
        let mut total = Partial::default();
        total.signs =
            scorer.each_block(&scorer.plan(size, false), watch, Partial::default, visit, |sums| total.merge(sums))?;
        Ok(total)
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
            for (i, slope) in slopes.iter_mut().enumerate() {
                let scale = if self.counts { weight(i).sqrt() } else { weight(i) };
                *slope = if scale > 0.0 { scale * *slope } else { 0.0 };
            }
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
