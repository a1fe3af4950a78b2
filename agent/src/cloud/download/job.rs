//! A download as threads share it: one runs it, and the step that claims it follows or waits.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::resource::{Resource, getrlimit};

use super::connection_limit::{ConnectionLimit, Slot};
use super::disk_quota::{self, DiskQuota, Reservation};
use super::spool::{Spool, nearest_folder};
use crate::cloud::Budget;
use crate::spec::config::Remote;

/// What a reply that does not state its length may grow to before a step asks for it.
const UNKNOWN_LENGTH: u64 = 64 << 20;
const TURN_POLL: Duration = Duration::from_millis(50);

/// Connections that fetch ranges, besides each download's first.
const RANGE_CONNECTIONS: u64 = 15;
/// They may take one in so many of the process's descriptors.
const DESCRIPTORS_EACH: u64 = 8;
const LARGE_PREFETCHES: usize = 3;

#[derive(Debug)]
pub struct Download {
    /// Unnamed, of mode 0600, and positioned at its start.
    pub file: File,
    pub size: u64,
    /// For `Downloader::unchanged`: a strong ETag, or else the time of the last change, and where a
    /// redirect led.
    pub version: Option<String>,
}

/// What all jobs together may use.
pub struct Limits {
    pub ranges: ConnectionLimit,
    /// Large downloads that no step is waiting for.
    pub large_prefetches: ConnectionLimit,
    pub disk: DiskQuota,
}

impl Default for Limits {
    fn default() -> Self {
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
        let ranges = RANGE_CONNECTIONS.min(descriptors / DESCRIPTORS_EACH);
        Self {
            ranges: ConnectionLimit::new(ranges as usize),
            large_prefetches: ConnectionLimit::new(LARGE_PREFETCHES),
            disk: DiskQuota::default(),
        }
    }
}

pub struct Job {
    pub remote: Remote,
    pub limits: Arc<Limits>,
    near: PathBuf,
    cancelled: AtomicBool,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// How many attempts have reached a body.
    attempts: u32,
    version: Option<String>,
    /// The latest attempt's bytes, if they may be read while they arrive.
    spool: Option<Arc<Spool>>,
    reservations: Vec<Reservation>,
    /// The budget of the step that is waiting for it, once one is.
    claim: Option<Budget>,
    was_tried_for_step: bool,
    result: Option<Result<Download>>,
}

impl Job {
    pub fn new(remote: Remote, near: PathBuf, limits: Arc<Limits>) -> Self {
        let (cancelled, state, changed) = Default::default();
        Self { remote, limits, near, cancelled, state, changed }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_until(&self, done: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        self.changed
            .wait_while(self.state(), |state| !done(state))
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub fn finish(&self, result: Result<Download>) {
        let mut state = self.state();
        state.spool = None;
        if result.is_err() {
            state.reservations.clear();
        }
        state.result = Some(result);
        self.changed.notify_all();
    }

    /// From now on a step is waiting: failures are retried and reported, and progress is shown.
    pub fn claim(&self, budget: Budget) {
        self.state().claim = Some(budget);
        self.changed.notify_all();
    }

    /// The budget of the step that is waiting, if one is.
    pub fn budget(&self) -> Option<Budget> {
        self.state().claim
    }

    pub fn is_claimed(&self) -> bool {
        self.budget().is_some()
    }

    /// Notes that an attempt begins, and returns the budget of the step that is waiting for it.
    pub fn begin_attempt(&self) -> Option<Budget> {
        let mut state = self.state();
        state.was_tried_for_step = state.claim.is_some();
        state.claim
    }

    /// Whether the last attempt was made for a step, so that its failure is the step's.
    pub fn was_tried_for_step(&self) -> bool {
        self.state().was_tried_for_step
    }

    pub fn cancel(&self) {
        self.state().claim = None;
        self.cancelled.store(true, Ordering::SeqCst);
    }

    pub fn activity(&self) -> String {
        format!("downloading {}", self.remote.location)
    }

    pub fn retry_level(&self) -> log::Level {
        if self.is_claimed() { log::Level::Warn } else { log::Level::Debug }
    }

    /// Waits for leave to prefetch a large body, or for a step to claim the job, which then needs none.
    pub fn await_turn(&self) -> Result<Option<Slot<'_>>> {
        loop {
            ensure!(!self.cancelled.load(Ordering::SeqCst), "it is no longer wanted");
            let slot = self.limits.large_prefetches.take();
            if slot.is_some() || self.is_claimed() {
                return Ok(slot);
            }
            drop(self.changed.wait_timeout(self.state(), TURN_POLL));
        }
    }

    /// The folder in which a body of this length is to be kept.
    pub fn reserve_folder(&self, length: Option<u64>) -> Result<PathBuf> {
        if self.is_claimed() {
            return Ok(nearest_folder(&self.near).into());
        }
        let folder =
            disk_quota::folder(&self.near).context("there is no folder to prefetch into")?;
        self.state().reservations.clear();
        self.reserve(folder, length.unwrap_or(UNKNOWN_LENGTH))?;
        Ok(folder.into())
    }

    /// Counts more bytes in that folder against the quota, unless a step is waiting for them.
    pub fn reserve(&self, folder: &Path, bytes: u64) -> Result<()> {
        if !self.is_claimed() {
            ensure!(!self.cancelled.load(Ordering::SeqCst), "it is no longer wanted");
            let reservation = self.limits.disk.reserve(folder, bytes);
            self.state()
                .reservations
                .push(reservation.context("there is no disk space to prefetch it")?);
        }
        Ok(())
    }

    /// Whether the download is to go on past `offset`.
    pub fn may_hold(&self, offset: u64, length: Option<u64>) -> bool {
        !self.cancelled.load(Ordering::SeqCst)
            && (length.is_some() || offset < UNKNOWN_LENGTH || self.is_claimed())
    }

    /// Tells followers that a body has begun, and that any before it was in vain.
    pub fn announce(&self, version: Option<String>, spool: Option<Arc<Spool>>) {
        let mut state = self.state();
        state.attempts += 1;
        (state.version, state.spool) = (version, spool);
        self.changed.notify_all();
    }

    /// Waits for the head of the reply. `None` if there is no version, or the job has failed.
    pub fn version(&self) -> Option<String> {
        let state = self.wait_until(|state| state.attempts > 0 || state.result.is_some());
        state.version.clone().filter(|_| !matches!(state.result, Some(Err(_))))
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.state().result, Some(Err(_)))
    }

    /// Waits for an attempt later than number `after` that can be read while it arrives.
    /// `None` once the job has ended.
    pub fn next_attempt(&self, after: u32) -> Option<(u32, Arc<Spool>)> {
        let state = self.wait_until(|state| {
            state.result.is_some() || (state.attempts > after && state.spool.is_some())
        });
        Some((state.attempts, state.spool.clone()?))
    }

    /// Waits for the end, and gives the download with the number of the attempt that made it.
    pub fn take(&self) -> Result<(Download, u32)> {
        let mut state = self.wait_until(|state| state.result.is_some());
        state.reservations.clear();
        let result = state.result.replace(Err(anyhow!("the download was taken already")));
        Ok((result.context("the download has no result")??, state.attempts))
    }
}
