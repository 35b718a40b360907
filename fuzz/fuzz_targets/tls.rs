#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| nearwire::internals::fuzz::tls(input));
