//! `tracer stat` and `tracer pcie`: their options and their run. The counting is in
//! `tracer-counters`, and the formats are in `tracer-report`.

mod pcie;
mod run;
mod stat;

pub use self::pcie::{PcieArgs, main as pcie};
pub use self::stat::{StatArgs, main as stat};
