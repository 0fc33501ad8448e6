//! `tracer diff`: its options and its files. The comparing is in `tracer-report`.

use std::ffi::OsString;
use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;
use tracer_report::diff::{Comparison, Settings, Side, View};

/// The exit status under `--fail-above`.
const ABOVE_LIMIT: u8 = 4;

/// Compare the JSON results of runs from before and after a change
///
/// With several runs or intervals on each side, it says which changes are beyond their spread.
/// A file may hold several runs, one after another.
#[derive(Parser)]
#[command(name = "diff", bin_name = "tracer diff")]
#[command(override_usage = "tracer diff [OPTIONS] BEFORE AFTER\n       \
    tracer diff [OPTIONS] --before FILE... --after FILE...")]
pub struct Arguments {
    /// Two results of `tracer --format json`
    #[arg(value_names = ["BEFORE", "AFTER"], num_args = 2, action = clap::ArgAction::Set)]
    #[arg(required_unless_present_any = ["before", "after"], conflicts_with_all = ["before", "after"])]
    pair: Vec<PathBuf>,
    /// The results from before the change
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "after")]
    before: Vec<PathBuf>,
    /// The results from after it
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "before")]
    after: Vec<PathBuf>,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    view: View,
}

fn read(paths: &[PathBuf]) -> Result<Side> {
    let mut side = Side::default();
    for path in paths {
        let mut add = || side.add(BufReader::new(File::open(path)?));
        add().with_context(|| format!("cannot compare {}", path.display()))?;
    }
    Ok(side)
}

pub fn main(words: Vec<OsString>) -> Result<u8> {
    let args = Arguments::try_parse_from(words)?;
    let (before, after) = (args.pair.split_at_checked(1)).unwrap_or((&args.before, &args.after));
    let comparison = Comparison::new(read(before)?, read(after)?, &args.settings)?;
    args.view.show(&comparison)?;
    Ok(if comparison.fails() { ABOVE_LIMIT } else { 0 })
}
