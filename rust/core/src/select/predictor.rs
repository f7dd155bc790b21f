//! What the solutions so far say of the next ones along a path.

use crate::loss::Kind;
use crate::penalty::Penalty;

/// From one solution to the next, the strength falls by at most this factor. Wider steps get stops in between.
const WIDEST_STEP: f64 = 0.45;
/// A trend is followed for at most this many times the step that showed it: by a start, and by the slopes.
const START_REACH: f64 = 1.5;
const SLOPE_REACH: f64 = 12.0;

/// The strengths to solve for, after `top`, each with whether it is one of the descending, positive `lams`.
pub fn stops(top: f64, lams: &[f64]) -> Vec<(f64, bool)> {
    let (mut stops, mut last) = (Vec::new(), top);
    for lam in lams.iter().copied() {
        // Below the rounding of the slopes, a strength makes no difference.
        let ratio = (lam / last).clamp(f64::EPSILON, 1.0);
        let steps = ratio.log(WIDEST_STEP).ceil();
        stops.extend((1..steps as usize).map(|step| (last * ratio.powf(step as f64 / steps), false)));
        stops.push((lam, true));
        last = last.min(lam);
    }
    stops
}

/// The parameters that are not zero, in ascending order.
#[derive(Clone, Default)]
pub struct Sparse(Vec<(usize, f64)>);

impl Sparse {
    pub fn of(parameters: impl Iterator<Item = usize>, values: &[f64]) -> Self {
        Self(parameters.zip(values.iter().copied()).filter(|(_, value)| *value != 0.0).collect())
    }

    pub fn dense(&self, size: usize) -> Vec<f64> {
        let mut values = vec![0.0; size];
        self.0.iter().for_each(|(i, value)| values[*i] = *value);
        values
    }

    /// The values of these ascending parameters.
    pub fn over(&self, parameters: &[usize]) -> Vec<f64> {
        let mut own = self.0.iter().peekable();
        let value_of = |i: &usize| {
            while own.next_if(|(earlier, _)| earlier < i).is_some() {}
            own.next_if(|(same, _)| same == i).map_or(0.0, |(_, value)| *value)
        };
        parameters.iter().map(value_of).collect()
    }
}

/// The last two values of something, each with its strength.
#[derive(Clone, Default)]
pub struct Trail<T> {
    last: (f64, T),
    before: Option<(f64, T)>,
}

impl<T: Default> Trail<T> {
    pub fn note(&mut self, lam: f64, value: T) {
        let last = std::mem::replace(&mut self.last, (lam, value));
        if last.0 > lam {
            self.before = Some(last);
        }
    }
}

impl Trail<Sparse> {
    /// The secant's prediction over these parameters. Least squares moves linearly in the strength, and a classifier's
    /// scores about linearly in its logarithm.
    pub fn start(&self, lam: f64, parameters: &[usize], penalty: &Penalty, kind: Kind) -> Vec<f64> {
        let (last_lam, last) = (self.last.0, self.last.1.over(parameters));
        let Some((before_lam, before)) = self.before.as_ref().filter(|(before, _)| *before > last_lam) else {
            return last;
        };
        let scale = |lam: f64| if kind == Kind::Quadratic { lam } else { lam.ln() };
        let reach = ((scale(lam) - scale(last_lam)) / (scale(last_lam) - scale(*before_lam))).clamp(0.0, START_REACH);
        let onwards = |(last, before): (&f64, f64)| if *last == 0.0 { 0.0 } else { last + reach * (last - before) };
        let mut start: Vec<f64> = last.iter().zip(before.over(parameters)).map(onwards).collect();
        penalty.drop_reversed_groups(&last, &mut start);
        penalty.stop_at_kinks(&last, &mut start);
        start
    }
}

#[derive(Default)]
pub struct Predictor {
    pub trail: Trail<Sparse>,
    slopes: Trail<Vec<f64>>,
}

impl Predictor {
    pub fn note_solution(&mut self, lam: f64, params: Sparse) {
        self.trail.note(lam, params);
    }

    pub fn note_slopes(&mut self, lam: f64, slopes: Vec<f64>) {
        self.slopes.note(lam, slopes);
    }

    pub fn last_lam(&self) -> f64 {
        self.trail.last.0
    }

    /// The parameters that the last solution uses.
    pub fn support(&self) -> impl Iterator<Item = usize> {
        self.trail.last.1.0.iter().map(|(i, _)| *i)
    }

    /// The slopes of the risk at a weaker strength, by the secant through the last two (Larsson and Wallin 2022 take
    /// the tangent).
    pub fn slopes(&self, lam: f64) -> impl Iterator<Item = f64> {
        let (last_lam, last) = &self.slopes.last;
        let (reach, before) = match &self.slopes.before {
            Some((before_lam, before)) if before_lam > last_lam => {
                (((last_lam - lam) / (before_lam - last_lam)).clamp(0.0, SLOPE_REACH), before)
            }
            _ => (0.0, last),
        };
        last.iter().zip(before).map(move |(last, before)| last + reach * (last - before))
    }
}
