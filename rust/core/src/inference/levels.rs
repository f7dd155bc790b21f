//! Inverts a Hessian whose large factors are eliminated, as in the Frisch-Waugh-Lovell theorem.
//!
//! Each other column is taken less its regression on the levels, and only those residuals get a dense matrix. One
//! factor's block is diagonal, so its levels keep their errors. That of several is solved by conjugate gradients.

use std::ops::Range;
use std::sync::Arc;

use faer::{Mat, MatRef};

use super::dense;
use super::hessian::{Hessian, Space};
use super::inverse::{EXACTLY_FLAT, Inverse, step_in, without};
use crate::fit::Problem;
use crate::linalg::cut_columns;
use crate::objective::{Accuracy, Elimination, Meter, Objective};
use crate::query::FactorHessian;
use crate::simd::axpy;
use crate::{Error, Result, Watch, parallel};

/// With fewer levels, a dense matrix takes only milliseconds.
const LEAST_LEVELS: usize = 500;
/// A second factor is eliminated only if the basis would otherwise have more entries than this.
const MOST_ENTRIES: usize = 1 << 25;
/// This share of the diagonal keeps the block of several factors definite, and lies well below any curvature that counts.
const DAMPING: f64 = 1e-13;
const ACCURACY: Accuracy = Accuracy { reduction: 1e-9, residual: 0.0 };

/// The factors to eliminate, the widest first.
pub fn large_factors(problem: &Problem) -> Vec<Range<usize>> {
    let (shape, mut large) = (problem.dataset.shape(), Vec::new());
    // What was found in the rows of one partition need not hold in the others.
    if problem.outputs > 1 || !(shape.factors.are_declared || problem.dataset.source().is_some()) {
        return large;
    }
    let mut others = shape.columns + 1;
    for span in shape.factors.spans().filter(|span| span.len() >= LEAST_LEVELS) {
        if large.is_empty() || others.saturating_mul(shape.columns) > MOST_ENTRIES {
            others -= span.len();
            large.push(span);
        }
    }
    large
}

/// The product of a Hessian with each column of a matrix.
pub fn times(hessian: &FactorHessian, matrix: &Mat<f64>, watch: &Watch) -> Result<Mat<f64>> {
    let mut products = Mat::zeros(matrix.nrows(), matrix.ncols());
    parallel::each(cut_columns(products.as_mut(), 1), watch, |(c, mut out)| {
        out.copy_from(MatRef::from_column_major_slice(&hessian.times(matrix.col_as_slice(c)), out.nrows(), 1));
        watch.check()
    })?;
    Ok(products)
}

/// The block of the Hessian over the levels that have any curvature.
struct Levels<'a> {
    /// By column, the inverse of its diagonal, and zero elsewhere.
    inverses: Vec<f64>,
    of_several: Option<(Elimination, Objective<'a>)>,
}

impl Levels<'_> {
    /// The step in the levels alone that balances this gradient.
    fn step(&mut self, gradient: &[f64]) -> Result<Vec<f64>> {
        let Some((system, objective)) = &mut self.of_several else {
            return Ok(gradient.iter().zip(&self.inverses).map(|(slope, inverse)| -slope * inverse).collect());
        };
        let solved = system.solve(objective, gradient, ACCURACY)?;
        let failure =
            || Error::Input("the large factors are too weakly connected for standard errors: drop one".into());
        solved.converged.then_some(solved.step).ok_or_else(failure)
    }
}

impl Space<'_> {
    pub fn eliminate(&self, matrix: &Arc<FactorHessian>, hessian: &Hessian, places: &[usize]) -> Result<Inverse> {
        let (ridge, watch, meter) = (self.penalty.ridge(), self.watch, &Meter::default());
        let mut diagonal = matrix.diagonal();
        axpy(1.0, ridge, &mut diagonal);
        let is_level = |j: &usize| self.large_factors.iter().any(|span| span.contains(j));
        let (all_levels, others): (Vec<usize>, Vec<usize>) = places.iter().copied().partition(is_level);
        let (live, empty): (Vec<usize>, Vec<usize>) =
            all_levels.iter().partition(|j| diagonal[**j] >= f64::MIN_POSITIVE);

        let (mut inverses, mut added) = (vec![0.0; diagonal.len()], vec![None; diagonal.len()]);
        for j in live.iter().copied() {
            (inverses[j], added[j]) = (diagonal[j].recip(), Some(ridge[j] + DAMPING * diagonal[j]));
        }
        let mut levels = Levels { inverses, of_several: None };
        if self.large_factors.len() > 1 {
            let objective = self.objective(meter)?;
            levels.of_several = Some((Elimination::new(&objective, matrix.clone(), &added)?, objective));
        }
        let (residuals, schur) = self.schur_complement(matrix, &mut levels, &others)?;

        let (rows, scale): (Vec<usize>, _) = ((0..others.len()).collect(), (&diagonal[..], hessian.curvature));
        let independent = self.independent(&schur, &rows, |row| others[row], scale)?;
        let root = dense::inverse_root(dense::part(&schur, &independent), watch)?;
        let root = root.ok_or_else(|| Error::Input("the columns of X cannot be factorised".into()))?;
        let root = dense::spread_rows(root, &independent, others.len());
        let flat = self.flat_directions(&schur, &root, &without(&rows, &independent))?;
        let mut flat = dense::product(residuals.as_ref(), flat.as_ref(), watch)?;
        self.lengthen(&mut flat, scale)?;
        if !empty.is_empty() {
            let last = flat.ncols();
            flat.resize_with(diagonal.len(), last + 1, |_, _| 0.0);
            empty.iter().for_each(|j| flat[(*j, last)] = EXACTLY_FLAT);
        }

        let basis = dense::product(residuals.as_ref(), root.as_ref(), watch)?;
        let mut step = levels.step(&hessian.gradient)?;
        axpy(1.0, &step_in(&basis, &hessian.gradient), &mut step);
        let mut kept: Vec<usize> = independent.iter().map(|row| others[*row]).chain(live).collect();
        kept.sort_unstable();
        Ok(Inverse { kept, basis, of_levels: levels.inverses, flat, is_well_conditioned: true, step })
    }

    /// Each of the other columns less its regression on the levels, as a direction, and the Hessian over those.
    fn schur_complement(
        &self,
        matrix: &FactorHessian,
        levels: &mut Levels,
        others: &[usize],
    ) -> Result<(Mat<f64>, Mat<f64>)> {
        let (ridge, watch) = (self.penalty.ridge(), self.watch);
        let units = Mat::from_fn(ridge.len(), others.len(), |j, c| f64::from(j == others[c]));
        let mut residuals = times(matrix, &units, watch)?;
        drop(units);
        for (c, own) in others.iter().enumerate() {
            let step = levels.step(residuals.col_as_slice(c))?;
            residuals.col_as_slice_mut(c).copy_from_slice(&step);
            residuals[(*own, c)] = 1.0;
        }
        let mut products = times(matrix, &residuals, watch)?;
        for c in 0..others.len() {
            let terms = products.col_as_slice_mut(c).iter_mut().zip(residuals.col_as_slice(c)).zip(ridge);
            terms.for_each(|((product, entry), ridge)| *product += ridge * entry);
        }
        let schur = match levels.of_several {
            // The error of an iterative solve enters this form only by its square.
            Some(_) => dense::product(residuals.transpose(), products.as_ref(), watch)?,
            None => Mat::from_fn(others.len(), others.len(), |a, c| products[(others[a], c)]),
        };
        Ok((residuals, crate::linalg::symmetric(schur, 1.0)))
    }
}
