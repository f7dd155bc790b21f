//! Dense columns in single precision, which is enough for a search direction.

use super::Held;
use crate::kernel::single::{Line, add_combination, dots, round_into};
use crate::simd::dot;

/// The columns that one call to a kernel takes, which spares an allocation for their list.
const TOGETHER: usize = 12;

/// A column over its norm, which keeps it within the range of the type.
pub(super) struct Single {
    lines: Vec<Line>,
    norm: f64,
}

impl Single {
    fn of(column: &[f64]) -> Self {
        let (norm, mut lines) = (dot(column, column).sqrt().max(f64::MIN_POSITIVE), Vec::new());
        round_into(column, 1.0 / norm, &mut lines);
        Self { lines, norm }
    }
}

#[derive(Default)]
struct Few<'a> {
    lines: [&'a [Line]; TOGETHER],
    norms: [f64; TOGETHER],
    count: usize,
}

/// These take columns that have been fetched, and are dense.
impl Held<'_> {
    #[inline]
    fn few(&self, columns: impl Iterator<Item = usize>) -> Few<'_> {
        let mut few = Few::default();
        for j in columns.take(TOGETHER) {
            let make = || Single::of(self.column(j).as_dense().expect("the caller has checked it"));
            let single = self.singles[self.slots[j] as usize].get_or_init(make);
            (few.lines[few.count], few.norms[few.count]) = (&single.lines, single.norm);
            few.count += 1;
        }
        few
    }

    /// Adds `factor` × each column's product with the vector to `out`.
    pub fn add_rough_dots(
        &self,
        mut columns: impl Iterator<Item = usize>,
        factor: f64,
        vector: &[Line],
        out: &mut [f64],
    ) {
        for out in out.chunks_mut(TOGETHER) {
            let (few, mut products) = (self.few(&mut columns), [0.0; TOGETHER]);
            dots(&few.lines[..few.count], vector, &mut products);
            out.iter_mut()
                .zip(few.norms)
                .zip(products)
                .for_each(|((out, norm), product)| *out += factor * norm * product);
        }
    }

    /// out += Σ coef·column. The `next` columns will be wanted next.
    pub fn add_roughly<I: Iterator<Item = usize>>(
        &self,
        [mut columns, mut next]: [I; 2],
        coef: &[f64],
        out: &mut [f64],
    ) {
        for coef in coef.chunks(TOGETHER) {
            let (mut few, next) = (self.few(&mut columns), self.few(&mut next));
            few.norms.iter_mut().zip(coef).for_each(|(norm, coef)| *norm *= coef);
            let scale = few.norms.iter().map(|term| term.abs()).sum::<f64>().max(f64::MIN_POSITIVE);
            let inverse = 1.0 / scale;
            let coef = few.norms.map(|term| (term * inverse) as f32);
            add_combination(&few.lines[..few.count], &coef, scale, out, &next.lines[..next.count]);
        }
    }
}
