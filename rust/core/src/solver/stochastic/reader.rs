//! Reads some positions of an order of rows, in blocks of any sizes.

use std::ops::Range;

use super::order::Order;
use crate::data::{Batch, Rows, Scratch, Source};
use crate::kernel::Stream;
use crate::{Result, Watch};

/// How far ahead shuffled rows are prefetched.
const AHEAD: usize = 32;
/// Fetching fewer rows at a time costs more than using them.
const FETCHED_ROWS: usize = 8;
/// Rows are picked at least this many at a time.
const STRETCH: usize = 4096;
/// Interrupts are answered after about this many operations.
const CHECKED_WORK: usize = 1 << 22;

pub struct Reader<'a> {
    pub source: &'a dyn Source,
    order: &'a Order,
    positions: Range<usize>,
    /// The rows from the position `picked_from` on.
    picks: Vec<usize>,
    picked_from: usize,
    scratch: Scratch,
    watch: &'a Watch<'a>,
    /// Rows since the last check for interrupts, and the most that there may be.
    unchecked: usize,
    most_unchecked: usize,
}

impl<'a> Reader<'a> {
    pub fn new(source: &'a dyn Source, order: &'a Order, positions: Range<usize>, watch: &'a Watch<'a>) -> Self {
        let most_unchecked = (CHECKED_WORK / (source.shape().columns + 1)).min(STRETCH);
        let (picks, scratch) = (Vec::new(), Scratch::default());
        Self { source, order, positions, picks, picked_from: 0, scratch, watch, unchecked: 0, most_unchecked }
    }

    /// How many rows are left.
    pub fn left(&self) -> usize {
        self.positions.len()
    }

    /// Moves on by `count` rows, and returns their positions.
    fn take(&mut self, count: usize) -> Result<Range<usize>> {
        self.unchecked += count;
        if self.unchecked > self.most_unchecked {
            self.watch.check()?;
            self.unchecked = 0;
        }
        let Range { start, end } = self.positions;
        if !self.order.is_stored() && self.picked_from + self.picks.len() < end.min(start + count + AHEAD) {
            self.order.fill(start..end.min(start + count.max(STRETCH) + AHEAD), &mut self.picks);
            self.picked_from = start;
        }
        self.positions.start += count;
        Ok(start..start + count)
    }

    /// Which the next `count` rows are.
    pub fn rows(&mut self, count: usize) -> Result<Rows<'_>> {
        let taken = self.take(count)?;
        Ok(match self.order.is_stored() {
            true => Rows::Range(taken),
            false => Rows::Picked(&self.picks[taken.start - self.picked_from..][..count]),
        })
    }

    /// Visits so many batches of sparse rows, with their number. Small ones are fetched several at a time.
    #[inline]
    pub fn each_batch(
        &mut self,
        size: usize,
        batches: usize,
        mut visit: impl FnMut(usize, &Batch) -> Result<()>,
    ) -> Result<()> {
        let (at_once, mut offset) = ((FETCHED_ROWS / size).max(1), Vec::new());
        for first in (0..batches).step_by(at_once) {
            let rows = at_once.min(batches - first) * size;
            let fetched = self.batch(rows)?.0;
            for from in (0..rows).step_by(size) {
                offset.clear();
                fetched.offset.chunks_exact(rows).for_each(|run| offset.extend_from_slice(&run[from..from + size]));
                let (y, weight) =
                    (&fetched.y[from..from + size], fetched.weight.get(from..from + size).unwrap_or_default());
                visit(first + from / size, &Batch { x: fetched.x.part(from, size), y, weight, offset: &offset })?;
            }
        }
        Ok(())
    }

    /// The next `count` rows, and how the kernels should prefetch the ones after them.
    pub fn batch(&mut self, count: usize) -> Result<(Batch<'_>, Stream<'_>)> {
        let taken = self.take(count)?;
        if self.order.is_stored() {
            return Ok((self.source.batch(&Rows::Range(taken), &mut self.scratch)?, Stream::ThenTransposed));
        }
        let picks = &self.picks[taken.start - self.picked_from..];
        let next = picks.get(AHEAD..picks.len().min(count + AHEAD)).unwrap_or_default();
        self.source.prefetch(next);
        Ok((self.source.batch(&Rows::Picked(&picks[..count]), &mut self.scratch)?, Stream::Before(next)))
    }
}
