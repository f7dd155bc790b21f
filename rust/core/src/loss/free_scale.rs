//! The base loss of a family whose scale is estimated.

use std::any::Any;
use std::sync::Arc;

use super::{Loss, Smoothing, Terms, Traits, by_name};
use crate::{Error, Result};

/// How a fit gets the scale of a family.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Scale {
    /// There is none to estimate.
    Given,
    /// It is a function of the least risk, and zero where that is.
    FromRisk,
    /// The loss itself depends on it, and has this value of it for now.
    StudentT { df: f64, scale: f64 },
    /// As for Student's t. An infinite shape gives the Poisson distribution.
    NegativeBinomial { shape: f64 },
}

/// The same loss, marked with how its scale is estimated. Where an exact fit makes that zero, there is no minimiser.
pub struct FreeScale(pub Arc<dyn Loss>, pub Scale);

impl FreeScale {
    /// The loss of this name that depends on its last parameter, which a fit estimates.
    pub fn by_name(name: &str, parameters: &[f64]) -> Result<Self> {
        let scale = match (name, parameters) {
            ("student_t", &[df, scale]) => Scale::StudentT { df, scale },
            ("negative_binomial", &[shape]) => Scale::NegativeBinomial { shape },
            _ => return Err(Error::Input(format!("the loss {name:?} has no scale to estimate"))),
        };
        Ok(Self(by_name(name, parameters)?, scale))
    }
}

impl Loss for FreeScale {
    fn traits(&self) -> Traits {
        Traits { scale: self.1, ..self.0.traits() }
    }

    fn evaluate(&self, y: &[f64], z: &[f64], smoothing: Smoothing, out: Terms) -> Result<()> {
        self.0.evaluate(y, z, smoothing, out)
    }

    /// The mark changes no sum, so partitions need not know of it.
    fn origin(&self) -> Option<&dyn Any> {
        self.0.origin()
    }
}
