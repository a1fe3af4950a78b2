//! The files that steer the fake, and those in which it logs.

use std::collections::HashMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use cfn_agent::for_tests::fake_aws::secrets::Secrets;
use cfn_agent::for_tests::fake_aws::{Instance, Resource, Signal, World};
use jiff::{SignedDuration, Timestamp};
use md5::{Digest, Md5};

const INSTANCE: &str = "i-00000000000000001";

/// A file's inode, size and time of change.
type Version = (u64, u64, i64, i64);

pub struct Folder {
    root: PathBuf,
    /// Held by whoever reads a file and then changes it: a fault, a count, the signals.
    pub turn: Mutex<()>,
    etags: Mutex<HashMap<Version, String>>,
}

impl Folder {
    /// Adds what is missing, and keeps what is there.
    pub fn create(root: &Path) -> io::Result<Self> {
        let folder =
            Self { root: root.to_owned(), turn: Mutex::default(), etags: Mutex::default() };
        for name in ["resources", "faults", "late", "s3", "web", "secrets"] {
            fs::create_dir_all(folder.path(name))?;
        }
        for name in [
            "resources/Template",
            "resources/Group",
            "signals",
            "refused-signals",
            "requests",
            "group-calls",
        ] {
            folder.open_log(name)?;
        }
        Ok(folder)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub fn setting(&self, name: &str, default: &str) -> String {
        fs::read_to_string(self.path(name)).as_deref().unwrap_or(default).trim().to_owned()
    }

    pub fn number(&self, name: &str) -> u64 {
        self.setting(name, "0").parse().unwrap_or(0)
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::now()
            + SignedDuration::from_secs(self.number("clock-ahead-seconds").cast_signed())
    }

    pub fn log(&self, name: &str, line: &str) -> io::Result<()> {
        self.open_log(name)?
            .write_all(format!("{}\n", line.trim_end().replace('\n', " ")).as_bytes())
    }

    fn open_log(&self, name: &str) -> io::Result<File> {
        OpenOptions::new().create(true).append(true).open(self.path(name))
    }

    pub fn take_fault(&self, topic: &str) -> io::Result<Option<String>> {
        let _turn = self.turn.lock();
        let name = format!("faults/{topic}");
        let queue = self.setting(&name, "");
        let mut words = queue.split_whitespace();
        let Some(first) = words.next() else { return Ok(None) };
        fs::write(self.path(&name), Vec::from_iter(words).join(" ") + " ")?;
        Ok(Some(first.to_owned()))
    }

    /// Whether this request is too early for `thing`. A number counts requests; other text lasts until its file goes.
    pub fn is_late(&self, thing: &str) -> io::Result<bool> {
        let name = format!("late/{thing}");
        match self.setting(&name, "0").parse::<u64>() {
            Ok(0) => Ok(false),
            Ok(count) => self.replace(&name, &(count - 1).to_string()).map(|()| true),
            Err(_) => Ok(true),
        }
    }

    /// Changes a setting so that no reader finds it empty.
    pub fn replace(&self, name: &str, value: &str) -> io::Result<()> {
        fs::write(self.path("replacement"), format!("{value}\n"))?;
        fs::rename(self.path("replacement"), self.path(name))
    }

    /// The MD5 of a file, computed once for each version of it.
    pub fn etag(&self, mut file: &File) -> io::Result<String> {
        let facts = file.metadata()?;
        let version = (facts.ino(), facts.len(), facts.ctime(), facts.ctime_nsec());
        let mut known = self.etags.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        if let Some(etag) = known.get(&version) {
            return Ok(etag.clone());
        }
        let (mut digest, mut buffer) = (Md5::new(), vec![0; 1 << 16]);
        while let length @ 1.. = file.read(&mut buffer)? {
            digest.update(&buffer[..length]);
        }
        let etag = format!("\"{}\"", super::signature::hex(&digest.finalize()));
        known.insert(version, etag.clone());
        Ok(etag)
    }

    pub fn world(&self) -> io::Result<World> {
        let (account, region, stack_name) = (
            "123456789012".to_owned(),
            self.setting("region", "eu-west-1"),
            self.setting("stack", "shop"),
        );
        let mut names: Vec<_> = fs::read_dir(self.path("resources"))?
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect();
        names.retain(|name| !name.contains('.'));
        names.sort();
        Ok(World {
            region_is_made_up: false,
            stack_id: format!(
                "arn:aws:cloudformation:{region}:{account}:stack/{stack_name}/00000000-0000-0000-0000-000000000000"
            ),
            stack_status: self.setting("stack-status", "CREATE_IN_PROGRESS"),
            resources: names.into_iter().map(|name| self.resource(name)).collect(),
            instance: self.instance(),
            signals: self.setting("signals", "").lines().filter_map(parse_signal).collect(),
            group_calls: Vec::new(),
            secrets: Secrets::default(),
            account,
            region,
            stack_name,
        })
    }

    pub fn optional(&self, name: &str, default: &str) -> Option<String> {
        Some(self.setting(name, default)).filter(|value| !value.is_empty())
    }

    fn instance(&self) -> Instance {
        let tags = self.setting("tags", "");
        Instance {
            id: self.setting("instance-id", INSTANCE),
            role: self.optional("role", "web"),
            role_has_any_name: false,
            launch_configuration: self.optional("launch-configuration", ""),
            tags: tags
                .lines()
                .filter_map(|line| line.split_once('='))
                .map(|(key, value)| (key.to_owned(), value.to_owned()))
                .collect(),
            tags_in_metadata: self.setting("tags-in-imds", "yes") == "yes",
            target_state: self.optional("target-state", ""),
            group_state: self.setting("group-state", "Pending:Wait"),
            target_health: self.setting("target-health", "healthy"),
            user_data: Vec::new(),
        }
    }

    pub fn resource(&self, name: String) -> Resource {
        let nested = format!("arn:aws:cloudformation:eu-west-1:123456789012:stack/{name}/1");
        let (kind, id, status) = if name.ends_with("Template") {
            ("AWS::EC2::LaunchTemplate", "lt-00000000000000001", "CREATE_COMPLETE")
        } else if name.ends_with("Group") {
            ("AWS::AutoScaling::AutoScalingGroup", "shop-group", "CREATE_IN_PROGRESS")
        } else if name.ends_with("Stack") {
            ("AWS::CloudFormation::Stack", nested.as_str(), "CREATE_COMPLETE")
        } else {
            ("AWS::EC2::Instance", INSTANCE, "CREATE_IN_PROGRESS")
        };
        Resource {
            kind: self.setting(&format!("resources/{name}.type"), kind),
            physical_id: self.setting(&format!("resources/{name}.id"), id),
            status: self.setting(&format!("resources/{name}.status"), status),
            metadata: self.optional(&format!("resources/{name}"), ""),
            logical_id: name,
        }
    }
}

fn parse_signal(line: &str) -> Option<Signal> {
    let mut words = line.split(' ').map(str::to_owned);
    Some(Signal {
        received: std::time::Instant::now(),
        target: words.next()?,
        status: words.next()?,
        unique_id: words.next()?,
        reason: String::new(),
        refusal: None,
    })
}
