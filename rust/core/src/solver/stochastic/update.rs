//! How a mini-batch's gradient moves the parameters.

use super::Rule;
use crate::kernel::Block;
use crate::objective::Objective;
use crate::simd::dispatch;

/// The running product of the ridge's factors is folded into the coefficients before it can underflow.
const LEAST_PRODUCT: f64 = 1e-100;
/// Catching up pays if a batch touches less than one column in this many.
const SPARSITY: usize = 8;

/// What stays the same over a run.
pub struct Update<'a> {
    pub objective: Objective<'a>,
    pub rule: Rule,
    /// Each parameter's share of the step: all 1 in the textbook recursion.
    pub scales: Vec<f64>,
    /// Each parameter's typical slope, the unit of Adam's epsilon.
    pub slope_units: Vec<f64>,
    pub textbook: bool,
    /// The update from which iterates are averaged.
    pub average_from: usize,
}

#[derive(Clone)]
pub struct State {
    pub params: Vec<f64>,
    pub updates: usize,
    /// The velocity, or Adam's mean of gradients.
    first: Vec<f64>,
    /// The average of the iterates, or Adam's mean of squares.
    second: Vec<f64>,
}

impl Update<'_> {
    pub fn start(&self, params: Vec<f64>) -> State {
        State { updates: 0, first: vec![0.0; params.len()], second: vec![0.0; params.len()], params }
    }

    /// What the run would return now.
    pub fn result(&self, state: &State) -> Vec<f64> {
        if state.updates > self.average_from { state.second.clone() } else { state.params.clone() }
    }

    /// Takes a step, and leaves `gradient` zero.
    pub fn apply(&self, state: &mut State, step: f64, gradient: &mut [f64]) {
        let (penalty, State { params, updates, first, second }) = (self.objective.penalty, state);
        *updates += 1;
        let len = params.len();
        let (l2, scales, first, second) =
            (&penalty.ridge()[..len], &self.scales[..len], &mut first[..len], &mut second[..len]);
        let (gradient, params) = (&mut gradient[..len], &mut params[..len]);
        if let Rule::Adam { beta1, beta2, epsilon } = self.rule {
            let [bias1, bias2] = [beta1, beta2].map(|beta| 1.0 - beta.powf(*updates as f64));
            let units = &self.slope_units[..len];
            dispatch!(|_| for i in 0..len {
                let slope = gradient[i] + l2[i] * params[i];
                first[i] = beta1 * first[i] + (1.0 - beta1) * slope;
                second[i] = beta2 * second[i] + (1.0 - beta2) * slope * slope;
                gradient[i] = step * scales[i] / ((second[i] / bias2).sqrt() + epsilon * units[i]);
                params[i] -= gradient[i] * first[i] / bias1;
            });
            if !penalty.is_smooth() {
                penalty.prox(params, |i| gradient[i]);
            }
            return gradient.fill(0.0);
        }
        let momentum = if let Rule::Sgd { momentum, .. } = self.rule { momentum } else { 0.0 };
        dispatch!(|_| for i in 0..len {
            first[i] = momentum * first[i] + std::mem::take(&mut gradient[i]) + l2[i] * params[i];
            params[i] -= step * scales[i] * first[i];
        });
        if !penalty.is_smooth() {
            // The velocity is that of the move really made, or else momentum would weaken the penalty.
            gradient.copy_from_slice(params);
            penalty.prox(params, |i| step * scales[i]);
            for i in (0..len).filter(|i| momentum > 0.0 && step * scales[*i] > 0.0) {
                first[i] += (gradient[i] - params[i]) / (step * scales[i]);
            }
            gradient.fill(0.0);
        }
        if *updates > self.average_from {
            let share = 1.0 / (*updates - self.average_from) as f64;
            dispatch!(|_| second.iter_mut().zip(&*params).for_each(|(mean, w)| *mean += share * (w - *mean)));
        }
    }
}

/// Plain SGD on sparse rows. A column that no batch touches only shrinks, so it catches up when one does:
/// the lazy updates of Carpenter (2008).
///
/// Under a ridge the coefficients all shrink by one running product. Measured against that product, the L1 steps add up.
pub struct Lazy<'a> {
    update: &'a Update<'a>,
    /// The product of the ridge's factors, and the sum of the steps, each divided by the product at its time.
    clock: [f64; 2],
    /// Each column's clock when it was last up to date.
    stamps: Vec<[f64; 2]>,
    touched: Vec<usize>,
    ridge: f64,
}

impl<'a> Lazy<'a> {
    pub fn new(update: &'a Update<'a>, batch_size: usize) -> Option<Self> {
        let (Objective { penalty, layout, .. }, shape) = (update.objective, update.objective.shape());
        let plain = matches!(update.rule, Rule::Sgd { momentum: 0.0, average: false }) && penalty.is_separable();
        let ridge = if update.textbook { penalty.ridge()[0] } else { 0.0 };
        let uniform = !update.textbook || penalty.ridge()[layout.coefficients()].iter().all(|l2| *l2 == ridge);
        let worthwhile = shape.dense_columns < shape.columns && shape.columns > SPARSITY * batch_size * shape.entries;
        let stamps = (plain && uniform && worthwhile).then(|| vec![[1.0, 0.0]; shape.columns])?;
        Some(Self { update, clock: [1.0, 0.0], stamps, touched: Vec::new(), ridge })
    }

    fn catch_up(&self, params: &mut [f64], column: usize) {
        let ([product, steps], [then, earlier]) = (self.clock, self.stamps[column]);
        let Update { objective: Objective { penalty, layout, .. }, scales, textbook, .. } = self.update;
        for i in layout.parameters_of(column).filter(|_| steps != earlier) {
            let elapsed = scales[i] * (steps - earlier);
            // With a step for each column there is no common product, so the ridge takes one implicit step.
            let factor = if *textbook { product } else { 1.0 / (1.0 + elapsed * penalty.ridge()[i]) };
            params[i] = penalty.clamp(i, factor * penalty.shrink(i, params[i] / then, elapsed));
        }
    }

    /// Brings the columns of a block up to date.
    pub fn prepare(&mut self, block: &Block, params: &mut [f64]) {
        let mut touch = |column: usize| {
            if !self.stamps[column][1].is_nan() {
                self.catch_up(params, column);
                self.stamps[column][1] = f64::NAN;
                self.touched.push(column);
            }
        };
        (0..block.dense.columns).for_each(&mut touch);
        block.sparse.iter().for_each(|sparse| sparse.each(&[], |_, j, _| touch(block.dense.columns + j)));
    }

    /// As `Update::apply`, on the prepared columns.
    pub fn apply(&mut self, state: &mut State, step: f64, gradient: &mut [f64]) {
        let Update { objective: Objective { penalty, layout, .. }, scales, .. } = self.update;
        let product = self.clock[0] * (1.0 - step * self.ridge);
        if product < LEAST_PRODUCT {
            self.touched.drain(..).for_each(|column| self.stamps[column] = self.clock);
            self.flush(&mut state.params);
            return self.update.apply(state, step, gradient);
        }
        self.clock = [product, self.clock[1] + step / product];
        state.updates += 1;
        self.touched.iter().for_each(|column| self.stamps[*column] = self.clock);
        for i in self.touched.drain(..).chain([self.stamps.len()]).flat_map(|j| layout.parameters_of(j)) {
            let (w, step) = (&mut state.params[i], step * scales[i]);
            *w = penalty.prox_one(i, *w - step * (std::mem::take(&mut gradient[i]) + penalty.ridge()[i] * *w), step);
        }
    }

    /// Brings every column up to date.
    pub fn flush(&mut self, params: &mut [f64]) {
        (0..self.stamps.len()).for_each(|column| self.catch_up(params, column));
        self.clock = [1.0, 0.0];
        self.stamps.fill(self.clock);
    }
}
