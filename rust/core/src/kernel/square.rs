//! The outer product of a sparse row with itself.

use faer::Mat;

use crate::simd::{dispatch, inlined};

/// So many entries with consecutive places are a strip, which fills a vector register. A cubic spline has one a row.
const STRIP: usize = 4;

/// A row's entries, split into strips and the rest.
#[derive(Default)]
pub struct SparseSquare {
    strips: Vec<(usize, [f64; STRIP])>,
    singles: Vec<(usize, f64)>,
}

#[inline(always)]
fn add_strip(column: &mut [f64], factor: f64, (place, values): (usize, [f64; STRIP])) {
    let sums: &mut [f64; STRIP] = column[place..].first_chunk_mut().expect("within the matrix");
    *sums = std::array::from_fn(|k| sums[k] + factor * values[k]);
}

impl SparseSquare {
    #[inline(always)]
    fn split(&mut self, mut entries: &[(usize, f64)]) {
        self.strips.clear();
        self.singles.clear();
        while let Some(first) = entries.first() {
            match entries.first_chunk::<STRIP>().filter(|strip| strip[STRIP - 1].0 == first.0 + STRIP - 1) {
                Some(strip) => {
                    self.strips.push((first.0, std::array::from_fn(|k| strip[k].1)));
                    entries = &entries[STRIP..];
                }
                None => {
                    self.singles.push(*first);
                    entries = &entries[1..];
                }
            }
        }
    }

    /// The share of these entries that would cost as much without strips. Two strips take four steps, as two pairs do.
    pub fn cost_share(&mut self, entries: &[(usize, f64)]) -> f64 {
        self.split(entries);
        1.0 - (self.strips.len() * (STRIP - 2)) as f64 / entries.len().max(1) as f64
    }

    /// Adds weight·x·xᵀ to the lower triangle, and may write above it. The places of the entries ascend.
    #[inline]
    pub fn add(&mut self, weight: f64, entries: &[(usize, f64)], matrix: &mut Mat<f64>) {
        dispatch!(|_| {
            self.split(entries);
            let mut before = 0;
            for (at, strip @ (first, values)) in self.strips.iter().enumerate() {
                before += self.singles[before..].iter().take_while(|(place, _)| place < first).count();
                let (earlier, later) = self.singles.split_at(before);
                for (place, x) in earlier {
                    add_strip(matrix.col_as_slice_mut(*place), weight * x, *strip);
                }
                let factors: [f64; STRIP] = std::array::from_fn(|k| weight * values[k]);
                let mut rest = matrix.subcols_mut(*first, STRIP).col_iter_mut();
                let mut columns: [&mut [f64]; STRIP] = std::array::from_fn(inlined!(|_| {
                    let column = rest.next().and_then(|column| column.try_as_col_major_mut());
                    column.expect("a matrix stores its columns whole").as_slice_mut()
                }));
                for &other in &self.strips[at..] {
                    for k in 0..STRIP {
                        add_strip(columns[k], factors[k], other);
                    }
                }
                for &(other, x) in later {
                    for (column, factor) in columns.iter_mut().zip(factors) {
                        column[other] += factor * x;
                    }
                }
            }
            for (at, (place, x)) in self.singles.iter().enumerate() {
                let (column, scaled) = (matrix.col_as_slice_mut(*place), weight * x);
                self.singles[at..].iter().for_each(|(other, x)| column[*other] += scaled * x);
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_of_eleven_places_gives_the_outer_product() {
        const SIZE: usize = 11;
        let mut square = SparseSquare::default();
        for pattern in 0..1 << SIZE {
            let x = |i: usize| if pattern >> i & 1 == 1 { 1.0 + i as f64 } else { 0.0 };
            let entries: Vec<_> = (0..SIZE).map(|i| (i, x(i))).filter(|(_, x)| *x != 0.0).collect();
            let mut matrix = Mat::zeros(SIZE, SIZE);
            square.add(3.0, &entries, &mut matrix);
            (0..SIZE).for_each(|i| (0..=i).for_each(|j| assert_eq!(matrix[(i, j)], 3.0 * x(i) * x(j))));
        }
    }
}
