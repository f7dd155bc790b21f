//! The stored entries of one row, for products whose cost must not grow with the number of columns.

use faer::{Mat, MatRef};

use crate::kernel::Block;

#[derive(Default)]
pub struct SparseRow {
    /// Each column's place among the chosen ones.
    places: Vec<Option<u32>>,
    /// Places and values. The places ascend.
    entries: Vec<(usize, f64)>,
}

impl SparseRow {
    /// Whether rows of so many entries are faster this way. A scattered product costs some thirty dense ones.
    pub fn pays(entries: usize, columns: usize) -> bool {
        5 * entries < columns
    }

    /// Reads `columns` of a block that is stored by rows. They must be the same in every call.
    #[inline]
    pub fn read(&mut self, block: &Block, row: usize, shift: &[f64], columns: &[usize]) {
        let Self { places, entries } = self;
        if places.is_empty() {
            places.resize(block.columns() + 1, None);
            (0..).zip(columns).for_each(|(place, j)| places[*j] = Some(place));
        }
        entries.clear();
        let mut keep = |j: usize, x| entries.extend(places[j].map(|place| (place as usize, x)));
        block.each_in_row(row, shift, &mut keep);
        keep(block.columns(), 1.0);
        // A user's matrix may hold its entries in any order, and more than once.
        if !entries.is_sorted_by(|a, b| a.0 < b.0) {
            entries.sort_by_key(|(place, _)| *place);
            entries.dedup_by(|later, kept| {
                kept.1 += if later.0 == kept.0 { later.1 } else { 0.0 };
                later.0 == kept.0
            });
        }
    }

    /// Adds weight·x·xᵀ to the lower triangle.
    #[inline]
    pub fn add_square(&self, weight: f64, matrix: &mut Mat<f64>) {
        for (at, (place, x)) in self.entries.iter().enumerate() {
            let (column, scaled) = (matrix.col_as_slice_mut(*place), weight * x);
            self.entries[at..].iter().for_each(|(other, x)| column[*other] += scaled * x);
        }
    }

    /// xᵀ·matrix·x
    pub fn quadratic_form(&self, matrix: MatRef<f64>) -> f64 {
        let times_column = |j: usize| self.entries.iter().map(|(i, x)| x * matrix[(*i, j)]).sum::<f64>();
        self.entries.iter().map(|(j, x)| x * times_column(*j)).sum()
    }
}
