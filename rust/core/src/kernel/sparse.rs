//! X·v and Xᵀ·v for compressed blocks. Duplicate entries add up, and their order does not matter.

use std::ops::Range;

use super::dense::{Floats, SECOND_CACHE, with_floats};
use crate::simd::{Float, dispatch, prefetch};

#[derive(Clone, Copy)]
pub enum Indices<'a> {
    U32(&'a [u32]),
    U64(&'a [u64]),
}

#[derive(Clone, Copy)]
pub struct Sparse<'a> {
    /// Where each line's entries lie in `indices` and `values`.
    pub lines: &'a [Range<usize>],
    pub indices: Indices<'a>,
    pub values: Floats<'a>,
    pub rows: usize,
    pub columns: usize,
    /// Given when the lines are columns: the index that means the block's first row.
    pub first_row: Option<usize>,
}

#[derive(Default)]
pub struct SparseScratch {
    pub lines: Vec<Range<usize>>,
    pub indices: Vec<u32>,
    pub values: Vec<f64>,
}

impl SparseScratch {
    /// The entries held here, one line a row.
    pub fn by_rows(&self, columns: usize) -> Sparse<'_> {
        let (indices, values) = (Indices::U32(&self.indices), Floats::F64(&self.values));
        Sparse { lines: &self.lines, indices, values, rows: self.lines.len(), columns, first_row: None }
    }
}

/// Evaluates the body with `entries(line)` yielding (index, value), compiled for each pair of storage types.
macro_rules! with_entries {
    ($sparse:expr, |$entries:ident| $body:expr) => {
        with_floats!($sparse.values, |values| match $sparse.indices {
            Indices::U32(indices) => with_entries!(@ indices, values, $entries, $body),
            Indices::U64(indices) => with_entries!(@ indices, values, $entries, $body),
        })
    };
    (@ $indices:ident, $values:ident, $entries:ident, $body:expr) => {{
        let $entries = |line: &Range<usize>| {
            $indices[line.clone()].iter().zip(&$values[line.clone()]).map(|(i, x)| (*i as usize, f64::from(*x)))
        };
        $body
    }};
}

/// Evaluates the body for runs of outputs that together are all of them. Each has a constant length, and so stays in registers.
macro_rules! in_runs {
    ($outputs:ident, |$first:ident, $RUN:ident| $body:block) => {
        let mut $first = 0;
        in_runs!(@ $outputs, $first, $RUN, $body, 20 16 12 10 8 4 3 2 1);
    };
    (@ $outputs:ident, $first:ident, $RUN:ident, $body:block, $($length:literal)*) => {$(
        for _ in 0..($outputs - $first) / $length {
            const $RUN: usize = $length;
            $body
            $first += $length;
        }
    )*};
}

/// Entries that a loop handles at once. Their loads overlap, which matters as most of them miss the first cache.
const UNROLL: usize = 4;
/// How many entries ahead the arrays are prefetched.
const AHEAD: usize = 512;

#[inline(always)]
fn prefetch_run<const RUN: usize>(table: &[f64], start: Option<usize>) {
    if let Some(start) = start {
        (0..=RUN.div_ceil(8)).for_each(|line| prefetch(table.as_ptr().wrapping_add(start + (8 * line).min(RUN - 1))));
    }
}

fn gather<I: Copy + Into<u64>, T: Float>(
    lines: &[Range<usize>],
    indices: &[I],
    values: &[T],
    v: &[f64],
    first: usize,
    out: &mut [f64],
) {
    let term = |i: I, x: T| x.into() * v[i.into() as usize - first];
    // What follows a picked line is not wanted.
    let ahead = if matches!(lines, [one, next, ..] if one.end == next.start) { AHEAD } else { 0 };
    for (line, out) in lines.iter().zip(out) {
        let (indices, values) =
            (indices[line.clone()].as_chunks::<UNROLL>(), values[line.clone()].as_chunks::<UNROLL>());
        let mut sums = [0.0; UNROLL];
        for (i, x) in indices.0.iter().zip(values.0) {
            prefetch(i.as_ptr().wrapping_add(ahead));
            prefetch(x.as_ptr().wrapping_add(ahead));
            (0..UNROLL).for_each(|k| sums[k] += term(i[k], x[k]));
        }
        let rest: f64 = indices.1.iter().zip(values.1).map(|(i, x)| term(*i, *x)).sum();
        *out += rest + sums.iter().sum::<f64>();
    }
}

fn scatter<I: Copy + Into<u64>, T: Float>(
    lines: &[Range<usize>],
    indices: &[I],
    values: &[T],
    v: &[f64],
    first: usize,
    out: &mut [f64],
) {
    for (line, v) in lines.iter().zip(v) {
        let (indices, values) =
            (indices[line.clone()].as_chunks::<UNROLL>(), values[line.clone()].as_chunks::<UNROLL>());
        let mut add = |i: I, x: T| out[i.into() as usize - first] += x.into() * v;
        for (i, x) in indices.0.iter().zip(values.0) {
            (0..UNROLL).for_each(|k| add(i[k], x[k]));
        }
        indices.1.iter().zip(values.1).for_each(|(i, x)| add(*i, *x));
    }
}

#[allow(clippy::useless_conversion)]
impl Sparse<'_> {
    /// Visits every shifted entry as (row, column, value).
    #[inline]
    pub fn each(&self, shift: &[f64], mut visit: impl FnMut(usize, usize, f64)) {
        let shifted = |j: usize, x: f64| x - shift.get(j).unwrap_or(&0.0);
        with_entries!(self, |entries| for (at, line) in self.lines.iter().enumerate() {
            match self.first_row {
                None => entries(line).for_each(|(j, x)| visit(at, j, shifted(j, x))),
                Some(first) => entries(line).for_each(|(i, x)| visit(i - first, at, shifted(at, x))),
            }
        })
    }

    #[inline(always)]
    pub(super) fn each_in_line(&self, row: usize, shift: &[f64], mut visit: impl FnMut(usize, f64)) {
        with_entries!(self, |entries| for (j, x) in entries(&self.lines[row]) {
            visit(j, x - shift.get(j).unwrap_or(&0.0));
        })
    }

    /// out[line] += the line's product with `v`, whose first element belongs to index `first`.
    fn gather(&self, v: &[f64], first: usize, out: &mut [f64]) {
        with_floats!(self.values, |values| match self.indices {
            Indices::U32(indices) => gather(self.lines, indices, values, v, first, out),
            Indices::U64(indices) => gather(self.lines, indices, values, v, first, out),
        })
    }

    /// out += Σ v[line]·line, where the first element of `out` belongs to index `first`.
    fn scatter(&self, v: &[f64], first: usize, out: &mut [f64]) {
        with_floats!(self.values, |values| match self.indices {
            Indices::U32(indices) => scatter(self.lines, indices, values, v, first, out),
            Indices::U64(indices) => scatter(self.lines, indices, values, v, first, out),
        })
    }

    /// The line after this one, or an empty line if the `table` that its entries index stays in cache.
    #[inline(always)]
    fn line_to_prefetch(&self, line: usize, table: &[f64]) -> &Range<usize> {
        self.lines.get(line + 1).filter(|_| size_of_val(table) > SECOND_CACHE).unwrap_or(&(0..0))
    }

    /// As `gather`, for rows and several outputs.
    fn gather_many(&self, coef: &[f64], z: &mut [f64], outputs: usize) {
        with_entries!(self, |entries| dispatch!(|_| for (i, line) in self.lines.iter().enumerate() {
            in_runs!(outputs, |first, RUN| {
                let (mut sums, mut ahead) = ([0.0; RUN], entries(self.line_to_prefetch(i, coef)));
                for (j, x) in entries(line) {
                    prefetch_run::<RUN>(coef, ahead.next().map(|(j, _)| j * outputs + first));
                    let coef: &[f64; RUN] = coef[j * outputs + first..].first_chunk().expect("within the outputs");
                    (0..RUN).for_each(|k| sums[k] += x * coef[k]);
                }
                // Seeing the sums go their separate ways, the compiler would keep each in a register of its own.
                let sums = std::hint::black_box(sums);
                (0..RUN).for_each(|k| z[(first + k) * self.rows + i] += sums[k]);
            });
        }))
    }

    /// As `scatter`, for rows and several outputs.
    fn scatter_many(&self, slope: &[f64], gradient: &mut [f64], outputs: usize) {
        with_entries!(self, |entries| dispatch!(|_| for (i, line) in self.lines.iter().enumerate() {
            in_runs!(outputs, |first, RUN| {
                let slopes: [f64; RUN] = std::array::from_fn(|k| slope[(first + k) * self.rows + i]);
                let mut ahead = entries(self.line_to_prefetch(i, gradient));
                for (j, x) in entries(line) {
                    prefetch_run::<RUN>(gradient, ahead.next().map(|(j, _)| j * outputs + first));
                    let sums: &mut [f64; RUN] =
                        gradient[j * outputs + first..].first_chunk_mut().expect("within the outputs");
                    (0..RUN).for_each(|k| sums[k] += x * slopes[k]);
                }
            });
        }))
    }

    pub(super) fn add_scores(&self, shift: &[f64], coef: &[f64], z: &mut [f64], outputs: usize) {
        match self.first_row {
            None if outputs > 1 && shift.is_empty() => self.gather_many(coef, z, outputs),
            _ if outputs == 1 && !shift.is_empty() => self.each(shift, |i, j, x| z[i] += x * coef[j]),
            _ if outputs > 1 => self.each(shift, |i, j, x| {
                coef[j * outputs..][..outputs].iter().enumerate().for_each(|(k, w)| z[k * self.rows + i] += x * w);
            }),
            None => self.gather(coef, 0, z),
            Some(first) => self.scatter(coef, first, z),
        }
    }

    pub(super) fn add_transposed(&self, shift: &[f64], slope: &[f64], gradient: &mut [f64], outputs: usize) {
        match self.first_row {
            None if outputs > 1 && shift.is_empty() => self.scatter_many(slope, gradient, outputs),
            _ if outputs == 1 && !shift.is_empty() => self.each(shift, |i, j, x| gradient[j] += x * slope[i]),
            _ if outputs > 1 => self.each(shift, |i, j, x| {
                let gradient = gradient[j * outputs..][..outputs].iter_mut();
                gradient.enumerate().for_each(|(k, g)| *g += x * slope[k * self.rows + i]);
            }),
            None => self.scatter(slope, 0, gradient),
            Some(first) => self.gather(slope, first, gradient),
        }
    }

    pub(super) fn row_wise<'s>(&'s self, scratch: &'s mut SparseScratch) -> Sparse<'s> {
        if self.first_row.is_none() {
            return *self;
        }
        let SparseScratch { lines, indices, values } = scratch;
        lines.clear();
        lines.resize(self.rows, 0..0);
        self.each(&[], |i, _, _| lines[i].end += 1);
        let mut total = 0;
        for line in lines.iter_mut() {
            (*line, total) = (total..total, total + line.end);
        }
        indices.resize(total, 0);
        values.resize(total, 0.0);
        self.each(&[], |i, j, x| {
            (indices[lines[i].end], values[lines[i].end]) = (j as u32, x);
            lines[i].end += 1;
        });
        scratch.by_rows(self.columns)
    }
}
