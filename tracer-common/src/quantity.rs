//! Times and sizes as people type them, wherever they do: in a flag, an option or a probe's name.

use std::time::Duration;

const SECOND: u64 = 1_000_000_000;

/// Splits `1.5ms` into its number and its unit, in lower case.
fn split(text: &str) -> (&str, String) {
    let end = match text.strip_prefix("0x") {
        Some(digits) => digits
            .find(|c: char| !c.is_ascii_hexdigit())
            .map(|at| at + 2),
        None => text.find(char::is_alphabetic),
    };
    let (number, unit) = text.split_at(end.unwrap_or(text.len()));
    (number.trim_end(), unit.to_ascii_lowercase())
}

fn whole(number: &str) -> Option<u64> {
    match number.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => number.parse().ok(),
    }
}

/// `number` times `scale`, if that fits in D's 64-bit integers. Only a number with a unit can have
/// a fraction.
fn scaled(number: &str, scale: u64) -> Option<u64> {
    let rounded = || {
        let value = number.parse::<f64>().ok()? * scale as f64;
        (value >= 0.0 && scale > 1).then(|| value.round() as u64)
    };
    let value = whole(number).map_or_else(rounded, |whole| whole.checked_mul(scale));
    value.filter(|&value| value <= i64::MAX as u64)
}

fn nanoseconds_in(unit: &str) -> Option<u64> {
    Some(match unit {
        "ns" | "nsec" => 1,
        "us" | "µs" | "usec" => 1_000,
        "ms" | "msec" => 1_000_000,
        "s" | "sec" => SECOND,
        "m" | "min" => 60 * SECOND,
        "h" | "hour" => 3_600 * SECOND,
        "d" | "day" => 86_400 * SECOND,
        _ => return None,
    })
}

/// How long to trace, or how often to print. A bare number is in seconds.
pub fn period(text: &str) -> Result<Duration, &'static str> {
    let (number, unit) = split(text);
    let scale = nanoseconds_in(if unit.is_empty() { "s" } else { &unit });
    let time = scale.and_then(|scale| scaled(number, scale));
    time.filter(|&time| time > 0)
        .map(Duration::from_nanos)
        .ok_or("expected a time above zero, such as 10s, 1.5s, 500ms, 2m or 1h")
}

/// A threshold. Other tools take a bare number as milliseconds or microseconds, so only 0 may be.
pub fn nanoseconds(text: &str) -> Result<u64, &'static str> {
    let (number, unit) = split(text);
    let time = nanoseconds_in(&unit).and_then(|scale| scaled(number, scale));
    time.or((text == "0").then_some(0))
        .ok_or("expected a time with its unit, such as 500us, 10ms or 1.5s")
}

/// The nanoseconds between the events of a rate such as `997`, `10hz` or `1s`; 0 for a rate of 0.
pub fn rate(text: &str) -> Option<u64> {
    match split(text) {
        (number, unit) if unit.is_empty() || unit == "hz" => {
            Some(SECOND.checked_div(whole(number)?).unwrap_or(0))
        }
        _ => nanoseconds(text).ok(),
    }
}

/// `4k`, `4K`, `4KB` and `4KiB` are all 4096, as they are to fio.
pub fn bytes(text: &str) -> Result<u64, &'static str> {
    let (number, unit) = split(text);
    let prefix = unit.strip_suffix("ib").or(unit.strip_suffix('b'));
    let mut prefixes = ["", "k", "m", "g", "t"].into_iter();
    let power = prefixes.position(|it| it == prefix.unwrap_or(&unit));
    power
        .and_then(|power| scaled(number, 1 << (10 * power)))
        .ok_or("expected a size, such as 512, 4k or 1.5MiB")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_is_a_positive_time() {
        let times = ["2", "1.5s", "250ms", "2m"].map(|text| period(text).unwrap().as_millis());
        assert_eq!(times, [2000, 1500, 250, 120_000]);
        for text in ["", "0s", "-1s", "s", "1x", "nan", "1e3", "999999d"] {
            assert!(period(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_threshold_needs_its_unit() {
        let times = ["0", "0ms", "1.5us", "10"].map(|text| nanoseconds(text).ok());
        assert_eq!(times, [Some(0), Some(0), Some(1500), None]);
    }

    #[test]
    fn a_rate_is_a_frequency_or_a_time() {
        let periods = ["1000", "10Hz", "2ms", "often"].map(rate);
        assert_eq!(
            periods,
            [Some(1_000_000), Some(100_000_000), Some(2_000_000), None]
        );
    }

    #[test]
    fn sizes_are_binary() {
        let sizes = ["512", "4k", "4KB", "1.5MiB", "0x10k"].map(|text| bytes(text).unwrap());
        assert_eq!(sizes, [512, 4096, 4096, 3 << 19, 16 << 10]);
        for text in ["-1", "4q", "1.5", "99999999999t"] {
            assert!(bytes(text).is_err(), "{text}");
        }
    }
}
