//! When the Hessian is measured, on how many rows, and how it is kept up to date in between.

use faer::{Col, Mat};

use crate::Result;
use crate::loss::Kind;
use crate::objective::{Objective, Point, VALUE_ROUNDING, difference};
use crate::query::Request;
use crate::solver::quadratic::Curvature;

/// A sample for the Hessian has between these many rows for each parameter: from a rough one to three digits' worth.
const ROWS_A_PARAMETER: (usize, usize) = (30, 2000);
/// It also has at least this many rows, and one row in this many.
const LEAST_ROWS: usize = 4096;
const LONGEST_STRIDE: usize = 64;
/// A sample that has misled is replaced by one this many times larger.
const SAMPLE_GROWTH: usize = 4;
/// A Hessian that costs at most this many gradients is measured with every gradient.
const CHEAP: usize = 3;
/// If the line search takes a length outside this range, the Hessian was too far off to be updated.
const PLAUSIBLE_LENGTHS: std::ops::Range<f64> = 0.2..5.0;
/// Ratios of one step's decrease to the last's, from which progress is slow or has nearly ceased.
const SLOW: f64 = 0.2;
const STAGNANT: f64 = 0.5;
/// BFGS skips a step that saw less than this share of the modelled curvature.
const LEAST_SEEN: f64 = 1e-4;

#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub enum Hessians {
    /// From all rows, at every iterate.
    Exact,
    /// From a sample (Byrd, Chin, Neveitt and Nocedal 2011), and kept up to date by BFGS while that is enough.
    #[default]
    Subsampled,
}

pub struct Hessian {
    /// As the pass gave it.
    pub measured: Curvature,
    /// With BFGS updates, if there were any.
    pub updated: Option<Curvature>,
    pub at: Vec<f64>,
    pub stride: usize,
    /// The sample's share of the total weight.
    pub share: f64,
    /// Steps since it was measured. A quadratic's does not age.
    pub age: usize,
}

/// The Hessian over some columns.
#[derive(Default)]
pub struct Gauge {
    pub policy: Hessians,
    columns: Vec<usize>,
    pub current: Option<Hessian>,
    /// The longest stride that slow progress has left, if it has set one.
    stride_limit: Option<usize>,
    /// Whether it is measured as a triangular factor.
    is_root: bool,
}

impl Gauge {
    pub fn new(policy: Hessians) -> Self {
        Self { policy, ..Self::default() }
    }

    pub fn columns(&self) -> &[usize] {
        &self.columns
    }

    pub fn set_columns(&mut self, columns: Vec<usize>) {
        if columns != self.columns {
            (self.columns, self.current) = (columns, None);
        }
    }

    pub fn hessian(&self) -> &Hessian {
        self.current.as_ref().expect("measured before it is used")
    }

    /// What a Hessian of all rows costs, in gradients.
    fn cost(&self, objective: &Objective) -> usize {
        let (shape, outputs) = (objective.shape(), objective.layout.outputs);
        let entries = (shape.rows.max(1) * (shape.entries + 1) * outputs) as f64;
        2 + (objective.hessian_work(self.columns.len() * outputs) / entries) as usize
    }

    /// The stride of a sample that is large enough to be accurate, and no dearer than a pass or two.
    fn stride(&self, objective: &Objective) -> usize {
        let may_sample = self.policy == Hessians::Subsampled
            && !self.is_root
            && objective.dataset.can_sample()
            && !matches!(objective.kind(), Kind::Quadratic | Kind::Kinked);
        let (rows, size) = (objective.shape().rows, (self.columns.len() * objective.layout.outputs).max(1));
        let affordable =
            (rows / (2 * self.cost(objective))).clamp(ROWS_A_PARAMETER.0 * size, ROWS_A_PARAMETER.1 * size);
        let stride = rows / affordable.max(rows / LONGEST_STRIDE).max(LEAST_ROWS);
        if may_sample && stride >= 3 { stride.min(self.stride_limit.unwrap_or(stride)) } else { 1 }
    }

    /// What the pass at the next iterate should compute: the Hessian too, if it would be measured there anyway.
    pub fn next_request(&self, objective: &Objective) -> Request<'_> {
        let is_cheap = self.cost(objective) <= CHEAP || objective.dataset.source().is_none() || objective.is_small();
        let is_due = match objective.kind() {
            Kind::Quadratic => self.current.is_none(),
            kind => kind == Kind::Kinked || self.policy == Hessians::Exact || is_cheap,
        };
        let fuses = is_due && !self.is_root && !self.columns.is_empty() && self.stride(objective) == 1;
        if fuses { Request::Hessian { columns: &self.columns, basis: None } } else { Request::Gradient }
    }

    /// Measures at the point, or takes the Hessian that came with it.
    pub fn measure(&mut self, objective: &Objective, point: &mut Point) -> Result<()> {
        crate::afford(super::Newton::values(self.columns.len() * objective.layout.outputs) as usize)?;
        let (measured, stride, weight) = match point.hessian.take() {
            _ if self.columns.is_empty() => (Curvature::Gram(Mat::new()), 1, point.weight),
            _ if self.is_root => {
                (Curvature::Root(objective.root(Request::HessianRoot(&self.columns), &point.params)?), 1, point.weight)
            }
            Some(gram) => (Curvature::Gram(gram), 1, point.weight),
            None => {
                let stride = self.stride(objective);
                let (gram, weight) = objective.sampled(stride).hessian(&point.params, &self.columns)?;
                (Curvature::Gram(gram), stride, weight)
            }
        };
        if weight == 0.0 && stride > 1 {
            self.stop_sampling();
            return self.measure(objective, point);
        }
        let (at, share) = (point.params.clone(), weight / point.weight);
        self.current = Some(Hessian { measured, updated: None, at, stride, share, age: 0 });
        Ok(())
    }

    /// Measures, unless there is a Hessian and none came with the point.
    pub fn ensure(&mut self, objective: &Objective, point: &mut Point) -> Result<()> {
        if self.current.is_none() || point.hessian.is_some() { self.measure(objective, point) } else { Ok(()) }
    }

    pub fn stop_sampling(&mut self) {
        (self.current, self.stride_limit) = (None, Some(1));
    }

    /// From now on it measures triangular factors.
    pub fn switch_to_roots(&mut self) {
        if !std::mem::replace(&mut self.is_root, true) {
            self.current = None;
        }
    }

    /// Discards a Hessian that is old, or else one from a sample. Returns false if it was neither.
    pub fn discard_if_inexact(&mut self) -> bool {
        match self.current {
            Some(Hessian { age: 1.., .. }) => self.current = None,
            Some(Hessian { stride: 2.., .. }) => self.stop_sampling(),
            _ => return false,
        }
        true
    }

    /// Discards an old Hessian if the decrease has shrunk by only this ratio, and a new one would pay for itself.
    pub fn discard_if_slow(&mut self, objective: &Objective, ratio: f64) {
        let Hessian { age, stride, .. } = *self.hessian();
        // Passes with an old Hessian may cost as much as a new one, but no more.
        let is_due = 2 * age * stride >= self.cost(objective) || ratio > STAGNANT;
        if is_due && age > usize::from(stride > 1) {
            if stride > 1 && ratio > SLOW {
                self.stride_limit = Some(stride.div_ceil(SAMPLE_GROWTH));
            }
            self.current = None;
        }
    }

    /// Follows a line search that took this length from one point to the other, or that found nothing.
    pub fn follow(&mut self, objective: &Objective, from: &Point, found: Option<&(Point, f64)>) {
        if objective.kind() == Kind::Quadratic {
            return;
        }
        let (Some((to, length)), Some(mut hessian)) = (found, self.current.take()) else { return self.stop_sampling() };
        if *length < PLAUSIBLE_LENGTHS.start && hessian.age == 0 && hessian.stride > 1 {
            self.stride_limit = Some(hessian.stride.div_ceil(SAMPLE_GROWTH));
        }
        let may_update = self.policy == Hessians::Subsampled && objective.kind() != Kind::Kinked && !self.is_root;
        if may_update && PLAUSIBLE_LENGTHS.contains(length) && to.hessian.is_none() {
            let mut gram = hessian.updated.take().unwrap_or_else(|| hessian.measured.clone()).into_gram();
            update_by_bfgs(&mut gram, objective, &objective.layout.parameters_of_all(&self.columns), [from, to]);
            self.current = Some(Hessian { updated: Some(Curvature::Gram(gram)), age: hessian.age + 1, ..hessian });
        }
    }
}

/// Makes `hessian` agree with the change of the risk's gradient between two points.
fn update_by_bfgs(hessian: &mut Mat<f64>, objective: &Objective, parameters: &[usize], [from, to]: [&Point; 2]) {
    let (step, change) = (difference(&to.params, &from.params), difference(&to.gradient, &from.gradient));
    let ridge = objective.penalty.ridge();
    let change = Col::from_fn(parameters.len(), |a| change[parameters[a]] - ridge[parameters[a]] * step[parameters[a]]);
    let step = Col::from_fn(parameters.len(), |a| step[parameters[a]]);
    let expected = &*hessian * &step;
    let (seen, modelled) = (step.transpose() * &change, step.transpose() * &expected);
    let rounding = VALUE_ROUNDING * to.value.abs() + objective.parameter_rounding(to);
    if seen > LEAST_SEEN * modelled && modelled > 0.0 && seen > rounding {
        *hessian += &change * change.transpose() * (1.0 / seen) - &expected * expected.transpose() * (1.0 / modelled);
    }
}
