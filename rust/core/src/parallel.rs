//! Work spread over threads, with results that do not depend on how many there are.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use std::{process, thread};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

use crate::{Result, Watch};

static THREADS: AtomicUsize = AtomicUsize::new(0);

/// Limits the threads of later calls, the caller's included. Zero means every available core.
pub fn set_threads(count: usize) {
    THREADS.store(count, SeqCst);
}

pub fn threads() -> usize {
    static CORES: OnceLock<usize> = OnceLock::new();
    match THREADS.load(SeqCst) {
        0 => *CORES.get_or_init(|| thread::available_parallelism().map_or(1, usize::from)),
        count => count,
    }
}

/// The threads that help callers. Only idle ones are hired, so a nested or concurrent job never queues behind another.
struct Helpers {
    pool: ThreadPool,
    idle: AtomicUsize,
    process: u32,
}

/// Helpers taken for one job, and given back on drop.
struct Hired(Arc<Helpers>, usize);

impl Drop for Hired {
    fn drop(&mut self) {
        self.0.idle.fetch_add(self.1, SeqCst);
    }
}

fn hire(wanted: usize) -> Option<Hired> {
    // A slot per process id: a forked child has none of its parent's threads, and may inherit a held lock.
    static SLOTS: [Mutex<Option<Arc<Helpers>>>; 64] = [const { Mutex::new(None) }; 64];
    let size = threads() - 1;
    if wanted.min(size) == 0 {
        return None;
    }
    let process = process::id();
    let mut slot = SLOTS[process as usize % SLOTS.len()].try_lock().ok()?;
    if slot.as_ref().is_some_and(|old| old.process != process) {
        std::mem::forget(slot.take());
    }
    if slot.as_ref().is_none_or(|old| old.pool.current_num_threads() != size) {
        let pool = ThreadPoolBuilder::new().num_threads(size).thread_name(|i| format!("fastrisk-{i}")).build().ok()?;
        *slot = Some(Arc::new(Helpers { pool, idle: size.into(), process }));
    }
    let helpers = slot.clone()?;
    let idle = helpers.idle.fetch_update(SeqCst, SeqCst, |idle| (idle > 0).then(|| idle - idle.min(wanted))).ok()?;
    Some(Hired(helpers, idle.min(wanted)))
}

/// Counts a helper out, also when it panics.
struct Leaving<'a>(&'a AtomicUsize, &'a thread::Thread);

impl Drop for Leaving<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
        self.1.unpark();
    }
}

/// Runs `own` on this thread and `shared` on each helper. The watch is polled until all have ended.
fn together<T>(hired: &Hired, watch: &Watch, own: impl FnOnce() -> T, shared: impl Fn() + Sync) -> T {
    let (busy, caller) = (AtomicUsize::new(hired.1), thread::current());
    hired.0.pool.in_place_scope(|scope| {
        for _ in 0..hired.1 {
            scope.spawn(|_| {
                let _leaving = Leaving(&busy, &caller);
                shared();
            });
        }
        let result = own();
        let waiting = Instant::now();
        while busy.load(SeqCst) > 0 {
            // Waking from sleep takes longer than most helpers need to finish.
            if waiting.elapsed() < Duration::from_micros(200) {
                thread::yield_now();
            } else {
                thread::park_timeout(Duration::from_millis(10));
                // The helpers meet the cancellation at their own next check.
                let _ = watch.check();
            }
        }
        result
    })
}

/// Computes `item(0..count)` in parallel and hands the results to `collect` in order. The earliest error wins.
pub fn ordered<T: Send>(
    count: usize,
    watch: &Watch,
    item: impl Fn(usize) -> Result<T> + Sync,
    mut collect: impl FnMut(T) + Send,
) -> Result<()> {
    let Some(hired) = hire(count.saturating_sub(1)) else {
        return (0..count).try_for_each(|index| item(index).map(&mut collect));
    };
    let (claimed, collected) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let queue = Mutex::new((BTreeMap::new(), collect, Ok(())));
    let work = || loop {
        let index = claimed.fetch_add(1, SeqCst);
        if index >= count {
            return;
        }
        let result = item(index);
        if result.is_err() {
            claimed.store(count, SeqCst);
        }
        let (waiting, collect, outcome) = &mut *queue.lock().unwrap_or_else(PoisonError::into_inner);
        waiting.insert(index, result);
        while outcome.is_ok()
            && let Some(result) = waiting.remove(&collected.load(SeqCst))
        {
            *outcome = result.map(&mut *collect);
            collected.fetch_add(1, SeqCst);
        }
    };
    together(&hired, watch, work, work);
    queue.into_inner().unwrap_or_else(PoisonError::into_inner).2?;
    watch.check()
}

/// Hands each of the parts to `job`, in parallel.
pub fn each<T: Send>(parts: Vec<T>, watch: &Watch, job: impl Fn(T) -> Result<()> + Sync) -> Result<()> {
    let slots: Vec<_> = parts.into_iter().map(|part| Mutex::new(Some(part))).collect();
    let take = |index: usize| slots[index].lock().unwrap_or_else(PoisonError::into_inner).take();
    ordered(slots.len(), watch, |index| take(index).map_or(Ok(()), &job), drop)
}

/// Runs `main` on this thread and `side` on a helper, or before it when none is idle.
pub fn join<A, B: Send>(watch: &Watch, main: impl FnOnce() -> A, side: impl FnOnce() -> B + Send) -> (A, B) {
    let Some(hired) = hire(1) else {
        let second = side();
        return (main(), second);
    };
    let slot = Mutex::new((Some(side), None));
    let first = together(&hired, watch, main, || {
        let (side, result) = &mut *slot.lock().unwrap_or_else(PoisonError::into_inner);
        *result = side.take().map(|side| side());
    });
    (first, slot.into_inner().unwrap_or_else(PoisonError::into_inner).1.expect("the helper has run"))
}
