//! Views of some rows of a source, which must be able to pick rows. Errors count rows within the view.

use std::sync::Arc;

use super::{Batch, Rows, Scratch, Shape, Source};
use crate::Result;

pub struct Subset<'a> {
    pub source: &'a dyn Source,
    pub rows: Rows<'a>,
}

/// A subset that owns its parts, and may give its rows other weights and targets.
pub struct Fold {
    pub source: Arc<dyn Source>,
    pub rows: Vec<usize>,
    /// One for each of `rows`, or empty to keep the source's.
    pub weight: Vec<f64>,
    /// One for each of `rows`, or empty to keep the source's.
    pub y: Vec<f64>,
    /// The outputs whose offsets are kept, if not all.
    pub outputs: Option<Vec<usize>>,
}

/// The entries of `own` at these rows, or `inherited` if `own` is empty.
fn replaced<'s>(own: &'s [f64], inherited: &'s [f64], rows: &Rows, scratch: &'s mut Vec<f64>) -> &'s [f64] {
    if own.is_empty() {
        return inherited;
    }
    match rows {
        Rows::Range(range) => &own[range.clone()],
        Rows::Picked(picks) => {
            scratch.clear();
            scratch.extend(picks.iter().map(|row| own[*row]));
            scratch
        }
    }
}

fn fetch<'s>(source: &'s dyn Source, all: &Rows, rows: &Rows, scratch: &'s mut Scratch) -> Result<Batch<'s>> {
    match (all, rows) {
        (Rows::Range(all), Rows::Range(part)) => {
            source.batch(&Rows::Range(all.start + part.start..all.start + part.end), scratch)
        }
        (Rows::Picked(all), Rows::Range(part)) => {
            let (picks, next) = (&all[part.clone()], &all[part.end..all.len().min(part.end + part.len())]);
            if picks.is_sorted_by(|a, b| a + 1 == *b) {
                return source.batch(&Rows::Range(picks[0]..picks[0] + picks.len()), scratch);
            }
            source.prefetch(next);
            scratch.x.upcoming.clear();
            scratch.x.upcoming.extend_from_slice(next);
            source.batch(&Rows::Picked(picks), scratch)
        }
        (all, Rows::Picked(part)) => {
            source.batch(&Rows::Picked(&part.iter().map(|i| all.at(*i)).collect::<Vec<_>>()), scratch)
        }
    }
}

impl Source for Subset<'_> {
    fn shape(&self) -> Shape {
        Shape { rows: self.rows.count(), ..self.source.shape() }
    }

    fn batch<'s>(&'s self, rows: &Rows, scratch: &'s mut Scratch) -> Result<Batch<'s>> {
        fetch(self.source, &self.rows, rows, scratch)
    }

    fn epsilon(&self, column: usize) -> f64 {
        self.source.epsilon(column)
    }
}

impl Source for Fold {
    fn shape(&self) -> Shape {
        Shape { rows: self.rows.len(), ..self.source.shape() }
    }

    fn batch<'s>(&'s self, rows: &Rows, scratch: &'s mut Scratch) -> Result<Batch<'s>> {
        let Scratch { y, weight, offset, inner, .. } = scratch;
        let mut batch = fetch(&*self.source, &Rows::Picked(&self.rows), rows, inner.get_or_insert_default())?;
        batch.y = replaced(&self.y, batch.y, rows, y);
        batch.weight = replaced(&self.weight, batch.weight, rows, weight);
        if let Some(outputs) = &self.outputs {
            let runs = batch.offset.chunks_exact(rows.count().max(1)).enumerate();
            offset.clear();
            offset.extend(runs.filter(|(output, _)| outputs.contains(output)).flat_map(|(_, run)| run));
            batch.offset = offset;
        }
        Ok(batch)
    }

    fn epsilon(&self, column: usize) -> f64 {
        self.source.epsilon(column)
    }
}
