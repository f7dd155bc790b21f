//! A few weighted rows whose means and Gram matrix have the exact law of those of any number of real rows.

use std::sync::Arc;

use super::family::chi_squared;
use super::inputs::{Inputs, Law, colour};
use super::philox::{Stream, padded};
use super::write;
use crate::data::{Array, Table};
use crate::simd::axpy;
use crate::{Result, Watch, zeros};

/// A Gaussian design, a linear truth and Gaussian noise.
pub struct Wishart {
    /// As in `Law::Gaussian`.
    pub factor: Vec<f64>,
    /// The coefficients, then the intercept.
    pub truth: Vec<f64>,
    pub sd: f64,
}

impl Wishart {
    /// Rows for samples of these ascending, nested sizes, and how many of the first rows stand for each.
    ///
    /// Each size adds an independent increment. The scatter matrix of its k rows is TᵀT, with T from Bartlett's
    /// decomposition for k − 1 degrees of freedom, and its rows are its mean plus and minus a multiple of those of T.
    pub fn sample(&self, stream: Stream, sizes: &[usize], watch: &Watch) -> Result<(Table, Vec<usize>)> {
        // The noise is one more column, after the inputs.
        let (columns, width) = (self.truth.len() - 1, self.truth.len());
        let increments: Vec<usize> = sizes.iter().zip([0].iter().chain(sizes)).map(|(n, fewer)| n - fewer).collect();
        let rows = padded(increments.iter().map(|k| *k.min(&(2 * width))).sum());
        let (mut x, mut y, mut weight) = (zeros(rows * width)?, zeros(rows)?, zeros(rows)?);
        let law = Arc::new(Law::Gaussian { columns: width, factor: Vec::new() });
        write(&Inputs { law, stream, rows }, 0, &mut x, &mut y, watch)?;
        let (mut ends, mut first) = (Vec::new(), 0);
        for k in increments {
            let count = k.min(2 * width);
            weight[first..first + count].fill(k as f64 / count as f64);
            if count < k {
                for (j, column) in x.chunks_exact_mut(rows).enumerate() {
                    let (above, below) = column[first..first + count].split_at_mut(width);
                    above[j] = chi_squared(stream, first + j, (k - 1 - j) as f64).sqrt();
                    above[j + 1..].fill(0.0);
                    let (mean, scale) = (below[0] / (k as f64).sqrt(), (width as f64 / k as f64).sqrt());
                    for (above, below) in above.iter_mut().zip(below) {
                        (*above, *below) = (mean + scale * *above, mean - scale * *above);
                    }
                }
            }
            first += count;
            ends.push(first);
        }
        y.fill(self.truth[columns]);
        axpy(self.sd, &x.split_off(rows * columns), &mut y);
        colour(&self.factor, &mut x, rows);
        x.chunks_exact(rows).zip(&self.truth).for_each(|(column, coef)| axpy(*coef, column, &mut y));
        let [x, y, weight] = [x, y, weight].map(|values| Array::from_columns(values, rows));
        Ok((Table::new(rows, Some(Arc::new(x)), Some(y), None).weighted(weight, false, watch)?, ends))
    }
}
