//! More columns than rows. Under a ridge or no penalty the answer lies in the span of the rows, so the problem can be
//! posed in an orthonormal basis of that span, which has as many columns as there are rows.

use faer::{Mat, MatRef};

use super::{ColumnStatistics, MATRIX_SPEED, Objective};
use crate::Result;
use crate::data::{Array, Batch, Design, Rows, Scratch, Shape, Source};
use crate::model::Layout;
use crate::penalty::Penalty;
use crate::query::{Local, transposed_matrix};

/// Where the columns' sizes differ by more than this, QR without pivoting drops the small ones.
const GRADED: f64 = 1e3;

/// A source with other columns.
struct Rotated<'a> {
    source: &'a dyn Source,
    columns: Array,
}

impl Source for Rotated<'_> {
    fn shape(&self) -> Shape {
        let Shape { rows, picks, foreign, .. } = self.source.shape();
        Shape { picks: picks && !foreign, block_rows: rows, ..self.columns.shape() }
    }

    fn batch<'s>(&'s self, rows: &Rows, scratch: &'s mut Scratch) -> Result<Batch<'s>> {
        let batch = self.source.batch(rows, scratch.inner.get_or_insert_default())?;
        Ok(Batch { x: self.columns.block(rows, &mut scratch.x), ..batch })
    }
}

/// Moves parameters between the columns and the basis.
pub struct Rotation {
    layout: Layout,
    /// The columns that are not void, largest first, which keeps the factorisation accurate in the small ones.
    columns: Vec<usize>,
    /// Multiplies a coefficient to give every column the same ridge.
    scales: Vec<f64>,
    basis: Mat<f64>,
}

impl Rotation {
    pub fn columns(&self) -> &[usize] {
        &self.columns
    }

    pub fn reduce(&self, params: &[f64]) -> Vec<f64> {
        let Self { layout, columns, scales, basis } = self;
        let scaled = |c: usize, k: usize| scales[c] * params[layout.parameters_of(columns[c]).start + k];
        let reduced = basis.transpose() * Mat::from_fn(columns.len(), layout.outputs, scaled);
        reduced.row_iter().flat_map(|row| row.iter()).chain(&params[layout.intercepts()]).copied().collect()
    }

    pub fn expand(&self, reduced: &[f64]) -> Vec<f64> {
        let Self { layout, columns, scales, basis } = self;
        let (coefficients, intercepts) = reduced.split_at(reduced.len() - layout.outputs);
        let scaled = basis * MatRef::from_row_major_slice(coefficients, basis.ncols(), layout.outputs);
        let mut params = vec![0.0; layout.size()];
        for (c, column) in columns.iter().enumerate() {
            layout.parameters_of(*column).enumerate().for_each(|(k, i)| params[i] = scaled[(c, k)] / scales[c]);
        }
        params[layout.intercepts()].copy_from_slice(intercepts);
        params
    }
}

/// The problem in the basis.
pub struct RowSpace<'a> {
    pub rotation: Rotation,
    source: Rotated<'a>,
    statistics: ColumnStatistics,
    penalty: Penalty,
}

impl<'a> RowSpace<'a> {
    /// The rows must be in memory, and the penalty a ridge on every coefficient or on none.
    pub fn new(objective: &Objective<'a>) -> Result<Self> {
        let Objective { statistics, layout, .. } = *objective;
        let source = objective.dataset.source().expect("the plan has checked it");
        let (rows, ridges) = (source.shape().rows, objective.penalty.ridge());
        let live: Vec<usize> = (0..layout.columns).filter(|j| !statistics.is_void[*j]).collect();
        let cost = rows * rows * live.len();
        objective.meter.charge(0.0, 4.0 * cost as f64 / MATRIX_SPEED)?;
        crate::afford(4 * rows * live.len())?;

        let scale =
            |j: usize| if ridges[0] > 0.0 { (ridges[layout.parameters_of(j).start] / ridges[0]).sqrt() } else { 1.0 };
        let size = |c: usize| statistics.square[live[c]].sqrt() / scale(live[c]);
        let mut order: Vec<usize> = (0..live.len()).collect();
        order.sort_by(|a, b| size(*b).total_cmp(&size(*a)));
        let is_graded = size(order[0]) > GRADED * size(order[order.len() - 1]);
        let stored = transposed_matrix(source, objective.shift(), &live, objective.watch)?;
        let transposed = Mat::from_fn(live.len(), rows, |c, i| stored[(order[c], i)] / scale(live[order[c]]));
        drop(stored);
        let (basis, rotated) = objective.watch.outlast(cost, move || {
            let basis =
                if is_graded { transposed.col_piv_qr().compute_thin_Q() } else { transposed.qr().compute_thin_Q() };
            let rotated = transposed.transpose() * &basis;
            (basis, rotated)
        })?;
        let columns: Vec<usize> = order.into_iter().map(|c| live[c]).collect();
        let rotation = Rotation { layout, scales: columns.iter().map(|j| scale(*j)).collect(), columns, basis };

        let squares = rotated.col_iter().map(|column| column.squared_norm_l2() / rows as f64).collect();
        let extents = rotated.col_iter().map(|column| column.norm_max()).collect();
        let noise_of = |direction: faer::ColRef<f64>| {
            let terms =
                direction.iter().zip(&rotation.columns).map(|(q, j)| (q * statistics.noise[*j] / scale(*j)).powi(2));
            2.0 * terms.sum::<f64>().sqrt()
        };
        let noises = rotation.basis.col_iter().map(noise_of).collect();
        let statistics = ColumnStatistics { is_exact: true, ..statistics.with_columns([squares, extents, noises]) };
        let mut ridge = vec![ridges[0]; rows * layout.outputs];
        ridge.extend(&ridges[layout.intercepts()]);
        let values = rotated.col_iter().flat_map(|column| column.iter().copied()).collect();
        let source = Rotated { source, columns: Array::from_columns(values, rows) };
        Ok(Self { rotation, source, statistics, penalty: Penalty::ridge_only(ridge) })
    }

    /// Lends the objective that stands for `objective` in the basis.
    pub fn with_objective<T>(&self, objective: &Objective, job: impl FnOnce(&Objective) -> T) -> T {
        let layout = Layout { columns: self.source.shape().columns, ..objective.layout };
        let Self { source, statistics, penalty, .. } = self;
        job(&Objective { dataset: &Local(source), layout, statistics, penalty, ..*objective })
    }
}
