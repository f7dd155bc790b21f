//! The stages of a sample: its inputs, their scores, and then y.

use std::sync::Arc;

use super::Family;
use super::philox::{Stream, padded};
use crate::Result;
use crate::data::{Batch, Rows, Scratch, Shape, Source, room};
use crate::kernel::{self, Block, Dense, Floats};
use crate::model::{At, Nonlinear, Tape};
use crate::simd::dispatch;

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

/// The user's code, which writes its values at a block of inputs.
pub type Function = dyn Fn(&Dense, &mut [f64]) -> Result<()> + Send + Sync;

#[derive(Clone)]
pub enum Scorer {
    /// Of the inputs, or of the same rows of `features`. `params` and `shift` are as in a `Query`.
    Linear {
        features: Option<Arc<dyn Source>>,
        params: Arc<[f64]>,
        shift: Arc<[f64]>,
    },
    Modelled {
        model: Arc<dyn Nonlinear>,
        params: Arc<[f64]>,
        shift: Arc<[f64]>,
    },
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

/// Large blocks make the overhead of a call to the user's code small.
fn foreign_block_rows(inputs: &Shape) -> usize {
    ((1 << 20) / inputs.columns.max(1)).clamp(8, 1 << 15)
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
            Scorer::Modelled { model, .. } => (model.shape(inner).block_rows, model.shape(inner).foreign),
            Scorer::Foreign(_) => (foreign_block_rows(&inner), true),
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
            Scorer::Modelled { model, params, shift } => {
                model.scores(&batch, At { params, shift }, kernel::Stream::ScoresOnly, &mut Tape::default(), z)?;
            }
            Scorer::Foreign(function) => function(&batch.x.dense, z)?,
        }
        Ok(Batch { x: if self.keeps_inputs { batch.x } else { Block::empty(count) }, offset: z, ..batch })
    }
}

/// Draws y from a source whose offsets are the true scores.
pub struct Labelled {
    pub source: Arc<dyn Source>,
    pub family: Family,
    /// Gives each row a factor for its Gaussian noise.
    pub spread: Option<Arc<Function>>,
    pub stream: Stream,
}

impl Source for Labelled {
    fn shape(&self) -> Shape {
        let shape = self.source.shape();
        match self.spread {
            Some(_) => Shape { block_rows: foreign_block_rows(&shape), foreign: true, ..shape },
            None => shape,
        }
    }

    fn batch<'s>(&'s self, rows: &Rows, scratch: &'s mut Scratch) -> Result<Batch<'s>> {
        let batch = self.source.batch(rows, scratch.inner.get_or_insert_default())?;
        let (y, spare) = room(&mut scratch.y, 2 * padded(rows.count())).split_at_mut(padded(rows.count()));
        let spreads = room(&mut scratch.weight, if self.spread.is_some() { rows.count() } else { 0 });
        if let Some(spread) = &self.spread {
            spread(&batch.x.dense, spreads)?;
        }
        self.family.draw(self.stream, rows, (batch.offset, spreads), y, spare)?;
        Ok(Batch { y: &y[..rows.count()], offset: &[], ..batch })
    }
}
