//! Risk and its minimisation over blocks of rows.
//!
//! Imports run one way: `study` → `random`, `algorithm` → `risk` → `loss`, `data` → `kernel` → `simd`.

pub mod algorithm;
pub mod data;
mod error;
pub mod kernel;
pub mod loss;
pub mod parallel;
pub mod penalty;
pub mod random;
pub mod risk;
pub mod simd;
pub mod study;
mod watch;

pub use error::{BadValue, Error, Result, afford, zeros};
pub use faer::{Mat, Side};
pub use watch::Watch;
