//! Many fits to one data set.

mod cost;
mod path;
mod ridge;

pub use self::cost::statistics_pay;
pub use self::path::lam_range;
pub use self::ridge::{Fold, LeftOut, Validation, WeightedRows, leave_one_out, over_folds};
use crate::fit::{Problem, Settings, Solution};
use crate::{Result, Watch};

/// The fit at each strength, which descend. The problem's penalty has strength 1.
pub fn path(problem: Problem, lams: &[f64], settings: &Settings, watch: &Watch) -> Result<Vec<Solution>> {
    let (dataset, found) = (problem.dataset, ridge::path(problem.clone(), lams, settings, watch)?);
    let left: Vec<f64> = lams.iter().zip(&found).filter(|(_, fit)| fit.is_none()).map(|(lam, _)| *lam).collect();
    let mut others =
        if left.is_empty() { Vec::new() } else { path::path(problem, &left, settings, watch)? }.into_iter();
    let mut fits: Vec<Solution> = found.into_iter().filter_map(|fit| fit.or_else(|| others.next())).collect();
    if let Some(passes) = dataset.stored_passes() {
        // The solvers counted their queries, of which few read the rows.
        fits.iter_mut().flat_map(|fit| &mut fit.history).for_each(|record| record.passes = passes as f64);
    }
    Ok(fits)
}
