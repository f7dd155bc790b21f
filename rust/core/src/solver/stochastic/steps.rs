//! The steps of the coming updates. They are found ahead of the rows, since a schedule may be the user's code.

use std::ops::Range;

use crate::Result;
use crate::solver::Step;

pub struct Steps<'a> {
    /// One for each run.
    given: Vec<Step<'a>>,
    lanes: usize,
    /// The number of updates over which an own step falls to zero.
    pub horizon: f64,
    /// Multiplies an own step. It is cut when that proves too long.
    pub caution: f64,
    /// A step for each lane, for each update from `first` on. Fixed steps are stored once, with a `stride` of zero.
    values: Vec<f64>,
    first: usize,
    stride: usize,
}

impl<'a> Steps<'a> {
    pub fn new(given: Vec<Step<'a>>, lanes: usize) -> Self {
        let stride = if given.iter().all(|step| matches!(step, Step::Fixed(_))) { 0 } else { lanes };
        Self { given, lanes, horizon: f64::INFINITY, caution: 1.0, values: Vec::new(), first: 0, stride }
    }

    pub fn plan(&mut self, updates: Range<usize>) -> Result<()> {
        if updates.is_empty() {
            return Ok(());
        }
        let mut own = vec![0.0; if self.stride == 0 { 1 } else { updates.len() }];
        self.first = updates.start;
        self.values.resize(own.len() * self.lanes, 0.0);
        for (run, step) in self.given.iter().enumerate() {
            step.fill(updates.start, &mut own)?;
            for ((update, step), values) in updates.clone().zip(&own).zip(self.values.chunks_exact_mut(self.lanes)) {
                values[run] = step * self.caution * (1.0 - update as f64 / self.horizon);
            }
        }
        Ok(())
    }

    /// The steps of all lanes at a planned update.
    #[inline(always)]
    pub fn at(&self, update: usize) -> &[f64] {
        &self.values[(update - self.first) * self.stride..][..self.lanes]
    }
}
