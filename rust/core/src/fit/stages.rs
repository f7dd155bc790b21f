//! Carries out a plan.

use std::rc::Rc;

use super::plan::{Plan, SAMPLE_GROWTH, Stage, Start, Summary, plan, prefers_interior_point};
use super::{least_norm, near_kink};
use crate::Result;
use crate::certify::{self, Bound, Ending, Rank};
use crate::linalg::Precision;
use crate::loss::{Kind, by_name};
use crate::objective::{Objective, Origin, RowSpace, difference};
use crate::query::NearKink;
use crate::solver::{
    DualCoordinateAscent, EliminatingNewton, Goal, Hessians, KernelNewton, Lbfgs, Monitor, Newton, NewtonCg, Outcome,
    PreconditionedLbfgs, Projector, Relaxation, Solver, WorkingSet, first_width, follow, interior_point, minimise,
    narrow,
};

/// One row in this many is enough to tell a start that has gone wrong from the first guess.
const GUESS_STRIDE: usize = 64;
/// A path of penalties begins at this share of the least that zeroes the coefficients, weakens tenfold at each
/// stage, and ends above the second factor.
const FIRST_STRENGTH: f64 = 0.01;
const LAST_STRENGTH: f64 = 3.0;
/// A first guess that moves no score by more than this cannot overflow an exponential.
const SAFE_SCORE: f64 = 30.0;
/// A robust start is fitted to this relative accuracy, within this many iterations.
const ROBUST_ACCURACY: f64 = 1e-4;
const ROBUST_ITERATIONS: usize = 200;
/// L-BFGS leaves the rest of the budget to the solvers after it.
const PRECONDITIONED_ITERATIONS: usize = 1000;
/// After an interior-point method Newton's takes a few steps. If it needs this many, its smoothing began too narrow.
const FINISHING_ITERATIONS: usize = 100;
/// Unless the data is separable, Newton's method needs far fewer than this under the squared hinge.
const USUAL_ITERATIONS: usize = 50;
/// The rank of dependent columns is worth this many times the work of the fit.
const RANK_EFFORT: f64 = 10.0;

pub struct Solved {
    pub outcome: Outcome,
    pub rank: Option<usize>,
    pub projector: Option<Projector>,
    /// The stages that ran.
    pub stages: Vec<&'static str>,
}

impl Solved {
    pub fn of(outcome: Outcome, rank: Option<usize>) -> Self {
        Self { outcome, rank, projector: None, stages: Vec::new() }
    }
}

/// Minimises by the plan for this problem. Without a `start` it begins from the first guess.
pub fn solve(
    objective: &Objective,
    start: Option<Vec<f64>>,
    newton: &mut Newton,
    goal: Goal,
    monitor: &mut Monitor,
) -> Result<Solved> {
    let summary = Summary::of(objective, start.is_none(), newton.policy());
    let (mut params, mut width) = (start.unwrap_or_else(|| objective.first_guess()), 0.0);
    let (mut names, mut bound, Plan { starts, stages }) = (Vec::new(), Bound::default(), plan(&summary));
    for start in starts {
        let better = improve_start(start, objective, &summary, (&params, &mut width), newton)?;
        names.extend((better != params).then_some(start.name()));
        if start == Start::Subsample {
            let guess = objective.sampled(GUESS_STRIDE).value(&params)?;
            if let Goal::Certified(tolerance) = goal {
                tolerance.note_start(guess);
            }
            newton.fallback = Some((params, guess));
        }
        params = better;
    }
    for (index, stage) in stages.iter().copied().enumerate() {
        let mut solved = match stage {
            Stage::NearKink => match near_kink::about_a_sample(objective, &params)? {
                Some(rows) => near_a_kink(objective, (rows, width), goal, monitor)?,
                None => continue,
            },
            _ => run_solver(stage, objective, (params.clone(), &mut width), newton, goal, monitor)?,
        };
        names.push(stage.name());
        names.append(&mut solved.stages);
        bound.absorb(solved.outcome.bound);
        let has_hessian = matches!(stage, Stage::Newton { .. } | Stage::NewtonOrPenaltyPath { .. } | Stage::RowSpace);
        let is_final = match solved.outcome.ending {
            Ending::Reached | Ending::Diverged => true,
            Ending::Stuck => has_hessian,
            Ending::Spent | Ending::Outgrown => false,
        };
        if is_final || monitor.ending().is_some() || index + 1 == stages.len() {
            return Ok(Solved { outcome: Outcome { bound, ..solved.outcome }, stages: names, ..solved });
        }
        // A smoothing that begins near a kink's vertex begins too narrow.
        if !matches!(stage, Stage::DualCoordinateAscent { .. }) || objective.kind() != Kind::Kinked {
            (params, width) = (solved.outcome.point.params, 0.0);
        }
    }
    unreachable!("every plan ends with a solver")
}

/// The multiples of the penalty on a path, where `overwhelming` times it would leave the null model.
fn strengths(overwhelming: f64) -> Vec<Relaxation> {
    let strongest = FIRST_STRENGTH * overwhelming.min(1.0 / f64::EPSILON);
    let strengths = std::iter::successors(Some(strongest), |strength| Some(0.1 * strength));
    strengths.take_while(|strength| *strength > LAST_STRENGTH).map(Relaxation::Strength).collect()
}

fn improve_start(
    start: Start,
    objective: &Objective,
    summary: &Summary,
    (guess, width): (&[f64], &mut f64),
    newton: &mut Newton,
) -> Result<Vec<f64>> {
    let (mut guess, mut relaxations) = (guess.to_vec(), Vec::new());
    match start {
        Start::Subsample => {
            let finest = objective.dataset.held_sample().map_or(SAMPLE_GROWTH, |sample| sample.stride);
            let strides = std::iter::successors(Some(finest), |stride| Some(SAMPLE_GROWTH * stride));
            relaxations.extend(
                strides.take_while(|stride| summary.rows / stride >= summary.least_sample()).map(Relaxation::Sample),
            );
            relaxations.reverse();
        }
        Start::PenaltyPath => {
            let first = objective.evaluate(guess.clone())?;
            if objective.kind() == Kind::Kinked {
                *width = first_width(&first);
            }
            let weights = objective.penalty.kink_weights();
            let ratios = first
                .gradient
                .iter()
                .zip(weights)
                .filter(|(_, weight)| *weight > 0.0)
                .map(|(g, weight)| g.abs() / weight);
            relaxations = strengths(ratios.fold(0.0, f64::max));
        }
        Start::BoundsPath => {
            let reach = objective.largest_move(&guess[objective.layout.coefficients()]);
            let halvings = (reach / SAFE_SCORE).log2().ceil().clamp(0.0, f64::MANTISSA_DIGITS.into()) as i32;
            relaxations.extend((1..=halvings).rev().map(|halving| Relaxation::Bounds(0.5f64.powi(halving))));
            if halvings > 0 {
                let intercepts = objective.without_columns(|null| null.first_guess());
                guess = [vec![0.0; objective.layout.coefficients().len()], intercepts].concat();
            }
        }
        Start::Robust => {
            let absolute = by_name("absolute", &[])?;
            let robust = Objective { loss: &*absolute, ..*objective };
            let goal = Goal::Rough(ROBUST_ACCURACY * robust.value(&guess)?);
            let (newton, monitor) = (&mut Newton::new(Hessians::Subsampled), &mut Monitor::silent(ROBUST_ITERATIONS));
            return Ok(solve(&robust, None, newton, goal, monitor)?.outcome.point.params);
        }
    }
    // What is measured on a sample, or under other bounds, is of no use on the real problem.
    let mut own = Newton::new(Hessians::Subsampled);
    (own.capacity, newton.capacity) = (summary.capacity(), summary.capacity());
    let mut params =
        follow(if start == Start::PenaltyPath { newton } else { &mut own }, objective, &relaxations, (&guess, width))?;
    params.iter_mut().enumerate().for_each(|(i, w)| *w = objective.penalty.clamp(i, *w));
    Ok(params)
}

fn run_solver(
    stage: Stage,
    objective: &Objective,
    (params, width): (Vec<f64>, &mut f64),
    newton: &mut Newton,
    goal: Goal,
    monitor: &mut Monitor,
) -> Result<Solved> {
    let (solver, origin, iterations): (&mut dyn Solver, _, _) = match stage {
        Stage::RowSpace => return in_row_space(objective, &params, newton.policy(), goal, monitor),
        Stage::Kernel { is_single_precision: true } => return with_kernel::<f32>(objective, params, goal, monitor),
        Stage::Kernel { is_single_precision: false } => return with_kernel::<f64>(objective, params, goal, monitor),
        Stage::PreconditionedLbfgs { alternative } => {
            let solver = &mut PreconditionedLbfgs::new(alternative);
            let run = |monitor: &mut Monitor| run_about(Origin::Mean, solver, objective, params, goal, monitor);
            let outcome = monitor.within(PRECONDITIONED_ITERATIONS, run)?;
            let is_independent = solver.has_independent_columns(objective, &outcome.point);
            return without_a_matrix(objective, outcome, is_independent, alternative, goal);
        }
        Stage::Elimination { can_hand_over } => {
            let mut solver = EliminatingNewton::new(can_hand_over);
            let outcome = minimise(&mut solver, objective, (params, width), goal, monitor)?;
            let (rank, null_space) = (solver.rank(), solver.into_null_space());
            if !null_space.is_complete {
                return without_a_matrix(objective, outcome, Some(false), f64::INFINITY, goal);
            }
            let projector = Rc::new(move |params: &mut Vec<f64>| null_space.project(params));
            return Ok(Solved { projector: Some(projector), ..Solved::of(outcome, rank) });
        }
        Stage::InteriorPoint => {
            let first = monitor.start(objective, objective.evaluate(params)?)?;
            let Some((start, mut width)) = interior_point(objective, &first)? else {
                let (bound, estimate) = (Bound::default(), f64::INFINITY);
                return Ok(Solved::of(Outcome { point: first, bound, estimate, ending: Ending::Outgrown }, None));
            };
            let then = Stage::Newton { capacity: usize::MAX };
            let finish =
                |monitor: &mut Monitor| run_solver(then, objective, (start, &mut width), newton, goal, monitor);
            let solved = monitor.within(FINISHING_ITERATIONS, finish)?;
            return Ok(Solved { stages: vec![then.name()], ..solved });
        }
        Stage::NewtonOrPenaltyPath { capacity } => {
            let stage = Stage::Newton { capacity };
            let first = |monitor: &mut Monitor| run_solver(stage, objective, (params, width), newton, goal, monitor);
            let solved = monitor.within(USUAL_ITERATIONS, first)?;
            if solved.outcome.ending != Ending::Spent || monitor.ending().is_some() {
                return Ok(solved);
            }
            let point = solved.outcome.point;
            let penalty = point.value - point.risk;
            let null_value = objective.value(&objective.first_guess())?;
            let path = if penalty > 0.0 { strengths(null_value / penalty) } else { Vec::new() };
            let start = follow(newton, objective, &path, (&point.params, width))?;
            let stages = if path.is_empty() { Vec::new() } else { vec![Start::PenaltyPath.name(), stage.name()] };
            return Ok(Solved { stages, ..run_solver(stage, objective, (start, width), newton, goal, monitor)? });
        }
        Stage::Newton { capacity } => {
            newton.capacity = capacity;
            let outcome = minimise(newton, objective, (params, width), goal, monitor)?;
            return by_newton(newton, objective, outcome, goal);
        }
        Stage::NewtonThenNearKink { near, held } => {
            newton.capacity = usize::MAX;
            let rough = narrow(newton, objective, (params, width), near, goal, monitor)?;
            // With no limit on its capacity, Newton's method is outgrown only by having few rows near a kink.
            if rough.ending != Ending::Outgrown {
                return by_newton(newton, objective, rough, goal);
            }
            let Some(rows) = near_kink::about_a_smoothing(objective, &rough.point, held) else {
                return Ok(Solved::of(rough, None));
            };
            // The held rows may have a lower rank than all.
            let outcome = near_a_kink(objective, (rows, *width), goal, monitor)?.outcome;
            return Ok(Solved { stages: vec![Stage::NearKink.name()], ..by_newton(newton, objective, outcome, goal)? });
        }
        Stage::WorkingSet => (&mut WorkingSet::new(objective), Origin::Shift, usize::MAX),
        Stage::Lbfgs { iterations } => (&mut Lbfgs::default(), Origin::Mean, iterations),
        Stage::NewtonCg { iterations } => (&mut NewtonCg::default(), Origin::Mean, iterations),
        Stage::DualCoordinateAscent { alternative } => {
            let solver = &mut DualCoordinateAscent::new(alternative);
            let mut outcome = run_about(Origin::Shift, solver, objective, params, goal, monitor)?;
            if outcome.point.gradient.is_empty() {
                outcome.point = objective.evaluate(outcome.point.params)?;
            }
            return without_a_matrix(objective, outcome, None, alternative, goal);
        }
        Stage::NearKink => unreachable!("`solve` runs it, since it may decline"),
    };
    let outcome = monitor.within(iterations, |monitor| run_about(origin, solver, objective, params, goal, monitor))?;
    without_a_matrix(objective, outcome, None, f64::INFINITY, goal)
}

/// Finds the rank, or the least norm, for a solver that may not know whether the columns are independent.
/// If they are not, and Newton's method at this price is within reach, it hands over to that for their dependences.
fn without_a_matrix(
    objective: &Objective,
    mut outcome: Outcome,
    is_independent: Option<bool>,
    newton_price: f64,
    goal: Goal,
) -> Result<Solved> {
    let is_final = outcome.ending == Ending::Reached && matches!(goal, Goal::Certified(_));
    if !is_final || outcome.bound.has_no_minimiser() || !objective.penalty.is_smooth() {
        return Ok(Solved::of(outcome, None));
    }
    let is_unpenalised = !objective.penalty.unconstrained().contains(&false);
    if is_independent.map_or_else(|| least_norm::are_free_columns_independent(objective), Ok)? {
        let columns = objective.movable_columns().len() - usize::from(objective.statistics.intercept);
        return Ok(Solved::of(outcome, is_unpenalised.then_some(columns)));
    }
    if newton_price < RANK_EFFORT * objective.meter.work()
        || objective.statistics.are_powers && newton_price.is_finite()
    {
        (outcome.ending, outcome.bound) = (Ending::Outgrown, Bound::default());
    } else if is_unpenalised {
        outcome.point = least_norm::by_conjugate_gradients(objective, outcome.point)?;
    }
    Ok(Solved::of(outcome, None))
}

fn with_kernel<T: Precision>(
    objective: &Objective,
    params: Vec<f64>,
    goal: Goal,
    monitor: &mut Monitor,
) -> Result<Solved> {
    let solver = &mut KernelNewton::<T>::new();
    let outcome = run_about(Origin::Shift, solver, objective, params, goal, monitor)?;
    Ok(Solved::of(outcome, solver.rank(objective)))
}

fn near_a_kink(
    objective: &Objective,
    (rows, width): (NearKink, f64),
    goal: Goal,
    monitor: &mut Monitor,
) -> Result<Solved> {
    let (mut rank, mut projector) = (None, None);
    let mut solve = |reduced: &Objective, start: Vec<f64>, goal: Goal, monitor: &mut Monitor| {
        let newton = &mut Newton::new(Hessians::Subsampled);
        let is_interior = prefers_interior_point(&Summary::of(reduced, false, newton.policy()));
        let mut run = |stage| run_solver(stage, reduced, (start.clone(), &mut { width }), newton, goal, monitor);
        let solved = match is_interior.then(|| run(Stage::InteriorPoint)).transpose()? {
            Some(solved) if solved.outcome.ending == Ending::Reached => solved,
            _ => run(Stage::Newton { capacity: usize::MAX })?,
        };
        (rank, projector) = (solved.rank, solved.projector);
        Ok(solved.outcome)
    };
    let outcome = near_kink::minimise(objective, rows, &mut solve, goal, monitor)?;
    Ok(Solved { outcome, rank, projector, stages: Vec::new() })
}

/// The outcome of Newton's method, with what that has learnt of the columns.
fn by_newton(newton: &mut Newton, objective: &Objective, outcome: Outcome, goal: Goal) -> Result<Solved> {
    let is_certified = outcome.ending != Ending::Outgrown && matches!(goal, Goal::Certified(_));
    let rank = if is_certified { newton.rank(objective, &outcome.point)? } else { None };
    let outputs = objective.layout.outputs;
    let project = |rank: Rank| Rc::new(move |params: &mut Vec<f64>| rank.project(params, outputs)) as Projector;
    Ok(Solved { outcome, rank, projector: newton.take_dependences().map(project), stages: Vec::new() })
}

/// Runs a solver about the origin that suits it, and returns its outcome about the objective's.
pub fn run_about(
    origin: Origin,
    solver: &mut dyn Solver,
    objective: &Objective,
    params: Vec<f64>,
    goal: Goal,
    monitor: &mut Monitor,
) -> Result<Outcome> {
    let own = objective.about(origin);
    let mut outcome = minimise(solver, &own, (own.translate(params, objective.origin), &mut 0.0), goal, monitor)?;
    outcome.point = objective.translate_point(&outcome.point, origin);
    if origin != Origin::Zero {
        let unconstrained = objective.penalty.unconstrained();
        let columns =
            (0..=objective.layout.columns).filter(|j| unconstrained[objective.layout.parameters_of(*j).start]);
        columns.for_each(|j| objective.layout.centre_classes(&mut outcome.point.params, j));
    }
    Ok(outcome)
}

fn in_row_space(
    objective: &Objective,
    params: &[f64],
    hessians: Hessians,
    goal: Goal,
    monitor: &mut Monitor,
) -> Result<Solved> {
    let space = RowSpace::new(objective)?;
    let (reduced, next) = space.with_objective(objective, |reduced| -> Result<_> {
        let (start, newton) = (space.rotation.reduce(params), &mut Newton::new(hessians));
        let solved = monitor.hidden(|monitor| solve(reduced, Some(start), newton, goal, monitor))?;
        let is_doubtful = matches!(goal, Goal::Certified(_))
            && certify::may_separate(objective)
            && !solved.outcome.bound.has_no_minimiser();
        let next = if is_doubtful { newton.extrapolate(reduced, &solved.outcome.point.params)? } else { None };
        Ok((solved, next))
    })?;
    let Solved { outcome, projector, .. } = reduced;
    let rotation = space.rotation;
    let point = objective.evaluate(rotation.expand(&outcome.point.params))?;
    monitor.record(objective, &point)?;
    let mut bound = outcome.bound.with_columns(rotation.columns());
    if let Some(next) = next {
        // The rotation leaves rounding where rows had zeros, which can hide that a direction keeps them in place.
        bound =
            certify::with_separation(objective, &point, &difference(&rotation.expand(&next), &point.params), bound)?;
    }
    let outcome = Outcome { point, bound, ..outcome };
    let project = move |params: &mut Vec<f64>| {
        let mut reduced = rotation.reduce(params);
        projector.iter().for_each(|project| project(&mut reduced));
        *params = rotation.expand(&reduced);
    };
    Ok(Solved { outcome, projector: Some(Rc::new(project)), ..reduced })
}
