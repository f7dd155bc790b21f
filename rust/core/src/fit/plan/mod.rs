//! Which solvers run, and in what order. The plan is a function of the problem's `Summary` alone.

mod summary;

use self::summary::Coverage;
pub use self::summary::Summary;
use crate::loss::{Kind, Link};
use crate::solver::Hessians;

/// Each sample of a subsampled start is this many times the last.
pub const SAMPLE_GROWTH: usize = 8;
/// Work that takes a millisecond or two on one thread. No cheaper method is worth trying for it.
const NEGLIGIBLE_WORK: f64 = 4e6;
/// The passes that a method without a matrix needs at best: L-BFGS under a ridge, L-BFGS without one, dual coordinate
/// ascent, and Newton-CG on a problem that is hard for L-BFGS or has kinks.
const RIDGE_PASSES: f64 = 8.0;
const UNPENALISED_PASSES: f64 = 16.0;
/// Some forty sweeps, each of which takes the rows one at a time and so costs three gradients.
const DUAL_PASSES: f64 = 120.0;
const NEWTON_CG_PASSES: f64 = 3000.0;
/// What narrowing a smoothing to its end typically takes on all rows, with a hundred parameters or more.
const KINK_PASSES: f64 = 300.0;
/// With classes L-BFGS needs this many times as many, since its preconditioners leave out how they couple.
const CLASSES_FACTOR: f64 = 4.0;
/// What L-BFGS typically needs for the squared hinge on text, or with fewer than so many rows for each column.
const HARD_LBFGS_PASSES: f64 = 150.0;
const FEW_ROWS_A_COLUMN: usize = 2;
/// Work that takes a few seconds, which a sure answer, or the rank of nearly dependent columns, is worth.
const BEARABLE_WORK: f64 = 1e10;
/// An iteration of Newton-CG on such a problem takes about this many passes.
const PASSES_A_NEWTON_CG_ITERATION: f64 = 150.0;
/// L-BFGS iterations, and then Newton-CG iterations, under a nonsmooth penalty before the next stage takes over.
const LBFGS_ITERATIONS: usize = 400;
const NEWTON_CG_ITERATIONS: usize = 100;
/// On sparse rows Newton's method is tried first with this share of its capacity, if there are at most so many rows for
/// each parameter of that capacity. More rows seldom leave so few columns in use.
const SMALL_SUPPORT: (usize, usize) = (3, 8);
/// A smoothing has settled the other rows once those near their kink are this share of the rows to be held.
const NEAR_SHARE: f64 = 0.5;

/// The starts all run, in order. A stage runs only if those before it have handed over.
pub struct Plan {
    pub starts: Vec<Start>,
    pub stages: Vec<Stage>,
}

/// A way to improve on the first guess.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Start {
    /// A start from bounds that grow to their real size, where the first guess within those is far out.
    BoundsPath,
    /// A start from a rough fit under absolute loss, for a loss that ignores far rows and so has local minima.
    Robust,
    /// A start from fits to growing samples.
    Subsample,
    /// A start for a weak penalty on wide data, from ever weaker multiples of it. From zero, far more columns would
    /// enter than there are rows, and they could leave only one at a time.
    PenaltyPath,
}

/// A solver, with its limits.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Stage {
    /// For a loss with kinks on partitions: Newton's method on the rows near a kink, and the means of the others.
    NearKink,
    /// Newton's method, with at most this many parameters in its working set.
    Newton {
        capacity: usize,
    },
    /// For a loss with kinks on many rows: Newton's method until the share `near` of them lie near their kink, and then
    /// as `NearKink` with the share `held`. It would take hundreds of passes to find the last few among all rows.
    NewtonThenNearKink {
        near: f64,
        held: f64,
    },
    /// For the squared hinge: Newton's method, which begins again from a path of penalties if it is slow. On separable
    /// data under a weak penalty, each row's margin is a wall, and its steps find those one at a time.
    NewtonOrPenaltyPath {
        capacity: usize,
    },
    /// For a loss with kinks: Newton's method from the end of an interior-point method.
    InteriorPoint,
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

impl Start {
    pub fn name(self) -> &'static str {
        match self {
            Self::BoundsPath => "bounds_path",
            Self::Robust => "robust_start",
            Self::Subsample => "subsample",
            Self::PenaltyPath => "penalty_path",
        }
    }
}

impl Stage {
    pub fn name(self) -> &'static str {
        match self {
            Self::NearKink => "near_kink",
            Self::Newton { .. } | Self::NewtonThenNearKink { .. } | Self::NewtonOrPenaltyPath { .. } => "newton",
            Self::InteriorPoint => "interior_point",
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

pub fn plan(problem: &Summary) -> Plan {
    let mut stages =
        if problem.is_penalty_smooth { under_a_smooth_penalty(problem) } else { under_a_nonsmooth_penalty(problem) };
    let is_auto = problem.hessians == Hessians::Subsampled && problem.can_sample;
    let is_tall = matches!(stages[0], Stage::Newton { .. }) && problem.rows >= SAMPLE_GROWTH * problem.least_sample();
    let is_held = problem.held_rows >= problem.least_sample();
    let is_near_kink = is_held && problem.kind == Kind::Kinked && problem.parameters() <= problem.capacity();
    if problem.is_cold && is_near_kink {
        stages.insert(0, Stage::NearKink);
    }
    let has_all_parameters =
        |stage: &Stage| matches!(*stage, Stage::Newton { capacity } if capacity >= problem.parameters());
    if let Some(held) = problem.share_near_kink()
        && let Some(newton) = stages.iter().position(has_all_parameters)
    {
        stages.insert(newton, Stage::NewtonThenNearKink { near: NEAR_SHARE * held, held });
    }
    if let Some(last) = stages.last_mut().filter(|_| is_auto && is_squared_hinge(problem))
        && let Stage::Newton { capacity } = *last
    {
        *last = Stage::NewtonOrPenaltyPath { capacity };
    }
    let starts = [
        (Start::BoundsPath, !problem.allows_zero && matches!(problem.kind, Kind::Smooth { .. })),
        (Start::Robust, problem.kind == Kind::NonConvex && problem.link == Link::Identity),
        (Start::Subsample, (is_auto || is_held) && is_tall && problem.kind != Kind::Quadratic || is_near_kink),
        (Start::PenaltyPath, needs_a_penalty_path(problem)),
    ];
    let starts = starts.into_iter().filter_map(|(start, applies)| (problem.is_cold && applies).then_some(start));
    Plan { starts: starts.collect(), stages }
}

/// Whether an interior-point method should come before Newton's.
pub fn prefers_interior_point(problem: &Summary) -> bool {
    is_worth(problem, problem.interior_price() / problem.pass(), problem.newton_price())
}

fn is_squared_hinge(problem: &Summary) -> bool {
    problem.kind == Kind::PiecewiseQuadratic && problem.link == Link::Margin
}

fn needs_a_penalty_path(problem: &Summary) -> bool {
    let is_auto = problem.hessians == Hessians::Subsampled && problem.can_sample;
    let is_wide = problem.rows <= problem.columns.min(problem.capacity());
    is_auto && problem.is_cold && !problem.is_penalty_smooth && is_wide && !problem.prefers_working_set(false)
}

/// Whether `Auto` should try a method of at least so many passes before it pays this price.
fn is_worth(problem: &Summary, passes: f64, price: f64) -> bool {
    problem.hessians == Hessians::Subsampled && passes * problem.pass() + NEGLIGIBLE_WORK < price
}

/// From the cheapest method to the surest. A method is left out if even its best case costs more than the next.
fn under_a_smooth_penalty(problem: &Summary) -> Vec<Stage> {
    // Newton's method on more columns than rows would also have to analyse their dependences.
    let (row_space, interior) = (problem.row_space_price(), problem.interior_price());
    let needs_no_basis = row_space.is_infinite() || problem.ridge == Coverage::All && interior < row_space;
    let (surest, price) = if needs_no_basis && prefers_interior_point(problem) {
        (Stage::InteriorPoint, interior)
    } else if row_space.is_finite() {
        (Stage::RowSpace, row_space)
    } else {
        (Stage::Newton { capacity: usize::MAX }, problem.newton_price())
    };
    let spares_passes = problem.share_near_kink().is_some() && price < KINK_PASSES * problem.pass();
    let eliminates = problem.hessians == Hessians::Subsampled && problem.suits_elimination && !spares_passes;
    let has_kernel = is_worth(problem, problem.kernel_price() / problem.pass(), price);
    let mut stages = without_a_matrix(problem, if has_kernel { problem.kernel_price() } else { price });
    if eliminates {
        let can_hand_over = price + problem.rank_price() < BEARABLE_WORK;
        let elimination = Stage::Elimination { can_hand_over };
        if can_hand_over && problem.kind != Kind::Kinked {
            return vec![elimination, surest];
        }
        stages.retain(|stage| matches!(stage, Stage::DualCoordinateAscent { .. }));
        stages.push(elimination);
    }
    if has_kernel {
        stages.extend([true, false].map(|is_single_precision| Stage::Kernel { is_single_precision }));
    }
    if price.is_infinite() || price > BEARABLE_WORK && is_worth(problem, NEWTON_CG_PASSES, price) {
        stages.push(Stage::NewtonCg { iterations: (price / problem.pass() / PASSES_A_NEWTON_CG_ITERATION) as usize });
    }
    stages.extend(price.is_finite().then_some(surest));
    stages.extend((surest == Stage::InteriorPoint).then_some(Stage::Newton { capacity: usize::MAX }));
    stages
}

/// The first-order methods that are worth trying under a smooth penalty before a matrix of this price.
fn without_a_matrix(problem: &Summary, price: f64) -> Vec<Stage> {
    let has_ridge = problem.ridge == Coverage::All;
    let dual = |passes_of_the_next: f64| {
        let applies = problem.ridge != Coverage::None && problem.can_sample && is_worth(problem, DUAL_PASSES, price);
        applies.then_some(Stage::DualCoordinateAscent { alternative: price.min(passes_of_the_next * problem.pass()) })
    };
    if problem.kind == Kind::Kinked {
        return Vec::from_iter(dual(NEWTON_CG_PASSES));
    }
    // On sparse rows L-BFGS pays for every column at every step, and words of very unequal frequency slow it down.
    // With few rows a column, it is slow to find those on their margin.
    let is_hard = problem.is_sparse || problem.rows < FEW_ROWS_A_COLUMN * problem.columns;
    let mut stages = Vec::from_iter(dual(HARD_LBFGS_PASSES).filter(|_| is_squared_hinge(problem) && is_hard));
    // Without a ridge, only the kernel matrix gives wide data its rank.
    let needs_kernel = !has_ridge && problem.kernel_price().is_finite();
    let passes = if has_ridge { RIDGE_PASSES } else { UNPENALISED_PASSES };
    if !needs_kernel && is_worth(problem, if problem.outputs > 1 { CLASSES_FACTOR * passes } else { passes }, price) {
        stages.push(Stage::PreconditionedLbfgs { alternative: price });
    }
    stages
}

/// Newton's method on a working set, after whatever is likely to be cheaper, and before what needs no matrix.
fn under_a_nonsmooth_penalty(problem: &Summary) -> Vec<Stage> {
    let (price, capacity, is_kinked) = (problem.newton_price(), problem.capacity(), problem.kind == Kind::Kinked);
    let suits_dual = is_kinked && problem.is_each_penalised && problem.can_sample;
    let (lbfgs, mut stages) = (Stage::Lbfgs { iterations: LBFGS_ITERATIONS }, Vec::new());
    if problem.prefers_working_set(false) {
        stages.push(Stage::WorkingSet);
    } else if is_worth(problem, NEWTON_CG_PASSES, price) && !needs_a_penalty_path(problem) {
        if suits_dual && problem.ridge == Coverage::All {
            stages.push(Stage::DualCoordinateAscent { alternative: NEWTON_CG_PASSES * problem.pass() });
        } else if problem.is_sparse && !is_kinked {
            let small = Stage::Newton { capacity: capacity / SMALL_SUPPORT.0 };
            stages.extend((problem.rows < SMALL_SUPPORT.1 * capacity).then_some(small));
            stages.extend([lbfgs, Stage::NewtonCg { iterations: NEWTON_CG_ITERATIONS }]);
        }
    }
    stages.push(Stage::Newton { capacity });
    if problem.parameters() > capacity {
        if suits_dual {
            stages.push(Stage::DualCoordinateAscent { alternative: f64::INFINITY });
        } else if problem.hessians == Hessians::Subsampled && !is_kinked {
            stages.push(lbfgs);
        }
        stages.push(Stage::NewtonCg { iterations: usize::MAX });
    }
    stages
}

#[cfg(test)]
mod tests;
