//! Configures a host from CloudFormation metadata, and signals the result.
//!
//! Data flows one way: command line, metadata, typed config, plan, host, journal, report and signal.

pub mod aws;
pub mod check;
pub mod cli;
pub mod config;
pub mod discovery;
pub mod download;
pub mod engine;
pub mod failure;
pub mod gates;
pub mod heat;
pub mod host;
pub mod hup;
pub mod image;
pub mod ini;
pub mod install;
pub mod journal;
pub mod json;
pub mod lint;
pub mod logs;
pub mod metadata;
pub mod mustache;
pub mod net;
pub mod nss;
pub mod optparse;
pub mod plan;
pub mod preview;
pub mod rehearse;
pub mod report;
pub mod request;
pub mod screen;
pub mod secrets;
pub mod signal;
pub mod snapshot;
pub mod steps;
pub mod supervise;
pub mod teardown;
pub mod template;
pub mod tools;
pub mod watch;
