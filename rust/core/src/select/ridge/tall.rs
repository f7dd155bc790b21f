//! More rows than columns: Newton's method at all strengths at once, on one reduction of XᵀX.

use faer::Mat;

use super::{Certify, Columns, Purpose, Reduced, SOLVED, whitener};
use crate::Result;
use crate::certify::DualPoint;
use crate::fit::Solution;
use crate::linalg::add_product;
use crate::objective::{Objective, Point, moved};
use crate::simd::dot;

/// The first step solves the problem, and the others are iterative refinement.
const MOST_STEPS: usize = 3;

pub struct Tall {
    /// The mean of x·xᵀ over all columns, which is half the Hessian of the risk.
    gram: Mat<f64>,
    whitener: Mat<f64>,
    /// The mean products of the scaled penalised columns with the whitened free ones.
    overlaps: Mat<f64>,
    /// The Gram matrix of the scaled penalised columns, less what the free ones explain.
    pub reduced: Reduced,
}

impl Tall {
    pub fn new(objective: &Objective, columns: &Columns, purpose: Purpose) -> Result<Option<Self>> {
        let (Columns { free, penalised, scales }, watch) = (columns, objective.watch);
        let (gram, _) = objective.gram(&(0..objective.layout.size()).collect::<Vec<_>>())?;
        let of_free = Mat::from_fn(free.len(), free.len(), |a, b| gram[(free[a], free[b])]);
        let Some(whitener) = whitener(of_free.as_ref()) else { return Ok(None) };
        let size = penalised.len();
        let overlaps = Mat::from_fn(size, free.len(), |a, b| gram[(penalised[a], free[b])] / scales[a]) * &whitener;
        let inverses: Vec<f64> = scales.iter().map(|scale| 1.0 / scale).collect();
        let mut matrix =
            Mat::from_fn(size, size, |a, b| gram[(penalised[a], penalised[b])] * (inverses[a] * inverses[b]));
        let largest = matrix.diagonal().column_vector().norm_max();
        add_product(matrix.as_mut(), -1.0, overlaps.as_ref(), overlaps.transpose(), watch)?;
        let reduced = Reduced::new(matrix, largest, purpose, watch)?;
        Ok(reduced.map(|reduced| Self { gram, whitener, overlaps, reduced }))
    }

    /// The right-hand sides of Newton's equations at these points: for the whitened free columns, and for the others.
    pub fn sides(&self, Columns { free, penalised, scales }: &Columns, points: &[&Point]) -> [Mat<f64>; 2] {
        let side = |j: usize, k: usize| -0.5 * points[k].gradient[j];
        let of_free = self.whitener.transpose() * Mat::from_fn(free.len(), points.len(), |a, k| side(free[a], k));
        let scaled = Mat::from_fn(penalised.len(), points.len(), |a, k| side(penalised[a], k) / scales[a]);
        let of_penalised = scaled - &self.overlaps * &of_free;
        [of_free, of_penalised]
    }

    /// The parameters that stand for these amounts of the whitened free columns and of the reduced ones.
    pub fn parameters(
        &self,
        Columns { free, penalised, scales }: &Columns,
        [of_free, of_penalised]: [Mat<f64>; 2],
    ) -> Mat<f64> {
        let of_free = &self.whitener * (of_free - self.overlaps.transpose() * &of_penalised);
        let mut params = Mat::zeros(self.gram.nrows(), of_free.ncols());
        for k in 0..params.ncols() {
            free.iter().enumerate().for_each(|(a, j)| params[(*j, k)] = of_free[(a, k)]);
            penalised.iter().enumerate().for_each(|(a, j)| params[(*j, k)] = of_penalised[(a, k)] / scales[a]);
        }
        params
    }

    /// Newton's step for each strength, from its own point or from the only one.
    fn steps(&self, objective: &Objective, columns: &Columns, points: &[&Point], lams: &[f64]) -> Result<Mat<f64>> {
        let [of_free, of_penalised] = self.sides(columns, points);
        let of_free = Mat::from_fn(of_free.nrows(), lams.len(), |a, k| of_free[(a, k.min(points.len() - 1))]);
        Ok(self.parameters(columns, [of_free, self.reduced.band.solve(lams, of_penalised, objective.watch)?]))
    }

    pub fn solve(
        &self,
        objective: &Objective,
        columns: &Columns,
        null: &Point,
        lams: &[f64],
        certify: Certify,
    ) -> Result<Vec<Option<Solution>>> {
        let evaluate = |k: usize, params: Vec<f64>| {
            Objective { penalty: &objective.penalty.scaled(lams[k]), ..*objective }.evaluate(params)
        };
        let first = self.steps(objective, columns, &[null], lams)?;
        let mut open: Vec<(usize, Vec<f64>)> =
            (0..lams.len()).map(|k| (k, moved(&null.params, 1.0, first.col_as_slice(k)))).collect();
        let mut fits = vec![None; lams.len()];
        for _ in 0..MOST_STEPS {
            let mut points = Vec::new();
            for (k, params) in open.drain(..).filter(|(_, params)| params.iter().all(|w| w.is_finite())) {
                points.extend(Some((k, evaluate(k, params)?)).filter(|(_, point)| point.value.is_finite()));
            }
            if points.is_empty() {
                break;
            }
            let (strengths, at): (Vec<f64>, Vec<&Point>) = points.iter().map(|(k, point)| (lams[*k], point)).unzip();
            let steps = self.steps(objective, columns, &at, &strengths)?;
            let mut changes = Mat::zeros(steps.nrows(), steps.ncols());
            add_product(changes.as_mut(), 2.0, self.gram.as_ref(), steps.as_ref(), objective.watch)?;
            for (place, (k, point)) in points.into_iter().enumerate() {
                let (step, change) = (steps.col_as_slice(place), changes.col_as_slice(place));
                let near = moved(&point.params, 1.0, step);
                if -0.5 * dot(&point.gradient, step) <= SOLVED * point.value {
                    let noise = (0..step.len()).map(|i| objective.slope_noise(&point, i)).collect();
                    let slopes = moved(&point.gradient, 1.0, change);
                    fits[k] =
                        certify(lams[k], point, DualPoint { risk_gap: 0.5 * dot(step, change), slopes, noise, near })?;
                } else {
                    open.push((k, near));
                }
            }
        }
        Ok(fits)
    }
}
