//! Minimises a quadratic plus the nonsmooth penalty. Coordinate descent finds which parameters are free, and Newton
//! steps on those finish the job, however correlated they are: an active-set method.

use faer::linalg::solvers::Solve;
use faer::{Col, Mat, Side};

use super::{Curvature, GRAM_FLOOR};
use crate::kernel::add_to_triangle;
use crate::objective::{MATRIX_SPEED, Objective, Point, moved};
use crate::penalty::Penalty;
use crate::simd::{axpy, dot};
use crate::{Error, Result};

/// A sweep or a step that gains less than this share of the gain so far has converged.
const QUIET: f64 = 1e-6;
const MOST_ROUNDS: usize = 100;
/// Factorisations may take as much work as this many passes, which could replace them, and always this much.
const FACTORISING_PASSES: f64 = 50.0;
const FACTORISING_WORK: f64 = 1e8;
/// A group's norm is curved, so Newton's method needs several steps on it even if no parameter meets a kink.
const MOST_CURVED_STEPS: usize = 10;
/// Lengths to try beyond the first kink. Stopping each parameter at its own kink can settle many at once.
const PROJECTED_LENGTHS: [f64; 4] = [1.0, 0.5, 0.25, 0.1];
/// A step to a kink goes this much further, so that rounding cannot leave the parameter short of it.
const OVERSHOOT: f64 = 1e-12;

pub struct Subproblem<'a> {
    objective: &'a Objective<'a>,
    hessian: &'a Curvature,
    /// The ridge and the damping, which add to the Hessian's diagonal.
    added: Vec<f64>,
    penalty: Penalty,
    from: Vec<f64>,
    gradient: Vec<f64>,
    params: Vec<f64>,
    /// `params` less `from`, without the rounding of either.
    step: Vec<f64>,
    image: Vec<f64>,
    /// Inverse curvatures. Within a group they are small enough for all members to move at once.
    inverses: Vec<f64>,
    ungrouped: Vec<usize>,
}

impl<'a> Subproblem<'a> {
    /// The model at `point` over these parameters. `damping` must be positive where the Hessian's diagonal is not.
    pub fn new(
        (objective, point): (&'a Objective<'a>, &Point),
        parameters: &[usize],
        hessian: &'a Curvature,
        damping: &[f64],
    ) -> Self {
        let pick = |values: &[f64]| parameters.iter().map(|i| values[*i]).collect::<Vec<f64>>();
        let (penalty, size) = (objective.penalty.restricted(parameters), parameters.len());
        let added = moved(damping, 1.0, penalty.ridge());
        let diagonal: Vec<f64> = (0..size).map(|i| hessian.entry(i, i) + added[i]).collect();
        let (mut inverses, mut is_grouped) = (diagonal.iter().map(|d| 1.0 / d).collect::<Vec<_>>(), vec![false; size]);
        for members in penalty.groups().iter().map(|group| group.members()) {
            for i in members.iter().copied() {
                // Gershgorin's bound on the largest eigenvalue of the group's correlations.
                let others = members.iter().filter(|j| **j != i);
                let correlations = others.map(|j| hessian.entry(*j, i).abs() / (diagonal[i] * diagonal[*j]).sqrt());
                inverses[i] /= 1.0 + correlations.sum::<f64>();
                is_grouped[i] = true;
            }
        }
        Self {
            objective,
            hessian,
            added,
            penalty,
            from: pick(&point.params),
            gradient: pick(&point.gradient),
            params: pick(&point.params),
            step: vec![0.0; size],
            image: vec![0.0; hessian.matrix().nrows()],
            inverses,
            ungrouped: (0..size).filter(|i| !is_grouped[*i]).collect(),
        }
    }

    pub fn step(&self) -> &[f64] {
        &self.step
    }

    pub fn params(&self) -> &[f64] {
        &self.params
    }

    /// The quadratic's slope in one parameter.
    #[inline]
    fn slope(&self, i: usize) -> f64 {
        self.gradient[i] + self.added[i] * self.step[i] + self.hessian.product_entry(&self.image, i)
    }

    fn slopes(&self) -> Vec<f64> {
        (0..self.step.len()).map(|i| self.slope(i)).collect()
    }

    /// The quadratic's second derivative along a step.
    fn curvature(&self, step: &[f64], image: &[f64]) -> f64 {
        self.hessian.square(step, image) + step.iter().zip(&self.added).map(|(d, added)| added * d * d).sum::<f64>()
    }

    /// How much the model has fallen so far.
    pub fn decrease(&self) -> f64 {
        let rise = dot(&self.gradient, &self.step) + 0.5 * self.curvature(&self.step, &self.image);
        (-rise - self.penalty.nonsmooth_change(&self.from, &self.step)).max(0.0)
    }

    /// Sets a parameter, and returns a lower bound on the decrease.
    fn set(&mut self, i: usize, value: f64) -> f64 {
        if value == self.params[i] {
            return 0.0;
        }
        let change = (value - self.from[i]) - self.step[i];
        self.params[i] = value;
        self.step[i] += change;
        axpy(change, self.hessian.matrix().col_as_slice(i), &mut self.image);
        0.5 * change * change / self.inverses[i]
    }

    /// One proximal step in each coordinate and each group.
    fn sweep(&mut self) -> f64 {
        let mut decrease = 0.0;
        for at in 0..self.ungrouped.len() {
            let (i, inverse) = (self.ungrouped[at], self.inverses[self.ungrouped[at]]);
            decrease += self.set(i, self.penalty.prox_one(i, self.params[i] - inverse * self.slope(i), inverse));
        }
        let mut trial = if self.penalty.is_separable() { Vec::new() } else { self.params.clone() };
        for index in 0..self.penalty.groups().len() {
            let group = &self.penalty.groups()[index];
            group.members().iter().for_each(|i| trial[*i] -= self.inverses[*i] * self.slope(*i));
            self.penalty.prox_group(group, &mut trial, |i| self.inverses[i]);
            for at in 0..group.members().len() {
                let i = self.penalty.groups()[index].members()[at];
                decrease += self.set(i, trial[i]);
            }
        }
        decrease
    }

    /// Coordinate descent, until a sweep gains little beside `earlier` gains and its own. Returns its gain.
    pub fn descend(&mut self, sweeps: usize, earlier: f64, negligible: f64) -> Result<f64> {
        let (mut gain, size) = (0.0, self.step.len());
        for _ in 0..sweeps {
            self.objective.meter.charge(0.0, (size * size) as f64)?;
            self.objective.watch.check()?;
            let decrease = self.sweep();
            gain += decrease;
            if decrease <= QUIET * (earlier + gain) + negligible {
                break;
            }
        }
        Ok(gain)
    }

    /// Solves the system of the model's Hessian, with that of the group norms, over the `free` parameters.
    fn solve_free(&self, free: &[usize], right: Col<f64>) -> Result<Col<f64>> {
        self.objective.meter.charge(0.0, (free.len() as f64).powi(3) / MATRIX_SPEED)?;
        let curved = self.penalty.groups().iter().filter(|group| group.norm(&self.params) > 0.0).map(|group| {
            let places =
                group.members().iter().enumerate().filter_map(|(at, i)| Some((at, free.binary_search(i).ok()?)));
            (group.hessian_root(&self.params), places.collect::<Vec<_>>())
        });
        match self.hessian.part(free, 1.0) {
            Curvature::Gram(mut gram) => {
                free.iter().enumerate().for_each(|(a, i)| gram[(a, a)] += self.added[*i]);
                for (root, places) in curved {
                    let hessian = root.transpose() * &root;
                    places.iter().for_each(|(b, to_b)| {
                        places.iter().for_each(|(a, to_a)| gram[(*to_a, *to_b)] += hessian[(*a, *b)])
                    });
                }
                // Rounding may leave a large singular matrix slightly indefinite. A shorter step is still a descent.
                let largest = gram.norm_max();
                for attempt in 1..10 {
                    if let Ok(cholesky) = gram.llt(Side::Lower) {
                        return Ok(cholesky.solve(right));
                    }
                    let share = GRAM_FLOOR * 100f64.powi(attempt);
                    (0..free.len()).for_each(|a| gram[(a, a)] += share * gram[(a, a)].abs().max(share * largest));
                }
                Err(Error::Input("the curvature of the objective overflows: rescale y or the offset".into()))
            }
            Curvature::Root(root) => {
                let mut factor =
                    Mat::from_fn(free.len(), free.len(), |a, b| f64::from(a == b) * self.added[free[a]].sqrt());
                add_to_triangle(&mut factor, root);
                for (root, places) in curved {
                    let mut rows = Mat::zeros(root.nrows(), free.len());
                    places.iter().for_each(|(a, to_a)| rows.col_mut(*to_a).copy_from(root.col(*a)));
                    add_to_triangle(&mut factor, rows);
                }
                let mut solution = right;
                factor.transpose().solve_lower_triangular_in_place(solution.as_mat_mut());
                factor.solve_upper_triangular_in_place(solution.as_mat_mut());
                Ok(solution)
            }
        }
    }

    /// Takes a Newton step that meets no kink. It is a descent, even where the rounding of the penalty would hide that.
    fn take(&mut self, direction: &[f64]) {
        axpy(1.0, direction, &mut self.params);
        axpy(1.0, direction, &mut self.step);
        axpy(1.0, &self.hessian.image_of(direction), &mut self.image);
    }

    /// Moves `length` along a direction, with each parameter stopped at its kink, if that is lower.
    fn try_move(&mut self, slopes: &[f64], direction: &[f64], length: f64, drops_groups: bool) -> Option<f64> {
        let straight = moved(&self.params, length, direction);
        let mut to = straight.clone();
        if drops_groups {
            self.penalty.drop_reversed_groups(&self.params, &mut to);
        }
        self.penalty.stop_at_kinks(&self.params, &mut to);
        let change_of =
            |i: usize| if to[i] == straight[i] { length * direction[i] } else { (to[i] - self.from[i]) - self.step[i] };
        let change: Vec<f64> = (0..to.len()).map(change_of).collect();
        let image = self.hessian.image_of(&change);
        let rise = dot(slopes, &change)
            + 0.5 * self.curvature(&change, &image)
            + self.penalty.nonsmooth_change(&self.params, &change);
        (rise < 0.0).then(|| {
            axpy(1.0, &change, &mut self.step);
            axpy(1.0, &image, &mut self.image);
            self.params = to;
            -rise
        })
    }

    /// The best length along a Newton direction, up to `longest`. Only groups make it shorter.
    fn best_length(&self, slopes: &[f64], direction: &[f64], longest: f64) -> f64 {
        if self.penalty.is_separable() {
            return longest;
        }
        let (slope, curvature) = (dot(slopes, direction), self.curvature(direction, &self.hessian.image_of(direction)));
        let falls = |t: f64| {
            slope + t * curvature + self.penalty.arriving_slope(&moved(&self.params, t, direction), direction) < 0.0
        };
        if falls(longest) {
            return longest;
        }
        // Bisection: first of the exponent, then of 28 binary digits.
        let mut high = longest;
        while !falls(0.5 * high) && high > f64::EPSILON.powi(2) {
            high *= 0.5;
        }
        (2..30).fold(0.5 * high, |low, k| Some(low + high * 0.5f64.powi(k)).filter(|t| falls(*t)).unwrap_or(low))
    }

    /// One Newton step on the free parameters. Returns the decrease, and whether a kink or a bound cut the step short.
    fn newton(&mut self) -> Result<(f64, bool)> {
        let (active, slopes) = (self.penalty.active(&self.params), self.slopes());
        let free: Vec<usize> = (0..active.len()).filter(|i| !active[*i]).collect();
        let least = self.penalty.least_subgradient(&self.params, &slopes);
        let solved = self.solve_free(&free, Col::from_fn(free.len(), |a| -least[free[a]]))?;
        let mut direction = vec![0.0; active.len()];
        free.iter().zip(solved.iter()).for_each(|(i, entry)| direction[*i] = *entry);

        let to_first_kink = self.penalty.longest_step(&self.params, &direction) * (1.0 + OVERSHOOT);
        if self.penalty.is_separable() && to_first_kink > 1.0 + 2.0 * OVERSHOOT {
            self.take(&direction);
            return Ok(((-0.5 * dot(&least, &direction)).max(0.0), false));
        }
        let safe = self.best_length(&slopes, &direction, to_first_kink.min(1.0));
        let projected = &PROJECTED_LENGTHS[..if self.penalty.is_separable() { PROJECTED_LENGTHS.len() } else { 1 }];
        // A search along the line would end beside a group's kink, and leave that group to block the next step too.
        let to_first_group = self.penalty.first_reversal(&self.params, &direction) * (1.0 + OVERSHOOT);
        let dropping = projected.iter().copied().filter(|length| *length > safe);
        let dropping = dropping.chain(Some(to_first_group).filter(|length| *length < to_first_kink.min(1.0)));
        for (length, drops_groups) in dropping.map(|length| (length, true)).chain([(safe, false)]) {
            if let Some(decrease) = self.try_move(&slopes, &direction, length, drops_groups) {
                return Ok((decrease, self.penalty.active(&self.params) != active));
            }
        }
        Ok((0.0, false))
    }

    /// Goes to the minimum, up to a decrease of `negligible`, or as far as its share of the work allows.
    pub fn solve(&mut self, negligible: f64) -> Result<()> {
        if self.penalty.is_smooth() {
            return self.newton().map(drop);
        }
        let size = self.step.len();
        let work = (FACTORISING_PASSES * self.objective.pass_work()).max(FACTORISING_WORK);
        let mut factorisations = 4.0 + work / (size.max(1) as f64).powi(3);
        let (mut total, mut quiet_rounds, has_groups) = (0.0, 0, !self.penalty.is_separable());
        for round in 0..MOST_ROUNDS {
            let (total_before, active_before) = (total, self.penalty.active(&self.params));
            // The sweeps of a round cost about as much as one factorisation. Those over groups gain little after the first.
            total += self.descend(if round > 0 && has_groups { 2 } else { 20 + size / 10 }, total, negligible)?;
            for attempt in 0..size.max(MOST_CURVED_STEPS) {
                self.objective.watch.check()?;
                factorisations -= 1.0;
                if factorisations < 0.0 {
                    return Ok(());
                }
                let (decrease, was_cut_short) = self.newton()?;
                total += decrease;
                let is_curving = has_groups && attempt < MOST_CURVED_STEPS && decrease > QUIET * total + negligible;
                if !was_cut_short && !is_curving {
                    break;
                }
            }
            let is_quiet = total - total_before <= QUIET * total + negligible;
            quiet_rounds = if is_quiet { quiet_rounds + 1 } else { 0 };
            if is_quiet && (quiet_rounds > 2 || active_before == self.penalty.active(&self.params)) {
                break;
            }
        }
        Ok(())
    }
}
