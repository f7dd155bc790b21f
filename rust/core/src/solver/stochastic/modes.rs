//! Sparse updates where the recursion is linear: SGD and SVRG with momentum, averaging and one ridge for all columns.
//!
//! Between the batches that touch them, all coefficients obey one linear recurrence in (coefficient, velocity). So
//! each is stored as its amplitudes in two solutions of that recurrence, the *modes*, and needs no work until it is
//! touched. With one mode this is the scaled weight vector of Bottou (2012) and Xu (2011). The second mode is found
//! backwards, as in Miller's algorithm, since going forwards it would turn into the first.

use super::Rule;
use super::batch::weighted_slopes;
use super::reader::Reader;
use super::run::Run;
use crate::Result;
use crate::data::room;
use crate::kernel::{Stream, Tile};
use crate::simd::{axpy, sum};

/// A stretch of updates ends before a mode has shrunk by more than this factor, and could underflow.
const LEAST_SIZE: f64 = 1e-200;

/// A coefficient and its velocity.
type Pair = [f64; 2];

/// The two modes after some updates of a stretch.
#[derive(Clone, Copy)]
struct Modes {
    pairs: [Pair; 2],
    /// For each, the sum of its coefficient over the later updates of the stretch.
    later: [f64; 2],
}

impl Modes {
    /// The two amplitudes of a pair, and what it will add to the sum of the later iterates.
    fn amplitudes(&self, [coefficient, velocity]: Pair) -> [f64; 3] {
        let [a, b] = self.pairs;
        let determinant = a[0] * b[1] - a[1] * b[0];
        let first = (coefficient * b[1] - velocity * b[0]) / determinant;
        let second = (velocity * a[0] - coefficient * a[1]) / determinant;
        [first, second, first * self.later[0] + second * self.later[1]]
    }
}

/// The modes before the first step, and after as many of the steps as they last for.
/// SVRG's full gradient takes the place of the velocity, and never changes.
fn plan(steps: impl Iterator<Item = f64> + Clone, rule: Rule, ridge: f64) -> Vec<Modes> {
    let momentum = rule.momentum();
    let (mut all, mut shrinkage) = (vec![Modes { pairs: [[1.0, 0.0], [0.0, 1.0]], later: [0.0; 2] }], 1.0);
    for step in steps.clone() {
        let [[coefficient, velocity], second] = all[all.len() - 1].pairs;
        let velocity = momentum * velocity + ridge * coefficient;
        let first = [coefficient - step * velocity, if momentum > 0.0 { velocity } else { 0.0 }];
        let drift = second[0] * (1.0 - step * ridge) - if rule == Rule::Svrg { step } else { 0.0 };
        shrinkage *= if momentum > 0.0 { momentum } else { (1.0 - step * ridge).abs() };
        if shrinkage < LEAST_SIZE {
            break;
        }
        all.push(Modes { pairs: [first, [drift, 1.0]], later: [0.0; 2] });
    }
    let steps: Vec<f64> = steps.take(all.len() - 1).collect();
    if momentum > 0.0 {
        // The second mode ends at a right angle to the first, if velocities are measured by the moves that they make.
        let ([coefficient, velocity], step) = (all[steps.len()].pairs[0], sum(&steps) / steps.len().max(1) as f64);
        let size = coefficient.hypot(step * velocity);
        all[steps.len()].pairs[1] = [-step * step * velocity / size, coefficient / size];
    }
    for (t, step) in steps.iter().enumerate().rev() {
        let Modes { pairs: [first, second], later } = all[t + 1];
        all[t].later = [later[0] + first[0], later[1] + second[0]];
        if momentum > 0.0 {
            let coefficient = second[0] + step * second[1];
            all[t].pairs[1] = [coefficient, (second[1] - ridge * coefficient) / momentum];
        }
    }
    all
}

/// Whether the run's recursion is linear, and the same for all coefficients but for their scales.
pub fn suits(run: &Run) -> bool {
    let recursion = &run.recursion;
    let has_one_ridge = !recursion.has_ridge || recursion.is_textbook() && run.common_ridge().is_some();
    !matches!(recursion.rule, Rule::Adam { .. }) && recursion.penalty.is_smooth() && has_one_ridge
}

/// What is stored for a coefficient.
#[derive(Clone, Copy, PartialEq)]
enum Slot {
    First = 0,
    Second = 1,
    /// The sum that the iterates will have at the end of the stretch.
    Total = 2,
    /// The coefficient at SVRG's anchor.
    Anchor = 3,
}

/// Takes up to so many whole batches. Returns how many, which is zero if the first step cancels the coefficients.
pub fn consume(run: &mut Run, reader: &mut Reader, batches: usize) -> Result<usize> {
    let (first_update, ridge, scale) = (run.state.updates, run.common_ridge().unwrap_or(0.0), run.row_share());
    let Run { objective, recursion, state, steps, anchor, batch_size: rows, .. } = run;
    let (layout, rows, has_momentum) = (objective.layout, *rows, recursion.rule.momentum() > 0.0);
    let (outputs, is_svrg) = (layout.outputs, recursion.rule == Rule::Svrg);
    let all = plan((first_update..first_update + batches).map(|update| steps.at(update)[0]), recursion.rule, ridge);
    let needs = [true, has_momentum || is_svrg, !state.total.is_empty(), is_svrg];
    let slots = [Slot::First, Slot::Second, Slot::Total, Slot::Anchor];
    let slots: Vec<Slot> = slots.into_iter().filter(|slot| needs[*slot as usize]).collect();

    // The kernels take each slot for K more outputs.
    let width = slots.len() * outputs;
    let place = |i: usize, slot: usize| i + (layout.column_of(i) * (slots.len() - 1) + slot) * outputs;
    let unit = |i: usize| recursion.scales.get(i).copied().unwrap_or(1.0);
    let mut cells = vec![0.0; layout.columns * width];
    for i in layout.coefficients() {
        let velocity = state.velocity.get(i).or(recursion.full_gradient.get(i)).unwrap_or(&0.0);
        let [first, second, later] = all[0].amplitudes([state.params[i], unit(i) * velocity]);
        let values = [first, second, later + state.total.get(i).unwrap_or(&0.0), *anchor.get(i).unwrap_or(&0.0)];
        slots.iter().enumerate().for_each(|(at, slot)| cells[place(i, at)] = values[*slot as usize]);
    }

    let (mut buffer, mut tile, len) = (Vec::new(), Tile::default(), rows * outputs);
    let (products, rest) = room(&mut buffer, rows * width + 3 * len).split_at_mut(rows * width);
    let (scores, rest) = rest.split_at_mut(len);
    let (slopes, anchor_slopes) = rest.split_at_mut(len);
    reader.each_batch(rows, all.len() - 1, |update, batch| {
        let (before, after, stream) = (&all[update], &all[update + 1], Stream::Before(&[]));
        products.fill(0.0);
        batch.x.add_scores(objective.shift(), &cells, products, stream, &mut tile);
        let mut slopes_at = |params: &[f64], factors: [f64; 4], slopes: &mut [f64]| {
            scores
                .chunks_exact_mut(rows)
                .zip(&params[layout.intercepts()])
                .for_each(|(z, intercept)| z.fill(*intercept));
            scores.iter_mut().zip(batch.offset).for_each(|(score, offset)| *score += offset);
            for (slot, products) in slots.iter().zip(products.chunks_exact(len)) {
                let factor = factors[*slot as usize];
                scores.iter_mut().zip(products).for_each(|(score, product)| *score += factor * product);
            }
            weighted_slopes(objective.loss, batch, scores, scale, slopes)
        };
        slopes_at(&state.params, [before.pairs[0][0], before.pairs[1][0], 0.0, 0.0], slopes)?;
        if is_svrg {
            slopes_at(anchor, [0.0, 0.0, 0.0, 1.0], anchor_slopes)?;
            axpy(-1.0, anchor_slopes, slopes);
        }

        let step = steps.at(state.updates)[0];
        let [first, second, later] = after.amplitudes([-step, f64::from(has_momentum)]);
        for (slot, changes) in slots.iter().zip(products.chunks_exact_mut(len)) {
            let factor = [first, second, later - step, 0.0][*slot as usize];
            changes.iter_mut().zip(&*slopes).for_each(|(change, slope)| *change = factor * slope);
        }
        if recursion.is_textbook() {
            batch.x.add_transposed(objective.shift(), products, &mut cells, stream, &tile);
        } else {
            // All outputs of a column have one scale.
            (0..rows).for_each(|row| {
                batch.x.each_in_row(row, objective.shift(), |j, x| {
                    let (x, changes) = (x * unit(j * outputs), products[row..].iter().step_by(rows));
                    cells[j * width..][..width].iter_mut().zip(changes).for_each(|(cell, change)| *cell += x * change);
                })
            });
        }
        let intercepts = layout.coefficients().end..objective.fitted_parameters();
        intercepts.zip(slopes.chunks_exact(rows)).for_each(|(i, slopes)| state.gradient[i] = slopes.iter().sum());
        recursion.apply_to(state, layout.intercepts(), step);
        Ok(())
    })?;

    let [a, b] = all[all.len() - 1].pairs;
    for i in layout.coefficients() {
        let mut values = [0.0; 4];
        slots.iter().enumerate().for_each(|(at, slot)| values[*slot as usize] = cells[place(i, at)]);
        let [first, second, total, _] = values;
        state.params[i] = first * a[0] + second * b[0];
        state.total.get_mut(i).into_iter().for_each(|own| *own = total);
        if has_momentum && unit(i) > 0.0 {
            state.velocity[i] = (first * a[1] + second * b[1]) / unit(i);
        }
    }
    Ok(all.len() - 1)
}
