//! One download from its first request to a checked file, starting over as often as it must.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use md5::Md5;
use sha2::{Digest, Sha256};

use super::job::{Download, Job};
use super::opener::{Opened, Opener};
use super::parts::{Parts, SPLIT_FROM};
use super::spool::{Spool, unnamed_file};
use crate::cloud::Budget;
use crate::cloud::http::{self, Attempt, AttemptError, Retries, Retry};
use crate::cloud::rehearsal::MADE_UP_HEADER;
use crate::spec::json::hex;

const BUFFER: usize = 64 << 10;
const LARGE_PREFETCH_FROM: u64 = 256 << 10;
/// How far an encoded body may grow before it is counted again.
const DECODED_AT_ONCE: u64 = 1 << 20;
const MD5_ATTEMPTS: u32 = 5;
/// A pin that does not match is nearly always out of date, so less is spent on it.
const PIN_ATTEMPTS: u32 = 3;
/// An object that seems to change this often is more likely on servers that disagree about ranges.
const SPLIT_ATTEMPTS: u32 = 2;
const CONNECTIONS: usize = 8;
/// S3 is made for many connections. Another server may refuse them, or hold them against us.
const S3_CONNECTIONS: usize = 16;
/// These bring as much as one core can hash. More would only fill their buffers.
const HASHED_S3_CONNECTIONS: usize = 12;

pub fn run(opener: &Opener, job: &Job) {
    // Whoever waits for this job must hear of its end, whatever that is.
    let result = catch_unwind(AssertUnwindSafe(|| download(opener, job)));
    job.finish(result.unwrap_or_else(|_| Err(anyhow!("the download crashed"))));
}

fn download(opener: &Opener, job: &Job) -> Result<Download> {
    let mut transfer = Transfer { opener, job, bodies: 0, mismatches: 0, furthest: 0 };
    let mut retries = Retries::new(http::RETRY_LIMIT, Budget::ONCE);
    loop {
        let furthest = transfer.furthest;
        // Until a step waits, nothing is retried or warned of, missing credentials included.
        retries.budget = job.begin_attempt().unwrap_or(Budget::ONCE);
        let failure = match transfer.attempt(retries.attempt()) {
            Ok(download) => return Ok(download),
            Err(failure) => failure,
        };
        if transfer.furthest > furthest {
            retries.reset();
        }
        retries.wait(&job.activity(), failure)?;
    }
}

struct Transfer<'a> {
    opener: &'a Opener,
    job: &'a Job,
    /// How many attempts got as far as a body.
    bodies: u32,
    mismatches: u32,
    /// The most bytes that any attempt has brought.
    furthest: u64,
}

impl Transfer<'_> {
    fn attempt(&mut self, attempt: Attempt) -> Result<Download, AttemptError> {
        let job = self.job;
        let open = || self.opener.open(&job.remote, Vec::new(), attempt);
        let mut opened = open()?;
        let is_large = opened.length().is_none_or(|length| length > LARGE_PREFETCH_FROM);
        let mut slot = None;
        if is_large && !job.is_claimed() {
            slot = job.limits.large_prefetches.take();
            if slot.is_none() {
                // A server would not keep the connection for as long as this may take.
                job.announce(opened.version(), None);
                drop(opened);
                slot = job.await_turn()?;
                opened = open()?;
            }
        }
        let received = self.receive(opened);
        drop(slot);
        received
    }

    fn receive(&mut self, opened: Opened) -> Result<Download, AttemptError> {
        let status = opened.response.status();
        if !opened.is_whole() {
            return Err(anyhow!("HTTP {status} in answer to a request for all of it").into());
        }
        let (version, md5, length) = (opened.version(), opened.md5(), opened.length());
        let is_made_up =
            opened.response.is_diverted && opened.response.header(MADE_UP_HEADER).is_some();
        let pin = self.job.remote.location.sha256.filter(|_| !is_made_up).map(|pin| hex(&pin));
        let encoding = opened.response.header("content-encoding").and_then(Encoding::parse);
        let folder = self.job.reserve_folder(length)?;
        let spool = Arc::new(Spool::new(&folder)?);
        let guard = spool.guard();
        // Bytes that a pin has yet to vouch for are shown to no unpacker.
        self.job.announce(
            version.clone(),
            (pin.is_none() && encoding.is_none()).then(|| Arc::clone(&spool)),
        );

        let is_hashed = md5.is_some() || pin.is_some();
        let connections = match (opened.from_s3, is_hashed) {
            _ if self.bodies >= SPLIT_ATTEMPTS => 1,
            (true, true) => HASHED_S3_CONNECTIONS,
            (true, false) => S3_CONNECTIONS,
            (false, _) => CONNECTIONS,
        };
        let parts = Parts::new(self.opener, self.job, &spool, &opened, connections);
        self.bodies += 1;
        let digests = || Digests::of(spool.hasher_reader(), md5.is_some(), pin.is_some());
        let digests = std::thread::scope(|scope| {
            // Dropped before the scope waits for the thread that reads the spool.
            let _guard = guard;
            // Hashing a large object takes as long as fetching it, so it follows the bytes as they come.
            let mut follower = None;
            if is_hashed && length.is_some_and(|length| length >= SPLIT_FROM) {
                let follow = || {
                    hurry_this_thread();
                    digests()
                };
                follower = std::thread::Builder::new().spawn_scoped(scope, follow).ok();
            }
            parts.fill(opened.response)?;
            let followed = follower.and_then(|follower| follower.join().ok());
            Ok::<_, AttemptError>(followed.unwrap_or_else(digests).context("cannot read it back")?)
        });
        self.furthest = self.furthest.max(spool.written());
        let digests = digests?;

        if let Some(expected) = md5.as_ref().filter(|expected| **expected != digests.md5) {
            return Err(self.mismatch(
                MD5_ATTEMPTS,
                anyhow!("Expected digest {expected}; received {}", digests.md5),
            ));
        }
        let mut file = match encoding.filter(|_| spool.written() > 0) {
            Some(encoding) => encoding
                .decode(spool.reader(), &folder, self.job)
                .context("cannot undo its Content-Encoding")?,
            None => spool.file.try_clone().context("cannot keep it open")?,
        };
        // Either form of an encoded object may have been pinned: the one stored or the one delivered.
        if let Some(pin) = pin.filter(|pin| *pin != digests.sha256) {
            let decoded =
                file.rewind().and_then(|()| Digests::of(&file, false, encoding.is_some()));
            let decoded = decoded.context("cannot read it back")?.sha256;
            if decoded != pin {
                let actual = if encoding.is_some() { decoded } else { digests.sha256 };
                let attempts = if md5.is_some() { 1 } else { PIN_ATTEMPTS };
                return Err(self.mismatch(
                    attempts,
                    anyhow!("its SHA-256 is {actual}, but the URL pins {pin}"),
                ));
            }
        }
        let size =
            file.rewind().and_then(|()| file.metadata()).context("cannot read it back")?.len();
        Ok(Download { file, size, version })
    }

    fn mismatch(&mut self, attempts: u32, error: anyhow::Error) -> AttemptError {
        self.mismatches += 1;
        AttemptError::new(
            if self.mismatches < attempts { Retry::Patiently } else { Retry::Never },
            error,
        )
    }
}

/// A hash cannot be shared among cores, so the download takes as long as its hasher is kept from one.
/// On Linux a priority is the thread's own, and ends with it. Only root gets it.
fn hurry_this_thread() {
    let _ = rustix::process::nice(-10);
}

/// In hex; empty if not asked for.
#[derive(Default)]
struct Digests {
    md5: String,
    sha256: String,
}

impl Digests {
    fn of(bytes: impl Read, md5: bool, sha256: bool) -> io::Result<Self> {
        if !md5 && !sha256 {
            return Ok(Self::default());
        }
        let (mut md5, mut sha256) = (md5.then(Md5::new), sha256.then(Sha256::new));
        let mut bytes = BufReader::with_capacity(BUFFER, bytes);
        while let chunk @ [_, ..] = bytes.fill_buf()? {
            if let Some(hash) = &mut md5 {
                hash.update(chunk);
            }
            if let Some(hash) = &mut sha256 {
                hash.update(chunk);
            }
            let count = chunk.len();
            bytes.consume(count);
        }
        Ok(Self {
            md5: md5.map(|hash| hex(&hash.finalize())).unwrap_or_default(),
            sha256: sha256.map(|hash| hex(&hash.finalize())).unwrap_or_default(),
        })
    }
}

#[derive(Clone, Copy)]
enum Encoding {
    Gzip,
    Deflate,
}

impl Encoding {
    /// Any other value is left alone: people set it to `utf-8` on S3 objects.
    fn parse(header: &str) -> Option<Self> {
        header.split(',').find_map(|name| match name.trim().to_ascii_lowercase().as_str() {
            "gzip" | "x-gzip" => Some(Self::Gzip),
            "deflate" => Some(Self::Deflate),
            _ => None,
        })
    }

    fn decode(self, encoded: impl Read, folder: &Path, job: &Job) -> Result<File> {
        let mut encoded = BufReader::with_capacity(BUFFER, encoded);
        // Servers disagree on whether `deflate` has zlib's header.
        let has_header = matches!(encoded.fill_buf()?, &[a, b, ..] if a & 15 == 8 && u16::from_be_bytes([a, b]) % 31 == 0);
        let decoder: Box<dyn Read> = match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(encoded)),
            Self::Deflate if has_header => Box::new(ZlibDecoder::new(encoded)),
            Self::Deflate => Box::new(DeflateDecoder::new(encoded)),
        };
        let mut file = unnamed_file(folder)?;
        let mut decoded = BufReader::with_capacity(BUFFER, decoder);
        while let count @ 1.. = io::copy(&mut decoded.by_ref().take(DECODED_AT_ONCE), &mut file)? {
            job.reserve(folder, count)?;
        }
        Ok(file)
    }
}
