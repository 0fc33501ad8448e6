//! `tracer manual`: the man page and the shells' completions, made from the command line itself.

use std::ffi::OsString;
use std::io::{self, Write};

use anyhow::Result;
use clap::{Command, Parser};
use clap_complete::Shell;

use super::{SUBCOMMANDS, tool, trace};

/// Print the man page, in roff, or a shell's completions
#[derive(Parser)]
#[command(name = "manual", bin_name = "tracer manual")]
struct Arguments {
    /// Print completions for this shell
    shell: Option<Shell>,
}

pub fn main(words: Vec<OsString>) -> Result<u8> {
    let Arguments { shell } = Arguments::try_parse_from(words)?;
    let others = SUBCOMMANDS
        .iter()
        .map(|subcommand| Command::new(subcommand.name).about(subcommand.summary));
    let mut command = trace::command()
        .disable_help_subcommand(true)
        .subcommands(tool::commands()?)
        .subcommands(others);
    let mut text = Vec::new();
    match shell {
        Some(shell) => clap_complete::generate(shell, &mut command, "tracer", &mut text),
        None => {
            let tools = format!(
                "TOOLS\n{}\n`tracer TOOL --help` describes each.",
                crate::tools::listing()?
            );
            let manual = clap_mangen::Man::new(
                trace::command().after_long_help(tools + "\n\n" + &trace::epilogue()),
            );
            manual.render(&mut text)?;
        }
    }
    io::stdout().write_all(&text)?;
    Ok(0)
}
