//! Moves one version of an object into a spool: in ranges side by side, and on from where a connection broke.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::thread::Scope;
use std::time::Duration;

use anyhow::{Context, anyhow};

use super::connection_limit::ConnectionLimit;
use super::job::Job;
use super::opener::{Opened, Opener, SILENCE};
use super::progress::Progress;
use super::spool::{End, Spool};
use crate::cloud::Budget;
use crate::cloud::http::{self, Attempt, AttemptError, Response, Retries, Retry};

/// Below this, more connections cost more than they bring.
pub const SPLIT_FROM: u64 = 8 << 20;
const PART_SIZES: Range<u64> = (4 << 20)..(8 << 20);
/// For a download that no step is waiting for yet; the step will start it again.
const PREFETCH_RETRY_LIMIT: Duration = Duration::from_secs(20);

pub struct Parts<'a> {
    opener: &'a Opener,
    job: &'a Job,
    spool: &'a Spool,
    /// What every range must be a range of. Without it, a broken download starts over.
    etag: Option<String>,
    length: Option<u64>,
    part_size: u64,
    next_part: AtomicU64,
    /// Besides the first.
    connections: ConnectionLimit,
    progress: Progress,
    failure: Mutex<Option<AttemptError>>,
}

impl<'a> Parts<'a> {
    pub fn new(
        opener: &'a Opener,
        job: &'a Job,
        spool: &'a Spool,
        head: &Opened,
        connections: usize,
    ) -> Self {
        let length = head.length();
        let takes_ranges =
            head.response.header("accept-ranges") == Some("bytes") && length.is_some();
        let etag = head.strong_etag().filter(|_| takes_ranges).map(str::to_owned);
        let part_size = match length {
            Some(length) if connections > 1 && etag.is_some() && length >= SPLIT_FROM => {
                length.div_ceil(connections as u64).clamp(PART_SIZES.start, PART_SIZES.end)
            }
            _ => u64::MAX,
        };
        let (next_part, progress) = (AtomicU64::new(1), Progress::new(length));
        Self {
            opener,
            job,
            spool,
            etag,
            length,
            part_size,
            next_part,
            connections: ConnectionLimit::new(connections - 1),
            progress,
            failure: Mutex::default(),
        }
    }

    /// Fills the spool, beginning with the reply that is open already, and finishes it.
    pub fn fill(self, first: Response) -> Result<(), AttemptError> {
        std::thread::scope(|scope| self.work(scope, Some(first)));
        self.spool.finish(End::Complete);
        // Each would keep its large buffers, beside those of the next download from another host.
        if self.part_size != u64::MAX {
            self.opener.cloud.client().close_idle_connections();
        }
        self.failure.into_inner().unwrap_or_else(PoisonError::into_inner).map_or(Ok(()), Err)
    }

    /// Takes parts in order, so that a reader can follow close behind.
    fn work<'s>(&'s self, scope: &'s Scope<'s, '_>, mut open: Option<Response>) {
        let length = self.length.unwrap_or(u64::MAX);
        loop {
            let number =
                if open.is_some() { 0 } else { self.next_part.fetch_add(1, Ordering::SeqCst) };
            let start = number.saturating_mul(self.part_size);
            if start >= length {
                return;
            }
            self.add_connections(scope);
            let range = start..start.saturating_add(self.part_size).min(length);
            self.spool.wait_for_hasher(start);
            if let Err(failure) = self.copy_part(range, open.take()) {
                if self.spool.finish(End::Abandoned) {
                    *self.failure.lock().unwrap_or_else(PoisonError::into_inner) = Some(failure);
                }
                return;
            }
        }
    }

    /// Some may have come free from another download since the last part.
    fn add_connections<'s>(&'s self, scope: &'s Scope<'s, '_>) {
        let count = self.length.map_or(1, |length| length.div_ceil(self.part_size));
        for _ in self.next_part.load(Ordering::SeqCst)..count {
            let Some(slots) = self.connections.take().zip(self.job.limits.ranges.take()) else {
                break;
            };
            let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
                self.work(scope, None);
                drop(slots);
            });
        }
    }

    /// A failure that is not final asks for the whole download to start over.
    fn copy_part(
        &self,
        mut left: Range<u64>,
        mut open: Option<Response>,
    ) -> Result<(), AttemptError> {
        let mut retries = match self.job.budget() {
            Some(budget) => Retries::new(http::RETRY_LIMIT, budget),
            None => Retries::new(PREFETCH_RETRY_LIMIT, Budget::FULL),
        };
        loop {
            let before = left.start;
            let response = match open.take() {
                Some(response) => Ok(response),
                None => match self.open_range(&left, retries.attempt()) {
                    Ok(None) => {
                        return Err(AttemptError::new(
                            Retry::AtOnce,
                            anyhow!("it changed during the download"),
                        ));
                    }
                    Ok(Some(response)) => Ok(response),
                    Err(failure) => Err(failure),
                },
            };
            let failure = match response
                .and_then(|response| self.copy(response, &mut left, retries.attempt()))
            {
                Ok(()) => return Ok(()),
                Err(failure) if self.etag.is_none() || self.spool.is_abandoned() => {
                    return Err(failure);
                }
                Err(failure) => failure,
            };
            if left.start > before {
                retries.reset();
            }
            retries.level = self.job.retry_level();
            retries.wait(&self.job.activity(), failure)?;
        }
    }

    /// `None` if what the server offers is not this range of this version.
    fn open_range(
        &self,
        range: &Range<u64>,
        attempt: Attempt,
    ) -> Result<Option<Response>, AttemptError> {
        let (span, etag) =
            (format!("{}-{}", range.start, range.end - 1), self.etag.clone().unwrap_or_default());
        let opened = self.opener.open(
            &self.job.remote,
            vec![("range", format!("bytes={span}")), ("if-match", etag)],
            attempt,
        )?;
        let expected = format!("bytes {span}/{}", self.length.unwrap_or_default());
        let fits = opened.response.status() == 206
            && opened.strong_etag() == self.etag.as_deref()
            && opened.response.header("content-range") == Some(&expected);
        Ok(fits.then_some(opened.response))
    }

    fn copy(
        &self,
        mut response: Response,
        left: &mut Range<u64>,
        attempt: Attempt,
    ) -> Result<(), AttemptError> {
        while !left.is_empty() {
            if self.spool.is_abandoned() || !self.job.may_hold(left.start, self.length) {
                return Err(anyhow!("it is no longer wanted").into());
            }
            let Some(piece) = response.next_piece(attempt.timeout(SILENCE))? else {
                if self.length.is_none() {
                    break;
                }
                return Err(AttemptError::new(Retry::Patiently, anyhow!("the reply ended early")));
            };
            // The first reply runs on past its part.
            let count = (left.end - left.start).min(piece.len() as u64);
            let written = self.spool.write_at(&piece[..count as usize], left.start);
            written.context("cannot write it to disk")?;
            left.start += count;
            if self.job.is_claimed() {
                self.progress.show(&self.job.remote.location, self.spool.written());
            }
        }
        // A connection is kept for the next request only if its reply was read to the end.
        if response.status() == 206 || Some(left.end) == self.length {
            let _ = response.next_piece(SILENCE);
        }
        Ok(())
    }
}
