//! Features computed from the inputs one block at a time, and never stored whole.

use std::f64::consts::TAU;
use std::sync::Arc;

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatMut, MatRef, Par};

use super::additive::{Additive, Unmixed};
use super::{Batch, Rows, Scratch, Shape, Source, check_finite, room};
use crate::Result;
use crate::kernel::{Block, Dense, Stream, Tile};
use crate::simd::{dispatch, inlined, map};

#[derive(serde::Serialize, serde::Deserialize)]
pub enum FeatureMap {
    /// Products of one polynomial in each t = (x − centre)/scale: powers, or Legendre polynomials.
    Polynomial {
        centre: Vec<f64>,
        scale: Vec<f64>,
        legendre: bool,
        /// For each feature, its factors as (input, degree).
        terms: Vec<Vec<(usize, usize)>>,
        /// If given, the features are the terms times this matrix.
        #[serde(with = "super::portable")]
        mixing: Option<Mat<f64>>,
    },
    /// √(2/D)·cos(x·ω + phase), with the D frequencies of each input side by side.
    Fourier {
        frequencies: Vec<f64>,
        phases: Vec<f64>,
    },
    Additive(Additive),
}

/// Chebyshev fit, in t², of sin(2πt)/t on |t| ≤ ¼.
const SINE: [f64; 9] = [
    0.10089695501646812,
    -0.7177337921413454,
    3.8199280942271643,
    -15.0946416761179,
    42.058693925428685,
    -76.70585975282492,
    81.60524927607362,
    -41.341702240399755,
    TAU,
];

impl FeatureMap {
    pub fn features(&self) -> usize {
        match self {
            Self::Polynomial { terms, .. } => terms.len(),
            Self::Fourier { phases, .. } => phases.len(),
            Self::Additive(model) => model.features(),
        }
    }

    /// The relative rounding of a feature, to first order, given that of each input.
    fn epsilon(&self, feature: usize, input: impl Fn(usize) -> f64) -> f64 {
        if let Self::Additive(model) = self {
            return model.epsilon(feature, input);
        }
        // Cosines of dependent inputs are not dependent, so the inputs' rounding hides no lack of rank among them.
        let Self::Polynomial { centre, scale, terms, mixing, .. } = self else { return f64::EPSILON };
        // Only rounding beyond that of f64 is counted, since the algorithms allow for their own arithmetic.
        // Centring keeps an input's absolute error while it shrinks its size.
        let of_input = |j: usize| (input(j) - f64::EPSILON) * (1.0 + (centre[j] / scale[j]).abs());
        let of_term = |k: usize| terms[k].iter().map(|(j, degree)| *degree as f64 * of_input(*j)).sum::<f64>();
        let inherited = match mixing {
            Some(mixing) => (0..terms.len()).filter(|k| mixing[(*k, feature)] != 0.0).map(of_term).fold(0.0, f64::max),
            None => of_term(feature),
        };
        f64::EPSILON + inherited
    }

    /// Writes the features of a block, column after column.
    fn apply(&self, x: &Block, work: &mut Vec<f64>, out: &mut [f64]) {
        let rows = x.rows();
        match self {
            Self::Polynomial { centre, scale, legendre, terms, mixing } => {
                let degree = terms.iter().flatten().map(|(_, degree)| *degree).max().unwrap_or(1);
                let (powers, unmixed) =
                    room(work, rows * (centre.len() * degree + terms.len())).split_at_mut(rows * centre.len() * degree);
                each_column(x, powers, rows * degree);
                for (j, powers) in powers.chunks_exact_mut(rows * degree).enumerate() {
                    powers[..rows].iter_mut().for_each(|x| *x = (*x - centre[j]) / scale[j]);
                    raise(powers, rows, *legendre);
                }
                let products = if mixing.is_some() { &mut *unmixed } else { &mut *out };
                for (term, product) in terms.iter().zip(products.chunks_exact_mut(rows)) {
                    product.fill(1.0);
                    for (j, power) in term {
                        let factor = &powers[(j * degree + power - 1) * rows..];
                        dispatch!(|_| product.iter_mut().zip(factor).for_each(|(product, x)| *product *= x));
                    }
                }
                if let Some(mixing) = mixing {
                    let out = MatMut::from_column_major_slice_mut(out, rows, terms.len());
                    let unmixed = MatRef::from_column_major_slice(unmixed, rows, terms.len());
                    matmul(out, Accum::Replace, unmixed, mixing, 1.0, Par::Seq);
                }
            }
            Self::Fourier { frequencies, phases } => {
                let angles = room(work, out.len());
                angles.chunks_exact_mut(rows).zip(phases).for_each(|(angles, phase)| angles.fill(*phase));
                x.add_scores(&[], frequencies, angles, Stream::ScoresOnly, &mut Tile::default());
                let height = (2.0 / phases.len() as f64).sqrt();
                dispatch!(|simd| map(
                    simd,
                    [angles],
                    [out],
                    inlined!(|[angle]| {
                        let turns = angle * (1.0 / TAU);
                        let t = 0.25 - (turns - turns.round()).abs();
                        [height * t * (t * t).polynomial(SINE)]
                    })
                ));
            }
            Self::Additive(_) => unreachable!("its blocks are sparse, and it writes them itself"),
        }
    }
}

/// Writes column j of the block at `out[j·stride]`.
fn each_column(x: &Block, out: &mut [f64], stride: usize) {
    for (j, out) in out.chunks_exact_mut(stride).enumerate() {
        let entry = |i| if j < x.dense.columns { x.dense.get(i, j) } else { 0.0 };
        out[..x.rows()].iter_mut().enumerate().for_each(|(i, out)| *out = entry(i));
    }
    x.sparse.iter().for_each(|sparse| sparse.each(&[], |i, j, value| out[(x.dense.columns + j) * stride + i] += value));
}

/// Given t in the first run of `rows` values, fills the later runs with its polynomials of degree 2, 3, …
fn raise(powers: &mut [f64], rows: usize, legendre: bool) {
    for k in 1..powers.len() / rows {
        let (done, next) = powers.split_at_mut(k * rows);
        let (rise, fall) = if legendre { ((2 * k + 1) as f64, k as f64) } else { (1.0, 0.0) };
        for (i, next) in next[..rows].iter_mut().enumerate() {
            let before = if k > 1 { done[(k - 2) * rows + i] } else { 1.0 };
            *next = (rise * done[i] * done[(k - 1) * rows + i] - fall * before) / (rise - fall);
        }
    }
}

/// A source whose inputs are replaced by their features.
pub struct Mapped {
    pub source: Arc<dyn Source>,
    pub map: Arc<FeatureMap>,
}

impl Source for Mapped {
    fn shape(&self) -> Shape {
        let (inner, features) = (self.source.shape(), self.map.features());
        let shape = match &*self.map {
            FeatureMap::Additive(model) => model.shape(inner.rows),
            _ => Shape::dense(inner.rows, features, false),
        };
        let block_rows = match (inner.picks, inner.foreign) {
            (true, false) => shape.block_rows.min(((1 << 18) / shape.entries.max(1)).max(8)),
            // The user's code wants long batches, but their features must still fit in memory.
            (_, true) => inner.block_rows.min(((1 << 22) / shape.entries.max(1)).max(8)),
            (false, false) => inner.block_rows,
        };
        let are_powers = matches!(*self.map, FeatureMap::Polynomial { .. });
        Shape { picks: inner.picks, foreign: inner.foreign, block_rows, are_powers, ..shape }
    }

    fn batch<'s>(&'s self, rows: &Rows, scratch: &'s mut Scratch) -> Result<Batch<'s>> {
        let batch = self.source.batch(rows, scratch.inner.get_or_insert_default())?;
        if let FeatureMap::Additive(model) = &*self.map {
            return Ok(Batch { x: model.block((&batch, rows), &mut scratch.x, &mut scratch.terms)?, ..batch });
        }
        let (count, features) = (rows.count(), self.map.features());
        let out = room(&mut scratch.x.values, count * features);
        self.map.apply(&batch.x, &mut scratch.y, out);
        // The pass would blame a feature for a bad input.
        if features == 0 || !crate::simd::sum(out).is_finite() {
            check_finite(&batch.x, rows)?;
        }
        Ok(Batch { x: Dense::by_columns(out, count, features).into(), ..batch })
    }

    fn prefetch(&self, rows: &[usize]) {
        self.source.prefetch(rows);
    }

    fn epsilon(&self, column: usize) -> f64 {
        self.map.epsilon(column, |input| self.source.epsilon(input))
    }

    fn unmixed(&self) -> Option<(Mapped, &Unmixed)> {
        let FeatureMap::Additive(model) = &*self.map else { return None };
        let unmixed = model.unmixed()?;
        Some((Mapped { source: self.source.clone(), map: unmixed.map.clone() }, unmixed))
    }
}
