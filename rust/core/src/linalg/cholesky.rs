//! The blocked, right-looking Cholesky factorisation (Golub and Van Loan 2013, section 4.2).

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::traits::RealField;
use faer::traits::math_utils::{from_f64, is_finite, mul, sqrt, zero};
use faer::{ColMut, Mat, MatMut, MatRef, Par};

use super::{add_gram, strips};
use crate::{Result, Watch, parallel};

/// The columns of a panel. Its diagonal block is factorised on one thread.
const PANEL: usize = 192;
/// Up to this size, setting up a matrix product costs more than plain loops take.
const TINY: usize = 24;

/// L with L·Lᵀ equal to a positive definite matrix.
#[derive(Clone)]
pub struct Cholesky<T>(Mat<T>);

impl<T: RealField> Cholesky<T> {
    /// Reads the lower triangle alone. `None` if the matrix is not positive definite.
    pub fn new(mut matrix: Mat<T>, watch: &Watch) -> Result<Option<Self>> {
        let size = matrix.nrows();
        if size <= TINY {
            return Ok(factorise_by_loops(&mut matrix).then_some(Self(matrix)));
        }
        let scratch =
            &mut MemBuffer::new(cholesky_in_place_scratch::<T>(size.min(PANEL), Par::Seq, Default::default()));
        for first in (0..size).step_by(PANEL) {
            let width = PANEL.min(size - first);
            let (mut diagonal, _, mut below, rest) = matrix.get_mut(first.., first..).split_at_mut(width, width);
            let stack = MemStack::new(scratch);
            if cholesky_in_place(diagonal.rb_mut(), Default::default(), Par::Seq, stack, Default::default()).is_err() {
                return Ok(None);
            }
            if below.nrows() > 0 {
                solve_lower(diagonal.rb(), below.rb_mut().transpose_mut(), watch)?;
                add_gram(rest, from_f64(-1.0), below.rb().transpose(), watch)?;
            }
        }
        Ok(Some(Self(matrix)))
    }

    /// L. What lies above its diagonal means nothing.
    pub fn factor(&self) -> MatRef<'_, T> {
        self.0.as_ref()
    }

    /// Replaces a few columns b by the solutions of L·Lᵀ·x = b.
    pub fn solve(&self, mut columns: MatMut<T>) {
        if self.0.nrows() <= TINY {
            return columns.col_iter_mut().for_each(|column| solve_by_loops(&self.0, column));
        }
        self.0.solve_lower_triangular_in_place(columns.rb_mut());
        self.0.transpose().solve_upper_triangular_in_place(columns);
    }

    /// Replaces many columns b by the solutions of L·x = b.
    pub fn whiten(&self, columns: MatMut<T>, watch: &Watch) -> Result<()> {
        solve_lower(self.factor(), columns, watch)
    }
}

/// Returns whether the matrix is positive definite.
fn factorise_by_loops<T: RealField>(matrix: &mut Mat<T>) -> bool {
    for j in 0..matrix.ncols() {
        for i in j..matrix.nrows() {
            let rest = (0..j).fold(matrix[(i, j)].clone(), |rest, k| rest - mul(&matrix[(i, k)], &matrix[(j, k)]));
            if i == j && !(rest > zero() && is_finite(&rest)) {
                return false;
            }
            matrix[(i, j)] = if i == j { sqrt(&rest) } else { rest / matrix[(j, j)].clone() };
        }
    }
    true
}

fn solve_by_loops<T: RealField>(lower: &Mat<T>, mut x: ColMut<T>) {
    let size = lower.nrows();
    for i in 0..size {
        x[i] = (0..i).fold(x[i].clone(), |rest, k| rest - mul(&lower[(i, k)], &x[k])) / lower[(i, i)].clone();
    }
    for i in (0..size).rev() {
        x[i] = (i + 1..size).fold(x[i].clone(), |rest, k| rest - mul(&lower[(k, i)], &x[k])) / lower[(i, i)].clone();
    }
}

fn solve_lower<T: RealField>(lower: MatRef<T>, columns: MatMut<T>, watch: &Watch) -> Result<()> {
    let work = columns.ncols().saturating_mul(lower.nrows().pow(2));
    parallel::each(strips(columns, work), watch, |(_, strip)| {
        lower.solve_lower_triangular_in_place(strip);
        watch.check()
    })
}

#[cfg(test)]
mod tests {
    use super::super::tests::whole_numbers;
    use super::*;

    #[test]
    fn solves_a_system_of_several_panels_and_refuses_an_indefinite_one() {
        let (a, watch) = (whole_numbers(900, 450), Watch::new(&|_| true));
        let (mut matrix, expected) = (a.transpose() * &a + Mat::<f64>::identity(450, 450) * 1e6, whole_numbers(450, 2));
        let mut found = &matrix * &expected;
        Cholesky::new(matrix.clone(), &watch).unwrap().unwrap().solve(found.as_mut());
        assert!((found - expected).norm_max() < 1e-7);
        matrix[(449, 449)] = 0.0;
        assert!(Cholesky::new(matrix, &watch).unwrap().is_none());
    }
}
