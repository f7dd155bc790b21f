//! Sparse columns, copied side by side.

use std::sync::Arc;

use super::{Column, Held, NOT_HELD};
use crate::{Result, Watch};

pub struct Entries {
    pub rows: Vec<u32>,
    pub values: Vec<f64>,
}

impl Held<'_> {
    /// Copies these sparse columns by a counting sort, which reads the source twice.
    pub(super) fn copy_sparse(&self, columns: &[usize], watch: &Watch) -> Result<Vec<Column>> {
        if columns.is_empty() {
            return Ok(Vec::new());
        }
        let shape = self.source.shape();
        let mut places = vec![NOT_HELD; shape.columns - shape.dense_columns];
        columns.iter().zip(0..).for_each(|(j, place)| places[j - shape.dense_columns] = place);
        let mut counts = vec![0usize; columns.len()];
        self.each_block(watch, |_, batch| {
            let Some(block) = batch.x.sparse else { return Ok(()) };
            block.each(&[], |_, j, _| {
                if let Some(count) = counts.get_mut(places[j] as usize) {
                    *count += 1;
                }
            });
            Ok(())
        })?;

        let (mut ends, mut total) = (Vec::with_capacity(counts.len()), 0);
        for count in &counts {
            ends.push(total);
            total += count;
        }
        crate::afford(2 * total)?;
        let (mut rows, mut values) = (vec![0; total], vec![0.0; total]);
        self.each_block(watch, |first, batch| {
            let Some(block) = batch.x.sparse else { return Ok(()) };
            block.each(self.shift.get(shape.dense_columns..).unwrap_or_default(), |i, j, x| {
                if let Some(end) = ends.get_mut(places[j] as usize) {
                    (rows[*end], values[*end]) = ((first + i) as u32, x);
                    *end += 1;
                }
            });
            Ok(())
        })?;
        let entries = Arc::new(Entries { rows, values });
        Ok(ends.into_iter().zip(counts).map(|(end, count)| Column::Sparse(entries.clone(), end - count..end)).collect())
    }
}
