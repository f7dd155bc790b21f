//! Each solver on small problems whose answers have closed forms.

use super::stochastic::{Batches, MiniBatches, Rule};
use super::*;
use crate::certify::{Ending, Status, verdict};
use crate::examples::{Example, assert_near};
use crate::objective::Origin;

/// Runs a solver until its own evidence meets the tolerance. Returns the parameters in the user's coordinates.
fn certified(solver: &mut dyn Solver, example: &Example) -> Vec<f64> {
    example.with(|objective, tolerance| {
        let (start, monitor) = ((objective.first_guess(), &mut 0.0), &mut Monitor::silent(5000));
        let Outcome { point, bound, estimate, ending } =
            minimise(solver, objective, start, Goal::Certified(tolerance), monitor).unwrap();
        let verdict = verdict(objective, &point, (&bound, estimate), ending, tolerance).unwrap();
        assert_eq!((verdict.status, verdict.certified), (Status::Converged, true));
        objective.about(Origin::Zero).translate(point.params, Origin::Shift)
    })
}

/// Takes so many steps from zero.
fn stepped(solver: &mut dyn Solver, objective: &Objective, steps: usize) -> Vec<f64> {
    let start = (vec![0.0; objective.layout.size()], &mut 0.0);
    let outcome = minimise(solver, objective, start, Goal::Monitored, &mut Monitor::silent(steps)).unwrap();
    assert_eq!(outcome.ending, Ending::Spent);
    outcome.point.params
}

fn general_solvers() -> Vec<Box<dyn Solver>> {
    vec![
        Box::new(Newton::new(Hessians::Exact)),
        Box::new(Newton::new(Hessians::Subsampled)),
        Box::new(Lbfgs::default()),
        Box::new(NewtonCg::default()),
        Box::new(Fista::default()),
        Box::new(CoordinateDescent::default()),
    ]
}

fn smooth_solvers() -> Vec<Box<dyn Solver>> {
    let mut solvers = general_solvers();
    solvers.push(Box::new(PreconditionedLbfgs::new(f64::INFINITY)));
    solvers
}

#[test]
fn a_ridge_shrinks_orthogonal_columns_by_one_factor() {
    for mut solver in smooth_solvers() {
        assert_near(&certified(&mut *solver, &Example { l2: 2.0, ..Example::orthogonal() }), &[1.5, -0.5, 2.0], 1e-4);
    }
}

#[test]
fn logistic_regression_on_a_table_gives_the_log_odds_ratio() {
    for mut solver in smooth_solvers() {
        assert_near(&certified(&mut *solver, &Example::odds()), &[9f64.ln(), -(3f64.ln())], 1e-4);
    }
}

#[test]
fn the_lasso_soft_thresholds_orthogonal_columns() {
    for mut solver in general_solvers() {
        let params = certified(&mut *solver, &Example { l1: 3.0, ..Example::orthogonal() });
        assert_near(&params, &[1.5, 0.0, 2.0], 1e-4);
        assert_eq!(params[1], 0.0);
    }
}

#[test]
fn smoothing_finds_the_median_of_each_group() {
    let example = Example::new("absolute", &[&[0.0, 0.0, 0.0, 1.0, 1.0, 1.0]], &[1.0, 2.0, 70.0, -40.0, 5.0, 6.0]);
    assert_near(&certified(&mut Newton::new(Hessians::Exact), &example), &[3.0, 2.0], 1e-9);
}

/// Example 7.1 of Li Hang's *Statistical Learning Methods*.
#[test]
fn a_weak_ridge_on_the_hinge_gives_the_widest_margin() {
    let example =
        Example { l2: 0.01, ..Example::new("hinge", &[&[3.0, 4.0, 1.0], &[3.0, 3.0, 1.0]], &[1.0, 1.0, -1.0]) };
    assert_near(&certified(&mut DualCoordinateAscent::new(f64::INFINITY), &example), &[0.5, 0.5, -2.0], 1e-3);
    assert_near(&certified(&mut Newton::new(Hessians::Exact), &example), &[0.5, 0.5, -2.0], 1e-6);
}

/// The objective is (1 − w)² + w².
#[test]
fn dual_ascent_solves_the_squared_hinge() {
    let example = Example { l2: 2.0, ..Example::new("squared_hinge", &[&[1.0, -1.0]], &[1.0, -1.0]) };
    assert_near(&certified(&mut DualCoordinateAscent::new(f64::INFINITY), &example), &[0.5, 0.0], 1e-4);
}

/// The rows are 1 ± (1, 2, 2), so the answer is a multiple t of that vector, and the risk is (9t − 9)².
#[test]
fn kernel_newton_finds_the_least_norm_and_the_ridge_in_either_precision() {
    let wide = || Example::new("squared", &[&[2.0, 0.0], &[3.0, -1.0], &[3.0, -1.0]], &[19.0, 1.0]);
    for (example, t) in [(wide(), 1.0), (Example { l2: 18.0, ..wide() }, 0.5)] {
        let expected = [t, 2.0 * t, 2.0 * t, 10.0 - 5.0 * t];
        assert_near(&certified(&mut KernelNewton::<f32>::new(), &example), &expected, 1e-4);
        assert_near(&certified(&mut KernelNewton::<f64>::new(), &example), &expected, 1e-9);
    }
}

/// Each step multiplies the error by 1 − 2·step. With momentum m, the second also repeats m times the first.
#[test]
fn gradient_descent_follows_its_recursion() {
    Example::orthogonal().with(|objective, _| {
        let (objective, best) = (objective.about(Origin::Zero), [3.0, -1.0, 2.0]);
        for (momentum, left) in [(0.0, 0.64), (0.5, 0.54)] {
            let params = stepped(&mut GradientDescent::new(Step::Fixed(0.1), momentum), &objective, 2);
            assert_near(&params, &best.map(|w| (1.0 - left) * w), 1e-14);
        }
    });
}

/// Batches of all rows are gradient descent, except that Adam's first step has the size of the step.
#[test]
fn mini_batches_follow_their_recursions() {
    let adam = Rule::Adam { beta1: 0.9, beta2: 0.999, epsilon: 0.0 };
    for (rule, expected) in [(Rule::PLAIN, [0.6, -0.2, 0.4]), (Rule::Svrg, [0.6, -0.2, 0.4]), (adam, [0.1, -0.1, 0.1])]
    {
        Example::orthogonal().with(|objective, _| {
            let (objective, batches) = (objective.about(Origin::Zero), Batches::new(rule, Step::Fixed(0.1), 4));
            assert_near(
                &stepped(&mut MiniBatches::new(&objective, batches, 1, true).unwrap(), &objective, 1),
                &expected,
                1e-14,
            );
        });
    }
}
