//! The moments of the columns.

use super::Partial;
use super::gradient::weigh;
use crate::data::Batch;
use crate::kernel::{Dense, add_moments};
use crate::loss::Domain;

/// The term of a row's loss that weighs it.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub enum Weighting {
    /// The size of its slope.
    Slope,
    /// Its curvature, averaged over the outputs.
    Curvature,
}

/// Adds the moments of each column, of y and of the offset's first output, and the least loss of the rows.
pub fn add_plain(batch: &Batch, targets: Domain, sums: &mut Partial) {
    let (rows, columns) = (batch.x.rows(), batch.x.columns());
    add_moments(&batch.x, batch.weight, &mut sums.moments[..columns]);
    let zeros = vec![0.0; rows];
    for (values, moments) in [batch.y, batch.offset].into_iter().zip(sums.moments[columns..].chunks_mut(1)) {
        add_moments(
            &Dense::by_columns(if values.is_empty() { &zeros } else { values }, rows, 1).into(),
            batch.weight,
            moments,
        );
    }
    sums.least_loss += least_loss(batch, targets);
}

/// The weighted sum of the least loss that any score could have in each row: the entropy of a proportion, or else zero.
pub fn least_loss(batch: &Batch, targets: Domain) -> f64 {
    let proportions = if targets == Domain::Proportion { batch.y } else { &[] };
    let entropy =
        |(i, y): (usize, &f64)| -batch.weight.get(i).unwrap_or(&1.0) * (y * y.ln() + (1.0 - y) * (-y).ln_1p());
    proportions.iter().enumerate().filter(|(_, y)| 0.0 < **y && **y < 1.0).map(entropy).sum()
}

/// Adds the moments of the first `columns` columns and of a column of ones, weighted by the rows' terms.
pub fn add_weighted(
    batch: &Batch,
    columns: usize,
    weighting: Weighting,
    [slope, curvature]: [&[f64]; 2],
    sums: &mut Partial,
) {
    let (rows, outputs) = (batch.x.rows(), slope.len() / batch.x.rows());
    let term = |at: usize| match weighting {
        Weighting::Slope => slope[at].abs(),
        Weighting::Curvature if outputs > 1 => curvature[at] * (1.0 - curvature[at]),
        Weighting::Curvature => curvature[at],
    };
    let mut weights: Vec<f64> =
        (0..rows).map(|i| (i..slope.len()).step_by(rows).map(term).sum::<f64>() / outputs as f64).collect();
    weigh(&mut weights, batch.weight);
    if columns > 0 {
        add_moments(&batch.x, &weights, &mut sums.moments[..columns]);
    }
    add_moments(&Dense::by_columns(&vec![1.0; rows], rows, 1).into(), &weights, &mut sums.moments[columns..=columns]);
}
