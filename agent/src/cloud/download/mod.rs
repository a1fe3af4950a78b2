//! Downloads for `files`, `sources` and `rpm`. Nothing that is fetched has a name on disk.

mod connection_limit;
mod disk_quota;
mod job;
mod opener;
mod parts;
mod prefetch;
mod progress;

mod spool;
mod stores;
#[cfg(test)]
mod tests;
mod transfer;
mod version;

use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use anyhow::{Context, Result};

pub use self::job::Download;
use self::job::{Job, Limits};
use self::opener::Opener;
pub use self::opener::SignAs;
use self::prefetch::Prefetcher;
use crate::cloud::{Budget, Cloud};
use crate::spec::config::{Authentication, Remote};

const READ_BUFFER: usize = 64 << 10;

/// Its errors read `Failed to retrieve URL: DETAIL`.
pub struct Downloader {
    budget: Budget,
    opener: Arc<Opener>,
    limits: Arc<Limits>,
    prefetcher: Arc<Prefetcher>,
    names_changed: Mutex<[Option<SystemTime>; 2]>,
}

impl Downloader {
    pub fn new(
        cloud: &Cloud,
        authentication: &Authentication,
        sign_as: SignAs,
        budget: Budget,
    ) -> Self {
        let opener = Arc::new(Opener::new(cloud, authentication, sign_as));
        let limits = Arc::new(Limits::default());
        Self {
            budget,
            prefetcher: Prefetcher::new(Arc::clone(&opener), Arc::clone(&limits)),
            limits,
            opener,
            names_changed: Mutex::new(names_changed()),
        }
    }

    /// Downloads to the file system of `near`, or of its nearest ancestor that exists.
    pub fn fetch(&self, remote: &Remote, near: &Path) -> Result<Download> {
        self.fetch_within(remote, near, Budget::FULL)
    }

    /// Like [`Self::fetch`], for a download that deserves less time than the others.
    pub fn fetch_within(&self, remote: &Remote, near: &Path, budget: Budget) -> Result<Download> {
        self.obtain(remote, near, self.budget.and(budget), |job, is_running| {
            if !is_running {
                transfer::run(&self.opener, job);
            }
            let download = job.take()?.0;
            Ok((move_near(download, near).context("cannot write it to disk")?, ()))
        })
        .map(|(download, ())| download)
    }

    /// Like [`Self::fetch`], and has `read` read the bytes while they arrive.
    ///
    /// Until this returns, they may prove damaged or of a version that was replaced, and `read` is
    /// then called again from the start. So it must keep its work out of sight. Bytes that the URL
    /// pins with `#sha256=` are read only once they are checked. The file may be on any file system.
    pub fn fetch_reading<T>(
        &self,
        remote: &Remote,
        near: &Path,
        mut read: impl FnMut(&mut dyn Read) -> Result<T>,
    ) -> Result<(Download, T)> {
        let (download, value) = self.obtain(remote, near, self.budget, |job, is_running| {
            std::thread::scope(|scope| {
                let run = || transfer::run(&self.opener, job);
                if !is_running && std::thread::Builder::new().spawn_scoped(scope, run).is_err() {
                    run();
                }
                follow(job, &mut read)
            })
        })?;
        Ok((download, value?))
    }

    /// Whether the URL still gives what it gave when a download of it had this version.
    pub fn unchanged(&self, remote: &Remote, version: &str, budget: Budget) -> Result<bool> {
        self.opener.is_unchanged(remote, version, self.budget.and(budget))
    }

    /// Begins downloads that steps will ask for, in that order, each with its `near`. Returns at once.
    /// Their failures are silent: the step's own request is then made as if they had never been.
    ///
    /// The downloads of one call are a batch: the host is not expected to change between their steps,
    /// so they are revalidated side by side.
    pub fn prefetch(&self, wanted: Vec<(Remote, PathBuf)>) {
        self.prefetcher.add(wanted);
    }

    /// To be called after each step that could change what a URL gives.
    pub fn host_may_have_changed(&self) {
        let now = names_changed();
        let mut before = self.names_changed.lock().unwrap_or_else(PoisonError::into_inner);
        if std::mem::replace(&mut *before, now) != now {
            self.opener.cloud.client().forget_connections();
        }
        self.prefetcher.begin_generation();
    }

    /// Has `finish` see a job to its end: the one that was begun ahead, and failing that a new one.
    fn obtain<T>(
        &self,
        remote: &Remote,
        near: &Path,
        budget: Budget,
        mut finish: impl FnMut(&Job, bool) -> Result<(Download, T)>,
    ) -> Result<(Download, T)> {
        let new_job = || {
            let job = Job::new(remote.clone(), near.into(), Arc::clone(&self.limits));
            job.claim(budget);
            job
        };
        let mut result =
            match self.prefetcher.claim(remote, budget).map(|job| (finish(&job, true), job)) {
                Some((Ok(done), _)) => return Ok(done),
                // It was given every chance that a new job would get.
                Some((Err(error), job)) if job.was_tried_for_step() => Err(error),
                _ => finish(&new_job(), false),
            };
        if result.as_ref().is_err_and(is_disk_full) && self.prefetcher.discard() {
            result = finish(&new_job(), false);
        }
        result.with_context(|| format!("Failed to retrieve {}", remote.location))
    }
}

impl Drop for Downloader {
    fn drop(&mut self) {
        self.prefetcher.discard();
    }
}

/// The outer error is the download's. The inner is the reader's, and stands only if what it read was sound.
fn follow<T>(
    job: &Job,
    read: &mut impl FnMut(&mut dyn Read) -> Result<T>,
) -> Result<(Download, Result<T>)> {
    let (mut attempt_read, mut value) = (0, None);
    while let Some((attempt, spool)) = job.next_attempt(attempt_read) {
        drop(value.take());
        (attempt_read, value) =
            (attempt, Some(read(&mut BufReader::with_capacity(READ_BUFFER, spool.reader()))));
    }
    let (mut download, attempt) = job.take()?;
    let value = value.filter(|_| attempt == attempt_read);
    let value =
        value.unwrap_or_else(|| read(&mut BufReader::with_capacity(READ_BUFFER, &download.file)));
    download.file.rewind()?;
    Ok((download, value))
}

/// What was prefetched may lie on another file system than the one its target is on by now.
fn move_near(mut download: Download, near: &Path) -> Result<Download> {
    let folder = spool::nearest_folder(near);
    if folder.metadata()?.dev() != download.file.metadata()?.dev() {
        let mut file = spool::unnamed_file(folder)?;
        io::copy(&mut download.file, &mut file)?;
        file.rewind()?;
        download.file = file;
    }
    Ok(download)
}

fn is_disk_full(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::StorageFull)
}

/// When the files that turn names into addresses were last changed.
fn names_changed() -> [Option<SystemTime>; 2] {
    ["/etc/hosts", "/etc/resolv.conf"]
        .map(|path| std::fs::metadata(path).and_then(|found| found.modified()).ok())
}
