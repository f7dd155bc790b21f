//! Sums by group: of the rows' gradients for clustered covariances, and of anything else in `ByGroup`.

use serde::{Deserialize, Serialize};

use super::lines::{Lines, Triplet};
use crate::data::{Rows, Shape};
use crate::kernel::Block;
use crate::simd::{dispatch, prefetch};
use crate::{Error, Result};

/// Sparse columns are summed in full, and not as triplets, while all groups together have at most this many sums.
const MOST_DENSE_SUMS: usize = 1 << 20;
/// Triplets are sorted once there are this many, and sorted parts are added up once there are that many.
const MOST_TRIPLETS: usize = 1 << 22;
const MOST_PARTS: usize = 8;
/// Sums are prefetched so many rows ahead, in cache lines of so many values.
const AHEAD: usize = 8;
const LINE: usize = 8;

/// The group of each row of a source.
#[derive(Clone, Copy)]
pub struct Grouping<'a> {
    pub codes: &'a [u32],
    /// The number of groups, in all partitions.
    pub count: usize,
}

impl Grouping<'_> {
    /// The code of a row that is a group by itself, and so needs no sums.
    pub const ALONE: u32 = u32::MAX;

    pub(super) fn check(&self, shape: &Shape) -> Result<()> {
        let (found, rows) = (self.codes.len(), shape.rows);
        if found == rows {
            Ok(())
        } else {
            Err(Error::Input(format!("there are {rows} rows, but {found} labels of groups")))
        }
    }
}

/// Equally many sums for each group that has had a row, so a piece of sorted rows holds only its own groups.
#[derive(Clone, Default, Debug, Serialize, Deserialize)]
pub struct ByGroup<T> {
    width: usize,
    groups: Vec<u32>,
    sums: Vec<T>,
    /// For each group, one more than its position in `groups`, or zero.
    #[serde(skip)]
    slots: Vec<u32>,
}

impl<T: Clone + Default> ByGroup<T> {
    pub fn new(width: usize) -> Self {
        Self { width, ..Self::default() }
    }

    #[inline(always)]
    pub fn of(&mut self, group: u32) -> &mut [T] {
        let start = self.start_of(group);
        &mut self.sums[start..][..self.width]
    }

    /// Where a group's sums begin.
    #[inline(always)]
    fn start_of(&mut self, group: u32) -> usize {
        let slot = match self.slots.get(group as usize) {
            None | Some(0) => self.open(group),
            Some(slot) => *slot as usize - 1,
        };
        slot * self.width
    }

    fn open(&mut self, group: u32) -> usize {
        self.slots.resize(self.slots.len().max(group as usize + 1), 0);
        self.groups.push(group);
        self.slots[group as usize] = self.groups.len() as u32;
        self.sums.resize(self.groups.len() * self.width, T::default());
        self.groups.len() - 1
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &[T])> {
        self.groups.iter().copied().zip(self.sums.chunks_exact(self.width.max(1)))
    }

    /// Adds the sums of later rows.
    pub fn merge(&mut self, later: &Self, add: impl Fn(&mut T, &T)) {
        self.width = self.width.max(later.width);
        // The slots do not travel between processes.
        if self.slots.is_empty() {
            self.slots = vec![0; self.groups.iter().max().map_or(0, |last| *last as usize + 1)];
            (1..).zip(&self.groups).for_each(|(slot, group)| self.slots[*group as usize] = slot);
        }
        for (group, sums) in later.iter() {
            self.of(group).iter_mut().zip(sums).for_each(|(own, later)| add(own, later));
        }
    }
}

/// The sum of the rows' gradients in each group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GradientSums {
    /// For each output in turn, the sums of the `leading` columns and then that of the intercept.
    dense: ByGroup<f64>,
    leading: usize,
    columns: usize,
    outputs: usize,
    /// The other columns, with a row for each group and a column for each parameter. It is the sum of these.
    parts: Vec<Lines>,
    /// The side of that matrix, which is kept square.
    side: usize,
    #[serde(skip)]
    triplets: Vec<Triplet>,
}

impl GradientSums {
    /// With `keeps_sparse`, no sparse column is summed in full.
    pub(super) fn new(shape: &Shape, outputs: usize, groups: usize, keeps_sparse: bool) -> Self {
        let (columns, parameters) = (shape.columns, (shape.columns + 1) * outputs);
        let is_dense = !keeps_sparse && groups.saturating_mul(parameters) <= MOST_DENSE_SUMS;
        let leading = if is_dense { columns } else { shape.dense_columns };
        let (dense, side) = (ByGroup::new((leading + 1) * outputs), groups.max(parameters));
        Self { dense, leading, columns, outputs, parts: Vec::new(), side, triplets: Vec::new() }
    }

    /// Adds a block that is stored by rows. `slopes` are weighted, in one run for each output.
    pub(super) fn add(&mut self, (x, shift): (&Block, &[f64]), rows: &Rows, codes: &[u32], slopes: &[f64]) {
        let Self { dense, leading, outputs, triplets, .. } = self;
        let (count, width, leading) = (rows.count(), x.dense.columns, *leading);
        let (all, mut row): (Vec<usize>, _) = ((0..width).collect(), vec![0.0; width]);
        let sparse = x.sparse.map(|sparse| Block { sparse: Some(sparse), ..Block::empty(count) });
        // The groups are looked up first, so that their sums can be prefetched.
        let has_slope = |i: usize| (0..*outputs).any(|k| slopes[k * count + i] != 0.0);
        let members = (0..count).map(|i| (i, codes[rows.at(i)]));
        let members = members.filter(|(i, group)| *group != Grouping::ALONE && has_slope(*i));
        let members: Vec<_> = members.map(|(i, group)| (i, group, dense.start_of(group))).collect();
        dispatch!(|_| for (at, &(i, group, start)) in members.iter().enumerate() {
            if let Some((.., ahead)) = members.get(at + AHEAD) {
                let lines = (0..dense.width + LINE - 1).step_by(LINE);
                lines.for_each(|line| prefetch(dense.sums.as_ptr().wrapping_add(ahead + line)));
            }
            x.dense.read_row(i, shift, &all, &mut row);
            let sums = &mut dense.sums[start..];
            for k in 0..*outputs {
                let (slope, sums) = (slopes[k * count + i], &mut sums[k * (leading + 1)..][..leading + 1]);
                sums.iter_mut().zip(&row).for_each(|(sum, x)| *sum += slope * x);
                sums[leading] += slope;
                let Some(sparse) = &sparse else { continue };
                sparse.each_in_row(i, shift.get(width..).unwrap_or_default(), |j, x| match width + j {
                    column if column < leading => sums[column] += slope * x,
                    column => triplets.push((group, (column * *outputs + k) as u32, slope * x)),
                });
            }
        });
        if self.triplets.len() >= MOST_TRIPLETS {
            self.add_up();
        }
    }

    /// Leaves the sparse sums in one part, if there are any. A piece ends with this, and so does the whole pass.
    pub fn add_up(&mut self) {
        if !self.triplets.is_empty() {
            self.parts.push(Lines::of(self.side, &std::mem::take(&mut self.triplets)));
        }
        if self.parts.len() > 1 {
            self.parts = vec![Lines::sum(self.side, &self.parts)];
        }
    }

    pub(super) fn merge(&mut self, later: Self) {
        self.dense.merge(&later.dense, |own, later| *own += later);
        self.parts.extend(later.parts);
        if self.parts.len() > MOST_PARTS {
            self.add_up();
        }
    }

    /// The groups that have had a row, and their dense sums one after the other.
    pub fn dense(&self) -> (&[u32], &[f64]) {
        (&self.dense.groups, &self.dense.sums)
    }

    /// The parameter of each of a group's dense sums.
    pub fn dense_parameters(&self) -> Vec<usize> {
        let of_output = |k: usize| (0..self.leading).chain([self.columns]).map(move |j| j * self.outputs + k);
        (0..self.outputs).flat_map(of_output).collect()
    }

    /// A group's other sums, each with its parameter.
    pub fn sparse(&self, group: u32) -> impl Iterator<Item = (usize, f64)> + Clone {
        self.parts.iter().flat_map(move |part| part.row(group as usize))
    }
}
