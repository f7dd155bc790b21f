//! Turns a small Newton decrease into a duality gap, or into the finding that there is no minimiser.
//!
//! Let Δ minimise the model whose Hessian sums hᵢ·xᵢxᵢᵀ over some rows. Adding hᵢ·xᵢᵀΔ to those rows' slopes gives a
//! dual point that is feasible for the penalty. Its gap is the model's decrease, times a factor for how far each row's
//! curvature may be from hᵢ. A sample's Hessian is *not* scaled up here, so rows that it missed can only help.

use super::hessian::Hessian;
use super::model::{LEAST_DAMPING, Step, reach};
use super::{CAPACITY, Carried, Newton};
use crate::Result;
use crate::algorithm::driver::{Driver, Outcome, Verdict};
use crate::algorithm::geometry::Geometry;
use crate::algorithm::objective::{Objective, Point, moved};
use crate::loss::Kind;
use crate::risk::Want;

/// A direction along which no penalty grows, no bound is met, and some scores move.
struct Recession {
    columns: Vec<usize>,
    /// The largest move that ends up raising a row's loss, relative to the largest of all. Zero proves separation.
    adverse: f64,
}

fn recession(objective: &Objective, mut direction: Vec<f64>) -> Result<Option<Recession>> {
    let (penalty, outputs) = (objective.penalty, objective.outputs);
    for (i, (step, penalised)) in direction.iter_mut().zip(penalty.penalised()).enumerate() {
        if penalised || (if *step > 0.0 { penalty.upper[i] } else { penalty.lower[i] }).is_finite() {
            *step = 0.0;
        }
    }
    if direction.iter().all(|step| *step == 0.0) {
        return Ok(None);
    }
    let sums = objective.run(Want::Reach, &direction)?;
    let size = |j: usize| direction[j * outputs..][..outputs].iter().map(|step| step.abs()).fold(0.0, f64::max);
    let columns = (0..objective.columns()).filter(|j| size(*j) * objective.survey.extent[*j] > 1e-4 * sums.reach);
    Ok((sums.reach > 0.1).then(|| Recession { columns: columns.collect(), adverse: sums.adverse / sums.reach }))
}

/// The columns that separate the rows, if no move along `direction` is more adverse than `allowed`.
pub fn separation(objective: &Objective, direction: Vec<f64>, allowed: f64) -> Result<Option<Vec<usize>>> {
    if !matches!(objective.kind(), Kind::Smooth { .. } | Kind::Opaque) {
        return Ok(None);
    }
    Ok(recession(objective, direction)?.filter(|found| found.adverse <= allowed).map(|found| found.columns))
}

/// As `separation`, along the step or along the parameters themselves.
pub(super) fn receding(objective: &Objective, point: &Point, step: &Step) -> Result<Option<Vec<usize>>> {
    match separation(objective, moved(&step.to, -1.0, &point.params), 1e-11)? {
        // A user's loss may reach its floor at a finite score.
        None if objective.kind() != Kind::Opaque => separation(objective, point.params.clone(), 0.0),
        found => Ok(found),
    }
}

impl Newton {
    /// The verdict and the gap, or `None` if more iterations are needed. It may replace the step by a better one.
    pub(super) fn prove(
        &mut self,
        objective: &Objective,
        point: &mut Point,
        step: &mut Step,
        target: f64,
        stuck: bool,
    ) -> Result<Option<(Verdict, f64)>> {
        let rounding = if stuck { objective.noise(point) } else { objective.rounding(point) };
        // These models are exact only where they stand, so they prove nothing until they have nowhere left to go.
        let local = objective.is_piecewise() || matches!(objective.kind(), Kind::NonConvex | Kind::Opaque);
        let smooth = matches!(objective.kind(), Kind::Smooth { .. });
        if point.value <= target && !smooth && objective.kind() != Kind::Opaque {
            return Ok(Some((Verdict::Met, point.value)));
        }
        let (loose, strict) = (target.max(rounding), local || self.partial || step.doubtful);
        let target = if strict { rounding } else { loose };
        let hessian = self.hessian.as_ref().expect("measured before each step");
        if step.decrease > if smooth { loose } else { target } * hessian.share && !stuck {
            return Ok(None);
        }
        if local && hessian.age > 0 {
            self.measure(objective, point)?;
        }
        if local && step.decrease > 0.0 || self.secure(objective, point)? {
            *step = self.step(objective, point)?;
        }
        // The model's decrease is then no bound, as its minimum was not found.
        if step.unbalanced {
            return Ok(None);
        }
        let Hessian { measured, learned, at, stride, share, age } = self.hessian.as_ref().expect("still there");
        let own = match *stride > 1 || learned.is_some() {
            true => Some(self.space.step(objective, point, &(measured * *share), self.damping.min(LEAST_DAMPING))?),
            false => None,
        };
        let Step { to, decrease, .. } = own.as_ref().unwrap_or(step);
        if *stride > 1 && *decrease > target && (stuck || *decrease * share > 10.0 * step.decrease) {
            // The sample is blind in some direction.
            self.stride_limit = 1;
            self.measure(objective, point)?;
            *step = self.step(objective, point)?;
            return Ok(None);
        }
        let Kind::Smooth { rate } = objective.kind() else {
            if *decrease > target {
                return Ok(None);
            }
            let columns = separation(objective, moved(to, -1.0, &point.params), 1e-6)?;
            return Ok(Some((columns.map_or(Verdict::Met, Verdict::Unbounded), *decrease)));
        };
        if *decrease > loose {
            return Ok(None);
        }
        let (sample, direction) = (objective.sampled(*stride), moved(to, -1.0, &point.params));
        let drift = (rate * reach(&sample, &moved(&point.params, -1.0, at), 0.1)?).exp();
        let slip = rate * drift * reach(&sample, &direction, 0.1 / (rate * drift))?;
        let gap = decrease * drift / (1.0 - slip);
        if slip <= 0.5 && gap <= target {
            // Far enough along a separating direction, the slope has drowned in rounding, and only the flatness is left.
            let flat = self.space.flat_part(objective, point, measured);
            let columns = flat.map(|direction| separation(objective, direction, 1e-6)).transpose()?.flatten();
            return Ok(Some((columns.map_or(Verdict::Met, Verdict::Unbounded), gap)));
        }
        if *age > 0 || *stride > 1 {
            if slip > 0.5 || drift > 3.0 {
                self.stride_limit = if *age == 0 { 1 } else { self.stride_limit };
                self.measure(objective, point)?;
                *step = self.step(objective, point)?;
            }
            return Ok(None);
        }
        // The objective is all but flat, and yet the step still moves some scores far.
        let (gap, spent) = (2.0 * decrease, stuck || step.doubtful || *decrease < 1e-6 * rounding);
        let mut columns = None;
        for direction in [Some(direction), self.space.flat_part(objective, point, measured)].into_iter().flatten() {
            if columns.is_none() && slip > 0.5 {
                columns = separation(objective, direction, if spent { 1e-6 } else { 1e-11 })?;
            }
        }
        Ok(columns
            .map(|columns| (Verdict::Unbounded(columns), gap))
            .or((stuck && gap <= rounding).then_some((Verdict::Met, rounding))))
    }

    /// What a slope too small to see could gain along nearly dependent columns, if that is more than `allowed`.
    fn hidden_decrease(&self, objective: &Objective, point: &Point, step: &Step, allowed: f64) -> Result<Option<f64>> {
        let (Objective { penalty, outputs, .. }, params) = (*objective, &point.params);
        let suspect = self.geometry.as_ref().map_or(self.partial, |all| all.hazy || all.harsh && step.doubtful);
        if penalty.is_smooth() || !suspect {
            return Ok(None);
        }
        // A penalty keeps its coefficients within reach, whatever the columns are.
        let (weights, size) = (penalty.sharp_weights(), |i: usize| objective.square(i / outputs).sqrt());
        let range = |i: usize| (point.value / weights[i]).min((2.0 * point.value / penalty.l2[i]).sqrt());
        let farthest = (0..objective.size() - outputs).map(|i| range(i) * size(i)).fold(0.0, f64::max);
        let hidden = 100.0 * f64::EPSILON * point.slope_squares.sqrt() * farthest;
        if hidden <= allowed {
            return Ok(None);
        }
        // A parameter that rests on its corner by a clear margin does so at the minimum too, and its column is harmless.
        let margin = 1e-9 * point.slope_squares.sqrt() + 4.0 * (point.stiffness() * step.decrease).sqrt();
        let (cornered, mut columns) = (penalty.cornered(params), vec![false; objective.columns() + 1]);
        let mut undecided = false;
        for push in [|_| 1.0, |_| -1.0, f64::signum] {
            let pushed = point.gradient.iter().enumerate().map(|(i, slope)| slope + push(*slope) * margin * size(i));
            for (i, slope) in penalty.steepest(params, &pushed.collect::<Vec<_>>()).into_iter().enumerate() {
                columns[i / outputs] |= !cornered[i] || slope != 0.0;
                undecided |= cornered[i] && slope != 0.0;
            }
        }
        let used: Vec<usize> = objective.movable().into_iter().filter(|j| columns[*j]).collect();
        let checked = (step.doubtful || undecided) && (2..=2 * CAPACITY).contains(&used.len());
        Ok((checked && Geometry::new(objective, &used, point.stiffness())?.hazy).then_some(hidden))
    }

    /// Ends with last steps where they are cheap, and finds the rank.
    pub(super) fn conclude(
        &mut self,
        objective: &Objective,
        mut point: Point,
        mut step: Step,
        (verdict, gap): (Verdict, f64),
        driver: &mut Driver,
    ) -> Result<Outcome> {
        if verdict == Verdict::Met
            && let Some(hidden) = self.hidden_decrease(objective, &point, &step, driver.aim(objective, &point, gap))?
        {
            let gap = (gap + hidden).min(point.value);
            return Ok(Outcome::estimated(point, Verdict::Stalled, gap));
        }
        // A model with groups, or a nearly singular one, is solved only as far as its slopes are balanced.
        let is_loose = !objective.penalty.groups.is_empty() || step.doubtful && !objective.penalty.is_smooth();
        let least = if is_loose {
            0.9 * driver.aim(objective, &point, gap).min(objective.balance() * point.value)
        } else {
            0.0
        };
        let gap = gap.max(least);
        let (lower_bound, met) = (point.value - gap, verdict == Verdict::Met);
        let last_steps =
            if objective.kind() == Kind::Quadratic && !self.partial { 2 } else { usize::from(objective.is_small()) };
        for round in (0..last_steps).filter(|_| met) {
            if round > 0 {
                step = self.step(objective, &point)?;
            }
            // So small a step changes neither the value nor the gradient by more than their rounding.
            if step.decrease <= f64::EPSILON.powf(1.8) * point.value {
                point.params = step.to;
                break;
            }
            let next = objective.evaluate(std::mem::take(&mut step.to))?;
            if next.value <= point.value + objective.noise(&point) {
                point = next;
            }
        }
        // Without a ridge, the proof has made this very test.
        let tested = met && !objective.is_piecewise() && objective.penalty.l2.iter().all(|l2| *l2 == 0.0);
        let sound = |hessian: &Hessian| tested || self.space.is_sound(objective, &point, &hessian.measured, false);
        let columns = self.space.columns.len();
        let rank = match &self.geometry {
            Some(geometry) => Some(geometry.rank),
            None if self.partial || self.rank.is_some() => self.rank,
            None if self.hessian.as_ref().is_some_and(sound) => Some(columns - usize::from(objective.survey.intercept)),
            None if objective.is_small() => {
                Some(Geometry::new(objective, &self.space.columns, point.stiffness())?.rank)
            }
            None => None,
        };
        let gap = (point.value - lower_bound).clamp(0.0, gap) + 2.0 * f64::EPSILON * point.value.abs();
        let projector = self.geometry.as_ref().and_then(|geometry| geometry.projector.clone());
        if met && driver.carries && objective.kind() != Kind::Kinked {
            let mut hessian = self.hessian.take().filter(|_| self.geometry.is_none());
            hessian.iter_mut().for_each(|hessian| hessian.age += usize::from(objective.kind() != Kind::Quadratic));
            let point = Some(objective.penalised(Point { hessian: None, ..point.clone() }, -1.0));
            driver.carried = Some(Carried { point, columns: self.space.columns.clone(), hessian, rank });
        }
        Ok(Outcome { point, verdict, gap, certified: met, rank, projector })
    }
}
