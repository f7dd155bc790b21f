//! The negative binomial distribution, with a log link and the variance μ + μ²/shape.

use std::f64::consts::TAU;
use std::sync::{Arc, LazyLock};

use super::deviance::log_link;
use super::formula::formula;
use super::{Domain, Kind, Link, Loss, Smoothing, Terms, Traits};
use crate::Result;
use crate::simd::{Simd, V, dispatch, inlined, map};

/// Beyond this exponent one term of a sum of two exponentials is all that counts, and the log of the sum is linear.
const MOST_EXPONENT: f64 = 500.0;
/// From here on, Stirling's series is exact to rounding.
const STIRLING: f64 = 16.0;
/// Its coefficients, of 1/x, 1/x³ and so on.
const SERIES: [f64; 6] = [1.0 / 12.0, -1.0 / 360.0, 1.0 / 1260.0, -1.0 / 1680.0, 1.0 / 1188.0, -691.0 / 360360.0];

formula! {
    /// Half the deviance. With u = ln(μ/y), p = y/(y + shape) and q = 1 − p, it is (y + shape)·ln(p·e^(qu) + q·e^(−pu)).
    /// The linear terms of those exponentials cancel exactly, so nothing is lost when μ is near y or the shape is large.
    NegativeBinomial { shape }: log_link(Domain::NonNegative),
    |y, z| {
        let (seen, total) = (y.gt(0.0), y + shape);
        let (p, q) = (y / total, shape / total);
        // For y = 0 it is shape·ln(μ/shape + 1).
        let u = z - seen.select(y, shape).ln();
        let (up, down) = (q * u, -p * u);
        let (rise, fall) = (up.at_most(MOST_EXPONENT).exp_parts(), down.at_most(MOST_EXPONENT).exp_parts());
        let beyond = (up.at_least(down) - MOST_EXPONENT).at_least(0.0);
        let surplus = seen.select(p * rise.excess + q * fall.excess, rise.value);
        let inverse = 1.0 / (1.0 + surplus);
        let (fitted, rest) = (seen.select(p, 1.0) * rise.value * inverse, q * fall.value * inverse);
        let error = seen.select(p * q * (rise.minus_one - fall.minus_one) * inverse, fitted);
        [total * (surplus.ln_1p() + beyond), total * error, total * fitted * rest]
    }
}

formula! {
    /// For standard errors, not for fitting: the squared Pearson residual, beside the slope of the deviance and its
    /// expected curvature.
    NegativeBinomialPearson { shape }: Traits::new(Domain::NonNegative, Kind::Flat, Link::Log),
    |y, z| {
        let information = 1.0 / ((-z).exp() + 1.0 / shape);
        let residual = 1.0 - y.gt(0.0).select(y * (-z).exp(), 0.0);
        [information * residual * residual, information * residual, information]
    }
}

/// ln Γ(x) less Stirling's formula, (x − ½)·ln x − x + ½·ln 2π.
fn stirling_error(x: f64) -> f64 {
    if x < STIRLING {
        return libm::lgamma(x) - (x - 0.5) * x.ln() + x - 0.5 * TAU.ln();
    }
    SERIES.iter().rev().fold(0.0, |sum, term| sum / (x * x) + term) / x
}

/// The derivative of `stirling_error`, by the recurrence of the digamma function where x is small.
fn stirling_slope(x: f64) -> f64 {
    if x >= STIRLING {
        let terms = SERIES.iter().enumerate().rev();
        return -terms.fold(0.0, |sum, (j, term)| (sum + (2 * j + 1) as f64 * term) / (x * x));
    }
    let passed: f64 = (0..STIRLING as usize).map(|j| 1.0 / (x + j as f64)).sum();
    stirling_slope(x.max(0.0) + STIRLING) + (STIRLING / x).ln_1p() + 0.5 * (1.0 / x - 1.0 / (x + STIRLING)) - passed
}

/// A costly function of a count, with its values at the small whole numbers stored.
pub struct Tabulated {
    small: Vec<f64>,
    function: Box<dyn Fn(f64) -> f64 + Send + Sync>,
}

impl Tabulated {
    fn new(function: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Self {
        Self { small: (0..=u8::MAX).map(|y| function(f64::from(y))).collect(), function: Box::new(function) }
    }

    /// −ln P(Y = y) when the mean is y. An infinite shape gives the Poisson distribution.
    pub fn least_log_loss(shape: f64) -> Self {
        let of_shape = stirling_error(shape);
        Self::new(move |y| {
            let poisson = if y > 0.0 { 0.5 * (TAU * y).ln() + stirling_error(y) } else { 0.0 };
            poisson + 0.5 * (y / shape).ln_1p() + (of_shape - stirling_error(y + shape))
        })
    }

    /// `least_log_loss` of an infinite shape, which is computed once.
    pub fn poisson() -> Arc<Self> {
        static POISSON: LazyLock<Arc<Tabulated>> = LazyLock::new(|| Arc::new(Tabulated::least_log_loss(f64::INFINITY)));
        POISSON.clone()
    }

    #[inline]
    pub fn at(&self, y: f64) -> f64 {
        if f64::from(y as u8) == y { self.small[usize::from(y as u8)] } else { (self.function)(y) }
    }
}

/// As a loss, it is the same at every score.
impl Loss for Tabulated {
    fn traits(&self) -> Traits {
        Traits::new(Domain::NonNegative, Kind::Flat, Link::Log)
    }

    fn evaluate(&self, y: &[f64], _: &[f64], _: Smoothing, out: Terms) -> Result<()> {
        out.value.iter_mut().zip(y).for_each(|(value, y)| *value = self.at(*y));
        out.slope.fill(0.0);
        out.curvature.fill(0.0);
        Ok(())
    }
}

/// For the likelihood equation of the shape. The slope of the log loss in 1/shape is half of its curvature less its
/// value. As the shape grows, those tend to y and to (y − μ)². It has no slope of its own.
pub struct ShapeEquation {
    shape: f64,
    allowed: Tabulated,
}

impl ShapeEquation {
    pub fn new(shape: f64) -> Self {
        let (factor, of_shape) = (if shape.is_finite() { 2.0 * shape * shape } else { 0.0 }, stirling_slope(shape));
        let allowed = move |y: f64| y / (1.0 + y / shape) + factor * (stirling_slope(y + shape) - of_shape);
        Self { shape, allowed: Tabulated::new(allowed) }
    }
}

impl Loss for ShapeEquation {
    fn traits(&self) -> Traits {
        Traits::new(Domain::NonNegative, Kind::Flat, Link::Log)
    }

    fn evaluate(&self, y: &[f64], z: &[f64], _: Smoothing, out: Terms) -> Result<()> {
        let shape = self.shape;
        dispatch!(|simd| map(
            simd,
            [&y[..out.value.len()], z],
            [out.value],
            inlined!(|[y, z]| {
                let mean = z.exp();
                if shape.is_infinite() {
                    return [(y - mean) * (y - mean)];
                }
                // r − ln(1 + r) for r = (y − μ)/(μ + shape), from a ratio that is at least 1.
                let log = ((y - mean).abs() / (y.at_most(mean) + shape)).ln_1p();
                [2.0 * shape * shape * y.gt(mean).select(log, -log).exp_parts().excess]
            })
        ));
        out.slope.fill(0.0);
        out.curvature.iter_mut().zip(y).for_each(|(out, y)| *out = self.allowed.at(*y));
        Ok(())
    }
}
