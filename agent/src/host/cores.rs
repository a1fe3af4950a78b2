//! Shares work out among the machine's cores.

use std::sync::{Mutex, PoisonError};
use std::thread;

/// Each thread has buffers of its own, and beyond this many the file system's locks set the pace.
const MOST_THREADS: usize = 8;

/// How many threads are worth starting.
pub fn count() -> usize {
    thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_THREADS))
}

/// As [`Iterator::find_map`], with the same result, but `look` runs on several threads.
/// So it may have been given some items after the one that is found.
pub fn find_map<T, Found: Send>(
    items: impl Iterator<Item = T> + Send,
    look: impl Fn(T) -> Option<Found> + Sync,
) -> Option<Found> {
    let threads = items.size_hint().1.map_or_else(count, |most| most.min(count()));
    let items = Mutex::new(items.enumerate());
    let first: Mutex<Option<(usize, Found)>> = Mutex::new(None);
    let first_so_far = || first.lock().unwrap_or_else(PoisonError::into_inner);
    let work = || {
        while first_so_far().is_none() {
            let next = items.lock().unwrap_or_else(PoisonError::into_inner).next();
            let Some((position, item)) = next else { return };
            if let Some(found) = look(item) {
                let mut first = first_so_far();
                if first.as_ref().is_none_or(|(other, _)| position < *other) {
                    *first = Some((position, found));
                }
            }
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads {
            // The others take over the share of a thread that cannot be started.
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    first_so_far().take().map(|(_, found)| found)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::time::Duration;

    use super::*;

    #[test]
    fn every_item_is_looked_at_once() {
        let sum = AtomicUsize::new(0);
        let found = find_map(1..=1000, |number| {
            sum.fetch_add(number, Ordering::SeqCst);
            None::<()>
        });
        assert_eq!((found, sum.into_inner()), (None, 500_500));
    }

    #[test]
    fn the_first_in_order_is_found_even_if_a_later_one_is_quicker() {
        let found = find_map(0.., |number| {
            if number == 3 {
                thread::sleep(Duration::from_millis(20));
            }
            (number >= 3).then_some(number)
        });
        assert_eq!(found, Some(3));
    }
}
