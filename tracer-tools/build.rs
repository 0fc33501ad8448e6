//! Embeds each `scripts/NAME.d` as the tool `NAME`.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let variable = |name| env::var_os(name).map(PathBuf::from).unwrap_or_default();
    let folder = Path::new("../scripts");
    println!("cargo::rerun-if-changed={}", folder.display());

    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let file = entry?.file_name();
        let name = file.to_str().and_then(|file| file.strip_suffix(".d"));
        names.extend(name.filter(|name| !name.starts_with('.')).map(String::from));
    }
    names.sort();
    let entry = |name| {
        let path = format!("/{}/{name}.d", folder.display());
        format!("({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), {path:?}))),\n")
    };
    let entries: String = names.iter().map(entry).collect();
    fs::write(
        variable("OUT_DIR").join("tools.rs"),
        format!("&[{entries}]"),
    )
}
