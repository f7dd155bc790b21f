//! Batch gradients that are drawn from their exact law, under a Gaussian design and a linear truth.
//!
//! In whitened coordinates, a row's slope depends only on where the row lies in the plane of the true and the current
//! coefficients. Given the slopes, the rest of the gradient is normal, with the sum of their squares as its variance.

use super::normal::whitened;
use crate::data::Rows;
use crate::loss::Loss;
use crate::query::{Dataset, Local, Query, Request};
use crate::random::{Population, Stream, chi_squared, padded};
use crate::simd::{axpy, divide, dot};
use crate::{Result, Watch};

/// The slots of an update's own stream that its rows in the plane do not use.
const ACROSS_SLOT: u32 = 1;
const SUMS_SLOT: u32 = 2;

/// The rows in the plane.
pub enum Plane<'a> {
    /// Two standard normal columns, of which the truth reads the first. A batch costs its rows.
    Rows(&'a Population),
    /// Under squared loss, with Gaussian noise of this sd, a batch of any size costs three variates.
    LeastSquares(f64),
}

pub struct Gradients<'a> {
    /// As in `Law::Gaussian`.
    pub factor: &'a [f64],
    /// The coefficients, then the intercept.
    pub truth: &'a [f64],
    pub plane: Plane<'a>,
}

/// Divides a vector by its length unless that is zero, and returns the length.
fn normalise(vector: &mut [f64]) -> f64 {
    let length = dot(vector, vector).sqrt();
    divide(vector, if length > 0.0 { length } else { 1.0 });
    length
}

/// Removes a vector's part along a unit vector, and returns that part. This is Kahan's "twice is enough": the second
/// round removes the rounding of the first, and if that was most of what was left, the two vectors were parallel.
fn orthogonalise(vector: &mut [f64], unit: &[f64]) -> f64 {
    let parts = [(); 2].map(|()| {
        let part = dot(unit, vector);
        axpy(-part, unit, vector);
        part
    });
    if dot(vector, vector) < parts[1] * parts[1] {
        vector.fill(0.0);
    }
    parts[0] + parts[1]
}

fn normals(stream: Stream, slot: u32, count: usize) -> Vec<f64> {
    let mut values = vec![0.0; 2 * padded(count.div_ceil(2))];
    let (first, second) = values.split_at_mut(padded(count.div_ceil(2)));
    stream.fill_normal(&Rows::Range(0..first.len()), slot, first, second);
    values.truncate(count);
    values
}

/// Over so many rows, Σ slope × each coordinate, Σ slope and Σ slope², for these errors in the plane and the intercept.
fn least_squares_sums(stream: Stream, rows: f64, [along, across, bias]: [f64; 3], sd: f64) -> ([f64; 3], f64) {
    // The residual is bias + spread·u, for a standard normal u. These are Σu/√rows and the rest of Σu².
    let (spread, z) = (along.hypot(across).hypot(sd), normals(stream, SUMS_SLOT, 4));
    let rest = if rows > 1.0 { chi_squared(stream, 0, rows - 1.0) } else { 0.0 };
    let mean = rows.sqrt() * bias + spread * z[0];
    let squares = mean * mean + spread * spread * rest;
    // Σ residual × u lies along u's direction in the space of the plane and the noise. Across that it is normal.
    let mut direction = [along, across, sd];
    normalise(&mut direction);
    let own = mean * z[0] + spread * rest - squares.sqrt() * dot(&direction, &z[1..]);
    let coordinate = |k: usize| 2.0 * (own * direction[k] + squares.sqrt() * z[k + 1]);
    ([coordinate(0), coordinate(1), 2.0 * rows.sqrt() * mean], 4.0 * squares)
}

impl Gradients<'_> {
    /// Writes the gradient of the mean loss of so many fresh rows. `stream` must serve no other update.
    pub fn draw(
        &self,
        loss: &dyn Loss,
        (stream, rows): (Stream, usize),
        params: &[f64],
        out: &mut [f64],
        watch: &Watch,
    ) -> Result<()> {
        let columns = self.truth.len() - 1;
        let mut first = whitened(self.factor, self.truth[..columns].to_vec());
        let mut second =
            whitened(self.factor, params.iter().zip(&self.truth[..columns]).map(|(w, truth)| w - truth).collect());
        let length = normalise(&mut first);
        let along = orthogonalise(&mut second, &first);
        let across = normalise(&mut second);
        let (sums, squares) = match self.plane {
            Plane::LeastSquares(sd) => {
                least_squares_sums(stream, rows as f64, [along, across, params[columns] - self.truth[columns]], sd)
            }
            Plane::Rows(population) => {
                let (source, params) = (population(stream, rows), [length + along, across, params[columns]]);
                let sums = Local(&*source).answer(loss, &Query::new(Request::Gradient, &params, 1), watch)?;
                (
                    std::array::from_fn(|k| sums.vector[k]),
                    if sums.overflow.is_some() { f64::NAN } else { sums.slope_squares },
                )
            }
        };
        let mut white = normals(stream, ACROSS_SLOT, columns);
        white.iter_mut().for_each(|z| *z *= squares.sqrt());
        for (direction, sum) in [first, second].iter().zip(sums) {
            axpy(sum - dot(direction, &white), direction, &mut white);
        }
        if self.factor.len() <= columns {
            out.iter_mut()
                .zip(&white)
                .enumerate()
                .for_each(|(j, (out, z))| *out = z * self.factor.get(j).unwrap_or(&1.0));
        } else {
            out.iter_mut().zip(self.factor.chunks_exact(columns)).for_each(|(out, row)| *out = dot(row, &white));
        }
        out[columns] = sums[2];
        divide(out, rows as f64);
        Ok(())
    }
}
