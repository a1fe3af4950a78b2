//! Reads the members of a zip, which keeps no owners and no times.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufReader, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use nix::libc::{PATH_MAX, S_IFDIR, S_IFLNK, S_IFMT};
use zip::System;
use zip::read::{Config, ZipFileEntry, ZipReadOptions};
use zip::unstable::read::ZipIterable;

use super::attributes::Attributes;
use super::layout::tidy;
use super::limits;
use super::member::{Kind, Member, Members};
use super::staging::{Staged, Staging, copy_exactly};
use super::zip_count::Recounted;
use super::{BUFFER, Contents, NotAnArchive};
use crate::host::cores;

/// The directory's reader is repositioned for each header, which empties its buffer.
const HEADER_BUFFER: usize = 512;

/// A member that is listed, and whose body is still to be read.
struct Listed {
    entry: ZipFileEntry<'static>,
    index: usize,
    attributes: Attributes,
    body: Body,
}

enum Body {
    Nothing,
    Destination,
    Content(Staged, File),
}

/// The directory is read in order, and the bodies side by side.
pub(super) fn read(file: &File, target: &Path, staging: &mut Staging) -> Result<Contents> {
    let zip = Recounted::new(file)?;
    let directory = BufReader::with_capacity(HEADER_BUFFER, zip.clone());
    let Ok(mut directory) = ZipIterable::try_new(directory, Config::default()) else {
        bail!(NotAnArchive)
    };
    let count = directory.len();
    limits::check_count(count)?;
    let members = Mutex::new(Members::default());
    let listed = directory.files()?.enumerate().map(|(position, entry)| {
        let entry = entry.context("the archive is damaged")?;
        if position == 0 {
            let found = zip.count_from(entry.central_header_start())?;
            ensure!(
                found == count as u64,
                "the archive is damaged: it lists {found} members, but says that it has {count}"
            );
        }
        list(entry, target, staging, &members)
    });
    let unpack = |listed: Result<Option<Listed>>| {
        let Some(listed) = listed? else { return Ok(()) };
        let failed = failed(&listed.entry);
        read_body(listed, &zip, &members).context(failed)
    };
    if let Some(error) = cores::find_map(listed, |listed| unpack(listed).err()) {
        return Err(error);
    }
    Ok(Contents { members: std::mem::take(&mut lock(&members)), shortfalls: Vec::new() })
}

fn lock(members: &Mutex<Members>) -> MutexGuard<'_, Members> {
    members.lock().unwrap_or_else(PoisonError::into_inner)
}

fn failed(entry: &ZipFileEntry) -> String {
    format!("could not unpack {:.200}", String::from_utf8_lossy(entry.name_raw()))
}

/// Drops `..` and a leading `/`, as unzip does. A name that leaves the target stays, to be refused.
fn plain_name(name: &Path, target: &Path) -> PathBuf {
    let is_plain = |part: &Component| !matches!(part, Component::ParentDir | Component::RootDir);
    if name.components().all(|part| is_plain(&part))
        || !tidy(&target.join(name)).starts_with(tidy(target))
    {
        return name.into();
    }
    name.components().filter(is_plain).collect()
}

/// `None` for what is no member.
fn list(
    entry: ZipFileEntry<'static>,
    target: &Path,
    staging: &mut Staging,
    members: &Mutex<Members>,
) -> Result<Option<Listed>> {
    // Some services begin their zips with this folder.
    if entry.name_raw() == b"/" {
        return Ok(None);
    }
    // Many tools write UTF-8 without saying so.
    let mut name = match str::from_utf8(entry.name_raw()) {
        Ok(name) => name.to_owned(),
        Err(_) => entry.name().with_context(|| failed(&entry))?.into_owned(),
    };
    if entry.system() != System::Unix {
        name = name.replace('\\', "/");
    }
    let path = plain_name(name.as_ref(), target);
    let mode = entry.external_attributes() >> 16;
    let (kind, body, usual_mode) = if name.ends_with('/') || mode & S_IFMT == S_IFDIR {
        (Kind::Folder, Body::Nothing, 0o755)
    } else if mode & S_IFMT == S_IFLNK {
        (Kind::Link(Path::new("").into()), Body::Destination, 0o777)
    } else if entry.size() == 0 {
        (Kind::File(None), Body::Nothing, 0o644)
    } else {
        let (staged, file) = staging.create(&path).with_context(|| failed(&entry))?;
        (Kind::File(Some(staged)), Body::Content(staged, file), 0o644)
    };
    // Windows keeps flags of its own in these bits.
    let is_mode = mode & if entry.system() == System::Unix { 0o777 } else { 0o400 } != 0;
    let mode = if is_mode { mode & 0o7777 } else { usual_mode };
    let attributes = Attributes { mode, owner: None, modified: None };
    let index = lock(members).add(&path, Member { kind, attributes })?;
    Ok(Some(Listed { entry, index, attributes, body }))
}

fn read_body(listed: Listed, zip: &Recounted, members: &Mutex<Members>) -> Result<()> {
    let mut zip = BufReader::new(zip.clone());
    let mut body = listed.entry.with_reader(&mut zip, ZipReadOptions::new())?;
    match listed.body {
        Body::Nothing => {}
        Body::Destination => {
            let mut to = Vec::new();
            body.by_ref().take(PATH_MAX as u64).read_to_end(&mut to)?;
            let to = PathBuf::from(OsString::from_vec(to));
            let mut members = lock(members);
            members.count_name(&to)?;
            members.list[listed.index].kind = Kind::Link(to.into());
        }
        Body::Content(staged, file) => {
            let size = body.size();
            let capacity = size.min(BUFFER as u64) as usize;
            let content = BufReader::with_capacity(capacity, body.by_ref().take(size));
            copy_exactly(content, size, &file, 0)?;
            let staged = staged.filled(size, &file, listed.attributes);
            lock(members).list[listed.index].kind = Kind::File(Some(staged));
        }
    }
    // Reading the end is what checks the CRC.
    ensure!(body.read(&mut [0])? == 0, "it is longer than the archive says");
    Ok(())
}
