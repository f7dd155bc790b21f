use super::{by_columns, by_rows, walk};
use crate::simd::{Float, Simd, V, dispatch, inlined, prefetch};

#[derive(Clone, Copy)]
pub enum Floats<'a> {
    F32(&'a [f32]),
    F64(&'a [f64]),
}

/// Evaluates the body with the slice in its own type.
macro_rules! with_floats {
    ($floats:expr, |$values:ident| $body:expr) => {
        match $floats {
            Floats::F32($values) => $body,
            Floats::F64($values) => $body,
        }
    };
}
pub(super) use with_floats;

/// How a pass reads a block, which decides how the kernels share the prefetching of the next one.
#[derive(Clone, Copy)]
pub enum Stream<'a> {
    ScoresOnly,
    /// The scores may then leave columns unread whose coefficient is zero. A NaN in them shows in the gradient.
    ThenTransposed,
    /// The next block does not follow this one in memory, but has these rows, if they are known.
    Before(&'a [usize]),
}

impl Stream<'_> {
    /// How many halves of the next block each product prefetches. The transposed one takes the second.
    #[inline(always)]
    pub(super) fn halves(self) -> usize {
        match self {
            Self::ScoresOnly => 2,
            Self::ThenTransposed => 1,
            Self::Before(_) => 0,
        }
    }
}

/// A matrix whose lines, rows or columns, are contiguous and `stride` values apart.
#[derive(Clone, Copy)]
pub struct Dense<'a> {
    pub values: Floats<'a>,
    pub rows: usize,
    pub columns: usize,
    pub stride: usize,
    /// Needs at least `NARROW` columns.
    pub by_rows: bool,
    /// Which of the stored rows these are, if they are not the first. Only for a matrix stored by rows.
    /// Any beyond `rows` belong to the next block, and are prefetched.
    pub picks: &'a [usize],
}

/// The shift of a column, or of a register's worth of them. `NoShift` compiles the subtraction away.
pub(super) trait Shift: Copy {
    fn of_column<S: Simd>(self, x: V<S>, column: usize) -> V<S>;
    fn of_lanes<S: Simd>(self, simd: S, first: usize) -> impl Fn(V<S>) -> V<S>;
}

#[derive(Clone, Copy)]
struct NoShift;

impl Shift for NoShift {
    #[inline(always)]
    fn of_column<S: Simd>(self, x: V<S>, _: usize) -> V<S> {
        x
    }

    #[inline(always)]
    fn of_lanes<S: Simd>(self, _: S, _: usize) -> impl Fn(V<S>) -> V<S> {
        inlined!(|x| x)
    }
}

impl Shift for &[f64] {
    #[inline(always)]
    fn of_column<S: Simd>(self, x: V<S>, column: usize) -> V<S> {
        x - self[column]
    }

    #[inline(always)]
    fn of_lanes<S: Simd>(self, simd: S, first: usize) -> impl Fn(V<S>) -> V<S> {
        let shift = V::load(simd, &self[first..]);
        inlined!(move |x| x - shift)
    }
}

/// A register of `values` from `at`, without the bounds check that would cost as much as the arithmetic.
///
/// # Safety
/// `at + LANES` is at most `values.len()`.
#[inline(always)]
#[allow(unsafe_code)]
pub(super) unsafe fn load_unchecked<S: Simd, T: Float>(simd: S, values: &[T], at: usize) -> V<S> {
    debug_assert!(at + V::<S>::LANES <= values.len());
    // SAFETY: the caller keeps the range within the slice.
    V::load(simd, unsafe { values.get_unchecked(at..at + V::<S>::LANES) })
}

/// Bytes that most processors keep in each level of cache.
pub(super) const FIRST_CACHE: usize = 32 << 10;
pub(super) const SECOND_CACHE: usize = 1 << 20;
pub(super) const LAST_CACHE: usize = 8 << 20;

/// Asks for none, half or all of `len` values, with a hint every `GAP` bytes.
#[inline(always)]
pub(super) fn prefetch_halves<T, const GAP: usize>(first: *const T, len: usize, halves: usize) {
    let hints = (len * size_of::<T>()).div_ceil(2 * GAP);
    if halves > 0 {
        (0..hints).for_each(|hint| prefetch(first.wrapping_byte_add(GAP * hint)));
        if halves > 1 {
            (hints..2 * hints).for_each(|hint| prefetch(first.wrapping_byte_add(GAP * hint)));
        }
    }
}

/// Calls the kernel of this name that fits the layout, storage type, shift and instruction set.
macro_rules! product {
    ($dense:ident, $shift:ident, $stream:ident, $transposed:literal, $kernel:ident($($argument:expr),*)) => {
        if !$dense.by_rows {
            product!(@ by_columns, by_columns::Columns, $dense, $shift, $stream, $transposed, $kernel($($argument),*))
        } else if $dense.picks.is_empty() {
            product!(@ by_rows, walk::Consecutive, $dense, $shift, $stream, $transposed, $kernel($($argument),*))
        } else {
            product!(@ by_rows, walk::Picked, $dense, $shift, $stream, $transposed, $kernel($($argument),*))
        }
    };
    (@ $layout:ident, $module:ident::$walk:ident, $dense:ident, $shift:ident, $stream:ident, $transposed:literal, $kernel:ident($($argument:expr),*)) => {
        with_floats!($dense.values, |x| dispatch!(|simd| {
            let walk = $module::$walk::new(simd, $dense, x, $stream, $transposed);
            if $shift.is_empty() {
                $layout::$kernel(simd, $dense, NoShift, walk, $($argument),*)
            } else {
                $layout::$kernel(simd, $dense, $shift, walk, $($argument),*)
            }
        }))
    };
}

impl<'a> Dense<'a> {
    pub fn by_columns(values: &'a [f64], rows: usize, columns: usize) -> Self {
        Self { values: Floats::F64(values), rows, columns, stride: rows, by_rows: false, picks: &[] }
    }

    pub fn by_rows(values: &'a [f64], rows: usize, columns: usize) -> Self {
        Self { values: Floats::F64(values), rows, columns, stride: columns, by_rows: true, picks: &[] }
    }

    /// Where a row starts, in a matrix stored by rows.
    #[inline(always)]
    pub(super) fn start(&self, row: usize) -> usize {
        self.stride * if self.picks.is_empty() { row } else { self.picks[row] }
    }

    #[inline]
    pub fn get(&self, row: usize, column: usize) -> f64 {
        let at = if self.by_rows { self.start(row) + column } else { column * self.stride + row };
        match self.values {
            Floats::F32(values) => values[at].into(),
            Floats::F64(values) => values[at],
        }
    }

    /// Writes these columns of a row, less their shift.
    #[inline]
    #[allow(clippy::useless_conversion)]
    pub fn read_row(&self, row: usize, shift: &[f64], columns: &[usize], out: &mut [f64]) {
        let (first, step) = if self.by_rows { (self.start(row), 1) } else { (row, self.stride) };
        with_floats!(self.values, |x| for (out, j) in out.iter_mut().zip(columns) {
            *out = f64::from(x[first + j * step]) - shift.get(*j).unwrap_or(&0.0);
        })
    }

    pub(super) fn add_scores(&self, shift: &[f64], coef: &[f64], z: &mut [f64], stream: Stream) {
        if self.columns > 0 {
            product!(self, shift, stream, false, add_scores(coef, z));
        }
    }

    pub(super) fn add_transposed(&self, shift: &[f64], slope: &[f64], gradient: &mut [f64], stream: Stream) {
        if self.columns > 0 {
            product!(self, shift, stream, true, add_transposed(slope, gradient));
        }
    }
}
