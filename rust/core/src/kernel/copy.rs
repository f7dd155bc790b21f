//! A block as plain rows of f64.

use super::Block;
use super::dense::{Floats, with_floats};
use super::row::PREFETCHED;
use crate::simd::{dispatch, prefetch};

/// How many rows ahead a picked row is prefetched.
const AHEAD: usize = 12;
/// The side of the tiles in which columns are turned into rows.
const SIDE: usize = 4;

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
            let (column, whole) = (|j: usize| &x[j * dense.stride..][..rows], dense.columns - dense.columns % SIDE);
            let tiled = rows - rows % SIDE;
            for first in (0..whole).step_by(SIDE) {
                let columns: [_; SIDE] = std::array::from_fn(|j| column(first + j));
                // Square tiles, which the compiler turns with shuffles.
                for (top, out) in (0..tiled).step_by(SIDE).zip(out.chunks_exact_mut(SIDE * stride)) {
                    let mut tile = [[0.0; SIDE]; SIDE];
                    for (line, column) in tile.iter_mut().zip(columns) {
                        line.iter_mut().zip(&column[top..top + SIDE]).for_each(|(own, x)| *own = f64::from(*x));
                    }
                    for i in 0..SIDE {
                        out[i * stride + first..][..SIDE]
                            .copy_from_slice(&[tile[0][i], tile[1][i], tile[2][i], tile[3][i]]);
                    }
                }
            }
            for j in 0..dense.columns {
                let top = if j < whole { tiled } else { 0 };
                out.chunks_exact_mut(stride).zip(column(j)).skip(top).for_each(|(out, x)| out[j] = f64::from(*x));
            }
        }));
        if let Some(sparse) = &self.sparse {
            out.chunks_exact_mut(stride).for_each(|row| row[dense.columns..self.columns()].fill(0.0));
            sparse.each(&[], |i, j, x| out[i * stride + dense.columns + j] += x);
        }
    }
}
