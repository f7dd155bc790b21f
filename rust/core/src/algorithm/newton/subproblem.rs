//! Minimises a quadratic plus the sharp penalty. Coordinate descent finds which parameters are free, and Newton steps
//! on those finish the job, however correlated they are.

use faer::linalg::solvers::Solve;
use faer::{Col, Mat, Side};

use crate::algorithm::objective::moved;
use crate::penalty::Penalty;
use crate::simd::{axpy, dot};
use crate::{Result, Watch};

pub struct Subproblem<'a> {
    matrix: &'a Mat<f64>,
    penalty: &'a Penalty,
    pub params: Vec<f64>,
    pub gradient: Vec<f64>,
    /// Inverse curvatures. Within a group they are small enough for all members to move at once.
    steps: Vec<f64>,
    ungrouped: Vec<usize>,
    /// Whether the free parameters were too nearly dependent for the result to be trusted to many digits.
    pub doubtful: bool,
}

impl<'a> Subproblem<'a> {
    /// The quadratic has this gradient at `params`, and a positive diagonal.
    pub fn new(matrix: &'a Mat<f64>, penalty: &'a Penalty, params: Vec<f64>, gradient: Vec<f64>) -> Self {
        let mut steps: Vec<f64> = (0..params.len()).map(|i| 1.0 / matrix[(i, i)]).collect();
        let mut grouped = vec![false; params.len()];
        for members in penalty.groups.iter().map(|group| &group.members) {
            for i in members {
                let correlation = |j: &usize| matrix[(*j, *i)].abs() / (matrix[(*i, *i)] * matrix[(*j, *j)]).sqrt();
                steps[*i] /= members.iter().map(correlation).sum::<f64>();
                grouped[*i] = true;
            }
        }
        let ungrouped = (0..params.len()).filter(|i| !grouped[*i]).collect();
        Self { matrix, penalty, params, gradient, steps, ungrouped, doubtful: false }
    }

    /// Sets a parameter, and returns a lower bound on the decrease.
    fn set(&mut self, i: usize, value: f64) -> f64 {
        let change = value - std::mem::replace(&mut self.params[i], value);
        if change != 0.0 {
            axpy(change, self.matrix.col_as_slice(i), &mut self.gradient);
        }
        0.5 * change * change / self.steps[i]
    }

    fn sweep(&mut self) -> f64 {
        let (penalty, mut decrease) = (self.penalty, 0.0);
        for at in 0..self.ungrouped.len() {
            let i = self.ungrouped[at];
            decrease +=
                self.set(i, penalty.prox_one(i, self.params[i] - self.steps[i] * self.gradient[i], self.steps[i]));
        }
        let mut trial = if penalty.groups.is_empty() { Vec::new() } else { self.params.clone() };
        for group in &penalty.groups {
            group.members.iter().for_each(|i| trial[*i] -= self.steps[*i] * self.gradient[*i]);
            group.prox(penalty, &mut trial, &|i| self.steps[i]);
            decrease += group.members.iter().map(|i| self.set(*i, trial[*i])).sum::<f64>();
        }
        decrease
    }

    /// Moves to `to` if that is lower, and returns the decrease.
    fn try_move(&mut self, to: Vec<f64>) -> Option<f64> {
        let (step, mut change) = (moved(&to, -1.0, &self.params), vec![0.0; to.len()]);
        for (i, length) in step.iter().enumerate().filter(|(_, length)| **length != 0.0) {
            axpy(*length, self.matrix.col_as_slice(i), &mut change);
        }
        let rise = dot(&step, &moved(&self.gradient, 0.5, &change)) + self.penalty.sharp_change(&self.params, &to);
        (rise < 0.0).then(|| {
            axpy(1.0, &change, &mut self.gradient);
            self.params = to;
            -rise
        })
    }

    /// The Newton direction of the free parameters.
    fn direction(&mut self, cornered: &[bool]) -> Option<Vec<f64>> {
        let free: Vec<usize> = (0..cornered.len()).filter(|i| !cornered[*i]).collect();
        let mut matrix = Mat::from_fn(free.len(), free.len(), |a, b| self.matrix[(free[a], free[b])]);
        let (mut unit, mut column) = (vec![0.0; cornered.len()], vec![0.0; cornered.len()]);
        for group in &self.penalty.groups {
            let places: Vec<usize> = group.members.iter().filter_map(|i| free.binary_search(i).ok()).collect();
            for b in &places {
                unit[free[*b]] = 1.0;
                group.add_product(&self.params, &unit, &mut column);
                places.iter().for_each(|a| matrix[(*a, *b)] += std::mem::take(&mut column[free[*a]]));
                unit[free[*b]] = 0.0;
            }
        }
        self.doubtful = true;
        let cholesky = matrix.llt(Side::Lower).ok()?;
        // No pivot need be small when an eigenvalue is, but an arbitrary right-hand side then grows by its inverse.
        let probe = cholesky.solve(Col::from_fn(free.len(), |a| ((a * a + 1) as f64).sin() * matrix[(a, a)].sqrt()));
        let is_lost = |a: usize| probe[a].abs() * matrix[(a, a)].sqrt() > 1e10;
        self.doubtful = (0..free.len()).any(|a| is_lost(a) || cholesky.L()[(a, a)].powi(2) < 1e-9 * matrix[(a, a)]);
        let slopes = self.penalty.steepest(&self.params, &self.gradient);
        let solved = cholesky.solve(Col::from_fn(free.len(), |a| -slopes[free[a]]));
        free.iter().zip(solved.iter()).for_each(|(i, step)| unit[*i] = *step);
        Some(unit)
    }

    /// The Newton direction of the free parameters, and of those that these steepest slopes would free.
    pub fn direction_along(&mut self, slopes: &[f64]) -> Option<Vec<f64>> {
        let mut resting = self.penalty.cornered(&self.params);
        resting.iter_mut().zip(slopes).for_each(|(resting, slope)| *resting &= *slope == 0.0);
        self.direction(&resting)
    }

    /// The best length along a Newton direction, up to `longest`. Only groups make it differ from 1.
    fn best_length(&self, direction: &[f64], longest: f64) -> f64 {
        let curvature: f64 =
            direction.iter().enumerate().map(|(i, d)| d * dot(self.matrix.col_as_slice(i), direction)).sum();
        let slope = dot(&self.gradient, direction);
        let falls = |t: f64| {
            slope + t * curvature + self.penalty.arriving_slope(&moved(&self.params, t, direction), direction) < 0.0
        };
        if self.penalty.groups.is_empty() || falls(longest) {
            return longest;
        }
        let mut high = longest;
        while !falls(0.5 * high) && high > 1e-30 {
            high *= 0.5;
        }
        (2..30).fold(0.5 * high, |low, k| Some(low + high * 0.5f64.powi(k)).filter(|t| falls(*t)).unwrap_or(low))
    }

    /// One Newton step on the free parameters. Returns the decrease, and whether a corner cut the step short.
    fn newton(&mut self) -> (f64, bool) {
        let (penalty, cornered) = (self.penalty, self.penalty.cornered(&self.params));
        let Some(direction) = self.direction(&cornered) else { return (0.0, false) };
        let room = penalty.room(&self.params, &direction) * (1.0 + 1e-12);
        let safe = self.best_length(&direction, room.min(1.0));
        // Longer steps that stop at every corner on their way can settle many parameters at once.
        let bold = [1.0, 0.5, 0.25, 0.1].into_iter().take(if penalty.groups.is_empty() { 4 } else { 1 });
        for (length, drops_groups) in bold.filter(|t| *t > safe).map(|t| (t, true)).chain([(safe, false)]) {
            let mut to = moved(&self.params, length, &direction);
            penalty.confine(&self.params, &mut to, drops_groups);
            if let Some(decrease) = self.try_move(to) {
                return (decrease, penalty.cornered(&self.params) != cornered);
            }
        }
        (0.0, false)
    }

    /// Returns whether it reached the minimum, up to a decrease of `negligible`, within this many factorisations.
    pub fn solve(&mut self, negligible: f64, mut factorisations: usize, watch: &Watch) -> Result<bool> {
        let (mut total, mut quiet_rounds) = (0.0, 0);
        for round in 0..100 {
            let before = (total, self.penalty.cornered(&self.params));
            let sweeps = if round > 0 && !self.penalty.groups.is_empty() { 2 } else { 20 + self.params.len() / 10 };
            for _ in 0..sweeps {
                let decrease = self.sweep();
                total += decrease;
                if decrease <= 1e-6 * total + negligible {
                    break;
                }
            }
            for attempt in 0..self.params.len().max(10) {
                watch.check()?;
                let Some(left) = factorisations.checked_sub(1) else { return Ok(false) };
                factorisations = left;
                let (decrease, cut_short) = self.newton();
                total += decrease;
                let curved = !self.penalty.groups.is_empty() && attempt < 10 && decrease > 1e-6 * total + negligible;
                if !cut_short && !curved {
                    break;
                }
            }
            let quiet = total - before.0 <= 1e-6 * total + negligible;
            quiet_rounds = if quiet { quiet_rounds + 1 } else { 0 };
            if quiet && (quiet_rounds > 2 || before.1 == self.penalty.cornered(&self.params)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
