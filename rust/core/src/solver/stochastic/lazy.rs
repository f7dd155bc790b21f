//! Sparse updates where the recursion is not linear. A coefficient catches up on the updates that it has missed when a
//! batch next touches it: the lazy updates of Carpenter (2008).

use super::Rule;
use super::reader::Reader;
use super::recursion::{Recursion, State};
use super::run::Run;
use crate::Result;
use crate::kernel::Stream;
use crate::simd::{V, dispatch, fold, inlined};

/// A stretch ends before the running product of the ridge's factors can underflow.
const LEAST_PRODUCT: f64 = 1e-100;
/// Adam's moves are summed by a series in ε/√u. With so many terms it is exact to rounding up to the second figure.
const SERIES: (usize, f64) = (6, 2e-3);
/// A mean of gradients that has decayed by this factor no longer moves its parameter.
const SPENT: f64 = 1e-17;

/// What happens to a parameter over a stretch of updates while its slope is zero.
trait Drift {
    /// How many updates it covers.
    fn updates(&self) -> usize;

    /// Takes parameter i from the state after `then` updates of the stretch to that after `now`.
    fn catch_up(&self, recursion: &Recursion, state: &mut State, i: usize, then: usize, now: usize);
}

/// Under SGD without momentum. A ridge shrinks all coefficients by one running product. Measured against that
/// product, the L1 steps add up.
struct Shrinkage(Vec<Clock>);

#[derive(Clone, Copy)]
struct Clock {
    product: f64,
    /// The sum of the steps, each divided by the product at its time.
    steps: f64,
    /// The sums over the later updates of `product`, and of `product` × `steps`.
    later: [f64; 2],
}

impl Shrinkage {
    fn new(steps: impl Iterator<Item = f64>, ridge: f64) -> Self {
        let mut clocks = vec![Clock { product: 1.0, steps: 0.0, later: [0.0; 2] }];
        for step in steps {
            let last = clocks[clocks.len() - 1];
            let product = last.product * (1.0 - step * ridge);
            if product < LEAST_PRODUCT {
                break;
            }
            clocks.push(Clock { product, steps: last.steps + step / product, ..last });
        }
        for t in (1..clocks.len()).rev() {
            let Clock { product, steps, later } = clocks[t];
            clocks[t - 1].later = [later[0] + product, later[1] + product * steps];
        }
        Self(clocks)
    }
}

impl Drift for Shrinkage {
    fn updates(&self) -> usize {
        self.0.len() - 1
    }

    #[inline]
    fn catch_up(&self, recursion: &Recursion, state: &mut State, i: usize, then: usize, now: usize) {
        let (penalty, from, to) = (&recursion.penalty, self.0[then], self.0[now]);
        let (scale, start) = (recursion.scales.get(i).unwrap_or(&1.0), state.params[i] / from.product);
        let elapsed = scale * (to.steps - from.steps);
        // With a step for each column there is no common product, so the ridge takes one implicit step.
        let own_factor = if recursion.is_textbook() { 1.0 } else { 1.0 / (1.0 + elapsed * penalty.ridge()[i]) };
        state.params[i] = penalty.clamp(i, own_factor * to.product * penalty.shrink(i, start, elapsed));
        if !state.total.is_empty() && start != 0.0 {
            let rate = scale * penalty.l1(i);
            let is_alive = |clock: &Clock| rate * (clock.steps - from.steps) < start.abs();
            let last = if is_alive(&to) { to } else { self.0[then + self.0[then + 1..now].partition_point(is_alive)] };
            let [products, moments] = [0, 1].map(|k| from.later[k] - last.later[k]);
            let missed = start * products - rate.copysign(start) * (moments - from.steps * products);
            state.total[i] += 0.5 * (1.0 + own_factor) * missed;
        }
    }
}

/// Under Adam without a penalty, where a parameter coasts on its decaying means m and u.
///
/// Its move k updates after the last touch, at update t, is step·m·β₁ᵏ/(1 − β₁ᵗ)/(√u·a + ε), where
/// a = √(β₂ᵏ/(1 − β₂ᵗ)). As a power series in ε/√u, the sum of these moves has the same terms for all parameters.
struct Coasting {
    epsilon: f64,
    /// For each update, step/(1 − β₁ᵗ) and 1/√(1 − β₂ᵗ).
    steps: Vec<f64>,
    corrections: Vec<f64>,
    /// For each k, β₁ᵏ and √β₂ᵏ.
    decays: [Vec<f64>; 2],
    /// For each k until m is spent, the factor by which each term of the series has decayed.
    term_decays: Vec<[f64; SERIES.0]>,
    /// After each update, the terms of the series for all the moves that are left in the stretch.
    terms: Vec<[f64; SERIES.0]>,
}

/// The factor by which each term of the series decays in one update.
fn term_decay(beta1: f64, beta2: f64) -> [f64; SERIES.0] {
    std::array::from_fn(|power| beta1 / beta2.sqrt().powi(power as i32 + 1))
}

impl Coasting {
    fn new(
        steps: impl Iterator<Item = f64>,
        [beta1, beta2, epsilon]: [f64; 3],
        recursion: &Recursion,
        from: &State,
    ) -> Self {
        let mut clock = State { biases: from.biases, ..State::default() };
        let corrected = |step: f64| {
            let [first, second] = recursion.begin_update(&mut clock);
            (step * first, second)
        };
        let (steps, corrections): (Vec<f64>, Vec<f64>) = steps.map(corrected).unzip();
        let powers = |base: f64| {
            let next = |power: &f64| Some(if *power > f64::MIN_POSITIVE.sqrt() { power * base } else { 0.0 });
            std::iter::successors(Some(1.0), next).take(steps.len() + 1).collect()
        };
        let decay = term_decay(beta1, beta2);
        let decayed =
            |last: &[f64; SERIES.0]| (last[SERIES.0 - 1] > SPENT).then(|| std::array::from_fn(|p| last[p] * decay[p]));
        let term_decays = std::iter::successors(Some([1.0; SERIES.0]), decayed).take(steps.len() + 1).collect();
        let mut terms = vec![[0.0; SERIES.0]; steps.len() + 1];
        for t in (0..steps.len()).rev() {
            let own = |p: usize| steps[t] / corrections[t].powi(p as i32 + 1);
            terms[t] = std::array::from_fn(|p| decay[p] * (own(p) + terms[t + 1][p]));
        }
        Self { epsilon, decays: [powers(beta1), powers(beta2.sqrt())], steps, corrections, term_decays, terms }
    }

    /// The sum of the moves for m = 1, one by one.
    #[cold]
    fn summed(&self, root: f64, epsilon: f64, then: usize, now: usize) -> f64 {
        let steps = &self.steps[then..now.min(then + self.term_decays.len())];
        let inputs = [steps, &self.corrections[then..], &self.decays[0][1..], &self.decays[1][1..]];
        dispatch!(|simd| {
            let moved = inlined!(|[step, correction, first, second]: [V<_>; 4]| {
                [step * first / (second * correction).mul_add(root, epsilon)]
            });
            fold(simd, inputs, moved)[0]
        })
    }
}

impl Drift for Coasting {
    fn updates(&self) -> usize {
        self.steps.len()
    }

    #[inline]
    fn catch_up(&self, recursion: &Recursion, state: &mut State, i: usize, then: usize, now: usize) {
        let (mean, square) = (state.velocity[i], state.squares[i]);
        if mean != 0.0 {
            let (inverse, epsilon) = (1.0 / square.sqrt(), self.epsilon * recursion.slope_units.get(i).unwrap_or(&1.0));
            let moved = if epsilon * inverse <= SERIES.1 {
                let decay = self.term_decays.get(now - then).unwrap_or(&[0.0; SERIES.0]);
                let term = |p: usize| self.terms[then][p] - decay[p] * self.terms[now][p];
                inverse * (0..SERIES.0).rev().fold(0.0, |sum, p| term(p) - epsilon * inverse * sum)
            } else {
                self.summed(square.sqrt(), epsilon, then, now)
            };
            state.params[i] -= recursion.scales.get(i).unwrap_or(&1.0) * mean * moved;
        }
        state.velocity[i] = mean * self.decays[0][now - then];
        state.squares[i] = square * self.decays[1][now - then].powi(2);
    }
}

/// Whether the run's missed updates have a closed form.
pub fn suits(run: &Run) -> bool {
    let Recursion { rule, penalty, has_ridge, .. } = &run.recursion;
    match *rule {
        Rule::Sgd { momentum, average } => {
            let has_clock = !run.recursion.is_textbook() || run.common_ridge().is_some();
            momentum == 0.0 && penalty.is_separable() && has_clock && (average == 0.0 || penalty.allows_zero())
        }
        Rule::Adam { beta1, beta2, .. } => {
            penalty.is_smooth() && !has_ridge && term_decay(beta1, beta2)[SERIES.0 - 1] < 1.0
        }
        Rule::Svrg => false,
    }
}

/// Takes up to so many whole batches. Returns how many, which is zero if the first step cancels the coefficients.
pub fn consume(run: &mut Run, reader: &mut Reader, batches: usize) -> Result<usize> {
    let steps = (run.state.updates..run.state.updates + batches).map(|update| run.steps.at(update)[0]);
    if let Rule::Adam { beta1, beta2, epsilon } = run.recursion.rule {
        let drift = Coasting::new(steps, [beta1, beta2, epsilon], &run.recursion, &run.state);
        return consume_with(run, reader, &drift);
    }
    let drift = Shrinkage::new(steps, run.common_ridge().filter(|_| run.recursion.is_textbook()).unwrap_or(0.0));
    consume_with(run, reader, &drift)
}

fn consume_with(run: &mut Run, reader: &mut Reader, drift: &impl Drift) -> Result<usize> {
    let scale = run.row_share();
    let Run { objective, recursion, state, steps, workspace, batch_size, .. } = run;
    let layout = objective.layout;
    // For each column, the updates of the stretch that it has had, or will have had after the current batch.
    let (mut stamps, mut touched) = (vec![0u32; layout.columns], Vec::new());
    let catch_up = |state: &mut State, column: usize, then: usize, now: usize| {
        if then < now {
            layout.parameters_of(column).for_each(|i| drift.catch_up(recursion, state, i, then, now));
        }
    };
    reader.each_batch(*batch_size, drift.updates(), |now, batch| {
        let mut touch = |column: usize| {
            let then = std::mem::replace(&mut stamps[column], now as u32 + 1) as usize;
            if then <= now {
                touched.push((column, then));
            }
        };
        (0..batch.x.dense.columns).for_each(&mut touch);
        batch.x.sparse.iter().for_each(|sparse| sparse.each(&[], |_, j, _| touch(batch.x.dense.columns + j)));
        touched.iter().for_each(|(column, then)| catch_up(state, *column, *then, now));
        let State { params, gradient, .. } = state;
        workspace.add(
            objective,
            (batch, Stream::Before(&[])),
            &params[..layout.size()],
            scale,
            &mut gradient[..layout.size()],
        )?;
        let columns = touched.drain(..).map(|(column, _)| column).chain([layout.columns]);
        recursion.apply_to(state, columns.flat_map(|column| layout.parameters_of(column)), steps.at(state.updates)[0]);
        Ok(())
    })?;
    stamps.iter().enumerate().for_each(|(column, then)| catch_up(state, column, *then as usize, drift.updates()));
    Ok(drift.updates())
}
