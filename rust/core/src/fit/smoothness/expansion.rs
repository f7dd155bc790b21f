//! The quadratic expansion of the risk about some parameters, which is the working model of penalised IRLS.

use faer::{Col, Mat};

use crate::fit::Problem;
use crate::linalg::{Cholesky, add_gram, add_product, symmetric};
use crate::model::Layout;
use crate::query::{FactorHessian, Query, Request};
use crate::{Error, Result, Watch, afford};

/// A factor with more levels is eliminated, and takes no room in any square matrix.
const FEWEST_ELIMINATED: usize = 256;
/// Of the other parameters. An inverse then takes seconds, and a search for the strengths takes dozens of them.
pub const MOST_PARAMETERS: usize = 4096;
/// So many square matrices are held at a time.
const MATRICES: usize = 8;
/// The share of itself that is added to the diagonal. It is above the rounding of the sums, so dependent columns
/// need no pivoting.
const JITTER: f64 = 1e-11;
/// Where the jitter supplies more than this share of a parameter's curvature, that parameter is not identified.
const ALIASED: f64 = 1e-4;
/// A variance is unknown if the jitter lowers it by more than this share, which is a twentieth of a band's width.
const MOST_UNDERSTATED: f64 = 0.1;

/// The levels of an eliminated factor, in units in which their Hessian, with their ridge, is the identity.
struct Levels {
    parameters: Vec<usize>,
    /// The size of such a unit.
    scales: Vec<f64>,
    gradient: Col<f64>,
    /// A row for each level, with its products with the other parameters.
    cross: Mat<f64>,
}

pub struct Expansion {
    /// Those that have curvature, and are not eliminated. The smoothed ones come last.
    parameters: Vec<usize>,
    smoothed: usize,
    /// With the levels at their best, and without the penalty of `parameters`.
    hessian: Mat<f64>,
    gradient: Col<f64>,
    jitter: Vec<f64>,
    levels: Levels,
    pub risk: f64,
}

/// The expansion in the smoothed parameters alone, with all others at their best.
pub struct Profile {
    pub hessian: Mat<f64>,
    pub gradient: Col<f64>,
    /// How much the others lower the risk before the smoothed ones move.
    pub gain: f64,
    /// How many of the others are identified.
    pub rank: usize,
}

/// The normal approximation to the posterior, in units of the inverse Hessian of the objective.
pub struct Posterior {
    /// Each parameter's effective degrees of freedom.
    pub edf: Vec<f64>,
    /// NaN for a parameter that is not identified, and zero for one that is fixed.
    variances: Vec<f64>,
    places: Vec<Option<usize>>,
    inverse: Mat<f64>,
}

impl Posterior {
    /// That of an eliminated level with another parameter is not known, and is given as zero.
    pub fn covariance(&self, i: usize, j: usize) -> f64 {
        match self.places[i].zip(self.places[j]) {
            _ if i == j => self.variances[i],
            Some((a, b)) => self.inverse[(a, b)],
            None => 0.0,
        }
    }
}

pub fn factorised(matrix: Mat<f64>, watch: &Watch) -> Result<Cholesky<f64>> {
    let refusal = "the curvature of the risk is not positive and finite, so no smoothness can be chosen: give lam";
    Cholesky::new(matrix, watch)?.ok_or_else(|| Error::Input(refusal.into()))
}

pub fn inverse(factor: &Cholesky<f64>, watch: &Watch) -> Result<Mat<f64>> {
    let size = factor.factor().nrows();
    let (mut root, mut inverse) = (Mat::identity(size, size), Mat::zeros(size, size));
    factor.whiten(root.as_mut(), watch)?;
    add_gram(inverse.as_mut(), 1.0, root.as_ref(), watch)?;
    Ok(symmetric(inverse, 1.0))
}

/// The columns of the factor that is eliminated, if there is one.
fn eliminated(problem: &Problem) -> std::ops::Range<usize> {
    let widest = problem.dataset.shape().factors.widest();
    widest.filter(|levels| problem.outputs == 1 && levels.len() >= FEWEST_ELIMINATED).unwrap_or_default()
}

/// The side of the square matrices of a problem's expansions.
pub fn dense_size(problem: &Problem) -> usize {
    problem.penalty.size() - eliminated(problem).len()
}

/// The Hessian over these columns, and the products of the eliminated levels with them, a row for each.
fn unpack(sums: &FactorHessian, columns: &[usize]) -> [Mat<f64>; 2] {
    let (order, diagonal) = (sums.order(), sums.diagonal());
    let mut positions = vec![None; order.size()];
    columns.iter().enumerate().for_each(|(a, j)| positions[order.place_of(*j)] = Some(a));
    let mut hessian = Mat::zeros(columns.len(), columns.len());
    let mut cross = Mat::zeros(order.levels().len(), columns.len());
    for place in 0..order.size() {
        for (other, value) in sums.edge(place).iter().copied().enumerate().chain(sums.lines().row(place)) {
            match (positions[place], positions[other]) {
                (Some(a), Some(b)) => (hessian[(a, b)], hessian[(b, a)]) = (value, value),
                (None, Some(b)) if order.levels().contains(&place) => cross[(place - order.levels().start, b)] = value,
                _ => {}
            }
        }
    }
    columns.iter().enumerate().for_each(|(a, j)| hessian[(a, a)] = diagonal[*j]);
    [hessian, cross]
}

impl Expansion {
    /// Takes one pass. `columns` are those that can move, and `smoothed` the ascending parameters of a `Profile`.
    pub fn at(
        problem: &Problem,
        [params, shift]: [&[f64]; 2],
        [columns, smoothed]: [&[usize]; 2],
        watch: &Watch,
    ) -> Result<Self> {
        let (shape, levels, ridge) = (problem.dataset.shape(), eliminated(problem), problem.penalty.ridge());
        let layout = Layout { columns: shape.columns, outputs: problem.outputs };
        let dense: Vec<usize> = columns.iter().copied().filter(|j| !levels.contains(j)).collect();
        let all = layout.parameters_of_all(&dense);
        afford(all.len() * (MATRICES * all.len() + 3 * levels.len()))?;
        let request = match levels.is_empty() {
            true => Request::Hessian { columns: &dense, basis: None },
            false => Request::FactorHessian(shape.factors),
        };
        let query = Query { shift, ..Query::new(request, params, problem.outputs) };
        let sums = problem.dataset.answer(problem.loss, &query, watch)?;
        let (scale, risk) =
            (1.0 / sums.loss.weight(), if sums.overflow.is_some() { f64::INFINITY } else { sums.loss.mean() });
        let ([whole, cross], diagonal) = match sums.factor_hessian.map(|sums| sums.finish(scale)) {
            Some(sums) => (unpack(&sums, &dense), sums.diagonal()),
            None => ([symmetric(sums.matrix.unwrap_or_else(Mat::new), scale), Mat::zeros(0, all.len())], Vec::new()),
        };

        // Adding a number to all classes of a column changes no loss, so without a penalty its last class is held.
        let is_smoothed = |i: usize| smoothed.binary_search(&i).is_ok();
        let is_held = |i: usize| layout.has_class_shift() && (i + 1).is_multiple_of(layout.outputs) && ridge[i] == 0.0;
        let is_kept = |a: &usize| is_smoothed(all[*a]) || whole[(*a, *a)] + ridge[all[*a]] > 0.0 && !is_held(all[*a]);
        let mut kept: Vec<usize> = (0..all.len()).filter(is_kept).collect();
        kept.sort_by_key(|a| is_smoothed(all[*a]));
        let jitter: Vec<f64> = kept.iter().map(|a| JITTER * whole[(*a, *a)]).collect();
        let mut hessian = Mat::from_fn(kept.len(), kept.len(), |a, b| whole[(kept[a], kept[b])]);
        jitter.iter().enumerate().for_each(|(a, jitter)| hessian[(a, a)] += jitter);

        let live: Vec<usize> = levels.clone().filter(|j| diagonal[*j] + ridge[*j] > 0.0).collect();
        let scales: Vec<f64> = live.iter().map(|j| (diagonal[*j] + ridge[*j]).sqrt().recip()).collect();
        let slope = |j: usize| scale * sums.vector[j] + ridge[j] * params[j];
        let levels = Levels {
            gradient: Col::from_fn(live.len(), |l| scales[l] * slope(live[l])),
            cross: Mat::from_fn(live.len(), kept.len(), |l, a| scales[l] * cross[(live[l] - levels.start, kept[a])]),
            parameters: live,
            scales,
        };
        add_gram(hessian.as_mut(), -1.0, levels.cross.as_ref(), watch)?;
        let mut gradient = Col::from_fn(kept.len(), |a| scale * sums.vector[all[kept[a]]]);
        add_product(gradient.as_mat_mut(), -1.0, levels.cross.transpose(), levels.gradient.as_mat(), watch)?;
        let parameters = kept.iter().map(|a| all[*a]).collect();
        let hessian = symmetric(hessian, 1.0);
        Ok(Self { parameters, smoothed: smoothed.len(), hessian, gradient, jitter, levels, risk })
    }

    /// The others must have no penalty.
    pub fn profile(&self, watch: &Watch) -> Result<Profile> {
        let (free, smoothed) = (self.parameters.len() - self.smoothed, self.smoothed);
        let factor = factorised(self.hessian.get(..free, ..free).to_owned(), watch)?;
        let mut coupling = self.hessian.get(..free, free..).to_owned();
        let mut slopes = self.gradient.get(..free).to_owned();
        factor.whiten(coupling.as_mut(), watch)?;
        factor.whiten(slopes.as_mat_mut(), watch)?;
        let mut hessian = self.hessian.get(free.., free..).to_owned();
        let mut gradient = self.gradient.subrows(free, smoothed).to_owned();
        add_gram(hessian.as_mut(), -1.0, coupling.as_ref(), watch)?;
        add_product(gradient.as_mat_mut(), -1.0, coupling.transpose(), slopes.as_mat(), watch)?;
        let identified = (0..free).filter(|a| self.jitter[*a] < ALIASED * factor.factor()[(*a, *a)].powi(2)).count();
        Ok(Profile {
            hessian: symmetric(hessian, 1.0),
            gradient,
            gain: 0.5 * (slopes.squared_norm_l2() + self.levels.gradient.squared_norm_l2()),
            rank: identified + self.levels.parameters.len(),
        })
    }

    fn with_ridge(&self, ridge: &[f64], watch: &Watch) -> Result<Cholesky<f64>> {
        let mut hessian = self.hessian.clone();
        self.parameters.iter().enumerate().for_each(|(a, i)| hessian[(a, a)] += ridge[*i]);
        factorised(hessian, watch)
    }

    /// Newton's step from the parameters of the expansion under this ridge, and the decrease that it promises.
    pub fn step(&self, params: &[f64], ridge: &[f64], watch: &Watch) -> Result<(Vec<f64>, f64)> {
        let penalised = |a: usize| self.gradient[a] + ridge[self.parameters[a]] * params[self.parameters[a]];
        let gradient = Col::from_fn(self.parameters.len(), penalised);
        let (mut own, mut of_levels) = (-&gradient, -&self.levels.gradient);
        self.with_ridge(ridge, watch)?.solve(own.as_mat_mut());
        add_product(of_levels.as_mat_mut(), -1.0, self.levels.cross.as_ref(), own.as_mat(), watch)?;
        let mut step = vec![0.0; params.len()];
        self.parameters.iter().enumerate().for_each(|(a, i)| step[*i] = own[a]);
        self.levels.parameters.iter().enumerate().for_each(|(l, i)| step[*i] = self.levels.scales[l] * of_levels[l]);
        let along: f64 = gradient.iter().zip(own.iter()).map(|(slope, step)| slope * step).sum();
        Ok((step, 0.5 * (self.levels.gradient.squared_norm_l2() - along)))
    }

    pub fn posterior(&self, ridge: &[f64], watch: &Watch) -> Result<Posterior> {
        let (factor, size) = (self.with_ridge(ridge, watch)?, ridge.len());
        let inverse = inverse(&factor, watch)?;
        let (mut edf, mut variances, mut places) = (vec![0.0; size], vec![0.0; size], vec![None; size]);
        for (a, i) in self.parameters.iter().enumerate() {
            let variance = inverse[(a, a)];
            (edf[*i], places[*i]) = (1.0 - variance * (ridge[*i] + self.jitter[a]), Some(a));
            // To first order, the jitter J takes V·J·V from the inverse V.
            let lost: f64 = inverse.col(a).iter().zip(&self.jitter).map(|(entry, own)| entry * own * entry).sum();
            variances[*i] = if lost < MOST_UNDERSTATED * variance { variance } else { f64::NAN };
        }
        let mut inherited = self.levels.cross.transpose().to_owned();
        factor.whiten(inherited.as_mut(), watch)?;
        for (l, i) in self.levels.parameters.iter().enumerate() {
            let inflation = 1.0 + inherited.col(l).squared_norm_l2();
            let variance = inflation * self.levels.scales[l].powi(2);
            edf[*i] = 1.0 - variance * ridge[*i];
            variances[*i] = if JITTER * inflation < ALIASED { variance } else { f64::NAN };
        }
        Ok(Posterior { edf, variances, places, inverse })
    }
}
