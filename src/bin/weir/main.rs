//! The `weir` command.

// The command and its dependencies are no part of the module.
#![cfg_attr(target_family = "wasm", no_main)]
#![cfg(not(target_family = "wasm"))]

mod check;
mod cli;
mod counters;
mod described;
mod envoy;
mod explain;
mod istio;
mod load;
mod output;
mod redis_target;
mod schema;
mod wiring;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::cli::{Cli, Command};

fn main() -> ExitCode {
    match run(Cli::parse().command).and_then(|text| print(&text)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            format!("{error:#}").lines().for_each(|line| eprintln!("error: {line}"));
            ExitCode::FAILURE
        }
    }
}

/// Gives the text for standard output.
fn run(command: Command) -> Result<String> {
    match command {
        Command::Check(arguments) => check::run(&arguments),
        Command::Envoy(arguments) => envoy::run(&arguments),
        Command::Istio(arguments) => istio::run(&arguments),
        Command::Explain(arguments) => explain::run(&arguments),
        Command::Inspect(arguments) => counters::inspect(&arguments),
        Command::Reset(arguments) => counters::reset(&arguments),
        Command::Schema => Ok(output::json(&schema::policy())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "weir", &mut script);
            Ok(String::from_utf8(script)?)
        }
    }
}

/// A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
