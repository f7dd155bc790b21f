//! The curvature of a fit's objective, and the covariances that invert it.

mod covariance;
mod curvature;
mod dense;
mod hessian;
mod inverse;
mod levels;
mod middle;
mod penalty;
mod separation;

pub use self::covariance::{Covariance, Estimator, Refusal, covariance};
pub use self::curvature::Curvature;
pub use self::hessian::free_parameters;
pub use self::middle::{Clustering, LevelSums, Spread};
use crate::fit::Problem;
use crate::loss::Loss;
use crate::model::Layout;
use crate::query::{Partial, Query, Request};
use crate::{Error, Result, Watch};

/// A problem with its solution. `params` and `shift` are as in a `Solution`.
pub struct Fitted<'a> {
    pub problem: Problem<'a>,
    pub params: &'a [f64],
    pub shift: &'a [f64],
    /// Whether the fit found the columns to be independent, which spares a pass for their statistics.
    pub has_full_rank: bool,
    /// If the fit found separation, the loss that it minimised.
    pub separated_under: Option<&'a dyn Loss>,
}

impl<'a> Fitted<'a> {
    fn layout(&self) -> Layout {
        Layout { columns: self.params.len() / self.problem.outputs - 1, outputs: self.problem.outputs }
    }

    /// A query at the solution.
    fn query(&self, request: Request<'a>) -> Query<'a> {
        Query { shift: self.shift, ..Query::new(request, self.params, self.problem.outputs) }
    }

    /// One pass.
    fn ask(&self, loss: &dyn Loss, query: &Query, watch: &Watch) -> Result<Partial> {
        let sums = self.problem.dataset.answer(loss, query, watch)?;
        sums.overflow.map_or(Ok(sums), |row| Err(Error::overflow(row)))
    }
}
