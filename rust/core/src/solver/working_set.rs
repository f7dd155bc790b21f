//! Solves a sparse or bounded problem on a few of its columns at a time, as in Blitz (Johnson and Guestrin 2015).
//!
//! A step solves the working set's problem, and then one pass shows which columns should join it. From a cold start
//! the penalty begins stronger, so that columns enter a few at a time.

use super::active_set::{Accuracy, ActiveSet, OnGram, OnRows, Risk};
use super::{Progress, Solver, Traits};
use crate::certify::{self, DualPoint, Evidence};
use crate::loss::{Form, Kind};
use crate::objective::{Objective, Point};
use crate::penalty::Screen;
use crate::{Error, Result};

/// Each step weakens the penalty by at most this factor.
const WEAKENING: f64 = 0.3;
/// A column is worth a place if its pressure is this share of the penalty's strength.
const NEAR: f64 = 0.6;
/// A working set has room for this many columns beside those in use, or for as many again.
const LEAST_SPARE: usize = 200;
/// After so many steps that found nothing to add, what is left is rounding, and another solver must go on.
const MOST_REFINEMENTS: usize = 3;

/// Where a working set's risk comes from.
pub enum Backing<'a> {
    Rows(Box<OnRows<'a>>),
    Gram(Box<OnGram<'a>>),
}

impl<'a> Backing<'a> {
    /// Whether this kind of problem can be solved on a working set.
    pub fn suits(objective: &Objective) -> bool {
        let shape = objective.shape();
        let is_curved = matches!(objective.kind(), Kind::Quadratic | Kind::Smooth { .. } | Kind::PiecewiseQuadratic);
        let is_plain = objective.stride == 1 && objective.form == Form::default();
        let has_rows = objective.dataset.source().is_some() && !shape.foreign && u32::try_from(shape.rows).is_ok();
        is_curved && is_plain && !objective.penalty.is_smooth() && (has_rows || Self::prefers_gram(objective))
    }

    /// A data set that answers from stored sums has its Gram matrix at hand.
    fn prefers_gram(objective: &Objective) -> bool {
        objective.kind() == Kind::Quadratic && objective.dataset.stored_passes().is_some()
    }

    pub fn new(objective: &Objective<'a>, screen: &Screen) -> Result<Self> {
        Ok(match Self::prefers_gram(objective) {
            true => Self::Gram(Box::new(OnGram::new(objective, screen.columns.clone())?)),
            false => Self::Rows(Box::new(OnRows::new(objective)?)),
        })
    }

    pub fn risk(&mut self) -> &mut dyn Risk {
        match self {
            Self::Rows(rows) => &mut **rows,
            Self::Gram(gram) => &mut **gram,
        }
    }
}

pub struct WorkingSet<'a> {
    objective: Objective<'a>,
    screen: Screen,
    backing: Option<Backing<'a>>,
    solver: ActiveSet,
    /// The multiple of the penalty in the last step.
    strength: f64,
    /// The gap to reach, as a share of what is left of the objective.
    tol: f64,
    refinements: usize,
    /// Whether the gradient has failed as a dual point.
    needs_newton_step: bool,
}

impl<'a> WorkingSet<'a> {
    pub fn new(objective: &Objective<'a>) -> Self {
        Self {
            objective: *objective,
            screen: Screen::new(objective.penalty, objective.layout, &objective.statistics.is_void),
            backing: None,
            solver: ActiveSet::default(),
            strength: f64::INFINITY,
            tol: 0.0,
            refinements: 0,
            needs_newton_step: false,
        }
    }

    /// The parameters after a step.
    fn solve(&mut self, point: &Point) -> Result<Vec<f64>> {
        let (objective, screen, layout) = (&self.objective, &self.screen, self.objective.layout);
        let backing = match &mut self.backing {
            Some(backing) => backing,
            empty => empty.insert(Backing::new(objective, screen)?),
        };
        let of_risk = objective.without_penalty(point.clone());
        let mut pressures =
            screen.pressures(layout.parameters_of_all(&screen.columns).into_iter().map(|i| of_risk.gradient[i]));
        let is_in_use = |at: &usize| point.params[layout.parameters_of(screen.columns[*at])].iter().any(|w| *w != 0.0);
        screen.insist_on((0..pressures.len()).filter(is_in_use), &mut pressures);
        let in_use = pressures.iter().filter(|pressure| pressure.is_infinite()).count();
        let (threshold, spare) = (Screen::threshold(&pressures), LEAST_SPARE.max(in_use));
        let wanted = |strength: f64| pressures.iter().filter(|pressure| **pressure > strength).count() - in_use;

        // A start that was given is near the solution, and only a penalty that holds it all is worth weakening.
        let is_warm = self.strength.is_infinite() && objective.penalty.nonsmooth_value(&point.params) > 0.0;
        self.strength = if is_warm { 1.0 } else { (WEAKENING * threshold.min(self.strength)).max(1.0) };
        let mut is_last = self.strength == 1.0 && wanted(1.0) <= spare;
        let mut places = Screen::highest(&pressures, NEAR * self.strength, spare);
        if let Backing::Gram(gram) = backing {
            gram.rebase(&of_risk);
            (places, is_last) = ((0..pressures.len()).collect(), self.strength == 1.0);
        }
        self.refinements += usize::from(is_last && (wanted(1.0) == 0 || places.len() == pressures.len()));

        let columns: Vec<usize> = places.iter().map(|at| screen.columns[*at]).collect();
        let parameters = layout.parameters_of_all(&columns);
        let penalty = objective.penalty.restricted(&parameters).scaled(self.strength);
        let (start, risk) = (parameters.iter().map(|i| point.params[*i]).collect(), backing.risk());
        risk.select(&columns)?;
        let accuracy = if is_last { Accuracy::Gap(self.tol) } else { Accuracy::Rough };
        let (found, is_solved) = self.solver.solve((objective, risk), (&columns, &penalty), start, accuracy)?;
        if !is_solved {
            self.refinements = MOST_REFINEMENTS;
        }
        let mut params = point.params.clone();
        parameters.iter().zip(found.params).for_each(|(i, w)| params[*i] = w);
        objective.centre_classes(&mut params);
        Ok(params)
    }
}

impl Solver for WorkingSet<'_> {
    fn traits(&self) -> Traits {
        Traits { patience: Some(2 * MOST_REFINEMENTS), is_exacting: true, needs_smoothing: false }
    }

    fn predict(&mut self, objective: &Objective, point: &mut Point, aim: f64) -> Result<f64> {
        self.tol = aim / (point.value - objective.statistics.least_risk).abs().max(f64::MIN_POSITIVE);
        let gap = certify::gap_of_gradient(objective, point);
        // That gap is blind to the slopes that no penalty balances, which the first step removes.
        if self.backing.is_none() {
            return Ok(f64::INFINITY);
        }
        // Only a Hessian can tell whether there is a minimiser.
        if gap <= aim && certify::may_separate(objective) {
            self.refinements = MOST_REFINEMENTS;
            return Ok(f64::INFINITY);
        }
        Ok(gap)
    }

    fn step(&mut self, objective: &Objective, point: &Point, _report: &dyn Fn(f64)) -> Result<Progress> {
        if self.refinements >= MOST_REFINEMENTS {
            return Ok(Progress::Outgrown);
        }
        let next = match self.solve(point) {
            Err(Error::Memory(_)) => return Ok(Progress::Outgrown),
            params => objective.evaluate(params?)?,
        };
        Ok(if next.value.is_finite() { Progress::Moved(next) } else { Progress::Outgrown })
    }

    fn evidence(&mut self, objective: &Objective, point: &mut Point, _is_last: bool) -> Result<Evidence> {
        Ok(match self.needs_newton_step || certify::may_separate(objective) {
            true => Evidence::Gradient { thorough: false },
            false => Evidence::Dual(DualPoint::of_gradient(objective, point)),
        })
    }

    fn improve_evidence(&mut self) -> bool {
        !std::mem::replace(&mut self.needs_newton_step, true)
    }
}
