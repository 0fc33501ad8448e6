//! Runs the cases in `cases/` and the topics in `live/` on this kernel.

include!(concat!(env!("OUT_DIR"), "/topics.rs"));

fn main() -> anyhow::Result<std::process::ExitCode> {
    tracer_tests::run(TOPICS)
}
