//! Counting perf events.
