//! Newton's method for data with a factor of many levels, under a smooth penalty. Each step is an `Elimination`.

use std::sync::Arc;

use super::line_search::{Path, Trial, search};
use super::quadratic::{Damping, GRAM_FLOOR};
use super::{IMPERCEPTIBLE, Progress, Solver, Traits, unless_higher};
use crate::Result;
use crate::certify::{Evidence, ModelStep, NullSpace, may_separate};
use crate::loss::Kind;
use crate::objective::{Accuracy, Elimination, Objective, Point, SolvedStep, moved};
use crate::query::{FactorHessian, Request};

/// A few steps may be spent on raising the damping.
const PATIENCE: usize = 5;
/// A step that is only to be taken needs three digits, unless it is the one step of least squares.
const DESCENT_REDUCTION: f64 = 1e-3;
/// The share of a slope's rounding that a solve may leave unbalanced.
const UNBALANCED: f64 = 0.25;
/// Along an exponential tail, each step gains 1/e of what the last did. Ratios in this range are taken for that.
const TAIL_RATIOS: std::ops::Range<f64> = 0.25..0.5;
/// A step along such a tail is tried at this length, once it gains less than the second share of what is left.
const TAIL_LENGTH: f64 = 6.0;
const TAIL_SHARE: f64 = 1e-2;

/// The Hessian at the current point.
struct Measured {
    hessian: Arc<FactorHessian>,
    /// With the damping that it was made for.
    system: Option<(Elimination, Damping)>,
}

#[derive(Default)]
pub struct EliminatingNewton {
    /// Whether a dense Hessian should take over if the rank cannot be settled here.
    can_hand_over: bool,
    /// The dependences among the unpenalised columns, once they have been sought.
    null_space: Option<NullSpace>,
    rank: Option<usize>,
    measured: Option<Measured>,
    damping: Damping,
    /// The step from the current point, which leaves the aliased columns alone.
    proposal: Option<SolvedStep>,
    last_decrease: Option<f64>,
}

impl EliminatingNewton {
    pub fn new(can_hand_over: bool) -> Self {
        Self { can_hand_over, ..Self::default() }
    }

    /// The rank of the centred columns, if a run has found it.
    pub fn rank(&self) -> Option<usize> {
        self.rank
    }

    /// The dependences among the unpenalised columns.
    pub fn into_null_space(self) -> NullSpace {
        self.null_space.unwrap_or_default()
    }

    fn null_space(&self) -> &NullSpace {
        self.null_space.as_ref().expect("found when a run begins")
    }

    fn measured(&mut self) -> &mut Measured {
        self.measured.as_mut().expect("measured when a run begins")
    }

    /// Takes the Hessian that came with the point, or else measures it.
    fn measure(&mut self, objective: &Objective, point: &mut Point) -> Result<()> {
        let hessian = point.factor_hessian.take().map_or_else(|| objective.factor_hessian(&point.params), Ok)?;
        self.measured = Some(Measured { hessian, system: None });
        Ok(())
    }

    /// Finds the rank and the aliased columns. A ridge on every coefficient leaves nothing for them to decide.
    fn find_dependences(&mut self, objective: &Objective) -> Result<NullSpace> {
        let live: Vec<bool> = objective.statistics.is_void.iter().map(|is_void| !is_void).collect();
        let free: Vec<bool> = live.iter().zip(objective.penalty.unconstrained()).map(|(a, b)| a & b).collect();
        if !free[objective.layout.coefficients()].contains(&true) {
            let mut none = NullSpace::default();
            none.is_complete = true;
            return Ok(none);
        }
        // Where the loss has flat parts, its Hessian says nothing about the columns.
        let mut hessian = self.measured().hessian.clone();
        let mut all = NullSpace::default();
        if !objective.kind().is_piecewise() {
            all = NullSpace::new(objective, &hessian, &live)?;
        }
        if !all.is_complete && objective.kind() != Kind::Quadratic {
            hessian = objective.factor_gram()?;
            all = NullSpace::new(objective, &hessian, &live)?;
        }
        let columns = live[objective.layout.coefficients()].iter().filter(|is_live| **is_live).count();
        self.rank = all.is_complete.then(|| columns - all.aliased().len());
        if free == live || self.rank == Some(columns) { Ok(all) } else { NullSpace::new(objective, &hessian, &free) }
    }

    /// For each column, the ridge and the damping. `None` for those that stay where they are.
    fn added(&self, objective: &Objective, point: &Point, diagonal: &[f64]) -> Vec<Option<f64>> {
        let (mut added, curvature) = (vec![None; diagonal.len()], point.typical_curvature());
        for j in objective.movable_columns() {
            let (ridge, typical) = (objective.penalty.ridge()[j], curvature * objective.mean_square(j));
            let own = if diagonal[j] > f64::EPSILON.powi(4) * typical { diagonal[j] } else { typical };
            added[j] = Some(ridge + self.damping.share() * typical + GRAM_FLOOR * own);
        }
        self.null_space().aliased().for_each(|j| added[j] = None);
        added
    }

    /// Newton's step. With a `reduction` of zero, it balances every slope up to its rounding.
    fn solve(&mut self, objective: &Objective, point: &Point, reduction: f64) -> Result<SolvedStep> {
        let (damping, hessian) = (self.damping, self.measured().hessian.clone());
        let diagonal = hessian.diagonal();
        let mut system = match self.measured().system.take() {
            Some((system, made_for)) if made_for == damping => system,
            _ => Elimination::new(objective, hessian, &self.added(objective, point, &diagonal))?,
        };
        // The solve leaves no residual in the eliminated levels.
        let widest = objective.shape().factors.widest().unwrap_or_default();
        let others = (0..widest.start).chain(widest.end..diagonal.len()).filter(|j| diagonal[*j] > 0.0);
        let rounding = others.map(|j| objective.slope_noise(point, j) / diagonal[j].sqrt()).fold(f64::MAX, f64::min);
        let accuracy = Accuracy { reduction, residual: UNBALANCED * rounding };
        let solved = system.solve(objective, &point.gradient, accuracy)?;
        self.measured().system = Some((system, damping));
        Ok(solved)
    }

    fn propose(&mut self, objective: &Objective, point: &Point) -> Result<SolvedStep> {
        self.solve(objective, point, if objective.kind() == Kind::Quadratic { 0.0 } else { DESCENT_REDUCTION })
    }

    fn first_trial(&self, objective: &Objective, point: &Point, decrease: f64) -> Trial<'static> {
        let ratio = self.last_decrease.map_or(1.0, |last| decrease / last);
        let is_tail = TAIL_RATIOS.contains(&ratio)
            && decrease < TAIL_SHARE * (point.value - objective.statistics.least_risk)
            && may_separate(objective);
        Trial {
            length: if is_tail { TAIL_LENGTH } else { 1.0 },
            request: if objective.kind() == Kind::Quadratic {
                Request::Gradient
            } else {
                Request::FactorHessian(objective.shape().factors)
            },
        }
    }

    fn is_outgrown(&self) -> bool {
        self.can_hand_over && !self.null_space().is_complete
    }
}

impl Solver for EliminatingNewton {
    fn traits(&self) -> Traits {
        Traits { patience: Some(PATIENCE), is_exacting: true, needs_smoothing: true }
    }

    fn begin(&mut self, objective: &Objective, params: Vec<f64>) -> Result<Point> {
        (self.damping, self.last_decrease) = (Damping::new(objective), None);
        let mut point = objective.evaluate_with(Request::FactorHessian(objective.shape().factors), params)?;
        if !point.value.is_finite() {
            return Ok(point);
        }
        self.measure(objective, &mut point)?;
        if self.null_space.is_none() {
            self.null_space = Some(self.find_dependences(objective)?);
            let mut least = point.params.clone();
            self.null_space().project(&mut least);
            if least != point.params {
                point = objective.evaluate(least)?;
            }
        }
        Ok(point)
    }

    fn predict(&mut self, objective: &Objective, point: &mut Point, aim: f64) -> Result<f64> {
        if self.is_outgrown() {
            return Ok(f64::INFINITY);
        }
        if self.measured.is_none() {
            self.measure(objective, point)?;
        }
        let mut proposal = self.propose(objective, point)?;
        // A damped step says nothing of the gap.
        if proposal.decrease <= aim.max(objective.parameter_rounding(point)) && self.damping.share() > 0.0 {
            self.damping = Damping::default();
            proposal = self.propose(objective, point)?;
        }
        Ok(self.proposal.insert(proposal).decrease)
    }

    fn step(&mut self, objective: &Objective, point: &Point, _report: &dyn Fn(f64)) -> Result<Progress> {
        if self.is_outgrown() {
            return Ok(Progress::Outgrown);
        }
        let SolvedStep { mut step, decrease, .. } = self.proposal.take().expect("`predict` comes first");
        self.null_space().project(&mut step);
        let path = Path::Straight { direction: &step, to: &moved(&point.params, 1.0, &step) };
        let first = self.first_trial(objective, point, decrease);
        let found = search(objective, point, path, first)?;
        if found.is_some() && objective.kind() != Kind::Quadratic {
            self.measured = None;
        }
        self.damping.adapt(found.as_ref().map(|(_, length)| *length));
        self.last_decrease = found.as_ref().filter(|(_, length)| *length == first.length).map(|_| decrease);
        Ok(found.map_or(Progress::Adjusted, |(next, _)| Progress::Moved(next)))
    }

    fn evidence(&mut self, objective: &Objective, point: &mut Point, _is_last: bool) -> Result<Evidence> {
        let was_damped = std::mem::take(&mut self.damping).share() > 0.0;
        let solved = match self.proposal.take() {
            Some(balanced) if objective.kind() == Kind::Quadratic && !was_damped => balanced,
            _ => self.solve(objective, point, 0.0)?,
        };
        // Entry i of Hessian·Δ rounds like Σⱼ |Hᵢⱼ·Δⱼ|, which the Cauchy-Schwarz inequality bounds in each row.
        let diagonal = self.measured().hessian.diagonal();
        let squares: f64 = diagonal.iter().zip(&solved.step).map(|(entry, step)| entry * step * step).sum();
        let magnitude = objective.statistics.precision * ((objective.shape().entries + 1) as f64 * squares).sqrt();
        let mut noise: Vec<f64> = diagonal.iter().map(|entry| magnitude * entry.sqrt()).collect();
        self.null_space().aliased().for_each(|j| noise[j] = f64::INFINITY);
        let model = ModelStep {
            step: solved.step.clone(),
            to: moved(&point.params, 1.0, &solved.step),
            decrease: solved.decrease,
            measured_at: None,
            stride: 1,
            gradient_change: None,
            noise,
            is_definite: false,
            is_estimate: solved.converged && matches!(objective.kind(), Kind::NonConvex | Kind::Opaque),
            has_ambiguous_rank: false,
        };
        self.proposal = Some(solved);
        Ok(Evidence::Model(model))
    }

    /// A gap that is small in the mean may still be large for a rare level, so the step of the proof is taken too.
    fn polish(&mut self, objective: &Objective, point: Point) -> Result<Point> {
        let is_perceptible = |solved: &SolvedStep| solved.decrease > IMPERCEPTIBLE * point.value;
        let Some(SolvedStep { mut step, .. }) = self.proposal.take().filter(is_perceptible) else { return Ok(point) };
        self.null_space().project(&mut step);
        let to = moved(&point.params, 1.0, &step);
        unless_higher(objective, point, to)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::Watch;
    use crate::certify::{Ending, Tolerance};
    use crate::data::{Batch, Factors, Rows, Scratch, Shape, Source};
    use crate::kernel::Block;
    use crate::loss::{Form, by_name};
    use crate::model::Layout;
    use crate::objective::{ColumnStatistics, Meter, Needs, Origin};
    use crate::penalty::Penalty;
    use crate::query::Local;
    use crate::solver::{Goal, Monitor, minimise};

    /// Each row is a level of a factor in columns 0 to 3, a level of one in columns 4 to 6, and a target.
    struct TwoWay(&'static [(u32, u32, f64)]);

    impl Source for TwoWay {
        fn shape(&self) -> Shape {
            let factors = Factors::declared(vec![0..4, 4..7]);
            Shape { dense_columns: 0, entries: 2, factors, ..Shape::dense(self.0.len(), 7, false) }
        }

        fn batch<'s>(&'s self, rows: &Rows, scratch: &'s mut Scratch) -> Result<Batch<'s>> {
            let (picked, sparse) = ((0..rows.count()).map(|i| self.0[rows.at(i)]), &mut scratch.x.sparse);
            sparse.lines = (0..rows.count()).map(|i| 2 * i..2 * i + 2).collect();
            sparse.indices = picked.clone().flat_map(|(first, second, _)| [first, second]).collect();
            sparse.values = vec![1.0; 2 * rows.count()];
            scratch.y = picked.map(|(.., y)| y).collect();
            let x = Block { sparse: Some(sparse.by_rows(7)), ..Block::empty(rows.count()) };
            Ok(Batch { x, y: &scratch.y, weight: &[], offset: &[] })
        }
    }

    /// The certified coefficients with no intercept, and the rank.
    fn fit(loss: &str, source: &TwoWay) -> (Vec<f64>, Option<usize>) {
        let (dataset, loss, layout) =
            (&Local(source), &*by_name(loss, &[]).unwrap(), Layout { columns: 7, outputs: 1 });
        let (meter, watch, penalty) = (&Meter::default(), &Watch::new(&|_| true), &Penalty::none(8));
        let statistics =
            &ColumnStatistics::measure((dataset, loss, layout), false, Needs::default(), meter, watch).unwrap();
        let (origin, form) = (Origin::Shift, Form::default());
        let objective = Objective { dataset, loss, layout, statistics, penalty, meter, watch, origin, stride: 1, form };
        let (null, start, mut solver) = (|| Ok(1.0), Cell::new(0.0), EliminatingNewton::new(false));
        let (tolerance, monitor) = (Tolerance::new(1e-10, &null, &start), &mut Monitor::silent(50));
        let outcome =
            minimise(&mut solver, &objective, (vec![0.0; 8], &mut 0.0), Goal::Certified(&tolerance), monitor).unwrap();
        assert_eq!(outcome.ending, Ending::Reached);
        (outcome.point.params[..7].to_vec(), solver.rank())
    }

    /// A 2 × 2 table, and two cells that share no level with it.
    const TWO_COMPONENTS: TwoWay =
        TwoWay(&[(0, 4, 1.0), (0, 5, 3.0), (1, 4, 5.0), (1, 5, 15.0), (2, 6, 3.0), (3, 6, 9.0)]);

    #[test]
    fn least_squares_has_the_least_norm_in_each_component() {
        let (found, rank) = fit("squared", &TWO_COMPONENTS);
        // The table's row and column means share its grand mean of 6. The two cells give a third of their sum to their column.
        let expected = [-1.0, 7.0, -1.0, 5.0, 0.0, 6.0, 4.0];
        assert!(found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-10), "{found:?}");
        assert_eq!(rank, Some(5));
    }

    #[test]
    fn poisson_means_are_products_of_the_margins() {
        let (found, _) =
            fit("poisson", &TwoWay(&[(0, 4, 2.0), (0, 5, 2.0), (1, 4, 4.0), (1, 5, 16.0), (2, 6, 3.0), (3, 6, 9.0)]));
        for (first, second, mean) in TWO_COMPONENTS.0 {
            assert!(((found[*first as usize] + found[*second as usize]).exp() - mean).abs() < 1e-8);
        }
    }
}
