//! More columns than rows: the dual problem, on one reduction of XXᵀ (Saunders, Gammerman and Vovk 1998).
//!
//! With Z the scaled rows times the roots of their shares of the weight, c = (ZZᵀ + lam·I)⁻¹·y gives v = Zᵀc. The
//! residuals should then be lam·c, and the square of what they miss that by is the duality gap.

use faer::{Mat, MatRef};

use super::rows::{Targets, in_order, with_block};
use super::{Candidate, Columns, Reduced, SOLVED, whitener};
use crate::Result;
use crate::certify::DualPoint;
use crate::linalg::{add_gram, add_product};
use crate::objective::{Objective, Origin, Point};

/// Rows are copied out in blocks of about this many values, which stay in cache.
const BLOCK_VALUES: usize = 1 << 15;

pub struct Wide {
    pub targets: Targets,
    /// Zᵀ
    penalised: Mat<f64>,
    /// The free columns and y, each times the roots of the shares.
    free: Mat<f64>,
    responses: Mat<f64>,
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

/// The targets, Zᵀ and the transposed free columns. They are about the mean, since projecting that out would cancel.
fn copy_rows(objective: &Objective, columns: &Columns, total_weight: f64) -> Result<(Targets, Mat<f64>, Mat<f64>)> {
    let (source, statistics) = (objective.dataset.source().expect("checked before"), objective.statistics);
    let shape = source.shape();
    let mut left_to_subtract = statistics.shifted_mean.clone();
    left_to_subtract.resize(shape.columns + 1, 0.0);
    let inverse_scales: Vec<f64> = columns.scales.iter().map(|scale| 1.0 / scale).collect();
    let block_rows = shape.block_rows.max(BLOCK_VALUES / shape.columns);
    let copy_block = |index: usize| {
        with_block(
            source,
            index * block_rows..shape.rows.min((index + 1) * block_rows),
            objective.shift(),
            |x, targets| {
                let roots: Vec<f64> = targets.weights.iter().map(|weight| (weight / total_weight).sqrt()).collect();
                let entry = |j: usize, i: usize| roots[i] * (x[(i, j)] - left_to_subtract[j]);
                let penalised = Mat::from_fn(columns.penalised.len(), x.nrows(), |a, i| {
                    entry(columns.penalised[a], i) * inverse_scales[a]
                });
                Ok((targets, penalised, Mat::from_fn(columns.free.len(), x.nrows(), |a, i| entry(columns.free[a], i))))
            },
        )
    };
    let mut all = Targets::default();
    let [mut penalised, mut free] = [&columns.penalised, &columns.free].map(|kept| {
        let mut matrix = Mat::with_capacity(kept.len(), shape.rows);
        matrix.resize_with(kept.len(), 0, |_, _| 0.0);
        matrix
    });
    in_order(
        shape.rows.div_ceil(block_rows),
        shape.foreign,
        objective.watch,
        copy_block,
        |(targets, own, own_free)| {
            let first = all.y.len();
            all.append(targets);
            penalised.resize_with(own.nrows(), all.y.len(), |a, i| own[(a, i - first)]);
            free.resize_with(own_free.nrows(), all.y.len(), |a, i| own_free[(a, i - first)]);
        },
    )?;
    Ok((all, penalised, free))
}

impl Wide {
    pub fn new(objective: &Objective, columns: &Columns, null: &Point, for_left_out: bool) -> Result<Option<Self>> {
        let (targets, penalised, free) = copy_rows(objective, columns, null.weight)?;
        let (rows, free, watch) = (targets.y.len(), free.transpose().to_owned(), objective.watch);
        let Some(whitener) = whitener((free.transpose() * &free).as_ref()) else { return Ok(None) };
        let basis = &free * &whitener;
        let mean = null.params[objective.layout.columns];
        let responses =
            Mat::from_fn(rows, 1, |i, _| (targets.weights[i] / null.weight).sqrt() * (targets.responses[i] - mean));

        let mut lower = Mat::zeros(rows, rows);
        add_gram(lower.as_mut(), 1.0, penalised.as_ref(), watch)?;
        let mut kernel = Mat::from_fn(rows, rows, |i, j| lower[(i.max(j), i.min(j))]);
        let diagonal = lower.diagonal().column_vector();
        let (largest, filler) = (diagonal.norm_max(), diagonal.sum() / rows as f64);
        // With U the basis and P = I − UUᵀ, the matrix PKP + filler·UUᵀ is K − U·halfᵀ − half·Uᵀ.
        let mut half = &kernel * &basis;
        half -=
            &basis * (basis.transpose() * &half + Mat::<f64>::identity(basis.ncols(), basis.ncols()) * filler) * 0.5;
        let (left, right) = (faer::concat![[basis, half]], faer::concat![[half, basis]]);
        add_product(kernel.as_mut(), -1.0, left.as_ref(), right.transpose(), watch)?;
        let reduced = Reduced::new(kernel, largest, for_left_out, watch)?;
        Ok(reduced.map(|reduced| Self { targets, penalised, free, responses, whitener, basis, reduced, filler }))
    }

    /// The right-hand side of the dual problem: y less what the free columns explain.
    pub fn side(&self) -> Mat<f64> {
        let mut side = self.responses.clone();
        project_out(self.basis.as_ref(), &mut side);
        side
    }

    pub fn solve(
        &self,
        objective: &Objective,
        columns: &Columns,
        null: &Point,
        lams: &[f64],
    ) -> Result<Vec<Candidate>> {
        let watch = objective.watch;
        let mut duals = self.reduced.band.solve(lams, self.side(), watch)?;
        project_out(self.basis.as_ref(), &mut duals);
        let mut scaled = Mat::zeros(columns.penalised.len(), lams.len());
        add_product(scaled.as_mut(), 1.0, self.penalised.as_ref(), duals.as_ref(), watch)?;
        let mut residuals = Mat::from_fn(duals.nrows(), lams.len(), |i, _| self.responses[(i, 0)]);
        add_product(residuals.as_mut(), -1.0, self.penalised.transpose(), scaled.as_ref(), watch)?;
        let of_free = &self.whitener * (self.basis.transpose() * &residuals);
        residuals -= &self.free * &of_free;
        let imbalances = self.free.transpose() * &duals;

        let candidate = |(k, lam): (usize, &f64)| {
            let (risk, misses) = (residuals.col(k).squared_norm_l2(), residuals.col(k) - duals.col(k) * *lam);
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
            (value.is_finite() && risk_gap <= SOLVED * value).then_some((point, dual))
        };
        Ok(lams.iter().enumerate().map(candidate).collect())
    }
}
