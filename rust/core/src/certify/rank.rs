//! The numerical rank and the null space of the columns.

use faer::linalg::solvers::{ColPivQr, Solve, SolveLstsq};
use faer::{Col, ColRef, Mat, MatRef, Side};

use crate::objective::{MATRIX_SPEED, Objective};
use crate::query::Want;
use crate::{Error, Result, Watch};

/// Cholesky solves a matrix that survives this relative loss from its diagonal well enough for the next step to
/// correct the rest.
const WELL_CONDITIONED: f64 = 1e-10;
/// A sample with this many rows for each column shows most sets of columns to be independent.
const ROWS_A_COLUMN: usize = 100;
/// Eigenvalues of a correlation matrix above this have kept half of their digits.
const TRUSTED_EIGENVALUE: f64 = 1e-8;
/// Above this many multiplications a QR factorisation of all rows is worth avoiding.
const COSTLY: f64 = 1e9;
/// In a dependence among columns scaled by their noise, a smaller weight is rounding.
const NEGLIGIBLE_WEIGHT: f64 = 1e-4;

/// Whether `matrix` stays positive definite after losing ten digits and `noise` from its diagonal.
pub fn is_well_conditioned(mut matrix: Mat<f64>, noise: impl Fn(usize) -> f64) -> bool {
    for i in 0..matrix.nrows() {
        matrix[(i, i)] -= WELL_CONDITIONED * matrix[(i, i)] + 4.0 * noise(i);
    }
    matrix.llt(Side::Lower).is_ok()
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
            columns: columns.to_vec(),
            null_space: None,
        };
        let Some(root) = root_unless_independent(objective, columns)? else { return Ok(found) };
        objective.meter.charge(0.0, 20.0 * (size as f64).powi(3) / MATRIX_SPEED)?;
        let noise: Vec<f64> = columns.iter().map(|j| statistics.noise[*j].max(f64::MIN_POSITIVE)).collect();
        let unconstrained = penalty.unconstrained();
        let is_free = |c: &usize| {
            let i = layout.parameters_of(columns[*c]).start;
            // A ridge below the rounding of the data decides nothing but the least norm.
            unconstrained[i] || penalty.is_smooth() && penalty.ridge()[i] < curvature * noise[*c].powi(2)
        };
        let (all, free): (Vec<usize>, Vec<usize>) = ((0..size).collect(), (0..size).filter(is_free).collect());
        let dependences = Dependences::among(root.as_ref(), &noise, &free, objective.watch)?;
        let nullity = match free.len() == size {
            true => dependences.pivots.len(),
            false => Dependences::among(root.as_ref(), &noise, &all, objective.watch)?.pivots.len(),
        };
        found.rank = (size - nullity).saturating_sub(intercepts);
        found.aliased = dependences.pivots.iter().map(|c| columns[*c]).collect();
        found.is_ambiguous = dependences.is_ambiguous;
        if !found.aliased.is_empty() {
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

/// A square root of the Gram matrix, or `None` if the columns are plainly independent.
fn root_unless_independent(objective: &Objective, columns: &[usize]) -> Result<Option<Mat<f64>>> {
    let (rows, noise) = (objective.shape().rows, |c: usize| objective.statistics.noise[columns[c]].powi(2));
    let stride = rows / (ROWS_A_COLUMN * columns.len().max(1));
    if columns.is_empty()
        || stride >= 4
            && objective.dataset.can_sample()
            && is_well_conditioned(objective.sampled(stride).gram(columns)?.0, noise)
    {
        return Ok(None);
    }
    let gram = objective.gram(columns)?.0;
    if is_well_conditioned(gram.clone(), noise) {
        return Ok(None);
    }
    if rows as f64 * (columns.len() as f64).powi(2) > COSTLY
        && let Some(root) = root_if_exactly_dependent(objective, columns, &gram)?
    {
        return Ok(Some(root));
    }
    objective.root(Want::GramRoot(columns), &vec![0.0; objective.layout.size()]).map(Some)
}

/// A square root of the Gram matrix, if each of its tiny eigenvalues proves on the data to be an exact dependence.
/// That is the usual case, as with nested categories, and costs far less than a QR factorisation of all rows.
fn root_if_exactly_dependent(objective: &Objective, columns: &[usize], gram: &Mat<f64>) -> Result<Option<Mat<f64>>> {
    let size = columns.len();
    let scale: Vec<f64> = (0..size).map(|c| gram[(c, c)].sqrt().max(f64::MIN_POSITIVE)).collect();
    let scaled = Mat::from_fn(size, size, |a, b| gram[(a, b)] / scale[a] / scale[b]);
    let Ok(eigen) = objective.watch.outlast(4 * size.pow(3), move || scaled.self_adjoint_eigen(Side::Lower))? else {
        return Ok(None);
    };
    let tiny = eigen.S().column_vector().iter().take_while(|value| **value < TRUSTED_EIGENVALUE).count();
    let root = Mat::from_fn(size, size, |k, c| if k < tiny { 0.0 } else { eigen.S()[k].sqrt() * eigen.U()[(c, k)] });
    let (mut null, trusted) = (eigen.U().subcols(0, tiny).to_owned(), eigen.U().subcols(tiny, size - tiny));
    let times_gram = |v: ColRef<f64>| -> Result<Col<f64>> {
        let mut direction = vec![0.0; objective.layout.columns + 1];
        (0..size).for_each(|c| direction[columns[c]] = v[c] / scale[c]);
        let product = objective.gram_product(&direction)?;
        Ok(Col::from_fn(size, |c| product[columns[c]] / scale[c]))
    };
    for k in 0..tiny {
        // One step of iterative refinement removes the Gram matrix's own rounding from the vector.
        let error = trusted.transpose() * times_gram(null.col(k))?;
        let v = null.col(k) - trusted * Col::from_fn(size - tiny, |i| error[i] / eigen.S()[tiny + i]);
        let noise: f64 = (0..size).map(|c| (v[c] * objective.statistics.noise[columns[c]] / scale[c]).powi(2)).sum();
        if v.transpose() * times_gram(v.as_ref())? > 0.25 * noise {
            return Ok(None);
        }
        null.col_mut(k).copy_from(v);
    }
    let root = &root - (&root * &null) * null.transpose();
    Ok(Some(Mat::from_fn(size, size, |k, c| root[(k, c)] * scale[c])))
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
