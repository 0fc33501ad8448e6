//! The group files of Debian's `likwid`, read from where it installs them.

use std::path::Path;

use tracer_counters::metric::group;
use tracer_counters::source::SourceFile;

use crate::described::Described;

const GROUPS: &str = "/usr/share/likwid/perfgroups";

#[test]
fn debians_groups_parse_however_saved_and_faults_stand_alone() {
    let Ok(folders) = Path::new(GROUPS).read_dir() else {
        assert!(
            std::env::var_os("CI").is_none_or(|ci| ci != "true"),
            "the package `likwid` is missing"
        );
        return eprintln!("skipped: the package `likwid` is missing");
    };
    let files = folders.flat_map(|folder| folder.unwrap().path().read_dir().unwrap());
    let mut paths: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    paths.sort();
    let machine = Described::intel(0x55, 6);
    let (mut formulas, mut warnings) = (0, Vec::new());
    for path in &paths {
        let source = SourceFile::read(path).unwrap();
        let group = group::parse(&source).unwrap();
        for text in [
            source.text.replace('\n', "\r\n"),
            format!("\u{feff}{}", source.text),
        ] {
            let text = tracer_common::text_file::read(text.as_bytes(), "").unwrap();
            assert_eq!(
                group::parse(&SourceFile::new(&source.name, &text)).unwrap(),
                group
            );
        }
        let plan = machine.plan(&group);
        formulas += plan.metrics.len();
        let with_place = plan
            .warnings
            .iter()
            .filter_map(|warning| warning.strip_prefix(GROUPS));
        warnings.extend(with_place.map(|warning| warning.split_once(' ').unwrap().0.to_owned()));
    }
    assert_eq!((paths.len(), formulas), (717, 5820));
    assert_eq!(
        warnings,
        [
            "/ivybridgeEP/CACHES.txt:78:",
            "/ivybridgeEP/CACHES.txt:81:",
            "/ivybridgeEP/CACHES.txt:82:",
            "/ivybridgeEP/UNCORECLOCK.txt:80:",
            "/phi/VECTOR2.txt:10:",
            "/power8/CPISTACK1.txt:17:",
            "/zen3/L2CACHE.txt:13:",
            "/zen3/L3CACHE.txt:12:"
        ]
    );
}
