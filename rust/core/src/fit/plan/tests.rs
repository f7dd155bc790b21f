//! The plan as a table.

use super::*;

const LOGISTIC: Kind = Kind::Smooth { rate: 1.0 };

/// A dense ridge in memory, with 8 GB to spare.
fn ridge(kind: Kind, rows: usize, columns: usize) -> Summary {
    Summary {
        rows,
        columns,
        entries: columns,
        outputs: 1,
        is_sparse: false,
        kind,
        link: if kind == Kind::Quadratic { Link::Identity } else { Link::Margin },
        is_penalty_smooth: true,
        selects: false,
        ridge: Coverage::All,
        is_each_penalised: true,
        allows_zero: true,
        is_local: true,
        can_sample: true,
        held_rows: 0,
        allows_working_set: kind != Kind::Kinked,
        is_cold: true,
        hessians: Hessians::Subsampled,
        suits_elimination: false,
        memory: 1e9,
    }
}

fn unpenalised(problem: Summary) -> Summary {
    Summary { ridge: Coverage::None, is_each_penalised: false, ..problem }
}

fn lasso(problem: Summary) -> Summary {
    Summary { ridge: Coverage::None, is_penalty_smooth: false, selects: true, ..problem }
}

fn text(kind: Kind) -> Summary {
    Summary { entries: 80, is_sparse: true, ..ridge(kind, 100_000, 50_000) }
}

fn partitioned(problem: Summary) -> Summary {
    Summary { is_local: false, can_sample: false, allows_working_set: false, held_rows: problem.rows / 8, ..problem }
}

fn names(problem: &Summary) -> String {
    let Plan { starts, stages } = plan(problem);
    starts.into_iter().map(Start::name).chain(stages.into_iter().map(Stage::name)).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_shape_gets_its_stages() {
    let table = [
        (ridge(LOGISTIC, 200, 8), "newton"),
        (ridge(Kind::Quadratic, 1_000_000, 100), "newton"),
        (ridge(LOGISTIC, 1_000_000, 100), "subsample newton"),
        (Summary { is_cold: false, ..ridge(LOGISTIC, 1_000_000, 100) }, "newton"),
        (ridge(LOGISTIC, 20_000, 2000), "lbfgs newton"),
        (Summary { hessians: Hessians::Exact, ..ridge(LOGISTIC, 20_000, 2000) }, "newton"),
        (Summary { memory: 1e7, ..ridge(LOGISTIC, 20_000, 2000) }, "lbfgs newton_cg"),
        (ridge(Kind::Quadratic, 20, 50), "row_space"),
        (ridge(Kind::Quadratic, 1000, 20_000), "lbfgs kernel_newton kernel_newton row_space"),
        (unpenalised(ridge(Kind::Quadratic, 1000, 20_000)), "kernel_newton kernel_newton row_space"),
        (ridge(Kind::Kinked, 200_000, 100), "subsample newton newton"),
        (ridge(Kind::Kinked, 50_000, 400), "dual_coordinate_ascent newton newton"),
        (Summary { hessians: Hessians::Exact, ..ridge(Kind::Kinked, 200_000, 100) }, "newton"),
        (ridge(Kind::Kinked, 4000, 800), "dual_coordinate_ascent interior_point newton"),
        (unpenalised(ridge(Kind::Kinked, 500, 450)), "interior_point newton"),
        (ridge(Kind::Kinked, 200, 8), "newton"),
        (Summary { ridge: Coverage::Some, ..text(Kind::Kinked) }, "dual_coordinate_ascent newton_cg"),
        (text(LOGISTIC), "lbfgs newton_cg"),
        (text(Kind::PiecewiseQuadratic), "dual_coordinate_ascent lbfgs newton_cg"),
        (Summary { suits_elimination: true, ..unpenalised(text(LOGISTIC)) }, "elimination newton_cg"),
        (lasso(ridge(Kind::Quadratic, 200, 8)), "newton"),
        (lasso(ridge(Kind::Quadratic, 1000, 20_000)), "working_set newton lbfgs newton_cg"),
        (lasso(ridge(Kind::Kinked, 200, 1000)), "penalty_path newton"),
        (Summary { allows_zero: false, is_penalty_smooth: false, ..ridge(LOGISTIC, 200, 8) }, "bounds_path newton"),
        (Summary { link: Link::Identity, ..ridge(Kind::NonConvex, 200, 8) }, "robust_start newton"),
        (partitioned(ridge(LOGISTIC, 2_000_000, 500)), "subsample newton"),
        (partitioned(ridge(Kind::Kinked, 2_000_000, 20)), "subsample near_kink newton"),
    ];
    let found = table.map(|(problem, _)| names(&problem));
    assert_eq!(found, table.map(|(_, expected)| expected));
}

#[test]
fn a_method_that_has_become_too_dear_stays_so_with_more_columns() {
    for kind in [Kind::Quadratic, LOGISTIC, Kind::Kinked] {
        let begins_with_newton = |columns: usize| plan(&ridge(kind, 20_000, columns)).stages[0].name() == "newton";
        let sweep: Vec<bool> = (10..10_000).step_by(10).map(begins_with_newton).collect();
        assert!(sweep[0] && !sweep[sweep.len() - 1] && sweep.is_sorted_by(|a, b| a >= b), "{kind:?}");
    }
}
