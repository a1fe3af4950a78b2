//! The private folders in which an archive's files wait.
//!
//! A file waits where a rename can take it to its place and leave it as if it had been made there.
//! So there is one folder for each file system, and for each group or ACL that new files inherit.

use std::fs::File;
use std::io::{self, BufRead, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, openat, renameat};
use nix::sys::stat::Mode;
use nix::unistd::{Whence, lseek};

use super::attributes::Attributes;
use super::room::Room;
use crate::host::atomic;
use crate::host::heritage::Heritage;

/// A file that waits. Its name is a number, so no name from an archive is used before its check.
#[derive(Debug, Clone, Copy)]
pub(super) struct Staged {
    room: u32,
    number: u32,
    pub size: u64,
    /// Whether it has the archive's mode, owner and time already.
    pub has_attributes: bool,
}

impl Staged {
    /// For a file that has all its content and is still open. Most need not be opened again after this.
    pub fn filled(self, size: u64, file: &File, attributes: Attributes) -> Self {
        // Some do, and only root could open one that its owner may not read.
        let has_attributes = attributes.mode & 0o400 != 0 && attributes.set(file).is_ok();
        Self { size, has_attributes, ..self }
    }

    /// For a file that is to get others than the archive's.
    pub fn without_attributes(self) -> Self {
        Self { has_attributes: false, ..self }
    }
}

/// The room for a folder that hands nothing on, and so also for the folders that are made in it.
#[derive(Clone, Copy)]
pub(super) struct PlainRoom(u32);

/// Dropping it leaves nothing.
pub(super) struct Staging {
    target: PathBuf,
    rooms: Vec<Room>,
    /// The folder that was looked at last, and its room. Most members share their neighbour's.
    last: Option<(PathBuf, u32)>,
    /// The folder that was found missing last, and the room for all below it.
    missing: Option<(PathBuf, u32)>,
    count: u32,
}

impl Staging {
    pub fn new(target: &Path) -> Self {
        Self { target: target.into(), rooms: Vec::new(), last: None, missing: None, count: 0 }
    }

    /// A file for the member of this name. The name only hints at where it will go.
    pub fn create(&mut self, name: &Path) -> Result<(Staged, File)> {
        let room = self.likely_room(name)?;
        Ok(self.create_in(room)?)
    }

    fn likely_room(&mut self, name: &Path) -> Result<u32> {
        if let Some((missing, room)) = &self.missing
            && self.target.starts_with(missing)
        {
            return Ok(*room);
        }
        let folder = self.likely_folder(name);
        match (&self.last, &self.missing) {
            (Some((last, room)), _) if *last == folder => return Ok(*room),
            (_, Some((missing, room))) if folder.starts_with(missing) => return Ok(*room),
            _ => {}
        }
        if folder.is_dir() {
            return self.room_for(&folder);
        }
        // From the top, since a name may be thousands of folders deep.
        let above = Vec::from_iter(folder.ancestors());
        let missing = above.into_iter().rfind(|above| !above.is_dir()).unwrap_or(&folder);
        let room = self.room_for(atomic::folder_of(missing))?;
        self.missing = Some((missing.into(), room));
        Ok(room)
    }

    /// It stops at `..`, so as not to lie outside the target.
    fn likely_folder(&self, name: &Path) -> PathBuf {
        let (folder, mut path) = (name.parent().unwrap_or(name), self.target.clone());
        for part in folder.strip_prefix(&self.target).unwrap_or(folder).components() {
            match part {
                Component::CurDir => {}
                Component::Normal(name) => path.push(name),
                _ => break,
            }
        }
        path
    }

    fn room_for(&mut self, folder: &Path) -> Result<u32> {
        if let Some((last, room)) = &self.last
            && last.as_os_str() == folder.as_os_str()
        {
            return Ok(*room);
        }
        let heritage = Heritage::of(folder)
            .with_context(|| format!("could not look at {}", folder.display()))?;
        let room = match self.rooms.iter().position(|room| room.heritage == heritage) {
            Some(known) => known,
            None => {
                self.rooms.push(Room::make(folder, heritage)?);
                self.rooms.len() - 1
            }
        } as u32;
        self.last = Some((folder.into(), room));
        Ok(room)
    }

    /// For when a folder gets another mode or group, and so may hand on something else.
    pub fn forget_last_folder(&mut self) {
        self.last = None;
    }

    pub fn plain_room_for(&self, folder: &Path) -> Option<PlainRoom> {
        let mut plain = (0..).zip(&self.rooms).filter(|(_, it)| it.heritage.is_plain()).peekable();
        plain.peek()?;
        let heritage = Heritage::of(folder).ok()?;
        plain.find(|(_, room)| room.heritage == heritage).map(|(room, _)| PlainRoom(room))
    }

    fn create_in(&mut self, room: u32) -> io::Result<(Staged, File)> {
        self.count += 1;
        let staged = Staged { room, number: self.count, size: 0, has_attributes: false };
        Ok((staged, self.open_with(staged, OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL)?))
    }

    /// Gives a file in the room for `path`: this one, a copy if the hint was wrong, or an empty one.
    /// `known` spares the look at the path's folder.
    pub fn bring_near(
        &mut self,
        staged: Option<Staged>,
        path: &Path,
        known: Option<PlainRoom>,
    ) -> Result<Staged> {
        let room = match known {
            Some(PlainRoom(room)) => room,
            None => self.room_for(atomic::folder_of(path))?,
        };
        let Some(staged) = staged else { return Ok(self.create_in(room)?.0) };
        if room == staged.room {
            return Ok(staged);
        }
        let (near, mut copy) = self.create_in(room)?;
        copy_keeping_holes(&mut self.open(staged)?, &mut copy)?;
        let flags = nix::unistd::UnlinkatFlags::NoRemoveDir;
        nix::unistd::unlinkat(&self.room(staged).folder, &*staged.number.to_string(), flags)?;
        Ok(Staged { size: staged.size, ..near })
    }

    fn room(&self, staged: Staged) -> &Room {
        &self.rooms[staged.room as usize]
    }

    pub fn is_labelled(&self, staged: Staged) -> bool {
        self.room(staged).heritage.has_label()
    }

    pub fn open(&self, staged: Staged) -> io::Result<File> {
        self.open_with(staged, OFlag::O_RDONLY)
    }

    fn open_with(&self, staged: Staged, flags: OFlag) -> io::Result<File> {
        let (name, mode) = (staged.number.to_string(), Mode::S_IRUSR | Mode::S_IWUSR);
        Ok(openat(&self.room(staged).folder, &*name, flags | OFlag::O_CLOEXEC, mode)?.into())
    }

    /// Has [`Staging::flush`] cover this file.
    pub fn include_in_flush(&mut self, staged: Staged) {
        self.rooms[staged.room as usize].must_flush = true;
    }

    /// One call for a whole file system costs far less than one for each of thousands of files.
    pub fn flush(&self) -> Result<()> {
        for room in self.rooms.iter().filter(|room| room.must_flush) {
            nix::unistd::syncfs(&room.folder).with_context(|| {
                format!("could not flush {}", atomic::folder_of(&room.path).display())
            })?;
        }
        Ok(())
    }

    pub fn move_out(&self, staged: Staged, path: &Path) -> io::Result<()> {
        Ok(renameat(&self.room(staged).folder, &*staged.number.to_string(), AT_FDCWD, path)?)
    }
}

pub(super) fn copy_keeping_holes(from: &mut File, to: &mut File) -> io::Result<()> {
    let mut end = 0;
    loop {
        let start = match lseek(&*from, end, Whence::SeekData) {
            Err(Errno::ENXIO) => return to.set_len(from.metadata()?.len()),
            start => start?,
        };
        end = lseek(&*from, start, Whence::SeekHole)?;
        from.seek(SeekFrom::Start(start.cast_unsigned()))?;
        to.seek(SeekFrom::Start(start.cast_unsigned()))?;
        io::copy(&mut from.take(end.abs_diff(start)), to)?;
    }
}

/// Copies exactly `length` bytes to an offset of a new file.
pub(super) fn copy_exactly(
    content: impl BufRead,
    length: u64,
    file: &File,
    offset: u64,
) -> io::Result<()> {
    let mut content = content.take(length);
    let mut done = 0;
    while done < length {
        let bytes = content.fill_buf()?;
        let count = bytes.len();
        if count == 0 {
            return Err(io::Error::new(ErrorKind::UnexpectedEof, "the archive ends too early"));
        }
        file.write_all_at(bytes, offset.saturating_add(done))?;
        content.consume(count);
        done += count as u64;
    }
    Ok(())
}
