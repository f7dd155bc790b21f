//! Small problems for the tests of solvers and certificates.

use std::cell::Cell;
use std::sync::Arc;

use crate::Watch;
use crate::certify::{Tolerance, default_tol};
use crate::data::{Array, Table};
use crate::loss::{Form, by_name};
use crate::model::Layout;
use crate::objective::{ColumnStatistics, Meter, Needs, Objective, Origin};
use crate::penalty::Penalty;
use crate::query::Local;

pub struct Example {
    pub loss: (&'static str, &'static [f64]),
    pub columns: Vec<Vec<f64>>,
    pub y: Vec<f64>,
    /// The strengths of the L1 term and of the ridge on each coefficient. There is an intercept.
    pub l1: f64,
    pub l2: f64,
}

impl Example {
    pub fn new(loss: &'static str, columns: &[&[f64]], y: &[f64]) -> Self {
        let columns = columns.iter().map(|column| column.to_vec()).collect();
        Self { loss: (loss, &[]), columns, y: y.to_vec(), l1: 0.0, l2: 0.0 }
    }

    /// Two orthogonal columns of ±1, with y = 3·x₁ − x₂ + 2 plus a residual of ±0.5 that is orthogonal to both.
    /// The squared risk is (w₁ − 3)² + (w₂ + 1)² + (b − 2)² + 0.25.
    pub fn orthogonal() -> Self {
        Self::new("squared", &[&[1.0, 1.0, -1.0, -1.0], &[1.0, -1.0, 1.0, -1.0]], &[4.5, 5.5, -2.5, 0.5])
    }

    /// A two-by-two table with odds of 1/3 where x is 0, and of 3 where it is 1.
    pub fn odds() -> Self {
        Self::new("logistic", &[&[0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 1.0]], &[1.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 0.0])
    }

    /// Lends its objective about `Origin::Shift`, and the default tolerance.
    pub fn with<T>(&self, job: impl FnOnce(&Objective, &Tolerance) -> T) -> T {
        let (rows, layout) = (self.y.len(), Layout { columns: self.columns.len(), outputs: 1 });
        let x = Arc::new(Array::from_columns(self.columns.concat(), rows));
        let table = Table::new(rows, Some(x), Some(Array::from_columns(self.y.clone(), rows)), None);
        let (dataset, loss) = (&Local(&table), &*by_name(self.loss.0, self.loss.1).unwrap());
        let (meter, watch, needs) = (&Meter::default(), &Watch::new(&|_| true), Needs { exact: true, centred: false });
        let statistics = &ColumnStatistics::measure((dataset, loss, layout), true, needs, meter, watch).unwrap();
        let on_coefficients = |strength: f64| [vec![strength; layout.columns], vec![0.0]].concat();
        let bounds = [f64::NEG_INFINITY, f64::INFINITY].map(|bound| vec![bound; layout.size()]);
        let penalty = &Penalty::new(on_coefficients(self.l1), on_coefficients(self.l2), bounds, Vec::new());
        let (origin, form) = (Origin::Shift, Form::default());
        let objective = Objective { dataset, loss, layout, statistics, penalty, meter, watch, origin, stride: 1, form };
        let (null, start) = (|| objective.value(&objective.first_guess()), Cell::new(0.0));
        job(&objective, &Tolerance::new(default_tol(objective.kind()), &null, &start))
    }
}

#[track_caller]
pub fn assert_near(found: &[f64], expected: &[f64], within: f64) {
    let is_near = found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= within);
    assert!(is_near, "found {found:?}, and expected {expected:?}");
}
