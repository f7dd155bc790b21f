//! Passes that return something for each row.

use std::sync::Mutex;

use faer::Mat;

use super::check::blame;
use super::masked::FAR_BELOW;
use super::plan::Plan;
use crate::data::{Batch, Rows, Scratch, Source, room};
use crate::kernel::{Stream, Tile};
use crate::loss::{Domain, Kind, Link, Traits};
use crate::model::fill_scores;
use crate::simd::sum;
use crate::{Error, Result, Watch, parallel};

/// Writes every row's scores to `out`, row after row.
pub fn scores(source: &dyn Source, params: &[f64], shift: &[f64], out: &mut [f64], watch: &Watch) -> Result<()> {
    let shape = source.shape();
    let outputs = params.len() / (shape.columns + 1);
    let plan = Plan::new(&shape, 1, shape.block_rows, (shape.entries + 4) * outputs, 0);
    let mut rest = out;
    let parts: Vec<_> =
        (0..plan.pieces).map(|piece| Mutex::new(rest.split_off_mut(..plan.span(piece).len() * outputs))).collect();
    let report = watch.reporter();
    let score_piece = |piece: usize| {
        let mut out = parts[piece].lock().ok().and_then(|mut part| part.take()).expect("a piece is scored once");
        let (mut scratch, mut tile, mut z) = (Scratch::default(), Tile::default(), Vec::new());
        plan.each_block(piece, source, watch, |rows, _| {
            let (batch, z) = (source.batch(rows, &mut scratch)?, room(&mut z, rows.count() * outputs));
            fill_scores(&batch, params, shift, Stream::ScoresOnly, &mut tile, z);
            if !sum(z).is_finite() && z.iter().any(|z| !z.is_finite()) {
                rescore(rows, &batch, params, shift, &mut tile, z)?;
            }
            let block = out.split_off_mut(..z.len()).expect("a piece holds its blocks");
            if outputs == 1 {
                block.copy_from_slice(z);
            } else {
                for (k, z) in z.chunks_exact(rows.count()).enumerate() {
                    block[k..].iter_mut().step_by(outputs).zip(z).for_each(|(out, z)| *out = *z);
                }
            }
            Ok(())
        })?;
        Ok(piece)
    };
    parallel::ordered(plan.pieces, watch, score_piece, |piece| report((piece + 1) as f64 / plan.pieces as f64))
}

/// Copies out these shifted columns of X, transposed: one column of the result for each row of the source.
pub fn transposed_matrix(source: &dyn Source, shift: &[f64], columns: &[usize], watch: &Watch) -> Result<Mat<f64>> {
    let shape = source.shape();
    let plan = Plan::new(&shape, 1, shape.block_rows, 0, 0);
    let (mut scratch, mut tile) = (Scratch::default(), Tile::default());
    let mut out = Mat::zeros(columns.len(), shape.rows);
    plan.each_block(0, source, watch, |rows, _| {
        let block = source.batch(rows, &mut scratch)?.x;
        tile.reset(&block, rows.count(), columns.len());
        tile.push(&block, shift, &vec![1.0; rows.count()], columns);
        out.subcols_mut(rows.at(0), rows.count()).copy_from(tile.view().transpose());
        Ok(())
    })?;
    Ok(out)
}

/// Scores a block again after a score was not finite. Only an offset of −∞ may cause that, and not for every class.
fn rescore(rows: &Rows, batch: &Batch, params: &[f64], shift: &[f64], tile: &mut Tile, z: &mut [f64]) -> Result<()> {
    let count = rows.count();
    let has_a_class = |i: usize| z.len() == count || batch.offset[i..].iter().step_by(count).any(|v| v.is_finite());
    let is_allowed = |at: usize| batch.offset[at] == f64::NEG_INFINITY && has_a_class(at % count);
    let offset: Vec<f64> =
        (0..batch.offset.len()).map(|at| if is_allowed(at) { FAR_BELOW } else { batch.offset[at] }).collect();
    let masked = Batch { offset: &offset, ..*batch };
    fill_scores(&masked, params, shift, Stream::ScoresOnly, tile, z);
    if z.iter().any(|z| !z.is_finite()) {
        let row = blame(&Traits::new(Domain::Real, Kind::Flat, Link::Identity), rows, &masked, z)?;
        return Err(Error::overflow(row));
    }
    z.iter_mut().zip(batch.offset).filter(|(_, offset)| offset.is_infinite()).for_each(|(z, offset)| *z = *offset);
    Ok(())
}
