//! The pass over the data, its mergeable sums, and the oracle that algorithms call.

mod check;
mod curvature;
pub mod influence;
mod masked;
mod pass;
mod plan;
mod sandwich;
mod scores;
mod sparse_row;
mod sums;
mod tally;
mod trials;
mod wire;

use faer::MatRef;

pub use masked::Masked;
pub use sandwich::OuterProducts;
pub use scores::{fill_scores, matrix, scores};
pub use sums::Sums;
pub use tally::Tally;
pub use wire::OwnedRequest;

use crate::data::{Shape, Source};
use crate::loss::{Loss, Smoothing};
use crate::{Error, Result, Watch};

/// What a pass computes. Sums are weighted, and not divided by the total weight.
#[derive(Clone, Copy)]
pub enum Want<'a> {
    /// The loss alone.
    Value,
    /// The loss and its spread. `counts` says that a weight stands for repeated rows.
    Risk { counts: bool },
    /// The loss, and its gradient in `vector`.
    Gradient,
    /// As `Gradient`, and in `matrix` the lower triangle of the Hessian over `columns`, times `basis` if given.
    /// Columns ascend, and the one past the last stands for the intercept.
    Hessian { columns: &'a [usize], basis: Option<MatRef<'a, f64>> },
    /// The Hessian times this direction, in `vector`.
    Product(&'a [f64]),
    /// How far the scores move along `params`, in `reach` and `adverse`.
    Reach,
    /// The moments of each column, then of y and of the offset.
    Survey,
    /// In `matrix`, the lower triangle of XᵀX over these columns.
    Gram(&'a [usize]),
    /// In `matrix`, the R of X = QR over these columns. It costs several Gram matrices, and squares no condition number.
    Triangle(&'a [usize]),
    /// In `matrix`, the lower triangle of the middle of a sandwich covariance.
    OuterProducts(OuterProducts<'a>),
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub want: Want<'a>,
    /// K coefficients for each column, then K intercepts. With the intercepts alone, X is not read.
    pub params: &'a [f64],
    /// K, the number of scores a row.
    pub outputs: usize,
    /// Subtracted from the stored entries of each column. Empty for none.
    pub shift: &'a [f64],
    pub smoothing: Smoothing,
    /// Reads about one row in this many, spread over the data. The same stride gives the same rows.
    pub stride: usize,
}

impl<'a> Request<'a> {
    pub fn new(want: Want<'a>, params: &'a [f64], outputs: usize) -> Self {
        Self { want, params, outputs, shift: &[], smoothing: Smoothing::default(), stride: 1 }
    }
}

/// Answers requests about a data set, wherever it is.
pub trait Oracle: Sync {
    fn shape(&self) -> Shape;

    fn run(&self, loss: &dyn Loss, request: &Request, watch: &Watch) -> Result<Sums>;

    /// The rows, if they can be read in this process. Without them each pass is a costly round, and none is sampled.
    fn source(&self) -> Option<&dyn Source>;
}

/// The oracle over a source in this process.
#[derive(Clone, Copy)]
pub struct Local<'a>(pub &'a dyn Source);

impl Oracle for Local<'_> {
    fn shape(&self) -> Shape {
        self.0.shape()
    }

    fn run(&self, loss: &dyn Loss, request: &Request, watch: &Watch) -> Result<Sums> {
        match pass::run(self.0, loss, request, watch) {
            // The first bad value of a sample need not be the first of the data.
            Err(Error::Value(bad)) if request.stride > 1 => {
                pass::run(self.0, loss, &Request { want: Want::Value, stride: 1, ..*request }, watch)?;
                Err(Error::Value(bad))
            }
            result => result,
        }
    }

    fn source(&self) -> Option<&dyn Source> {
        Some(self.0)
    }
}
