//! Rows of positive weight, copied out of their source a block at a time.

use std::ops::Range;

use faer::MatRef;

use crate::data::{Rows, Scratch, Source};
use crate::kernel::Tile;
use crate::{Result, Watch, parallel};

#[derive(Default)]
pub struct Targets {
    /// Each row's place in the source.
    pub places: Vec<usize>,
    pub y: Vec<f64>,
    /// y less the offset.
    pub responses: Vec<f64>,
    pub weights: Vec<f64>,
}

impl Targets {
    pub fn append(&mut self, mut later: Self) {
        self.places.append(&mut later.places);
        self.y.append(&mut later.y);
        self.responses.append(&mut later.responses);
        self.weights.append(&mut later.weights);
    }

    pub fn part(&self, rows: Range<usize>) -> Self {
        let of = |values: &[f64]| values[rows.clone()].to_vec();
        Self {
            places: self.places[rows.clone()].to_vec(),
            y: of(&self.y),
            responses: of(&self.responses),
            weights: of(&self.weights),
        }
    }
}

/// As `parallel::ordered`, or on this thread alone if the work calls the user's code.
pub fn in_order<T: Send>(
    count: usize,
    is_foreign: bool,
    watch: &Watch,
    item: impl Fn(usize) -> Result<T> + Sync,
    mut collect: impl FnMut(T) + Send,
) -> Result<()> {
    let checked = |index: usize| watch.check().and_then(|()| item(index));
    if is_foreign {
        (0..count).try_for_each(|index| checked(index).map(&mut collect))
    } else {
        parallel::ordered(count, watch, checked, collect)
    }
}

/// Lends these rows, with all their shifted columns and a column of ones. Passes have checked their values.
pub fn with_block<T>(
    source: &dyn Source,
    rows: Range<usize>,
    shift: &[f64],
    job: impl FnOnce(MatRef<f64>, Targets) -> Result<T>,
) -> Result<T> {
    let (scratch, mut tile, mut targets) = (&mut Scratch::default(), Tile::default(), Targets::default());
    let batch = source.batch(&Rows::Range(rows.clone()), scratch)?;
    let weight = |i: usize| batch.weight.get(i).copied().unwrap_or(1.0);
    for i in (0..rows.len()).filter(|i| weight(*i) > 0.0) {
        targets.places.push(rows.start + i);
        targets.y.push(batch.y[i]);
        targets.responses.push(batch.y[i] - batch.offset.get(i).unwrap_or(&0.0));
        targets.weights.push(weight(i));
    }
    let columns: Vec<usize> = (0..=batch.x.columns()).collect();
    let is_kept: Vec<f64> = (0..rows.len()).map(|i| f64::from(weight(i) > 0.0)).collect();
    tile.reset(&batch.x, rows.len(), columns.len());
    tile.push(&batch.x, shift, &is_kept, &columns);
    job(tile.view(), targets)
}
