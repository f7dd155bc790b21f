use std::sync::Arc;

use super::{Array, Batch, Design, Rows, Scratch, Shape, Source, room};
use crate::kernel::Block;
use crate::simd::{dispatch, fold, inlined};
use crate::{BadValue, Error, Result, Watch, parallel};

/// Inputs, targets, weights and offsets that are held in memory.
#[derive(Clone)]
pub struct Table {
    rows: usize,
    x: Option<Arc<dyn Design>>,
    y: Option<Array>,
    weight: Option<Array>,
    offset: Option<Array>,
    /// A power of two that keeps the squares of very large or very small weights in range.
    weight_scale: f64,
    /// Of `x`. It is asked for once for each column.
    epsilon: f64,
    /// The sum of the weights, and how many are positive.
    pub weight_totals: (f64, usize),
}

impl Table {
    pub fn new(rows: usize, x: Option<Arc<dyn Design>>, y: Option<Array>, offset: Option<Array>) -> Self {
        let epsilon = x.as_ref().map_or(f64::EPSILON, |x| x.shape().epsilon);
        Self { rows, x, y, weight: None, offset, weight_scale: 1.0, epsilon, weight_totals: (rows as f64, rows) }
    }

    /// Adds weights, after checking each. `whole` asks for whole numbers. They may all be zero.
    pub fn weighted(self, weight: Array, whole: bool, watch: &Watch) -> Result<Self> {
        const PIECE: usize = 1 << 15;
        let check = |piece: usize| {
            watch.check()?;
            let (first, scratch) = (piece * PIECE, &mut Vec::new());
            let values = weight.by_columns(&Rows::Range(first..self.rows.min(first + PIECE)), scratch);
            let [sum, positive, valid] = dispatch!(|simd| fold(
                simd,
                [values],
                inlined!(|[w]| {
                    [w, w.gt(0.0).select(1.0, 0.0), w.ge(0.0).and(w.lt(f64::INFINITY)).select(1.0, 0.0)]
                })
            ));
            let is_bad = |w: &f64| !(w.is_finite() && *w >= 0.0) || whole && (*w as u64) as f64 != *w;
            if (whole || valid < values.len() as f64)
                && let Some(at) = values.iter().position(is_bad)
            {
                let rule = if whole {
                    "counts must be whole and not negative"
                } else {
                    "weights must be finite and not negative"
                };
                let (row, value) = (first + at, values[at]);
                return Err(Error::Value(BadValue {
                    argument: "sample_weight",
                    row,
                    column: None,
                    value,
                    rule: rule.into(),
                }));
            }
            Ok((sum, positive as usize))
        };
        let mut totals = (0.0, 0);
        parallel::ordered(self.rows.div_ceil(PIECE), watch, check, |(sum, positive)| {
            totals = (totals.0 + sum, totals.1 + positive);
        })?;
        Ok(Self { weight: Some(weight), weight_totals: totals, ..self }.scaled_for(totals.0))
    }

    /// Scales the weights as suits this total. The partitions of one data set must share it.
    pub fn scaled_for(self, total: f64) -> Self {
        let extreme = total > 0.0 && !(1e-30..1e30).contains(&total);
        let weight_scale = if extreme { (-total.log2().round().clamp(-1000.0, 1000.0)).exp2() } else { 1.0 };
        Self { weight_scale, ..self }
    }
}

impl Source for Table {
    fn shape(&self) -> Shape {
        self.x.as_ref().map_or(Shape::dense(self.rows, 0, false), |x| x.shape())
    }

    fn batch<'s>(&'s self, rows: &Rows, scratch: &'s mut Scratch) -> Result<Batch<'s>> {
        let read = |array: &'s Option<Array>, scratch| array.as_ref().map_or(&[][..], |a| a.by_columns(rows, scratch));
        let weight = match &self.weight {
            Some(weight) if self.weight_scale != 1.0 => {
                let scaled = room(&mut scratch.weight, rows.count());
                weight.copy(rows, false, scaled);
                scaled.iter_mut().for_each(|w| *w *= self.weight_scale);
                scaled
            }
            weight => read(weight, &mut scratch.weight),
        };
        let x = self.x.as_ref().map_or(Block::empty(rows.count()), |x| x.block(rows, &mut scratch.x));
        Ok(Batch { x, y: read(&self.y, &mut scratch.y), weight, offset: read(&self.offset, &mut scratch.offset) })
    }

    fn epsilon(&self, _column: usize) -> f64 {
        self.epsilon
    }

    fn prefetch(&self, rows: &[usize]) {
        self.x.iter().for_each(|x| x.prefetch(rows));
        [&self.y, &self.weight, &self.offset].into_iter().flatten().for_each(|array| array.prefetch(rows));
    }
}
