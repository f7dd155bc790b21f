use std::ops::Range;

/// Where each parameter lies in a flat vector: K coefficients for each column, then K intercepts.
///
/// The intercepts count as the coefficients of one more column, which is the last.
///
/// The columns of a model that is not linear are those of its Jacobian. Each has one parameter, so `outputs` is 1.
#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Layout {
    pub columns: usize,
    /// K, the number of parameters for each column.
    pub outputs: usize,
}

impl Layout {
    /// The number of parameters.
    pub fn size(self) -> usize {
        (self.columns + 1) * self.outputs
    }

    #[inline]
    pub fn column_of(self, parameter: usize) -> usize {
        // A division is slow, and there is most often one output.
        if self.outputs == 1 { parameter } else { parameter / self.outputs }
    }

    #[inline]
    pub fn parameters_of(self, column: usize) -> Range<usize> {
        column * self.outputs..(column + 1) * self.outputs
    }

    pub fn parameters_of_all(self, columns: &[usize]) -> Vec<usize> {
        if self.outputs == 1 {
            return columns.to_vec();
        }
        let mut parameters = Vec::with_capacity(columns.len() * self.outputs);
        columns.iter().for_each(|column| parameters.extend(self.parameters_of(*column)));
        parameters
    }

    pub fn coefficients(self) -> Range<usize> {
        0..self.columns * self.outputs
    }

    pub fn intercepts(self) -> Range<usize> {
        self.parameters_of(self.columns)
    }

    /// Whether adding a number to all parameters of a column changes no loss, as with the scores of K classes.
    pub fn has_class_shift(self) -> bool {
        self.outputs > 1
    }

    /// Makes the parameters of a column sum to zero, if that changes no loss.
    pub fn centre_classes(self, params: &mut [f64], column: usize) {
        if self.has_class_shift() {
            let classes = &mut params[self.parameters_of(column)];
            let mean = classes.iter().sum::<f64>() / classes.len() as f64;
            classes.iter_mut().for_each(|value| *value -= mean);
        }
    }

    /// Adds `sign` × the scores of the point `x` to the intercepts. An empty `x` is zero.
    pub fn move_intercepts(self, params: &mut [f64], x: &[f64], sign: f64) {
        let (coefficients, intercepts) = params.split_at_mut(self.coefficients().end);
        let mut scores = vec![0.0; if x.is_empty() { 0 } else { self.outputs }];
        if let [score] = &mut scores[..] {
            *score = x.iter().zip(&*coefficients).map(|(x, w)| x * w).sum();
        } else {
            for (own, x) in coefficients.chunks_exact(self.outputs).zip(x) {
                scores.iter_mut().zip(own).for_each(|(score, w)| *score += x * w);
            }
        }
        intercepts.iter_mut().zip(scores).for_each(|(intercept, score)| *intercept += sign * score);
    }

    /// Changes a gradient as adding `sign` × `x` to every row would.
    pub fn move_gradient(self, gradient: &mut [f64], x: &[f64], sign: f64) {
        let Some((coefficients, intercepts)) = gradient.split_at_mut_checked(self.coefficients().end) else { return };
        for (slopes, x) in coefficients.chunks_exact_mut(self.outputs).zip(x) {
            slopes.iter_mut().zip(&*intercepts).for_each(|(slope, intercept)| *slope += sign * x * intercept);
        }
    }
}
