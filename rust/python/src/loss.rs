use std::sync::Arc;

use fastrisk_core::loss::{
    self, Constant, FreeScale, Likelihood, Link, Linked, Loss, Scale, Tabulated, Tagged, Transform, Unbounded,
};
use fastrisk_core::zeros;
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use crate::attend::{attend, to_python};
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

    /// The base loss of a family that depends on its last parameter, which `fit` estimates.
    #[staticmethod]
    #[pyo3(signature = (name, *parameters))]
    fn estimating(name: &str, parameters: Vec<f64>) -> PyResult<Self> {
        Ok(Self(Arc::new(FreeScale::by_name(name, &parameters).map_err(to_python)?)))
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

    /// This loss of the score's "exp", "sigmoid" or "log", or of the log-odds of a "probit" or "cloglog" score.
    fn of(&self, py: Python, transform: &str) -> PyResult<Self> {
        let step = ("of", transform).into_pyobject(py)?;
        let transform = transform_of(transform)?;
        Self::after(steps(py, &*self.0)?, step, Linked { base: self.0.clone(), transform })
    }

    /// This loss, but infinite wherever it is above the limit.
    fn infinite_above(&self, py: Python, limit: f64) -> PyResult<Self> {
        let step = ("infinite_above", limit).into_pyobject(py)?;
        Self::after(steps(py, &*self.0)?, step, Unbounded { base: self.0.clone(), limit })
    }

    /// `factor` × this loss + `constant`, plus the term in y of the "poisson" or "gamma" density.
    /// Under "negative_binomial", `constant` is the shape, on which that term depends.
    fn likelihood(&self, py: Python, factor: f64, constant: f64, family: &str) -> PyResult<Self> {
        let step = ("likelihood", factor, constant, family).into_pyobject(py)?;
        let constant = match family {
            "poisson" => Constant::Count(Tabulated::poisson()),
            "negative_binomial" => Constant::Count(Arc::new(Tabulated::least_log_loss(constant))),
            "gamma" => Constant::PlusLog(constant),
            _ => Constant::Fixed(constant),
        };
        Self::after(steps(py, &*self.0)?, step, Likelihood { base: self.0.clone(), factor, constant })
    }
}

fn transform_of(name: &str) -> PyResult<Transform> {
    Ok(match name {
        "exp" => Transform::Exp,
        "sigmoid" => Transform::Sigmoid,
        "log" => Transform::Log,
        "probit" => Transform::LogOdds(Link::Probit),
        "cloglog" => Transform::LogOdds(Link::Cloglog),
        _ => return Err(PyValueError::new_err(format!("there is no transform {name:?}"))),
    })
}

/// The log-odds of scores of the link "probit" or "cloglog".
#[pyfunction]
pub fn log_odds<'py>(link: &str, scores: PyReadonlyArray1<'py, f64>) -> PyResult<Bound<'py, PyArray1<f64>>> {
    /// So many scores, with the losses of both outcomes, stay in the cache.
    const BLOCK: usize = 1024;
    let Transform::LogOdds(link) = transform_of(link)? else {
        return Err(PyValueError::new_err(format!("scores of the link {link:?} have no log-odds")));
    };
    let (py, scores) = (scores.py(), scores.as_slice()?);
    let mut out = zeros(scores.len()).map_err(to_python)?;
    let mut blocks = scores.chunks(BLOCK).zip(out.chunks_mut(BLOCK));
    attend(py, Some(false), |_| blocks.try_for_each(|(z, out)| loss::log_odds(link, z, out, &mut [])))?;
    Ok(out.into_pyarray(py))
}
