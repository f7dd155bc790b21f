//! L-BFGS for a smooth objective, which buys a preconditioner when its progress shows that one would pay.

use super::forecast::{Forecast, Outlook};
use super::lbfgs::Memory;
use super::line_search::{Path, Trial, search};
use super::{Progress, Solver, Traits, unless_higher};
use crate::Result;
use crate::certify::{self, Evidence, ModelStep};
use crate::loss::Kind;
use crate::objective::{Grade, Objective, Origin, Point, Preconditioner, moved};
use crate::simd::dot;

/// Its estimate does not shrink at every step.
const PATIENCE: usize = 20;
/// The passes that are still needed after a purchase.
const SETTLING_PASSES: f64 = 8.0;
/// A preconditioner that costs no more than this many passes is bought at once: for one output, and for classes,
/// which take more passes and share one matrix.
const BARGAIN_PASSES: (f64, f64) = (2.0, 8.0);
/// Without a ridge or a matrix, the certificate and the rank each take about as many passes as the fit.
const UNPENALISED_FACTOR: f64 = 3.0;
/// A purchase that has not finished the job is followed by one of this many times the rows and the price.
const GROWTH: f64 = 2.0;

#[derive(Default)]
pub struct PreconditionedLbfgs {
    /// The work of the next solver in the plan, to which it hands over when that would pay.
    alternative: f64,
    memory: Memory,
    inverse_diagonal: Vec<f64>,
    preconditioner: Option<Preconditioner>,
    /// What it could buy next, each with its price, the best first.
    offers: Vec<(Grade, f64)>,
    forecast: Forecast,
    /// The work done before this run.
    began: f64,
    is_outgrown: bool,
    has_ridge: bool,
    direction: Vec<f64>,
    looseness: f64,
    /// Whether the ridge can bound the gap from the gradient alone.
    is_gradient_enough: bool,
    /// The last Newton step that it offered as evidence, if that was on all rows.
    newton_step: Option<Vec<f64>>,
}

/// With more columns than rows, most directions have only the ridge's curvature. Steps that are scaled by the ridge
/// alone stay in the span of the rows, and never meet them.
fn scale_by_ridge(objective: &Objective, loss_curvature: f64, inverse_diagonal: &mut [f64]) {
    let (coefficients, ridge) = (objective.layout.coefficients(), objective.penalty.ridge());
    let trace: f64 = coefficients.clone().map(|i| loss_curvature * objective.mean_square(i) / ridge[i]).sum();
    let mean_eigenvalue = 1.0 + trace / (objective.shape().rows * objective.layout.outputs) as f64;
    coefficients.for_each(|i| inverse_diagonal[i] = 1.0 / (mean_eigenvalue * ridge[i]));
}

impl PreconditionedLbfgs {
    pub fn new(alternative: f64) -> Self {
        Self { alternative, ..Self::default() }
    }

    /// Whether its matrix shows the columns to be independent, if it has one that can tell.
    pub fn has_independent_columns(&self, objective: &Objective, point: &Point) -> Option<bool> {
        let has_no_ridge = objective.penalty.ridge().iter().all(|ridge| *ridge == 0.0);
        Some(self.preconditioner.as_ref().filter(|_| has_no_ridge)?.least_curvature(objective, point).is_some())
    }

    fn buy(&mut self, objective: &Objective, point: &Point, grade: Grade) -> Result<()> {
        self.preconditioner = Preconditioner::measure(objective, point, grade)?;
        self.forecast = Forecast::default();
        let is_exact = |bought: &Preconditioner| objective.kind() == Kind::Quadratic && bought.stride == 1;
        let is_last = self.preconditioner.as_ref().is_none_or(is_exact);
        // It never goes back to a worse kind.
        self.offers.retain(|(other, _)| !is_last && (grade.is_shared || !other.is_shared));
        for (other, price) in self.offers.iter_mut().filter(|(other, _)| other.is_shared == grade.is_shared) {
            other.growth *= GROWTH;
            *price = Preconditioner::price(objective, *other).max(GROWTH * *price);
        }
        Ok(())
    }

    /// Sets the direction, and returns the decrease of the quasi-Newton model along it.
    fn propose(&mut self, objective: &Objective, point: &Point) -> f64 {
        self.direction = match &self.preconditioner {
            Some(matrix) if objective.kind() == Kind::Quadratic => {
                self.memory.direction(&point.gradient, |vector| matrix.apply(objective, vector))
            }
            Some(matrix) => self.memory.rescaled_direction(
                &point.gradient,
                |vector| matrix.apply(objective, vector),
                objective.watch,
            ),
            None => self.memory.scaled_direction(&point.gradient, &self.inverse_diagonal),
        };
        (-0.5 * dot(&point.gradient, &self.direction)).max(0.0)
    }
}

impl Solver for PreconditionedLbfgs {
    fn traits(&self) -> Traits {
        Traits { patience: Some(PATIENCE), is_exacting: true, needs_smoothing: true }
    }

    fn begin(&mut self, objective: &Objective, mut params: Vec<f64>) -> Result<Point> {
        (self.memory, self.forecast) = (Memory::affordable(objective), Forecast::default());
        self.began = objective.meter.work();
        let grades = [false, true].map(|is_shared| Grade { growth: 1.0, is_shared });
        let grades = grades.into_iter().filter(|grade| grade.is_shared || objective.layout.outputs > 1);
        self.offers = grades.map(|grade| (grade, Preconditioner::price(objective, grade))).collect();
        self.has_ridge = objective.layout.coefficients().all(|i| objective.penalty.ridge()[i] > 0.0);
        objective.centre_classes(&mut params);
        let point = objective.evaluate(params)?;
        self.inverse_diagonal = objective.inverse_curvatures(point.typical_curvature());
        if self.has_ridge && objective.layout.columns >= objective.shape().rows {
            scale_by_ridge(objective, point.typical_curvature(), &mut self.inverse_diagonal);
        }
        let bargain = if objective.layout.outputs > 1 { BARGAIN_PASSES.1 } else { BARGAIN_PASSES.0 };
        if let Some((grade, _)) = self.offers.last().filter(|(_, price)| *price < bargain * objective.pass_work()) {
            self.buy(objective, &point, *grade)?;
        }
        Ok(point)
    }

    fn predict(&mut self, objective: &Objective, point: &mut Point, aim: f64) -> Result<f64> {
        let decrease = self.propose(objective, point);
        let by_ridge = self.has_ridge.then(|| certify::gap_by_ridge(objective, point, aim)).flatten();
        let share = self.preconditioner.as_ref().map_or(1.0, |matrix| matrix.share);
        self.is_gradient_enough = by_ridge.is_some();
        self.looseness = by_ridge.map_or(1.0 / share, |gap| gap / decrease.max(f64::MIN_POSITIVE));
        let (work, settling) = (objective.meter.work(), SETTLING_PASSES * objective.pass_work());
        let Some(mut outlook) = self.forecast.note(work, decrease * self.looseness, aim) else { return Ok(decrease) };
        if self.preconditioner.is_none() && by_ridge.is_none() {
            outlook.left += (UNPENALISED_FACTOR - 1.0) * (outlook.spent + outlook.left);
        }
        let overall = Outlook { spent: work - self.began, ..outlook };
        let mut offers = self.offers.iter().filter(|(_, price)| overall.spent + price <= self.alternative).peekable();
        if offers.peek().is_none() {
            self.is_outgrown = overall.pays(self.alternative + settling);
        } else if let Some((grade, _)) = offers.find(|(_, price)| overall.pays(price + settling)) {
            self.buy(objective, point, *grade)?;
            self.propose(objective, point);
        }
        Ok(decrease)
    }

    fn looseness(&self) -> f64 {
        self.looseness
    }

    fn step(&mut self, objective: &Objective, point: &Point, _report: &dyn Fn(f64)) -> Result<Progress> {
        if self.is_outgrown {
            return Ok(Progress::Outgrown);
        }
        let found = search(objective, point, Path::Rough(&self.direction), Trial::default())?;
        Ok(self.memory.follow(objective, point, found))
    }

    fn evidence(&mut self, objective: &Objective, point: &mut Point, is_last: bool) -> Result<Evidence> {
        let (true, Some(matrix)) = (is_last || !self.is_gradient_enough, &self.preconditioner) else {
            return Ok(Evidence::Gradient { thorough: is_last });
        };
        let shifted = objective.about(Origin::Shift);
        let model = ModelStep::preconditioned(&shifted, &shifted.translate_point(point, objective.origin), matrix)?;
        self.newton_step = (model.stride == 1).then(|| objective.translate(model.step.clone(), Origin::Shift));
        Ok(Evidence::Model(model))
    }

    /// With a matrix, one or two more passes solve least squares to rounding.
    fn polish(&mut self, objective: &Objective, point: Point) -> Result<Point> {
        if objective.kind() != Kind::Quadratic || self.preconditioner.is_none() {
            return Ok(point);
        }
        let to = moved(&point.params, 1.0, self.newton_step.as_ref().unwrap_or(&self.direction));
        unless_higher(objective, point, to)
    }
}
