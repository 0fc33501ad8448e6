//! `tracer stat` and `tracer pcie`.

use std::ffi::OsString;

use anyhow::{Result, bail};

pub fn stat(_: Vec<OsString>) -> Result<u8> {
    bail!("`tracer stat` is not in this build")
}

pub fn pcie(_: Vec<OsString>) -> Result<u8> {
    bail!("`tracer pcie` is not in this build")
}
