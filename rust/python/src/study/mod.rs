use pyo3::prelude::*;

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    Ok(())
}
