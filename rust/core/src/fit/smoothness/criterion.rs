//! The restricted likelihood of a working model, and Newton's method on it in the logs of the strengths.
//!
//! The penalty is a diagonal S, the sum of each strength times its weights. With D the least penalised risk and H the
//! Hessian, the negative log of the restricted likelihood is k(D) + ½·log|I + S^−½·H·S^−½|, plus a constant.
//! Under a known scale k(D) is a multiple of D. Otherwise the scale is profiled out, and k(D) is a multiple of log D.

use faer::{Col, ColRef, Mat, Side};

use super::Dispersion;
use super::expansion::{Profile, factorised, inverse};
use crate::linalg::{Cholesky, add_product};
use crate::{Error, Result, Watch};

/// The search ends when no slope exceeds this. A spline on its way to a line then has twice this much of a degree
/// of freedom left to lose.
const LEAST_SLOPE: f64 = 1e-5;
const MOST_STEPS: usize = 200;
/// No step changes the log of a strength by more. One that fails is halved at most so many times.
const LONGEST_STEP: f64 = 4.0;
const HALVINGS: usize = 20;
/// The log of a strength stays within this of the range over which its penalty matches the data's curvature.
/// Beyond that, every component is free or is gone, to seven digits.
const REACH: f64 = 16.0;
/// Each component's share of the criterion varies over several units of the log, so closer minima are one.
const SAME_MINIMUM: f64 = 1.0;

/// For each smoothed parameter, the strengths that penalise it, each with its weight.
pub type Weights = [Vec<(usize, f64)>];

pub struct Criterion<'a> {
    pub profile: Profile,
    /// The smoothed parameters about which the risk was expanded.
    pub at: Col<f64>,
    /// Half the dispersion that the residuals show there.
    pub residual: f64,
    pub dispersion: Dispersion,
    pub weights: &'a Weights,
    pub watch: &'a Watch<'a>,
}

/// The criterion at some strengths.
pub struct Trial {
    pub logs: Vec<f64>,
    value: f64,
    /// k′(D), which takes the risk to a log-likelihood, and k″(D).
    pub precision: f64,
    bend: f64,
    ridge: Vec<f64>,
    /// The best parameters, times the root of their ridge.
    whitened: Col<f64>,
    factor: Cholesky<f64>,
}

pub fn ridge_of(weights: &Weights, logs: &[f64]) -> Vec<f64> {
    weights.iter().map(|own| own.iter().map(|(j, weight)| weight * logs[*j].exp()).sum()).collect()
}

/// For each strength, the ascending logs at which its penalty equals the curvature of one of its parameters.
pub fn balances(weights: &Weights, strengths: usize, curvature: impl Fn(usize) -> f64) -> Vec<Vec<f64>> {
    let mut all = vec![Vec::new(); strengths];
    for (i, own) in weights.iter().enumerate() {
        own.iter().for_each(|(j, weight)| all[*j].push((curvature(i) / weight).ln()));
    }
    for own in &mut all {
        own.retain(|log: &f64| log.is_finite());
        own.sort_by(f64::total_cmp);
        own.extend(own.is_empty().then_some(0.0));
    }
    all
}

fn dot(a: ColRef<f64>, b: ColRef<f64>) -> f64 {
    a.iter().zip(b.iter()).map(|(a, b)| a * b).sum()
}

impl Criterion<'_> {
    pub fn at(&self, logs: Vec<f64>) -> Result<Trial> {
        let (Profile { hessian, gradient, gain, rank }, size) = (&self.profile, self.weights.len());
        let ridge = ridge_of(self.weights, &logs);
        let roots: Vec<f64> = ridge.iter().map(|ridge| ridge.sqrt()).collect();
        let scaled = Mat::from_fn(size, size, |a, b| hessian[(a, b)] / roots[a] / roots[b] + f64::from(a == b));
        let factor = factorised(scaled, self.watch)?;
        let mut moves = Col::from_fn(size, |a| -gradient[a] / roots[a] - roots[a] * self.at[a]);
        factor.solve(moves.as_mat_mut());
        let step = Col::from_fn(size, |a| moves[a] / roots[a]);
        let whitened = Col::from_fn(size, |a| roots[a] * self.at[a] + moves[a]);

        let mut mean_gradient = gradient.clone();
        add_product(mean_gradient.as_mat_mut(), 0.5, hessian.as_ref(), step.as_mat(), self.watch)?;
        // The risk before the step is the same for all strengths, and leaving it out spares its rounding.
        let change = dot(mean_gradient.as_ref(), step.as_ref()) + 0.5 * whitened.squared_norm_l2();
        let (of_risk, precision, bend) = match self.dispersion {
            Dispersion::Known { precision } => (precision * change, precision, 0.0),
            Dispersion::Estimated { rows, .. } => {
                // An exact fit leaves only rounding, which may be negative.
                let rounding = (f64::EPSILON * self.residual).max(f64::MIN_POSITIVE.powf(0.25));
                let (least, half) =
                    ((self.residual - gain + change).max(rounding), 0.5 * (rows - *rank as f64).max(1.0));
                (half * least.ln(), half / least, -half / least / least)
            }
        };
        let value = of_risk + (0..size).map(|a| factor.factor()[(a, a)].ln()).sum::<f64>();
        Ok(Trial { logs, value, precision, bend, ridge, whitened, factor })
    }

    /// The gradient and the Hessian in the logs of the strengths.
    fn derivatives(&self, trial: &Trial) -> Result<(Vec<f64>, Mat<f64>)> {
        let (inverse, z, count) = (inverse(&trial.factor, self.watch)?, &trial.whitened, trial.logs.len());
        // Each strength's share of each parameter's ridge.
        let shares_of = |(own, ridge): (&Vec<(usize, f64)>, &f64)| -> Vec<(usize, f64)> {
            own.iter().map(|(j, weight)| (*j, weight * trial.logs[*j].exp() / ridge)).collect()
        };
        let shares: Vec<_> = self.weights.iter().zip(&trial.ridge).map(shares_of).collect();
        let (mut gradient, mut penalties, mut hessian) = (vec![0.0; count], vec![0.0; count], Mat::zeros(count, count));
        for (a, own) in shares.iter().enumerate() {
            for (j, share) in own {
                penalties[*j] += share * 0.5 * z[a] * z[a];
                gradient[*j] += share * 0.5 * (trial.precision * z[a] * z[a] + inverse[(a, a)] - 1.0);
                for (b, (others, entry)) in shares.iter().zip(inverse.col_as_slice(a)).enumerate() {
                    let term = trial.precision * z[a] * z[b] * entry + 0.5 * (entry * entry - f64::from(a == b));
                    others.iter().for_each(|(k, other)| hessian[(*k, *j)] -= share * other * term);
                }
            }
        }
        for j in 0..count {
            hessian[(j, j)] += gradient[j];
            (0..count).for_each(|k| hessian[(k, j)] += trial.bend * penalties[j] * penalties[k]);
        }
        Ok((gradient, hessian))
    }

    /// Newton's step in the strengths that are `open`. Negative curvature counts by its size (Wood 2011).
    fn direction(gradient: &[f64], hessian: &Mat<f64>, open: &[usize]) -> Result<Vec<f64>> {
        let part = Mat::from_fn(open.len(), open.len(), |a, b| hessian[(open[a], open[b])]);
        let eigen = part.self_adjoint_eigen(Side::Lower);
        let eigen = eigen.map_err(|_| Error::Input("the restricted likelihood is not finite: give lam".into()))?;
        let mut direction = vec![0.0; gradient.len()];
        for (vector, value) in eigen.U().col_iter().zip(eigen.S().column_vector().iter()) {
            let slope: f64 = open.iter().zip(vector.iter()).map(|(j, entry)| gradient[*j] * entry).sum();
            let length = (-slope / value.abs().max(f64::MIN_POSITIVE)).clamp(-LONGEST_STEP, LONGEST_STEP);
            open.iter().zip(vector.iter()).for_each(|(j, entry)| direction[*j] += length * entry);
        }
        Ok(direction)
    }

    /// For each strength, the least and the greatest of its `balances`.
    fn ranges(&self, strengths: usize) -> Vec<[f64; 2]> {
        let balances = balances(self.weights, strengths, |a| self.profile.hessian[(a, a)]);
        balances.iter().map(|own| [own[0], own[own.len() - 1]]).collect()
    }

    /// A weak or fine wave gives a strength two minima, one that keeps it and one that takes it for noise. So this also
    /// searches from the roughest and the smoothest splines, and gives each strength the best of what was found for it.
    pub fn minimise_widely(&self, start: &[f64]) -> Result<Trial> {
        let (mut best, ranges) = (self.minimise(start)?, self.ranges(start.len()));
        for end in 0..2 {
            let mut other = self.minimise(&ranges.iter().map(|range| range[end]).collect::<Vec<_>>())?;
            if other.value < best.value {
                std::mem::swap(&mut best, &mut other);
            }
            for (j, log) in other.logs.iter().enumerate() {
                if (log - best.logs[j]).abs() > SAME_MINIMUM {
                    let mut logs = best.logs.clone();
                    logs[j] = *log;
                    best = std::cmp::min_by(best, self.at(logs)?, |a, b| a.value.total_cmp(&b.value));
                }
            }
        }
        // A strength that was replaced has moved the minima of the others.
        let polished = self.minimise(&best.logs)?;
        Ok(if polished.value < best.value { polished } else { best })
    }

    /// A local minimum. A start on the plateau where a spline is a line would have no slope to leave it by, so the
    /// search starts where the penalty still meets some curvature.
    pub fn minimise(&self, start: &[f64]) -> Result<Trial> {
        let ranges = self.ranges(start.len());
        let within = |j: usize, log: f64, reach: f64| log.clamp(ranges[j][0] - REACH, ranges[j][1] + reach);
        let mut best = self.at((0..start.len()).map(|j| within(j, start[j], 0.0)).collect())?;
        'search: for _ in 0..MOST_STEPS {
            let (gradient, hessian) = self.derivatives(&best)?;
            let can_move = |j: &usize| within(*j, best.logs[*j] - gradient[*j].signum(), REACH) != best.logs[*j];
            let open: Vec<usize> = (0..start.len()).filter(can_move).collect();
            if open.iter().all(|j| gradient[*j].abs() < LEAST_SLOPE) {
                break;
            }
            let direction = Self::direction(&gradient, &hessian, &open)?;
            for length in std::iter::successors(Some(1.0), |length| Some(0.5 * length)).take(HALVINGS) {
                let logs = (0..start.len()).map(|j| within(j, best.logs[j] + length * direction[j], REACH));
                let trial = self.at(logs.collect())?;
                if trial.value < best.value {
                    best = trial;
                    continue 'search;
                }
            }
            break;
        }
        Ok(best)
    }
}
