//! Rough factorisations L·D·Lᵀ of the Schur complement S.

use std::ops::Range;

use faer::{Mat, MatMut};

use super::{Elimination, LEVELS_AT_ONCE};
use crate::linalg::{ApproximateCholesky, Cholesky, Graph};
use crate::objective::Objective;
use crate::{Error, Result};

/// What is added to a matrix that rounding has left indefinite, as shares of the Hessian's diagonal.
const BOOSTS: [f64; 6] = [0.0, LEAST_PIVOT, 1e-11, 1e-8, 1e-4, 1.0];
/// A smaller share of that diagonal is lost in the rounding of S.
const LEAST_PIVOT: f64 = 1e-13;
/// However badly it is connected, a factor with fewer levels adds few iterations.
const FEWEST_NODES: usize = 64;

/// From the cheapest to the best. Each has a Cholesky factor for the dense columns.
#[derive(Clone, Copy, PartialEq)]
pub enum Grade {
    /// The diagonal for the sparse columns. It suits factors that are crossed at random.
    Diagonal,
    /// The block of each factor is the Laplacian of a graph, whose edges are the eliminated levels that two of its
    /// levels share. This factorises it approximately, which suits workers who seldom change firm.
    Graph,
    /// A Cholesky factor of all of S, with which conjugate gradients only refine.
    Whole,
}

pub struct Preconditioner {
    grade: Grade,
    /// Of the leading places.
    dense: Cholesky<f64>,
    sparse: ApproximateCholesky,
    /// Of D, and zero for a column that is left out.
    inverse_pivots: Vec<f64>,
}

impl Preconditioner {
    pub fn new(objective: &Objective, system: &Elimination, grade: Grade) -> Result<Self> {
        objective.meter.charge(0.0, system.price_of(objective, grade))?;
        let size = if grade == Grade::Whole { system.kept() } else { system.hessian.order().corner() };
        let pivot = |a: usize| match a {
            _ if a < size => 1.0,
            _ => system.schur_diagonal[a].max(LEAST_PIVOT * system.diagonal[a]),
        };
        let (mut pivots, mut sparse) = ((0..system.kept()).map(pivot).collect::<Vec<_>>(), Default::default());
        if grade == Grade::Graph {
            (sparse, pivots) = system.graph(objective, pivots)?.factorise(objective.watch)?;
        }
        let inverse = |(pivot, own): (&f64, &f64)| if *own > 0.0 { 1.0 / pivot } else { 0.0 };
        let inverse_pivots = pivots.iter().zip(&system.inverses).map(inverse).collect();
        Ok(Self { grade, dense: system.factorise(objective, size)?, sparse, inverse_pivots })
    }

    pub fn grade(&self) -> Grade {
        self.grade
    }

    pub fn inverse_pivots(&self) -> &[f64] {
        &self.inverse_pivots
    }

    /// L⁻¹·v
    pub fn whiten(&self, mut v: Vec<f64>) -> Vec<f64> {
        let (lower, size) = (self.dense.factor(), self.dense.factor().nrows());
        lower.solve_lower_triangular_in_place(MatMut::from_column_major_slice_mut(&mut v[..size], size, 1));
        self.sparse.solve_lower(&mut v);
        v
    }

    /// L⁻ᵀ·v
    pub fn unwhiten(&self, mut v: Vec<f64>) -> Vec<f64> {
        let (upper, size) = (self.dense.factor().transpose(), self.dense.factor().nrows());
        upper.solve_upper_triangular_in_place(MatMut::from_column_major_slice_mut(&mut v[..size], size, 1));
        self.sparse.solve_upper(&mut v);
        v
    }
}

impl Elimination {
    /// The places of each factor that is worth a graph.
    pub(super) fn graph_blocks(&self, objective: &Objective) -> impl Iterator<Item = Range<usize>> {
        let spans = objective.shape().factors.spans().skip(1).filter(|span| span.len() >= FEWEST_NODES);
        spans.map(|span| self.hessian.order().places_of(&span))
    }

    /// The blocks of S for those factors, and its diagonal elsewhere.
    fn graph(&self, objective: &Objective, mut diagonal: Vec<f64>) -> Result<Graph> {
        let (mut graph, mut star) = (Graph::new(self.kept()), Vec::new());
        for block in self.graph_blocks(objective) {
            for level in self.hessian.order().levels().filter(|level| self.inverses[*level] > 0.0) {
                let is_node = |(place, _): &(usize, f64)| block.contains(place) && self.inverses[*place] > 0.0;
                star.clear();
                star.extend(self.hessian.lines().row(level).filter(is_node));
                let total: f64 = star.iter().map(|(_, weight)| weight).sum();
                star.iter().for_each(|(a, weight)| diagonal[*a] -= weight * (total - weight) * self.inverses[level]);
                graph.add_clique(&mut star, self.diagonal[level]);
                if level % LEVELS_AT_ONCE == 0 {
                    objective.watch.check()?;
                }
            }
            block.for_each(|a| diagonal[a] = diagonal[a].max(LEAST_PIVOT * self.diagonal[a]));
        }
        Ok(graph.grounded(diagonal))
    }

    /// The lower triangle of S over its first `size` places: those of the corner, or all.
    fn schur_complement(&self, objective: &Objective, size: usize) -> Result<Mat<f64>> {
        let (order, lines, edge) = (self.hessian.order(), self.hessian.lines(), self.edge());
        let mut matrix = Mat::<f64>::zeros(size, size);
        matrix.get_mut(.., ..order.corner()).copy_from(edge.get(..size, ..));
        if size > order.corner() {
            for level in order.levels() {
                // A line is in no order, so each product goes to either side of the diagonal.
                let mut later = lines.row(level);
                while let Some((a, value)) = later.next() {
                    let (column, multiplier) = (matrix.col_as_slice_mut(a), value * self.inverses[level]);
                    later.clone().for_each(|(b, value)| column[b] -= multiplier * value);
                }
                if level % LEVELS_AT_ONCE == 0 {
                    objective.watch.check()?;
                }
            }
        }
        for a in order.corner()..size {
            lines.row(a).for_each(|(b, value)| matrix[(b, a)] += value);
            for b in order.corner()..a {
                matrix[(a, b)] += matrix[(b, a)];
            }
            matrix[(a, a)] = self.schur_diagonal[a];
        }
        for a in (0..size).filter(|a| self.inverses[*a] == 0.0) {
            matrix.row_mut(a).fill(0.0);
            matrix.col_mut(a).fill(0.0);
            matrix[(a, a)] = 1.0;
        }
        Ok(matrix)
    }

    fn factorise(&self, objective: &Objective, size: usize) -> Result<Cholesky<f64>> {
        for boost in BOOSTS {
            let mut matrix = self.schur_complement(objective, size)?;
            (0..size).for_each(|a| matrix[(a, a)] += boost * self.diagonal[a]);
            if let Some(factor) = Cholesky::new(matrix, objective.watch)? {
                return Ok(factor);
            }
        }
        Err(Error::Input("the columns of X cannot be factorised".into()))
    }
}
