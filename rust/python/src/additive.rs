//! Additive models. The arguments are the named tuples of `fastrisk._additive` and `fastrisk._fitting.smoothness`.

use fastrisk_core::data::additive::{Additive, Coding, Input, Levels, Margin, Spline, Term, as_decimal};
use fastrisk_core::fit::Problem;
use fastrisk_core::fit::smoothness::{Dispersion, Likelihood, Smooth, Smoothness};
use fastrisk_core::loss::by_name;
use fastrisk_core::query::{Request, Selection};
use numpy::{IntoPyArray, PyArray1, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;

use crate::arrays::values;
use crate::attend::{attend, to_python};
use crate::data::Data;
use crate::fit::Constraints;
use crate::loss::CompiledLoss;
use crate::risk::run;

type Array<'py> = Bound<'py, PyUntypedArray>;
type Floats<'py> = Bound<'py, PyArray1<f64>>;
/// The fields of an `Input` and of a `Term`, in their order.
pub type GivenInput = (usize, Option<usize>, Option<String>);
pub type GivenTerm<'py> = (Vec<GivenMargin<'py>>, bool);

#[derive(FromPyObject)]
pub enum GivenMargin<'py> {
    /// The first input, and their number.
    Numbers(usize, usize),
    /// The input, the coding, whether there is a baseline, and the shares.
    Levels(usize, GivenCoding, bool, Vec<f64>),
    /// The input, the order, the breaks, the pieces, whether there is a baseline, and the mixing.
    Spline(usize, usize, Vec<f64>, Array<'py>, bool, Option<Array<'py>>),
}

#[derive(FromPyObject)]
pub enum GivenCoding {
    Positions(usize),
    Values(Vec<f64>, bool),
    Intervals(Vec<f64>),
}

fn margin(given: GivenMargin) -> PyResult<Margin> {
    Ok(match given {
        GivenMargin::Numbers(input, count) => Margin::Numbers(input..input + count),
        GivenMargin::Levels(input, coding, baseline, shares) => {
            let coding = match coding {
                GivenCoding::Positions(count) => Coding::Positions(count),
                GivenCoding::Values(values, is_open) => Coding::Values { values, is_open },
                GivenCoding::Intervals(edges) => Coding::Intervals(edges),
            };
            Margin::Levels(Levels::new(input, coding, baseline, shares))
        }
        GivenMargin::Spline(input, order, breaks, pieces, baseline, mixing) => {
            let (pieces, mixing) = (values(Some(&pieces))?, values(mixing.as_ref())?);
            Margin::Spline(Spline { input, order, breaks, pieces, baseline, mixing })
        }
    })
}

pub fn additive(inputs: Vec<GivenInput>, terms: Vec<GivenTerm>) -> PyResult<Additive> {
    let inputs = inputs.into_iter().map(|(column, indicators, name)| Input { column, indicators, name });
    let term = |(margins, drops_first): GivenTerm| {
        Ok(Term { margins: margins.into_iter().map(margin).collect::<PyResult<_>>()?, drops_first })
    };
    Ok(Additive::new(inputs.collect(), terms.into_iter().map(term).collect::<PyResult<_>>()?))
}

/// For each column, which must be dense, its ascending values: all, or a sample of `most` with both extremes.
#[pyfunction]
pub fn distinct_values<'py>(py: Python<'py>, data: &Data, most: Vec<usize>) -> PyResult<Vec<Floats<'py>>> {
    let (loss, params) = (by_name("squared", &[]).map_err(to_python)?, vec![0.0; most.len() + 1]);
    let found = run(py, &*loss, data, Request::Select(&Selection::Distinct(most)), &params, &[])?.distinct;
    Ok(found.into_iter().map(|own| own.values().into_pyarray(py)).collect())
}

/// Each number `as_decimal`.
#[pyfunction]
pub fn as_decimals<'py>(numbers: Array<'py>) -> PyResult<Floats<'py>> {
    Ok(PyArray1::from_iter(numbers.py(), values(Some(&numbers))?.into_iter().map(as_decimal)))
}

#[derive(FromPyObject)]
pub struct GivenLikelihood {
    information: Option<Py<CompiledLoss>>,
    precision: Option<f64>,
    rows: f64,
    share: f64,
}

impl GivenLikelihood {
    pub fn get(&self) -> Likelihood<'_> {
        let estimated = Dispersion::Estimated { rows: self.rows, share: self.share };
        let dispersion = self.precision.map_or(estimated, |precision| Dispersion::Known { precision });
        Likelihood { information: self.information.as_ref().map(|kernel| &*kernel.get().0), dispersion }
    }
}

/// What REML needs beside a fit's own arguments.
#[derive(FromPyObject)]
pub struct Smoothing<'py> {
    pub smooths: Vec<Smooth>,
    pub likelihood: GivenLikelihood,
    pub pairs: Array<'py>,
}

/// Each parameter's effective degrees of freedom, and the covariances of `pairs` of parameters, one after the other.
pub fn describe_smoothness<'py>(found: Smoothness, pairs: &Array<'py>) -> PyResult<(Floats<'py>, Floats<'py>)> {
    let covariance = |[i, j]: &[f64; 2]| found.scale * found.posterior.covariance(*i as usize, *j as usize);
    let covariances: Vec<f64> = values(Some(pairs))?.as_chunks().0.iter().map(covariance).collect();
    Ok((found.posterior.edf.into_pyarray(pairs.py()), covariances.into_pyarray(pairs.py())))
}

/// As `describe_smoothness`, for a solution under a ridge or no penalty. `None` if there are too many parameters.
#[pyfunction]
pub fn smoothness<'py>(
    kernel: &CompiledLoss,
    data: &Data,
    params: Array<'py>,
    shift: Option<Array<'py>>,
    constraints: Constraints,
    likelihood: GivenLikelihood,
    pairs: Array<'py>,
) -> PyResult<Option<(Floats<'py>, Floats<'py>)>> {
    let (outputs, intercept) = (params.shape()[1], constraints.intercept);
    let (penalty, params, shift) = (constraints.penalty(outputs)?, values(Some(&params))?, values(shift.as_ref())?);
    let found = attend(pairs.py(), Some(false), |watch| {
        data.with_dataset(|dataset| {
            let problem = Problem { dataset, loss: &*kernel.0, outputs, intercept, penalty, standardize: false };
            likelihood.get().measure(&problem, [&params, &shift], watch)
        })
    })?;
    found.map(|found| describe_smoothness(found, &pairs)).transpose()
}
