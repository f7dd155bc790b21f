//! The curvature of a fit's objective, and the covariances that invert it.

mod covariance;
mod curvature;
mod dense;
mod penalty;

pub use self::covariance::{Covariance, Estimator, Refusal, Terms, covariance};
pub use self::curvature::{Curvature, free_parameters};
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
}

impl Fitted<'_> {
    fn layout(&self) -> Layout {
        Layout { columns: self.params.len() / self.problem.outputs - 1, outputs: self.problem.outputs }
    }

    /// One pass at the solution.
    fn ask(&self, loss: &dyn Loss, request: Request, watch: &Watch) -> Result<Partial> {
        let query = Query { shift: self.shift, ..Query::new(request, self.params, self.problem.outputs) };
        let sums = self.problem.dataset.answer(loss, &query, watch)?;
        sums.overflow.map_or(Ok(sums), |row| Err(Error::overflow(row)))
    }
}
