//! The one shuffle that the portable layer lacks.

use std::any::Any;

use bytemuck::cast;
use pulp::Simd;
use pulp::x86::{V3, V4};

use super::inlined;

/// A register whose lane i is the total of `register(i)`, in half the instructions of separate totals.
/// `None` for an instruction set other than AVX-512 and AVX2. The token proves that the processor has the set.
#[inline(always)]
pub(super) fn totals<S: Simd>(token: S, register: impl Fn(usize) -> S::f64s) -> Option<S::f64s> {
    // The compiler resolves the tests of the token's type.
    let token: &dyn Any = &token;
    if let Some(V4 { avx512f: set, .. }) = token.downcast_ref() {
        let pair = inlined!(|i| {
            let (a, b) = (cast(register(i)), cast(register(i + 1)));
            set._mm512_add_pd(set._mm512_unpacklo_pd(a, b), set._mm512_unpackhi_pd(a, b))
        });
        let merge = inlined!(|a, b| {
            set._mm512_add_pd(set._mm512_shuffle_f64x2::<0x88>(a, b), set._mm512_shuffle_f64x2::<0xdd>(a, b))
        });
        return Some(cast(merge(merge(pair(0), pair(2)), merge(pair(4), pair(6)))));
    }
    let V3 { avx: set, .. } = token.downcast_ref()?;
    let a = set._mm256_hadd_pd(cast(register(0)), cast(register(1)));
    let b = set._mm256_hadd_pd(cast(register(2)), cast(register(3)));
    Some(cast(set._mm256_add_pd(set._mm256_permute2f128_pd::<0x20>(a, b), set._mm256_permute2f128_pd::<0x31>(a, b))))
}
