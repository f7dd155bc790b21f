//! The products of a dense matrix with several vectors, for one read of it from memory.

use crate::kernel::{Block, Dense, Floats, NARROW, Stream, Tile, add_dots};
use crate::{Result, Watch, parallel};

/// The values that one thread takes at a time.
const PIECE: usize = 1 << 18;
/// A matrix stored by rows is read in tiles of this many rows and columns, which stay in cache for all the vectors.
const TILE: (usize, usize) = (32, 1024);
/// Columns that must be shifted are copied this many values at a time.
const COPIED: usize = 1 << 14;

/// Adds each column's product with each vector to `out`, which has one run of products a column.
pub fn add_products(matrix: &Dense, shift: &[f64], vectors: &[&[f64]], out: &mut [f64], watch: &Watch) -> Result<()> {
    let width = if matrix.by_rows { TILE.1 } else { (PIECE / matrix.rows).max(1).next_multiple_of(8) };
    let parts = out.chunks_mut(width * vectors.len()).enumerate().collect();
    parallel::each(parts, watch, |(part, out): (usize, &mut [f64])| {
        let columns = part * width..part * width + out.len() / vectors.len();
        if matrix.by_rows && columns.len() >= NARROW {
            let shift = shift.get(columns.clone()).unwrap_or_default();
            return add_by_rows(&matrix.panel(columns), shift, vectors, out, watch);
        }
        if !matrix.by_rows && shift.is_empty() {
            let spans = columns.map(|j| j * matrix.stride..j * matrix.stride + matrix.rows);
            match matrix.values {
                Floats::F32(values) => add_dots(&spans.map(|span| &values[span]).collect::<Vec<_>>(), vectors, out),
                Floats::F64(values) => add_dots(&spans.map(|span| &values[span]).collect::<Vec<_>>(), vectors, out),
            }
            return watch.check();
        }
        let (together, mut copy) = ((COPIED / matrix.rows).max(1).next_multiple_of(4), Vec::new());
        for (first, out) in columns.clone().step_by(together).zip(out.chunks_mut(together * vectors.len())) {
            copy.clear();
            for j in first..columns.end.min(first + together) {
                matrix.extend_with_column(j, 0..matrix.rows, *shift.get(j).unwrap_or(&0.0), &mut copy);
            }
            add_dots(&copy.chunks(matrix.rows).collect::<Vec<_>>(), vectors, out);
        }
        watch.check()
    })
}

fn add_by_rows(panel: &Dense, shift: &[f64], vectors: &[&[f64]], out: &mut [f64], watch: &Watch) -> Result<()> {
    let (mut sums, unused) = (vec![0.0; out.len()], Tile::default());
    for first in (0..panel.rows).step_by(TILE.0) {
        watch.check()?;
        let tile = Block::from(*panel).part(first, TILE.0.min(panel.rows - first));
        for (vector, sums) in vectors.iter().zip(sums.chunks_mut(panel.columns)) {
            tile.add_transposed(shift, &vector[first..first + tile.rows()], sums, Stream::Before(&[]), &unused);
        }
    }
    for (k, sums) in sums.chunks(panel.columns).enumerate() {
        out[k..].iter_mut().step_by(vectors.len()).zip(sums).for_each(|(out, sum)| *out += sum);
    }
    Ok(())
}
