//! `--listen`: serving results to Prometheus.

mod exposition;
mod http;
mod metric;
mod totals;

pub use self::exposition::Exposition;
pub use self::http::{Listener, parse_address};
pub use self::totals::Exporter;
