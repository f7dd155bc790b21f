//! Mixed splines as combinations of plain B-splines, whose rows are sparse.

use std::sync::Arc;

use super::{Additive, Margin, Spline, Term};
use crate::data::FeatureMap;

/// The terms of an additive model on plain B-splines, and how their features give the model's own.
pub struct Unmixed {
    pub map: Arc<FeatureMap>,
    /// Where the weights of each of the model's features begin, and then their number.
    starts: Vec<usize>,
    weights: Vec<(usize, f64)>,
}

fn mixed(margin: &Margin) -> Option<&Spline> {
    match margin {
        Margin::Spline(spline) if spline.is_mixed() => Some(spline),
        _ => None,
    }
}

fn is_mixed(term: &Term) -> bool {
    term.margins.iter().any(|margin| mixed(margin).is_some())
}

fn plain(term: &Term) -> Term {
    let unmix = |margin: &Margin| match mixed(margin) {
        Some(spline) => Margin::Spline(Spline { mixing: Vec::new(), ..spline.clone() }),
        None => margin.clone(),
    };
    Term { margins: term.margins.iter().map(unmix).collect(), drops_first: term.drops_first && !is_mixed(term) }
}

/// The weights of one of a term's products: the Kronecker product of those of its margins.
fn weights_of(term: &Term, mut product: usize) -> Vec<(usize, f64)> {
    let (mut weights, mut stride) = (vec![(0, 1.0)], 1);
    for margin in &term.margins {
        let (width, feature) = (margin.width(), product % margin.width());
        let own: Vec<(usize, f64)> = match mixed(margin) {
            Some(spline) => spline.mixing[feature..].iter().step_by(width).copied().enumerate().collect(),
            None => vec![(feature, 1.0)],
        };
        weights = own.iter().flat_map(|(j, y)| weights.iter().map(move |(i, x)| (i + stride * j, x * y))).collect();
        (product, stride) = (product / width, stride * mixed(margin).map_or(width, Spline::count));
    }
    weights
}

impl Unmixed {
    pub(super) fn of(model: &Additive) -> Option<Self> {
        if !model.terms.iter().any(is_mixed) {
            return None;
        }
        let unmixed = Additive::new(model.inputs.clone(), model.terms.iter().map(plain).collect());
        let (mut starts, mut weights) = (vec![0], Vec::new());
        for (term, first) in model.terms.iter().zip(&unmixed.starts) {
            for feature in 0..term.width() {
                if is_mixed(term) {
                    let own = weights_of(term, feature + usize::from(term.drops_first));
                    weights.extend(own.into_iter().map(|(j, weight)| (first + j, weight)));
                } else {
                    weights.push((first + feature, 1.0));
                }
                starts.push(weights.len());
            }
        }
        Some(Self { map: Arc::new(FeatureMap::Additive(unmixed)), starts, weights })
    }

    /// The plain features that one of the model's combines, each with its weight. Only a mixed one has several.
    pub fn weights(&self, feature: usize) -> &[(usize, f64)] {
        &self.weights[self.starts[feature]..self.starts[feature + 1]]
    }
}
