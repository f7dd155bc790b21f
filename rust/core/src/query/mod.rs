//! Every question to the data is a `Query`, which any `Dataset` answers with mergeable sums.

mod check;
mod distinct;
mod dual;
mod each;
mod factors;
mod gradient;
mod groups;
pub(crate) mod held;
pub mod influence;
mod lines;
mod masked;
mod matrices;
mod modelled;
mod moments;
mod partial;
mod pass;
mod plan;
mod ray;
mod residuals;
mod rows;
mod running_mean;
mod sampled;
mod sandwich;
mod scores;
mod selection;
mod sparse_row;
mod sufficient;
mod tallies;
mod trials;
mod unmixed;
mod wire;

use std::sync::Arc;

use faer::MatRef;

pub use distinct::Distinct;
pub use dual::{DualCheck, DualSums};
pub use each::{Each, answer_each};
pub use factors::FactorHessian;
pub(crate) use gradient::weigh;
pub use groups::{ByGroup, GradientSums, Grouping};
pub use masked::{FAR_BELOW, Masked};
pub use modelled::{Linearised, Modelled};
pub use moments::Weighting;
pub use partial::Partial;
pub use ray::RaySums;
pub use residuals::Residuals;
pub use rows::{RowTerms, Submatrix, combine_rows};
pub use running_mean::RunningMean;
pub use sampled::{HeldSample, Sampled, hold};
pub use sandwich::{Coordinates, Mass, OuterProducts, Summing};
pub use scores::{classes, probabilities, scores, transposed_matrix};
pub use selection::{Aggregate, NearKink, Selected, Selection, scrambled};
pub(crate) use sparse_row::SparseRow;
pub use sufficient::{SufficientStatistics, Summarised, is_squared};
pub use tallies::{Groupings, Tallies};
pub use wire::OwnedQuery;

use crate::data::{Factors, Shape, Source};
use crate::loss::{Form, Loss};
use crate::model::{At, Linear, Model, Nonlinear};
use crate::{Error, Result, Watch};

/// What a pass computes. Sums are weighted, and not divided by the total weight.
/// Lists of columns ascend, and the one past the last stands for the intercept.
#[derive(Clone, Copy)]
pub enum Request<'a> {
    /// The loss alone.
    Value,
    /// The loss and its spread. `counts` says that a weight stands for repeated rows.
    Risk {
        counts: bool,
    },
    /// The loss, and its gradient in `vector`.
    Gradient,
    /// As `Gradient`, and in `matrix` the lower triangle of the Hessian over `columns`, times `basis` if given.
    Hessian {
        columns: &'a [usize],
        basis: Option<MatRef<'a, f64>>,
    },
    /// As `Hessian`, with an upper triangular R whose RᵀR is the Hessian.
    /// It costs several Hessians, and squares no condition number.
    HessianRoot(&'a [usize]),
    /// As `Gradient`, and in `factor_hessian` the Hessian over all columns. It needs one score a row.
    FactorHessian(Factors),
    /// The Hessian times this direction, in `vector`.
    Product(&'a [f64]),
    /// In `matrix`, the lower triangle of XᵀX over these columns.
    Gram(&'a [usize]),
    /// In `matrix`, the R of X = QR over these columns.
    GramRoot(&'a [usize]),
    /// In `moments`, those of each column, then of y and of the offset.
    Moments,
    /// In `moments`, those of each column and then of a column of ones, with each row weighted by a term of its loss.
    WeightedMoments(Weighting),
    /// In `dual`, the gaps of the rows at the dual point of a Newton step. In `vector`, its change of gradient.
    Dual(DualCheck<'a>),
    /// In `ray`, what the losses do along the direction `params`.
    Ray,
    /// In `matrix`, the lower triangle of the middle of a sandwich covariance.
    OuterProducts(OuterProducts<'a>),
    Residuals(Residuals),
    /// In `each`, the sums of many hypotheses. `answer_each` asks this.
    Each(Each),
    /// In `selected`, some of the rows themselves.
    Select(&'a Selection),
}

#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub request: Request<'a>,
    /// `None` is the linear model. Under any other, Hessians are Gauss-Newton's, and columns are the Jacobian's.
    pub model: Option<&'a dyn Nonlinear>,
    /// Of the linear model: K coefficients for each column, then K intercepts. With those alone, X is not read.
    pub params: &'a [f64],
    /// K, the number of scores a row.
    pub outputs: usize,
    /// Subtracted from the stored entries of each column. Empty for none.
    pub shift: &'a [f64],
    pub form: Form,
    /// Reads about one row in this many, spread over the data. The same stride gives the same rows.
    pub stride: usize,
    /// The clusters of `OuterProducts`. Each partition puts in those of its own rows.
    pub groups: &'a [Grouping<'a>],
}

impl<'a> Query<'a> {
    pub fn new(request: Request<'a>, params: &'a [f64], outputs: usize) -> Self {
        Self { request, model: None, params, outputs, shift: &[], form: Form::default(), stride: 1, groups: &[] }
    }

    /// The model, and where it is taken.
    fn scoring(&self) -> (&'a dyn Model, At<'a>) {
        (self.model.map_or(&Linear, |model| model), At { params: self.params, shift: self.shift })
    }
}

/// The partitions of a data set, each in memory until the next is asked for.
pub type Partitions<'a> = Box<dyn Iterator<Item = Result<Arc<dyn Source>>> + 'a>;

/// Rows with their targets, weights and offsets, wherever they are.
pub trait Dataset: Sync {
    fn shape(&self) -> Shape;

    /// The relative rounding of a column's stored values.
    fn epsilon(&self, column: usize) -> f64;

    fn answer(&self, loss: &dyn Loss, query: &Query, watch: &Watch) -> Result<Partial>;

    /// The rows, if they can be read in this process. Without them each pass is a costly round, and none is sampled.
    fn source(&self) -> Option<&dyn Source>;

    /// If it has no `source`: its partitions for so many scores a row, in a random order from the seed or else in their own.
    fn partitions(&self, _outputs: usize, _seed: Option<u64>) -> Result<Partitions<'_>> {
        Err(Error::Input("mini-batches cannot read this data: use Auto, LBFGS or GD".into()))
    }

    /// If it answers from stored sums, the passes over the rows that it has taken so far.
    fn stored_passes(&self) -> Option<usize> {
        None
    }

    /// Whether a query with a stride reads only its sample.
    fn can_sample(&self) -> bool {
        self.shape().picks && self.source().is_some()
    }

    /// Whether the rows are in partitions, from which a fit may copy some into memory.
    fn lends_rows(&self) -> bool {
        false
    }

    /// Of rows in partitions, a sample in memory that answers the queries with a stride.
    fn held_sample(&self) -> Option<&HeldSample> {
        None
    }

    /// The model that it puts into each query, unless that is the linear one.
    fn modelled(&self) -> Option<&Modelled<'_>> {
        None
    }
}

/// The data set of a source in this process.
#[derive(Clone, Copy)]
pub struct Local<'a>(pub &'a dyn Source);

impl Dataset for Local<'_> {
    fn shape(&self) -> Shape {
        self.0.shape()
    }

    fn epsilon(&self, column: usize) -> f64 {
        self.0.epsilon(column)
    }

    fn answer(&self, loss: &dyn Loss, query: &Query, watch: &Watch) -> Result<Partial> {
        match pass::run(self.0, loss, query, watch) {
            // The first bad value of a sample need not be the first of the data.
            Err(Error::Value(bad)) if query.stride > 1 => {
                pass::run(self.0, loss, &Query { request: Request::Value, stride: 1, ..*query }, watch)?;
                Err(Error::Value(bad))
            }
            result => result,
        }
    }

    fn source(&self) -> Option<&dyn Source> {
        Some(self.0)
    }
}
