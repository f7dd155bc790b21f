//! The middle of a sandwich covariance: the sum of the outer products of the rows' gradients, or of their clusters'.

use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::linalg::solvers::Solve;
use faer::{Accum, Col, Mat, MatRef, Par};
use serde::{Deserialize, Serialize};

use super::factors::{self, FactorAccumulator};
use super::influence::{Block, Scorer, whiten};
use super::matrices::{add_gram, add_tile_gram};
use super::plan::Plan;
use super::sparse_row::SparseRow;
use super::{GradientSums, Grouping, Partial};
use crate::data::{Batch, Factors, Rows, Shape};
use crate::kernel::{self, SparseScratch, Tile};
use crate::simd::{axpy, dot};
use crate::{Result, Watch};

/// A row whose leverage is this close to 1 is fitted exactly: its residual is rounding, and says nothing of its variance.
const FULL_LEVERAGE: f64 = 1e-8;
/// The fewest rows in a block: for a matrix product to be efficient, and for a call of the user's loss or a sparse block.
const BLOCK_ROWS: (usize, usize) = (512, 4096);
/// Clearing and merging a piece's matrix costs about as much as this many multiplications for each entry.
const MERGE_COST: usize = 32;
/// A row's own kernel estimate of a density gets half the weight once it rests on this many rows near the fit.
const HALF_TRUST_ROWS: f64 = 4.0;

/// What a row's x·xᵀ is multiplied by. All but the first need its leverage.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Mass {
    /// The square of its weighted slope, which is HC0.
    Gradient,
    /// The same, with the rows of leverage 1 set apart in `exact_rows`.
    Checked,
    /// As `Checked`, with each slope divided by 1 − its leverage, which is HC3 (MacKinnon and White 1985).
    Jackknife,
    /// Its weighted density at the fit, for the Hessian of a quantile (Powell 1991). The loss's value is the row's
    /// kernel estimate, and its curvature the mean density. The rarer such rows are, as in a small level, the more
    /// the first is shrunk to the second. `near_share` is the share of all rows that the kernel reaches.
    Density { near_share: f64 },
}

/// The coordinates of the sums.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Coordinates {
    /// Those of `basis`, which must make the Hessian of the mean objective the identity.
    Basis,
    /// The columns as they are, with one output. That spares a product and keeps them sparse, but loses digits to ill
    /// conditioning. Leverages take the inverse Hessian as `basis`.
    Columns,
    /// The same, in `factor_hessian`. Leverages take the transposed basis, and `of_levels`.
    Factors(Factors),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Summing {
    pub mass: Mass,
    pub coordinates: Coordinates,
    /// Whether a weight stands for independent rows.
    pub counts: bool,
    pub total_weight: f64,
}

/// A query for Σ mass·x·xᵀ over `columns`. If the query has groups, `clusters` gets the sums of their gradients, and
/// only the rows that are alone in the last grouping are left for that sum.
#[derive(Clone, Copy)]
pub struct OuterProducts<'a> {
    pub summing: Summing,
    pub columns: &'a [usize],
    pub basis: MatRef<'a, f64>,
    /// For each column, what the inverse Hessian has on its diagonal beside the square of the basis.
    pub of_levels: &'a [f64],
}

impl Summing {
    /// The share of the total weight that leaving out a row removes. Of a counted row, one copy is left out.
    fn share(&self, weight: f64) -> f64 {
        (if self.counts { weight.min(1.0) } else { weight }) / self.total_weight
    }

    /// The factor of a row's gradient, whose square is its mass in the sum.
    fn root_mass(&self, weight: f64) -> f64 {
        if self.counts { weight.sqrt() } else { weight }
    }

    /// Multiplies the slopes by their `root_mass`. A row of no weight may have had any slope.
    fn weigh(&self, batch: &Batch, slopes: &mut [f64]) {
        for (slope, weight) in slopes.iter_mut().zip(batch.weight.iter().cycle()) {
            *slope = if *weight > 0.0 { self.root_mass(*weight) * *slope } else { 0.0 };
        }
    }

    /// Turns one output's weighed slopes into the roots of the masses, given each row's xᵀH⁻¹x. Returns those of the
    /// rows of leverage 1 in the Hessian, or nothing if there are none.
    fn apply_leverages(&self, batch: &Batch, variances: &[f64], block: &mut Block, sums: &mut Partial) -> Vec<f64> {
        let mut exact = Vec::new();
        let weights = (0..variances.len()).map(|i| (i, batch.weight.get(i).copied().unwrap_or(1.0)));
        for (i, weight) in weights.filter(|(_, weight)| *weight > 0.0) {
            let precision = self.share(weight) * block.curvature[i];
            let (leverage, slope) = (precision * variances[i], &mut block.slope[i]);
            sums.influence += *slope * *slope * variances[i];
            match self.mass {
                Mass::Density { near_share } => {
                    let trust = near_share / (near_share + HALF_TRUST_ROWS * leverage);
                    *slope = (weight * (trust * block.value[i] + (1.0 - trust) * block.curvature[i])).sqrt();
                }
                _ if 1.0 - leverage <= FULL_LEVERAGE => {
                    exact.resize(variances.len(), 0.0);
                    (exact[i], *slope) = (precision.sqrt(), 0.0);
                }
                Mass::Jackknife => *slope /= 1.0 - leverage,
                Mass::Gradient | Mass::Checked => {}
            }
        }
        exact
    }

    /// HC3 for K classes, where a row's leverage is a K × K matrix. At a finite minimiser it has no eigenvalue of 1.
    fn solve_for_leverages(&self, batch: &Batch, whitened: &[Mat<f64>], block: &mut Block, sums: &mut Partial) {
        let (count, classes) = (batch.y.len(), whitened.len());
        let products: Vec<Vec<Vec<f64>>> =
            (0..classes).map(|k| (0..=k).map(|l| row_products(&whitened[k], &whitened[l])).collect()).collect();
        let shares = (0..count).map(|i| (i, self.share(batch.weight.get(i).copied().unwrap_or(1.0))));
        for (i, share) in shares.filter(|(_, share)| *share > 0.0) {
            let p = |k: usize| block.curvature[k * count + i];
            let curvature = Mat::from_fn(classes, classes, |k, l| share * p(k) * (f64::from(k == l) - p(l)));
            let variance = Mat::from_fn(classes, classes, |k, l| products[k.max(l)][k.min(l)][i]);
            let slopes = Col::from_fn(classes, |k| block.slope[k * count + i]);
            sums.influence += slopes.transpose() * (&variance * &slopes);
            let slopes = (Mat::<f64>::identity(classes, classes) - curvature * variance).partial_piv_lu().solve(slopes);
            slopes.iter().enumerate().for_each(|(k, slope)| block.slope[k * count + i] = *slope);
        }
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

/// A sum of outer products over the blocks of a piece.
#[derive(Default)]
struct Sum {
    matrix: Option<Mat<f64>>,
    row: SparseRow,
    factors: Option<FactorAccumulator>,
}

impl Sum {
    fn finish(mut self) -> Partial {
        if let Some(matrix) = &mut self.matrix {
            self.row.finish(matrix);
        }
        Partial {
            matrix: self.matrix,
            factor_hessian: self.factors.map(FactorAccumulator::finish),
            ..Partial::default()
        }
    }
}

#[derive(Default)]
struct Piece {
    sums: Partial,
    products: Sum,
    exact_rows: Option<Sum>,
    scratch: SparseScratch,
}

/// The query, as it runs on one source.
struct Run<'a> {
    query: OuterProducts<'a>,
    scorer: &'a Scorer<'a>,
    shape: Shape,
    groups: &'a [Grouping<'a>],
    /// Whether columns are summed from the stored entries of each row, and not by a matrix product.
    is_sparse: bool,
    /// The rows of the basis that belong to each output.
    bases: Vec<Mat<f64>>,
    is_triangular: bool,
}

impl<'a> OuterProducts<'a> {
    pub(super) fn run(self, scorer: &'a Scorer<'a>, groups: &'a [Grouping<'a>], watch: &Watch) -> Result<Partial> {
        let (shape, Self { summing, basis, .. }) = (scorer.source.shape(), self);
        groups.iter().try_for_each(|grouping| grouping.check(&shape))?;
        let is_sparse = summing.coordinates == Coordinates::Columns
            && (summing.mass != Mass::Gradient || SparseRow::pays(shape.entries, shape.dense_columns, shape.columns));
        let bases = if summing.coordinates == Coordinates::Basis { scorer.split_by_output(basis) } else { Vec::new() };
        let is_triangular = bases.len() == 1
            && basis.ncols() <= basis.nrows()
            && (0..basis.ncols()).all(|c| basis.col(c).iter().skip(c + 1).all(|value| *value == 0.0));
        let run = Run { query: self, scorer, shape, groups, is_sparse, bases, is_triangular };
        let start = || Piece { sums: Partial { clusters: run.clusters(), ..Partial::default() }, ..Piece::default() };
        let visit =
            |piece: &mut Piece, rows: &Rows, batch: &Batch, block: &mut Block| run.add(piece, rows, batch, block);
        let mut total = Partial::default();
        total.signs = scorer.each_block(&run.plan(), watch, start, visit, |piece| {
            let Piece { mut sums, products, exact_rows, .. } = piece;
            sums.clusters.iter_mut().for_each(GradientSums::add_up);
            sums.exact_rows = exact_rows.map(|sum| Box::new(sum.finish()));
            total.merge(sums);
            total.merge(products.finish());
        })?;
        Ok(total)
    }
}

impl Run<'_> {
    fn clusters(&self) -> Vec<GradientSums> {
        let has_levels = matches!(self.query.summing.coordinates, Coordinates::Factors(_));
        let of_grouping =
            |groups: &Grouping| GradientSums::new(&self.shape, self.scorer.outputs(), groups.count, has_levels);
        self.groups.iter().map(of_grouping).collect()
    }

    fn plan(&self) -> Plan {
        let shape = Shape { foreign: self.shape.foreign || self.scorer.loss.is_foreign(), ..self.shape };
        let (size, entries) = (self.query.columns.len(), shape.entries);
        let (row_cost, merge_cost) = match self.query.summing.coordinates {
            // Single rows come only with a crossing, so there is no matrix to sum.
            _ if self.groups.len() == 1 => (entries, 0),
            Coordinates::Factors(_) => factors::costs(&shape),
            Coordinates::Columns if self.is_sparse => ((entries + 4).pow(2), size * size),
            Coordinates::Columns => (size * size / 8, MERGE_COST * size * size),
            Coordinates::Basis => (size * self.query.basis.ncols() / 8, MERGE_COST * self.query.basis.ncols().pow(2)),
        };
        let block_rows =
            shape.block_rows.max(if self.is_sparse || shape.foreign { BLOCK_ROWS.1 } else { BLOCK_ROWS.0 });
        Plan::new(&shape, 1, block_rows, entries + 8 + row_cost, merge_cost).summing_by(self.groups)
    }

    fn add(&self, piece: &mut Piece, rows: &Rows, batch: &Batch, block: &mut Block) -> Result<()> {
        let (Piece { sums, products, exact_rows, scratch }, summing) = (piece, &self.query.summing);
        let x = &batch.x.row_wise(scratch);
        let is_alone = |i: usize| self.groups.last().is_none_or(|groups| groups.codes[rows.at(i)] == Grouping::ALONE);
        let has_single_rows = (0..rows.count()).any(is_alone);
        let whitened = if has_single_rows { self.whiten(batch, &mut block.tile) } else { Vec::new() };
        let variances = self.variances(x, &whitened, &mut products.row);
        self.scorer.each_trial(rows, batch, summing.counts, block, |batch, block| {
            summing.weigh(batch, &mut block.slope);
            if whitened.len() > 1 && summing.mass == Mass::Jackknife {
                summing.solve_for_leverages(batch, &whitened, block, sums);
            }
            let exact = summing.apply_leverages(batch, &variances, block, sums);
            if !exact.is_empty() {
                self.add_products(exact_rows.get_or_insert_default(), (x, &whitened), &exact, &mut block.tile)?;
            }
            for (clusters, groups) in sums.clusters.iter_mut().zip(self.groups) {
                clusters.add((x, self.scorer.shift), rows, groups.codes, &block.slope);
            }
            if !has_single_rows {
                return Ok(());
            }
            for i in (0..rows.count()).filter(|i| !is_alone(*i)) {
                block.slope[i..].iter_mut().step_by(rows.count()).for_each(|slope| *slope = 0.0);
            }
            self.add_products(products, (x, &whitened), &block.slope, &mut block.tile)
        })
    }

    /// The rows in the basis, for each output, if the sums are in it. A triangular basis takes half the work.
    fn whiten(&self, batch: &Batch, tile: &mut Tile) -> Vec<Mat<f64>> {
        let (OuterProducts { columns, basis, .. }, rows) = (self.query, batch.x.rows());
        if self.bases.is_empty() {
            return Vec::new();
        }
        if !self.is_triangular {
            return whiten(tile, batch, self.scorer.shift, columns, &self.bases);
        }
        let (size, full, upper) = (basis.ncols(), BlockStructure::Rectangular, BlockStructure::TriangularUpper);
        tile.reset(&batch.x, rows, size);
        tile.push(&batch.x, self.scorer.shift, &vec![1.0; rows], &columns[..size]);
        let (mut out, triangle) = (Mat::zeros(rows, size), basis.subrows(0, size));
        triangular::matmul(&mut out, full, Accum::Replace, tile.view(), full, triangle, upper, 1.0, Par::Seq);
        vec![out]
    }

    /// Each row's xᵀH⁻¹x, if leverages are needed and it has one output.
    fn variances(&self, x: &kernel::Block, whitened: &[Mat<f64>], row: &mut SparseRow) -> Vec<f64> {
        let (OuterProducts { summing, columns, basis, of_levels }, shift) = (self.query, self.scorer.shift);
        match (summing.coordinates, whitened) {
            _ if summing.mass == Mass::Gradient => Vec::new(),
            (Coordinates::Basis, [whitened]) => row_products(whitened, whitened),
            (Coordinates::Basis, _) => Vec::new(),
            (Coordinates::Columns, _) => {
                let variance = |i: usize| {
                    row.read(x, i, shift, columns);
                    row.quadratic_form(basis)
                };
                (0..x.rows()).map(variance).collect()
            }
            (Coordinates::Factors(_), _) => {
                let of_column = |j: usize| basis.col(j).try_as_col_major().expect("stored by columns").as_slice();
                let mut in_basis = vec![0.0; basis.nrows()];
                let variance = |i: usize| {
                    let mut own = 0.0;
                    in_basis.copy_from_slice(of_column(x.columns()));
                    x.each_in_row(i, shift, |j, value| {
                        own += of_levels[j];
                        axpy(value, of_column(j), &mut in_basis);
                    });
                    own + dot(&in_basis, &in_basis)
                };
                (0..x.rows()).map(variance).collect()
            }
        }
    }

    /// Adds the outer product of each row times its entry of `roots`, which hold one run for each output.
    fn add_products(
        &self,
        sum: &mut Sum,
        (x, whitened): (&kernel::Block, &[Mat<f64>]),
        roots: &[f64],
        tile: &mut Tile,
    ) -> Result<()> {
        let (OuterProducts { summing, columns, basis, .. }, shift, count) = (self.query, self.scorer.shift, x.rows());
        let size = if summing.coordinates == Coordinates::Basis { basis.ncols() } else { columns.len() };
        let zeros = || Mat::zeros(size, size);
        match summing.coordinates {
            Coordinates::Basis => {
                let mut gradients = Mat::<f64>::zeros(count, size);
                for (x, roots) in whitened.iter().zip(roots.chunks_exact(count)) {
                    for c in 0..size {
                        let terms = gradients.col_as_slice_mut(c).iter_mut().zip(x.col_as_slice(c)).zip(roots);
                        terms.for_each(|((gradient, x), root)| *gradient += x * root);
                    }
                }
                add_gram(sum.matrix.get_or_insert_with(zeros), gradients.as_ref());
            }
            Coordinates::Columns if self.is_sparse => {
                let matrix = sum.matrix.get_or_insert_with(zeros);
                for (i, root) in roots.iter().enumerate().filter(|(_, root)| **root != 0.0) {
                    sum.row.read(x, i, shift, columns);
                    sum.row.add_square(root * root, matrix);
                }
            }
            Coordinates::Columns => {
                tile.reset(x, count, size);
                tile.push(x, shift, roots, columns);
                add_tile_gram(sum.matrix.get_or_insert_with(zeros), tile);
            }
            Coordinates::Factors(factors) => {
                let mut sums = sum.factors.take().map_or_else(|| FactorAccumulator::new(&self.shape, factors), Ok)?;
                sums.add(x, shift, &roots.iter().map(|root| root * root).collect::<Vec<_>>());
                sum.factors = Some(sums);
            }
        }
        Ok(())
    }
}
