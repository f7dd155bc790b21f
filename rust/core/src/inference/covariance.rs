//! The covariance of the estimates: the inverse Hessian, or a sandwich (White 1980).

use faer::{ColRef, Mat, MatRef, Side};

use super::{Curvature, Fitted, dense};
use crate::loss::Loss;
use crate::query::{OuterProducts, Request, SparseRow};
use crate::{Error, Result, Watch};

/// An estimate rests on some rows if they give more than this share of its variance under the model.
const LEAST_RELIANCE: f64 = 1e-6;

#[derive(Clone, Copy)]
pub enum Estimator<'a> {
    /// The inverse Hessian of the mean objective. The caller scales it by the sample size and the dispersion.
    Model,
    Sandwich {
        /// Whether a weight stands for repeated rows.
        counts: bool,
        /// HC3 (MacKinnon and White 1985) in place of HC0.
        by_leverage: bool,
        /// For a loss whose curvature is kept positive: one whose curvature is what that adds to the true one.
        surplus: Option<&'a dyn Loss>,
    },
}

/// The estimates to report. Each term has one for each output.
pub struct Terms<'a> {
    /// The column of each term, where the one past the last is the intercept at zero.
    pub columns: &'a [usize],
    /// For a model in another basis than the user's: it takes the coefficients to what they add to the first term,
    /// which is the intercept, and to the other terms.
    pub conversion: Option<MatRef<'a, f64>>,
}

/// Why there is no covariance.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Refusal {
    /// Some columns are aliased.
    NotIdentified,
    /// The true Hessian is not positive definite.
    NotAMinimum,
}

pub struct Covariance {
    /// NaN for the estimates that rest on a row of leverage 1.
    pub matrix: Mat<f64>,
    pub has_full_leverage: bool,
    pub risk: f64,
    /// The effective number of parameters.
    pub parameters: f64,
    /// The squared length of Newton's step, in coordinates where the Hessian is the identity.
    pub decrement: f64,
    /// The mean variance of those coordinates.
    pub mean_variance: f64,
}

pub fn covariance(
    fitted: &Fitted,
    estimator: Estimator,
    terms: &Terms,
    watch: &Watch,
) -> Result<std::result::Result<Covariance, Refusal>> {
    let at = Curvature::at(fitted, watch)?;
    if !at.aliased.is_empty() {
        return Ok(Err(Refusal::NotIdentified));
    }
    let (size, jacobian) = (at.basis.ncols(), jacobian(fitted, &at, terms, watch)?);
    let (mut matrix, mean_variance, exact_rows) = match estimator {
        Estimator::Model => (dense::gram(jacobian.transpose(), watch)?, 1.0, None),
        Estimator::Sandwich { counts, by_leverage, surplus } => {
            let (mut middle, exact_rows) = outer_products(fitted, &at, counts, by_leverage, watch)?;
            if let Some(surplus) = surplus {
                let Some(inverse) = true_inverse(fitted, &at, surplus, watch)? else {
                    return Ok(Err(Refusal::NotAMinimum));
                };
                middle = dense::congruence(middle.as_ref(), inverse.as_ref(), watch)?;
            }
            let mean_variance = middle.diagonal().column_vector().sum() / size.max(1) as f64;
            (dense::congruence(middle.as_ref(), jacobian.transpose(), watch)?, mean_variance, exact_rows)
        }
    };
    // A variance of zero, as of the mean of equal targets, may have been rounded to below it.
    matrix.diagonal_mut().column_vector_mut().iter_mut().filter(|v| **v < 0.0).for_each(|variance| *variance = 0.0);
    let has_full_leverage = exact_rows.is_some();
    for term in exact_rows.map_or(Ok(Vec::new()), |rows| resting_on(rows, &jacobian, watch))? {
        matrix.row_mut(term).fill(f64::NAN);
        matrix.col_mut(term).fill(f64::NAN);
    }
    let gradient = ColRef::from_slice(&at.risk_gradient) + ColRef::from_slice(&at.penalty_gradient);
    let decrement = (at.basis.transpose() * gradient).squared_norm_l2();
    let (risk, parameters) = (at.risk, at.effective_parameters());
    Ok(Ok(Covariance { matrix, has_full_leverage, risk, parameters, decrement, mean_variance }))
}

/// Each direction of the basis as a change of the reported estimates.
fn jacobian(fitted: &Fitted, at: &Curvature, terms: &Terms, watch: &Watch) -> Result<Mat<f64>> {
    let (layout, size) = (fitted.layout(), at.basis.ncols());
    let (parameters, reported) = (layout.parameters_of_all(&at.columns), layout.parameters_of_all(terms.columns));
    let (mut jacobian, mut direction) = (Mat::zeros(reported.len(), size), vec![0.0; layout.size()]);
    for c in 0..size {
        direction.fill(0.0);
        parameters.iter().zip(at.basis.col_as_slice(c)).for_each(|(i, value)| direction[*i] = *value);
        layout.move_intercepts(&mut direction, fitted.shift, -1.0);
        jacobian.col_as_slice_mut(c).iter_mut().zip(&reported).for_each(|(out, i)| *out = direction[*i]);
    }
    let Some(conversion) = terms.conversion else { return Ok(jacobian) };
    for k in 0..layout.outputs {
        let row = |term: usize| layout.parameters_of(term).start + k;
        let coefficients = Mat::from_fn(layout.columns, size, |j, c| jacobian[(row(j + 1), c)]);
        let mut converted = dense::product(conversion, coefficients.as_ref(), watch)?;
        (0..size).for_each(|c| converted[(0, c)] += jacobian[(k, c)]);
        (0..=layout.columns).for_each(|term| jacobian.row_mut(row(term)).copy_from(converted.row(term)));
    }
    Ok(jacobian)
}

/// In the basis: the covariance of the mean gradient, and Σ x·xᵀ over the rows of leverage 1, if there are any.
fn outer_products(
    fitted: &Fitted,
    at: &Curvature,
    counts: bool,
    by_leverage: bool,
    watch: &Watch,
) -> Result<(Mat<f64>, Option<Mat<f64>>)> {
    let shape = fitted.problem.dataset.shape();
    // A leverage needs a dense row in the basis anyway.
    let gains = !by_leverage || SparseRow::pays(shape.entries, shape.dense_columns, shape.columns);
    let is_raw = gains && at.is_well_conditioned && fitted.problem.outputs == 1;
    let inverse = if is_raw && by_leverage { dense::gram(at.basis.transpose(), watch)? } else { Mat::new() };
    let basis = if is_raw { inverse.as_ref() } else { at.basis.as_ref() };
    let total_weight = by_leverage.then_some(at.weight);
    let products = OuterProducts { columns: &at.columns, basis, counts, total_weight, is_raw };
    let sums = fitted.ask(fitted.problem.loss, Request::OuterProducts(products), watch)?;
    let in_basis = |lower: Mat<f64>, scale: f64| {
        let whole = crate::linalg::symmetric(lower, scale);
        if is_raw { dense::congruence(whole.as_ref(), at.basis.as_ref(), watch) } else { Ok(whole) }
    };
    let middle = in_basis(sums.matrix.unwrap_or_else(Mat::new), at.weight.powi(-2))?;
    Ok((middle, sums.full_leverage.map(|sum| in_basis(sum, 1.0)).transpose()?))
}

/// In the basis, the inverse of the Hessian without its surplus, if that is positive definite.
fn true_inverse(fitted: &Fitted, at: &Curvature, surplus: &dyn Loss, watch: &Watch) -> Result<Option<Mat<f64>>> {
    let sums = fitted.ask(surplus, Request::Hessian { columns: &at.columns, basis: Some(at.basis.as_ref()) }, watch)?;
    let mut hessian = crate::linalg::symmetric(sums.matrix.unwrap_or_else(Mat::new), -1.0 / at.weight);
    hessian.diagonal_mut().column_vector_mut().iter_mut().for_each(|entry| *entry += 1.0);
    dense::inverse_root(hessian, watch)?.map(|root| dense::gram(root.transpose(), watch)).transpose()
}

/// The estimates that depend on the y of some rows, given their Σ x·xᵀ in the basis.
fn resting_on(rows: Mat<f64>, jacobian: &Mat<f64>, watch: &Watch) -> Result<Vec<usize>> {
    let size = rows.nrows();
    let eigen = watch.outlast(4 * size.pow(3), move || rows.self_adjoint_eigen(Side::Lower))?;
    let eigen = eigen.map_err(|_| Error::Input("the rows of leverage 1 cannot be factorised".into()))?;
    let rounding = size as f64 * f64::EPSILON * eigen.S()[size - 1];
    let nullity = eigen.S().column_vector().iter().filter(|value| **value <= rounding).count();
    let theirs = dense::product(jacobian.as_ref(), eigen.U().get(.., nullity..), watch)?;
    let relies = |i: &usize| theirs.row(*i).squared_norm_l2() > LEAST_RELIANCE * jacobian.row(*i).squared_norm_l2();
    Ok((0..jacobian.nrows()).filter(relies).collect())
}
