//! The `weir` command.

// The command and its dependencies are no part of the module.
#![cfg_attr(target_family = "wasm", no_main)]
#![cfg(not(target_family = "wasm"))]
// These panic if they cannot write.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod cli;
mod deploy;
mod import;
mod input;
mod operate;
mod output;
mod trial;
mod write;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::cli::{Cli, Command};

fn main() -> ExitCode {
    match run(Cli::parse().command).and_then(|text| output::print(&text)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            format!("{error:#}").lines().for_each(|line| output::note(format!("error: {line}\n")));
            ExitCode::FAILURE
        }
    }
}

/// Gives the text for standard output.
fn run(command: Command) -> Result<String> {
    match command {
        Command::Check(arguments) => write::check::run(&arguments),
        Command::Envoy(arguments) => deploy::envoy::run(&arguments),
        Command::Apply(arguments) => deploy::envoy::live::apply(&arguments),
        Command::Istio(arguments) => deploy::istio::run(&arguments),
        Command::Explain(arguments) => write::explain::run(&arguments),
        Command::Inspect(arguments) => operate::inspect::run(&arguments),
        Command::Reset(arguments) => operate::reset::run(&arguments),
        Command::Top(arguments) => operate::top::run(&arguments),
        Command::Credit(arguments) => operate::credit::run(&arguments),
        Command::Usage(arguments) => operate::usage::run(&arguments),
        Command::Status(arguments) => operate::status::run(&arguments),
        Command::Pause(arguments) => operate::pause::pause(&arguments),
        Command::Resume(subject) => operate::pause::resume(&subject),
        Command::Ban(arguments) => operate::ban::run(&arguments),
        Command::SetLimit(arguments) => operate::set_limit::run(&arguments),
        Command::Test(arguments) => trial::test::run(&arguments),
        Command::Replay(arguments) => trial::replay::run(&arguments),
        Command::Import(source) => import::run(&source),
        Command::Module(arguments) => deploy::module::run(&arguments),
        Command::Image(arguments) => deploy::image::run(&arguments),
        Command::Schema => Ok(output::json(&write::schema::policy())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "weir", &mut script);
            Ok(String::from_utf8(script)?)
        }
    }
}
