//! From the symbols of C++ and Rust to the names in their source.

use std::fmt;

use cpp_demangle::DemangleOptions;

/// A short symbol can stand for an enormous name.
pub const MAX_NAME: usize = 4096;

/// The name alone, so that overloads and instances share it. This is what a probe is called.
pub fn name(symbol: &str) -> Option<String> {
    // A clone such as `.part.0` keeps its suffix: the function itself may call it.
    let (mangled, suffix) = symbol.split_at(symbol.find('.').unwrap_or(symbol.len()));
    let options = DemangleOptions::new().no_params().no_return_type();
    rust(symbol).or_else(|| Some(cpp(mangled, &options)? + suffix))
}

/// With the types of a C++ function's parameters. This is what a frame shows.
pub fn signature(symbol: &str) -> Option<String> {
    rust(symbol).or_else(|| cpp(symbol, &DemangleOptions::new()))
}

/// The libraries would also take plain names for mangled ones, and call a function `f` `float`.
pub fn is_mangled(symbol: &str) -> bool {
    symbol.starts_with("_Z") || symbol.starts_with("_R")
}

fn rust(symbol: &str) -> Option<String> {
    let parsed = is_mangled(symbol).then(|| rustc_demangle::try_demangle(symbol).ok())??;
    bounded(|out| fmt::write(out, format_args!("{parsed:#}")))
}

fn cpp(symbol: &str, options: &DemangleOptions) -> Option<String> {
    let parsed = is_mangled(symbol).then(|| cpp_demangle::Symbol::new(symbol).ok())??;
    bounded(|out| parsed.structured_demangle(out, options))
}

fn bounded(write: impl FnOnce(&mut Bounded) -> fmt::Result) -> Option<String> {
    let mut name = Bounded(String::new());
    write(&mut name).ok().map(|()| name.0)
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0 += text;
        (self.0.len() <= MAX_NAME).then_some(()).ok_or(fmt::Error)
    }
}
