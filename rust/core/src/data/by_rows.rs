//! A copy of dense columns that is stored by rows, for a solver that visits one row at a time.

use std::sync::Arc;

use super::{Array, Rows, Scratch, Source, Table};
use crate::{Result, Watch};

/// The source's rows, or `None` if they lie side by side already, are partly sparse, or would not fit in memory.
pub fn copy_by_rows(source: &dyn Source, watch: &Watch) -> Result<Option<Table>> {
    let (shape, scratch) = (source.shape(), &mut Scratch::default());
    let is_scattered =
        shape.dense_columns == shape.columns && !source.batch(&Rows::Range(0..1), scratch)?.x.dense.by_rows;
    if !is_scattered || shape.columns == 0 || crate::afford(shape.rows.saturating_mul(shape.columns + 3)).is_err() {
        return Ok(None);
    }
    let (mut x, all) = (vec![0.0; shape.rows * shape.columns], Vec::from_iter(0..shape.columns));
    let mut vectors: [Vec<f64>; 3] = Default::default();
    for (index, part) in x.chunks_mut(shape.block_rows * shape.columns).enumerate() {
        watch.check()?;
        let first = index * shape.block_rows;
        let batch = source.batch(&Rows::Range(first..first + part.len() / shape.columns), scratch)?;
        part.chunks_mut(shape.columns).enumerate().for_each(|(i, row)| batch.x.dense.read_row(i, &[], &all, row));
        vectors.iter_mut().zip([batch.y, batch.offset, batch.weight]).for_each(|(all, own)| all.extend(own));
    }
    let [y, offset, weight] = vectors.map(|all| (!all.is_empty()).then(|| Array::from_columns(all, shape.rows)));
    let table = Table::new(shape.rows, Some(Arc::new(Array::from_rows(x, shape.rows))), y, offset);
    match weight {
        Some(weight) => table.weighted(weight, false, watch).map(Some),
        None => Ok(Some(table)),
    }
}
