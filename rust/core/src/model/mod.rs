//! How parameters give scores.

mod layout;
mod linear;

pub use layout::Layout;
pub use linear::{Linear, fill_scores};

use crate::data::Batch;
use crate::kernel::{Stream, Tile};

/// A pass makes one dynamic call to each method that it needs for a block. Values for the rows come in one run for
/// each output. `stream` tells the kernels what to prefetch, and `tile` keeps what `scores` leaves for `pullback`.
pub trait Model: Sync {
    fn layout(&self) -> Layout;

    /// Writes the scores, offsets included.
    fn scores(&self, batch: &Batch, params: &[f64], stream: Stream, tile: &mut Tile, z: &mut [f64]);

    /// Writes the Jacobian at `params` times `direction`: how fast each score moves.
    fn pushforward(&self, batch: &Batch, params: &[f64], direction: &[f64], tile: &mut Tile, moves: &mut [f64]);

    /// Adds the transposed Jacobian times `slopes` to the gradient of all parameters but the intercepts.
    fn pullback(&self, batch: &Batch, slopes: &[f64], gradient: &mut [f64], stream: Stream, tile: &Tile);
}
