//! A request in the form that travels to the rows. `Sums` travel back.

use faer::{Mat, MatRef};
use serde::{Deserialize, Serialize};

use super::{OuterProducts, Request, Sums, Want};
use crate::loss::Smoothing;

#[derive(Serialize, Deserialize)]
enum OwnedWant {
    Value,
    Risk(bool),
    Gradient,
    Hessian(Vec<usize>, #[serde(with = "crate::data::portable")] Option<Mat<f64>>),
    Product(Vec<f64>),
    Reach,
    Survey,
    Gram(Vec<usize>),
    Triangle(Vec<usize>),
    OuterProducts {
        columns: Vec<usize>,
        #[serde(with = "crate::data::portable")]
        basis: Option<Mat<f64>>,
        counts: bool,
        total_weight: Option<f64>,
        is_sparse: bool,
    },
}

/// A `Request` for all rows, which owns its parts.
#[derive(Serialize, Deserialize)]
pub struct OwnedRequest {
    want: OwnedWant,
    params: Vec<f64>,
    outputs: usize,
    shift: Vec<f64>,
    smoothing: Smoothing,
}

impl OwnedRequest {
    pub fn new(request: &Request) -> Self {
        let want = match request.want {
            Want::Value => OwnedWant::Value,
            Want::Risk { counts } => OwnedWant::Risk(counts),
            Want::Gradient => OwnedWant::Gradient,
            Want::Hessian { columns, basis } => OwnedWant::Hessian(columns.into(), basis.map(|basis| basis.to_owned())),
            Want::Product(direction) => OwnedWant::Product(direction.into()),
            Want::Reach => OwnedWant::Reach,
            Want::Survey => OwnedWant::Survey,
            Want::Gram(columns) => OwnedWant::Gram(columns.into()),
            Want::Triangle(columns) => OwnedWant::Triangle(columns.into()),
            Want::OuterProducts(OuterProducts { columns, basis, counts, total_weight, is_sparse }) => {
                OwnedWant::OuterProducts {
                    columns: columns.into(),
                    basis: Some(basis.to_owned()),
                    counts,
                    total_weight,
                    is_sparse,
                }
            }
        };
        let Request { params, outputs, shift, smoothing, .. } = *request;
        Self { want, params: params.into(), outputs, shift: shift.into(), smoothing }
    }

    pub fn request(&self) -> Request<'_> {
        let want = match &self.want {
            OwnedWant::Value => Want::Value,
            OwnedWant::Risk(counts) => Want::Risk { counts: *counts },
            OwnedWant::Gradient => Want::Gradient,
            OwnedWant::Hessian(columns, basis) => Want::Hessian { columns, basis: basis.as_ref().map(Mat::as_ref) },
            OwnedWant::Product(direction) => Want::Product(direction),
            OwnedWant::Reach => Want::Reach,
            OwnedWant::Survey => Want::Survey,
            OwnedWant::Gram(columns) => Want::Gram(columns),
            OwnedWant::Triangle(columns) => Want::Triangle(columns),
            OwnedWant::OuterProducts { columns, basis, counts, total_weight, is_sparse } => {
                let basis = basis.as_ref().map_or(MatRef::from_row_major_slice(&[], 0, 0), Mat::as_ref);
                Want::OuterProducts(OuterProducts {
                    columns,
                    basis,
                    counts: *counts,
                    total_weight: *total_weight,
                    is_sparse: *is_sparse,
                })
            }
        };
        Request { shift: &self.shift, smoothing: self.smoothing, ..Request::new(want, &self.params, self.outputs) }
    }
}

impl Sums {
    /// Adds the sums of a partition that begins at `first_row`, and has counted its own rows from zero.
    pub fn merge_partition(&mut self, mut later: Self, first_row: usize) {
        let rows =
            [later.overflow.as_mut(), later.signs.minus.as_mut(), later.signs.low.as_mut().map(|low| &mut low.0)];
        rows.into_iter().flatten().for_each(|row| *row += first_row);
        self.merge(later);
    }
}
