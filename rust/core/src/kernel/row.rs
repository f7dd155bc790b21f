//! Products with one row of a block, for methods that change the parameters after every row.

use super::dense::with_floats;
use super::{Block, Floats, Indices, split};
use crate::simd::{Float, Simd, V, dispatch, prefetch};

/// The processor follows a longer row by itself after this many bytes.
const PREFETCHED: usize = 1024;
/// Sums that run side by side, as each addition waits for the one before it.
const CHAINS: usize = 4;

fn prefetch_start<T>(values: &[T]) {
    (0..size_of_val(values).min(PREFETCHED) + 64)
        .step_by(64)
        .for_each(|at| prefetch(values.as_ptr().wrapping_byte_add(at)));
}

#[inline(always)]
fn dense_product<S: Simd, T: Float>(simd: S, x: &[T], coef: &[f64]) -> f64 {
    let (lanes, mut sums) = (V::<S>::LANES, [V::splat(simd, 0.0); CHAINS]);
    for (x, coef) in x.chunks_exact(CHAINS * lanes).zip(coef.chunks_exact(CHAINS * lanes)) {
        for (c, sum) in sums.iter_mut().enumerate() {
            *sum = V::load(simd, &x[c * lanes..]).mul_add(V::load(simd, &coef[c * lanes..]), *sum);
        }
    }
    let done = x.len() - x.len() % (CHAINS * lanes);
    let rest: f64 = x[done..].iter().zip(&coef[done..]).map(|(x, w)| (*x).into() * w).sum();
    rest + (sums[0] + sums[1] + (sums[2] + sums[3])).total()
}

fn sparse_product<I: Copy + Into<u64>, T: Float>(indices: &[I], values: &[T], coef: &[f64]) -> f64 {
    let (indices, values, mut sums) = (indices.as_chunks::<CHAINS>(), values.as_chunks::<CHAINS>(), [0.0; CHAINS]);
    let term = |i: I, x: T| x.into() * coef[i.into() as usize];
    for (i, x) in indices.0.iter().zip(values.0) {
        (0..CHAINS).for_each(|c| sums[c] += term(i[c], x[c]));
    }
    indices.1.iter().zip(values.1).map(|(i, x)| term(*i, *x)).sum::<f64>() + sums.iter().sum::<f64>()
}

/// The sparse part must be stored by rows.
#[allow(clippy::useless_conversion)]
impl Block<'_> {
    /// Visits the shifted entries of a row as (column, value).
    pub fn each_in_row(&self, row: usize, shift: &[f64], mut visit: impl FnMut(usize, f64)) {
        let width = self.dense.columns;
        let (first, step) = if self.dense.by_rows { (self.dense.start(row), 1) } else { (row, self.dense.stride) };
        with_floats!(self.dense.values, |x| for j in 0..width {
            visit(j, f64::from(x[first + j * step]) - shift.get(j).unwrap_or(&0.0));
        });
        if let Some(sparse) = &self.sparse {
            sparse.each_in_line(row, split(shift, width).1, |j, value| visit(width + j, value));
        }
    }

    /// Says that a row will soon be read.
    #[inline]
    pub fn prefetch_row(&self, row: usize) {
        if self.dense.by_rows {
            with_floats!(self.dense.values, |x| prefetch_start(&x[self.dense.start(row)..][..self.dense.columns]));
        }
        if let Some(sparse) = &self.sparse {
            let line = &sparse.lines[row];
            with_floats!(sparse.values, |x| prefetch_start(&x[line.clone()]));
            match sparse.indices {
                Indices::U32(all) => prefetch_start(&all[line.clone()]),
                Indices::U64(all) => prefetch_start(&all[line.clone()]),
            }
        }
    }

    /// The product of a shifted row with `coef`.
    #[inline]
    pub fn row_product(&self, row: usize, shift: &[f64], coef: &[f64]) -> f64 {
        match &self.sparse {
            None if shift.is_empty() && self.dense.by_rows => with_floats!(self.dense.values, |x| {
                dispatch!(|simd| dense_product(simd, &x[self.dense.start(row)..][..coef.len()], coef))
            }),
            Some(sparse) if shift.is_empty() && self.dense.columns == 0 => with_floats!(sparse.values, |x| {
                let line = &sparse.lines[row];
                match sparse.indices {
                    Indices::U32(all) => sparse_product(&all[line.clone()], &x[line.clone()], coef),
                    Indices::U64(all) => sparse_product(&all[line.clone()], &x[line.clone()], coef),
                }
            }),
            _ => {
                let mut product = [0.0];
                self.part(row, 1).add_scores(
                    shift,
                    coef,
                    &mut product,
                    super::Stream::Before(&[]),
                    &mut Default::default(),
                );
                product[0]
            }
        }
    }

    /// out += factor × a shifted row
    #[inline]
    pub fn add_row(&self, row: usize, shift: &[f64], factor: f64, out: &mut [f64]) {
        let (dense, rest) = out.split_at_mut(self.dense.columns);
        let shift = split(shift, dense.len());
        self.part(row, 1).dense.add_transposed(shift.0, &[factor], dense, super::Stream::Before(&[]));
        match &self.sparse {
            Some(sparse) if shift.1.is_empty() => sparse.each_in_line(row, &[], |j, x| rest[j] += factor * x),
            Some(sparse) => sparse.each_in_line(row, shift.1, |j, x| rest[j] += factor * x),
            None => {}
        }
    }
}
