//! Views of NumPy arrays. They are never written to.

use std::sync::Arc;

use fastrisk_core::data::{Array, Dtype, Strided};
use fastrisk_core::query::Grouping;
use numpy::{PyArrayDescrMethods, PyReadonlyArray1, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

/// A view of a vector, as one column, or of a matrix.
pub fn view(array: &Bound<PyUntypedArray>) -> PyResult<Array> {
    let descriptor = array.dtype();
    let size = descriptor.itemsize();
    let dtype = match (descriptor.kind(), size) {
        (b'f', 8) => Dtype::F64,
        (b'f', 4) => Dtype::F32,
        (b'i', 8) => Dtype::I64,
        (b'i', 4) => Dtype::I32,
        (b'i', 2) => Dtype::I16,
        (b'i', 1) => Dtype::I8,
        (b'u', 8) => Dtype::U64,
        (b'u', 4) => Dtype::U32,
        (b'u', 2) => Dtype::U16,
        (b'u' | b'b', 1) => Dtype::U8,
        _ => return Err(PyTypeError::new_err(format!("cannot read an array of {descriptor}"))),
    };
    let (shape, mut strides) = match (array.shape(), array.strides()) {
        (&[rows], &[stride]) => ([rows, 1], [stride, 0]),
        (&[rows, columns], &[down, across]) => ([rows, columns], [down, across]),
        _ => return Err(PyTypeError::new_err("expected a vector or a matrix")),
    };
    // NumPy leaves the stride of an axis of one entry arbitrary.
    (0..2).filter(|axis| shape[*axis] <= 1).for_each(|axis| strides[axis] = size as isize);
    // SAFETY: `array` is a live NumPy array of this shape and these strides. NumPy neither frees nor moves its entries
    // while a reference to it is held. As with NumPy's own functions, callers must not write to them during a call.
    #[allow(unsafe_code)]
    let memory = unsafe {
        let first = (*numpy::npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data;
        Strided::new(Arc::new(array.clone().unbind()), first.cast(), shape, strides, size)
    };
    Ok(Array::new(memory, dtype, descriptor.is_native_byteorder() == Some(false)))
}

/// A copy of a small array as f64, row after row. `None` gives an empty vector.
pub fn values(array: Option<&Bound<PyUntypedArray>>) -> PyResult<Vec<f64>> {
    let Some(array) = array.filter(|array| !array.is_empty()) else { return Ok(Vec::new()) };
    let (array, mut out) = (view(array)?, vec![0.0; array.len()]);
    array.copy(&fastrisk_core::data::Rows::Range(0..array.rows), array.columns > 1, &mut out);
    Ok(out)
}

/// Each row's group, and the number of groups.
pub type GivenGrouping<'py> = (PyReadonlyArray1<'py, u32>, usize);

pub fn groupings<'a>(given: &'a [GivenGrouping]) -> PyResult<Vec<Grouping<'a>>> {
    given.iter().map(|(codes, count)| Ok(Grouping { codes: codes.as_slice()?, count: *count })).collect()
}
