//! Which solvers run, and in what order. The plan is a function of the problem's `Summary` alone.

use crate::loss::{Kind, Link};
use crate::objective::Objective;
use crate::solver::Hessians;

/// The most parameters in a dense Hessian, whose factorisation then takes a tenth of a second.
pub const CAPACITY: usize = 2048;
/// The most values to copy out of a sparse matrix for the span of its rows.
const SPARSE_COPY: usize = 1 << 22;
/// Each sample of a subsampled start is this many times the last.
pub const SAMPLE_GROWTH: usize = 8;
/// L-BFGS iterations before Newton-CG takes over: with a smooth penalty, and on a sparse problem with another.
const LBFGS_ITERATIONS: (usize, usize) = (150, 400);
/// Newton-CG iterations on such a sparse problem before a working set takes over.
const NEWTON_CG_ITERATIONS: usize = 100;
/// Factorising the span of the rows costs about as much as one pass for every so many rows.
const ROWS_A_PASS: usize = 8;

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
    /// Newton's method, with at most this many parameters in its working set.
    Newton {
        capacity: usize,
    },
    /// Newton's method in the span of the rows.
    RowSpace,
    DualCoordinateAscent,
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
            Self::Newton { .. } => "newton",
            Self::RowSpace => "row_space",
            Self::DualCoordinateAscent => "dual_coordinate_ascent",
            Self::Lbfgs { .. } => "lbfgs",
            Self::NewtonCg { .. } => "newton_cg",
        }
    }
}

/// Which coefficients have a term of the penalty.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Coverage {
    None,
    Some,
    All,
}

#[derive(Clone, Copy, Debug)]
pub struct Summary {
    pub rows: usize,
    /// Those that are not void.
    pub columns: usize,
    pub outputs: usize,
    pub is_sparse: bool,
    pub kind: Kind,
    pub link: Link,
    pub is_penalty_smooth: bool,
    pub ridge: Coverage,
    /// Whether every coefficient has a ridge or an L1 term of its own.
    pub is_each_penalised: bool,
    pub allows_zero: bool,
    /// Whether the rows are in this process, and whether they can also be picked at will.
    pub is_local: bool,
    pub can_sample: bool,
    pub is_small: bool,
    /// Whether the start is only a guess.
    pub is_cold: bool,
    pub hessians: Hessians,
}

impl Summary {
    pub fn of(objective: &Objective, is_cold: bool, hessians: Hessians) -> Self {
        let Objective { layout, penalty, dataset, .. } = *objective;
        let (shape, ridges) = (objective.shape(), &penalty.ridge()[layout.coefficients()]);
        let ridge = match ridges.iter().filter(|ridge| **ridge > 0.0).count() {
            0 => Coverage::None,
            count if count < ridges.len() => Coverage::Some,
            _ => Coverage::All,
        };
        Self {
            rows: shape.rows,
            columns: objective.statistics.is_void[..layout.columns].iter().filter(|is_void| !**is_void).count(),
            outputs: layout.outputs,
            is_sparse: shape.dense_columns < shape.columns,
            kind: objective.kind(),
            link: objective.loss.traits().link,
            is_penalty_smooth: penalty.is_smooth(),
            ridge,
            is_each_penalised: penalty.is_separable() && !penalty.penalised()[layout.coefficients()].contains(&false),
            allows_zero: penalty.allows_zero(),
            is_local: dataset.source().is_some(),
            can_sample: dataset.can_sample() && !shape.foreign,
            is_small: objective.is_small(),
            is_cold,
            hessians,
        }
    }

    fn parameters(&self) -> usize {
        (self.columns + 1) * self.outputs
    }

    /// The fewest rows from which a fit is a useful start. Only the rows near a kink carry information.
    pub fn least_sample(&self) -> usize {
        (self.parameters() * if self.kind == Kind::Kinked { 40 } else { 20 }).max(2000)
    }

    fn suits_row_space(&self) -> bool {
        let fits =
            (self.rows + 1) * self.outputs <= CAPACITY && (!self.is_sparse || self.rows * self.columns <= SPARSE_COPY);
        self.columns > self.rows && fits && self.is_local && self.is_penalty_smooth && self.ridge != Coverage::Some
    }

    fn suits_dual(&self) -> bool {
        self.kind == Kind::Kinked && self.is_each_penalised && self.can_sample
    }
}

/// The stages in order. Starts always run. A solver runs only if those before it have handed over.
pub fn plan(problem: &Summary) -> Vec<Stage> {
    let mut stages = Vec::new();
    if problem.is_cold {
        stages.extend(starts(problem));
    }
    if problem.hessians == Hessians::Subsampled
        && problem.parameters() > CAPACITY
        && !stages.contains(&Stage::PenaltyPath)
    {
        stages.extend(before_a_hessian(problem));
    }
    if problem.suits_row_space() {
        if problem.hessians == Hessians::Subsampled
            && problem.ridge == Coverage::All
            && !problem.is_small
            && problem.kind != Kind::Kinked
        {
            // A ridge often makes a wide problem easy, and then factorising it is the slow way.
            stages.push(Stage::Lbfgs { iterations: problem.rows / ROWS_A_PASS });
        }
        stages.push(Stage::RowSpace);
        return stages;
    }
    if problem.parameters() <= CAPACITY || !problem.is_penalty_smooth {
        stages.push(Stage::Newton { capacity: CAPACITY });
    }
    if problem.parameters() > CAPACITY {
        stages.extend(without_a_hessian(problem));
    }
    stages
}

fn starts(problem: &Summary) -> Vec<Stage> {
    let is_auto = problem.hessians == Hessians::Subsampled && problem.can_sample;
    let is_tall = problem.parameters() <= CAPACITY && problem.rows >= SAMPLE_GROWTH * problem.least_sample();
    let is_wide = problem.rows <= problem.columns.min(CAPACITY);
    [
        (Stage::BoundsPath, !problem.allows_zero && matches!(problem.kind, Kind::Smooth { .. })),
        (Stage::RobustStart, problem.kind == Kind::NonConvex && problem.link == Link::Identity),
        (Stage::Subsample, is_auto && is_tall && problem.kind != Kind::Quadratic),
        (Stage::PenaltyPath, is_auto && is_wide && !problem.is_penalty_smooth),
    ]
    .into_iter()
    .filter_map(|(stage, applies)| applies.then_some(stage))
    .collect()
}

/// Cheaper methods that often finish a problem with very many parameters.
fn before_a_hessian(problem: &Summary) -> Vec<Stage> {
    let mut stages = Vec::new();
    if problem.suits_dual() && problem.ridge == Coverage::All && !(problem.suits_row_space() && problem.is_small) {
        stages.push(Stage::DualCoordinateAscent);
    }
    // On sparse rows a pass costs less than a large factorisation, so only a small support is worth a matrix.
    if problem.is_sparse && !problem.is_penalty_smooth && problem.kind != Kind::Kinked {
        if problem.rows < ROWS_A_PASS * CAPACITY {
            stages.push(Stage::Newton { capacity: CAPACITY / 3 });
        }
        stages.extend([
            Stage::Lbfgs { iterations: LBFGS_ITERATIONS.1 },
            Stage::NewtonCg { iterations: NEWTON_CG_ITERATIONS },
        ]);
    }
    stages
}

/// The last resort, where the parameters in use are too many for a matrix.
fn without_a_hessian(problem: &Summary) -> Vec<Stage> {
    let newton_cg = Stage::NewtonCg { iterations: usize::MAX };
    if problem.suits_dual() && !problem.is_penalty_smooth {
        vec![Stage::DualCoordinateAscent, newton_cg]
    } else if problem.hessians == Hessians::Subsampled && problem.kind != Kind::Kinked {
        vec![Stage::Lbfgs { iterations: LBFGS_ITERATIONS.0 }, newton_cg]
    } else {
        vec![newton_cg]
    }
}
