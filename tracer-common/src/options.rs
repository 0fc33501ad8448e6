//! The settings behind `-x`, `#pragma D option` and `setopt()`.

use std::collections::BTreeSet;
use std::fmt;

use crate::quantity;
use crate::stack::{MAX_KERNEL_FRAMES, MAX_USER_FRAMES};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// The longest string, without its terminator.
    pub strsize: u32,
    /// Bytes in the ring buffer; `None` lets the compiler choose.
    pub bufsize: Option<u64>,
    /// `bufpolicy=ring`: only the latest `bufsize` bytes of records are kept, and printed at the end.
    pub keeps_latest: bool,
    /// With that, records that are this many nanoseconds older than the last are dropped too.
    pub bufage: Option<u64>,
    pub report: Option<Report>,
    /// Bytes of each thread's past that the report of causes keeps, for all threads together.
    pub history: u64,
    /// Keys that each aggregation can hold.
    pub aggkeys: u32,
    /// Elements that each associative array can hold.
    pub dynvarkeys: u32,
    /// Bytes that `alloca` and `copyin` can hand out in one firing.
    pub scratchsize: u32,
    /// How many turns all the loops of one firing may take.
    pub loopturns: u32,
    /// The script was written for DTrace, so an old system call's name means its operation.
    pub dtrace: bool,
    pub nspec: u32,
    pub specsize: u64,
    pub stackframes: u32,
    pub ustackframes: u32,
    pub stackindent: u32,
    /// `-x unwind=fp`: user stacks follow frame pointers, and no unwind table is built.
    pub frame_pointers: bool,
    /// The most bytes of a value that `print()` shows.
    pub printsize: u32,
    pub quiet: bool,
    pub flowindent: bool,
    pub destructive: bool,
    /// `-Z`: a description may match nothing.
    pub zdefs: bool,
    /// A program may have no clauses.
    pub empty: bool,
    /// A word at the top level is a probe description even if it names a type.
    pub pspec: bool,
    pub argref: bool,
    pub defaultargs: bool,
    pub errtags: bool,
    pub rawbytes: bool,
    pub aggsortkey: bool,
    pub aggsortrev: bool,
    pub aggsortkeypos: u32,
    pub aggsortpos: u32,
    /// The only CPU on which probes fire.
    pub cpu: Option<u32>,
    /// `-x version`: names that D gained later cannot be used.
    pub version: Option<Version>,
    /// `-x amin`: the least stability that a name must have.
    pub amin: Option<Stability>,
    /// Options that were given, would change what DTrace does, and do nothing here.
    pub unheeded: BTreeSet<&'static str>,
}

/// What is worked out from a script's rows, in place of printing them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    Causes,
    Locks,
    Audit,
    Blocks,
    Mpi,
}

/// A version of the D language: major, minor and micro.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u16, pub u16, pub u16);

impl Version {
    /// Reads `1`, `1.6` or `1.6.3`.
    pub fn parse(text: &str) -> Option<Self> {
        let (mut numbers, mut parts) = ([0; 3], text.split('.'));
        for (number, part) in numbers.iter_mut().zip(&mut parts) {
            *number = part.parse().ok()?;
        }
        let [major, minor, micro] = numbers;
        parts.next().is_none().then_some(Self(major, minor, micro))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self(major, minor, 0) => write!(f, "{major}.{minor}"),
            Self(major, minor, micro) => write!(f, "{major}.{minor}.{micro}"),
        }
    }
}

/// How unlikely an interface's name and its data are to change, and how widely it is available.
/// Each is a position in [`Self::SCALES`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stability([usize; 3]);

impl Stability {
    #[rustfmt::skip]
    const LEVELS: &[&str] =
        &["Internal", "Private", "Obsolete", "External", "Unstable", "Evolving", "Stable", "Standard"];
    const CLASSES: &[&str] = &["Unknown", "CPU", "Platform", "Group", "ISA", "Common"];
    const SCALES: [&[&str]; 3] = [Self::LEVELS, Self::LEVELS, Self::CLASSES];

    /// Reads `name/data/class`, in any case. A part that is left off the end is the highest.
    pub fn parse(text: &str) -> Option<Self> {
        let (mut ranks, mut parts) = (Self::SCALES.map(|it| it.len() - 1), text.split('/'));
        for ((rank, scale), part) in ranks.iter_mut().zip(Self::SCALES).zip(&mut parts) {
            *rank = scale.iter().position(|it| it.eq_ignore_ascii_case(part))?;
        }
        parts.next().is_none().then_some(Self(ranks))
    }

    pub fn is_at_least(self, least: Self) -> bool {
        self.0.iter().zip(least.0).all(|(&own, least)| own >= least)
    }
}

impl fmt::Display for Stability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&[0, 1, 2].map(|n| Self::SCALES[n][self.0[n]]).join("/"))
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            strsize: 256,
            bufsize: None,
            keeps_latest: false,
            bufage: None,
            report: None,
            history: 128 << 20,
            aggkeys: 1 << 17,
            dynvarkeys: 1 << 17,
            scratchsize: 4096,
            loopturns: 10_000,
            dtrace: false,
            nspec: 1,
            specsize: 4 << 20,
            stackframes: 127,
            ustackframes: 127,
            stackindent: 14,
            frame_pointers: false,
            printsize: 8192,
            quiet: false,
            flowindent: false,
            destructive: false,
            zdefs: false,
            empty: false,
            pspec: false,
            argref: false,
            defaultargs: false,
            errtags: false,
            rawbytes: false,
            aggsortkey: false,
            aggsortrev: false,
            aggsortkeypos: 0,
            aggsortpos: 0,
            cpu: None,
            version: None,
            amin: None,
            unheeded: BTreeSet::new(),
        }
    }
}

/// Why an option could not be set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OptionError {
    Unknown { name: String },
    BadValue { name: String, expected: String },
}

impl fmt::Display for OptionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown { name } => write!(f, "there is no option `{}`", name.escape_debug()),
            Self::BadValue { name, expected } => write!(f, "option `{name}` takes {expected}"),
        }
    }
}

impl std::error::Error for OptionError {}

/// What an option's value looks like, and where it goes.
#[derive(Clone, Copy)]
enum Takes {
    Switch(fn(&mut Options, bool)),
    /// A number within these bounds, which may have a unit such as `k` or `MiB`.
    Size(u64, u64, fn(&mut Options, u64)),
    /// One of these words, given by its position.
    Choice(&'static [&'static str], fn(&mut Options, usize)),
    /// In nanoseconds, unless it has a unit.
    Time(fn(&mut Options, u64)),
    /// Of the D language.
    Version,
    Stability,
    // The rest mean nothing on Linux, and are only checked.
    Flag,
    Rate,
    Text,
    OneOf(&'static [&'static str]),
}

const ANY: u64 = i64::MAX as u64;
pub const MAX_KEYS: u64 = 1 << 26;
/// The bytes that a key and its value are taken to need, to turn a size into a count of keys.
const BYTES_PER_KEY: u64 = 64;
const IGNORED_SIZE: Takes = Takes::Size(0, ANY, |_, _| {});
const IGNORED_SWITCH: Takes = Takes::Switch(|_, _| {});

const UNHEEDED: [&str; 6] = [
    "agghist",
    "aggpack",
    "aggpercpu",
    "aggzoom",
    "setenv",
    "unsetenv",
];

fn keys_in(bytes: u64) -> u32 {
    (bytes / BYTES_PER_KEY).min(MAX_KEYS) as u32
}

#[rustfmt::skip]
const OPTIONS: &[(&str, Takes)] = {
    use Takes::*;
    &[
        ("aggkeys", Size(1, MAX_KEYS, |o, n| o.aggkeys = n as u32)),
        ("aggsize", Size(0, ANY, |o, n| o.aggkeys = o.aggkeys.max(keys_in(n)))),
        ("aggsortkey", Switch(|o, on| o.aggsortkey = on)),
        ("aggsortkeypos", Size(0, 1 << 16, |o, n| o.aggsortkeypos = n as u32)),
        ("aggsortpos", Size(0, 1 << 16, |o, n| o.aggsortpos = n as u32)),
        ("aggsortrev", Switch(|o, on| o.aggsortrev = on)),
        ("amin", Stability),
        ("argref", Switch(|o, on| o.argref = on)),
        ("bufage", Time(|o, ns| o.bufage = Some(ns))),
        ("bufpolicy", Choice(&["switch", "fill", "ring"], |o, n| o.keeps_latest = n == 2)),
        ("bufsize", Size(64, 1 << 31, |o, n| o.bufsize = Some(n))),
        ("cpu", Size(0, u32::MAX as u64, |o, n| o.cpu = Some(n as u32))),
        ("defaultargs", Switch(|o, on| o.defaultargs = on)),
        ("destructive", Switch(|o, on| o.destructive = on)),
        ("dtrace", Switch(|o, on| o.dtrace = on)),
        ("dynvarkeys", Size(1, MAX_KEYS, |o, n| o.dynvarkeys = n as u32)),
        ("dynvarsize", Size(0, ANY, |o, n| o.dynvarkeys = o.dynvarkeys.max(keys_in(n)))),
        ("empty", Switch(|o, on| o.empty = on)),
        ("errtags", Switch(|o, on| o.errtags = on)),
        ("flowindent", Switch(|o, on| o.flowindent = on)),
        ("history", Size(1 << 10, 1 << 36, |o, n| o.history = n)),
        ("loopturns", Size(1, 1 << 20, |o, n| o.loopturns = n as u32)),
        ("maxframes", Size(1, 1 << 16, |_, _| {})),
        ("nspec", Size(0, 1 << 16, |o, n| o.nspec = n as u32)),
        ("printsize", Size(1, 1 << 16, |o, n| o.printsize = n as u32)),
        ("pspec", Switch(|o, on| o.pspec = on)),
        ("quiet", Switch(|o, on| o.quiet = on)),
        ("rawbytes", Switch(|o, on| o.rawbytes = on)),
        ("report", Choice(&["causes", "locks", "audit", "blocks", "mpi"], |o, n| o.report = Some([Report::Causes, Report::Locks, Report::Audit, Report::Blocks, Report::Mpi][n]))),
        ("scratchsize", Size(0, 1 << 20, |o, n| o.scratchsize = n as u32)),
        ("specsize", Size(0, ANY, |o, n| o.specsize = n)),
        ("stackframes", Size(1, 1 << 16, |o, n| o.stackframes = MAX_KERNEL_FRAMES.min(n as u32))),
        ("stackindent", Size(0, 1024, |o, n| o.stackindent = n as u32)),
        ("strsize", Size(2, 4096, |o, n| o.strsize = n as u32)),
        ("unwind", Choice(&["dwarf", "fp"], |o, n| o.frame_pointers = n == 1)),
        ("ustackframes", Size(1, 1 << 16, |o, n| o.ustackframes = MAX_USER_FRAMES.min(n as u32))),
        ("version", Version),
        ("zdefs", Switch(|o, on| o.zdefs = on)),

        ("agghist", IGNORED_SWITCH), ("aggpack", IGNORED_SWITCH), ("aggpercpu", IGNORED_SWITCH),
        ("aggzoom", IGNORED_SWITCH), ("noresolve", IGNORED_SWITCH), ("quietresize", IGNORED_SWITCH),
        ("bpflog", IGNORED_SWITCH), ("bpflogsize", IGNORED_SIZE),
        ("disasm", IGNORED_SIZE), ("iregs", Size(1, 8, |_, _| {})), ("jstackframes", IGNORED_SIZE),
        ("jstackstrsize", IGNORED_SIZE), ("pcapsize", IGNORED_SIZE), ("pgmax", IGNORED_SIZE),
        ("preallocate", IGNORED_SIZE), ("tree", IGNORED_SIZE), ("tregs", IGNORED_SIZE),
        ("nusdtprobes", IGNORED_SIZE),
        ("aggrate", Rate), ("cleanrate", Rate), ("statusrate", Rate), ("switchrate", Rate),
        ("core", Flag), ("cpp", Flag), ("cpphdrs", Flag), ("debug", Flag), ("droptags", Flag),
        ("grabanon", Flag), ("knodefs", Flag), ("nolibs", Flag), ("strip", Flag),
        ("unodefs", Flag), ("verbose", Flag), ("linknommap", Flag), ("kdefs", Flag), ("udefs", Flag),
        ("btfpath", Text), ("cppargs", Text), ("cpppath", Text), ("ctfpath", Text),
        ("ctypes", Text), ("debugassert", Text), ("define", Text), ("dtypes", Text),
        ("incdir", Text), ("ldpath", Text), ("libdir", Text), ("lockmem", Text), ("modpath", Text),
        ("procfspath", Text), ("setenv", Text), ("syslibdir", Text), ("undef", Text),
        ("unsetenv", Text), ("useruid", Text), ("sysslice", Text),
        ("bufresize", OneOf(&["auto", "manual"])),
        ("encoding", OneOf(&["ascii", "utf8"])),
        ("evaltime", OneOf(&["exec", "preinit", "postinit", "main"])),
        ("late", OneOf(&["dynamic", "static"])),
        ("lazyload", IGNORED_SWITCH),
        ("linkmode", OneOf(&["kernel", "primary", "dynamic", "static"])),
        ("linktype", OneOf(&["elf", "dof"])),
        ("stdc", OneOf(&["a", "c", "s", "t"])),
        ("xlatemode", OneOf(&["dynamic", "static"])),
    ]
};

impl Options {
    /// Applies `-x name` or `-x name=value`.
    pub fn set(&mut self, name: &str, value: Option<&str>) -> Result<(), OptionError> {
        let Some(&(name, kind)) = OPTIONS.iter().find(|(known, _)| *known == name) else {
            return Err(OptionError::Unknown { name: name.into() });
        };
        if UNHEEDED.contains(&name) {
            self.unheeded.insert(name);
        } else if (name, value) == ("bufpolicy", Some("fill")) {
            self.unheeded.insert("bufpolicy=fill");
        }
        let bad = |expected: &str| OptionError::BadValue {
            name: name.into(),
            expected: expected.into(),
        };
        let require = |valid: bool, expected| if valid { Ok(()) } else { Err(bad(expected)) };
        match kind {
            Takes::Switch(store) => {
                let on = value.map_or(Some(true), parse_switch);
                store(self, on.ok_or_else(|| bad("`on`, `off` or no value"))?);
                Ok(())
            }
            Takes::Size(least, most, store) => {
                let size = value.and_then(|text| quantity::bytes(text).ok());
                let size = size.filter(|size| (least..=most).contains(size));
                let size = size.ok_or_else(|| match most {
                    ANY => bad("a size, such as `512k`"),
                    _ => bad(&format!("a number from {least} to {most}")),
                })?;
                store(self, size);
                Ok(())
            }
            Takes::Choice(words, store) => {
                let chosen = words.iter().position(|&word| Some(word) == value);
                store(self, chosen.ok_or_else(|| bad(&words.join(" or ")))?);
                Ok(())
            }
            Takes::Time(store) => {
                let time = value.and_then(|text| text.parse().or(quantity::nanoseconds(text)).ok());
                store(self, time.ok_or_else(|| bad("a time, such as `2s`"))?);
                Ok(())
            }
            Takes::Flag => require(value.is_none(), "no value"),
            Takes::Rate => require(
                value.and_then(quantity::rate).is_some(),
                "a rate, such as `10hz` or `1s`",
            ),
            Takes::Text => require(value.is_some(), "a value"),
            Takes::Version => {
                let version = value.and_then(Version::parse);
                let version = version.filter(|it| matches!(it.0, 1 | 2));
                self.version = Some(version.ok_or_else(|| bad("a version of D: 1.x or 2.x"))?);
                Ok(())
            }
            Takes::Stability => {
                let (least, form) = (
                    value.and_then(Stability::parse),
                    "a stability, such as `Evolving/Evolving/Common`",
                );
                self.amin = Some(least.ok_or_else(|| bad(form))?);
                Ok(())
            }
            Takes::OneOf(words) => require(
                value.is_some_and(|value| words.contains(&value)),
                &format!("one of: {}", words.join(", ")),
            ),
        }
    }

    /// Whether `setopt()` can change an option while the program runs.
    pub fn is_dynamic(name: &str) -> bool {
        name.starts_with("aggsort") && Self::names().any(|known| known == name)
            || matches!(
                name,
                "agghist"
                    | "aggpack"
                    | "aggrate"
                    | "aggzoom"
                    | "flowindent"
                    | "noresolve"
                    | "printsize"
                    | "quiet"
                    | "quietresize"
                    | "rawbytes"
                    | "stackindent"
                    | "switchrate"
            )
    }

    pub fn names() -> impl Iterator<Item = &'static str> {
        OPTIONS.iter().map(|&(name, _)| name)
    }
}

fn parse_switch(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "" | "yes" | "enable" | "enabled" | "true" | "on" | "set" => Some(true),
        "no" | "disable" | "disabled" | "false" | "off" | "unset" => Some(false),
        number => number.parse::<u64>().ok().map(|number| number != 0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: Option<&str>) -> Result<Options, String> {
        let mut options = Options::default();
        options
            .set(name, value)
            .map_err(|error| error.to_string())?;
        Ok(options)
    }

    #[test]
    fn sizes_take_suffixes_and_have_bounds() {
        assert_eq!(with("bufsize", Some("4M")).unwrap().bufsize, Some(4 << 20));
        assert_eq!(with("bufsize", Some("4MiB")), with("bufsize", Some("4M")));
        assert_eq!(with("strsize", Some("4k")).unwrap().strsize, 4096);
        assert_eq!(
            with("strsize", Some("4097")).unwrap_err(),
            "option `strsize` takes a number from 2 to 4096"
        );
        assert!(with("specsize", Some("-1")).is_err());
        assert!(with("aggsize", Some("99999999999t")).is_err());
    }

    #[test]
    fn sizes_of_tables_never_lower_their_capacity() {
        assert_eq!(with("aggsize", Some("1k")), Ok(Options::default()));
        assert_eq!(with("dynvarsize", Some("64m")).unwrap().dynvarkeys, 1 << 20);
    }

    #[test]
    fn switches_take_words_in_any_case() {
        assert!(with("quiet", None).unwrap().quiet);
        assert!(!with("quiet", Some("OFF")).unwrap().quiet);
        assert!(with("quiet", Some("2")).unwrap().quiet);
        assert!(with("quiet", Some("maybe")).is_err());
    }

    #[test]
    fn versions_and_stabilities_have_up_to_three_parts() {
        let version = |text| with("version", Some(text)).ok().and_then(|it| it.version);
        assert_eq!(version("1.6.3"), Some(Version(1, 6, 3)));
        assert_eq!(["3.0", "1.x", "1.2.3.4", "1."].map(version), [None; 4]);
        let amin = |text| with("amin", Some(text)).ok().and_then(|it| it.amin);
        let shown = amin("evolving/PRIVATE").unwrap().to_string();
        assert_eq!(shown, "Evolving/Private/Common");
        assert_eq!(["Common", "Stable/Stable/ISA/CPU"].map(amin), [None; 2]);
    }

    #[test]
    fn options_without_meaning_are_checked_and_ignored() {
        assert_eq!(with("switchrate", Some("10hz")), Ok(Options::default()));
        assert!(with("switchrate", Some("often")).is_err());
        assert_eq!(with("loud", None).unwrap_err(), "there is no option `loud`");
    }
}
