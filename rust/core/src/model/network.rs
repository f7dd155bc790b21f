//! A network with one hidden layer. The hidden units lie across the lanes of the registers, so any number of rows is fast.

use super::activation::{erf, relu, tanh};
use super::{Activation, At, Layout, Model, Nonlinear, Sizes, Tape, fill_scores};
use crate::Result;
use crate::data::{Batch, Shape, room};
use crate::kernel::{Block, Panels, Stream};
use crate::simd::{Simd, V, axpy, dispatch, dot, inlined, sum};

/// A block has at most so many rows, which spread the cost of reading the weights, and at most so many activations.
const BLOCK: (usize, usize) = (64, 1 << 20);
/// So many weights count as one entry of a linear model's row, when work is shared among threads.
const PANEL_SPEED: usize = 2;
/// About the mean square of each activation, and of its slope, on a standard normal input.
const GAIN: f64 = 0.5;
/// A fit that chooses its own start gives it scores of this share of the targets' spread. They are noise to be unlearnt.
const FIRST_SCORES: f64 = 0.3;

/// activation((x − shift)·weights + biases)·output + intercepts + offset.
///
/// The parameters are the weights input by input, the biases if it has any, the output weights unit by unit, and the
/// intercepts.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Network {
    pub inputs: usize,
    pub hidden: usize,
    pub outputs: usize,
    pub activation: Activation,
    pub has_biases: bool,
    pub seed: u64,
}

/// The hidden layer on one block. All but `x` are panels, with a column for each hidden unit.
#[derive(Default)]
pub(super) struct Layer {
    /// The shifted dense columns, unless they can be read in place.
    x: Vec<f64>,
    /// Padded copies of parameters, and later of their gradient.
    weights: Vec<f64>,
    /// A row for each output.
    readout: Vec<f64>,
    /// These two have a row for each row of X: the activations, and their slopes unless the sign tells those.
    values: Vec<f64>,
    slopes: Vec<f64>,
    spare: Vec<f64>,
}

/// The dense columns of a block row after row, once `Network::dense_terms` has seen it.
fn dense_rows<'a>(x: &Block<'a>, shift: &[f64], copy: &'a mut Vec<f64>) -> &'a [f64] {
    x.dense.as_rows().filter(|_| shift.is_empty()).unwrap_or_else(|| room(copy, x.rows() * x.dense.columns))
}

/// Visits the shifted entries of the sparse columns as (row, column of X, value).
fn each_sparse(x: &Block, shift: &[f64], mut visit: impl FnMut(usize, usize, f64)) {
    let first = x.dense.columns;
    if let Some(sparse) = &x.sparse {
        sparse.each(shift.get(first..).unwrap_or_default(), |i, j, value| visit(i, first + j, value));
    }
}

impl Network {
    /// Where the output weights begin among the parameters.
    fn first_output(&self) -> usize {
        (self.inputs + usize::from(self.has_biases)) * self.hidden
    }

    /// The terms of (x − shift)·weights + biases over the dense columns.
    fn dense_terms<'a>(&self, x: &Block<'a>, at: At<'a>, [copy, weights]: [&'a mut Vec<f64>; 2]) -> Panels<'a> {
        let (hidden, width, dense) = (self.hidden, Panels::width(self.hidden), x.dense.columns);
        let (mut b, is_padded) = (&at.params[..dense * hidden], width > hidden);
        let (biases, padded) = room(weights, (1 + dense * usize::from(is_padded)) * width).split_at_mut(width);
        if is_padded {
            padded.fill(0.0);
            let rows = padded.chunks_exact_mut(width).zip(b.chunks_exact(hidden));
            rows.for_each(|(row, weights)| row[..hidden].copy_from_slice(weights));
            b = padded;
        }
        let own = &at.params[self.inputs * hidden..self.first_output()];
        biases[..own.len()].copy_from_slice(own);
        biases[own.len()..].fill(0.0);
        if x.dense.as_rows().is_none() || !at.shift.is_empty() {
            x.dense.write_rows(at.shift, room(copy, x.rows() * dense));
        }
        Panels { a: dense_rows(x, at.shift, copy), a_width: dense, b, width, base: biases }
    }

    /// Writes the panel of (x − shift)·weights + biases. Returns whether X is finite, which an activation could hide.
    fn affine(&self, x: &Block, at: At, buffers: [&mut Vec<f64>; 2], out: &mut [f64]) -> bool {
        let terms = self.dense_terms(x, at, buffers);
        terms.write::<false>(out);
        let (hidden, width, mut total) = (self.hidden, terms.width, sum(terms.a));
        each_sparse(x, at.shift, |i, j, value| {
            axpy(value, &at.params[j * hidden..][..hidden], &mut out[i * width..]);
            total += value;
        });
        total.is_finite()
    }

    /// Writes the output weights as a panel.
    fn write_readout(&self, params: &[f64], panel: &mut [f64]) {
        let weights = &params[self.first_output()..][..self.hidden * self.outputs];
        for (k, row) in panel.chunks_exact_mut(Panels::width(self.hidden)).enumerate() {
            row[..self.hidden].iter_mut().enumerate().for_each(|(h, out)| *out = weights[h * self.outputs + k]);
            row[self.hidden..].fill(0.0);
        }
    }

    /// Turns the inputs of the hidden units into activations, and adds their products with the first output's weights.
    #[inline(always)]
    fn activate<S: Simd>(
        &self,
        simd: S,
        activation: impl Fn(V<S>) -> [V<S>; 2],
        (x, stream): (&Block, Stream),
        [values, slopes, readout, z]: [&mut [f64]; 4],
    ) {
        let (width, lanes) = (Panels::width(self.hidden), V::<S>::LANES);
        let readout = &readout[..self.hidden.next_multiple_of(lanes)];
        for (i, (values, slopes)) in values.chunks_exact_mut(width).zip(slopes.chunks_exact_mut(width)).enumerate() {
            x.dense.prefetch_successor(i, stream);
            let mut score = V::splat(simd, 0.0);
            let registers = values.chunks_exact_mut(lanes).zip(slopes.chunks_exact_mut(lanes));
            for ((values, slopes), weights) in registers.zip(readout.chunks_exact(lanes)) {
                let [value, slope] = activation(V::load(simd, values));
                value.store(values);
                slope.store(slopes);
                score = value.mul_add(V::load(simd, weights), score);
            }
            z[i] += score.total();
        }
    }

    /// With one output: replaces the activations by the slopes of the loss in the inputs of the hidden units, and writes
    /// two rows of `sums`: the gradients of the biases and of the output weights.
    #[inline(always)]
    fn backpropagate<S: Simd>(&self, simd: S, of_scores: &[f64], [values, slopes, readout, sums]: [&mut [f64]; 4]) {
        let (width, is_relu) = (readout.len(), self.activation == Activation::Relu);
        for at in (0..width).step_by(V::<S>::LANES) {
            let (weights, mut totals) = (V::load(simd, &readout[at..]), [V::splat(simd, 0.0); 2]);
            for ((values, slopes), of_score) in
                values.chunks_exact_mut(width).zip(slopes.chunks_exact(width)).zip(of_scores)
            {
                let (value, of_value) = (V::load(simd, &values[at..]), weights * *of_score);
                let of_input =
                    if is_relu { value.gt(0.0).select(of_value, 0.0) } else { V::load(simd, &slopes[at..]) * of_value };
                of_input.store(&mut values[at..]);
                totals = [totals[0] + of_input, value.mul_add(*of_score, totals[1])];
            }
            totals[0].store(&mut sums[at..]);
            totals[1].store(&mut sums[width + at..]);
        }
    }

    /// As `backpropagate`, with a row of `sums` for each of several outputs.
    fn backpropagate_many(&self, of_scores: &[f64], [values, slopes, readout, sums, spare]: [&mut [f64]; 5]) {
        let (width, rows) = (Panels::width(self.hidden), of_scores.len() / self.outputs);
        sums.fill(0.0);
        let (of_biases, of_readout) = sums.split_at_mut(width);
        let factors = Panels { a: of_scores, a_width: rows, b: values, width, base: of_biases };
        factors.write::<false>(of_readout);
        Panels { b: readout, ..factors }.write::<true>(spare);
        self.multiply_by_slopes(values, slopes, spare);
        values.copy_from_slice(spare);
        values.chunks_exact(width).for_each(|row| axpy(1.0, row, of_biases));
    }

    /// Multiplies a panel by the slopes of the activations.
    fn multiply_by_slopes(&self, values: &[f64], slopes: &[f64], panel: &mut [f64]) {
        dispatch!(|_| match self.activation {
            Activation::Relu => panel.iter_mut().zip(values).for_each(|(out, value)| *out *= f64::from(*value > 0.0)),
            _ => panel.iter_mut().zip(slopes).for_each(|(out, slope)| *out *= slope),
        })
    }
}

impl Model for Network {
    fn scores(&self, batch: &Batch, at: At, stream: Stream, tape: &mut Tape, z: &mut [f64]) -> Result<()> {
        let (rows, width) = (batch.x.rows(), Panels::width(self.hidden));
        fill_scores(batch, &at.params[self.size() - self.outputs..], &[], stream, &mut tape.tile, z);
        let Layer { x, weights, readout, values, slopes, .. } = &mut tape.layer;
        let (values, readout) = (room(values, rows * width), room(readout, self.outputs * width));
        self.write_readout(at.params, readout);
        if self.activation == Activation::Relu && batch.x.sparse.is_none() {
            self.dense_terms(&batch.x, at, [x, weights]).write_rectified(values, readout, z, (&batch.x.dense, stream));
        } else {
            if !self.affine(&batch.x, at, [x, weights], values) {
                z.fill(f64::NAN);
            }
            let (block, panels) = ((&batch.x, stream), [&mut *values, room(slopes, rows * width), readout, z]);
            dispatch!(|simd| match self.activation {
                Activation::Relu => self.activate(simd, inlined!(|z| relu(z)), block, panels),
                Activation::Tanh => self.activate(simd, inlined!(|z| tanh(z)), block, panels),
                Activation::Erf => self.activate(simd, inlined!(|z| erf(z)), block, panels),
            });
        }
        for (z, weights) in z.chunks_exact_mut(rows).zip(readout.chunks_exact(width)).skip(1) {
            z.iter_mut().zip(values.chunks_exact(width)).for_each(|(z, values)| *z += dot(values, weights));
        }
        Ok(())
    }

    fn pushforward(&self, batch: &Batch, at: At, direction: &[f64], tape: &mut Tape, moves: &mut [f64]) -> Result<()> {
        let (rows, width, hidden) = (batch.x.rows(), Panels::width(self.hidden), self.hidden);
        let Layer { x, weights, readout, values, slopes, spare } = &mut tape.layer;
        let [values, slopes, changes] = [values, slopes, spare].map(|panel| room(panel, rows * width));
        self.affine(&batch.x, At { params: direction, ..at }, [x, weights], changes);
        self.multiply_by_slopes(values, slopes, changes);
        let [readout, of_readout] = [readout, weights].map(|panel| room(panel, self.outputs * width));
        self.write_readout(direction, of_readout);
        for (k, moves) in moves.chunks_exact_mut(rows).enumerate() {
            let intercept = direction[self.size() - self.outputs + k];
            for (i, moved) in moves.iter_mut().enumerate() {
                let product = |a: &[f64], b: &[f64]| dot(&a[i * width..][..hidden], &b[k * width..]);
                *moved = intercept + product(changes, readout) + product(values, of_readout);
            }
        }
        Ok(())
    }

    fn pullback(
        &self,
        batch: &Batch,
        at: At,
        of_scores: &[f64],
        gradient: &mut [f64],
        _: Stream,
        tape: &mut Tape,
    ) -> Result<()> {
        let Self { hidden, outputs, .. } = *self;
        let (rows, width, dense) = (batch.x.rows(), Panels::width(hidden), batch.x.dense.columns);
        let Layer { x, weights, readout, values, slopes, spare } = &mut tape.layer;
        let [values, slopes] = [values, slopes].map(|panel| room(panel, rows * width));
        let readout = room(readout, outputs * width);
        let (sums, padded) = room(weights, (1 + outputs + dense) * width).split_at_mut((1 + outputs) * width);
        if outputs == 1 {
            dispatch!(|simd| self.backpropagate(simd.abreast::<2>(), of_scores, [values, slopes, readout, sums]));
        } else {
            self.backpropagate_many(of_scores, [values, slopes, readout, sums, room(spare, rows * width)]);
        }
        let (first_layer, last_layer) = gradient.split_at_mut(self.first_output());
        let (of_biases, of_readout) = sums.split_at_mut(width);
        axpy(1.0, of_biases, &mut first_layer[self.inputs * hidden..]);
        for (k, row) in of_readout.chunks_exact(width).enumerate() {
            row[..hidden].iter().enumerate().for_each(|(h, slope)| last_layer[h * outputs + k] += slope);
        }
        let factors = Panels { a: dense_rows(&batch.x, at.shift, x), a_width: dense, b: values, width, base: &[] };
        if width == hidden {
            factors.write::<true>(&mut first_layer[..dense * hidden]);
        } else {
            padded.fill(0.0);
            factors.write::<true>(padded);
            padded
                .chunks_exact(width)
                .zip(first_layer.chunks_exact_mut(hidden))
                .for_each(|(row, out)| axpy(1.0, row, out));
        }
        each_sparse(&batch.x, at.shift, |i, j, value| {
            axpy(value, &values[i * width..], &mut first_layer[j * hidden..][..hidden]);
        });
        Ok(())
    }
}

impl Nonlinear for Network {
    fn size(&self) -> usize {
        self.first_output() + (self.hidden + 1) * self.outputs
    }

    fn outputs(&self) -> usize {
        self.outputs
    }

    fn is_identified(&self) -> bool {
        false
    }

    fn shape(&self, inputs: Shape) -> Shape {
        let own_rows = (BLOCK.1 / self.hidden).clamp(8, BLOCK.0);
        Shape {
            entries: inputs.entries + (inputs.entries + 2 * self.outputs) * self.hidden / PANEL_SPEED,
            // Other sources can give only blocks of their own size.
            block_rows: if inputs.picks && !inputs.foreign { own_rows } else { inputs.block_rows },
            picks: inputs.picks,
            foreign: inputs.foreign,
            ..Shape::dense(inputs.rows, self.size() - 1, false)
        }
    }

    /// LeCun's: each weight has a variance of 1 over the number of inputs of its layer, and so has each bias.
    fn start(&self, normal: &mut dyn FnMut() -> f64) -> Vec<f64> {
        let mut params = vec![0.0; self.size()];
        let (first_layer, last_layer) = params[..self.size() - self.outputs].split_at_mut(self.first_output());
        for (layer, inputs) in [(first_layer, self.inputs.max(1)), (last_layer, self.hidden)] {
            layer.fill_with(|| normal() / (inputs as f64).sqrt());
        }
        params
    }

    fn seed(&self) -> u64 {
        self.seed
    }

    fn first_layer(&self) -> Option<Layout> {
        Some(Layout { columns: self.inputs, outputs: self.hidden })
    }

    /// The input of each hidden unit gets a variance of about 1.
    fn adapt(&self, start: &mut [f64], sizes: &Sizes) -> Option<Vec<f64>> {
        let columns = || sizes.squares.iter().zip(sizes.units);
        let total: f64 =
            columns().filter(|(square, _)| **square > 0.0).map(|(square, unit)| square / unit / unit).sum();
        let of_first_layer = GAIN * sizes.score.powi(2) / self.hidden as f64;
        let mut squares = vec![GAIN; self.size()];
        squares[..self.first_output()].fill(of_first_layer);
        for (j, (square, unit)) in columns().enumerate() {
            let own = j * self.hidden..(j + 1) * self.hidden;
            let factor = if *square > 0.0 { (self.inputs as f64 / total).sqrt() / unit } else { 0.0 };
            start[own.clone()].iter_mut().for_each(|weight| *weight *= factor);
            squares[own].fill(of_first_layer * square);
        }
        start[self.first_output()..].iter_mut().for_each(|weight| *weight *= FIRST_SCORES * sizes.score);
        Some(squares)
    }
}
