//! Chooses the strengths of ridge penalties by restricted maximum likelihood (REML), and measures what they leave.
//!
//! The method is performance iteration (Gu 1992; Wood, Goude and Shaw 2015). Each round takes one pass to expand the
//! risk, chooses the strengths that are most likely under that working model, and takes Newton's step under them.

mod criterion;
mod expansion;

use faer::Col;

use self::criterion::{Criterion, balances, ridge_of};
pub use self::expansion::Posterior;
use self::expansion::{Expansion, MOST_PARAMETERS, dense_size};
use super::scale::in_turn_with_scale;
use super::{Algorithm, Problem, Session, Settings, Solution, in_session, stages};
use crate::loss::{Kind, Loss};
use crate::objective::{Meter, Objective, Origin, moved};
use crate::penalty::Penalty;
use crate::solver::{Goal, Hessians, Monitor, Newton};
use crate::{Error, Result, Watch};

/// The strengths have settled when the step under them would gain less log-likelihood than this. The working model
/// was then within a twentieth of a standard error of the fit.
const LEAST_GAIN: f64 = 1e-3;
const MOST_ROUNDS: usize = 100;
/// A step that raises the objective is halved at most so many times.
const HALVINGS: usize = 30;
/// The first working model is that of a fit to within this share of the null risk, in at most so many iterations.
const START_ACCURACY: f64 = 1e-4;
const START_ITERATIONS: usize = 50;
/// About so many rows give the null model's risk and curvature, which only set the scale of that fit.
const START_ROWS: usize = 1 << 14;

/// How the risk becomes a log-likelihood.
#[derive(Clone, Copy)]
pub enum Dispersion {
    /// The negative log-likelihood is this times the risk.
    Known { precision: f64 },
    /// From so many rows. Half the dispersion is this `share` of the mean value of the information loss.
    Estimated { rows: f64, share: f64 },
}

/// A loss as a likelihood.
#[derive(Clone, Copy)]
pub struct Likelihood<'a> {
    /// A loss with the same slope and the expected curvature, unless the loss itself serves.
    pub information: Option<&'a dyn Loss>,
    pub dispersion: Dispersion,
}

/// How flexible a fit is, and how uncertain.
pub struct Smoothness {
    pub posterior: Posterior,
    /// What takes the covariances of `posterior` to those of the parameters.
    pub scale: f64,
}

impl<'a> Likelihood<'a> {
    fn working<'p>(&self, problem: &Problem<'p>) -> Problem<'p>
    where
        'a: 'p,
    {
        Problem { loss: self.information.unwrap_or(problem.loss), ..problem.clone() }
    }

    fn residual(&self, expansion: &Expansion) -> f64 {
        match self.dispersion {
            Dispersion::Known { .. } => expansion.risk,
            Dispersion::Estimated { share, .. } => share * expansion.risk,
        }
    }

    fn smoothness(&self, expansion: &Expansion, ridge: &[f64], watch: &Watch) -> Result<Smoothness> {
        let posterior = expansion.posterior(ridge, watch)?;
        let scale = match self.dispersion {
            Dispersion::Known { precision } => 1.0 / precision,
            Dispersion::Estimated { rows, .. } => {
                let left = rows - posterior.edf.iter().sum::<f64>();
                if left >= 0.5 { 2.0 * self.residual(expansion) / left } else { f64::NAN }
            }
        };
        Ok(Smoothness { posterior, scale })
    }

    /// Of a solution under a ridge or no penalty, from one pass. `None` if its matrices are too large.
    pub fn measure(
        &self,
        problem: &Problem,
        [params, shift]: [&[f64]; 2],
        watch: &Watch,
    ) -> Result<Option<Smoothness>> {
        if dense_size(problem) > MOST_PARAMETERS {
            return Ok(None);
        }
        let columns = Vec::from_iter(0..problem.dataset.shape().columns + usize::from(problem.intercept));
        let found = Expansion::at(&self.working(problem), [params, shift], [&columns, &[]], watch)
            .and_then(|expansion| self.smoothness(&expansion, problem.penalty.ridge(), watch));
        match found {
            Err(Error::Memory(_)) => Ok(None),
            found => found.map(Some),
        }
    }
}

/// The columns that one strength penalises, each with its weight in Σ weight·θ²/2.
pub type Smooth = Vec<(usize, f64)>;

pub struct Chosen {
    pub strengths: Vec<f64>,
    pub is_settled: bool,
    pub smoothness: Smoothness,
}

struct Search<'a> {
    /// Under the information loss.
    problem: Problem<'a>,
    objective: Objective<'a>,
    likelihood: Likelihood<'a>,
    strengths: usize,
    /// The parameters that have a penalty, in ascending order, and their `Weights`.
    smoothed: Vec<usize>,
    weights: Vec<Vec<(usize, f64)>>,
}

impl<'a> Search<'a> {
    fn new(problem: &Problem<'a>, objective: Objective<'a>, likelihood: Likelihood<'a>, smooths: &[Smooth]) -> Self {
        let mut all = vec![Vec::new(); objective.layout.size()];
        for (strength, smooth) in smooths.iter().enumerate() {
            for (column, weight) in smooth {
                objective.layout.parameters_of(*column).for_each(|i| all[i].push((strength, *weight)));
            }
        }
        let (smoothed, weights) = all.into_iter().enumerate().filter(|(_, own)| !own.is_empty()).unzip();
        let mut search = Self {
            problem: likelihood.working(problem),
            objective,
            likelihood,
            strengths: smooths.len(),
            smoothed,
            weights,
        };
        search.problem.penalty = search.penalty(&vec![0.0; smooths.len()]);
        search
    }

    fn penalty(&self, logs: &[f64]) -> Penalty {
        let mut ridge = vec![0.0; self.objective.layout.size()];
        self.smoothed.iter().zip(ridge_of(&self.weights, logs)).for_each(|(i, own)| ridge[*i] = own);
        Penalty::ridge_only(ridge)
    }

    /// The logs of strengths that leave each spline about half of its freedom, and a rough fit under them.
    fn start(&self) -> Result<(Vec<f64>, Vec<f64>)> {
        let Self { objective, smoothed, .. } = self;
        let stride = if objective.dataset.can_sample() { objective.shape().rows.div_ceil(START_ROWS) } else { 1 };
        let null = objective.sampled(stride).evaluate_lightly(objective.first_guess())?;
        let curvature = |a: usize| null.typical_curvature() * objective.mean_square(smoothed[a]);
        let logs: Vec<f64> =
            balances(&self.weights, self.strengths, curvature).iter().map(|own| own[own.len() / 2]).collect();
        // Least squares is its own working model.
        if objective.kind() == Kind::Quadratic {
            return Ok((logs, null.params));
        }
        let (penalty, goal) = (&self.penalty(&logs), Goal::Rough(START_ACCURACY * null.risk));
        let (newton, monitor) = (&mut Newton::new(Hessians::Subsampled), &mut Monitor::silent(START_ITERATIONS));
        let solved = stages::solve(&Objective { penalty, ..*objective }, None, newton, goal, monitor)?;
        Ok((logs, solved.outcome.point.params))
    }

    /// The working model at these parameters, and their risk.
    fn expand(&self, params: &[f64]) -> Result<(Expansion, f64)> {
        let Objective { layout, statistics, meter, watch, .. } = self.objective;
        let penalised = |j: usize| self.problem.penalty.ridge()[layout.parameters_of(j).start] > 0.0;
        let columns: Vec<usize> = (0..=layout.columns).filter(|j| penalised(*j) || !statistics.is_void[*j]).collect();
        meter.charge(1.0, 0.0)?;
        let expansion =
            Expansion::at(&self.problem, [params, self.objective.shift()], [&columns, &self.smoothed], watch)?;
        let risk = if self.likelihood.information.is_some() { self.objective.value(params)? } else { expansion.risk };
        Ok((expansion, risk))
    }

    /// Also returns parameters near the minimiser under the chosen strengths.
    fn run(&self) -> Result<(Chosen, Vec<f64>)> {
        let ((mut logs, mut params), watch) = (self.start()?, self.objective.watch);
        let (mut expansion, mut risk) = self.expand(&params)?;
        let (mut is_settled, mut relaxation, mut last_move) = (false, 1.0, vec![0.0; logs.len()]);
        'rounds: for round in 0..MOST_ROUNDS {
            let criterion = Criterion {
                profile: expansion.profile(watch)?,
                at: Col::from_fn(self.smoothed.len(), |a| params[self.smoothed[a]]),
                residual: self.likelihood.residual(&expansion),
                dispersion: self.likelihood.dispersion,
                weights: &self.weights,
                watch,
            };
            let best = if round == 0 { criterion.minimise_widely(&logs)? } else { criterion.minimise(&logs)? };
            // The iteration may cycle between two sets of strengths. Each reversal halves how far it follows them.
            let wanted: Vec<f64> = best.logs.iter().zip(&logs).map(|(best, log)| best - log).collect();
            let along = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
            if along(&wanted, &last_move) < -0.5 * along(&last_move, &last_move) {
                relaxation *= 0.5;
            }
            (logs, last_move) = (moved(&logs, relaxation, &wanted), wanted);

            let penalty = self.penalty(&logs);
            let (step, decrease) = expansion.step(&params, penalty.ridge(), watch)?;
            let value = risk + penalty.value(&params);
            let rounding = self.objective.statistics.precision.powi(2) * self.objective.statistics.y.variance();
            is_settled = best.precision * decrease < LEAST_GAIN
                || self.objective.kind() == Kind::Quadratic && decrease < rounding;
            if is_settled {
                params = moved(&params, 1.0, &step);
                break;
            }
            for length in std::iter::successors(Some(1.0), |length| Some(0.5 * length)).take(HALVINGS) {
                let trial = moved(&params, length, &step);
                let (next, next_risk) = self.expand(&trial)?;
                if next_risk + penalty.value(&trial) < value && next.risk.is_finite() {
                    (params, expansion, risk) = (trial, next, next_risk);
                    continue 'rounds;
                }
            }
            // Only rounding is left to gain.
            is_settled = true;
            break;
        }
        let smoothness = self.likelihood.smoothness(&expansion, self.penalty(&logs).ridge(), watch)?;
        Ok((Chosen { strengths: logs.iter().map(|log| log.exp()).collect(), is_settled, smoothness }, params))
    }
}

/// The solution under the strengths that REML chooses, and under the loss's own scale if that is estimated.
/// The problem itself must have no penalty and no bounds.
pub fn fit_with_smoothness(
    problem: Problem,
    smoothing: (&[Smooth], Likelihood),
    settings: &Settings,
    watch: &Watch,
) -> Result<((Solution, Chosen), Option<f64>)> {
    let weight = match smoothing.1.dispersion {
        Dispersion::Known { precision } => precision,
        Dispersion::Estimated { rows, .. } => rows,
    };
    in_turn_with_scale(problem, LEAST_GAIN / weight, watch, |own| choose_and_fit(own, smoothing, settings, watch))
}

fn choose_and_fit(
    problem: Problem,
    (smooths, likelihood): (&[Smooth], Likelihood),
    settings: &Settings,
    watch: &Watch,
) -> Result<(Solution, Chosen)> {
    if dense_size(&problem) > MOST_PARAMETERS {
        return Err(Error::Input(format!(
            "lam='reml' takes at most {MOST_PARAMETERS} coefficients beside those of the largest factor, and these terms \
             have {}: use fewer knots or levels, or choose lam with select",
            dense_size(&problem)
        )));
    }
    let report = watch.reporter();
    in_session(problem.clone(), settings, watch, |session: &Session, none: &Penalty, start| {
        let meter = Meter::default();
        let search = Search::new(&problem, session.objective(none, &meter).about(Origin::Shift), likelihood, smooths);
        let (chosen, near) = search.run()?;
        let logs: Vec<f64> = chosen.strengths.iter().map(|strength| strength.ln()).collect();
        let (passes, seconds) = (meter.passes(), meter.seconds());
        // A named algorithm does its own work.
        let start = if matches!(settings.algorithm, Algorithm::Auto) { Some(near) } else { start };
        let mut solution = session.solve(&search.penalty(&logs), start, &mut session.newton(), Some(&report))?.0;
        solution.begin_after(passes, seconds);
        solution.stages.insert(0, "reml");
        Ok((solution, chosen))
    })
}
