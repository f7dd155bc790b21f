//! Which columns a penalty holds at zero.

use super::Penalty;
use crate::model::Layout;

/// The *pressure* on a column at zero is the least multiple of the penalty that holds it there. It is that of its
/// group if it has one, and infinite for a column that no multiple holds.
pub struct Screen {
    /// The ascending columns that can matter, ending with the intercept's. Pressures and slopes are for these.
    pub columns: Vec<usize>,
    outputs: usize,
    /// For each parameter, the pressure from a slope of −1 and from one of 1.
    rates: Vec<[f64; 2]>,
    /// Where each group's columns stand in `columns`.
    groups: Vec<Vec<usize>>,
    /// Where the columns stand that no multiple holds.
    unheld: Vec<usize>,
}

impl Screen {
    pub fn new(penalty: &Penalty, layout: Layout, is_void: &[bool]) -> Self {
        let (weights, mut is_needed) = (penalty.kink_weights(), vec![false; layout.columns + 1]);
        penalty.groups.iter().flat_map(|group| group.members()).for_each(|i| is_needed[layout.column_of(*i)] = true);
        is_needed[layout.columns] = true;
        let allows_zero = |j: usize| layout.parameters_of(j).all(|i| penalty.clamp(i, 0.0) == 0.0);
        let can_move = |j: usize| !is_void[j] && !layout.parameters_of(j).all(|i| penalty.is_fixed(i));
        let columns: Vec<usize> =
            (0..=layout.columns).filter(|j| is_needed[*j] || can_move(*j) || !allows_zero(*j)).collect();

        let is_held = |j: usize| allows_zero(j) && layout.parameters_of(j).all(|i| weights[i] > 0.0);
        let rate = |i: usize, room: f64| if room > 0.0 && weights[i] > 0.0 { 1.0 / weights[i] } else { 0.0 };
        let rates = layout
            .parameters_of_all(&columns)
            .into_iter()
            .map(|i| [rate(i, penalty.upper[i]), rate(i, -penalty.lower[i])]);
        let places_of = |group: &super::Group| {
            let own = group.members().iter().filter(|i| i.is_multiple_of(layout.outputs));
            own.map(|i| columns.partition_point(|j| *j < layout.column_of(*i))).collect()
        };
        Self {
            outputs: layout.outputs,
            rates: rates.collect(),
            groups: penalty.groups.iter().map(places_of).collect(),
            unheld: (0..columns.len()).filter(|at| !is_held(columns[*at])).collect(),
            columns,
        }
    }

    /// The pressure on each column, given the slope of the risk in each of their parameters. A NaN counts as infinite.
    pub fn pressures(&self, slopes: impl Iterator<Item = f64>) -> Vec<f64> {
        let of_parameter = |(slope, [up, down]): (f64, &[f64; 2])| {
            let pressure = if slope < 0.0 { -slope * up } else { slope * down };
            if pressure.is_nan() { f64::INFINITY } else { pressure }
        };
        let own: Vec<f64> = slopes.zip(&self.rates).map(of_parameter).collect();
        let mut pressures: Vec<f64> = match self.outputs {
            1 if self.groups.is_empty() => return self.with_unheld(own),
            outputs => own.chunks(outputs).map(|classes| classes.iter().copied().fold(0.0, f64::max)).collect(),
        };
        pressures = self.with_unheld(pressures);
        for places in &self.groups {
            let members = places.iter().flat_map(|at| &own[at * self.outputs..][..self.outputs]);
            let norm = members.map(|pressure| pressure * pressure).sum::<f64>().sqrt();
            let shared = places.iter().map(|at| pressures[*at]).fold(norm, f64::max);
            places.iter().for_each(|at| pressures[*at] = shared);
        }
        pressures
    }

    fn with_unheld(&self, mut pressures: Vec<f64>) -> Vec<f64> {
        self.unheld.iter().for_each(|at| pressures[*at] = f64::INFINITY);
        pressures
    }

    /// Makes the pressure infinite on the columns at these places, and on their groups.
    pub fn insist_on(&self, places: impl Iterator<Item = usize>, pressures: &mut [f64]) {
        places.for_each(|at| pressures[at] = f64::INFINITY);
        for places in &self.groups {
            if places.iter().any(|at| pressures[*at] == f64::INFINITY) {
                places.iter().for_each(|at| pressures[*at] = f64::INFINITY);
            }
        }
    }

    /// The places of the columns under infinite pressure, and of up to `spare` more, the highest above `least`.
    /// Ties stay together, and so do groups.
    pub fn highest(pressures: &[f64], least: f64, spare: usize) -> Vec<usize> {
        let mut places: Vec<usize> = (0..pressures.len()).filter(|at| pressures[*at] > least).collect();
        let mut finite: Vec<f64> =
            places.iter().map(|at| pressures[*at]).filter(|pressure| pressure.is_finite()).collect();
        if finite.len() > spare {
            let cut = *finite.select_nth_unstable_by(spare - 1, |a, b| b.total_cmp(a)).1;
            places.retain(|at| pressures[*at] >= cut);
        }
        places
    }

    /// The highest pressure on a column that some multiple holds.
    pub fn threshold(pressures: &[f64]) -> f64 {
        pressures.iter().copied().filter(|pressure| pressure.is_finite()).fold(0.0, f64::max)
    }
}
