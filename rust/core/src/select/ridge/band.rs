//! A symmetric matrix as A = Q·B·Qᵀ, with Q orthogonal and B banded.
//!
//! This is the first stage of an eigendecomposition, and all that a ridge needs of one: after it, (A + λ·I)·x = b takes
//! a banded factorisation for each λ (Eldén 1977).

use std::sync::{Mutex, PoisonError};

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::tridiag::{tridiag_in_place, tridiag_in_place_scratch};
use faer::linalg::matmul::matmul;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Mat, MatMut, MatRef, Par};

use crate::linalg::cut_columns;
use crate::simd::{Simd, V, axpy, dispatch, dot};
use crate::{Result, Watch, parallel};

/// Columns that one thread takes at a time. The cuts do not depend on the number of threads, so neither do the bits.
const PIECE: usize = 64;
/// Reflections that are applied as one matrix product, and the right-hand sides that one thread takes at a time.
const PANEL: usize = 32;
/// Rows whose recurrences advance together, within the first-level cache.
const ABREAST: usize = 32;

/// A product of Householder reflections of the rows from `first` on, as I − scaled·vectorsᵀ.
struct Reflections {
    first: usize,
    vectors: Mat<f64>,
    scaled: Mat<f64>,
}

impl Reflections {
    /// By the UT transform (Joffrain and others 2006).
    fn new(first: usize, vectors: Mat<f64>) -> Self {
        let (mut overlaps, mut scaled) = (vectors.transpose() * &vectors, vectors.clone());
        (0..overlaps.ncols()).for_each(|k| overlaps[(k, k)] *= 0.5);
        overlaps.solve_lower_triangular_in_place(scaled.as_mut().transpose_mut());
        Self { first, vectors, scaled }
    }

    /// Those of the QR factorisation of `panel`, which is replaced by its R.
    fn of_panel(first: usize, mut panel: MatMut<f64>) -> Self {
        let mut rest = panel.to_owned();
        let mut vectors = Mat::zeros(panel.nrows(), panel.ncols().min(panel.nrows()));
        for k in 0..vectors.ncols() {
            let (column, vector) = (rest.col(k).get(k..), &mut vectors.col_as_slice_mut(k)[k..]);
            let head = column[0] + column.norm_l2().copysign(column[0]);
            let scale = if head.abs() > f64::MIN_POSITIVE { 1.0 / head } else { 0.0 };
            vector.iter_mut().zip(&rest.col_as_slice(k)[k..]).for_each(|(entry, value)| *entry = scale * value);
            vector[0] = 1.0;
            let half = 0.5 * dot(vector, vector);
            for j in k..rest.ncols() {
                let column = &mut rest.col_as_slice_mut(j)[k..];
                axpy(-dot(vector, column) / half, vector, column);
            }
        }
        panel.copy_from(rest);
        Self::new(first, vectors)
    }

    fn apply(&self, is_transposed: bool, matrix: MatMut<f64>) {
        let (left, right) = if is_transposed { (&self.vectors, &self.scaled) } else { (&self.scaled, &self.vectors) };
        let rows = matrix.get_mut(self.first.., ..);
        let amounts = right.transpose() * rows.rb();
        matmul(rows, Accum::Add, left, &amounts, -1.0, Par::Seq);
    }
}

/// What reflecting both sides takes from the rows and columns from `first` on: left·rightᵀ.
struct Update {
    first: usize,
    left: Mat<f64>,
    right: Mat<f64>,
}

impl Update {
    /// `product` is the matrix times the reflections' `scaled`.
    fn new(reflections: &Reflections, mut product: Mat<f64>) -> Self {
        let Reflections { first, vectors, scaled } = reflections;
        let overlaps = scaled.transpose() * &product;
        matmul(&mut product, Accum::Add, vectors, &overlaps, -0.5, Par::Seq);
        Self { first: *first, left: faer::concat![[vectors, product]], right: faer::concat![[product, vectors]] }
    }

    /// Updates some columns, which begin at the diagonal entry `corner` and run to the last row.
    fn apply(&self, corner: usize, block: MatMut<f64>) {
        let (left, right) = (self.left.get(corner - self.first.., ..), self.right.get(corner - self.first.., ..));
        let right = right.get(..block.ncols(), ..);
        matmul(block, Accum::Add, left, right.transpose(), -1.0, Par::Seq);
    }
}

/// Applies the pending update to the columns that `next` reflects, and returns the update of `next`. Each piece of
/// columns is read once for both. Only the lower triangle and the pieces' diagonal blocks are kept up to date.
fn sweep(matrix: MatMut<f64>, pending: &Update, next: &Reflections, watch: &Watch) -> Result<Update> {
    let (size, first) = (matrix.nrows(), next.first);
    let (mut rest, mut corner, mut pieces) = (matrix.get_mut(first.., first..), first, Vec::new());
    while corner < size {
        let width = (corner + 1).next_multiple_of(PIECE).min(size) - corner;
        let (piece, others) = rest.split_at_col_mut(width);
        pieces.push(Mutex::new((corner, piece)));
        (rest, corner) = (others.get_mut(width.., ..), corner + width);
    }
    let multiply = |index: usize| {
        let (corner, piece) = &mut *pieces[index].lock().unwrap_or_else(PoisonError::into_inner);
        pending.apply(*corner, piece.rb_mut());
        let (scaled, width, piece) = (next.scaled.get(*corner - first.., ..), piece.ncols(), (*piece).rb());
        Ok((piece.transpose() * scaled, piece.get(width.., ..) * scaled.get(..width, ..)))
    };
    let mut product = Mat::zeros(size - first, next.scaled.ncols());
    parallel::ordered(pieces.len(), watch, multiply, |(own, below): (Mat<f64>, Mat<f64>)| {
        let start = size - first - below.nrows() - own.nrows();
        for k in 0..own.ncols() {
            let (top, bottom) = product.col_as_slice_mut(k)[start..].split_at_mut(own.nrows());
            axpy(1.0, own.col_as_slice(k), top);
            axpy(1.0, below.col_as_slice(k), bottom);
        }
    })?;
    Ok(Update::new(next, product))
}

pub struct Band {
    /// Column j holds B from its diagonal entry j down.
    entries: Mat<f64>,
    reflections: Vec<Reflections>,
}

impl Band {
    /// Reduces by matrix products alone (Bischof, Lang and Sun 2000). Both triangles of `matrix` must be filled.
    pub fn new(mut matrix: Mat<f64>, watch: &Watch) -> Result<Self> {
        let size = matrix.nrows();
        // A wider band makes the products faster, and each later factorisation slower.
        let width = (size / PIECE).next_power_of_two().clamp(4, PANEL);
        let mut pending = Update { first: 0, left: Mat::zeros(size, 0), right: Mat::zeros(size, 0) };
        let (mut reflections, mut start) = (Vec::new(), 0);
        while start + width + 1 < size {
            watch.check()?;
            let end = start + width;
            pending.apply(start, matrix.get_mut(start.., start..end));
            let next = Reflections::of_panel(end, matrix.get_mut(end.., start..end));
            pending = sweep(matrix.as_mut(), &pending, &next, watch)?;
            reflections.push(next);
            start = end;
        }
        pending.apply(start, matrix.get_mut(start.., start..));
        Ok(Self::of_reduced(matrix.as_ref(), width, reflections))
    }

    /// Reduces to three diagonals, which takes longer, and which `inverse_forms` needs.
    pub fn tridiagonal(mut matrix: Mat<f64>, watch: &Watch) -> Result<Self> {
        let size = matrix.nrows();
        watch.outlast(size.saturating_pow(3), move || {
            let scratch = &mut MemBuffer::new(tridiag_in_place_scratch::<f64>(size, Par::Seq, Default::default()));
            let mut halves = Mat::<f64>::zeros(1, size - 1);
            tridiag_in_place(matrix.as_mut(), halves.as_mut(), Par::Seq, MemStack::new(scratch), Default::default());
            // faer leaves each vector below its 1, and marks a column that needed no reflection by an infinite half.
            let reflected: Vec<usize> = (0..size - 1).filter(|k| halves[(0, *k)].is_finite()).collect();
            let of_columns = |columns: &[usize]| {
                let first = columns[0] + 1;
                let entry = |i: usize, k: usize| if i > k + 1 { matrix[(i, k)] } else { f64::from(i == k + 1) };
                Reflections::new(first, Mat::from_fn(size - first, columns.len(), |i, c| entry(first + i, columns[c])))
            };
            Self::of_reduced(matrix.as_ref(), 1, reflected.chunks(PANEL).map(of_columns).collect())
        })
    }

    fn of_reduced(matrix: MatRef<f64>, width: usize, reflections: Vec<Reflections>) -> Self {
        let size = matrix.nrows();
        let entries = Mat::from_fn(width + 1, size, |i, j| if i + j < size { matrix[(i + j, j)] } else { 0.0 });
        Self { entries, reflections }
    }

    pub fn size(&self) -> usize {
        self.entries.ncols()
    }

    /// About the largest eigenvalue, which sets the size of the rounding errors.
    pub fn norm(&self) -> f64 {
        self.entries.col_iter().map(|column| column.norm_l1()).fold(0.0, f64::max)
    }

    /// Multiplies `matrix` by Q, or by Qᵀ.
    fn rotate(&self, is_transposed: bool, matrix: &mut Mat<f64>, watch: &Watch) -> Result<()> {
        let count = self.reflections.len();
        parallel::each(cut_columns(matrix.as_mut(), PANEL), watch, |(_, mut piece)| {
            for k in 0..count {
                self.reflections[if is_transposed { k } else { count - 1 - k }].apply(is_transposed, piece.rb_mut());
            }
            watch.check()
        })
    }

    /// Qᵀ·matrix
    pub fn to_basis(&self, mut matrix: Mat<f64>, watch: &Watch) -> Result<Mat<f64>> {
        self.rotate(true, &mut matrix, watch).map(|()| matrix)
    }

    /// Q·matrix
    pub fn out_of_basis(&self, mut matrix: Mat<f64>, watch: &Watch) -> Result<Mat<f64>> {
        self.rotate(false, &mut matrix, watch).map(|()| matrix)
    }

    /// B + shift·I as L·D·Lᵀ, in the layout of `entries` with D in the first row. `None` if it is not positive definite.
    fn factor(&self, shift: f64) -> Option<Vec<f64>> {
        let height = self.entries.nrows();
        let mut factor = Vec::with_capacity(height * self.size());
        (0..self.size()).for_each(|j| factor.extend_from_slice(self.entries.col_as_slice(j)));
        for j in 0..self.size() {
            let (column, later) = factor[j * height..].split_at_mut(height);
            column[0] += shift;
            if column[0].is_nan() || column[0] <= 0.0 {
                return None;
            }
            for (k, next) in (1..height).zip(later.chunks_exact_mut(height)) {
                let multiplier = column[k] / column[0];
                next.iter_mut().zip(&column[k..]).for_each(|(entry, below)| *entry -= multiplier * below);
                column[k] = multiplier;
            }
        }
        Some(factor)
    }

    /// Whether every eigenvalue is above `floor`.
    pub fn exceeds(&self, floor: f64) -> bool {
        self.factor(-floor).is_some()
    }

    /// Column k of the result solves (A + shifts[k]·I)·x = column k of `sides`, or its only column.
    /// It is NaN if that matrix is not positive definite.
    pub fn solve(&self, shifts: &[f64], sides: Mat<f64>, watch: &Watch) -> Result<Mat<f64>> {
        let (sides, size, height) = (self.to_basis(sides, watch)?, self.size(), self.entries.nrows());
        let solve_one = |k: usize| {
            let Some(factor) = self.factor(shifts[k]) else { return Ok((k, vec![f64::NAN; size])) };
            let mut x = sides.col_as_slice(k.min(sides.ncols() - 1)).to_vec();
            for (j, column) in factor.chunks_exact(height).enumerate() {
                let value = x[j];
                x[j + 1..].iter_mut().zip(&column[1..]).for_each(|(x, multiplier)| *x -= multiplier * value);
            }
            for (j, column) in factor.chunks_exact(height).enumerate().rev() {
                x[j] = x[j] / column[0] - x[j + 1..].iter().zip(&column[1..]).map(|(x, l)| x * l).sum::<f64>();
            }
            Ok((k, x))
        };
        let mut solved = Mat::zeros(size, shifts.len());
        parallel::ordered(shifts.len(), watch, solve_one, |(k, x)| solved.col_as_slice_mut(k).copy_from_slice(&x))?;
        self.out_of_basis(solved, watch)
    }

    /// For each row u of `rows`, with M = B + shift·I for that row's own shift: uᵀM⁻¹u and uᵀM⁻¹·side.
    /// B must be tridiagonal. Both are sums over the forward substitution of its LDLᵀ factorisation.
    pub fn inverse_forms(&self, rows: MatRef<f64>, side: &[f64], shifts: &[f64]) -> Vec<[f64; 2]> {
        assert_eq!(self.entries.nrows(), 2);
        let mut forms = Vec::with_capacity(shifts.len());
        for (first, own_shifts) in (0..).step_by(ABREAST).zip(shifts.chunks(ABREAST)) {
            let count = own_shifts.len();
            let (mut sums, mut column, mut shifts) =
                (Substitution::default(), [0.0; ABREAST], [own_shifts[0]; ABREAST]);
            shifts[..count].copy_from_slice(own_shifts);
            dispatch!(|simd| for (k, side) in side.iter().enumerate() {
                let stored = rows.col(k).try_as_col_major().expect("the rows are stored by columns").as_slice();
                column[..count].copy_from_slice(&stored[first..][..count]);
                let beside = if k > 0 { self.entries[(1, k - 1)] } else { 0.0 };
                sums.advance(simd, [self.entries[(0, k)], beside, *side], &column, &shifts);
            });
            forms.extend((0..count).map(|i| [sums.square[i], sums.cross[i]]));
        }
        forms
    }
}

/// The state of `inverse_forms` for rows that advance together.
#[derive(Default)]
struct Substitution {
    inverse_pivot: [f64; ABREAST],
    /// The last entries of L⁻¹u and of L⁻¹·side.
    own: [f64; ABREAST],
    other: [f64; ABREAST],
    square: [f64; ABREAST],
    cross: [f64; ABREAST],
}

impl Substitution {
    #[inline(always)]
    fn advance<S: Simd>(
        &mut self,
        simd: S,
        [diagonal, beside, side]: [f64; 3],
        column: &[f64; ABREAST],
        shifts: &[f64; ABREAST],
    ) {
        for at in (0..ABREAST).step_by(V::<S>::LANES) {
            let multiplier = V::load(simd, &self.inverse_pivot[at..]) * -beside;
            let inverse_pivot = 1.0 / multiplier.mul_add(beside, V::load(simd, &shifts[at..]) + diagonal);
            let own = multiplier.mul_add(V::load(simd, &self.own[at..]), V::load(simd, &column[at..]));
            let other = multiplier.mul_add(V::load(simd, &self.other[at..]), side);
            (own * inverse_pivot).mul_add(own, V::load(simd, &self.square[at..])).store(&mut self.square[at..]);
            (own * inverse_pivot).mul_add(other, V::load(simd, &self.cross[at..])).store(&mut self.cross[at..]);
            inverse_pivot.store(&mut self.inverse_pivot[at..]);
            own.store(&mut self.own[at..]);
            other.store(&mut self.other[at..]);
        }
    }
}

#[cfg(test)]
mod tests {
    use faer::linalg::solvers::Solve;

    use super::*;

    /// Positive semi-definite, with a column of zeros, and of rank at most 90.
    fn matrix(size: usize) -> Mat<f64> {
        let rows =
            Mat::from_fn(90, size, |i, j| if j == 1 { 0.0 } else { ((i * i + 3 * i * j + j * j * j) as f64).sin() });
        rows.transpose() * &rows
    }

    fn shifted(size: usize, shift: f64) -> Mat<f64> {
        matrix(size) + Mat::<f64>::identity(size, size) * shift
    }

    #[test]
    fn both_reductions_solve_every_shift() {
        let (watch, shifts) = (Watch::new(&|_| true), [50.0, 0.1]);
        for size in [1, 2, 5, 6, 7, 70, 201] {
            let sides = Mat::from_fn(size, 2, |i, k| (i as f64 + 0.5 * k as f64).cos());
            for reduce in [Band::new, Band::tridiagonal] {
                let solved = reduce(matrix(size), &watch).unwrap().solve(&shifts, sides.clone(), &watch).unwrap();
                for (k, shift) in shifts.into_iter().enumerate() {
                    assert!((shifted(size, shift) * solved.col(k) - sides.col(k)).norm_max() < 1e-10);
                }
            }
        }
    }

    #[test]
    fn each_row_has_its_own_shift_in_the_forms() {
        let (watch, size) = (Watch::new(&|_| true), 70);
        let band = Band::tridiagonal(matrix(size), &watch).unwrap();
        let side = Mat::from_fn(size, 1, |i, _| (i as f64).cos());
        let shifts: Vec<f64> = (1..=size).map(|i| i as f64).collect();
        let rows = band.out_of_basis(Mat::identity(size, size), &watch).unwrap();
        let forms =
            band.inverse_forms(rows.as_ref(), band.to_basis(side.clone(), &watch).unwrap().col_as_slice(0), &shifts);
        for (i, [square, cross]) in forms.into_iter().enumerate() {
            let inverse = shifted(size, shifts[i]).partial_piv_lu().solve(Mat::<f64>::identity(size, size));
            assert!((square - inverse[(i, i)]).abs() < 1e-13 && (cross - (inverse * &side)[(i, 0)]).abs() < 1e-13);
        }
    }

    #[test]
    fn the_least_eigenvalue_is_bracketed() {
        let band = Band::new(shifted(150, 2.0), &Watch::new(&|_| true)).unwrap();
        assert!(band.exceeds(1.999) && !band.exceeds(2.001));
    }
}
