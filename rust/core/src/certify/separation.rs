//! Separation: a direction that raises no row's loss and lowers some for ever (Albert and Anderson 1984).
//!
//! A candidate is rectified as by Correia, Guimarães and Zylkin (2021): the rows that it does not move towards a flat
//! tail of their loss are *held*, and it is projected onto the directions that leave them in place. The result is
//! judged row by row, each against the rounding of its own products, so a far row cannot outvote the others.
//!
//! The first candidates come from the solver's state. Where the rows are few, the last comes from an exact search.

use faer::{Col, Mat};

use super::cone;
use crate::Result;
use crate::kernel::add_to_triangle;
use crate::loss::{Domain, Form, Kind};
use crate::objective::{Accuracy, Elimination, Grade, Objective, Point, Preconditioner, cg};
use crate::penalty::Penalty;
use crate::query::{Request, Weighting};

/// Candidates are in units of the scores, where Newton's step along an exponential tail is 1. One that moves no row by this
/// much has collapsed.
const LEAST_REACH: f64 = 0.1;
/// Each round holds more rows, or refines the projection of the last.
const MOST_ROUNDS: usize = 12;
/// An entry that moves the held rows by less is what rounding has left of a zero.
const RESIDUE: f64 = 1e-10;
/// The damping of a projection by QR. Its root lies between the rounding of the factor and any true singular value.
const DAMPING: f64 = 1e-24;
/// That of a projection by a Gram matrix, which has squared the rounding.
const GRAM_DAMPING: f64 = 1e-12;
const PROJECTION: cg::Effort = cg::Effort { reduction: 1e-7, iterations: 1000 };
/// A projection by conjugate gradients seldom takes fewer passes than this with a diagonal preconditioner.
const GRAM_PASSES: f64 = 20.0;
/// A slope below this share of its own rounding comes from rows on a flat tail alone.
const FAINT: f64 = 1e-6;
/// A column is named if it can move a score by this share of the largest move.
const NAMED_SHARE: f64 = 1e-4;

/// For each parameter, whether neither a penalty nor two bounds keep it finite.
fn unbounded_parameters(objective: &Objective) -> Vec<bool> {
    let (penalty, penalised) = (objective.penalty, objective.penalty.penalised());
    let is_boxed = |i: usize| [1.0, -1.0].into_iter().all(|side| penalty.bound_towards(i, side).is_finite());
    let mut unbounded = vec![false; penalised.len()];
    objective.movable_parameters().into_iter().for_each(|i| unbounded[i] = !penalised[i] && !is_boxed(i));
    unbounded
}

/// Whether the loss can have a flat tail, and the parameters could follow it.
pub fn may_separate(objective: &Objective) -> bool {
    let (traits, y) = (objective.loss.traits(), &objective.statistics.y);
    let unbounded = unbounded_parameters(objective);
    let has_tails = match traits.kind {
        Kind::Smooth { .. } => traits.targets != Domain::Positive,
        kind => kind == Kind::Opaque,
    };
    // The intercept alone can separate only if all targets are alike.
    let candidates = if y.low < y.high { objective.layout.coefficients() } else { 0..unbounded.len() };
    has_tails && objective.is_linear() && unbounded[candidates].contains(&true)
}

/// The separating columns, if a separating direction is found. `step` is Newton's.
pub(super) fn find(objective: &Objective, point: &Point, step: &[f64]) -> Result<Option<Vec<usize>>> {
    // A user's loss may reach its floor at a finite score, unless the steps still go on.
    if objective.kind() == Kind::Opaque && objective.largest_move(step) < LEAST_REACH {
        return Ok(None);
    }
    // A row that has gone far enough no longer steers the step, but its slope still has a sign.
    let downhill = |(i, slope): (usize, &f64)| {
        let is_faint = *slope != 0.0 && slope.abs() < FAINT * objective.slope_noise(point, i);
        if is_faint { -slope.signum() / objective.statistics.extent[objective.layout.column_of(i)] } else { 0.0 }
    };
    // Newton's step along a flat tail is as short as one over the rate at which the curvature falls.
    let stretch = match objective.kind() {
        Kind::Smooth { rate } if objective.layout.outputs == 1 => rate,
        _ => 1.0,
    };
    let stretched = step.iter().map(|step| stretch * step).collect();
    for candidate in [stretched, point.params.clone(), point.gradient.iter().enumerate().map(downhill).collect()] {
        if let Some(columns) = rectify(objective, candidate)? {
            return Ok(Some(columns));
        }
    }
    cone::direction(objective, &unbounded_parameters(objective))?.map_or(Ok(None), |exact| rectify(objective, exact))
}

/// The separating columns, if this direction leads to a separating one.
fn rectify(objective: &Objective, mut direction: Vec<f64>) -> Result<Option<Vec<usize>>> {
    let (none, mut moving) = (Penalty::none(direction.len()), unbounded_parameters(objective));
    let held_rows = Objective { penalty: &none, ..objective.in_form(Form::Recession) };
    lift_off_bounds(objective, &mut direction);
    for round in 0..MOST_ROUNDS {
        for (i, step) in direction.iter_mut().enumerate() {
            // A parameter is given up only once a projection has sent it towards a bound.
            let is_open = objective.penalty.bound_towards(i, *step).is_infinite();
            moving[i] &= is_open || round == 0;
            *step = if moving[i] && is_open { *step } else { 0.0 };
        }
        if objective.largest_move(&direction) < LEAST_REACH && objective.statistics.is_exact {
            break;
        }
        let ray = objective.query(Request::Ray, &direction)?.ray;
        if ray.reach < LEAST_REACH {
            break;
        }
        if !ray.raises_a_loss {
            return Ok(Some(columns_of(objective, direction, ray.reach)));
        }
        project(&held_rows, &mut direction, &moving)?;
    }
    Ok(None)
}

/// Moves all classes of a column alike, which changes no loss, so that none heads for a bound on their one side.
fn lift_off_bounds(objective: &Objective, direction: &mut [f64]) {
    let layout = objective.layout;
    for classes in (0..layout.columns).filter(|_| layout.has_class_shift()).map(|j| layout.parameters_of(j)) {
        let is_blocked = |step: &f64| objective.penalty.bound_towards(classes.start, *step).is_finite();
        let blocked = direction[classes.clone()].iter().copied().filter(is_blocked);
        let farthest = blocked.max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(0.0);
        direction[classes].iter_mut().for_each(|step| *step -= farthest);
    }
}

/// Replaces `direction` by the nearest one, in the `moving` parameters, that leaves in place the rows that it holds.
fn project(held_rows: &Objective, direction: &mut [f64], moving: &[bool]) -> Result<()> {
    let (layout, at) = (held_rows.layout, &direction.to_vec());
    let squares = if held_rows.is_small() {
        let columns: Vec<usize> =
            (0..=layout.columns).filter(|j| layout.parameters_of(*j).any(|i| moving[i])).collect();
        let root = held_rows.root(Request::HessianRoot(&columns), at)?;
        let mut squares = vec![0.0; direction.len()];
        let (mut places, parameters) = (Vec::new(), layout.parameters_of_all(&columns));
        for (place, i) in parameters.iter().enumerate() {
            squares[*i] = root.col(place).squared_norm_l2();
            places.extend((moving[*i] && squares[*i] > 0.0).then_some(place));
        }
        let size = |a: usize| squares[parameters[places[a]]].sqrt();
        let mut factor = Mat::<f64>::identity(places.len(), places.len()) * DAMPING.sqrt();
        add_to_triangle(&mut factor, Mat::from_fn(root.nrows(), places.len(), |r, a| root[(r, places[a])] / size(a)));
        // Inverse iteration: each round scales a direction of singular value s by DAMPING/(s² + DAMPING).
        let mut scaled = Col::from_fn(places.len(), |a| direction[parameters[places[a]]] * size(a));
        for _ in 0..2 {
            factor.transpose().solve_lower_triangular_in_place(scaled.as_mat_mut());
            factor.solve_upper_triangular_in_place(scaled.as_mat_mut());
            scaled *= DAMPING;
        }
        (0..places.len()).for_each(|a| direction[parameters[places[a]]] = scaled[a] / size(a));
        squares
    } else if Elimination::pays(held_rows) {
        project_by_elimination(held_rows, at, direction, moving)?
    } else {
        let squares = held_rows.weighted_squares(at, Weighting::Curvature)?;
        let inverse = |(square, moving): (&f64, &bool)| if *moving && *square > 0.0 { 1.0 / square } else { 0.0 };
        let inverses: Vec<f64> = squares.iter().zip(moving).map(inverse).collect();
        let gradient = held_rows.hessian_product(at, direction)?;
        let product = |vector: &[f64]| held_rows.hessian_product(at, vector);
        let solved = match rough_gram(held_rows, moving)? {
            Some(gram) => cg::solve_preconditioned(&gradient, |r| gram.apply(held_rows, r), PROJECTION, product)?,
            None => cg::solve(&gradient, &inverses, PROJECTION, product)?,
        };
        direction.iter_mut().zip(solved.step).for_each(|(entry, step)| *entry += step);
        squares
    };
    for (entry, square) in direction.iter_mut().zip(squares) {
        if square > 0.0 && entry.abs() * square.sqrt() < RESIDUE {
            *entry = 0.0;
        }
    }
    Ok(())
}

/// The curvature of the null model, if it is cheap and definite and all parameters move. On correlated columns it
/// spares most iterations of a projection.
fn rough_gram(held_rows: &Objective, moving: &[bool]) -> Result<Option<Preconditioner>> {
    let (all_rows, grade) = (&held_rows.in_form(Form::default()), Grade { growth: 1.0, is_shared: true });
    let is_cheap = Preconditioner::price(all_rows, grade) < GRAM_PASSES * all_rows.pass_work();
    if !is_cheap || all_rows.movable_parameters().into_iter().any(|i| !moving[i]) {
        return Ok(None);
    }
    let null = all_rows.evaluate_lightly(all_rows.first_guess())?;
    Ok(Preconditioner::measure(all_rows, &null, grade)?.filter(|gram| gram.least_curvature(all_rows, &null).is_some()))
}

/// Inverse iteration as in `project`, with residuals from the rows. Returns the mean squares of the held rows.
fn project_by_elimination(
    held_rows: &Objective,
    at: &[f64],
    direction: &mut [f64],
    moving: &[bool],
) -> Result<Vec<f64>> {
    let hessian = held_rows.factor_hessian(at)?;
    let squares = hessian.diagonal();
    let damping = |(square, moving): (&f64, &bool)| (*moving && *square > 0.0).then_some(GRAM_DAMPING * square);
    let mut system =
        Elimination::new(held_rows, hessian, &squares.iter().zip(moving).map(damping).collect::<Vec<_>>())?;
    for _ in 0..2 {
        let gradient = held_rows.hessian_product(at, direction)?;
        let solved = system.solve(held_rows, &gradient, Accuracy { reduction: PROJECTION.reduction, residual: 0.0 })?;
        direction.iter_mut().zip(solved.step).for_each(|(entry, step)| *entry += step);
    }
    Ok(squares)
}

fn columns_of(objective: &Objective, mut direction: Vec<f64>, reach: f64) -> Vec<usize> {
    let layout = objective.layout;
    (0..layout.columns).for_each(|j| layout.centre_classes(&mut direction, j));
    let size = |j: usize| direction[layout.parameters_of(j)].iter().fold(0.0, |most: f64, step| most.max(step.abs()));
    (0..layout.columns).filter(|j| size(*j) * objective.statistics.extent[*j] > NAMED_SHARE * reach).collect()
}
