use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, ThreadId};
use std::time::Instant;

use crate::{Error, Result};

const POLL_MICROSECONDS: u64 = 40_000;

thread_local!(static THREAD: ThreadId = thread::current().id());

/// Gets the fraction of the job that is done (NaN if unknown), and answers whether to go on.
type Poll<'a> = &'a (dyn Fn(f64) -> bool + Sync);

/// Lets the caller follow and cancel a job. Any thread may `check`; only the one that made the watch polls.
pub struct Watch<'a> {
    poll: Poll<'a>,
    owner: ThreadId,
    began: Instant,
    next_poll: AtomicU64,
    cancelled: AtomicBool,
    progress: AtomicU64,
    claimed: AtomicBool,
}

impl<'a> Watch<'a> {
    pub fn new(poll: Poll<'a>) -> Self {
        Self {
            poll,
            owner: THREAD.with(|id| *id),
            began: Instant::now(),
            next_poll: POLL_MICROSECONDS.into(),
            cancelled: false.into(),
            progress: f64::NAN.to_bits().into(),
            claimed: false.into(),
        }
    }

    pub fn unattended() -> Self {
        Self::new(&|_| true)
    }

    pub fn check(&self) -> Result<()> {
        if THREAD.with(|id| *id == self.owner) && !self.cancelled.load(Relaxed) {
            let now = self.began.elapsed().as_micros() as u64;
            if now >= self.next_poll.load(Relaxed) {
                self.next_poll.store(now + POLL_MICROSECONDS, Relaxed);
                self.cancelled.store(!(self.poll)(f64::from_bits(self.progress.load(Relaxed))), Relaxed);
            }
        }
        if self.cancelled.load(Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }

    /// A way to report progress. Only the first to ask is heard, so a pass inside a fit inside a study stays quiet.
    pub fn reporter(&self) -> impl Fn(f64) + Sync + use<'_, 'a> {
        let outermost = !self.claimed.load(Relaxed) && !self.claimed.swap(true, Relaxed);
        move |fraction| {
            if outermost {
                self.progress.store(fraction.to_bits(), Relaxed);
            }
        }
    }
}
