//! The rank and null space of the columns, and coordinates in which they are orthonormal.

use faer::linalg::solvers::{Solve, SolveLstsq};
use faer::{Col, ColRef, Mat, MatRef, Side};

use super::driver::Projector;
use super::objective::Objective;
use crate::kernel::add_to_triangle;
use crate::risk::Want;
use crate::{Error, Result, Watch};

/// Whether `matrix` stays positive definite after losing ten digits and `noise` from its diagonal.
/// Cholesky then solves it well enough for the next step to correct the rest.
pub fn is_well_conditioned(mut matrix: Mat<f64>, noise: impl Fn(usize) -> f64) -> bool {
    for i in 0..matrix.nrows() {
        matrix[(i, i)] -= 1e-10 * matrix[(i, i)] + 4.0 * noise(i);
    }
    matrix.llt(Side::Lower).is_ok()
}

pub struct Geometry {
    /// Of the centred columns.
    pub rank: usize,
    /// Spans the coefficients of least norm. The columns of X times it are orthonormal, ridge included.
    pub basis: Mat<f64>,
    /// Whether products must be formed in the basis, because transforming them afterwards would lose too much.
    pub harsh: bool,
    /// Whether some columns are too nearly dependent for a Gram matrix, and yet not dependent. Only a sharp penalty,
    /// which cannot use the basis, needs to know.
    pub hazy: bool,
    pub projector: Option<Projector>,
}

/// A square root of the Gram matrix, if each of its tiny eigenvalues proves on the data to be an exact dependence.
/// That is the usual case, as with nested categories, and costs far less than a QR factorisation of all rows.
fn root_if_plainly_dependent(objective: &Objective, columns: &[usize], gram: &Mat<f64>) -> Result<Option<Mat<f64>>> {
    let size = columns.len();
    let scale: Vec<f64> = (0..size).map(|c| gram[(c, c)].sqrt().max(f64::MIN_POSITIVE)).collect();
    let scaled = Mat::from_fn(size, size, |a, b| gram[(a, b)] / scale[a] / scale[b]);
    let Ok(eigen) = objective.watch.outlast(4 * size.pow(3), move || scaled.self_adjoint_eigen(Side::Lower))? else {
        return Ok(None);
    };
    let tiny = eigen.S().column_vector().iter().take_while(|value| **value < 1e-8).count();
    let root = Mat::from_fn(size, size, |k, c| if k < tiny { 0.0 } else { eigen.S()[k].sqrt() * eigen.U()[(c, k)] });
    let (mut null, sound) = (eigen.U().subcols(0, tiny).to_owned(), eigen.U().subcols(tiny, size - tiny));
    let times_gram = |v: ColRef<f64>| -> Result<Col<f64>> {
        let mut direction = vec![0.0; objective.columns() + 1];
        (0..size).for_each(|c| direction[columns[c]] = v[c] / scale[c]);
        let product = objective.gram_product(&direction)?;
        Ok(Col::from_fn(size, |c| product[columns[c]] / scale[c]))
    };
    for k in 0..tiny {
        // One step of refinement removes the Gram matrix's own rounding from the vector.
        let error = sound.transpose() * times_gram(null.col(k))?;
        let v = null.col(k) - sound * Col::from_fn(size - tiny, |i| error[i] / eigen.S()[tiny + i]);
        let noise: f64 = (0..size).map(|c| (v[c] * objective.survey.noise[columns[c]] / scale[c]).powi(2)).sum();
        if v.transpose() * times_gram(v.as_ref())? > 0.25 * noise {
            return Ok(None);
        }
        null.col_mut(k).copy_from(v);
    }
    let root = &root - (&root * &null) * null.transpose();
    Ok(Some(Mat::from_fn(size, size, |k, c| root[(k, c)] * scale[c])))
}

/// R of the columns' QR factorisation, and whether they are certainly independent.
fn factor(objective: &Objective, columns: &[usize]) -> Result<(Mat<f64>, bool)> {
    let sample = objective.shape().rows / (100 * columns.len());
    for stride in [sample, 1].into_iter().skip(usize::from(sample < 4 || !objective.can_sample())) {
        let (gram, _) = objective.sampled(stride).gram(columns)?;
        if is_well_conditioned(gram.clone(), |i| objective.survey.noise[columns[i]].powi(2))
            && let Ok(cholesky) = gram.llt(Side::Lower)
        {
            return Ok((cholesky.L().transpose().to_owned(), true));
        }
        let costly = objective.shape().rows as f64 * (columns.len() as f64).powi(2) > 1e9;
        if stride == 1
            && costly
            && let Some(root) = root_if_plainly_dependent(objective, columns, &gram)?
        {
            return Ok((root, false));
        }
    }
    let sums = objective.run(Want::Triangle(columns), &vec![0.0; objective.size()])?;
    Ok((sums.matrix.expect("asked for") * (1.0 / sums.loss.weight().sqrt()), false))
}

/// The combinations of the `chosen` columns of `r` that are no larger than their noise, and for each a column that
/// only it uses. Each involves as few columns as it can, so that columns in unlike units do not pollute each other.
fn null_space(r: MatRef<f64>, noise: &[f64], chosen: &[usize], watch: &Watch) -> Result<(Mat<f64>, Vec<usize>)> {
    let scaled = Mat::from_fn(r.nrows(), chosen.len(), |i, c| r[(i, chosen[c])] / noise[chosen[c]]);
    let (norms, cost) = (scaled.col_iter().map(|column| column.norm_l2()).collect::<Vec<_>>(), 10 * r.nrows().pow(3));
    let svd = watch
        .outlast(cost, move || scaled.thin_svd())?
        .map_err(|_| Error::Input("the columns of X cannot be factorised".into()))?;
    let rank = svd.S().column_vector().iter().filter(|value| **value > 1.0).count();
    let (vectors, count) = (svd.V().subcols(rank, chosen.len() - rank), chosen.len() - rank);
    let mut null = Mat::zeros(r.ncols(), count);
    if count == 0 {
        return Ok((null, Vec::new()));
    }
    let pivots = vectors.transpose().col_piv_qr().P().arrays().0[..count].to_vec();
    let sparse = Mat::from_fn(count, count, |i, k| vectors[(pivots[k], i)]).partial_piv_lu().solve(vectors.transpose());
    for (c, column) in chosen.iter().enumerate() {
        let negligible = (4.0 / norms[c]).min(1e-4);
        for k in (0..count).filter(|k| sparse[(*k, c)].abs() > negligible) {
            null[(*column, k)] = sparse[(k, c)] / noise[*column];
        }
    }
    Ok((null, pivots.into_iter().map(|c| chosen[c]).collect()))
}

impl Geometry {
    /// `stiffness` is the loss's typical curvature, which weighs the data against the ridge.
    pub fn new(objective: &Objective, columns: &[usize], stiffness: f64) -> Result<Self> {
        let (Objective { survey, penalty, outputs, .. }, size) = (*objective, columns.len());
        let (r, independent) = factor(objective, columns)?;
        let noise: Vec<f64> = columns.iter().map(|j| survey.noise[*j].max(f64::MIN_POSITIVE)).collect();
        let untouched = penalty.untouched();
        let all: Vec<usize> = (0..size).collect();
        // A ridge below the rounding of the data decides nothing but the least norm.
        let faint = |c: usize| penalty.is_smooth() && penalty.l2[columns[c] * outputs] < stiffness * noise[c].powi(2);
        let free: Vec<usize> = (0..size).filter(|c| untouched[columns[*c] * outputs] || faint(*c)).collect();
        let search = |chosen: &[usize]| match independent || chosen.is_empty() {
            true => Ok((Mat::zeros(size, 0), Vec::new())),
            false => null_space(r.as_ref(), &noise, chosen, objective.watch),
        };
        let (null, dropped) = search(&free)?;
        let nullity = if free.len() == size { dropped.len() } else { search(&all)?.1.len() };

        let mut hazy = false;
        if !independent && !penalty.is_smooth() {
            let norms: Vec<f64> = r.col_iter().map(|column| column.norm_l2().max(f64::MIN_POSITIVE)).collect();
            let values = Mat::from_fn(size, size, |i, c| r[(i, c)] / norms[c]).singular_values().unwrap_or_default();
            hazy = values.iter().filter(|value| **value < 1e-7).count() > nullity;
        }
        let kept: Vec<usize> = all.into_iter().filter(|c| !dropped.contains(c)).collect();
        let mut span = Mat::from_fn(size, kept.len(), |c, k| f64::from(c == kept[k]));
        let mut projector = None;
        if !dropped.is_empty() {
            // The intercept is no part of the norm.
            let counted = size - usize::from(survey.intercept);
            let qr = null.subrows(0, counted).col_piv_qr();
            let project = move |params: &mut Mat<f64>| *params -= &null * qr.solve_lstsq(params.subrows(0, counted));
            project(&mut span);
            let columns = columns.to_vec();
            projector = Some(std::rc::Rc::new(move |params: &mut [f64]| {
                let mut part = Mat::from_fn(size, outputs, |c, k| params[columns[c] * outputs + k]);
                project(&mut part);
                (0..size * outputs).for_each(|i| {
                    params[columns[i / outputs] * outputs + i % outputs] = part[(i / outputs, i % outputs)]
                });
            }) as Projector);
        }
        let ridge = Mat::from_fn(size, kept.len(), |c, k| {
            (penalty.l2[columns[c] * outputs] / stiffness).sqrt().hypot(0.1 * noise[c]) * span[(c, k)]
        });
        let mut triangle = Mat::zeros(kept.len(), kept.len());
        add_to_triangle(&mut triangle, faer::concat![[&r * &span], [ridge]]);
        triangle.transpose().solve_lower_triangular_in_place(span.as_mut().transpose_mut());
        let harsh = (0..size).any(|c| span.row(c).squared_norm_l2() * survey.square[columns[c]] > 1e7);
        Ok(Self {
            rank: (size - nullity).saturating_sub(usize::from(survey.intercept)),
            basis: span,
            harsh,
            hazy,
            projector,
        })
    }
}
