//! The features of one input: itself, the indicators of its levels, or its B-splines.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Inputs;
use crate::kernel::SparseScratch;
use crate::simd::{dispatch, inlined};

/// The order of a spline is its degree plus one, and the number of its B-splines that are not zero at a point.
const CUBIC: usize = 4;
const HIGHEST_ORDER: usize = 6;

#[derive(Clone, Serialize, Deserialize)]
pub enum Margin {
    /// These inputs as they are.
    Numbers(Range<usize>),
    Levels(Levels),
    Spline(Spline),
}

impl Margin {
    pub(super) fn width(&self) -> usize {
        match self {
            Self::Numbers(inputs) => inputs.len(),
            Self::Levels(levels) => levels.count().saturating_sub(levels.baseline.into()),
            Self::Spline(spline) if spline.is_mixed() => spline.mixing.len() / spline.count(),
            Self::Spline(spline) => spline.count() - usize::from(spline.baseline),
        }
    }

    /// Whether every row stores every feature.
    pub(super) fn is_dense(&self) -> bool {
        match self {
            Self::Numbers(_) => true,
            Self::Levels(_) => false,
            Self::Spline(spline) => spline.is_mixed(),
        }
    }

    /// The room that a row needs, unless it takes an average.
    pub(super) fn entries(&self) -> usize {
        match self {
            Self::Levels(_) => 1,
            Self::Spline(spline) if !spline.is_mixed() => spline.order,
            _ => self.width(),
        }
    }

    /// The room that any row may need.
    pub(super) fn most_entries(&self) -> usize {
        match self {
            Self::Levels(levels) => levels.shares.len().max(1),
            _ => self.entries(),
        }
    }

    /// The room that each of these rows needs.
    pub(super) fn entries_for(&self, inputs: &Inputs) -> usize {
        match self {
            Self::Levels(levels) if levels.averages_any(inputs.of(levels.input)) => self.most_entries(),
            _ => self.entries(),
        }
    }

    /// Appends its entries to each line, with indices from `first`.
    pub(super) fn write(&self, inputs: &Inputs, first: u32, out: &mut SparseScratch) {
        match self {
            Self::Numbers(places) => {
                for (index, input) in (first..).zip(places.clone()) {
                    for (line, value) in out.lines.iter_mut().zip(inputs.of(input)) {
                        (out.indices[line.end], out.values[line.end]) = (index, *value);
                        line.end += 1;
                    }
                }
            }
            Self::Levels(levels) => levels.write(inputs.of(levels.input), first, out),
            Self::Spline(spline) => dispatch!(|_| match spline.order {
                // A constant order unrolls the loops.
                CUBIC => spline.write(CUBIC, inputs.of(spline.input), first, out),
                order => spline.write(order, inputs.of(spline.input), first, out),
            }),
        }
    }
}

/// How a value gives its level.
#[derive(Clone, Serialize, Deserialize)]
pub enum Coding {
    /// It is the position of one of so many levels.
    Positions(usize),
    /// It is one of these ascending values. Any other is refused, unless the factor `is_open`.
    Values { values: Vec<f64>, is_open: bool },
    /// It lies in an interval (a, b] between these ascending edges.
    Intervals(Vec<f64>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Levels {
    pub input: usize,
    pub coding: Coding,
    /// Whether the first level has no indicator.
    pub baseline: bool,
    /// Each level's share of the training rows. A level that had none gets these in place of its indicator.
    /// If they are empty, a value that is no level sets no indicator.
    pub shares: Vec<f64>,
}

impl Levels {
    fn count(&self) -> usize {
        match &self.coding {
            Coding::Positions(count) => *count,
            Coding::Values { values, .. } => values.len(),
            Coding::Intervals(edges) => edges.len() + 1,
        }
    }

    #[inline(always)]
    fn level(&self, value: f64) -> Option<usize> {
        match &self.coding {
            Coding::Positions(_) => (value >= 0.0).then_some(value as u32 as usize),
            Coding::Values { values, .. } => {
                Some(values.partition_point(|own| *own < value)).filter(|at| values.get(*at) == Some(&value))
            }
            Coding::Intervals(edges) => Some(edges.partition_point(|edge| *edge < value)),
        }
    }

    #[inline(always)]
    fn trained_level(&self, value: f64) -> Option<usize> {
        self.level(value).filter(|level| self.shares.get(*level) != Some(&0.0))
    }

    fn averages_any(&self, values: &[f64]) -> bool {
        !self.shares.is_empty() && values.iter().any(|value| self.trained_level(*value).is_none())
    }

    /// The first row of positive weight whose value is not allowed.
    pub(super) fn first_refused(&self, values: &[f64], weight: &[f64]) -> Option<usize> {
        let Coding::Values { is_open: false, .. } = self.coding else { return None };
        (0..values.len()).find(|i| self.level(values[*i]).is_none() && weight.get(*i) != Some(&0.0))
    }

    fn write(&self, inputs: &[f64], first: u32, out: &mut SparseScratch) {
        let (indices, values, skipped) = (&mut out.indices[..], &mut out.values[..], usize::from(self.baseline));
        for (line, input) in out.lines.iter_mut().zip(inputs) {
            if let Some(level) = self.trained_level(*input) {
                // Writing always, and keeping it or not, spares a branch that no processor could predict.
                (indices[line.end], values[line.end]) = (first + level.saturating_sub(skipped) as u32, 1.0);
                line.end += usize::from(level >= skipped);
                continue;
            }
            for (index, share) in (first..).zip(self.shares.iter().skip(skipped)) {
                (indices[line.end], values[line.end]) = (index, *share);
                line.end += 1;
            }
        }
    }
}

/// B-splines in piecewise polynomial form. There is a piece between each two breaks, and one beyond each end.
#[derive(Clone, Serialize, Deserialize)]
pub struct Spline {
    pub input: usize,
    pub order: usize,
    pub breaks: Vec<f64>,
    /// For each piece: an origin, a scale, and then for each power of t = (x − origin)·scale its coefficients in the
    /// `order` B-splines that are not zero there.
    pub pieces: Vec<f64>,
    /// Whether the first B-spline is left out. It must be false if they are mixed.
    pub baseline: bool,
    /// If not empty, the features are combinations of the B-splines. This holds each B-spline's weight in them all.
    pub mixing: Vec<f64>,
}

impl Spline {
    /// The number of B-splines.
    pub(super) fn count(&self) -> usize {
        self.breaks.len() + self.order - 2
    }

    pub(super) fn is_mixed(&self) -> bool {
        !self.mixing.is_empty()
    }

    #[inline(always)]
    fn write(&self, order: usize, inputs: &[f64], first: u32, out: &mut SparseScratch) {
        let (stride, last_span) = (2 + order * order, self.breaks.len() - 2);
        // The first B-spline that is not zero, and the values from it on, by Horner's rule.
        let evaluate = inlined!(|x: f64| {
            let piece = self.breaks.partition_point(|at| *at <= x);
            let table = &self.pieces[piece * stride..][..stride];
            let (t, mut values) = ((x - table[0]) * table[1], [0.0; HIGHEST_ORDER]);
            for power in (0..order).rev() {
                (0..order).for_each(|k| values[k] = values[k] * t + table[2 + power * order + k]);
            }
            (piece.saturating_sub(1).min(last_span), values)
        });
        let (indices, values, width) = (&mut out.indices[..], &mut out.values[..], self.mixing.len() / self.count());
        for (line, x) in out.lines.iter_mut().zip(inputs) {
            let (start, found) = evaluate(*x);
            if width > 0 {
                let (weights, sums) =
                    (&self.mixing[start * width..][..order * width], &mut values[line.end..][..width]);
                for (j, sum) in sums.iter_mut().enumerate() {
                    *sum = (0..order).fold(0.0, |sum, k| sum + found[k] * weights[k * width + j]);
                }
                indices[line.end..][..width].iter_mut().zip(first..).for_each(|(index, own)| *index = own);
                line.end += width;
            } else if self.baseline && start == 0 {
                values[line.end..][..order - 1].copy_from_slice(&found[1..order]);
                indices[line.end..][..order - 1].iter_mut().zip(first..).for_each(|(index, own)| *index = own);
                line.end += order - 1;
            } else {
                let first = first + start as u32 - u32::from(self.baseline);
                values[line.end..][..order].copy_from_slice(&found[..order]);
                indices[line.end..][..order].iter_mut().zip(first..).for_each(|(index, own)| *index = own);
                line.end += order;
            }
        }
    }
}
