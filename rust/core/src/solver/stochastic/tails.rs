//! The iterates of a run at its checkpoints, or their means over windows that only move forwards.

use std::collections::VecDeque;
use std::ops::Range;

use super::recursion::State;
use crate::simd::{axpy, divide};

/// The sum over a window is kept on two stacks (Tangwongsan, Hirzel and Schneider 2015). Nothing is ever subtracted,
/// so a run that was once far off leaves no trace in a later tail.
pub struct Tails {
    /// For each checkpoint that is still to come, the updates whose iterates are averaged. If there are none, it
    /// takes the iterate at their end.
    windows: VecDeque<Range<usize>>,
    /// The counts of updates at which a window begins or ends, from the last to the next.
    marks: Vec<usize>,
    /// The mark that it has reached.
    reached: usize,
    /// The stretches between the older marks, from the newest to the oldest: where each begins, and the sum of it and
    /// of all before it in this list.
    older: Vec<(usize, Vec<f64>)>,
    /// The later stretches with their own sums, and the total of those.
    newer: Vec<(usize, Vec<f64>)>,
    newer_total: Vec<f64>,
}

impl Tails {
    /// Neither end of a window may come before that of the window before it.
    pub fn new(windows: VecDeque<Range<usize>>) -> Self {
        let mut marks: Vec<usize> = windows.iter().flat_map(|window| [window.start, window.end]).collect();
        marks.sort_unstable_by(|a, b| b.cmp(a));
        marks.dedup();
        Self { windows, marks, reached: 0, older: Vec::new(), newer: Vec::new(), newer_total: Vec::new() }
    }

    /// The count of updates at which it must next see the state.
    pub fn next_mark(&self) -> Option<usize> {
        self.marks.last().copied()
    }

    /// Takes the state's sum of iterates, and returns the values of the checkpoints at this mark.
    pub fn note(&mut self, state: &mut State) -> Vec<Vec<f64>> {
        self.marks.pop();
        self.newer_total.resize(state.total.len(), 0.0);
        axpy(1.0, &state.total, &mut self.newer_total);
        // A stretch is needed on its own only if some window will leave it out.
        if self.windows.back().is_some_and(|last| last.start > 0) {
            self.newer.push((self.reached, state.total.to_vec()));
        }
        state.total.fill(0.0);
        self.reached = state.updates;

        let mut values = Vec::new();
        while self.windows.front().is_some_and(|window| window.end == state.updates) {
            let window = self.windows.pop_front().expect("there is one");
            values.push(if window.is_empty() { state.params.to_vec() } else { self.mean(window) });
        }
        values
    }

    fn mean(&mut self, window: Range<usize>) -> Vec<f64> {
        if self.newer.first().is_some_and(|(first, _)| *first < window.start) {
            self.older.clear();
            for (first, mut sum) in self.newer.drain(..).rev() {
                self.older.last().into_iter().for_each(|(_, later)| axpy(1.0, later, &mut sum));
                self.older.push((first, sum));
            }
            self.newer_total.fill(0.0);
        }
        self.older.truncate(self.older.partition_point(|(first, _)| *first >= window.start));
        let mut mean = self.newer_total.clone();
        self.older.last().into_iter().for_each(|(_, sum)| axpy(1.0, sum, &mut mean));
        divide(&mut mean, window.len() as f64);
        mean
    }
}
