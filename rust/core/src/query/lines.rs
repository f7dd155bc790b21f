//! The strict lower triangle of a sparse symmetric matrix, by rows.

use std::ops::Range;

/// A row, a column and a value.
pub type Triplet = (u32, u32, f64);

/// Compressed sparse rows. The entries of a row are distinct, and in no order.
#[derive(Clone, Default, Debug, serde::Serialize, serde::Deserialize)]
pub struct Lines {
    starts: Vec<usize>,
    columns: Vec<u32>,
    values: Vec<f64>,
}

impl Lines {
    /// Sorts triplets into `size` rows by counting, and adds up those that share a place.
    pub fn of(size: usize, triplets: &[Triplet]) -> Self {
        let mut starts = vec![0; size + 1];
        triplets.iter().for_each(|(row, ..)| starts[*row as usize + 1] += 1);
        (0..size).for_each(|row| starts[row + 1] += starts[row]);
        let (mut columns, mut values, mut next) = (vec![0; triplets.len()], vec![0.0; triplets.len()], starts.clone());
        for (row, column, value) in triplets {
            let at = &mut next[*row as usize];
            (columns[*at], values[*at]) = (*column, *value);
            *at += 1;
        }
        Self::sum(size, &[Self { starts, columns, values }])
    }

    /// The sum of matrices with `size` rows, by Gustavson's (1978) sparse accumulator.
    pub fn sum(size: usize, parts: &[Self]) -> Self {
        let most = parts.iter().map(Self::entries).sum();
        let (mut starts, mut columns, mut values) = (vec![0], Vec::with_capacity(most), Vec::with_capacity(most));
        // For each column, how many entries there were once its last one had been written.
        let mut written = vec![0; size];
        for row in 0..size {
            for part in parts {
                for (column, value) in part.row(row) {
                    if written[column] > starts[row] {
                        values[written[column] - 1] += value;
                    } else {
                        columns.push(column as u32);
                        values.push(value);
                        written[column] = values.len();
                    }
                }
            }
            starts.push(values.len());
        }
        Self { starts, columns, values }
    }

    pub fn entries(&self) -> usize {
        self.values.len()
    }

    #[inline]
    pub fn row(&self, row: usize) -> impl ExactSizeIterator<Item = (usize, f64)> + Clone {
        let span = self.starts[row]..self.starts[row + 1];
        self.columns[span.clone()].iter().zip(&self.values[span]).map(|(column, value)| (*column as usize, *value))
    }

    /// One of `pieces` runs of rows with about equally many entries. Empty rows at the end are left out.
    pub fn piece(&self, piece: usize, pieces: usize) -> Range<usize> {
        let first_row = |piece: usize| self.starts.partition_point(|start| *start < self.entries() * piece / pieces);
        first_row(piece)..first_row(piece + 1)
    }

    pub fn scale(&mut self, factor: f64) {
        self.values.iter_mut().for_each(|value| *value *= factor);
    }
}
