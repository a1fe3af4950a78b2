//! Unpacks tar and zip archives into a folder, all or nothing.
//!
//! The archive is read once, and its files wait in private folders near their places. Only
//! when it is whole and every member has a place inside the target are they moved there.

mod attributes;
mod compare;
mod compression;
mod handoff;
mod layout;
mod limits;
mod member;
mod path_tree;
mod place;
mod placed;
mod restore;
mod room;
mod sparse;
mod staging;
mod tar;
mod tar_end;
mod tar_headers;
#[cfg(test)]
mod tests;
mod zip;
mod zip_count;

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

pub use self::compare::Comparison;
use self::member::Members;
pub use self::placed::Placed;
pub use self::restore::{Offer, Wish};
use self::staging::Staging;

const BUFFER: usize = 128 << 10;

/// The error for content that is neither tar nor zip.
#[derive(Debug)]
pub struct NotAnArchive;

impl fmt::Display for NotAnArchive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("not zip or tarball")
    }
}

impl std::error::Error for NotAnArchive {}

struct Contents {
    members: Members,
    /// Why the folder may not come to hold all that the archive was meant to bring.
    shortfalls: Vec<String>,
}

/// An archive that has been read, but does not show yet. Dropping it leaves nothing.
pub struct Unpacked {
    target: PathBuf,
    staging: Staging,
    contents: Contents,
}

impl Unpacked {
    /// Reads a tar as it arrives. `None` for anything else: a zip can be read only from its end.
    pub fn from_stream(stream: &mut dyn Read, target: &Path) -> Result<Option<Self>> {
        let stream = tar::recognise(compression::decoded(stream)?);
        let Some(stream) = stream.context("it cannot be decompressed")? else { return Ok(None) };
        handoff::run(stream, |stream| {
            let unpacked = Self::stage(target, |_, staging| tar::read(&mut *stream, staging))?;
            // The checksum of a compressed stream comes after the end of the tar.
            io::copy(stream, &mut io::sink()).context("the archive is damaged")?;
            Ok(Some(unpacked))
        })?
    }

    pub fn from_file(mut file: &File, target: &Path) -> Result<Self> {
        file.rewind()?;
        if let Some(unpacked) = Self::from_stream(&mut file, target)? {
            return Ok(unpacked);
        }
        Self::stage(target, |target, staging| zip::read(file, target, staging))
    }

    fn stage(
        target: &Path,
        read: impl FnOnce(&Path, &mut Staging) -> Result<Contents>,
    ) -> Result<Self> {
        let target = std::path::absolute(target)?;
        let mut staging = Staging::new(&target);
        let contents = read(&target, &mut staging)?;
        Ok(Self { target, staging, contents })
    }

    pub fn keeps_times(&self) -> bool {
        self.contents.members.list.iter().all(|member| member.attributes.modified.is_some())
    }

    /// If one folder holds everything, puts its content in its place.
    pub fn drop_top_folder(&mut self) {
        self.contents.members.drop_top_folder();
    }

    /// Checks every member's place, then moves them all there. Returns what is then at each path.
    ///
    /// What the classic cfn-init passes over in silence is an error if `exact`, and else a warning.
    /// `announce` is given the paths before any is written.
    pub fn publish(
        self,
        exact: bool,
        announce: impl Fn(&mut dyn Iterator<Item = PathBuf>) -> Result<()>,
    ) -> Result<Placed> {
        let Contents { members, mut shortfalls } = self.contents;
        let layout = layout::plan(&self.target, members, &mut shortfalls)?;
        for shortfall in shortfalls {
            if exact {
                bail!(shortfall);
            }
            log::warn!(
                "The archive for {} is not unpacked in full: {shortfall}",
                self.target.display()
            );
        }
        announce(&mut layout.final_paths())?;
        place::all(layout, self.staging)
    }
}
