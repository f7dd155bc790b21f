use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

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

    /// Runs a job that cannot check the watch, and that takes about `cost` multiplications. If it is long, it gets a
    /// thread, which a cancellation leaves to finish unheard.
    pub fn outlast<T: Send + 'static>(&self, cost: usize, job: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        if cost < 1 << 28 {
            return Ok(job());
        }
        let (sender, receiver) = mpsc::channel();
        let worker =
            thread::Builder::new().spawn(move || sender.send(job()).is_ok()).map_err(|_| Error::Memory(1 << 21))?;
        loop {
            match receiver.recv_timeout(Duration::from_millis(10)) {
                Ok(result) => return Ok(result),
                Err(RecvTimeoutError::Timeout) => self.check()?,
                Err(RecvTimeoutError::Disconnected) => resume_unwind(worker.join().expect_err("it sent nothing")),
            }
        }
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
