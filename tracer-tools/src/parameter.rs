//! A tool's own options and arguments: from its command line to its macros.

use anyhow::{Result, anyhow, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches};
use tracer_common::quantity;
use tracer_lang::Macro;

/// The macros that every script has.
const RESERVED: [&str; 9] = [
    "target", "pid", "ppid", "pgid", "sid", "uid", "euid", "gid", "egid",
];

#[derive(Debug)]
pub struct Parameter {
    pub name: String,
    form: Form,
    default: Option<String>,
    help: String,
}

#[derive(Debug)]
pub enum Form {
    Flag,
    Option(ValueType),
    Argument(ValueType),
}

#[derive(Clone, Debug)]
pub enum ValueType {
    Duration,
    Size,
    Integer,
    Text,
    Choice(Vec<String>),
}

impl ValueType {
    fn parse(&self, text: &str) -> Result<Macro, String> {
        Ok(match self {
            Self::Duration => Macro::Int(quantity::nanoseconds(text)? as i64),
            Self::Size => Macro::Int(quantity::bytes(text)? as i64),
            Self::Integer => Macro::Int(text.parse().map_err(|_| "expected a whole number")?),
            Self::Choice(choices) if !choices.iter().any(|choice| choice == text) => {
                return Err(format!("expected one of: {}", choices.join(", ")));
            }
            Self::Text | Self::Choice(_) => Macro::Text(text.into()),
        })
    }

    fn placeholder(&self) -> &'static str {
        match self {
            Self::Duration => "TIME",
            Self::Size => "SIZE",
            Self::Integer => "N",
            Self::Text => "TEXT",
            Self::Choice(_) => "CHOICE",
        }
    }

    fn check(&self, arg: Arg) -> Arg {
        match self.clone() {
            Self::Choice(choices) => {
                arg.value_parser(PossibleValuesParser::new(choices).map(Macro::Text))
            }
            kind => arg
                .allow_negative_numbers(true)
                .value_parser(move |text: &str| kind.parse(text)),
        }
    }
}

impl Parameter {
    pub fn new(name: &str, form: Form, default: Option<&str>, help: &str) -> Result<Self> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        ensure!(
            name.starts_with(|c: char| c.is_ascii_alphabetic()) && name.chars().all(allowed),
            "a name is a letter, then letters, digits and hyphens"
        );
        ensure!(
            !RESERVED.contains(&name),
            "`${name}` already has a meaning: choose another name"
        );
        if let (Form::Option(kind) | Form::Argument(kind), Some(default)) = (&form, default) {
            kind.parse(default)
                .map_err(|why| anyhow!("the default of `{name}`: {why}"))?;
        }
        Ok(Self {
            name: name.into(),
            form,
            default: default.map(String::from),
            help: help.into(),
        })
    }

    pub fn macro_name(&self) -> String {
        self.name.replace('-', "_")
    }

    pub fn is_positional(&self) -> bool {
        matches!(self.form, Form::Argument(_))
    }

    pub fn is_required(&self) -> bool {
        self.is_positional() && self.default.is_none()
    }

    /// Unlike the name of any common option.
    pub fn id(name: &str) -> String {
        format!("${name}")
    }

    pub fn arg(&self) -> Arg {
        let arg = Arg::new(Self::id(&self.name))
            .help(&self.help)
            .default_values(&self.default)
            .hide_default_value(self.default.as_deref() == Some(""));
        match &self.form {
            Form::Flag => arg.long(&self.name).action(ArgAction::SetTrue),
            Form::Option(kind) => kind.check(arg.long(&self.name).value_name(kind.placeholder())),
            Form::Argument(kind) => kind
                .check(arg.value_name(self.name.to_uppercase()))
                .required(self.is_required()),
        }
    }

    pub fn value(&self, matches: &ArgMatches) -> Option<Macro> {
        match self.form {
            Form::Flag => Some(Macro::Int(matches.get_flag(&Self::id(&self.name)).into())),
            _ => matches.get_one(&Self::id(&self.name)).cloned(),
        }
    }
}
