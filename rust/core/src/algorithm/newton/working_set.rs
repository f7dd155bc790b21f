//! Chooses the columns that a sparse or bounded fit has a use for.

use crate::algorithm::objective::{Objective, Point};

/// The most parameters in a dense Hessian.
pub const CAPACITY: usize = 2048;

pub struct Choice {
    /// The new set, if the old will not do.
    pub columns: Option<Vec<usize>>,
    /// Whether every column outside the set is at its optimum.
    pub covered: bool,
    /// Whether the columns in use no longer fit.
    pub overflows: bool,
}

pub fn choose(objective: &Objective, point: &Point, current: &[usize], capacity: usize) -> Choice {
    let (penalty, outputs) = (objective.penalty, objective.outputs);
    let (slopes, cornered) = (penalty.steepest(&point.params, &point.gradient), penalty.cornered(&point.params));
    // Columns in use come first, then those with the most to gain. A group's columns all rank alike.
    let mut urgency = vec![0.0; objective.columns() + 1];
    for i in objective.parameters_of(&objective.movable()) {
        let gain = slopes[i].powi(2) / objective.square(i / outputs).max(f64::MIN_POSITIVE);
        urgency[i / outputs] += if cornered[i] { gain } else { f64::INFINITY };
    }
    for members in penalty.groups.iter().map(|group| &group.members) {
        let shared = members.iter().map(|i| urgency[i / outputs] + point.params[*i].abs()).fold(0.0, f64::max);
        members.iter().for_each(|i| urgency[i / outputs] = shared);
    }
    let mut wanted: Vec<usize> = (0..urgency.len()).filter(|j| urgency[*j] > 0.0).collect();
    if wanted.iter().all(|j| current.binary_search(j).is_ok()) {
        return Choice { columns: None, covered: true, overflows: false };
    }
    let in_use = wanted.iter().filter(|j| urgency[**j].is_infinite()).count();
    let room = (2 * in_use).max(in_use + 192).min((capacity / outputs).max(in_use + 1));
    let covered = wanted.len() <= room;
    if covered {
        // Columns that rested a moment ago are the likeliest to be wanted next.
        wanted.extend(
            current.iter().filter(|j| urgency[**j] == 0.0 && penalty.groups.is_empty()).take(room - wanted.len()),
        );
    } else {
        let mut ranks: Vec<f64> = wanted.iter().map(|j| urgency[*j]).collect();
        let least = *ranks.select_nth_unstable_by(room - 1, |a, b| b.total_cmp(a)).1;
        wanted.retain(|j| urgency[*j] >= least);
    }
    wanted.sort_unstable();
    Choice {
        overflows: wanted.len() * outputs > capacity + capacity / 2 || in_use * outputs > capacity - 64,
        columns: Some(wanted),
        covered,
    }
}
