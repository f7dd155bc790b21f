//! How a mini-batch's gradient moves the parameters.
//!
//! Several runs may lie side by side, each in a lane of the vector registers: parameter i of run r is then at
//! i × lanes + r. Every array is padded to whole registers, with entries that never move.

use super::Rule;
use crate::penalty::Penalty;
use crate::simd::{Abreast, Aligned, Simd, V, dispatch};

/// What a run carries from row to row. An array that its rule does not need is empty.
#[derive(Clone, Default)]
pub struct State {
    pub params: Aligned,
    pub updates: usize,
    /// SGD's velocity, or Adam's mean of gradients.
    pub velocity: Aligned,
    /// Adam's mean of squared gradients.
    pub squares: Aligned,
    /// The sum of the iterates.
    pub total: Aligned,
    /// The rows of the current batch so far, and their share of its gradient.
    pub(super) pending: usize,
    pub(super) gradient: Aligned,
    /// Adam's 1 − β₁ᵗ and 1 − β₂ᵗ.
    pub(super) biases: [f64; 2],
}

/// The arrays of a state, as the registers of an update read them.
pub struct Arrays<'a> {
    params: &'a mut [f64],
    gradient: &'a mut [f64],
    velocity: &'a mut [f64],
    squares: &'a mut [f64],
    total: &'a mut [f64],
}

impl State {
    #[inline(always)]
    pub(super) fn arrays(&mut self) -> Arrays<'_> {
        let Self { params, gradient, velocity, squares, total, .. } = self;
        Arrays { params, gradient, velocity, squares, total }
    }
}

/// What stays the same over a run.
pub struct Recursion {
    pub rule: Rule,
    /// The runs side by side, with their padding. It is 1 for a single run.
    pub lanes: usize,
    pub penalty: Penalty,
    pub has_ridge: bool,
    /// Each parameter's share of an own step. Empty in the textbook recursion.
    pub scales: Vec<f64>,
    /// Each parameter's typical slope, the unit of Adam's epsilon. Empty in the textbook recursion.
    pub slope_units: Vec<f64>,
    /// SVRG's full gradient, which is added to every batch's.
    pub full_gradient: Vec<f64>,
}

/// The factors by which Adam corrects its mean, and the root of its mean square, for their start at zero.
pub type Corrections = [f64; 2];

impl Recursion {
    pub fn new(rule: Rule, lanes: usize, penalty: Penalty) -> Self {
        let has_ridge = penalty.ridge().iter().any(|ridge| *ridge > 0.0);
        Self { rule, lanes, penalty, has_ridge, scales: Vec::new(), slope_units: Vec::new(), full_gradient: Vec::new() }
    }

    pub fn is_textbook(&self) -> bool {
        self.scales.is_empty()
    }

    /// Whether an update is θ ← θ − step·gradient and nothing else.
    pub fn is_plain(&self) -> bool {
        self.rule == Rule::PLAIN && self.is_textbook() && !self.has_ridge && self.penalty.is_smooth()
    }

    /// Gives a state its padding, and the arrays that it lacks.
    pub fn completed(&self, mut state: State) -> State {
        let is_adam = matches!(self.rule, Rule::Adam { .. });
        let State { params, gradient, velocity, squares, total, .. } = &mut state;
        let needs = [true, true, is_adam || self.rule.momentum() > 0.0, is_adam, self.rule.average() > 0.0];
        for (array, is_needed) in [params, gradient, velocity, squares, total].into_iter().zip(needs) {
            *array = Aligned::new(array, if is_needed { self.penalty.size() } else { 0 });
        }
        if let Rule::Adam { beta1, beta2, .. } = self.rule {
            state.biases = [beta1, beta2].map(|beta| 1.0 - beta.powf(state.updates as f64));
        }
        state
    }

    /// Counts an update that is about to be made.
    #[inline(always)]
    pub fn begin_update(&self, state: &mut State) -> Corrections {
        (state.updates, state.pending) = (state.updates + 1, 0);
        let Rule::Adam { beta1, beta2, .. } = self.rule else { return [1.0; 2] };
        state.biases = [beta1 * state.biases[0] + (1.0 - beta1), beta2 * state.biases[1] + (1.0 - beta2)];
        [1.0 / state.biases[0], 1.0 / state.biases[1].sqrt()]
    }

    /// The register of parameters from `at` before the proximal step, and the length of that step.
    #[inline(always)]
    fn descend<S: Simd>(&self, simd: S, state: &mut Arrays, at: usize, rates: Rates<S>, mut slope: V<S>) -> [V<S>; 2] {
        let (params, mut step) = (V::load(simd, &state.params[at..]), rates.step);
        if self.has_ridge {
            slope = params.mul_add(V::load(simd, &self.penalty.ridge()[at..]), slope);
        }
        if !self.scales.is_empty() {
            step = step * V::load(simd, &self.scales[at..]);
        }
        match self.rule {
            Rule::Sgd { momentum, .. } if momentum > 0.0 => {
                slope = V::load(simd, &state.velocity[at..]).mul_add(momentum, slope);
                slope.store(&mut state.velocity[at..]);
            }
            Rule::Sgd { .. } => {}
            Rule::Svrg => slope = slope + V::load(simd, &self.full_gradient[at..]),
            Rule::Adam { beta1, beta2, epsilon } => {
                let mean = slope.mul_add(1.0 - beta1, beta1 * V::load(simd, &state.velocity[at..]));
                let square = slope.mul_add((1.0 - beta2) * slope, beta2 * V::load(simd, &state.squares[at..]));
                mean.store(&mut state.velocity[at..]);
                square.store(&mut state.squares[at..]);
                let unit = if self.is_textbook() { mean.constant(1.0) } else { V::load(simd, &self.slope_units[at..]) };
                step = step / square.sqrt().mul_add(rates.corrections[1], epsilon * unit);
                slope = mean * rates.corrections[0];
            }
        }
        [slope.mul_add(-step, params), step]
    }

    /// Stores a register of parameters, which the proximal step has taken from `before` to `after`.
    #[inline(always)]
    fn settle<S: Simd>(&self, simd: S, state: &mut Arrays, at: usize, [before, step]: [V<S>; 2], after: V<S>) {
        after.store(&mut state.params[at..]);
        if !self.penalty.is_smooth() && self.rule.momentum() > 0.0 {
            // The velocity is that of the move really made, or else momentum would weaken the penalty.
            let held_back = step.gt(0.0).select((before - after) / step, 0.0);
            (V::load(simd, &state.velocity[at..]) + held_back).store(&mut state.velocity[at..]);
        }
        if !state.total.is_empty() {
            (V::load(simd, &state.total[at..]) + after).store(&mut state.total[at..]);
        }
    }

    /// Updates and returns the register of parameters from `at`, given the slope of the batch's risk in them.
    /// The penalty must be separable.
    #[inline(always)]
    pub fn advance<S: Simd>(&self, simd: S, state: &mut Arrays, at: usize, rates: Rates<S>, slope: V<S>) -> V<S> {
        let [before, step] = self.descend(simd, state, at, rates, slope);
        let after = if self.penalty.is_smooth() { before } else { self.penalty.prox_lanes(simd, at, before, step) };
        self.settle(simd, state, at, [before, step], after);
        after
    }

    /// Updates some parameters of a single run by `state.gradient`, and leaves that zero.
    pub fn apply_to(&self, state: &mut State, parameters: impl Iterator<Item = usize>, step: f64) {
        let simd = Abreast::<_, 1>(pulp::Scalar);
        let rates = Rates { step: V::splat(simd, step), corrections: self.begin_update(state) };
        let state = &mut state.arrays();
        for i in parameters {
            let slope = take_gradient(simd, state, i);
            self.advance(simd, state, i, rates, slope);
        }
    }

    /// Updates all parameters by `state.gradient`, and leaves that zero. `steps` has one for each lane.
    pub fn apply(&self, state: &mut State, steps: &[f64]) {
        let (corrections, state) = (self.begin_update(state), &mut state.arrays());
        dispatch!(|simd| {
            // Several registers abreast share the branches of an update, and overlap Adam's roots and divisions.
            let (wide, mut first) = (simd.abreast::<4>(), 0);
            while steps.len() == 1 && self.penalty.is_separable() && first + V::width(wide) <= state.params.len() {
                let slope = take_gradient(wide, state, first);
                self.advance(wide, state, first, Rates { step: V::splat(wide, steps[0]), corrections }, slope);
                first += V::width(wide);
            }
            let registers = (first..state.params.len()).step_by(V::width(simd));
            for at in registers.clone() {
                let step =
                    if let [step] = steps { V::splat(simd, *step) } else { V::load(simd, &steps[at % self.lanes..]) };
                let (rates, slope) = (Rates { step, corrections }, take_gradient(simd, state, at));
                if self.penalty.is_separable() {
                    self.advance(simd, state, at, rates, slope);
                } else {
                    // A group's proximal step needs all its members, so the gradient's place keeps their steps.
                    let [before, step] = self.descend(simd, state, at, rates, slope);
                    before.store(&mut state.params[at..]);
                    step.store(&mut state.gradient[at..]);
                }
            }
            if !self.penalty.is_separable() {
                let mut after = state.params.to_vec();
                self.penalty.prox(&mut after, |i| state.gradient[i]);
                for at in registers {
                    let moved = [V::load(simd, &state.params[at..]), take_gradient(simd, state, at)];
                    self.settle(simd, state, at, moved, V::load(simd, &after[at..]));
                }
            }
        })
    }
}

/// The numbers of one update.
#[derive(Clone, Copy)]
pub struct Rates<S: Simd> {
    pub step: V<S>,
    pub corrections: Corrections,
}

/// A register of the batch's gradient, which is left zero.
#[inline(always)]
pub fn take_gradient<S: Simd>(simd: S, state: &mut Arrays, at: usize) -> V<S> {
    let slope = V::load(simd, &state.gradient[at..]);
    slope.constant(0.0).store(&mut state.gradient[at..]);
    slope
}
