//! A strided matrix of any numeric type. Floats in C or Fortran order are read in place, the rest a block at a time.

use bytemuck::Pod;

use super::{Design, DesignScratch, Rows, Shape, Strided, room};
use crate::kernel::{Block, Dense, Floats, NARROW};
use crate::simd::{Float, dispatch, prefetch};

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Dtype {
    F64,
    F32,
    I64,
    I32,
    I16,
    I8,
    U64,
    U32,
    U16,
    U8,
}

#[derive(Clone)]
pub struct Array {
    pub(super) memory: Strided,
    pub rows: usize,
    pub columns: usize,
    /// Bytes to the next row and to the next column.
    pub strides: [isize; 2],
    pub dtype: Dtype,
    /// Whether the byte order is not this machine's.
    pub swapped: bool,
}

impl Array {
    /// The entries of `memory` must have the size of `dtype`.
    pub fn new(memory: Strided, dtype: Dtype, swapped: bool) -> Self {
        let ([rows, columns], strides) = (memory.shape(), memory.strides());
        Self { memory, rows, columns, strides, dtype, swapped }
    }

    /// Takes over `values`, which hold the matrix column by column.
    pub fn from_columns(values: Vec<f64>, rows: usize) -> Self {
        let shape = [rows, values.len() / rows];
        Self::new(Strided::owning(values, shape, false), Dtype::F64, false)
    }

    /// Takes over `values`, which hold the matrix row by row.
    pub fn from_rows(values: Vec<f64>, rows: usize) -> Self {
        let shape = [rows, values.len() / rows];
        Self::new(Strided::owning(values, shape, true), Dtype::F64, false)
    }

    /// The memory from the start of `row`, if it has no gaps, and is aligned for `T` and in this machine's byte order.
    pub(super) fn typed<T: Pod>(&self, row: usize) -> Option<&[T]> {
        let bytes =
            self.memory.packed()?.get(row.wrapping_mul(self.strides[0] as usize)..).filter(|_| !self.swapped)?;
        bytemuck::try_cast_slice(bytes).ok()
    }

    pub(super) fn floats(&self, row: usize) -> Option<Floats<'_>> {
        match self.dtype {
            Dtype::F64 => self.typed(row).map(Floats::F64),
            Dtype::F32 => self.typed(row).map(Floats::F32),
            _ => None,
        }
    }

    /// All rows from `first`, if the kernels can read them where they are.
    #[inline]
    fn in_place(&self, first: usize, rows: usize) -> Option<Dense<'_>> {
        let values = self.floats(first)?;
        let size = if self.dtype == Dtype::F64 { 8 } else { 4 };
        let by_rows = self.columns > 1 && self.strides[1] == size;
        let [within, between] = if by_rows { [self.strides[1], self.strides[0]] } else { self.strides };
        let stride = if self.columns == 1 { 0 } else { between };
        let usable = within == size && stride >= 0 && stride & (size - 1) == 0;
        usable.then_some(Dense {
            values,
            rows,
            columns: self.columns,
            stride: (stride >> size.trailing_zeros()) as usize,
            by_rows,
            picks: &[],
        })
    }

    fn copies_by_rows(&self) -> bool {
        self.columns >= NARROW && self.strides[1].abs() <= self.strides[0].abs()
    }

    /// The rows as f64, column after column.
    #[inline]
    pub fn by_columns<'s>(&'s self, rows: &Rows, scratch: &'s mut Vec<f64>) -> &'s [f64] {
        let plain = (self.columns, self.dtype, self.strides[0]) == (1, Dtype::F64, 8);
        let values = if plain { self.typed::<f64>(0) } else { None };
        if let (Some(values), Rows::Range(range)) = (values, rows) {
            return &values[range.clone()];
        }
        let out = room(scratch, rows.count() * self.columns);
        match (values, rows) {
            (Some(values), Rows::Picked(rows)) => out.iter_mut().zip(*rows).for_each(|(out, row)| *out = values[*row]),
            _ => self.copy(rows, false, out),
        }
        out
    }

    /// Converts the rows to f64 in `out`, row after row or column after column.
    pub fn copy(&self, rows: &Rows, by_rows: bool, out: &mut [f64]) {
        macro_rules! copy_as {
            ($($dtype:ident $type:ty),*) => {
                match (self.dtype, self.swapped) {$(
                    (Dtype::$dtype, false) => self.convert(rows, by_rows, out, |b| <$type>::from_ne_bytes(b) as f64),
                    (Dtype::$dtype, true) => self.convert(rows, by_rows, out, |mut b: [u8; size_of::<$type>()]| {
                        b.reverse();
                        <$type>::from_ne_bytes(b) as f64
                    }),
                )*}
            };
        }
        copy_as!(F64 f64, F32 f32, I64 i64, I32 i32, I16 i16, I8 i8, U64 u64, U32 u32, U16 u16, U8 u8)
    }

    fn convert<const N: usize>(&self, rows: &Rows, by_rows: bool, out: &mut [f64], read: impl Fn([u8; N]) -> f64) {
        let memory = &self.memory;
        let line = |from: [usize; 2], axis: usize, out: &mut [f64]| match memory.line::<N>(from, axis, out.len()) {
            Some(line) => {
                // Rows are most often wanted in order, so the next line is the next row, or what follows in the column.
                let next = if axis == 1 { memory.address(from[0] + 1, 0) } else { line.as_ptr_range().end.cast() };
                (0..line.len() * N).step_by(64).for_each(|at| prefetch(next.wrapping_add(at)));
                dispatch!(|_| out.iter_mut().zip(line).for_each(|(out, bytes)| *out = read(*bytes)));
            }
            None if axis == 0 => (from[0]..).zip(out).for_each(|(i, out)| *out = read(memory.entry(i, from[1]))),
            None => (from[1]..).zip(out).for_each(|(j, out)| *out = read(memory.entry(from[0], j))),
        };
        if by_rows {
            let lines = out.chunks_exact_mut(self.columns).enumerate();
            return lines.for_each(|(i, out)| line([rows.at(i), 0], 1, out));
        }
        for (j, out) in out.chunks_exact_mut(rows.count()).enumerate() {
            match rows {
                Rows::Range(range) => line([range.start, j], 0, out),
                Rows::Picked(rows) => {
                    for (out, row) in out.iter_mut().zip(*rows) {
                        prefetch(memory.address(*row, j + 2));
                        *out = read(memory.entry(*row, j));
                    }
                }
            }
        }
    }
}

/// Turns packed rows of `D` values into columns. With `D` known, the compiler uses vector shuffles.
fn transpose<T: Float, const D: usize>(rows: &[T], out: &mut [f64]) {
    let count = out.len() / D;
    let (groups, rest) = rows.as_chunks::<D>().0[..count].as_chunks::<8>();
    dispatch!(|_| {
        let mut runs = out.chunks_exact_mut(count);
        let mut columns = [(); D].map(|()| &mut runs.next().unwrap_or_default().as_chunks_mut::<8>().0[..groups.len()]);
        let ahead = groups.as_ptr().wrapping_add(groups.len());
        for (g, group) in groups.iter().enumerate() {
            (0..size_of_val(group).div_ceil(64))
                .for_each(|line| prefetch(ahead.wrapping_add(g).wrapping_byte_add(64 * line)));
            let group = *group;
            for (j, column) in columns.iter_mut().enumerate() {
                column[g] = std::array::from_fn(|i| group[i][j].into());
            }
        }
    });
    for (i, row) in rest.iter().enumerate() {
        (0..D).for_each(|j| out[j * count + 8 * groups.len() + i] = row[j].into());
    }
}

fn transpose_narrow<T: Float>(rows: &[T], columns: usize, out: &mut [f64]) {
    match columns {
        2 => transpose::<T, 2>(rows, out),
        3 => transpose::<T, 3>(rows, out),
        4 => transpose::<T, 4>(rows, out),
        5 => transpose::<T, 5>(rows, out),
        6 => transpose::<T, 6>(rows, out),
        _ => transpose::<T, { NARROW - 1 }>(rows, out),
    }
}

impl Design for Array {
    fn shape(&self) -> Shape {
        let shape = Shape::dense(self.rows, self.columns, self.copies_by_rows());
        if self.dtype != Dtype::F32 {
            return shape;
        }
        // Twice as many of these rows fit the cache.
        let block_rows = Shape::dense(self.rows, self.columns / 2, true).block_rows;
        let block_rows = if self.copies_by_rows() { block_rows } else { shape.block_rows };
        Shape { epsilon: f32::EPSILON.into(), block_rows, ..shape }
    }

    fn block<'s>(&'s self, rows: &Rows, scratch: &'s mut DesignScratch) -> Block<'s> {
        let (count, by_rows) = (rows.count(), self.copies_by_rows());
        let stored = match rows {
            Rows::Range(range) => self.in_place(range.start, count),
            Rows::Picked(picks) => self.in_place(0, count).filter(|dense| dense.by_rows && by_rows).map(|dense| {
                scratch.picks.clear();
                scratch.picks.extend_from_slice(picks);
                scratch.picks.append(&mut scratch.upcoming);
                Dense { picks: &scratch.picks, ..dense }
            }),
        };
        if let Some(dense) = stored.filter(|dense| dense.by_rows == by_rows) {
            return dense.into();
        }
        let out = room(&mut scratch.values, count * self.columns);
        match stored
            .filter(|dense| dense.by_rows && !by_rows && dense.stride == dense.columns && dense.columns < NARROW)
        {
            Some(Dense { values: Floats::F64(values), .. }) => transpose_narrow(values, self.columns, out),
            Some(Dense { values: Floats::F32(values), .. }) => transpose_narrow(values, self.columns, out),
            None => self.copy(rows, by_rows, out),
        }
        (if by_rows { Dense::by_rows } else { Dense::by_columns })(out, count, self.columns).into()
    }

    fn prefetch(&self, rows: &[usize]) {
        // The kernels fetch the rows that they read in place.
        if self.copies_by_rows() && self.in_place(0, 1).is_some_and(|dense| dense.by_rows) {
            return;
        }
        let step = self.strides[1];
        // One hint a cache line, and one for the row's end. The processor follows a long row by itself.
        let skip = (64 / step.unsigned_abs().max(1)).max(1);
        // A copy by columns fetches each column two ahead of itself.
        let last = self.columns.saturating_sub(1).min(if skip == 1 && !self.copies_by_rows() { 1 } else { 127 });
        let (per_line, mut fetched) = (64 / self.strides[0].unsigned_abs().max(1), None);
        for row in rows {
            // Neighbouring rows of a column share a cache line.
            if fetched.is_some_and(|fetched| row.wrapping_sub(fetched) < per_line) {
                continue;
            }
            fetched = Some(*row);
            let start = self.memory.address(*row, 0);
            let mut column = 0;
            while column < last {
                prefetch(start.wrapping_offset(column as isize * step));
                column += skip;
            }
            prefetch(start.wrapping_offset(last as isize * step));
        }
    }
}
