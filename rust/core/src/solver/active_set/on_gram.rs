//! A quadratic risk, from its Hessian and one gradient. Its steps read no rows.

use faer::Mat;

use super::risk::{Direction, Risk};
use crate::Result;
use crate::kernel::add_combination;
use crate::objective::{Objective, Point, difference};
use crate::simd::{axpy, dot};

/// The working set is fixed. An image is Hessian × step.
pub struct OnGram<'a> {
    objective: Objective<'a>,
    columns: Vec<usize>,
    hessian: Mat<f64>,
    /// Over the working set, and without the penalty.
    at: Point,
    tried: Point,
}

impl<'a> OnGram<'a> {
    pub fn new(objective: &Objective<'a>, columns: Vec<usize>) -> Result<Self> {
        // The factor and its room to grow come beside the Hessian.
        crate::afford(4 * columns.len().pow(2))?;
        let hessian = objective.hessian(&[], &columns)?.0;
        Ok(Self { objective: *objective, columns, hessian, at: Point::default(), tried: Point::default() })
    }

    /// Takes its gradient from a point of the whole risk, which clears the rounding that its steps have gathered.
    pub fn rebase(&mut self, point: &Point) {
        let pick = |values: &[f64]| self.columns.iter().map(|j| values[*j]).collect();
        self.at = Point { params: pick(&point.params), gradient: pick(&point.gradient), ..point.clone() };
    }
}

impl Risk for OnGram<'_> {
    fn select(&mut self, columns: &[usize]) -> Result<()> {
        assert_eq!(columns, self.columns);
        Ok(())
    }

    fn move_to(&mut self, params: &[f64]) -> Result<()> {
        let step = difference(params, &self.at.params);
        let image = self.image(&(0..step.len()).collect::<Vec<_>>(), &step)?;
        self.try_step(&step, &image, 1.0)?;
        self.accept();
        Ok(())
    }

    fn summary(&self) -> Point {
        // The slope of a square is twice its root.
        let slope_squares = 2.0 * self.at.curvature * self.at.risk.max(0.0);
        let Point { value, risk, curvature, weight, .. } = self.at;
        Point { value, risk, slope_squares, curvature, weight, ..Point::default() }
    }

    fn gradient(&self, places: &[usize]) -> Result<Vec<f64>> {
        self.product(&self.at.gradient, places)
    }

    fn try_step(&mut self, step: &[f64], image: &[f64], length: f64) -> Result<f64> {
        self.tried = self.at.clone();
        self.tried.risk += length * (dot(&self.at.gradient, step) + 0.5 * length * dot(step, image));
        axpy(length, step, &mut self.tried.params);
        axpy(length, image, &mut self.tried.gradient);
        Ok(self.tried.risk)
    }

    fn accept(&mut self) {
        std::mem::swap(&mut self.at, &mut self.tried);
    }

    fn image(&self, places: &[usize], step: &[f64]) -> Result<Vec<f64>> {
        let moving = places.iter().zip(step).filter(|(_, length)| **length != 0.0);
        let (columns, lengths): (Vec<_>, Vec<f64>) =
            moving.map(|(place, length)| (self.hessian.col_as_slice(*place), length)).unzip();
        let mut image = vec![0.0; self.columns.len()];
        self.objective.meter.charge(0.0, (columns.len() * image.len()) as f64)?;
        add_combination(&columns, &lengths, &mut image);
        Ok(image)
    }

    fn add_to_image(&self, place: usize, length: f64, image: &mut [f64]) {
        axpy(length, self.hessian.col_as_slice(place), image);
    }

    fn product(&self, image: &[f64], places: &[usize]) -> Result<Vec<f64>> {
        Ok(places.iter().map(|place| image[*place]).collect())
    }

    fn product_entry(&self, image: &[f64], place: usize) -> f64 {
        image[place]
    }

    fn add_to_rough_image(&self, [places, _]: [&[usize]; 2], step: &[f64], image: &mut [f64]) {
        add_combination(&places.iter().map(|place| self.hessian.col_as_slice(*place)).collect::<Vec<_>>(), step, image);
    }

    fn add_rough_product(&mut self, image: &[f64], places: &[usize], out: &mut [f64]) {
        out.iter_mut().zip(places).for_each(|(out, place)| *out += image[*place]);
    }

    fn count_reads(&self, work: f64) -> Result<()> {
        self.objective.meter.charge(0.0, work)?;
        self.objective.watch.check()
    }

    fn hessian_along(&self, directions: &[Direction]) -> Result<Mat<f64>> {
        let along = |(places, moves): &Direction, of: &dyn Fn(usize) -> f64| -> f64 {
            places.iter().zip(moves).map(|(place, length)| length * of(*place)).sum()
        };
        let entry = |a: usize, b: usize| along(&directions[b], &|j| along(&directions[a], &|i| self.hessian[(i, j)]));
        Ok(Mat::from_fn(directions.len(), directions.len(), |a, b| if a < b { 0.0 } else { entry(a, b) }))
    }

    fn work_along(&self, _count: usize) -> f64 {
        0.0
    }

    fn diagonal(&self, place: usize) -> f64 {
        self.hessian[(place, place)]
    }

    fn freeze(&mut self) {}

    fn block(&self, places: &[usize], first_new: usize) -> Result<Mat<f64>> {
        Ok(Mat::from_fn(places.len(), places.len() - first_new, |a, b| {
            self.hessian[(places[a], places[first_new + b])]
        }))
    }

    fn work(&self, places: &[usize]) -> (f64, f64) {
        // Only one thread reads the Hessian.
        (2.0 * (places.len() * self.columns.len()) as f64, 4.0 * places.len().pow(2) as f64)
    }
}
