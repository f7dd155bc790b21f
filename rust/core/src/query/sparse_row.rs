//! The stored entries of one row, for products whose cost must not grow with the number of columns.

use faer::{Mat, MatRef};

use crate::kernel::{Block, DenseColumns, SparseSquare};

/// Dense values are multiplied in runs of this many, which is a cache line.
const RUN: usize = 8;
/// What a product of two dense values costs here, and any other product, in those of a matrix product.
const DENSE_COST: f64 = 1.5;
const SCATTERED_COST: f64 = 25.0;

#[derive(Default)]
pub struct SparseRow {
    /// Each column's place among the chosen ones.
    places: Vec<Option<u32>>,
    /// How many of the chosen columns are dense. They have the first places.
    dense_count: usize,
    /// Their values, then zeros up to a whole number of runs.
    dense: Vec<f64>,
    /// The other places and values. The places ascend.
    entries: Vec<(usize, f64)>,
    dense_sums: Option<DenseColumns>,
    square: SparseSquare,
}

impl SparseRow {
    /// Whether rows of so many entries, of which `dense` are dense, are faster this way than by a matrix product.
    pub fn pays(entries: usize, dense: usize, columns: usize) -> bool {
        let [all, dense, columns] = [entries, dense.min(entries), columns].map(|count| (count as f64).powi(2));
        DENSE_COST * dense + SCATTERED_COST * (all - dense) < columns
    }

    /// Reads `columns` of a block that is stored by rows. They must be the same in every call.
    #[inline]
    pub fn read(&mut self, block: &Block, row: usize, shift: &[f64], columns: &[usize]) {
        let (Self { places, dense_count, dense, entries, .. }, width) = (self, block.dense.columns);
        if places.is_empty() {
            places.resize(block.columns() + 1, None);
            (0..).zip(columns).for_each(|(place, j)| places[*j] = Some(place));
            *dense_count = columns.partition_point(|j| *j < width);
            dense.resize(dense_count.next_multiple_of(RUN), 0.0);
        }
        block.dense.read_row(row, shift, &columns[..*dense_count], dense);
        entries.clear();
        let mut keep = |j: usize, x| entries.extend(places[width + j].map(|place| (place as usize, x)));
        let sparse = Block { sparse: block.sparse, ..Block::empty(block.rows()) };
        sparse.each_in_row(row, shift.get(width..).unwrap_or_default(), &mut keep);
        keep(sparse.columns(), 1.0);
        // A user's matrix may hold its entries in any order, and more than once.
        if !entries.is_sorted_by(|a, b| a.0 < b.0) {
            entries.sort_by_key(|(place, _)| *place);
            entries.dedup_by(|later, kept| {
                kept.1 += if later.0 == kept.0 { later.1 } else { 0.0 };
                later.0 == kept.0
            });
        }
    }

    /// See `SparseSquare::cost_share`.
    pub fn cost_share(&mut self) -> f64 {
        self.square.cost_share(&self.entries)
    }

    /// Adds weight·x·xᵀ to the lower triangle, and may write above it. The dense columns wait for `finish`.
    #[inline]
    pub fn add_square(&mut self, weight: f64, matrix: &mut Mat<f64>) {
        if self.dense_count > 0 {
            let sums = self.dense_sums.get_or_insert_with(|| DenseColumns::new(self.dense_count, matrix.nrows()));
            sums.add(weight, &self.dense, &self.entries);
        }
        self.square.add(weight, &self.entries, matrix);
    }

    pub fn finish(self, matrix: &mut Mat<f64>) {
        self.dense_sums.into_iter().for_each(|sums| sums.finish(matrix));
    }

    fn all(&self) -> impl Iterator<Item = (usize, f64)> {
        self.dense[..self.dense_count].iter().copied().enumerate().chain(self.entries.iter().copied())
    }

    /// xᵀ·matrix·x
    pub fn quadratic_form(&self, matrix: MatRef<f64>) -> f64 {
        let times_column = |j: usize| self.all().map(|(i, x)| x * matrix[(i, j)]).sum::<f64>();
        self.all().map(|(j, x)| x * times_column(j)).sum()
    }
}
