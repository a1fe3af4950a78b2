//! Configures a host from CloudFormation metadata, and signals the result.
//!
//! Data flows one way: command line, metadata, typed config, plan, host, journal, report and signal.

pub mod cli;
pub mod config;
pub mod host;
pub mod json;
pub mod logs;
pub mod nss;
pub mod plan;
pub mod rehearse;
pub mod screen;
pub mod secrets;
pub mod steps;
pub mod template;
