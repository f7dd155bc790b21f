//! The columns of a data frame, each where it lies. Categories stay codes, and no one-hot matrix is formed.

use std::sync::Arc;

use super::{Array, Batch, Design, DesignScratch, Dtype, Factors, Rows, Scratch, Shape, Source, Table, room};
use crate::kernel::{Block, Dense, Floats, SparseScratch};
use crate::simd::sum;
use crate::{BadValue, Error, Result};

/// How many rows are searched at a time for a bad value.
const CHECKED_ROWS: usize = 4096;

/// What the values of a column mean.
pub enum Encoding {
    /// A number, or a vector of numbers, for each row.
    Dense,
    /// Codes. This holds, for each code, which of the column's indicators it sets, if any.
    Codes(Vec<Option<u32>>),
    /// The numbers of these rows, which ascend. The other rows are zero.
    Sparse(Vec<usize>),
}

pub struct Column {
    pub name: String,
    pub values: Array,
    pub encoding: Encoding,
    /// How many columns of X it gives.
    pub width: u32,
}

impl Column {
    fn fits(&self, rows: usize) -> bool {
        let shape = (self.values.rows, self.values.columns);
        match &self.encoding {
            Encoding::Dense => self.width > 0 && shape == (rows, self.width as usize),
            Encoding::Codes(places) => shape == (rows, 1) && places.iter().flatten().all(|place| *place < self.width),
            Encoding::Sparse(stored) => {
                let ascending = stored.is_sorted_by(|a, b| a < b) && stored.last().is_none_or(|last| *last < rows);
                self.width == 1 && shape == (stored.len(), 1) && ascending
            }
        }
    }

    /// The relative rounding of its values. Integers and indicators are exact.
    fn epsilon(&self) -> f64 {
        if self.values.dtype == Dtype::F32 { f32::EPSILON.into() } else { f64::EPSILON }
    }

    /// The first row that holds NaN or an infinity, and that value.
    fn first_bad(&self) -> Option<(usize, f64)> {
        let (scratch, length) = (&mut Vec::new(), self.values.rows);
        let (position, value) = (0..length).step_by(CHECKED_ROWS).find_map(|first| {
            let rows = Rows::Range(first..length.min(first + CHECKED_ROWS));
            let values = self.values.by_columns(&rows, scratch).iter().enumerate();
            let bad = values.filter(|(_, value)| !value.is_finite());
            bad.map(|(at, value)| (first + at % rows.count(), *value)).min_by_key(|(position, _)| *position)
        })?;
        match &self.encoding {
            Encoding::Sparse(stored) => Some((stored[position], value)),
            _ => Some((position, value)),
        }
    }
}

/// The entries of all sparse columns, in compressed sparse row form.
struct SparseRows {
    starts: Vec<usize>,
    indices: Vec<u32>,
    values: Vec<f64>,
}

impl SparseRows {
    /// Gathers them by a counting sort. Indices count from the first of `columns`. None if no column is sparse.
    fn gather(rows: usize, columns: &[Column]) -> Option<Self> {
        let (mut sparse, mut index) = (Vec::new(), 0);
        for column in columns {
            if let Encoding::Sparse(stored) = &column.encoding {
                sparse.push((index, stored, &column.values));
            }
            index += column.width;
        }
        if sparse.is_empty() {
            return None;
        }
        let mut starts = vec![0; rows + 1];
        for (_, stored, _) in &sparse {
            stored.iter().for_each(|row| starts[row + 1] += 1);
        }
        for row in 0..rows {
            starts[row + 1] += starts[row];
        }
        let (mut indices, mut values) = (vec![0; starts[rows]], vec![0.0; starts[rows]]);
        let (mut next, scratch) = (starts.clone(), &mut Vec::new());
        for (index, stored, numbers) in sparse.into_iter().filter(|(_, stored, _)| !stored.is_empty()) {
            for (row, value) in stored.iter().zip(numbers.by_columns(&Rows::Range(0..stored.len()), scratch)) {
                (indices[next[*row]], values[next[*row]]) = (index, *value);
                next[*row] += 1;
            }
        }
        Some(Self { starts, indices, values })
    }

    /// Merges these rows' entries into the lines of a block, so that the indices of each line still ascend.
    fn merge_into(&self, rows: &Rows, block: &mut SparseScratch) {
        let SparseScratch { lines, indices, values } = block;
        for (i, line) in lines.iter_mut().enumerate() {
            let (start, row) = (indices.len(), rows.at(i));
            let mut ours = (self.starts[row]..self.starts[row + 1]).peekable();
            for theirs in line.clone() {
                while let Some(at) = ours.next_if(|at| self.indices[*at] < indices[theirs]) {
                    indices.push(self.indices[at]);
                    values.push(self.values[at]);
                }
                indices.push(indices[theirs]);
                values.push(values[theirs]);
            }
            for at in ours {
                indices.push(self.indices[at]);
                values.push(self.values[at]);
            }
            *line = start..indices.len();
        }
    }
}

/// The leading dense columns give the dense part of a block. From the first categorical or sparse one on, all are sparse.
pub struct Frame {
    columns: Vec<Column>,
    /// The first column of X that each column gives.
    firsts: Vec<usize>,
    /// How many of `columns` lie in the dense part.
    leading: usize,
    /// The later columns that have a value in every row, and how many values a row of them has.
    full: Vec<usize>,
    full_entries: usize,
    sparse: Option<SparseRows>,
    shape: Shape,
}

impl Frame {
    pub fn new(rows: usize, columns: Vec<Column>) -> Result<Self> {
        if let Some(column) = columns.iter().find(|column| !column.fits(rows)) {
            return Err(Error::Input(format!("column {:?} of X does not fit its frame", column.name)));
        }
        let (mut firsts, mut width) = (Vec::new(), 0);
        for column in &columns {
            firsts.push(width);
            width += column.width as usize;
        }
        let leading = columns.iter().take_while(|column| matches!(column.encoding, Encoding::Dense)).count();
        let dense_columns = firsts.get(leading).copied().unwrap_or(width);
        let is_full = |j: &usize| !matches!(columns[*j].encoding, Encoding::Sparse(_));
        let full: Vec<usize> = (leading..columns.len()).filter(is_full).collect();
        let full_entries: usize = full.iter().map(|j| columns[*j].values.columns).sum();
        let sparse = SparseRows::gather(rows, &columns[leading..]);
        let sparse_entries = sparse.as_ref().map_or(0, |sparse| sparse.values.len().div_ceil(rows.max(1)).max(1));
        // The finest rounding of any column: a coarser one would call a column of timestamps constant.
        let roundings = columns.iter().filter(|column| column.width > 0).map(Column::epsilon);
        let epsilon = roundings.reduce(f64::min).unwrap_or(f64::EPSILON);
        let stored = Shape::dense(rows, dense_columns + full_entries + sparse_entries, false);
        let coded = columns.iter().zip(&firsts).filter(|(column, _)| matches!(column.encoding, Encoding::Codes(_)));
        let factors = Factors::declared(coded.map(|(column, first)| *first..first + column.width as usize).collect());
        let shape = Shape { columns: width, dense_columns, epsilon, factors, ..stored };
        Ok(Self { columns, firsts, leading, full, full_entries, sparse, shape })
    }

    /// The relative rounding of a column of X.
    fn epsilon(&self, column: usize) -> f64 {
        let begun = self.firsts.partition_point(|first| *first <= column);
        self.columns[..begun].last().map_or(f64::EPSILON, Column::epsilon)
    }

    /// Fails with the first number of the whole frame that is NaN or infinite, and names all columns that have one.
    fn check_finite(&self) -> Result<()> {
        let bad: Vec<_> = self.columns.iter().filter_map(|column| Some((column.first_bad()?, &column.name))).collect();
        let Some(&((row, value), name)) = bad.iter().min_by_key(|((row, _), _)| *row) else { return Ok(()) };
        let mut rule = String::from("values must be finite and not missing: fill them in, or drop those rows");
        if bad.len() > 1 {
            let names: Vec<String> = bad.iter().map(|(_, name)| format!("'{name}'")).collect();
            rule += &format!(". {} columns have such values: {}", bad.len(), names.join(", "));
        }
        Err(Error::Named(BadValue { argument: "X", row, column: None, value, rule }, name.clone()))
    }

    /// Starts the sparse part of a block with the entries of the columns that have a value in every row.
    fn write_full(&self, rows: &Rows, read: &mut [f64], sparse: &mut SparseScratch) {
        let (count, stride) = (rows.count(), self.full_entries);
        sparse.lines.clear();
        sparse.lines.extend((0..count).map(|i| i * stride..i * stride));
        sparse.indices.resize(count * stride, 0);
        sparse.values.resize(count * stride, 0.0);
        let (lines, indices, values) = (&mut sparse.lines[..], &mut sparse.indices[..], &mut sparse.values[..]);
        for j in &self.full {
            let (column, first) = (&self.columns[*j], (self.firsts[*j] - self.shape.dense_columns) as u32);
            let read = &mut read[..count * column.values.columns];
            column.values.copy(rows, false, read);
            if let Encoding::Codes(places) = &column.encoding {
                for (line, code) in lines.iter_mut().zip(&*read) {
                    let place = places.get(*code as u32 as usize).copied().flatten();
                    // Writing always, and keeping it or not, spares a branch that no processor could predict.
                    (indices[line.end], values[line.end]) = (first + place.unwrap_or(0), 1.0);
                    line.end += usize::from(place.is_some());
                }
                continue;
            }
            for (index, run) in (first..).zip(read.chunks_exact(count)) {
                for (line, value) in lines.iter_mut().zip(run) {
                    (indices[line.end], values[line.end]) = (index, *value);
                    line.end += 1;
                }
            }
        }
    }
}

impl Design for Frame {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn block<'s>(&'s self, rows: &Rows, scratch: &'s mut DesignScratch) -> Block<'s> {
        let (count, DesignScratch { values, sparse, .. }) = (rows.count(), scratch);
        let Shape { columns, dense_columns, .. } = self.shape;
        let widest = self.full.iter().map(|j| self.columns[*j].values.columns).max().unwrap_or(0);
        let (dense, read) = room(values, count * (dense_columns + widest)).split_at_mut(count * dense_columns);
        for (column, first) in self.columns[..self.leading].iter().zip(&self.firsts) {
            column.values.copy(rows, false, &mut dense[count * first..count * (first + column.values.columns)]);
        }
        let dense = Dense::by_columns(dense, count, dense_columns);
        if columns == dense_columns {
            return dense.into();
        }
        self.write_full(rows, read, sparse);
        if let Some(entries) = &self.sparse {
            entries.merge_into(rows, sparse);
        }
        Block { dense, sparse: Some(sparse.by_rows(columns - dense_columns)) }
    }

    fn prefetch(&self, rows: &[usize]) {
        (0..self.leading).chain(self.full.iter().copied()).for_each(|j| self.columns[j].values.prefetch(rows));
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
