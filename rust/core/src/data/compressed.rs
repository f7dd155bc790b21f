//! CSR and CSC matrices, read in place.

use super::{Array, Design, DesignScratch, Dtype, Factors, Rows, Shape};
use crate::kernel::{Block, Floats, Indices, Sparse};
use crate::simd::{dispatch, prefetch};
use crate::{Error, Result, Watch, parallel};

/// A matrix is searched for factors if it has enough columns for them to matter, and rows short enough to eliminate them.
const FEWEST_LEVELS: usize = 256;
const MOST_ENTRIES_A_ROW: usize = 16;

pub struct Compressed {
    starts: Array,
    indices: Array,
    values: Array,
    rows: usize,
    columns: usize,
    by_rows: bool,
    /// Whether the indices of every line strictly ascend.
    canonical: bool,
    factors: Factors,
}

/// Signed indices are read as unsigned, which makes a negative one too large.
fn unsigned(array: &Array) -> Option<Indices<'_>> {
    match array.dtype {
        Dtype::I32 => array.typed(0).filter(|all| all.len() == array.rows).map(Indices::U32),
        Dtype::I64 => array.typed(0).filter(|all| all.len() == array.rows).map(Indices::U64),
        _ => None,
    }
}

impl Indices<'_> {
    #[inline]
    fn at(self, position: usize) -> usize {
        match self {
            Self::U32(all) => all[position] as i32 as usize,
            Self::U64(all) => all[position] as usize,
        }
    }
}

/// The largest index of a run, and how often one fails to exceed the one before.
fn largest_and_descents<T: Copy + Ord + Into<u64>>(run: &[T]) -> (u64, usize) {
    dispatch!(|_| {
        let descents = run.iter().zip(run.iter().skip(1)).map(|(a, b)| usize::from(b <= a)).sum();
        (run.iter().copied().max().map_or(0, Into::into), descents)
    })
}

impl Compressed {
    /// Checks the structure. The three arrays must be contiguous vectors.
    pub fn new(parts: [Array; 3], [rows, columns]: [usize; 2], by_rows: bool, watch: &Watch) -> Result<Self> {
        let corrupt = |cause: String| Error::Input(format!("X is a corrupt sparse matrix: {cause}"));
        let [starts, indices, values] = parts;
        let (Some(start), Some(index), Some(_)) = (unsigned(&starts), unsigned(&indices), values.floats(0)) else {
            return Err(corrupt("it needs contiguous 32- or 64-bit indices and float values".into()));
        };
        if columns > u32::MAX as usize {
            return Err(Error::Input(format!("X has {columns} columns, and the limit is {}", u32::MAX)));
        }
        let ((lines, line), (limit, across)) = match by_rows {
            true => ((rows, "row"), (columns, "column")),
            false => ((columns, "column"), (rows, "row")),
        };
        if starts.rows != lines + 1 || start.at(0) != 0 {
            return Err(corrupt(format!("indptr must start at 0 and have {} entries", lines + 1)));
        }
        let stored = indices.rows.min(values.rows);
        if let Some(at) = (0..lines).find(|at| start.at(at + 1) < start.at(*at) || start.at(at + 1) > stored) {
            return Err(corrupt(format!("indptr decreases, or passes the {stored} stored entries, at {line} {at}")));
        }
        let pieces = (start.at(lines) >> 18).clamp(1, lines.max(1));
        let check = |piece: usize| {
            watch.check()?;
            let (first, last) = (lines * piece / pieces, lines * (piece + 1) / pieces);
            let run = start.at(first)..start.at(last);
            let (largest, descents) = match index {
                Indices::U32(all) => largest_and_descents(&all[run.clone()]),
                Indices::U64(all) => largest_and_descents(&all[run.clone()]),
            };
            if largest >= limit.min(i32::MAX as usize) as u64
                && let Some(bad) = run.clone().find(|at| index.at(*at) >= limit)
            {
                let (at, found) = ((first..last).rfind(|at| start.at(*at) <= bad).unwrap_or(0), index.at(bad) as isize);
                return Err(corrupt(format!("{line} {at} has the {across} index {found}, outside 0..{limit}")));
            }
            let opens = |at: &usize| start.at(*at) > run.start && start.at(*at) < start.at(at + 1);
            let allowed =
                (first..last).filter(opens).filter(|at| index.at(start.at(*at)) <= index.at(start.at(*at) - 1));
            Ok(descents == allowed.count())
        };
        let mut canonical = true;
        parallel::ordered(pieces, watch, check, |ascending| canonical &= ascending)?;
        let matrix = Self { starts, indices, values, rows, columns, by_rows, canonical, factors: Factors::default() };
        Ok(Self { factors: matrix.find_factors().unwrap_or_default(), ..matrix })
    }

    fn find_factors(&self) -> Option<Factors> {
        let (starts, indices, values) = self.parts();
        let is_one = move |at: usize| match values {
            Floats::F32(all) => all[at] == 1.0,
            Floats::F64(all) => all[at] == 1.0,
        };
        let entries = starts.at(self.starts.rows - 1);
        let may_have = self.by_rows
            && self.canonical
            && (FEWEST_LEVELS..entries).contains(&self.columns)
            && entries <= MOST_ENTRIES_A_ROW * self.rows
            && (0..FEWEST_LEVELS).any(is_one);
        let row = |row: usize| (starts.at(row)..starts.at(row + 1)).map(move |at| (indices.at(at), is_one(at)));
        may_have.then(|| Factors::found_in(self.columns, (0..self.rows).map(row)))
    }

    pub fn is_canonical(&self) -> bool {
        self.canonical
    }

    fn parts(&self) -> (Indices<'_>, Indices<'_>, Floats<'_>) {
        let parts = || Some((unsigned(&self.starts)?, unsigned(&self.indices)?, self.values.floats(0)?));
        parts().expect("checked on construction")
    }
}

impl Design for Compressed {
    fn shape(&self) -> Shape {
        let entries = self.parts().0.at(self.starts.rows - 1).div_ceil(self.rows.max(1));
        let block_rows = match (self.by_rows, self.canonical) {
            (true, _) => (2048 / entries.max(1)).clamp(16, 256),
            // A block searches every column for its rows, and must hold enough entries to be worth that.
            (false, true) => (256 * self.columns / entries.max(1)).max(4096),
            (false, false) => self.rows,
        };
        let Self { rows, columns, by_rows: picks, factors, .. } = *self;
        Shape { rows, columns, dense_columns: 0, entries, block_rows, picks, factors, ..self.values.shape() }
    }

    fn block<'s>(&'s self, rows: &Rows, scratch: &'s mut DesignScratch) -> Block<'s> {
        let (starts, indices, values) = self.parts();
        let (count, lines) = (rows.count(), &mut scratch.sparse.lines);
        let line = |at: usize| starts.at(at)..starts.at(at + 1);
        lines.clear();
        if self.by_rows {
            lines.extend((0..count).map(|i| line(rows.at(i))));
        } else if count == self.rows {
            lines.extend((0..self.columns).map(line));
        } else {
            let find = |j: usize, row: usize| match indices {
                Indices::U32(all) => starts.at(j) + all[line(j)].partition_point(|i| (*i as usize) < row),
                Indices::U64(all) => starts.at(j) + all[line(j)].partition_point(|i| (*i as usize) < row),
            };
            lines.extend((0..self.columns).map(|j| find(j, rows.at(0))..find(j, rows.at(0) + count)));
        }
        let first_row = (!self.by_rows).then(|| rows.at(0));
        let sparse = Sparse { lines, indices, values, rows: count, columns: self.columns, first_row };
        Block { sparse: Some(sparse), ..Block::empty(count) }
    }

    fn prefetch(&self, rows: &[usize]) {
        let starts = self.parts().0;
        for row in rows {
            for array in [&self.indices, &self.values] {
                let (base, size) = (array.memory.address(0, 0), array.strides[0].unsigned_abs());
                let bytes = starts.at(*row) * size..starts.at(row + 1) * size;
                bytes.step_by(64).take(8).for_each(|at| prefetch(base.wrapping_add(at)));
            }
        }
    }
}
