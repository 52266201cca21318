#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| zonecast_sim::fuzz::records(input));
