//! A file without a name that parts of a download are written to, and that can be read meanwhile.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};

/// How far the parts may run ahead of a hasher that has work. Any further, and they would only take
/// its core, and push what it has yet to read out of the page cache.
const LONGEST_LEAD: u64 = 160 << 20;
/// Waking the parts for each of the hasher's reads would cost more than the reads.
const HASHED_AT_ONCE: u64 = 4 << 20;

/// The nearest folder above `path` that exists, or `path` itself if it is one.
pub fn nearest_folder(path: &Path) -> &Path {
    path.ancestors().find(|ancestor| ancestor.is_dir()).unwrap_or(Path::new("."))
}

/// A file of mode 0600 that no folder lists. Where the file system allows, it can be linked into one.
pub fn unnamed_file(folder: &Path) -> Result<File> {
    #[cfg(target_os = "linux")]
    {
        use std::os::unix::fs::OpenOptionsExt;
        let flag = nix::fcntl::OFlag::O_TMPFILE.bits();
        if let Ok(file) =
            File::options().read(true).write(true).mode(0o600).custom_flags(flag).open(folder)
        {
            return Ok(file);
        }
    }
    let named = tempfile::NamedTempFile::new_in(folder);
    Ok(named.with_context(|| format!("cannot create a file in {}", folder.display()))?.into_file())
}

pub struct Spool {
    pub file: File,
    extent: Mutex<Extent>,
    grown: Condvar,
    hasher_moved: Condvar,
    /// Linux lets one thread at a time write to a file, and has the others spin meanwhile. Here they sleep.
    turn: Mutex<()>,
}

#[derive(Default)]
struct Extent {
    /// Everything before this offset is there.
    ready: u64,
    /// The runs of bytes beyond it, each by its end, with its start.
    islands: BTreeMap<u64, u64>,
    written: u64,
    /// How far a hasher has read, while there is one.
    hashed: Option<u64>,
    end: Option<End>,
}

impl Extent {
    fn holds_back(&self, start: u64) -> bool {
        self.hashed.is_some_and(|hashed| hashed < self.ready && hashed + LONGEST_LEAD < start)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Complete,
    Abandoned,
}

impl Spool {
    pub fn new(folder: &Path) -> Result<Self> {
        let (extent, grown, hasher_moved, turn) = Default::default();
        Ok(Self { file: unnamed_file(folder)?, extent, grown, hasher_moved, turn })
    }

    fn extent(&self) -> MutexGuard<'_, Extent> {
        self.extent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let turn = self.turn.lock();
        self.file.write_all_at(bytes, offset)?;
        drop(turn);
        let mut extent = self.extent();
        extent.written += bytes.len() as u64;
        let start = extent.islands.remove(&offset).unwrap_or(offset);
        extent.islands.insert(offset + bytes.len() as u64, start);
        while let Some((&end, _)) =
            extent.islands.first_key_value().filter(|(_, start)| **start == extent.ready)
        {
            extent.islands.remove(&end);
            extent.ready = end;
            self.grown.notify_all();
        }
        Ok(())
    }

    pub fn written(&self) -> u64 {
        self.extent().written
    }

    /// The first call decides. Returns whether this was it.
    pub fn finish(&self, end: End) -> bool {
        let mut extent = self.extent();
        let is_first = extent.end.is_none();
        extent.end.get_or_insert(end);
        self.grown.notify_all();
        is_first
    }

    /// Abandons the spool when dropped, unless it is finished by then. So no reader waits for ever,
    /// even after a panic.
    pub fn guard(&self) -> Guard<'_> {
        Guard(self)
    }

    pub fn is_abandoned(&self) -> bool {
        self.extent().end == Some(End::Abandoned)
    }

    /// Reads from the start, waiting for bytes that are still to come.
    pub fn reader(&self) -> impl Read + '_ {
        Reader { spool: self, offset: 0 }
    }

    /// As [`Self::reader`], for a reader that goes on to the end without a pause, and may hold parts back.
    pub fn hasher_reader(&self) -> impl Read + '_ {
        HasherReader(Reader { spool: self, offset: 0 })
    }

    /// Holds a part back while it lies far ahead of the hasher. A hasher that waits for a slow part
    /// holds nothing back.
    pub fn wait_for_hasher(&self, start: u64) {
        drop(self.hasher_moved.wait_while(self.extent(), |extent| extent.holds_back(start)));
    }
}

pub struct Guard<'a>(&'a Spool);

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        self.0.finish(End::Abandoned);
    }
}

struct Reader<'a> {
    spool: &'a Spool,
    offset: u64,
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let caught_up = |extent: &mut Extent| extent.ready <= self.offset && extent.end.is_none();
        let extent = self
            .spool
            .grown
            .wait_while(self.spool.extent(), caught_up)
            .unwrap_or_else(PoisonError::into_inner);
        if extent.end == Some(End::Abandoned) {
            return Err(io::Error::other("the download broke off"));
        }
        let available = usize::try_from(extent.ready - self.offset).unwrap_or(usize::MAX);
        drop(extent);
        let wanted = available.min(buffer.len());
        let count = self.spool.file.read_at(&mut buffer[..wanted], self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

struct HasherReader<'a>(Reader<'a>);

impl Read for HasherReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let before = self.0.offset;
        let count = self.0.read(buffer)?;
        let (spool, hashed) = (self.0.spool, self.0.offset);
        let mut extent = spool.extent();
        extent.hashed = Some(hashed);
        if hashed == extent.ready || hashed / HASHED_AT_ONCE != before / HASHED_AT_ONCE {
            spool.hasher_moved.notify_all();
        }
        Ok(count)
    }
}

impl Drop for HasherReader<'_> {
    fn drop(&mut self) {
        self.0.spool.extent().hashed = None;
        self.0.spool.hasher_moved.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_writer_that_panics_leaves_no_reader_waiting() {
        let spool = Spool::new(&std::env::temp_dir()).unwrap();
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                let _guard = spool.guard();
                panic!("halfway");
            });
            assert!(spool.reader().read_to_end(&mut Vec::new()).is_err());
            assert!(writer.join().is_err());
        });
    }

    #[test]
    fn only_a_hasher_with_work_holds_back_a_part_far_ahead() {
        let (spool, far) = (Spool::new(&std::env::temp_dir()).unwrap(), 2 * LONGEST_LEAD);
        let holds_back = |start| spool.extent().holds_back(start);
        spool.write_at(b"ab", 0).unwrap();
        assert!(!holds_back(far));
        let mut hasher = spool.hasher_reader();
        hasher.read_exact(&mut [0]).unwrap();
        assert!(holds_back(far) && !holds_back(LONGEST_LEAD));
        std::thread::scope(|scope| {
            scope.spawn(|| spool.wait_for_hasher(far));
            hasher.read_exact(&mut [0]).unwrap();
        });
        spool.write_at(b"c", 2).unwrap();
        assert!(holds_back(far));
        std::thread::scope(|scope| {
            scope.spawn(|| spool.wait_for_hasher(far));
            drop(hasher);
        });
    }

    proptest! {
        #![proptest_config(crate::spec::json::tests::seeded())]

        #[test]
        fn a_reader_never_sees_a_hole(order in Just((0..20u8).collect::<Vec<_>>()).prop_shuffle()) {
            let spool = Spool::new(&std::env::temp_dir()).unwrap();
            for (count, piece) in order.iter().enumerate() {
                spool.write_at(&[*piece; 3], u64::from(*piece) * 3).unwrap();
                let unbroken = (0..).take_while(|piece| order[..=count].contains(piece)).count();
                prop_assert_eq!(spool.extent().ready, unbroken as u64 * 3);
            }
            spool.finish(End::Complete);
            let mut bytes = Vec::new();
            spool.reader().read_to_end(&mut bytes).unwrap();
            prop_assert_eq!(bytes, (0..20).flat_map(|piece| [piece; 3]).collect::<Vec<u8>>());
        }
    }
}
