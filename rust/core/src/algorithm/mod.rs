//! Minimisers of risk plus penalty. They see the data only through an `Oracle`.

mod auto;
mod cg;
mod descent;
mod driver;
mod duality;
mod geometry;
mod gradient;
mod judge;
mod newton;
mod objective;
mod search;
mod smoothing;
mod stochastic;
mod survey;
mod wide;

pub use driver::{Callback, Record};
pub use survey::Survey;

use self::driver::{Driver, Outcome, Verdict};
use self::objective::{Frame, Meter, Objective};
use crate::loss::{Kind, Loss};
use crate::penalty::Penalty;
use crate::risk::Oracle;
use crate::{Error, Result, Watch};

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
    let (report, meter, kind) = (watch.reporter(), Meter::default(), problem.loss.traits().kind);
    if kind == Kind::Flat {
        return Err(Error::Input("this loss has no slope to descend".into()));
    }
    let algorithm =
        if kind == Kind::Perceptron { classical_perceptron(settings.algorithm)? } else { settings.algorithm };
    let (textbook, budget) = match algorithm {
        Algorithm::Gradient { step, .. } => (!matches!(step, Step::Own), 10_000),
        Algorithm::Stochastic(batches) => (!matches!(batches.step, Step::Own), stochastic::epochs(&batches, &problem)),
        Algorithm::Lbfgs => (false, 10_000),
        Algorithm::Auto | Algorithm::Newton | Algorithm::CoordinateDescent => (false, 2000),
    };
    let second_order = matches!(algorithm, Algorithm::Auto | Algorithm::Newton | Algorithm::CoordinateDescent);
    let survey = Survey::take(&problem, problem.standardize || !(textbook || second_order), &meter, watch)?;
    let Problem { oracle, loss, outputs, mut penalty, .. } = problem;
    if problem.standardize {
        penalty = penalty.standardized(|i| survey.spread(i / outputs));
    }
    let objective = Objective::new(oracle, loss, outputs, &survey, &penalty, &meter, watch);
    let objective = objective.framed(if textbook { Frame::Raw } else { Frame::Shifted });
    let mut start = match settings.start {
        Some(start) => objective.adopt(start.to_vec(), Frame::Raw),
        None if textbook => vec![0.0; penalty.l1.len()],
        None => objective.null_guess(),
    };
    start.iter_mut().enumerate().for_each(|(i, w)| *w = penalty.clamp(i, *w));
    let tol = settings.tol.unwrap_or(if kind == Kind::Kinked { 1e-7 } else { 1e-10 });
    let mut driver = Driver::new(tol, settings.budget.unwrap_or(budget), settings.callback, &report);
    if textbook {
        meter.reset();
    } else if kind == Kind::NonConvex && settings.start.is_none() {
        start = auto::robust_start(&objective, start)?;
    }
    let outcome = match algorithm {
        Algorithm::Auto => auto::solve(&objective, start, settings.start.is_none(), &mut driver)?,
        Algorithm::Newton => auto::second_order(&objective, start, true, &mut driver)?,
        Algorithm::CoordinateDescent => auto::second_order(&objective, start, false, &mut driver)?,
        Algorithm::Lbfgs => judge::supervise(&objective, start, &mut driver, descent::lbfgs)?,
        Algorithm::Gradient { step: Step::Own, .. } => {
            judge::supervise(&objective, start, &mut driver, gradient::accelerated)?
        }
        Algorithm::Gradient { step, momentum } => gradient::textbook(&objective, start, step, momentum, &mut driver)?,
        Algorithm::Stochastic(batches) => stochastic::run(&objective, start, &batches, &mut driver)?,
    };
    let Outcome { point, verdict, gap, certified, rank, .. } = outcome;
    let status = match verdict {
        Verdict::Met if kind == Kind::NonConvex => Status::Stationary,
        Verdict::Met => Status::Converged,
        Verdict::Stopped => Status::Stopped,
        Verdict::Stalled => Status::Stalled,
        Verdict::Unbounded(columns) => Status::NoMinimizer(columns),
    };
    let certified = certified && !matches!(kind, Kind::NonConvex | Kind::Opaque);
    let rounding = objective.noise(&point);
    let (history, shift) = (driver.finish(&objective, &point), objective.shift().to_vec());
    Ok(Solution {
        params: point.params,
        shift,
        objective: point.value,
        risk: point.risk,
        status,
        gap,
        certified,
        rounding,
        rank,
        history,
    })
}

/// Zero minimises the perceptron loss, so only a recursion with given steps has a use for it.
fn classical_perceptron(algorithm: Algorithm) -> Result<Algorithm> {
    let given = |step| if matches!(step, Step::Own) { Step::Fixed(1.0) } else { step };
    let rule = Rule::Sgd { momentum: 0.0, average: false };
    match algorithm {
        Algorithm::Auto => Ok(Algorithm::Stochastic(Batches { rule, step: Step::Fixed(1.0), size: 1, shuffle: None })),
        Algorithm::Gradient { step, momentum } => Ok(Algorithm::Gradient { step: given(step), momentum }),
        Algorithm::Stochastic(batches) => Ok(Algorithm::Stochastic(Batches { step: given(batches.step), ..batches })),
        _ => Err(Error::Input("the perceptron loss is fitted by its recursion: use Auto, SGD or GD".into())),
    }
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
