//! A loss that the user wrote in NumPy.

use fastrisk_core::Result;
use fastrisk_core::loss::{Domain, Kind, Link, Loss, Smoothing, Terms, Traits};
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;

use crate::attend::call_back;

/// Beyond this many times the size of y, a user's loss has shown which way it goes. Farther out its formula may fail.
const FAR: f64 = 300.0;

pub struct Foreign {
    /// Takes y, z, which of the three terms are wanted and whether to clip the curvature. Returns those terms.
    terms: Py<PyAny>,
    traits: Traits,
}

impl Foreign {
    pub fn new(terms: Py<PyAny>, link: Option<&str>) -> Self {
        let (targets, link) = match link {
            Some("identity") => (Domain::Real, Link::Identity),
            Some("log") => (Domain::NonNegative, Link::Log),
            Some("logit") => (Domain::Proportion, Link::Logit),
            Some("margin") => (Domain::Binary, Link::Margin),
            // Nothing ties the score to y's scale, so fits begin at zero.
            _ => (Domain::Real, Link::Margin),
        };
        Self { terms, traits: Traits::new(targets, Kind::Opaque, link) }
    }
}

impl Loss for Foreign {
    fn traits(&self) -> Traits {
        self.traits
    }

    fn evaluate(&self, y: &[f64], z: &[f64], _: Smoothing, out: Terms) -> Result<()> {
        self.call(y, z, true, out)
    }

    fn evaluate_unclipped(&self, y: &[f64], z: &[f64], out: Terms) -> Result<()> {
        self.call(y, z, false, out)
    }

    fn far_score(&self, y: f64) -> f64 {
        FAR * (1.0 + y.abs())
    }

    fn is_foreign(&self) -> bool {
        true
    }
}

impl Foreign {
    fn call(&self, y: &[f64], z: &[f64], clips: bool, out: Terms) -> Result<()> {
        let outs = [out.value, out.slope, out.curvature];
        call_back(|py| {
            let wanted = outs.each_ref().map(|out| !out.is_empty());
            let terms =
                self.terms.bind(py).call1((PyArray1::from_slice(py, y), PyArray1::from_slice(py, z), wanted, clips))?;
            for (out, term) in outs.into_iter().filter(|out| !out.is_empty()).zip(terms.try_iter()?) {
                out.copy_from_slice(term?.extract::<PyReadonlyArray1<f64>>()?.as_slice()?);
            }
            Ok(())
        })
    }
}
