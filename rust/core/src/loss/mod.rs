//! Losses. Each sees a target and a score, and never X.

mod binary;
mod classification;
mod deviance;
mod domain;
mod formula;
mod free_scale;
mod likelihood;
mod negative_binomial;
mod recession;
mod regression;
mod softmax;
mod tagged;

use std::sync::Arc;

pub use binary::{log_odds, score_of_log_odds};
pub use domain::{Domain, Signs};
pub use formula::{Formula, Smoothing};
pub use free_scale::{FreeScale, Scale};
pub use likelihood::{Constant, Likelihood, Linked, Transform, Unbounded};
pub use negative_binomial::Tabulated;
pub use recession::{Recession, flat_sides};
pub(crate) use softmax::leaders;
pub use tagged::Tagged;

use crate::{Error, Result};

/// The built-in loss of this name, with its parameters in the order of the Python class.
pub fn by_name(name: &str, parameters: &[f64]) -> Result<Arc<dyn Loss>> {
    let loss: Arc<dyn Loss> = match (name, parameters) {
        ("squared", []) => Arc::new(regression::Squared),
        ("gram", []) => Arc::new(regression::Gram),
        ("absolute", []) => Arc::new(regression::Absolute),
        ("huber", &[delta]) => Arc::new(regression::Huber { delta }),
        ("quantile", &[q]) => Arc::new(regression::Quantile { q }),
        ("quantile_density", &[low, high, density, width, exact, signed]) => {
            Arc::new(regression::QuantileDensity { low, high, density, width, exact, signed })
        }
        ("epsilon_insensitive", &[epsilon]) => Arc::new(regression::EpsilonInsensitive { epsilon }),
        ("student_t", &[df, scale]) => Arc::new(regression::StudentT { df, scale, expected: 0.0 }),
        ("student_t_fisher", &[df, scale]) => Arc::new(regression::StudentT { df, scale, expected: 1.0 }),
        ("student_t_surplus", &[df, scale]) => Arc::new(regression::StudentTSurplus { df, scale }),
        ("student_t_share", &[df, scale]) => Arc::new(regression::StudentTShare { df, scale }),
        ("zero_one", []) => Arc::new(classification::ZeroOne),
        ("mismatch", []) => Arc::new(classification::Mismatch),
        ("logistic", []) => Arc::new(classification::Logistic),
        ("probit", []) => Arc::new(binary::Probit),
        ("cloglog", []) => Arc::new(binary::Cloglog),
        ("probit_pearson", []) => Arc::new(binary::BinaryPearson(Link::Probit)),
        ("cloglog_pearson", []) => Arc::new(binary::BinaryPearson(Link::Cloglog)),
        ("hinge", []) => Arc::new(classification::Hinge),
        ("squared_hinge", []) => Arc::new(classification::SquaredHinge),
        ("perceptron", []) => Arc::new(classification::Perceptron),
        ("exponential", []) => Arc::new(classification::Exponential),
        ("binary_proba", []) => Arc::new(classification::BinaryProba),
        ("poisson", []) | ("tweedie", [1.0]) | ("negative_binomial", [f64::INFINITY]) => Arc::new(deviance::Poisson),
        ("negative_binomial", &[shape]) => Arc::new(negative_binomial::NegativeBinomial { shape }),
        ("negative_binomial_pearson", &[shape]) => Arc::new(negative_binomial::NegativeBinomialPearson { shape }),
        ("negative_binomial_shape", &[shape]) => Arc::new(negative_binomial::ShapeEquation::new(shape)),
        ("negative_binomial_least", &[shape]) => Arc::new(Tabulated::least_log_loss(shape)),
        ("gamma", []) | ("tweedie", [2.0]) => Arc::new(deviance::Gamma),
        ("tweedie", &[power]) => Arc::new(deviance::Tweedie { power }),
        ("pearson", &[power]) => Arc::new(deviance::Pearson { power }),
        ("poisson_excess", []) => Arc::new(deviance::CountExcess { shape: f64::INFINITY }),
        ("negative_binomial_excess", &[shape]) => Arc::new(deviance::CountExcess { shape }),
        ("softmax", []) => Arc::new(softmax::Softmax),
        ("class_zero_one", []) => Arc::new(softmax::ClassZeroOne),
        ("class_proba", []) => Arc::new(softmax::ClassProba),
        _ => return Err(Error::Input(format!("there is no loss {name:?} with {} parameters", parameters.len()))),
    };
    Ok(Arc::new(Tagged(loss, (name.to_owned(), parameters.to_vec()))))
}

/// The shape of a loss, which decides how it is minimised and what proves the result.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Kind {
    Quadratic,
    /// Convex, with |L‴| ≤ rate·L″: the curvature changes by at most e^(rate·t) over a distance t.
    Smooth {
        rate: f64,
    },
    /// Convex, with a continuous slope and a curvature that is constant or zero. A `Smoothing` wider than 1 may
    /// widen its curved part.
    PiecewiseQuadratic,
    /// Convex and piecewise linear. It obeys `Smoothing`.
    Kinked,
    /// Smooth, but not known to be convex. Its curvature is kept positive.
    NonConvex,
    /// Supplied by the user, who vouches for its shape.
    Opaque,
    Perceptron,
    /// Without a useful slope.
    Flat,
}

impl Kind {
    /// Whether the curvature jumps, and is zero over whole regions.
    pub fn is_piecewise(self) -> bool {
        matches!(self, Self::PiecewiseQuadratic | Self::Kinked)
    }
}

/// The form in which a pass takes a loss.
#[derive(Clone, Copy, PartialEq, Debug, serde::Serialize, serde::Deserialize)]
pub enum Form {
    /// The default is the loss itself.
    Smoothed(Smoothing),
    /// With its true curvature, where that is otherwise clipped at zero.
    Unclipped,
    /// Its `Recession`. The parameters are then a direction, and offsets count for nothing.
    Recession,
}

impl Default for Form {
    fn default() -> Self {
        Self::Smoothed(Smoothing::default())
    }
}

/// A score at which every built-in loss has its limiting slope, and whose square is finite.
pub const FAR: f64 = 1e100;

/// The scale of a score, in terms of the mean of y.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Link {
    Identity,
    Log,
    Logit,
    Probit,
    /// The complementary log-log.
    Cloglog,
    /// Only signs or differences have a meaning.
    Margin,
}

#[derive(Clone, Copy, Debug)]
pub struct Traits {
    pub targets: Domain,
    pub scores: Domain,
    pub kind: Kind,
    pub link: Link,
    pub range: Range,
    /// Of a loss with two kinks, the distance between them, over which it is zero.
    pub dead_zone: f64,
    pub scale: Scale,
}

impl Traits {
    pub const fn new(targets: Domain, kind: Kind, link: Link) -> Self {
        // Built-in losses are never negative. Nothing is known of a user's.
        let range = if matches!(kind, Kind::Opaque) { Range::REAL } else { Range::NON_NEGATIVE };
        Self { targets, scores: Domain::Real, kind, link, range, dead_zone: 0.0, scale: Scale::Given }
    }
}

/// Where a loss writes its results. `value` alone, `slope` alone, or all three are wanted; the rest are empty.
pub struct Terms<'a> {
    pub value: &'a mut [f64],
    /// The derivative in each score.
    pub slope: &'a mut [f64],
    /// The second derivative. With several outputs, the probabilities p whose curvature is diag(p) − ppᵀ.
    pub curvature: &'a mut [f64],
}

/// The values that a loss can take, which bound the interval of its mean.
#[derive(Clone, Copy, PartialEq, Debug, serde::Serialize, serde::Deserialize)]
pub struct Range {
    pub low: f64,
    pub high: f64,
    /// Whether only whole numbers occur, as under 0-1 loss.
    pub is_discrete: bool,
}

impl Range {
    pub const REAL: Self = Self { low: f64::NEG_INFINITY, high: f64::INFINITY, is_discrete: false };
    pub const NON_NEGATIVE: Self = Self { low: 0.0, ..Self::REAL };
    pub const ZERO_ONE: Self = Self { low: 0.0, high: 1.0, is_discrete: true };

    /// The range of a value of this range less one of the other.
    pub fn minus(self, other: Self) -> Self {
        Self {
            low: self.low - other.high,
            high: self.high - other.low,
            is_discrete: self.is_discrete && other.is_discrete,
        }
    }

    pub fn union(self, other: Self) -> Self {
        let is_discrete = self.is_discrete && other.is_discrete;
        Self { low: self.low.min(other.low), high: self.high.max(other.high), is_discrete }
    }
}

pub trait Loss: Send + Sync {
    fn traits(&self) -> Traits;

    /// `z` holds one run of rows for each output. Values outside the domains may give anything but a panic.
    fn evaluate(&self, y: &[f64], z: &[f64], smoothing: Smoothing, out: Terms) -> Result<()>;

    /// The slopes alone.
    fn slopes(&self, y: &[f64], z: &[f64], slope: &mut [f64]) -> Result<()> {
        self.evaluate(y, z, Smoothing::default(), Terms { value: &mut [], slope, curvature: &mut [] })
    }

    /// The slope at one row's one score.
    fn slope(&self, y: f64, z: f64) -> Result<f64> {
        let mut slope = [0.0];
        self.slopes(&[y], &[z], &mut slope).map(|()| slope[0])
    }

    /// As `evaluate`, for a loss that clips its curvature at zero: without that.
    fn evaluate_unclipped(&self, y: &[f64], z: &[f64], out: Terms) -> Result<()> {
        self.evaluate(y, z, Smoothing::default(), out)
    }

    /// With one score a row: a size of score beyond which the slope keeps its sign, and has its limit if it has one.
    fn far_score(&self, _y: f64) -> f64 {
        FAR
    }

    /// Whether it must be called from the thread that began the pass, and on large batches.
    fn is_foreign(&self) -> bool {
        false
    }

    /// The note of a `Tagged` loss.
    fn origin(&self) -> Option<&dyn std::any::Any> {
        None
    }
}

/// The slopes of a loss with one score a row at −∞ and at +∞.
pub fn limiting_slopes(loss: &dyn Loss, y: &[f64]) -> Result<[Vec<f64>; 2]> {
    let at = |sign: f64| {
        let (z, mut slope): (Vec<f64>, _) = (y.iter().map(|y| sign * loss.far_score(*y)).collect(), vec![0.0; y.len()]);
        loss.slopes(y, &z, &mut slope)?;
        Ok::<_, Error>(slope)
    };
    Ok([at(-1.0)?, at(1.0)?])
}
