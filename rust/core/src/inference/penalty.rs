//! The Hessian of a penalty at a fit.

use faer::{Mat, MatRef};

use crate::model::Layout;
use crate::penalty::Penalty;

/// A diagonal block, as its places in the Hessian and a square root.
struct Block {
    places: Vec<usize>,
    root: Mat<f64>,
}

/// It is block diagonal, with a block for each column under a ridge and for each group that is not zero.
pub struct PenaltyHessian(Vec<Block>);

impl PenaltyHessian {
    /// Over the parameters of `columns`. Of a column that `is_centred`, it sees the classes less their mean.
    pub fn new(
        penalty: &Penalty,
        params: &[f64],
        layout: Layout,
        columns: &[usize],
        is_centred: impl Fn(usize) -> bool,
    ) -> Self {
        let (outputs, parameters) = (layout.outputs, layout.parameters_of_all(columns));
        let mut blocks = Vec::new();
        let mut add = |members: &[usize], mut root: Mat<f64>| {
            for first in (0..members.len()).step_by(outputs).filter(|at| is_centred(layout.column_of(members[*at]))) {
                for mut row in root.get_mut(.., first..first + outputs).row_iter_mut() {
                    let mean = row.sum() / outputs as f64;
                    row.as_mut().iter_mut().for_each(|value| *value -= mean);
                }
            }
            // A member that lies on a bound may have no place.
            let found = members.iter().enumerate().filter_map(|(at, i)| Some((at, parameters.binary_search(i).ok()?)));
            let (kept, places): (Vec<usize>, Vec<usize>) = found.unzip();
            blocks.push(Block { places, root: Mat::from_fn(root.nrows(), kept.len(), |a, b| root[(a, kept[b])]) });
        };
        for members in parameters.chunks(outputs).filter(|members| penalty.ridge()[members[0]] > 0.0) {
            let entry = |a: usize, b: usize| if a == b { penalty.ridge()[members[a]].sqrt() } else { 0.0 };
            add(members, Mat::from_fn(outputs, outputs, entry));
        }
        for group in penalty.groups().iter().filter(|group| group.norm(params) > 0.0) {
            add(group.members(), group.hessian_root(params));
        }
        Self(blocks)
    }

    pub fn add_to(&self, hessian: &mut Mat<f64>) {
        for Block { places, root } in &self.0 {
            let square = root.transpose() * root;
            for (b, column) in places.iter().enumerate() {
                places.iter().enumerate().for_each(|(a, row)| hessian[(*row, *column)] += square[(a, b)]);
            }
        }
    }

    /// A square root of the whole, times `basis`.
    pub fn root_times(&self, basis: MatRef<f64>) -> Mat<f64> {
        let mut out = Mat::zeros(self.0.iter().map(|block| block.root.nrows()).sum(), basis.ncols());
        for (basis, mut out) in basis.col_iter().zip(out.col_iter_mut()) {
            let rows = self.0.iter().flat_map(|block| block.root.row_iter().map(|row| (row, &block.places)));
            for (at, (row, places)) in rows.enumerate() {
                out[at] = row.iter().zip(places).map(|(entry, place)| entry * basis[*place]).sum();
            }
        }
        out
    }
}
