//! Limited-memory BFGS (Liu and Nocedal 1989). Under L1, groups and bounds it is orthant-wise: OWL-QN (Andrew and
//! Gao 2007).

use std::borrow::Cow;
use std::collections::VecDeque;

use super::line_search::search_orthant_wise;
use super::{Progress, Solver, Traits};
use crate::Result;
use crate::objective::{Descent, Objective, Point, difference};
use crate::simd::{axpy, dot};

/// How many steps it remembers. More seldom save a pass.
const MEMORY: usize = 10;
/// Its gradient does not shrink at every step, and a certificate may need it far below what the values can show.
const PATIENCE: usize = 40;

/// A step, and the change of gradient over it.
struct Pair {
    step: Vec<f64>,
    change: Vec<f64>,
}

#[derive(Default)]
pub struct Lbfgs {
    /// The latest first.
    pairs: VecDeque<Pair>,
    descent: Option<Descent>,
}

impl Lbfgs {
    /// The two-loop recursion, within the parameters that can move.
    fn direction<'a>(&'a self, at: &'a Descent) -> Vec<f64> {
        let moving: Vec<usize> = (0..at.slopes.len()).filter(|i| at.inverse_curvatures[*i] > 0.0).collect();
        let pick = |values: &'a [f64]| match moving.len() == values.len() {
            true => Cow::Borrowed(values),
            false => moving.iter().map(|i| values[*i]).collect(),
        };
        let (inverses, mut direction) = (pick(&at.inverse_curvatures), pick(&at.slopes).into_owned());
        let (mut used, mut scale) = (Vec::new(), None);
        for pair in &self.pairs {
            let (step, change) = (pick(&pair.step), pick(&pair.change));
            let curvature = dot(&step, &change);
            if curvature > 0.0 {
                let weighted_square = || change.iter().zip(&*inverses).map(|(y, inverse)| y * y * inverse).sum::<f64>();
                scale.get_or_insert_with(|| curvature / weighted_square());
                let share = dot(&step, &direction) / curvature;
                axpy(-share, &change, &mut direction);
                used.push((step, change, curvature, share));
            }
        }
        direction.iter_mut().zip(&*inverses).for_each(|(entry, inverse)| *entry *= inverse * scale.unwrap_or(1.0));
        for (step, change, curvature, share) in used.into_iter().rev() {
            axpy(share - dot(&change, &direction) / curvature, &step, &mut direction);
        }
        let mut full = vec![0.0; at.slopes.len()];
        moving.iter().zip(direction).for_each(|(i, entry)| full[*i] = -entry);
        full
    }
}

impl Solver for Lbfgs {
    fn traits(&self) -> Traits {
        Traits { patience: Some(PATIENCE), is_exacting: false, needs_smoothing: true }
    }

    fn begin(&mut self, objective: &Objective, params: Vec<f64>) -> Result<Point> {
        self.pairs.clear();
        objective.evaluate(params)
    }

    fn predict(&mut self, objective: &Objective, point: &mut Point, _aim: f64) -> Result<f64> {
        Ok(self.descent.insert(Descent::new(objective, point)).estimate)
    }

    fn step(&mut self, objective: &Objective, point: &Point, _report: &dyn Fn(f64)) -> Result<Progress> {
        let descent = self.descent.take().expect("`predict` comes first");
        let Some((next, _)) = search_orthant_wise(objective, point, &descent, self.direction(&descent))? else {
            let has_memory = !std::mem::take(&mut self.pairs).is_empty();
            return Ok(if has_memory { Progress::Adjusted } else { Progress::Stuck });
        };
        let (step, mut change) = (difference(&next.params, &point.params), difference(&next.gradient, &point.gradient));
        objective.penalty.add_group_product(&next.params, &step, &mut change);
        self.pairs.push_front(Pair { step, change });
        self.pairs.truncate(MEMORY);
        Ok(Progress::Moved(next))
    }
}
