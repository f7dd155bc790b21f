//! The origin of input space about which parameters are written, and moves from one to another.

use super::{Objective, Point};
use crate::model::Layout;

/// The point of input space whose score the intercept is. Coefficients are in the user's units about every origin.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Zero,
    /// The shift that the kernels subtract. Matrices need this origin.
    Shift,
    /// The mean. What the kernels do not subtract is corrected afterwards, so sparse data stays sparse.
    Mean,
}

impl<'a> Objective<'a> {
    pub fn about(&self, origin: Origin) -> Self {
        Self { origin, ..*self }
    }

    /// The leading parameters that are those of linear functions of the inputs. Their intercepts absorb a shift.
    fn first_layer(&self) -> Layout {
        self.model().and_then(|model| model.first_layer()).unwrap_or(self.layout)
    }

    /// What the kernels subtract from each column.
    pub fn shift(&self) -> &'a [f64] {
        if self.origin == Origin::Zero { &[] } else { &self.statistics.shift }
    }

    /// The origin less the shift.
    pub(super) fn correction(&self) -> &'a [f64] {
        if self.origin == Origin::Mean { &self.statistics.shifted_mean } else { &[] }
    }

    /// The mean square of a parameter's column about this origin.
    #[inline]
    pub fn mean_square(&self, parameter: usize) -> f64 {
        let squares = if self.correction().is_empty() { &self.statistics.square } else { &self.statistics.variance };
        squares[self.layout.column_of(parameter)]
    }

    /// Rewrites parameters about another origin as parameters about this one.
    pub fn translate(&self, mut params: Vec<f64>, from: Origin) -> Vec<f64> {
        let from = self.about(from);
        for (theirs, ours) in [(from.correction(), self.correction()), (from.shift(), self.shift())] {
            if theirs.len() != ours.len() {
                self.first_layer().move_intercepts(&mut params, theirs, -1.0);
                self.first_layer().move_intercepts(&mut params, ours, 1.0);
            }
        }
        params
    }

    /// As `translate`, with the gradient.
    pub fn translate_point(&self, point: &Point, from: Origin) -> Point {
        let mut moved = Point { params: self.translate(point.params.clone(), from), ..point.clone() };
        let from = self.about(from);
        for (theirs, ours) in [(from.correction(), self.correction()), (from.shift(), self.shift())] {
            if theirs.len() != ours.len() {
                self.first_layer().move_gradient(&mut moved.gradient, theirs, 1.0);
                self.first_layer().move_gradient(&mut moved.gradient, ours, -1.0);
            }
        }
        moved
    }
}
