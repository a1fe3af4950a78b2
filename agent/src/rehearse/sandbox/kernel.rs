//! The system calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::libc;

use super::Network;

const CAP_NET_ADMIN: libc::c_ulong = 12;
/// Capabilities that no namespace confines: SYS_MODULE, SYS_RAWIO, SYS_PACCT, SYS_BOOT, SYS_TIME,
/// AUDIT_CONTROL, MAC_ADMIN and SYSLOG.
const MACHINE_WIDE: [libc::c_ulong; 8] = [16, 17, 20, 22, 25, 30, 33, 34];

/// Takes from the programs that this thread starts the power to load modules, set the clock, and the like.
pub fn give_up_machine_wide_powers(network: Network) -> nix::Result<()> {
    let firewall = (network == Network::Shared).then_some(CAP_NET_ADMIN);
    for capability in MACHINE_WIDE.into_iter().chain(firewall) {
        // SAFETY: this call takes integers only.
        Errno::result(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability, 0, 0, 0) })?;
    }
    Ok(())
}

/// Starts the command in a session of its own, as at boot: it can neither read the terminal nor see Ctrl-C.
pub fn without_terminal(command: &mut Command) {
    // SAFETY: `setsid` is async-signal-safe, and the closure allocates nothing.
    unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) };
}

pub fn raise_loopback() -> io::Result<()> {
    configure(c"lo", libc::SIOCSIFFLAGS, |request| {
        request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short
    })
}

pub fn add_loopback_address(address: Ipv4Addr) -> io::Result<()> {
    for (operation, value) in
        [(libc::SIOCSIFADDR, address), (libc::SIOCSIFNETMASK, Ipv4Addr::BROADCAST)]
    {
        // The layout of `sockaddr_in`: two bytes of port, then the address.
        let mut sa_data = [0; 14];
        for (slot, byte) in sa_data.iter_mut().skip(2).zip(value.octets()) {
            *slot = byte as libc::c_char;
        }
        let value = libc::sockaddr { sa_family: libc::AF_INET as libc::sa_family_t, sa_data };
        configure(c"lo:1", operation, |request| request.ifr_ifru.ifru_addr = value)?;
    }
    Ok(())
}

fn configure(
    interface: &CStr,
    operation: libc::c_ulong,
    fill: impl FnOnce(&mut libc::ifreq),
) -> io::Result<()> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    // SAFETY: `ifreq` is plain data, for which all zeroes are valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (slot, byte) in request.ifr_name.iter_mut().zip(interface.to_bytes()) {
        *slot = *byte as libc::c_char;
    }
    fill(&mut request);
    // SAFETY: the socket is open, and each operation used here reads one `ifreq`.
    Errno::result(unsafe {
        libc::ioctl(socket.as_raw_fd(), operation as libc::Ioctl, &raw const request)
    })?;
    Ok(())
}
