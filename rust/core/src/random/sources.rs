//! The stages of a sample: its inputs, their scores, and then y.

use std::sync::Arc;

use super::Family;
use super::philox::{Stream, padded};
use crate::Result;
use crate::data::{Batch, Rows, Scratch, Shape, Source, room};
use crate::kernel::{Block, Dense, Floats};
use crate::simd::{axpy, dispatch};

/// The distribution of the inputs.
pub enum Law {
    /// With mean zero. `factor` holds a lower triangular root of the covariance by rows, or only the diagonal of a
    /// diagonal one, or nothing for the identity.
    Gaussian {
        columns: usize,
        factor: Vec<f64>,
    },
    Uniform {
        low: Vec<f64>,
        high: Vec<f64>,
    },
}

/// Independent rows of inputs.
pub struct Inputs {
    pub law: Arc<Law>,
    pub stream: Stream,
    pub rows: usize,
}

impl Source for Inputs {
    fn shape(&self) -> Shape {
        let columns = match &*self.law {
            Law::Gaussian { columns, .. } => *columns,
            Law::Uniform { low, .. } => low.len(),
        };
        let shape = Shape::dense(self.rows, columns, false);
        Shape { block_rows: shape.block_rows.min(((1 << 18) / columns).max(8)), ..shape }
    }

    fn batch<'s>(&'s self, rows: &Rows, scratch: &'s mut Scratch) -> Result<Batch<'s>> {
        let (columns, stride) = (self.shape().columns, padded(rows.count()));
        let x = room(&mut scratch.x.values, stride * columns.next_multiple_of(2));
        for (slot, pair) in (0..).zip(x.chunks_exact_mut(2 * stride)) {
            let (first, second) = pair.split_at_mut(stride);
            match &*self.law {
                Law::Gaussian { .. } => self.stream.fill_normal(rows, slot, first, second),
                Law::Uniform { .. } => self.stream.fill_uniform(rows, slot, first, second),
            }
        }
        // Whole columns are combined one at a time, so that a row has the same bits in any block.
        match &*self.law {
            Law::Gaussian { factor, .. } if factor.len() == columns => {
                dispatch!(|_| for (column, sd) in x.chunks_exact_mut(stride).zip(factor) {
                    column.iter_mut().for_each(|x| *x *= sd);
                });
            }
            Law::Gaussian { factor, .. } => {
                for (j, weights) in factor.chunks_exact(columns).enumerate().rev() {
                    let (earlier, column) = x[..(j + 1) * stride].split_at_mut(j * stride);
                    dispatch!(|_| column.iter_mut().for_each(|x| *x *= weights[j]));
                    let terms = earlier.chunks_exact(stride).zip(weights).filter(|(_, weight)| **weight != 0.0);
                    terms.for_each(|(earlier, weight)| axpy(*weight, earlier, column));
                }
            }
            Law::Uniform { low, high } => {
                for ((column, low), high) in x.chunks_exact_mut(stride).zip(low).zip(high) {
                    dispatch!(|_| column.iter_mut().for_each(|x| *x = low + (high - low) * *x));
                }
            }
        }
        let x = Dense { values: Floats::F64(x), rows: rows.count(), columns, stride, by_rows: false, picks: &[] };
        Ok(Batch { x: x.into(), y: &[], weight: &[], offset: &[] })
    }
}

/// Rows of a data set: drawn with replacement from `stream`, or taken in turn without one.
pub struct Picks {
    pub source: Arc<dyn Source>,
    pub stream: Option<Stream>,
    pub rows: usize,
}

impl Source for Picks {
    fn shape(&self) -> Shape {
        Shape { rows: self.rows, ..self.source.shape() }
    }

    fn batch<'s>(&'s self, rows: &Rows, scratch: &'s mut Scratch) -> Result<Batch<'s>> {
        let size = self.source.shape().rows;
        let pick = |row| match self.stream {
            Some(stream) => ((u128::from(stream.bits(row, 0)[0]) * size as u128) >> 64) as usize,
            None => row % size,
        };
        let picked: Vec<usize> = (0..rows.count()).map(|i| pick(rows.at(i))).collect();
        self.source.prefetch(&picked);
        self.source.batch(&Rows::Picked(&picked), scratch)
    }

    fn epsilon(&self, column: usize) -> f64 {
        self.source.epsilon(column)
    }
}

type Function = dyn Fn(&Dense, &mut [f64]) -> Result<()> + Send + Sync;

#[derive(Clone)]
pub enum Scorer {
    /// Of the inputs, or of the same rows of `features`. `params` and `shift` are as in a `Query`.
    Linear { features: Option<Arc<dyn Source>>, params: Arc<[f64]>, shift: Arc<[f64]> },
    /// The user's code. It writes one run of rows for each output.
    Foreign(Arc<Function>),
}

/// The scores of generated columns. Unlike the pass's kernels, it rounds a row alike at any place in a block.
fn fill_linear(x: &Dense, params: &[f64], shift: &[f64], z: &mut [f64]) {
    let Dense { values: Floats::F64(values), by_rows: false, rows, columns, stride, .. } = *x else {
        unreachable!("inputs and features are generated as columns of f64");
    };
    let outputs = z.len() / rows;
    dispatch!(|_| for (k, z) in z.chunks_exact_mut(rows).enumerate() {
        z.fill(params[columns * outputs + k]);
        for j in 0..columns {
            let (coef, shift) = (params[j * outputs + k], shift.get(j).copied().unwrap_or(0.0));
            z.iter_mut().zip(&values[j * stride..]).for_each(|(z, x)| *z += coef * (x - shift));
        }
    });
}

/// A source with scores as its offsets.
pub struct Scored {
    pub source: Arc<dyn Source>,
    pub scorer: Scorer,
    pub outputs: usize,
    pub keeps_inputs: bool,
}

impl Source for Scored {
    fn shape(&self) -> Shape {
        let inner = self.source.shape();
        let shape = if self.keeps_inputs { inner } else { Shape::dense(inner.rows, 0, false) };
        let (block_rows, foreign) = match &self.scorer {
            // Large blocks make the call's overhead small.
            Scorer::Foreign(_) => (((1 << 20) / inner.columns.max(1)).clamp(8, 1 << 15), true),
            Scorer::Linear { features, .. } => (features.as_ref().map_or(inner, |f| f.shape()).block_rows, false),
        };
        Shape { block_rows, foreign: foreign || inner.foreign, ..shape }
    }

    fn batch<'s>(&'s self, rows: &Rows, scratch: &'s mut Scratch) -> Result<Batch<'s>> {
        let (count, Scratch { inner, offset, .. }) = (rows.count(), scratch);
        let (z, inner) = (room(offset, count * self.outputs), inner.get_or_insert_default());
        if let Scorer::Linear { features: Some(features), params, shift } = &self.scorer {
            fill_linear(&features.batch(rows, inner)?.x.dense, params, shift, z);
        }
        let batch = self.source.batch(rows, inner)?;
        match &self.scorer {
            Scorer::Linear { features: None, params, shift } => fill_linear(&batch.x.dense, params, shift, z),
            Scorer::Linear { .. } => {}
            Scorer::Foreign(function) => function(&batch.x.dense, z)?,
        }
        Ok(Batch { x: if self.keeps_inputs { batch.x } else { Block::empty(count) }, offset: z, ..batch })
    }
}

/// Draws y from a source whose offsets are the true scores.
pub struct Labelled {
    pub source: Arc<dyn Source>,
    pub family: Family,
    pub stream: Stream,
}

impl Source for Labelled {
    fn shape(&self) -> Shape {
        self.source.shape()
    }

    fn batch<'s>(&'s self, rows: &Rows, scratch: &'s mut Scratch) -> Result<Batch<'s>> {
        let batch = self.source.batch(rows, scratch.inner.get_or_insert_default())?;
        let (y, spare) = room(&mut scratch.y, 2 * padded(rows.count())).split_at_mut(padded(rows.count()));
        self.family.draw(self.stream, rows, batch.offset, y, spare)?;
        Ok(Batch { y: &y[..rows.count()], offset: &[], ..batch })
    }
}
