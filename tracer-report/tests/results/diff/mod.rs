//! Comparing made-up runs, whose answers are known.

mod files;
mod limits;
mod matching;
mod noise;
mod views;
