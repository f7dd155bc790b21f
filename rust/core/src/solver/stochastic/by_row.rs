//! The kernels that take dense rows one at a time: for tiny batches of one run, and for runs in the vector lanes.
//!
//! One sweep over the parameters uses a row's slope, and finds the score of the next row.
#![allow(clippy::needless_range_loop)] // An iterator would not be compiled for the instruction set.

use super::piece::Piece;
use super::recursion::{Rates, Recursion, State, take_gradient};
use super::steps::Steps;
use crate::Result;
use crate::loss::Loss;
use crate::simd::{Simd, V, dispatch, dot, inlined};

/// The most runs that lie side by side. More would leave fewer groups for the threads, and gain nothing.
pub const MOST_RUNS: usize = 32;
/// The registers that a sweep handles at once, so that no sum waits for the one before it: of runs, and of columns.
/// A sweep of two rows takes half as many of runs.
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

/// The `R` rows of a sweep, those of the next, and for each run the slopes of the rows' losses and the step.
#[derive(Clone, Copy)]
struct Turn<'a, const R: usize> {
    rows: [&'a [f64]; R],
    next: [&'a [f64]; R],
    slopes: &'a [PerRun; R],
    steps: &'a [f64],
}

type PerRun = [f64; MOST_RUNS];

/// A register of each of a sweep's rows, their slopes, and the step.
type Registers<S, const R: usize> = ([V<S>; R], [V<S>; R], V<S>);

/// What the registers hold.
trait Sweep<S: Simd>: Copy {
    /// The most runs that it can hold. Loops of this constant length cost next to nothing.
    const RUNS: usize;

    /// Calls `visit` for the register of parameters at each place, which returns their new values.
    /// Writes each run's scores of the next rows.
    fn sweep<const R: usize>(
        self,
        simd: S,
        turn: Turn<R>,
        scores: &mut [PerRun; R],
        visit: impl FnMut(usize, Registers<S, R>) -> V<S>,
    );
}

/// Columns of one run.
#[derive(Clone, Copy)]
struct Columns;

impl<S: Simd> Sweep<S> for Columns {
    const RUNS: usize = 1;

    #[inline(always)]
    fn sweep<const R: usize>(
        self,
        simd: S,
        turn: Turn<R>,
        scores: &mut [PerRun; R],
        mut visit: impl FnMut(usize, Registers<S, R>) -> V<S>,
    ) {
        let (step, zero, width) = (V::splat(simd, turn.steps[0]), V::splat(simd, 0.0), V::<S>::LANES);
        let (mut x, mut slopes, mut sums) = ([zero; R], [zero; R], [zero; R]);
        for r in 0..R {
            slopes[r] = V::splat(simd, turn.slopes[r][0]);
        }
        for at in (0..turn.rows[0].len() / width).map(|register| register * width) {
            for r in 0..R {
                x[r] = V::load(simd, &turn.rows[r][at..at + width]);
            }
            let params = visit(at, (x, slopes, step));
            for r in 0..R {
                sums[r] = params.mul_add(V::load(simd, &turn.next[r][at..at + width]), sums[r]);
            }
        }
        for r in 0..R {
            scores[r][0] = sums[r].total();
        }
    }
}

/// So many runs, at each of so many columns.
#[derive(Clone, Copy)]
struct Runs {
    lanes: usize,
    columns: usize,
}

impl<S: Simd> Sweep<S> for Runs {
    const RUNS: usize = MOST_RUNS;

    #[inline(always)]
    fn sweep<const R: usize>(
        self,
        simd: S,
        turn: Turn<R>,
        scores: &mut [PerRun; R],
        mut visit: impl FnMut(usize, Registers<S, R>) -> V<S>,
    ) {
        let (rows, next) = (turn.rows.map(|row| &row[..self.columns]), turn.next.map(|row| &row[..self.columns]));
        for first in (0..self.lanes).step_by(V::<S>::LANES) {
            let (step, zero) = (V::load(simd, &turn.steps[first..]), V::splat(simd, 0.0));
            let (mut x, mut slopes, mut sums) = ([zero; R], [zero; R], [zero; R]);
            for r in 0..R {
                slopes[r] = V::load(simd, &turn.slopes[r][first..]);
            }
            for j in 0..self.columns {
                for r in 0..R {
                    x[r] = V::splat(simd, rows[r][j]);
                }
                let params = visit(j * self.lanes + first, (x, slopes, step));
                for r in 0..R {
                    sums[r] = params.mul_add(next[r][j], sums[r]);
                }
            }
            for r in 0..R {
                sums[r].store(&mut scores[r][first..]);
            }
        }
    }
}

/// What the kernels need of a run. Its loss has one score a row, and its penalty is separable.
pub struct ByRow<'a> {
    pub loss: &'a dyn Loss,
    pub is_squared: bool,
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
        let (lanes, is_plain) = (self.recursion.lanes, self.recursion.is_plain() && self.batch_size == 1);
        let (runs, rows) =
            (Runs { lanes, columns: state.params.len() / lanes }, (piece, &self.anchor_slopes(piece)?[..]));
        match (lanes, is_plain) {
            (1, true) => dispatch!(|simd| self.run_plain(simd.abreast::<COLUMN_REGISTERS>(), Columns, piece, state)),
            (_, true) => dispatch!(|simd| self.run_plain(simd.abreast::<{ RUN_REGISTERS / 2 }>(), runs, piece, state)),
            (1, false) => dispatch!(|simd| self.run(simd.abreast::<COLUMN_REGISTERS>(), Columns, rows, state)),
            (_, false) => dispatch!(|simd| self.run(simd.abreast::<RUN_REGISTERS>(), runs, rows, state)),
        }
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

    /// Writes each run's slope of a row's loss, and returns the factor that makes it the row's share of a gradient.
    #[inline(always)]
    fn slopes(&self, piece: &Piece, row: usize, scores: &mut [f64], slopes: &mut [f64]) -> Result<f64> {
        let (y, share) = (piece.y[row], self.scale * piece.weight.get(row).unwrap_or(&1.0));
        if let Some(offset) = piece.offset.get(row) {
            scores.iter_mut().for_each(|score| *score += offset);
        }
        if share == 0.0 {
            slopes.fill(0.0);
        } else if self.is_squared {
            // A call would cost as much as the sweep.
            slopes.iter_mut().zip(&*scores).for_each(|(slope, score)| *slope = 2.0 * (score - y));
        } else if let [score] = scores {
            slopes[0] = self.loss.slope(y, *score)?;
        } else {
            let lanes = self.recursion.lanes;
            self.loss.slopes(&[y; MOST_RUNS][..lanes], &scores[..lanes], &mut slopes[..lanes])?;
        }
        Ok(share)
    }

    /// θ ← θ − step·slope·x, two rows to a sweep, which halves its stores. The first row's move changes the second
    /// row's score by a multiple of their product.
    #[inline(always)]
    fn run_plain<S: Simd, W: Sweep<S>>(&self, simd: S, sweep: W, piece: &Piece, state: &mut State) -> Result<()> {
        let pair = |first: usize| [piece.row(first.min(piece.rows - 1)), piece.row((first + 1).min(piece.rows - 1))];
        let ([mut scores, mut moves], lanes, params) = ([[[0.0; MOST_RUNS]; 2]; 2], W::RUNS, &mut state.params[..]);
        let start = Turn { rows: pair(0), next: pair(0), slopes: &moves, steps: &moves[0] };
        sweep.sweep(simd, start, &mut scores, inlined!(|at, _| V::load(simd, &params[at..])));
        for first in (0..piece.rows).step_by(2) {
            let rows = pair(first);
            let mut products = V::splat(simd, 0.0);
            for (x, other) in rows[0].chunks_exact(V::<S>::LANES).zip(rows[1].chunks_exact(V::<S>::LANES)) {
                products = V::load(simd, x).mul_add(V::load(simd, other), products);
            }
            let product = products.total();
            for r in 0..2 {
                if first + r == piece.rows {
                    moves[r].fill(0.0);
                    break;
                }
                let share = self.slopes(piece, first + r, &mut scores[r][..lanes], &mut moves[r][..lanes])?;
                let steps = &self.steps.at(state.updates + first + r)[..lanes];
                moves[r].iter_mut().zip(steps).for_each(|(slope, step)| *slope *= -share * step);
                if r == 0 {
                    scores[1].iter_mut().zip(&moves[0][..lanes]).for_each(|(score, own)| *score += own * product);
                }
            }
            let update = inlined!(|at: usize, (x, moves, _): Registers<S, 2>| {
                let register = &mut params[at..at + V::<S>::LANES];
                let moved = x[1].mul_add(moves[1], x[0].mul_add(moves[0], V::load(simd, register)));
                moved.store(register);
                moved
            });
            sweep.sweep(
                simd,
                Turn { rows, next: pair(first + 2), slopes: &moves, steps: &moves[0] },
                &mut scores,
                update,
            );
        }
        state.updates += piece.rows;
        Ok(())
    }

    #[inline(always)]
    fn run<S: Simd, W: Sweep<S>>(&self, simd: S, sweep: W, rows: (&Piece, &[f64]), state: &mut State) -> Result<()> {
        let ((piece, anchor_slopes), lanes) = (rows, W::RUNS);
        let [mut scores, mut slopes] = [[[0.0; MOST_RUNS]]; 2];
        let start = Turn { rows: [piece.row(0)], next: [piece.row(0)], slopes: &slopes, steps: &slopes[0] };
        sweep.sweep(simd, start, &mut scores, inlined!(|at, _| V::load(simd, &state.params[at..])));
        for i in 0..piece.rows {
            let share = self.slopes(piece, i, &mut scores[0][..lanes], &mut slopes[0][..lanes])?;
            if let Some(at_anchor) = anchor_slopes.get(i).filter(|_| share > 0.0) {
                slopes[0][0] -= at_anchor;
            }
            let next = [piece.row((i + 1).min(piece.rows - 1))];
            let turn = Turn { rows: [piece.row(i)], next, slopes: &slopes, steps: &slopes[0] };
            state.pending += 1;
            if state.pending < self.batch_size {
                let (params, gradient) = (&state.params[..], &mut state.gradient[..]);
                let gather = inlined!(|at: usize, ([x], [slope], _): Registers<S, 1>| {
                    x.mul_add(share * slope, V::load(simd, &gradient[at..])).store(&mut gradient[at..]);
                    V::load(simd, &params[at..])
                });
                sweep.sweep(simd, turn, &mut scores, gather);
                continue;
            }
            let turn = Turn { steps: self.steps.at(state.updates), ..turn };
            let (corrections, arrays) = (self.recursion.begin_update(state), &mut state.arrays());
            let update = inlined!(|at: usize, ([x], [slope], step): Registers<S, 1>| {
                let gradient = match self.batch_size {
                    1 => x * (share * slope),
                    _ => x.mul_add(share * slope, take_gradient(simd, arrays, at)),
                };
                self.recursion.advance(simd, arrays, at, Rates { step, corrections }, gradient)
            });
            sweep.sweep(simd, turn, &mut scores, update);
        }
        Ok(())
    }
}
