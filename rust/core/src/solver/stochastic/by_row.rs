//! The kernels that take dense rows one at a time: for tiny batches of one run, and for runs in the vector lanes.
//!
//! One sweep over the parameters uses a row's slope, and finds the score of the next row.

use super::piece::Piece;
use super::recursion::{Rates, Recursion, State, take_gradient};
use super::steps::Steps;
use crate::Result;
use crate::loss::Loss;
use crate::query::is_squared;
use crate::simd::{Simd, V, dispatch, dot, inlined};

/// The most runs that lie side by side. More would leave fewer groups for the threads, and gain nothing.
pub const MOST_RUNS: usize = 32;
/// The registers that a sweep handles at once, so that no sum waits for the one before it: of runs, and of columns.
const RUN_REGISTERS: usize = 4;
const COLUMN_REGISTERS: usize = 2;

/// So many runs with their padding.
pub fn lanes_for(runs: usize) -> usize {
    if runs == 1 { 1 } else { runs.next_multiple_of(dispatch!(|simd| V::width(simd.abreast::<RUN_REGISTERS>()))) }
}

/// So many parameters of one run with their padding.
pub fn padded(parameters: usize) -> usize {
    parameters.next_multiple_of(dispatch!(|simd| V::width(simd.abreast::<COLUMN_REGISTERS>())))
}

/// A row, the next, and for each run the slope of the row's loss and the step.
#[derive(Clone, Copy)]
struct Turn<'a> {
    row: &'a [f64],
    next: &'a [f64],
    slopes: &'a [f64],
    steps: &'a [f64],
}

/// What the registers hold.
trait Sweep<S: Simd>: Copy {
    /// Calls `visit(at, [x, slope, step])` for each register of parameters, which returns their new values.
    /// Writes each run's score of the next row.
    fn sweep(self, simd: S, turn: Turn, scores: &mut [f64], visit: impl FnMut(usize, [V<S>; 3]) -> V<S>);
}

/// Columns of one run.
#[derive(Clone, Copy)]
struct Columns;

impl<S: Simd> Sweep<S> for Columns {
    #[inline(always)]
    fn sweep(self, simd: S, turn: Turn, scores: &mut [f64], mut visit: impl FnMut(usize, [V<S>; 3]) -> V<S>) {
        let (slope, step) = (V::splat(simd, turn.slopes[0]), V::splat(simd, turn.steps[0]));
        let (mut score, mut at) = (V::splat(simd, 0.0), 0);
        for (x, next) in turn.row.chunks_exact(V::<S>::LANES).zip(turn.next.chunks_exact(V::<S>::LANES)) {
            score = visit(at, [V::load(simd, x), slope, step]).mul_add(V::load(simd, next), score);
            at += V::<S>::LANES;
        }
        scores[0] = score.total();
    }
}

/// Runs, at each of so many columns.
#[derive(Clone, Copy)]
struct Runs(usize);

impl<S: Simd> Sweep<S> for Runs {
    #[inline(always)]
    fn sweep(self, simd: S, turn: Turn, scores: &mut [f64], mut visit: impl FnMut(usize, [V<S>; 3]) -> V<S>) {
        for first in (0..scores.len()).step_by(V::<S>::LANES) {
            let (slope, step) = (V::load(simd, &turn.slopes[first..]), V::load(simd, &turn.steps[first..]));
            let (mut score, mut at) = (V::splat(simd, 0.0), first);
            for (x, next) in turn.row[..self.0].iter().zip(turn.next) {
                score = visit(at, [V::splat(simd, *x), slope, step]).mul_add(*next, score);
                at += scores.len();
            }
            score.store(&mut scores[first..]);
        }
    }
}

/// What the kernels need of a run. Its loss has one score a row, and its penalty is separable.
pub struct ByRow<'a> {
    pub loss: &'a dyn Loss,
    pub recursion: &'a Recursion,
    pub steps: &'a Steps<'a>,
    pub batch_size: usize,
    /// A row's share of a batch's gradient, before its weight.
    pub scale: f64,
    /// The point at which SVRG's epoch began, or nothing.
    pub anchor: &'a [f64],
}

impl ByRow<'_> {
    pub fn consume(&self, piece: &Piece, state: &mut State) -> Result<()> {
        let anchor_slopes = self.anchor_slopes(piece)?;
        let rows = (piece, &anchor_slopes[..]);
        dispatch!(|simd| match self.recursion.lanes {
            1 => self.run(simd.abreast::<COLUMN_REGISTERS>(), Columns, rows, state),
            _ =>
                self.run(simd.abreast::<RUN_REGISTERS>(), Runs(state.params.len() / self.recursion.lanes), rows, state),
        })
    }

    fn anchor_slopes(&self, piece: &Piece) -> Result<Vec<f64>> {
        if self.anchor.is_empty() {
            return Ok(Vec::new());
        }
        let score = |i: usize| dot(self.anchor, piece.row(i)) + piece.offset.get(i).unwrap_or(&0.0);
        let (scores, mut slopes): (Vec<f64>, _) = ((0..piece.rows).map(score).collect(), vec![0.0; piece.rows]);
        self.loss.slopes(&piece.y, &scores, &mut slopes)?;
        Ok(slopes)
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, sweep: impl Sweep<S>, rows: (&Piece, &[f64]), state: &mut State) -> Result<()> {
        let ((piece, anchor_slopes), recursion) = (rows, self.recursion);
        let (is_plain, is_squared) = (recursion.is_plain() && self.batch_size == 1, is_squared(self.loss));
        let [mut scores, mut slopes] = [[0.0; MOST_RUNS]; 2];
        let (scores, slopes) = (&mut scores[..recursion.lanes], &mut slopes[..recursion.lanes]);
        let first = Turn { row: piece.row(0), next: piece.row(0), slopes, steps: slopes };
        sweep.sweep(simd, first, scores, inlined!(|at, _| V::load(simd, &state.params[at..])));

        for (i, &y) in piece.y.iter().enumerate() {
            if let Some(offset) = piece.offset.get(i) {
                scores.iter_mut().for_each(|score| *score += offset);
            }
            let mut factor = self.scale * piece.weight.get(i).unwrap_or(&1.0);
            if factor == 0.0 {
                slopes.fill(0.0);
            } else if is_squared {
                // A call would cost as much as the sweep.
                slopes.iter_mut().zip(&*scores).for_each(|(slope, score)| *slope = score - y);
                factor *= 2.0;
            } else if let [score] = scores {
                slopes[0] = self.loss.slope(y, *score)?;
            } else {
                self.loss.slopes(&[y; MOST_RUNS][..scores.len()], scores, slopes)?;
            }
            if let Some(at_anchor) = anchor_slopes.get(i).filter(|_| factor > 0.0) {
                slopes[0] -= if is_squared { 0.5 * at_anchor } else { *at_anchor };
            }

            let turn = Turn { row: piece.row(i), next: piece.row((i + 1).min(piece.rows - 1)), slopes, steps: slopes };
            state.pending += 1;
            if state.pending < self.batch_size {
                let State { params, gradient, .. } = state;
                let gather = inlined!(|at: usize, [x, slope, _]: [V<S>; 3]| {
                    x.mul_add(factor * slope, V::load(simd, &gradient[at..])).store(&mut gradient[at..]);
                    V::load(simd, &params[at..])
                });
                sweep.sweep(simd, turn, scores, gather);
                continue;
            }
            let turn = Turn { steps: self.steps.at(state.updates), ..turn };
            let corrections = recursion.begin_update(state);
            if is_plain {
                let params = &mut state.params[..];
                let update = inlined!(|at: usize, [x, slope, step]: [V<S>; 3]| {
                    let register = &mut params[at..at + V::<S>::LANES];
                    let moved = x.mul_add(-factor * step * slope, V::load(simd, register));
                    moved.store(register);
                    moved
                });
                sweep.sweep(simd, turn, scores, update);
            } else {
                let update = inlined!(|at: usize, [x, slope, step]: [V<S>; 3]| {
                    let gradient = match self.batch_size {
                        1 => x * (factor * slope),
                        _ => x.mul_add(factor * slope, take_gradient(simd, state, at)),
                    };
                    recursion.advance(simd, state, at, Rates { step, corrections }, gradient)
                });
                sweep.sweep(simd, turn, scores, update);
            }
        }
        Ok(())
    }
}
