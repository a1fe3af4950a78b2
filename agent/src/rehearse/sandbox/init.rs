//! The first process of a throw-away host: it moves into the new root, installs the tools, and reaps orphans.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{self, ExitCode};
use std::thread;

use anyhow::{Context, Result};
use nix::mount::{MntFlags, MsFlags, umount2};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::stat::{Mode, umask};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{chdir, pivot_root};

use super::root::{MERGED, bind_read_only, mount_new};
use crate::rehearse::stand_in;

pub const NAME: &str = "cfn-rehearsal-init";
pub const READY: &str = "ready";
pub const AGENT: &str = "/opt/aws/bin/cfn-agent";
/// The stand-ins have a name of their own for the executable, so that they outlive `cfn-agent uninstall`.
const STAND_IN: &str = "/opt/aws/stand-in";
const TOOLS: [&str; 5] = ["cfn-agent", "cfn-init", "cfn-signal", "cfn-get-metadata", "cfn-hup"];

pub fn main(name: &str) -> Option<ExitCode> {
    if name != NAME || process::id() != 1 {
        return None;
    }
    if let Err(error) = prepare().and_then(|()| serve()) {
        let _ = writeln!(io::stdout(), "{error:#}");
    }
    Some(ExitCode::FAILURE)
}

fn prepare() -> Result<()> {
    let mut executable = File::open("/proc/self/exe").context("cannot read the executable")?;
    change_root()?;
    umask(Mode::from_bits_truncate(0o022));
    install_tools(&mut executable).context("cannot install the tools")?;
    for folder in
        ["/run/lock", "/run/systemd/system", "/etc/systemd/system", "/var/log", stand_in::STATE]
    {
        fs::create_dir_all(folder).with_context(|| format!("cannot create {folder}"))?;
    }
    // sudo and `hostname -f` look the host's own name up.
    let hosts = fs::read_to_string("/etc/hosts").unwrap_or_default();
    vacate(Path::new("/etc/hosts"))?;
    fs::write("/etc/hosts", format!("127.0.0.1 localhost\n127.0.1.1 {}\n{hosts}", super::HOSTNAME))
        .context("cannot write /etc/hosts")
}

fn change_root() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNS).context("cannot create a mount namespace")?;
    chdir(MERGED).context("cannot find the new root")?;
    mount_new("proc", Path::new("proc"), MsFlags::empty(), "")?;
    // These are the machine's, in any namespace.
    for settings in ["proc/sys", "proc/sysrq-trigger", "proc/irq"].map(Path::new) {
        if settings.exists() {
            bind_read_only(settings, settings)?;
        }
    }
    // Stacks the old root on the new one, from where it is taken away.
    pivot_root(".", ".").context("cannot change the root")?;
    umount2(".", MntFlags::MNT_DETACH).context("cannot let go of the machine's root")?;
    Ok(chdir("/")?)
}

fn install_tools(executable: &mut File) -> io::Result<()> {
    vacate(Path::new(AGENT))?;
    io::copy(executable, &mut File::create(AGENT)?)?;
    fs::set_permissions(AGENT, Permissions::from_mode(0o755))?;
    vacate(Path::new(STAND_IN))?;
    fs::hard_link(AGENT, STAND_IN)?;
    for folder in ["/opt/aws/bin", "/usr/bin", "/usr/local/bin"] {
        for path in TOOLS.map(|tool| Path::new(folder).join(tool)) {
            if path != Path::new(AGENT) {
                link(AGENT, &path)?;
            }
        }
    }
    for folder in super::PATH.split(':') {
        for path in stand_in::PROGRAMS.map(|program| Path::new(folder).join(program)) {
            if !folder.starts_with("/usr/local") || path.exists() {
                link(STAND_IN, &path)?;
            }
        }
    }
    Ok(())
}

fn link(target: &str, path: &Path) -> io::Result<()> {
    vacate(path)?;
    symlink(target, path)
}

fn vacate(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            path.parent().map_or(Ok(()), fs::create_dir_all)
        }
        result => result,
    }
}

fn serve() -> Result<()> {
    let child_ended = SigSet::from(Signal::SIGCHLD);
    child_ended.thread_block()?;
    // Standard input closes when the caller ends, however it ends.
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(0);
    });
    writeln!(io::stdout(), "{READY}")?;
    loop {
        child_ended.wait()?;
        while waitpid(None, Some(WaitPidFlag::WNOHANG))
            .is_ok_and(|status| status != WaitStatus::StillAlive)
        {}
    }
}
