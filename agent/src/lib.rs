//! Configures a host from CloudFormation metadata, and signals the result.
//!
//! Data flows one way: command line, metadata, typed config, plan, host, journal, report and signal.

pub mod aws;
pub mod cli;
pub mod config;
pub mod discovery;
pub mod download;
pub mod heat;
pub mod host;
pub mod hup;
pub mod ini;
pub mod install;
pub mod json;
pub mod logs;
pub mod mustache;
pub mod net;
pub mod nss;
pub mod plan;
pub mod rehearse;
pub mod screen;
pub mod secrets;
pub mod signal;
pub mod steps;
pub mod template;
