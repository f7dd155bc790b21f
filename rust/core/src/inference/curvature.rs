//! The Hessian of the objective at a fit, for leave-one-out.

use faer::{Mat, Side};

use super::hessian::Space;
use super::inverse::Dependence;
use super::{Fitted, dense};
use crate::{Error, Result, Watch};

/// Vectors and the rows of `basis` have an entry for each parameter of `columns`. Values are means.
pub struct Curvature {
    /// Those that have a free parameter, and the intercept's.
    pub columns: Vec<usize>,
    /// Its columns make the Hessian the identity, and the penalty's part of it diagonal. Parameters that are not free
    /// get zeros, and so does one for each direction along which the objective is flat.
    pub basis: Mat<f64>,
    /// That diagonal.
    pub penalty_shares: Vec<f64>,
    pub penalty_gradient: Vec<f64>,
    /// The total weight of the rows.
    pub weight: f64,
    pub is_singular: bool,
}

impl Fitted<'_> {
    pub(super) fn dependence(&self) -> Dependence {
        if self.has_full_rank { Dependence::Unexpected } else { Dependence::ByRank }
    }
}

impl Curvature {
    pub fn at(fitted: &Fitted, watch: &Watch) -> Result<Self> {
        let space = Space::new(fitted, false, watch)?;
        let hessian = space.measure(space.solution())?;
        let inverse = space.invert(space.solution(), &hessian, &space.moving, fitted.dependence())?;
        let (mut basis, is_singular) = (inverse.basis, inverse.flat.ncols() > 0);
        let (size, root) = (basis.ncols(), space.penalty_hessian.root_times(basis.as_ref()));
        let mut penalty_shares = vec![0.0; size];
        if root.nrows() > 0 && size > 0 {
            let of_penalty = dense::gram(root.as_ref(), watch)?;
            let eigen = watch.outlast(4 * size.pow(3), move || of_penalty.self_adjoint_eigen(Side::Lower))?;
            let eigen = eigen.map_err(|_| Error::Input("the penalty's Hessian cannot be factorised".into()))?;
            basis = dense::product(basis.as_ref(), eigen.U(), watch)?;
            penalty_shares = eigen.S().column_vector().iter().copied().collect();
        }
        let (penalty_gradient, weight) = (space.penalty_gradient(fitted.params), hessian.weight);
        Ok(Self { columns: space.columns, basis, penalty_shares, penalty_gradient, weight, is_singular })
    }
}
