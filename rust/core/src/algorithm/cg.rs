//! Conjugate gradients with a diagonal preconditioner.

use crate::Result;
use crate::simd::{axpy, dot};

pub struct Solved {
    pub step: Vec<f64>,
    /// The gradient of the quadratic after the step.
    pub residual: Vec<f64>,
    pub decrease: f64,
    pub converged: bool,
}

/// Minimises gradient·Δ + Δ·product(Δ)/2 over the coordinates whose `steps` are positive, until the preconditioned
/// gradient has shrunk by `factor`.
pub fn solve(
    gradient: &[f64],
    steps: &[f64],
    factor: f64,
    limit: usize,
    mut product: impl FnMut(&[f64]) -> Result<Vec<f64>>,
) -> Result<Solved> {
    let descent = |residual: &[f64]| residual.iter().zip(steps).map(|(r, step)| -r * step).collect::<Vec<f64>>();
    let mut solved =
        Solved { step: vec![0.0; steps.len()], residual: gradient.to_vec(), decrease: 0.0, converged: false };
    let mut direction = descent(gradient);
    let mut size = -dot(gradient, &direction);
    let enough = factor * factor * size;
    for _ in 0..limit {
        if size <= enough {
            break;
        }
        let change = product(&direction)?;
        let length = size / dot(&direction, &change);
        if !(length > 0.0 && length.is_finite()) {
            break;
        }
        axpy(length, &direction, &mut solved.step);
        axpy(length, &change, &mut solved.residual);
        solved.decrease += 0.5 * length * size;
        let mut next = descent(&solved.residual);
        let next_size = -dot(&solved.residual, &next);
        axpy(next_size / size, &direction, &mut next);
        (direction, size) = (next, next_size);
    }
    solved.converged = size <= enough;
    Ok(solved)
}
