//! How parameters give scores.

mod activation;
mod layout;
mod linear;
mod network;

use std::any::Any;

pub use activation::Activation;
pub use layout::Layout;
pub use linear::{Linear, fill_scores};
pub use network::Network;

use crate::Result;
use crate::data::{Batch, Shape};
use crate::kernel::{SparseScratch, Stream, Tile};

/// The parameters, which end with an intercept for each output, and what is subtracted from each column of X.
#[derive(Clone, Copy)]
pub struct At<'a> {
    pub params: &'a [f64],
    /// Empty for zero.
    pub shift: &'a [f64],
}

/// What `Model::scores` leaves for the products with the Jacobian of the same block.
#[derive(Default)]
pub struct Tape {
    pub tile: Tile,
    layer: network::Layer,
}

/// A pass makes one dynamic call to each method that it needs for a block, in this order. Values for the rows come in
/// one run for each output. `stream` tells the kernels what to prefetch.
pub trait Model: Send + Sync {
    /// Writes the scores, offsets included. If an entry of X is not finite, some score or slope must show it.
    fn scores(&self, batch: &Batch, at: At, stream: Stream, tape: &mut Tape, z: &mut [f64]) -> Result<()>;

    /// Writes the Jacobian times `direction`: how fast each score moves.
    fn pushforward(&self, batch: &Batch, at: At, direction: &[f64], tape: &mut Tape, moves: &mut [f64]) -> Result<()>;

    /// Adds the transposed Jacobian times `slopes` to the gradient of all parameters but the intercepts.
    fn pullback(
        &self,
        batch: &Batch,
        at: At,
        slopes: &[f64],
        gradient: &mut [f64],
        stream: Stream,
        tape: &mut Tape,
    ) -> Result<()>;
}

/// The sizes of the inputs and of the scores that a fit will meet.
pub struct Sizes<'a> {
    /// The mean square of each shifted column, or zero if the column is void.
    pub squares: &'a [f64],
    /// What makes a difference in each column: its root mean square, or the height of a sparse one.
    pub units: &'a [f64],
    pub score: f64,
}

/// A model whose Jacobian depends on its parameters, so that its risk is not convex.
pub trait Nonlinear: Model + Any {
    /// The number of parameters, the intercepts included.
    fn size(&self) -> usize;

    /// The number of scores a row.
    fn outputs(&self) -> usize;

    /// Whether the parameters are few and each is to be estimated, so that the Jacobian is worth forming.
    fn is_identified(&self) -> bool;

    /// The shape of its Jacobian on these inputs, with the work of a row as `entries`.
    fn shape(&self, inputs: Shape) -> Shape;

    /// Where a fit with given steps begins. `normal` gives standard normal variates under the model's `seed`.
    fn start(&self, normal: &mut dyn FnMut() -> f64) -> Vec<f64>;

    fn seed(&self) -> u64 {
        0
    }

    /// If the parameters begin with those of linear functions of the inputs, their layout.
    fn first_layer(&self) -> Option<Layout> {
        None
    }

    /// Rescales its `start` to suit these sizes, and returns the typical mean square of each column of the Jacobian.
    /// `None` leaves those to be measured.
    fn adapt(&self, _start: &mut [f64], _sizes: &Sizes) -> Option<Vec<f64>> {
        None
    }

    /// Of one score a row: writes the Jacobian column after column, without the intercept's.
    fn jacobian(&self, batch: &Batch, at: At, tape: &mut Tape, out: &mut [f64]) -> Result<()> {
        let (rows, mut scratch, stream) = (batch.x.rows(), SparseScratch::default(), Stream::Before(&[]));
        let (x, mut gradient) = (batch.x.row_wise(&mut scratch), vec![0.0; self.size() - 1]);
        for i in 0..rows {
            let row = &Batch { x: x.part(i, 1), y: &[], weight: &[], offset: &[] };
            self.scores(row, at, stream, tape, &mut [0.0])?;
            self.pullback(row, at, &[1.0], &mut gradient, stream, tape)?;
            out[i..].iter_mut().step_by(rows).zip(&mut gradient).for_each(|(out, slope)| *out = std::mem::take(slope));
        }
        Ok(())
    }
}
