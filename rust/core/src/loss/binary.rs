//! Log loss of two classes under the probit and the complementary log-log link, and the log-odds of such scores.

use std::f64::consts::TAU;

use super::formula::formula;
use super::{Domain, Kind, Link, Loss, Smoothing, Terms, Traits, classification};
use crate::Result;
use crate::simd::{Simd, V};

/// In a flat tail the curvature falls ever faster: at the rate |z| under the probit, and eᶻ under the complementary
/// log-log. These are the rates where it underflows to zero, so they hold for every row that has any.
const PROBIT_RATE: f64 = 40.0;
const CLOGLOG_RATE: f64 = 760.0;

impl Link {
    /// A bound on that rate wherever the curvature is at least this, for any proportion. Other links have none.
    #[inline]
    pub fn most_rate(self, curvature: f64) -> f64 {
        match self {
            Self::Probit | Self::Cloglog => 2.0 - 1.25 * curvature.ln().min(0.0),
            _ => f64::INFINITY,
        }
    }
}

/// Chebyshev fit, in (a − 4)/(a + 4), of (a + 4)·(h − a) on a ≥ 0, where h is the hazard of the normal distribution.
const HAZARD_SURPLUS: [f64; 27] = [
    -2.1277509214267098e-8,
    -3.505893258136501e-8,
    2.5937036514612216e-7,
    2.5888250956613786e-7,
    -1.7011325210589622e-6,
    -5.9473221306605e-7,
    8.131849794436843e-6,
    -2.0661265489057003e-6,
    -3.172765936544096e-5,
    2.6074314569862093e-5,
    1.049014243088314e-4,
    -1.5058936767419842e-4,
    -2.8929873214653443e-4,
    6.655930822832957e-4,
    5.948583590474237e-4,
    -2.485817356045116e-3,
    -3.735865111284718e-4,
    7.961415442013436e-3,
    -4.488589811111325e-3,
    -2.080045476948365e-2,
    3.165652748283772e-2,
    3.370366768106973e-2,
    -0.13822449147883908,
    6.751792792199353e-2,
    0.40195670380622966,
    -1.1822045015192728,
    1.8048571559157687,
];

/// The terms of a proportion, from those of its two outcomes. An outcome that has no share may have infinite terms.
#[inline(always)]
fn mixed<S: Simd>(share: V<S>, rest: V<S>, first: [V<S>; 3], second: [V<S>; 3]) -> [V<S>; 3] {
    let mut terms = first;
    for k in 0..3 {
        terms[k] = share.gt(0.0).select(share * first[k], 0.0) + rest.gt(0.0).select(rest * second[k], 0.0);
    }
    terms
}

formula! {
    /// The probability of the positive class is Φ(z).
    Probit: Traits::new(Domain::Proportion, Kind::Smooth { rate: PROBIT_RATE }, Link::Probit),
    |y, z| {
        let (size, y) = (z.abs().at_most(f64::MAX), y.at_least(0.0));
        let inverse = 1.0 / (size + 4.0);
        let surplus = inverse * inverse.mul_add(-8.0, 1.0).polynomial(HAZARD_SURPLUS);
        let (hazard, half_square) = (size + surplus, 0.5 * size * size);
        let density = half_square.decay() / TAU.sqrt();
        let tail = density / hazard;
        let (likely_loss, pull) = (-(-tail).ln_1p(), density / (1.0 - tail));
        // Rounding must not make the unlikely outcome the likelier.
        let unlikely_loss = (half_square + (TAU.sqrt() * hazard).ln()).at_least(likely_loss);
        let [value, slope, curvature] = mixed(
            z.gt(0.0).select(y, 1.0 - y),
            z.gt(0.0).select(1.0 - y, y),
            [likely_loss, -pull, pull * (size + pull)],
            [unlikely_loss, hazard, hazard * surplus],
        );
        [value, z.gt(0.0).select(slope, -slope), curvature]
    }
}

formula! {
    /// The probability of the positive class is 1 − exp(−eᶻ).
    Cloglog: Traits::new(Domain::Proportion, Kind::Smooth { rate: CLOGLOG_RATE }, Link::Cloglog),
    |y, z| {
        let (hazard, y) = (z.exp(), y.at_least(0.0));
        // Beyond these ends the ratios below have their limits, and their parts would underflow or overflow.
        let moderate = hazard.at_least(1e-100).at_most(1e3);
        let survival = (-moderate).exp_parts();
        let chance = -survival.minus_one;
        let is_rare = hazard.lt(0.5);
        let log_rest = (-is_rare.select(survival.excess / moderate, survival.value)).ln_1p();
        let pull = moderate * survival.value / chance;
        let curvature = pull * survival.excess / chance * (hazard / moderate).at_most(1.0);
        mixed(y, 1.0 - y, [is_rare.select(-z, 0.0) - log_rest, -pull, curvature], [hazard; 3])
    }
}

/// The log losses of a failure and of a success at each score, or their slopes.
fn outcomes(link: Link, z: &[f64], are_slopes: bool) -> Result<[Vec<f64>; 2]> {
    let loss: &dyn Loss = match link {
        Link::Probit => &Probit,
        Link::Cloglog => &Cloglog,
        _ => &classification::Logistic,
    };
    let mut both = [vec![0.0; z.len()], vec![0.0; z.len()]];
    for (y, out) in [0.0, 1.0].into_iter().zip(&mut both) {
        let (value, slope) = if are_slopes { (&mut [][..], &mut out[..]) } else { (&mut out[..], &mut [][..]) };
        loss.evaluate(&vec![y; z.len()], z, Smoothing::default(), Terms { value, slope, curvature: &mut [] })?;
    }
    Ok(both)
}

/// Writes the log-odds of scores of this link, which are always finite, and their derivatives unless `rate` is empty.
pub fn log_odds(link: Link, z: &[f64], out: &mut [f64], rate: &mut [f64]) -> Result<()> {
    for (out, are_slopes) in [(out, false), (rate, true)].into_iter().filter(|(out, _)| !out.is_empty()) {
        let [failure, success] = outcomes(link, z, are_slopes)?;
        for (out, (failure, success)) in out.iter_mut().zip(failure.iter().zip(success)) {
            *out = (failure - success).clamp(f64::MIN, f64::MAX);
        }
    }
    Ok(())
}

/// The score of this link that has these log-odds, by Newton's method. NaN unless they are finite.
pub fn score_of_log_odds(link: Link, target: f64) -> Result<f64> {
    // The log-odds are convex on the way from this start to the root, or concave, so no step passes it.
    const STEPS: usize = 20;
    let mut score = if link == Link::Cloglog { target.exp().ln_1p().ln() } else { target };
    for _ in 0..STEPS {
        let (mut found, mut rate) = ([0.0], [0.0]);
        log_odds(link, &[score], &mut found, &mut rate)?;
        score -= (found[0] - target) / rate[0];
    }
    Ok(score)
}

/// For standard errors, not for fitting: the squared Pearson residual of one trial, beside the slope of its log loss
/// and that loss's expected curvature.
pub struct BinaryPearson(pub Link);

impl Loss for BinaryPearson {
    fn traits(&self) -> Traits {
        Traits::new(Domain::Proportion, Kind::Flat, self.0)
    }

    fn evaluate(&self, y: &[f64], z: &[f64], _: Smoothing, out: Terms) -> Result<()> {
        // With the density f, these are f/(1 − p) and −f/p.
        let [failure, success] = outcomes(self.0, &z[..y.len()], true)?;
        let times = |share: f64, term: f64| if share > 0.0 { share * term } else { 0.0 };
        for (i, y) in y.iter().map(|y| y.max(0.0)).enumerate() {
            let root_odds = (failure[i] / success[i].abs()).sqrt();
            let residual = times(y, 1.0 / root_odds) - times(1.0 - y, root_odds);
            let slope = times(y, success[i]) + times(1.0 - y, failure[i]);
            let terms = [residual * residual, slope, times(-success[i], failure[i])];
            for (wanted, term) in [&mut *out.value, &mut *out.slope, &mut *out.curvature].into_iter().zip(terms) {
                if let Some(place) = wanted.get_mut(i) {
                    *place = term;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_curvature_is_the_slopes_derivative_and_changes_within_its_rate() {
        const STEP: f64 = 1e-6;
        for (loss, end) in [(&Probit as &dyn Loss, 37.0), (&Cloglog, 6.5)] {
            let Traits { kind: Kind::Smooth { rate }, link, .. } = loss.traits() else { unreachable!() };
            for (y, i) in [0.0, 1e-30, 1e-3, 0.5, 1.0].into_iter().flat_map(|y| (0..=500).map(move |i| (y, i))) {
                let z = -37.0 + (end + 37.0) * f64::from(i) / 500.0;
                let [mut value, mut slope, mut h] = [[0.0; 3]; 3];
                let terms = Terms { value: &mut value, slope: &mut slope, curvature: &mut h };
                loss.evaluate(&[y; 3], &[z - STEP, z, z + STEP], Smoothing::default(), terms).unwrap();
                let error = (slope[2] - slope[0]) / (2.0 * STEP) - h[1];
                assert!(error.abs() <= 1e-6 * (h[1] + slope[1].abs()), "{link:?} at {y}, {z}");
                let found = (h[2] / h[0]).ln().abs() / (2.0 * STEP);
                assert!(found <= rate.min(link.most_rate(h[1])), "{link:?} at {y}, {z}");
            }
        }
    }
}
