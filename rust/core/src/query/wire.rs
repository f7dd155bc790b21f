//! A query in the form that travels to the rows. `Partial` travel back.

use std::any::Any;

use faer::{Mat, MatRef};
use serde::{Deserialize, Serialize};

use super::{DualCheck, Each, OuterProducts, Partial, Query, Selection, Want, Weighting};
use crate::data::Factors;
use crate::loss::Form;
use crate::model::{Network, Nonlinear};

#[derive(Serialize, Deserialize)]
enum OwnedWant {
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
        counts: bool,
        total_weight: Option<f64>,
        is_raw: bool,
    },
}

/// A `Query` for all rows, which owns its parts.
#[derive(Serialize, Deserialize)]
pub struct OwnedQuery {
    want: OwnedWant,
    /// A user's own model is code, which must travel beside the query.
    network: Option<Network>,
    params: Vec<f64>,
    outputs: usize,
    shift: Vec<f64>,
    form: Form,
}

impl OwnedQuery {
    pub fn new(query: &Query) -> Self {
        let want = match query.want {
            Want::Value => OwnedWant::Value,
            Want::Risk { counts } => OwnedWant::Risk(counts),
            Want::Gradient => OwnedWant::Gradient,
            Want::Hessian { columns, basis } => OwnedWant::Hessian(columns.into(), basis.map(|basis| basis.to_owned())),
            Want::FactorHessian(factors) => OwnedWant::FactorHessian(factors),
            Want::Product(direction) => OwnedWant::Product(direction.into()),
            Want::Dual(check) => OwnedWant::Dual(check.step.into(), check.measured_at.map(Vec::from)),
            Want::Ray => OwnedWant::Ray,
            Want::Each(each) => OwnedWant::Each(each),
            Want::Select(selection) => OwnedWant::Select(selection.clone()),
            Want::Moments => OwnedWant::Moments,
            Want::WeightedMoments(weighting) => OwnedWant::WeightedMoments(weighting),
            Want::HessianRoot(columns) => OwnedWant::HessianRoot(columns.into()),
            Want::Gram(columns) => OwnedWant::Gram(columns.into()),
            Want::GramRoot(columns) => OwnedWant::GramRoot(columns.into()),
            Want::OuterProducts(OuterProducts { columns, basis, counts, total_weight, is_raw }) => {
                OwnedWant::OuterProducts {
                    columns: columns.into(),
                    basis: Some(basis.to_owned()),
                    counts,
                    total_weight,
                    is_raw,
                }
            }
        };
        let Query { params, outputs, shift, form, .. } = *query;
        let network = query.model.and_then(|model| (model as &dyn Any).downcast_ref().copied());
        Self { want, network, params: params.into(), outputs, shift: shift.into(), form }
    }

    pub fn query(&self) -> Query<'_> {
        let want = match &self.want {
            OwnedWant::Value => Want::Value,
            OwnedWant::Risk(counts) => Want::Risk { counts: *counts },
            OwnedWant::Gradient => Want::Gradient,
            OwnedWant::Hessian(columns, basis) => Want::Hessian { columns, basis: basis.as_ref().map(Mat::as_ref) },
            OwnedWant::FactorHessian(factors) => Want::FactorHessian(*factors),
            OwnedWant::Product(direction) => Want::Product(direction),
            OwnedWant::Dual(step, at) => Want::Dual(DualCheck { step, measured_at: at.as_deref() }),
            OwnedWant::Ray => Want::Ray,
            OwnedWant::Each(each) => Want::Each(*each),
            OwnedWant::Select(selection) => Want::Select(selection),
            OwnedWant::Moments => Want::Moments,
            OwnedWant::WeightedMoments(weighting) => Want::WeightedMoments(*weighting),
            OwnedWant::HessianRoot(columns) => Want::HessianRoot(columns),
            OwnedWant::Gram(columns) => Want::Gram(columns),
            OwnedWant::GramRoot(columns) => Want::GramRoot(columns),
            OwnedWant::OuterProducts { columns, basis, counts, total_weight, is_raw } => {
                let basis = basis.as_ref().map_or(MatRef::from_row_major_slice(&[], 0, 0), Mat::as_ref);
                Want::OuterProducts(OuterProducts {
                    columns,
                    basis,
                    counts: *counts,
                    total_weight: *total_weight,
                    is_raw: *is_raw,
                })
            }
        };
        let model = self.network.as_ref().map(|network| network as &dyn Nonlinear);
        Query { model, shift: &self.shift, form: self.form, ..Query::new(want, &self.params, self.outputs) }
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
