//! Vector instructions, chosen at run time.

mod aligned;
mod lanes;
mod math;
mod slices;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::sync::OnceLock;

pub use aligned::Aligned;
pub use lanes::{Abreast, Float, Simd, V};
pub use math::Exp;
pub use slices::{axpy, divide, dot, fold, map, prefetch, sum};

#[derive(Clone, Copy)]
pub enum Level {
    Scalar,
    #[cfg(target_arch = "x86_64")]
    Avx2(pulp::x86::V3),
    #[cfg(target_arch = "x86_64")]
    Avx512(pulp::x86::V4),
    #[cfg(target_arch = "aarch64")]
    Neon(pulp::aarch64::Neon),
}

/// Instruction sets, narrowest first.
pub const LEVELS: [&str; 4] = ["scalar", "neon", "avx2", "avx512"];

impl Level {
    /// The widest instruction set of this processor that is no wider than `cap`.
    pub fn detect(cap: &str) -> Self {
        let rank = |name| LEVELS.iter().position(|level| *level == name).unwrap_or(LEVELS.len());
        let available = [
            #[cfg(target_arch = "x86_64")]
            pulp::x86::V4::try_new().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            pulp::x86::V3::try_new().map(Self::Avx2),
            #[cfg(target_arch = "aarch64")]
            pulp::aarch64::Neon::try_new().map(Self::Neon),
            Some(Self::Scalar),
        ];
        available.into_iter().flatten().find(|level| rank(level.name()) <= rank(cap)).unwrap_or(Self::Scalar)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Scalar => "scalar",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "avx512",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => "neon",
        }
    }
}

/// The cap that the environment asks for; empty if none.
pub fn requested() -> String {
    std::env::var("FASTRISK_SIMD").unwrap_or_default().trim().to_lowercase()
}

#[inline]
pub fn level() -> Level {
    static LEVEL: OnceLock<Level> = OnceLock::new();
    *LEVEL.get_or_init(|| Level::detect(&requested()))
}

/// Makes a closure `FnOnce` only. Any other kind is called through a shim that is not inlined.
#[inline(always)]
pub fn once<R>(closure: impl FnOnce() -> R) -> impl FnOnce() -> R {
    closure
}

/// Compiles the body once per instruction set and runs the best. All that it calls must be `#[inline(always)]`.
macro_rules! dispatch {
    (|$simd:pat_param| $body:expr) => {
        $crate::simd::dispatch!($crate::simd::level(), |$simd| $body)
    };
    ($level:expr, |$simd:pat_param| $body:expr) => {
        match $level {
            $crate::simd::Level::Scalar => {
                let $simd = $crate::simd::Abreast::<_, 1>(pulp::Scalar);
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Avx2(token) => $crate::simd::dispatch!(@with token, $simd, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Avx512(token) => $crate::simd::dispatch!(@with token, $simd, $body),
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Level::Neon(token) => $crate::simd::dispatch!(@with token, $simd, $body),
        }
    };
    (@with $token:ident, $simd:pat_param, $body:expr) => {
        $token.vectorize($crate::simd::once(
            #[inline(always)]
            || {
                let $simd = $crate::simd::Abreast::<_, 1>($token);
                $body
            },
        ))
    };
}
pub(crate) use dispatch;

/// A closure that is always inlined, and so compiled for the instruction set of the code around it.
macro_rules! inlined {
    ($($closure:tt)*) => {{
        #[inline(always)]
        $($closure)*
    }};
}
pub(crate) use inlined;
