//! Finds all that separation leaves undetermined.
//!
//! In the limit of a separating direction, the rows that it moves have no loss, and the other rows are *held*. What the
//! held rows identify converges to their own fit, and has their errors (Geyer 2009). A candidate is rectified as in
//! `certify/separation.rs`, by Newton's method on the `Recession` of the loss.

use super::hessian::{Hessian, Site, Space};
use super::inverse::{Dependence, Inverse};
use crate::Result;
use crate::loss::{Form, Loss};
use crate::objective::Meter;

/// Newton's step along a flat tail is about 1, or less under a probit. One that moves no score by this much follows none.
const LEAST_MOVE: f64 = 1e-3;
/// A known direction outweighs a new candidate by this much, so that its own rows stay separated.
const LEAD: f64 = 1e3;

pub struct Separation {
    /// Of the rows with equal curvatures. Its flat directions are those of aliased columns.
    pub of_all: Inverse,
    /// Likewise of the held rows, over the places that the first kept.
    pub of_held: Inverse,
    /// Of the fit's own Hessian, over the places that the second kept.
    pub inverse: Inverse,
}

struct Search<'a> {
    space: &'a Space<'a>,
    loss: &'a dyn Loss,
}

impl Search<'_> {
    /// Of the rows that this direction holds.
    fn invert_held(&self, direction: &[f64], places: &[usize], rule: Dependence) -> Result<Inverse> {
        let site = Site { loss: self.loss, form: Form::Recession, params: direction };
        self.space.invert(site, &self.space.measure(site)?, places, rule)
    }

    /// Projects a candidate until it moves no row that it holds. A held row stays held, so the rank only grows.
    fn rectify(&self, mut direction: Vec<f64>, of_all: &Inverse) -> Result<(Vec<f64>, Inverse)> {
        let rule = if of_all.is_well_conditioned { Dependence::ByMatrix } else { Dependence::Unexpected };
        let mut last_rank = None;
        direction.iter_mut().zip(self.space.penalty.penalised()).for_each(|(entry, is_penalised)| {
            *entry = if is_penalised { 0.0 } else { *entry };
        });
        loop {
            let of_held = self.invert_held(&direction, &of_all.kept, rule)?;
            let rank = of_held.kept.len();
            self.space.parameters.iter().zip(&of_held.step).for_each(|(i, step)| direction[*i] += step);
            if rank == of_all.kept.len() || last_rank.is_some_and(|last| rank <= last) {
                return Ok((direction, of_held));
            }
            last_rank = Some(rank);
        }
    }
}

/// The first candidate is the solution itself. While Newton's step still follows a tail, that is the next.
pub fn find(space: &Space, loss: &dyn Loss, hessian: &Hessian, rule: Dependence) -> Result<Separation> {
    let (search, meter) = (Search { space, loss }, &Meter::default());
    let of_all = search.invert_held(&vec![0.0; space.fitted.params.len()], &space.moving, rule)?;
    let (mut direction, mut of_held) = search.rectify(space.fitted.params.to_vec(), &of_all)?;
    loop {
        let inverse = space.invert(space.solution(), hessian, &of_held.kept, Dependence::Unexpected)?;
        let mut step = vec![0.0; direction.len()];
        space.parameters.iter().zip(&inverse.step).for_each(|(i, entry)| step[*i] = *entry);
        if space.objective(meter)?.largest_move(&step) < LEAST_MOVE {
            return Ok(Separation { of_all, of_held, inverse });
        }
        let candidate = step.iter().zip(&direction).map(|(step, known)| step + LEAD * known).collect();
        let (wider, of_fewer) = search.rectify(candidate, &of_all)?;
        if of_fewer.kept.len() >= of_held.kept.len() {
            return Ok(Separation { of_all, of_held, inverse });
        }
        // Scaled back, it leaves the rounding of the held rows' moves as small as it was.
        (direction, of_held) = (wider.into_iter().map(|entry| entry / LEAD.sqrt()).collect(), of_fewer);
    }
}
