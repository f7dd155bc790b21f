//! Which columns are the indicators of a factor.

use std::cmp::Reverse;
use std::ops::Range;

/// A shape lists this many factors at most. The columns of narrower ones count as any sparse columns.
const MOST: usize = 6;

/// Runs of sparse columns whose entries are 1, and of which a row has at most one. The widest comes first.
#[derive(Clone, Copy, Default, PartialEq, Debug, serde::Serialize, serde::Deserialize)]
pub struct Factors {
    spans: [(u32, u32); MOST],
    /// Whether the type of the columns says so. Otherwise it is only true of the rows at hand.
    pub are_declared: bool,
}

impl Factors {
    pub fn declared(mut spans: Vec<Range<usize>>) -> Self {
        spans.sort_by_key(|span| Reverse(span.len()));
        let ends = |span: &Range<usize>| Some((span.start.try_into().ok()?, span.end.try_into().ok()?));
        Self {
            spans: std::array::from_fn(|index| spans.get(index).and_then(ends).unwrap_or_default()),
            are_declared: true,
        }
    }

    /// Finds the factors that a sparse matrix has encoded one-hot. Each row yields its ascending columns, and whether
    /// each entry is 1.
    pub fn found_in<R: Iterator<Item = (usize, bool)>>(columns: usize, rows: impl ExactSizeIterator<Item = R>) -> Self {
        // For each column, its entries, and the first column that cannot share its factor.
        let (mut seen, row_count) = (vec![(0, columns); columns], rows.len());
        for row in rows {
            let mut previous = None;
            for (column, is_one) in row {
                seen[column].0 += 1;
                for limited in [previous.replace(column), (!is_one).then_some(column)].into_iter().flatten() {
                    seen[limited].1 = seen[limited].1.min(column);
                }
            }
        }
        let (mut spans, mut start) = (Vec::new(), 0);
        while start < columns {
            let (mut end, mut limit, mut entries) = (start, columns, 0);
            while end < limit && end < seen[end].1 {
                (limit, entries) = (limit.min(seen[end].1), entries + seen[end].0);
                end += 1;
            }
            // A run of rare words may also never meet in a row, but most rows have none of them.
            spans.extend((end > start + 1 && 2 * entries > row_count).then_some(start..end));
            start = end.max(start + 1);
        }
        Self { are_declared: false, ..Self::declared(spans) }
    }

    pub fn spans(self) -> impl Iterator<Item = Range<usize>> + Clone {
        self.spans.into_iter().map(|(start, end)| start as usize..end as usize).filter(|span| !span.is_empty())
    }

    pub fn widest(self) -> Option<Range<usize>> {
        self.spans().next()
    }
}
