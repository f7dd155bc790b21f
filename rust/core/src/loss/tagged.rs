use std::any::Any;
use std::sync::Arc;

use super::{Loss, Smoothing, Terms, Traits};
use crate::Result;

/// A loss with a note of how it was made, from which another process can make it again.
pub struct Tagged<T>(pub Arc<dyn Loss>, pub T);

impl<T: Any + Send + Sync> Loss for Tagged<T> {
    fn traits(&self) -> Traits {
        self.0.traits()
    }

    fn evaluate(&self, y: &[f64], z: &[f64], smoothing: Smoothing, out: Terms) -> Result<()> {
        self.0.evaluate(y, z, smoothing, out)
    }

    fn slope(&self, y: f64, z: f64) -> Result<f64> {
        self.0.slope(y, z)
    }

    fn evaluate_unclipped(&self, y: &[f64], z: &[f64], out: Terms) -> Result<()> {
        self.0.evaluate_unclipped(y, z, out)
    }

    fn far_score(&self, y: f64) -> f64 {
        self.0.far_score(y)
    }

    fn is_foreign(&self) -> bool {
        self.0.is_foreign()
    }

    fn origin(&self) -> Option<&dyn Any> {
        Some(&self.1)
    }
}
