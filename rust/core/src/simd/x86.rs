//! The one shuffle that the portable layer lacks.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use bytemuck::cast;
use pulp::Simd;

use super::inlined;

/// A register whose lane i is the total of `register(i)`, in half the instructions of separate totals.
#[inline(always)]
pub(super) fn totals<S: Simd>(register: impl Fn(usize) -> S::f64s) -> S::f64s {
    // SAFETY: the only instruction sets that `Level` offers with 8 and 4 lanes are AVX-512 and AVX2.
    unsafe {
        if S::F64_LANES == 8 {
            let pair = inlined!(|i| {
                let (a, b) = (cast(register(i)), cast(register(i + 1)));
                _mm512_add_pd(_mm512_unpacklo_pd(a, b), _mm512_unpackhi_pd(a, b))
            });
            let merge =
                inlined!(|a, b| _mm512_add_pd(_mm512_shuffle_f64x2::<0x88>(a, b), _mm512_shuffle_f64x2::<0xdd>(a, b)));
            cast(merge(merge(pair(0), pair(2)), merge(pair(4), pair(6))))
        } else {
            assert_eq!(S::F64_LANES, 4);
            let a = _mm256_hadd_pd(cast(register(0)), cast(register(1)));
            let b = _mm256_hadd_pd(cast(register(2)), cast(register(3)));
            cast(_mm256_add_pd(_mm256_permute2f128_pd::<0x20>(a, b), _mm256_permute2f128_pd::<0x31>(a, b)))
        }
    }
}
