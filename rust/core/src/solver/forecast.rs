//! When a cheap method should give way to a dear one.
//!
//! It is the ski-rental rule (Karlin and others 1988), with a forecast: passes are the rent, and a matrix is the price.

/// The rate of progress is that of the latest steps: this many, or half of all if that is more.
const WINDOW: usize = 4;
/// No forecast is trusted beyond this many times the work that it has seen.
const HORIZON: f64 = 16.0;

/// The work done, and the least gap predicted, at each iterate.
#[derive(Default)]
pub struct Forecast(Vec<(f64, f64)>);

#[derive(Clone, Copy)]
pub struct Outlook {
    pub spent: f64,
    pub left: f64,
}

impl Forecast {
    /// Notes an iterate. Gives the work so far, and the work left if the gap keeps shrinking at its latest rate.
    pub fn note(&mut self, work: f64, gap: f64, aim: f64) -> Option<Outlook> {
        let least = self.0.last().map_or(gap, |(_, least)| gap.min(*least));
        self.0.push((work, least));
        let window = WINDOW.max(self.0.len() / 2);
        let (earlier_work, earlier_gap) = self.0[self.0.len().checked_sub(window + 1)?];
        let (spent, rate) = (work - self.0[0].0, (earlier_gap / least).ln() / (work - earlier_work));
        (gap > aim).then(|| Outlook { spent, left: ((least / aim).ln() / rate).max(0.0).min(HORIZON * spent) })
    }
}

impl Outlook {
    /// Whether to pay a price. An early forecast is unreliable, so the less is spent, the more it must promise to save.
    pub fn pays(self, price: f64) -> bool {
        // Progress tends to slow down, so a run that has been long is expected to last a while yet.
        let left = self.left.max(0.25 * self.spent);
        left > price && self.spent * left > 0.25 * price * price
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The step at which a run pays, if each step costs 1 and multiplies the gap by `rate`.
    fn step_of_purchase(rate: f64, price: f64) -> Option<i32> {
        let mut forecast = Forecast::default();
        (0..1000)
            .find(|step| forecast.note(f64::from(*step), rate.powi(*step), 1e-10).is_some_and(|now| now.pays(price)))
    }

    #[test]
    fn a_fast_run_never_pays_and_a_stalled_one_pays_after_an_eighth_of_the_price() {
        assert_eq!(step_of_purchase(0.3, 100.0), None);
        assert_eq!(step_of_purchase(0.999, 100.0), Some(13));
    }
}
