//! The activations of a hidden unit, with their slopes.

use crate::simd::{Simd, V};

/// √(2/π), the slope of erf(z/√2) at zero.
const PEAK: f64 = 0.7978845608028654;

/// Chebyshev fit, in z², of erf(z/√2)/z on |z| ≤ 1, highest power first.
const ERF_CENTRE: [f64; 11] = [
    8.148653954853255e-12,
    -2.212865656551178e-10,
    4.5408275171352e-9,
    -8.244821502832163e-8,
    1.3319359759310462e-6,
    -1.888931158620769e-5,
    2.3086937503311882e-4,
    -2.3746564309360687e-3,
    1.9947114020070045e-2,
    -0.13298076013381085,
    PEAK,
];

/// Chebyshev fit, in (z − 4)/(z + 4), of erfc(z/√2)·exp(z²/2) on 1 ≤ z ≤ 9. Beyond that, erf is 1 to rounding.
const ERF_TAIL: [f64; 16] = [
    4.7511413530778323e-7,
    1.2556249045232946e-6,
    -1.7069755725261316e-6,
    -8.602215982176962e-6,
    9.27373057876054e-6,
    5.729767019282703e-5,
    -9.111087399207224e-5,
    -3.7436873308231884e-4,
    1.2776277582036868e-3,
    1.0151241628053693e-3,
    -1.6984190965479682e-2,
    6.172960821228761e-2,
    -0.14341481467546416,
    0.24875851067853025,
    -0.34079544309691084,
    0.18882128260393788,
];

#[derive(Clone, Copy, PartialEq, Debug, serde::Serialize, serde::Deserialize)]
pub enum Activation {
    Relu,
    Tanh,
    /// erf(z/√2)
    Erf,
}

/// The slope at the kink is zero.
#[inline(always)]
pub fn relu<S: Simd>(z: V<S>) -> [V<S>; 2] {
    [z.rectified(), z.gt(0.0).select(1.0, 0.0)]
}

#[inline(always)]
pub fn tanh<S: Simd>(z: V<S>) -> [V<S>; 2] {
    let decay = (-2.0 * z.abs()).exp_parts().minus_one;
    let negated = decay / (decay + 2.0);
    [z.gt(0.0).select(-negated, negated), 1.0 - negated * negated]
}

#[inline(always)]
pub fn erf<S: Simd>(z: V<S>) -> [V<S>; 2] {
    let (bell, size) = ((0.5 * z * z).decay(), z.abs().at_most(9.0));
    let tail = 1.0 - bell * ((size - 4.0) / (size + 4.0)).polynomial(ERF_TAIL);
    [size.lt(1.0).select(z * (z * z).polynomial(ERF_CENTRE), z.gt(0.0).select(tail, -tail)), PEAK * bell]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::{LEVELS, Level, dispatch, map};

    #[test]
    fn agree_with_libm_on_every_instruction_set() {
        let z: Vec<f64> = (-12_000..12_000).map(|i| f64::from(i) * 1.001e-3).chain([1e-300, -1e200]).collect();
        for level in LEVELS.map(Level::detect) {
            let [mut by_tanh, mut by_erf] = [(); 2].map(|()| vec![0.0; z.len()]);
            dispatch!(level, |simd| map(simd, [&z], [&mut by_tanh, &mut by_erf], |[z]| [tanh(z)[0], erf(z)[0]]));
            for (i, z) in z.iter().enumerate() {
                for (found, expected) in [(by_tanh[i], z.tanh()), (by_erf[i], libm::erf(z / 2f64.sqrt()))] {
                    assert!((found - expected).abs() <= 1e-15 * expected.abs(), "{found}, {expected} at {z}");
                }
            }
        }
    }
}
