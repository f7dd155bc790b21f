//! Independent rows of inputs.

use std::sync::Arc;

use super::family::{SLOT, fill_student};
use super::philox::{Stream, padded};
use crate::Result;
use crate::data::{Batch, Rows, Scratch, Shape, Source, room};
use crate::kernel::{Dense, Floats};
use crate::simd::dispatch;

/// The slot of a row that picks its component of a mixture.
const COMPONENT_SLOT: u32 = SLOT - 1;
/// Correlated inputs are formed in tiles of this many rows and columns, which fit in registers.
const TILE_ROWS: usize = 8;
const TILE_COLUMNS: usize = 4;

/// The distribution of the inputs.
pub enum Law {
    /// With mean zero. `factor` holds a lower triangular root of the covariance by rows, or only the diagonal of a
    /// diagonal one, or nothing for the identity.
    Gaussian {
        columns: usize,
        factor: Vec<f64>,
    },
    /// Gaussians that share a `factor`. `means` has a row for each, and `cuts` divides (0, 1) among them.
    Mixture {
        columns: usize,
        factor: Vec<f64>,
        means: Vec<f64>,
        cuts: Vec<f64>,
    },
    Uniform {
        low: Vec<f64>,
        high: Vec<f64>,
    },
    Student {
        columns: usize,
        df: f64,
    },
}

/// Turns columns of standard normal variates into those of a `Law::Gaussian`. A row gets the same bits in any block.
pub fn colour(factor: &[f64], x: &mut [f64], stride: usize) {
    let columns = x.len() / stride;
    if factor.len() <= columns {
        return dispatch!(|_| for (column, sd) in x.chunks_exact_mut(stride).zip(factor) {
            column.iter_mut().for_each(|x| *x *= sd);
        });
    }
    let weights = |j: usize| &factor[j.min(columns - 1) * columns..][..columns];
    // A banded factor costs only its band.
    let leading_zeros = |j: usize| weights(j).iter().take_while(|weight| **weight == 0.0).count();
    let tile = |first: usize| (first, (first..first + TILE_COLUMNS).map(leading_zeros).fold(first, usize::min));
    let tiles: Vec<_> = (0..columns).step_by(TILE_COLUMNS).map(tile).collect();
    let mut white = vec![[0.0; TILE_ROWS]; columns];
    dispatch!(|_| for top in (0..stride).step_by(TILE_ROWS) {
        for (j, white) in white.iter_mut().enumerate() {
            white.copy_from_slice(&x[j * stride + top..][..TILE_ROWS]);
        }
        for &(first, start) in &tiles {
            let rows = [weights(first), weights(first + 1), weights(first + 2), weights(first + 3)];
            let mut sums = [[0.0; TILE_ROWS]; TILE_COLUMNS];
            for c in 0..TILE_COLUMNS {
                let j = (first + c).min(columns - 1);
                add_multiple(&mut sums[c], rows[c][j], &white[j]);
            }
            for k in start..first {
                for c in 0..TILE_COLUMNS {
                    add_multiple(&mut sums[c], rows[c][k], &white[k]);
                }
            }
            for (j, mut sum) in (first..columns).zip(sums) {
                for k in first..j {
                    add_multiple(&mut sum, rows[j - first][k], &white[k]);
                }
                x[j * stride + top..][..TILE_ROWS].copy_from_slice(&sum);
            }
        }
    });
}

#[inline(always)]
fn add_multiple(sum: &mut [f64; TILE_ROWS], weight: f64, values: &[f64; TILE_ROWS]) {
    for i in 0..TILE_ROWS {
        sum[i] += weight * values[i];
    }
}

pub struct Inputs {
    pub law: Arc<Law>,
    pub stream: Stream,
    pub rows: usize,
}

/// The shape of generated rows, whose blocks must be small in memory however wide they are.
pub fn generated_shape(rows: usize, columns: usize) -> Shape {
    let shape = Shape::dense(rows, columns, false);
    Shape { block_rows: shape.block_rows.min(((1 << 18) / columns).max(8)), ..shape }
}

impl Source for Inputs {
    fn shape(&self) -> Shape {
        let columns = match &*self.law {
            Law::Gaussian { columns, .. } | Law::Mixture { columns, .. } | Law::Student { columns, .. } => *columns,
            Law::Uniform { low, .. } => low.len(),
        };
        generated_shape(self.rows, columns)
    }

    fn batch<'s>(&'s self, rows: &Rows, scratch: &'s mut Scratch) -> Result<Batch<'s>> {
        let (columns, stride) = (self.shape().columns, padded(rows.count()));
        let x = room(&mut scratch.x.values, stride * columns.next_multiple_of(2));
        for (slot, pair) in (0..).zip(x.chunks_exact_mut(2 * stride)) {
            let (first, second) = pair.split_at_mut(stride);
            match &*self.law {
                Law::Gaussian { .. } | Law::Mixture { .. } => self.stream.fill_normal(rows, slot, first, second),
                Law::Uniform { .. } => self.stream.fill_uniform(rows, slot, first, second),
                Law::Student { df, .. } => {
                    fill_student(self.stream, rows, 2 * slot, *df, first, second);
                    fill_student(self.stream, rows, 2 * slot + 1, *df, second, room(&mut scratch.y, stride));
                }
            }
        }
        match &*self.law {
            Law::Gaussian { factor, .. } => colour(factor, &mut x[..stride * columns], stride),
            Law::Mixture { factor, means, cuts, .. } => {
                colour(factor, &mut x[..stride * columns], stride);
                let component = |i: usize| {
                    let [u, _] = self.stream.uniforms(rows.at(i), COMPONENT_SLOT);
                    cuts.partition_point(|cut| *cut < u)
                };
                let components: Vec<usize> = (0..rows.count()).map(component).collect();
                for (j, column) in x.chunks_exact_mut(stride).take(columns).enumerate() {
                    column.iter_mut().zip(&components).for_each(|(x, k)| *x += means[k * columns + j]);
                }
            }
            Law::Uniform { low, high } => {
                for ((column, low), high) in x.chunks_exact_mut(stride).zip(low).zip(high) {
                    dispatch!(|_| column.iter_mut().for_each(|x| *x = low + (high - low) * *x));
                }
            }
            Law::Student { .. } => {}
        }
        let x = Dense { values: Floats::F64(x), rows: rows.count(), columns, stride, by_rows: false, picks: &[] };
        Ok(Batch { x: x.into(), y: &[], weight: &[], offset: &[] })
    }
}
