//! Single passes. `params` holds K coefficients for each column, then K intercepts, which are the scores at `shift`.

use std::borrow::Cow;

use fastrisk_core::data::Source;
use fastrisk_core::kernel::Moments;
use fastrisk_core::loss::{Loss, Range, by_name};
use fastrisk_core::query::{self as passes, Partial, Query, Request, RunningMean};
use fastrisk_core::simd::divide;
use fastrisk_core::{Error, Result, Watch, zeros};
use numpy::{Element, IntoPyArray, PyArray1, PyArrayDyn, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;

use crate::arrays::values;
use crate::attend::{attend, to_python};
use crate::data::Data;
use crate::loss::CompiledLoss;

type Array<'a, 'py> = Option<&'a Bound<'py, PyUntypedArray>>;

pub fn run(
    py: Python,
    loss: &dyn Loss,
    data: &Data,
    request: Request,
    params: &[f64],
    shift: &[f64],
) -> PyResult<Partial> {
    attend(py, None, |watch| {
        data.with_dataset(|dataset| {
            let outputs = params.len() / (dataset.shape().columns + 1);
            let query = Query { shift, ..Query::new(request, params, outputs) };
            let sums = dataset.answer(loss, &query, watch)?;
            if sums.overflow.is_some() && data.model.is_some() {
                // This query names a value of the model that is not finite.
                dataset.answer(loss, &Query { request: Request::Risk { counts: false }, ..query }, watch)?;
            }
            sums.overflow.map_or(Ok(sums), |row| Err(Error::overflow(row)))
        })
    })
}

/// A mean, its standard error, and the fields of Python's `Shape`.
pub type Estimate = (f64, f64, (f64, f64, f64, f64, bool));

pub fn estimate(tally: &RunningMean, counts: bool, range: Range) -> Estimate {
    let shape = (tally.skewness(), tally.effective_size(), range.low, range.high, range.is_discrete);
    (tally.mean(), tally.stderr(counts), shape)
}

/// The mean loss. Without `params`, the offsets are the scores.
#[pyfunction]
#[pyo3(signature = (kernel, data, params=None, shift=None))]
pub fn risk(py: Python, kernel: &CompiledLoss, data: &Data, params: Array, shift: Array) -> PyResult<Estimate> {
    let (given, request) = (values(params)?, Request::Risk { counts: data.counts });
    let loss =
        run(py, &*kernel.0, data, request, if params.is_some() { &given } else { &[0.0] }, &values(shift)?)?.loss;
    Ok(estimate(&loss, data.counts, kernel.0.traits().range))
}

/// The weighted mean of a Pearson statistic, and the sample size without the rows that have an offset of −∞.
#[pyfunction]
pub fn pearson(py: Python, kernel: &CompiledLoss, data: &Data, params: Array, shift: Array) -> PyResult<(f64, f64)> {
    let sums = run(py, &*kernel.0, data, Request::Value, &values(params)?, &values(shift)?)?;
    Ok((sums.loss.mean(), unsaturated_size(data, &sums)))
}

pub fn unsaturated_size(data: &Data, sums: &Partial) -> f64 {
    let (rows, weight) = sums.saturated;
    data.n as f64 - if data.counts { weight } else { rows as f64 }
}

/// The mean loss and its gradient in `params`.
#[pyfunction]
pub fn gradient<'py>(
    py: Python<'py>,
    kernel: &CompiledLoss,
    data: &Data,
    params: Array,
    shift: Array,
) -> PyResult<(f64, Bound<'py, PyArray1<f64>>)> {
    let Partial { loss, mut vector, .. } =
        run(py, &*kernel.0, data, Request::Gradient, &values(params)?, &values(shift)?)?;
    divide(&mut vector, loss.weight());
    Ok((loss.mean(), vector.into_pyarray(py)))
}

type Predict<T> = fn(&dyn Source, &[f64], &[f64], &mut [T], &Watch) -> Result<()>;

fn fill<T: Element>(
    predict: Predict<T>,
    data: &Data,
    params: Array,
    shift: Array,
    out: &Bound<PyArrayDyn<T>>,
) -> PyResult<()> {
    // For a few rows, copying the parameters would take longer than the product.
    let contiguous = params.filter(|array| array.is_c_contiguous());
    let borrowed = contiguous.and_then(|array| array.cast::<PyArrayDyn<f64>>().ok()?.try_readonly().ok());
    let params = match borrowed.as_ref().and_then(|array| array.as_slice().ok()) {
        Some(slice) => Cow::Borrowed(slice),
        None => Cow::Owned(values(params)?),
    };
    let (py, shift, mut out) = (out.py(), values(shift)?, out.try_readwrite()?);
    let out = out.as_slice_mut()?;
    if data.model.is_some() {
        let (source, params, shift) = data.as_linear(params.into_owned(), shift)?;
        return attend(py, None, |watch| predict(&*source, &params, &shift, out, watch));
    }
    attend(py, None, |watch| predict(&*data.source, &params, &shift, out, watch))
}

/// Fills `out` with every row's scores, row after row.
#[pyfunction]
pub fn scores(data: &Data, params: Array, shift: Array, out: &Bound<PyArrayDyn<f64>>) -> PyResult<()> {
    fill(passes::scores, data, params, shift, out)
}

/// Fills `out` with every row's class probabilities. One score gives two classes.
#[pyfunction]
pub fn probabilities(data: &Data, params: Array, shift: Array, out: &Bound<PyArrayDyn<f64>>) -> PyResult<()> {
    fill(passes::probabilities, data, params, shift, out)
}

/// Fills `out` with the position of every row's most likely class.
#[pyfunction]
pub fn classes(data: &Data, params: Array, shift: Array, out: &Bound<PyArrayDyn<i64>>) -> PyResult<()> {
    fill(passes::classes, data, params, shift, out)
}

/// The weighted mean, variance, least and greatest value of each column and then of y, flattened.
#[pyfunction]
pub fn moments<'py>(py: Python<'py>, data: &Data) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let (loss, columns) = (by_name("squared", &[]).map_err(to_python)?, data.source.shape().columns);
    let params = zeros(columns + 1).map_err(to_python)?;
    let found = run(py, &*loss, data, Request::Moments, &params, &[])?.moments;
    let whole: Vec<Moments> = found[..=columns].iter().map(|column| column.with_zeros(&found[columns])).collect();
    if whole.iter().any(|column| !column.mean().is_finite()) {
        run(py, &*loss, data, Request::Value, &params, &[])?;
    }
    Ok(whole.iter().flat_map(|m| [m.mean(), m.variance(), m.low, m.high]).collect::<Vec<_>>().into_pyarray(py))
}
