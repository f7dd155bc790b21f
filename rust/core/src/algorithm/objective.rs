//! The objective as algorithms see it: means in place of sums, the penalty included, in a chosen frame.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use faer::{Mat, MatRef};

use super::Survey;
use crate::data::Shape;
use crate::loss::{Kind, Link, Loss, Smoothing, by_name};
use crate::penalty::Penalty;
use crate::risk::{Oracle, Request, Sums, Want};
use crate::simd::axpy;
use crate::{Result, Watch};

/// Counts passes over the data, in millionths.
#[derive(Default)]
pub struct Meter(AtomicU64);

impl Meter {
    pub fn add(&self, stride: usize) {
        self.0.fetch_add(1_000_000 / stride as u64, Relaxed);
    }

    pub fn reset(&self) {
        self.0.store(0, Relaxed);
    }

    pub fn passes(&self) -> f64 {
        self.0.load(Relaxed) as f64 / 1e6
    }
}

/// The point of input space whose score the intercept is. Coefficients are in the user's units in every frame.
#[derive(Clone, Copy, PartialEq)]
pub enum Frame {
    /// Zero.
    Raw,
    /// The survey's shift, which the kernels subtract. Matrices need this frame.
    Shifted,
    /// The mean. What the kernels do not subtract is corrected afterwards, so sparse data stays sparse.
    Centred,
}

#[derive(Clone, Default)]
pub struct Point {
    pub params: Vec<f64>,
    /// Risk plus penalty. Infinite where anything overflowed.
    pub value: f64,
    pub risk: f64,
    /// Of the risk and the smooth penalty.
    pub gradient: Vec<f64>,
    /// Means over the rows.
    pub slope_squares: f64,
    pub curvature: f64,
    pub weight: f64,
    /// The Hessian of the risk, if it was asked for.
    pub hessian: Option<Mat<f64>>,
}

impl Point {
    /// A typical curvature of the loss. Where the loss is flat, it is that of a parabola with the same slope and value.
    pub fn stiffness(&self) -> f64 {
        let stiffness = self.curvature.max(if self.risk > 0.0 { 0.5 * self.slope_squares / self.risk } else { 0.0 });
        if stiffness > 1e-200 && stiffness.is_finite() { stiffness } else { 1.0 }
    }
}

#[derive(Clone, Copy)]
pub struct Objective<'a> {
    pub oracle: &'a dyn Oracle,
    pub loss: &'a dyn Loss,
    pub outputs: usize,
    pub survey: &'a Survey,
    pub penalty: &'a Penalty,
    pub meter: &'a Meter,
    pub watch: &'a Watch<'a>,
    pub frame: Frame,
    pub stride: usize,
    pub smoothing: Smoothing,
}

impl<'a> Objective<'a> {
    pub fn new(
        oracle: &'a dyn Oracle,
        loss: &'a dyn Loss,
        outputs: usize,
        survey: &'a Survey,
        penalty: &'a Penalty,
        meter: &'a Meter,
        watch: &'a Watch,
    ) -> Self {
        let (frame, smoothing) = (Frame::Shifted, Smoothing::default());
        Self { oracle, loss, outputs, survey, penalty, meter, watch, frame, stride: 1, smoothing }
    }

    pub fn framed(&self, frame: Frame) -> Self {
        Self { frame, ..*self }
    }

    pub fn sampled(&self, stride: usize) -> Self {
        Self { stride, ..*self }
    }

    pub fn smoothed(&self, smoothing: Smoothing) -> Self {
        Self { smoothing, ..*self }
    }

    pub fn kind(&self) -> Kind {
        self.loss.traits().kind
    }

    /// Whether the curvature jumps, and is zero over whole regions.
    pub fn is_piecewise(&self) -> bool {
        matches!(self.kind(), Kind::PiecewiseQuadratic | Kind::Kinked)
    }

    pub fn columns(&self) -> usize {
        self.survey.square.len() - 1
    }

    pub fn size(&self) -> usize {
        (self.columns() + 1) * self.outputs
    }

    pub fn shape(&self) -> Shape {
        let shape = self.oracle.shape();
        Shape { rows: shape.rows / self.stride, entries: shape.entries.min(self.columns()), ..shape }
    }

    pub fn can_sample(&self) -> bool {
        self.oracle.shape().picks && self.oracle.source().is_some()
    }

    /// Whether a few more passes, even with Hessians, would go unnoticed.
    pub fn is_small(&self) -> bool {
        let (shape, size) = (self.shape(), self.size());
        self.oracle.source().is_some() && shape.rows.max(size) as f64 * (size as f64 + 20.0).powi(2) < 1e9
    }

    /// The columns whose coefficients can matter, ending with the intercept's.
    pub fn movable(&self) -> Vec<usize> {
        let penalised = self.penalty.penalised();
        let (penalty, outputs) = (self.penalty, self.outputs);
        let pinned = |j: usize| penalty.lower[j * outputs] == penalty.upper[j * outputs] && !penalised[j * outputs];
        (0..=self.columns()).filter(|j| (!self.survey.idle[*j] || penalised[j * outputs]) && !pinned(*j)).collect()
    }

    /// The parameters of these columns.
    pub fn parameters_of(&self, columns: &[usize]) -> Vec<usize> {
        columns.iter().flat_map(|j| j * self.outputs..(j + 1) * self.outputs).collect()
    }

    pub fn shift(&self) -> &'a [f64] {
        if self.frame == Frame::Raw { &[] } else { &self.survey.shift }
    }

    fn lift(&self) -> &'a [f64] {
        if self.frame == Frame::Centred { &self.survey.lift } else { &[] }
    }

    /// Adds `sign` × the score of `origin` to the intercepts.
    fn move_origin(&self, params: &mut [f64], origin: &[f64], sign: f64) {
        let (coef, intercepts) = params.split_at_mut(self.size() - self.outputs);
        for (k, intercept) in intercepts.iter_mut().enumerate() {
            *intercept +=
                sign * origin.iter().zip(coef.iter().skip(k).step_by(self.outputs)).map(|(x, w)| x * w).sum::<f64>();
        }
    }

    /// Rewrites parameters of another frame in this one.
    pub fn adopt(&self, mut params: Vec<f64>, from: Frame) -> Vec<f64> {
        let from = self.framed(from);
        for (theirs, ours) in [(from.lift(), self.lift()), (from.shift(), self.shift())] {
            if theirs.len() != ours.len() {
                self.move_origin(&mut params, theirs, -1.0);
                self.move_origin(&mut params, ours, 1.0);
            }
        }
        params
    }

    /// Rewrites a point of the raw or the centred frame in the shifted one, which this must be.
    pub fn adopt_point(&self, point: &Point, from: Frame) -> Point {
        let mut moved = Point { params: self.adopt(point.params.clone(), from), ..point.clone() };
        match from {
            Frame::Raw => self.move_gradient(&mut moved.gradient, self.shift(), -1.0),
            Frame::Shifted => (),
            Frame::Centred => self.move_gradient(&mut moved.gradient, &self.survey.lift, 1.0),
        }
        moved
    }

    /// Adds `sign` × `origin` × the intercepts' slopes to those of the coefficients.
    pub fn move_gradient(&self, gradient: &mut [f64], origin: &[f64], sign: f64) {
        let Some((coef, intercepts)) = gradient.split_at_mut_checked(self.size() - self.outputs) else { return };
        for (slopes, x) in coef.chunks_exact_mut(self.outputs).zip(origin) {
            slopes.iter_mut().zip(&*intercepts).for_each(|(slope, intercept)| *slope += sign * x * intercept);
        }
    }

    /// Zero coefficients, and an intercept near the best for them.
    pub fn null_guess(&self) -> Vec<f64> {
        let (Survey { y, offset, .. }, mut params) = (self.survey, vec![0.0; self.size()]);
        let share = if y.low < 0.0 { 0.5 * (y.mean() + 1.0) } else { y.mean() };
        let score = match self.loss.traits().link {
            Link::Identity => y.mean(),
            Link::Log => y.mean().ln(),
            Link::Logit => (share / (1.0 - share)).ln(),
            Link::Margin => f64::NAN,
        };
        if self.survey.intercept && score.is_finite() {
            params[self.size() - 1] = score - offset.mean();
        }
        params
    }

    /// One pass. Its vector is a mean, in this frame.
    pub fn run(&self, want: Want, params: &[f64]) -> Result<Sums> {
        let for_kernels = |params: &[f64]| self.framed(Frame::Shifted).adopt(params.to_vec(), Frame::Centred);
        let lifted = (!self.lift().is_empty()).then(|| {
            (for_kernels(params), if let Want::Product(direction) = want { for_kernels(direction) } else { vec![] })
        });
        let (want, params) = match (&lifted, want) {
            (Some((params, direction)), Want::Product(_)) => (Want::Product(direction), &params[..]),
            (Some((params, _)), _) => (want, &params[..]),
            (None, _) => (want, params),
        };
        let Self { outputs, smoothing, stride, .. } = *self;
        let request = Request { want, params, outputs, shift: self.shift(), smoothing, stride };
        let mut sums = self.oracle.run(self.loss, &request, self.watch)?;
        self.meter.add(stride);
        let scale = 1.0 / sums.loss.weight();
        sums.vector.iter_mut().for_each(|sum| *sum *= scale);
        self.move_gradient(&mut sums.vector, self.lift(), -1.0);
        Ok(sums)
    }

    /// The objective, with what else `want` asks for.
    pub fn evaluate_with(&self, want: Want, params: Vec<f64>) -> Result<Point> {
        let Sums { loss, slope_squares, curvature, vector: gradient, matrix, overflow, .. } =
            self.run(want, &params)?;
        let (risk, weight) = (loss.mean(), loss.weight());
        let (slope_squares, curvature) = (slope_squares / weight, curvature / weight);
        let hessian = matrix.map(|sum| symmetric(sum, 1.0 / weight));
        let point = Point { params, value: risk, risk, gradient, slope_squares, curvature, weight, hessian };
        let point = self.penalised(point, 1.0);
        let sound = overflow.is_none() && point.value.is_finite() && point.gradient.iter().all(|g| g.is_finite());
        Ok(Point { value: if sound { point.value } else { f64::INFINITY }, ..point })
    }

    /// Adds the penalty to a point, or with a `sign` of −1 takes it away.
    pub fn penalised(&self, mut point: Point, sign: f64) -> Point {
        let (Point { params, gradient, value, risk, .. }, penalty) = (&mut point, self.penalty);
        gradient.iter_mut().zip(&*params).zip(&penalty.l2).for_each(|((g, w), l2)| *g += sign * l2 * w);
        *value = *risk + sign.max(0.0) * (penalty.smooth_value(params) + penalty.sharp_value(params));
        point
    }

    pub fn evaluate(&self, params: Vec<f64>) -> Result<Point> {
        self.evaluate_with(Want::Gradient, params)
    }

    /// As `evaluate`, but if the coefficients are all zero it does not read X, and the gradient is left empty.
    pub fn evaluate_lightly(&self, params: Vec<f64>) -> Result<Point> {
        let (coef, intercepts) = params.split_at(self.size() - self.outputs);
        if coef.iter().any(|w| *w != 0.0) {
            return self.evaluate(params);
        }
        let (survey, penalty) = (self.survey.without_columns(), Penalty::none(self.outputs));
        let point = Objective { survey: &survey, penalty: &penalty, ..*self }.evaluate(intercepts.to_vec())?;
        Ok(Point { params, gradient: Vec::new(), ..point })
    }

    /// The mean of x·xᵀ over these columns, and the total weight.
    pub fn gram(&self, columns: &[usize]) -> Result<(Mat<f64>, f64)> {
        let sums = self.run(Want::Gram(columns), &vec![0.0; self.size()])?;
        let weight = sums.loss.weight();
        Ok((symmetric(sums.matrix.expect("asked for"), 1.0 / weight), weight))
    }

    /// The Hessian of the risk, and the total weight.
    pub fn hessian(&self, params: &[f64], columns: &[usize], basis: Option<MatRef<f64>>) -> Result<(Mat<f64>, f64)> {
        if self.kind() == Kind::Quadratic && basis.is_none() {
            return self.gram(columns).map(|(gram, weight)| (gram * 2.0, weight));
        }
        let point = self.evaluate_with(Want::Hessian { columns, basis }, params.to_vec())?;
        Ok((point.hessian.expect("asked for"), point.weight))
    }

    /// The Hessian of the risk times `direction`.
    pub fn product(&self, params: &[f64], direction: &[f64]) -> Result<Vec<f64>> {
        Ok(self.run(Want::Product(direction), params)?.vector)
    }

    /// The mean of x·xᵀ times `direction`, which has one entry for each column and one for the intercept.
    pub fn gram_product(&self, direction: &[f64]) -> Result<Vec<f64>> {
        let (squared, zero) = (by_name("squared", &[])?, vec![0.0; direction.len()]);
        let product = Objective { loss: &*squared, outputs: 1, ..*self }.product(&zero, direction)?;
        Ok(product.into_iter().map(|value| 0.5 * value).collect())
    }

    /// A column's mean square in this frame.
    pub fn square(&self, column: usize) -> f64 {
        if self.lift().is_empty() { self.survey.square[column] } else { self.survey.variance[column] }
    }

    /// For each parameter the inverse of its curvature, given that of the loss. Zero for those that cannot move.
    pub fn steps(&self, stiffness: f64) -> Vec<f64> {
        let mut steps = vec![0.0; self.size()];
        for i in self.parameters_of(&self.movable()) {
            let curvature = stiffness * self.square(i / self.outputs) + self.penalty.l2[i];
            steps[i] = 1.0 / if curvature > 0.0 { curvature } else { stiffness };
        }
        steps
    }
}

/// `from` + `length` × `direction`
pub fn moved(from: &[f64], length: f64, direction: &[f64]) -> Vec<f64> {
    let mut to = from.to_vec();
    axpy(length, direction, &mut to);
    to
}

/// Scales a lower triangle and mirrors it.
fn symmetric(mut matrix: Mat<f64>, scale: f64) -> Mat<f64> {
    for j in 0..matrix.ncols() {
        for i in j..matrix.nrows() {
            matrix[(i, j)] *= scale;
            matrix[(j, i)] = matrix[(i, j)];
        }
    }
    matrix
}
