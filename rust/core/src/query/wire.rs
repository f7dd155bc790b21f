//! A query in the form that travels to the rows. `Partial` travel back.

use std::any::Any;

use faer::{Mat, MatRef};
use serde::{Deserialize, Serialize};

use super::{DualCheck, Each, OuterProducts, Partial, Query, Request, Residuals, Selection, Summing, Weighting};
use crate::data::Factors;
use crate::loss::Form;
use crate::model::{Network, Nonlinear};

#[derive(Serialize, Deserialize)]
enum OwnedRequest {
    Value,
    Risk(bool),
    Gradient,
    Hessian(Vec<usize>, #[serde(with = "crate::data::portable")] Option<Mat<f64>>),
    FactorHessian(Factors),
    Product(Vec<f64>),
    Dual(Vec<f64>, Option<Vec<f64>>),
    Ray,
    Each(Each),
    Moments,
    WeightedMoments(Weighting),
    HessianRoot(Vec<usize>),
    Gram(Vec<usize>),
    GramRoot(Vec<usize>),
    Select(Selection),
    OuterProducts {
        columns: Vec<usize>,
        #[serde(with = "crate::data::portable")]
        basis: Option<Mat<f64>>,
        of_levels: Vec<f64>,
        summing: Summing,
    },
    Residuals(Residuals),
}

/// A `Query` for all rows, which owns its parts.
#[derive(Serialize, Deserialize)]
pub struct OwnedQuery {
    request: OwnedRequest,
    /// A user's own model is code, which must travel beside the query.
    network: Option<Network>,
    params: Vec<f64>,
    outputs: usize,
    shift: Vec<f64>,
    form: Form,
    /// Whether it needs the groups of the partition's rows.
    pub has_groups: bool,
}

impl OwnedQuery {
    pub fn new(query: &Query) -> Self {
        let request = match query.request {
            Request::Value => OwnedRequest::Value,
            Request::Risk { counts } => OwnedRequest::Risk(counts),
            Request::Gradient => OwnedRequest::Gradient,
            Request::Hessian { columns, basis } => {
                OwnedRequest::Hessian(columns.into(), basis.map(|basis| basis.to_owned()))
            }
            Request::FactorHessian(factors) => OwnedRequest::FactorHessian(factors),
            Request::Product(direction) => OwnedRequest::Product(direction.into()),
            Request::Dual(check) => OwnedRequest::Dual(check.step.into(), check.measured_at.map(Vec::from)),
            Request::Ray => OwnedRequest::Ray,
            Request::Each(each) => OwnedRequest::Each(each),
            Request::Select(selection) => OwnedRequest::Select(selection.clone()),
            Request::Moments => OwnedRequest::Moments,
            Request::WeightedMoments(weighting) => OwnedRequest::WeightedMoments(weighting),
            Request::HessianRoot(columns) => OwnedRequest::HessianRoot(columns.into()),
            Request::Gram(columns) => OwnedRequest::Gram(columns.into()),
            Request::GramRoot(columns) => OwnedRequest::GramRoot(columns.into()),
            Request::OuterProducts(OuterProducts { summing, columns, basis, of_levels }) => {
                let (columns, basis, of_levels) = (columns.into(), Some(basis.to_owned()), of_levels.into());
                OwnedRequest::OuterProducts { columns, basis, of_levels, summing }
            }
            Request::Residuals(residuals) => OwnedRequest::Residuals(residuals),
        };
        let Query { params, outputs, shift, form, .. } = *query;
        let network = query.model.and_then(|model| (model as &dyn Any).downcast_ref().copied());
        Self {
            request,
            network,
            params: params.into(),
            outputs,
            shift: shift.into(),
            form,
            has_groups: !query.groups.is_empty(),
        }
    }

    pub fn query(&self) -> Query<'_> {
        let request = match &self.request {
            OwnedRequest::Value => Request::Value,
            OwnedRequest::Risk(counts) => Request::Risk { counts: *counts },
            OwnedRequest::Gradient => Request::Gradient,
            OwnedRequest::Hessian(columns, basis) => {
                Request::Hessian { columns, basis: basis.as_ref().map(Mat::as_ref) }
            }
            OwnedRequest::FactorHessian(factors) => Request::FactorHessian(*factors),
            OwnedRequest::Product(direction) => Request::Product(direction),
            OwnedRequest::Dual(step, at) => Request::Dual(DualCheck { step, measured_at: at.as_deref() }),
            OwnedRequest::Ray => Request::Ray,
            OwnedRequest::Each(each) => Request::Each(*each),
            OwnedRequest::Select(selection) => Request::Select(selection),
            OwnedRequest::Moments => Request::Moments,
            OwnedRequest::WeightedMoments(weighting) => Request::WeightedMoments(*weighting),
            OwnedRequest::HessianRoot(columns) => Request::HessianRoot(columns),
            OwnedRequest::Gram(columns) => Request::Gram(columns),
            OwnedRequest::GramRoot(columns) => Request::GramRoot(columns),
            OwnedRequest::OuterProducts { columns, basis, of_levels, summing } => {
                let basis = basis.as_ref().map_or(MatRef::from_row_major_slice(&[], 0, 0), Mat::as_ref);
                Request::OuterProducts(OuterProducts { summing: *summing, columns, basis, of_levels })
            }
            OwnedRequest::Residuals(residuals) => Request::Residuals(*residuals),
        };
        let model = self.network.as_ref().map(|network| network as &dyn Nonlinear);
        Query { model, shift: &self.shift, form: self.form, ..Query::new(request, &self.params, self.outputs) }
    }
}

impl Partial {
    /// Adds the sums of a partition that begins at `first_row`, and has counted its own rows from zero.
    pub fn merge_partition(&mut self, mut later: Self, first_row: usize) {
        let rows =
            [later.overflow.as_mut(), later.signs.minus.as_mut(), later.signs.low.as_mut().map(|low| &mut low.0)];
        rows.into_iter().flatten().for_each(|row| *row += first_row);
        self.merge(later);
    }
}
