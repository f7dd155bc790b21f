//! A Cholesky factor that follows its matrix as rows and columns come and go (Golub and Van Loan 2013, section 6.5.4).

use faer::{Mat, MatRef};

use super::{Cholesky, add_gram};
use crate::kernel::{add_combination, add_dots};
use crate::simd::dispatch;
use crate::{Result, Watch, parallel};

/// The columns that a triangular solve takes at once, so that it reads its vector less often.
const PANEL: usize = 8;
/// Fewer new columns than this are solved one by one, which spares a matrix product its packing.
const FEW: usize = 3;

/// A lower triangular L, with room to grow.
pub struct UpdatedCholesky {
    room: Mat<f64>,
    size: usize,
}

impl Default for UpdatedCholesky {
    fn default() -> Self {
        Self { room: Mat::new(), size: 0 }
    }
}

impl UpdatedCholesky {
    pub fn clear(&mut self) {
        self.size = 0;
    }

    /// Column `j` of L, from row `first`.
    fn column(&self, j: usize, first: usize) -> &[f64] {
        &self.room.col_as_slice(j)[first..self.size]
    }

    fn reserve(&mut self, size: usize) -> Result<()> {
        if size > self.room.nrows() {
            // An odd number of cache lines keeps the columns from sharing their places in a cache.
            let side = (size + size / 2).next_multiple_of(16) + 8;
            crate::afford(side * side)?;
            let mut room = Mat::zeros(side, side);
            (0..self.size).for_each(|j| room.col_as_slice_mut(j)[j..self.size].copy_from_slice(self.column(j, j)));
            self.room = room;
        }
        Ok(())
    }

    /// Adds rows and columns to the matrix: `border` against the old ones, and the lower triangle `corner` among
    /// themselves. Returns false, and adds nothing, if the result is not positive definite.
    pub fn append(&mut self, mut border: Mat<f64>, mut corner: Mat<f64>, watch: &Watch) -> Result<bool> {
        let (old, new) = (self.size, corner.nrows());
        if new < FEW {
            (0..new).for_each(|j| self.forward(border.col_as_slice_mut(j)));
        } else {
            let lower: MatRef<f64> = self.room.get(..old, ..old);
            parallel::each(super::strips(border.as_mut(), new * old * old), watch, |(_, strip)| {
                lower.solve_lower_triangular_in_place(strip);
                watch.check()
            })?;
        }
        add_gram(corner.as_mut(), -1.0, border.as_ref(), watch)?;
        let Some(corner) = Cholesky::new(corner, watch)? else { return Ok(false) };
        self.reserve(old + new)?;
        self.room.get_mut(old..old + new, ..old).copy_from(border.transpose());
        self.room.get_mut(old..old + new, old..old + new).copy_from_triangular_lower(corner.factor());
        self.size += new;
        Ok(true)
    }

    /// Removes the rows and columns at these ascending places. Givens rotations fold them into the later ones.
    pub fn remove(&mut self, places: &[usize], watch: &Watch) -> Result<()> {
        let (old, new) = (self.size, self.size - places.len());
        let mut removed: Vec<Vec<f64>> = Vec::new();
        let mut column = vec![0.0; new];
        for j in 0..old {
            // Its rows close up, and keep their new places from here on.
            let (earlier, own) = (removed.len(), j - removed.len());
            if earlier == 0 && places.first() != Some(&j) {
                let values = self.room.col_as_slice_mut(j);
                for (count, place) in places.iter().enumerate() {
                    values.copy_within(place + 1..places.get(count + 1).map_or(old, |next| *next), place - count);
                }
                continue;
            }
            let (mut from, mut to) = (j, own);
            for end in places[earlier..].iter().copied().chain([old]) {
                column[to..to + end - from].copy_from_slice(&self.room.col_as_slice(j)[from..end]);
                (from, to) = (end + 1, to + end - from);
            }
            if places.get(earlier) == Some(&j) {
                watch.check()?;
                removed.push(column.clone());
            } else {
                removed.iter_mut().for_each(|other| rotate(&mut column[own..], &mut other[own..]));
                self.room.col_as_slice_mut(own)[own..new].copy_from_slice(&column[own..]);
            }
        }
        self.size = new;
        Ok(())
    }

    /// Replaces b by the solution of L·x = b.
    fn forward(&self, b: &mut [f64]) {
        for first in (0..self.size).step_by(PANEL) {
            let end = self.size.min(first + PANEL);
            let (head, tail) = b.split_at_mut(end);
            let (mut below, mut negated) = ([&[][..]; PANEL], [0.0; PANEL]);
            for j in first..end {
                let column = self.column(j, j);
                head[j] /= column[0];
                (j + 1..end).for_each(|i| head[i] -= head[j] * column[i - j]);
                (below[j - first], negated[j - first]) = (&column[end - j..], -head[j]);
            }
            add_combination(&below[..end - first], &negated, tail);
        }
    }

    /// Replaces b by the solution of L·Lᵀ·x = b.
    pub fn solve(&self, b: &mut [f64]) {
        self.forward(b);
        for first in (0..self.size).step_by(PANEL).rev() {
            let end = self.size.min(first + PANEL);
            let below: [&[f64]; PANEL] = std::array::from_fn(|c| self.column((first + c).min(end - 1), end));
            let mut sums = [0.0; PANEL];
            add_dots(&below, &[&b[end..]], &mut sums);
            for j in (first..end).rev() {
                let column = self.column(j, j);
                let within: f64 = (j + 1..end).map(|i| column[i - j] * b[i]).sum();
                b[j] = (b[j] - sums[j - first] - within) / column[0];
            }
        }
    }
}

/// Rotates two columns so that the second begins with zero.
fn rotate(kept: &mut [f64], other: &mut [f64]) {
    let length = (kept[0] * kept[0] + other[0] * other[0]).sqrt();
    let (cos, sin) = (kept[0] / length, other[0] / length);
    dispatch!(|_| for (a, b) in kept.iter_mut().zip(other) {
        (*a, *b) = (cos * *a + sin * *b, cos * *b - sin * *a);
    });
}

#[cfg(test)]
mod tests {
    use super::super::tests::whole_numbers;
    use super::*;

    #[test]
    fn solves_the_system_of_the_columns_that_are_left() {
        let (a, watch) = (whole_numbers(200, 60), Watch::new(&|_| true));
        let matrix = a.transpose() * &a + Mat::<f64>::identity(60, 60) * 1e5;
        let (mut factor, mut kept) = (UpdatedCholesky::default(), Vec::<usize>::new());
        for (new, leaving) in
            [(0..21, vec![0, 1, 9, 20]), (21..23, vec![]), (23..59, vec![7, 30, 31]), (59..60, vec![52])]
        {
            let new: Vec<usize> = new.collect();
            let part = |rows: &[usize]| Mat::from_fn(rows.len(), new.len(), |i, j| matrix[(rows[i], new[j])]);
            assert!(factor.append(part(&kept), part(&new), &watch).unwrap());
            kept.extend(new);
            factor.remove(&leaving, &watch).unwrap();
            leaving.iter().rev().for_each(|place| _ = kept.remove(*place));

            let mut found: Vec<f64> =
                kept.iter().map(|i| kept.iter().map(|j| matrix[(*i, *j)] * *j as f64).sum()).collect();
            factor.solve(&mut found);
            assert!(found.iter().zip(&kept).all(|(found, j)| (found - *j as f64).abs() < 1e-9));
        }
        assert!(!factor.append(Mat::ones(kept.len(), 1), Mat::zeros(1, 1), &watch).unwrap());
    }
}
