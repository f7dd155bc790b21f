//! What a plan knows of a problem, and what the exact methods would cost on it.

use crate::loss::{Kind, Link};
use crate::objective::{ENTRY_WORK, Elimination, MATRIX_SPEED, Objective, QR_COST};
use crate::solver::{Backing, Hessians, KernelNewton, Newton};

/// The passes that an active-set method may take beyond Newton's: through ever weaker penalties, under bounds alone, and
/// for each fit of a path.
const WORKING_SET_PASSES: (f64, f64, f64) = (60.0, 20.0, 2.0);
/// So many scores fit the second cache.
const CACHED_SCORES: usize = 1 << 17;
/// Below this work, Newton's method takes no longer than setting a working set up: for one fit, and for a path.
const LEAST_WORKING_SET_WORK: (f64, f64) = (1e6, 1e5);
/// A pass over partitions reads and decodes them, which takes about this many passes in memory.
const READING: f64 = 40.0;
/// A sample for Newton's Hessian has at least this many rows for each parameter.
const ROWS_A_PARAMETER: f64 = 30.0;
/// It also has at least this many rows, and is not taken if it would be above this share of all.
const LEAST_SAMPLE: f64 = 4096.0;
const LARGEST_SAMPLE: f64 = 1.0 / 3.0;
/// A working set may grow until its factorisation costs this many passes, which could replace it, or the second figure
/// of work, which takes under a tenth of a second.
const FACTORISING: (f64, f64) = (30.0, 1.2e8);
/// The singular values of a triangular factor cost about this many of its Gram matrices.
const SVD_COST: f64 = 40.0;
/// A QR factorisation with its basis, on one thread, costs about this many kernel matrices.
const BASIS_COST: f64 = 20.0;
/// So many rows near a kink are held for each parameter. Their band is then several standard errors of a score wide.
const HELD_A_PARAMETER: f64 = 12.0;
/// Fewer rows than this are solved in no time, and more than this share of all would save too little.
const LEAST_HELD: f64 = 1024.0;
const LARGEST_HELD: f64 = 1.0 / 3.0;
/// Those rows and their own matrices take about this many times the memory of Newton's method.
const HELD_MEMORY: f64 = 6.0;

/// Which coefficients have a term of the penalty.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Coverage {
    None,
    Some,
    All,
}

#[derive(Clone, Copy, Debug)]
pub struct Summary {
    pub rows: usize,
    /// Those that are not void.
    pub columns: usize,
    /// Stored in an average row.
    pub entries: usize,
    pub outputs: usize,
    pub is_sparse: bool,
    pub kind: Kind,
    pub link: Link,
    pub is_penalty_smooth: bool,
    /// Whether the penalty has L1 terms or groups.
    pub selects: bool,
    pub ridge: Coverage,
    /// Whether every coefficient has a ridge or an L1 term of its own.
    pub is_each_penalised: bool,
    pub allows_zero: bool,
    /// Whether the rows are in this process, and whether they can also be picked at will.
    pub is_local: bool,
    pub can_sample: bool,
    /// Of rows in partitions, how many are held in memory as a sample.
    pub held_rows: usize,
    /// Whether the loss and the data set allow `WorkingSet`.
    pub allows_working_set: bool,
    /// Whether the start is only a guess.
    pub is_cold: bool,
    pub hessians: Hessians,
    /// Whether eliminating a factor is the cheapest way to a Newton step.
    pub suits_elimination: bool,
    /// How many f64 there is memory for.
    pub memory: f64,
}

impl Summary {
    pub fn of(objective: &Objective, is_cold: bool, hessians: Hessians) -> Self {
        let Objective { layout, penalty, dataset, statistics, .. } = *objective;
        let (shape, ridges) = (objective.shape(), &penalty.ridge()[layout.coefficients()]);
        let ridge = match ridges.iter().filter(|ridge| **ridge > 0.0).count() {
            0 => Coverage::None,
            count if count < ridges.len() => Coverage::Some,
            _ => Coverage::All,
        };
        Self {
            rows: shape.rows,
            columns: statistics.is_void[..layout.columns].iter().filter(|is_void| !**is_void).count(),
            entries: shape.entries,
            outputs: layout.outputs,
            is_sparse: shape.dense_columns < shape.columns,
            kind: objective.kind(),
            link: objective.loss.traits().link,
            is_penalty_smooth: penalty.is_smooth(),
            selects: penalty.selects(),
            ridge,
            is_each_penalised: penalty.is_separable() && !penalty.penalised()[layout.coefficients()].contains(&false),
            allows_zero: penalty.allows_zero(),
            is_local: dataset.source().is_some(),
            can_sample: objective.can_copy_rows(),
            held_rows: dataset.held_sample().map_or(0, |sample| shape.rows / sample.stride),
            allows_working_set: hessians == Hessians::Subsampled && Backing::suits(objective),
            is_cold,
            hessians,
            suits_elimination: Elimination::pays(objective),
            // The most that any stage asks for.
            memory: crate::affordable(HELD_MEMORY * Newton::values(layout.size())),
        }
    }

    pub fn parameters(&self) -> usize {
        (self.columns + 1) * self.outputs
    }

    /// The fewest rows from which a fit is a useful start. Only the rows near a kink carry information.
    pub fn least_sample(&self) -> usize {
        (self.parameters() * if self.kind == Kind::Kinked { 40 } else { 20 }).max(2000)
    }

    /// The work of a gradient.
    pub fn pass(&self) -> f64 {
        crate::objective::pass_work(self.rows, self.entries, self.outputs) * if self.is_local { 1.0 } else { READING }
    }

    /// The work of so many Hessians of all rows and so many factorisations, or infinity if they would not fit in memory.
    fn matrices(&self, hessians: f64, factorisations: f64) -> f64 {
        let size = self.parameters() as f64;
        let hessian = crate::objective::hessian_work(self.rows, self.entries, self.parameters(), self.outputs);
        let factorisation = size.powi(3) / 3.0 / MATRIX_SPEED + ENTRY_WORK * size * size;
        self.if_it_fits(Newton::values(self.parameters()), hessians * hessian + factorisations * factorisation)
    }

    /// The work of the matrices of Newton's method.
    pub fn newton_price(&self) -> f64 {
        let of_rows = self.parameters() as f64 / self.rows as f64;
        let sample = (ROWS_A_PARAMETER * of_rows).max(LEAST_SAMPLE / self.rows as f64);
        let share = if self.can_sample && sample < LARGEST_SAMPLE { sample } else { 1.0 };
        match self.kind {
            Kind::Quadratic => self.matrices(1.0, if self.selects { 20.0 } else { 3.0 }),
            // Only the rows near a kink enter its Hessian, and at the end they are about as many as the parameters.
            Kind::Kinked if self.is_penalty_smooth => match self.share_near_kink() {
                Some(held) => self.matrices(8.0 + 40.0 * held, 100.0),
                None => self.matrices(25.0 + (1600.0 * of_rows).min(500.0), 300.0),
            },
            Kind::Kinked => self.matrices(10.0, 80.0),
            _ => self.matrices(8.0 * share, 12.0),
        }
    }

    /// The share of the rows in memory that a loss with kinks should be finished on, if any.
    pub fn share_near_kink(&self) -> Option<f64> {
        let share = (HELD_A_PARAMETER * self.parameters() as f64).max(LEAST_HELD) / self.rows as f64;
        let is_auto = self.hessians == Hessians::Subsampled && self.is_local && self.can_sample;
        let has_room = HELD_MEMORY * Newton::values(self.parameters()) <= self.memory;
        (self.kind == Kind::Kinked && is_auto && has_room && self.columns > 0 && share <= LARGEST_HELD).then_some(share)
    }

    /// The work of an interior-point method and of Newton's after it. Infinite where that does not apply.
    pub fn interior_price(&self) -> f64 {
        let applies = self.kind == Kind::Kinked && self.is_penalty_smooth && self.can_sample;
        if applies { self.matrices(40.0, 60.0) } else { f64::INFINITY }
    }

    /// The work of the rank of nearly dependent columns: a dense QR factorisation, and the singular values of its factor.
    pub fn rank_price(&self) -> f64 {
        let columns = self.columns as f64;
        (QR_COST * self.rows as f64 + SVD_COST * columns) * columns * columns / MATRIX_SPEED
    }

    /// The most parameters in a working set of Newton's method, by the cost of a factorisation and by memory.
    pub fn capacity(&self) -> usize {
        let work = (FACTORISING.0 * self.pass()).max(FACTORISING.1);
        let by_cost = (3.0 * MATRIX_SPEED * work).cbrt();
        let by_memory =
            if self.newton_price().is_finite() { by_cost } else { (self.memory / Newton::values(1)).sqrt() };
        by_cost.min(by_memory) as usize
    }

    /// Whether an active-set method should take less than Newton's method in all parameters.
    pub fn prefers_working_set(&self, is_path: bool) -> bool {
        // Read by columns, a sparse matrix scatters over the rows. Read by rows, it scatters over the columns.
        let is_scattered = self.is_sparse && self.rows > self.columns && self.rows * self.outputs > CACHED_SCORES;
        if !self.allows_working_set || is_scattered && !is_path {
            return false;
        }
        let passes = match () {
            () if is_path => WORKING_SET_PASSES.2,
            () if self.selects => WORKING_SET_PASSES.0,
            () => WORKING_SET_PASSES.1,
        };
        // Stored sums answer for far less than a pass.
        let pass = if self.is_local { self.pass() } else { 0.0 };
        let least = if is_path { LEAST_WORKING_SET_WORK.1 } else { LEAST_WORKING_SET_WORK.0 };
        // With more columns than rows, Newton's method would need a path of penalties before it.
        self.selects && self.columns >= self.rows || self.newton_price() > passes * pass + least
    }

    /// Whether there are more columns than rows, and the answer lies in the span of the rows.
    fn is_in_row_space(&self) -> bool {
        self.columns > self.rows && self.is_local && self.is_penalty_smooth && self.ridge != Coverage::Some
    }

    /// The work of a basis of the rows and of Newton's method in it. Infinite where that does not apply.
    pub fn row_space_price(&self) -> f64 {
        if !self.is_in_row_space() {
            return f64::INFINITY;
        }
        let reduced = Self { columns: self.rows, entries: self.rows, ..*self };
        let basis = BASIS_COST * KernelNewton::<f64>::price(self.rows, self.columns);
        // The Hessian of a kink says nothing of the basis's dependence on the intercept.
        let rank = if self.kind == Kind::Kinked { reduced.rank_price() } else { 0.0 };
        self.if_it_fits(
            4.0 * self.rows as f64 * self.columns as f64,
            basis + rank + reduced.newton_price().min(reduced.interior_price()),
        )
    }

    /// The work of the matrices of `KernelNewton` in single precision. Infinite where that does not apply.
    pub fn kernel_price(&self) -> f64 {
        let factorisations = match (self.kind, self.ridge) {
            _ if !(self.is_in_row_space() && self.can_sample && self.outputs == 1) => return f64::INFINITY,
            (Kind::Quadratic, _) => 0.0,
            (Kind::Smooth { .. }, Coverage::All) => 8.0,
            _ => return f64::INFINITY,
        };
        let price = KernelNewton::<f32>::price(self.rows, self.columns);
        let refactorising = factorisations * (KernelNewton::<f32>::price(self.rows, 0) + 3.0 * self.pass());
        self.if_it_fits(self.rows as f64 * (self.columns + 3 * self.rows) as f64, price + refactorising)
    }

    fn if_it_fits(&self, values: f64, price: f64) -> f64 {
        if values <= self.memory { price } else { f64::INFINITY }
    }
}
