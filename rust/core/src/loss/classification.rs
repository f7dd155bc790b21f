//! Losses for two classes. Targets are 0 and 1, or −1 and 1.

use super::formula::formula;
use super::{Domain, Kind, Link, Range, Traits};
use crate::simd::{Simd, V};

const fn margin(kind: Kind) -> Traits {
    Traits::new(Domain::Binary, kind, Link::Margin)
}

#[inline(always)]
fn sign<S: Simd>(y: V<S>) -> V<S> {
    y.gt(0.0).select(1.0, -1.0)
}

formula! {
    ZeroOne: Traits { range: Range::ZERO_ONE, ..margin(Kind::Flat) },
    |y, z| [sign(y).eq(sign(z)).select(0.0, 1.0), z.constant(0.0), z.constant(0.0)]
}

formula! {
    /// Whether two labels differ. NaN where they may not be labels of one kind: fractions, or 0 beside −1.
    Mismatch: Traits { range: Range::ZERO_ONE, ..Traits::new(Domain::Real, Kind::Flat, Link::Identity) },
    |y, z| {
        let whole = y.round().eq(y).and(z.round().eq(z)).and((y.abs() + z.abs()).lt(1e15));
        let clash = (y + z).eq(-1.0).and((y * z).eq(0.0));
        [whole.select(clash.select(f64::NAN, y.eq(z).select(0.0, 1.0)), f64::NAN), z.constant(0.0), z.constant(0.0)]
    }
}

formula! {
    Logistic: Traits::new(Domain::Proportion, Kind::Smooth { rate: 1.0 }, Link::Logit), chain = true,
    |y, z| {
        let odds = z.decay();
        let likely = 1.0 / (1.0 + odds);
        let unlikely = odds * likely;
        // The share of the target that lies on the side which the score does not favour.
        let against = z.gt(0.0).select(1.0 - y.at_least(0.0), y.at_least(0.0));
        let slope = z.gt(0.0).select(against - unlikely, unlikely - against);
        [against.mul_add(z.abs(), odds.ln_1p_unit()), slope, likely * unlikely]
    }
}

formula! {
    Hinge: margin(Kind::Kinked),
    |y, z, smoothing| smoothing.kink(z - sign(y), y.gt(0.0).select(-1.0, 0.0), y.gt(0.0).select(0.0, 1.0))
}

formula! {
    SquaredHinge: margin(Kind::PiecewiseQuadratic),
    |y, z, smoothing| {
        // Its Moreau envelope is a multiple of itself.
        let (shortfall, factor) = ((1.0 - sign(y) * z).at_least(0.0), 1.0 / (1.0 + 2.0 * smoothing.width));
        let curvature = shortfall.gt(0.0).select(2.0 * factor, 0.0);
        [factor * shortfall * shortfall, -2.0 * factor * sign(y) * shortfall, curvature]
    }
}

formula! {
    Perceptron: margin(Kind::Perceptron),
    |y, z| {
        let slope = (sign(y) * z).le(0.0).select(-sign(y), 0.0);
        [(slope * z).abs(), slope, z.constant(0.0)]
    }
}

formula! {
    Exponential: margin(Kind::Smooth { rate: 1.0 }),
    |y, z| {
        let value = (-sign(y) * z).exp();
        [value, -sign(y) * value, value]
    }
}

formula! {
    /// Log loss of the probability of the positive class.
    BinaryProba: Traits { scores: Domain::Unit, ..Traits::new(Domain::Proportion, Kind::Flat, Link::Identity) },
    |y, p| {
        let y = y.at_least(0.0);
        let log = y.gt(0.0).select(y * p.ln(), 0.0) + y.lt(1.0).select((1.0 - y) * (-p).ln_1p(), 0.0);
        [0.0 - log, p.constant(0.0), p.constant(0.0)]
    }
}
