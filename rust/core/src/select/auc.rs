//! The area under the ROC curve, with the variance of DeLong, DeLong and Clarke-Pearson (1988).
//!
//! A row's *placement* is the share of the other class that it is ranked rightly against, with ties counting half. The
//! area is the mean placement of either class, and its variance is the sum of the variances of those two means.

use crate::{Error, Result, Watch, afford, parallel, zeros};

/// So many entries are sorted without a look at the watch, in about 20 ms.
const SORTED_AT_ONCE: usize = 1 << 20;

/// The rows whose scores are ranked.
#[derive(Clone, Copy)]
pub struct Ranked<'a> {
    pub is_positive: &'a [bool],
    /// Empty for equal weights. The score of a row of no weight is not read.
    pub weights: &'a [f64],
    /// Whether a weight stands for repeated rows.
    pub counts: bool,
    /// Each row's independent unit, and the number of those. By default each row is one.
    pub groups: Option<(&'a [u32], usize)>,
}

pub struct Area {
    pub value: f64,
    /// NaN if a class has a single row, or there is a single group.
    pub variance: f64,
    /// How many independent units the smaller class has.
    pub units: f64,
}

#[derive(Clone, Copy)]
struct Entry {
    /// It sorts as the score does.
    key: i64,
    row: usize,
}

fn key_of(score: f64) -> i64 {
    // Adding zero makes −0 a tie with +0.
    let bits = (score + 0.0).to_bits() as i64;
    bits ^ ((bits >> 63) & i64::MAX)
}

fn sort(entries: &mut [Entry], watch: &Watch) -> Result<()> {
    watch.check()?;
    if entries.len() <= SORTED_AT_ONCE {
        entries.sort_unstable_by_key(|entry| entry.key);
        return Ok(());
    }
    let (low, _, high) = entries.select_nth_unstable_by_key(entries.len() / 2, |entry| entry.key);
    parallel::each(vec![low, high], watch, |half| sort(half, watch))
}

impl Ranked<'_> {
    fn weight(&self, row: usize) -> f64 {
        self.weights.get(row).copied().unwrap_or(1.0)
    }

    /// Each row of positive weight, with its class and its weight.
    fn live(&self) -> impl Iterator<Item = (usize, usize, f64)> {
        let rows = self.is_positive.iter().enumerate();
        rows.map(|(row, is)| (row, usize::from(*is), self.weight(row))).filter(|(.., weight)| *weight > 0.0)
    }

    /// Adds each row's placement to `out`, times `sign`.
    fn place(&self, scores: &[f64], sign: f64, classes: Classes, out: &mut [f64], watch: &Watch) -> Result<()> {
        afford(2 * scores.len())?;
        let mut sorted = classes.sizes.map(Vec::with_capacity);
        self.live().for_each(|(row, class, _)| sorted[class].push(Entry { key: key_of(scores[row]), row }));
        parallel::each(sorted.iter_mut().collect(), watch, |entries| sort(entries, watch))?;
        for class in 0..2 {
            let (others, mut next, mut below) = (&sorted[1 - class], 0, 0.0);
            // The weights are summed in this order, so that the placements reach exactly 0 and 1.
            let total: f64 = others.iter().map(|other| self.weight(other.row)).sum();
            for (count, tie) in sorted[class].chunk_by(|a, b| a.key == b.key).enumerate() {
                if count % SORTED_AT_ONCE == 0 {
                    watch.check()?;
                }
                let mut pass_while = |holds: fn(&i64, &i64) -> bool| {
                    while let Some(other) = others.get(next).filter(|other| holds(&other.key, &tie[0].key)) {
                        (next, below) = (next + 1, below + self.weight(other.row));
                    }
                    below
                };
                let share = 0.5 * (pass_while(i64::lt) + pass_while(i64::le)) / total;
                let placement = if class == 1 { share } else { 1.0 - share };
                tie.iter().for_each(|entry| out[entry.row] += sign * placement);
            }
        }
        Ok(())
    }

    /// The area of the scores, less that of any `others` on the same rows. No score may be NaN.
    pub fn area(&self, scores: &[f64], others: Option<&[f64]>, watch: &Watch) -> Result<Area> {
        let rows = self.is_positive.len();
        let lengths = [Some(scores.len()), others.map(<[f64]>::len), self.groups.map(|(codes, _)| codes.len())];
        let is_outside = |(codes, count): (&[u32], usize)| codes.iter().any(|code| *code as usize >= count);
        if lengths.into_iter().flatten().any(|length| length != rows) || self.groups.is_some_and(is_outside) {
            return Err(Error::Input("each row needs a class, a score and any group".into()));
        }
        let mut classes = Classes::default();
        for (_, class, weight) in self.live() {
            classes.sizes[class] += 1;
            classes.weights[class] += weight;
        }
        if classes.sizes.contains(&0) {
            return Err(Error::Input("AUC needs rows of both classes, and these rows have only one".into()));
        }
        let mut placements = zeros(rows)?;
        self.place(scores, 1.0, classes, &mut placements, watch)?;
        if let Some(others) = others {
            self.place(others, -1.0, classes, &mut placements, watch)?;
        }
        let positives = self.live().filter(|(_, class, _)| *class == 1);
        let value = positives.map(|(row, _, weight)| weight * placements[row]).sum::<f64>() / classes.weights[1];
        placements.iter_mut().for_each(|placement| *placement -= value);
        let (variance, units) = match self.groups {
            Some(groups) => self.clustered(&placements, classes, groups),
            None => self.independent(&placements, classes),
        };
        Ok(Area { value, variance, units })
    }

    /// The variance from each row's placement less the area, and the units of the smaller class.
    fn independent(&self, errors: &[f64], classes: Classes) -> (f64, f64) {
        let (mut variances, mut squares) = ([0.0; 2], [0.0; 2]);
        for (row, class, weight) in self.live() {
            let share = weight / classes.weights[class];
            let square = share * if self.counts { 1.0 / classes.weights[class] } else { share };
            variances[class] += square * errors[row] * errors[row];
            squares[class] += square;
        }
        let sizes = if self.counts { classes.weights } else { classes.sizes.map(|size| size as f64) };
        let variance = unbiased(variances[0], sizes[0]) + unbiased(variances[1], sizes[1]);
        (variance, 1.0 / squares[0].max(squares[1]))
    }

    /// As `independent`, from the sums over each group (Obuchowski 1997).
    fn clustered(&self, errors: &[f64], classes: Classes, (codes, count): (&[u32], usize)) -> (f64, f64) {
        let mut groups = vec![(0.0, [false; 2]); count];
        for (row, class, weight) in self.live() {
            let (sum, holds) = &mut groups[codes[row] as usize];
            *sum += weight / classes.weights[class] * errors[row];
            holds[class] = true;
        }
        let holding = |test: fn([bool; 2]) -> bool| groups.iter().filter(|(_, holds)| test(*holds)).count() as f64;
        let units = holding(|holds| holds[0]).min(holding(|holds| holds[1]));
        let variance = unbiased(groups.iter().map(|(sum, _)| sum * sum).sum(), holding(|holds| holds[0] || holds[1]));
        (if units > 1.0 { variance } else { f64::NAN }, units)
    }
}

/// The rows and the weight of each class.
#[derive(Clone, Copy, Default)]
struct Classes {
    sizes: [usize; 2],
    weights: [f64; 2],
}

/// With Bessel's correction.
fn unbiased(variance: f64, size: f64) -> f64 {
    if size > 1.0 { variance * size / (size - 1.0) } else { f64::NAN }
}
