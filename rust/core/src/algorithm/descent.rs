//! L-BFGS and Newton-CG, which need no matrix. Both move the parameters that are free to move, and stop each at its
//! next kink or bound.

use std::borrow::Cow;
use std::collections::VecDeque;

use super::driver::{Driver, Goal, Outcome, Verdict};
use super::judge::Monitor;
use super::newton::separation;
use super::objective::{Frame, Objective, Point, moved};
use super::search::search;
use super::smoothing::Smooth;
use super::{cg, duality};
use crate::Result;
use crate::loss::Kind;
use crate::risk::Want;
use crate::simd::{axpy, dot};

const MEMORY: usize = 10;

/// Where descent can go from a point.
pub struct Slopes {
    /// The subgradient nearest zero.
    slopes: Vec<f64>,
    /// Inverse curvatures, and zero for the parameters that rest on a kink or a bound.
    steps: Vec<f64>,
    cornered: Vec<bool>,
    /// The moves of the groups that a proximal step takes to or from zero, where their curvature is unbounded.
    jumps: Vec<(usize, f64)>,
    /// What a step would gain if the columns were uncorrelated.
    pub estimate: f64,
}

impl Slopes {
    pub fn new(objective: &Objective, point: &Point) -> Self {
        let (penalty, mut steps) = (objective.penalty, objective.steps(point.stiffness()));
        let (slopes, cornered) = (penalty.steepest(&point.params, &point.gradient), penalty.cornered(&point.params));
        (0..steps.len()).filter(|i| cornered[*i] && slopes[*i] == 0.0).for_each(|i| steps[i] = 0.0);
        let (mut jumps, mut estimate) = (Vec::new(), 0.0);
        let mut proximal = if penalty.groups.is_empty() { Vec::new() } else { point.params.clone() };
        for group in &penalty.groups {
            group.members.iter().for_each(|i| proximal[*i] -= steps[*i] * point.gradient[*i]);
            group.prox(penalty, &mut proximal, &|i| steps[i]);
            let norm = group.norm(&point.params);
            let jumping = norm == 0.0 || group.norm(&proximal) == 0.0;
            for (i, weight) in group.members.iter().zip(&group.weights) {
                if jumping && steps[*i] > 0.0 {
                    jumps.push((*i, proximal[*i] - point.params[*i]));
                    estimate += 0.5 * (proximal[*i] - point.params[*i]).powi(2) / steps[*i];
                }
                steps[*i] = if jumping { 0.0 } else { steps[*i] / (1.0 + steps[*i] * weight * weight / norm) };
            }
        }
        estimate += slopes.iter().zip(&steps).map(|(slope, step)| 0.5 * slope * slope * step).sum::<f64>();
        Self { slopes, steps, cornered, jumps, estimate }
    }

    /// The free parameters' Newton step, with `damping` × the typical curvature added.
    fn newton(
        &self,
        objective: &Objective,
        point: &Point,
        damping: f64,
        factor: f64,
        limit: usize,
    ) -> Result<cg::Solved> {
        cg::solve(&self.slopes, &self.steps, factor, limit, |direction| {
            let mut change = objective.product(&point.params, direction)?;
            for (i, step) in self.steps.iter().enumerate().filter(|(_, step)| **step > 0.0) {
                change[i] += (objective.penalty.l2[i] + damping / step) * direction[i];
            }
            objective.penalty.groups.iter().for_each(|group| group.add_product(&point.params, direction, &mut change));
            Ok(change)
        })
    }

    /// The next point along `direction`, and the length that reached it.
    fn follow(&self, objective: &Objective, from: &Point, mut direction: Vec<f64>) -> Result<Option<(Point, f64)>> {
        let penalty = objective.penalty;
        if penalty.is_smooth() {
            return search(objective, from, &moved(&from.params, 1.0, &direction), Want::Gradient);
        }
        (0..direction.len()).filter(|i| self.cornered[*i]).for_each(|i| {
            direction[i] *= f64::from(direction[i] * self.slopes[i] < 0.0);
        });
        self.jumps.iter().for_each(|(i, jump)| direction[*i] = *jump);
        let mut length = 1.0;
        for _ in 0..40 {
            let mut to = moved(&from.params, length, &direction);
            penalty.confine(&from.params, &mut to, true);
            let step = moved(&to, -1.0, &from.params);
            let (descent, sharp) = (dot(&from.gradient, &step), penalty.sharp_change(&from.params, &to));
            if descent + sharp >= 0.0 {
                length *= 0.3;
                continue;
            }
            let next = objective.evaluate(to)?;
            // Below the rounding of the values, the slopes at both ends still show a decrease.
            let by_slopes = 0.5 * (descent + dot(&next.gradient, &step)) + sharp;
            let rise = if (next.value - from.value).abs() <= objective.noise(from) {
                by_slopes
            } else {
                next.value - from.value
            };
            if rise <= 1e-4 * (descent + sharp) {
                return Ok(Some((next, length)));
            }
            length *= if rise.is_finite() {
                (0.5 * (descent + sharp) / (descent + sharp - rise)).clamp(0.05, 0.5)
            } else {
                0.05
            };
        }
        Ok(None)
    }
}

/// The latest steps, with the changes of gradient over them.
#[derive(Default)]
struct Memory(VecDeque<[Vec<f64>; 2]>);

impl Memory {
    fn push(&mut self, objective: &Objective, from: &Point, to: &Point) {
        let (step, mut change) = (moved(&to.params, -1.0, &from.params), moved(&to.gradient, -1.0, &from.gradient));
        objective.penalty.groups.iter().for_each(|group| group.add_product(&to.params, &step, &mut change));
        self.0.push_front([step, change]);
        self.0.truncate(MEMORY);
    }

    /// The two-loop recursion, within the free parameters.
    fn direction<'a>(&'a self, at: &'a Slopes) -> Vec<f64> {
        let free: Vec<usize> = (0..at.steps.len()).filter(|i| at.steps[*i] > 0.0).collect();
        let pick = |values: &'a [f64]| match free.len() == values.len() {
            true => Cow::Borrowed(values),
            false => free.iter().map(|i| values[*i]).collect(),
        };
        let (steps, mut direction) = (pick(&at.steps), pick(&at.slopes).into_owned());
        let (mut used, mut scale) = (Vec::new(), None);
        for [step, change] in &self.0 {
            let (step, change) = (pick(step), pick(change));
            let curvature = dot(&step, &change);
            if curvature > 0.0 {
                scale =
                    scale.or_else(|| Some(curvature / change.iter().zip(&*steps).map(|(y, s)| y * y * s).sum::<f64>()));
                let share = dot(&step, &direction) / curvature;
                axpy(-share, &change, &mut direction);
                used.push((step, change, curvature, share));
            }
        }
        direction.iter_mut().zip(&*steps).for_each(|(d, step)| *d *= step * scale.unwrap_or(1.0));
        for (step, change, curvature, share) in used.into_iter().rev() {
            axpy(share - dot(&change, &direction) / curvature, &step, &mut direction);
        }
        let mut full = vec![0.0; at.steps.len()];
        free.iter().zip(direction).for_each(|(i, d)| full[*i] = -d);
        full
    }

    /// One iteration. If it fails, it forgets and tries once more.
    fn advance(&mut self, objective: &Objective, point: &Point, at: &Slopes) -> Result<Option<Point>> {
        match at.follow(objective, point, self.direction(at))? {
            Some((next, _)) => {
                self.push(objective, point, &next);
                Ok(Some(next))
            }
            None if std::mem::take(&mut self.0).is_empty() => Ok(None),
            None => self.advance(objective, point, at),
        }
    }
}

/// L-BFGS, until the monitor ends it or it stalls.
pub fn lbfgs(objective: &Objective, mut point: Point, monitor: &mut Monitor) -> Result<Point> {
    let mut memory = Memory::default();
    while let Some(next) = memory.advance(objective, &point, &Slopes::new(objective, &point))? {
        point = next;
        if monitor(&point)? {
            break;
        }
    }
    Ok(point)
}

/// L-BFGS for some iterations, then Newton-CG, with a stopping test of its own.
pub struct MatrixFree {
    pub quasi_iterations: usize,
    damping: f64,
}

impl MatrixFree {
    pub fn new(objective: &Objective, quasi_iterations: usize) -> Self {
        let kinked = objective.kind() == Kind::Kinked;
        Self { quasi_iterations: if kinked { 0 } else { quasi_iterations }, damping: if kinked { 1e-3 } else { 1e-10 } }
    }

    /// The verdict once even a well-solved Newton step gains nothing.
    fn settle(objective: &Objective, point: &Point, step: Vec<f64>) -> Result<Option<Verdict>> {
        let Kind::Smooth { rate } = objective.kind() else { return Ok(Some(Verdict::Met)) };
        if rate * objective.run(Want::Reach, &step)?.reach <= 0.5 {
            return Ok(Some(Verdict::Met));
        }
        for direction in [step, point.params.clone()] {
            if let Some(columns) = separation(objective, direction, 1e-4)? {
                return Ok(Some(Verdict::Unbounded(columns)));
            }
        }
        Ok(None)
    }

    fn descend(&mut self, objective: &Objective, start: Vec<f64>, goal: Goal, driver: &mut Driver) -> Result<Outcome> {
        let mut point = objective.evaluate(start)?;
        driver.begin(objective, &point)?;
        let (mut memory, mut idle, mut least) = (Memory::default(), 0, f64::INFINITY);
        loop {
            let at = Slopes::new(objective, &point);
            let target = match goal {
                Goal::Proof => driver.target(objective, &point, at.estimate)?,
                Goal::Rough(gap) => gap.max(objective.rounding(&point)),
            };
            let mut certifiable = goal == Goal::Proof && idle < 5;
            if certifiable
                && at.estimate <= target
                && duality::penalised_gap(objective, &point, &point.gradient) <= target
            {
                match duality::gap(objective, &point, &at.steps)? {
                    Some(gap) if gap <= target => {
                        return Ok(Outcome { certified: true, ..Outcome::estimated(point, Verdict::Met, gap) });
                    }
                    gap => certifiable = gap.is_some(),
                }
            }
            if driver.is_spent() || idle > 8 {
                let verdict = if driver.is_spent() { Verdict::Stopped } else { Verdict::Stalled };
                return Ok(Outcome::estimated(point, verdict, at.estimate));
            }
            let settling = !certifiable && at.estimate <= target;
            let next = if self.quasi_iterations > 0 && !settling && idle == 0 {
                self.quasi_iterations -= 1;
                memory.advance(objective, &point, &at)?
            } else {
                let careful = settling && goal == Goal::Proof;
                let (factor, limit) = if careful { (1e-4, 2000) } else { (0.1, 200) };
                let solved = at.newton(objective, &point, if careful { 1e-12 } else { self.damping }, factor, limit)?;
                if settling && solved.decrease <= target && (solved.converged || !careful) {
                    let verdict = if careful {
                        Self::settle(objective, &point, solved.step.clone())?
                    } else {
                        Some(Verdict::Met)
                    };
                    if let Some(verdict) = verdict {
                        return Ok(Outcome::estimated(point, verdict, solved.decrease));
                    }
                }
                let found = at.follow(objective, &point, solved.step)?;
                let length = found.as_ref().map_or(1e-3, |(_, length)| *length);
                self.damping = (self.damping * if length < 0.5 { 1.0 / length } else { 0.2 }).clamp(1e-12, 1.0);
                found.map(|(next, _)| next)
            };
            let gained = next.as_ref().is_some_and(|next| objective.gained(&point, next));
            let converging =
                next.is_some() && at.estimate < 30.0 * least && at.estimate > 1e-16 * objective.rounding(&point);
            idle =
                if gained || converging && (self.quasi_iterations > 0 || at.estimate < least) { 0 } else { idle + 1 };
            least = least.min(at.estimate);
            if let Some(next) = next {
                point = next;
                driver.advance(objective, &point)?;
            }
        }
    }
}

impl Smooth for MatrixFree {
    fn minimize(&mut self, objective: &Objective, start: Vec<f64>, goal: Goal, driver: &mut Driver) -> Result<Outcome> {
        let centred = objective.framed(Frame::Centred);
        let mut outcome = self.descend(&centred, centred.adopt(start, objective.frame), goal, driver)?;
        outcome.point.params = objective.adopt(outcome.point.params, Frame::Centred);
        Ok(outcome)
    }
}
