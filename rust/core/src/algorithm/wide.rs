//! More columns than rows. Under a ridge or no penalty the answer lies in the span of the rows, so the problem is
//! solved in an orthonormal basis of that span, which has as many columns as there are rows.

use std::rc::Rc;

use faer::{Mat, MatRef};

use super::driver::{Driver, Outcome, Projector, Verdict};
use super::newton::CAPACITY;
use super::objective::{Frame, Objective, Point};
use super::{Survey, cg};
use crate::Result;
use crate::data::{Array, Batch, Design, Rows, Scratch, Shape, Source};
use crate::penalty::Penalty;
use crate::risk::{Local, matrix};

/// The most values to copy out of a sparse matrix.
const SPARSE_LIMIT: usize = 1 << 22;

fn live_columns(objective: &Objective) -> Vec<usize> {
    (0..objective.columns()).filter(|j| !objective.survey.idle[*j]).collect()
}

pub fn applies(objective: &Objective) -> bool {
    let (shape, penalty) = (objective.shape(), objective.penalty);
    if objective.columns() <= shape.rows || objective.oracle.source().is_none() || !penalty.is_smooth() {
        return false;
    }
    let (columns, ridge) = (live_columns(objective).len(), &penalty.l2[..objective.size() - objective.outputs]);
    let fits = (shape.rows + 1) * objective.outputs <= CAPACITY
        && (shape.dense_columns == shape.columns || shape.rows * columns <= SPARSE_LIMIT);
    columns > shape.rows && fits && ridge.iter().all(|l2| (*l2 > 0.0) == (ridge[0] > 0.0))
}

/// A source with other columns.
struct Replaced<'a>(&'a dyn Source, Array);

impl Source for Replaced<'_> {
    fn shape(&self) -> Shape {
        let inner = self.0.shape();
        Shape { picks: false, block_rows: inner.rows, ..self.1.shape() }
    }

    fn batch<'s>(&'s self, rows: &Rows, scratch: &'s mut Scratch) -> Result<Batch<'s>> {
        let batch = self.0.batch(rows, scratch.inner.get_or_insert_default())?;
        Ok(Batch { x: self.1.block(rows, &mut scratch.x), ..batch })
    }
}

/// Moves parameters between the columns and the basis.
struct Rotation {
    /// The live columns, largest first, which keeps the factorisation accurate in the small ones.
    columns: Vec<usize>,
    /// Multiplies a coefficient to give every column the same ridge.
    scales: Vec<f64>,
    basis: Mat<f64>,
    outputs: usize,
}

impl Rotation {
    fn reduce(&self, params: &[f64]) -> Vec<f64> {
        let Self { columns, scales, basis, outputs } = self;
        let coef = basis.transpose()
            * Mat::from_fn(columns.len(), *outputs, |c, k| scales[c] * params[columns[c] * outputs + k]);
        coef.row_iter()
            .flat_map(|row| row.iter().copied())
            .chain(params[params.len() - outputs..].iter().copied())
            .collect()
    }

    fn expand(&self, reduced: &[f64], params: &mut [f64]) {
        let Self { columns, scales, basis, outputs } = self;
        let (coef, intercepts) = reduced.split_at(reduced.len() - outputs);
        let coef = basis * MatRef::from_row_major_slice(coef, basis.ncols(), *outputs);
        params.fill(0.0);
        for (c, j) in columns.iter().enumerate() {
            (0..*outputs).for_each(|k| params[j * outputs + k] = coef[(c, k)] / scales[c]);
        }
        params.rchunks_mut(*outputs).take(1).for_each(|last| last.copy_from_slice(intercepts));
    }
}

pub fn solve(
    objective: &Objective,
    mut params: Vec<f64>,
    driver: &mut Driver,
    minimize: impl FnOnce(&Objective, Vec<f64>, &mut Driver) -> Result<Outcome>,
) -> Result<Outcome> {
    let Objective { survey, penalty, outputs, .. } = *objective;
    let (source, live) = (objective.oracle.source().expect("checked by `applies`"), live_columns(objective));
    let (rows, ridge) = (source.shape().rows, penalty.l2[0]);
    let scale = |j: usize| if ridge > 0.0 { (penalty.l2[j * outputs] / ridge).sqrt() } else { 1.0 };
    let size = |c: &usize| survey.square[live[*c]].sqrt() / scale(live[*c]);
    let mut order: Vec<usize> = (0..live.len()).collect();
    order.sort_by(|a, b| size(b).total_cmp(&size(a)));
    // The faster factorisation drops what is small beside a row's largest entry.
    let graded = size(&order[0]) > 1e3 * size(&order[order.len() - 1]);
    crate::afford(4 * rows * live.len())?;
    let stored = matrix(source, objective.shift(), &live, objective.watch)?;
    let transposed = Mat::from_fn(live.len(), rows, |c, i| stored[(order[c], i)] / scale(live[order[c]]));
    drop(stored);
    let (basis, rotated) = objective.watch.outlast(rows * rows * live.len(), move || {
        let basis = if graded { transposed.col_piv_qr().compute_thin_Q() } else { transposed.qr().compute_thin_Q() };
        let rotated = transposed.transpose() * &basis;
        (basis, rotated)
    })?;
    let columns: Vec<usize> = order.into_iter().map(|c| live[c]).collect();
    let rotation = Rotation { scales: columns.iter().map(|j| scale(*j)).collect(), columns, basis, outputs };

    let square: Vec<f64> = rotated.col_iter().map(|z| z.squared_norm_l2() / rows as f64).chain([1.0]).collect();
    let extent = rotated.col_iter().map(|z| z.norm_max()).chain([1.0]).collect();
    let noise_of = |q: faer::ColRef<f64>| {
        let terms = q.iter().zip(&rotation.columns).map(|(q, j)| (q * survey.noise[*j] / scale(*j)).powi(2));
        2.0 * terms.sum::<f64>().sqrt()
    };
    let noise = rotation.basis.col_iter().map(noise_of).chain(survey.noise.last().copied()).collect();
    let idle = (0..=rows).map(|k| k == rows && !survey.intercept).collect();
    let survey = Survey {
        shift: vec![],
        lift: vec![],
        variance: square.clone(),
        square,
        extent,
        noise,
        idle,
        exact: true,
        ..*survey
    };
    let mut penalty = Penalty::none((rows + 1) * outputs);
    penalty.l2[..rows * outputs].fill(ridge);
    let values = rotated.col_iter().flat_map(|z| z.iter().copied()).collect();
    let source = Replaced(source, Array::from_columns(values, rows));
    let reduced = Objective { oracle: &Local(&source), survey: &survey, penalty: &penalty, ..*objective };

    let was_muted = std::mem::replace(&mut driver.muted, true);
    let outcome = minimize(&reduced, rotation.reduce(&params), driver);
    driver.muted = was_muted;
    let mut outcome = outcome?;
    rotation.expand(&outcome.point.params, &mut params);
    let lower_bound = outcome.point.value - outcome.gap;
    outcome.point = objective.evaluate(params)?;
    outcome.gap = outcome.gap.max(outcome.point.value - lower_bound);
    if let Verdict::Unbounded(columns) = &mut outcome.verdict {
        *columns = live;
    }
    if !was_muted {
        driver.record(objective, &outcome.point, driver.stamp(objective))?;
    }
    let inner = outcome.projector.take();
    outcome.projector = Some(Rc::new(move |params: &mut [f64]| {
        let mut reduced = rotation.reduce(params);
        inner.iter().for_each(|project| project(&mut reduced));
        rotation.expand(&reduced, params);
    }) as Projector);
    Ok(outcome)
}

/// Moves an unpenalised fit to the coefficients of least norm that have its scores, with no matrix.
/// Conjugate gradients from zero, in the user's units, never leave the span of the rows.
pub fn least_norm(objective: &Objective, point: &mut Point) -> Result<()> {
    let (centred, columns, outputs) = (objective.framed(Frame::Centred), objective.columns(), objective.outputs);
    let mut params = centred.adopt(point.params.clone(), objective.frame);
    let steps: Vec<f64> = (0..=columns).map(|j| f64::from(j < columns && !objective.survey.idle[j])).collect();
    for k in 0..outputs {
        let coef: Vec<f64> = params[k..].iter().step_by(outputs).zip(&steps).map(|(w, step)| -w * step).collect();
        let solved = cg::solve(&centred.gram_product(&coef)?, &steps, 1e-12, 1000, |v| centred.gram_product(v))?;
        params[k..].iter_mut().step_by(outputs).zip(&solved.step[..columns]).for_each(|(w, least)| *w = *least);
    }
    let least = objective.evaluate(objective.adopt(params, Frame::Centred))?;
    if least.value <= point.value + 1e-12 * point.value.abs() + 1e4 * objective.noise(point) {
        *point = least;
    }
    Ok(())
}
