//! The lower triangle of aᵀ·a.

use std::ops::Range;

use faer::Mat;

use crate::simd::{Simd, V, dispatch, prefetch};

/// Adds the products of `I` columns from `left` with `J` registers of columns from `top`.
#[inline(always)]
fn add_patch<S: Simd, const I: usize, const J: usize>(
    simd: S,
    gram: &mut Mat<f64>,
    rows: &[f64],
    stride: usize,
    [left, top]: [usize; 2],
    ahead: &mut Range<usize>,
) {
    let lanes = V::<S>::LANES;
    assert!(left + I <= stride && top + J * lanes <= stride);
    let mut sums = [[V::splat(simd, 0.0); J]; I];
    for row in rows.chunks_exact(stride) {
        prefetch(std::ptr::without_provenance::<u8>(ahead.start));
        ahead.start = (ahead.start + 32).min(ahead.end);
        let mut registers = [V::splat(simd, 0.0); J];
        for (j, register) in registers.iter_mut().enumerate() {
            *register = V::load(simd, &row[top + j * lanes..]);
        }
        for (sums, x) in sums.iter_mut().zip(&row[left..left + I]) {
            for (sum, register) in sums.iter_mut().zip(registers) {
                *sum = register.mul_add(*x, *sum);
            }
        }
    }
    for (i, sums) in (left..gram.ncols()).zip(sums) {
        for (out, sum) in gram.col_as_slice_mut(i)[top..].chunks_mut(lanes).zip(sums) {
            if out.len() == lanes {
                (sum + V::load(simd, out)).store(out);
            } else {
                out.iter_mut().zip(sum.as_slice()).for_each(|(out, sum)| *out += sum);
            }
        }
    }
}

#[inline(always)]
fn add_patches<S: Simd, const I: usize>(
    simd: S,
    gram: &mut Mat<f64>,
    rows: &[f64],
    stride: usize,
    mut ahead: Range<usize>,
) {
    let (lanes, size) = (V::<S>::LANES, gram.ncols());
    for left in (0..size).step_by(I) {
        let mut top = left;
        while top < size {
            let registers = match (size - top).div_ceil(lanes) {
                4 => 2,
                left_over => left_over.min(3),
            };
            match registers {
                1 => add_patch::<S, I, 1>(simd, gram, rows, stride, [left, top], &mut ahead),
                2 => add_patch::<S, I, 2>(simd, gram, rows, stride, [left, top], &mut ahead),
                _ => add_patch::<S, I, 3>(simd, gram, rows, stride, [left, top], &mut ahead),
            }
            top += registers * lanes;
        }
    }
}

/// The part of a Gram matrix that belongs to the leading, dense columns of rows whose other entries are scattered.
pub struct DenseColumns {
    /// Of a row of `rows` and of `across`: the dense columns, padded to a multiple of 8.
    stride: usize,
    /// Weighted rows that wait for their product.
    rows: Vec<f64>,
    corner: Mat<f64>,
    /// For each column of the matrix, its products with the dense ones.
    across: Vec<f64>,
}

impl DenseColumns {
    /// So many rows share the cost of reading and writing the corner.
    const BATCH: usize = 96;

    pub fn new(dense: usize, size: usize) -> Self {
        let stride = dense.next_multiple_of(8);
        Self { stride, rows: Vec::new(), corner: Mat::zeros(dense, dense), across: vec![0.0; size * stride] }
    }

    /// Adds a row, of padded dense values and of entries by their place in the matrix.
    #[inline]
    pub fn add(&mut self, weight: f64, dense: &[f64], entries: &[(usize, f64)]) {
        let (root, dense) = (weight.sqrt(), dense.as_chunks::<8>().0);
        dispatch!(|_| {
            dense.iter().for_each(|run| self.rows.extend_from_slice(&run.map(|x| root * x)));
            for (place, x) in entries {
                for (sums, run) in self.across[place * self.stride..].as_chunks_mut::<8>().0.iter_mut().zip(dense) {
                    *sums = std::array::from_fn(|i| sums[i] + weight * x * run[i]);
                }
            }
        });
        if self.rows.len() == Self::BATCH * self.stride {
            add_gram_of_rows(&mut self.corner, &self.rows, self.stride, 0..0);
            self.rows.clear();
        }
    }

    /// Adds its sums to the lower triangle of the whole matrix.
    pub fn finish(mut self, matrix: &mut Mat<f64>) {
        add_gram_of_rows(&mut self.corner, &self.rows, self.stride, 0..0);
        let dense = self.corner.ncols();
        for j in 0..dense {
            (j..dense).for_each(|i| matrix[(i, j)] += self.corner[(i, j)]);
            (dense..matrix.nrows()).for_each(|i| matrix[(i, j)] += self.across[i * self.stride + j]);
        }
    }
}

/// Adds the Gram matrix of rows that stay in cache and are padded to a multiple of 8. It may write above the diagonal.
/// A general product spends a third of its time packing them, and on the wrong side of the diagonal.
/// Meanwhile it prefetches the addresses `ahead`, as memory would otherwise be idle.
pub(super) fn add_gram_of_rows(gram: &mut Mat<f64>, rows: &[f64], stride: usize, ahead: Range<usize>) {
    fn registers<S: Simd>(_: S) -> usize {
        <S::Set as pulp::Simd>::REGISTER_COUNT
    }
    dispatch!(|simd| match registers(simd) {
        32.. => add_patches::<_, 8>(simd, gram, rows, stride, ahead),
        _ => add_patches::<_, 4>(simd, gram, rows, stride, ahead),
    })
}
