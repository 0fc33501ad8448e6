//! tracer's results, and every way of writing them out.

pub mod display;
pub mod escape;
mod format;
pub mod losses;
pub mod model;
pub mod notice;
mod page;
mod sink;
pub mod units;

pub use self::format::{Format, json};
pub use self::model::Summary;
pub use self::page::{Page, Style};
pub use self::sink::{Coverage, Sink as Renderer};
