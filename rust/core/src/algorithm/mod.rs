//! Minimisers of risk plus penalty. They see the data only through an `Oracle`.

mod auto;
mod cg;
mod descent;
mod driver;
mod dual;
mod duality;
mod geometry;
mod gradient;
mod judge;
mod newton;
mod objective;
mod path;
mod rounding;
mod search;
mod session;
mod smoothing;
mod start;
mod stochastic;
mod survey;
mod wide;

pub use driver::{Callback, Record};
pub use path::{lam_range, path};
pub use survey::Survey;

use self::objective::Frame;
use self::session::Session;
use crate::loss::Loss;
use crate::penalty::Penalty;
use crate::risk::Oracle;
use crate::{Result, Watch};

/// What to minimise. Parameters are K coefficients for each column, then K intercepts.
pub struct Problem<'a> {
    pub oracle: &'a dyn Oracle,
    pub loss: &'a dyn Loss,
    pub outputs: usize,
    pub intercept: bool,
    pub penalty: Penalty,
    /// Whether the penalty refers to columns of unit variance.
    pub standardize: bool,
}

/// Fills the slice with the steps of the updates from this one on. The first is update 0.
pub type Schedule<'a> = &'a (dyn Fn(usize, &mut [f64]) -> Result<()> + Sync);

#[derive(Clone, Copy)]
pub enum Step<'a> {
    /// The algorithm chooses its own scaling and steps.
    Own,
    /// The textbook recursion, in the user's coordinates.
    Fixed(f64),
    Scheduled(Schedule<'a>),
}

#[derive(Clone, Copy)]
pub enum Rule {
    Sgd { momentum: f64, average: bool },
    Adam { beta1: f64, beta2: f64, epsilon: f64 },
    Svrg,
}

#[derive(Clone, Copy)]
pub struct Batches<'a> {
    pub rule: Rule,
    pub step: Step<'a>,
    pub size: usize,
    /// The seed of the shuffles, or `None` to take the rows in order.
    pub shuffle: Option<u64>,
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

#[derive(Clone, Copy)]
pub struct Settings<'a> {
    pub algorithm: Algorithm<'a>,
    /// `None` is 1e-10, or 1e-7 for a loss with a kink.
    pub tol: Option<f64>,
    /// Iterations, or epochs. `None` is the algorithm's own.
    pub budget: Option<usize>,
    pub start: Option<&'a [f64]>,
    pub callback: Option<Callback<'a>>,
}

impl Settings<'_> {
    pub const AUTO: Self = Self { algorithm: Algorithm::Auto, tol: None, budget: None, start: None, callback: None };
}

#[derive(Clone, PartialEq, Debug)]
pub enum Status {
    Converged,
    Stationary,
    /// The budget ended, or the callback asked to stop.
    Stopped,
    /// Rounding prevents progress, and the gap is still above the tolerance.
    Stalled,
    /// The objective falls for ever along these columns. None means the intercept alone.
    NoMinimizer(Vec<usize>),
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
    /// A risk this small cannot be told from zero.
    pub rounding: f64,
    /// Known when the algorithm has formed a matrix of all columns.
    pub rank: Option<usize>,
    pub history: Vec<Record>,
}

pub fn fit(problem: Problem, settings: &Settings, watch: &Watch) -> Result<Solution> {
    let report = watch.reporter();
    let (session, penalty) = Session::open(problem, settings, watch)?;
    let start = settings.start.map(|start| session.objective(&penalty).adopt(start.to_vec(), Frame::Raw));
    Ok(session.solve(&penalty, start, None, &report)?.0)
}

impl Step<'_> {
    /// Fills `out` with the steps from update `first` on. An algorithm's own step counts as 1.
    fn fill(self, first: usize, out: &mut [f64]) -> Result<()> {
        match self {
            Self::Own => out.fill(1.0),
            Self::Fixed(step) => out.fill(step),
            Self::Scheduled(schedule) => schedule(first, out)?,
        }
        Ok(())
    }
}
