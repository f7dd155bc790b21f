//! A block as plain rows of f64.

use super::Block;
use super::dense::{Floats, with_floats};
use super::row::PREFETCHED;
use crate::simd::{dispatch, prefetch};

/// How many rows ahead a picked row is prefetched.
const AHEAD: usize = 12;
/// Columns are transposed so many at a time, which fill a cache line of a row.
const LINE: usize = 8;

impl Block<'_> {
    /// Writes each row to the start of its `stride` values of `out`.
    #[allow(clippy::useless_conversion)]
    pub fn copy_rows(&self, out: &mut [f64], stride: usize) {
        let (dense, rows) = (&self.dense, self.rows());
        with_floats!(dense.values, |x| dispatch!(|_| if dense.by_rows {
            for (i, out) in out.chunks_exact_mut(stride).enumerate() {
                if let Some(row) = dense.picks.get(i + AHEAD) {
                    let (next, bytes) = (x.as_ptr().wrapping_add(row * dense.stride), size_of_val(&x[..dense.columns]));
                    (0..bytes.min(PREFETCHED).div_ceil(64) + 1)
                        .for_each(|line| prefetch(next.wrapping_byte_add(64 * line)));
                }
                out[..dense.columns].iter_mut().zip(&x[dense.start(i)..]).for_each(|(out, x)| *out = f64::from(*x));
            }
        } else {
            let (column, whole) = (|j: usize| &x[j * dense.stride..][..rows], dense.columns - dense.columns % LINE);
            for first in (0..whole).step_by(LINE) {
                let columns: [_; LINE] = std::array::from_fn(|j| column(first + j));
                for (i, out) in (0..rows).zip(out.chunks_exact_mut(stride)) {
                    out[first..first + LINE]
                        .iter_mut()
                        .zip(columns)
                        .for_each(|(out, column)| *out = f64::from(column[i]));
                }
            }
            for j in whole..dense.columns {
                out.chunks_exact_mut(stride).zip(column(j)).for_each(|(out, x)| out[j] = f64::from(*x));
            }
        }));
        if let Some(sparse) = &self.sparse {
            out.chunks_exact_mut(stride).for_each(|row| row[dense.columns..self.columns()].fill(0.0));
            sparse.each(&[], |i, j, x| out[i * stride + dense.columns + j] += x);
        }
    }
}
