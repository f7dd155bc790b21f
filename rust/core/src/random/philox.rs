//! Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), and uniform and normal variates from it.
//!
//! The key is the seed. The counter is the row's two halves, a slot within the row, and the replicate.

use std::f64::consts::TAU;

use crate::data::Rows;
use crate::simd::{Simd, V, dispatch, inlined};

const LOW: u64 = 0xffff_ffff;

/// Each word is kept in 64 bits, whose upper half is ignored, so that a loop over counters becomes vector code.
#[inline(always)]
fn philox([mut a, mut b, mut c, mut d]: [u64; 4], key: u64) -> [u64; 4] {
    let (mut first, mut second) = (key & LOW, key >> 32);
    for _ in 0..10 {
        let (p, q) = ((a & LOW) * 0xd251_1f53, (c & LOW) * 0xcd9e_8d57);
        [a, b, c, d] = [(q >> 32) ^ b ^ first, q, (p >> 32) ^ d ^ second, p];
        (first, second) = (first + 0x9e37_79b9, second + 0xbb67_ae85);
    }
    [a & LOW, b & LOW, c & LOW, d & LOW]
}

/// The middle of one of 2⁵² equal parts of (0, 1).
#[inline(always)]
fn unit(bits: u64) -> f64 {
    f64::from_bits(bits >> 12 | 1f64.to_bits()) - (1.0 - f64::EPSILON / 2.0)
}

#[derive(Clone, Copy, Debug)]
pub struct Stream {
    pub seed: u64,
    pub replicate: u32,
}

impl Stream {
    #[inline(always)]
    pub fn bits(self, row: usize, slot: u32) -> [u64; 2] {
        let [a, b, c, d] = philox([row as u64, row as u64 >> 32, slot.into(), self.replicate.into()], self.seed);
        [a << 32 | b, c << 32 | d]
    }

    #[inline(always)]
    pub fn uniforms(self, row: usize, slot: u32) -> [f64; 2] {
        let [first, second] = self.bits(row, slot);
        [unit(first), unit(second)]
    }

    /// Two uniform variates for each row.
    pub fn fill_uniform(self, rows: &Rows, slot: u32, first: &mut [f64], second: &mut [f64]) {
        let pairs = first.iter_mut().zip(second);
        dispatch!(|_| match rows {
            Rows::Range(range) => {
                let start = range.start;
                for (i, (u, v)) in pairs.enumerate() {
                    [*u, *v] = self.uniforms(start + i, slot);
                }
            }
            Rows::Picked(rows) => {
                for ((u, v), row) in pairs.zip(*rows) {
                    [*u, *v] = self.uniforms(*row, slot);
                }
            }
        })
    }

    /// Two standard normal variates for each row, by Box and Muller's transform. Both slices are `padded`.
    pub fn fill_normal(self, rows: &Rows, slot: u32, first: &mut [f64], second: &mut [f64]) {
        self.fill_uniform(rows, slot, first, second);
        dispatch!(|simd| {
            let wide = simd.abreast::<2>();
            let done = first.len() - first.len() % V::width(wide);
            box_muller(wide, &mut first[..done], &mut second[..done]);
            box_muller(simd, &mut first[done..], &mut second[done..]);
        });
    }
}

#[inline(always)]
fn box_muller<S: Simd>(simd: S, first: &mut [f64], second: &mut [f64]) {
    // Two short loops keep more work in flight than one long one.
    update(simd, first, second, inlined!(|u: V<S>, v| [(-2.0 * u.ln_normal(0.0)).sqrt(), v]));
    update(simd, first, second, inlined!(|radius, v| circle(radius, v)));
}

/// A length that fills whole registers.
pub fn padded(rows: usize) -> usize {
    rows.next_multiple_of(8)
}

/// Transforms two `padded` slices in place.
#[inline(always)]
pub fn update<S: Simd>(simd: S, first: &mut [f64], second: &mut [f64], f: impl Fn(V<S>, V<S>) -> [V<S>; 2]) {
    for (first, second) in first.chunks_exact_mut(V::<S>::LANES).zip(second.chunks_exact_mut(V::<S>::LANES)) {
        let [a, b] = f(V::load(simd, first), V::load(simd, second));
        a.store(first);
        b.store(second);
    }
}

/// The Taylor coefficients of sin(2πt)/t (`odd` is 1) or of cos(2πt) (0) in t², highest power first.
const fn taylor(odd: usize) -> [f64; 9] {
    let (mut terms, mut k) = ([if odd == 1 { TAU } else { 1.0 }; 9], 1);
    while k < 9 {
        terms[8 - k] = -terms[9 - k] * TAU * TAU / ((2 * k + odd) * (2 * k + odd - 1)) as f64;
        k += 1;
    }
    terms
}

/// The point at this radius and this fraction of a turn.
#[inline(always)]
pub fn circle<S: Simd>(radius: V<S>, turns: V<S>) -> [V<S>; 2] {
    let quarters = (4.0 * turns).round();
    let t = quarters.mul_add(-0.25, turns);
    let (cos, sin) = ((t * t).polynomial(const { taylor(0) }), t * (t * t).polynomial(const { taylor(1) }));
    let odd = (quarters - 2.0).abs().eq(1.0);
    let radius = (quarters - 2.5).abs().lt(1.0).select(-radius, radius);
    [radius * odd.select(-sin, cos), radius * odd.select(cos, sin)]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The known answers that come with Random123.
    #[test]
    fn matches_the_published_answers() {
        assert_eq!(philox([0; 4], 0), [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]);
        assert_eq!(philox([LOW; 4], u64::MAX), [0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd]);
        let digits_of_pi = philox([0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344], 0x299f31d0_a4093822);
        assert_eq!(digits_of_pi, [0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1]);
    }

    #[test]
    fn vector_normals_match_the_formula_beyond_32_bits() {
        let (stream, start) = (Stream { seed: 7, replicate: 3 }, (1 << 32) - 500);
        let (mut first, mut second) = (vec![0.0; 1000], vec![0.0; 1000]);
        stream.fill_normal(&Rows::Range(start..start + 1000), 2, &mut first, &mut second);
        for i in 0..1000 {
            let [u, v] = stream.uniforms(start + i, 2);
            let (radius, (sin, cos)) = ((-2.0 * u.ln()).sqrt(), (TAU * v).sin_cos());
            assert!((first[i] - radius * cos).abs() < 1e-14 && (second[i] - radius * sin).abs() < 1e-14);
        }
    }
}
