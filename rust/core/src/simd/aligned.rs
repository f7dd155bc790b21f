//! Values that begin on a cache line, so that no store of a register is split between two.

use std::ops::{Deref, DerefMut};

/// The values in a cache line.
const LINE: usize = 8;

/// It never grows, so it never moves.
#[derive(Default)]
pub struct Aligned {
    buffer: Vec<f64>,
    start: usize,
}

impl Aligned {
    /// The first `len` of these values, and zeros after them.
    pub fn new(values: &[f64], len: usize) -> Self {
        let mut buffer: Vec<f64> = Vec::with_capacity(if len == 0 { 0 } else { len + LINE });
        let start = if len == 0 { 0 } else { buffer.as_ptr().addr().wrapping_neg() / 8 % LINE };
        buffer.resize(start, 0.0);
        buffer.extend(values.iter().take(len));
        buffer.resize(start + len, 0.0);
        Self { buffer, start }
    }
}

impl From<Vec<f64>> for Aligned {
    fn from(values: Vec<f64>) -> Self {
        Self::new(&values, values.len())
    }
}

impl Clone for Aligned {
    fn clone(&self) -> Self {
        Self::new(self, self.len())
    }
}

impl Deref for Aligned {
    type Target = [f64];

    #[inline(always)]
    fn deref(&self) -> &[f64] {
        &self.buffer[self.start..]
    }
}

impl DerefMut for Aligned {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f64] {
        &mut self.buffer[self.start..]
    }
}
