//! The `weir` command.

// The command and its dependencies are no part of the module.
#![cfg_attr(target_family = "wasm", no_main)]
#![cfg(not(target_family = "wasm"))]

mod access_log;
mod check;
mod cli;
mod counters;
mod described;
mod envoy;
mod explain;
mod image;
mod import;
mod istio;
mod load;
mod module;
mod offline;
mod output;
mod redis_target;
mod schema;
mod wiring;
mod yaml;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::cli::{Cli, Command};

fn main() -> ExitCode {
    match run(Cli::parse().command).and_then(|text| output::print(&text)) {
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
        Command::Inspect(arguments) => counters::inspect::run(&arguments),
        Command::Reset(arguments) => counters::reset::run(&arguments),
        Command::Top(arguments) => counters::top::run(&arguments),
        Command::Ban(arguments) => counters::ban::run(&arguments),
        Command::SetLimit(arguments) => counters::set_limit::run(&arguments),
        Command::Test(arguments) => offline::test::run(&arguments),
        Command::Replay(arguments) => offline::replay::run(&arguments),
        Command::Import(source) => import::run(&source),
        Command::Module(arguments) => module::run(&arguments),
        Command::Image(arguments) => image::run(&arguments),
        Command::Schema => Ok(output::json(&schema::policy())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "weir", &mut script);
            Ok(String::from_utf8(script)?)
        }
    }
}
