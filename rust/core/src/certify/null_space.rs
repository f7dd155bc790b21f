//! The dependences among the columns of data with factors, with no dense matrix of all columns.
//!
//! The levels of two factors form a graph, with an edge for each row. On a connected component, the indicators of one
//! factor add up to those of the other (Abowd, Creecy and Kramarz 2002). Any other dependence, such as a column that is
//! constant within levels, is found by inverse iteration. All are then checked on the rows.

use std::ops::Range;
use std::sync::Arc;

use crate::linalg::scrambled;
use crate::objective::{Accuracy, Elimination, Objective, SolvedStep, cg};
use crate::query::FactorHessian;
use crate::simd::{axpy, dot};
use crate::{Result, afford};

/// The shift of inverse iteration, as a share of the diagonal. It lies well above the rounding of a Gram matrix.
/// A level with less than this share of its weight outside a component also counts as inside.
const SHIFT: f64 = 1e-10;
/// A random vector has a part of about 1 along each dependence. If less than this is left of it, there is none.
const VANISHED: f64 = 1e-6;
/// A solve must resolve such a part among those of a million columns.
const PROBE: Accuracy = Accuracy { reduction: 1e-8, residual: 0.0 };
/// A vector that keeps this share of its length in a round has a curvature below the shift.
const KEPT: f64 = 0.5;
/// An entry below this share of a vector's largest is what rounding has left of a zero.
const NEGLIGIBLE: f64 = 1e-11;
/// The search for dependences may cost this many passes, about what a fit without elimination would.
const MOST_PASSES: f64 = 2000.0;
/// Rounds of iterative refinement that remove the Gram matrix's own rounding from a dependence.
const REFINEMENTS: usize = 2;
const PROJECTION: cg::Effort = cg::Effort { reduction: 1e-14, iterations: 2000 };

/// A combination of columns that is zero in every row.
struct Dependence {
    entries: Vec<(usize, f64)>,
    /// One of its columns that no later dependence uses.
    pivot: usize,
}

#[derive(Default)]
pub struct NullSpace {
    dependences: Vec<Dependence>,
    /// Whether the columns are known to have no other dependence.
    pub is_complete: bool,
}

impl NullSpace {
    /// Among the `chosen` columns. `hessian` may weigh the rows in any way, but a poor way leaves the result incomplete.
    pub fn new(objective: &Objective, hessian: &Arc<FactorHessian>, chosen: &[bool]) -> Result<Self> {
        let mut found = Self { dependences: of_components(objective, hessian, chosen), is_complete: false };
        let mut search = Search::new(objective, hessian, chosen, &found)?;
        let components = found.dependences.len();
        found.is_complete = search.probe(&mut found.dependences)?;
        for count in [found.dependences.len(), components] {
            found.dependences.truncate(count);
            if count == 0 || search.confirms(&found.dependences)? {
                return Ok(found);
            }
            found.is_complete = false;
        }
        Ok(Self::default())
    }

    /// Columns that the others can stand in for: one for each dependence.
    pub fn aliased(&self) -> impl ExactSizeIterator<Item = usize> {
        self.dependences.iter().map(|dependence| dependence.pivot)
    }

    /// Moves parameters, or a step, to those with the same scores whose coefficients have the least norm.
    pub fn project(&self, params: &mut [f64]) {
        let (dependences, intercept) = (&self.dependences, params.len() - 1);
        let products = |v: &[f64]| -> Vec<f64> {
            let term = |(j, weight): &(usize, f64)| if *j == intercept { 0.0 } else { weight * v[*j] };
            dependences.iter().map(|dependence| dependence.entries.iter().map(term).sum()).collect()
        };
        let inverse_square = |dependence: &Dependence| {
            1.0 / dependence.entries.iter().filter(|(j, _)| *j != intercept).map(|(_, w)| w * w).sum::<f64>()
        };
        let inverses: Vec<f64> = dependences.iter().map(inverse_square).collect();
        let solved = cg::solve(&products(params), &inverses, PROJECTION, |multiples| {
            let mut combined = vec![0.0; intercept + 1];
            add_combination(dependences, multiples, &mut combined);
            Ok(products(&combined))
        });
        add_combination(dependences, &solved.expect("its products cannot fail").step, params);
    }
}

fn add_combination(dependences: &[Dependence], multiples: &[f64], out: &mut [f64]) {
    for (dependence, multiple) in dependences.iter().zip(multiples) {
        dependence.entries.iter().for_each(|(j, weight)| out[*j] += multiple * weight);
    }
}

/// Independent dependences from the components of each pair of factors.
fn of_components(objective: &Objective, hessian: &FactorHessian, chosen: &[bool]) -> Vec<Dependence> {
    let (factors, diagonal) = (objective.shape().factors, hessian.diagonal());
    let mut candidates = Vec::new();
    for (index, wider) in factors.spans().enumerate() {
        for narrower in factors.spans().skip(index + 1) {
            candidates.extend(closed_components(hessian, &diagonal, chosen, [&wider, &narrower]));
        }
    }
    // Those that avoid each other's pivots are independent, and small ones rule out the fewest others.
    candidates.sort_by_key(|dependence| dependence.entries.len());
    let mut is_pivot = vec![false; chosen.len()];
    candidates.retain(|dependence| {
        let is_new = !dependence.entries.iter().any(|(j, _)| is_pivot[*j]);
        is_pivot[dependence.pivot] |= is_new;
        is_new
    });
    candidates
}

/// The root of a node in a union-find forest, with path halving.
fn root_of(parents: &mut [usize], mut node: usize) -> usize {
    while parents[node] != node {
        parents[node] = parents[parents[node]];
        node = parents[node];
    }
    node
}

/// The components of two factors in which each row has a chosen level of both. A baseline level has no column.
fn closed_components(
    hessian: &FactorHessian,
    diagonal: &[f64],
    chosen: &[bool],
    [wider, narrower]: [&Range<usize>; 2],
) -> Vec<Dependence> {
    let order = hessian.order();
    let mut sides = [order.places_of(wider), order.places_of(narrower)];
    sides.sort_by_key(|side| side.start);
    let (mut parents, mut shared) = ((0..order.size()).collect::<Vec<_>>(), vec![0.0; order.size()]);
    for later in sides[1].clone() {
        for (earlier, weight) in hessian.lines().row(later).filter(|(place, _)| sides[0].contains(place)) {
            shared[earlier] += weight;
            shared[later] += weight;
            let roots = [earlier, later].map(|place| root_of(&mut parents, place));
            parents[roots[0].max(roots[1])] = roots[0].min(roots[1]);
        }
    }
    let members = || narrower.clone().map(|j| (j, -1.0)).chain(wider.clone().map(|j| (j, 1.0)));
    let mut is_closed = vec![true; order.size()];
    for (j, _) in members() {
        let place = order.place_of(j);
        is_closed[root_of(&mut parents, place)] &= chosen[j] && shared[place] > (1.0 - SHIFT) * diagonal[j];
    }
    let (mut components, mut indices) = (Vec::<Dependence>::new(), vec![None; order.size()]);
    for (j, sign) in members() {
        let root = root_of(&mut parents, order.place_of(j));
        if is_closed[root] {
            let index = *indices[root].get_or_insert(components.len());
            if index == components.len() {
                components.push(Dependence { entries: Vec::new(), pivot: j });
            }
            let Dependence { entries, pivot } = &mut components[index];
            entries.push((j, sign));
            // Holding the heaviest level leaves the best conditioned system.
            if sign < 0.0 && diagonal[j] > diagonal[*pivot] {
                *pivot = j;
            }
        }
    }
    components
}

/// Inverse iteration over the chosen columns that are not yet aliased.
struct Search<'a> {
    objective: &'a Objective<'a>,
    system: Elimination,
    /// The root of each column's diagonal, and zero for those that take no part.
    sizes: Vec<f64>,
    shifts: Vec<f64>,
    /// The mean weight that the Hessian gives a row.
    curvature: f64,
    /// Whether it gives none at all to some chosen column.
    is_blind: bool,
}

impl<'a> Search<'a> {
    fn new(objective: &'a Objective, hessian: &Arc<FactorHessian>, chosen: &[bool], known: &NullSpace) -> Result<Self> {
        let diagonal = hessian.diagonal();
        let (curvature, noise) = (diagonal[objective.layout.columns], &objective.statistics.noise);
        let is_blind = chosen.iter().zip(&diagonal).any(|(chosen, entry)| *chosen && *entry == 0.0);
        let mut sizes: Vec<f64> =
            diagonal.iter().zip(chosen).map(|(x, chosen)| x.sqrt() * f64::from(*chosen)).collect();
        known.aliased().for_each(|j| sizes[j] = 0.0);
        let shifts: Vec<f64> =
            (0..sizes.len()).map(|j| SHIFT * diagonal[j] + 4.0 * curvature * noise[j] * noise[j]).collect();
        let added: Vec<_> = sizes.iter().zip(&shifts).map(|(size, shift)| (*size > 0.0).then_some(*shift)).collect();
        let system = Elimination::new(objective, hessian.clone(), &added)?;
        Ok(Self { objective, system, sizes, shifts, curvature, is_blind })
    }

    fn length(&self, v: &[f64]) -> f64 {
        v.iter().zip(&self.sizes).map(|(entry, size)| (entry * size).powi(2)).sum::<f64>().sqrt()
    }

    /// One round, which scales a direction of curvature c by shift/(c + shift). The result is zero at the pivots of
    /// the `known` vectors. `None` if the solve has failed.
    fn round(&mut self, v: &[f64], known: &[(usize, Vec<f64>)]) -> Result<Option<Vec<f64>>> {
        let gradient: Vec<f64> = v.iter().zip(&self.shifts).map(|(entry, shift)| -entry * shift).collect();
        let SolvedStep { mut step, converged, .. } = self.system.solve(self.objective, &gradient, PROBE)?;
        self.objective.meter.charge(0.0, (known.len() * v.len()) as f64)?;
        known.iter().for_each(|(pivot, vector)| clear(&mut step, *pivot, vector));
        Ok(converged.then_some(step))
    }

    /// Adds the directions of no curvature, and returns whether it has found them all.
    fn probe(&mut self, dependences: &mut Vec<Dependence>) -> Result<bool> {
        let (meter, mut known) = (self.objective.meter, Vec::<(usize, Vec<f64>)>::new());
        let most_work = meter.work() + MOST_PASSES * self.objective.pass_work();
        let is_complete = 'search: loop {
            if self.is_blind || meter.work() > most_work || afford(known.len() * self.sizes.len()).is_err() {
                break false;
            }
            let entry = |(j, size): (usize, &f64)| if *size > 0.0 { scrambled(known.len(), j) / size } else { 0.0 };
            let (mut v, mut last_length) = (self.sizes.iter().enumerate().map(entry).collect::<Vec<_>>(), f64::MAX);
            // Once the length holds, one more round removes what is left of the other directions.
            let mut steady_rounds = 0;
            while steady_rounds < 2 {
                let Some(next) = self.round(&v, &known)? else { break 'search false };
                let length = self.length(&next);
                if length < VANISHED {
                    break 'search true;
                }
                steady_rounds += usize::from(length > KEPT * last_length);
                (v, last_length) = (next, length);
            }
            let weight = |j: &usize| v[*j].abs() * self.sizes[*j];
            let pivot = (0..v.len()).max_by(|a, b| weight(a).total_cmp(&weight(b))).expect("there is an intercept");
            // The reduced echelon form keeps columns in unlike units out of each other's dependences.
            known.iter_mut().for_each(|(_, earlier)| clear(earlier, pivot, &v));
            known.push((pivot, v));
        };
        for (pivot, v) in known {
            let least = NEGLIGIBLE * v[pivot].abs() * self.sizes[pivot];
            let entries = v.into_iter().enumerate().filter(|(j, entry)| entry.abs() * self.sizes[*j] > least).collect();
            dependences.push(Dependence { entries, pivot });
        }
        Ok(is_complete)
    }

    /// Whether a random combination of the dependences is no larger, on the rows, than the noise of its columns.
    fn confirms(&mut self, dependences: &[Dependence]) -> Result<bool> {
        let noise = &self.objective.statistics.noise;
        let multiple = |(index, dependence): (usize, &Dependence)| {
            let squares: f64 = dependence.entries.iter().map(|(j, weight)| (weight * noise[*j]).powi(2)).sum();
            (2.0 + scrambled(0, index)) / squares.sqrt()
        };
        let mut v = vec![0.0; noise.len()];
        add_combination(dependences, &dependences.iter().enumerate().map(multiple).collect::<Vec<_>>(), &mut v);
        for refinements_left in (0..=REFINEMENTS).rev() {
            let mut product = self.objective.gram_product(&v)?;
            let allowed: f64 = v.iter().zip(noise).map(|(entry, noise)| (entry * noise).powi(2)).sum();
            if dot(&v, &product) <= 0.25 * allowed {
                return Ok(true);
            }
            if refinements_left > 0 {
                product.iter_mut().for_each(|entry| *entry *= self.curvature);
                axpy(1.0, &self.system.solve(self.objective, &product, PROBE)?.step, &mut v);
            }
        }
        Ok(false)
    }
}

/// Subtracts the multiple of `vector` that makes `v` zero at the pivot.
fn clear(v: &mut [f64], pivot: usize, vector: &[f64]) {
    axpy(-v[pivot] / vector[pivot], vector, v);
    v[pivot] = 0.0;
}
