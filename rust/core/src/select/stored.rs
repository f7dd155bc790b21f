//! How a path keeps its fits.

use crate::fit::Solution;
use crate::model::Layout;

pub struct PathFit {
    pub solution: Solution,
    /// If given, the solution has only these columns, the last of which is the intercept's. The others are zero.
    pub support: Option<Vec<usize>>,
}

impl PathFit {
    pub fn whole(solution: Solution) -> Self {
        Self { solution, support: None }
    }

    /// Keeps only the columns in use of a solution over these ascending `columns`, which end with the intercept's.
    pub fn sparse(solution: Solution, outputs: usize, columns: impl Fn(usize) -> usize) -> Self {
        let layout = Layout { columns: solution.params.len() / outputs - 1, outputs };
        let is_used = |at: &usize| solution.params[layout.parameters_of(*at)].iter().any(|w| *w != 0.0);
        let used: Vec<usize> = (0..layout.columns).filter(is_used).chain([layout.columns]).collect();
        let params = layout.parameters_of_all(&used).into_iter().map(|i| solution.params[i]).collect();
        let shift = used.iter().filter_map(|at| solution.shift.get(*at).copied()).collect();
        Self {
            solution: Solution { params, shift, ..solution },
            support: Some(used.into_iter().map(columns).collect()),
        }
    }
}
