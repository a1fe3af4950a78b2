//! What is at one path, as far as a later look can tell it from something else.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest, Sha256};

use crate::host::path_text;
use crate::spec::json;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct PathState {
    pub content: Content,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// For a diff; kept only of a small text file that everyone could read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Content {
    Sha256(String),
    /// Size and time, of a file with secrets or of an archive's member. Reading thousands of members
    /// would cost more than unpacking them.
    Stamp(u64, i64, i64),
    /// As [`path_text`] writes it.
    Link(String),
    Folder,
    Special,
}

impl Content {
    pub fn of(bytes: &mut dyn Read) -> io::Result<Self> {
        sha256(bytes).map(Self::Sha256)
    }
}

pub fn sha256(bytes: &mut dyn Read) -> io::Result<String> {
    let (mut hash, mut buffer) = (Sha256::new(), [0; 32 * 1024]);
    while let count @ 1.. = bytes.read(&mut buffer)? {
        hash.update(&buffer[..count]);
    }
    Ok(json::hex(&hash.finalize()))
}

pub fn as_text(bytes: Vec<u8>) -> Option<String> {
    String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
}

impl PathState {
    /// Equal, but for the text that is kept for a diff.
    pub fn is_like(&self, other: &Self) -> bool {
        self.content == other.content
            && (self.mode, self.uid, self.gid) == (other.mode, other.uid, other.gid)
    }

    pub fn is_file(&self) -> bool {
        matches!(self.content, Content::Sha256(_) | Content::Stamp(..))
    }

    pub fn is_still(path: &Path, earlier: Option<&Self>) -> bool {
        Self::again(path, earlier).is_ok_and(|now| now.as_ref() == earlier)
    }

    /// The path as it is now, looked at as closely as `earlier` was.
    pub fn again(path: &Path, earlier: Option<&Self>) -> io::Result<Option<Self>> {
        match earlier {
            Some(Self { content: Content::Sha256(_), .. }) => Self::read(path),
            _ => Self::stamp(path),
        }
    }

    pub fn read(path: &Path) -> io::Result<Option<Self>> {
        Self::read_with_text(path, |_| false)
    }

    /// `keeps_text` is asked of a regular file, and must agree only to a small one.
    pub fn read_with_text(
        path: &Path,
        keeps_text: impl FnOnce(&Metadata) -> bool,
    ) -> io::Result<Option<Self>> {
        let mut text = None;
        let state = Self::look(path, |status| {
            if !keeps_text(status) {
                return Content::of(&mut File::open(path)?);
            }
            let bytes = fs::read(path)?;
            let content = Content::of(&mut &*bytes);
            text = as_text(bytes);
            content
        })?;
        Ok(state.map(|state| Self { text, ..state }))
    }

    pub fn stamp(path: &Path) -> io::Result<Option<Self>> {
        // The paths of an archive's members are kept as text, with escapes.
        let path = &path.to_str().map_or_else(|| path.into(), path_text::decode);
        Self::look(path, |status| {
            Ok(Content::Stamp(status.len(), status.mtime(), status.mtime_nsec()))
        })
    }

    fn look(
        path: &Path,
        regular: impl FnOnce(&Metadata) -> io::Result<Content>,
    ) -> io::Result<Option<Self>> {
        let status = match fs::symlink_metadata(path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(None);
            }
            status => status?,
        };
        let content = match status.file_type() {
            kind if kind.is_file() => regular(&status)?,
            kind if kind.is_symlink() => Content::Link(path_text::encode(&fs::read_link(path)?)),
            kind if kind.is_dir() => Content::Folder,
            _ => Content::Special,
        };
        Ok(Some(Self {
            content,
            mode: status.mode() & 0o7777,
            uid: status.uid(),
            gid: status.gid(),
            text: None,
        }))
    }
}

/// A seal may list very many members of archives, so each is written as six numbers in one string.
/// As an object it would take several times the memory when it is read.
impl Serialize for PathState {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self { content: Content::Stamp(size, seconds, nanos), mode, uid, gid, text: None } => {
                to.collect_str(&format_args!("{size} {seconds} {nanos} {mode} {uid} {gid}"))
            }
            _ => Self::serialize(self, to),
        }
    }
}

impl<'de> Deserialize<'de> for PathState {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Written {
            Short(String),
            Long(#[serde(with = "PathState")] PathState),
        }
        match Written::deserialize(from)? {
            Written::Long(state) => Ok(state),
            Written::Short(text) => from_numbers(&text).ok_or(de::Error::custom("a damaged stamp")),
        }
    }
}

fn from_numbers(text: &str) -> Option<PathState> {
    let [size, seconds, nanos, mode, uid, gid] = Vec::from_iter(text.split(' '))[..] else {
        return None;
    };
    Some(PathState {
        content: Content::Stamp(size.parse().ok()?, seconds.parse().ok()?, nanos.parse().ok()?),
        mode: mode.parse().ok()?,
        uid: uid.parse().ok()?,
        gid: gid.parse().ok()?,
        text: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_is_read_in_its_old_form_and_in_its_short_one() {
        let old = r#"{"content":{"stamp":[5,-1,7]},"mode":420,"uid":1,"gid":2}"#;
        let state: PathState = serde_json::from_str(old).unwrap();
        let short = serde_json::to_string(&state).unwrap();
        assert_eq!(short, r#""5 -1 7 420 1 2""#);
        assert_eq!(serde_json::from_str::<PathState>(&short).unwrap(), state);
    }
}
