//! Products with one row of a block, for methods that change the parameters after every row.

use super::dense::with_floats;
use super::{Block, Floats, Indices, Sparse, Stream, split};
use crate::simd::{Float, Simd, V, dispatch, dot, fold, inlined, prefetch};

/// The processor follows a longer row by itself after this many bytes.
pub(super) const PREFETCHED: usize = 1024;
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

#[inline(always)]
fn sum_entries<I: Copy + Into<u64>, T: Float>(indices: &[I], values: &[T], term: impl Fn(usize, f64) -> f64) -> f64 {
    let (indices, values, mut sums) = (indices.as_chunks::<CHAINS>(), values.as_chunks::<CHAINS>(), [0.0; CHAINS]);
    let term = |i: I, x: T| term(i.into() as usize, x.into());
    for (i, x) in indices.0.iter().zip(values.0) {
        (0..CHAINS).for_each(|c| sums[c] += term(i[c], x[c]));
    }
    indices.1.iter().zip(values.1).map(|(i, x)| term(*i, *x)).sum::<f64>() + sums.iter().sum::<f64>()
}

/// The sum of `term(column, value)` over the entries of a row.
#[inline(never)]
fn sum_row(sparse: &Sparse, row: usize, term: impl Fn(usize, f64) -> f64) -> f64 {
    let line = &sparse.lines[row];
    with_floats!(sparse.values, |x| match sparse.indices {
        Indices::U32(all) => sum_entries(&all[line.clone()], &x[line.clone()], term),
        Indices::U64(all) => sum_entries(&all[line.clone()], &x[line.clone()], term),
    })
}

/// The sparse part must be stored by rows.
#[allow(clippy::useless_conversion)]
impl Block<'_> {
    /// Visits the shifted entries of a row as (column, value).
    #[inline]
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
            Some(sparse) if shift.is_empty() && self.dense.columns == 0 => {
                sum_row(sparse, row, move |j, x| x * coef[j])
            }
            _ => {
                let mut product = [0.0];
                self.part(row, 1).add_scores(shift, coef, &mut product, Stream::Before(&[]), &mut Default::default());
                product[0]
            }
        }
    }

    /// The shifted dense part of a row.
    fn dense_row(&self, row: usize, shift: &[f64]) -> Vec<f64> {
        let mut dense = vec![0.0; self.dense.columns];
        self.part(row, 1).dense.add_transposed(split(shift, dense.len()).0, &[1.0], &mut dense, Stream::Before(&[]));
        dense
    }

    /// The sum of the squares of a shifted row, each times its column's scale.
    pub fn row_square(&self, row: usize, shift: &[f64], scales: Option<&[f64]>) -> f64 {
        let dense = self.dense_row(row, shift);
        let (width, shift) = (dense.len(), split(shift, dense.len()).1);
        let of_dense = match scales {
            Some(scales) => dispatch!(|simd| fold(simd, [&dense, scales], inlined!(|[x, scale]| [x * x * scale]))[0]),
            None => dot(&dense, &dense),
        };
        let term = move |j: usize, x: f64| {
            (x - shift.get(j).unwrap_or(&0.0)).powi(2) * scales.map_or(1.0, |scales| scales[width + j])
        };
        of_dense + self.sparse.as_ref().map_or(0.0, |sparse| sum_row(sparse, row, term))
    }

    /// out += factor × a shifted row, with each entry times its column's scale
    pub fn add_scaled_row(&self, row: usize, shift: &[f64], (factor, scales): (f64, &[f64]), out: &mut [f64]) {
        let (dense, width) = (self.dense_row(row, shift), self.dense.columns);
        dispatch!(|_| out
            .iter_mut()
            .zip(&dense)
            .zip(scales)
            .for_each(move |((out, x), scale)| *out += factor * x * scale));
        if let Some(sparse) = &self.sparse {
            let (out, scales) = (&mut out[width..], &scales[width..]);
            sparse.each_in_line(row, split(shift, width).1, |j, x| out[j] += factor * x * scales[j]);
        }
    }

    /// out += factor × a shifted row. Meanwhile it prefetches the next row.
    #[inline]
    pub fn add_row(&self, row: usize, shift: &[f64], factor: f64, out: &mut [f64]) {
        let (dense, rest) = out.split_at_mut(self.dense.columns);
        let (shift, own) = (split(shift, dense.len()), self.part(row, 1));
        if !dense.is_empty() {
            let next = self.dense.picks.get(row + 1..).unwrap_or_default();
            own.dense.add_transposed(shift.0, &[factor], dense, Stream::Before(next));
        }
        if let Some(sparse) = &own.sparse {
            sparse.add_transposed(shift.1, &[factor], rest, 1);
        }
    }
}
