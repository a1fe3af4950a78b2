//! Keeps what a bake overwrites, and puts it back.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use crate::apply::path_state::{Content, PathState};
use crate::host::atomic::{self, Draft};
use crate::host::path_text;
use crate::host::paths::{self, ORIGINALS_FOLDER};
use crate::spec::json;

/// For all the copies of one bake, which every instance of the image carries.
pub const ROOM: u64 = 64 << 20;

/// What is at the path. A file is copied, if there is `room` left for it.
pub fn keep(path: &Path, room: &mut u64) -> anyhow::Result<Option<PathState>> {
    let state = PathState::stamp(path)?;
    if let Some(state @ PathState { content: Content::Stamp(size, ..), .. }) = &state {
        let copy = copy_of(path);
        if size > room {
            let _ = fs::remove_file(copy);
        } else {
            *room -= size;
            paths::make_state_folder()?;
            fs::create_dir_all(ORIGINALS_FOLDER)?;
            // Only root can enter the folder, but a copy should not be a setuid program all the same.
            duplicate(path, &copy, state, state.mode & 0o777)?;
        }
    }
    Ok(state)
}

/// A folder that is not empty stays.
pub fn restore(place: &Path, original: Option<&PathState>) -> io::Result<()> {
    let is_folder = fs::symlink_metadata(place).is_ok_and(|status| status.is_dir());
    let Some(original) = original else {
        return match if is_folder { fs::remove_dir(place) } else { fs::remove_file(place) } {
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(()),
            removed => removed,
        };
    };
    let (uid, gid) = (Some(original.uid), Some(original.gid));
    if is_folder && original.content != Content::Folder {
        fs::remove_dir(place)?;
    }
    match &original.content {
        Content::Folder => {
            if !is_folder {
                let _ = fs::remove_file(place);
                fs::create_dir(place)?;
            }
            lchown(place, uid, gid)?;
            fs::set_permissions(place, Permissions::from_mode(original.mode))
        }
        Content::Link(target) => atomic::replace_with(place, |name| {
            symlink(path_text::decode(target), name).and_then(|()| lchown(name, uid, gid))
        }),
        Content::Stamp(..) if copy_of(place).exists() => {
            duplicate(&copy_of(place), place, original, original.mode)
        }
        _ => Err(io::Error::other("the image has no copy of what was there before")),
    }
}

/// Puts back the folder that a link has moved to `PATH.bak`.
pub fn move_back(place: &Path) -> io::Result<()> {
    let aside = place.with_added_extension("bak");
    if !fs::symlink_metadata(&aside).is_ok_and(|status| status.is_dir()) {
        return Err(io::Error::other("the folder that was there before is gone"));
    }
    // If this fails, so does the renaming.
    let _ = fs::remove_file(place);
    fs::rename(aside, place)
}

fn copy_of(path: &Path) -> PathBuf {
    Path::new(ORIGINALS_FOLDER).join(json::digest(&path_text::encode(path).into()))
}

/// With its time and extended attributes, which hold its ACL and its SELinux label.
fn duplicate(from: &Path, to: &Path, owner: &PathState, mode: u32) -> io::Result<()> {
    let (mut source, mut draft) = (File::open(from)?, Draft::beside(to)?);
    io::copy(&mut source, &mut draft.file)?;
    draft.set_access(Some(owner.uid), Some(owner.gid), mode)?;
    for name in xattr::list(from).into_iter().flatten() {
        if let Some(value) = xattr::get(from, &name)? {
            xattr::FileExt::set_xattr(&draft.file, &name, &value)?;
        }
    }
    draft.file.set_modified(source.metadata()?.modified()?)?;
    draft.file.sync_data()?;
    draft.publish()
}
