//! Continuation: a start for the real problem, from rough fits to a sequence of easier ones.

use super::run::run;
use super::{Goal, Monitor, Solver, minimise};
use crate::Result;
use crate::loss::Kind;
use crate::objective::{Objective, difference, moved};

/// A sample is fitted to this share of its own sampling error, which is about value × parameters/rows.
const SAMPLE_ACCURACY: f64 = 0.1;
/// The relative accuracy of the other stages.
const ACCURACY: f64 = 1e-4;
/// On separable data the risk is a tiny part of the objective, so only an exact fit tells which rows are on their margin.
const RIDGE_ACCURACY: f64 = 1e-12;
/// The most iterations on a sample, which may have no minimiser, with a smooth loss and with kinks.
const SAMPLE_ITERATIONS: (usize, usize) = (12, 60);
const ITERATIONS: usize = 100;

/// One way to make a problem easier.
#[derive(Clone, Copy)]
pub enum Relaxation {
    /// One row in this many.
    Sample(usize),
    /// The penalty times this factor. A kink keeps the wide smoothing that suits the first point.
    Strength(f64),
    /// The bounds times this factor, which doubles from one stage to the next and ends at a half.
    Bounds(f64),
}

/// Where the relaxations lead from `guess`. `width` is as in `minimise`.
pub fn follow(
    solver: &mut dyn Solver,
    objective: &Objective,
    relaxations: &[Relaxation],
    (guess, width): (&[f64], &mut f64),
) -> Result<Vec<f64>> {
    let (mut params, is_kinked) = (guess.to_vec(), objective.kind() == Kind::Kinked);
    for relaxation in relaxations.iter().copied() {
        let penalty;
        let (stage, accuracy, iterations) = match relaxation {
            Relaxation::Sample(stride) => {
                let sample = objective.sampled(stride);
                // A smaller sample may have been misled by rare rows.
                if params != guess && sample.value(&params)? > sample.value(guess)? {
                    params = guess.to_vec();
                }
                let error = objective.layout.size() as f64 / sample.shape().rows as f64;
                (sample, SAMPLE_ACCURACY * error, if is_kinked { SAMPLE_ITERATIONS.1 } else { SAMPLE_ITERATIONS.0 })
            }
            Relaxation::Strength(factor) => {
                penalty = objective.penalty.scaled(factor);
                let accuracy = if penalty.is_smooth() { RIDGE_ACCURACY } else { ACCURACY };
                (Objective { penalty: &penalty, ..objective.smoothed(*width) }, accuracy, ITERATIONS)
            }
            Relaxation::Bounds(factor) => {
                penalty = objective.penalty.with_bounds_scaled(factor);
                params.iter_mut().enumerate().for_each(|(i, w)| *w = penalty.clamp(i, *w));
                (Objective { penalty: &penalty, ..*objective }, ACCURACY, ITERATIONS)
            }
        };
        let (mut value, monitor) = (stage.value(&params)?, &mut Monitor::silent(iterations));
        while value.is_finite() {
            let goal = Goal::Rough(accuracy * value.abs());
            let point = match relaxation {
                Relaxation::Sample(_) => minimise(solver, &stage, (params, width), goal, monitor)?.point,
                _ => run(solver, &stage, params, goal, monitor)?.point,
            };
            // New bounds may start an exponential so high that a share of it is no accuracy at all.
            let was_high = matches!(relaxation, Relaxation::Bounds(_)) && point.value.abs() < 0.5 * value.abs();
            (params, value) = (point.params, point.value);
            if !was_high || monitor.ending().is_some() {
                break;
            }
        }
        if let Relaxation::Bounds(_) = relaxation {
            params = moved(&params, 1.0, &difference(&params, guess));
        }
    }
    Ok(params)
}
