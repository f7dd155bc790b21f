//! A rough inverse of the Hessian: in single precision, from a sample, and with a block for each output.

use super::{ENTRY_WORK, MATRIX_SPEED, Objective, Origin, Point};
use crate::linalg::RoughFactor;
use crate::query::{Query, Request, RowTerms, Submatrix};
use crate::{Result, parallel};

/// A sample has at least this many rows for each column. Its eigenvalues are then within a factor of 4 of the truth.
const LEAST_ROWS_A_COLUMN: f64 = 4.0;
/// A larger sample saves passes, and is worth taking up to the cost of this many.
const SAMPLE_PASSES: f64 = 6.0;
/// Single precision multiplies this much faster than double.
const SINGLE_SPEED: f64 = 2.0;
/// Finding the curvatures takes this share of a pass, and copying out an entry takes this much work.
const SCORING_PASSES: f64 = 0.7;
const COPYING_WORK: f64 = 2.0;

/// How good a preconditioner to make.
#[derive(Clone, Copy)]
pub struct Grade {
    /// Multiplies the usual size of a sample.
    pub growth: f64,
    /// Whether all outputs share one block, of their mean curvature, as in Böhning's (1992) bound.
    pub is_shared: bool,
}

impl Grade {
    fn blocks(self, objective: &Objective) -> usize {
        if self.is_shared { 1 } else { objective.layout.outputs }
    }
}

pub struct Preconditioner {
    columns: Vec<usize>,
    blocks: Vec<RoughFactor<f32>>,
    /// Where the curvatures were measured, about `Origin::Shift`.
    pub at: Vec<f64>,
    /// The sample is the rows that a query of this stride reads. With several outputs each block has only some of them.
    pub stride: usize,
    /// The sample's share of the total weight.
    pub share: f64,
    /// Whether the sample has met every column.
    is_complete: bool,
}

/// The rows for each block.
fn sample_rows(objective: &Objective, columns: usize, grade: Grade) -> f64 {
    let rows = objective.shape().rows as f64;
    let of_all = objective.hessian_work(columns) * grade.blocks(objective) as f64 / SINGLE_SPEED;
    let affordable = rows * SAMPLE_PASSES * objective.pass_work() / of_all;
    (grade.growth * affordable.max(LEAST_ROWS_A_COLUMN * columns as f64)).min(rows)
}

/// About `wanted` rows, each drawn in proportion to its weight and then weighted up, by systematic sampling.
/// Most rows have next to no curvature in any one class. Returns the rows and the roots of their weights.
fn by_importance(rows: &[usize], weights: &[f64], wanted: f64) -> (Vec<usize>, Vec<f64>) {
    let least = if wanted < rows.len() as f64 { weights.iter().sum::<f64>() / wanted } else { 0.0 };
    let mut owed = 0.5 * least;
    let draw = |(row, weight): (&usize, &f64)| {
        if *weight >= least {
            return (*weight > 0.0).then(|| (*row, weight.sqrt()));
        }
        owed += weight;
        (owed >= least).then(|| {
            owed -= least;
            (*row, least.sqrt())
        })
    };
    rows.iter().zip(weights).filter_map(draw).unzip()
}

impl Preconditioner {
    /// The work of `measure`. It is infinite if the rows cannot be picked, or the matrices would not fit in memory.
    pub fn price(objective: &Objective, grade: Grade) -> f64 {
        let (columns, blocks) = (objective.movable_columns().len(), grade.blocks(objective));
        let values = columns.saturating_mul(columns).saturating_mul(blocks / 2 + 2);
        if !objective.can_copy_rows() || crate::afford(values).is_err() {
            return f64::INFINITY;
        }
        let (size, share) = (columns as f64, sample_rows(objective, columns, grade) / objective.shape().rows as f64);
        let block = (share * objective.hessian_work(columns) + size.powi(3) / 3.0 / MATRIX_SPEED) / SINGLE_SPEED;
        let copying = COPYING_WORK * share * (objective.shape().rows * objective.shape().entries) as f64;
        SCORING_PASSES * (share * blocks as f64).min(1.0) * objective.pass_work()
            + blocks as f64 * (copying + block + ENTRY_WORK * size * size)
    }

    /// `None` if the curvatures overflow.
    pub fn measure(objective: &Objective, point: &Point, grade: Grade) -> Result<Option<Self>> {
        let (source, shifted) = (objective.dataset.source().expect("it has a price"), objective.about(Origin::Shift));
        let (columns, outputs, watch) = (objective.movable_columns(), objective.layout.outputs, objective.watch);
        let wanted = sample_rows(objective, columns.len(), grade);
        let stride = ((objective.shape().rows as f64 / (wanted * grade.blocks(objective) as f64)) as usize).max(1);
        objective.meter.charge(2.0 / stride as f64, Self::price(objective, grade))?;

        let (at, shift) = (shifted.translate(point.params.clone(), objective.origin), shifted.shift());
        let query = Query { shift, form: objective.form, ..Query::new(Request::Gradient, &at, outputs) };
        let terms = RowTerms::of(source, objective.loss, &Query { stride: stride * objective.stride, ..query }, watch)?;
        // In these units the entries are within the range of single precision.
        let unit = |j: &usize| (point.typical_curvature() * objective.statistics.square[*j]).sqrt();
        let units: Vec<f64> = columns.iter().map(|j| if unit(j) > 0.0 { unit(j) } else { 1.0 }).collect();
        let inverse_units: Vec<f64> = units.iter().map(|unit| unit.recip()).collect();
        let (layout, ridge) = (objective.layout, objective.penalty.ridge());
        let factorise = |k: usize| {
            let of_row = |all: &[f64]| if grade.is_shared { all.iter().sum::<f64>() / outputs as f64 } else { all[k] };
            let weights: Vec<f64> =
                terms.curvatures.chunks_exact(outputs).map(|all| of_row(all) / terms.weight).collect();
            let (rows, roots) =
                by_importance(&terms.rows, &weights, if grade.is_shared { f64::INFINITY } else { wanted });
            let (rows, row_factors, columns) = (&rows[..], &roots[..], &columns[..]);
            let gram =
                Submatrix { source, shift, rows, row_factors, columns, column_factors: &inverse_units }.gram(watch)?;
            // A column that the sample has missed gets the typical curvature.
            let missed = |c: usize| if gram[(c, c)] > 0.0 { 0.0 } else { units[c].powi(2) };
            let added: Vec<f64> =
                (0..columns.len()).map(|c| ridge[layout.parameters_of(columns[c]).start + k] + missed(c)).collect();
            let has_missed = (0..columns.len()).any(|c| missed(c) > 0.0);
            Ok((RoughFactor::new(&gram, &units, &added, watch)?, has_missed))
        };
        let mut blocks = Vec::new();
        parallel::ordered(grade.blocks(objective), watch, factorise, |block| blocks.push(block))?;
        let is_complete = blocks.iter().all(|(_, has_missed)| !has_missed);
        let blocks: Option<Vec<_>> = blocks.into_iter().map(|(block, _)| block).collect();
        Ok(blocks.map(|blocks| Self { columns, blocks, at, stride, share: terms.weight / point.weight, is_complete }))
    }

    /// Turns slopes into a step, both about the objective's origin.
    pub fn apply(&self, objective: &Objective, vector: &mut Vec<f64>) {
        let (layout, slopes) = (objective.layout, &mut std::mem::replace(vector, vec![0.0; objective.layout.size()]));
        layout.move_gradient(slopes, objective.correction(), 1.0);
        let served = layout.outputs / self.blocks.len();
        for (k, block) in self.blocks.iter().enumerate() {
            let parameters = self.columns.iter().flat_map(|j| layout.parameters_of(*j).skip(k).take(served));
            let mut own: Vec<f64> = parameters.clone().map(|i| slopes[i]).collect();
            block.solve(&mut own);
            parameters.zip(own).for_each(|(i, entry)| vector[i] = entry);
        }
        layout.move_intercepts(vector, objective.correction(), 1.0);
        // The blocks do not know that only the penalty curves where all classes move alike.
        objective.centre_classes(vector);
    }

    /// The least curvature in any direction, ridge included, as a share of the typical one. `None` if the sample is
    /// singular as far as single precision can tell.
    pub fn least_curvature(&self, objective: &Objective, point: &Point) -> Option<f64> {
        let typical = |j: usize| point.typical_curvature() * objective.statistics.square[j];
        let of_block = |block: &RoughFactor<f32>| {
            let shares = self.columns.iter().enumerate().map(|(c, j)| block.diagonal(c) / typical(*j));
            Some(block.least_eigenvalue()? * shares.fold(1.0, f64::min))
        };
        let least = self.blocks.iter().try_fold(1.0, |least: f64, block| Some(least.min(of_block(block)?)));
        least.filter(|_| self.is_complete)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_keeps_the_heavy_rows_and_the_total_weight() {
        let rows: Vec<usize> = (0..1000).collect();
        let weights: Vec<f64> = rows.iter().map(|row| if row % 100 == 0 { 99.0 } else { 1.0 }).collect();
        let (kept, roots) = by_importance(&rows, &weights, 99.0);
        assert_eq!(kept.iter().zip(&roots).filter(|(row, root)| *row % 100 == 0 && **root == 99f64.sqrt()).count(), 10);
        assert!(kept.len() < 99 && (roots.iter().map(|root| root * root).sum::<f64>() - 1980.0).abs() <= 10.001);
    }
}
