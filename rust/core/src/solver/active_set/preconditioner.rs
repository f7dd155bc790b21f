//! What conjugate gradients divide by: the Hessian's diagonal, or a Cholesky factor that follows the face.
//!
//! A factor is bought once the iterations without one would have paid for it, and renewed once those that its age has
//! caused would have. Parameters enter and leave it at the cost of a solve each.

use faer::Mat;

use super::risk::MATRIX_GAIN;
use super::{DAMPING, Search};
use crate::Result;
use crate::linalg::UpdatedCholesky;
use crate::loss::Kind;
use crate::objective::Objective;

/// Until they are measured, the iterations for each digit under the diagonal are taken to lie between these.
const DIAGONAL_RATES: (f64, f64) = (2.0, 20.0);
/// Iterations for each digit under a factor that is not exact.
const FACTOR_RATE: f64 = 1.5;
/// For each digit, following the face costs about this share of a new factor.
const UPKEEP: f64 = 0.02;
/// A problem takes about this many digits, so those of one are sure to be spent.
const DIGITS_AHEAD: f64 = 4.0;
/// One thread solves with a factor, where all multiply by the columns.
const SOLVE_COST: f64 = 2.0;
/// A solve gets at least this many iterations before the choice is made again.
const LEAST_ITERATIONS: usize = 20;
/// The damping grows by this factor until a factorisation succeeds.
const DAMPING_GROWTH: f64 = 100.0;

#[derive(Default)]
pub struct Preconditioner {
    factor: UpdatedCholesky,
    /// The factor's parameters in the whole problem, and their places in the working set. Empty without a factor.
    parameters: Vec<usize>,
    places: Vec<usize>,
    is_exact: bool,
    /// The work of an iteration, and that which a new factor would have saved so far.
    iteration_work: f64,
    regret: f64,
    diagonal_rate: Option<f64>,
}

impl Preconditioner {
    pub fn has_factor(&self) -> bool {
        !self.parameters.is_empty()
    }

    /// Whether one solve gives Newton's step.
    pub fn is_exact(&self) -> bool {
        self.has_factor() && self.is_exact
    }

    fn discard(&mut self) {
        self.factor.clear();
        self.parameters.clear();
    }

    /// Gets ready for this face. Returns after how many iterations it should be asked again.
    pub(super) fn prepare(&mut self, search: &mut Search, face: &[usize]) -> Result<usize> {
        let (size, (product, block)) = (face.len() as f64, search.risk.work(face));
        let (price, with_factor) = (block + size.powi(3) / (3.0 * MATRIX_GAIN), product + SOLVE_COST * size * size);
        let is_constant = search.objective.kind() == Kind::Quadratic
            && search.penalty.is_separable()
            && face.iter().all(|place| search.penalty.ridge()[*place] == 0.0);
        let rate = if is_constant { 1.0 / DIGITS_AHEAD } else { FACTOR_RATE };
        // On independent columns, each iteration shrinks the error by the root of their ratio to the rows.
        let of_shape = 2.0 / (search.objective.shape().rows as f64 / size).log10().max(0.0);
        let diagonal_rate = self.diagonal_rate.unwrap_or((DIAGONAL_RATES.0 + of_shape).min(DIAGONAL_RATES.1));
        let saving = diagonal_rate * product - (rate * with_factor + UPKEEP * price);

        if self.has_factor() && (saving < 0.0 || self.regret >= price) {
            self.discard();
        }
        if saving > 0.0 && !self.has_factor() && self.regret + DIGITS_AHEAD * saving >= price {
            search.risk.freeze();
            (self.regret, self.is_exact) = (0.0, true);
            self.follow(search, face)?;
        } else if self.has_factor() {
            self.follow(search, face)?;
        }
        self.is_exact &= is_constant;
        self.iteration_work = if self.has_factor() { with_factor } else { product };
        Ok(LEAST_ITERATIONS.max((price / self.iteration_work) as usize))
    }

    /// Takes note of a solve that gained so many digits.
    pub fn note(&mut self, iterations: usize, digits: f64) {
        let iterations = iterations as f64;
        if self.has_factor() {
            self.regret += (iterations - 1.0 - digits.max(0.0) * 0.5 * FACTOR_RATE).max(0.0) * self.iteration_work;
        } else {
            self.regret += iterations * self.iteration_work;
            let rate = iterations / digits.max(0.1);
            self.diagonal_rate = Some(0.5 * (self.diagonal_rate.unwrap_or(rate) + rate));
        }
    }

    /// Makes the factor that of this face. It is left with none if that cannot be done.
    fn follow(&mut self, search: &Search, face: &[usize]) -> Result<()> {
        let mut is_new = vec![false; search.params.len()];
        face.iter().for_each(|place| is_new[*place] = true);
        let mut leaving = Vec::new();
        self.places.clear();
        for (at, parameter) in self.parameters.iter().enumerate() {
            match search.parameters.binary_search(parameter) {
                Ok(place) if std::mem::take(&mut is_new[place]) => self.places.push(place),
                _ => leaving.push(at),
            }
        }
        if !leaving.is_empty() {
            self.factor.remove(&leaving, search.objective.watch)?;
        }
        let first_new = self.places.len();
        self.places.extend(face.iter().filter(|place| is_new[**place]));
        self.parameters = self.places.iter().map(|place| search.parameters[*place]).collect();
        match self.append(search, first_new) {
            Ok(true) => {}
            Ok(false) | Err(crate::Error::Memory(_)) => self.discard(),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn append(&mut self, search: &Search, first_new: usize) -> Result<bool> {
        let (size, new) = (self.places.len(), &self.places[first_new..]);
        if new.is_empty() {
            return Ok(true);
        }
        crate::afford(3 * size * new.len())?;
        let block = search.risk.block(&self.places, first_new)?;
        let mut corner = block.get(first_new.., ..).to_owned();
        new.iter().enumerate().for_each(|(a, place)| corner[(a, a)] += search.added(*place));
        add_group_curvature(search, new, &mut corner);
        search.objective.meter.charge(0.0, (size * size * new.len()) as f64 / (2.0 * MATRIX_GAIN))?;
        let mut damping = DAMPING;
        while damping < 1.0 {
            if self.factor.append(block.get(..first_new, ..).to_owned(), corner.clone(), search.objective.watch)? {
                return Ok(true);
            }
            (damping, self.is_exact) = (DAMPING_GROWTH * damping, false);
            (0..new.len()).for_each(|a| corner[(a, a)] *= 1.0 + damping);
        }
        Ok(false)
    }

    pub fn solve(&self, residual: &[f64]) -> Vec<f64> {
        let mut own: Vec<f64> = self.places.iter().map(|place| residual[*place]).collect();
        self.factor.solve(&mut own);
        let mut solved = vec![0.0; residual.len()];
        self.places.iter().zip(own).for_each(|(place, value)| solved[*place] = value);
        solved
    }
}

/// Adds the Hessian of the group norms among these ascending places.
fn add_group_curvature(search: &Search, places: &[usize], matrix: &mut Mat<f64>) {
    for group in search.penalty.groups() {
        let terms = group.curvature(&search.params);
        let terms: Vec<_> =
            terms.filter_map(|(place, own, shared)| Some((places.binary_search(&place).ok()?, own, shared))).collect();
        for (a, own, shared) in &terms {
            matrix[(*a, *a)] += own;
            terms.iter().for_each(|(b, _, other)| matrix[(*a, *b)] -= shared * other);
        }
    }
}

/// The Hessian's diagonal plus the whole curvature of each group's norm, inverted by Sherman and Morrison's formula.
/// It is that of the centred columns, which sparse ones are not.
pub struct Diagonal {
    inverses: Vec<f64>,
    /// For each group a vector v, by places, that adds v·vᵀ to the inverse.
    groups: Vec<Vec<(usize, f64)>>,
    /// Places, each with that of its intercept and the mean of its column.
    means: Vec<(usize, usize, f64)>,
}

impl Diagonal {
    pub(super) fn new(search: &mut Search, face: &[usize]) -> Self {
        let mut inverses = vec![0.0; search.params.len()];
        let (Objective { layout, statistics, .. }, mut means) = (*search.objective, Vec::new());
        for place in face.iter().copied() {
            let (parameter, mut curvature) = (search.parameters[place], search.own_curvature(place, false));
            let column = layout.column_of(parameter);
            let intercept = inverses.len() - layout.outputs + parameter - layout.parameters_of(column).start;
            if let Some(mean) = statistics.shifted_mean.get(column).filter(|_| !statistics.is_void[column]) {
                let share = statistics.variance[column] / statistics.square[column];
                curvature = share * curvature + (1.0 - share) * search.added(place);
                means.push((place, intercept, *mean));
            }
            inverses[place] = 1.0 / curvature;
        }
        let mut groups = Vec::new();
        for group in search.penalty.groups() {
            let (mut vector, mut rest) = (Vec::new(), 0.0);
            for (place, own, shared) in group.curvature(&search.params) {
                // The shares shared²/own sum to 1, which gives 1 − Σ shared²·inverse without cancellation.
                let kept = 1.0 / (1.0 + own * inverses[place]);
                inverses[place] *= kept;
                rest += shared * shared / own * kept;
                vector.push((place, shared * inverses[place]));
            }
            vector.iter_mut().for_each(|(_, entry)| *entry /= f64::sqrt(rest));
            groups.push(vector);
        }
        Self { inverses, groups, means }
    }

    pub fn solve(&self, residual: &[f64]) -> Vec<f64> {
        let mut residual = residual.to_vec();
        self.means.iter().for_each(|(place, intercept, mean)| residual[*place] -= mean * residual[*intercept]);
        let mut solved: Vec<f64> =
            residual.iter().zip(&self.inverses).map(|(slope, inverse)| slope * inverse).collect();
        for vector in &self.groups {
            let along: f64 = vector.iter().map(|(place, entry)| entry * residual[*place]).sum();
            vector.iter().for_each(|(place, entry)| solved[*place] += along * entry);
        }
        self.means.iter().for_each(|(place, intercept, mean)| solved[*intercept] -= mean * solved[*place]);
        solved
    }
}
