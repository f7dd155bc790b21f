//! Orders of rows that take no memory.

use std::ops::Range;

/// The finaliser of SplitMix64.
fn scramble(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// The output of SplitMix64 at an index.
fn split_mix(seed: u64, index: usize) -> u64 {
    scramble(seed.wrapping_add((index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)))
}

/// How an epoch takes its rows, with the seed of its draws.
#[derive(Clone, Copy, PartialEq)]
pub enum Sampling {
    Stored,
    Shuffled(u64),
    WithReplacement(u64),
}

impl Sampling {
    pub fn seed(self) -> Option<u64> {
        if let Self::Shuffled(seed) | Self::WithReplacement(seed) = self { Some(seed) } else { None }
    }

    pub fn with_seed(self, seed: u64) -> Self {
        match self {
            Self::Stored => self,
            Self::Shuffled(_) => Self::Shuffled(seed),
            Self::WithReplacement(_) => Self::WithReplacement(seed),
        }
    }

    /// The seed of the order of an epoch's partitions, if they are shuffled.
    pub(super) fn seed_of_partitions(self, epoch: usize) -> Option<u64> {
        if let Self::Shuffled(seed) = self { Some(scramble(scramble(seed) ^ epoch as u64)) } else { None }
    }

    /// The order of so many rows, which begin at this position of an epoch.
    pub(super) fn order(self, rows: usize, epoch: usize, position: usize) -> Order {
        match self {
            Self::Stored => Order::Stored,
            Self::Shuffled(seed) => Order::Shuffled(Shuffle::new(rows, seed ^ scramble(position as u64), epoch)),
            Self::WithReplacement(seed) => Order::Drawn { rows, key: scramble(scramble(seed) ^ epoch as u64) },
        }
    }
}

/// The row at each position.
pub enum Order {
    Stored,
    Shuffled(Shuffle),
    Drawn { rows: usize, key: u64 },
}

impl Order {
    pub fn is_stored(&self) -> bool {
        matches!(self, Self::Stored)
    }

    /// Replaces `out` by the rows at these positions.
    pub fn fill(&self, positions: Range<usize>, out: &mut Vec<usize>) {
        out.clear();
        match self {
            Self::Stored => out.extend(positions),
            Self::Shuffled(shuffle) => shuffle.fill(positions, out),
            Self::Drawn { rows, key } => {
                let draw = |position: usize| (u128::from(split_mix(*key, position)) * *rows as u128) >> 64;
                out.extend(positions.map(|position| draw(position) as usize));
            }
        }
    }
}

/// A random order of 0..len: a Feistel network on a grid just large enough, repeated until it lands inside.
pub struct Shuffle {
    len: u64,
    /// The grid has 2^bits columns.
    bits: u32,
    height: u64,
    keys: [[u64; 2]; 3],
}

impl Shuffle {
    pub fn new(len: usize, seed: u64, epoch: usize) -> Self {
        // A tiny grid would mix badly.
        let cells = len.max(256) as u64;
        let (bits, base) = (cells.ilog2() / 2, scramble(scramble(seed) ^ epoch as u64));
        let keys = std::array::from_fn(|round| [split_mix(base, 2 * round), split_mix(base, 2 * round + 1)]);
        Self { len: len as u64, bits, height: cells.div_ceil(1 << bits), keys }
    }

    #[inline(always)]
    fn mix(&self, cell: u64) -> u64 {
        let hash = |value: u64, key: u64| {
            let bits = (value ^ key).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            (bits ^ (bits >> 32)).wrapping_mul(0x94d0_49bb_1331_11eb) >> 32
        };
        let mask = (1 << self.bits) - 1;
        let (mut row, mut column) = (cell >> self.bits, cell & mask);
        for [first, second] in self.keys {
            row += (hash(column, first) * self.height) >> 32;
            row = row.min(row.wrapping_sub(self.height));
            column = (column + hash(row, second)) & mask;
        }
        row << self.bits | column
    }

    /// Replaces `out` by the rows at these positions.
    pub fn fill(&self, positions: Range<usize>, out: &mut Vec<usize>) {
        out.resize(positions.len(), 0);
        crate::simd::dispatch!(|_| for (row, position) in out.iter_mut().zip(positions) {
            *row = self.mix(position as u64) as usize;
        });
        for row in out {
            while *row as u64 >= self.len {
                *row = self.mix(*row as u64) as usize;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Shuffle;

    fn order(len: usize, epoch: usize) -> Vec<usize> {
        let mut rows = Vec::new();
        Shuffle::new(len, 7, epoch).fill(0..len, &mut rows);
        rows
    }

    #[test]
    fn visits_every_row_once() {
        for len in [1, 2, 3, 255, 256, 257, 1000, 65_537] {
            let mut rows = order(len, 0);
            rows.sort_unstable();
            assert_eq!(rows, (0..len).collect::<Vec<_>>());
        }
    }

    #[test]
    fn every_pair_is_as_likely_to_come_first() {
        let mut counts = [0.0f64; 25];
        (0..20_000).map(|epoch| order(5, epoch)).for_each(|rows| counts[5 * rows[0] + rows[1]] += 1.0);
        let chi_square: f64 =
            (0..25).filter(|cell| cell % 6 != 0).map(|cell| (counts[cell] - 1000.0).powi(2) / 1000.0).sum();
        assert!(chi_square < 43.8, "{chi_square} exceeds the 0.999 quantile for 19 degrees of freedom");
    }
}
