//! A working set's sparse columns, stored again by rows. A product with their Hessian then reads each entry once, and
//! its scattered reads and writes go to vectors over the working set, which stay in the first cache.

use std::sync::Mutex;

use super::Column;
use super::column::pieces;
use crate::simd::axpy;
use crate::{Result, Watch, parallel};

/// More runs of rows would each have to search every column, and to clear a sum of their own.
const MOST_RUNS: usize = 8;

/// Some neighbouring rows.
struct Run {
    /// Where each row's entries end.
    ends: Vec<usize>,
    places: Vec<u32>,
    values: Vec<f64>,
}

pub struct ByRows {
    run_rows: usize,
    runs: Vec<Run>,
}

impl ByRows {
    /// `None` unless every column is sparse and has its rows in order, or if there is no room.
    pub fn new(columns: &[&Column], rows: usize, watch: &Watch) -> Result<Option<Self>> {
        let is_ordered = |column: &&Column| column.as_dense().is_none() && column.entries().0.is_sorted();
        let entries: usize = columns.iter().map(|column| column.entries().0.len()).sum();
        if !columns.iter().all(is_ordered) || crate::afford(2 * entries + rows).is_err() {
            return Ok(None);
        }
        let work = columns.iter().map(|column| column.work()).sum::<usize>();
        let (run_rows, mut runs) = (rows.div_ceil(pieces(work).min(MOST_RUNS)), Vec::new());
        let transpose = |at: usize| {
            watch.check()?;
            Ok(Run::new(columns, at * run_rows, rows.min((at + 1) * run_rows)))
        };
        parallel::ordered(rows.div_ceil(run_rows), watch, transpose, |run| runs.push(run))?;
        Ok(Some(Self { run_rows, runs }))
    }

    /// The moves X·step + intercept, and Xᵀ·(weight × move). Both vectors over the columns end with the intercept.
    pub fn product(&self, step: &[f64], weights: &[f64], watch: &Watch) -> Result<(Vec<f64>, Vec<f64>)> {
        let (mut moves, mut total) = (vec![0.0; weights.len()], vec![0.0; step.len()]);
        let parts: Vec<_> = moves.chunks_mut(self.run_rows).map(Mutex::new).collect();
        let of_run = |at: usize| {
            let mut moves = parts[at].lock().unwrap_or_else(std::sync::PoisonError::into_inner);
            Ok(self.runs[at].product(step, &weights[at * self.run_rows..], &mut moves))
        };
        parallel::ordered(parts.len(), watch, of_run, |sum| axpy(1.0, &sum, &mut total))?;
        drop(parts);
        Ok((moves, total))
    }
}

impl Run {
    /// A counting sort of the entries in the rows from `first` to `end`.
    fn new(columns: &[&Column], first: usize, end: usize) -> Self {
        let within = |column: &'_ Column| {
            let rows = column.entries().0;
            rows.partition_point(|i| (*i as usize) < first)..rows.partition_point(|i| (*i as usize) < end)
        };
        let (spans, mut ends): (Vec<_>, _) =
            (columns.iter().map(|column| within(column)).collect(), vec![0; end - first]);
        for (column, span) in columns.iter().zip(&spans) {
            column.entries().0[span.clone()].iter().for_each(|i| ends[*i as usize - first] += 1);
        }
        let mut total = 0;
        ends.iter_mut().for_each(|count| total += std::mem::replace(count, total));
        let (mut places, mut values) = (vec![0; total], vec![0.0; total]);
        for ((column, span), place) in columns.iter().zip(spans).zip(0..) {
            let (rows, own) = column.entries();
            for (i, x) in rows[span.clone()].iter().zip(&own[span]) {
                let end = &mut ends[*i as usize - first];
                (places[*end], values[*end]) = (place, *x);
                *end += 1;
            }
        }
        Self { ends, places, values }
    }

    fn product(&self, step: &[f64], weights: &[f64], moves: &mut [f64]) -> Vec<f64> {
        let (mut sum, mut start, intercept) = (vec![0.0; step.len()], 0, step.len() - 1);
        for ((end, weight), own) in self.ends.iter().zip(weights).zip(moves) {
            let (places, values) = (&self.places[start..*end], &self.values[start..*end]);
            let (pairs, mut halves) = ((places.as_chunks::<2>(), values.as_chunks::<2>()), [step[intercept], 0.0]);
            for (places, values) in pairs.0.0.iter().zip(pairs.1.0) {
                (0..2).for_each(|k| halves[k] += values[k] * step[places[k] as usize]);
            }
            pairs.0.1.iter().zip(pairs.1.1).for_each(|(place, x)| halves[0] += x * step[*place as usize]);
            *own = halves[0] + halves[1];
            let change = weight * *own;
            places.iter().zip(values).for_each(|(place, x)| sum[*place as usize] += change * x);
            sum[intercept] += change;
            start = *end;
        }
        sum
    }
}
