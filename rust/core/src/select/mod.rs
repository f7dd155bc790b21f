//! Many fits to one data set.

mod path;

pub use path::{lam_range, path};
