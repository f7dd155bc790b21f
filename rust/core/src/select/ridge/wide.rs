//! More columns than rows: the dual problem, on one reduction of XXᵀ (Saunders, Gammerman and Vovk 1998).
//!
//! With Z the scaled rows times the roots of their shares of the weight, c = (ZZᵀ + lam·I)⁻¹·y gives v = Zᵀc. The
//! residuals should then be lam·c, and the square of what they miss that by is the duality gap.

use faer::{Mat, MatRef};

use super::rows::{Targets, in_order, with_block};
use super::{Certify, Columns, Purpose, Reduced, SOLVED, whitener};
use crate::certify::DualPoint;
use crate::fit::Solution;
use crate::linalg::{add_gram, add_product, symmetric};
use crate::objective::{Objective, Origin, Point};
use crate::{Result, Watch};

/// Rows are copied out in blocks of about this many values, which stay in cache.
const BLOCK_VALUES: usize = 1 << 15;

pub struct Wide {
    pub targets: Targets,
    /// Z, row after row.
    penalised: Vec<f64>,
    /// ZZᵀ
    pub kernel: Mat<f64>,
    pub dual: Dual,
}

/// The dual problem of some rows.
pub struct Dual {
    /// The free columns and y, each times the roots of the shares.
    pub free: Mat<f64>,
    pub responses: Mat<f64>,
    whitener: Mat<f64>,
    /// An orthonormal basis of the free columns.
    pub basis: Mat<f64>,
    /// ZZᵀ beside that basis, and `filler` times the identity along it, which keeps it regular as lam vanishes.
    pub reduced: Reduced,
    pub filler: f64,
}

/// Takes from the columns of `matrix` their parts along the orthonormal `basis`.
fn project_out(basis: MatRef<f64>, matrix: &mut Mat<f64>) {
    let along = basis * (basis.transpose() * &*matrix);
    *matrix -= along;
}

/// The targets, Z and the free columns. They are about the mean, since projecting that out would cancel.
fn copy_rows(objective: &Objective, columns: &Columns, total_weight: f64) -> Result<(Targets, Vec<f64>, Mat<f64>)> {
    let source = objective.dataset.source().expect("checked before");
    let (shape, mut means) = (source.shape(), objective.statistics.shifted_mean.clone());
    means.resize(shape.columns + 1, 0.0);
    let inverse_scales: Vec<f64> = columns.scales.iter().map(|scale| 1.0 / scale).collect();
    let block_rows = shape.block_rows.max(BLOCK_VALUES / shape.columns);
    let copy_block = |index: usize| {
        let rows = index * block_rows..shape.rows.min((index + 1) * block_rows);
        with_block(source, rows, objective.shift(), |x, targets| {
            let (mut penalised, mut free) = (Vec::with_capacity(x.nrows() * inverse_scales.len()), Vec::new());
            for (row, weight) in x.row_iter().zip(&targets.weights) {
                let root = (weight / total_weight).sqrt();
                let entry = |j: &usize| root * (row[*j] - means[*j]);
                penalised.extend(columns.penalised.iter().zip(&inverse_scales).map(|(j, scale)| entry(j) * scale));
                free.extend(columns.free.iter().map(entry));
            }
            Ok((targets, penalised, free))
        })
    };
    let (mut all, mut free) = (Targets::default(), Vec::new());
    let mut penalised = Vec::with_capacity(shape.rows * inverse_scales.len());
    in_order(shape.rows.div_ceil(block_rows), shape.foreign, objective.watch, copy_block, |mut block| {
        all.append(block.0);
        penalised.append(&mut block.1);
        free.append(&mut block.2);
    })?;
    let free = MatRef::from_row_major_slice(&free, all.places.len(), columns.free.len()).to_owned();
    Ok((all, penalised, free))
}

impl Dual {
    pub fn new(
        mut kernel: Mat<f64>,
        free: Mat<f64>,
        responses: Mat<f64>,
        purpose: Purpose,
        watch: &Watch,
    ) -> Result<Option<Self>> {
        let Some(whitener) = whitener((free.transpose() * &free).as_ref()) else { return Ok(None) };
        let (basis, diagonal) = (&free * &whitener, kernel.diagonal().column_vector());
        let (largest, filler) = (diagonal.norm_max(), diagonal.sum() / kernel.nrows() as f64);
        // With U the basis and P = I − UUᵀ, the matrix PKP + filler·UUᵀ is K − U·halfᵀ − half·Uᵀ.
        let mut half = &kernel * &basis;
        let inner = basis.transpose() * &half + Mat::<f64>::identity(basis.ncols(), basis.ncols()) * filler;
        half -= &basis * inner * 0.5;
        let (left, right) = (faer::concat![[basis, half]], faer::concat![[half, basis]]);
        add_product(kernel.as_mut(), -1.0, left.as_ref(), right.transpose(), watch)?;
        let reduced = Reduced::new(kernel, largest, purpose, watch)?;
        Ok(reduced.map(|reduced| Self { free, responses, whitener, basis, reduced, filler }))
    }

    /// The right-hand side: y less what the free columns explain.
    pub fn side(&self) -> Mat<f64> {
        let mut side = self.responses.clone();
        project_out(self.basis.as_ref(), &mut side);
        side
    }

    /// A column c for each strength.
    pub fn solve(&self, lams: &[f64], watch: &Watch) -> Result<Mat<f64>> {
        let mut duals = self.reduced.band.solve(lams, self.side(), watch)?;
        project_out(self.basis.as_ref(), &mut duals);
        Ok(duals)
    }

    /// The coefficients of the free columns and the residuals, where the penalised columns give the scores left·right.
    pub fn complete(&self, left: MatRef<f64>, right: MatRef<f64>, watch: &Watch) -> Result<[Mat<f64>; 2]> {
        let mut residuals = Mat::from_fn(left.nrows(), right.ncols(), |i, _| self.responses[(i, 0)]);
        add_product(residuals.as_mut(), -1.0, left, right, watch)?;
        let of_free = &self.whitener * (self.basis.transpose() * &residuals);
        residuals -= &self.free * &of_free;
        Ok([of_free, residuals])
    }
}

impl Wide {
    pub fn new(objective: &Objective, columns: &Columns, null: &Point, purpose: Purpose) -> Result<Option<Self>> {
        let (targets, penalised, free) = copy_rows(objective, columns, null.weight)?;
        let (rows, mean) = (targets.y.len(), null.params[objective.layout.columns]);
        let response = |i: usize| (targets.weights[i] / null.weight).sqrt() * (targets.responses[i] - mean);
        let responses = Mat::from_fn(rows, 1, |i, _| response(i));
        let mut lower = Mat::zeros(rows, rows);
        add_gram(
            lower.as_mut(),
            1.0,
            MatRef::from_column_major_slice(&penalised, columns.penalised.len(), rows),
            objective.watch,
        )?;
        let kernel = symmetric(lower, 1.0);
        let dual = Dual::new(kernel.clone(), free, responses, purpose, objective.watch)?;
        Ok(dual.map(|dual| Self { targets, penalised, kernel, dual }))
    }

    pub fn solve(
        &self,
        objective: &Objective,
        columns: &Columns,
        null: &Point,
        lams: &[f64],
        certify: Certify,
    ) -> Result<Vec<Option<Solution>>> {
        let watch = objective.watch;
        let duals = self.dual.solve(lams, watch)?;
        let mut scaled = Mat::zeros(columns.penalised.len(), lams.len());
        let penalised = MatRef::from_column_major_slice(&self.penalised, scaled.nrows(), duals.nrows());
        add_product(scaled.as_mut(), 1.0, penalised, duals.as_ref(), watch)?;
        let [of_free, residuals] = self.dual.complete(penalised.transpose(), scaled.as_ref(), watch)?;
        let imbalances = self.dual.free.transpose() * &duals;

        let finish = |k: usize| {
            let lam = lams[k];
            let (risk, misses) = (residuals.col(k).squared_norm_l2(), residuals.col(k) - duals.col(k) * lam);
            let (value, risk_gap) = (risk + lam * scaled.col(k).squared_norm_l2(), misses.squared_norm_l2());
            // The ridge balances the slopes of the penalised columns exactly, since v was defined by that balance.
            let (mut params, mut gradient) = (vec![0.0; null.params.len()], vec![0.0; null.params.len()]);
            params[objective.layout.columns] = null.params[objective.layout.columns];
            for ((j, scale), v) in columns.penalised.iter().zip(&columns.scales).zip(scaled.col_as_slice(k)) {
                params[*j] = v / scale;
            }
            for (a, j) in columns.free.iter().enumerate() {
                params[*j] += of_free[(a, k)];
                gradient[*j] = -2.0 * lam * imbalances[(a, k)];
            }
            let about_mean = Point {
                params,
                value,
                risk,
                gradient,
                slope_squares: 4.0 * risk,
                hessian: None,
                factor_hessian: None,
                ..*null
            };
            let mut point = objective.translate_point(&about_mean, Origin::Mean);
            let noise = (0..point.params.len()).map(|i| objective.slope_noise(&point, i)).collect();
            let dual =
                DualPoint { risk_gap, slopes: std::mem::take(&mut point.gradient), noise, near: point.params.clone() };
            if value.is_finite() && risk_gap <= SOLVED * value { certify(lam, point, dual) } else { Ok(None) }
        };
        let mut fits = Vec::with_capacity(lams.len());
        in_order(lams.len(), objective.shape().foreign, watch, finish, |fit| fits.push(fit))?;
        Ok(fits)
    }
}
