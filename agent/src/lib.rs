//! Configures a host from CloudFormation metadata, and signals the result.
//!
//! Data flows one way: command line, metadata, typed config, plan, host, journal, report and signal.

pub mod cli;
pub mod config;
pub mod json;
pub mod nss;
pub mod plan;
pub mod secrets;
pub mod template;
pub mod rehearse;
