//! Reads the members of a tar.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, BufRead, Cursor, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use nix::sys::stat::{SFlag, makedev};
use tar::{EntryType, Header};

use super::Contents;
use super::attributes::Attributes;
use super::member::{Kind, Member, Members};
use super::staging::{Staging, copy_exactly};
use super::tar_end::{self, End};
use super::tar_headers::{self, BLOCK, Entry, Next, Records, skip};
use crate::host::accounts;

const MOST_NAMES_KEPT: usize = 1000;

/// The stream from its start, if that is a tar header or the zeros that end an empty tar.
pub(super) fn recognise(mut stream: impl Read) -> io::Result<Option<impl Read>> {
    let mut header = Header::new_old();
    match stream.read_exact(header.as_mut_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
        result => result?,
    }
    let block = *header.as_bytes();
    let is_tar = tar_headers::is_header(&header) || block == [0; 512];
    Ok(is_tar.then(|| Cursor::new(block).chain(stream)))
}

pub(super) fn read(stream: impl BufRead, staging: &mut Staging) -> Result<Contents> {
    // The limit only counts the bytes.
    let mut stream = stream.take(u64::MAX);
    let mut owners = nix::unistd::geteuid().is_root().then(Owners::default);
    let (mut members, mut global) = (Members::default(), Records::default());
    let mut shortfalls = Vec::new();
    loop {
        let entry = match tar_headers::next(&mut stream, &mut global)? {
            Next::Entry(entry) => *entry,
            Next::Other(block, length) => {
                let offset = u64::MAX - stream.limit() - length;
                match tar_end::judge(*block, length, offset, &mut stream)? {
                    End::Whole => {}
                    End::Joined => {
                        log::warn!("Of several tars in a row, only the first is unpacked")
                    }
                    End::Doubtful(why) => {
                        shortfalls.push(format!("{why}, so members may be missing"))
                    }
                }
                break;
            }
        };
        let size = entry.size;
        let mut content = stream.by_ref().take(size);
        // A volume label is no file.
        if entry.header.entry_type().as_byte() != b'V' {
            let name = path(entry.records.name.as_deref().unwrap_or(&entry.header.path_bytes()));
            let member = read_member(entry, &name, &mut content, staging, owners.as_mut());
            let failed = || format!("could not unpack {:.200}", name.to_string_lossy());
            members.add(&name, member.with_context(failed)?)?;
        }
        let unread = content.limit();
        skip(&mut stream, unread)?;
        skip(&mut stream, (BLOCK - size % BLOCK) % BLOCK)?;
    }
    Ok(Contents { members, shortfalls })
}

fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

fn read_member(
    Entry { header, records, size }: Entry,
    name: &Path,
    content: impl BufRead,
    staging: &mut Staging,
    owners: Option<&mut Owners>,
) -> Result<Member> {
    let in_header =
        || SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(header.mtime().ok()?));
    let attributes = Attributes {
        mode: header.mode().unwrap_or(0o644) & 0o7777,
        owner: owners.map(|owners| owners.of(&header, &records)).transpose()?,
        modified: records.modified.or_else(in_header),
    };
    let link = || {
        let in_header = header.link_name_bytes();
        records
            .link
            .as_deref()
            .or(in_header.as_deref())
            .map(|to| path(to).into())
            .context("the link leads nowhere")
    };
    let node = |file_type| {
        let [major, minor] =
            [header.device_major(), header.device_minor()].map(|n| n.ok().flatten().unwrap_or(0));
        Kind::Node { file_type, device: makedev(major.into(), minor.into()) }
    };
    let kind = match header.entry_type() {
        EntryType::Symlink => Kind::Link(link()?),
        EntryType::Link => Kind::HardLink(link()?),
        EntryType::Fifo => node(SFlag::S_IFIFO),
        EntryType::Char => node(SFlag::S_IFCHR),
        EntryType::Block => node(SFlag::S_IFBLK),
        // Old and incremental tars mark a folder only by its slash.
        other if other.is_dir() || name.as_os_str().as_bytes().ends_with(b"/") => Kind::Folder,
        _ if records.sparse.applies() => {
            let (staged, file) = staging.create(name)?;
            let size = records.sparse.expand(content, &file)?;
            Kind::File(Some(staged.filled(size, &file, attributes)))
        }
        _ if size == 0 => Kind::File(None),
        _ => {
            let (staged, file) = staging.create(name)?;
            copy_exactly(content, size, &file, 0)?;
            Kind::File(Some(staged.filled(size, &file, attributes)))
        }
    };
    Ok(Member { kind, attributes })
}

/// The ids of the names met so far: thousands of members share a few.
#[derive(Default)]
struct Owners {
    users: HashMap<Vec<u8>, Option<u32>>,
    groups: HashMap<Vec<u8>, Option<u32>>,
}

impl Owners {
    /// By name where this host knows it, otherwise by number.
    fn of(&mut self, header: &Header, records: &Records) -> Result<(u32, u32)> {
        let number = |id: Option<u64>| id.and_then(|id| id.try_into().ok()).unwrap_or(0);
        let user = records.user.as_deref().or(header.username_bytes());
        let group = records.group.as_deref().or(header.groupname_bytes());
        Ok((
            look_up(&mut self.users, user, accounts::uid_of)?
                .unwrap_or_else(|| number(records.uid.or(header.uid().ok()))),
            look_up(&mut self.groups, group, accounts::gid_of)?
                .unwrap_or_else(|| number(records.gid.or(header.gid().ok()))),
        ))
    }
}

fn look_up(
    known: &mut HashMap<Vec<u8>, Option<u32>>,
    name: Option<&[u8]>,
    find: fn(&str) -> Result<Option<u32>>,
) -> Result<Option<u32>> {
    let Some(name) = name else { return Ok(None) };
    if let Some(id) = known.get(name) {
        return Ok(*id);
    }
    let id = find(&String::from_utf8_lossy(name))?;
    if known.len() < MOST_NAMES_KEPT {
        known.insert(name.into(), id);
    }
    Ok(id)
}
