//! Runs a job without the GIL, while still answering Ctrl-C and showing progress.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use fastrisk_core::{Error, Result, Watch};
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

pyo3::import_exception!(fastrisk._errors, BadColumnError);
pyo3::import_exception!(fastrisk._errors, BadValueError);

/// Shorter jobs show no progress bar unless asked.
const PATIENCE: Duration = Duration::from_secs(2);

thread_local!(static RAISED: Mutex<Option<PyErr>> = const { Mutex::new(None) });

/// Calls Python from a job, on the thread that began it. An exception ends the job, and reaches the caller intact.
pub fn call_back<T>(call: impl FnOnce(Python) -> PyResult<T>) -> Result<T> {
    Python::attach(call).map_err(|error| {
        RAISED.with(|raised| *raised.lock().unwrap_or_else(PoisonError::into_inner) = Some(error));
        Error::Interrupted
    })
}

pub fn to_python(error: Error) -> PyErr {
    match error {
        Error::Input(_) => PyValueError::new_err(error.to_string()),
        Error::Value(bad) => BadValueError::new_err((bad.argument, bad.row, bad.column, bad.value, bad.rule)),
        Error::Named(bad, name) => BadValueError::new_err((bad.argument, bad.row, name, bad.value, bad.rule)),
        Error::Column(column, rule) => BadColumnError::new_err((column, rule)),
        Error::Memory(_) => PyMemoryError::new_err(error.to_string()),
        Error::Interrupted => PyRuntimeError::new_err(error.to_string()),
    }
}

/// Raises `MemoryError` unless this many more float64 values fit in memory.
#[pyfunction]
pub fn afford(values: f64) -> PyResult<()> {
    fastrisk_core::afford(values as usize).map_err(to_python)
}

/// `progress` forces the bar on or off. By default it shows on long jobs in a terminal or a notebook.
pub fn attend<T: Send>(
    py: Python,
    progress: Option<bool>,
    job: impl FnOnce(&Watch) -> Result<T> + Send,
) -> PyResult<T> {
    let (began, bar) = (OnceLock::new(), OnceLock::<Py<PyAny>>::new());
    let poll = |fraction: f64| {
        let shown = progress.unwrap_or(began.get_or_init(Instant::now).elapsed() > PATIENCE);
        let polled = call_back(|py| {
            py.check_signals()?;
            if shown && bar.get().is_none() {
                let _ = bar.set(py.import("fastrisk._progress")?.call_method1("Bar", (progress.is_some(),))?.unbind());
            }
            bar.get().map_or(Ok(()), |bar| bar.call_method1(py, "show", (fraction,)).map(drop))
        });
        polled.is_ok()
    };
    let result = py.detach(|| catch_unwind(AssertUnwindSafe(|| job(&Watch::new(&poll)))));
    let raised = RAISED.with(|raised| raised.lock().unwrap_or_else(PoisonError::into_inner).take());
    if let Some(bar) = bar.get() {
        bar.call_method0(py, "close")?;
    }
    match (raised, result) {
        (Some(error), _) => Err(error),
        (None, Ok(result)) => result.map_err(to_python),
        (None, Err(panic)) => {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(PyRuntimeError::new_err(format!("internal error in fastrisk: {}", message.unwrap_or("no details"))))
        }
    }
}
