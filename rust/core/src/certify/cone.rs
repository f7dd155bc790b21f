//! The exact search for a separating direction, among rows that are few enough to hold.
//!
//! Each row and each bound allows a half-space of directions d, with m·d ≥ 0, and together they allow a cone. Some d in
//! it moves a row if and only if the sum c of the rows' normals has a projection onto it that is not zero. That
//! projection is c + Σ λ·m for the λ ≥ 0 that makes it shortest, which is non-negative least squares.

use faer::linalg::solvers::SolveLstsq;
use faer::{Col, Mat, MatRef};

use crate::Result;
use crate::data::{Rows, Scratch};
use crate::loss::flat_sides;
use crate::objective::Objective;
use crate::query::FAR_BELOW;

/// The search takes about parameters² × (half-spaces + parameters²) products. It is not made beyond this many.
const MOST_WORK: f64 = 1e9;
/// A direction that moves the normalised rows by less than this share of the largest move is taken to move none.
const LEAST_SINGULAR_VALUE: f64 = 1e-11;
/// The rounding of the projection, as a share of the terms that it sums.
const ROUNDING: f64 = 1e-13;

/// The normals of the rows' half-spaces, over these ascending parameters. A row that must not move has two.
fn normals_of_rows(objective: &Objective, parameters: &[usize]) -> Result<Vec<Vec<f64>>> {
    let Some(source) = objective.dataset.source() else { return Ok(Vec::new()) };
    let (layout, rows, mut scratch, mut sparse) =
        (objective.layout, source.shape().rows, Scratch::default(), Default::default());
    let batch = source.batch(&Rows::Range(0..rows), &mut scratch)?;
    let (x, mut normals) = (batch.x.row_wise(&mut sparse), Vec::new());
    for i in (0..rows).filter(|i| batch.weight.get(*i).is_none_or(|weight| *weight > 0.0)) {
        let mut row = [vec![0.0; layout.columns], vec![1.0]].concat();
        if layout.columns > 0 {
            x.each_in_row(i, objective.shift(), |j, value| row[j] += value);
        }
        let signed = |sign: &dyn Fn(usize) -> f64| {
            parameters.iter().map(|p| sign(p % layout.outputs) * row[layout.column_of(*p)]).collect()
        };
        // No move lifts a score from −∞.
        for k in (0..layout.outputs).filter(|k| batch.offset.get(k * rows + i).is_none_or(|offset| *offset > FAR_BELOW))
        {
            if layout.outputs == 1 {
                let [is_flat_below, is_flat_above] = flat_sides(objective.loss, &batch.y[i..=i])?[0];
                normals.extend((!is_flat_below).then(|| signed(&|_| 1.0)));
                normals.extend((!is_flat_above).then(|| signed(&|_| -1.0)));
            } else if k != batch.y[i] as usize {
                normals.push(signed(&|class| f64::from(class == batch.y[i] as usize) - f64::from(class == k)));
            }
        }
    }
    Ok(normals)
}

fn normalise_rows(matrix: &mut Mat<f64>) {
    for mut row in matrix.row_iter_mut() {
        let length = row.norm_l2();
        row *= if length > 0.0 { 1.0 / length } else { 0.0 };
    }
}

/// The median size of the values that are not zero, which no far row can sway. It is 1 if there are none.
fn typical_size(values: impl Iterator<Item = f64>) -> f64 {
    let mut sizes: Vec<f64> = values.map(f64::abs).filter(|size| *size > 0.0).collect();
    sizes.sort_unstable_by(f64::total_cmp);
    sizes.get(sizes.len() / 2).copied().unwrap_or(1.0)
}

/// The projection of `target` onto the cone of these unit normals, by the active-set method of Lawson and Hanson
/// (1974). It is `None` if it is zero.
fn projection(normals: MatRef<f64>, target: &Col<f64>) -> Option<Col<f64>> {
    let (mut active, mut weights, mut projected) = (Vec::<usize>::new(), Vec::<f64>::new(), target.clone());
    for _ in 0..3 * normals.nrows() {
        let (slacks, noise) = (normals * &projected, ROUNDING * (target.norm_l2() + weights.iter().sum::<f64>()));
        let worst =
            (0..normals.nrows()).filter(|i| !active.contains(i)).min_by(|a, b| slacks[*a].total_cmp(&slacks[*b]));
        let Some(worst) = worst.filter(|i| slacks[*i] < -noise && active.len() < normals.ncols()) else {
            return (projected.norm_l2() > noise / LEAST_SINGULAR_VALUE.sqrt()).then_some(projected);
        };
        active.push(worst);
        weights.push(0.0);
        while !active.is_empty() {
            let columns = Mat::from_fn(normals.ncols(), active.len(), |j, a| normals[(active[a], j)]);
            let best = columns.qr().solve_lstsq(-target);
            projected = target + &columns * &best;
            let blocks =
                (0..active.len()).filter(|a| best[*a] <= 0.0).map(|a| (weights[a] / (weights[a] - best[a]), a));
            let Some((share, first)) = blocks.min_by(|a, b| a.0.total_cmp(&b.0)) else {
                weights = best.iter().copied().collect();
                break;
            };
            weights.iter_mut().zip(best.iter()).for_each(|(weight, best)| *weight += share * (best - *weight));
            active.remove(first);
            weights.remove(first);
        }
    }
    None
}

/// A direction in the `moving` parameters that raises no row's loss but for rounding, and typically moves a score by 1.
pub(super) fn direction(objective: &Objective, moving: &[bool]) -> Result<Option<Vec<f64>>> {
    let parameters: Vec<usize> = (0..moving.len()).filter(|i| moving[*i]).collect();
    let (size, half_spaces) = (parameters.len() as f64, (2 * objective.shape().rows * objective.layout.outputs) as f64);
    if !objective.is_small() || size * size * (half_spaces + size * size) > MOST_WORK {
        return Ok(None);
    }
    let mut normals = normals_of_rows(objective, &parameters)?;
    let rows = normals.len();
    let units: Vec<f64> = (0..parameters.len()).map(|a| typical_size(normals.iter().map(|normal| normal[a]))).collect();
    for (a, i) in parameters.iter().enumerate() {
        for side in [1.0, -1.0].into_iter().filter(|side| objective.penalty.bound_towards(*i, *side).is_finite()) {
            normals.push((0..parameters.len()).map(|b| if a == b { -side } else { 0.0 }).collect());
        }
    }
    // The cone is the same in any coordinates, and for normals of any length. These make the arithmetic benign.
    let raw = Mat::from_fn(normals.len(), parameters.len(), |i, a| normals[i][a] / units[a]);
    let mut scaled = raw.clone();
    normalise_rows(&mut scaled);
    let Some(svd) = (rows > 0).then(|| scaled.thin_svd().ok()).flatten() else { return Ok(None) };
    let values = svd.S().column_vector();
    let rank = values.iter().take_while(|value| **value > LEAST_SINGULAR_VALUE * values[0]).count();
    let whitening = Mat::from_fn(parameters.len(), rank, |a, k| svd.V()[(a, k)] / values[k]);
    let mut white = &scaled * &whitening;
    normalise_rows(&mut white);

    let target = white.subrows(0, rows).transpose() * Col::<f64>::ones(rows);
    let Some(found) = projection(white.as_ref(), &target) else { return Ok(None) };
    let (slacks, found) = (&white * &found, &whitening * &found);
    let (moves, clear) = (&raw * &found, LEAST_SINGULAR_VALUE.sqrt() * slacks.norm_max());
    let typical_move = typical_size((0..rows).filter(|i| slacks[*i] > clear).map(|i| moves[i]));
    let mut direction = vec![0.0; moving.len()];
    parameters.iter().enumerate().for_each(|(a, i)| direction[*i] = found[a] / units[a] / typical_move);
    Ok(Some(direction))
}
