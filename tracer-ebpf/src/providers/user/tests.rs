//! The parsers against an independent tool, and against input that is made to break them.

use std::process::Command;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::elf::{Headers, Symbols};
use super::location::Location;
use super::module::{demangle, file_name_matches};
use super::process::parse_cache;
use super::x86::{Flow, decode};

const LIBC: &str = "/lib/x86_64-linux-gnu/libc.so.6";

#[test]
fn instructions_are_as_long_as_objdump_says() {
    let objdump = Command::new("objdump")
        .args(["-d", "-j.text", "--insn-width=15", LIBC])
        .output();
    let listing = String::from_utf8(objdump.expect("binutils is installed").stdout).unwrap();
    let mut count = 0;
    for line in listing.lines() {
        let [_, bytes, text] = line.split('\t').collect::<Vec<_>>()[..] else {
            continue;
        };
        let bytes = bytes
            .split_whitespace()
            .map(|byte| u8::from_str_radix(byte, 16).unwrap());
        let bytes: Vec<u8> = bytes.collect();
        // objdump joins `fwait` to the instruction after it.
        if bytes[0] != 0x9b {
            let instruction = decode(&bytes).unwrap_or_else(|| panic!("{line}"));
            assert_eq!(instruction.length, bytes.len(), "{line}");
            let returns = text.split_whitespace().any(|word| word == "ret");
            assert_eq!(instruction.flow == Flow::Return, returns, "{line}");
            count += 1;
        }
    }
    assert!(count > 100_000);
}

#[test]
fn operands_without_a_place_are_not_guessed_at() {
    let distance = |name: &str| (name == "known").then_some(64);
    for text in [
        "8@%xmm0",
        "3@%rax",
        "8@gone(%rip)",
        "8@16(%rip)",
        "8@%fs:8",
        "8@-known(%rip)",
    ] {
        assert_eq!(Location::parse(text, &distance), None, "{text}");
    }
    let parsed = Location::parse("-8@known-8(%rip)", &distance);
    assert_eq!(parsed, Some(Location::memory("ip", 56)));
}

#[test]
fn names_are_as_people_write_them() {
    assert_eq!(demangle("_ZN4shop5priceEi").unwrap(), "shop::price");
    assert_eq!(
        demangle("_ZN4shop5priceEi.part.0").unwrap(),
        "shop::price.part.0"
    );
    assert_eq!(demangle("_RNvCs1234_4shop5price").unwrap(), "shop::price");
    assert!(file_name_matches("libc", "libc.so.6") && file_name_matches("libc", "libc-2.31.so"));
    assert!(
        !file_name_matches("libc", "libcap.so.2") && !file_name_matches("libc", "libc-client.so")
    );
}

/// Changes some bytes, most of them near either end, where the headers and tables are.
fn damage(mut bytes: Vec<u8>, edits: &[(i16, u8)]) -> Vec<u8> {
    for &(place, byte) in edits {
        let at = isize::from(place).rem_euclid(bytes.len() as isize);
        bytes[at as usize] = byte;
    }
    bytes
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_elf_file_yields_only_places_within_it(edits in vec((-2200..1200i16, any::<u8>()), 0..40)) {
        let bytes = damage(std::fs::read("/lib/x86_64-linux-gnu/libgcc_s.so.1").unwrap(), &edits);
        let mut symbols = Symbols::default();
        symbols.add(bytes.as_slice());
        let headers = Headers::parse(bytes.as_slice()).unwrap_or_default();
        for function in &symbols.functions {
            headers.offset(function.address, function.size, true);
            let found = symbols.containing(function.address);
            prop_assert!(found.is_none_or(|at| symbols.functions[at].address == function.address));
        }
    }

    #[test]
    fn a_damaged_cache_yields_no_more_than_it_holds(edits in vec((0..400i16, any::<u8>()), 0..40)) {
        let bytes = damage(std::fs::read("/etc/ld.so.cache").unwrap(), &edits);
        prop_assert!(parse_cache(&bytes).len() < bytes.len() / 24);
    }

    #[test]
    fn an_instruction_ends_within_its_bytes(code in vec(any::<u8>(), 0..20)) {
        for start in 0..code.len() {
            let room = 1..=(code.len() - start).min(15);
            prop_assert!(decode(&code[start..]).is_none_or(|it| room.contains(&it.length)));
        }
    }

    #[test]
    fn any_operand_has_a_size_or_is_refused(text in r"(-?[0-9]{1,3}f?@)?(%r?[a-dé8]x?|[-+$(),]|0x|[0-9]{1,21}|v){0,8}") {
        let location = Location::parse(&text, &|_| Some(i64::MAX));
        prop_assert!(location.is_none_or(|it| it.ty.bytes.is_power_of_two() && it.ty.bytes <= 8));
    }
}
