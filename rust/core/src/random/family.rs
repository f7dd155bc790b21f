//! Draws y given its score.

use std::f64::consts::TAU;

use super::philox::{Stream, circle, update};
use crate::data::Rows;
use crate::loss::{Link, log_odds};
use crate::simd::{V, dispatch, inlined};
use crate::{Error, Result};

/// The first of a row's slots for y. Those below are for its inputs.
pub const SLOT: u32 = 1 << 31;

#[derive(Clone, Copy, Debug)]
pub enum Family {
    Gaussian { sd: f64 },
    Laplace { scale: f64 },
    StudentT { df: f64, scale: f64 },
    Bernoulli(Link),
    Threshold { flip: f64 },
    Categorical,
    Poisson,
    NegativeBinomial { shape: f64 },
    Gamma { shape: f64 },
}

impl Family {
    /// The family of this name, with its parameters in the order of the Python class.
    pub fn by_name(name: &str, parameters: &[f64]) -> Result<Self> {
        Ok(match (name, parameters) {
            ("squared", &[sd]) => Self::Gaussian { sd },
            ("absolute", &[scale]) => Self::Laplace { scale },
            ("student_t", &[df, scale]) => Self::StudentT { df, scale },
            ("logistic", []) => Self::Bernoulli(Link::Logit),
            ("probit", []) => Self::Bernoulli(Link::Probit),
            ("cloglog", []) => Self::Bernoulli(Link::Cloglog),
            ("threshold", &[flip]) => Self::Threshold { flip },
            ("softmax", []) => Self::Categorical,
            ("poisson", []) | ("negative_binomial", [f64::INFINITY]) => Self::Poisson,
            ("negative_binomial", &[shape]) => Self::NegativeBinomial { shape },
            ("gamma", &[shape]) => Self::Gamma { shape },
            _ => return Err(Error::Input(format!("no family has the loss {name:?} and these parameters"))),
        })
    }

    /// `z` holds one run of rows for each output. `spreads` multiplies each row's Gaussian noise, unless it is empty.
    /// `y` and `spare` are `padded`.
    pub fn draw(
        self,
        stream: Stream,
        rows: &Rows,
        (z, spreads): (&[f64], &[f64]),
        y: &mut [f64],
        spare: &mut [f64],
    ) -> Result<()> {
        let count = rows.count();
        match self {
            Self::Gaussian { .. } => stream.fill_normal(rows, SLOT, y, spare),
            Self::StudentT { df, .. } => fill_student(stream, rows, SLOT, df, y, spare),
            Self::Poisson | Self::NegativeBinomial { .. } | Self::Gamma { .. } => {}
            _ => stream.fill_uniform(rows, SLOT, y, spare),
        }
        let add_scores = |scale: f64, y: &mut [f64]| y.iter_mut().zip(z).for_each(|(y, z)| *y = z + scale * *y);
        match self {
            Self::Gaussian { sd } => {
                y.iter_mut().zip(spreads).for_each(|(y, spread)| *y *= spread);
                add_scores(sd, y);
            }
            Self::Laplace { scale } => {
                dispatch!(|simd| update(
                    simd,
                    y,
                    spare,
                    inlined!(|u: V<_>, v: V<_>| [u.ln() * v.lt(0.5).select(1.0, -1.0), v])
                ));
                add_scores(scale, y);
            }
            Self::StudentT { scale, .. } => add_scores(scale, y),
            Self::Threshold { flip } => {
                y.iter_mut().zip(z).for_each(|(u, z)| *u = f64::from((*z > 0.0) != (*u < flip)))
            }
            Self::Bernoulli(link) => {
                match link {
                    Link::Logit => spare[..count].copy_from_slice(z),
                    _ => log_odds(link, z, &mut spare[..count], &mut [])?,
                }
                dispatch!(|simd| update(
                    simd,
                    y,
                    spare,
                    inlined!(|u: V<_>, z: V<_>| [u.mul_add((-z).exp(), u).lt(1.0).select(1.0, 0.0), z])
                ));
            }
            Self::Categorical => {
                y[..count].iter_mut().enumerate().for_each(|(i, u)| *u = class(z[i..].iter().step_by(count), *u));
            }
            Self::Poisson | Self::NegativeBinomial { .. } | Self::Gamma { .. } => {
                for (i, (y, z)) in y.iter_mut().zip(z).enumerate() {
                    let mut slots = SLOT..;
                    let mut next = || stream.uniforms(rows.at(i), slots.next().unwrap_or(SLOT));
                    *y = match self {
                        Self::Gamma { shape } => (z.exp() * gamma(shape, next) / shape).max(f64::MIN_POSITIVE),
                        Self::NegativeBinomial { shape } => poisson(z.exp() * gamma(shape, &mut next) / shape, next),
                        _ => poisson(z.exp(), next),
                    };
                }
            }
        }
        let is_finite = |values: &[f64]| crate::simd::sum(values).is_finite() || values.iter().all(|v| v.is_finite());
        if is_finite(z) && is_finite(&y[..count]) {
            return Ok(());
        }
        Err(Error::Input("a sampled y overflows: the truth's scores are too large, or its tails too heavy".into()))
    }
}

/// A Student variate for each row, by Bailey's polar method: Box and Muller's, with the radius of a bivariate t.
/// Its second variate is not independent of the first, and is left in `spare`. Both slices are `padded`.
pub fn fill_student(stream: Stream, rows: &Rows, slot: u32, df: f64, out: &mut [f64], spare: &mut [f64]) {
    stream.fill_uniform(rows, slot, out, spare);
    out.iter_mut().for_each(|u| *u = (df * (-2.0 / df * u.ln()).exp_m1()).sqrt());
    dispatch!(|simd| update(simd, out, spare, inlined!(|radius, v| circle(radius, v))));
}

/// A chi-squared variate, from the slots of this row that y would use.
pub fn chi_squared(stream: Stream, row: usize, df: f64) -> f64 {
    let mut slots = SLOT..;
    2.0 * gamma(0.5 * df, || stream.uniforms(row, slots.next().unwrap_or(SLOT)))
}

fn class<'a>(scores: impl Iterator<Item = &'a f64> + Clone, u: f64) -> f64 {
    let top = scores.clone().fold(f64::NEG_INFINITY, |top, z| top.max(*z));
    let odds = scores.map(|z| (z - top).exp());
    let (target, mut total) = (u * odds.clone().sum::<f64>(), 0.0);
    odds.take_while(|odds| {
        total += odds;
        total < target
    })
    .count() as f64
}

/// By inversion for a small mean, and otherwise by Hörmann's transformed rejection.
fn poisson(mean: f64, mut next: impl FnMut() -> [f64; 2]) -> f64 {
    if mean < 16.0 {
        let (mut left, mut mass, mut k) = (next()[0], (-mean).exp(), 0.0);
        while left > mass && (k < mean || mass > 1e-18) {
            (left, k) = (left - mass, k + 1.0);
            mass *= mean / k;
        }
        return k;
    }
    if !mean.is_finite() {
        return mean;
    }
    let b = 0.931 + 2.53 * mean.sqrt();
    let a = 0.02483 * b - 0.059;
    loop {
        let [u, v] = next();
        let edge = 0.5 - (u - 0.5).abs();
        let k = ((2.0 * a / edge + b) * (u - 0.5) + mean + 0.43).floor();
        if edge >= 0.07 && v <= 0.9277 - 3.6224 / (b - 2.0) {
            return k;
        }
        // For a large k, Stirling's series keeps the terms from cancelling.
        let log_mass = if k < 1e4 {
            k * mean.ln() - mean - libm::lgamma(k + 1.0)
        } else {
            k * ((mean - k) / k).ln_1p() + (k - mean) - 0.5 * (TAU * k).ln() - 1.0 / (12.0 * k)
        };
        if k >= 0.0 && (v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b)).ln() <= log_mass {
            return k;
        }
    }
}

/// Marsaglia and Tsang's method, for a scale of 1.
fn gamma(shape: f64, mut next: impl FnMut() -> [f64; 2]) -> f64 {
    let d = if shape < 1.0 { shape + 1.0 } else { shape } - 1.0 / 3.0;
    loop {
        let ([u, v], [test, shrink]) = (next(), next());
        let x = (-2.0 * u.ln()).sqrt() * (TAU * v).cos();
        let t = x / (9.0 * d).sqrt();
        if t > -1.0 && test.ln() < 0.5 * x * x + d * (3.0 * (t.ln_1p() - t) - t * t * (3.0 + t)) {
            return d * (1.0 + t).powi(3) * if shape < 1.0 { shrink.powf(1.0 / shape) } else { 1.0 };
        }
    }
}
