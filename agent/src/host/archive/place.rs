//! Moves checked members to their places. Each file appears whole, with its owner and mode.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};
use nix::fcntl::AT_FDCWD;
use nix::libc;
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat, mknod};

use super::attributes::Attributes;
use super::layout::Layout;
use super::member::{Kind, Member};
use super::path_tree::PathId;
use super::placed::{Placed, Shape};
use super::staging::{PlainRoom, Staged, Staging, copy_keeping_holes};
use crate::host::atomic::{self, Draft};
use crate::host::{cores, label};

/// What a folder's owner needs to fill it.
const OWNER_ALL: u32 = 0o700;
/// Flushing a whole file system also waits for all that other programs have written to it.
const MOST_FLUSHED_SINGLY: usize = 8;

pub(super) fn all(mut layout: Layout, mut staging: Staging) -> Result<Placed> {
    let unfinished = prepare_all(&mut layout, &mut staging)?;
    // A power loss must not leave a name without its content.
    staging.flush()?;
    let mut hard_links = HashMap::new();
    for placement in &layout.placements {
        let Some(Member { kind, attributes }) = layout.member(placement) else { continue };
        if matches!(kind, Kind::Folder) {
            continue;
        }
        let path = &layout.paths.path(placement.path);
        if let Kind::HardLink(original) = kind {
            hard_links.insert(placement.path, Shape::at(original).with_context(|| failed(path))?);
        }
        put(path, kind, *attributes, &staging).with_context(|| failed(path))?;
    }
    drop(staging);
    finish_folders(&layout, unfinished)?;
    Ok(Placed::new(layout, hard_links))
}

fn failed(path: &Path) -> String {
    format!("could not write {}", path.display())
}

/// Does all that can be done before anything is replaced. Returns the folders that lack their last mode.
fn prepare_all(layout: &mut Layout, staging: &mut Staging) -> Result<Vec<(PathId, Attributes)>> {
    let members = layout.placements.iter().filter_map(|placement| layout.member(placement));
    let files = members.filter(|member| matches!(member.kind, Kind::File(_)));
    let flush_each = files.count() <= MOST_FLUSHED_SINGLY;
    let (mut rooms_of_new_folders, mut unfinished) = (HashMap::new(), Vec::new());
    for placement in &layout.placements {
        let path = &layout.paths.path(placement.path);
        let room = rooms_of_new_folders.get(&layout.paths.parent(placement.path)).copied();
        let Some(index) = placement.member else {
            make_folder(path).with_context(|| failed(path))?;
            let room = room.or_else(|| staging.plain_room_for(atomic::folder_of(path)));
            rooms_of_new_folders.extend(room.map(|room| (placement.path, room)));
            continue;
        };
        let member = &mut layout.members[index as usize];
        if !matches!(member.kind, Kind::Folder) {
            prepare(path, member, placement.replaces, flush_each, room, staging)
                .with_context(|| failed(path))?;
            continue;
        }
        let attributes = member.attributes;
        prepare_folder(path, attributes, staging).with_context(|| failed(path))?;
        if attributes.mode & libc::S_ISGID != 0 {
            rooms_of_new_folders.remove(&placement.path);
        }
        if placement.is_final && attributes.mode & OWNER_ALL != OWNER_ALL {
            unfinished.push((placement.path, attributes));
        }
    }
    Ok(unfinished)
}

/// Until it is filled, its owner must be able to write.
fn prepare_folder(path: &Path, attributes: Attributes, staging: &mut Staging) -> io::Result<()> {
    let (found, mode) = (fs::symlink_metadata(path)?, attributes.mode | OWNER_ALL);
    let has_owner = attributes.owner.is_none_or(|owner| owner == (found.uid(), found.gid()));
    if has_owner && found.mode() == libc::S_IFDIR | mode {
        return Ok(());
    }
    staging.forget_last_folder();
    set_on_folder(path, Attributes { mode, modified: None, ..attributes })
}

fn prepare(
    path: &Path,
    Member { kind, attributes }: &mut Member,
    replaces: bool,
    flush_each: bool,
    room: Option<PlainRoom>,
    staging: &mut Staging,
) -> Result<()> {
    match kind {
        Kind::File(content) => {
            let staged = *content.insert(staging.bring_near(*content, path, room)?);
            if !flush_each {
                staging.include_in_flush(staged);
            }
            let needs_label = replaces || staging.is_labelled(staged);
            if staged.has_attributes && !flush_each && !needs_label {
                return Ok(());
            }
            let file = staging.open(staged)?;
            if flush_each {
                file.sync_data()?;
            }
            if replaces {
                take_over(path, &file, attributes)?;
            }
            if replaces || !staged.has_attributes {
                attributes.set(&file)?;
            }
            if needs_label {
                label::give_to_file(&file, path);
            }
        }
        // The layout lets a link replace a folder only if that is empty.
        Kind::Link(_) if replaces && fs::symlink_metadata(path).is_ok_and(|old| old.is_dir()) => {
            fs::remove_dir(path)?
        }
        Kind::Folder | Kind::Link(_) | Kind::HardLink(_) | Kind::Node { .. } => {}
    }
    Ok(())
}

/// A folder's time changes with its content, and its mode may forbid writing.
fn finish_folders(layout: &Layout, mut unfinished: Vec<(PathId, Attributes)>) -> Result<()> {
    cores::find_map(layout.portions(), |portion| {
        for (path, member) in layout.finals(portion) {
            if let (Kind::Folder, Some(time)) = (&member.kind, member.attributes.modified) {
                let _ = open_folder(&path).and_then(|folder| folder.set_modified(time));
            }
        }
        None::<()>
    });
    // From the inside out, while each can still be reached.
    unfinished.sort_by_key(|(path, _)| Reverse(*path));
    for (path, attributes) in unfinished {
        let path = &layout.paths.path(path);
        set_on_folder(path, attributes).with_context(|| failed(path))?;
    }
    Ok(())
}

/// Keeps what the old file would keep if it were written in place.
fn take_over(path: &Path, file: &File, attributes: &mut Attributes) -> io::Result<()> {
    if let Ok(old) = fs::symlink_metadata(path)
        && old.is_file()
    {
        attributes.owner = attributes.owner.or(Some((old.uid(), old.gid())));
        atomic::copy_acl(path, file)?;
    }
    Ok(())
}

fn put(path: &Path, kind: &Kind, attributes: Attributes, staging: &Staging) -> io::Result<()> {
    match kind {
        Kind::Folder => Ok(()),
        Kind::File(staged) => {
            put_file(staged.ok_or(ErrorKind::NotFound)?, path, attributes, staging)
        }
        Kind::HardLink(original) => {
            // No hard link can cross mounts or replace one, and some file systems have none.
            atomic::replace_with(path, |new| fs::hard_link(original, new)).or_else(|error| {
                match Shape::at(original)? {
                    Shape::File(_) => put_copy(open_file(original)?, path, attributes),
                    Shape::Link(to) => put(path, &Kind::Link(to), attributes, staging),
                    Shape::Folder | Shape::Node(_) => Err(error),
                }
            })
        }
        Kind::Link(to) => atomic::replace_with(path, |new| {
            symlink(to, new)?;
            attributes.set_without_following(new);
            label::give_to_entry(new, path);
            Ok(())
        }),
        Kind::Node { file_type, device } => atomic::replace_with(path, |new| {
            mknod(new, *file_type, Mode::empty(), *device)?;
            attributes.set_without_following(new);
            label::give_to_entry(new, path);
            let mode = Mode::from_bits_truncate(attributes.mode);
            Ok(fchmodat(AT_FDCWD, new, mode, FchmodatFlags::NoFollowSymlink)?)
        }),
    }
}

fn put_file(
    staged: Staged,
    path: &Path,
    attributes: Attributes,
    staging: &Staging,
) -> io::Result<()> {
    match staging.move_out(staged, path) {
        // The path itself is a mount, or lies under a quota of its own.
        Err(error)
            if matches!(error.kind(), ErrorKind::CrossesDevices | ErrorKind::ResourceBusy) => {}
        result => return result,
    }
    put_copy(staging.open(staged)?, path, attributes)
}

fn put_copy(mut content: File, path: &Path, attributes: Attributes) -> io::Result<()> {
    let mut draft = Draft::beside(path)?;
    copy_keeping_holes(&mut content, &mut draft.file)?;
    if path.exists() {
        atomic::copy_acl(path, &draft.file)?;
    }
    attributes.set(&draft.file)?;
    draft.file.sync_data()?;
    draft.publish()
}

/// Another step may be making it too.
fn make_folder(path: &Path) -> io::Result<()> {
    fs::create_dir(path).or_else(|error| open_folder(path).map(drop).map_err(|_| error))
}

fn open_file(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

fn open_folder(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(path)
}

fn set_on_folder(path: &Path, attributes: Attributes) -> io::Result<()> {
    match attributes.set(&open_folder(path)?) {
        // The top of a network share is often not ours to change, and its content still is.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
        result => result,
    }
}
