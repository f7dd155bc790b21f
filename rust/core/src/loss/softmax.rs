//! Losses for K classes. Targets are 0 to K − 1, and scores hold one run of rows a class.

use super::{Domain, Kind, Link, Loss, Range, Smoothing, Terms, Traits};
use crate::Result;
use crate::simd::{V, dispatch, inlined, map};

const fn classes(kind: Kind) -> Traits {
    Traits::new(Domain::Class, kind, Link::Margin)
}

/// Each row's largest score, and the first class that has it.
#[inline(always)]
pub(crate) fn leaders(z: &[f64], rows: usize) -> (Vec<f64>, Vec<f64>) {
    let (mut top, mut leader) = (z[..rows].to_vec(), vec![0.0; rows]);
    for (k, z) in z.chunks_exact(rows).enumerate().skip(1) {
        for ((top, leader), z) in top.iter_mut().zip(&mut leader).zip(z) {
            (*top, *leader) = if *z > *top { (*z, k as f64) } else { (*top, *leader) };
        }
    }
    (top, leader)
}

/// Each row's score for its own class.
#[inline(always)]
fn own_scores(y: &[f64], z: &[f64]) -> Vec<f64> {
    let score = |(i, class): (usize, &f64)| z.get((*class as u32 as usize) * y.len() + i).copied().unwrap_or(0.0);
    y.iter().enumerate().map(score).collect()
}

pub struct Softmax;

impl Loss for Softmax {
    fn traits(&self) -> Traits {
        classes(Kind::Smooth { rate: 2.0 })
    }

    fn evaluate(&self, y: &[f64], z: &[f64], _: Smoothing, out: Terms) -> Result<()> {
        let (rows, Terms { value, slope, curvature }) = (y.len(), out);
        let mut spare = vec![0.0; if curvature.is_empty() { z.len() } else { 0 }];
        let odds = if curvature.is_empty() { &mut spare[..] } else { curvature };
        dispatch!(|simd| {
            let (top, leader) = leaders(z, rows);
            // The leader's own term of 1 is left out, so that a confident row keeps its tiny loss and slope.
            let mut rest = vec![0.0; rows];
            for (k, (z, odds)) in z.chunks_exact(rows).zip(odds.chunks_exact_mut(rows)).enumerate() {
                map(simd, [z, &top], [odds], inlined!(|[z, top]| [(z - top).exp()]));
                for ((rest, odds), leader) in rest.iter_mut().zip(odds).zip(&leader) {
                    *rest += if *leader == k as f64 { 0.0 } else { *odds };
                }
            }
            if !value.is_empty() {
                let inputs = [&rest[..], &top, &own_scores(y, z)];
                map(simd, inputs, [value], inlined!(|[rest, top, own]| [rest.ln_1p() + (top - own)]));
            }
            let mut share = top;
            map(simd, [&rest], [&mut share], inlined!(|[rest]| [1.0 / (1.0 + rest)]));
            for (k, (slope, odds)) in slope.chunks_exact_mut(rows).zip(odds.chunks_exact_mut(rows)).enumerate() {
                odds.iter_mut().zip(&share).for_each(|(odds, share)| *odds *= share);
                map(
                    simd,
                    [odds, y, &leader, &rest],
                    [slope],
                    inlined!(|[p, y, leader, rest]: [V<_>; 4]| {
                        [y.eq(k as f64).select(leader.eq(y).select(-rest * p, p - 1.0), p)]
                    }),
                );
            }
        });
        Ok(())
    }
}

pub struct ClassZeroOne;

impl Loss for ClassZeroOne {
    fn traits(&self) -> Traits {
        Traits { range: Range::ZERO_ONE, ..classes(Kind::Flat) }
    }

    fn evaluate(&self, y: &[f64], z: &[f64], _: Smoothing, out: Terms) -> Result<()> {
        dispatch!(|_| for ((value, leader), y) in out.value.iter_mut().zip(leaders(z, y.len()).1).zip(y) {
            *value = f64::from(leader != *y);
        });
        Ok(())
    }
}

/// Log loss of class probabilities.
pub struct ClassProba;

impl Loss for ClassProba {
    fn traits(&self) -> Traits {
        Traits { scores: Domain::Simplex, ..classes(Kind::Flat) }
    }

    fn evaluate(&self, y: &[f64], p: &[f64], _: Smoothing, out: Terms) -> Result<()> {
        dispatch!(|simd| map(simd, [&own_scores(y, p)], [out.value], inlined!(|[p]| [0.0 - p.ln()])));
        Ok(())
    }
}
