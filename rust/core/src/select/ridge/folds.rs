//! Folds of wide data. The products of the rows are formed once, and a fold takes its own from among them.

use faer::Mat;

use super::wide::{Dual, Wide};
use super::{BATCH, LEAST_EIGENVALUE, Purpose};
use crate::loss::{Loss, Smoothing, Terms};
use crate::simd::dot;
use crate::{Error, Result, Watch};

/// Rows of the source, with the weights that they have in a fold.
pub struct WeightedRows {
    pub rows: Vec<usize>,
    pub weights: Vec<f64>,
}

pub struct Fold {
    pub train: WeightedRows,
    pub test: WeightedRows,
    /// Multiplies each strength.
    pub factor: f64,
}

impl WeightedRows {
    /// Each row's place among those of `wide`, and its share of the weight.
    fn locate(&self, wide: &Wide) -> Result<(Vec<usize>, Vec<f64>)> {
        let missing = |_| Error::Input("a fold has a row of no weight".into());
        let places = self.rows.iter().map(|row| wide.targets.places.binary_search(row).map_err(missing));
        let total: f64 = self.weights.iter().sum();
        Ok((places.collect::<Result<_>>()?, self.weights.iter().map(|weight| weight / total).collect()))
    }
}

impl Fold {
    /// The mean loss of the test rows at each of the descending strengths, or `None` if the least loses digits.
    pub(super) fn risks(&self, wide: &Wide, lams: &[f64], loss: &dyn Loss, watch: &Watch) -> Result<Option<Vec<f64>>> {
        let ((train, shares), (test, test_shares)) = (self.train.locate(wide)?, self.test.locate(wide)?);
        let (targets, all) = (&wide.targets, &wide.dual);
        // The stored rows carry the roots of their shares of all the weight.
        let total: f64 = targets.weights.iter().sum();
        let root = |i: usize| (targets.weights[i] / total).sqrt();
        let factors: Vec<f64> = train.iter().zip(&shares).map(|(i, share)| share.sqrt() / root(*i)).collect();
        let trained = |of: &Mat<f64>| Mat::from_fn(train.len(), of.ncols(), |a, k| factors[a] * of[(train[a], k)]);
        let product = |i: usize, b: usize| wide.kernel[(i, train[b])] * factors[b];
        let kernel = Mat::from_fn(train.len(), train.len(), |a, b| factors[a] * product(train[a], b));

        let lams: Vec<f64> = lams.iter().map(|lam| self.factor * lam).collect();
        let least = lams[lams.len() - 1];
        let dual = Dual::new(kernel.clone(), trained(&all.free), trained(&all.responses), Purpose::Path, watch)?;
        let is_accurate =
            |dual: &Dual| least > 0.0 && dual.reduced.band.exceeds(LEAST_EIGENVALUE * dual.reduced.norm - least);
        let Some(dual) = dual.filter(is_accurate) else { return Ok(None) };

        let test_kernel = Mat::from_fn(test.len(), train.len(), |a, b| product(test[a], b));
        let test_free = Mat::from_fn(test.len(), all.free.ncols(), |a, k| all.free[(test[a], k)]);
        let (y, mut risks): (Vec<f64>, _) = (test.iter().map(|i| targets.y[*i]).collect(), Vec::new());
        for batch in lams.chunks(BATCH) {
            let duals = dual.solve(batch, watch)?;
            let [of_free, _] = dual.complete(kernel.as_ref(), duals.as_ref(), watch)?;
            for fitted in (&test_kernel * &duals + &test_free * &of_free).col_iter() {
                let score = |a: usize| y[a] - (all.responses[(test[a], 0)] - fitted[a]) / root(test[a]);
                let (scores, mut losses): (Vec<f64>, _) = ((0..y.len()).map(score).collect(), vec![0.0; y.len()]);
                let terms = Terms { value: &mut losses, slope: &mut [], curvature: &mut [] };
                loss.evaluate(&y, &scores, Smoothing::default(), terms)?;
                risks.push(dot(&losses, &test_shares));
            }
        }
        Ok(Some(risks))
    }
}
