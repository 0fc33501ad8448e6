//! Shares work among a few threads. Where no thread can be had, the caller's does it all.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{iter, thread};

const MOST_THREADS: usize = 8;

/// Begins the jobs in their order on up to `threads` threads, and gives their results in that order.
/// This thread joins in once it has done `first`. No job is begun after a failure.
pub fn side_by_side<J: Sync, T: Send, E: Send>(
    jobs: &[J],
    threads: usize,
    first: impl FnOnce() -> Result<(), E>,
    run: impl Fn(&J) -> Result<T, E> + Sync,
) -> Result<Vec<T>, E> {
    let taken = AtomicUsize::new(0);
    let give_up = |_: &E| taken.store(jobs.len(), Relaxed);
    let work = || {
        let next = iter::repeat_with(|| taken.fetch_add(1, Relaxed));
        let done = next.map_while(|at| Some((at, run(jobs.get(at)?).inspect_err(give_up))));
        Vec::from_iter(done)
    };
    let mut done = thread::scope(|scope| {
        let cpus = || thread::available_parallelism().map_or(1, usize::from);
        let helpers = (1..threads.min(MOST_THREADS)).take_while(|&others| others < cpus());
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
        let helpers = Vec::from_iter(helpers.filter_map(spawn));
        first().inspect_err(give_up)?;
        let mut done = work();
        for helper in helpers {
            done.extend(helper.join().unwrap_or_else(|panic| resume_unwind(panic)));
        }
        Ok(done)
    })?;
    done.sort_by_key(|it| it.0);
    done.into_iter().map(|it| it.1).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_and_the_first_failure_keep_their_order() {
        let jobs = Vec::from_iter(0..1000);
        let until = |end| {
            side_by_side(
                &jobs,
                4,
                || Ok(()),
                |&it| (it < end).then_some(it).ok_or(it),
            )
        };
        assert_eq!(until(1000).as_ref(), Ok(&jobs));
        assert_eq!(until(500), Err(500));
        assert_eq!(side_by_side(&jobs, 4, || Err(-1), |&it| Ok(it)), Err(-1));
    }
}
