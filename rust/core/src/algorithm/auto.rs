//! Chooses among the second-order methods by loss, penalty and shape.

use super::descent::MatrixFree;
use super::driver::{Driver, Goal, Outcome, Verdict};
use super::duality::centre_classes;
use super::newton::{CAPACITY, Newton, Style};
use super::objective::Objective;
use super::smoothing::{self, Smooth};
use super::start::{warm_up, weaken};
use super::{dual, wide};
use crate::Result;
use crate::loss::Kind;

/// L-BFGS iterations before Newton-CG takes over.
const QUASI_ITERATIONS: usize = 150;

impl Smooth for Newton {
    fn minimize(&mut self, objective: &Objective, start: Vec<f64>, goal: Goal, driver: &mut Driver) -> Result<Outcome> {
        Newton::minimize(self, objective, start, goal, driver)
    }

    fn is_dense(&self) -> bool {
        true
    }

    fn leap(&mut self, model: &Objective, objective: &Objective, params: Vec<f64>) -> Result<Vec<f64>> {
        Newton::leap(self, model, objective, params)
    }
}

/// Runs an algorithm for smooth objectives, through smoothings if the loss needs them.
pub fn minimize(
    algorithm: &mut dyn Smooth,
    objective: &Objective,
    start: Vec<f64>,
    width: &mut f64,
    goal: Goal,
    driver: &mut Driver,
) -> Result<Outcome> {
    match objective.kind() {
        Kind::Kinked => smoothing::minimize(algorithm, objective, start, width, goal, driver),
        Kind::PiecewiseQuadratic if *width == 0.0 => {
            *width = 1.0;
            smoothing::minimize_rounded(algorithm, objective, start, goal, driver)
        }
        _ => algorithm.minimize(objective, start, goal, driver),
    }
}

/// Runs an attempt that may use only so many iterations of the budget.
fn within<T>(driver: &mut Driver, iterations: usize, attempt: impl FnOnce(&mut Driver) -> T) -> T {
    let budget = driver.budget;
    driver.budget = budget.min(driver.iterations + iterations);
    let outcome = attempt(driver);
    driver.budget = budget;
    outcome
}

/// `cold` says that the start is only a guess, which samples may improve.
pub fn solve(objective: &Objective, mut start: Vec<f64>, cold: bool, driver: &mut Driver) -> Result<Outcome> {
    let (shape, mut width) = (objective.shape(), 0.0);
    let dense = objective.size() <= CAPACITY;
    if cold && dense && shape.rows > objective.columns() {
        let warm = warm_up(objective, start.clone(), &mut width, driver)?;
        if warm != start {
            let mut newton = Newton::new(objective, Style::Thrifty);
            newton.fall_back_on(start);
            let outcome = minimize(&mut newton, objective, warm, &mut width, Goal::Proof, driver)?;
            return Ok(tidy(objective, outcome));
        }
    }
    let is_wide = shape.rows <= objective.columns().min(CAPACITY) && objective.can_sample();
    if cold && is_wide && !objective.penalty.is_smooth() {
        let warm = weaken(objective, start.clone(), &mut width, driver)?;
        if warm != start {
            let mut newton = Newton::new(objective, Style::Thrifty);
            match minimize(&mut newton, objective, warm, &mut width, Goal::Proof, driver)? {
                outcome if outcome.gap.is_finite() => return Ok(tidy(objective, outcome)),
                outcome => start = outcome.point.params,
            }
        }
    }
    let ridged = objective.penalty.l2[..objective.columns()].iter().all(|l2| *l2 > 0.0);
    if !dense && ridged && dual::applies(objective) && !(wide::applies(objective) && objective.is_small()) {
        match dual::solve(objective, driver)? {
            outcome if outcome.verdict == Verdict::Met || driver.is_spent() => return Ok(outcome),
            outcome => start = outcome.point.params,
        }
    }
    // On sparse rows a pass costs less than a large factorisation, so a large support goes without matrices.
    if !dense
        && !objective.penalty.is_smooth()
        && shape.dense_columns < shape.columns
        && objective.kind() != Kind::Kinked
    {
        if shape.rows < 8 * CAPACITY {
            let mut newton = Newton::new(objective, Style::Thrifty);
            newton.capacity = CAPACITY / 3;
            match minimize(&mut newton, objective, start, &mut 0.0, Goal::Proof, driver)? {
                outcome if outcome.gap.is_finite() => return Ok(tidy(objective, outcome)),
                outcome => start = outcome.point.params,
            }
        }
        match within(driver, 500, |driver| solve_without_matrices(objective, start, 400, driver))? {
            outcome if outcome.verdict == Verdict::Met || driver.is_spent() => return Ok(outcome),
            outcome => start = outcome.point.params,
        }
    }
    // A ridge often makes a wide problem easy, and then factorising it is the slow way.
    if wide::applies(objective)
        && !objective.is_small()
        && objective.penalty.l2[0] > 0.0
        && objective.kind() != Kind::Kinked
    {
        match within(driver, shape.rows / 8, |driver| solve_without_matrices(objective, start, usize::MAX, driver))? {
            outcome if outcome.verdict == Verdict::Met && outcome.certified || driver.is_spent() => return Ok(outcome),
            outcome => start = outcome.point.params,
        }
    }
    second_order(objective, start, Style::Thrifty, driver)
}

/// Newton's method in the form that the shape allows.
pub fn second_order(objective: &Objective, mut start: Vec<f64>, style: Style, driver: &mut Driver) -> Result<Outcome> {
    if wide::applies(objective) {
        return wide::solve(objective, start, driver, |reduced, start, driver| {
            second_order(reduced, start, style, driver)
        });
    }
    if objective.penalty.is_smooth() {
        centre_classes(&mut start, objective.outputs);
    }
    if objective.movable().len() * objective.outputs <= CAPACITY || !objective.penalty.is_smooth() {
        let outcome = minimize(&mut Newton::new(objective, style), objective, start, &mut 0.0, Goal::Proof, driver)?;
        // An infinite gap says that the working set overflowed.
        if outcome.gap.is_finite() {
            return Ok(tidy(objective, outcome));
        }
        if dual::applies(objective) {
            return dual::solve(objective, driver);
        }
        start = outcome.point.params;
    }
    solve_without_matrices(objective, start, if style == Style::Exact { 0 } else { QUASI_ITERATIONS }, driver)
}

fn solve_without_matrices(
    objective: &Objective,
    start: Vec<f64>,
    quasi: usize,
    driver: &mut Driver,
) -> Result<Outcome> {
    let mut outcome =
        minimize(&mut MatrixFree::new(objective, quasi), objective, start, &mut 0.0, Goal::Proof, driver)?;
    if objective.penalty.untouched().into_iter().all(|untouched| untouched) && outcome.verdict == Verdict::Met {
        wide::least_norm(objective, &mut outcome.point)?;
    }
    Ok(tidy(objective, outcome))
}

/// Makes the class coefficients of each unpenalised column, and the intercepts, sum to zero.
fn tidy(objective: &Objective, mut outcome: Outcome) -> Outcome {
    let outputs = objective.outputs;
    if outputs > 1 {
        let runs = outcome
            .point
            .params
            .chunks_exact_mut(outputs)
            .zip(objective.penalty.untouched().into_iter().step_by(outputs));
        runs.filter(|(_, untouched)| *untouched).for_each(|(run, _)| centre_classes(run, outputs));
    }
    outcome
}
