//! Views of some rows of a source, which must be able to pick rows. Errors count rows within the view.

use std::sync::Arc;

use super::{Batch, Rows, Scratch, Shape, Source};
use crate::Result;

pub struct Subset<'a> {
    pub source: &'a dyn Source,
    pub rows: Rows<'a>,
}

/// A subset that owns its parts.
pub struct Fold {
    pub source: Arc<dyn Source>,
    pub rows: Vec<usize>,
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
}

impl Source for Fold {
    fn shape(&self) -> Shape {
        Shape { rows: self.rows.len(), ..self.source.shape() }
    }

    fn batch<'s>(&'s self, rows: &Rows, scratch: &'s mut Scratch) -> Result<Batch<'s>> {
        fetch(&*self.source, &Rows::Picked(&self.rows), rows, scratch)
    }

    fn epsilon(&self, column: usize) -> f64 {
        self.source.epsilon(column)
    }
}
