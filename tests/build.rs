//! Makes each file in `live/` a module of the runner, so that a new topic edits no shared list.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=live");
    let mut files = Vec::new();
    for entry in fs::read_dir(fs::canonicalize("live")?)? {
        files.push(entry?.path());
    }
    files.retain(|file| file.extension().is_some_and(|extension| extension == "rs"));
    files.sort();

    let (mut modules, mut topics) = (String::new(), String::new());
    for file in &files {
        let name = file.file_stem().map(Path::new).unwrap_or(file).display();
        modules += &format!("#[path = {file:?}]\nmod r#{name};\n");
        topics += &format!("(\"{name}\", r#{name}::tests),");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(
        out.join("topics.rs"),
        format!("{modules}const TOPICS: &[tracer_tests::Topic] = &[{topics}];\n"),
    )
}
