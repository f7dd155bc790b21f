//! Which solvers run, and in what order. The plan is a function of the problem's `Summary` alone.

use super::summary::{Coverage, Summary};
use crate::loss::{Kind, Link};
use crate::solver::Hessians;

/// The most parameters in a dense Hessian, whose factorisation then takes a tenth of a second.
pub const CAPACITY: usize = 2048;
/// Each sample of a subsampled start is this many times the last.
pub const SAMPLE_GROWTH: usize = 8;
/// Work that takes a millisecond or two. No cheaper method is worth trying for it.
const NEGLIGIBLE_WORK: f64 = 1e7;
/// The passes that a method without a matrix needs at best: L-BFGS under a ridge, L-BFGS without one, dual coordinate
/// ascent, and Newton-CG on a problem that is hard for L-BFGS or has kinks.
const RIDGE_PASSES: f64 = 8.0;
const UNPENALISED_PASSES: f64 = 16.0;
const DUAL_PASSES: f64 = 40.0;
const NEWTON_CG_PASSES: f64 = 3000.0;
/// What L-BFGS typically needs on text.
const SPARSE_LBFGS_PASSES: f64 = 150.0;
/// Work that takes a few seconds, which the rank of nearly dependent columns is worth.
const RANK_WORK: f64 = 1e10;
/// An iteration of Newton-CG on such a problem takes about this many passes.
const PASSES_A_NEWTON_CG_ITERATION: f64 = 150.0;
/// L-BFGS iterations, and then Newton-CG iterations, on a sparse problem before a working set takes over.
const LBFGS_ITERATIONS: usize = 400;
const NEWTON_CG_ITERATIONS: usize = 100;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Stage {
    /// A start from bounds that grow to their real size, where the first guess within those is far out.
    BoundsPath,
    /// A start from a rough fit under absolute loss, for a loss that ignores far rows and so has local minima.
    RobustStart,
    /// A start from fits to growing samples.
    Subsample,
    /// A start for a weak penalty on wide data, from ever weaker multiples of it. From zero, far more columns would
    /// enter than there are rows, and they could leave only one at a time.
    PenaltyPath,
    /// For a loss with kinks on partitions: Newton's method on the rows near a kink, and the means of the others.
    NearKink,
    /// Newton's method, with at most this many parameters in its working set.
    Newton {
        capacity: usize,
    },
    /// Newton's method in the span of the rows.
    RowSpace,
    /// An active-set method on the columns that a nonsmooth penalty leaves in use.
    WorkingSet,
    /// Newton's method with the kernel matrix of the rows.
    Kernel {
        is_single_precision: bool,
    },
    /// Newton's method with the widest factor eliminated. It may leave a doubtful rank to the next stage.
    Elimination {
        can_hand_over: bool,
    },
    /// This and the next hand over when the work of the `alternative` would pay.
    DualCoordinateAscent {
        alternative: f64,
    },
    PreconditionedLbfgs {
        alternative: f64,
    },
    Lbfgs {
        iterations: usize,
    },
    NewtonCg {
        iterations: usize,
    },
}

impl Stage {
    pub fn name(self) -> &'static str {
        match self {
            Self::BoundsPath => "bounds_path",
            Self::RobustStart => "robust_start",
            Self::Subsample => "subsample",
            Self::PenaltyPath => "penalty_path",
            Self::NearKink => "near_kink",
            Self::Newton { .. } => "newton",
            Self::RowSpace => "row_space",
            Self::WorkingSet => "working_set",
            Self::Kernel { .. } => "kernel_newton",
            Self::Elimination { .. } => "elimination",
            Self::DualCoordinateAscent { .. } => "dual_coordinate_ascent",
            Self::Lbfgs { .. } | Self::PreconditionedLbfgs { .. } => "lbfgs",
            Self::NewtonCg { .. } => "newton_cg",
        }
    }
}

/// The stages in order. Starts always run. A solver runs only if those before it have handed over.
pub fn plan(problem: &Summary) -> Vec<Stage> {
    let solvers =
        if problem.is_penalty_smooth { under_a_smooth_penalty(problem) } else { under_a_nonsmooth_penalty(problem) };
    let starts = if problem.is_cold { starts(problem, solvers[0]) } else { Vec::new() };
    [starts, solvers].concat()
}

fn starts(problem: &Summary, first_solver: Stage) -> Vec<Stage> {
    let is_auto = problem.hessians == Hessians::Subsampled && problem.can_sample;
    let is_tall =
        matches!(first_solver, Stage::Newton { .. }) && problem.rows >= SAMPLE_GROWTH * problem.least_sample();
    let is_held = problem.held_rows >= problem.least_sample();
    let is_near_kink = is_held && problem.kind == Kind::Kinked && problem.parameters() <= CAPACITY;
    [
        (Stage::BoundsPath, !problem.allows_zero && matches!(problem.kind, Kind::Smooth { .. })),
        (Stage::RobustStart, problem.kind == Kind::NonConvex && problem.link == Link::Identity),
        (Stage::Subsample, (is_auto || is_held) && is_tall && problem.kind != Kind::Quadratic || is_near_kink),
        (Stage::PenaltyPath, needs_a_penalty_path(problem)),
        (Stage::NearKink, is_near_kink),
    ]
    .into_iter()
    .filter_map(|(stage, applies)| applies.then_some(stage))
    .collect()
}

fn needs_a_penalty_path(problem: &Summary) -> bool {
    let is_auto = problem.hessians == Hessians::Subsampled && problem.can_sample;
    let is_wide = problem.rows <= problem.columns.min(CAPACITY);
    is_auto && problem.is_cold && !problem.is_penalty_smooth && is_wide && !problem.prefers_working_set(false)
}

/// From the cheapest method to the surest. A method is left out if even its best case costs more than the next.
fn under_a_smooth_penalty(problem: &Summary) -> Vec<Stage> {
    let (newton, row_space, pass) = (problem.newton_price(), problem.row_space_price(), problem.pass());
    // Newton's method on more columns than rows would also have to analyse their dependences.
    let (surest, mut price) = match row_space.is_finite() {
        true => (Stage::RowSpace, row_space),
        false => (Stage::Newton { capacity: CAPACITY }, newton),
    };
    let is_auto = problem.hessians == Hessians::Subsampled;
    let is_worth = |passes: f64, price: f64| is_auto && passes * pass + NEGLIGIBLE_WORK < price;

    let mut dearest_first = Vec::from_iter(price.is_finite().then_some(surest));
    let (eliminates, can_hand_over) = (is_auto && problem.suits_elimination, price < RANK_WORK);
    if eliminates && can_hand_over && problem.kind != Kind::Kinked {
        return vec![Stage::Elimination { can_hand_over }, surest];
    }
    if price.is_infinite() || is_worth(NEWTON_CG_PASSES, price) {
        dearest_first.push(Stage::NewtonCg { iterations: (price / pass / PASSES_A_NEWTON_CG_ITERATION) as usize });
    }
    if is_worth(problem.kernel_price() / pass, price) {
        price = problem.kernel_price();
        dearest_first.extend([false, true].map(|is_single_precision| Stage::Kernel { is_single_precision }));
    }
    let has_ridge = problem.ridge == Coverage::All;
    if eliminates {
        dearest_first.push(Stage::Elimination { can_hand_over });
    }
    if problem.kind == Kind::Kinked {
        if has_ridge && problem.can_sample && is_worth(DUAL_PASSES, price) {
            dearest_first.push(Stage::DualCoordinateAscent { alternative: price.min(NEWTON_CG_PASSES * pass) });
        }
    } else if !eliminates
        && (has_ridge || problem.kernel_price().is_infinite())
        && is_worth(if has_ridge { RIDGE_PASSES } else { UNPENALISED_PASSES }, price)
    {
        dearest_first.push(Stage::PreconditionedLbfgs { alternative: price });
    }
    // On sparse rows L-BFGS pays for every column at every step, and words of very unequal frequency slow it down.
    let is_squared_hinge = problem.kind == Kind::PiecewiseQuadratic && problem.link == Link::Margin;
    if is_squared_hinge && problem.is_sparse && has_ridge && problem.can_sample && is_worth(DUAL_PASSES, price) {
        dearest_first.push(Stage::DualCoordinateAscent { alternative: price.min(SPARSE_LBFGS_PASSES * pass) });
    }
    dearest_first.into_iter().rev().collect()
}

fn under_a_nonsmooth_penalty(problem: &Summary) -> Vec<Stage> {
    let newton = Stage::Newton { capacity: CAPACITY };
    let mut stages = Vec::from_iter(problem.prefers_working_set(false).then_some(Stage::WorkingSet));
    if problem.parameters() <= CAPACITY {
        return [stages, vec![newton]].concat();
    }
    let is_auto = problem.hessians == Hessians::Subsampled;
    let suits_dual = problem.kind == Kind::Kinked && problem.is_each_penalised && problem.can_sample;
    if is_auto && stages.is_empty() && !needs_a_penalty_path(problem) {
        if suits_dual && problem.ridge == Coverage::All {
            stages.push(Stage::DualCoordinateAscent { alternative: NEWTON_CG_PASSES * problem.pass() });
        }
        // On sparse rows a pass costs less than a large factorisation, so only a small support is worth a matrix.
        if problem.is_sparse && problem.kind != Kind::Kinked {
            stages.extend((problem.rows < 8 * CAPACITY).then_some(Stage::Newton { capacity: CAPACITY / 3 }));
            stages.push(Stage::Lbfgs { iterations: LBFGS_ITERATIONS });
            stages.push(Stage::NewtonCg { iterations: NEWTON_CG_ITERATIONS });
        }
    }
    stages.push(newton);
    if suits_dual {
        stages.push(Stage::DualCoordinateAscent { alternative: f64::INFINITY });
    } else if is_auto && problem.kind != Kind::Kinked {
        stages.push(Stage::Lbfgs { iterations: LBFGS_ITERATIONS });
    }
    stages.push(Stage::NewtonCg { iterations: usize::MAX });
    stages
}
