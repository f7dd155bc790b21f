use std::sync::Arc;

use fastrisk_core::loss::{self, Constant, FreeScale, Likelihood, Linked, Loss, Scale, Tagged, Transform};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use crate::attend::to_python;
use crate::foreign::Foreign;

/// A compiled loss.
#[pyclass(frozen, module = "fastrisk._fastrisk")]
pub struct CompiledLoss(pub Arc<dyn Loss>);

/// The calls that build a loss, each as a method of `CompiledLoss` and its arguments.
pub fn steps<'py>(py: Python<'py>, loss: &dyn Loss) -> PyResult<Bound<'py, PyList>> {
    let origin = loss.origin().ok_or_else(|| PyValueError::new_err("this loss cannot be sent to partitions"))?;
    match origin.downcast_ref::<Py<PyList>>() {
        Some(steps) => PyList::new(py, steps.bind(py)),
        None => {
            PyList::new(py, origin.downcast_ref::<(String, Vec<f64>)>().map(|(name, values)| ("new", name, values)))
        }
    }
}

impl CompiledLoss {
    /// `loss`, made by one more step than those given.
    fn after(steps: Bound<PyList>, step: Bound<PyTuple>, loss: impl Loss + 'static) -> PyResult<Self> {
        steps.append(step)?;
        Ok(Self(Arc::new(Tagged(Arc::new(loss), steps.unbind()))))
    }
}

#[pymethods]
impl CompiledLoss {
    #[new]
    #[pyo3(signature = (name, *parameters))]
    fn new(name: &str, parameters: Vec<f64>) -> PyResult<Self> {
        loss::by_name(name, &parameters).map(Self).map_err(to_python)
    }

    /// A loss that Python computes.
    #[staticmethod]
    fn foreign(py: Python, terms: Py<PyAny>, link: Option<&str>) -> PyResult<Self> {
        let step = ("foreign", &terms, link).into_pyobject(py)?;
        Self::after(PyList::empty(py), step, Foreign::new(terms, link))
    }

    /// The base loss of Student's t, whose scale `fit` estimates.
    #[staticmethod]
    fn student_t(df: f64) -> PyResult<Self> {
        Ok(Self(Arc::new(FreeScale::student_t(df, 1.0).map_err(to_python)?)))
    }

    /// This loss as the base of a family whose scale is estimated from the risk.
    fn with_free_scale(&self) -> Self {
        Self(Arc::new(FreeScale(self.0.clone(), Scale::FromRisk)))
    }

    /// "quadratic", "smooth" (and convex), "kinked" or "other".
    #[getter]
    fn shape(&self) -> &'static str {
        match self.0.traits().kind {
            loss::Kind::Quadratic => "quadratic",
            loss::Kind::Smooth { .. } | loss::Kind::PiecewiseQuadratic | loss::Kind::Opaque => "smooth",
            loss::Kind::Kinked | loss::Kind::Perceptron => "kinked",
            loss::Kind::NonConvex | loss::Kind::Flat => "other",
        }
    }

    /// The least and the greatest value.
    #[getter]
    fn range(&self) -> (f64, f64) {
        let range = self.0.traits().range;
        (range.low, range.high)
    }

    /// This loss of the score's "exp", "sigmoid" or "log".
    fn of(&self, py: Python, transform: &str) -> PyResult<Self> {
        let step = ("of", transform).into_pyobject(py)?;
        let transform = match transform {
            "exp" => Transform::Exp,
            "sigmoid" => Transform::Sigmoid,
            "log" => Transform::Log,
            _ => return Err(PyValueError::new_err(format!("there is no transform {transform:?}"))),
        };
        Self::after(steps(py, &*self.0)?, step, Linked { base: self.0.clone(), transform })
    }

    /// `factor` × this loss + `constant`, plus the term in y of the "poisson" or "gamma" density.
    fn likelihood(&self, py: Python, factor: f64, constant: f64, family: &str) -> PyResult<Self> {
        let step = ("likelihood", factor, constant, family).into_pyobject(py)?;
        let constant = match family {
            "poisson" => Constant::Poisson,
            "gamma" => Constant::PlusLog(constant),
            _ => Constant::Fixed(constant),
        };
        Self::after(steps(py, &*self.0)?, step, Likelihood { base: self.0.clone(), factor, constant })
    }
}
