//! Allocations that fail with an error, where running out of memory would end the process.

mod limits;

use crate::{Error, Result};

/// Smaller requests skip the look at the memory limits, whose dozen files would slow a loop of tiny fits.
const LEAST_CHECKED_BYTES: usize = 16 << 20;

/// An empty vector with room for `len` values, if they fit in the bytes that `available` reports.
fn reserve(len: usize, available: impl FnOnce() -> u64) -> Result<Vec<f64>> {
    let bytes = len.saturating_mul(size_of::<f64>());
    if bytes >= LEAST_CHECKED_BYTES && bytes as u64 > available() {
        return Err(Error::Memory(bytes));
    }
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|_| Error::Memory(bytes))?;
    Ok(values)
}

/// Fails if this many f64 could not be held now. For work whose own allocations would end the process.
pub fn afford(len: usize) -> Result<()> {
    std::hint::black_box(&reserve(len, limits::available)?);
    Ok(())
}

/// How many f64 could be held now, or just enough if `wanted` is too few to be worth a look.
pub fn affordable(wanted: f64) -> f64 {
    let size = size_of::<f64>() as f64;
    if wanted * size < LEAST_CHECKED_BYTES as f64 {
        LEAST_CHECKED_BYTES as f64 / size
    } else {
        limits::available() as f64 / size
    }
}

/// `vec![0.0; len]` for sizes that users control, where running out of memory must not end the process.
pub fn zeros(len: usize) -> Result<Vec<f64>> {
    let mut values = reserve(len, limits::available)?;
    values.resize(len, 0.0);
    Ok(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_the_allocator_would_grant_is_refused_beyond_the_limit() {
        assert!(reserve(10_000_000, || 80_000_000).is_ok());
        assert!(matches!(reserve(10_000_001, || 80_000_000), Err(Error::Memory(80_000_008))));
    }

    #[test]
    fn a_small_request_reads_no_limit() {
        assert!(reserve(1000, || unreachable!()).is_ok());
    }
}
