//! The numerical rank and the null space of the columns.

use faer::linalg::solvers::{ColPivQr, Solve, SolveLstsq};
use faer::{Col, Mat, MatRef};

use crate::linalg::{Cholesky, generic_vector};
use crate::objective::{MATRIX_SPEED, Objective};
use crate::query::Request;
use crate::{Error, Result, Watch};

/// Cholesky solves a matrix that survives this relative loss from its diagonal well enough for the next step to
/// correct the rest.
const WELL_CONDITIONED: f64 = 1e-10;
/// A sample with this many rows for each column shows most sets of columns to be independent.
const ROWS_A_COLUMN: usize = 100;
/// Pivots of a correlation matrix, and weights of a dependence, above this have kept half of their digits.
const TRUSTED: f64 = 1e-8;
/// Added to that matrix's diagonal, it keeps the pivot of a dependent column positive.
const PIVOT_DAMPING: f64 = 1e-12;
/// Above this many multiplications a QR factorisation of all rows is worth avoiding.
const COSTLY: f64 = 1e9;
/// In a dependence among columns scaled by their noise, a smaller weight is rounding.
const NEGLIGIBLE_WEIGHT: f64 = 1e-4;

/// Whether `matrix` stays positive definite after losing ten digits and `noise` from its diagonal.
pub fn is_well_conditioned(mut matrix: Mat<f64>, noise: impl Fn(usize) -> f64, watch: &Watch) -> Result<bool> {
    for i in 0..matrix.nrows() {
        matrix[(i, i)] -= WELL_CONDITIONED * matrix[(i, i)] + 4.0 * noise(i);
    }
    Ok(Cholesky::new(matrix, watch)?.is_some())
}

/// One column of a matrix for each combination of them that is no larger than their noise.
pub fn dependent_columns(matrix: MatRef<f64>, noise: &[f64], watch: &Watch) -> Result<Vec<usize>> {
    let all: Vec<usize> = (0..matrix.ncols()).collect();
    Ok(Dependences::among(matrix, noise, &all, watch)?.pivots)
}

/// The dependences among some columns. A combination is one if it is no larger than the columns' noise.
pub struct Rank {
    /// Of the centred columns.
    pub rank: usize,
    /// Unpenalised columns that the others can stand in for: one for each dependence among them.
    pub aliased: Vec<usize>,
    /// Whether the singular values run down into the noise with no gap (Golub, Klema and Stewart 1976).
    /// What looks like a dependence may then be a direction that rounding has hidden.
    pub is_ambiguous: bool,
    /// Below this curvature of the loss, a ridge that was taken to be lost in rounding decides among the aliased columns.
    pub least_curvature: f64,
    columns: Vec<usize>,
    /// A column for each dependence, and the factorisation of its rows less the intercept's.
    null_space: Option<(Mat<f64>, ColPivQr<f64>)>,
}

impl Rank {
    /// `curvature` is the loss's typical curvature, which weighs the data against the ridge.
    pub fn new(objective: &Objective, columns: &[usize], curvature: f64) -> Result<Self> {
        let Objective { statistics, penalty, layout, .. } = *objective;
        let (size, intercepts) = (columns.len(), usize::from(statistics.intercept));
        let mut found = Self {
            rank: size.saturating_sub(intercepts),
            aliased: Vec::new(),
            is_ambiguous: false,
            least_curvature: 0.0,
            columns: columns.to_vec(),
            null_space: None,
        };
        let Some(gram) = gram_unless_independent(objective, columns)? else { return Ok(found) };
        let noise: Vec<f64> = columns.iter().map(|j| statistics.noise[*j].max(f64::MIN_POSITIVE)).collect();
        let unconstrained = penalty.unconstrained();
        let is_free = |c: &usize| {
            let i = layout.parameters_of(columns[*c]).start;
            // A ridge below the rounding of the data decides nothing but the least norm.
            unconstrained[i] || penalty.is_smooth() && penalty.ridge()[i] < curvature * noise[*c].powi(2)
        };
        let free: Vec<usize> = (0..size).filter(is_free).collect();
        let is_costly = objective.shape().rows as f64 * (size as f64).powi(2) > COSTLY;
        let exact = if is_costly { Dependences::if_exact(objective, columns, &gram, &free)? } else { None };
        let (dependences, nullity) =
            exact.map_or_else(|| Dependences::by_singular_values(objective, columns, &noise, &free), Ok)?;
        found.rank = (size - nullity).saturating_sub(intercepts);
        found.aliased = dependences.pivots.iter().map(|c| columns[*c]).collect();
        found.is_ambiguous = dependences.is_ambiguous;
        if !found.aliased.is_empty() {
            let balance = |c: &usize| penalty.ridge()[layout.parameters_of(columns[*c]).start] / noise[*c].powi(2);
            found.least_curvature = free.iter().map(balance).fold(0.0, f64::max);
            let factors = dependences.vectors.subrows(0, size - intercepts).col_piv_qr();
            found.null_space = Some((dependences.vectors, factors));
        }
        Ok(found)
    }

    /// Moves parameters, or a step, to those with the same scores whose coefficients have the least norm.
    pub fn project(&self, params: &mut [f64], outputs: usize) {
        let Some((vectors, factors)) = &self.null_space else { return };
        let part = Mat::from_fn(self.columns.len(), outputs, |c, k| params[self.columns[c] * outputs + k]);
        let excess = vectors * factors.solve_lstsq(part.subrows(0, factors.Q_basis().nrows()));
        for (c, column) in self.columns.iter().enumerate() {
            (0..outputs).for_each(|k| params[column * outputs + k] -= excess[(c, k)]);
        }
    }
}

/// The Gram matrix, or `None` if the columns are plainly independent.
fn gram_unless_independent(objective: &Objective, columns: &[usize]) -> Result<Option<Mat<f64>>> {
    let (rows, noise) = (objective.shape().rows, |c: usize| objective.statistics.noise[columns[c]].powi(2));
    let stride = rows / (ROWS_A_COLUMN * columns.len().max(1));
    if columns.is_empty()
        || stride >= 4
            && objective.dataset.can_sample()
            && is_well_conditioned(objective.sampled(stride).gram(columns)?.0, noise, objective.watch)?
    {
        return Ok(None);
    }
    let gram = objective.gram(columns)?.0;
    Ok((!is_well_conditioned(gram.clone(), noise, objective.watch)?).then_some(gram))
}

/// The combinations of some columns that are no larger than their noise.
struct Dependences {
    /// Each involves as few columns as it can, so that columns in unlike units do not pollute each other.
    vectors: Mat<f64>,
    /// For each, a column that only it uses.
    pivots: Vec<usize>,
    is_ambiguous: bool,
}

impl Dependences {
    /// Those among the `free` columns, and the number among all, from a QR factorisation of the rows.
    fn by_singular_values(
        objective: &Objective,
        columns: &[usize],
        noise: &[f64],
        free: &[usize],
    ) -> Result<(Self, usize)> {
        let root = objective.root(Request::GramRoot(columns), &vec![0.0; objective.layout.size()])?;
        objective.meter.charge(0.0, 20.0 * (columns.len() as f64).powi(3) / MATRIX_SPEED)?;
        let dependences = Self::among(root.as_ref(), noise, free, objective.watch)?;
        let nullity = match free.len() == columns.len() {
            true => dependences.pivots.len(),
            false => dependent_columns(root.as_ref(), noise, objective.watch)?.len(),
        };
        Ok((dependences, nullity))
    }

    /// The same from Cholesky's pivots, if each tiny one proves on the data to be an exact dependence.
    /// That is the usual case, as with nested categories, and costs far less.
    fn if_exact(
        objective: &Objective,
        columns: &[usize],
        gram: &Mat<f64>,
        free: &[usize],
    ) -> Result<Option<(Self, usize)>> {
        let (size, watch, is_free) = (columns.len(), objective.watch, |c: &usize| free.binary_search(c).is_ok());
        objective.meter.charge(0.0, (size as f64).powi(3) / MATRIX_SPEED)?;
        let scale: Vec<f64> = (0..size).map(|c| gram[(c, c)].sqrt().max(f64::MIN_POSITIVE)).collect();
        let correlations = |rows: &[usize], others: &[usize]| {
            Mat::from_fn(rows.len(), others.len(), |a, b| {
                gram[(rows[a], others[b])] / scale[rows[a]] / scale[others[b]]
            })
        };
        // A column is compared with those before it, so the free ones come first.
        let order: Vec<usize> = free.iter().copied().chain((0..size).filter(|c| !is_free(c))).collect();
        let mut damped = correlations(&order, &order);
        (0..size).for_each(|a| damped[(a, a)] += PIVOT_DAMPING);
        let Some(pivots) = Cholesky::new(damped, watch)? else { return Ok(None) };
        let places = |is_kept: bool| {
            (0..size).filter(|a| (pivots.factor()[(*a, *a)].powi(2) > TRUSTED) == is_kept).map(|a| order[a]).collect()
        };
        let (kept, dependent): (Vec<usize>, Vec<usize>) = (places(true), places(false));
        let noise = |c: usize| objective.statistics.noise[columns[c]] / scale[c];
        if !is_well_conditioned(correlations(&kept, &kept), |a| noise(kept[a]).powi(2), watch)? {
            return Ok(None);
        }
        let Some(factor) = Cholesky::new(correlations(&kept, &kept), watch)? else { return Ok(None) };
        let mut weights = correlations(&kept, &dependent);
        factor.solve(weights.as_mut());
        let mut vectors = Mat::zeros(size, dependent.len());
        for (k, c) in dependent.iter().enumerate() {
            vectors[(*c, k)] = 1.0 / scale[*c];
            for (a, other) in kept.iter().enumerate().filter(|(a, _)| weights[(*a, k)].abs() > TRUSTED) {
                vectors[(*other, k)] = -weights[(a, k)] / scale[*other];
            }
        }

        // A generic combination of them is exact only if each is. Iterative refinement first removes the matrix's rounding.
        let times_gram = |vector: &Col<f64>| -> Result<Col<f64>> {
            let mut direction = vec![0.0; objective.layout.columns + 1];
            (0..size).for_each(|c| direction[columns[c]] = vector[c]);
            let product = objective.gram_product(&direction)?;
            Ok(Col::from_fn(size, |c| product[columns[c]]))
        };
        let mut generic = &vectors * Col::from_iter(generic_vector(dependent.len()));
        let product = times_gram(&generic)?;
        let mut error = Col::from_fn(kept.len(), |a| product[kept[a]] / scale[kept[a]]);
        factor.solve(error.as_mat_mut());
        kept.iter().enumerate().for_each(|(a, c)| generic[*c] -= error[a] / scale[*c]);
        let rounding: f64 = (0..size).map(|c| (generic[c] * scale[c] * noise(c)).powi(2)).sum();
        if generic.transpose() * times_gram(&generic)? > 0.25 * rounding {
            return Ok(None);
        }
        let pivots: Vec<usize> = dependent.iter().copied().filter(is_free).collect();
        Ok(Some((
            Self { vectors: vectors.subcols(0, pivots.len()).to_owned(), pivots, is_ambiguous: false },
            dependent.len(),
        )))
    }

    fn among(root: MatRef<f64>, noise: &[f64], chosen: &[usize], watch: &Watch) -> Result<Self> {
        let none = Self { vectors: Mat::zeros(root.ncols(), 0), pivots: Vec::new(), is_ambiguous: false };
        if chosen.is_empty() {
            return Ok(none);
        }
        let scaled = Mat::from_fn(root.nrows(), chosen.len(), |i, c| root[(i, chosen[c])] / noise[chosen[c]]);
        let norms: Vec<f64> = scaled.col_iter().map(|column| column.norm_l2()).collect();
        let svd = watch.outlast(10 * root.nrows().pow(3), move || scaled.thin_svd())?;
        let svd = svd.map_err(|_| Error::Input("the columns of X cannot be factorised".into()))?;
        let rank = svd.S().column_vector().iter().filter(|value| **value > 1.0).count();
        let count = chosen.len() - rank;
        if count == 0 {
            return Ok(none);
        }
        // In a geometric series that falls below the noise, the last value above it is at most the root of the first.
        let is_ambiguous = rank > 0 && svd.S()[rank - 1].powi(2) < norms.iter().copied().fold(f64::INFINITY, f64::min);
        let basis = svd.V().subcols(rank, count);
        let pivots = basis.transpose().col_piv_qr().P().arrays().0[..count].to_vec();
        let reduced =
            Mat::from_fn(count, count, |i, k| basis[(pivots[k], i)]).partial_piv_lu().solve(basis.transpose());
        let mut vectors = Mat::zeros(root.ncols(), count);
        for (c, column) in chosen.iter().enumerate() {
            let negligible = (4.0 / norms[c]).min(NEGLIGIBLE_WEIGHT);
            for k in (0..count).filter(|k| reduced[(*k, c)].abs() > negligible) {
                vectors[(*column, k)] = reduced[(k, c)] / noise[*column];
            }
        }
        Ok(Self { vectors, pivots: pivots.into_iter().map(|c| chosen[c]).collect(), is_ambiguous })
    }
}
