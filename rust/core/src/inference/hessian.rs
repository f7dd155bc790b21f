//! Measures the Hessians of a fitted problem over its free parameters.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use faer::Mat;

use super::penalty::PenaltyHessian;
use super::{Fitted, levels};
use crate::certify::Rank;
use crate::fit::Problem;
use crate::linalg::symmetric;
use crate::loss::{Form, Loss};
use crate::objective::{ColumnStatistics, Meter, Needs, Objective, Origin};
use crate::penalty::Penalty;
use crate::query::{FactorHessian, Partial, Query, Request};
use crate::{Result, Watch, afford};

/// A covariance holds at most about this many matrices of the size of its basis at a time.
const MATRICES: usize = 8;

/// For each parameter, whether the model has it and it lies on no kink or bound.
pub fn free_parameters(penalty: &Penalty, params: &[f64], outputs: usize, intercept: bool) -> Vec<bool> {
    let mut free: Vec<bool> = penalty.active(params).into_iter().map(|is_active| !is_active).collect();
    free[params.len() - outputs..].fill(intercept);
    free
}

/// A loss in some form, and the parameters at which it is taken.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub loss: &'a dyn Loss,
    pub form: Form,
    pub params: &'a [f64],
}

pub enum Matrix {
    /// With the penalty's.
    Dense(Mat<f64>),
    /// Without it.
    Factors(Arc<FactorHessian>),
}

/// What one pass finds at a site. Values are means over the rows.
pub struct Hessian {
    pub matrix: Matrix,
    /// Of the risk and the penalty, by place.
    pub gradient: Vec<f64>,
    pub risk: f64,
    pub curvature: f64,
    /// The mean square of the loss's slope over its mean curvature, for one row of them all.
    pub typical_variance: f64,
    /// The total weight of the rows.
    pub weight: f64,
}

/// The free parameters of a fit. Vectors and matrices over them have an entry, or *place*, for each of `parameters`.
pub struct Space<'a> {
    pub fitted: &'a Fitted<'a>,
    pub watch: &'a Watch<'a>,
    /// Those that have a free parameter, and the intercept's.
    pub columns: Vec<usize>,
    pub parameters: Vec<usize>,
    /// The places that a Hessian is inverted over.
    pub moving: Vec<usize>,
    /// The columns of the factors that are eliminated, the widest first. If there are any, places are columns.
    pub large_factors: Vec<Range<usize>>,
    /// In the units of the columns.
    pub penalty: Penalty,
    pub penalty_hessian: PenaltyHessian,
    /// The positions in `columns` of those whose classes sum to zero.
    centred: Vec<usize>,
    statistics: OnceLock<ColumnStatistics>,
}

impl<'a> Space<'a> {
    pub fn new(fitted: &'a Fitted<'a>, may_eliminate: bool, watch: &'a Watch<'a>) -> Result<Self> {
        let (Problem { outputs, intercept, standardize, .. }, params) = (&fitted.problem, fitted.params);
        let (layout, mut penalty, known) = (fitted.layout(), fitted.problem.penalty.clone(), OnceLock::new());
        let free = free_parameters(&penalty, params, *outputs, *intercept);
        let has_place = |j: &usize| *j == layout.columns || free[layout.parameters_of(*j)].contains(&true);
        let columns: Vec<usize> = (0..=layout.columns).filter(has_place).collect();
        let parameters = layout.parameters_of_all(&columns);
        let may_eliminate = may_eliminate && parameters.len() == layout.size() && penalty.groups().is_empty();
        let large_factors = if may_eliminate { levels::large_factors(&fitted.problem) } else { Vec::new() };
        let others = parameters.len() - large_factors.iter().map(Range::len).sum::<usize>();
        afford(MATRICES.saturating_mul(parameters.len().saturating_mul(others)))?;
        if *standardize {
            let statistics = statistics(fitted, watch)?;
            penalty = penalty.standardized(|i| statistics.deviation(layout.column_of(i)));
            known.get_or_init(|| statistics);
        }

        // Adding a number to all classes of a column changes no loss. So the last class is held while the Hessian is
        // inverted, and the basis is then made to sum to zero over the classes.
        let is_centred = |j: usize| layout.has_class_shift() && !free[layout.parameters_of(j)].contains(&false);
        let is_held = |i: usize| !free[i] || (i + 1).is_multiple_of(*outputs) && is_centred(layout.column_of(i));
        Ok(Self {
            moving: (0..parameters.len()).filter(|place| !is_held(parameters[*place])).collect(),
            centred: (0..columns.len()).filter(|at| is_centred(columns[*at])).collect(),
            penalty_hessian: PenaltyHessian::new(&penalty, params, layout, &columns, is_centred),
            statistics: known,
            fitted,
            watch,
            columns,
            parameters,
            large_factors,
            penalty,
        })
    }

    /// The fit's own loss at its solution.
    pub fn solution(&self) -> Site<'a> {
        Site { loss: self.fitted.problem.loss, form: Form::default(), params: self.fitted.params }
    }

    pub fn column_at(&self, place: usize) -> usize {
        self.columns[place / self.fitted.problem.outputs]
    }

    /// The first call takes a pass.
    pub fn statistics(&self) -> Result<&ColumnStatistics> {
        if let Some(known) = self.statistics.get() {
            return Ok(known);
        }
        let measured = statistics(self.fitted, self.watch)?;
        Ok(self.statistics.get_or_init(|| measured))
    }

    pub fn objective<'s>(&'s self, meter: &'s Meter) -> Result<Objective<'s>> {
        let (Problem { dataset, loss, .. }, layout) = (&self.fitted.problem, self.fitted.layout());
        let (statistics, penalty, watch) = (self.statistics()?, &self.penalty, self.watch);
        let (dataset, loss, origin, form) = (*dataset, *loss, Origin::Shift, Form::default());
        Ok(Objective { dataset, loss, layout, statistics, penalty, meter, watch, origin, stride: 1, form })
    }

    pub fn ask(&self, site: Site, request: Request) -> Result<Partial> {
        let query = Query { params: site.params, form: site.form, ..self.fitted.query(request) };
        self.fitted.ask(site.loss, &query, self.watch)
    }

    /// By place.
    pub fn penalty_gradient(&self, params: &[f64]) -> Vec<f64> {
        let of_ridge: Vec<f64> = params.iter().zip(self.penalty.ridge()).map(|(w, ridge)| ridge * w).collect();
        let gradient = self.penalty.least_subgradient(params, &of_ridge);
        self.parameters.iter().map(|i| gradient[*i]).collect()
    }

    pub fn measure(&self, site: Site) -> Result<Hessian> {
        let request = match self.large_factors.is_empty() {
            true => Request::Hessian { columns: &self.columns, basis: None },
            false => Request::FactorHessian(self.fitted.problem.dataset.shape().factors),
        };
        let sums = self.ask(site, request)?;
        let (weight, mut gradient) = (sums.loss.weight(), self.penalty_gradient(site.params));
        gradient.iter_mut().zip(&self.parameters).for_each(|(slope, i)| *slope += sums.vector[*i] / weight);
        let matrix = match sums.factor_hessian {
            Some(hessian) => Matrix::Factors(Arc::new(hessian.finish(1.0 / weight))),
            None => {
                let mut hessian = symmetric(sums.matrix.unwrap_or_else(Mat::new), 1.0 / weight);
                self.penalty_hessian.add_to(&mut hessian);
                Matrix::Dense(hessian)
            }
        };
        // The squares are summed over the classes, and the curvature is their mean.
        let slope_squares = sums.slope_squares / self.fitted.problem.outputs as f64;
        let typical_variance = slope_squares / sums.curvature / sums.loss.count as f64;
        let (risk, curvature) = (sums.loss.mean(), sums.curvature / weight);
        Ok(Hessian { matrix, gradient, risk, curvature, typical_variance, weight })
    }

    /// Those of the columns without a penalty that the others can stand in for, by the rule that fits use.
    pub fn aliased_columns(&self, curvature: f64) -> Result<Vec<usize>> {
        let (meter, layout) = (&Meter::default(), self.fitted.layout());
        let objective = self.objective(meter)?;
        let (live, mut aliased): (Vec<usize>, Vec<usize>) =
            self.columns.iter().partition(|j| !objective.statistics.is_void[**j]);
        let unconstrained = self.penalty.unconstrained();
        aliased.retain(|j| unconstrained[layout.parameters_of(*j).start]);
        aliased.extend(Rank::new(&objective, &live, curvature)?.aliased);
        Ok(aliased)
    }

    /// Makes each direction sum to zero over the classes.
    pub fn centre(&self, directions: &mut Mat<f64>) {
        let layout = self.fitted.layout();
        for c in 0..directions.ncols() {
            self.centred.iter().for_each(|at| layout.centre_classes(directions.col_as_slice_mut(c), *at));
        }
    }
}

/// The column statistics about the fit's own shift, which depends on its algorithm.
fn statistics(fitted: &Fitted, watch: &Watch) -> Result<ColumnStatistics> {
    let Problem { dataset, loss, intercept, standardize, .. } = fitted.problem;
    let needs = Needs { exact: standardize, centred: false };
    let mut all =
        ColumnStatistics::measure((dataset, loss, fitted.layout()), intercept, needs, &Meter::default(), watch)?;
    let at = |shift: &[f64], j: usize| shift.get(j).copied().unwrap_or(0.0);
    for j in 0..all.shifted_mean.len() {
        let moved = at(&all.shift, j) - at(fitted.shift, j);
        all.shifted_mean[j] += moved;
        all.extent[j] += moved.abs();
        all.square[j] = all.variance[j] + all.shifted_mean[j].powi(2);
        all.noise[j] = all.noise[j].max(all.precision * all.square[j].sqrt());
    }
    Ok(ColumnStatistics { shift: fitted.shift.to_vec(), ..all })
}
