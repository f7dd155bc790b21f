//! Copies of some rows, which can travel from partitions and then be read in memory.

use std::ops::Range;

use super::{Array, Batch, Design, Rows, Scratch, Shape, Source};
use crate::Result;
use crate::kernel::{Block, Floats, Indices, Sparse};

/// Rows with their targets, weights and offsets. Dense values and offsets come row after row.
#[derive(Clone, Default, Debug, serde::Serialize, serde::Deserialize)]
pub struct Extract {
    dense: Vec<f64>,
    /// How many sparse entries each row has, and their columns, counted from the first sparse one.
    lengths: Vec<u32>,
    indices: Vec<u32>,
    values: Vec<f64>,
    y: Vec<f64>,
    weight: Vec<f64>,
    offset: Vec<f64>,
}

impl Extract {
    /// About how many values a row of this shape takes.
    pub fn row_size(shape: &Shape, outputs: usize) -> usize {
        shape.entries + 2 + outputs
    }

    pub fn rows(&self) -> usize {
        self.y.len()
    }

    /// Copies a row of a batch whose sparse part is stored by rows, less `shift`. A missing offset becomes zero.
    pub fn push(&mut self, batch: &Batch, row: usize, shift: &[f64], outputs: usize) {
        let (width, before) = (batch.x.dense.columns, self.values.len());
        batch.x.each_in_row(row, shift, |j, value| match j.checked_sub(width) {
            None => self.dense.push(value),
            Some(index) => {
                self.indices.push(index as u32);
                self.values.push(value);
            }
        });
        self.lengths.push((self.values.len() - before) as u32);
        self.y.push(batch.y[row]);
        self.weight.push(batch.weight.get(row).copied().unwrap_or(1.0));
        self.offset.extend((0..outputs).map(|k| batch.offset.get(k * batch.y.len() + row).copied().unwrap_or(0.0)));
    }

    /// Adds a row with one offset, given a value for every column.
    pub fn push_values(&mut self, x: &[f64], dense_columns: usize, [y, weight, offset]: [f64; 3]) {
        let (dense, sparse) = x.split_at(dense_columns);
        self.dense.extend(dense);
        self.lengths.push(sparse.len() as u32);
        self.indices.extend(0..sparse.len() as u32);
        self.values.extend(sparse);
        self.y.push(y);
        self.weight.push(weight);
        self.offset.push(offset);
    }

    pub fn append(&mut self, later: Self) {
        self.dense.extend(later.dense);
        self.lengths.extend(later.lengths);
        self.indices.extend(later.indices);
        self.values.extend(later.values);
        self.y.extend(later.y);
        self.weight.extend(later.weight);
        self.offset.extend(later.offset);
    }

    /// These rows as a source, given the shape of their data set and the rounding of its columns. There must be one.
    pub fn into_source(self, like: Shape, epsilons: Vec<f64>) -> Extracted {
        let (rows, mut end) = (self.rows(), 0);
        let line = |length: &u32| {
            end += *length as usize;
            end - *length as usize..end
        };
        let dense = (like.dense_columns > 0).then(|| Array::from_rows(self.dense, rows));
        let block_rows = Shape::dense(rows, like.entries, true).block_rows;
        Extracted {
            shape: Shape { rows, block_rows, picks: true, foreign: false, ..like },
            epsilons,
            dense,
            lines: self.lengths.iter().map(line).collect(),
            indices: self.indices,
            values: self.values,
            y: Array::from_rows(self.y, rows),
            weight: self.weight.iter().any(|weight| *weight != 1.0).then(|| Array::from_rows(self.weight, rows)),
            offset: self.offset.iter().any(|offset| *offset != 0.0).then(|| Array::from_rows(self.offset, rows)),
        }
    }
}

pub struct Extracted {
    shape: Shape,
    epsilons: Vec<f64>,
    dense: Option<Array>,
    lines: Vec<Range<usize>>,
    indices: Vec<u32>,
    values: Vec<f64>,
    y: Array,
    weight: Option<Array>,
    offset: Option<Array>,
}

impl Source for Extracted {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn batch<'s>(&'s self, rows: &Rows, scratch: &'s mut Scratch) -> Result<Batch<'s>> {
        let (count, columns) = (rows.count(), self.shape.columns - self.shape.dense_columns);
        let mut x = self.dense.as_ref().map_or(Block::empty(count), |dense| dense.block(rows, &mut scratch.x));
        if columns > 0 {
            let lines = &mut scratch.inner.get_or_insert_default().x.sparse.lines;
            lines.clear();
            lines.extend((0..count).map(|i| self.lines[rows.at(i)].clone()));
            let (indices, values) = (Indices::U32(&self.indices), Floats::F64(&self.values));
            x.sparse = Some(Sparse { lines, indices, values, rows: count, columns, first_row: None });
        }
        let read = |array: &'s Option<Array>, scratch| array.as_ref().map_or(&[][..], |a| a.by_columns(rows, scratch));
        let (weight, offset) = (read(&self.weight, &mut scratch.weight), read(&self.offset, &mut scratch.offset));
        Ok(Batch { x, y: self.y.by_columns(rows, &mut scratch.y), weight, offset })
    }

    fn epsilon(&self, column: usize) -> f64 {
        self.epsilons[column]
    }
}
