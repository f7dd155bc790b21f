//! Steps for when the user gives none.

use super::Rule;
use crate::Result;
use crate::objective::{Objective, Point};
use crate::simd::dot;

/// The sample for the largest eigenvalue has this many rows for each column, and at least the second number.
const SAMPLE_ROWS: (usize, usize) = (20, 2000);
/// Enough for the one digit that a step needs.
const POWER_ITERATIONS: usize = 8;
/// SVRG's gradients are the difference of two noisy ones, so it takes this share of SGD's step.
const SVRG_SHARE: f64 = 0.5;
/// Adam's steps do not shrink with the gradient, so it takes this share of SGD's.
const ADAM_SHARE: f64 = 0.3;
/// In larger batches Adam's gradient is no longer mostly noise.
const NOISY_BATCH: f64 = 100.0;

/// The largest eigenvalue of the Gram matrix of the columns times `scales`, by power iteration on a sample.
fn largest_eigenvalue(objective: &Objective, start: &Point, scales: &[f64]) -> Result<f64> {
    let sample = objective.sampled((objective.shape().rows / (SAMPLE_ROWS.0 * scales.len()).max(SAMPLE_ROWS.1)).max(1));
    // Positive, and with no pattern.
    let mut direction: Vec<f64> = (0..scales.len()).map(|j| 1.0 + (j as f64 * 2.4).sin()).collect();
    let mut largest = 1.0;
    for _ in 0..POWER_ITERATIONS {
        let norm = dot(&direction, &direction).sqrt();
        let unit: Vec<f64> = direction.iter().zip(scales).map(|(d, scale)| d * scale / norm).collect();
        // The classes of a network share their parameters, and so have no Gram matrix apart from the Hessian.
        let (product, curvature) = match objective.outputs() > objective.layout.outputs {
            true => (sample.hessian_product(&start.params, &unit)?, start.typical_curvature()),
            false => (sample.gram_product(&unit)?, 1.0),
        };
        direction = product.iter().zip(scales).map(|(change, scale)| change * scale / curvature).collect();
        largest = dot(&direction, &direction).sqrt();
        if largest.is_nan() || largest == 0.0 {
            break;
        }
    }
    Ok(largest.max(1.0))
}

/// Each parameter's scale and typical slope. With those scales a step of 1 is about the largest stable one for batches
/// of this size: 1/(largest eigenvalue + trace/batch size), as in Ma, Bassily and Belkin (2018).
pub fn tune(objective: &Objective, rule: Rule, start: &Point, batch_size: usize) -> Result<[Vec<f64>; 2]> {
    let (curvature, batch_size) = (start.typical_curvature(), batch_size as f64);
    let (layout, inverses) = (objective.layout, objective.inverse_curvatures(curvature));
    let firsts = || (0..=layout.columns).map(|j| layout.parameters_of(j).start);
    let scales: Vec<f64> = firsts().map(|i| (inverses[i] * curvature).sqrt()).collect();
    let trace: f64 = firsts().zip(&scales).map(|(i, scale)| scale * scale * objective.mean_square(i)).sum();
    let length = 1.0 / (largest_eigenvalue(objective, start, &scales)? + trace / batch_size);
    let (mut steps, mut typical_slopes) = (vec![0.0; inverses.len()], vec![1.0; inverses.len()]);
    for (i, inverse) in inverses.into_iter().enumerate().filter(|(_, inverse)| *inverse > 0.0) {
        // One row must not throw a rare or heavy-tailed column's coefficient past its mark.
        let cautious = batch_size / (curvature * objective.statistics.extent[layout.column_of(i)].powi(2));
        let typical_slope = (start.slope_squares.max(f64::MIN_POSITIVE) / (curvature * inverse)).sqrt();
        typical_slopes[i] = typical_slope;
        steps[i] = match rule {
            Rule::Sgd { momentum, .. } => (1.0 - momentum) * (length * inverse).min(cautious),
            Rule::Svrg => SVRG_SHARE * (length * inverse).min(cautious),
            // Adam divides by the size of the gradient, which in a batch is mostly noise.
            Rule::Adam { .. } => ADAM_SHARE * length * inverse * typical_slope / batch_size.min(NOISY_BATCH).sqrt(),
        };
    }
    Ok([steps, typical_slopes])
}
