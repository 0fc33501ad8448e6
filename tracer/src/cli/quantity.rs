//! Times and sizes as people type them.

use std::time::Duration;

/// A number, times what its suffix stands for.
fn scaled(text: &str, scale: impl Fn(&str) -> Option<f64>) -> Option<i64> {
    let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let value = number.trim_end().parse::<f64>().ok()? * scale(suffix)?;
    (0.0..i64::MAX as f64)
        .contains(&value)
        .then(|| value.round() as i64)
}

fn nanoseconds_in(unit: &str) -> Option<f64> {
    Some(match unit {
        "ns" | "nsec" => 1.0,
        "us" | "µs" | "usec" => 1e3,
        "ms" | "msec" => 1e6,
        "s" | "sec" => 1e9,
        "m" | "min" => 60e9,
        "h" | "hour" => 3600e9,
        "d" | "day" => 86400e9,
        _ => return None,
    })
}

/// How long to trace, or how often to print. A bare number is in seconds.
pub fn period(text: &str) -> Result<Duration, &'static str> {
    let scale = |unit: &str| nanoseconds_in(if unit.is_empty() { "s" } else { unit });
    let time = scaled(text, scale).filter(|&time| time > 0);
    time.map(|time| Duration::from_nanos(time as u64))
        .ok_or("expected a time above zero, such as 10s, 1.5s, 500ms, 2m or 1h")
}

/// A threshold. Other tools take a bare number as milliseconds or microseconds, so only 0 is.
pub fn nanoseconds(text: &str) -> Result<i64, &'static str> {
    let time = scaled(text, nanoseconds_in).or((text == "0").then_some(0));
    time.ok_or("expected a time with its unit, such as 500us, 10ms or 1.5s")
}

/// `4k`, `4K`, `4KB` and `4KiB` are all 4096, as they are to fio.
pub fn bytes(text: &str) -> Result<i64, &'static str> {
    let scale = |unit: &str| {
        let unit = unit.to_ascii_lowercase();
        let prefix = unit.strip_suffix("ib").or(unit.strip_suffix('b'));
        let prefixes = ["", "k", "m", "g", "t"];
        let power = prefixes
            .iter()
            .position(|&it| it == prefix.unwrap_or(&unit))?;
        Some((1u64 << (10 * power)) as f64)
    };
    scaled(text, scale).ok_or("expected a size, such as 512, 4k or 1.5MiB")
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
    fn sizes_are_binary() {
        let sizes = ["512", "4k", "4KB", "1.5MiB"].map(|text| bytes(text).unwrap());
        assert_eq!(sizes, [512, 4096, 4096, 3 << 19]);
        assert!(bytes("-1").is_err() && bytes("4q").is_err());
    }
}
