//! Solves with a Hessian whose widest factor has been eliminated.
//!
//! No row has two levels of a factor, so their block is diagonal and can be eliminated exactly. That leaves the Schur
//! complement S of the other columns, as in the Frisch-Waugh-Lovell theorem. Conjugate gradients solve with S without
//! forming it. They begin with a cheap preconditioner, and buy a better one once their products would have paid for it.

mod cost;
mod preconditioner;

use std::sync::{Arc, OnceLock};

use faer::{Mat, MatRef};

use self::preconditioner::{Grade, Preconditioner};
use super::{Objective, cg};
use crate::linalg::add_gram;
use crate::loss::{Form, by_name};
use crate::query::{FactorHessian, Request};
use crate::simd::axpy;
use crate::{Result, parallel};

/// Conjugate gradients seldom need fewer products, so a preconditioner that costs no more is made at once.
const FEWEST_PRODUCTS: f64 = 6.0;
/// Without rounding they would end after one iteration for each unknown. They get this many times that, and some more.
const MOST_SWEEPS: usize = 4;
const SPARE_ITERATIONS: usize = 50;
/// A thread's share of a product has at least this many entries.
const PIECE_ENTRIES: usize = 1 << 16;
const MOST_PIECES: usize = 16;
/// Levels whose edges go into one matrix product.
const LEVELS_AT_ONCE: usize = 2048;

impl Objective<'_> {
    /// The Hessian of the risk, for an `Elimination`.
    pub fn factor_hessian(&self, params: &[f64]) -> Result<Arc<FactorHessian>> {
        let point = self.evaluate_with(Request::FactorHessian(self.shape().factors), params.to_vec())?;
        Ok(point.factor_hessian.expect("asked for"))
    }

    /// That of least squares.
    pub fn factor_gram(&self) -> Result<Arc<FactorHessian>> {
        let squared = by_name("gram", &[])?;
        Objective { loss: &*squared, form: Form::default(), ..*self }.factor_hessian(&vec![0.0; self.layout.size()])
    }
}

/// A solve ends when either holds.
#[derive(Clone, Copy)]
pub struct Accuracy {
    /// The preconditioned residual has shrunk by this factor.
    pub reduction: f64,
    /// No entry of the residual exceeds this times the root of its diagonal.
    pub residual: f64,
}

/// The minimiser of a quadratic.
pub struct SolvedStep {
    pub step: Vec<f64>,
    pub decrease: f64,
    /// Whether it has the accuracy that was asked for.
    pub converged: bool,
}

/// A `FactorHessian` plus a diagonal, over some of its columns. Private vectors are by place.
pub struct Elimination {
    hessian: Arc<FactorHessian>,
    /// With what was added.
    diagonal: Vec<f64>,
    /// The inverse of that, and zero for a column that is left out.
    inverses: Vec<f64>,
    /// The columns of S that belong to the corner, by rows.
    edge: Vec<f64>,
    schur_diagonal: Vec<f64>,
    preconditioner: Option<Preconditioner>,
    /// The edges of the graph that a preconditioner would factorise, once they have been counted.
    graph_edges: OnceLock<usize>,
    /// The work of all products so far.
    spent: f64,
}

impl Elimination {
    /// `added` has an entry for each column: what to add to its diagonal, or `None` to leave it out.
    pub fn new(objective: &Objective, hessian: Arc<FactorHessian>, added: &[Option<f64>]) -> Result<Self> {
        let (order, lines) = (hessian.order(), hessian.lines());
        let (corner, kept) = (order.corner(), order.levels().start);
        let total = |(own, added): (f64, &Option<f64>)| added.map_or(0.0, |added| own + added);
        let diagonal = order.to_places(&hessian.diagonal().into_iter().zip(added).map(total).collect::<Vec<_>>());
        let inverses: Vec<f64> =
            diagonal.iter().map(|total| if *total >= f64::MIN_POSITIVE { 1.0 / total } else { 0.0 }).collect();
        objective.meter.charge(0.0, (corner * (lines.entries() + order.size())) as f64)?;

        let mut edge: Vec<f64> = (0..kept).flat_map(|place| hessian.edge(place)).copied().collect();
        let mut schur_diagonal = diagonal[..kept].to_vec();
        let mut explained = Mat::zeros(corner, corner);
        for first in order.levels().step_by(LEVELS_AT_ONCE) {
            let levels = first..order.size().min(first + LEVELS_AT_ONCE);
            for level in levels.clone() {
                let own_edge = hessian.edge(level);
                for (place, value) in lines.row(level) {
                    let multiplier = value * inverses[level];
                    schur_diagonal[place] -= multiplier * value;
                    subtract(multiplier, own_edge, &mut edge[place * corner..][..corner]);
                }
            }
            let (edges, roots) = (hessian.edges(), inverses[levels].iter().map(|x| x.sqrt()).collect::<Vec<_>>());
            let scaled = Mat::from_fn(roots.len(), corner, |l, a| edges[(first + l, a)] * roots[l]);
            add_gram(explained.as_mut(), 1.0, scaled.as_ref(), objective.watch)?;
        }
        for a in 0..corner {
            edge[a * corner + a] = diagonal[a];
            (0..corner).for_each(|b| edge[a * corner + b] -= explained[(a.max(b), a.min(b))]);
        }
        Ok(Self {
            hessian,
            diagonal,
            inverses,
            edge,
            schur_diagonal,
            preconditioner: None,
            graph_edges: OnceLock::new(),
            spent: 0.0,
        })
    }

    /// The order of S.
    fn kept(&self) -> usize {
        self.schur_diagonal.len()
    }

    fn edge(&self) -> MatRef<'_, f64> {
        MatRef::from_row_major_slice(&self.edge, self.kept(), self.hessian.order().corner())
    }

    /// S·v
    fn product(&self, objective: &Objective, v: &[f64]) -> Result<Vec<f64>> {
        objective.meter.charge(0.0, self.product_work())?;
        let (lines, corner, kept) = (self.hessian.lines(), self.hessian.order().corner(), self.kept());
        let mut product = vec![0.0; kept];
        let (of_corner, of_sparse) = product.split_at_mut(corner);
        for (place, edge) in self.edge.chunks_exact(corner).enumerate() {
            match place.checked_sub(corner) {
                None => of_corner[place] = dot(edge, v),
                Some(at) => {
                    of_sparse[at] = dot(edge, v) + self.diagonal[place] * v[place];
                    subtract(-v[place], edge, of_corner);
                }
            }
        }
        let pieces = 1 << (lines.entries() / (PIECE_ENTRIES + 4 * kept)).clamp(1, MOST_PIECES).ilog2();
        let of_piece = |piece: usize| {
            let mut sums = vec![0.0; kept];
            for place in lines.piece(piece, pieces) {
                let along: f64 = lines.row(place).map(|(other, value)| value * v[other]).sum();
                let multiplier = if place < kept { v[place] } else { -along * self.inverses[place] };
                lines.row(place).for_each(|(other, value)| sums[other] += multiplier * value);
                if place < kept {
                    sums[place] += along;
                }
            }
            objective.watch.check().map(|()| sums)
        };
        parallel::ordered(pieces, objective.watch, of_piece, |sums| axpy(1.0, &sums, &mut product))?;
        Ok(product)
    }

    /// Conjugate gradients on S, in the coordinates that the preconditioner whitens.
    fn iterate(
        &mut self,
        objective: &Objective,
        preconditioner: &Preconditioner,
        gradient: &[f64],
        (accuracy, iterations): (Accuracy, usize),
    ) -> Result<SolvedStep> {
        let (inverses, gradient) = (preconditioner.inverse_pivots(), preconditioner.whiten(gradient.to_vec()));
        let norm = gradient.iter().zip(inverses).map(|(slope, inverse)| slope * slope * inverse).sum::<f64>().sqrt();
        let reduction = accuracy.reduction.max(accuracy.residual / norm).clamp(f64::EPSILON, 1.0);
        let solved = cg::solve(&gradient, inverses, cg::Effort { reduction, iterations }, |direction| {
            self.spent += self.product_work();
            Ok(preconditioner.whiten(self.product(objective, &preconditioner.unwhiten(direction.to_vec()))?))
        })?;
        let converged = solved.reduction <= reduction;
        Ok(SolvedStep { step: preconditioner.unwhiten(solved.step), decrease: solved.decrease, converged })
    }

    /// Minimises gradient·Δ + Δ·S·Δ/2.
    fn solve_reduced(&mut self, objective: &Objective, gradient: &[f64], accuracy: Accuracy) -> Result<SolvedStep> {
        let mut grade = self.preconditioner.as_ref().map_or(Grade::Diagonal, Preconditioner::grade);
        loop {
            let most = SPARE_ITERATIONS + if grade == Grade::Whole { 0 } else { MOST_SWEEPS * self.kept() };
            let products_for = |price: f64| (price - self.spent) / self.product_work();
            let offer = self.offer(objective, grade).map(|(better, price)| (better, products_for(price)));
            let offer = offer.filter(|(_, products)| *products < most as f64);
            if offer.is_none_or(|(_, products)| products > FEWEST_PRODUCTS) {
                let made = self.preconditioner.take().filter(|made| made.grade() == grade);
                let preconditioner = made.map_or_else(|| Preconditioner::new(objective, self, grade), Ok)?;
                let iterations = offer.map_or(most, |(_, products)| products as usize);
                let solved = self.iterate(objective, &preconditioner, gradient, (accuracy, iterations))?;
                self.preconditioner = Some(preconditioner);
                if solved.converged || offer.is_none() {
                    return Ok(solved);
                }
            }
            grade = offer.map_or(grade, |(better, _)| better);
        }
    }

    /// Minimises gradient·Δ + Δ·H·Δ/2. Both vectors have an entry for each column.
    pub fn solve(&mut self, objective: &Objective, gradient: &[f64], accuracy: Accuracy) -> Result<SolvedStep> {
        objective.meter.charge(0.0, 2.0 * self.product_work())?;
        let hessian = self.hessian.clone();
        let (order, lines) = (hessian.order(), hessian.lines());
        let gradient = order.to_places(gradient);
        let (mut reduced, mut decrease) = (gradient[..self.kept()].to_vec(), 0.0);
        for level in order.levels() {
            let multiplier = gradient[level] * self.inverses[level];
            decrease += 0.5 * multiplier * gradient[level];
            subtract(multiplier, hessian.edge(level), &mut reduced);
            lines.row(level).for_each(|(place, value)| reduced[place] -= multiplier * value);
        }
        let solved = self.solve_reduced(objective, &reduced, accuracy)?;
        let of_level = |level: usize| {
            let along: f64 = lines.row(level).map(|(place, value)| value * solved.step[place]).sum();
            -(gradient[level] + along + dot(hessian.edge(level), &solved.step)) * self.inverses[level]
        };
        let step: Vec<f64> = solved.step.iter().copied().chain(order.levels().map(of_level)).collect();
        Ok(SolvedStep { step: order.to_columns(&step), decrease: decrease + solved.decrease, ..solved })
    }
}

/// Over the length of `edge`, which is too short to be worth a choice of vector instructions.
#[inline]
fn dot(edge: &[f64], v: &[f64]) -> f64 {
    edge.iter().zip(v).map(|(a, b)| a * b).sum()
}

/// out −= multiplier·edge, over that length.
#[inline]
fn subtract(multiplier: f64, edge: &[f64], out: &mut [f64]) {
    out.iter_mut().zip(edge).for_each(|(out, value)| *out -= multiplier * value);
}
