//! What a fit has spent.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crate::{Error, Result};

#[derive(Default)]
struct Spent {
    passes: f64,
    work: f64,
    /// Time that was not the algorithm's own.
    excluded_seconds: f64,
    has_refused: bool,
}

/// Counts passes over the data, work and time. The unit of work is one entry of X in a gradient.
pub struct Meter {
    began: Instant,
    most_work: f64,
    spent: Mutex<Spent>,
}

impl Default for Meter {
    fn default() -> Self {
        Self::limited(f64::INFINITY)
    }
}

impl Meter {
    /// A meter that refuses to go beyond this much work.
    pub fn limited(most_work: f64) -> Self {
        Self { began: Instant::now(), most_work, spent: Mutex::default() }
    }

    fn spent(&self) -> MutexGuard<'_, Spent> {
        self.spent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts work that is about to be done. Beyond the limit it interrupts the fit, and `has_refused` tells so.
    pub fn charge(&self, passes: f64, work: f64) -> Result<()> {
        let mut spent = self.spent();
        if spent.work + work > self.most_work {
            spent.has_refused = true;
            return Err(Error::Interrupted);
        }
        spent.passes += passes;
        spent.work += work;
        Ok(())
    }

    pub fn has_refused(&self) -> bool {
        self.spent().has_refused
    }

    /// Forgets the passes so far, which were not the algorithm's own.
    pub fn reset_passes(&self) {
        self.spent().passes = 0.0;
    }

    pub fn exclude_seconds(&self, seconds: f64) {
        self.spent().excluded_seconds += seconds;
    }

    /// Runs a job whose time is not the algorithm's own.
    pub fn off_the_clock<T>(&self, job: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let result = job();
        self.exclude_seconds(began.elapsed().as_secs_f64());
        result
    }

    pub fn passes(&self) -> f64 {
        self.spent().passes
    }

    pub fn work(&self) -> f64 {
        self.spent().work
    }

    pub fn seconds(&self) -> f64 {
        self.began.elapsed().as_secs_f64() - self.spent().excluded_seconds
    }
}
