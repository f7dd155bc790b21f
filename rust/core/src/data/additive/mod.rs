//! The features of an additive model. Each term is a product of margins, and a row stores only what is not zero.

mod margin;
mod mixing;

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

pub use self::margin::{Coding, Levels, Margin, Spline, as_decimal};
pub use self::mixing::Unmixed;
use super::{Batch, DesignScratch, Factors, Rows, Shape, room};
use crate::kernel::{Block, Dense, NARROW, SparseScratch};
use crate::simd::sum;
use crate::{BadValue, Error, Result};

/// A block has about this many entries, so that it stays in the second cache, and at most this many rows.
const BLOCK_ENTRIES: usize = 1 << 14;
const BLOCK_ROWS: usize = 128;
/// A row that takes the average of a factor has an entry for each level. A block of such rows has at most this many.
const MOST_ENTRIES: usize = 1 << 22;

/// One value for each row, from the columns of X.
#[derive(Clone, Serialize, Deserialize)]
pub struct Input {
    pub column: usize,
    /// If given, the value tells which of so many indicators from `column` is set. It is −1 for none.
    pub indicators: Option<usize>,
    /// What errors call a column of a frame.
    pub name: Option<String>,
}

/// All products of one feature from each margin. The first margin varies fastest.
#[derive(Clone, Serialize, Deserialize)]
pub struct Term {
    pub margins: Vec<Margin>,
    /// Whether the first product is left out, since the model spans their sum.
    pub drops_first: bool,
}

impl Term {
    fn width(&self) -> usize {
        self.margins.iter().map(Margin::width).product::<usize>().saturating_sub(self.drops_first.into())
    }

    fn is_dense(&self) -> bool {
        self.margins.iter().all(Margin::is_dense)
    }

    fn is_factor(&self) -> bool {
        self.margins.iter().all(|margin| matches!(margin, Margin::Levels(_)))
    }

    fn entries(&self, of_margin: impl Fn(&Margin) -> usize) -> usize {
        self.margins.iter().map(of_margin).product()
    }

    /// Appends its entries to each line, with indices from `first`.
    fn write(&self, inputs: &Inputs, first: u32, out: &mut SparseScratch, spare: &mut [SparseScratch]) {
        if let ([margin], false) = (&self.margins[..], self.drops_first) {
            return margin.write(inputs, first, out);
        }
        for (margin, own) in self.margins.iter().zip(&mut *spare) {
            clear(own, inputs.rows, margin.entries_for(inputs));
            margin.write(inputs, 0, own);
        }
        let (mut products, mut longer) = (Vec::new(), Vec::new());
        for (row, line) in out.lines.iter_mut().enumerate() {
            products.clear();
            products.push((0, 1.0));
            let mut stride = 1;
            for (margin, own) in self.margins.iter().zip(&*spare) {
                longer.clear();
                for at in own.lines[row].clone() {
                    longer.extend(products.iter().map(|(i, x)| (i + stride * own.indices[at], x * own.values[at])));
                }
                std::mem::swap(&mut products, &mut longer);
                stride *= margin.width() as u32;
            }
            for (index, value) in &products {
                if let Some(index) = index.checked_sub(self.drops_first.into()) {
                    (out.indices[line.end], out.values[line.end]) = (first + index, *value);
                    line.end += 1;
                }
            }
        }
    }
}

/// Gives each row an empty line with room for so many entries.
fn clear(lines: &mut SparseScratch, rows: usize, entries: usize) {
    lines.lines.clear();
    lines.lines.extend((0..rows).map(|i| i * entries..i * entries));
    lines.indices.resize(rows * entries, 0);
    lines.values.resize(rows * entries, 0.0);
}

/// The values of a block's inputs, one run of rows for each.
struct Inputs<'a> {
    values: &'a [f64],
    rows: usize,
}

impl Inputs<'_> {
    fn of(&self, input: usize) -> &[f64] {
        &self.values[input * self.rows..][..self.rows]
    }
}

/// Space for the steps from a block's inputs to its features.
#[derive(Default)]
pub struct TermScratch {
    inputs: Vec<f64>,
    dense: SparseScratch,
    margins: Vec<SparseScratch>,
}

/// The leading terms that are dense give the dense part of a block. All later ones are sparse.
#[derive(Serialize, Deserialize)]
pub struct Additive {
    inputs: Vec<Input>,
    terms: Vec<Term>,
    /// The first feature of each term, and then the number of features.
    starts: Vec<usize>,
    leading: usize,
    /// For each column of X up to the last in use, its input.
    #[serde(skip)]
    readers: OnceLock<Vec<Option<u32>>>,
    #[serde(skip)]
    unmixed: OnceLock<Option<Unmixed>>,
}

impl Additive {
    pub fn new(inputs: Vec<Input>, terms: Vec<Term>) -> Self {
        let mut starts = vec![0];
        terms.iter().for_each(|term| starts.push(starts[starts.len() - 1] + term.width()));
        let leading = terms.iter().take_while(|term| term.is_dense()).count();
        Self { inputs, terms, starts, leading, readers: OnceLock::new(), unmixed: OnceLock::new() }
    }

    pub fn features(&self) -> usize {
        self.starts[self.terms.len()]
    }

    /// If some splines are mixed, the same terms on plain B-splines.
    pub fn unmixed(&self) -> Option<&Unmixed> {
        self.unmixed.get_or_init(|| Unmixed::of(self)).as_ref()
    }

    pub(super) fn shape(&self, rows: usize) -> Shape {
        let total = |of_margin: fn(&Margin) -> usize| self.terms.iter().map(|term| term.entries(of_margin)).sum();
        let (entries, most): (usize, usize) = (total(Margin::entries), total(Margin::most_entries));
        let block_rows = (BLOCK_ENTRIES / entries.max(1)).min(MOST_ENTRIES / most.max(1)).clamp(8, BLOCK_ROWS);
        let factors = (0..self.terms.len()).filter(|t| self.terms[*t].is_factor());
        let factors = Factors::declared(factors.map(|t| self.starts[t]..self.starts[t + 1]).collect());
        let dense_columns = self.starts[self.leading];
        Shape { dense_columns, entries, block_rows, factors, ..Shape::dense(rows, self.features(), true) }
    }

    /// The relative rounding of a feature, given that of each column of X. Only plain numbers pass theirs on.
    pub(super) fn epsilon(&self, feature: usize, of_column: impl Fn(usize) -> f64) -> f64 {
        let term = self.terms.get(self.starts.partition_point(|start| *start <= feature) - 1);
        let inherited = term.iter().flat_map(|term| &term.margins).map(|margin| match margin {
            Margin::Numbers(inputs) if !inputs.is_empty() => of_column(self.inputs[inputs.start].column) - f64::EPSILON,
            _ => 0.0,
        });
        f64::EPSILON + inherited.sum::<f64>()
    }

    fn readers(&self) -> &[Option<u32>] {
        self.readers.get_or_init(|| {
            let mut readers = Vec::new();
            for (place, input) in (0..).zip(&self.inputs) {
                let end = input.column + input.indicators.unwrap_or(1);
                readers.resize(readers.len().max(end), None);
                readers[input.column..end].fill(Some(place));
            }
            readers
        })
    }

    fn read<'s>(&self, x: &Block, buffer: &'s mut Vec<f64>) -> Inputs<'s> {
        let (rows, readers) = (x.rows(), self.readers());
        let values = room(buffer, rows * self.inputs.len());
        for (input, run) in self.inputs.iter().zip(values.chunks_exact_mut(rows.max(1))) {
            match input.indicators {
                Some(_) => run.fill(-1.0),
                None if input.column >= x.dense.columns => run.fill(0.0),
                None => run.iter_mut().enumerate().for_each(|(i, value)| *value = x.dense.get(i, input.column)),
            }
        }
        if let Some(sparse) = &x.sparse {
            sparse.each(&[], |i, j, value| {
                let column = x.dense.columns + j;
                if let Some(Some(place)) = readers.get(column) {
                    let (input, out) = (&self.inputs[*place as usize], &mut values[*place as usize * rows + i]);
                    let level = (column - input.column) as u32;
                    *out = if input.indicators.is_some() { level.into() } else { *out + value };
                }
            });
        }
        Inputs { values, rows }
    }

    /// Fails with a value that is not finite, or with a new level in a row that has weight.
    fn check(&self, inputs: &Inputs, weight: &[f64], rows: &Rows) -> Result<()> {
        let refuse = |place: usize, i: usize, rule: &str| {
            let (input, value) = (&self.inputs[place], inputs.of(place)[i]);
            let column = input.name.is_none().then_some(input.column);
            let bad = BadValue { argument: "X", row: rows.at(i), column, value, rule: rule.into() };
            Err(if let Some(name) = &input.name { Error::Named(bad, name.clone()) } else { Error::Value(bad) })
        };
        if !sum(inputs.values).is_finite() {
            let bad = (0..inputs.values.len()).filter(|at| !inputs.values[*at].is_finite());
            if let Some(at) = bad.min_by_key(|at| at % inputs.rows) {
                return refuse(at / inputs.rows, at % inputs.rows, "values must be finite");
            }
        }
        for margin in self.terms.iter().flat_map(|term| &term.margins) {
            if let Margin::Levels(levels) = margin
                && let Some(i) = levels.first_refused(inputs.of(levels.input), weight)
            {
                let rule = "its Factor had no such value in the fit. To score a new value as the column's average, \
                            set unseen='average' in the Additive model";
                return refuse(levels.input, i, rule);
            }
        }
        Ok(())
    }

    /// The features of a batch.
    pub(super) fn block<'s>(
        &self,
        (batch, rows): (&Batch, &Rows),
        out: &'s mut DesignScratch,
        scratch: &'s mut TermScratch,
    ) -> Result<Block<'s>> {
        let (inputs, dense_columns) = (self.read(&batch.x, &mut scratch.inputs), self.starts[self.leading]);
        self.check(&inputs, batch.weight, rows)?;
        let (count, (leading, later)) = (inputs.rows, self.terms.split_at(self.leading));
        let most_margins = self.terms.iter().map(|term| term.margins.len()).max().unwrap_or(0);
        scratch.margins.resize_with(most_margins, Default::default);

        // Dense terms fill their lines, which are then the rows of a matrix.
        clear(&mut scratch.dense, count, dense_columns);
        leading.iter().for_each(|term| term.write(&inputs, 0, &mut scratch.dense, &mut scratch.margins));
        let by_rows = &scratch.dense.values;
        let dense = if dense_columns >= NARROW {
            Dense { by_rows: true, stride: dense_columns, ..Dense::by_columns(by_rows, count, dense_columns) }
        } else {
            let by_columns = room(&mut out.values, by_rows.len());
            for (j, column) in by_columns.chunks_exact_mut(count.max(1)).enumerate() {
                column.iter_mut().enumerate().for_each(|(i, value)| *value = by_rows[i * dense_columns + j]);
            }
            Dense::by_columns(by_columns, count, dense_columns)
        };
        if self.features() == dense_columns {
            return Ok(dense.into());
        }
        let entries = later.iter().map(|term| term.entries(|margin| margin.entries_for(&inputs))).sum();
        clear(&mut out.sparse, count, entries);
        for (term, start) in later.iter().zip(&self.starts[self.leading..]) {
            term.write(&inputs, (start - dense_columns) as u32, &mut out.sparse, &mut scratch.margins);
        }
        Ok(Block { dense, sparse: Some(out.sparse.by_rows(self.features() - dense_columns)) })
    }
}
