//! The spectral route for ridge regression: one reduction of XᵀX, or of XXᵀ if that is smaller, serves every strength
//! and every left-out row, and one XXᵀ every fold. A strength that it cannot solve to rounding is left to the ordinary solvers.
//!
//! Columns with no penalty are projected out, and the others scaled so that the objective is risk + lam·‖v‖².

mod band;
mod folds;
mod left_out;
mod rows;
mod tall;
mod wide;

use std::cell::Cell;

use faer::{Mat, MatRef, Side};

use self::band::Band;
pub use self::folds::{Fold, WeightedRows};
pub use self::left_out::{LeftOut, Validation};
use self::tall::Tall;
use self::wide::Wide;
use super::cost::reduction_pays;
use crate::certify::{DualPoint, Ending, Evidence, Status, Tolerance, Verdict, bound, default_tol, verdict};
use crate::fit::{Algorithm, Problem, Record, Session, Settings, Solution};
use crate::loss::Loss;
use crate::objective::{Objective, Point};
use crate::query::is_squared;
use crate::{Result, Watch};

/// A fit is solved to rounding if it is within this share of its minimum, which leaves its scores eleven digits.
const SOLVED: f64 = 1e-22;
/// Eigenvalues below this share of the largest have too few digits to tell how near a fit is, or to show the rank.
const RESOLVED: f64 = 1e-11;
/// Eigenvalues above this share of the largest leave nine digits to the scores of rows that were held out.
const LEAST_EIGENVALUE: f64 = 1e-7;
/// Each column with no penalty must keep this share of its square beside the others, or projecting them out is inexact.
const LEAST_PIVOT: f64 = 1e-5;
/// Strengths that are solved together, as the columns of one matrix product.
const BATCH: usize = 64;
/// A matrix up to this side stays in cache, where reducing it fully costs less than factorising a band for each strength.
const SMALL_SIDE: usize = 128;

/// What the reduction must serve beside the path.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Path,
    LeftOut,
    Folds(usize),
}

/// The columns that can move, where the one past the last is the intercept's.
struct Columns {
    free: Vec<usize>,
    penalised: Vec<usize>,
    /// For each penalised column, v over its coefficient.
    scales: Vec<f64>,
}

impl Columns {
    fn of(objective: &Objective) -> Self {
        let ridge = objective.penalty.ridge();
        let (penalised, free): (Vec<usize>, _) = objective.movable_columns().into_iter().partition(|j| ridge[*j] > 0.0);
        Self { free, scales: penalised.iter().map(|j| (0.5 * ridge[*j]).sqrt()).collect(), penalised }
    }
}

/// L⁻ᵀ, where L·Lᵀ is the Gram matrix of the free columns. It makes them orthonormal. `None` if they are nearly dependent.
fn whitener(gram: MatRef<f64>) -> Option<Mat<f64>> {
    let mut inverse = Mat::identity(gram.nrows(), gram.nrows());
    if gram.nrows() > 0 {
        let factor = gram.llt(Side::Lower).ok()?;
        factor.L().transpose().solve_upper_triangular_in_place(&mut inverse);
    }
    let keeps_digits = |j: usize| LEAST_PIVOT * gram[(j, j)] * inverse.row(j).squared_norm_l2() <= 1.0;
    (0..gram.nrows()).all(keeps_digits).then_some(inverse)
}

/// The reduced matrix, with the size of the sums from which it was formed.
struct Reduced {
    band: Band,
    norm: f64,
}

impl Reduced {
    /// `largest` is the largest diagonal entry before the free columns were projected out.
    fn new(matrix: Mat<f64>, largest: f64, purpose: Purpose, watch: &Watch) -> Result<Option<Self>> {
        if !(largest > 0.0 && matrix.is_all_finite()) {
            return Ok(None);
        }
        let is_tridiagonal = purpose == Purpose::LeftOut || matrix.nrows() <= SMALL_SIDE;
        let band = if is_tridiagonal { Band::tridiagonal(matrix, watch)? } else { Band::new(matrix, watch)? };
        Ok(Some(Self { norm: band.norm().max(largest), band }))
    }
}

/// Takes a strength, its point about the shift, and a dual point. Gives the solution if they prove it converged.
type Certify<'a> = &'a (dyn Fn(f64, Point, DualPoint) -> Result<Option<Solution>> + Sync);

#[allow(clippy::large_enum_variant)] // a call has only one
enum Route {
    Tall(Tall),
    Wide(Wide),
}

struct Ridge<'a> {
    /// Under the penalty of strength 1.
    objective: &'a Objective<'a>,
    /// The fit of the intercept alone.
    null: Point,
    route: Route,
}

impl Ridge<'_> {
    fn reduced(&self) -> &Reduced {
        match &self.route {
            Route::Tall(tall) => &tall.reduced,
            Route::Wide(wide) => &wide.dual.reduced,
        }
    }

    /// The rank, if it is full beyond doubt.
    fn rank(&self, columns: &Columns) -> Option<usize> {
        let (Reduced { band, norm }, statistics) = (self.reduced(), self.objective.statistics);
        let noise =
            columns.penalised.iter().zip(&columns.scales).map(|(j, scale)| (statistics.noise[*j] / scale).powi(2));
        let free = if matches!(self.route, Route::Tall(_)) { columns.free.len() } else { 0 };
        let is_full = band.exceeds(RESOLVED * norm + 4.0 * noise.sum::<f64>());
        is_full.then(|| band.size() + free - usize::from(statistics.intercept))
    }

    fn fits(&self, columns: &Columns, lams: &[f64], tol: f64) -> Result<Vec<Option<Solution>>> {
        let (rank, report) = (self.rank(columns), self.objective.watch.reporter());
        let least = if rank.is_some() { 0.0 } else { RESOLVED * self.reduced().norm };
        let served = lams.iter().take_while(|lam| **lam > least).count();
        let certify: Certify = &|lam, point, dual| self.certified(lam, (point, dual), rank, tol);
        let mut fits = Vec::with_capacity(lams.len());
        for batch in lams[..served].chunks(BATCH) {
            report(fits.len() as f64 / lams.len() as f64);
            fits.extend(match &self.route {
                Route::Tall(tall) => tall.solve(self.objective, columns, &self.null, batch, certify)?,
                Route::Wide(wide) => wide.solve(self.objective, columns, &self.null, batch, certify)?,
            });
        }
        fits.resize(lams.len(), None);
        Ok(fits)
    }

    fn certified(
        &self,
        lam: f64,
        (point, dual): (Point, DualPoint),
        rank: Option<usize>,
        tol: f64,
    ) -> Result<Option<Solution>> {
        let objective = &Objective { penalty: &self.objective.penalty.scaled(lam), ..*self.objective };
        let (null, start) = (|| Ok(self.null.value), Cell::new(0.0));
        let tolerance = Tolerance::new(tol, &null, &start);
        let bound = bound(objective, &point, Evidence::Dual(dual), &tolerance)?;
        let Verdict { status, gap, certified } =
            verdict(objective, &point, (&bound, f64::INFINITY), Ending::Reached, &tolerance)?;
        let record =
            |value| Record { objective: value, passes: objective.meter.passes(), seconds: objective.meter.seconds() };
        Ok((status == Status::Converged).then(|| Solution {
            history: vec![record(self.null.value), record(point.value)],
            params: point.params,
            shift: objective.shift().to_vec(),
            objective: point.value,
            risk: point.risk,
            status,
            gap,
            certified,
            rank,
            stages: vec!["spectral"],
        }))
    }
}

/// Runs `job` with the fit at each strength, or returns `None` if this route does not suit the problem.
fn with_fits<T>(
    problem: Problem,
    (lams, purpose): (&[f64], Purpose),
    settings: &Settings,
    watch: &Watch,
    job: impl FnOnce(&Ridge, &Columns, Vec<Option<Solution>>) -> Result<T>,
) -> Result<Option<T>> {
    let (shape, tol) = (problem.dataset.shape(), settings.tol.unwrap_or(default_tol(problem.loss.traits().kind)));
    let penalised = problem.penalty.ridge().iter().filter(|ridge| **ridge > 0.0).count();
    let is_wide = shape.rows <= penalised && problem.dataset.source().is_some();
    let paths = match purpose {
        Purpose::Path => 1,
        Purpose::LeftOut => shape.rows,
        Purpose::Folds(_) if !is_wide => return Ok(None),
        Purpose::Folds(count) => count,
    };
    let suits = matches!(settings.algorithm, Algorithm::Auto)
        && settings.budget != Some(0)
        && is_squared(problem.loss)
        && problem.penalty.is_smooth()
        && penalised > 0
        && lams.first().is_some_and(|lam| *lam > 0.0)
        && reduction_pays(&shape, is_wide, paths, lams.len());
    if !suits {
        return Ok(None);
    }
    crate::afford(lams.len().saturating_mul(3 * problem.penalty.size()))?;
    let (session, unit) = Session::open(problem, settings, watch)?;
    session.lend(&unit, |objective| {
        let (columns, null) = (Columns::of(objective), objective.evaluate(objective.first_guess())?);
        let route = match is_wide {
            _ if !null.value.is_finite() => None,
            true => Wide::new(objective, &columns, &null, purpose)?.map(Route::Wide),
            false => Tall::new(objective, &columns, purpose)?.map(Route::Tall),
        };
        let Some(ridge) = route.map(|route| Ridge { objective, null, route }) else { return Ok(None) };
        job(&ridge, &columns, ridge.fits(&columns, lams, tol)?).map(Some)
    })
}

/// The fit at each of the descending strengths that this route can solve. The problem's penalty has strength 1.
pub fn path(problem: Problem, lams: &[f64], settings: &Settings, watch: &Watch) -> Result<Vec<Option<Solution>>> {
    let fits = with_fits(problem, (lams, Purpose::Path), settings, watch, |_, _, fits| Ok(fits))?;
    Ok(fits.unwrap_or_else(|| vec![None; lams.len()]))
}

/// As `path`, with each row's loss under the fit without it.
pub fn leave_one_out(
    problem: Problem,
    lams: &[f64],
    settings: &Settings,
    validation: &Validation,
    watch: &Watch,
) -> Result<Vec<Option<(Solution, LeftOut)>>> {
    let found = with_fits(problem, (lams, Purpose::LeftOut), settings, watch, |ridge, columns, fits| {
        let is_served = |k: &usize| fits[*k].as_ref().is_some_and(|fit| validation.is_accurate(ridge, lams[*k], fit));
        let served: Vec<usize> = (0..lams.len()).filter(is_served).collect();
        let strengths: Vec<f64> = served.iter().map(|k| lams[*k]).collect();
        let mut left_out = vec![None; lams.len()];
        served
            .into_iter()
            .zip(validation.run(ridge, columns, &strengths)?)
            .for_each(|(k, own)| left_out[k] = Some(own));
        Ok(fits.into_iter().zip(left_out).map(|(fit, left_out)| fit.zip(left_out)).collect())
    })?;
    Ok(found.unwrap_or_else(|| vec![None; lams.len()]))
}

/// The fits of `path`, and for each fold that the route can serve, the mean loss of its test rows at each strength.
pub type FoldRisks = (Vec<Option<Solution>>, Vec<Option<Vec<f64>>>);

/// Cross-validation of wide data, whose folds share XXᵀ. `None` for other data, or if the scales depend on the fold.
pub fn over_folds(
    problem: Problem,
    lams: &[f64],
    settings: &Settings,
    (folds, validation): (&[Fold], &dyn Loss),
    watch: &Watch,
) -> Result<Option<FoldRisks>> {
    if problem.standardize {
        return Ok(None);
    }
    with_fits(problem, (lams, Purpose::Folds(folds.len())), settings, watch, |ridge, _, fits| {
        let Route::Wide(wide) = &ridge.route else { unreachable!("only wide data suits this purpose") };
        let (score, mut risks) = (|k: usize| folds[k].risks(wide, lams, validation, watch), Vec::new());
        rows::in_order(folds.len(), validation.is_foreign(), watch, score, |own| risks.push(own))?;
        Ok((fits, risks))
    })
}
