//! Passes that return something for each row.

use std::sync::Mutex;

use faer::Mat;

use super::check::blame;
use super::masked::FAR_BELOW;
use super::plan::Plan;
use super::unmixed::Change;
use crate::data::{Batch, Rows, Scratch, Shape, Source, room};
use crate::kernel::{Stream, Tile};
use crate::loss::{Domain, Kind, Link, Traits, leaders};
use crate::model::fill_scores;
use crate::simd::{dispatch, inlined, map, sum};
use crate::{Error, Result, Watch, parallel};

/// With several outputs a block's scores are a matrix product, which needs about this many rows to reach its speed.
const PRODUCT_ROWS: usize = 96;
/// The most values that such a block and its scores may hold, so that both stay in the second-level cache.
const PRODUCT_VALUES: usize = 1 << 16;

/// Writes every row's scores to `out`, row after row.
pub fn scores(source: &dyn Source, params: &[f64], shift: &[f64], out: &mut [f64], watch: &Watch) -> Result<()> {
    predict(source, params, shift, out, watch, write_by_rows)
}

/// Writes every row's class probabilities: the softmax of K scores, or the two sigmoids of one.
pub fn probabilities(source: &dyn Source, params: &[f64], shift: &[f64], out: &mut [f64], watch: &Watch) -> Result<()> {
    predict(source, params, shift, out, watch, |z, rows, out| {
        if z.len() == rows { write_sigmoids(z, out) } else { write_softmax(z, rows, out) }
    })
}

/// Writes every row's most likely class: the first with the largest of K scores, or 1 if its one score is positive.
pub fn classes(source: &dyn Source, params: &[f64], shift: &[f64], out: &mut [i64], watch: &Watch) -> Result<()> {
    predict(source, params, shift, out, watch, |z, rows, out| {
        dispatch!(|_| if z.len() == rows {
            out.iter_mut().zip(z).for_each(|(out, z)| *out = i64::from(*z > 0.0));
        } else {
            out.iter_mut().zip(leaders(z, rows).1).for_each(|(out, class)| *out = class as i64);
        })
    })
}

/// Scores each block, and lets `write` fill its part of `out`, which has equally many entries for each row.
///
/// `write` gets the scores, in one run for each output, and the number of rows.
fn predict<T: Send>(
    source: &dyn Source,
    params: &[f64],
    shift: &[f64],
    out: &mut [T],
    watch: &Watch,
    write: impl Fn(&[f64], usize, &mut [T]) + Sync,
) -> Result<()> {
    if let Some(change) = Change::of(source, shift) {
        return predict(&change.source, &change.forward(params), &change.shift(), out, watch, write);
    }
    let shape = source.shape();
    let (outputs, width) = (params.len() / (shape.columns + 1), out.len() / shape.rows.max(1));
    let plan = Plan::new(&shape, 1, block_rows(&shape, outputs), (shape.entries + 4) * outputs, 0);
    let mut rest = out;
    let parts: Vec<_> =
        (0..plan.pieces).map(|piece| Mutex::new(rest.split_off_mut(..plan.span(piece).len() * width))).collect();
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
            write(z, rows.count(), out.split_off_mut(..rows.count() * width).expect("a piece holds its blocks"));
            Ok(())
        })?;
        Ok(piece)
    };
    parallel::ordered(plan.pieces, watch, score_piece, |piece| report((piece + 1) as f64 / plan.pieces as f64))
}

fn block_rows(shape: &Shape, outputs: usize) -> usize {
    if outputs == 1 {
        return shape.block_rows;
    }
    shape.block_rows.max(PRODUCT_ROWS.min(PRODUCT_VALUES / (shape.dense_columns + outputs)))
}

/// Transposes one run for each output into one run for each row.
fn write_by_rows(runs: &[f64], rows: usize, out: &mut [f64]) {
    let outputs = runs.len() / rows;
    if outputs == 1 {
        return out.copy_from_slice(runs);
    }
    for (row, out) in out.chunks_exact_mut(outputs).enumerate() {
        out.iter_mut().zip(runs.chunks_exact(rows)).for_each(|(out, run)| *out = run[row]);
    }
}

fn write_sigmoids(z: &[f64], out: &mut [f64]) {
    let mut both = vec![0.0; 2 * z.len()];
    let (first, second) = both.split_at_mut(z.len());
    dispatch!(|simd| {
        map(simd, [z], [&mut *second, &mut *first], inlined!(|[z]| z.sigmoids()));
        for (out, (first, second)) in out.chunks_exact_mut(2).zip(first.iter().zip(&*second)) {
            out.copy_from_slice(&[*first, *second]);
        }
    });
}

fn write_softmax(z: &[f64], rows: usize, out: &mut [f64]) {
    let (mut odds, mut totals) = (vec![0.0; z.len()], vec![0.0; rows]);
    dispatch!(|simd| {
        let (top, _) = leaders(z, rows);
        for (z, odds) in z.chunks_exact(rows).zip(odds.chunks_exact_mut(rows)) {
            map(simd, [z, &top], [&mut *odds], inlined!(|[z, top]| [(z - top).decay()]));
            totals.iter_mut().zip(&*odds).for_each(|(total, odds)| *total += odds);
        }
        for odds in odds.chunks_exact_mut(rows) {
            odds.iter_mut().zip(&totals).for_each(|(odds, total)| *odds /= total);
        }
    });
    write_by_rows(&odds, rows, out);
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
