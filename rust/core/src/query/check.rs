//! Finds bad input in a block while it is in cache. A NaN or infinity in X shows in the score, so X is not read again.

use crate::data::{Batch, Rows, check_finite};
use crate::kernel::runs;
use crate::loss::{Domain, Signs, Traits};
use crate::{BadValue, Error, Result};

/// How far a row of probabilities may be from summing to 1. It allows for rounding to a few decimals.
const SIMPLEX_SLACK: f64 = 5e-3;

/// Whether targets and scores are in their domains. Notes in `signs` how the block writes two classes.
pub fn is_clean(traits: &Traits, rows: &Rows, batch: &Batch, z: &[f64], signs: &mut Signs) -> bool {
    let (y, outputs) = (batch.y, runs(z, rows.count()));
    let counted = || (0..y.len()).filter(|i| batch.weight.get(*i).is_none_or(|weight| *weight > 0.0));
    // Once a row has shown that the classes are not written as −1 and 1, a cheaper test serves.
    let is_unit = traits.targets == Domain::Proportion && signs.low.is_some() && Domain::Unit.count(y, 1)[0] == 0.0;
    let [outside, minus, low] = if is_unit { [0.0; 3] } else { traits.targets.count(y, outputs) };
    if minus > 0.0 && signs.minus.is_none() {
        signs.minus = counted().find(|i| y[*i] == -1.0).map(|i| rows.at(i));
    }
    if low > 0.0 && signs.low.is_none() {
        signs.low = counted().find(|i| (0.0..1.0).contains(&y[*i])).map(|i| (rows.at(i), y[i]));
    }
    outside + traits.scores.count(z, outputs)[0] == 0.0
        && (traits.scores != Domain::Simplex || off_simplex(z, rows.count()).is_none())
}

fn off_simplex(p: &[f64], rows: usize) -> Option<(usize, f64)> {
    (0..rows).map(|i| (i, p[i..].iter().step_by(rows).sum::<f64>())).find(|(_, sum)| (sum - 1.0).abs() > SIMPLEX_SLACK)
}

/// Names what is wrong with a block that is not clean. If only a score overflowed, returns its row.
pub fn blame(traits: &Traits, rows: &Rows, batch: &Batch, z: &[f64]) -> Result<usize> {
    let (count, outputs) = (rows.count(), z.len() / rows.count());
    let find = |argument, domain: Domain, values: &[f64]| {
        let (i, k, value) = domain.first_outside(values, count, outputs)?;
        let column = (values.len() > count).then_some(k);
        let mut rule = domain.rule(outputs);
        if argument == "offset" && value == f64::NEG_INFINITY && traits.scores == Domain::Real {
            rule += ", or -infinity where the loss stays finite";
        }
        Some(BadValue { argument, row: rows.at(i), column, value, rule })
    };
    check_finite(&batch.x, rows)?;
    if let Some(bad) = find("y", traits.targets, batch.y).or_else(|| find("offset", Domain::Real, batch.offset)) {
        return Err(Error::Value(bad));
    }
    if let Some(overflow) = find("score", Domain::Real, z) {
        return Ok(overflow.row);
    }
    Err(Error::Value(find("score", traits.scores, z).unwrap_or_else(|| {
        let (i, value) = off_simplex(z, count).unwrap_or_default();
        let rule = "that is the row's sum, and probabilities must sum to 1".into();
        BadValue { argument: "score", row: rows.at(i), column: None, value, rule }
    })))
}
