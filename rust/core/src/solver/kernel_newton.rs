//! Newton's method for more columns than rows, under a ridge on every coefficient or on none.
//!
//! The coefficients are a combination Λ⁻¹Xᵀα of the rows, where Λ is the ridge. So a step solves for α, with the kernel
//! matrix XΛ⁻¹Xᵀ (Chapelle 2007). Each solves for what the last has left, which refines away the matrix's rounding.

use faer::Mat;
use faer::traits::math_utils::from_f64;

use super::line_search::{Path, Trial, search};
use super::{Progress, Solver, Traits};
use crate::Result;
use crate::certify::{self, Evidence};
use crate::linalg::{Precision, RoughFactor};
use crate::loss::Kind;
use crate::objective::{MATRIX_SPEED, Objective, Point, difference};
use crate::query::{Query, Request, RowTerms, Submatrix, combine_rows};
use crate::simd::{axpy, dot};

const PATIENCE: usize = 3;
/// A row's curvature counts as at least this share of the mean, since the step divides by its root.
const LEAST_CURVATURE: f64 = 1e-12;

pub struct KernelNewton<T> {
    /// Λ⁻¹ for each column, or 1 without a ridge. It is zero for a column that cannot move.
    inverse_ridges: Vec<f64>,
    has_ridge: bool,
    /// Over the rows of positive weight, divided by `unit`² and with a constant added to each entry if there is an intercept.
    /// As α then sums to zero that changes no step, and it keeps the matrix of centred rows definite.
    kernel: Mat<T>,
    unit: f64,
    /// The roots of the rows' curvatures, and the factor of the step's matrix.
    factor: Option<(Vec<f64>, RoughFactor<T>)>,
    /// The minimiser of the last model, and its α.
    target: Vec<f64>,
    alpha: Vec<f64>,
}

impl<T: Precision> KernelNewton<T> {
    /// The work of its kernel matrix and of one factorisation.
    pub fn price(rows: usize, columns: usize) -> f64 {
        let speed = MATRIX_SPEED * (size_of::<f64>() / size_of::<T>()) as f64;
        (rows as f64).powi(2) * (columns as f64 + rows as f64 / 3.0) / speed
    }

    pub fn new() -> Self {
        let (inverse_ridges, target, alpha) = Default::default();
        Self { inverse_ridges, has_ridge: false, kernel: Mat::new(), unit: 1.0, factor: None, target, alpha }
    }

    /// The rank of the centred columns, which is known without a ridge.
    pub fn rank(&self, objective: &Objective) -> Option<usize> {
        (!self.has_ridge && self.factor.is_some())
            .then(|| self.alpha.len() - usize::from(objective.statistics.intercept))
    }

    fn terms(objective: &Objective, params: &[f64]) -> Result<RowTerms> {
        objective.meter.charge(1.0, objective.pass_work())?;
        let query = Query { shift: objective.shift(), ..Query::new(Request::Gradient, params, 1) };
        RowTerms::of(
            objective.dataset.source().expect("the plan has checked it"),
            objective.loss,
            &query,
            objective.watch,
        )
    }

    fn measure_kernel(&mut self, objective: &Objective, rows: &[usize]) -> Result<()> {
        let columns: Vec<usize> = (0..objective.layout.columns).filter(|j| self.inverse_ridges[*j] > 0.0).collect();
        objective.meter.charge(1.0, Self::price(rows.len(), columns.len()))?;
        self.unit = dot(&self.inverse_ridges, &objective.statistics.square[..self.inverse_ridges.len()]).sqrt();
        let factors: Vec<f64> = columns.iter().map(|j| self.inverse_ridges[*j].sqrt() / self.unit).collect();
        let (source, shift) = (objective.dataset.source().expect("the plan has checked it"), objective.shift());
        let (row_factors, columns, column_factors) = (&vec![1.0; rows.len()][..], &columns[..], &factors[..]);
        self.kernel =
            Submatrix { source, shift, rows, row_factors, columns, column_factors }.kernel(objective.watch)?;
        if objective.statistics.intercept {
            let constant: T = from_f64(1.0 / rows.len() as f64);
            (0..rows.len())
                .for_each(|j| self.kernel.col_as_slice_mut(j)[j..].iter_mut().for_each(|entry| *entry += constant));
        }
        self.alpha = vec![0.0; rows.len()];
        Ok(())
    }

    /// Factorises √H·K·√H, plus the identity under a ridge. `None` if that is singular at this precision.
    fn factorise(&self, objective: &Objective, terms: &RowTerms) -> Result<Option<(Vec<f64>, RoughFactor<T>)>> {
        let size = terms.rows.len();
        objective.meter.charge(0.0, Self::price(size, 0))?;
        let least = LEAST_CURVATURE * terms.curvatures.iter().sum::<f64>() / size as f64;
        let roots: Vec<f64> = terms.curvatures.iter().map(|h| (h.max(least) / terms.weight).sqrt()).collect();
        let factors: Vec<f64> = roots.iter().map(|root| root * self.unit).collect();
        let factor = RoughFactor::new(&self.kernel, &factors, &vec![f64::from(self.has_ridge); size], objective.watch)?;
        Ok(factor.filter(|factor| least > 0.0 && factor.least_eigenvalue().is_some()).map(|factor| (roots, factor)))
    }

    /// Moves the target to the minimiser of the quadratic model that has these terms.
    fn retarget(&mut self, objective: &Objective, terms: &RowTerms, target_scores: &[f64]) -> Result<()> {
        let (roots, factor) = self.factor.as_ref().expect("factorised before it is used");
        let left_over = |i: usize| {
            let slope = terms.slopes[i] / terms.weight + roots[i].powi(2) * (target_scores[i] - terms.scores[i]);
            -(slope + if self.has_ridge { self.alpha[i] } else { 0.0 }) / roots[i]
        };
        let mut solved: Vec<f64> = (0..roots.len()).map(left_over).collect();
        factor.solve(&mut solved);
        if objective.statistics.intercept {
            // The intercept is the multiplier that keeps the sum of α at zero.
            let mut response = roots.clone();
            factor.solve(&mut response);
            let step = (dot(roots, &solved) + self.alpha.iter().sum::<f64>()) / dot(roots, &response);
            axpy(-step, &response, &mut solved);
            self.target[objective.layout.columns] += step;
        }
        let mut changes = crate::zeros(objective.shape().rows)?;
        for (i, row) in terms.rows.iter().enumerate() {
            changes[*row] = roots[i] * solved[i];
            self.alpha[i] += changes[*row];
        }
        objective.meter.charge(1.0, objective.pass_work())?;
        let source = objective.dataset.source().expect("the plan has checked it");
        let combination = combine_rows(source, objective.shift(), &changes, objective.watch)?;
        self.target
            .iter_mut()
            .zip(combination)
            .zip(&self.inverse_ridges)
            .for_each(|((w, sum), inverse)| *w += inverse * sum);
        Ok(())
    }
}

impl<T: Precision> Solver for KernelNewton<T> {
    fn traits(&self) -> Traits {
        Traits { patience: Some(PATIENCE), is_exacting: true, needs_smoothing: false }
    }

    fn begin(&mut self, objective: &Objective, params: Vec<f64>) -> Result<Point> {
        let ridge = objective.penalty.ridge();
        self.has_ridge = ridge[0] > 0.0;
        let inverse =
            |j: usize| if self.has_ridge { 1.0 / ridge[j] } else { f64::from(!objective.statistics.is_void[j]) };
        self.inverse_ridges = (0..objective.layout.columns).map(inverse).collect();
        self.target = objective.first_guess();
        // Without a ridge nothing would remove the part of a start that lies outside the span of the rows.
        objective.evaluate(if self.has_ridge { params } else { self.target.clone() })
    }

    /// Without a ridge the rows can be fitted exactly, so the gap is the risk.
    fn predict(&mut self, objective: &Objective, point: &mut Point, _aim: f64) -> Result<f64> {
        Ok(match self.has_ridge {
            true => certify::gap_by_ridge(objective, point, f64::INFINITY).unwrap_or(f64::INFINITY),
            false if self.factor.is_none() => f64::INFINITY,
            false => point.risk,
        })
    }

    /// If the gradient is not enough, the next solver in the plan has better evidence than conjugate gradients would.
    fn evidence(&mut self, _objective: &Objective, _point: &mut Point, _is_last: bool) -> Result<Evidence> {
        Ok(Evidence::Gradient { thorough: false })
    }

    fn step(&mut self, objective: &Objective, point: &Point, _report: &dyn Fn(f64)) -> Result<Progress> {
        let terms = Self::terms(objective, &point.params)?;
        if self.alpha.is_empty() {
            self.measure_kernel(objective, &terms.rows)?;
        }
        if self.factor.is_none() || objective.kind() != Kind::Quadratic {
            self.factor = self.factorise(objective, &terms)?;
        }
        if self.factor.is_none() {
            return Ok(Progress::Outgrown);
        }
        let at_target = (self.target != point.params).then(|| Self::terms(objective, &self.target)).transpose()?;
        self.retarget(objective, &terms, &at_target.as_ref().unwrap_or(&terms).scores)?;
        let path = Path::Straight { direction: &difference(&self.target, &point.params), to: &self.target };
        // A target that is no lower still brings the next one nearer.
        Ok(search(objective, point, path, Trial::default())?
            .map_or(Progress::Adjusted, |(next, _)| Progress::Moved(next)))
    }
}
