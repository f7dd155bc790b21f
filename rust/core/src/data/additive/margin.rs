//! The features of one input: itself, the indicators of its levels, or its B-splines.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Inputs;
use crate::kernel::SparseScratch;
use crate::simd::{Simd, V, dispatch, inlined, map};

/// So many rows look for their pieces together.
const RUN: usize = 32;
/// Up to so many breaks, comparing a vector of values with all of them is faster than a binary search for each.
const FEW_BREAKS: u8 = 48;
/// Mixed features are summed in runs of this many, which fill a vector register.
const LANES: usize = 4;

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
            Self::Spline(spline) => dispatch!(|simd| match spline.order {
                2 => spline.write::<2>(simd, inputs.of(spline.input), first, out),
                3 => spline.write::<3>(simd, inputs.of(spline.input), first, out),
                4 => spline.write::<4>(simd, inputs.of(spline.input), first, out),
                5 => spline.write::<5>(simd, inputs.of(spline.input), first, out),
                _ => spline.write::<6>(simd, inputs.of(spline.input), first, out),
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
    /// For each of the coding's values or edges, its nearest float32 and the decimal that this stands for, if any.
    aliases: Vec<Option<[f64; 2]>>,
}

/// The decimal fraction of at most six digits of which a number is the float32, or else the number itself.
/// Float32 tells all such decimals apart, and other numbers seldom have just those bits. Whole numbers often do.
pub fn as_decimal(number: f64) -> f64 {
    let is_float32_of = |other: f64| f64::from(other as f32) == number;
    if number.fract() == 0.0 || !is_float32_of(number) {
        return number;
    }
    format!("{number:.5e}").parse().ok().filter(|decimal| is_float32_of(*decimal)).unwrap_or(number)
}

impl Levels {
    /// Rows are read `as_decimal`, and the coding must be so already.
    pub fn new(input: usize, coding: Coding, baseline: bool, shares: Vec<f64>) -> Self {
        let alias = |number: &f64| {
            let single = f64::from(*number as f32);
            Some([single, as_decimal(single)]).filter(|[single, decimal]| single != decimal)
        };
        let aliases = match &coding {
            Coding::Positions(_) => Vec::new(),
            Coding::Values { values, .. } | Coding::Intervals(values) => values.iter().map(alias).collect(),
        };
        Self { input, coding, baseline, shares, aliases }
    }

    /// How many of the coding's numbers lie below a value, and whether the next one equals it. Reading the value
    /// as a decimal matters only if it is the float32 of a neighbour.
    #[inline(always)]
    fn search(&self, numbers: &[f64], value: f64) -> (usize, bool) {
        let below = |value: f64| numbers.partition_point(|own| *own < value);
        let at = below(value);
        let mut neighbours = self.aliases[at.saturating_sub(1)..numbers.len().min(at + 1)].iter().flatten();
        let (at, value) = match neighbours.find(|[single, _]| *single == value) {
            Some([_, decimal]) => (below(*decimal), *decimal),
            None => (at, value),
        };
        (at, numbers.get(at) == Some(&value))
    }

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
                let (at, is_level) = self.search(values, value);
                is_level.then_some(at)
            }
            Coding::Intervals(edges) => Some(self.search(edges, value).0),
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
    /// The degree plus one, from 2 to 6. So many B-splines are not zero at a point.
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

    /// The piece of each value, which is the number of breaks that do not exceed it.
    #[inline(always)]
    fn locate<S: Simd>(&self, simd: S, inputs: &[f64]) -> [usize; RUN] {
        let (mut pieces, mut left) = ([0; RUN], self.breaks.len() + 1);
        if self.breaks.len() <= FEW_BREAKS.into() {
            let mut counts = [0.0; RUN];
            let count = inlined!(|[x]: [V<S>; 1]| {
                let (mut count, zero, one) = (x.constant(0.0), x.constant(0.0), x.constant(1.0));
                for edge in &self.breaks {
                    count = count + x.lt(*edge).select(zero, one);
                }
                [count]
            });
            map(simd, [inputs], [&mut counts[..inputs.len()]], count);
            pieces.iter_mut().zip(counts).for_each(|(piece, count)| *piece = count as u8 as usize);
            return pieces;
        }
        // The binary searches go in step, so that none waits for its own last comparison.
        while left > 1 {
            let half = left / 2;
            let breaks = &self.breaks[half - 1..];
            for (piece, x) in pieces.iter_mut().zip(inputs) {
                *piece = std::hint::select_unpredictable(breaks[*piece] <= *x, *piece + half, *piece);
            }
            left -= half;
        }
        pieces
    }

    /// The B-splines that are not zero at a value in this piece, by Horner's rule.
    #[inline(always)]
    fn evaluate<const ORDER: usize>(&self, piece: usize, x: f64) -> [f64; ORDER] {
        let stride = 2 + ORDER * ORDER;
        let (frame, powers) = self.pieces[piece * stride..][..stride].split_at(2);
        let (t, powers) = ((x - frame[0]) * frame[1], powers.as_chunks::<ORDER>().0);
        let mut sums = powers[ORDER - 1];
        for power in (0..ORDER - 1).rev() {
            (0..ORDER).for_each(|k| sums[k] = sums[k] * t + powers[power][k]);
        }
        sums
    }

    #[inline(always)]
    fn write<const ORDER: usize>(&self, simd: impl Simd, inputs: &[f64], first: u32, out: &mut SparseScratch) {
        let (indices, values, last_span) = (&mut out.indices[..], &mut out.values[..], self.breaks.len() - 2);
        let (width, skipped) = (self.mixing.len() / self.count(), u32::from(self.baseline));
        for (lines, inputs) in out.lines.chunks_mut(RUN).zip(inputs.chunks(RUN)) {
            let (pieces, mut found) = (self.locate(simd, inputs), [[0.0; ORDER]; RUN]);
            // In a loop of its own, the compiler keeps the B-splines of a value in one register.
            for ((found, x), piece) in found.iter_mut().zip(inputs).zip(&pieces) {
                *found = self.evaluate::<ORDER>(*piece, *x);
            }
            for ((line, found), piece) in lines.iter_mut().zip(&found).zip(&pieces) {
                let start = piece.saturating_sub(1).min(last_span);
                let (indices, values) = (&mut indices[line.end..], &mut values[line.end..]);
                line.end += if width > 0 {
                    let weights: [_; ORDER] = std::array::from_fn(|k| &self.mixing[(start + k) * width..][..width]);
                    mix(*found, weights, &mut values[..width]);
                    number(&mut indices[..width], first)
                } else if self.baseline && start == 0 {
                    values[..ORDER - 1].copy_from_slice(&found[1..]);
                    number(&mut indices[..ORDER - 1], first)
                } else {
                    values[..ORDER].copy_from_slice(found);
                    number(&mut indices[..ORDER], first + start as u32 - skipped)
                };
            }
        }
    }
}

/// out = Σ value·weights
#[inline(always)]
fn mix<const ORDER: usize>(values: [f64; ORDER], weights: [&[f64]; ORDER], out: &mut [f64]) {
    let (runs, rest) = out.as_chunks_mut::<LANES>();
    for (at, run) in runs.iter_mut().enumerate() {
        let mut sums = [0.0; LANES];
        for k in 0..ORDER {
            let own = &weights[k].as_chunks::<LANES>().0[at];
            sums = std::array::from_fn(|lane| sums[lane] + values[k] * own[lane]);
        }
        *run = sums;
    }
    for (j, sum) in (runs.len() * LANES..).zip(rest) {
        *sum = (0..ORDER).fold(0.0, |sum, k| sum + values[k] * weights[k][j]);
    }
}

/// Writes consecutive indices, and returns how many.
#[inline(always)]
fn number(indices: &mut [u32], first: u32) -> usize {
    indices.iter_mut().enumerate().for_each(|(k, index)| *index = first + k as u32);
    indices.len()
}
