//! Whether columns are dependent, for a model whose basis must be chosen before it is fitted.

use crate::certify::{Rank, is_well_conditioned};
use crate::loss::{Form, by_name};
use crate::model::Layout;
use crate::objective::{ColumnStatistics, Meter, Needs, Objective, Origin};
use crate::penalty::Penalty;
use crate::query::{Dataset, Query, Request};
use crate::{Result, Watch};

/// A sample with this many rows for each column most often shows that they are independent, for a small share of a fit.
const ROWS_A_COLUMN: usize = 8;

/// Whether a fit with an intercept and no penalty would find a rank below the number of columns.
/// It is quickest on columns that are about centred.
pub fn has_dependent_columns(dataset: &dyn Dataset, watch: &Watch) -> Result<bool> {
    let (shape, loss) = (dataset.shape(), &*by_name("gram", &[])?);
    if shape.rows <= shape.columns {
        return Ok(true);
    }
    let layout = Layout { columns: shape.columns, outputs: 1 };
    let (zeros, columns): (_, Vec<usize>) = (vec![0.0; layout.size()], (0..=layout.columns).collect());
    let stride = if dataset.can_sample() { (shape.rows / (ROWS_A_COLUMN * layout.size())).max(1) } else { 1 };
    let sums = dataset.answer(loss, &Query { stride, ..Query::new(Request::Gram(&columns), &zeros, 1) }, watch)?;
    let gram = sums.matrix.expect("asked for");
    let noise = |j: usize| if j < layout.columns { (2.0 * dataset.epsilon(j)).powi(2) * gram[(j, j)] } else { 0.0 };
    if is_well_conditioned(gram.clone(), noise, watch)? {
        return Ok(false);
    }

    let (meter, penalty) = (&Meter::default(), &Penalty::none(layout.size()));
    let statistics = &ColumnStatistics::measure((dataset, loss, layout), true, Needs::default(), meter, watch)?;
    let (origin, form) = (Origin::Shift, Form::default());
    let objective = Objective { dataset, loss, layout, statistics, penalty, meter, watch, origin, stride: 1, form };
    Ok(statistics.is_void.contains(&true) || Rank::new(&objective, &columns, 1.0)?.rank < layout.columns)
}
