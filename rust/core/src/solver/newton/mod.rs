//! Proximal Newton (Lee, Sun and Saunders 2014) with a dense Hessian. The Hessian may come from a sample, be kept up to
//! date by BFGS, and cover only a working set of columns. The gradient is always exact.

mod hessian;
mod model;

use self::hessian::Gauge;
pub use self::hessian::Hessians;
use self::model::{Model, Purpose};
use super::line_search::{Path, Trial, search};
use super::quadratic::{Damping, GRAM_FLOOR, Proposal, working_set};
use super::{IMPERCEPTIBLE, Progress, Solver, Traits, unless_higher};
use crate::Result;
use crate::certify::{Evidence, Rank};
use crate::loss::{Form, Kind, Link};
use crate::objective::{Objective, Point};
use crate::query::Request;
use crate::simd::dot;

/// A few steps may be spent on raising the damping.
const PATIENCE: usize = 5;
/// A decrease above this share of the last is slower than an old Hessian should be.
const FAST: f64 = 0.03;
/// A sample may be separable or singular where the data is not, so it is damped as by this share of one row.
const SAMPLE_DAMPING: f64 = 1e-3;
/// A step that promises more than this share of what is left is far from the minimum.
const FAR: f64 = 0.01;
/// A start from samples is dropped if its objective is this many times that of the first guess.
const MISLED: f64 = 2.0;
/// A step holds about this many matrices of the size of the Hessian.
const MATRICES: f64 = 8.0;

/// It may serve many runs, as along a path, and keeps what it has measured while the risk stays the same.
pub struct Newton {
    model: Model,
    /// The most parameters in a working set.
    pub capacity: usize,
    /// A first guess and its objective, for when the real start proves bad on the rows that its samples missed.
    pub fallback: Option<(Vec<f64>, f64)>,
    has_working_set: bool,
    is_outgrown: bool,
    is_rank_checked: bool,
    /// The rank, once any run has found it.
    known_rank: Option<usize>,
    damping: Damping,
    proposal: Option<Proposal>,
    last_decrease: f64,
    /// The last iterate without the penalty, and the stride and form of its risk.
    last: Option<(Point, usize, Form)>,
}

impl Newton {
    pub fn new(policy: Hessians) -> Self {
        Self {
            model: Model::new(Gauge::new(policy)),
            capacity: usize::MAX,
            fallback: None,
            has_working_set: false,
            is_outgrown: false,
            is_rank_checked: false,
            known_rank: None,
            damping: Damping::default(),
            proposal: None,
            last_decrease: f64::INFINITY,
            last: None,
        }
    }

    /// How many f64 it holds for so many parameters.
    pub fn values(parameters: usize) -> f64 {
        MATRICES * (parameters as f64).powi(2)
    }

    pub fn policy(&self) -> Hessians {
        self.model.gauge.policy
    }

    /// The dependences among the columns, if the last run had to analyse them.
    pub fn take_dependences(&mut self) -> Option<Rank> {
        self.model.rank.take()
    }

    /// The rank of the columns after a run, if it is known or cheap to find.
    pub fn rank(&mut self, objective: &Objective, point: &Point) -> Result<Option<usize>> {
        let Model { gauge, rank, .. } = &self.model;
        self.known_rank = rank.as_ref().map(|rank| rank.rank).or(self.known_rank);
        if self.known_rank.is_none() && !self.has_working_set {
            if gauge.current.is_some() && self.model.is_well_conditioned(objective, point, false)? {
                self.known_rank = Some(gauge.columns().len() - usize::from(objective.statistics.intercept));
            } else if objective.is_small() {
                self.known_rank = Some(Rank::new(objective, gauge.columns(), point.typical_curvature())?.rank);
            }
        }
        Ok(self.known_rank)
    }

    /// Makes sure that the columns are independent, or else finds those that are aliased.
    fn check_rank(&mut self, objective: &Objective, point: &mut Point) -> Result<()> {
        // Where the loss has flat parts, its Hessian says nothing about the columns.
        while !objective.kind().is_piecewise() {
            self.model.gauge.ensure(objective, point)?;
            if self.model.is_well_conditioned(objective, point, true)? {
                if objective.penalty.ridge().iter().all(|ridge| *ridge == 0.0) {
                    self.known_rank =
                        Some(self.model.gauge.columns().len() - usize::from(objective.statistics.intercept));
                }
                return Ok(());
            }
            if !self.model.gauge.discard_if_inexact() {
                break;
            }
        }
        let rank = Rank::new(objective, self.model.gauge.columns(), point.typical_curvature())?;
        if !rank.aliased.is_empty() && point.params[objective.layout.coefficients()].iter().any(|w| *w != 0.0) {
            rank.project(&mut point.params, objective.layout.outputs);
            *point = objective.evaluate(std::mem::take(&mut point.params))?;
        }
        self.model.rank = Some(rank);
        Ok(())
    }

    fn propose(&mut self, objective: &Objective, point: &mut Point) -> Result<Proposal> {
        let least = if objective.stride > 1 { SAMPLE_DAMPING / objective.shape().rows as f64 } else { 0.0 };
        self.model.minimise(objective, point, Purpose::Descent(self.damping.at_least(least)))
    }

    fn remember(&mut self, objective: &Objective, point: &Point) {
        let (params, gradient) = (point.params.clone(), point.gradient.clone());
        let point = Point { params, gradient, hessian: None, factor_hessian: None, ..*point };
        self.last = Some((objective.without_penalty(point), objective.stride, objective.form));
    }

    /// A classifier's curvature falls as its scores grow, so far from the minimum Newton's step falls short.
    /// Where each trial costs a Hessian, it pays to begin with a longer one.
    fn first_trial(&self, objective: &Objective, point: &Point, step: &[f64]) -> Trial<'_> {
        let request = self.model.gauge.next_request(objective);
        let classifies = matches!(objective.loss.traits().link, Link::Logit | Link::Margin)
            && matches!(objective.kind(), Kind::Smooth { .. });
        let share = -dot(&point.gradient, step) / (point.value - objective.statistics.least_risk);
        let is_bold =
            classifies && matches!(request, Request::Hessian { .. }) && objective.penalty.is_smooth() && share > FAR;
        Trial { length: if is_bold { 1.0 + share.sqrt().min(1.0) } else { 1.0 }, request }
    }
}

impl Solver for Newton {
    fn traits(&self) -> Traits {
        Traits { patience: Some(PATIENCE), is_exacting: true, needs_smoothing: true }
    }

    fn begin(&mut self, objective: &Objective, mut params: Vec<f64>) -> Result<Point> {
        let last = self.last.take().filter(|(_, stride, form)| (*stride, *form) == (objective.stride, objective.form));
        let is_same_point = last.as_ref().is_some_and(|(point, ..)| point.params == params);
        let is_reusable = objective.kind() == Kind::Quadratic || is_same_point && self.policy() == Hessians::Subsampled;
        match &mut self.model.gauge.current {
            Some(hessian) if last.is_some() && is_reusable => {
                hessian.age += usize::from(objective.kind() != Kind::Quadratic)
            }
            current => *current = None,
        }
        self.has_working_set = working_set::is_worthwhile(objective);
        if !self.has_working_set {
            self.model.gauge.set_columns(objective.movable_columns());
        }
        // Which columns are aliased depends on the penalty. That none are dependent does not.
        let full_rank = self.model.gauge.columns().len().saturating_sub(usize::from(objective.statistics.intercept));
        self.known_rank = self.model.rank.take().map(|rank| rank.rank).or(self.known_rank);
        self.is_rank_checked = self.has_working_set || objective.stride > 1 || self.known_rank == Some(full_rank);
        (self.damping, self.last_decrease, self.is_outgrown) = (Damping::new(objective), f64::INFINITY, false);
        self.model.floor = GRAM_FLOOR;

        let point = match last.filter(|_| is_same_point) {
            Some((point, ..)) => objective.with_penalty(point),
            None => {
                objective.centre_classes(&mut params);
                objective.evaluate_with(self.model.gauge.next_request(objective), params)?
            }
        };
        match self.fallback.take() {
            Some((guess, value)) if point.value > MISLED * value => objective.evaluate(guess),
            _ => Ok(point),
        }
    }

    fn predict(&mut self, objective: &Objective, point: &mut Point, aim: f64) -> Result<f64> {
        let mut is_complete = true;
        if self.has_working_set {
            let choice = working_set::choose(objective, point, self.model.gauge.columns(), self.capacity);
            (is_complete, self.is_outgrown) = (choice.is_complete, choice.overflows);
            if self.is_outgrown {
                return Ok(f64::INFINITY);
            }
            if let Some(columns) = choice.columns {
                self.model.gauge.set_columns(columns);
                point.hessian = None;
            }
        }
        // From a far start, the curvature of an exponential loss falls by many powers of ten.
        let outdated = self.model.rank.take_if(|rank| point.typical_curvature() < rank.least_curvature);
        if !std::mem::replace(&mut self.is_rank_checked, true) || outdated.is_some() {
            self.check_rank(objective, point)?;
        }
        let mut proposal = self.propose(objective, point)?;
        if proposal.decrease > aim.max(FAST * self.last_decrease) {
            self.model.gauge.discard_if_slow(objective, proposal.decrease / self.last_decrease);
        }
        // A damped step says nothing of the gap.
        let is_damped = proposal.decrease <= aim.max(objective.parameter_rounding(point)) && self.damping.share() > 0.0;
        if is_damped {
            self.damping = Damping::default();
        }
        if is_damped || self.model.gauge.current.is_none() {
            proposal = self.propose(objective, point)?;
        }
        self.remember(objective, point);
        let decrease = self.proposal.insert(proposal).decrease;
        Ok(if is_complete { decrease } else { f64::INFINITY })
    }

    fn looseness(&self) -> f64 {
        1.0 / self.model.gauge.hessian().share
    }

    fn step(&mut self, objective: &Objective, point: &Point, _report: &dyn Fn(f64)) -> Result<Progress> {
        if self.is_outgrown {
            return Ok(Progress::Outgrown);
        }
        let mut proposal = self.proposal.take().expect("`predict` comes first");
        self.model.project(objective, &mut proposal);
        let path = Path::Straight { direction: &proposal.step, to: &proposal.to };
        let found = search(objective, point, path, self.first_trial(objective, point, &proposal.step))?;
        self.last_decrease = proposal.decrease;
        if self.damping.adapt(found.as_ref().map(|(_, length)| *length)) {
            self.model.floor = GRAM_FLOOR;
        }
        self.model.gauge.follow(objective, point, found.as_ref());
        Ok(found.map_or(Progress::Adjusted, |(next, _)| Progress::Moved(next)))
    }

    fn evidence(&mut self, objective: &Objective, point: &mut Point, _is_last: bool) -> Result<Evidence> {
        // Only a smooth convex loss bounds how far its curvature has drifted since it was measured.
        if !matches!(objective.kind(), Kind::Smooth { .. }) && self.model.gauge.hessian().age > 0 {
            self.model.gauge.current = None;
        }
        let proposal = self.model.minimise(objective, point, Purpose::Proof)?;
        Ok(Evidence::Model(self.model.evidence(objective, point, proposal, !self.has_working_set)?))
    }

    fn improve_evidence(&mut self) -> bool {
        self.model.gauge.discard_if_inexact()
    }

    /// Two rounds of iterative refinement solve least squares to rounding. Any small problem gets one more step.
    fn polish(&mut self, objective: &Objective, mut point: Point) -> Result<Point> {
        let is_least_squares = objective.kind() == Kind::Quadratic && !self.has_working_set;
        for _ in 0..if is_least_squares { 2 } else { usize::from(objective.is_small()) } {
            let mut proposal = self.proposal.take().map_or_else(|| self.propose(objective, &mut point), Ok)?;
            self.model.project(objective, &mut proposal);
            // Along a flat piece of the loss or the penalty, a long step may promise nothing and yet cost something.
            let is_curved = objective.penalty.is_smooth() && !objective.kind().is_piecewise();
            if is_curved && proposal.decrease <= IMPERCEPTIBLE * point.value {
                point.params = proposal.to;
                break;
            }
            point = unless_higher(objective, point, proposal.to)?;
        }
        self.remember(objective, &point);
        Ok(point)
    }

    fn extrapolate(&mut self, objective: &Objective, params: &[f64]) -> Result<Option<Vec<f64>>> {
        self.model.gauge.current = None;
        let mut point = objective.evaluate_with(self.model.gauge.next_request(objective), params.to_vec())?;
        let mut proposal = self.model.minimise(objective, &mut point, Purpose::Descent(Damping::default()))?;
        self.model.project(objective, &mut proposal);
        (self.model.gauge.current, self.last) = (None, None);
        Ok(Some(proposal.to))
    }
}
