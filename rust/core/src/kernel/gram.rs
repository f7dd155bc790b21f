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
