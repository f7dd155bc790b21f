//! The values that a loss accepts.

use crate::simd::{Simd, V, dispatch, fold, inlined};
use crate::{BadValue, Error, Result};

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Domain {
    Real,
    NonNegative,
    Positive,
    /// 0 and 1, or −1 and 1.
    Binary,
    /// As `Binary`, or anything in [0, 1].
    Proportion,
    Unit,
    /// A class from 0 to K − 1.
    Class,
    /// K probabilities that sum to 1.
    Simplex,
}

impl Domain {
    /// How many values lie outside the domain, how many are −1, and how many are in [0, 1).
    /// The last two are counted only where they tell the conventions for two classes apart.
    pub fn count(self, values: &[f64], classes: usize) -> [f64; 3] {
        dispatch!(|simd| self.count_with(simd, values, classes))
    }

    #[inline(always)]
    fn count_with<S: Simd>(self, simd: S, values: &[f64], classes: usize) -> [f64; 3] {
        macro_rules! outside {
            (|$v:ident| $inside:expr) => {
                [fold(simd, [values], inlined!(|[$v]: [V<S>; 1]| [$inside.select(0.0, 1.0)]))[0], 0.0, 0.0]
            };
        }
        macro_rules! signs {
            (|$v:ident| $low:expr) => {{
                let [high, minus, low] = fold(
                    simd,
                    [values],
                    inlined!(|[$v]: [V<S>; 1]| {
                        [$v.eq(1.0).select(1.0, 0.0), $v.eq(-1.0).select(1.0, 0.0), $low.select(1.0, 0.0)]
                    }),
                );
                [values.len() as f64 - high - minus - low, minus, low]
            }};
        }
        match self {
            Self::Real => outside!(|v| v.abs().lt(f64::INFINITY)),
            Self::NonNegative => outside!(|v| v.ge(0.0).and(v.lt(f64::INFINITY))),
            Self::Positive => outside!(|v| v.gt(0.0).and(v.lt(f64::INFINITY))),
            Self::Unit | Self::Simplex => outside!(|v| v.ge(0.0).and(v.le(1.0))),
            Self::Class => outside!(|v| v.ge(0.0).and(v.lt(classes as f64)).and(v.round().eq(v))),
            Self::Binary => signs!(|v| v.eq(0.0)),
            Self::Proportion => signs!(|v| v.ge(0.0).and(v.lt(1.0))),
        }
    }

    /// The first value outside the domain, as (row, column, value), in runs of `rows` values.
    pub fn first_outside(self, values: &[f64], rows: usize, classes: usize) -> Option<(usize, usize, f64)> {
        let is_outside = |value: f64| self.count(&[value], classes)[0] > 0.0;
        let entries = (0..rows).flat_map(|i| (0..values.len() / rows).map(move |k| (i, k, values[k * rows + i])));
        entries.into_iter().find(|(_, _, value)| is_outside(*value))
    }

    pub fn rule(self, classes: usize) -> String {
        match self {
            Self::Real => "values must be finite".into(),
            Self::NonNegative => "this loss needs finite values that are not negative".into(),
            Self::Positive => "this loss needs finite, positive values".into(),
            Self::Binary => "this loss needs binary targets: 0 and 1, -1 and 1, or booleans".into(),
            Self::Proportion => "this loss needs binary targets (0 and 1, or -1 and 1) or proportions in [0, 1]".into(),
            Self::Unit | Self::Simplex => "probabilities must lie in [0, 1]".into(),
            Self::Class => {
                format!("with {classes} scores a row, classes must be whole numbers from 0 to {}", classes - 1)
            }
        }
    }
}

/// The first row with a target of −1, and the first in [0, 1) with its value. One data set cannot have both.
#[derive(Clone, Copy, Default, Debug, serde::Serialize, serde::Deserialize)]
pub struct Signs {
    pub minus: Option<usize>,
    pub low: Option<(usize, f64)>,
}

impl Signs {
    pub fn merge(&mut self, later: Self) {
        *self = Self { minus: self.minus.or(later.minus), low: self.low.or(later.low) };
    }

    pub fn check(self) -> Result<()> {
        let Self { minus: Some(minus), low: Some(low) } = self else { return Ok(()) };
        let [earlier, (row, value)] = if minus < low.0 { [(minus, -1.0), low] } else { [low, (minus, -1.0)] };
        let rule =
            format!("row {} has {:?}, and binary targets are 0 and 1, or -1 and 1, not a mix", earlier.0, earlier.1);
        Err(Error::Value(BadValue { argument: "y", row, column: None, value, rule }))
    }
}
