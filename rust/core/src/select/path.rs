//! Fits along a descending grid of penalty strengths, each starting from the one before.

use super::screened::Screened;
use super::stored::PathFit;
use crate::certify::{default_tol, may_separate};
use crate::fit::{Algorithm, Problem, Session, Settings, Solution, Status, Summary};
use crate::loss::Kind;
use crate::objective::{Meter, Objective, Origin, Point};
use crate::penalty::Penalty;
use crate::solver::Hessians;
use crate::{Error, Result, Watch};

/// A strength this near the threshold is the threshold, as a grid has rounded it.
const SAME: f64 = 1e-12;
/// A grid under a ridge runs from this many times the total curvature, down to this share of the least curvature
/// over the number of rows, which is below the sampling error, and at most to the third share of that curvature.
const RIDGE_GRID: (f64, f64, f64) = (100.0, 0.01, 1e-5);
/// A grid under L1 or groups ends at this share of its top: with more rows than parameters, and with fewer.
const SELECTING_GRID: (f64, f64) = (1e-3, 1e-2);
/// The threshold of a loss with kinks is found to this relative accuracy, within this many fits.
const THRESHOLD_ACCURACY: f64 = 0.01;
const THRESHOLD_FITS: usize = 30;

/// The fit whose penalised coefficients are all zero, or as near as their bounds allow.
struct Null {
    solution: Solution,
    /// Its gradient is about the mean, so that what is left of the intercept's slope does not leak into the others.
    point: Point,
    /// For each parameter, the slope that the penalty must hold back.
    slopes: Vec<f64>,
    /// A strength from which that fit is the minimiser. Infinite under a ridge alone.
    threshold: f64,
}

impl Null {
    fn fit(session: &Session, unit: &Penalty) -> Result<Self> {
        let fixed = unit.with_penalised_fixed();
        let (solution, mut point) = session.solve(&fixed, None, &mut session.newton(), None)?;
        point.gradient =
            session.lend(&fixed, |null| null.about(Origin::Mean).translate_point(&point, null.origin).gradient);
        let slopes = unit.scaled(0.0).least_subgradient(&point.params, &point.gradient);
        Ok(Self { threshold: unit.dual_norm(&slopes), solution, point, slopes })
    }

    /// The least strength at which it is the minimiser.
    ///
    /// Rows on a kink have a choice of slopes, and `threshold` rests on one choice. The least over all of them is the
    /// largest ratio of a fit's gain in risk to its penalty, which Dinkelbach's (1967) iteration climbs to.
    fn least_threshold(&self, session: &Session, unit: &Penalty, tol: f64) -> Result<f64> {
        let (mut low, mut high) = (0.0, self.threshold);
        let mut lam = (1.0 - THRESHOLD_ACCURACY) * high;
        for _ in 0..THRESHOLD_FITS {
            let fit = session.solve(&unit.scaled(lam), None, &mut session.newton(), None)?.0;
            if fit.objective < (1.0 - tol) * self.solution.risk {
                low = lam.max((self.solution.risk - fit.risk) / unit.nonsmooth_value(&fit.params)).min(high);
            } else {
                high = lam;
            }
            if low * (1.0 + 2.0 * THRESHOLD_ACCURACY) >= high {
                return Ok(high);
            }
            lam = if low > 0.0 { (1.0 + THRESHOLD_ACCURACY) * low } else { 0.5 * high };
        }
        Ok(if low > 0.0 { high } else { self.threshold })
    }
}

/// The ends of a grid that runs from the null fit to about the unpenalised one. The problem's penalty has strength 1.
pub fn lam_range(problem: Problem, watch: &Watch) -> Result<[f64; 2]> {
    let kind = problem.loss.traits().kind;
    let (session, unit) = Session::open(problem, &Settings::AUTO, watch)?;
    let null = Null::fit(&session, &unit)?;
    if null.threshold.is_infinite() || !unit.selects() {
        return Ok(session.lend(&unit, |objective| ridge_range(&objective.about(Origin::Mean), &null.point)));
    }
    let [top, bottom] = session.lend(&unit, |objective| selecting_range(&objective.about(Origin::Mean), &null));
    if kind == Kind::Kinked && unit.allows_zero() && null.threshold > 0.0 {
        let least = null.least_threshold(&session, &unit, default_tol(kind))?;
        return Ok([least, bottom * least / top]);
    }
    Ok([top, bottom])
}

/// The parameters under this part of the penalty whose columns are not void.
fn live<'a>(objective: &'a Objective, weights: &'a [f64]) -> impl Iterator<Item = usize> + Clone + 'a {
    (0..weights.len()).filter(|i| weights[*i] > 0.0 && !objective.statistics.is_void[objective.layout.column_of(*i)])
}

fn ridge_range(objective: &Objective, null: &Point) -> [f64; 2] {
    let (ridge, rows) = (objective.penalty.ridge(), objective.shape().rows as f64);
    let curvatures = live(objective, ridge).map(|i| null.typical_curvature() * objective.mean_square(i) / ridge[i]);
    let (total, least) = (curvatures.clone().sum::<f64>(), curvatures.fold(f64::INFINITY, f64::min));
    if total > 0.0 { [RIDGE_GRID.0 * total, least * (RIDGE_GRID.1 / rows).min(RIDGE_GRID.2)] } else { [1.0, 1e-4] }
}

fn selecting_range(objective: &Objective, null: &Null) -> [f64; 2] {
    let (weights, deviation) = (objective.penalty.kink_weights(), |i: usize| objective.mean_square(i).sqrt());
    // The bottom must also release the columns whose units make them the most heavily penalised.
    let steepest = live(objective, &weights).map(|i| null.slopes[i].abs() / deviation(i)).fold(0.0, f64::max);
    let last = live(objective, &weights).map(|i| steepest * deviation(i) / weights[i]).fold(null.threshold, f64::min);
    let is_tall = objective.shape().rows > objective.layout.size();
    if last > 0.0 {
        [null.threshold, last * if is_tall { SELECTING_GRID.0 } else { SELECTING_GRID.1 }]
    } else {
        [1.0, SELECTING_GRID.0]
    }
}

/// The fit at each strength. The problem's penalty has strength 1.
pub fn path(problem: Problem, lams: &[f64], settings: &Settings, watch: &Watch) -> Result<Vec<PathFit>> {
    let (report, tol) = (watch.reporter(), settings.tol.unwrap_or(default_tol(problem.loss.traits().kind)));
    let outputs = problem.outputs;
    let (session, unit) = Session::open(problem, settings, watch)?;
    let keep = |fits: &mut Vec<PathFit>, fit: PathFit| {
        fits.push(fit);
        report(fits.len() as f64 / lams.len() as f64);
    };
    let (meter, mut fits) = (Meter::default(), Vec::with_capacity(lams.len()));
    let objective = session.objective(&unit, &meter);
    let positive = &lams[..lams.partition_point(|lam| *lam > 0.0)];
    let is_auto = matches!(settings.algorithm, Algorithm::Auto) && settings.budget.is_none();
    let is_screened = is_auto
        && unit.selects()
        && !positive.is_empty()
        && Summary::of(&objective, false, Hessians::Subsampled).prefers_working_set(true);
    // Only the columns without a penalty can separate, and they do so at every strength or at none.
    if is_screened && (!may_separate(&objective) || Null::fit(&session, &unit)?.solution.status == Status::Converged) {
        meter.charge(session.uncounted_passes.take(), 0.0)?;
        let screened = Screened::open(&session, &objective, tol, positive[0])
            .and_then(|path| path.map_or(Ok(()), |mut path| path.run(positive, |fit| keep(&mut fits, fit))));
        // Without room for copies of the columns, the other solvers still read them in place.
        if !matches!(screened, Err(Error::Memory(_))) {
            screened?;
        }
    }
    one_by_one(&session, &unit, &lams[fits.len()..], settings, |solution| {
        let is_sparse =
            unit.selects() && 2 * solution.params.iter().filter(|w| **w != 0.0).count() < solution.params.len();
        keep(&mut fits, if is_sparse { PathFit::sparse(solution, outputs, |j| j) } else { PathFit::whole(solution) });
    })?;
    Ok(fits)
}

/// A whole fit at each strength.
fn one_by_one(
    session: &Session,
    unit: &Penalty,
    lams: &[f64],
    settings: &Settings,
    mut emit: impl FnMut(Solution),
) -> Result<()> {
    let has_null = !lams.is_empty() && unit.selects() && settings.algorithm.is_exact();
    let null = has_null.then(|| Null::fit(session, unit)).transpose()?;
    let null = null.filter(|null| null.solution.status == Status::Converged);
    let (mut start, mut newton) = (null.as_ref().map(|null| null.solution.params.clone()), session.newton());
    if !unit.selects() {
        crate::afford(lams.len().saturating_mul(3 * unit.size()))?;
    }
    for lam in lams {
        let is_minimiser =
            |null: &&Null| *lam >= null.threshold * (1.0 - SAME) && unit.nonsmooth_value(&null.point.params) == 0.0;
        let solution = match null.as_ref().filter(is_minimiser) {
            Some(null) => Solution { rank: None, ..null.solution.clone() },
            None => session.solve(&unit.scaled(*lam), start.take(), &mut newton, None)?.0,
        };
        let is_finite = !matches!(solution.status, Status::NoMinimizer(_) | Status::Diverged);
        start = is_finite.then(|| solution.params.clone());
        emit(solution);
    }
    Ok(())
}
