//! What every algorithm shares: the budget, the history, the callback and the meaning of the tolerance.

use std::time::Instant;

use super::auto;
use super::newton::Carried;
use super::objective::{Frame, Meter, Objective, Point};
use crate::penalty::Penalty;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub objective: f64,
    pub passes: f64,
    pub seconds: f64,
}

/// Gets the iteration, its record and the parameters in the user's coordinates. Answers whether to stop.
pub type Callback<'a> = &'a (dyn Fn(usize, &Record, &[f64]) -> Result<bool> + Sync);

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    /// Within the tolerance, with a certificate where one exists.
    Proof,
    /// Until the estimated gap is this small. The result is only a start for something else.
    Rough(f64),
}

#[derive(Clone, PartialEq)]
pub enum Verdict {
    Met,
    Stopped,
    Stalled,
    Unbounded(Vec<usize>),
}

/// Moves parameters to those of least norm that have the same scores.
pub type Projector = std::rc::Rc<dyn Fn(&mut [f64])>;

pub struct Outcome {
    pub point: Point,
    pub verdict: Verdict,
    pub gap: f64,
    pub certified: bool,
    pub rank: Option<usize>,
    pub projector: Option<Projector>,
}

impl Outcome {
    pub fn estimated(point: Point, verdict: Verdict, gap: f64) -> Self {
        Self { point, verdict, gap, certified: false, rank: None, projector: None }
    }
}

pub struct Driver<'a> {
    pub tol: f64,
    pub budget: usize,
    pub iterations: usize,
    /// While set, iterations are on a sample or a smoothed loss: they use the budget, but leave no record.
    pub muted: bool,
    /// What Newton's method has measured in the fit before this one, or leaves for the next.
    pub carried: Option<Carried>,
    /// Whether another fit follows.
    pub carries: bool,
    callback: Option<Callback<'a>>,
    report: &'a dyn Fn(f64),
    history: Vec<Record>,
    began: Instant,
    halted: bool,
    /// The largest objective seen, which from a cold start is at least the null model's.
    highest: f64,
    null: Option<f64>,
}

impl<'a> Driver<'a> {
    pub fn new(tol: f64, budget: usize, callback: Option<Callback<'a>>, report: &'a dyn Fn(f64)) -> Self {
        let (history, began) = (Vec::new(), Instant::now());
        Self {
            tol,
            budget,
            iterations: 0,
            muted: false,
            carried: None,
            carries: false,
            callback,
            report,
            history,
            began,
            halted: false,
            highest: 0.0,
            null: None,
        }
    }

    /// A driver for work on the side, which the user does not see.
    pub fn aside(&self, tol: f64, budget: usize) -> Driver<'static> {
        Driver { highest: self.highest, null: self.null, ..Driver::new(tol, budget, None, &|_| ()) }
    }

    pub fn is_spent(&self) -> bool {
        self.halted || self.iterations >= self.budget
    }

    /// The passes and seconds so far, with no objective yet.
    pub fn stamp(&self, objective: &Objective) -> Record {
        Record { objective: f64::NAN, passes: objective.meter.passes(), seconds: self.began.elapsed().as_secs_f64() }
    }

    /// Notes the point from which an algorithm, or a stage of one, begins.
    pub fn begin(&mut self, objective: &Objective, point: &Point) -> Result<()> {
        if !point.value.is_finite() {
            return Err(Error::Input(
                "the objective overflows at the start: rescale y, the offset or the start".into(),
            ));
        }
        self.note_height(point.value);
        if self.history.is_empty() && !self.muted {
            self.history.push(Record { objective: point.value, ..self.stamp(objective) });
        }
        Ok(())
    }

    /// Notes an objective that may be as high as the null model's.
    pub fn note_height(&mut self, value: f64) {
        self.highest = self.highest.max(value.abs());
    }

    /// Counts an iteration.
    pub fn advance(&mut self, objective: &Objective, point: &Point) -> Result<()> {
        self.advance_at(objective, point, self.stamp(objective))
    }

    pub fn advance_at(&mut self, objective: &Objective, point: &Point, stamp: Record) -> Result<()> {
        self.iterations += 1;
        if !self.muted {
            self.record(objective, point, stamp)?;
        }
        objective.watch.check()
    }

    pub fn record(&mut self, objective: &Objective, point: &Point, stamp: Record) -> Result<()> {
        let record = Record { objective: point.value, ..stamp };
        self.history.push(record);
        if let Some(callback) = self.callback {
            let params = objective.framed(Frame::Raw).adopt(point.params.clone(), objective.frame);
            self.halted |= callback(self.history.len() - 1, &record, &params)?;
        }
        Ok(())
    }

    /// Reports progress, for algorithms that are likely to use their whole budget.
    pub fn report(&self, iterations: f64) {
        (self.report)(iterations / self.budget as f64);
    }

    pub fn history(&self) -> &[Record] {
        &self.history
    }

    /// The largest gap that counts as converged, when the gap is about `gap`.
    ///
    /// The tolerance is relative to the null model. The objective itself is a stricter stand-in, and is free, so the
    /// null model is fitted only when that would change the answer.
    pub fn target(&mut self, objective: &Objective, point: &Point, gap: f64) -> Result<f64> {
        let (floor, rounding) = (objective.survey.floor, objective.rounding(point));
        let strict = (self.tol * (point.value - gap - floor)).max(rounding);
        let matters = gap > strict && gap <= self.tol * self.highest && self.highest > 4.0 * (point.value - floor);
        if matters && self.null.is_none() && objective.columns() > 0 {
            self.null = Some(self.null_objective(objective)?);
        }
        Ok(self.null.map_or(strict, |null| strict.max(self.tol * (null - floor))))
    }

    /// What the dense Newton method aims for, as its last steps are cheap: the tolerance, but relative to what is
    /// left of the objective. Otherwise a dominant column or an outlier would hide errors in the other coefficients.
    pub fn aim(&self, objective: &Objective, point: &Point, gap: f64) -> f64 {
        (self.tol * (point.value - gap - objective.survey.floor).max(1e-9 * self.highest))
            .max(objective.rounding(point))
    }

    /// Whether a gain is nothing beside the objective at the start.
    pub fn is_negligible(&self, gain: f64) -> bool {
        gain <= self.tol.max(1e-12) * self.highest
    }

    /// Whether a gap is too large to blame on rounding, however large the coefficients have grown.
    pub fn is_inexcusable(&self, objective: &Objective, gap: f64) -> Result<bool> {
        let (allowed, guess) =
            (self.tol.max(1e-6), Point { params: objective.null_guess(), slope_squares: 1.0, ..Point::default() });
        Ok(gap > allowed * self.highest
            && gap > objective.noise(&guess)
            && objective.columns() > 0
            && gap > allowed * self.null_objective(objective)?.abs())
    }

    fn null_objective(&self, objective: &Objective) -> Result<f64> {
        let (survey, penalty) = (objective.survey.without_columns(), Penalty::none(objective.outputs));
        let (Objective { oracle, loss, outputs, watch, .. }, meter) = (*objective, Meter::default());
        let null = Objective::new(oracle, loss, outputs, &survey, &penalty, &meter, watch);
        let outcome = auto::solve(&null, null.null_guess(), true, &mut self.aside(1e-3, 100))?;
        Ok(outcome.point.value - outcome.gap)
    }

    /// The history, ending with the result.
    pub fn finish(mut self, objective: &Objective, point: &Point) -> Vec<Record> {
        let last = Record { objective: point.value, ..self.stamp(objective) };
        match self.history.last_mut() {
            Some(record) if record.objective == last.objective => record.passes = record.passes.max(last.passes),
            _ => self.history.push(last),
        }
        self.history
    }
}
