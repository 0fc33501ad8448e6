//! The back end, from IR to the answer that the kernel computes.

mod differential;
mod generate;
mod interpret;
mod kernel;
mod limits;
mod listings;
mod loading;
mod sketch;
