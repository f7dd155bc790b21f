//! Cuts a pass into pieces and blocks. The cuts depend on the shape alone, so any thread count gives the same bits.

use std::ops::Range;

use super::Grouping;
use crate::data::{Rows, Shape, Source};
use crate::{Result, Watch};

/// A piece may hold sums for every group, so it gets this many rows for each.
const ROWS_A_GROUP: usize = 8;

pub struct Plan {
    source_rows: usize,
    sampled: bool,
    /// A sample takes runs of this many rows, which fill at least a cache line of a column.
    run: usize,
    rows: usize,
    pub block_rows: usize,
    pub pieces: usize,
}

impl Plan {
    /// `row_cost` and `piece_cost` count multiplications, for a row and for starting and merging a piece.
    pub fn new(shape: &Shape, stride: usize, block_rows: usize, row_cost: usize, piece_cost: usize) -> Self {
        let run = 1 << (shape.rows / stride / 1024).clamp(8, 32).ilog2();
        let sampled = stride > 1 && shape.picks && shape.rows >= run * stride;
        let rows = if sampled { shape.rows / (run * stride) * run } else { shape.rows };
        let block_rows = block_rows.next_multiple_of(if sampled { run } else { 8 }).min(rows).max(1);
        let worthwhile = rows.saturating_mul(row_cost) / (16 * piece_cost).max(1 << 17);
        // A power of two shares out evenly among most numbers of threads.
        let pieces = worthwhile
            .min(1 << 30)
            .next_power_of_two()
            .min((rows >> 20).max(256))
            .min(rows.div_ceil(block_rows))
            .max(1);
        let pieces = if shape.foreign { 1 } else { pieces };
        Self { source_rows: shape.rows, sampled, run, rows, block_rows, pieces }
    }

    /// With fewer pieces if there are many groups, but still two to share between threads.
    pub fn summing_by<'a>(self, groupings: impl IntoIterator<Item = &'a Grouping<'a>>) -> Self {
        let groups: usize = groupings.into_iter().map(|grouping| grouping.count).sum();
        let most = (self.rows / (ROWS_A_GROUP * groups).max(1)).next_power_of_two().max(2);
        Self { pieces: self.pieces.min(most), ..self }
    }

    /// The rows of a piece, counted within the sample.
    pub fn span(&self, piece: usize) -> Range<usize> {
        let blocks = self.rows.div_ceil(self.block_rows) as u128;
        let start = |piece: usize| (blocks * piece as u128 / self.pieces as u128) as usize * self.block_rows;
        start(piece)..start(piece + 1).min(self.rows)
    }

    /// The source row of a sampled row. Each run lies at a scrambled place in its own stretch of the data.
    fn pick(&self, row: usize) -> usize {
        let (run, runs) = (row / self.run, self.rows / self.run);
        let (length, longer) = (self.source_rows / runs, self.source_rows % runs);
        let scrambled = (run as u64 ^ (run as u64) >> 3).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let place = (u128::from(scrambled) * (length - self.run + 1) as u128) >> 64;
        run * length + run.min(longer) + place as usize + row % self.run
    }

    /// Visits each block of a piece, with the rows of the next one if they are picked.
    pub fn each_block(
        &self,
        piece: usize,
        source: &dyn Source,
        watch: &Watch,
        mut visit: impl FnMut(&Rows, &[usize]) -> Result<()>,
    ) -> Result<()> {
        let (span, mut picked, mut next) = (self.span(piece), Vec::new(), Vec::new());
        let pick = |start: usize, rows: &mut Vec<usize>| {
            rows.clear();
            let runs = (start..span.end.min(start + self.block_rows)).step_by(self.run).map(|row| self.pick(row));
            rows.extend(runs.flat_map(|first| first..first + self.run));
            source.prefetch(rows);
        };
        if self.sampled {
            pick(span.start, &mut next);
        }
        // Reading the clock costs as much as a small block's sums.
        let between_checks = if self.block_rows * source.shape().entries < 8192 { 16 } else { 1 };
        for (index, start) in span.clone().step_by(self.block_rows).enumerate() {
            if index % between_checks == 0 {
                watch.check()?;
            }
            if self.sampled {
                std::mem::swap(&mut picked, &mut next);
                pick(start + self.block_rows, &mut next);
                visit(&Rows::Picked(&picked), &next)?;
            } else {
                visit(&Rows::Range(start..span.end.min(start + self.block_rows)), &[])?;
            }
        }
        Ok(())
    }
}
