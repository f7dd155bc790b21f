//! Losses built on other losses.

use std::sync::Arc;

use super::{Domain, Kind, Link, Loss, Range, Smoothing, Tabulated, Terms, Traits, log_odds};
use crate::Result;
use crate::simd::{dispatch, inlined, map};

/// The part of a negative log density that does not depend on the score.
pub enum Constant {
    Fixed(f64),
    /// A number plus ln y.
    PlusLog(f64),
    /// −ln P(Y = y) when the mean of a count is y.
    Count(Arc<Tabulated>),
}

/// Log loss under a family: `factor` × another loss, plus a constant.
pub struct Likelihood {
    pub base: Arc<dyn Loss>,
    pub factor: f64,
    pub constant: Constant,
}

impl Loss for Likelihood {
    fn traits(&self) -> Traits {
        let low = match self.constant {
            Constant::Fixed(constant) => constant,
            Constant::PlusLog(_) => f64::NEG_INFINITY,
            Constant::Count(_) => 0.0,
        };
        Traits { range: Range { low, ..Range::REAL }, ..self.base.traits() }
    }

    fn evaluate(&self, y: &[f64], z: &[f64], smoothing: Smoothing, out: Terms) -> Result<()> {
        let Terms { value, slope, curvature } = out;
        self.base.evaluate(y, z, smoothing, Terms { value, slope, curvature })?;
        let constant = |y: f64| match &self.constant {
            Constant::Fixed(constant) => *constant,
            Constant::PlusLog(constant) => constant + y.ln(),
            Constant::Count(least) => least.at(y),
        };
        value.iter_mut().zip(y).for_each(|(value, y)| *value = self.factor * *value + constant(*y));
        slope.iter_mut().chain(curvature).for_each(|term| *term *= self.factor);
        Ok(())
    }
}

/// A loss that is infinite wherever its base is above a limit, for scores in which a huge number stands for infinity.
pub struct Unbounded {
    pub base: Arc<dyn Loss>,
    pub limit: f64,
}

impl Loss for Unbounded {
    fn traits(&self) -> Traits {
        self.base.traits()
    }

    fn evaluate(&self, y: &[f64], z: &[f64], smoothing: Smoothing, out: Terms) -> Result<()> {
        let Terms { value, slope, curvature } = out;
        self.base.evaluate(y, z, smoothing, Terms { value, slope, curvature })?;
        value.iter_mut().filter(|value| **value > self.limit).for_each(|value| *value = f64::INFINITY);
        Ok(())
    }

    fn is_foreign(&self) -> bool {
        self.base.is_foreign()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Transform {
    Exp,
    Sigmoid,
    Log,
    /// From a score of this link to its log-odds.
    LogOdds(Link),
}

/// A loss of a transformed score: a Poisson model's mean under squared loss, say. It has no curvature.
pub struct Linked {
    pub base: Arc<dyn Loss>,
    pub transform: Transform,
}

impl Linked {
    /// A built-in loss of a probability is greatest when it is certain and wrong.
    fn range_of_probabilities(&self) -> Range {
        let (range, mut worst) = (self.base.traits().range, [0.0; 2]);
        let terms = Terms { value: &mut worst, slope: &mut [], curvature: &mut [] };
        if self.base.is_foreign() || self.base.evaluate(&[0.0, 1.0], &[1.0, 0.0], Smoothing::default(), terms).is_err()
        {
            return range;
        }
        Range { high: worst[0].max(worst[1]), ..range }
    }
}

impl Loss for Linked {
    fn traits(&self) -> Traits {
        let base = Traits { kind: Kind::Flat, ..self.base.traits() };
        match self.transform {
            Transform::Exp | Transform::LogOdds(_) => base,
            Transform::Sigmoid => Traits { targets: Domain::Proportion, range: self.range_of_probabilities(), ..base },
            Transform::Log => Traits { scores: Domain::NonNegative, ..base },
        }
    }

    fn evaluate(&self, y: &[f64], z: &[f64], smoothing: Smoothing, out: Terms) -> Result<()> {
        let (mut moved, mut rate) = (vec![0.0; z.len()], vec![0.0; z.len()]);
        if let Transform::LogOdds(link) = self.transform {
            log_odds(link, z, &mut moved, &mut rate[..out.slope.len()])?;
        } else {
            dispatch!(|simd| map(
                simd,
                [z],
                [&mut moved, &mut rate],
                inlined!(|[z]| match self.transform {
                    Transform::Sigmoid => {
                        let [p, complement] = z.sigmoids();
                        [p, p * complement]
                    }
                    Transform::Log => [z.ln(), 1.0 / z],
                    _ => [z.exp(); 2],
                })
            ));
        }
        let lowest = if self.transform == Transform::Sigmoid { 0.0 } else { f64::NEG_INFINITY };
        let y: Vec<f64> = y.iter().map(|y| y.max(lowest)).collect();
        let Terms { value, slope, curvature } = out;
        self.base.evaluate(&y, &moved, smoothing, Terms { value, slope, curvature })?;
        slope.iter_mut().zip(rate).for_each(|(slope, rate)| *slope *= rate);
        Ok(())
    }

    fn is_foreign(&self) -> bool {
        self.base.is_foreign()
    }
}
