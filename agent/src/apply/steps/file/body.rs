//! What a regular file is to hold.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::apply::path_state::Content;
use crate::cloud::download::Download;
use crate::host::atomic::Draft;
use crate::spec::config::{self, Location};
use crate::spec::json;
use crate::spec::secret::{self, NamedSecrets};

/// A template is rendered in memory.
const LARGEST_TEMPLATE: u64 = 8 * 1024 * 1024;
/// A smaller download is hashed in no time when the run ends.
const HASHED_EARLY_FROM: u64 = 32 << 20;

pub(super) enum Body<'a> {
    Bytes(Cow<'a, [u8]>),
    Json(Cow<'a, Value>),
    Downloaded(Download),
}

impl<'a> Body<'a> {
    pub fn is_inline(content: &config::Content) -> bool {
        !matches!(content, config::Content::Link(_) | config::Content::Remote { .. })
    }

    /// For content that stands in the config.
    pub fn inline(content: &'a config::Content, secrets: &NamedSecrets) -> Result<Self> {
        match content {
            config::Content::Bytes(bytes) => Ok(Self::of_bytes(bytes, secrets)),
            config::Content::Json(value) => Self::of_json(value, secrets),
            config::Content::Mustache { template, context } => {
                Self::render(template, context, secrets)
            }
            config::Content::Link(_) => bail!("a link has no content"),
            config::Content::Remote { .. } => bail!("a download has no content in the config"),
        }
    }

    pub fn of_bytes(bytes: &'a [u8], secrets: &NamedSecrets) -> Self {
        Self::Bytes(if secrets.is_empty() {
            bytes.into()
        } else {
            secret::fill(bytes, secrets).into()
        })
    }

    pub fn of_json(value: &'a Value, secrets: &NamedSecrets) -> Result<Self> {
        Ok(Self::Json(match secrets {
            [] => Cow::Borrowed(value),
            _ => Cow::Owned(secret::fill_json(value, secrets)?),
        }))
    }

    pub fn render(template: &str, variables: &Value, secrets: &NamedSecrets) -> Result<Self> {
        let bytes = secret::render(template, variables, secrets)
            .context("Failed to render content as a Mustache template")?;
        Ok(Self::Bytes(bytes.into()))
    }

    pub fn of_download(
        mut download: Download,
        from: &Location,
        variables: Option<&Value>,
        secrets: &NamedSecrets,
    ) -> Result<Self> {
        if variables.is_none() && secrets.is_empty() {
            return Ok(Self::Downloaded(download));
        }
        let kind = if variables.is_some() { "a Mustache template" } else { "a file with secrets" };
        ensure!(
            download.size <= LARGEST_TEMPLATE,
            "{from} is over the limit of {} MiB for {kind}",
            LARGEST_TEMPLATE >> 20
        );
        let mut bytes = Vec::new();
        download.file.read_to_end(&mut bytes)?;
        let Some(variables) = variables else {
            return Ok(Self::Bytes(secret::fill(&bytes, secrets).into()));
        };
        let template = String::from_utf8(bytes)
            .with_context(|| format!("{from} is not UTF-8 text, as a Mustache template must be"))?;
        Self::render(&template, variables, secrets)
    }

    /// Whether the file at `path`, which has this length, holds it.
    pub fn is_in(&self, path: &Path, length: u64) -> io::Result<bool> {
        match self {
            Self::Bytes(bytes) => Ok(length == bytes.len() as u64 && fs::read(path)? == **bytes),
            // A stack hands the same object back in any key order, and that is no change.
            Self::Json(value) if length == json::one_line(value).len() as u64 => {
                let old = fs::read(path)?;
                Ok(json::parse(&old).is_ok_and(|parsed| {
                    parsed == **value && json::one_line(&parsed).as_bytes() == old
                }))
            }
            Self::Downloaded(download) if length == download.size => {
                are_same(&download.file, File::open(path)?)
            }
            Self::Json(_) | Self::Downloaded(_) => Ok(false),
        }
    }

    /// Like [`Self::is_in`], but a download has been checked as it came, and is not read once more.
    pub fn has_arrived(&self, path: &Path, length: u64) -> io::Result<bool> {
        match self {
            Self::Downloaded(download) => Ok(length == download.size),
            _ => self.is_in(path, length),
        }
    }

    pub fn fill(&self, draft: &mut Draft) -> io::Result<()> {
        match self {
            Self::Downloaded(download) => draft.fill_from(download.file.try_clone()?),
            _ => draft.file.write_all(&self.bytes()?),
        }
    }

    /// Unlike [`Self::fill`], this never gives a download's own file away.
    pub fn copy_to(&self, to: &mut impl Write) -> io::Result<()> {
        let Self::Downloaded(download) = self else { return to.write_all(&self.bytes()?) };
        let mut file = &download.file;
        file.rewind()?;
        io::copy(&mut file, to).map(drop)
    }

    pub fn hash(&self) -> io::Result<Content> {
        match self {
            Self::Downloaded(download) => Content::of(&mut FromStart(&download.file, 0)),
            _ => Content::of(&mut &*self.bytes()?),
        }
    }

    /// Hashes a large download beside `work`, which mostly waits for the disk to take it.
    pub fn hash_while<T>(&self, work: impl FnOnce() -> T) -> (T, Option<Content>) {
        if !matches!(self, Self::Downloaded(Download { size: HASHED_EARLY_FROM.., .. })) {
            return (work(), None);
        }
        thread::scope(|scope| {
            let hasher = thread::Builder::new().spawn_scoped(scope, || self.hash().ok());
            (work(), hasher.ok().and_then(|hasher| hasher.join().ok()?))
        })
    }

    pub fn bytes(&self) -> io::Result<Cow<'_, [u8]>> {
        match self {
            Self::Bytes(bytes) => Ok(Cow::Borrowed(bytes)),
            Self::Json(value) => Ok(json::one_line(value).into_bytes().into()),
            Self::Downloaded(download) => {
                let (mut file, mut bytes) = (&download.file, Vec::new());
                file.rewind()?;
                file.read_to_end(&mut bytes)?;
                Ok(bytes.into())
            }
        }
    }
}

/// Reads a file without moving its position, which another thread may be using.
struct FromStart<'a>(&'a File, u64);

impl Read for FromStart<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(file, offset) = self;
        file.read_at(buffer, *offset).inspect(|count| *offset += *count as u64)
    }
}

/// Both have the same length.
fn are_same(mut new: &File, mut old: File) -> io::Result<bool> {
    new.rewind()?;
    let (mut ours, mut theirs) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    while let count @ 1.. = new.read(&mut ours)? {
        if old.read_exact(&mut theirs[..count]).is_err() || ours[..count] != theirs[..count] {
            return Ok(false);
        }
    }
    Ok(true)
}
