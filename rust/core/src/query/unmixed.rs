//! Answers queries about mixed splines from their B-splines, of which a row has only a few.
//!
//! The scores are the same under parameters T·θ, so a gradient comes back as Tᵀ·g, and a Hessian as Tᵀ·H·T.

use faer::Mat;

use super::{DualCheck, Partial, Query, Request, pass};
use crate::data::{Mapped, Source, Unmixed};
use crate::linalg::symmetric;
use crate::loss::Loss;
use crate::simd::axpy;
use crate::{Result, Watch};

/// The matrix T. The column past the last stands for the intercept, which takes up the shifts of mixed columns.
pub struct Change<'a> {
    /// The rows, with plain B-splines.
    pub source: Mapped,
    unmixed: &'a Unmixed,
    columns: usize,
    plain_columns: usize,
    shift: &'a [f64],
}

impl<'a> Change<'a> {
    pub fn of(source: &'a dyn Source, shift: &'a [f64]) -> Option<Self> {
        let (plain, unmixed) = source.unmixed()?;
        Some(Self {
            columns: source.shape().columns,
            plain_columns: plain.map.features(),
            source: plain,
            unmixed,
            shift,
        })
    }

    /// The entries of a column of T.
    fn column(&self, j: usize) -> impl Iterator<Item = (usize, f64)> {
        let weights = if j < self.columns { self.unmixed.weights(j) } else { &[] };
        let of_intercept = match weights.len() {
            0 => 1.0,
            1 => 0.0,
            _ => self.shift.get(j).map_or(0.0, |shift| -shift),
        };
        weights.iter().copied().chain((of_intercept != 0.0).then_some((self.plain_columns, of_intercept)))
    }

    /// The shift of the plain columns.
    pub fn shift(&self) -> Vec<f64> {
        let mut plain = Vec::new();
        for (j, shift) in self.shift.iter().enumerate().filter(|(_, shift)| **shift != 0.0) {
            if let [(column, _)] = self.unmixed.weights(j) {
                plain.resize(self.plain_columns, 0.0);
                plain[*column] = *shift;
            }
        }
        plain
    }

    /// T·params
    pub fn forward(&self, params: &[f64]) -> Vec<f64> {
        let outputs = params.len() / (self.columns + 1);
        let mut plain = vec![0.0; (self.plain_columns + 1) * outputs];
        for (j, own) in params.chunks_exact(outputs).enumerate() {
            for (column, weight) in self.column(j) {
                plain[column * outputs..].iter_mut().zip(own).for_each(|(plain, own)| *plain += weight * own);
            }
        }
        plain
    }

    /// Tᵀ·gradient
    fn back(&self, gradient: &[f64], outputs: usize) -> Vec<f64> {
        let entry = |i: usize| self.column(i / outputs).map(|(j, w)| w * gradient[j * outputs + i % outputs]).sum();
        (0..(self.columns + 1) * outputs).map(entry).collect()
    }

    /// The ascending plain columns that these combine.
    fn support(&self, columns: &[usize]) -> Vec<usize> {
        let mut is_used = vec![false; self.plain_columns + 1];
        columns.iter().flat_map(|j| self.column(*j)).for_each(|(column, _)| is_used[column] = true);
        (0..is_used.len()).filter(|column| is_used[*column]).collect()
    }

    /// Tᵀ·H·T over `columns`, given the lower triangle of H over their `support`.
    fn congruence(&self, lower: Mat<f64>, [columns, support]: [&[usize]; 2], watch: &Watch) -> Result<Mat<f64>> {
        let outputs = lower.nrows() / support.len().max(1);
        let times_change = |matrix: Mat<f64>| -> Result<Mat<f64>> {
            let mut product = Mat::zeros(matrix.nrows(), columns.len() * outputs);
            for at in 0..product.ncols() {
                watch.check()?;
                for (column, weight) in self.column(columns[at / outputs]) {
                    let place = support.partition_point(|own| *own < column) * outputs + at % outputs;
                    axpy(weight, matrix.col_as_slice(place), product.col_as_slice_mut(at));
                }
            }
            Ok(product)
        };
        times_change(times_change(symmetric(lower, 1.0))?.transpose().to_owned())
    }
}

/// The answer, unless the source has no mixed splines, or the query needs each row's own features.
pub fn by_unmixing(source: &dyn Source, loss: &dyn Loss, query: &Query, watch: &Watch) -> Result<Option<Partial>> {
    let Some(change) = Change::of(source, query.shift).filter(|_| query.model.is_none()) else { return Ok(None) };
    let has_columns = query.params.len() > query.outputs;
    let (mut columns, mut support, moved, measured_at) = (&[][..], Vec::new(), &mut Vec::new(), &mut Vec::new());
    let request = match query.request {
        Request::Value | Request::Risk { .. } | Request::Gradient => query.request,
        // The null model reads no features.
        _ if !has_columns => query.request,
        Request::Hessian { columns: own, basis: None } => {
            (columns, support) = (own, change.support(own));
            Request::Hessian { columns: &support, basis: None }
        }
        Request::Gram(own) => {
            (columns, support) = (own, change.support(own));
            Request::Gram(&support)
        }
        Request::Product(direction) => {
            *moved = change.forward(direction);
            Request::Product(moved)
        }
        Request::Dual(check) => {
            *moved = change.forward(check.step);
            measured_at.extend(check.measured_at.into_iter().flat_map(|params| change.forward(params)));
            Request::Dual(DualCheck { step: moved, measured_at: check.measured_at.and(Some(measured_at)) })
        }
        _ => return Ok(None),
    };
    let (params, shift) = (if has_columns { &change.forward(query.params) } else { query.params }, &change.shift());
    let mut sums = pass::run(&change.source, loss, &Query { request, params, shift, ..*query }, watch)?;
    if has_columns && !sums.vector.is_empty() {
        sums.vector = change.back(&sums.vector, query.outputs);
    }
    if let Some(lower) = sums.matrix.take_if(|_| has_columns) {
        sums.matrix = Some(change.congruence(lower, [columns, &support], watch)?);
    }
    Ok(Some(sums))
}
