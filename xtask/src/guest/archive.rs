//! Downloads a kernel's package from Debian. It is the generic flavour, because the cloud one has
//! no 9p. Each function returns the kernel's release.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::packages;
use crate::process::CommandExt;

const BACKPORTS: &str = "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] \
    http://deb.debian.org/debian trixie-backports main\n";

/// The build that one of Debian 12's own metapackages stands for.
pub fn newest(series: &str, folder: &Path) -> Result<String> {
    let attempt = || {
        let depends = Command::new("apt-cache").args(["depends", series]).read()?;
        let release = depends
            .lines()
            .find_map(|line| line.trim().strip_prefix("Depends: linux-image-"))
            .with_context(|| format!("apt does not know {series}, which Debian 12 has"))?;
        download(Command::new("apt-get"), release, folder)
    };
    attempt().or_else(|_| {
        packages::update_lists();
        attempt()
    })
}

/// The first build of a series that Debian 13's backports still have. apt gets lists of its own for
/// that, so the system's are not touched.
pub fn oldest_backport(series: &str, folder: &Path) -> Result<String> {
    let private = tempfile::tempdir()?;
    let private = private.path();
    fs::write(private.join("sources.list"), BACKPORTS)?;
    fs::create_dir_all(private.join("lists/partial"))?;
    let apt = |program: &str| {
        let mut command = Command::new(program);
        for (setting, name) in [
            ("Etc::SourceList", "sources.list"),
            ("Etc::SourceParts", "lists/partial"),
            ("State::Lists", "lists"),
            ("Cache", ""),
        ] {
            command.arg(format!("-oDir::{setting}={}", private.join(name).display()));
        }
        command
    };
    apt("apt-get")
        .args(["-qq", "-oAPT::Sandbox::User=root", "update"])
        .run()?;
    let prefix = format!("linux-image-{series}.");
    let names = apt("apt-cache").args(["pkgnames", &prefix]).read()?;
    let patch_level = |name: &str| {
        let rest = name.strip_prefix(&prefix)?.strip_suffix("+deb13-amd64")?;
        rest.parse::<u32>().ok()
    };
    let oldest = names.lines().filter_map(patch_level).min();
    let oldest = oldest.with_context(|| format!("trixie-backports has no Linux {series}"))?;
    let release = format!("{series}.{oldest}+deb13-amd64");
    download(apt("apt-get"), &release, folder)
}

fn download(mut apt_get: Command, release: &str, folder: &Path) -> Result<String> {
    eprintln!("xtask: fetching Linux {release}");
    apt_get
        .current_dir(folder)
        .args(["-qq", "-oAPT::Sandbox::User=root", "download"])
        .arg(format!("linux-image-{release}"))
        .run()?;
    Ok(release.to_owned())
}
