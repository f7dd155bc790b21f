//! Accumulates Hessians, Gram matrices and triangular factors over the blocks of a piece.

use faer::{Mat, MatMut, MatRef};

use super::sparse_row::SparseRow;
use crate::data::room;
use crate::kernel::{Block, SparseScratch, Tile, add_to_triangle};
use crate::simd::{dispatch, inlined, map};
use crate::{Watch, linalg};

/// Rows gathered before a matrix product, which is efficient only on many.
const GATHERED: usize = 192;
/// A matrix with a longer side does not stay in the second cache.
pub const LARGE_SIDE: usize = 256;

/// Adds aᵀ·a to a lower triangle, on any threads that the pass has left idle. The pass looks for a cancellation itself.
pub fn add_gram(gram: &mut Mat<f64>, a: MatRef<'_, f64>) {
    linalg::add_gram(gram.as_mut(), 1.0, a, &Watch::new(&|_| true)).expect("nothing cancels it");
}

pub fn add_tile_gram(gram: &mut Mat<f64>, tile: &Tile) {
    if !tile.add_narrow_gram(gram) {
        add_gram(gram, tile.view());
    }
}

pub struct Accumulator<'a> {
    columns: &'a [usize],
    basis: Option<MatRef<'a, f64>>,
    outputs: usize,
    is_triangle: bool,
    matrix: Mat<f64>,
    tile: &'a mut Tile,
    capacity: usize,
    /// For the rows in the tile, the probability of each class.
    probabilities: Vec<f64>,
    /// Those rows times each probability.
    spread: Vec<f64>,
    roots: Vec<f64>,
    row: SparseRow,
    sparse: SparseScratch,
}

impl<'a> Accumulator<'a> {
    pub fn new(
        columns: &'a [usize],
        basis: Option<MatRef<'a, f64>>,
        outputs: usize,
        is_triangle: bool,
        tile: &'a mut Tile,
    ) -> Self {
        let size = basis.map_or(columns.len(), |basis| basis.ncols()) * outputs;
        let (matrix, (probabilities, spread, roots, row, sparse)) = (Mat::zeros(size, size), Default::default());
        Self {
            columns,
            basis,
            outputs,
            is_triangle,
            matrix,
            tile,
            capacity: 0,
            probabilities,
            spread,
            roots,
            row,
            sparse,
        }
    }

    /// Adds Σ weight·x·xᵀ, with several outputs times diag(p) − ppᵀ, where `p` holds one run of rows a class.
    pub fn add(&mut self, block: &Block, shift: &[f64], weights: &[f64], p: &[f64]) {
        let rows = block.rows();
        if let Some(sparse) = block.sparse.filter(|_| self.basis.is_none() && self.outputs == 1 && !self.is_triangle) {
            let mut scattered = (sparse.lines.iter().map(|line| line.len()).sum::<usize>() / rows) as f64;
            if sparse.first_row.is_none() {
                self.row.read(block, 0, shift, self.columns);
                scattered *= self.row.cost_share();
            }
            if SparseRow::pays(block.dense.columns + scattered as usize, block.dense.columns, block.columns()) {
                return self.add_sparse(block, shift, weights);
            }
        }
        let gathered = match self.is_triangle {
            true => GATHERED.max(4 * self.columns.len()),
            // A matrix that is too large for any cache is worth more rows at a time.
            false => (self.matrix.ncols() / 6).clamp(GATHERED, 2 * GATHERED),
        };
        if self.capacity == 0 {
            self.capacity = 2 * gathered;
            self.tile.reset(block, self.capacity, self.columns.len());
        }
        let mut roots = std::mem::take(&mut self.roots);
        roots.resize(rows, 0.0);
        dispatch!(|simd| map(simd, [weights], [&mut roots], inlined!(|[weight]| [weight.sqrt()])));
        let mut scratch = std::mem::take(&mut self.sparse);
        let block = block.row_wise(&mut scratch);
        for (part, roots) in roots.chunks(gathered).enumerate() {
            let first = part * gathered;
            self.tile.push(&block.part(first, roots.len()), shift, roots, self.columns);
            for i in (0..roots.len()).filter(|i| self.outputs > 1 && roots[*i] != 0.0) {
                self.probabilities.extend(p[first + i..].iter().step_by(rows));
            }
            if self.tile.rows() >= gathered {
                self.flush();
            }
        }
        (self.roots, self.sparse) = (roots, scratch);
    }

    fn add_sparse(&mut self, block: &Block, shift: &[f64], weights: &[f64]) {
        let block = block.row_wise(&mut self.sparse);
        for (row, weight) in weights.iter().enumerate().filter(|(_, weight)| **weight != 0.0) {
            self.row.read(&block, row, shift, self.columns);
            self.row.add_square(*weight, &mut self.matrix);
        }
    }

    fn flush(&mut self) {
        let rebased = self.basis.map(|basis| self.tile.view() * basis);
        let rows = rebased.as_ref().map_or(self.tile.view(), Mat::as_ref);
        if self.is_triangle && self.outputs > 1 {
            let p = MatRef::from_row_major_slice(&self.probabilities, rows.nrows(), self.outputs);
            (0..self.outputs).for_each(|class| add_to_triangle(&mut self.matrix, softmax_root(rows, p, class)));
        } else if self.is_triangle {
            add_to_triangle(&mut self.matrix, rows.to_owned());
        } else if self.outputs == 1 && rebased.is_none() {
            add_tile_gram(&mut self.matrix, self.tile);
        } else if self.outputs == 1 {
            add_gram(&mut self.matrix, rows);
        } else {
            let p = MatRef::from_row_major_slice(&self.probabilities, rows.nrows(), self.outputs).to_owned();
            let spread = room(&mut self.spread, rows.nrows() * self.matrix.ncols());
            let mut spread = MatMut::from_column_major_slice_mut(spread, rows.nrows(), self.matrix.ncols());
            for (j, x) in rows.to_owned().col_iter().enumerate() {
                for k in 0..self.outputs {
                    faer::zip!(spread.as_mut().col_mut(j * self.outputs + k), x, p.col(k))
                        .for_each(|faer::unzip!(out, x, p)| *out = x * p);
                }
            }
            add_gram(&mut self.matrix, spread.as_ref());
        }
        self.probabilities.clear();
        self.tile.clear();
    }

    pub fn finish(mut self) -> Mat<f64> {
        if self.capacity > 0 && self.tile.rows() > 0 {
            self.flush();
        }
        self.row.finish(&mut self.matrix);
        if self.outputs > 1 && !self.is_triangle {
            softmax_blocks(&mut self.matrix, self.outputs);
        }
        self.matrix
    }
}

/// One class's rows of a root of the softmax Hessian: diag(p) − ppᵀ is the sum over classes c of p[c]·(e_c − p)(e_c − p)ᵀ.
fn softmax_root(x: MatRef<f64>, p: MatRef<f64>, class: usize) -> Mat<f64> {
    let classes = p.ncols();
    // 1 − p[class] would cancel where the class is nearly certain.
    let others = |i: usize| (0..classes).filter(|k| *k != class).map(|k| p[(i, k)]).sum::<f64>();
    let factors =
        Mat::from_fn(p.nrows(), classes, |i, k| p[(i, class)].sqrt() * if k == class { others(i) } else { -p[(i, k)] });
    Mat::from_fn(x.nrows(), x.ncols() * classes, |i, at| x[(i, at / classes)] * factors[(i, at % classes)])
}

/// Turns sums of ppᵀ into sums of diag(p) − ppᵀ. Each row of that adds up to zero, which spares the subtraction.
fn softmax_blocks(matrix: &mut Mat<f64>, classes: usize) {
    for j in (0..matrix.ncols()).step_by(classes) {
        for i in (j..matrix.ncols()).step_by(classes) {
            let mut block = matrix.submatrix_mut(i, j, classes, classes);
            (0..classes).for_each(|k| block[(k, k)] = 0.0);
            for k in 0..classes {
                for l in 0..k {
                    let product = block[(k, l)];
                    (block[(k, l)], block[(l, k)]) = (-product, -product);
                    block[(k, k)] += product;
                    block[(l, l)] += product;
                }
            }
        }
    }
}
