//! Newton's step in the free parameters by conjugate gradients, and the search along its projection.

use super::Search;
use super::preconditioner::{Diagonal, Preconditioner};
use crate::Result;
use crate::objective::moved;
use crate::simd::{axpy, dot};

/// A step that kinks stop before this length is followed by another on the smaller face.
const SHORT: f64 = 0.5;
/// The last step aims this far within the allowed slopes.
const AIM: f64 = 0.6;
const MOST_ITERATIONS: usize = 1000;

/// A step over all places, with its image.
struct Newton {
    step: Vec<f64>,
    image: Vec<f64>,
}

impl Search<'_, '_> {
    /// `forcing` is the factor by which the slopes should shrink. `has_moved` says that the gradient is out of date.
    pub(super) fn descend_on_face(
        &mut self,
        preconditioner: &mut Preconditioner,
        penalised: &[bool],
        only_unpenalised: bool,
        forcing: f64,
        mut has_moved: bool,
    ) -> Result<()> {
        for _ in 0..self.params.len() {
            let active = self.penalty.active(&self.params);
            let mut face: Vec<usize> =
                (0..active.len()).filter(|place| self.can_move[*place] && !active[*place]).collect();
            let is_mixed = face.iter().any(|place| penalised[*place]);
            if only_unpenalised {
                face.retain(|place| !penalised[*place]);
            }
            if has_moved {
                self.measure_gradient(&face)?;
            }
            let slopes = self.penalty.least_subgradient(&self.params, &self.gradient);
            let mut downhill = vec![0.0; slopes.len()];
            face.iter().for_each(|place| downhill[*place] = -slopes[*place]);
            let judged: Vec<usize> =
                face.iter().copied().filter(|place| penalised[*place] == (is_mixed && !only_unpenalised)).collect();

            let newton = match only_unpenalised && is_mixed {
                true => self.solve_face(&mut Preconditioner::default(), (&face, &judged), &downhill, 0.0)?,
                false => self.solve_face(preconditioner, (&face, &judged), &downhill, forcing)?,
            };
            if self.search_projected(&face, &downhill, newton)? >= SHORT {
                break;
            }
            has_moved = true;
        }
        Ok(())
    }

    /// Solves Hessian·step = `downhill` on the face, until the slopes that are left at the `judged` places are small.
    fn solve_face(
        &mut self,
        preconditioner: &mut Preconditioner,
        (face, judged): (&[usize], &[usize]),
        downhill: &[f64],
        forcing: f64,
    ) -> Result<Newton> {
        let mut newton = Newton { step: vec![0.0; downhill.len()], image: self.risk.image(&[], &[])? };
        let excess = |search: &Self, residual: &[f64]| {
            judged.iter().map(|place| residual[*place].abs() / search.allowed[*place]).fold(0.0, f64::max)
        };
        let first = excess(self, downhill);
        let aim = (forcing * first).max(AIM);
        if first <= aim {
            return Ok(newton);
        }
        let most = preconditioner.prepare(self, face)?.min(MOST_ITERATIONS);
        let diagonal = (!preconditioner.has_factor()).then(|| Diagonal::new(self, face));
        let pick = |values: &[f64]| face.iter().map(|place| values[*place]).collect::<Vec<f64>>();
        let (mut residual, mut direction) = (downhill.to_vec(), vec![0.0; downhill.len()]);
        let (mut last_square, mut left, mut iterations) = (f64::INFINITY, first, 0);
        while left > aim && iterations < most {
            let scaled = diagonal.as_ref().map_or_else(|| preconditioner.solve(&residual), |by| by.solve(&residual));
            let square = dot(&residual, &scaled);
            direction = moved(&scaled, square / last_square, &direction);
            if preconditioner.is_exact() {
                return Ok(Newton { image: self.risk.image(face, &pick(&direction))?, step: direction });
            }
            let (image, product) = self.risk.image_and_product(face, &pick(&direction))?;
            let mut change = vec![0.0; direction.len()];
            for (place, product) in face.iter().zip(product) {
                change[*place] = product + self.added(*place) * direction[*place];
            }
            if !self.penalty.is_separable() {
                let mut of_groups = vec![0.0; direction.len()];
                self.penalty.add_group_product(&self.params, &direction, &mut of_groups);
                face.iter().for_each(|place| change[*place] += of_groups[*place]);
            }
            let length = square / dot(&direction, &change);
            if !(length > 0.0 && length.is_finite()) {
                break;
            }
            axpy(length, &direction, &mut newton.step);
            axpy(length, &image, &mut newton.image);
            axpy(-length, &change, &mut residual);
            (last_square, left, iterations) = (square, excess(self, &residual), iterations + 1);
        }
        preconditioner.note(iterations, (first / left.max(aim)).log10());
        Ok(newton)
    }

    /// Follows the step, with each parameter stopping at its kink or bound, to the model's first minimum: the
    /// generalised Cauchy point of Byrd, Lu, Nocedal and Zhu (1995). Returns the length at which kinks ended it.
    fn search_projected(&mut self, face: &[usize], downhill: &[f64], newton: Newton) -> Result<f64> {
        let Newton { step, mut image } = newton;
        let kink_of = |place: &usize| (self.penalty.next_kink(*place, self.params[*place], step[*place]), *place);
        let mut kinks: Vec<((f64, f64), usize)> = face.iter().map(kink_of).filter(|((at, _), _)| *at <= 1.0).collect();
        if kinks.is_empty() {
            let mut to = moved(&self.params, 1.0, &step);
            self.penalty.stop_at_kinks(&self.params, &mut to);
            self.advance(to, &step, &image)?;
            return Ok(1.0);
        }
        kinks.sort_by(|((a, _), _), ((b, _), _)| a.total_cmp(b));

        // `image` is that of the parameters that still move, and `of_stopped` that of the others' whole steps.
        let (mut of_stopped, mut stopped) = (self.risk.image(&[], &[])?, 0);
        let (mut length, mut curvature) = (0.0, dot(downhill, &step));
        let mut slope = -curvature;
        for ((at, _), place) in kinks.iter().copied() {
            if !(slope < 0.0 && curvature > 0.0) || length - slope / curvature < at {
                break;
            }
            let (own, added) = (step[place], self.added(place));
            let moving = self.risk.product_entry(&image, place) + added * own;
            let own_slope = at * moving + self.risk.product_entry(&of_stopped, place) - downhill[place];
            slope += (at - length) * curvature - own * own_slope;
            curvature += own * (own * self.own_curvature(place, true) - 2.0 * moving);
            self.risk.add_to_image(place, -own, &mut image);
            self.risk.add_to_image(place, at * own, &mut of_stopped);
            (length, stopped) = (at, stopped + 1);
        }
        if slope < 0.0 && curvature > 0.0 {
            length = (length - slope / curvature).min(1.0);
        }

        let mut taken: Vec<f64> = step.iter().map(|step| length * step).collect();
        let mut to = moved(&self.params, 1.0, &taken);
        self.penalty.stop_at_kinks(&self.params, &mut to);
        for ((_, value), place) in kinks[..stopped].iter().copied() {
            (to[place], taken[place]) = (value, value - self.params[place]);
        }
        // On dependent columns the step is huge, and what is left of its image has lost its digits.
        let image = self.risk.image(face, &face.iter().map(|place| taken[*place]).collect::<Vec<_>>())?;
        let is_whole = self.advance(to, &taken, &image)? == 1.0;
        Ok(if is_whole && stopped > 0 { length } else { 1.0 })
    }
}
