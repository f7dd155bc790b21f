//! Block coordinate descent in all that is in use, for penalties that are curved there.
//!
//! A ridge, and a group's norm across its direction, add only the square of a slope to the duality gap. So half of the
//! digits are enough, and sweeps find those for less than a large factorisation. What is left is linear: the
//! parameters without a penalty, and the lengths of the groups. One small Newton step settles those.

use std::collections::HashMap;

use faer::Col;

use super::anderson::Anderson;
use super::eigenblock::Eigenblock;
use super::risk::{Direction, MATRIX_GAIN};
use super::{ACROSS_GROUP, DAMPING, Search};
use crate::Result;
use crate::linalg::Cholesky;
use crate::loss::Kind;
use crate::objective::difference;
use crate::penalty::Group;

/// Sweeps are tried only if a factor costs as much as the first number of them, and end after the second.
const SWEEPS: (f64, f64) = (20.0, 120.0);
/// A parameter or group at zero takes part if its slope is this share of what would move it.
const NEAR: f64 = 0.93;
/// An eigendecomposition takes this many multiplications for each cube of its side.
const EIGEN_COST: f64 = 10.0;
/// Sweeps end when one begins with its slopes this far within those allowed.
const AIM: f64 = 0.8;
/// What is at zero is visited in the first two sweeps, and then in one of so many.
const REST: usize = 4;
/// Conjugate gradients would take about this many products for the digits that a step in the lengths gains.
const PRODUCTS_SPARED: f64 = 50.0;

/// The groups' eigenblocks, by their first parameter in the whole problem.
pub type Eigenblocks = HashMap<usize, Eigenblock>;

impl Search<'_, '_> {
    fn is_unbounded(&self, group: &Group) -> bool {
        group
            .members()
            .iter()
            .all(|place| [1.0, -1.0].iter().all(|side| self.penalty.bound_towards(*place, *side).is_infinite()))
    }

    /// Of a group in use without bounds: its slope along its direction and across, each over what is allowed.
    pub(super) fn group_excess(&self, group: &Group, slopes: &[f64]) -> Option<(f64, f64)> {
        let norm = Some(group.norm(&self.params)).filter(|norm| *norm > 0.0 && self.is_unbounded(group))?;
        let (mut along, mut square, mut allowed) = (0.0, 0.0, 0.0);
        for (place, weight) in group.entries() {
            along += slopes[place] * self.params[place] / norm;
            square += (slopes[place] / weight).powi(2);
            allowed += (self.allowed[place] / weight).powi(2);
        }
        let allowed = f64::sqrt(allowed);
        Some((along.abs() / allowed, (square / (ACROSS_GROUP * allowed)).sqrt()))
    }

    /// The free parameters that are in no group.
    fn free_singles(&self) -> Vec<usize> {
        let mut is_out = self.penalty.active(&self.params);
        self.penalty.groups().iter().flat_map(Group::members).for_each(|place| is_out[*place] = true);
        (0..is_out.len()).filter(|place| self.can_move[*place] && !is_out[*place]).collect()
    }

    /// The single parameters and the groups to sweep over, and how often at most. `None` if Newton's method is better.
    fn plan_sweeps<'g>(&self, groups: &'g [Group], slopes: &[f64]) -> Option<(Vec<usize>, Vec<&'g Group>, usize)> {
        // With classes, a step in a group reads each column several times a class, on one thread.
        if self.objective.layout.outputs > 1 && !groups.is_empty() {
            return None;
        }
        let (ridge, mut weights) = (self.penalty.ridge(), self.penalty.kink_weights());
        groups.iter().flat_map(Group::members).for_each(|place| weights[*place] = f64::INFINITY);
        let is_near = |place: usize| weights[place] > 0.0 && self.gradient[place].abs() > NEAR * weights[place];
        let is_wanted = |place: usize| self.params[place] != 0.0 || slopes[place] != 0.0 || is_near(place);
        let singles: Vec<usize> = (0..slopes.len())
            .filter(|place| self.can_move[*place] && weights[*place].is_finite() && is_wanted(*place))
            .collect();
        let pressure =
            |group: &Group| group.entries().map(|(place, weight)| (self.gradient[place] / weight).powi(2)).sum::<f64>();
        let groups: Vec<&Group> =
            groups.iter().filter(|group| group.norm(&self.params) > 0.0 || pressure(group) > NEAR * NEAR).collect();

        let places: Vec<usize> =
            singles.iter().chain(groups.iter().flat_map(|group| group.members())).copied().collect();
        let (product, block) = self.risk.work(&places);
        let price = block + (places.len() as f64).powi(3) / (3.0 * MATRIX_GAIN);
        let of_eigenblocks: f64 = groups.iter().map(|group| EIGEN_COST * (group.members().len() as f64).powi(3)).sum();
        let linear = singles.iter().filter(|place| ridge[**place] == 0.0).count();
        let pays = price > SWEEPS.0 * product && of_eigenblocks < SWEEPS.0 * product && 2 * linear < places.len();
        (pays && groups.iter().all(|group| self.is_unbounded(group)))
            .then(|| (singles, groups, (price / product).min(SWEEPS.1) as usize))
    }

    fn measure_eigenblocks(&mut self, groups: &[&Group], known: &mut Eigenblocks) -> Result<bool> {
        for group in groups {
            let (members, weights): (Vec<usize>, Vec<f64>) = group.entries().unzip();
            if known.contains_key(&self.parameters[members[0]]) {
                continue;
            }
            let alone: Vec<Direction> = members.iter().map(|place| (vec![*place], vec![1.0])).collect();
            let mut hessian = self.risk.hessian_along(&alone)?;
            members.iter().enumerate().for_each(|(a, place)| hessian[(a, a)] += self.added(*place));
            let Some(block) = Eigenblock::new(&hessian, &weights) else { return Ok(false) };
            known.insert(self.parameters[members[0]], block);
        }
        Ok(true)
    }

    /// Sweeps over the quadratic model until its slopes are allowed, or have shrunk by `forcing` if the model is not
    /// exact. Returns whether they got there, or `None` if it has not tried.
    pub(super) fn relax(&mut self, known: &mut Eigenblocks, slopes: &[f64], forcing: f64) -> Result<Option<bool>> {
        let Some((singles, groups, most)) = self.plan_sweeps(self.penalty.groups(), slopes) else { return Ok(None) };
        if !self.measure_eigenblocks(&groups, known)? {
            return Ok(None);
        }
        let curvatures: Vec<f64> = singles.iter().map(|place| self.own_curvature(*place, false)).collect();
        let allowed =
            |group: &Group| group.entries().map(|(place, weight)| (self.allowed[place] / weight).powi(2)).sum::<f64>();
        let blocks: Vec<_> = groups
            .iter()
            .map(|group| {
                (*group, &known[&self.parameters[group.members()[0]]], (ACROSS_GROUP * allowed(group).sqrt()).sqrt())
            })
            .collect();
        let places: Vec<usize> =
            singles.iter().chain(groups.iter().flat_map(|group| group.members())).copied().collect();
        let scales: Vec<f64> = places.iter().map(|place| self.typical[*place].sqrt()).collect();

        let (mut to, mut image, mut anderson) = (self.params.clone(), self.risk.image(&[], &[])?, Anderson::default());
        let (mut own, mut own_slopes, mut room) = (Vec::new(), Vec::new(), Vec::new());
        let (mut aim, mut excess, work) = (AIM, f64::INFINITY, self.risk.work(&places).0);
        for sweep in 0..most {
            self.risk.count_reads(work)?;
            let before: Vec<f64> = places.iter().map(|place| to[*place]).collect();
            let model_slope = |search: &Self, place: usize, to: f64| {
                search.gradient[place] + search.added(place) * (to - search.params[place])
            };
            let is_whole = sweep < 2 || sweep % REST == 0;
            excess = 0.0;
            for (place, curvature) in singles.iter().copied().zip(&curvatures) {
                if !is_whole && to[place] == 0.0 {
                    continue;
                }
                let slope = model_slope(self, place, to[place]) + self.risk.product_entry(&image, place);
                let value = self.penalty.prox_one(place, to[place] - slope / curvature, 1.0 / curvature);
                if value != to[place] {
                    self.risk.add_to_image(place, value - to[place], &mut image);
                    if self.penalty.ridge()[place] > 0.0 {
                        excess = excess.max((value - to[place]).abs() * curvature / self.allowed[place]);
                    }
                    to[place] = value;
                }
            }
            let is_visited =
                |(group, ..): &&(&Group, _, _)| is_whole || group.members().iter().any(|place| to[*place] != 0.0);
            let visited: Vec<_> = blocks.iter().filter(is_visited).collect();
            for (at, (group, block, allowed)) in visited.iter().enumerate() {
                let (members, weight) = (group.members(), group.entries().next().map_or(0.0, |(_, weight)| weight));
                own.clear();
                own.extend(members.iter().map(|place| to[*place]));
                own_slopes.clear();
                own_slopes.extend(members.iter().map(|place| model_slope(self, *place, to[*place])));
                self.risk.add_rough_product(&image, members, &mut own_slopes);
                let imbalance = block.minimise(&mut own, &own_slopes, weight, &mut room);
                if imbalance > 0.0 {
                    own.iter_mut().zip(members).for_each(|(w, place)| *w -= std::mem::replace(&mut to[*place], *w));
                    let next = visited.get(at + 1).map_or(&[][..], |(next, ..)| next.members());
                    self.risk.add_to_rough_image([members, next], &own, &mut image);
                    excess = excess.max(imbalance / allowed);
                }
            }
            if sweep == 0 && self.objective.kind() != Kind::Quadratic {
                aim = aim.max(forcing * excess);
            }
            if excess <= aim || sweep + 1 == most {
                break;
            }
            let residual =
                places.iter().zip(before).zip(&scales).map(|((place, w), scale)| (to[*place] - w) * scale).collect();
            anderson.accelerate(residual, [&mut to, &mut image]);
        }
        // Anderson's combinations have rounded the others.
        let mut reached = self.params.clone();
        places.iter().for_each(|place| reached[*place] = to[*place]);
        let step = difference(&reached, &self.params);
        let image = self.risk.image(&places, &places.iter().map(|place| step[*place]).collect::<Vec<_>>())?;
        Ok(Some(self.advance(reached, &step, &image)? == 1.0 && excess <= aim))
    }

    /// Newton's step in the lengths of the groups and in the free parameters without a ridge. It needs their gradient,
    /// and measures it if the point `has_moved`. Returns false if it does not pay or fails.
    pub(super) fn settle_linear_part(&mut self, has_moved: bool) -> Result<bool> {
        let singles = self.free_singles().into_iter().filter(|place| self.penalty.ridge()[*place] == 0.0);
        let mut directions: Vec<Direction> = singles.map(|place| (vec![place], vec![1.0])).collect();
        let alone = directions.len();
        for group in self.penalty.groups().iter().filter(|group| group.norm(&self.params) > 0.0) {
            directions
                .push((group.members().to_vec(), group.members().iter().map(|place| self.params[*place]).collect()));
        }
        let places: Vec<usize> = directions.iter().flat_map(|(places, _)| places).copied().collect();
        let count = directions.len() as f64;
        let work = self.risk.work_along(directions.len()) + count.powi(3) / (3.0 * MATRIX_GAIN);
        if directions.is_empty() || work > PRODUCTS_SPARED * self.risk.work(&places).0 {
            return Ok(false);
        }
        if has_moved {
            self.measure_gradient(&places)?;
        }
        let (slopes, mut hessian) =
            (self.penalty.least_subgradient(&self.params, &self.gradient), self.risk.hessian_along(&directions)?);
        (0..directions.len()).for_each(|a| hessian[(a, a)] *= 1.0 + DAMPING);
        let Some(factor) = Cholesky::new(hessian, self.objective.watch)? else { return Ok(false) };
        let slope_along = |(places, moves): &Direction| {
            places.iter().zip(moves).map(|(place, own)| slopes[*place] * own).sum::<f64>()
        };
        let mut lengths = Col::from_fn(directions.len(), |a| -slope_along(&directions[a]));
        factor.solve(lengths.as_mat_mut());

        let mut step = vec![0.0; slopes.len()];
        for (a, (places, moves)) in directions.iter().enumerate() {
            // A group stops at zero.
            let length = if a < alone { lengths[a] } else { lengths[a].max(-1.0) };
            places.iter().zip(moves).for_each(|(place, own)| step[*place] = length * own);
        }
        let mut to = crate::objective::moved(&self.params, 1.0, &step);
        if self.penalty.longest_step(&self.params, &step) < 1.0 {
            return Ok(false);
        }
        self.penalty.stop_at_kinks(&self.params, &mut to);
        let image = self.risk.image(&places, &places.iter().map(|place| step[*place]).collect::<Vec<_>>())?;
        Ok(self.advance(to, &step, &image)? == 1.0)
    }
}
