//! Everything that changes or reads the machine: files, archives, processes, accounts and systemd.

pub mod atomic;
pub mod process;
pub mod process_tree;
pub mod relay;
pub mod accounts;
pub mod stalled_boot;
pub mod systemd;
pub mod archive;
