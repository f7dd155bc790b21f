//! The Hessian of the objective at a fit, as a basis in which it is the identity.

use faer::{Mat, Side};

use super::penalty::PenaltyHessian;
use super::{Fitted, dense};
use crate::certify::{Rank, dependent_columns, is_well_conditioned};
use crate::fit::Problem;
use crate::kernel::add_to_triangle;
use crate::loss::Form;
use crate::objective::{ColumnStatistics, Meter, Needs, Objective, Origin};
use crate::penalty::Penalty;
use crate::query::Request;
use crate::{Error, Result, Watch, afford};

/// While the variance inflation factors sum to less than this, an inverse from sums of products has ten digits.
const MOST_INFLATION: f64 = 1e6;
/// A covariance holds at most about this many matrices of the size of the Hessian at a time.
const MATRICES: usize = 8;

/// Vectors and the rows of `basis` have an entry, or *place*, for each parameter of `columns`. Values are means.
pub struct Curvature {
    /// Those that have a free parameter.
    pub columns: Vec<usize>,
    /// Its columns make the Hessian the identity. Parameters that are not free, or not identified, get zeros.
    pub basis: Mat<f64>,
    /// The columns that the basis leaves out, since the objective is flat along a combination of each with others.
    pub aliased: Vec<usize>,
    /// Whether sums of products of the columns as they are keep enough digits.
    pub is_well_conditioned: bool,
    pub risk: f64,
    /// The total weight of the rows.
    pub weight: f64,
    pub risk_gradient: Vec<f64>,
    pub penalty_gradient: Vec<f64>,
    penalty: PenaltyHessian,
}

/// For each parameter, whether the model has it and it lies on no kink or bound.
pub fn free_parameters(penalty: &Penalty, params: &[f64], outputs: usize, intercept: bool) -> Vec<bool> {
    let mut free: Vec<bool> = penalty.active(params).into_iter().map(|is_active| !is_active).collect();
    free[params.len() - outputs..].fill(intercept);
    free
}

impl Curvature {
    pub fn at(fitted: &Fitted, watch: &Watch) -> Result<Self> {
        let (Problem { loss, outputs, intercept, standardize, .. }, params) = (&fitted.problem, fitted.params);
        let (layout, mut penalty) = (fitted.layout(), fitted.problem.penalty.clone());
        let free = free_parameters(&penalty, params, *outputs, *intercept);
        let columns: Vec<usize> =
            (0..=layout.columns).filter(|j| free[layout.parameters_of(*j)].contains(&true)).collect();
        let parameters = layout.parameters_of_all(&columns);
        afford(MATRICES.saturating_mul(parameters.len().saturating_pow(2)))?;

        let statistics = (*standardize || !fitted.has_full_rank).then(|| statistics(fitted, watch)).transpose()?;
        if let Some(statistics) = statistics.as_ref().filter(|_| *standardize) {
            penalty = penalty.standardized(|i| statistics.deviation(layout.column_of(i)));
        }
        // Adding a number to all classes of a column changes no loss. So the last class is held while the Hessian is
        // inverted, and the basis is then made to sum to zero over the classes.
        let is_centred = |j: usize| layout.has_class_shift() && !free[layout.parameters_of(j)].contains(&false);
        let is_held = |i: usize| !free[i] || (i + 1).is_multiple_of(*outputs) && is_centred(layout.column_of(i));

        let sums = fitted.ask(*loss, Request::Hessian { columns: &columns, basis: None }, watch)?;
        let weight = sums.loss.weight();
        let ridge_gradient: Vec<f64> = params.iter().zip(penalty.ridge()).map(|(w, ridge)| ridge * w).collect();
        let penalty_gradient = penalty.least_subgradient(params, &ridge_gradient);
        let mut found = Self {
            basis: Mat::new(),
            aliased: Vec::new(),
            is_well_conditioned: true,
            risk: sums.loss.mean(),
            weight,
            risk_gradient: parameters.iter().map(|i| sums.vector[*i] / weight).collect(),
            penalty_gradient: parameters.iter().map(|i| penalty_gradient[*i]).collect(),
            penalty: PenaltyHessian::new(&penalty, params, layout, &columns, is_centred),
            columns: columns.clone(),
        };
        let mut hessian = crate::linalg::symmetric(sums.matrix.unwrap_or_else(Mat::new), 1.0 / weight);
        found.penalty.add_to(&mut hessian);

        let column_at = |place: usize| layout.column_of(parameters[place]);
        let mut places: Vec<usize> = (0..parameters.len()).filter(|place| !is_held(parameters[*place])).collect();
        if let Some(statistics) = &statistics {
            let curvature = sums.curvature / weight;
            let noise = |a: usize| curvature * statistics.noise[column_at(places[a])].powi(2);
            if !is_well_conditioned(part(&hessian, &places), noise, watch)? {
                found.aliased = aliased_columns(fitted, (statistics, &penalty), &columns, curvature, watch)?;
                places.retain(|place| !found.aliased.contains(&column_at(*place)));
            }
        }
        let inverse = match accurate_inverse_root(hessian, &places, watch)? {
            Some(inverse) => inverse,
            None => {
                let statistics = statistics.map_or_else(|| self::statistics(fitted, watch), Ok)?;
                found.inverse_root_by_qr(fitted, &statistics, &mut places, watch)?
            }
        };
        found.basis = spread_rows(inverse, &places, parameters.len());
        for place in (0..columns.len()).filter(|place| is_centred(columns[*place])) {
            (0..places.len()).for_each(|c| layout.centre_classes(found.basis.col_as_slice_mut(c), place));
        }
        Ok(found)
    }

    /// From a QR factorisation of the weighted rows, which squares no condition number. It removes from `places` those
    /// along which the objective is flat, as it may be under Huber's loss even where the columns are independent.
    fn inverse_root_by_qr(
        &mut self,
        fitted: &Fitted,
        statistics: &ColumnStatistics,
        places: &mut Vec<usize>,
        watch: &Watch,
    ) -> Result<Mat<f64>> {
        self.is_well_conditioned = false;
        let sums = fitted.ask(fitted.problem.loss, Request::HessianRoot(&self.columns), watch)?;
        let of_risk = sums.matrix.expect("asked for") * (1.0 / self.weight.sqrt());
        let of_penalty = self.penalty.root_times(Mat::identity(of_risk.nrows(), of_risk.nrows()).as_ref());
        let root = faer::concat![[of_risk], [of_penalty]];
        let column_at = |place: usize| self.columns[place / fitted.problem.outputs];
        let noise_at = |place: &usize| {
            let j = column_at(*place);
            let relative = statistics.noise[j] / statistics.square[j].sqrt().max(f64::MIN_POSITIVE);
            let of_arithmetic = statistics.precision * root.col(*place).norm_l2();
            (relative * of_risk.col(*place).norm_l2()).max(of_arithmetic).max(f64::MIN_POSITIVE)
        };
        let triangle_over = |places: &[usize]| {
            let rows = Mat::from_fn(root.nrows(), places.len(), |i, c| root[(i, places[c])]);
            watch.outlast(rows.nrows() * rows.ncols().pow(2), move || {
                let mut triangle = Mat::zeros(rows.ncols(), rows.ncols());
                add_to_triangle(&mut triangle, rows);
                triangle
            })
        };
        let (triangle, noise): (_, Vec<f64>) = (triangle_over(places)?, places.iter().map(noise_at).collect());
        let inverse = dense::triangular_inverse(triangle.as_ref(), watch)?;
        // This bounds the least singular value from below, which most often spares a decomposition.
        if inverse.row_iter().zip(&noise).map(|(row, noise)| (noise * row.norm_l2()).powi(2)).sum::<f64>() < 1.0 {
            return Ok(inverse);
        }
        let flat: Vec<usize> =
            dependent_columns(triangle.as_ref(), &noise, watch)?.iter().map(|c| places[*c]).collect();
        places.retain(|place| !flat.contains(place));
        self.aliased.extend(flat.into_iter().map(column_at));
        dense::triangular_inverse(triangle_over(places)?.as_ref(), watch)
    }

    /// The effective number of parameters: the trace of the inverse Hessian times that of the risk.
    pub fn effective_parameters(&self) -> f64 {
        self.basis.ncols() as f64 - self.penalty.root_times(self.basis.as_ref()).squared_norm_l2()
    }

    /// Rotates the basis so that the penalty's Hessian is diagonal in it too, and returns that diagonal.
    pub fn diagonalise_penalty(&mut self, watch: &Watch) -> Result<Vec<f64>> {
        let (size, root) = (self.basis.ncols(), self.penalty.root_times(self.basis.as_ref()));
        if root.nrows() == 0 || size == 0 {
            return Ok(vec![0.0; size]);
        }
        let hessian = dense::gram(root.as_ref(), watch)?;
        let eigen = watch.outlast(4 * size.pow(3), move || hessian.self_adjoint_eigen(Side::Lower))?;
        let eigen = eigen.map_err(|_| Error::Input("the penalty's Hessian cannot be factorised".into()))?;
        self.basis = dense::product(self.basis.as_ref(), eigen.U(), watch)?;
        Ok(eigen.S().column_vector().iter().copied().collect())
    }
}

/// The column statistics about the fit's own shift, which depends on its algorithm.
fn statistics(fitted: &Fitted, watch: &Watch) -> Result<ColumnStatistics> {
    let Problem { dataset, loss, intercept, standardize, .. } = fitted.problem;
    let needs = Needs { exact: standardize, centred: false };
    let mut all =
        ColumnStatistics::measure((dataset, loss, fitted.layout()), intercept, needs, &Meter::default(), watch)?;
    let at = |shift: &[f64], j: usize| shift.get(j).copied().unwrap_or(0.0);
    for j in 0..all.shifted_mean.len() {
        all.shifted_mean[j] += at(&all.shift, j) - at(fitted.shift, j);
        all.square[j] = all.variance[j] + all.shifted_mean[j].powi(2);
        all.noise[j] = all.noise[j].max(all.precision * all.square[j].sqrt());
    }
    Ok(ColumnStatistics { shift: fitted.shift.to_vec(), ..all })
}

/// Those of the columns without a penalty that the others can stand in for, by the rule that fits use.
fn aliased_columns(
    fitted: &Fitted,
    (statistics, penalty): (&ColumnStatistics, &Penalty),
    columns: &[usize],
    curvature: f64,
    watch: &Watch,
) -> Result<Vec<usize>> {
    let (Problem { dataset, loss, .. }, layout, meter) = (&fitted.problem, fitted.layout(), &Meter::default());
    let (dataset, loss, origin, form) = (*dataset, *loss, Origin::Shift, Form::default());
    let objective = Objective { dataset, loss, layout, statistics, penalty, meter, watch, origin, stride: 1, form };
    let (live, mut aliased): (Vec<usize>, Vec<usize>) = columns.iter().partition(|j| !statistics.is_void[**j]);
    let unconstrained = penalty.unconstrained();
    aliased.retain(|j| unconstrained[layout.parameters_of(*j).start]);
    aliased.extend(Rank::new(&objective, &live, curvature)?.aliased);
    Ok(aliased)
}

fn part(matrix: &Mat<f64>, places: &[usize]) -> Mat<f64> {
    Mat::from_fn(places.len(), places.len(), |a, b| matrix[(places[a], places[b])])
}

/// The inverse of Cholesky's factor of the Hessian over these places, unless it has lost too many digits.
fn accurate_inverse_root(hessian: Mat<f64>, places: &[usize], watch: &Watch) -> Result<Option<Mat<f64>>> {
    let diagonal: Vec<f64> = places.iter().map(|place| hessian[(*place, *place)]).collect();
    let hessian = if places.len() < hessian.nrows() { part(&hessian, places) } else { hessian };
    let inflation = |inverse: &Mat<f64>| -> f64 {
        inverse.col_iter().map(|column| column.iter().zip(&diagonal).map(|(b, h)| b * h * b).sum::<f64>()).sum()
    };
    Ok(dense::inverse_root(hessian, watch)?.filter(|inverse| inflation(inverse) < MOST_INFLATION))
}

/// A matrix of `count` rows, with those of `rows` at these places and zeros elsewhere.
fn spread_rows(rows: Mat<f64>, places: &[usize], count: usize) -> Mat<f64> {
    if places.len() == count {
        return rows;
    }
    let mut all = Mat::zeros(count, rows.ncols());
    for c in 0..rows.ncols() {
        places.iter().zip(rows.col_as_slice(c)).for_each(|(place, value)| all[(*place, c)] = *value);
    }
    all
}
