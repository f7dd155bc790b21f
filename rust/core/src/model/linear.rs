//! Scores that are linear in the columns.

use super::{Layout, Model};
use crate::data::Batch;
use crate::kernel::{Stream, Tile, runs};
use crate::simd::dispatch;

/// offset + intercept + (x − shift)·coefficients, for each output. With a layout of no columns, X is not read.
pub struct Linear<'a> {
    pub layout: Layout,
    /// Empty for zero.
    pub shift: &'a [f64],
}

impl Model for Linear<'_> {
    fn layout(&self) -> Layout {
        self.layout
    }

    fn scores(&self, batch: &Batch, params: &[f64], stream: Stream, tile: &mut Tile, z: &mut [f64]) {
        fill_scores(batch, params, self.shift, stream, tile, z);
    }

    fn pushforward(&self, batch: &Batch, _params: &[f64], direction: &[f64], tile: &mut Tile, moves: &mut [f64]) {
        fill_scores(&Batch { offset: &[], ..*batch }, direction, self.shift, Stream::Before(&[]), tile, moves);
    }

    fn pullback(&self, batch: &Batch, slopes: &[f64], gradient: &mut [f64], stream: Stream, tile: &Tile) {
        if !gradient.is_empty() {
            batch.x.add_transposed(self.shift, slopes, gradient, stream, tile);
        }
    }
}

/// Writes the scores of a batch to `z`, one run of rows an output. With the intercepts alone, X is not read.
#[inline]
pub fn fill_scores(batch: &Batch, params: &[f64], shift: &[f64], stream: Stream, tile: &mut Tile, z: &mut [f64]) {
    let rows = batch.x.rows();
    let (coef, intercepts) = params.split_at(params.len() - runs(z, rows));
    dispatch!(|_| for (k, &intercept) in intercepts.iter().enumerate() {
        let z = &mut z[k * rows..][..rows];
        if batch.offset.is_empty() {
            z.fill(intercept);
        } else {
            z.iter_mut().zip(&batch.offset[k * rows..]).for_each(|(z, offset)| *z = intercept + offset);
        }
    });
    if !coef.is_empty() {
        batch.x.add_scores(shift, coef, z, stream, tile);
    }
}
