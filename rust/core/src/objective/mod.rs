//! The objective as solvers see it: means in place of sums, with the penalty, about a chosen origin.

pub mod cg;
mod columns;
mod descent;
mod elimination;
mod meter;
mod nonlinear;
mod origin;
mod preconditioner;
mod rounding;
mod row_space;
mod work;

use std::sync::Arc;

use faer::Mat;

pub use self::columns::{ColumnStatistics, Needs};
pub use self::descent::Descent;
pub use self::elimination::{Accuracy, Elimination, SolvedStep};
pub use self::meter::Meter;
pub use self::nonlinear::textbook_start;
pub use self::origin::Origin;
pub use self::preconditioner::{Grade, Preconditioner};
pub use self::rounding::VALUE_ROUNDING;
pub use self::row_space::RowSpace;
pub use self::work::{
    ENTRY_WORK, LOSS_COST, MATRIX_SPEED, QR_COST, gram_work, hessian_work, pass_work, statistics_cost_less,
};
use crate::data::Shape;
use crate::linalg::symmetric;
use crate::loss::{Form, Kind, Loss, Smoothing, by_name};
use crate::model::{Layout, Nonlinear};
use crate::penalty::Penalty;
use crate::query::{Dataset, FactorHessian, Partial, Query, Request, Weighting};
use crate::simd::{axpy, sum};
use crate::{Result, Watch};

/// Below this many multiplications, a Hessian and its factorisation take a few milliseconds.
const SMALL_WORK: f64 = 1e9;
/// Curvatures below this are too near underflow to divide by.
const LEAST_CURVATURE: f64 = 1e-200;

/// Parameters, with what a pass has found there.
#[derive(Clone, Default)]
pub struct Point {
    pub params: Vec<f64>,
    /// Risk plus penalty. Infinite where anything overflowed.
    pub value: f64,
    pub risk: f64,
    /// Of the risk and the ridge.
    pub gradient: Vec<f64>,
    /// The mean square of the loss's slope.
    pub slope_squares: f64,
    /// The mean of the loss's curvature.
    pub curvature: f64,
    /// The total weight of the rows.
    pub weight: f64,
    /// The Hessian of the risk or its triangular root, if either was asked for.
    pub hessian: Option<Mat<f64>>,
    pub factor_hessian: Option<Arc<FactorHessian>>,
}

impl Point {
    /// The mean curvature of the loss or, where it is mostly flat, that of a parabola with the same slope and value.
    pub fn typical_curvature(&self) -> f64 {
        let of_parabola = if self.risk > 0.0 { 0.5 * self.slope_squares / self.risk } else { 0.0 };
        let curvature = self.curvature.max(of_parabola);
        if curvature > LEAST_CURVATURE && curvature.is_finite() { curvature } else { 1.0 }
    }
}

#[derive(Clone, Copy)]
pub struct Objective<'a> {
    pub dataset: &'a dyn Dataset,
    pub loss: &'a dyn Loss,
    pub layout: Layout,
    pub statistics: &'a ColumnStatistics,
    pub penalty: &'a Penalty,
    pub meter: &'a Meter,
    pub watch: &'a Watch<'a>,
    pub origin: Origin,
    /// The risk is that of one row in this many.
    pub stride: usize,
    pub form: Form,
}

impl<'a> Objective<'a> {
    /// On one in `stride` of its rows.
    pub fn sampled(&self, stride: usize) -> Self {
        Self { stride: self.stride * stride, ..*self }
    }

    pub fn in_form(&self, form: Form) -> Self {
        Self { form, ..*self }
    }

    /// With the loss's kinks rounded off to this width.
    pub fn smoothed(&self, width: f64) -> Self {
        self.in_form(Form::Smoothed(Smoothing::new(width)))
    }

    /// The shape of the risk. That of a smooth convex loss is lost under a model that is not linear.
    pub fn kind(&self) -> Kind {
        match self.loss.traits().kind {
            Kind::Quadratic | Kind::Smooth { .. } if !self.is_linear() => Kind::NonConvex,
            kind => kind,
        }
    }

    /// `None` for the linear model.
    pub fn model(&self) -> Option<&'a dyn Nonlinear> {
        self.dataset.modelled().map(|modelled| modelled.model)
    }

    /// Whether the scores are linear in the parameters.
    pub fn is_linear(&self) -> bool {
        self.model().is_none()
    }

    /// The number of scores a row.
    pub fn outputs(&self) -> usize {
        self.model().map_or(self.layout.outputs, |model| model.outputs())
    }

    pub fn shape(&self) -> Shape {
        let shape = self.dataset.shape();
        Shape { rows: shape.rows / self.stride, entries: shape.entries.min(self.layout.columns), ..shape }
    }

    /// The work of a gradient.
    pub fn pass_work(&self) -> f64 {
        pass_work(self.shape().rows, self.shape().entries, self.layout.outputs)
    }

    /// The work of summing the outer products of the rows over this many parameters.
    pub fn hessian_work(&self, size: usize) -> f64 {
        let outputs = if size > self.layout.columns + 1 { self.layout.outputs } else { 1 };
        hessian_work(self.shape().rows, self.shape().entries, size, outputs)
    }

    /// Whether any thread can read any rows, and they are the columns of the parameters.
    pub fn can_copy_rows(&self) -> bool {
        self.dataset.can_sample() && !self.shape().foreign && self.is_linear()
    }

    /// Whether a few more passes, even with Hessians, would go unnoticed.
    pub fn is_small(&self) -> bool {
        let (rows, size) = (self.shape().rows, self.layout.size());
        let padded = size as f64 + 20.0;
        self.dataset.source().is_some() && rows.max(size) as f64 * padded * padded < SMALL_WORK
    }

    /// The columns whose coefficients can matter, ending with the intercept's.
    pub fn movable_columns(&self) -> Vec<usize> {
        if self.penalty.is_smooth() && !self.statistics.is_void[..self.layout.columns].contains(&true) {
            return (0..self.layout.columns + usize::from(self.statistics.intercept)).collect();
        }
        let penalised = self.penalty.penalised();
        let can_move = |j: &usize| {
            let first = self.layout.parameters_of(*j).start;
            // A ridge keeps the coefficient of an empty column at zero.
            let is_idle = self.penalty.is_smooth() && self.statistics.is_void[*j] && self.statistics.square[*j] == 0.0;
            penalised[first] && !is_idle || !self.statistics.is_void[*j] && !self.penalty.is_fixed(first)
        };
        (0..=self.layout.columns).filter(can_move).collect()
    }

    /// How many leading parameters the model has: all, or all but the intercepts.
    pub fn fitted_parameters(&self) -> usize {
        if self.statistics.intercept { self.layout.size() } else { self.layout.size() - self.outputs() }
    }

    pub fn movable_parameters(&self) -> Vec<usize> {
        self.layout.parameters_of_all(&self.movable_columns())
    }

    /// The coefficients nearest zero that the bounds allow, or the model's own, and an intercept near the best for them.
    pub fn first_guess(&self) -> Vec<f64> {
        // Statistics that no fit has measured come with no start.
        let mut params =
            if self.statistics.start.is_empty() { self.textbook_start() } else { self.statistics.start.clone() };
        params.iter_mut().enumerate().for_each(|(i, w)| *w = self.penalty.clamp(i, *w));
        params[self.layout.intercepts()].fill(self.statistics.first_intercept(self.loss.traits().link));
        self.translate(params, Origin::Mean)
    }

    /// Where given steps begin, about `Origin::Zero`: at zero, or at the model's own start.
    pub fn textbook_start(&self) -> Vec<f64> {
        match self.dataset.modelled() {
            Some(modelled) => textbook_start(modelled.model, modelled.replicate),
            None => vec![0.0; self.layout.size()],
        }
    }

    /// One pass. Its vector is a mean, about this origin. Its other sums are left as sums.
    pub fn query(&self, request: Request, params: &[f64]) -> Result<Partial> {
        let matrix_work = match request {
            Request::Hessian { columns, .. } => self.hessian_work(columns.len() * self.layout.outputs),
            Request::HessianRoot(columns) => QR_COST * self.hessian_work(columns.len() * self.layout.outputs),
            Request::FactorHessian(_) => Elimination::price(self),
            Request::Gram(columns) => self.hessian_work(columns.len()),
            Request::GramRoot(columns) => QR_COST * self.hessian_work(columns.len()),
            _ => 0.0,
        };
        self.meter.charge(1.0 / self.stride as f64, self.pass_work() + matrix_work)?;

        let for_kernels = |params: &[f64]| self.about(Origin::Shift).translate(params.to_vec(), Origin::Mean);
        let (shifted_params, shifted_direction);
        let (mut request, mut params) = (request, params);
        if !self.correction().is_empty() {
            shifted_params = for_kernels(params);
            params = &shifted_params;
            if let Request::Product(direction) = request {
                shifted_direction = for_kernels(direction);
                request = Request::Product(&shifted_direction);
            }
        }
        let Self { layout: Layout { outputs, .. }, form, stride, .. } = *self;
        let query = Query { shift: self.shift(), form, stride, ..Query::new(request, params, outputs) };
        let mut sums = self.dataset.answer(self.loss, &query, self.watch)?;
        let scale = 1.0 / sums.loss.weight();
        sums.vector.iter_mut().for_each(|sum| *sum *= scale);
        self.layout.move_gradient(&mut sums.vector, self.correction(), -1.0);
        Ok(sums)
    }

    /// The objective and its gradient.
    pub fn evaluate(&self, params: Vec<f64>) -> Result<Point> {
        self.evaluate_with(Request::Gradient, params)
    }

    /// The objective, with what else `request` asks for.
    pub fn evaluate_with(&self, request: Request, params: Vec<f64>) -> Result<Point> {
        Ok(self.point_of(self.query(request, &params)?, params))
    }

    /// The point at which `query` has given these sums.
    pub fn point_of(&self, sums: Partial, params: Vec<f64>) -> Point {
        let (risk, weight) = (sums.loss.mean(), sums.loss.weight());
        let point = self.with_penalty(Point {
            params,
            value: risk,
            risk,
            gradient: sums.vector,
            slope_squares: sums.slope_squares / weight,
            curvature: sums.curvature / weight,
            weight,
            hessian: sums.matrix.map(|sum| match sums.is_triangle {
                true => sum * weight.sqrt().recip(),
                false => symmetric(sum, 1.0 / weight),
            }),
            factor_hessian: sums.factor_hessian.map(|sums| Arc::new(sums.finish(1.0 / weight))),
        });
        let is_finite = sums.overflow.is_none() && point.value.is_finite() && sum(&point.gradient).is_finite();
        Point { value: if is_finite { point.value } else { f64::INFINITY }, ..point }
    }

    /// The objective alone.
    pub fn value(&self, params: &[f64]) -> Result<f64> {
        Ok(self.evaluate_with(Request::Value, params.to_vec())?.value)
    }

    /// As `evaluate`, but the gradient may be left empty. If the coefficients are all zero, X is not read.
    pub fn evaluate_lightly(&self, params: Vec<f64>) -> Result<Point> {
        // Given steps need no slopes to choose their scale by.
        if !self.is_linear() && self.origin == Origin::Zero {
            return self.evaluate_with(Request::Value, params);
        }
        if !self.is_linear() || params[self.layout.coefficients()].iter().any(|w| *w != 0.0) {
            return self.evaluate(params);
        }
        let intercepts = params[self.layout.intercepts()].to_vec();
        let point = self.without_columns(|null| null.evaluate(intercepts))?;
        Ok(Point { params, gradient: Vec::new(), ..point })
    }

    /// Lends the objective of the null model: the intercept alone. Every model that is not linear is held against one.
    pub fn without_columns<T>(&self, job: impl FnOnce(&Objective) -> T) -> T {
        let layout = Layout { columns: 0, outputs: self.outputs() };
        let (mut dataset, mut statistics) = (self.dataset, self.statistics.with_columns(Default::default()));
        if let Some(modelled) = self.dataset.modelled() {
            (dataset, statistics.intercept, statistics.is_void) = (modelled.rows, true, vec![false]);
        }
        job(&Objective { dataset, layout, statistics: &statistics, penalty: &Penalty::none(layout.size()), ..*self })
    }

    /// Adds the penalty to a point of the risk alone.
    pub fn with_penalty(&self, mut point: Point) -> Point {
        self.add_ridge_gradient(&mut point, 1.0);
        Point { value: point.risk + self.penalty.value(&point.params), ..point }
    }

    /// Undoes `with_penalty`.
    pub fn without_penalty(&self, mut point: Point) -> Point {
        self.add_ridge_gradient(&mut point, -1.0);
        Point { value: point.risk, ..point }
    }

    fn add_ridge_gradient(&self, point: &mut Point, sign: f64) {
        let terms = point.gradient.iter_mut().zip(&point.params).zip(self.penalty.ridge());
        terms.for_each(|((slope, w), ridge)| *slope += sign * ridge * w);
    }

    /// The mean of x·xᵀ over these columns, and the total weight.
    pub fn gram(&self, columns: &[usize]) -> Result<(Mat<f64>, f64)> {
        let sums = self.query(Request::Gram(columns), &vec![0.0; self.layout.size()])?;
        let weight = sums.loss.weight();
        Ok((symmetric(sums.matrix.expect("asked for"), 1.0 / weight), weight))
    }

    /// The Hessian of the risk over these columns, and the total weight.
    pub fn hessian(&self, params: &[f64], columns: &[usize]) -> Result<(Mat<f64>, f64)> {
        if self.kind() == Kind::Quadratic {
            return self.gram(columns).map(|(gram, weight)| (gram * 2.0, weight));
        }
        let point = self.evaluate_with(Request::Hessian { columns, basis: None }, params.to_vec())?;
        Ok((point.hessian.expect("asked for"), point.weight))
    }

    /// The triangular factor that `request` asks for, scaled so that its square is a mean.
    pub fn root(&self, request: Request, params: &[f64]) -> Result<Mat<f64>> {
        let sums = self.query(request, params)?;
        Ok(sums.matrix.expect("asked for") * (1.0 / sums.loss.weight().sqrt()))
    }

    /// The Hessian of the risk times `direction`.
    pub fn hessian_product(&self, params: &[f64], direction: &[f64]) -> Result<Vec<f64>> {
        Ok(self.query(Request::Product(direction), params)?.vector)
    }

    /// The mean of x·xᵀ times `direction`, which has one entry for each column and one for the intercept.
    pub fn gram_product(&self, direction: &[f64]) -> Result<Vec<f64>> {
        let (squared, layout) = (by_name("gram", &[])?, Layout { outputs: 1, ..self.layout });
        let least_squares = Objective { loss: &*squared, layout, form: Form::default(), ..*self };
        let at = if self.is_linear() { vec![0.0; direction.len()] } else { self.first_guess() };
        let product = least_squares.hessian_product(&at, direction)?;
        Ok(product.into_iter().map(|value| 0.5 * value).collect())
    }

    /// For each parameter, the mean over the rows of its column's square times the `weighting`.
    /// Weighted by curvature, that is the diagonal of the Hessian, averaged over the outputs.
    pub fn weighted_squares(&self, params: &[f64], weighting: Weighting) -> Result<Vec<f64>> {
        if self.model().is_some_and(|model| !model.is_identified()) {
            let point = self.evaluate(params.to_vec())?;
            let term = if let Weighting::Slope = weighting { point.slope_squares.sqrt() } else { point.curvature };
            return Ok(self.statistics.square.iter().map(|square| term * square).collect());
        }
        let sums = self.query(Request::WeightedMoments(weighting), params)?;
        let (all, total_weight) = (sums.moments[self.layout.columns], sums.loss.weight());
        let of_column = |j: usize| {
            if all.count == 0 || j == self.layout.columns {
                return all.weight / total_weight;
            }
            let column = sums.moments[j].with_zeros(&all);
            let origin = self.shift().get(j).unwrap_or(&0.0) + self.correction().get(j).unwrap_or(&0.0);
            (column.variance() + (column.mean() - origin).powi(2)) * all.weight / total_weight
        };
        Ok((0..self.layout.size()).map(|i| of_column(self.layout.column_of(i))).collect())
    }

    /// For each parameter the inverse of its curvature, given that of the loss. Zero for those that cannot move.
    pub fn inverse_curvatures(&self, loss_curvature: f64) -> Vec<f64> {
        let mut inverses = vec![0.0; self.layout.size()];
        for i in self.movable_parameters() {
            let curvature = loss_curvature * self.mean_square(i) + self.penalty.ridge()[i];
            inverses[i] = 1.0 / if curvature > 0.0 { curvature } else { loss_curvature };
        }
        inverses
    }

    /// The columns whose class coefficients can be made to sum to zero without raising the objective.
    pub fn centred_columns(&self) -> Vec<usize> {
        if !self.layout.has_class_shift() {
            return Vec::new();
        }
        let unconstrained = self.penalty.unconstrained();
        let is_centred = |j: &usize| self.penalty.is_smooth() || unconstrained[self.layout.parameters_of(*j).start];
        (0..=self.layout.columns).filter(is_centred).collect()
    }

    /// Makes the class coefficients of those columns sum to zero.
    pub fn centre_classes(&self, params: &mut [f64]) {
        self.centred_columns().into_iter().for_each(|j| self.layout.centre_classes(params, j));
    }
}

/// `from` + `length` × `direction`
pub fn moved(from: &[f64], length: f64, direction: &[f64]) -> Vec<f64> {
    let mut to = from.to_vec();
    axpy(length, direction, &mut to);
    to
}

/// `to` − `from`
pub fn difference(to: &[f64], from: &[f64]) -> Vec<f64> {
    moved(to, -1.0, from)
}
