//! Risk and its minimisation over blocks of rows.
//!
//! Each group of modules below imports only from the groups after it, which a test enforces.

pub mod study;

pub mod inference;
pub mod select;

pub mod fit;

mod solver;

mod certify;

mod objective;

pub mod random;

pub mod query;

pub mod loss;
pub mod penalty;

pub mod model;

pub mod data;

pub mod linalg;

pub mod kernel;

pub mod parallel;
pub mod simd;

mod memory;
mod watch;

mod error;

#[cfg(test)]
mod examples;
#[cfg(test)]
mod imports;

pub use error::{BadValue, Error, Result};
pub use faer::{Mat, Side};
pub use memory::{afford, affordable, zeros};
pub use watch::Watch;
