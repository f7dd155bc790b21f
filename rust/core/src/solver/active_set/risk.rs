//! The risk as a function of a working set's parameters.

use faer::Mat;

use crate::Result;
use crate::objective::Point;

/// A matrix product does this many multiplications while a product with a vector does one.
pub const MATRIX_GAIN: f64 = 4.0;

/// Some places, and how far each moves.
pub type Direction = (Vec<usize>, Vec<f64>);

/// It stands at a point. *Places* count the working set's parameters. A step's *image* is linear in the step, and
/// holds what products with the Hessian at the point need of it. Work is counted in entries of a dense column.
pub trait Risk {
    /// Makes these ascending columns the working set.
    fn select(&mut self, columns: &[usize]) -> Result<()>;

    fn move_to(&mut self, params: &[f64]) -> Result<()>;

    /// The risk at the point and the means of its terms, with no vectors.
    fn summary(&self) -> Point;

    fn gradient(&self, places: &[usize]) -> Result<Vec<f64>>;

    /// The risk after `length` × a step over all places.
    fn try_step(&mut self, step: &[f64], image: &[f64], length: f64) -> Result<f64>;

    /// Moves to the point that was tried last.
    fn accept(&mut self);

    fn image(&self, places: &[usize], step: &[f64]) -> Result<Vec<f64>>;

    fn add_to_image(&self, place: usize, length: f64, image: &mut [f64]);

    /// Entries of Hessian × step.
    fn product(&self, image: &[f64], places: &[usize]) -> Result<Vec<f64>>;

    /// A step's image, and the entries of Hessian × step at its own places.
    fn image_and_product(&mut self, places: &[usize], step: &[f64]) -> Result<(Vec<f64>, Vec<f64>)> {
        let image = self.image(places, step)?;
        self.product(&image, places).map(|product| (image, product))
    }

    fn product_entry(&self, image: &[f64], place: usize) -> f64;

    /// As `add_to_image` for a few places, to about seven digits. The second list will be wanted next.
    fn add_to_rough_image(&self, places: [&[usize]; 2], step: &[f64], image: &mut [f64]);

    /// Adds `product_entry` for a few places, to about seven digits.
    fn add_rough_product(&mut self, image: &[f64], places: &[usize], out: &mut [f64]);

    /// Charges for the work of reading columns, and hears a cancellation.
    fn count_reads(&self, work: f64) -> Result<()>;

    /// The lower triangle of the Hessian in the lengths of some directions, to about seven digits.
    fn hessian_along(&self, directions: &[Direction]) -> Result<Mat<f64>>;

    /// The work of that for so many, beyond their images.
    fn work_along(&self, count: usize) -> f64;

    fn diagonal(&self, place: usize) -> f64;

    /// Keeps the Hessian at this point for `block`.
    fn freeze(&mut self);

    /// The kept Hessian, with a row for each of `places` and a column for each from `first_new`. Among those, only
    /// the lower triangle is needed.
    fn block(&self, places: &[usize], first_new: usize) -> Result<Mat<f64>>;

    /// The work of an image and a product over these places, and that of their whole `block`.
    fn work(&self, places: &[usize]) -> (f64, f64);
}
