//! Samples that are generated block by block. Row i depends only on the stream and on i.

mod drawn;
mod family;
mod inputs;
mod philox;
mod sources;
mod wishart;

use std::sync::Arc;

pub use drawn::{Draw, Drawn};
pub use family::{Family, chi_squared};
pub use inputs::{Inputs, Law};
pub use philox::{Stream, padded};
pub use sources::{Function, Labelled, Picks, Scored, Scorer};
pub use wishart::Wishart;

use crate::data::{Array, Design, Rows, Scratch, Source, Table};
use crate::kernel::{Dense, Floats};
use crate::{Result, Watch, zeros};

/// Gives the sample that has this stream and this many rows.
pub type Population = Arc<dyn Fn(Stream, usize) -> Arc<dyn Source> + Send + Sync>;

/// Writes as many rows of a dense source as `y` holds, with `x` column after column.
pub fn write(source: &dyn Source, first: usize, x: &mut [f64], y: &mut [f64], watch: &Watch) -> Result<()> {
    let (mut scratch, rows, block_rows) = (Scratch::default(), y.len(), source.shape().block_rows);
    for start in (0..rows).step_by(block_rows) {
        watch.check()?;
        let count = block_rows.min(rows - start);
        let batch = source.batch(&Rows::Range(first + start..first + start + count), &mut scratch)?;
        for (j, column) in x.chunks_exact_mut(rows).enumerate() {
            let column = &mut column[start..start + count];
            match batch.x.dense {
                Dense { values: Floats::F64(values), by_rows: false, stride, .. } => {
                    column.copy_from_slice(&values[j * stride..][..count]);
                }
                dense => column.iter_mut().enumerate().for_each(|(i, x)| *x = dense.get(i, j)),
            }
        }
        y[start..start + batch.y.len()].copy_from_slice(batch.y);
    }
    Ok(())
}

/// Some rows of a dense source that has no offsets, in memory, for work that reads them many times.
pub fn hold(source: &dyn Source, first: usize, rows: usize, watch: &Watch) -> Result<Table> {
    let (mut x, mut y) = (zeros(rows * source.shape().columns)?, zeros(rows)?);
    write(source, first, &mut x, &mut y, watch)?;
    let x = (!x.is_empty()).then(|| Arc::new(Array::from_columns(x, rows)) as Arc<dyn Design>);
    Ok(Table::new(rows, x, Some(Array::from_columns(y, rows)), None))
}
