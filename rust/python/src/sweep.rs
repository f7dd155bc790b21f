//! Many fits and many risks from shared passes.

use std::sync::Mutex;

use fastrisk_core::fit::{self as fitting, Algorithm, Problem};
use fastrisk_core::query::{Query, Request, RunningMean, answer_each};
use numpy::PyUntypedArray;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::values;
use crate::attend::attend;
use crate::data::Data;
use crate::fit::{Constraints, Recipe, describe, write_memory};
use crate::loss::CompiledLoss;
use crate::risk::{Estimate, estimate};

/// As `fit`, for each of at least one constraints and recipe, with whether to keep a memory. See `fit_together`.
#[pyfunction]
pub fn fit_together<'py>(
    py: Python<'py>,
    kernel: &CompiledLoss,
    data: &Data,
    outputs: usize,
    fits: Vec<(Constraints<'py>, Recipe, bool)>,
    progress: Option<bool>,
) -> PyResult<Vec<Bound<'py, PyDict>>> {
    let schedules: Vec<_> = fits.iter().map(|(_, recipe, _)| recipe.schedule()).collect();
    let memories: Vec<_> = fits.iter().map(|(.., keeps)| keeps.then(Mutex::default)).collect();
    let (outputs, mut posed) = (data.width(outputs), Vec::new());
    for (((constraints, recipe, _), schedule), memory) in fits.iter().zip(&schedules).zip(&memories) {
        let mut settings = recipe.settings(schedule)?;
        if let Algorithm::Stochastic(batches) = &mut settings.algorithm {
            batches.memory = memory.as_ref();
        }
        posed.push((constraints.penalty(outputs)?, settings));
    }
    let intercept = fits[0].0.intercept;
    let solutions = attend(py, progress, |watch| {
        data.with_dataset(|dataset| {
            let problem = Problem {
                dataset,
                loss: &*kernel.0,
                outputs,
                intercept,
                penalty: Default::default(),
                standardize: false,
            };
            fitting::fit_together(problem, &posed, watch)
        })
    })?;
    let described = solutions.into_iter().zip(memories).map(|(solution, memory)| {
        let fields = describe(py, solution)?;
        fields.set_item("memory", memory.map(|memory| write_memory(py, memory)))?;
        Ok(fields)
    });
    described.collect()
}

/// As `risk`, for each of so many hypotheses that have one shift. `params` holds them one after the other.
/// The risk of one whose scores overflow is infinite.
#[pyfunction]
pub fn risks(
    kernel: &CompiledLoss,
    data: &Data,
    count: usize,
    params: Bound<PyUntypedArray>,
    shift: Option<&Bound<PyUntypedArray>>,
) -> PyResult<Vec<Estimate>> {
    let (py, params, shift) = (params.py(), values(Some(&params))?, values(shift)?);
    let all: Vec<&[f64]> = params.chunks(params.len() / count).collect();
    attend(py, None, |watch| {
        data.with_dataset(|dataset| {
            let outputs = all[0].len() / (dataset.shape().columns + 1);
            let query = Query { shift: &shift, ..Query::new(Request::Risk { counts: data.counts }, &[], outputs) };
            let estimates = answer_each(dataset, &*kernel.0, &query, &all, watch)?.into_iter().map(|sums| {
                let tally = sums
                    .overflow
                    .map_or(sums.loss, |_| RunningMean::of_total(data.n as usize, data.weight, f64::INFINITY));
                estimate(&tally, data.counts, kernel.0.traits().range)
            });
            Ok(estimates.collect())
        })
    })
}
