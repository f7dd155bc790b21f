//! Products in single precision, which reads half the memory and fills twice the lanes.
// Loops over the lanes by index are the form that the compiler vectorises.
#![allow(clippy::needless_range_loop)]

use crate::simd::{dispatch, prefetch};

const WIDTH: usize = 16;

/// A cache line of a vector. The last of a vector is padded with zeros.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct Line([f32; WIDTH]);

/// Replaces `lines` by the values times a factor.
pub fn round_into(values: &[f64], factor: f64, lines: &mut Vec<Line>) {
    lines.resize(values.len().div_ceil(WIDTH), Line::default());
    let (whole, rest) = values.as_chunks::<WIDTH>();
    dispatch!(|_| for (line, values) in lines.iter_mut().zip(whole) {
        for lane in 0..WIDTH {
            line.0[lane] = (factor * values[lane]) as f32;
        }
    });
    if let Some(last) = lines.get_mut(whole.len()) {
        *last = Line(std::array::from_fn(|lane| rest.get(lane).map_or(0.0, |value| (factor * value) as f32)));
    }
}

/// The products of two columns with a vector. Two share its loads, and have enough sums to hide their latency.
#[inline(always)]
fn dot_pair(first: &[Line], second: &[Line], vector: &[Line]) -> [f64; 2] {
    let (mut of_first, mut of_second) = ([0.0f32; WIDTH], [0.0f32; WIDTH]);
    for ((a, b), v) in first.iter().zip(second).zip(vector) {
        for lane in 0..WIDTH {
            of_first[lane] += a.0[lane] * v.0[lane];
        }
        for lane in 0..WIDTH {
            of_second[lane] += b.0[lane] * v.0[lane];
        }
    }
    // Seeing the totals, the compiler would arrange the lanes of the loop to suit them.
    let total = |sums: [f32; WIDTH]| {
        let quarters: [f32; 4] = std::array::from_fn(|at| (sums[at] + sums[at + 8]) + (sums[at + 4] + sums[at + 12]));
        f64::from((quarters[0] + quarters[2]) + (quarters[1] + quarters[3]))
    };
    [total(std::hint::black_box(of_first)), total(std::hint::black_box(of_second))]
}

/// Writes each column's product with the vector.
pub fn dots(columns: &[&[Line]], vector: &[Line], out: &mut [f64]) {
    dispatch!(|_| for (pair, out) in columns.chunks(2).zip(out.chunks_mut(2)) {
        let products = dot_pair(pair[0], pair[pair.len() - 1], vector);
        out.iter_mut().zip(products).for_each(|(out, product)| *out = product);
    })
}

/// out += scale·Σ coef·column. The columns are in cache, which leaves memory free to fetch the `next`.
pub fn add_combination(columns: &[&[Line]], coef: &[f32], scale: f64, out: &mut [f64], next: &[&[Line]]) {
    dispatch!(|_| {
        let (whole, rest) = out.as_chunks_mut::<{ 2 * WIDTH }>();
        for (at, out) in whole.iter_mut().enumerate() {
            for column in next {
                prefetch(column.as_ptr().wrapping_add(2 * at));
                prefetch(column.as_ptr().wrapping_add(2 * at + 1));
            }
            add_lines::<2>(columns, coef, scale, 2 * at, out);
        }
        for (line, out) in rest.chunks_mut(WIDTH).enumerate() {
            add_lines::<1>(columns, coef, scale, 2 * whole.len() + line, out);
        }
    })
}

/// As `add_combination`, for N lines from the `first`.
#[inline(always)]
fn add_lines<const N: usize>(columns: &[&[Line]], coef: &[f32], scale: f64, first: usize, out: &mut [f64]) {
    let mut sums = [[0.0f32; WIDTH]; N];
    for (column, coef) in columns.iter().zip(coef) {
        let lines = &column[first..][..N];
        for line in 0..N {
            for lane in 0..WIDTH {
                sums[line][lane] += coef * lines[line].0[lane];
            }
        }
    }
    let sums = std::hint::black_box(sums);
    out.iter_mut().zip(sums.as_flattened()).for_each(|(out, sum)| *out += scale * f64::from(*sum));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn products_of_small_whole_numbers_are_exact_at_any_length() {
        for rows in [1, 16, 31, 32, 83] {
            let values: Vec<Vec<f64>> = (1..=3).map(|j| (0..rows).map(|i| f64::from(i * j % 7)).collect()).collect();
            let mut lines = vec![Vec::new(); 3];
            values.iter().zip(&mut lines).for_each(|(values, lines)| round_into(values, 2.0, lines));
            let columns: Vec<&[Line]> = lines.iter().map(Vec::as_slice).collect();
            let (mut products, mut sum) = ([0.0; 3], vec![1.0; rows as usize]);
            dots(&columns, columns[0], &mut products);
            add_combination(&columns, &[1.0, -2.0, 4.0], 0.5, &mut sum, &columns);
            assert!((0..3).all(|j| products[j] == 4.0 * crate::simd::dot(&values[j], &values[0])));
            assert!((0..sum.len()).all(|i| sum[i] == 1.0 + values[0][i] - 2.0 * values[1][i] + 4.0 * values[2][i]));
        }
    }
}
