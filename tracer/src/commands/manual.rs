//! `tracer manual`: the man page and the shells' completions, made from the command line itself.

use std::ffi::OsString;
use std::io::{self, Write};

use anyhow::Result;
use clap::{Command, CommandFactory, Parser};
use clap_complete::Shell;

use super::{SUBCOMMANDS, tool, trace};
use crate::commands::counters::{PcieArgs, StatArgs};
use crate::commands::{diff, merge};

/// Print the man page, in roff, or a shell's completions
#[derive(Parser)]
#[command(name = "manual", bin_name = "tracer manual")]
struct Arguments {
    /// Print completions for this shell
    shell: Option<Shell>,
}

pub fn main(words: Vec<OsString>) -> Result<u8> {
    let Arguments { shell } = Arguments::try_parse_from(words)?;
    let with_options = [
        StatArgs::command(),
        PcieArgs::command(),
        merge::Arguments::command(),
        diff::Arguments::command(),
    ];
    let others = SUBCOMMANDS.iter().map(|subcommand| {
        let full = with_options
            .iter()
            .find(|it| it.get_name() == subcommand.name);
        full.cloned()
            .unwrap_or_else(|| Command::new(subcommand.name).about(subcommand.summary))
    });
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
                tracer_tools::listing()?
            );
            let manual = clap_mangen::Man::new(
                trace::command().after_long_help(tools + "\n\n" + &trace::epilogue()),
            );
            manual.render_title(&mut text)?;
            manual.render_name_section(&mut text)?;
            let usage = trace::command()
                .render_usage()
                .to_string()
                .replace("Usage:", "");
            let forms: Vec<_> = usage.lines().map(str::trim).collect();
            writeln!(text, ".SH SYNOPSIS\n.nf\n{}\n.fi", forms.join("\n"))?;
            manual.render_options_section(&mut text)?;
            manual.render_extra_section(&mut text)?;
            for command in with_options {
                writeln!(text, ".SH \"TRACER {}\"", command.get_name().to_uppercase())?;
                let mut section = Vec::new();
                clap_mangen::Man::new(command).render_options_section(&mut section)?;
                text.extend(String::from_utf8(section)?.replace(".SH ", ".SS ").bytes());
            }
        }
    }
    io::stdout().write_all(&text)?;
    Ok(0)
}
