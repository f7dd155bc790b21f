//! A generalised inverse of a Hessian, and the directions along which it is flat.

use faer::{ColRef, Mat};

use super::dense;
use super::hessian::{Hessian, Matrix, Site, Space};
use crate::Result;
use crate::certify::{dependent_columns, is_well_conditioned};
use crate::kernel::add_to_triangle;
use crate::query::Request;
use crate::simd::dot;

/// While the variance inflation factors sum to less than this, an inverse from sums of products has ten digits.
const MOST_INFLATION: f64 = 1e6;
/// In sums of products, a curvature below this share of the diagonal cannot be told from rounding.
const LEAST_CURVATURE: f64 = 1e-10;
/// A flat direction is known to this share of its length, at worst.
const FLAT_ACCURACY: f64 = 1e-7;
/// The length of a flat direction that is known exactly. Its square is finite.
pub const EXACTLY_FLAT: f64 = 1e100;

/// How dependent places are found.
#[derive(Clone, Copy, PartialEq)]
pub enum Dependence {
    /// The columns are known to be independent. The objective may still be flat, as under Huber's loss.
    Unexpected,
    /// By the rule that gives a fit its rank, which tells nearly dependent columns from dependent ones.
    ByRank,
    /// From the matrix alone. That is for some of the rows, where all of them give a well-conditioned one.
    ByMatrix,
}

/// The inverse over the `kept` places is basis·basisᵀ, plus the inverse of the block of any eliminated levels.
pub struct Inverse {
    pub kept: Vec<usize>,
    /// Its columns make the Hessian the identity.
    pub basis: Mat<f64>,
    /// By place, the inverse diagonal of the eliminated levels, and zero elsewhere. Empty if there are none.
    pub of_levels: Vec<f64>,
    /// They span the directions with no curvature. Each is so long that a linear function of the parameters is
    /// identified if it moves less along them than along the basis. All levels with no curvature share one.
    pub flat: Mat<f64>,
    /// Whether sums of products of the columns as they are keep enough digits.
    pub is_well_conditioned: bool,
    /// Newton's step, by place.
    pub step: Vec<f64>,
}

impl Space<'_> {
    pub fn invert(&self, site: Site, hessian: &Hessian, places: &[usize], rule: Dependence) -> Result<Inverse> {
        let matrix = match &hessian.matrix {
            Matrix::Dense(matrix) => matrix,
            Matrix::Factors(matrix) => return self.eliminate(matrix, hessian, places),
        };
        let diagonal: Vec<f64> = matrix.diagonal().column_vector().iter().copied().collect();
        let mut kept: Vec<usize> = places.iter().copied().filter(|place| diagonal[*place] > 0.0).collect();
        if rule == Dependence::ByMatrix {
            kept = self.independent(matrix, &kept, |place| place, (&diagonal, hessian.curvature))?;
        } else if rule == Dependence::ByRank {
            let noise = &self.statistics()?.noise;
            let noise = |a: usize| hessian.curvature * noise[self.column_at(kept[a])].powi(2);
            if !is_well_conditioned(dense::part(matrix, &kept), noise, self.watch)? {
                let aliased = self.aliased_columns(hessian.curvature)?;
                kept.retain(|place| !aliased.contains(&self.column_at(*place)));
            }
        }
        let by_cholesky = self.accurate_inverse_root(matrix, &kept)?;
        let is_well_conditioned = by_cholesky.is_some();
        let root = by_cholesky.map_or_else(|| self.inverse_root_by_qr(site, &mut kept), Ok)?;
        let mut basis = dense::spread_rows(root, &kept, diagonal.len());
        let mut flat = self.flat_directions(matrix, &basis, &without(places, &kept))?;
        self.lengthen(&mut flat, (&diagonal, hessian.curvature))?;
        self.centre(&mut basis);
        self.centre(&mut flat);
        let step = step_in(&basis, &hessian.gradient);
        Ok(Inverse { kept, basis, of_levels: Vec::new(), flat, is_well_conditioned, step })
    }

    /// As many of these rows of a matrix of sums of products as are independent. `place_of` gives a row's place.
    pub fn independent(
        &self,
        matrix: &Mat<f64>,
        rows: &[usize],
        place_of: impl Fn(usize) -> usize,
        (diagonal, curvature): (&[f64], f64),
    ) -> Result<Vec<usize>> {
        let noise = &self.statistics()?.noise;
        let floor =
            |place: usize| LEAST_CURVATURE * diagonal[place] + 4.0 * curvature * noise[self.column_at(place)].powi(2);
        let roots: Vec<f64> = rows.iter().map(|row| floor(place_of(*row)).max(f64::MIN_POSITIVE).sqrt()).collect();
        let scaled = Mat::from_fn(rows.len(), rows.len(), |a, b| matrix[(rows[a], rows[b])] / roots[a] / roots[b]);
        if is_well_conditioned(scaled.clone(), |_| 1.0, self.watch)? {
            return Ok(rows.to_vec());
        }
        let dependent = dependent_columns(scaled.as_ref(), &vec![1.0; rows.len()], self.watch)?;
        Ok((0..rows.len()).filter(|a| !dependent.contains(a)).map(|a| rows[a]).collect())
    }

    /// For each dropped row of the matrix, that unit vector less the combination of the basis that stands in for it.
    pub fn flat_directions(&self, matrix: &Mat<f64>, basis: &Mat<f64>, dropped: &[usize]) -> Result<Mat<f64>> {
        let products = Mat::from_fn(matrix.nrows(), dropped.len(), |i, c| -matrix[(i, dropped[c])]);
        let weights = dense::product(basis.transpose(), products.as_ref(), self.watch)?;
        let mut flat = dense::product(basis.as_ref(), weights.as_ref(), self.watch)?;
        dropped.iter().enumerate().for_each(|(c, row)| flat[(*row, c)] = 1.0);
        Ok(flat)
    }

    /// Divides each flat direction by the most that rounding could make it move the scores.
    pub fn lengthen(&self, flat: &mut Mat<f64>, (diagonal, curvature): (&[f64], f64)) -> Result<()> {
        for mut direction in flat.col_iter_mut() {
            let noise = &self.statistics()?.noise;
            let square = |(place, entry): (usize, &f64)| {
                let of_storage = curvature * (4.0 * noise[self.column_at(place)]).powi(2);
                entry * entry * (FLAT_ACCURACY.powi(2) * diagonal[place] + of_storage)
            };
            let rounding = direction.as_ref().iter().enumerate().map(square).sum::<f64>().sqrt();
            direction *= rounding.recip().min(EXACTLY_FLAT);
        }
        Ok(())
    }

    /// The inverse of Cholesky's factor of the Hessian over these places, unless it has lost too many digits.
    fn accurate_inverse_root(&self, hessian: &Mat<f64>, places: &[usize]) -> Result<Option<Mat<f64>>> {
        let diagonal: Vec<f64> = places.iter().map(|place| hessian[(*place, *place)]).collect();
        let inflation = |inverse: &Mat<f64>| -> f64 {
            inverse.col_iter().map(|column| column.iter().zip(&diagonal).map(|(b, h)| b * h * b).sum::<f64>()).sum()
        };
        let inverse = dense::inverse_root(dense::part(hessian, places), self.watch)?;
        Ok(inverse.filter(|inverse| inflation(inverse) < MOST_INFLATION))
    }

    /// From a QR factorisation of the weighted rows, which squares no condition number. It removes from `places` those
    /// along which the objective is flat.
    fn inverse_root_by_qr(&self, site: Site, places: &mut Vec<usize>) -> Result<Mat<f64>> {
        let (statistics, watch) = (self.statistics()?, self.watch);
        let sums = self.ask(site, Request::HessianRoot(&self.columns))?;
        let of_risk = sums.matrix.expect("asked for") * (1.0 / sums.loss.weight().sqrt());
        let of_penalty = self.penalty_hessian.root_times(Mat::identity(of_risk.nrows(), of_risk.nrows()).as_ref());
        let root = faer::concat![[of_risk], [of_penalty]];
        let noise_at = |place: &usize| {
            let j = self.column_at(*place);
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
        dense::triangular_inverse(triangle_over(places)?.as_ref(), watch)
    }
}

/// Those of `all` that are not among the ascending `kept`.
pub fn without(all: &[usize], kept: &[usize]) -> Vec<usize> {
    all.iter().copied().filter(|one| kept.binary_search(one).is_err()).collect()
}

/// −basis·basisᵀ·gradient
pub fn step_in(basis: &Mat<f64>, gradient: &[f64]) -> Vec<f64> {
    let slopes: Vec<f64> = (0..basis.ncols()).map(|c| -dot(basis.col_as_slice(c), gradient)).collect();
    (basis * ColRef::from_slice(&slopes)).iter().copied().collect()
}
