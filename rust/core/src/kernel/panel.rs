//! Products of a few rows with a narrow matrix, which are too small to repay the set-up of a general one.
//!
//! A *panel* is a matrix stored by rows, whose width is a whole number of registers.

use super::dense::{Dense, Floats, Stream, with_floats};
use crate::simd::{Simd, V, dispatch, inlined, prefetch};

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

/// Evaluates the body for groups of `R` rows from `first` on that together are all rows.
/// Six rows of two registers fill the 16 that AVX2 has. Fewer than four leave the multipliers waiting.
macro_rules! in_groups {
    ($rows:expr, |$first:ident, $R:ident| $body:block) => {{
        let (rows, mut $first) = ($rows, 0);
        while $first < rows {
            $first += match rows - $first {
                6 | 7 | 10.. => in_groups!(@ $R, 6, $body),
                4.. => in_groups!(@ $R, 4, $body),
                _ => in_groups!(@ $R, 1, $body),
            };
        }
    }};
    (@ $R:ident, $count:literal, $body:block) => {{
        const $R: usize = $count;
        $body
        $R
    }};
}

#[allow(clippy::needless_range_loop)]
impl Panels<'_> {
    /// Writes `R` rows of the result from `first` on. Each register of them stays in the processor until `finish`,
    /// which also gets its row within the group and its column, has given what to store.
    #[inline(always)]
    fn write_rows<S: Simd, const TRANSPOSED: bool, const R: usize>(
        self,
        simd: S,
        (first, out): (usize, &mut [f64]),
        mut finish: impl FnMut(V<S>, usize, usize) -> V<S>,
    ) {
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
            // A loop over the rows would be too long to unroll, and would then keep the sums in memory.
            macro_rules! store {
                ($($r:literal)*) => {$(
                    if let Some(sum) = sums.get($r).copied() {
                        finish(sum, $r, at).store(&mut out[$r * width + at..]);
                    }
                )*};
            }
            store!(0 1 2 3 4 5);
            at += V::<S>::LANES;
        }
    }

    /// Writes the result to the panel `out`, with Aᵀ in place of A if `TRANSPOSED`.
    pub fn write<const TRANSPOSED: bool>(self, out: &mut [f64]) {
        dispatch!(|simd| in_groups!(out.len() / self.width, |first, R| {
            self.write_rows::<_, TRANSPOSED, R>(simd.abreast::<2>(), (first, out), inlined!(|sum, _, _| sum));
        }))
    }

    /// Writes the positive part of the result, and adds its product with `weights` to `z`. A holds the rows of `x`.
    pub fn write_rectified(self, out: &mut [f64], weights: &[f64], z: &mut [f64], (x, stream): (&Dense, Stream)) {
        dispatch!(|simd| in_groups!(out.len() / self.width, |first, R| {
            let (wide, mut products) = (simd.abreast::<2>(), [V::splat(simd, 0.0); R]);
            let finish = inlined!(|sum: V<_>, r: usize, at: usize| {
                let value = sum.rectified();
                products[r] = products[r] + (value * V::load(wide, &weights[at..])).folded();
                value
            });
            self.write_rows::<_, false, R>(wide, (first, out), finish);
            for r in 0..R {
                z[first + r] += products[r].total();
                x.prefetch_successor(first + r, stream);
            }
        }))
    }

    /// The least width of a panel that holds so many columns.
    pub fn width(columns: usize) -> usize {
        dispatch!(|simd| columns.next_multiple_of(2 * V::width(simd)))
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
