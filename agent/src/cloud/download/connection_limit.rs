//! How many connections may carry large bodies at once. Each comes to hold about a megabyte of
//! buffers, so these limits bound the process's memory.

use std::sync::atomic::{AtomicUsize, Ordering};

pub struct ConnectionLimit {
    free: AtomicUsize,
}

/// Leave to use one connection, which ends when this is dropped.
pub struct Slot<'a>(&'a ConnectionLimit);

impl ConnectionLimit {
    pub fn new(count: usize) -> Self {
        Self { free: AtomicUsize::new(count) }
    }

    pub fn take(&self) -> Option<Slot<'_>> {
        let taken =
            self.free.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |free| free.checked_sub(1));
        taken.ok().map(|_| Slot(self))
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.0.free.fetch_add(1, Ordering::SeqCst);
    }
}
