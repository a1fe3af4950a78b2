//! Says what unpacking an archive would change, and changes nothing.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::Unpacked;
use super::attributes::Attributes;
use super::layout;
use super::member::{Kind, Member};
use super::staging::{Staged, Staging};

pub struct Comparison {
    /// How the path differs now, if it does.
    pub difference: Option<&'static str>,
    /// Whether unpacking may keep some users from this path, or from those below it.
    pub may_hide: bool,
}

impl Unpacked {
    /// Each path that the archive would write below `target`.
    /// `target` need not be the folder for which the archive was read.
    pub fn compare(self, target: &Path) -> Result<BTreeMap<PathBuf, Comparison>> {
        let mut shortfalls = self.contents.shortfalls;
        let target = std::path::absolute(target)?;
        let layout = layout::plan(&target, self.contents.members, &mut shortfalls)?;
        if let Some(shortfall) = shortfalls.into_iter().next() {
            bail!(shortfall);
        }
        let mut paths = BTreeMap::new();
        for (path, Member { kind, attributes }) in layout.finals(&layout.placements) {
            let difference = difference(&path, kind, *attributes, &self.staging)
                .with_context(|| format!("could not look at {}", path.display()))?;
            let may_hide = match kind {
                Kind::Link(_) => difference.is_some(),
                Kind::Folder => attributes.mode & 0o001 == 0,
                _ => attributes.mode & 0o004 == 0,
            };
            paths.insert(path, Comparison { difference, may_hide });
        }
        Ok(paths)
    }
}

fn difference(
    path: &Path,
    kind: &Kind,
    attributes: Attributes,
    staging: &Staging,
) -> io::Result<Option<&'static str>> {
    let found = match fs::symlink_metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(Some("is missing"));
        }
        found => found?,
    };
    let has_content = match kind {
        Kind::Folder => found.is_dir(),
        Kind::File(staged) => found.is_file() && holds(path, &found, *staged, staging)?,
        Kind::Link(to) => fs::read_link(path).is_ok_and(|old| *old == **to),
        Kind::HardLink(original) => {
            original.symlink_metadata().is_ok_and(|it| it.ino() == found.ino())
        }
        Kind::Node { file_type, .. } => found.mode() & nix::libc::S_IFMT == file_type.bits(),
    };
    Ok(if !has_content {
        Some("has other content")
    } else if matches!(kind, Kind::Link(_) | Kind::HardLink(_)) {
        None
    } else if attributes.owner.is_some_and(|owner| owner != (found.uid(), found.gid())) {
        Some("has another owner")
    } else {
        // A folder may have inherited its setgid bit.
        (found.mode() & 0o777 != attributes.mode & 0o777).then_some("has another mode")
    })
}

pub(super) fn holds(
    path: &Path,
    found: &Metadata,
    staged: Option<Staged>,
    staging: &Staging,
) -> io::Result<bool> {
    let Some(staged) = staged else { return Ok(found.len() == 0) };
    if staged.size != found.len() {
        return Ok(false);
    }
    let (mut new, mut old) = (BufReader::new(staging.open(staged)?), File::open(path)?);
    let mut theirs = Vec::new();
    while let ours @ [_, ..] = new.fill_buf()? {
        theirs.resize(ours.len(), 0);
        if old.read_exact(&mut theirs).is_err() || ours != theirs {
            return Ok(false);
        }
        new.consume(theirs.len());
    }
    Ok(true)
}
