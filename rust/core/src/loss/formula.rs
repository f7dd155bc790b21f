//! Turns a formula for one register into a loss over slices.

use super::{Loss, Terms, Traits};
use crate::Result;
use crate::simd::{Simd, V, dispatch, inlined, map};

/// How a kink is rounded off. The default leaves it sharp.
#[derive(Clone, Copy, Default, PartialEq, Debug, serde::Serialize, serde::Deserialize)]
pub struct Smoothing {
    /// Near the kink the loss is t²/(2·width), so it stays below the true loss (the Moreau envelope).
    pub width: f64,
    /// The width that decides which rows count as near. If it exceeds `width`, the slope is that of a narrower
    /// envelope on the assumption that the same rows stay near.
    pub band: f64,
}

impl Smoothing {
    pub fn new(width: f64) -> Self {
        Self { width, band: width }
    }

    /// The terms of max(low·t, high·t), for low ≤ 0 ≤ high. At a sharp kink the slope is zero.
    #[inline(always)]
    pub fn kink<S: Simd>(self, t: V<S>, low: V<S>, high: V<S>) -> [V<S>; 3] {
        let stiffness = if self.width > 0.0 { 1.0 / self.width } else { 0.0 };
        let (below, above) = (t.lt(low * self.band), t.gt(high * self.band));
        let slope = below.select(low, above.select(high, t * stiffness));
        [slope * slope.mul_add(-0.5 * self.width, t), slope, below.or(above).select(0.0, stiffness)]
    }
}

/// A loss with one score a row.
pub trait Formula: Send + Sync {
    /// Whether it is one long chain, such as a log after an exp, which is faster on several registers abreast.
    const IS_CHAIN: bool;

    fn traits(&self) -> Traits;

    /// The value, and its first and second derivative in z. Implementations must be `#[inline(always)]`.
    fn terms<S: Simd>(&self, y: V<S>, z: V<S>, smoothing: Smoothing) -> [V<S>; 3];
}

impl<F: Formula> Loss for F {
    fn traits(&self) -> Traits {
        Formula::traits(self)
    }

    fn evaluate(&self, y: &[f64], z: &[f64], smoothing: Smoothing, out: Terms) -> Result<()> {
        dispatch!(|simd| apply(self, simd, y, z, smoothing, out));
        Ok(())
    }

    fn slope(&self, y: f64, z: f64) -> Result<f64> {
        Ok(dispatch!(|simd| self.terms(V::splat(simd, y), V::splat(simd, z), Smoothing::default())[1].as_slice()[0]))
    }
}

#[inline(always)]
fn apply<F: Formula, S: Simd>(loss: &F, simd: S, y: &[f64], z: &[f64], smoothing: Smoothing, out: Terms) {
    // The compiler drops the terms that a loop does not store.
    let Terms { value, slope, curvature } = out;
    if value.is_empty() {
        return map(simd, [y, z], [slope], inlined!(|[y, z]| [loss.terms(y, z, smoothing)[1]]));
    }
    let mut done = 0;
    if const { F::IS_CHAIN && V::<S>::LANES > 1 } {
        done = y.len() - y.len() % (4 * V::<S>::LANES);
        let out = Terms { value, slope, curvature };
        apply_to(loss, simd.abreast::<4>(), &y[..done], z, smoothing, out);
    }
    let [value, slope, curvature] = [value, slope, curvature].map(|run| run.get_mut(done..).unwrap_or_default());
    apply_to(loss, simd, &y[done..], &z[done..], smoothing, Terms { value, slope, curvature });
}

#[inline(always)]
fn apply_to<S: Simd>(loss: &impl Formula, simd: S, y: &[f64], z: &[f64], smoothing: Smoothing, out: Terms) {
    let Terms { value, slope, curvature } = out;
    if slope.is_empty() {
        map(simd, [y, z], [value], inlined!(|[y, z]| [loss.terms(y, z, smoothing)[0]]));
    } else {
        map(simd, [y, z], [value, slope, curvature], inlined!(|[y, z]| loss.terms(y, z, smoothing)));
    }
}

/// Declares a loss as its parameters, its traits and its terms.
macro_rules! formula {
    (
        $(#[$doc:meta])* $name:ident $({ $($parameter:ident),* })?: $traits:expr, $(chain = $chain:literal,)?
        |$y:ident, $z:ident $(, $smoothing:ident)?| $terms:expr
    ) => {
        $crate::loss::formula::formula!(@struct $(#[$doc])* $name $($($parameter)*)?);

        #[allow(unused_variables)]
        impl $crate::loss::Formula for $name {
            const IS_CHAIN: bool = false $(|| $chain)?;

            fn traits(&self) -> $crate::loss::Traits {
                $(let Self { $($parameter),* } = *self;)?
                $traits
            }

            #[inline(always)]
            fn terms<S: Simd>(&self, $y: V<S>, $z: V<S>, smoothing: $crate::loss::Smoothing) -> [V<S>; 3] {
                $(let Self { $($parameter),* } = *self;)?
                $(let $smoothing = smoothing;)?
                $terms
            }
        }
    };
    (@struct $(#[$doc:meta])* $name:ident) => { $(#[$doc])* pub struct $name; };
    (@struct $(#[$doc:meta])* $name:ident $($parameter:ident)+) => {
        $(#[$doc])* pub struct $name { $(pub $parameter: f64),+ }
    };
}
pub(super) use formula;
