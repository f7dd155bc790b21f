//! The middle of a sandwich, in the coordinates of an inverse Hessian.

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatRef, Par};

use super::hessian::Space;
use super::inverse::Inverse;
use super::{dense, levels};
use crate::linalg::{add_gram, symmetric};
use crate::query::{
    Coordinates, GradientSums, Grouping, Mass, OuterProducts, Partial, Query, Request, SparseRow, Summing,
};
use crate::simd::axpy;
use crate::{Result, Watch, afford, parallel};

/// The clusters in one matrix product.
const CLUSTERS_AT_ONCE: usize = 1024;

/// A way to cluster the rows, and what its sum of outer products is multiplied by.
#[derive(Clone, Copy)]
pub struct Clustering<'a> {
    pub grouping: Grouping<'a>,
    pub factor: f64,
}

/// The covariance H⁻¹·M·H⁻¹, as the symmetric part of basis·rightᵀ plus a part among the eliminated levels.
pub struct Spread {
    pub right: Mat<f64>,
    /// The diagonal of that part, by place. Empty if there are no such levels.
    pub of_levels: Vec<f64>,
    /// Its other entries, which come from clusters that hold several levels.
    pub shared: Vec<LevelSums>,
}

/// A sparse matrix T with a row for each cluster and a column for each place. It adds factor·TᵀT.
#[derive(Default)]
pub struct LevelSums {
    pub factor: f64,
    pub clusters: Vec<u32>,
    pub places: Vec<u32>,
    pub values: Vec<f64>,
}

/// A matrix M between the basis B and the inverse diagonal D of the eliminated levels.
pub struct Middle {
    /// Bᵀ·M·B
    pub core: Mat<f64>,
    /// D·M·B, and the diagonal of D·M·D. Both are empty if there are no such levels.
    cross: Mat<f64>,
    of_levels: Vec<f64>,
    shared: Vec<LevelSums>,
}

impl Middle {
    fn zero(inverse: &Inverse) -> Self {
        let (size, levels) = (inverse.basis.ncols(), inverse.of_levels.len());
        Self {
            core: Mat::zeros(size, size),
            cross: Mat::zeros(levels, size),
            of_levels: vec![0.0; levels],
            shared: Vec::new(),
        }
    }

    /// From a sum over single rows, times `scale`.
    pub fn of_rows(
        sums: Partial,
        coordinates: Coordinates,
        scale: f64,
        inverse: &Inverse,
        watch: &Watch,
    ) -> Result<Self> {
        let (mut middle, basis) = (Self::zero(inverse), &inverse.basis);
        if let Some(lower) = sums.matrix {
            middle.core = symmetric(lower, scale);
            if coordinates == Coordinates::Columns {
                middle.core = dense::congruence(middle.core.as_ref(), basis.as_ref(), watch)?;
            }
        } else if let Some(matrix) = sums.factor_hessian {
            let matrix = matrix.finish(scale);
            middle.cross = levels::times(&matrix, basis, watch)?;
            middle.core = symmetric(dense::product(basis.transpose(), middle.cross.as_ref(), watch)?, 1.0);
            for c in 0..basis.ncols() {
                middle.cross.col_as_slice_mut(c).iter_mut().zip(&inverse.of_levels).for_each(|(entry, d)| *entry *= d);
            }
            middle.of_levels = matrix.diagonal().iter().zip(&inverse.of_levels).map(|(m, d)| d * m * d).collect();
        }
        Ok(middle)
    }

    /// Adds the outer products of the clusters' gradients, times `factor`.
    pub fn add_clusters(
        &mut self,
        mut sums: GradientSums,
        factor: f64,
        inverse: &Inverse,
        watch: &Watch,
    ) -> Result<()> {
        sums.add_up();
        let ((groups, dense), parameters, basis) = (sums.dense(), sums.dense_parameters(), &inverse.basis);
        let (width, size) = (parameters.len(), basis.ncols());
        // These have a column for each parameter, which a sparse sum can add at once.
        let (of_dense, of_all) =
            (Mat::from_fn(size, width, |c, a| basis[(parameters[a], c)]), basis.transpose().to_owned());
        let in_basis = |part: usize| {
            let first = part * CLUSTERS_AT_ONCE;
            let own = &groups[first..groups.len().min(first + CLUSTERS_AT_ONCE)];
            let raw = MatRef::from_column_major_slice(&dense[first * width..][..own.len() * width], width, own.len());
            let (mut gradients, mut square) = (Mat::zeros(size, own.len()), Mat::zeros(size, size));
            matmul(&mut gradients, Accum::Replace, &of_dense, raw, 1.0, Par::Seq);
            for (at, group) in own.iter().enumerate() {
                sums.sparse(*group)
                    .for_each(|(i, sum)| axpy(sum, of_all.col_as_slice(i), gradients.col_as_slice_mut(at)));
            }
            add_gram(square.as_mut(), factor, gradients.transpose(), watch)?;
            Ok((own, gradients, symmetric(square, 1.0)))
        };
        let (mut cross, mut shared) =
            (Mat::zeros(size, self.of_levels.len()), LevelSums { factor, ..LevelSums::default() });
        parallel::ordered(groups.len().div_ceil(CLUSTERS_AT_ONCE), watch, in_basis, |(own, gradients, square)| {
            self.core += square;
            for (at, group) in own.iter().enumerate().filter(|_| !inverse.of_levels.is_empty()) {
                let moves = sums.sparse(*group).map(|(j, sum)| (j, sum * inverse.of_levels[j]));
                let moves = moves.filter(|(_, step)| *step != 0.0);
                let is_shared = moves.clone().count() > 1;
                for (j, step) in moves {
                    self.of_levels[j] += factor * step * step;
                    axpy(factor * step, gradients.col_as_slice(at), cross.col_as_slice_mut(j));
                    shared.clusters.extend(is_shared.then_some(*group));
                    shared.places.extend(is_shared.then_some(j as u32));
                    shared.values.extend(is_shared.then_some(step));
                }
            }
        })?;
        self.cross += cross.transpose();
        self.shared.extend((!shared.values.is_empty()).then_some(shared));
        Ok(())
    }

    /// tr(H⁻¹·M)
    pub fn trace(&self, inverse: &Inverse) -> f64 {
        let of_levels = self.of_levels.iter().zip(&inverse.of_levels).filter(|(_, d)| **d > 0.0);
        self.core.diagonal().column_vector().sum() + of_levels.map(|(variance, d)| variance / d).sum::<f64>()
    }

    pub fn spread(self, inverse: &Inverse, watch: &Watch) -> Result<Spread> {
        let mut right = dense::product(self.core.as_ref(), inverse.basis.transpose(), watch)?.transpose().to_owned();
        if !self.of_levels.is_empty() {
            right += self.cross * 2.0;
        }
        Ok(Spread { right, of_levels: self.of_levels, shared: self.shared })
    }
}

impl Space<'_> {
    /// Where sums of outer products are quickest, if they keep their digits there.
    pub fn coordinates(&self, inverse: &Inverse, mass: Mass) -> Coordinates {
        let shape = self.fitted.problem.dataset.shape();
        // A leverage needs a dense row in the basis anyway.
        let gains = mass == Mass::Gradient || SparseRow::pays(shape.entries, shape.dense_columns, shape.columns);
        match () {
            () if !self.large_factors.is_empty() => Coordinates::Factors(shape.factors),
            () if gains && inverse.is_well_conditioned && self.fitted.problem.outputs == 1 => Coordinates::Columns,
            () => Coordinates::Basis,
        }
    }

    /// One pass at the solution.
    pub fn outer_products(&self, inverse: &Inverse, summing: Summing, groups: &[Grouping]) -> Result<Partial> {
        let (Inverse { basis, of_levels, .. }, shape) = (inverse, self.fitted.problem.dataset.shape());
        let clusters: usize = groups.iter().map(|grouping| grouping.count).sum();
        afford(2 * clusters.saturating_mul((shape.dense_columns + 1) * self.fitted.problem.outputs))?;
        let converted = match summing.coordinates {
            Coordinates::Basis => None,
            _ if summing.mass == Mass::Gradient => Some(Mat::new()),
            Coordinates::Columns => Some(dense::gram(basis.transpose(), self.watch)?),
            Coordinates::Factors(_) => Some(basis.transpose().to_owned()),
        };
        let basis = converted.as_ref().unwrap_or(basis).as_ref();
        let request = Request::OuterProducts(OuterProducts { summing, columns: &self.columns, basis, of_levels });
        self.fitted.ask(self.fitted.problem.loss, &Query { groups, ..self.fitted.query(request) }, self.watch)
    }
}
