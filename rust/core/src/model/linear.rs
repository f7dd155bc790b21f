//! Scores that are linear in the columns.

use super::{At, Model, Tape};
use crate::Result;
use crate::data::Batch;
use crate::kernel::{Stream, Tile, runs};
use crate::simd::dispatch;

/// offset + intercept + (x − shift)·coefficients, for each output. With the intercepts alone, X is not read.
pub struct Linear;

impl Model for Linear {
    fn scores(&self, batch: &Batch, at: At, stream: Stream, tape: &mut Tape, z: &mut [f64]) -> Result<()> {
        fill_scores(batch, at.params, at.shift, stream, &mut tape.tile, z);
        Ok(())
    }

    fn pushforward(&self, batch: &Batch, at: At, direction: &[f64], tape: &mut Tape, moves: &mut [f64]) -> Result<()> {
        self.scores(&Batch { offset: &[], ..*batch }, At { params: direction, ..at }, Stream::Before(&[]), tape, moves)
    }

    fn pullback(
        &self,
        batch: &Batch,
        at: At,
        slopes: &[f64],
        gradient: &mut [f64],
        stream: Stream,
        tape: &mut Tape,
    ) -> Result<()> {
        if !gradient.is_empty() {
            batch.x.add_transposed(at.shift, slopes, gradient, stream, &tape.tile);
        }
        Ok(())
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
