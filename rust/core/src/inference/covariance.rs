//! The covariance of the estimates: the inverse Hessian, or a sandwich (White 1980; Liang and Zeger 1986).

use std::sync::Arc;

use faer::Mat;

use super::hessian::{Hessian, Matrix, Space};
use super::inverse::Inverse;
use super::middle::{Clustering, Middle, Spread};
use super::{Fitted, dense, separation};
use crate::linalg::{scrambled, symmetric};
use crate::loss::Loss;
use crate::query::{Coordinates, Grouping, Mass, OuterProducts, Request, SparseRow, Summing};
use crate::simd::dot;
use crate::{Error, Result, Watch};

/// The trace that goes with the model's errors is estimated from so many probes, if it has more dense parameters than
/// the first of these and would take more multiplications than the second.
const MOST_EXACT: (usize, usize) = (256, 1 << 30);
const PROBES: usize = 16;

#[derive(Clone, Copy)]
pub struct Estimator<'a> {
    /// What the rows add to the middle of a sandwich. `None` is the inverse Hessian of the mean objective, which the
    /// caller scales by the sample size and the dispersion.
    pub mass: Option<Mass>,
    /// Whether a weight stands for repeated rows.
    pub counts: bool,
    /// Their terms are added up. Rows that are alone may only be in the last.
    pub clusterings: &'a [Clustering<'a>],
    /// For a loss whose curvature is kept positive: one whose curvature is what that adds to the true one.
    pub surplus: Option<&'a dyn Loss>,
    /// For a quantile, the `near_share` of `Mass::Density`.
    pub near_share: Option<f64>,
}

/// Why there is no covariance.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Refusal {
    /// The fit found separation, and these rows show none.
    NotSeparated,
    /// The true Hessian is not positive definite.
    NotAMinimum,
}

/// Matrices have a row for each parameter. The inverse Hessian is basis·basisᵀ plus the diagonal `of_levels`.
pub struct Covariance {
    pub basis: Mat<f64>,
    pub of_levels: Vec<f64>,
    /// False if several factors were eliminated. Nothing is then known of their levels, or of leverages.
    pub has_levels: bool,
    pub sandwich: Option<Spread>,
    /// The part of the inverse Hessian that rests on rows of leverage 1, if any were found.
    pub reliance: Option<Spread>,
    /// As `Inverse::flat`, for aliased columns and for separation.
    pub aliased: Mat<f64>,
    pub separated: Mat<f64>,
    /// Under separation, the `basis` and `of_levels` that `aliased` is held against.
    pub before_separation: Option<(Mat<f64>, Vec<f64>)>,
    pub risk: f64,
    /// The effective number of parameters.
    pub parameters: f64,
    /// tr(H⁻¹·G), where G is the covariance of the mean gradient.
    pub influence: f64,
    /// The squared length of Newton's step, in coordinates where the Hessian is the identity.
    pub decrement: f64,
    /// The mean variance of those coordinates.
    pub mean_variance: f64,
    /// The variance that each would have if the rows were independent and equally noisy.
    pub typical_variance: f64,
}

/// Every coefficient must be free.
pub fn covariance(
    fitted: &Fitted,
    estimator: Estimator,
    watch: &Watch,
) -> Result<std::result::Result<Covariance, Refusal>> {
    let space = &Space::new(fitted, estimator.surplus.is_none(), watch)?;
    if space.parameters.len() < fitted.params.len() {
        return Err(Error::Input("a coefficient on a kink or a bound has no standard error".into()));
    }
    let hessian = space.measure(space.solution())?;
    let mut before_separation = None;
    let (mut inverse, aliased, separated, infinite) = match fitted.separated_under {
        None => {
            let inverse = space.invert(space.solution(), &hessian, &space.moving, fitted.dependence())?;
            let aliased = inverse.flat.clone();
            (inverse, aliased, Mat::zeros(fitted.params.len(), 0), 0)
        }
        Some(loss) => {
            let separation::Separation { of_all, of_held, inverse } =
                separation::find(space, loss, &hessian, fitted.dependence())?;
            let infinite = of_all.kept.len() - inverse.kept.len();
            if infinite == 0 {
                return Ok(Err(Refusal::NotSeparated));
            }
            let separated = faer::concat![[of_held.flat, inverse.flat]];
            before_separation = Some((of_all.basis, of_all.of_levels));
            (inverse, of_all.flat, separated, infinite)
        }
    };
    let (risk, decrement) = (hessian.risk, -dot(&hessian.gradient, &inverse.step));
    let sandwich =
        Sandwich { space, estimator, total_weight: hessian.weight, has_levels: space.large_factors.len() < 2 };
    let typical_variance = hessian.typical_variance;
    if let Some(near_share) = estimator.near_share {
        let Some(of_densities) = sandwich.with_densities(inverse, hessian, near_share)? else {
            return Ok(Err(Refusal::NotAMinimum));
        };
        inverse = of_densities;
    }

    let (mut spread, mut reliance, mut mean_variance) = (None, None, 1.0);
    let influence = match estimator.mass {
        None => sandwich.influence(&inverse)?,
        Some(mass) => {
            let (mut middle, exact_rows, mut influence) = sandwich.middle(&inverse, mass)?;
            if let Some(surplus) = estimator.surplus {
                let Some(true_inverse) = sandwich.true_inverse(&inverse, surplus)? else {
                    return Ok(Err(Refusal::NotAMinimum));
                };
                let products =
                    (0..middle.core.ncols()).map(|c| dot(middle.core.col_as_slice(c), true_inverse.col_as_slice(c)));
                influence *= products.sum::<f64>() / middle.trace(&inverse);
                middle.core = dense::congruence(middle.core.as_ref(), true_inverse.as_ref(), watch)?;
            }
            mean_variance = middle.trace(&inverse) / inverse.kept.len().max(1) as f64;
            if !estimator.clusterings.is_empty() {
                // The gradients of clusters may sum to zero, as when each has an intercept of its own.
                mean_variance = mean_variance.max(typical_variance);
            }
            spread = Some(middle.spread(&inverse, watch)?);
            reliance = exact_rows.map(|middle| middle.spread(&inverse, watch)).transpose()?;
            influence
        }
    };
    let parameters = effective_parameters(space, &inverse) + infinite as f64;
    Ok(Ok(Covariance {
        basis: inverse.basis,
        of_levels: inverse.of_levels,
        has_levels: sandwich.has_levels,
        sandwich: spread,
        reliance,
        aliased,
        separated,
        before_separation,
        risk,
        parameters,
        influence,
        decrement,
        mean_variance,
        typical_variance,
    }))
}

/// The trace of the inverse Hessian times that of the risk.
fn effective_parameters(space: &Space, inverse: &Inverse) -> f64 {
    let of_levels: f64 = inverse.of_levels.iter().zip(space.penalty.ridge()).map(|(d, ridge)| d * ridge).sum();
    inverse.kept.len() as f64 - of_levels - space.penalty_hessian.root_times(inverse.basis.as_ref()).squared_norm_l2()
}

/// The passes that follow the Hessian's.
struct Sandwich<'a> {
    space: &'a Space<'a>,
    estimator: Estimator<'a>,
    total_weight: f64,
    has_levels: bool,
}

impl Sandwich<'_> {
    fn summing(&self, inverse: &Inverse, mass: Mass) -> Summing {
        // The copies of a counted row lie in one cluster, so they are not independent.
        let counts = self.estimator.counts && self.estimator.clusterings.is_empty();
        Summing { mass, coordinates: self.space.coordinates(inverse, mass), counts, total_weight: self.total_weight }
    }

    /// The covariance of the mean gradient, what rows of leverage 1 add to the Hessian, and `Covariance::influence`.
    fn middle(&self, inverse: &Inverse, mass: Mass) -> Result<(Middle, Option<Middle>, f64)> {
        let (Estimator { clusterings, .. }, watch) = (self.estimator, self.space.watch);
        // A row of several classes is never fitted exactly.
        let needs_none = mass == Mass::Checked && self.space.fitted.problem.outputs > 1;
        let summing = self.summing(inverse, if needs_none || !self.has_levels { Mass::Gradient } else { mass });
        let groups: Vec<Grouping> = clusterings.iter().map(|clustering| clustering.grouping).collect();
        let mut sums = self.space.outer_products(inverse, summing, &groups)?;
        let (clusters, exact_rows) = (std::mem::take(&mut sums.clusters), sums.exact_rows.take());
        let (scale, coordinates) = (self.total_weight.powi(-2), summing.coordinates);
        let (by_leverages, of_single_rows) =
            (scale * sums.influence, clusterings.last().map_or(1.0, |last| last.factor));
        let mut middle = Middle::of_rows(sums, coordinates, scale * of_single_rows, inverse, watch)?;
        for (sums, clustering) in clusters.into_iter().zip(clusterings) {
            middle.add_clusters(sums, scale * clustering.factor, inverse, watch)?;
        }
        let exact_rows = exact_rows.map(|sums| Middle::of_rows(*sums, coordinates, 1.0, inverse, watch)).transpose()?;
        let influence = if summing.mass == Mass::Gradient { middle.trace(inverse) } else { by_leverages };
        Ok((middle, exact_rows, influence))
    }

    /// `Covariance::influence` alone. For many dense columns it is Hutchinson's (1989) estimate, whose error comes only
    /// from the entries off the diagonal, and those are near zero where the model's errors are right.
    fn influence(&self, inverse: &Inverse) -> Result<f64> {
        let (Space { fitted, columns, watch, .. }, size) = (self.space, inverse.basis.ncols());
        let shape = fitted.problem.dataset.shape();
        let is_sparse =
            fitted.problem.outputs == 1 && SparseRow::pays(shape.entries, shape.dense_columns, shape.columns);
        let is_cheap = size <= MOST_EXACT.0 || shape.rows.saturating_mul(size * size) <= MOST_EXACT.1;
        if is_cheap || is_sparse || !inverse.of_levels.is_empty() {
            return Ok(self.middle(inverse, Mass::Gradient)?.2);
        }
        let signs = Mat::from_fn(size, PROBES, |i, probe| scrambled(probe, i).signum());
        let probes = dense::product(inverse.basis.as_ref(), signs.as_ref(), watch)?;
        let summing = Summing { coordinates: Coordinates::Basis, ..self.summing(inverse, Mass::Gradient) };
        let request =
            Request::OuterProducts(OuterProducts { summing, columns, basis: probes.as_ref(), of_levels: &[] });
        let squares = self.space.ask(self.space.solution(), request)?.matrix.unwrap_or_else(Mat::new);
        Ok(squares.diagonal().column_vector().sum() / PROBES as f64 / self.total_weight.powi(2))
    }

    /// In the basis, the inverse of the Hessian without its surplus, if that is positive definite.
    fn true_inverse(&self, inverse: &Inverse, surplus: &dyn Loss) -> Result<Option<Mat<f64>>> {
        let Space { fitted, columns, watch, .. } = self.space;
        let query = fitted.query(Request::Hessian { columns, basis: Some(inverse.basis.as_ref()) });
        let lower = fitted.ask(surplus, &query, watch)?.matrix.unwrap_or_else(Mat::new);
        let mut hessian = symmetric(lower, -1.0 / self.total_weight);
        hessian.diagonal_mut().column_vector_mut().iter_mut().for_each(|entry| *entry += 1.0);
        dense::inverse_root(hessian, watch)?.map(|root| dense::gram(root.transpose(), watch)).transpose()
    }

    /// The inverse of a quantile's Hessian, given that of a Hessian with one density for all rows.
    fn with_densities(&self, mut inverse: Inverse, hessian: Hessian, near_share: f64) -> Result<Option<Inverse>> {
        let (space, scale) = (self.space, 1.0 / self.total_weight);
        let summing = Summing { counts: self.estimator.counts, ..self.summing(&inverse, Mass::Density { near_share }) };
        let mut sums = space.outer_products(&inverse, summing, &[])?;
        if let Some(matrix) = sums.factor_hessian.take() {
            let matrix = Arc::new(matrix.finish(scale));
            let hessian = Hessian { matrix: Matrix::Factors(matrix.clone()), ..hessian };
            let found = space.eliminate(&matrix, &hessian, &inverse.kept)?;
            return Ok((found.kept == inverse.kept).then_some(found));
        }
        let of_penalty = dense::gram(space.penalty_hessian.root_times(inverse.basis.as_ref()).as_ref(), space.watch)?;
        let in_basis = Middle::of_rows(sums, summing.coordinates, scale, &inverse, space.watch)?.core + of_penalty;
        let Some(root) = dense::inverse_root(in_basis, space.watch)? else { return Ok(None) };
        inverse.basis = dense::product(inverse.basis.as_ref(), root.as_ref(), space.watch)?;
        Ok(Some(inverse))
    }
}
