//! The extension module `fastrisk._fastrisk`: arrays in, errors out.

mod additive;
mod arrays;
mod attend;
mod auc;
mod data;
mod fit;
mod folds;
mod foreign;
mod inference;
mod loss;
mod model;
mod remote;
mod ridge;
mod risk;
mod select;
mod statistics;
mod study;
mod sweep;

use pyo3::prelude::*;

#[pymodule]
mod _fastrisk {
    use fastrisk_core::{parallel, simd};
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::additive::{as_decimals, distinct_values, smoothness};
    #[pymodule_export]
    use crate::attend::afford;
    #[pymodule_export]
    use crate::auc::auc;
    #[pymodule_export]
    use crate::data::{Data, Design, FeatureMap};
    #[pymodule_export]
    use crate::fit::{fit, has_dependent_columns};
    #[pymodule_export]
    use crate::folds::subset;
    #[pymodule_export]
    use crate::inference::{covariance, curvature, free_parameters, histogram, residuals};
    #[pymodule_export]
    use crate::loss::{CompiledLoss, log_odds};
    #[pymodule_export]
    use crate::model::CompiledModel;
    #[pymodule_export]
    use crate::remote::{answer, merge_answers};
    #[pymodule_export]
    use crate::ridge::{ridge_folds, ridge_left_out};
    #[pymodule_export]
    use crate::risk::{classes, gradient, moments, pearson, probabilities, risk, scores};
    #[pymodule_export]
    use crate::select::{Pool, dense_columns, lam_range, mean_losses, path};
    #[pymodule_export]
    use crate::statistics::Statistics;
    #[pymodule_export]
    use crate::sweep::{fit_together, risks};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        crate::study::register(module)
    }

    #[pyfunction]
    fn set_threads(count: usize) {
        parallel::set_threads(count);
    }

    #[pyfunction]
    fn threads() -> usize {
        parallel::threads()
    }

    /// The instruction set in use.
    #[pyfunction]
    fn instruction_set() -> PyResult<&'static str> {
        match simd::requested() {
            cap if cap.is_empty() || simd::LEVELS.contains(&cap.as_str()) => Ok(simd::level().name()),
            cap => Err(pyo3::exceptions::PyValueError::new_err(format!(
                "FASTRISK_SIMD must be one of {}, not {cap:?}",
                simd::LEVELS.join(", ")
            ))),
        }
    }
}
