//! Views of NumPy arrays. They are never written to.

use std::sync::Arc;

use fastrisk_core::data::{Array, Dtype};
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

/// The memory that an array spans, kept alive by a reference to the array.
struct Span {
    _owner: Py<PyUntypedArray>,
    address: usize,
    len: usize,
}

impl AsRef<[u8]> for Span {
    #[allow(unsafe_code)]
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the span runs from the array's lowest to its highest byte, all in one allocation, which NumPy neither
        // frees nor moves while `_owner` refers to it. As with NumPy's own functions, callers must not write to an
        // array during a call.
        unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(self.address), self.len) }
    }
}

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
    let reach = [0, 1].map(|axis| strides[axis] * shape[axis].saturating_sub(1) as isize);
    let start = reach.iter().map(|bytes| bytes.min(&0).unsigned_abs()).sum();
    let len = if array.is_empty() { 0 } else { reach.iter().map(|bytes| bytes.unsigned_abs()).sum::<usize>() + size };
    #[allow(unsafe_code)]
    // SAFETY: `array` is a live NumPy array, and this reads one field of it.
    let first = unsafe { (*numpy::npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data }.expose_provenance();
    let buffer = Arc::new(Span { _owner: array.clone().unbind(), address: first - start, len });
    let swapped = descriptor.is_native_byteorder() == Some(false);
    Ok(Array { buffer, start, rows: shape[0], columns: shape[1], strides, dtype, swapped })
}

/// A copy of a small array as f64, row after row. `None` gives an empty vector.
pub fn values(array: Option<&Bound<PyUntypedArray>>) -> PyResult<Vec<f64>> {
    let Some(array) = array.filter(|array| !array.is_empty()) else { return Ok(Vec::new()) };
    let (array, mut out) = (view(array)?, vec![0.0; array.len()]);
    array.copy(&fastrisk_core::data::Rows::Range(0..array.rows), array.columns > 1, &mut out);
    Ok(out)
}
