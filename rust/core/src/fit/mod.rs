//! From a problem to its solution.

mod dependence;
mod least_norm;
mod near_kink;
mod nonlinear;
mod plan;
mod scale;
mod session;
pub mod smoothness;
mod stages;
mod sweep;
mod trace;

pub use self::dependence::has_dependent_columns;
pub(crate) use self::nonlinear::at_each_strength;
pub(crate) use self::plan::Summary;
pub use self::scale::fit_with_scale;
pub use self::session::Session;
pub use self::sweep::fit_together;
pub use self::trace::{Tracing, trace};
pub use crate::certify::Status;
use crate::loss::{Kind, Loss};
use crate::objective::Origin;
pub use crate::objective::textbook_start;
use crate::penalty::Penalty;
use crate::query::{Dataset, Modelled, Sampled};
pub use crate::solver::stochastic::{Batches, Memory, Oracle, Rule, Sampling};
pub use crate::solver::{Callback, Record, Schedule, Step};
use crate::{Error, Result, Watch};

/// What to minimise. Parameters are K coefficients for each column, then K intercepts.
/// Under any other model, `dataset` is `Modelled` and `outputs` is 1, as in its `Layout`.
#[derive(Clone)]
pub struct Problem<'a> {
    pub dataset: &'a dyn Dataset,
    pub loss: &'a dyn Loss,
    pub outputs: usize,
    pub intercept: bool,
    pub penalty: Penalty,
    /// Whether the penalty refers to columns of unit variance.
    pub standardize: bool,
}

#[derive(Clone, Copy)]
pub enum Algorithm<'a> {
    Auto,
    Newton,
    CoordinateDescent,
    Lbfgs,
    Gradient { step: Step<'a>, momentum: f64 },
    Stochastic(Batches<'a>),
}

impl<'a> Algorithm<'a> {
    /// As mini-batches, if it is those or gradient descent with given steps on so many rows.
    fn as_batches(self, rows: usize) -> Option<Batches<'a>> {
        match self {
            Self::Stochastic(batches) => Some(batches),
            Self::Gradient { step, momentum } if step.is_given() => {
                Some(Batches::new(Rule::Sgd { momentum, average: 0.0 }, step, rows))
            }
            _ => None,
        }
    }

    /// Whether it follows given steps, in the user's coordinates.
    fn is_textbook(self) -> bool {
        match self {
            Self::Gradient { step, .. } | Self::Stochastic(Batches { step, .. }) => step.is_given(),
            _ => false,
        }
    }

    /// Whether it can find the exact zeros of a penalty.
    pub fn is_exact(self) -> bool {
        matches!(self, Self::Auto | Self::Newton | Self::CoordinateDescent)
    }

    fn default_budget(self, kind: Kind, rows: usize) -> usize {
        match self {
            Self::Auto | Self::Newton | Self::CoordinateDescent => 2000,
            Self::Lbfgs | Self::Gradient { .. } => 10_000,
            Self::Stochastic(batches) => batches.default_epochs(kind, rows),
        }
    }

    /// The algorithm as it runs under this kind of loss.
    fn under(self, kind: Kind) -> Result<Self> {
        // Zero minimises the perceptron loss, so only a recursion with given steps has a use for it.
        let given = |step: Step<'_>| if step.is_given() { None } else { Some(Step::Fixed(1.0)) };
        match (kind, self) {
            (Kind::Flat, _) => Err(Error::Input("this loss has no slope to descend".into())),
            (Kind::Perceptron, Self::Auto) => Ok(Self::Stochastic(Batches::new(Rule::PLAIN, Step::Fixed(1.0), 1))),
            (Kind::Perceptron, Self::Gradient { step, momentum }) => {
                Ok(Self::Gradient { step: given(step).unwrap_or(step), momentum })
            }
            (Kind::Perceptron, Self::Stochastic(batches)) => {
                Ok(Self::Stochastic(Batches { step: given(batches.step).unwrap_or(batches.step), ..batches }))
            }
            (Kind::Perceptron, _) => {
                Err(Error::Input("the perceptron loss is fitted by its recursion: use Auto, SGD or GD".into()))
            }
            _ => Ok(self),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Settings<'a> {
    pub algorithm: Algorithm<'a>,
    /// `None` is the default for the loss.
    pub tol: Option<f64>,
    /// Iterations, or epochs. `None` is the algorithm's own.
    pub budget: Option<usize>,
    /// In the user's coordinates.
    pub start: Option<&'a [f64]>,
    pub callback: Option<Callback<'a>>,
}

impl Settings<'_> {
    pub const AUTO: Self = Self { algorithm: Algorithm::Auto, tol: None, budget: None, start: None, callback: None };

    /// Whether the gradient at a point before the last of the budget may be needed, to judge it or to end there.
    fn reads_gradients(&self) -> bool {
        self.tol != Some(0.0) || self.callback.is_some()
    }
}

#[derive(Clone)]
pub struct Solution {
    /// The intercepts are the scores at `shift`, which keeps predictions exact on columns with large offsets.
    pub params: Vec<f64>,
    /// Empty for zero.
    pub shift: Vec<f64>,
    pub objective: f64,
    pub risk: f64,
    pub status: Status,
    pub gap: f64,
    pub certified: bool,
    /// Known when a solver has formed a matrix of all columns.
    pub rank: Option<usize>,
    pub history: Vec<Record>,
    /// The stages that ran, in order.
    pub stages: Vec<&'static str>,
}

impl Solution {
    /// Counts what was spent before its history began.
    fn begin_after(&mut self, passes: f64, seconds: f64) {
        for record in &mut self.history {
            (record.passes, record.seconds) = (record.passes + passes, record.seconds + seconds);
        }
    }
}

pub fn fit(problem: Problem, settings: &Settings, watch: &Watch) -> Result<Solution> {
    let report = watch.reporter();
    in_session(problem, settings, watch, |session, penalty, start| {
        Ok(session.solve(penalty, start, &mut session.newton(), Some(&report))?.0)
    })
}

/// Lends a session for one fit, with the problem's penalty and the start of the settings as it takes them.
fn in_session<T>(
    problem: Problem,
    settings: &Settings,
    watch: &Watch,
    job: impl FnOnce(&Session, &Penalty, Option<Vec<f64>>) -> Result<T>,
) -> Result<T> {
    // Least squares ends in one step from anywhere, and so has no use for a sample.
    let (modelled, kind) = (problem.dataset.modelled(), problem.loss.traits().kind);
    let wants_sample = matches!((settings.algorithm, settings.start), (Algorithm::Auto, None))
        && modelled.map_or(!matches!(kind, Kind::Quadratic | Kind::Perceptron), |own| !own.model.is_identified());
    let rows = modelled.map_or(problem.dataset, |modelled| modelled.rows);
    let sampled = Sampled::new(rows);
    let rows = if wants_sample && rows.lends_rows() { &sampled } else { rows };
    let modelled = modelled.map(|modelled| Modelled { rows, ..*modelled });
    let dataset = modelled.as_ref().map_or(rows, |modelled| modelled);
    let (session, penalty) = Session::open(Problem { dataset, ..problem }, settings, watch)?;
    let start = settings
        .start
        .map(|start| session.lend(&penalty, |objective| objective.translate(start.to_vec(), Origin::Zero)));
    job(&session, &penalty, start)
}
