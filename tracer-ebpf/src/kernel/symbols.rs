//! The addresses of kernel symbols. Reading the list takes tens of milliseconds, so nothing that
//! a common script needs may depend on it.

use super::Kernel;

#[derive(Clone, Copy)]
pub struct Symbol<'k> {
    /// 0 if the kernel hides it from us.
    pub address: u64,
    pub is_code: bool,
    pub name: &'k str,
    /// `vmlinux` for the kernel proper.
    pub module: &'k str,
}

impl Kernel {
    pub fn symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        let list = self.symbols.get_or_init(|| {
            self.machine
                .system
                .read("/proc/kallsyms")
                .unwrap_or_default()
        });
        str::from_utf8(list)
            .unwrap_or_default()
            .lines()
            .filter_map(|line| {
                let mut words = line.split_ascii_whitespace();
                Some(Symbol {
                    address: u64::from_str_radix(words.next()?, 16).ok()?,
                    is_code: matches!(words.next()?, "t" | "T" | "w" | "W"),
                    name: words.next()?,
                    module: words
                        .next()
                        .map_or("vmlinux", |module| module.trim_matches(['[', ']'])),
                })
            })
    }
}
