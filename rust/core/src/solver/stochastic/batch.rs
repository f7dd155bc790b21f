//! The gradient of one mini-batch.

use crate::Result;
use crate::data::{Batch, Rows, Source, Subset, room};
use crate::kernel::Stream;
use crate::loss::Loss;
use crate::model::{At, Linear, Model, Tape};
use crate::objective::Objective;
use crate::query::{Dataset, Local, Masked, Query, Request};
use crate::simd::{axpy, sum};

/// Batches with more products than this are worth a pass of their own, on all threads.
pub const LARGE: usize = 1 << 18;

/// Writes `scale` × each row's weight × the slopes of its loss at the scores `z`.
pub fn weighted_slopes(loss: &dyn Loss, batch: &Batch, z: &mut [f64], scale: f64, slopes: &mut [f64]) -> Result<()> {
    let rows = batch.y.len();
    if loss.is_foreign() && !(batch.weight.is_empty() && batch.offset.is_empty()) {
        // A user's loss must not see the values that cannot matter.
        let masked = Masked::of(loss, batch, z.len() / rows)?;
        let masked = masked.batch(batch);
        z.iter_mut().zip(masked.offset).filter(|(z, _)| !z.is_finite()).for_each(|(z, offset)| *z = *offset);
        loss.slopes(masked.y, z, slopes)?;
    } else if let ([y], [z]) = (batch.y, &*z) {
        slopes[0] = loss.slope(*y, *z)?;
    } else {
        loss.slopes(batch.y, z, slopes)?;
    }
    if batch.weight.is_empty() {
        slopes.iter_mut().for_each(|slope| *slope *= scale);
    }
    for (slope, weight) in slopes.iter_mut().zip(batch.weight.iter().cycle()) {
        *slope = if *weight > 0.0 { *slope * weight * scale } else { 0.0 };
    }
    Ok(())
}

#[derive(Default)]
pub struct Workspace {
    z: Vec<f64>,
    slope: Vec<f64>,
    tape: Tape,
}

impl Workspace {
    /// Adds `scale` × the batch's summed gradient. The passes of the history check the values.
    pub fn add(
        &mut self,
        objective: &Objective,
        (batch, stream): (&Batch, Stream),
        params: &[f64],
        scale: f64,
        out: &mut [f64],
    ) -> Result<()> {
        let (rows, outputs) = (batch.y.len(), objective.outputs());
        let (model, at): (&dyn Model, _) =
            (objective.model().map_or(&Linear, |model| model), At { params, shift: objective.shift() });
        let (z, slope) = (room(&mut self.z, rows * outputs), room(&mut self.slope, rows * outputs));
        model.scores(batch, at, stream, &mut self.tape, z)?;
        weighted_slopes(objective.loss, batch, z, scale, slope)?;
        let (coef, intercepts) = out.split_at_mut(params.len() - outputs);
        if objective.statistics.intercept {
            intercepts.iter_mut().zip(slope.chunks_exact(rows)).for_each(|(intercept, slope)| *intercept += sum(slope));
        }
        model.pullback(batch, at, slope, coef, stream, &mut self.tape)
    }
}

/// As `Workspace::add`, through a full pass over the rows.
pub fn add_large(
    objective: &Objective,
    source: &dyn Source,
    rows: &Rows,
    params: &[f64],
    scale: f64,
    out: &mut [f64],
) -> Result<()> {
    let (model, shift) = (objective.model(), objective.shift());
    let query = Query { model, shift, ..Query::new(Request::Gradient, params, objective.outputs()) };
    let gradient =
        Local(&Subset { source, rows: rows.clone() }).answer(objective.loss, &query, objective.watch)?.vector;
    axpy(scale, &gradient[..objective.fitted_parameters()], out);
    Ok(())
}
