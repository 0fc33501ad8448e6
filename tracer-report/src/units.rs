//! The names of units, and times and sizes written for people.

use std::fmt;

use tracer_common::value::Unit;

/// A number with four significant digits and its unit, such as `87.32us` or `64KiB`.
#[derive(Clone, Copy, Debug)]
pub struct Human(pub i128, pub Option<Unit>);

/// The unit's name in files.
pub fn name(unit: Unit) -> &'static str {
    match unit {
        Unit::Nanoseconds => "ns",
        Unit::Bytes => "bytes",
    }
}

/// The reverse of [`name`].
pub fn parse(text: &str) -> Option<Unit> {
    let all = [Unit::Nanoseconds, Unit::Bytes];
    all.into_iter().find(|&unit| name(unit) == text)
}

/// A name without the `_ns` at its end, for a heading over times that carry their own unit.
pub fn without_ns(name: &str) -> &str {
    name.strip_suffix("_ns").unwrap_or(name)
}

/// The ratio between one multiple of a unit and the next, and their symbols.
pub(crate) fn multiples(unit: Unit) -> (u128, &'static [&'static str]) {
    match unit {
        Unit::Nanoseconds => (1000, &["ns", "us", "ms", "s"]),
        Unit::Bytes => (1024, &["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]),
    }
}

impl fmt::Display for Human {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(number, unit) = *self;
        let Some((step, names)) = unit.map(multiples) else {
            return write!(f, "{number}");
        };
        let size = number.unsigned_abs();
        let power = (size.max(1).ilog(step) as usize).min(names.len() - 1);
        let scale = step.pow(power as u32);
        let whole = size / scale;
        let sign = if number < 0 { "-" } else { "" };
        // Decimals show that a figure is rounded, so an exact one has none.
        let decimals = if size.is_multiple_of(scale) {
            0
        } else {
            3u32.saturating_sub(whole.max(1).ilog10())
        };
        let shift = 10u128.pow(decimals);
        let rounded = (size * shift + scale / 2) / scale;
        write!(f, "{sign}{}", rounded / shift)?;
        if decimals > 0 {
            write!(f, ".{:01$}", rounded % shift, decimals as usize)?;
        }
        f.write_str(names[power])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn four_digits_and_a_unit() {
        let time = |number| Human(number, Some(Unit::Nanoseconds)).to_string();
        let size = |number| Human(number, Some(Unit::Bytes)).to_string();
        assert_eq!(
            [0, 999, 1_001, 87_316, -10_000_000, 7_200_400_000_000].map(time),
            ["0ns", "999ns", "1.001us", "87.32us", "-10ms", "7200s"]
        );
        assert_eq!(
            [1023, 65_536, 13_107_200].map(size),
            ["1023B", "64KiB", "12.50MiB"]
        );
    }
}
