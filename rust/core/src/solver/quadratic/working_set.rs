//! Chooses the columns that a sparse or bounded fit has a use for, as in Blitz (Johnson and Guestrin 2015).

use crate::objective::{Objective, Point};

/// Up to this many parameters, a Hessian of them all costs less than choosing among them.
const WORTH_CHOOSING: usize = 256;
/// A set has room for at least this many columns beside those in use, which costs little more than a pass.
const LEAST_GROWTH: usize = 192;
/// A set that leaves fewer parameters than this to try is full.
const LEAST_SPARE: usize = 64;

pub fn is_worthwhile(objective: &Objective) -> bool {
    !objective.penalty.is_smooth() && objective.movable_parameters().len() > WORTH_CHOOSING
}

pub struct Choice {
    /// The new set, if the old will not do.
    pub columns: Option<Vec<usize>>,
    /// Whether every column outside the set is at its optimum.
    pub is_complete: bool,
    /// Whether the columns in use no longer fit.
    pub overflows: bool,
}

/// For each column what a step in it alone would gain, or `in_use` if it is free. A group's columns all rank alike.
fn urgencies(objective: &Objective, point: &Point, in_use: f64) -> Vec<f64> {
    let Objective { penalty, layout, .. } = *objective;
    let (slopes, active) = (penalty.least_subgradient(&point.params, &point.gradient), penalty.active(&point.params));
    let mut urgency = vec![0.0; layout.columns + 1];
    for i in objective.movable_parameters() {
        let gain = slopes[i].powi(2) / objective.mean_square(i).max(f64::MIN_POSITIVE);
        urgency[layout.column_of(i)] += if active[i] { gain } else { gain + in_use };
    }
    for members in penalty.groups().iter().map(|group| group.members()) {
        let shared = members.iter().map(|i| urgency[layout.column_of(*i)] + point.params[*i].abs()).fold(0.0, f64::max);
        members.iter().for_each(|i| urgency[layout.column_of(*i)] = shared);
    }
    urgency
}

/// The `room` most urgent columns, and more only to keep ties together.
fn most_urgent(urgency: &[f64], room: usize) -> Vec<usize> {
    let mut ranks: Vec<f64> = urgency.iter().copied().filter(|urgency| *urgency > 0.0).collect();
    let least = if ranks.len() > room { *ranks.select_nth_unstable_by(room - 1, |a, b| b.total_cmp(a)).1 } else { 0.0 };
    (0..urgency.len()).filter(|j| urgency[*j] > 0.0 && urgency[*j] >= least).collect()
}

/// The columns in use, and those with the most to gain. `capacity` counts parameters.
pub fn choose(objective: &Objective, point: &Point, current: &[usize], capacity: usize) -> Choice {
    let (outputs, urgency) = (objective.layout.outputs, urgencies(objective, point, f64::INFINITY));
    if (0..urgency.len()).all(|j| urgency[j] == 0.0 || current.binary_search(&j).is_ok()) {
        return Choice { columns: None, is_complete: true, overflows: false };
    }
    let in_use = urgency.iter().filter(|urgency| urgency.is_infinite()).count();
    let room = (2 * in_use).max(in_use + LEAST_GROWTH).min((capacity / outputs).max(in_use + 1));
    let is_complete = urgency.iter().filter(|urgency| **urgency > 0.0).count() <= room;
    let mut columns = most_urgent(&urgency, room);
    if is_complete && objective.penalty.is_separable() {
        // Columns that were wanted a moment ago are the likeliest to be wanted next.
        columns.extend(current.iter().filter(|j| urgency[**j] == 0.0).take(room - columns.len()));
        columns.sort_unstable();
    }
    let is_full =
        columns.len() * outputs > capacity.saturating_add(capacity / 2) || in_use * outputs + LEAST_SPARE > capacity;
    Choice { overflows: is_full && objective.layout.size() > capacity, columns: Some(columns), is_complete }
}

/// The block of columns with the most to gain, in use or not: the Gauss-Southwell rule.
pub fn greediest(objective: &Objective, point: &Point, capacity: usize) -> Vec<usize> {
    most_urgent(&urgencies(objective, point, 0.0), (capacity / objective.layout.outputs).max(1))
}
