//! Steps for when the user gives none.

use super::update::Update;
use crate::Result;
use crate::algorithm::Rule;
use crate::algorithm::objective::{Objective, Point};
use crate::simd::dot;

/// The largest eigenvalue of the Gram matrix of the columns times `scales`, by power iteration on a sample.
fn largest_eigenvalue(objective: &Objective, scales: &[f64]) -> Result<f64> {
    let stride = (objective.shape().rows / (20 * scales.len()).max(2000)).max(1);
    let sample = objective.sampled(stride);
    let mut direction: Vec<f64> = (0..scales.len()).map(|j| 1.0 + (j as f64 * 2.4).sin()).collect();
    let mut largest = 1.0;
    for _ in 0..8 {
        let norm = dot(&direction, &direction).sqrt();
        let unit: Vec<f64> = direction.iter().zip(scales).map(|(d, scale)| d * scale / norm).collect();
        direction = sample.gram_product(&unit)?.iter().zip(scales).map(|(change, scale)| change * scale).collect();
        largest = dot(&direction, &direction).sqrt();
        if largest.is_nan() || largest == 0.0 {
            break;
        }
    }
    Ok(largest.max(1.0))
}

/// Sets the scales so that a step of 1 is about the largest stable one for batches of this size.
pub fn tune(update: &mut Update, start: &Point, batch_size: usize) -> Result<()> {
    let (objective, stiffness) = (update.objective, start.stiffness());
    let (outputs, steps) = (objective.outputs, objective.steps(stiffness));
    let roots: Vec<f64> = steps.iter().step_by(outputs).map(|step| (step * stiffness).sqrt()).collect();
    let trace: f64 = roots.iter().enumerate().map(|(j, root)| root * root * objective.square(j)).sum();
    let length = 1.0 / (largest_eigenvalue(&objective, &roots)? + trace / batch_size as f64);
    for (i, step) in steps.into_iter().enumerate().filter(|(_, step)| *step > 0.0) {
        // One row must not throw a rare or heavy-tailed column's coefficient past its mark.
        let cautious = batch_size as f64 / (stiffness * objective.survey.extent[i / outputs].powi(2));
        let typical_slope = (start.slope_squares.max(f64::MIN_POSITIVE) / (stiffness * step)).sqrt();
        update.slope_units[i] = typical_slope;
        update.scales[i] = match update.rule {
            Rule::Sgd { momentum, .. } => (1.0 - momentum) * (length * step).min(cautious),
            Rule::Svrg => 0.5 * (length * step).min(cautious),
            // Adam divides by the size of the gradient, which in a batch is mostly noise.
            Rule::Adam { .. } => 0.3 * length * step * typical_slope / (batch_size as f64).sqrt().min(10.0),
        };
    }
    Ok(())
}
