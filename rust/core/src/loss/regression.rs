//! Losses of the error z − y.

use super::formula::formula;
use super::{Domain, FAR, Kind, Link, Smoothing, Traits};
use crate::simd::{Simd, V};

/// The least share of its reweighted least squares curvature that Student's t keeps, so that Newton's steps descend.
const LEAST_CURVATURE: f64 = 0.25;

const fn regression(kind: Kind) -> Traits {
    Traits::new(Domain::Real, kind, Link::Identity)
}

formula! {
    Squared: regression(Kind::Quadratic),
    |y, z| [(z - y) * (z - y), 2.0 * (z - y), z.constant(2.0)]
}

formula! {
    Absolute: regression(Kind::Kinked),
    |y, z, smoothing| smoothing.kink(z - y, z.constant(-1.0), z.constant(1.0))
}

formula! {
    Quantile { q }: regression(Kind::Kinked),
    |y, z, smoothing| smoothing.kink(z - y, z.constant(-q), z.constant(1.0 - q))
}

formula! {
    EpsilonInsensitive { epsilon }: Traits { dead_zone: 2.0 * epsilon, ..regression(Kind::Kinked) },
    |y, z, smoothing| {
        let above = z.gt(y);
        smoothing.kink(z - y - above.select(epsilon, -epsilon), above.select(0.0, -1.0), above.select(1.0, 0.0))
    }
}

formula! {
    Huber { delta }: regression(Kind::PiecewiseQuadratic),
    |y, z, smoothing| {
        // It is a kink that is already rounded off, and may be rounded further.
        let smoothing = Smoothing { width: smoothing.width.max(1.0), band: smoothing.band.max(1.0) };
        smoothing.kink(z - y, z.constant(-delta), z.constant(delta))
    }
}

formula! {
    /// The negative log density of Student's t, less its constant. With `expected`, its curvature is Fisher's.
    StudentT { df, scale, expected }: regression(Kind::NonConvex),
    |y, z| {
        let unit = scale * df.sqrt();
        let t = (z - y) / unit;
        let shrink = 1.0 / t.mul_add(t, 1.0);
        // Beyond 1e9, 1 + t² is t², which may overflow.
        let far = t.abs().gt(1e9);
        let log = far.select(t.abs(), t * t).ln_1p() * far.select(2.0, 1.0) - far.select(2.0 / t.abs(), 0.0);
        let curvature = if expected > 0.0 { t.constant(df / (df + 3.0)) } else { shrink * shrink.mul_add(2.0, -1.0).at_least(LEAST_CURVATURE) };
        [0.5 * (df + 1.0) * log, (df + 1.0) / unit * t * shrink, (df + 1.0) / (unit * unit) * curvature]
    }
}

formula! {
    /// For sandwiches. `StudentT` keeps its curvature positive, and this one's curvature is what that adds to the true one.
    StudentTSurplus { df, scale }: regression(Kind::Flat),
    |y, z| {
        let unit = scale * df.sqrt();
        let t = (z - y) / unit;
        let shrink = 1.0 / t.mul_add(t, 1.0);
        let surplus = shrink * (LEAST_CURVATURE - shrink.mul_add(2.0, -1.0)).at_least(0.0);
        [z.constant(0.0), z.constant(0.0), (df + 1.0) / (unit * unit) * surplus]
    }
}

formula! {
    /// For the scale of Student's t: u = r²/(r² + df·scale²) as its value, and u(1 − u) as its curvature.
    StudentTShare { df, scale }: regression(Kind::Flat),
    |y, z| {
        let t = ((z - y) / (scale * df.sqrt())).abs().at_most(FAR);
        let shrink = 1.0 / t.mul_add(t, 1.0);
        [t * t * shrink, t.constant(0.0), t * t * shrink * shrink]
    }
}

formula! {
    /// For the standard errors of a quantile, whose loss has the slopes `low` and `high`. Its curvature is that loss's
    /// expected one if the residuals have this `density` at zero. Its value is the row's own estimate of that, by
    /// Epanechnikov's kernel of this half `width`. Residuals up to `exact` belong to rows that the fit passes through,
    /// and tell nothing. Unless it is `signed`, every slope is the root of the mean square.
    QuantileDensity { low, high, density, width, exact, signed }: regression(Kind::Flat),
    |y, z| {
        let (t, is_free) = ((z - y) / width, (z - y).abs().gt(exact));
        let kernel = (1.0 - t * t).at_least(0.0) * (0.75 / width);
        let own = is_free.select(t.gt(0.0).select(high, low), 0.0);
        let slope = if signed > 0.0 { own } else { z.constant((-low * high).sqrt()) };
        [is_free.select(kernel, density) * (high - low), slope, z.constant((high - low) * density)]
    }
}

formula! {
    /// For products with XᵀX: the curvature of `Squared` alone. It takes any score, even one of −∞.
    Gram: regression(Kind::Quadratic),
    |y, z| [z.constant(0.0), z.constant(0.0), z.constant(2.0)]
}
