//! dtrace(1)'s command line: a program in D, and how to run it.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{ArgMatches, Command, CommandFactory, FromArgMatches, Parser};
use tracer_common::probe::Part;
use tracer_lang::{Source, SourceKind};

use super::run_args::RunArgs;
use super::sources::{self, Preprocessor};
use super::{SUBCOMMANDS, words};
use crate::session::notice::program_name;
use crate::session::{self, Request, Script};

const EXAMPLES: &str = "\
Examples:
  tracer -n 'syscall:::entry { @[execname] = count(); }' --duration 5s
  tracer -n 'io:::start { @[args[2]->fi_pathname] = sum(args[0]->b_bcount); }' -- sync
  tracer -l -P io";

/// DTrace for Linux: ask the kernel a question in one line of D
#[derive(Debug, Parser)]
#[command(version, args_override_self = true, arg_required_else_help = true)]
#[command(next_help_heading = "Program")]
struct TraceArgs {
    /// A program, such as 'syscall::read:entry { @[execname] = count(); }'
    #[arg(short = 'n', value_name = "PROGRAM")]
    name: Vec<String>,

    /// A file that holds a program
    #[arg(short = 's', value_name = "FILE")]
    script: Vec<PathBuf>,

    /// As -n, with descriptions that name a provider
    #[arg(short = 'P', value_name = "PROVIDER")]
    provider: Vec<String>,

    /// As -n, with descriptions that end at the module
    #[arg(short = 'm', value_name = "MODULE")]
    module: Vec<String>,

    /// As -n, with descriptions that end at the function
    #[arg(short = 'f', value_name = "FUNCTION")]
    function: Vec<String>,

    /// Read the .d files in this folder as libraries
    #[arg(short = 'L', value_name = "FOLDER")]
    libraries: Vec<PathBuf>,

    /// List the probes that match, or all
    #[arg(short = 'l')]
    list: bool,

    /// With -l, show the types of each probe's arguments
    #[arg(short = 'v')]
    verbose: bool,

    /// Compile the program, and do not run it
    #[arg(short = 'e')]
    compile_only: bool,

    /// Show the generated code: on standard error, or with -e on standard output
    #[arg(short = 'S')]
    show_code: bool,

    /// Allow destructive actions: system, raise and stop
    #[arg(short = 'w')]
    destructive: bool,

    /// Allow descriptions that match no probe
    #[arg(short = 'Z')]
    allow_unmatched: bool,

    /// The program's $1, $2 and so on
    #[arg(value_name = "ARG", allow_negative_numbers = true)]
    arguments: Vec<String>,

    /// Print only what the program prints
    #[arg(short = 'q', help_heading = "Output")]
    quiet: bool,

    /// Indent by function entry and return
    #[arg(short = 'F', help_heading = "Output")]
    flow: bool,

    /// The preprocessor's degree of conformance to ISO C, on Solaris.
    #[arg(short = 'X', hide = true)]
    _conformance: Option<String>,

    #[command(flatten)]
    run: RunArgs,

    #[command(flatten)]
    preprocessor: Preprocessor,
}

fn command() -> Command {
    let name = program_name();
    let subcommands: String = SUBCOMMANDS
        .iter()
        .map(|subcommand| format!("  {:<10}{}\n", subcommand.name, subcommand.summary))
        .collect();
    TraceArgs::command()
        .bin_name(name)
        .override_usage(format!(
            "{name} [OPTIONS] {{-n PROGRAM | -s FILE}}... [ARG...] [-- COMMAND...]\n       \
             {name} -l [-v] [-n|-P|-m|-f DESCRIPTION]\n       \
             {name} SUBCOMMAND [OPTIONS]"
        ))
        .after_help(format!("Subcommands:\n{subcommands}\n{EXAMPLES}"))
}

pub fn help(_words: Vec<OsString>) -> Result<u8> {
    command().print_help()?;
    Ok(0)
}

pub fn main(words: Vec<OsString>) -> Result<u8> {
    let mut command = command();
    let matches = command.try_get_matches_from_mut(words::mend(words))?;
    let args = TraceArgs::from_arg_matches(&matches)?;
    let programs = args.programs(&matches)?;
    if programs.is_empty() && !args.list {
        let message = match args.arguments.first() {
            Some(word) => format!(
                "`{}` is not a subcommand; a program follows -n, and a file -s",
                word.escape_debug()
            ),
            None => "there is no program: give one with -n PROGRAM or -s FILE".to_owned(),
        };
        return Err(command
            .error(ErrorKind::MissingRequiredArgument, message)
            .into());
    }

    let request = args.run.request(args.script(programs)?)?;
    if args.list {
        session::list(
            request.script,
            request.target,
            request.destination,
            args.verbose,
        )?;
        return Ok(0);
    }
    session::run(Request {
        show_code: args.show_code,
        compile_only: args.compile_only,
        ..request
    })
}

impl TraceArgs {
    /// In the order of the command line, which is the order in which clauses run.
    fn programs(&self, matches: &ArgMatches) -> Result<Vec<Source>> {
        let positions = |id| matches.indices_of(id).into_iter().flatten();
        let mut programs = Vec::new();
        for (position, path) in positions("script").zip(&self.script) {
            programs.push((position, sources::read_file(path, SourceKind::Script)?));
        }
        for (id, texts, part) in [
            ("name", &self.name, Part::Name),
            ("provider", &self.provider, Part::Provider),
            ("module", &self.module, Part::Module),
            ("function", &self.function, Part::Function),
        ] {
            programs.extend(positions(id).zip(texts).map(|(position, text)| {
                (
                    position,
                    Source {
                        name: text.clone(),
                        text: text.clone(),
                        kind: SourceKind::Inline(part),
                    },
                )
            }));
        }
        programs.sort_by_key(|&(position, _)| position);
        programs
            .into_iter()
            .map(|(_, source)| self.preprocessor.apply(source))
            .collect()
    }

    fn script(&self, programs: Vec<Source>) -> Result<Script> {
        let mut options = self.run.options()?;
        options.quiet |= self.quiet;
        options.flowindent |= self.flow;
        options.destructive |= self.destructive;
        options.zdefs |= self.allow_unmatched;

        let mut sources = Vec::new();
        for folder in &self.libraries {
            sources.extend(sources::read_libraries(folder)?);
        }
        sources.extend(programs);

        let name = self
            .script
            .first()
            .map_or(program_name().into(), |path| path.display().to_string());
        let arguments = std::iter::once(name)
            .chain(self.arguments.iter().cloned())
            .collect();
        Ok(Script {
            sources,
            options,
            arguments,
            macros: Default::default(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn programs_keep_their_order() {
        let matches = command()
            .get_matches_from(["tracer", "-f", "a", "-n", "b", "-5", "-qP", "c", "-n", "d"]);
        let args = TraceArgs::from_arg_matches(&matches).unwrap();
        let texts: Vec<String> = args
            .programs(&matches)
            .unwrap()
            .into_iter()
            .map(|source| source.text)
            .collect();
        assert_eq!(texts, ["a", "b", "c", "d"]);
        assert_eq!(args.arguments, ["-5"]);
    }
}
