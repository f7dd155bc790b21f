//! Newton's quadratic model: which parameters it has, and how little damping it needs.

use super::hessian::Gauge;
use crate::Result;
use crate::certify::{self, ModelStep, Rank, is_well_conditioned};
use crate::linalg::Cholesky;
use crate::loss::Kind;
use crate::objective::{Objective, Point};
use crate::solver::quadratic::{Damping, GRAM_FLOOR, Proposal};

/// The least damping, relative to the diagonal, that a triangular factor resolves.
const ROOT_FLOOR: f64 = 1e-30;
/// The floor falls by this factor while it holds back the step.
const FLOOR_RELIEF: f64 = 1e-3;
/// Damping that accounts for less than this share of a step's decrease does not slow the convergence.
const HARMLESS_SHARE: f64 = 1e-3;

/// What a step is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// To be taken, with this damping and the best Hessian.
    Descent(Damping),
    /// To give a dual point: from the Hessian as it was measured, and balanced up to rounding.
    Proof,
}

pub struct Model {
    pub gauge: Gauge,
    /// The dependences among the columns, if they had to be analysed.
    pub rank: Option<Rank>,
    /// The least damping, relative to the Hessian's diagonal.
    pub floor: f64,
    /// Whether damping held back the last step.
    was_held_back: bool,
}

impl Model {
    pub fn new(gauge: Gauge) -> Self {
        Self { gauge, rank: None, floor: GRAM_FLOOR, was_held_back: false }
    }

    /// The places in the Hessian, and the parameters, for which `is_kept` holds.
    fn select(&self, objective: &Objective, is_kept: impl Fn(usize) -> bool) -> (Vec<usize>, Vec<usize>) {
        let parameters = objective.layout.parameters_of_all(self.gauge.columns());
        parameters.into_iter().enumerate().filter(|(_, i)| is_kept(*i)).unzip()
    }

    /// For each parameter, whether others can stand in for it: those of an aliased column, and the last class of a
    /// column with no penalty. The model leaves them out, which makes it definite.
    fn redundant(&self, objective: &Objective) -> Vec<bool> {
        let layout = objective.layout;
        let mut redundant = vec![false; layout.size()];
        if layout.has_class_shift() {
            let unconstrained = objective.penalty.unconstrained();
            (0..=layout.columns).map(|j| layout.parameters_of(j).end - 1).for_each(|i| redundant[i] = unconstrained[i]);
        }
        self.rank.iter().flat_map(|rank| &rank.aliased).for_each(|j| redundant[layout.parameters_of(*j)].fill(true));
        redundant
    }

    /// Whether the columns are clearly independent under the Hessian, with or without help from the ridge.
    pub fn is_well_conditioned(&self, objective: &Objective, point: &Point, with_ridge: bool) -> Result<bool> {
        let layout = objective.layout;
        let is_last_class = |i: usize| layout.has_class_shift() && (i + 1).is_multiple_of(layout.outputs);
        let (places, parameters) = self.select(objective, |i| !is_last_class(i));
        let mut gram = self.gauge.hessian().measured.part(&places, 1.0).into_gram();
        if with_ridge {
            parameters.iter().enumerate().for_each(|(a, i)| gram[(a, a)] += objective.penalty.ridge()[*i]);
        }
        let noise = |a: usize| point.curvature * objective.statistics.noise[layout.column_of(parameters[a])].powi(2);
        is_well_conditioned(gram, noise, objective.watch)
    }

    /// Whether no direction among the parameters without a penalty is flat.
    fn is_definite(&self, objective: &Objective, point: &Point) -> Result<bool> {
        let (penalised, redundant) = (objective.penalty.penalised(), self.redundant(objective));
        let (places, parameters) = self.select(objective, |i| !penalised[i] && !redundant[i]);
        let mut gram = self.gauge.hessian().measured.part(&places, 1.0).into_gram();
        for (a, i) in parameters.into_iter().enumerate() {
            gram[(a, a)] -= ModelStep::FLAT * point.typical_curvature() * objective.mean_square(i);
        }
        Ok(Cholesky::new(gram, objective.watch)?.is_some())
    }

    /// Minimises the model. Where the least damping of a Gram matrix holds the step back, it measures a triangular
    /// factor, and lowers the damping until it no longer does.
    pub fn minimise(&mut self, objective: &Objective, point: &mut Point, purpose: Purpose) -> Result<Proposal> {
        let redundant = self.redundant(objective);
        let (places, parameters) = self.select(objective, |i| !redundant[i]);
        let left = (point.value - objective.statistics.least_risk).abs();
        loop {
            self.gauge.ensure(objective, point)?;
            let known = self.gauge.hessian();
            let (hessian, damping) = match purpose {
                Purpose::Descent(damping) => {
                    (known.updated.as_ref().unwrap_or(&known.measured).part(&places, 1.0), damping)
                }
                Purpose::Proof => (known.measured.part(&places, known.share), Damping::default()),
            };
            let added = damping.diagonal(self.floor, (objective, point), &hessian, &parameters);
            let proposal =
                Proposal::minimising((objective, point), &parameters, &hessian, &added, f64::EPSILON.powi(2) * left)?;

            let held_back =
                |(i, added): (&usize, &f64)| added * proposal.step[*i].abs() > objective.slope_noise(point, *i);
            let energy: f64 = parameters.iter().zip(&added).map(|(i, added)| added * proposal.step[*i].powi(2)).sum();
            let is_unbalanced = parameters.iter().zip(&added).any(held_back);
            self.was_held_back = is_unbalanced && energy > HARMLESS_SHARE * proposal.decrease;
            let spoils_proof = is_unbalanced && purpose == Purpose::Proof && proposal.decrease < HARMLESS_SHARE * left;
            // A model that promises more than is left to gain has found a direction with no curvature at all.
            let may_lower = damping.share() == 0.0 && self.floor > ROOT_FLOOR && proposal.decrease < left;
            if !(may_lower && (self.was_held_back || spoils_proof)) {
                return Ok(proposal);
            }
            if !self.gauge.discard_if_inexact() {
                self.gauge.switch_to_roots();
                self.floor *= FLOOR_RELIEF;
            }
        }
    }

    /// Moves a step to the one of least norm that has the same scores.
    pub fn project(&self, objective: &Objective, proposal: &mut Proposal) {
        if let Some(rank) = &self.rank {
            rank.project(&mut proposal.step, objective.layout.outputs);
            rank.project(&mut proposal.to, objective.layout.outputs);
        }
        proposal.centre_classes(objective);
    }

    /// The model's minimiser as evidence. `is_whole` says that it has every column that can move.
    pub fn evidence(
        &self,
        objective: &Objective,
        point: &Point,
        proposal: Proposal,
        is_whole: bool,
    ) -> Result<ModelStep> {
        let (known, Proposal { step, to, decrease }) = (self.gauge.hessian(), proposal);
        let parameters = objective.layout.parameters_of_all(self.gauge.columns());
        let own_step: Vec<f64> = parameters.iter().map(|i| step[*i]).collect();
        let sizes: Vec<f64> =
            (0..parameters.len()).map(|a| (known.share * known.measured.entry(a, a)).sqrt()).collect();
        let magnitude: f64 = sizes.iter().zip(&own_step).map(|(size, step)| size * step.abs()).sum();
        let (mut change, mut noise) = (vec![0.0; step.len()], vec![0.0; step.len()]);
        for ((i, entry), size) in parameters.iter().zip(known.measured.product(&own_step)).zip(sizes) {
            change[*i] = known.share * entry;
            noise[*i] = objective.statistics.precision * size * magnitude;
        }
        for (noise, _) in noise.iter_mut().zip(self.redundant(objective)).filter(|(_, is_redundant)| *is_redundant) {
            *noise = f64::INFINITY;
        }
        Ok(ModelStep {
            step,
            to,
            decrease,
            measured_at: (known.at != point.params && objective.kind() != Kind::Quadratic).then(|| known.at.clone()),
            stride: known.stride,
            gradient_change: is_whole.then_some(change),
            noise,
            is_definite: certify::may_separate(objective) && self.is_definite(objective, point)?,
            is_estimate: !self.was_held_back && matches!(objective.kind(), Kind::NonConvex | Kind::Opaque),
            has_ambiguous_rank: self.rank.as_ref().is_some_and(|rank| rank.is_ambiguous),
        })
    }
}
