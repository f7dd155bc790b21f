//! Limited-memory BFGS (Liu and Nocedal 1989). Under L1, groups and bounds it is orthant-wise: OWL-QN (Andrew and
//! Gao 2007).

use std::collections::VecDeque;

use super::line_search::search_orthant_wise;
use super::{Progress, Solver, Traits};
use crate::objective::{Descent, Objective, Point};
use crate::simd::{axpy, dot};
use crate::{Result, Watch, parallel};

/// How many steps it remembers, as is usual.
const MEMORY: usize = 10;
/// `Auto` remembers between these many, at this share of the work of a pass.
const AFFORDABLE_MEMORY: (usize, usize) = (3, 60);
const RECURSION_SHARE: f64 = 0.2;
/// Its gradient does not shrink at every step, and a certificate may need it far below what the values can show.
const PATIENCE: usize = 40;

/// A step, and the change of gradient over it.
struct Pair {
    step: Vec<f64>,
    change: Vec<f64>,
    /// Their product.
    curvature: f64,
}

impl Pair {
    fn new(step: Vec<f64>, change: Vec<f64>) -> Self {
        Self { curvature: dot(&step, &change), step, change }
    }
}

/// The latest pairs, the latest first.
pub(super) struct Memory {
    pairs: VecDeque<Pair>,
    length: usize,
}

impl Default for Memory {
    fn default() -> Self {
        Self { pairs: VecDeque::new(), length: MEMORY }
    }
}

impl Memory {
    /// As long as it can be while the recursion takes a small share of a pass.
    pub fn affordable(objective: &Objective) -> Self {
        let length = RECURSION_SHARE * objective.pass_work() / (4 * objective.layout.size()) as f64;
        Self { length: (length as usize).clamp(AFFORDABLE_MEMORY.0, AFFORDABLE_MEMORY.1), ..Self::default() }
    }

    /// The two-loop recursion. `precondition` multiplies a vector by the inverse Hessian that the pairs correct.
    pub fn direction(&self, slopes: &[f64], precondition: impl FnOnce(&mut Vec<f64>)) -> Vec<f64> {
        let mut direction: Vec<f64> = slopes.iter().map(|slope| -slope).collect();
        let mut shares = Vec::new();
        for pair in self.pairs.iter().filter(|pair| pair.curvature > 0.0) {
            let share = dot(&pair.step, &direction) / pair.curvature;
            axpy(-share, &pair.change, &mut direction);
            shares.push((pair, share));
        }
        precondition(&mut direction);
        for (pair, share) in shares.into_iter().rev() {
            axpy(share - dot(&pair.change, &direction) / pair.curvature, &pair.step, &mut direction);
        }
        direction
    }

    /// As `direction`, from a diagonal that is scaled to agree with the latest pair.
    pub fn scaled_direction(&self, slopes: &[f64], inverses: &[f64]) -> Vec<f64> {
        let scale = self.pairs.iter().find(|pair| pair.curvature > 0.0).map_or(1.0, |pair| {
            pair.curvature / pair.change.iter().zip(inverses).map(|(y, inverse)| y * y * inverse).sum::<f64>()
        });
        self.direction(slopes, |vector| {
            vector.iter_mut().zip(inverses).for_each(|(entry, inverse)| *entry *= scale * inverse)
        })
    }

    /// As `direction`, with the inverse Hessian scaled to agree with the latest pair (Oren and Luenberger 1974).
    pub fn rescaled_direction(
        &self,
        slopes: &[f64],
        precondition: impl Fn(&mut Vec<f64>) + Sync,
        watch: &Watch,
    ) -> Vec<f64> {
        let scale = || {
            self.pairs.iter().find(|pair| pair.curvature > 0.0).map_or(1.0, |pair| {
                let mut step = pair.change.clone();
                precondition(&mut step);
                pair.curvature / dot(&step, &pair.change)
            })
        };
        self.direction(slopes, |vector| {
            let ((), scale) = parallel::join(watch, || precondition(vector), scale);
            vector.iter_mut().for_each(|entry| *entry *= scale);
        })
    }

    /// The pairs within some of the parameters.
    fn within(&self, kept: &[usize]) -> Self {
        Self {
            pairs: self.pairs.iter().map(|pair| Pair::new(pick(&pair.step, kept), pick(&pair.change, kept))).collect(),
            ..*self
        }
    }

    /// Learns from a line search. If that found nothing, it forgets all for another try.
    pub fn follow(&mut self, objective: &Objective, from: &Point, found: Option<(Point, f64)>) -> Progress {
        let Some((next, _)) = found else {
            return if std::mem::take(&mut self.pairs).is_empty() { Progress::Stuck } else { Progress::Adjusted };
        };
        // The oldest pair lends its memory, which a long vector would have to get from the system anew.
        let oldest = if self.pairs.len() >= self.length { self.pairs.pop_back() } else { None };
        let (mut step, mut change) = oldest.map(|pair| (pair.step, pair.change)).unwrap_or_default();
        for (out, to, from) in [(&mut step, &next.params, &from.params), (&mut change, &next.gradient, &from.gradient)]
        {
            out.clear();
            out.extend(to.iter().zip(from).map(|(to, from)| to - from));
        }
        objective.penalty.add_group_product(&next.params, &step, &mut change);
        self.pairs.push_front(Pair::new(step, change));
        Progress::Moved(next)
    }
}

fn pick(values: &[f64], kept: &[usize]) -> Vec<f64> {
    kept.iter().map(|i| values[*i]).collect()
}

#[derive(Default)]
pub struct Lbfgs {
    memory: Memory,
    descent: Option<Descent>,
}

impl Lbfgs {
    /// Within the parameters that can move.
    fn direction(&self, at: &Descent) -> Vec<f64> {
        let moving: Vec<usize> = (0..at.slopes.len()).filter(|i| at.inverse_curvatures[*i] > 0.0).collect();
        if moving.len() == at.slopes.len() {
            return self.memory.scaled_direction(&at.slopes, &at.inverse_curvatures);
        }
        let (slopes, inverses) = (pick(&at.slopes, &moving), pick(&at.inverse_curvatures, &moving));
        let mut direction = vec![0.0; at.slopes.len()];
        moving
            .iter()
            .zip(self.memory.within(&moving).scaled_direction(&slopes, &inverses))
            .for_each(|(i, entry)| direction[*i] = entry);
        direction
    }
}

impl Solver for Lbfgs {
    fn traits(&self) -> Traits {
        Traits { patience: Some(PATIENCE), is_exacting: false, needs_smoothing: true }
    }

    fn begin(&mut self, objective: &Objective, params: Vec<f64>) -> Result<Point> {
        self.memory = Memory::default();
        objective.evaluate(params)
    }

    fn predict(&mut self, objective: &Objective, point: &mut Point, _aim: f64) -> Result<f64> {
        Ok(self.descent.insert(Descent::new(objective, point)).estimate)
    }

    fn step(&mut self, objective: &Objective, point: &Point, _report: &dyn Fn(f64)) -> Result<Progress> {
        let descent = self.descent.take().expect("`predict` comes first");
        let found = search_orthant_wise(objective, point, &descent, self.direction(&descent))?;
        Ok(self.memory.follow(objective, point, found))
    }
}
