//! The memory of a strided matrix. It lends only the bytes of entries, and never those between them, which may belong
//! to another view that is being written.
#![allow(unsafe_code)]

use std::any::Any;
use std::sync::Arc;

#[derive(Clone)]
pub struct Strided {
    _owner: Arc<dyn Any + Send + Sync>,
    /// The exposed address of entry (0, 0).
    first: usize,
    shape: [usize; 2],
    /// Bytes to the next row and to the next column.
    strides: [isize; 2],
    /// The bytes of an entry.
    size: usize,
    /// How many bytes follow `first`, if every entry lies among them and each of them is part of an entry.
    packed: Option<usize>,
}

impl Strided {
    /// # Safety
    ///
    /// For as long as `owner` lives, the `size` bytes of each entry must be readable and lie in one allocation.
    /// They must not be written while anything that this value has lent is in use.
    pub unsafe fn new(
        owner: Arc<dyn Any + Send + Sync>,
        first: *const u8,
        shape: [usize; 2],
        strides: [isize; 2],
        size: usize,
    ) -> Self {
        let mut axes = [0, 1].map(|axis| (strides[axis], shape[axis].saturating_sub(1)));
        axes.sort_unstable();
        // An axis leaves no gap if it steps no further than the shorter one reaches.
        let extend = |reach: usize, (stride, steps): (isize, usize)| match usize::try_from(stride) {
            _ if steps == 0 => Some(reach),
            Ok(stride) if stride <= reach => Some(reach + stride * steps),
            _ => None,
        };
        let packed = if shape.contains(&0) { Some(0) } else { axes.into_iter().try_fold(size, extend) };
        Self { _owner: owner, first: first.expose_provenance(), shape, strides, size, packed }
    }

    /// Takes over `values`, which hold the matrix row after row, or column after column.
    pub fn owning(values: Vec<f64>, shape: [usize; 2], by_rows: bool) -> Self {
        assert!(shape[0].checked_mul(shape[1]).is_some_and(|count| count <= values.len()));
        let strides = if by_rows { [8 * shape[1] as isize, 8] } else { [8, 8 * shape[0] as isize] };
        let values = Arc::new(values);
        // SAFETY: the entries lie within the vector, to which nothing else refers.
        unsafe { Self::new(values.clone(), values.as_ptr().cast(), shape, strides, 8) }
    }

    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    pub fn strides(&self) -> [isize; 2] {
        self.strides
    }

    /// Where an entry would be. It is for prefetching, and need not exist.
    #[inline]
    pub fn address(&self, row: usize, column: usize) -> *const u8 {
        let offset = (row as isize).wrapping_mul(self.strides[0]).wrapping_add(column as isize * self.strides[1]);
        std::ptr::with_exposed_provenance(self.first.wrapping_add_signed(offset))
    }

    /// All bytes from entry (0, 0) on, if there are no gaps.
    #[inline]
    pub fn packed(&self) -> Option<&[u8]> {
        // SAFETY: `new` has found that each of these bytes belongs to an entry.
        self.packed.map(|len| unsafe { std::slice::from_raw_parts(self.address(0, 0), len) })
    }

    /// `count` entries from this one along an axis, if they are adjacent.
    #[inline]
    pub fn line<const N: usize>(&self, from: [usize; 2], axis: usize, count: usize) -> Option<&[[u8; N]]> {
        assert!(N == self.size && from[1 - axis] < self.shape[1 - axis]);
        assert!(count <= self.shape[axis] && from[axis] <= self.shape[axis] - count);
        // SAFETY: the entries exist, and with this stride they follow each other.
        let entries = || unsafe { std::slice::from_raw_parts(self.address(from[0], from[1]).cast(), count) };
        (self.strides[axis] == N as isize).then(entries)
    }

    #[inline]
    pub fn entry<const N: usize>(&self, row: usize, column: usize) -> [u8; N] {
        assert!(N == self.size && row < self.shape[0] && column < self.shape[1]);
        // SAFETY: the entry exists, and bytes need no alignment.
        unsafe { self.address(row, column).cast::<[u8; N]>().read() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packed_bytes(shape: [usize; 2], strides: [isize; 2]) -> Option<usize> {
        let bytes = Arc::new([0u8; 512]);
        // SAFETY: no case reaches further than 256 bytes to either side.
        let view = unsafe { Strided::new(bytes.clone(), bytes.as_ptr().wrapping_add(256), shape, strides, 8) };
        view.packed().map(<[u8]>::len)
    }

    #[test]
    fn only_a_view_without_gaps_is_lent_whole() {
        assert_eq!(packed_bytes([3, 2], [16, 8]), Some(48));
        assert_eq!(packed_bytes([3, 2], [8, 24]), Some(48));
        assert_eq!(packed_bytes([3, 2], [0, 8]), Some(16));
        assert_eq!(packed_bytes([3, 2], [8, 8]), Some(32));
        assert_eq!(packed_bytes([3, 2], [24, 8]), None);
        assert_eq!(packed_bytes([3, 1], [16, 8]), None);
        assert_eq!(packed_bytes([3, 2], [-16, 8]), None);
    }
}
