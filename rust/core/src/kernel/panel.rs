//! Products of a few rows with a narrow matrix, which are too small to repay the set-up of a general one.
//!
//! A *panel* is a matrix stored by rows, whose width is a whole number of registers.

use super::dense::{Dense, Floats, Stream, with_floats};
use crate::simd::{Simd, V, dispatch, prefetch};

/// The processor follows a longer row by itself after this many bytes.
const PREFETCHED: usize = 1024;

/// The factors of A·B. A is stored by rows, and B is a panel.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    pub a: &'a [f64],
    pub a_width: usize,
    pub b: &'a [f64],
    pub width: usize,
    /// What the product is added to in every row. If it is empty, that is what the result held before.
    pub base: &'a [f64],
}

impl Panels<'_> {
    /// Writes `R` rows of the result from `first` on. Each register of them stays in the processor throughout.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn write_rows<S: Simd, const TRANSPOSED: bool, const R: usize>(self, simd: S, first: usize, out: &mut [f64]) {
        let Self { a, a_width, b, width, base } = self;
        let (out, mut at) = (&mut out[first * width..][..R * width], 0);
        let mut rows = [a; R];
        for (r, row) in rows.iter_mut().enumerate().filter(|_| !TRANSPOSED) {
            *row = &a[(first + r) * a_width..][..a_width];
        }
        while at + V::<S>::LANES <= width {
            let mut sums = [V::splat(simd, 0.0); R];
            if base.is_empty() {
                for r in 0..R {
                    sums[r] = V::load(simd, &out[r * width + at..]);
                }
            } else {
                sums = [V::load(simd, &base[at..]); R];
            }
            if TRANSPOSED {
                for (a, b) in a.chunks_exact(a_width).zip(b.chunks_exact(width)) {
                    let (a, b) = (&a[first..][..R], V::load(simd, &b[at..]));
                    for r in 0..R {
                        sums[r] = b.mul_add(a[r], sums[r]);
                    }
                }
            } else {
                for (k, b) in (0..a_width).zip(b.chunks_exact(width)) {
                    let b = V::load(simd, &b[at..]);
                    for r in 0..R {
                        sums[r] = b.mul_add(rows[r][k], sums[r]);
                    }
                }
            }
            for (r, sum) in sums.into_iter().enumerate() {
                sum.store(&mut out[r * width + at..]);
            }
            at += V::<S>::LANES;
        }
    }

    /// Writes the result to the panel `out`, with Aᵀ in place of A if `TRANSPOSED`.
    pub fn write<const TRANSPOSED: bool>(self, out: &mut [f64]) {
        let (rows, mut first) = (out.len() / self.width, 0);
        dispatch!(|simd| while first < rows {
            let simd = simd.abreast::<2>();
            // Six rows of two registers fill the 16 that AVX2 has. Fewer than four leave the multipliers waiting.
            first += match rows - first {
                6 | 7 | 10.. => (self.write_rows::<_, TRANSPOSED, 6>(simd, first, out), 6).1,
                4.. => (self.write_rows::<_, TRANSPOSED, 4>(simd, first, out), 4).1,
                _ => (self.write_rows::<_, TRANSPOSED, 1>(simd, first, out), 1).1,
            };
        })
    }

    /// The least width of a panel that holds so many columns.
    pub fn width(columns: usize) -> usize {
        fn lanes<S: Simd>(_: S) -> usize {
            V::<S>::LANES
        }
        dispatch!(|simd| columns.next_multiple_of(2 * lanes(simd)))
    }
}

impl<'a> Dense<'a> {
    /// The entries row after row, if that is how they are stored.
    pub fn as_rows(&self) -> Option<&'a [f64]> {
        match self.values {
            Floats::F64(values) if self.by_rows && self.picks.is_empty() && self.stride == self.columns => {
                Some(&values[..self.rows * self.columns])
            }
            _ => None,
        }
    }

    /// Writes the shifted entries row after row.
    #[allow(clippy::useless_conversion)]
    pub fn write_rows(&self, shift: &[f64], out: &mut [f64]) {
        with_floats!(self.values, |x| dispatch!(|_| for (i, out) in
            out.chunks_exact_mut(self.columns.max(1)).enumerate()
        {
            if self.by_rows {
                out.iter_mut().zip(&x[self.start(i)..]).for_each(|(out, x)| *out = f64::from(*x));
            } else {
                out.iter_mut().enumerate().for_each(|(j, out)| *out = f64::from(x[j * self.stride + i]));
            }
            out.iter_mut().zip(shift).for_each(|(out, shift)| *out -= shift);
        }))
    }

    /// Asks for the row that will have this position in the next block.
    #[inline(always)]
    pub fn prefetch_successor(&self, row: usize, stream: Stream) {
        let successor = match stream {
            _ if !self.by_rows => None,
            Stream::Before(next) => self.picks.get(self.rows + row).or(next.get(row)).copied(),
            _ if self.picks.is_empty() => Some(self.rows + row),
            _ => self.picks.get(self.rows + row).copied(),
        };
        if let Some(successor) = successor {
            with_floats!(self.values, |x| {
                let (first, bytes) =
                    (x.as_ptr().wrapping_add(successor * self.stride), size_of_val(&x[..self.columns]));
                (0..bytes.min(PREFETCHED).div_ceil(64)).for_each(|line| prefetch(first.wrapping_byte_add(64 * line)));
            });
        }
    }
}
