//! A surveyed data set and an algorithm, ready to fit under any number of penalties.

use super::driver::{Driver, Outcome, Verdict};
use super::newton::{Carried, Style};
use super::objective::{Frame, Meter, Objective, Point};
use super::start::robust_start;
use super::{Algorithm, Batches, Problem, Rule, Settings, Solution, Status, Step, Survey};
use super::{auto, descent, gradient, judge, stochastic};
use crate::loss::{Kind, Loss};
use crate::penalty::Penalty;
use crate::risk::Oracle;
use crate::{Error, Result, Watch};

pub struct Session<'a> {
    oracle: &'a dyn Oracle,
    loss: &'a dyn Loss,
    outputs: usize,
    survey: Survey,
    meter: Meter,
    watch: &'a Watch<'a>,
    settings: Settings<'a>,
    budget: usize,
    /// Whether the algorithm follows given steps, in the user's coordinates.
    textbook: bool,
}

impl<'a> Session<'a> {
    /// Also returns the problem's penalty, in the user's units.
    pub fn open(problem: Problem<'a>, settings: &Settings<'a>, watch: &'a Watch<'a>) -> Result<(Self, Penalty)> {
        let algorithm = match problem.loss.traits().kind {
            Kind::Flat => return Err(Error::Input("this loss has no slope to descend".into())),
            Kind::Perceptron => classical_perceptron(settings.algorithm)?,
            _ => settings.algorithm,
        };
        let (step, budget) = match algorithm {
            Algorithm::Gradient { step, .. } => (Some(step), 10_000),
            Algorithm::Stochastic(batches) => (Some(batches.step), stochastic::epochs(&batches, &problem)),
            Algorithm::Lbfgs => (Some(Step::Own), 10_000),
            Algorithm::Auto | Algorithm::Newton | Algorithm::CoordinateDescent => (None, 2000),
        };
        // A Hessian corrects for a rough survey, and own first-order steps cannot.
        let (meter, scales_itself) = (Meter::default(), matches!(step, Some(Step::Own)));
        let survey = Survey::take(&problem, problem.standardize || scales_itself, &meter, watch)?;
        let Problem { oracle, loss, outputs, mut penalty, standardize, .. } = problem;
        if standardize {
            penalty = penalty.standardized(|i| survey.spread(i / outputs));
        }
        let (settings, budget) = (Settings { algorithm, ..*settings }, settings.budget.unwrap_or(budget));
        let textbook = step.is_some() && !scales_itself;
        Ok((Self { oracle, loss, outputs, survey, meter, watch, settings, budget, textbook }, penalty))
    }

    pub fn objective<'s>(&'s self, penalty: &'s Penalty) -> Objective<'s> {
        let objective =
            Objective::new(self.oracle, self.loss, self.outputs, &self.survey, penalty, &self.meter, self.watch);
        objective.framed(if self.textbook { Frame::Raw } else { Frame::Shifted })
    }

    /// `start` is in the frame of `objective`. `carried` passes what one fit has measured on to the next.
    pub fn solve(
        &self,
        penalty: &Penalty,
        start: Option<Vec<f64>>,
        mut carried: Option<&mut Option<Carried>>,
        report: &dyn Fn(f64),
    ) -> Result<(Solution, Point)> {
        let (objective, cold) = (self.objective(penalty), start.is_none());
        let (kind, Settings { algorithm, tol, callback, .. }) = (objective.kind(), self.settings);
        let mut start =
            start.unwrap_or_else(|| if self.textbook { vec![0.0; objective.size()] } else { objective.null_guess() });
        for (i, w) in start.iter_mut().enumerate() {
            // A column that cannot change the scores would keep its start for ever.
            let idle = self.survey.idle[i / self.outputs] && !self.textbook;
            *w = penalty.clamp(i, if idle { 0.0 } else { *w });
        }
        let tol = tol.unwrap_or(if kind == Kind::Kinked { 1e-7 } else { 1e-10 });
        let mut driver = Driver::new(tol, self.budget, callback, report);
        (driver.carries, driver.carried) = (carried.is_some(), carried.as_mut().and_then(|carried| carried.take()));
        if self.textbook {
            self.meter.reset();
        } else if kind == Kind::NonConvex && cold {
            start = robust_start(&objective, start)?;
        }
        let outcome = match algorithm {
            Algorithm::Auto => auto::solve(&objective, start, cold, &mut driver)?,
            Algorithm::Newton => auto::second_order(&objective, start, Style::Exact, &mut driver)?,
            Algorithm::CoordinateDescent => auto::second_order(&objective, start, Style::ByCoordinates, &mut driver)?,
            Algorithm::Lbfgs => judge::supervise(&objective, start, &mut driver, descent::lbfgs)?,
            Algorithm::Gradient { step: Step::Own, .. } => {
                judge::supervise(&objective, start, &mut driver, gradient::accelerated)?
            }
            Algorithm::Gradient { step, momentum } => {
                gradient::textbook(&objective, start, step, momentum, &mut driver)?
            }
            Algorithm::Stochastic(batches) => stochastic::run(&objective, start, &batches, &mut driver)?,
        };
        carried.into_iter().for_each(|carried| *carried = driver.carried.take());
        let Outcome { point, mut verdict, mut gap, mut certified, rank, .. } = outcome;
        if kind != Kind::Opaque {
            gap = gap.min(point.value - self.survey.floor * f64::from(self.survey.exact)).max(0.0);
        }
        // Newton's method may fall short of its own aim, and still have proved the tolerance.
        let aimed_higher =
            verdict == Verdict::Stalled || verdict == Verdict::Stopped && tol > 0.0 && self.settings.budget.is_none();
        if aimed_higher
            && kind != Kind::Perceptron
            && (certified || objective.is_piecewise() || kind == Kind::Quadratic)
        {
            let bound = if certified { gap } else { point.value };
            if bound <= driver.target(&objective, &point, bound)? {
                (verdict, gap, certified) = (Verdict::Met, bound, true);
            }
        }
        // No proof is finer than the rounding of the scores that it rests on.
        gap = gap.max(objective.rounding(&Point { value: 0.0, ..point.clone() }));
        if verdict == Verdict::Met && driver.is_inexcusable(&objective, gap)? {
            verdict = Verdict::Stalled;
        }
        let solution = Solution {
            params: point.params.clone(),
            shift: objective.shift().to_vec(),
            objective: point.value,
            risk: point.risk,
            status: match verdict {
                Verdict::Met if kind == Kind::NonConvex => Status::Stationary,
                Verdict::Met => Status::Converged,
                Verdict::Stopped => Status::Stopped,
                Verdict::Stalled => Status::Stalled,
                Verdict::Unbounded(columns) => Status::NoMinimizer(columns),
            },
            gap,
            certified: certified && !matches!(kind, Kind::NonConvex | Kind::Opaque),
            rounding: objective.noise(&point),
            rank,
            history: driver.finish(&objective, &point),
        };
        self.meter.reset();
        Ok((solution, point))
    }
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
