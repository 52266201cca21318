//! Traces as archives ship them.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::replay::source::Source;

fn packed(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn read(name: &str, bytes: &[u8]) -> Result<Source, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, bytes).unwrap();
    Source::read_up_to(&path, 1).map_err(|error| error.to_string())
}

#[test]
fn every_member_of_a_gzip_file_is_read_and_the_name_before_gz_counts() {
    let source = read("jobs.SWF.GZ", &[packed("a\r\n"), packed("b\n")].concat()).unwrap();
    assert_eq!((&*source.text, source.is_named("swf")), ("a\nb\n", true));
}

#[test]
fn an_archive_that_is_cut_short_too_large_or_misnamed_is_refused() {
    let (small, large) = (packed("a\nb\n"), packed(&" ".repeat(2 << 20)));
    assert!(large.len() < 1 << 20);
    let cases = [
        ("a.gz", &small[..small.len() - 4], "a.gz: cannot be read"),
        ("a.gz", &large, "once unpacked, a trace must be smaller than 1 MB"),
        ("a.gz", b"; this is plain text", "gzip header"),
        ("a.swf", &small, "unpack it"),
    ];
    for (name, bytes, expected) in cases {
        let error = read(name, bytes).err().unwrap();
        assert!(error.contains(expected), "{error}");
    }
}
