//! What stands in for the column statistics under a model that is not linear, and where its fits begin.

use super::{ColumnStatistics, Meter, Needs};
use crate::loss::{Link, Loss};
use crate::model::{Nonlinear, Sizes};
use crate::query::{Dataset, Modelled, Query, Request};
use crate::random::Stream;
use crate::{Result, Watch};

/// No sample has so many columns, so a start is independent of a sample with the same seed.
const START_SLOT: u32 = u32::MAX - 7;
/// A derivative is seldom more than this many times its root mean square, unless its input is.
const EXTENT: f64 = 3.0;

/// Where given steps begin. It depends on the model's seed and on the replicate, and not on the data.
pub fn textbook_start(model: &dyn Nonlinear, replicate: u32) -> Vec<f64> {
    let (stream, mut drawn) = (Stream { seed: model.seed(), replicate }, 0);
    model.start(&mut || {
        let [u, v] = stream.uniforms(drawn, START_SLOT);
        drawn += 1;
        // Box and Muller's transform.
        (-2.0 * libm::log(u)).sqrt() * libm::cos(std::f64::consts::TAU * v)
    })
}

impl ColumnStatistics {
    /// Those of the inputs of a model, and those of its Jacobian with a start that suits them.
    pub fn under(
        modelled: &Modelled,
        loss: &dyn Loss,
        (intercept, exact): (bool, bool),
        meter: &Meter,
        watch: &Watch,
    ) -> Result<[Self; 2]> {
        let (model, layout, needs) = (modelled.model, modelled.input_layout(), Needs { exact, centred: true });
        let inputs = Self::measure((modelled.rows, loss, layout), intercept, needs, meter, watch)?;
        let (link, mut start) = (loss.traits().link, textbook_start(model, modelled.replicate));
        let (first_intercept, dense_columns) = (model.size() - model.outputs(), modelled.rows.shape().dense_columns);

        let of_column = |j: usize| if inputs.is_void[j] { 0.0 } else { inputs.square[j] };
        let squares: Vec<f64> = (0..layout.columns).map(of_column).collect();
        let unit = |j: usize| if j < dense_columns { squares[j].sqrt() } else { inputs.extent[j] };
        let units: Vec<f64> = (0..layout.columns).map(unit).collect();
        let spread = inputs.y.variance() + if intercept { 0.0 } else { inputs.y.mean().powi(2) };
        let score = if link == Link::Identity && spread > 0.0 { spread.sqrt() } else { 1.0 };
        let mut square = match model.adapt(&mut start, &Sizes { squares: &squares, units: &units, score }) {
            Some(typical) => typical,
            None => measured_squares(modelled, loss, &start, meter, watch)?,
        };
        square[first_intercept..].fill(1.0);
        start[first_intercept..].fill(inputs.first_intercept(link));

        let mut extent: Vec<f64> = square.iter().map(|square| EXTENT * square.sqrt()).collect();
        if let Some(layer) = model.first_layer() {
            for i in layer.coefficients().filter(|i| square[*i] > 0.0) {
                let j = layer.column_of(i);
                extent[i] = inputs.extent[j] * (square[i] / squares[j]).sqrt();
            }
        }
        let is_void =
            (0..square.len()).map(|i| if i < first_intercept { square[i] == 0.0 } else { !intercept }).collect();
        let noise = square.iter().map(|square| inputs.precision * square.sqrt()).collect();
        let (shift, shifted_mean, variance) = (inputs.shift.clone(), Vec::new(), square.clone());
        let own = Self { shift, shifted_mean, variance, square, extent, noise, is_void, start, ..inputs };
        Ok([inputs, own])
    }
}

/// The mean square of each column of the Jacobian at the start. One that is zero there need not stay so, and gets 1.
fn measured_squares(
    modelled: &Modelled,
    loss: &dyn Loss,
    start: &[f64],
    meter: &Meter,
    watch: &Watch,
) -> Result<Vec<f64>> {
    meter.charge(1.0, 0.0)?;
    let moments = modelled.answer(loss, &Query::new(Request::Moments, start, 1), watch)?.moments;
    let squares = moments[..start.len()].iter().map(|column| column.variance() + column.mean().powi(2));
    Ok(squares.map(|square| if square.is_normal() { square } else { 1.0 }).collect())
}
