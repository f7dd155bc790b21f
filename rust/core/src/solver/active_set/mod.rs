//! An active-set Newton method for a working set of columns under a nonsmooth penalty, after Wen, Yin, Goldfarb and
//! Zhang (2010).
//!
//! Each round takes coordinate steps in the parameters that should enter or leave, and then a Newton step on the
//! *face*: the free parameters, with their signs held. It goes on until the gradient itself is a dual point.

mod anderson;
mod blocks;
mod eigenblock;
mod face;
mod on_gram;
mod on_rows;
mod preconditioner;
mod risk;
mod row_terms;
mod sweep;

use self::blocks::Eigenblocks;
pub use self::on_gram::OnGram;
pub use self::on_rows::OnRows;
use self::preconditioner::Preconditioner;
pub use self::risk::Risk;
use crate::Result;
use crate::loss::Kind;
use crate::objective::{Objective, Point, moved};
use crate::penalty::Penalty;

const MOST_ROUNDS: usize = 500;
/// So many rounds in a row may lower neither the value nor the largest slope.
const PATIENCE: usize = 6;
/// A step may raise the value by this share, which covers its rounding. Steps that gain less are Newton's last.
const UNSEEN: f64 = 1e-12;
const MOST_HALVINGS: usize = 40;
/// A Newton step shrinks the slopes by at least this factor, and by more as they near zero (Eisenstat and Walker 1996).
const FORCING: f64 = 0.03;
/// The share of the allowed gap, or of the allowed rounding, that the slopes may use up.
const MARGIN: f64 = 0.4;
/// A group's slope along its direction may use this share of that. Its slope across adds half its square to the gap,
/// and gets what is left: the square may be this many times the slope that is allowed along.
const ALONG_GROUP: f64 = 0.2;
const ACROSS_GROUP: f64 = 18.0;
/// A rough solution may miss each kink's slope by this share.
const ROUGH: f64 = 0.01;
/// The share of each parameter's curvature that is added to the Hessian, which keeps it definite on dependent columns.
const DAMPING: f64 = 1e-11;

#[derive(Clone, Copy, PartialEq)]
pub enum Accuracy {
    /// Enough to tell which columns are needed.
    Rough,
    /// A duality gap of this share of what is left of the objective.
    Gap(f64),
}

/// It serves a sequence of working sets and penalties, and keeps its factor of the Hessian from one to the next.
#[derive(Default)]
pub struct ActiveSet {
    preconditioner: Preconditioner,
    eigenblocks: Eigenblocks,
}

/// One problem, and the point that has been reached. Its vectors cover the working set's parameters.
struct Search<'s, 'a> {
    objective: &'s Objective<'a>,
    risk: &'s mut dyn Risk,
    penalty: &'s Penalty,
    /// Each place's parameter in the whole problem.
    parameters: Vec<usize>,
    can_move: Vec<bool>,
    params: Vec<f64>,
    value: f64,
    /// Of the risk and the ridge. It is current only at the places that the step at hand needs.
    gradient: Vec<f64>,
    /// The Hessian's diagonal as last measured, or NaN.
    diagonal: Vec<f64>,
    /// What that would be if every row had the mean curvature.
    typical: Vec<f64>,
    /// The slope that each parameter may keep.
    allowed: Vec<f64>,
}

/// The largest slopes, each over what is allowed.
#[derive(Default)]
struct Excess {
    /// Under a ridge, across a group's direction, or of a group at zero.
    curved: f64,
    /// Under an L1 term alone, or along a group's direction.
    linear: f64,
    unpenalised: f64,
}

impl ActiveSet {
    /// Minimises over the `columns` that `risk` has selected, under the `penalty` of their parameters.
    /// Returns the point over those, and whether it has the accuracy.
    pub fn solve(
        &mut self,
        (objective, risk): (&Objective, &mut dyn Risk),
        (columns, penalty): (&[usize], &Penalty),
        start: Vec<f64>,
        accuracy: Accuracy,
    ) -> Result<(Point, bool)> {
        let mut search = Search::new(objective, risk, columns, penalty, start)?;
        if objective.kind() != Kind::Quadratic {
            self.eigenblocks.clear();
        }
        let is_solved = search.value.is_finite() && search.run(self, accuracy)?;
        let Search { params, value, gradient, .. } = search;
        Ok((Point { params, value, gradient, ..risk.summary() }, is_solved))
    }
}

impl<'s, 'a> Search<'s, 'a> {
    fn new(
        objective: &'s Objective<'a>,
        risk: &'s mut dyn Risk,
        columns: &[usize],
        penalty: &'s Penalty,
        params: Vec<f64>,
    ) -> Result<Self> {
        risk.move_to(&params)?;
        let (parameters, summary) = (objective.layout.parameters_of_all(columns), risk.summary());
        let (penalised, curvature, size) = (penalty.penalised(), summary.typical_curvature(), params.len());
        let is_void = |place: usize| objective.statistics.is_void[objective.layout.column_of(parameters[place])];
        let square = |i: &usize| Some(objective.mean_square(*i)).filter(|square| *square > 0.0).unwrap_or(1.0);
        Ok(Self {
            objective,
            risk,
            penalty,
            can_move: (0..size)
                .map(|place| (penalised[place] || !is_void(place)) && !penalty.is_fixed(place))
                .collect(),
            value: summary.risk + penalty.value(&params),
            gradient: vec![0.0; size],
            diagonal: vec![f64::NAN; size],
            typical: parameters.iter().map(|i| curvature * square(i)).collect(),
            allowed: vec![0.0; size],
            parameters,
            params,
        })
    }

    fn run(&mut self, kept: &mut ActiveSet, accuracy: Accuracy) -> Result<bool> {
        let movable: Vec<usize> = (0..self.params.len()).filter(|place| self.can_move[*place]).collect();
        let penalised = self.penalty.penalised();
        let (mut first_excess, mut least_excess, mut lowest, mut idle) = (0.0f64, f64::INFINITY, f64::INFINITY, 0);
        let (mut may_relax, mut has_relaxed) = (true, false);
        for _ in 0..MOST_ROUNDS {
            self.objective.watch.check()?;
            self.measure_gradient(&movable)?;
            self.allow(accuracy);
            let slopes = self.penalty.least_subgradient(&self.params, &self.gradient);
            let Excess { curved, linear, unpenalised } = self.excess(&slopes, &penalised);
            let excess = curved.max(linear).max(unpenalised);
            if excess <= 1.0 {
                return Ok(slopes.iter().all(|slope| slope.is_finite()));
            }
            let has_progressed = self.value < lowest - UNSEEN * self.value.abs() || excess < 0.9 * least_excess;
            idle = if has_progressed { 0 } else { idle + 1 };
            if idle > PATIENCE {
                break;
            }
            (first_excess, least_excess, lowest) =
                (first_excess.max(excess), least_excess.min(excess), lowest.min(self.value));

            let forcing = FORCING.min(excess / first_excess);
            if curved > 1.0 && may_relax {
                let relaxed = self.relax(&mut kept.eigenblocks, &slopes, forcing)?;
                may_relax = relaxed == Some(true);
                if may_relax && self.objective.kind() == Kind::Quadratic {
                    self.settle_linear_part(true)?;
                }
                if relaxed.is_some() {
                    has_relaxed = true;
                    continue;
                }
            } else if has_relaxed && curved <= 1.0 && idle == 0 && self.settle_linear_part(false)? {
                continue;
            }
            let has_swept = self.sweep(&slopes)?;
            let forcing = if has_swept { FORCING } else { forcing };
            // The slopes that no penalty balances must vanish, which takes a small step of their own at the end.
            let only_unpenalised = !has_swept && curved.max(linear) <= 1.0;
            self.descend_on_face(&mut kept.preconditioner, &penalised, only_unpenalised, forcing, has_swept)?;
        }
        self.measure_gradient(&movable)?;
        Ok(false)
    }

    /// `slopes` is the least subgradient.
    fn excess(&self, slopes: &[f64], penalised: &[bool]) -> Excess {
        let (mut excess, mut is_left) = (Excess::default(), self.can_move.clone());
        let own = |place: usize| slopes[place].abs() / self.allowed[place];
        for group in self.penalty.groups() {
            let by_members = || (0.0, group.members().iter().map(|place| own(*place)).fold(0.0, f64::max));
            let (along, across) = self.group_excess(group, slopes).unwrap_or_else(by_members);
            (excess.linear, excess.curved) = (excess.linear.max(along), excess.curved.max(across));
            group.members().iter().for_each(|place| is_left[*place] = false);
        }
        for place in (0..slopes.len()).filter(|place| is_left[*place] && slopes[*place] != 0.0) {
            let largest = match penalised[place] {
                true if self.penalty.ridge()[place] > 0.0 => &mut excess.curved,
                true => &mut excess.linear,
                false => &mut excess.unpenalised,
            };
            *largest = largest.max(own(place));
        }
        excess
    }

    fn measure_gradient(&mut self, places: &[usize]) -> Result<()> {
        for (place, slope) in places.iter().zip(self.risk.gradient(places)?) {
            self.gradient[*place] = slope + self.penalty.ridge()[*place] * self.params[*place];
        }
        Ok(())
    }

    /// A slope beside a kink adds its share of the kink's to the relative gap, and one under a ridge adds its square.
    fn allow(&mut self, accuracy: Accuracy) {
        let (summary, size) = (self.risk.summary(), self.params.len() as f64);
        let gap = match accuracy {
            Accuracy::Gap(tol) => MARGIN * tol * (self.value - self.objective.statistics.least_risk).abs(),
            Accuracy::Rough => ROUGH * self.value.abs(),
        };
        let share = if gap > 0.0 { gap / self.value.abs() } else { 0.0 };
        let mut weights = self.penalty.kink_weights();
        for members in self.penalty.groups().iter().map(|group| group.members()) {
            members.iter().for_each(|place| weights[*place] *= ALONG_GROUP / (members.len() as f64).sqrt());
        }
        let per_ridge = if accuracy == Accuracy::Rough { ROUGH * gap / size } else { gap / size };
        for (place, allowed) in self.allowed.iter_mut().enumerate() {
            let noise = MARGIN * self.objective.slope_noise(&summary, self.parameters[place]);
            let of_penalty = (share * weights[place]).max((per_ridge * self.penalty.ridge()[place]).sqrt());
            *allowed = match accuracy {
                Accuracy::Rough if of_penalty == 0.0 => (per_ridge * self.typical[place]).sqrt(),
                _ => of_penalty,
            } + noise.max(f64::MIN_POSITIVE);
        }
    }

    /// The Hessian's diagonal at a place, measured again if it is wanted `fresh` and can have changed.
    fn own_curvature(&mut self, place: usize, fresh: bool) -> f64 {
        if self.diagonal[place].is_nan() || fresh && self.objective.kind() != Kind::Quadratic {
            self.diagonal[place] = self.risk.diagonal(place);
        }
        self.diagonal[place] + self.added(place)
    }

    /// The ridge and the damping.
    #[inline]
    fn added(&self, place: usize) -> f64 {
        self.penalty.ridge()[place] + DAMPING * self.typical[place]
    }

    /// Goes to `to`, which is `step` away, or by backtracking part of the way. Returns the length, or zero.
    fn advance(&mut self, to: Vec<f64>, step: &[f64], image: &[f64]) -> Result<f64> {
        let (mut params, mut length) = (to, 1.0);
        for _ in 0..MOST_HALVINGS {
            let value = self.risk.try_step(step, image, length)? + self.penalty.value(&params);
            if value <= self.value + UNSEEN * self.value.abs() {
                self.risk.accept();
                (self.params, self.value) = (params, value);
                return Ok(length);
            }
            length *= 0.5;
            params = moved(&self.params, length, step);
            params.iter_mut().enumerate().for_each(|(place, w)| *w = self.penalty.clamp(place, *w));
        }
        Ok(0.0)
    }
}
