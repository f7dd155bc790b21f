//! Quadratic models of the risk over some columns, and their minimisers under the penalty.

mod damping;
mod subproblem;
pub mod working_set;

use faer::{Col, Mat};

pub use self::damping::{Damping, GRAM_FLOOR};
pub use self::subproblem::Subproblem;
use crate::Result;
use crate::linalg::Cholesky;
use crate::objective::{MATRIX_SPEED, Objective, Point, moved};
use crate::simd::{axpy, dot};

/// A Hessian H.
#[derive(Clone)]
pub enum Curvature {
    /// H itself. It resolves directions down to a curvature of about 1e-13 of the diagonal.
    Gram(Mat<f64>),
    /// R with RᵀR = H. It resolves twice as many digits.
    Root(Mat<f64>),
}

impl Curvature {
    /// The Hessian over these places, times a positive factor.
    pub fn part(&self, places: &[usize], factor: f64) -> Self {
        let count = places.len();
        match self {
            Self::Gram(gram) => Self::Gram(Mat::from_fn(count, count, |a, b| factor * gram[(places[a], places[b])])),
            Self::Root(root) => {
                Self::Root(Mat::from_fn(root.nrows(), count, |r, b| factor.sqrt() * root[(r, places[b])]))
            }
        }
    }

    pub fn entry(&self, a: usize, b: usize) -> f64 {
        match self {
            Self::Gram(gram) => gram[(a, b)],
            Self::Root(root) => dot(root.col_as_slice(a), root.col_as_slice(b)),
        }
    }

    pub fn into_gram(self) -> Mat<f64> {
        match self {
            Self::Gram(gram) => gram,
            Self::Root(root) => root.transpose() * &root,
        }
    }

    /// H·step
    pub fn product(&self, step: &[f64]) -> Vec<f64> {
        let image = self.image_of(step);
        (0..step.len()).map(|place| self.product_entry(&image, place)).collect()
    }

    fn image_of(&self, step: &[f64]) -> Vec<f64> {
        let mut image = vec![0.0; self.matrix().nrows()];
        for (place, length) in step.iter().enumerate().filter(|(_, length)| **length != 0.0) {
            axpy(*length, self.matrix().col_as_slice(place), &mut image);
        }
        image
    }

    /// H or R. Its product with a step is that step's *image*.
    fn matrix(&self) -> &Mat<f64> {
        let (Self::Gram(matrix) | Self::Root(matrix)) = self;
        matrix
    }

    /// One entry of H·step, from the step's image.
    fn product_entry(&self, image: &[f64], place: usize) -> f64 {
        match self {
            Self::Gram(_) => image[place],
            Self::Root(root) => dot(root.col_as_slice(place), image),
        }
    }

    /// stepᵀ·H·step, from the step's image.
    fn square(&self, step: &[f64], image: &[f64]) -> f64 {
        match self {
            Self::Gram(_) => dot(step, image),
            Self::Root(_) => dot(image, image),
        }
    }
}

/// The minimiser of a model. Its vectors cover all parameters.
pub struct Proposal {
    /// It keeps the digits that `to` has lost.
    pub step: Vec<f64>,
    pub to: Vec<f64>,
    /// How much the model falls.
    pub decrease: f64,
}

impl Proposal {
    /// The minimiser of the model over these parameters, with `damping` added to its diagonal.
    /// Under a nonsmooth penalty a decrease of `negligible` may be left.
    pub fn minimising(
        (objective, point): (&Objective, &Point),
        parameters: &[usize],
        hessian: &Curvature,
        damping: &[f64],
        negligible: f64,
    ) -> Result<Self> {
        if let (Curvature::Gram(gram), true) = (hessian, objective.penalty.is_smooth()) {
            objective.meter.charge(0.0, (parameters.len() as f64).powi(3) / MATRIX_SPEED)?;
            let mut matrix = gram.clone();
            parameters
                .iter()
                .enumerate()
                .for_each(|(a, i)| matrix[(a, a)] += objective.penalty.ridge()[*i] + damping[a]);
            if let Some(cholesky) = Cholesky::new(matrix, objective.watch)? {
                let (mut solved, mut step) =
                    (Col::from_fn(parameters.len(), |a| -point.gradient[parameters[a]]), vec![0.0; point.params.len()]);
                cholesky.solve(solved.as_mat_mut());
                parameters.iter().zip(solved.iter()).for_each(|(i, entry)| step[*i] = *entry);
                let decrease = (-0.5 * dot(&point.gradient, &step)).max(0.0);
                return Ok(Self { to: moved(&point.params, 1.0, &step), step, decrease });
            }
        }
        let mut subproblem = Subproblem::new((objective, point), parameters, hessian, damping);
        subproblem.solve(negligible)?;
        Ok(Self::of(&subproblem, parameters, point))
    }

    /// From a subproblem over these parameters.
    pub fn of(solved: &Subproblem, parameters: &[usize], point: &Point) -> Self {
        let (mut step, mut to) = (vec![0.0; point.params.len()], point.params.clone());
        for (place, i) in parameters.iter().enumerate() {
            (step[*i], to[*i]) = (solved.step()[place], solved.params()[place]);
        }
        Self { step, to, decrease: solved.decrease() }
    }

    /// Makes the class coefficients sum to zero where the objective allows.
    pub fn centre_classes(&mut self, objective: &Objective) {
        objective.centre_classes(&mut self.step);
        objective.centre_classes(&mut self.to);
    }
}
