//! Approximate Cholesky factors of graph Laplacians (Kyng and Sachdeva 2016; Gao, Kyng and Spielman 2023).
//!
//! Eliminating a node joins its neighbours in a clique. A random tree with the same expected weights stands in for
//! that clique, so the graph never gains edges. The draws are a fixed sequence.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::{Result, Watch};

const NODES_BETWEEN_CHECKS: usize = 256;

/// A fixed number between ±1 that shows no pattern in its arguments: the finaliser of SplitMix64.
pub fn scrambled(stream: usize, index: usize) -> f64 {
    let mut bits = ((stream as u64) << 32 ^ index as u64).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    (bits ^ bits >> 31) as i64 as f64 / i64::MAX as f64
}

/// The matrix Σ weight·(eᵢ − eⱼ)(eᵢ − eⱼ)ᵀ over its edges, plus a positive diagonal: each node's edge to the *ground*.
pub struct Graph {
    /// An edge is listed at both ends. It may be repeated, or lead to a node that is gone.
    neighbours: Vec<Vec<(usize, f64)>>,
    /// How many of each node's edges lead to nodes that are left.
    degrees: Vec<usize>,
    ground: Vec<f64>,
    draws: usize,
}

impl Graph {
    pub fn new(nodes: usize) -> Self {
        Self { neighbours: vec![Vec::new(); nodes], degrees: vec![0; nodes], ground: vec![0.0; nodes], draws: 0 }
    }

    pub fn grounded(self, ground: Vec<f64>) -> Self {
        Self { ground, ..self }
    }

    /// Adds a tree that stands for the edges wᵢ·wⱼ/pivot among these distinct nodes, which it reorders.
    pub fn add_clique(&mut self, star: &mut [(usize, f64)], pivot: f64) {
        if star.len() < 2 {
            return;
        }
        star.sort_by(|a, b| b.1.total_cmp(&a.1));
        let add_up = |total: &mut f64, (_, weight): &(usize, f64)| {
            *total += weight;
            Some(*total)
        };
        let totals: Vec<f64> = star.iter().scan(0.0, add_up).collect();
        // Each node is joined to one heavier node, which is drawn by weight.
        for (at, (node, weight)) in star.iter().enumerate().skip(1) {
            self.draws += 1;
            let (heavier, share) = (totals[at - 1], scrambled(0, self.draws).abs());
            let other = star[totals[..at - 1].partition_point(|total| *total < share * heavier)].0;
            for (from, to) in [(*node, other), (other, *node)] {
                self.neighbours[from].push((to, weight * (heavier / pivot)));
                self.degrees[from] += 1;
            }
        }
    }

    /// L and the diagonal of D, with L·D·Lᵀ near the matrix. Nodes of low degree go first.
    pub fn factorise(mut self, watch: &Watch) -> Result<(ApproximateCholesky, Vec<f64>)> {
        let joined = self.degrees.iter().enumerate().filter(|(_, degree)| **degree > 0);
        let mut queue: BinaryHeap<_> = joined.map(|(node, degree)| Reverse((*degree, node))).collect();
        let (mut factor, mut is_gone) = (ApproximateCholesky::default(), vec![false; self.degrees.len()]);
        let mut eliminated = 0;
        while let Some(Reverse((queued_degree, node))) = queue.pop() {
            if self.degrees[node] > queued_degree {
                queue.push(Reverse((self.degrees[node], node)));
                continue;
            }
            is_gone[node] = true;
            let mut star = std::mem::take(&mut self.neighbours[node]);
            star.retain(|(other, _)| !is_gone[*other]);
            star.iter().for_each(|(other, _)| self.degrees[*other] -= 1);
            star.sort_by_key(|(other, _)| *other);
            star.dedup_by(|later, kept| {
                kept.1 += if later.0 == kept.0 { later.1 } else { 0.0 };
                later.0 == kept.0
            });
            let own_ground = self.ground[node];
            let pivot = own_ground + star.iter().map(|(_, weight)| weight).sum::<f64>();
            for (other, weight) in &star {
                self.ground[*other] += own_ground * (weight / pivot);
                factor.0.push((node as u32, *other as u32, weight / pivot));
            }
            self.add_clique(&mut star, pivot);
            // The ground of a node that is gone holds its pivot, as does that of a node with no edges.
            self.ground[node] = pivot;
            eliminated += 1;
            if eliminated % NODES_BETWEEN_CHECKS == 0 {
                watch.check()?;
            }
        }
        Ok((factor, self.ground))
    }
}

/// L, with a diagonal of ones. Each other entry is its column, its row and its negated value, in the order of
/// elimination. The default is the identity.
#[derive(Default)]
pub struct ApproximateCholesky(Vec<(u32, u32, f64)>);

impl ApproximateCholesky {
    /// Replaces v by L⁻¹·v.
    pub fn solve_lower(&self, v: &mut [f64]) {
        self.0.iter().for_each(|(node, other, share)| v[*other as usize] += share * v[*node as usize]);
    }

    /// Replaces v by L⁻ᵀ·v.
    pub fn solve_upper(&self, v: &mut [f64]) {
        self.0.iter().rev().for_each(|(node, other, share)| v[*node as usize] += share * v[*other as usize]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_factorised_exactly() {
        // Resistors of 1/4 in a row, grounded at the first node through 1/2.
        let mut graph = Graph::new(50);
        (1..50).for_each(|node| graph.add_clique(&mut [(node - 1, 2.0), (node, 2.0)], 1.0));
        let ground = (0..50).map(|node| if node == 0 { 2.0 } else { 0.0 }).collect();
        let (factor, pivots) = graph.grounded(ground).factorise(&Watch::new(&|_| true)).unwrap();
        let mut v: Vec<f64> = (0..50).map(|node| f64::from(node == 49)).collect();
        factor.solve_lower(&mut v);
        v.iter_mut().zip(pivots).for_each(|(entry, pivot)| *entry /= pivot);
        factor.solve_upper(&mut v);
        assert!(v.iter().enumerate().all(|(node, voltage)| (voltage - 0.5 - 0.25 * node as f64).abs() < 1e-12));
    }

    #[test]
    fn a_tree_has_the_weights_of_its_clique_on_average() {
        let (mut graph, star) = (Graph::new(4), [(0, 1.0), (1, 4.0), (2, 2.0), (3, 3.0)]);
        (0..20_000).for_each(|_| graph.add_clique(&mut star.clone(), 20_000.0));
        for (a, b) in (0..4).flat_map(|a| (0..a).map(move |b| (a, b))) {
            let found: f64 = graph.neighbours[a].iter().filter(|(other, _)| *other == b).map(|(_, w)| w).sum();
            assert!((found / (star[a].1 * star[b].1) - 1.0).abs() < 0.05);
        }
    }
}
