//! Half deviances with a log link. Written in u = ln(μ/y) and eᵘ − 1 − u, they do not cancel when μ is near y.

use super::formula::formula;
use super::{Domain, Kind, Link, Range, Traits};
use crate::simd::{Simd, V};

pub(super) const fn log_link(targets: Domain) -> Traits {
    Traits::new(targets, Kind::Smooth { rate: 1.0 }, Link::Log)
}

/// ln y, or 0 where y is 0.
#[inline(always)]
fn ln_positive<S: Simd>(y: V<S>) -> V<S> {
    y.gt(0.0).select(y, 1.0).ln()
}

formula! {
    Poisson: log_link(Domain::NonNegative), chain = true,
    |y, z| {
        let (ratio, seen) = ((z - ln_positive(y)).exp_parts(), y.gt(0.0));
        let mean = seen.select(y, 1.0) * ratio.value;
        [seen.select(y * ratio.excess, mean), seen.select(y * ratio.minus_one, mean), mean]
    }
}

formula! {
    Gamma: log_link(Domain::Positive), chain = true,
    |y, z| {
        let inverse = (y.ln() - z).exp_parts();
        [inverse.excess, -inverse.minus_one, inverse.value]
    }
}

formula! {
    /// For a power other than 1 and 2.
    Tweedie { power }: match power {
        1.0..2.0 => log_link(Domain::NonNegative),
        _ => Traits::new(if power > 2.0 { Domain::Positive } else { Domain::NonNegative }, Kind::NonConvex, Link::Log),
    },
    |y, z| {
        let (a, b, log, seen) = (2.0 - power, 1.0 - power, ln_positive(y), y.gt(0.0));
        let (size, first, second) = ((a * log).exp(), (a * (z - log)).exp_parts(), (b * (z - log)).exp_parts());
        let near = (z - log).abs().lt(1.0);
        let value = near.select(first.excess / a - second.excess / b, first.minus_one / a - second.minus_one / b);
        let slope = near.select(first.minus_one - second.minus_one, first.value - second.value);
        [
            seen.select(size * value, first.value / a),
            seen.select(size * slope, first.value),
            size * (a * first.value - seen.select(b * second.value, 0.0)).at_least(if a * b > 0.0 { 0.25 } else { 0.0 } * first.value),
        ]
    }
}

formula! {
    /// For standard errors, not for fitting: the squared Pearson residual of a Tweedie model, beside the slope of its
    /// deviance and that deviance's expected curvature.
    Pearson { power }: Traits::new(Domain::NonNegative, Kind::Flat, Link::Log),
    |y, z| {
        let (information, residual) = (((2.0 - power) * z).exp(), 1.0 - y.gt(0.0).select(y * (-z).exp(), 0.0));
        [information * residual * residual, information * residual, information]
    }
}

formula! {
    /// For the test of overdispersion: Farrington's (1996) form of a squared Pearson residual, less 1. For a negative
    /// binomial y its mean is 0 and its variance 2 + 2/shape, however small μ is. An infinite shape gives Poisson's.
    CountExcess { shape }: Traits { range: Range::REAL, ..Traits::new(Domain::NonNegative, Kind::Flat, Link::Log) },
    |y, z| {
        let mean = z.exp();
        let of_count = y.gt(0.0).select(((y - mean) * (y - mean) - y) / mean, mean);
        [(of_count + (mean - 2.0 * y) / shape) / (1.0 + mean / shape), z.constant(0.0), z.constant(0.0)]
    }
}
