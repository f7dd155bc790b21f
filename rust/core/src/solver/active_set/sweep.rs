//! Coordinate descent on the quadratic model, in the parameters and groups that may enter or leave.

use super::Search;
use crate::Result;
use crate::objective::difference;
use crate::penalty::Group;

/// A free parameter or group may be leaving if a step in it alone would move it by this share of its size.
const UNSETTLED: f64 = 0.3;
/// Sweeps repeat, up to a limit, while one takes this share of those that it visits on or off a kink.
const RESTLESS: f64 = 0.2;
const MOST_SWEEPS: usize = 6;
/// A group's step is taken again, shorter, if it met this many times the curvature that it assumed.
const UNDERESTIMATED: f64 = 1.3;
const MOST_RETRIES: usize = 8;

/// The model's point, and the image of the step that leads there.
struct Swept {
    to: Vec<f64>,
    image: Vec<f64>,
}

impl Search<'_, '_> {
    /// `slopes` is the least subgradient. Returns whether it took a step.
    pub(super) fn sweep(&mut self, slopes: &[f64]) -> Result<bool> {
        let (penalty, active) = (self.penalty, self.penalty.active(&self.params));
        let is_unsettled = |places: &[usize]| {
            let is_off = |place: &usize| self.can_move[*place] && slopes[*place].abs() > self.allowed[*place];
            let curvature = |place: usize| self.typical[place] + penalty.ridge()[place];
            let gain: f64 = places.iter().map(|place| slopes[*place].powi(2) / curvature(*place)).sum();
            let size: f64 = places.iter().map(|place| self.params[*place].powi(2) * curvature(*place)).sum();
            places.iter().any(|place| is_off(place) && (active[*place] || gain > UNSETTLED.powi(2) * size))
        };
        let mut is_alone = penalty.unconstrained().into_iter().map(|free| !free).collect::<Vec<_>>();
        penalty.groups().iter().flat_map(Group::members).for_each(|place| is_alone[*place] = false);
        let mut singles: Vec<usize> =
            (0..active.len()).filter(|place| is_alone[*place] && is_unsettled(&[*place])).collect();
        let groups: Vec<&Group> = penalty.groups().iter().filter(|group| is_unsettled(group.members())).collect();
        if singles.is_empty() && groups.is_empty() {
            return Ok(false);
        }
        // The steepest go first, and may leave nothing to do for the columns that resemble them.
        let gain = |place: &usize| slopes[*place].powi(2) / self.typical[*place];
        singles.sort_by(|a, b| gain(b).total_cmp(&gain(a)));

        let mut swept = Swept { to: self.params.clone(), image: self.risk.image(&[], &[])? };
        let mut was_active = active;
        for sweep in 0..MOST_SWEEPS {
            self.objective.watch.check()?;
            singles.iter().for_each(|place| self.step_alone(*place, sweep == 0, &mut swept));
            groups.iter().for_each(|group| self.step_group(group, sweep == 0, &mut swept));
            let active = penalty.active(&swept.to);
            let visited = singles.iter().chain(groups.iter().flat_map(|group| group.members()));
            let changes = visited.clone().filter(|place| active[**place] != was_active[**place]).count();
            if changes as f64 <= RESTLESS * visited.count() as f64 {
                break;
            }
            was_active = active;
        }
        let step = difference(&swept.to, &self.params);
        Ok(self.advance(swept.to, &step, &swept.image)? > 0.0)
    }

    fn model_slope(&self, place: usize, swept: &Swept) -> f64 {
        let of_step = self.added(place) * (swept.to[place] - self.params[place]);
        self.gradient[place] + of_step + self.risk.product_entry(&swept.image, place)
    }

    fn set(&self, place: usize, value: f64, swept: &mut Swept) {
        if value != swept.to[place] {
            self.risk.add_to_image(place, value - swept.to[place], &mut swept.image);
            swept.to[place] = value;
        }
    }

    fn step_alone(&mut self, place: usize, is_first: bool, swept: &mut Swept) {
        let inverse = 1.0 / self.own_curvature(place, is_first);
        let value = self.penalty.prox_one(place, swept.to[place] - inverse * self.model_slope(place, swept), inverse);
        self.set(place, value, swept);
    }

    /// A proximal step under the diagonal, stretched to the curvature that the step itself meets.
    fn step_group(&mut self, group: &Group, is_first: bool, swept: &mut Swept) {
        let members = group.members();
        members.iter().for_each(|place| _ = self.own_curvature(*place, is_first));
        let from: Vec<(f64, f64)> =
            members.iter().map(|place| (swept.to[*place], self.model_slope(*place, swept))).collect();
        let mut stretch = 1.0;
        for _ in 0..MOST_RETRIES {
            let curvature = |place: usize| stretch * (self.diagonal[place] + self.added(place));
            let held: Vec<f64> = members.iter().map(|place| swept.to[*place]).collect();
            members.iter().zip(&from).for_each(|(place, (w, slope))| swept.to[*place] = w - slope / curvature(*place));
            self.penalty.prox_group(group, &mut swept.to, |place| 1.0 / curvature(place));
            for (place, held) in members.iter().zip(held) {
                let value = std::mem::replace(&mut swept.to[*place], held);
                self.set(*place, value, swept);
            }
            let (mut met, mut assumed) = (0.0, 0.0);
            for (place, (w, slope)) in members.iter().zip(&from).filter(|(place, (w, _))| swept.to[**place] != *w) {
                met += (swept.to[*place] - w) * (self.model_slope(*place, swept) - slope);
                assumed += (swept.to[*place] - w).powi(2) * curvature(*place);
            }
            if met <= UNDERESTIMATED * assumed {
                return;
            }
            stretch *= met / assumed;
        }
    }
}
