//! Linear hypotheses under a Gaussian design, whose scores are jointly normal.

use std::f64::consts::{SQRT_2, TAU};

use crate::simd::{Simd, V, axpy, dispatch, dot, fold, inlined, map};

/// An error in the log-odds beyond which the divergence is found as a difference.
const FAR: f64 = 30.0;
/// A mean over a normal variate reaches this far beyond what draws its mass, which counts up to the second distance.
/// The density underflows at their sum.
const NORMAL_REACH: f64 = 9.0;
const FURTHEST_BOUNDARY: f64 = 29.0;
/// The logarithm of the density changes by about this much at most over a panel.
const TAIL_PANEL: f64 = 16.0;

/// The Kullback-Leibler divergence of the log-odds `z` from the true ones `t`, whose probabilities are `p` and `q`.
/// `is_near` promises that their difference `error` is below `FAR`.
#[inline(always)]
fn divergence<S: Simd>([z, t, error]: [V<S>; 3], [p, q]: [V<S>; 2], is_near: bool) -> V<S> {
    let near = (q * (-p * error).exp_parts().excess + p * (q * error).exp_parts().excess).ln_1p();
    if is_near {
        return near;
    }
    // Where that would overflow, nothing cancels in the cross-entropy less the entropy.
    let cross = z.gt(0.0).select(q, p) * z.abs() + z.decay().ln_1p_unit();
    let entropy = p.at_most(q) * t.abs() + t.decay().ln_1p_unit();
    error.abs().lt(FAR).select(near, cross - entropy)
}

/// The regret of each score under logistic loss, given the true log-odds.
pub fn logistic_regrets(z: &[f64], t: &[f64], out: &mut [f64]) {
    let is_near = z.iter().zip(t).fold(true, |all, (z, t)| all & ((z - t).abs() < FAR));
    dispatch!(|simd| map(
        simd,
        [z, t],
        [out],
        inlined!(|[z, t]: [V<_>; 2]| { [divergence([z, t, z - t], t.sigmoids(), is_near)] })
    ));
}

/// The coefficients that give the same scores from the standard normal variates. `factor` is as in `Law::Gaussian`.
pub(super) fn whitened(factor: &[f64], mut coef: Vec<f64>) -> Vec<f64> {
    if factor.len() <= coef.len() {
        coef.iter_mut().zip(factor).for_each(|(w, sd)| *w *= sd);
        return coef;
    }
    let mut white = vec![0.0; coef.len()];
    factor.chunks_exact(coef.len()).zip(&coef).for_each(|(row, w)| axpy(*w, row, &mut white));
    white
}

/// For independent standard normal ξ and η, the true score is `mean` + `sd`·ξ, and the hypothesis exceeds it by
/// `bias` + `along`·ξ + `across`·η.
#[derive(Clone, Copy)]
pub struct Pair {
    pub mean: f64,
    pub sd: f64,
    pub bias: f64,
    pub along: f64,
    pub across: f64,
}

impl Pair {
    /// Both hypotheses are coefficients, then an intercept. `factor` is as in `Law::Gaussian`.
    pub fn new(factor: &[f64], truth: &[f64], params: &[f64]) -> Self {
        let columns = truth.len() - 1;
        let whiten = |coef: Vec<f64>| whitened(factor, coef);
        let own = whiten(truth[..columns].to_vec());
        let mut error = whiten((0..columns).map(|j| params[j] - truth[j]).collect());
        let sd = dot(&own, &own).sqrt();
        let along = if sd > 0.0 { dot(&own, &error) / sd } else { dot(&error, &error).sqrt() };
        if sd > 0.0 {
            axpy(-along / sd, &own, &mut error);
        }
        let across = if sd > 0.0 && columns > 1 { dot(&error, &error).sqrt() } else { 0.0 };
        Self { mean: truth[columns], sd, bias: params[columns] - truth[columns], along, across }
    }

    /// The excess error rate, given a Gauss-Legendre rule on [0, 1]. With `is_soft` the truth is Bernoulli, and
    /// otherwise y is the sign of the true score.
    ///
    /// η is integrated out exactly, and ξ is measured from the true boundary, so that a thin wedge keeps its digits.
    pub fn zero_one_excess(self, is_soft: bool, nodes: &[f64], weights: &[f64]) -> f64 {
        let Self { mean, sd, bias, along, across } = self;
        let (slope, is_crossed) = (sd + along, mean.abs() < (NORMAL_REACH + FURTHEST_BOUNDARY) * sd);
        let (origin, t0) = if is_crossed { (-mean / sd, 0.0) } else { (0.0, mean) };
        let z0 = t0 + (bias + along * origin);
        let sharpness = if across > 0.0 { slope.abs() / across } else { 0.0 };
        let bends = [(-t0 / sd, if is_soft { sd } else { 0.0 }), (-z0 / slope, sharpness)];
        let distance = origin.abs().max((mean + bias).abs() / slope.hypot(across));
        let reach = NORMAL_REACH + distance.min(FURTHEST_BOUNDARY);
        let (mut total, mut left) = (0.0, -reach - origin);
        while left < reach - origin {
            // Panels narrow in the tails and on the way to a bend, end on it, and double after it.
            let mut right = left + (TAIL_PANEL / (left + origin).abs()).min(3.0);
            for (at, rate) in bends.into_iter().filter(|(at, _)| at.is_finite()) {
                right = right.min(left + (3.0 / rate).max((at - left) / 2.0).max(left - at));
                right = if at > left { right.min(at) } else { right };
            }
            let right = right.max(left.next_up());
            for (node, weight) in nodes.iter().zip(weights) {
                let u = left + (right - left) * node;
                let (t, z) = (t0 + sd * u, z0 + slope * u);
                let margin = if t > 0.0 { z } else { -z };
                let wrong = match across > 0.0 {
                    true => 0.5 * libm::erfc(margin / across / SQRT_2),
                    false => f64::from((z > 0.0) != (t > 0.0)),
                };
                let lead = if is_soft { (0.5 * t.abs()).tanh() } else { 1.0 };
                total += (right - left) * weight * (-0.5 * (u + origin).powi(2)).exp() * lead * wrong;
            }
            left = right;
        }
        total / TAU.sqrt()
    }

    /// The excess logistic risk under a Bernoulli truth, given a Gauss-Legendre rule on [0, 1].
    ///
    /// The log-partition term depends only on the hypothesis's own mean and spread. So the risk is that of a
    /// hypothesis of equal spread along ξ, plus a multiple of E[ξ·p]. Both parts are sums of positive terms.
    pub fn logistic_excess(self, nodes: &[f64], weights: &[f64]) -> f64 {
        let Self { mean, sd, bias, along, across } = self;
        let spread = (sd + along).hypot(across);
        let turned = if sd + along > 0.0 { across * across / (spread + sd + along) } else { spread - (sd + along) };
        let bends = [(-mean / sd, sd), (-(mean + bias) / spread, spread)];
        // A rare class draws the integrand's mass towards its bend.
        let reach = NORMAL_REACH
            + bends.iter().fold(0.0, |far: f64, (at, slope)| far.max(at.abs().min(*slope))).min(FURTHEST_BOUNDARY);
        let (mut xi, mut mass, mut left) = (Vec::with_capacity(256), Vec::with_capacity(256), -reach);
        while left < reach {
            // Panels halve in width on the way to a bend, and double after it.
            let allowed = |(at, slope): &(f64, f64)| (3.0 / slope).max(((at - left) / 2.0).max(left - at));
            let width = bends.iter().map(allowed).fold(3.0, f64::min).max(1e-13);
            xi.extend(nodes.iter().map(|node| left + width * node));
            mass.extend(weights.iter().map(|weight| width * weight));
            left += width;
        }
        let is_near = bias.abs() + (along + turned).abs() * (reach + 3.0) < FAR;
        let [total] = dispatch!(|simd| fold(
            simd,
            [&xi, &mass],
            inlined!(|[xi, mass]: [V<_>; 2]| {
                let (z, error) = (xi.mul_add(sd, mean), xi.mul_add(along + turned, bias));
                let [p, q] = z.sigmoids();
                let divergence = divergence([z + error, z, error], [p, q], is_near);
                [mass * (-0.5 * xi * xi).exp() * (divergence + turned * sd * p * q)]
            })
        ));
        total / TAU.sqrt()
    }
}
