//! What an elimination and its preconditioners cost.

use super::Elimination;
use super::preconditioner::Grade;
use crate::afford;
use crate::loss::Kind;
use crate::objective::{MATRIX_SPEED, Objective};

/// The work of sorting one product of two sparse entries, and of solving with it.
const PAIR_WORK: f64 = 12.0;
/// The work of clearing, merging and copying one entry of a dense matrix.
const MERGING_WORK: f64 = 30.0;
/// The work of an approximate factorisation for each edge of its graph, and for each entry that it looks at.
const EDGE_WORK: f64 = 400.0;
const SCANNING_WORK: f64 = 20.0;
/// Less work than this takes a millisecond, and is not worth leaving a dense Hessian for.
const NOTICEABLE_WORK: f64 = 4e6;
/// A dense Hessian is factorised this often for each elimination that it would spare: in least squares, and otherwise.
const DENSE_MATRICES: (f64, f64) = (2.0, 5.0);
/// A step that costs more passes than this is no faster than a method without a Hessian.
const MOST_PASSES: f64 = 100.0;
/// Under a ridge, such a method takes about this many passes times the root of the condition number.
const CONDITION_PASSES: f64 = 20.0;
/// Newton's method takes about this many steps, where least squares takes one.
const NEWTON_STEPS: f64 = 5.0;

/// The work of keeping and factorising a dense matrix.
fn dense_work(side: usize) -> f64 {
    (side as f64).powi(2) * (side as f64 / (3.0 * MATRIX_SPEED) + MERGING_WORK)
}

impl Elimination {
    /// The predicted work of a `FactorHessian` and a solve with it.
    pub fn price(objective: &Objective) -> f64 {
        let shape = objective.shape();
        let (corner, entries) = (shape.dense_columns as f64 + 1.0, shape.entries.saturating_sub(shape.dense_columns));
        let pairs = entries * entries.saturating_sub(1) / 2;
        let of_row = corner * (corner / MATRIX_SPEED + entries as f64) + PAIR_WORK * pairs as f64;
        let of_levels = corner * (MERGING_WORK + corner / MATRIX_SPEED) * shape.columns as f64;
        shape.rows as f64 * of_row + dense_work(shape.dense_columns + 1) + of_levels
    }

    /// Whether there is a factor to eliminate, and that costs less than a dense Hessian or a solve by passes.
    pub fn pays(objective: &Objective) -> bool {
        let (shape, layout) = (objective.shape(), objective.layout);
        // What was found in the rows of one partition need not hold in the others.
        let has_factor =
            shape.factors.widest().is_some() && (shape.factors.are_declared || objective.dataset.source().is_some());
        if layout.outputs > 1 || layout.columns != shape.columns || !has_factor {
            return false;
        }
        // A dense Hessian may come from a sample, so only the matrix itself is sure to cost it anything.
        let (price, is_quadratic) = (Self::price(objective), objective.kind() == Kind::Quadratic);
        // Only the ridge resists raising all levels of one factor and lowering those of another.
        let ridges = &objective.penalty.ridge()[layout.coefficients()];
        let condition = if ridges.contains(&0.0) { f64::INFINITY } else { 1.0 + 1.0 / ridges.iter().sum::<f64>() };
        let steps = if is_quadratic { 1.0 } else { NEWTON_STEPS };
        let most_passes = MOST_PASSES.min(CONDITION_PASSES * condition.sqrt() / steps);
        let matrices = if is_quadratic { DENSE_MATRICES.0 } else { DENSE_MATRICES.1 };
        price + NOTICEABLE_WORK < matrices * dense_work(layout.size()) && price < most_passes * objective.pass_work()
    }

    pub(super) fn product_work(&self) -> f64 {
        (2 * (self.hessian.lines().entries() + self.edge.len()) + 4 * self.diagonal.len()) as f64
    }

    /// The work of making a preconditioner.
    pub(super) fn price_of(&self, objective: &Objective, grade: Grade) -> f64 {
        let (order, lines) = (self.hessian.order(), self.hessian.lines());
        match grade {
            Grade::Diagonal => dense_work(order.corner()),
            Grade::Graph => {
                // An eliminated level leaves a tree among the nodes that it meets.
                let of_block = |block: std::ops::Range<usize>| -> usize {
                    let nodes = |level| lines.row(level).filter(|(place, _)| block.contains(place)).count();
                    order.levels().map(|level| nodes(level).saturating_sub(1)).sum()
                };
                let edges = *self.graph_edges.get_or_init(|| self.graph_blocks(objective).map(of_block).sum());
                dense_work(order.corner()) + EDGE_WORK * edges as f64 + SCANNING_WORK * lines.entries() as f64
            }
            Grade::Whole => {
                let products: usize = order.levels().map(|level| lines.row(level).len().pow(2)).sum();
                products as f64 + dense_work(self.kept())
            }
        }
    }

    /// The cheapest better preconditioner that there is memory for, and its price.
    pub(super) fn offer(&self, objective: &Objective, grade: Grade) -> Option<(Grade, f64)> {
        let has_graph = grade == Grade::Diagonal && self.graph_blocks(objective).next().is_some();
        let graph = has_graph.then(|| (Grade::Graph, self.price_of(objective, Grade::Graph)));
        let whole = (grade != Grade::Whole).then(|| (Grade::Whole, self.price_of(objective, Grade::Whole)));
        let is_cheaper = |(_, price): &(Grade, f64)| graph.is_none_or(|(_, of_graph)| *price < of_graph);
        whole.filter(is_cheaper).filter(|_| afford(2 * self.kept().pow(2)).is_ok()).or(graph)
    }
}
