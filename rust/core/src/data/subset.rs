use super::{Batch, Rows, Scratch, Shape, Source};
use crate::Result;

/// A view of some rows of a source, which must be able to pick rows. Errors count rows within the view.
pub struct Subset<'a> {
    pub source: &'a dyn Source,
    pub rows: Rows<'a>,
}

impl Source for Subset<'_> {
    fn shape(&self) -> Shape {
        Shape { rows: self.rows.count(), ..self.source.shape() }
    }

    fn batch<'s>(&'s self, rows: &Rows, scratch: &'s mut Scratch) -> Result<Batch<'s>> {
        match (&self.rows, rows) {
            (Rows::Range(all), Rows::Range(part)) => {
                self.source.batch(&Rows::Range(all.start + part.start..all.start + part.end), scratch)
            }
            (Rows::Picked(all), Rows::Range(part)) => {
                self.source.prefetch(&all[part.end..all.len().min(part.end + part.len())]);
                self.source.batch(&Rows::Picked(&all[part.clone()]), scratch)
            }
            (all, Rows::Picked(part)) => {
                self.source.batch(&Rows::Picked(&part.iter().map(|i| all.at(*i)).collect::<Vec<_>>()), scratch)
            }
        }
    }
}
