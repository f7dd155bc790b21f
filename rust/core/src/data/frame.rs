//! The columns of a data frame, each where it lies. Categories stay codes, and no one-hot matrix is formed.

use std::sync::Arc;

use super::{Array, Batch, Design, DesignScratch, Dtype, Rows, Scratch, Shape, Source, Table, room};
use crate::kernel::{Block, Dense, Floats};
use crate::simd::sum;
use crate::{BadValue, Error, Result};

pub struct Column {
    pub name: String,
    /// Numbers, or else codes.
    pub values: Array,
    /// For each code, which of the column's indicators it sets, if any.
    pub places: Option<Vec<Option<u32>>>,
    /// How many columns of X it gives.
    pub width: u32,
}

/// The leading numeric columns are dense. From the first categorical one on, all are sparse.
pub struct Frame {
    rows: usize,
    columns: Vec<Column>,
    dense: usize,
    sparse_width: usize,
}

impl Frame {
    pub fn new(rows: usize, columns: Vec<Column>) -> Result<Self> {
        let fits = |column: &&Column| {
            (column.values.rows, column.values.columns) == (rows, 1)
                && column.places.iter().flatten().flatten().all(|place| *place < column.width)
        };
        if let Some(column) = columns.iter().find(|column| !fits(column)) {
            return Err(Error::Input(format!("column {:?} of X does not fit its frame", column.name)));
        }
        let dense = columns.iter().take_while(|column| column.places.is_none()).count();
        let sparse_width = columns[dense..].iter().map(|column| column.width as usize).sum();
        Ok(Self { rows, columns, dense, sparse_width })
    }

    /// The relative rounding of a column of X. Integers and indicators are exact.
    fn epsilon(&self, column: usize) -> f64 {
        let single = column < self.dense && self.columns[column].values.dtype == Dtype::F32;
        if single { f32::EPSILON.into() } else { f64::EPSILON }
    }

    /// Fails with the first number of the whole frame that is NaN or infinite.
    fn check_finite(&self) -> Result<()> {
        let scratch = &mut Vec::new();
        for first in (0..self.rows).step_by(4096) {
            let rows = Rows::Range(first..self.rows.min(first + 4096));
            let found = self.columns.iter().filter_map(|column| {
                let values = column.values.by_columns(&rows, scratch);
                values.iter().position(|value| !value.is_finite()).map(|i| (first + i, values[i], column))
            });
            if let Some((row, value, column)) = found.min_by_key(|(row, ..)| *row) {
                let rule = "values must be finite and not missing: fill them in, or drop those rows".into();
                let bad = BadValue { argument: "X", row, column: None, value, rule };
                return Err(Error::Named(bad, column.name.clone()));
            }
        }
        Ok(())
    }
}

impl Design for Frame {
    fn shape(&self) -> Shape {
        let columns = self.dense + self.sparse_width;
        // The finest rounding of any column: a coarser one would call a column of timestamps constant.
        let epsilon = (0..columns).map(|j| self.epsilon(j)).reduce(f64::min).unwrap_or(f64::EPSILON);
        let shape = Shape::dense(self.rows, self.columns.len(), false);
        Shape { columns, dense_columns: self.dense, epsilon, ..shape }
    }

    fn block<'s>(&'s self, rows: &Rows, scratch: &'s mut DesignScratch) -> Block<'s> {
        let (count, DesignScratch { values, sparse, .. }) = (rows.count(), scratch);
        let (dense, read) = room(values, count * (self.dense + 1)).split_at_mut(count * self.dense);
        for (column, out) in self.columns.iter().zip(dense.chunks_exact_mut(count)) {
            column.values.copy(rows, false, out);
        }
        let (dense, rest) = (Dense::by_columns(dense, count, self.dense), &self.columns[self.dense..]);
        if self.sparse_width == 0 {
            return dense.into();
        }
        sparse.lines.clear();
        sparse.lines.extend((0..count).map(|i| i * rest.len()..i * rest.len()));
        sparse.indices.resize(count * rest.len(), 0);
        sparse.values.resize(count * rest.len(), 0.0);
        let mut first = 0;
        for column in rest {
            column.values.copy(rows, false, read);
            for (line, value) in sparse.lines.iter_mut().zip(&*read) {
                let (place, value) = match &column.places {
                    Some(places) => (places.get(*value as u32 as usize).copied().flatten(), 1.0),
                    None => (Some(0), *value),
                };
                // Writing always, and keeping it or not, spares a branch that no processor could predict.
                (sparse.indices[line.end], sparse.values[line.end]) = (first + place.unwrap_or(0), value);
                line.end += usize::from(place.is_some());
            }
            first += column.width;
        }
        Block { dense, sparse: Some(sparse.by_rows(self.sparse_width)) }
    }

    fn prefetch(&self, rows: &[usize]) {
        self.columns.iter().for_each(|column| column.values.prefetch(rows));
    }
}

/// A table whose inputs are a frame. It names the column of a bad value, which the pass would only number.
pub struct Framed {
    table: Table,
    frame: Arc<Frame>,
    shape: Shape,
}

impl Framed {
    pub fn new(table: Table, frame: Arc<Frame>) -> Self {
        Self { shape: table.shape(), table, frame }
    }
}

impl Source for Framed {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn batch<'s>(&'s self, rows: &Rows, scratch: &'s mut Scratch) -> Result<Batch<'s>> {
        let batch = self.table.batch(rows, scratch)?;
        let parts = [Some(batch.x.dense.values), batch.x.sparse.map(|sparse| sparse.values)];
        let is_bad = |values: &[f64]| !sum(values).is_finite() && values.iter().any(|value| !value.is_finite());
        if parts.into_iter().any(|part| matches!(part, Some(Floats::F64(values)) if is_bad(values))) {
            self.frame.check_finite()?;
        }
        Ok(batch)
    }

    fn prefetch(&self, rows: &[usize]) {
        self.table.prefetch(rows);
    }

    fn epsilon(&self, column: usize) -> f64 {
        self.frame.epsilon(column)
    }
}
