//! Matching the parts of a probe description, and finding near misses.

use tracer_common::glob::matches;
use tracer_common::probe::{Part, ProbeName, UNFINISHED};

pub const SHARE: &str = "share";
pub const UNUSED: &str = "unused";
pub const CACHE_FILL: &str = "cache-fill";
pub const LEFT_DIRTY: &str = "left-dirty";
pub const DROPPED_DIRTY: &str = "dropped-dirty";
const ONLY_BY_NAME: [&str; 6] = [
    UNFINISHED,
    SHARE,
    UNUSED,
    CACHE_FILL,
    LEFT_DIRTY,
    DROPPED_DIRTY,
];
const SUGGESTIONS: usize = 3;

/// As [`matches`], where Solaris's names for the kernel proper mean `vmlinux`.
pub fn module_matches(pattern: &str, module: &str) -> bool {
    matches(pattern, module) || (module == "vmlinux" && matches!(pattern, "genunix" | "unix"))
}

/// As [`matches`], for the last part of a description. Probes that stand for no event of their own
/// match only when their name is written out.
pub fn name_matches(pattern: &str, name: &str) -> bool {
    pattern == name || (matches(pattern, name) && !ONLY_BY_NAME.contains(&name))
}

/// The process, or 0, of the provider `function$target`, which stands for both `fbt` and `pid`.
pub fn any_function(provider: &str) -> Option<u32> {
    match provider.strip_prefix("function")? {
        "" => Some(0),
        digits => digits.parse().ok(),
    }
}

pub fn with_part(description: &ProbeName, part: Part, text: &str) -> ProbeName {
    let [provider, module, function, name] =
        [Part::Provider, Part::Module, Part::Function, Part::Name].map(|each| {
            if each == part {
                text
            } else {
                description.part(each)
            }
        });
    ProbeName::new(provider, module, function, name)
}

/// The few names most like `wanted`; or all of them, if there are no more than a few.
pub fn nearest(wanted: &str, mut names: Vec<String>) -> Vec<String> {
    names.sort_unstable();
    names.dedup();
    let few = names.len() <= SUGGESTIONS;
    let scored = names
        .into_iter()
        .filter(|name| !name.is_empty())
        .map(|name| (strsim::jaro_winkler(wanted, &name), name));
    let mut scored: Vec<_> = scored
        .filter(|(likeness, _)| few || *likeness > 0.8)
        .collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.truncate(SUGGESTIONS);
    scored.into_iter().map(|(_, name)| name).collect()
}
