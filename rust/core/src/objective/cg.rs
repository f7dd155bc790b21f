//! Conjugate gradients with a preconditioner (Hestenes and Stiefel 1952).

use crate::Result;
use crate::simd::{axpy, dot};

pub struct Solved {
    pub step: Vec<f64>,
    /// How much the quadratic falls over the step.
    pub decrease: f64,
    /// The factor by which the preconditioned gradient has shrunk.
    pub reduction: f64,
    /// Whether it ended on a direction of negative curvature.
    pub is_indefinite: bool,
}

/// When to stop.
#[derive(Clone, Copy)]
pub struct Effort {
    /// The factor by which the preconditioned gradient must shrink.
    pub reduction: f64,
    pub iterations: usize,
}

/// Minimises gradient·Δ + Δ·product(Δ)/2 over the coordinates whose `inverse_diagonal` is positive.
pub fn solve(
    gradient: &[f64],
    inverse_diagonal: &[f64],
    effort: Effort,
    product: impl FnMut(&[f64]) -> Result<Vec<f64>>,
) -> Result<Solved> {
    let jacobi = |vector: &mut Vec<f64>| vector.iter_mut().zip(inverse_diagonal).for_each(|(r, m)| *r *= m);
    solve_preconditioned(gradient, jacobi, effort, product)
}

/// As `solve`, where `precondition` multiplies a vector by a rough inverse.
pub fn solve_preconditioned(
    gradient: &[f64],
    precondition: impl Fn(&mut Vec<f64>),
    effort: Effort,
    mut product: impl FnMut(&[f64]) -> Result<Vec<f64>>,
) -> Result<Solved> {
    let descent = |residual: &[f64]| {
        let mut direction = residual.iter().map(|r| -r).collect();
        precondition(&mut direction);
        direction
    };
    let mut solved = Solved { step: vec![0.0; gradient.len()], decrease: 0.0, reduction: 0.0, is_indefinite: false };
    let (mut residual, mut direction) = (gradient.to_vec(), descent(gradient));
    let mut size = -dot(gradient, &direction);
    let (first_size, enough) = (size, effort.reduction.powi(2) * size);
    for _ in 0..effort.iterations {
        if size <= enough {
            break;
        }
        let change = product(&direction)?;
        let length = size / dot(&direction, &change);
        if !(length > 0.0 && length.is_finite()) {
            solved.is_indefinite = length < 0.0;
            break;
        }
        axpy(length, &direction, &mut solved.step);
        axpy(length, &change, &mut residual);
        solved.decrease += 0.5 * length * size;
        let mut next = descent(&residual);
        let next_size = -dot(&residual, &next);
        axpy(next_size / size, &direction, &mut next);
        (direction, size) = (next, next_size);
    }
    solved.reduction = if first_size > 0.0 { (size / first_size).abs().sqrt() } else { 0.0 };
    Ok(solved)
}
