//! exp and log, within 2 ulp over their whole range.

use std::f64::consts::{FRAC_1_SQRT_2, LOG2_E, SQRT_2};

use super::lanes::Operand;
use super::{Simd, V};

/// ln 2 in two parts. The first has 32 bits, so its product with an exponent is exact even without FMA.
const LN2_HIGH: f64 = 0.6931471803691238;
const LN2_LOW: f64 = 1.9082149292705877e-10;
/// Adding this rounds to an integer, and leaves that integer in the low bits.
const ROUNDER: f64 = 1.5 * (1u64 << 52) as f64;

/// Chebyshev fit of (eʳ − 1 − r)/r² on |r| ≤ ln 2/2, highest power first.
const EXP_TAIL: [f64; 11] = [
    2.0914686968086876e-9,
    2.5105217004720745e-8,
    2.75572736431103e-7,
    2.7557255400206422e-6,
    2.4801587325547743e-5,
    1.9841269874820627e-4,
    1.3888888888883748e-3,
    8.333333333326136e-3,
    4.166666666666667e-2,
    0.1666666666666667,
    0.5,
];

/// Chebyshev fit, in s², of (2·atanh(s)/s − 2)/s² on |s| ≤ 3 − 2√2.
const LOG_TAIL: [f64; 7] = [
    0.14616721179861816,
    0.15331699633543858,
    0.18182889786191042,
    0.2222221112572281,
    0.28571428626031065,
    0.3999999999989938,
    0.666666666666667,
];

/// eˣ, with the two differences that would cancel near zero.
#[derive(Clone, Copy)]
pub struct Exp<S: Simd> {
    pub value: V<S>,
    /// eˣ − 1
    pub minus_one: V<S>,
    /// eˣ − 1 − x
    pub excess: V<S>,
}

impl<S: Simd> V<S> {
    /// The polynomial with these coefficients, highest power first. Even and odd powers form two short chains.
    #[inline(always)]
    pub fn polynomial<const N: usize>(self, coefficients: [f64; N]) -> Self {
        let square = self * self;
        let mut chains = [self.constant(coefficients[0]), self.constant(coefficients[1])];
        for i in 2..N {
            chains[i % 2] = chains[i % 2].mul_add(square, coefficients[i]);
        }
        chains[N % 2].mul_add(self, chains[(N + 1) % 2])
    }

    /// The nearest integer, for magnitudes below 2⁵¹.
    #[inline(always)]
    pub fn round(self) -> Self {
        self + ROUNDER - ROUNDER
    }

    /// 2ᵏ, given k + `ROUNDER`.
    #[inline(always)]
    fn power_of_two(self) -> Self {
        self.map_bits(|bits| bits.wrapping_add(1023) << 52)
    }

    /// k + `ROUNDER`, k and r, where self = k·ln 2 + r.
    #[inline(always)]
    fn reduced(self) -> (Self, Self, Self) {
        let rounded = self.mul_add(LOG2_E, ROUNDER);
        let k = rounded - ROUNDER;
        (rounded, k, k.mul_add(-LN2_LOW, k.mul_add(-LN2_HIGH, self)))
    }

    /// e^−|self|, in fewer steps than `exp`, as it cannot overflow.
    #[inline(always)]
    pub fn decay(self) -> Self {
        const LIFT: u64 = 64;
        const DROP: f64 = f64::from_bits((1023 - LIFT) << 52);
        let (rounded, _, r) = (-self.abs()).at_least(-750.0).reduced();
        // 2ᵏ may be subnormal, so it is lifted, and the other factor dropped as far.
        let lifted = rounded.map_bits(|bits| bits.wrapping_add(1023 + LIFT) << 52);
        (r * r).mul_add(r.polynomial(EXP_TAIL), r).mul_add(DROP, DROP) * lifted
    }

    #[inline(always)]
    pub fn exp_parts(self) -> Exp<S> {
        let (rounded, k, r) = self.at_least(-750.0).at_most(710.0).reduced();
        let tail = r * r * r.polynomial(EXP_TAIL);
        // Two factors, since 2ᵏ itself may be out of range when the result is not.
        let half = k.mul_add(0.5, ROUNDER);
        let rest = rounded - (half - ROUNDER);
        let value = (r + tail + 1.0) * half.power_of_two() * rest.power_of_two();
        let near_zero = k.eq(0.0);
        let minus_one = near_zero.select(r + tail, value - 1.0);
        Exp { value, minus_one, excess: near_zero.select(tail, minus_one - self.at_most(710.0)) }
    }

    #[inline(always)]
    pub fn exp(self) -> Self {
        self.exp_parts().value
    }

    /// ln(2ᵏ·(1 + self)), for 1 + self in [√½, √2].
    #[inline(always)]
    fn ln_reduced(self, k: Self) -> Self {
        let s = self / (self + 2.0);
        let half_square = 0.5 * self * self;
        let tail = (s * s).mul_add((s * s).polynomial(LOG_TAIL), half_square);
        k.mul_add(LN2_HIGH, self - (half_square - s.mul_add(tail, k * LN2_LOW)))
    }

    /// ln(self/2ᵏ), for a positive, finite number that is not subnormal.
    #[inline(always)]
    pub fn ln_normal(self, k: impl Operand<S>) -> Self {
        const START: u64 = FRAC_1_SQRT_2.to_bits();
        // With this bias the exponent steps at √½, not at 1.
        let biased = self.map_bits(|bits| bits.wrapping_add(1f64.to_bits() - START));
        let exponent = biased.map_bits(|bits| (bits >> 52) | ROUNDER.to_bits());
        let mantissa = biased.map_bits(|bits| (bits & ((1 << 52) - 1)) + START);
        (mantissa - 1.0).ln_reduced(exponent - (self.constant(ROUNDER + 1023.0) + k))
    }

    #[inline(always)]
    pub fn ln(self) -> Self {
        let subnormal = self.lt(f64::MIN_POSITIVE);
        let ordinary = subnormal.select(self * (1u64 << 54) as f64, self).ln_normal(subnormal.select(54.0, 0.0));
        let special = self.eq(0.0).select(f64::NEG_INFINITY, self.gt(0.0).select(self, f64::NAN));
        self.gt(0.0).and(self.lt(f64::INFINITY)).select(ordinary, special)
    }

    /// ln(1 + self)
    #[inline(always)]
    pub fn ln_1p(self) -> Self {
        let sum = self + 1.0;
        let lost = (self - (sum - 1.0)) / sum;
        sum.ln() + lost.abs().lt(1.0).select(lost, 0.0)
    }

    /// ln(1 + self) for self in [0, 1], at half the cost.
    #[inline(always)]
    pub fn ln_1p_unit(self) -> Self {
        let high = self.gt(SQRT_2 - 1.0);
        high.select(self.mul_add(0.5, -0.5), self).ln_reduced(high.select(1.0, 0.0))
    }

    /// 1/(1 + e^−self) and its complement, each accurate in its own tail.
    #[inline(always)]
    pub fn sigmoids(self) -> [Self; 2] {
        let t = self.decay();
        let large = 1.0 / (t + 1.0);
        [self.gt(0.0).select(large, t * large), self.gt(0.0).select(t * large, large)]
    }
}

#[cfg(test)]
mod tests {
    use crate::simd::{LEVELS, Level, dispatch, map};

    fn worst_ulps(got: &[f64], inputs: &[f64], reference: fn(f64) -> f64) -> u64 {
        let distance = |(got, x): (&f64, &f64)| match reference(*x) {
            request if request.is_nan() && got.is_nan() || request == *got => 0,
            request => got.to_bits().abs_diff(request.to_bits()),
        };
        got.iter().zip(inputs).map(distance).max().unwrap()
    }

    #[test]
    fn within_two_ulp_on_every_instruction_set() {
        let every_binade = (0..400_000u64).map(|i| f64::from_bits(i.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
        let exp_range = (-400_000..400_000).map(|i| f64::from(i) * 1.8771e-3);
        let near_one = (0..400_000).map(|i| f64::from(i) * 5.0001e-6);
        let edges = [0.0, -0.0, 1.0, -1.0, 5e-324, f64::MAX, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 709.78];
        let x: Vec<f64> = every_binade.chain(exp_range).chain(near_one).chain(edges).collect();
        let unit: Vec<f64> = x.iter().map(|x| if x.abs() <= 1.0 { x.abs() } else { 1.0 }).collect();
        for level in LEVELS.map(Level::detect) {
            let [mut exp, mut decay, mut ln, mut ln_1p, mut ln_unit] = [(); 5].map(|()| vec![0.0; x.len()]);
            dispatch!(level, |simd| {
                let outputs = [&mut exp[..], &mut decay, &mut ln, &mut ln_1p, &mut ln_unit];
                map(simd, [&x, &unit], outputs, |[x, unit]| [x.exp(), x.decay(), x.ln(), x.ln_1p(), unit.ln_1p_unit()]);
            });
            let worst = [
                worst_ulps(&exp, &x, f64::exp),
                worst_ulps(&decay, &x, |x| (-x.abs()).exp()),
                worst_ulps(&ln, &x, f64::ln),
                worst_ulps(&ln_1p, &x, f64::ln_1p),
                worst_ulps(&ln_unit, &unit, f64::ln_1p),
            ];
            assert!(worst.iter().all(|ulps| *ulps <= 2), "{}: {worst:?}", level.name());
        }
    }
}
