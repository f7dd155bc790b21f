//! Many fits to one data set, and how well their scores rank its rows.

mod auc;
mod cost;
mod path;
mod predictor;
mod ridge;
mod screened;
mod stored;

pub use self::auc::{Area, Ranked};
pub use self::cost::statistics_pay;
pub use self::path::lam_range;
pub use self::ridge::{Fold, LeftOut, Validation, WeightedRows, leave_one_out, over_folds};
pub use self::stored::PathFit;
use crate::fit::{Problem, Settings, at_each_strength};
use crate::{Result, Watch};

/// The fit at each strength, which descend. The problem's penalty has strength 1.
pub fn path(problem: Problem, lams: &[f64], settings: &Settings, watch: &Watch) -> Result<Vec<PathFit>> {
    if problem.dataset.modelled().is_some() {
        return Ok(at_each_strength(problem, lams, settings, watch)?.into_iter().map(PathFit::whole).collect());
    }
    let (dataset, found) = (problem.dataset, ridge::path(problem.clone(), lams, settings, watch)?);
    let left: Vec<f64> = lams.iter().zip(&found).filter(|(_, fit)| fit.is_none()).map(|(lam, _)| *lam).collect();
    let mut others =
        if left.is_empty() { Vec::new() } else { path::path(problem, &left, settings, watch)? }.into_iter();
    let mut fits: Vec<PathFit> =
        found.into_iter().filter_map(|fit| fit.map(PathFit::whole).or_else(|| others.next())).collect();
    if let Some(passes) = dataset.stored_passes() {
        // The solvers counted their queries, of which few read the rows.
        fits.iter_mut().flat_map(|fit| &mut fit.solution.history).for_each(|record| record.passes = passes as f64);
    }
    Ok(fits)
}
