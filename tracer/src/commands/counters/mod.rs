//! `tracer stat` and `tracer pcie`: their options, their run and their output. The counting is in
//! `tracer-counters`.

mod explain;
mod output;
mod pcie;
mod run;
mod stat;

pub use self::pcie::{PcieArgs, main as pcie};
pub use self::stat::{StatArgs, main as stat};
