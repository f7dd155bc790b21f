//! Each certificate at points whose distance from the minimum is known.

use super::*;
use crate::examples::{Example, assert_near};
use crate::objective::Grade;

/// The bound from the gradient at these parameters, which are in the user's coordinates, and the objective there.
fn bound_at(example: &Example, params: &[f64]) -> (Bound, f64) {
    example.with(|objective, tolerance| {
        let point = objective.evaluate(objective.translate(params.to_vec(), Origin::Zero)).unwrap();
        (bound(objective, &point, Evidence::Gradient { thorough: true }, tolerance).unwrap(), point.value)
    })
}

fn verdict_at(example: &Example, params: &[f64], ending: Ending) -> Verdict {
    let (bound, _) = bound_at(example, params);
    example.with(|objective, tolerance| {
        let point = objective.evaluate(objective.translate(params.to_vec(), Origin::Zero)).unwrap();
        verdict(objective, &point, (&bound, 0.0), ending, tolerance).unwrap()
    })
}

#[test]
fn the_dual_point_of_least_squares_gives_the_minimum_itself() {
    assert_near(&[bound_at(&Example::orthogonal(), &[3.001, -1.001, 2.0]).0.proven.unwrap()], &[0.25], 1e-14);
}

#[test]
fn the_bound_of_a_lasso_is_below_its_minimum_and_meets_it_there() {
    let (lasso, minimum) = (Example { l1: 3.0, ..Example::orthogonal() }, 2.25 + 1.0 + 0.25 + 4.5);
    assert!(bound_at(&lasso, &[0.2, -0.1, 2.0]).0.proven.unwrap() <= minimum + 1e-12);
    assert_near(&[bound_at(&lasso, &[1.5, 0.0, 2.0]).0.proven.unwrap()], &[minimum], 1e-12);
}

#[test]
fn a_slope_within_the_rounding_of_a_poor_solve_still_counts() {
    Example { l1: 3.0, ..Example::orthogonal() }.with(|objective, _| {
        let point = objective.evaluate(vec![1.0, 0.0, 2.0]).unwrap();
        let (slopes, near) = (point.gradient.clone(), point.params.clone());
        let dual = DualPoint { risk_gap: 0.0, slopes, noise: vec![10.0; 3], near };
        assert!(dual.bound(objective, &point).proven.unwrap() <= 2.25 + 1.0 + 0.25 + 4.5);
    });
}

#[test]
fn the_logistic_bound_is_below_the_entropy_and_close_to_it() {
    let entropy = -(0.25 * 0.25f64.ln() + 0.75 * 0.75f64.ln());
    let (bound, value) = bound_at(&Example::odds(), &[2.197, -1.099]);
    assert!((entropy - 0.3 * (value - entropy)..=entropy).contains(&bound.proven.unwrap()));
}

#[test]
fn a_preconditioner_from_elsewhere_still_gives_a_true_bound() {
    Example::odds().with(|objective, _| {
        let at = |params: [f64; 2]| objective.evaluate(objective.translate(params.to_vec(), Origin::Zero)).unwrap();
        let grade = Grade { growth: 1.0, is_shared: true };
        let matrix = crate::objective::Preconditioner::measure(objective, &at([0.0, 0.0]), grade).unwrap().unwrap();
        let (point, minimum) = (at([2.1, -1.0]), at([9f64.ln(), -(3f64.ln())]).value);
        let (bound, is_interior) =
            ModelStep::preconditioned(objective, &point, &matrix).unwrap().bound(objective, &point).unwrap();
        assert!(is_interior && (minimum - 0.3 * (point.value - minimum)..=minimum).contains(&bound.proven.unwrap()));
    });
}

/// One far row on its margin owns the curvature, so a quadratic model sees next to nothing left to gain.
#[test]
fn a_far_row_hides_no_gap() {
    let example = Example::new("squared_hinge", &[&[1.0, -1.0, 1e8]], &[1.0, -1.0, 1.0]);
    assert_ne!(verdict_at(&example, &[0.999e-8, 0.0], Ending::Stuck).status, Status::Converged);
}

#[test]
fn separation_is_found_and_names_its_column() {
    let example = Example::new(
        "logistic",
        &[&[1.0, -1.0, 1.0, -1.0, 0.0], &[0.0, 0.0, 0.0, 0.0, 1.0]],
        &[1.0, 1.0, 0.0, 0.0, 1.0],
    );
    assert_eq!(verdict_at(&example, &[0.0, 25.0, 0.0], Ending::Reached).status, Status::NoMinimizer(vec![1]));
}

#[test]
fn a_far_value_does_not_make_overlapping_classes_separated() {
    let mut example = Example::odds();
    example.columns[0].push(1e8);
    example.y.push(1.0);
    assert!(!bound_at(&example, &[1e-7, 0.0]).0.has_no_minimiser());
}

#[test]
fn only_a_small_gap_is_convergence_whatever_the_solver_says() {
    let example = Example::orthogonal();
    assert_eq!(verdict_at(&example, &[3.0, -1.0, 2.0], Ending::Spent).status, Status::Converged);
    assert_eq!(verdict_at(&example, &[3.001, -1.0, 2.0], Ending::Reached).status, Status::Stalled);
    let Verdict { status, gap, certified } = verdict_at(&example, &[3.001, -1.0, 2.0], Ending::Spent);
    assert_eq!((status, certified), (Status::Stopped, true));
    assert_near(&[gap], &[1e-6], 1e-12);
}

#[test]
fn a_high_start_does_not_loosen_the_tolerance() {
    Example::orthogonal().with(|objective, tolerance| {
        tolerance.note_start(1e30);
        let point = objective.evaluate(vec![3.0, -1.0, 2.0]).unwrap();
        assert_near(&[tolerance.allowed(objective, &point, 1e-2).unwrap()], &[1e-10 * 10.25], 1e-20);
    });
}

#[test]
fn a_loss_that_is_not_convex_is_only_stationary() {
    let example = Example { loss: ("student_t", &[3.0, 1.0]), ..Example::orthogonal() };
    let Verdict { status, certified, .. } = verdict_at(&example, &[3.0, -1.0, 2.0], Ending::Reached);
    assert_eq!((status, certified), (Status::Stationary, false));
}

/// The third column is the sum of the others. The larger size is analysed by Cholesky's pivots.
#[test]
fn a_dependence_lowers_the_rank_and_is_projected_out() {
    for (rows, further) in [(12, 0), (4000, 500)] {
        let values = crate::linalg::generic_vector(rows * (further + 2));
        let mut columns: Vec<Vec<f64>> =
            values.chunks(rows).map(|column| column.iter().map(|x| (1e3 * x * x).round()).collect()).collect();
        columns.insert(2, crate::objective::moved(&columns[0], 1.0, &columns[1]));
        let example = Example { columns, ..Example::new("squared", &[], &vec![1.0; rows]) };
        example.with(|objective, _| {
            let rank = Rank::new(objective, &objective.movable_columns(), 2.0).unwrap();
            let mut params = vec![0.0; further + 4];
            params[2] = 3.0;
            rank.project(&mut params, 1);
            assert_eq!((rank.rank, rank.aliased.len()), (further + 2, 1));
            assert_near(&params[..3], &[1.0, 1.0, 2.0], 1e-9);
        });
    }
}
