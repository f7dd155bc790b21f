use std::sync::Arc;

use fastrisk_core::loss::{self, Constant, Likelihood, Linked, Loss, Transform};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::attend::to_python;

/// A compiled loss.
#[pyclass(frozen, module = "fastrisk._fastrisk")]
pub struct Kernel(pub Arc<dyn Loss>);

#[pymethods]
impl Kernel {
    #[new]
    #[pyo3(signature = (name, *parameters))]
    fn new(name: &str, parameters: Vec<f64>) -> PyResult<Self> {
        loss::by_name(name, &parameters).map(Self).map_err(to_python)
    }

    /// This loss of the score's "exp", "sigmoid" or "log".
    fn of(&self, transform: &str) -> PyResult<Self> {
        let transform = match transform {
            "exp" => Transform::Exp,
            "sigmoid" => Transform::Sigmoid,
            "log" => Transform::Log,
            _ => return Err(PyValueError::new_err(format!("there is no transform {transform:?}"))),
        };
        Ok(Self(Arc::new(Linked { base: self.0.clone(), transform })))
    }

    /// `factor` × this loss + `constant`, plus the term in y of the "poisson" or "gamma" density.
    fn likelihood(&self, factor: f64, constant: f64, family: &str) -> Self {
        let constant = match family {
            "poisson" => Constant::Poisson,
            "gamma" => Constant::PlusLog(constant),
            _ => Constant::Fixed(constant),
        };
        Self(Arc::new(Likelihood { base: self.0.clone(), factor, constant }))
    }
}
