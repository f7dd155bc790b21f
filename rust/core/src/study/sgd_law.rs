//! The mean excess risk of one-pass SGD on least squares with Gaussian inputs, exactly (Bordelon and Pehlevan 2022).
//!
//! In the eigenbasis of the covariance, the second moments of each coordinate's error e, velocity v and summed error
//! obey a linear recursion. The coordinates are coupled only through the risk, which sets the noise of the gradient.

use std::ops::Range;

use crate::fit::Step;
use crate::simd::{dispatch, dot};
use crate::{Result, Watch};

/// Steps are found, interrupts answered and a fixed point looked for after about this many coordinates' updates.
const STRETCH_WORK: usize = 1 << 16;
const LONGEST_STRETCH: usize = 2048;
/// The moments have reached their fixed point when a whole stretch changes them by less than this share.
const AT_REST: f64 = 1e-14;
/// Far below any risk that matters. Smaller moments are dropped, as subnormal numbers are slow.
const NEGLIGIBLE: f64 = 1e-200;

/// The coordinates, with those of one eigenvalue as one.
pub struct Spectrum<'a> {
    pub eigenvalues: &'a [f64],
    /// The sum of the eigenvalues of each.
    pub totals: &'a [f64],
    /// Var(x²) − E[x²]², which is the square of the eigenvalue for a normal input, and −1 for the intercept.
    pub kurtoses: &'a [f64],
    /// The sum of the squared errors of each at the start.
    pub errors: &'a [f64],
    /// The variance of the noise.
    pub noise: f64,
}

pub struct Recursion<'a> {
    pub step: Step<'a>,
    pub momentum: f64,
    pub batch_size: usize,
}

/// The moments of the sum S of the errors after an update: E[S·e] and E[S·v] of each coordinate, and Σ eigenvalue·E[S²].
#[derive(Clone)]
struct Sum {
    from: usize,
    with_error: Vec<f64>,
    with_velocity: Vec<f64>,
    square: f64,
}

#[derive(Clone)]
struct Moments {
    /// E[e²], E[e·v] and E[v²] of each coordinate.
    error: Vec<f64>,
    cross: Vec<f64>,
    velocity: Vec<f64>,
    risk: f64,
    sums: Vec<Sum>,
}

/// An identity covariance has one coordinate, for which a call would cost more than the update.
#[inline(always)]
fn short_dot(a: &[f64], b: &[f64]) -> f64 {
    if let ([a], [b]) = (a, b) { a * b } else { dot(a, b) }
}

impl Moments {
    #[inline(always)]
    fn update(&mut self, spectrum: &Spectrum, recursion: &Recursion, step: f64) {
        let (len, momentum, share) = (self.error.len(), recursion.momentum, 4.0 / recursion.batch_size as f64);
        let (s, totals, kurtoses) = (&spectrum.eigenvalues[..len], &spectrum.totals[..len], &spectrum.kurtoses[..len]);
        let (error, cross, velocity) = (&mut self.error[..len], &mut self.cross[..len], &mut self.velocity[..len]);
        let residual = self.risk + spectrum.noise;
        for i in 0..len {
            let noise = share * (kurtoses[i] * error[i] + totals[i] * residual);
            // The old error with the new velocity.
            let mixed = momentum * cross[i] + 2.0 * s[i] * error[i];
            velocity[i] = momentum * (momentum * velocity[i] + 2.0 * s[i] * cross[i]) + 2.0 * s[i] * mixed + noise;
            cross[i] = mixed - step * velocity[i];
            error[i] -= step * (mixed + cross[i]);
        }
        self.risk = short_dot(s, error);
        for sum in &mut self.sums {
            let (with_error, with_velocity) = (&mut sum.with_error[..len], &mut sum.with_velocity[..len]);
            for i in 0..len {
                let moved = momentum * with_velocity[i] + 2.0 * s[i] * with_error[i];
                (with_error[i], with_velocity[i]) = (with_error[i] - step * moved + error[i], moved + cross[i]);
            }
            sum.square += 2.0 * short_dot(s, with_error) - self.risk;
        }
    }

    fn arrays(&mut self) -> impl Iterator<Item = &mut Vec<f64>> {
        let of_sums = self.sums.iter_mut().flat_map(|sum| [&mut sum.with_error, &mut sum.with_velocity]);
        [&mut self.error, &mut self.cross, &mut self.velocity].into_iter().chain(of_sums)
    }

    fn advance(
        &mut self,
        spectrum: &Spectrum,
        recursion: &Recursion,
        updates: Range<usize>,
        watch: &Watch,
    ) -> Result<()> {
        let stretch = (STRETCH_WORK / self.error.len()).clamp(1, LONGEST_STRETCH);
        for first in updates.clone().step_by(stretch) {
            watch.check()?;
            let (mut before, mut steps) = (self.clone(), vec![0.0; stretch.min(updates.end - first)]);
            recursion.step.fill(first, &mut steps)?;
            dispatch!(|_| for step in &steps {
                self.update(spectrum, recursion, *step);
            });
            self.arrays().flatten().filter(|moment| moment.abs() < NEGLIGIBLE).for_each(|moment| *moment = 0.0);
            let mut pairs = self.arrays().flatten().zip(before.arrays().flatten());
            let is_at_rest = pairs.all(|(now, then)| (*now - *then).abs() <= AT_REST * now.abs());
            drop(pairs);
            // From a fixed point on, each update adds the same to the square of a sum.
            if is_at_rest && matches!(recursion.step, Step::Fixed(_)) || !self.risk.is_finite() {
                let (left, risk) = ((updates.end - first - steps.len()) as f64, self.risk);
                self.sums
                    .iter_mut()
                    .for_each(|sum| sum.square += left * (2.0 * dot(spectrum.eigenvalues, &sum.with_error) - risk));
                break;
            }
        }
        Ok(())
    }
}

/// The mean excess risk of the mean of the iterates of each window of updates, or of the iterate at an empty one.
/// It is infinite where it overflows. Neither end of a window may come before that of the window before it.
pub fn excess_risks(
    spectrum: &Spectrum,
    recursion: &Recursion,
    windows: &[Range<usize>],
    watch: &Watch,
) -> Result<Vec<f64>> {
    let (zeros, risk) = (vec![0.0; spectrum.errors.len()], dot(spectrum.eigenvalues, spectrum.errors));
    let mut moments = Moments {
        error: spectrum.errors.to_vec(),
        cross: zeros.clone(),
        velocity: zeros.clone(),
        risk,
        sums: Vec::new(),
    };
    let mut starts: Vec<usize> =
        windows.iter().rev().filter(|window| !window.is_empty()).map(|window| window.start).collect();
    starts.dedup();
    let (mut done, mut risks) = (0, Vec::new());
    for window in windows {
        moments.sums.retain(|sum| sum.from >= window.start);
        while let Some(from) = starts.pop_if(|from| *from < window.end) {
            moments.advance(spectrum, recursion, done..from, watch)?;
            moments.sums.push(Sum { from, with_error: zeros.clone(), with_velocity: zeros.clone(), square: 0.0 });
            done = from;
        }
        moments.advance(spectrum, recursion, done..window.end, watch)?;
        done = window.end;
        let risk =
            if window.is_empty() { moments.risk } else { moments.sums[0].square / (window.len() as f64).powi(2) };
        risks.push(if risk.is_finite() { risk.max(0.0) } else { f64::INFINITY });
    }
    Ok(risks)
}
