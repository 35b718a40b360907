//! The provider as a C program sees it, through the system's libfabric. Each scenario is a function of the C files here.

use std::{
    ffi::{CString, c_void},
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use nearwire_testbed::{Spawn, skip};

const SOURCES: [&str; 9] =
    ["rig.c", "setup.c", "messages.c", "levels.c", "one_sided.c", "waiting.c", "endings.c", "background.c", "nic.c"];

/// A folder with the program and the provider, under the name that it is installed by.
static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("provider");
    std::fs::create_dir_all(&folder).unwrap();
    let _ = std::fs::remove_file(folder.join("libnearwire-fi.so"));
    std::os::unix::fs::symlink(built_provider(), folder.join("libnearwire-fi.so")).unwrap();
    let compiler = Command::new("cc")
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/provider"))
        .args(["-D_GNU_SOURCE", "-Wall", "-Werror", "-Wno-deprecated-declarations", "-rdynamic", "-pthread", "-o"])
        .arg(folder.join("scenarios"))
        .args(SOURCES)
        .args(["-lfabric", "-ldl"])
        .output()
        .unwrap();
    assert!(compiler.status.success(), "{}", String::from_utf8_lossy(&compiler.stderr));
    folder
});

fn built_provider() -> PathBuf {
    std::env::current_exe().unwrap().with_file_name("libnearwire_fi.so")
}

/// What the scenario printed, unless it cannot run here.
fn run(scenario: &str, settings: &[(&str, &str)]) -> Option<String> {
    if !Path::new("/usr/include/rdma/fabric.h").exists() {
        skip("libfabric-dev is not installed");
        return None;
    }
    let spawn = Spawn::new(scenario).env("FI_PROVIDER_PATH", &*FOLDER).env("FI_PROVIDER", "nearwire");
    let spawn = settings.iter().fold(spawn, |spawn, (name, value)| spawn.env(name, value));
    Some(spawn.exec(FOLDER.join("scenarios"), &[scenario]).finish())
}

#[track_caller]
fn assert_prints(scenario: &str, settings: &[(&str, &str)], texts: &[&str]) {
    if let Some(output) = run(scenario, settings) {
        texts.iter().for_each(|text| assert!(output.contains(text), "{text:?} is not in:\n{output}"));
    }
}

macro_rules! on_each_route {
    ($($scenario:ident)*) => {$(
        #[test]
        fn $scenario() {
            for route in ["shm", "tcp"] {
                let settings = [("NEARWIRE_ROUTES", route), ("NEARWIRE_LOG", "info")];
                assert_prints(stringify!($scenario), &settings, &[&format!(" peers_{route}=")]);
            }
        }
    )*};
}

on_each_route! {
    tagged_messages_match_by_source_tag_and_mask
    parts_and_injects_arrive_whole_and_in_order
    a_short_buffer_fails_alone_and_says_why
    peeks_claim_and_discard
    an_inject_with_an_entry_ends_once_its_bytes_have_left
    a_reader_of_batches_misses_nothing
    a_cancelled_receive_ends_once
    selective_completion_counts_and_makes_no_entry
    match_complete_waits_for_the_receive
    delivery_complete_waits_for_the_peer_and_for_no_receive
    delivery_complete_has_filled_the_receive_and_needs_no_later_call
    delivery_complete_fails_if_the_peer_closes_first
    transmit_complete_waits_for_the_peer_on_tcp_alone
    multi_receive_buffers_fill_in_order
    a_multi_receive_buffer_outlasts_its_messages
    sources_follow_the_address_vector
    reads_and_writes_cross_any_boundaries
    a_write_with_data_lands_before_its_entry
    refused_accesses_touch_nothing
    basic_mode_takes_addresses
    raw_keys_reach_their_regions
    atomics_do_what_the_query_says
    a_blocking_read_sleeps_until_a_message_comes
    a_wait_descriptor_wakes_its_sleeper
    threads_share_an_endpoint
    a_target_that_makes_no_call_is_served_by_its_thread
    an_origin_that_makes_no_call_finishes_its_long_send
    the_thread_blocks_signals_sleeps_and_is_joined
    the_thread_loses_no_wake_up_of_the_programs
    a_child_can_close_what_the_thread_was_serving
    closing_discards_what_has_not_ended
    a_killed_peer_fails_every_kind_of_operation
}

macro_rules! in_shared_memory {
    ($($scenario:ident)*) => {$(
        #[test]
        fn $scenario() {
            assert_prints(stringify!($scenario), &[("NEARWIRE_LOG", "info")], &[" peers_shm=1"]);
        }
    )*};
}

in_shared_memory! {
    a_small_tagged_message_allocates_nothing
    one_entry_reads_many_failures
    cancel_and_peek_see_all_that_has_arrived
    cancel_and_peek_leave_a_long_transfer_unfinished
    memory_is_left_alone_while_its_endpoint_closes
}

#[test]
#[ignore = "boots the guest that has RDMA"]
fn a_nic_serves_memory_that_keeps_its_pages() {
    let scenarios = [
        ("the_nic_serves_a_region_whose_owner_makes_no_call", &[][..]),
        ("closing_regions_waits_for_no_call_from_a_peer", &[]),
        ("a_key_that_messages_served_is_judged_anew", &["cannot register 8 MiB"]),
        ("pages_that_may_change_are_left_to_messages", &["FI_MR_ALLOCATED"]),
        ("described_memory_is_registered_once", &[" registrations=1\n", " registrations=2\n"]),
        ("an_address_alone_never_finds_a_registration", &[]),
    ];
    let script = String::from_iter(scenarios.map(|(name, _)| format!("./scenarios {name} 2>&1; printf '\\0'\n")));
    let mut guest = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tools/rdma-guest"));
    guest.current_dir(&*FOLDER).args(["--user", "env", "FI_PROVIDER_PATH=.", "FI_PROVIDER=nearwire"]);
    guest.args(["NEARWIRE_ROUTES=rdma", "NEARWIRE_INTERFACES=lo", "NEARWIRE_LOG=info", "sh", "-ec", &script]);
    let output = guest.output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && !printed.contains("WARN"),
        "{printed}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    for ((_, texts), printed) in scenarios.into_iter().zip(printed.split('\0')) {
        assert!(texts.iter().chain(&[" peers_rdma=1"]).all(|text| printed.contains(text)), "{printed}");
    }
}

#[test]
fn beside_mpich_a_default_of_delivery_complete_is_for_one_sided_calls() {
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join("empty-mpich.so");
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-Wl,-soname,libmpi.so.12", "-xc", "/dev/null", "-o"]).arg(&library);
    assert!(compiler.status().unwrap().success());
    let settings = [("STAND_IN", library.to_str().unwrap()), ("NEARWIRE_LOG", "info")];
    let scenario = "beside_mpich_a_default_of_delivery_complete_is_for_one_sided_calls";
    assert_prints(scenario, &settings, &[" 1 sends waited for their receivers", " peers_shm=1"]);
}

#[test]
fn a_libfabric_whose_structs_are_too_short_is_refused() {
    for (minor, outcome) in [(8, "refused"), (9, "registered")] {
        let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("libfabric-1.{minor}"));
        let source = library.with_extension(format!("{minor}.c"));
        let functions = "void fi_dupinfo(void) {} void fi_log_enabled(void) {} void fi_log(void) {}";
        std::fs::write(&source, format!("int fi_version(void) {{ return 1 << 16 | {minor}; }} {functions}")).unwrap();
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "-Wl,-soname,libfabric.so.1", "-o"]).args([&library, &source]);
        assert!(compiler.status().unwrap().success());
        let mut rank = Spawn::new("loader").run(|test| {
            // SAFETY: neither library does anything when it is loaded, and the function has this signature.
            let record = unsafe {
                let mut load = || libc::dlopen(CString::new(test.hear()).unwrap().as_ptr(), libc::RTLD_NOW);
                let (libfabric, provider) = (load(), load());
                assert!(!libfabric.is_null() && !provider.is_null());
                let start: Option<extern "C" fn() -> *mut c_void> =
                    std::mem::transmute(libc::dlsym(provider, c"fi_prov_ini".as_ptr()));
                start.unwrap()()
            };
            test.say(if record.is_null() { "refused" } else { "registered" });
        });
        rank.say(library.display());
        assert_eq!(rank.ask(built_provider().display()), outcome);
        assert_eq!(rank.finish().contains("needs libfabric 1.9 or later"), minor == 8);
    }
}

#[test]
fn closing_gives_the_counters() {
    let lines = [
        "closed: messages_sent=3 bytes_sent=300 messages_received=0 bytes_received=0 one_sided=0 peers_shm=1\n",
        "closed: messages_sent=0 bytes_sent=0 messages_received=3 bytes_received=300 one_sided=0 peers_shm=1\n",
    ];
    assert_prints("three_messages", &[("NEARWIRE_LOG", "info")], &lines);
    assert!(run("three_messages", &[]).is_none_or(|output| output.is_empty()));
}

#[test]
fn a_killed_peer_is_named_once_unless_the_log_is_off() {
    let scenario = "a_killed_peer_fails_every_kind_of_operation";
    let lines = |settings| run(scenario, settings).map(|output| output.matches("ERROR: ").count());
    assert_prints(scenario, &[], &["ERROR: an operation failed: peer \"victim\""]);
    assert!(matches!((lines(&[]), lines(&[("NEARWIRE_LOG", "off")])), (Some(1), Some(0)) | (None, None)));
}

#[test]
fn an_unmet_hint_is_explained_in_both_logs() {
    let reasons = ["caps asks for the bits 0x800000000000", "inject_size is 1025", "data_progress is 9", "fi_getname"];
    assert_prints("hints_are_met_or_refused", &[("NEARWIRE_LOG", "info")], &reasons);
    assert_prints("hints_are_met_or_refused", &[("FI_LOG_LEVEL", "info")], &reasons);
}

#[test]
fn misuse_is_refused_and_explained() {
    let reasons = ["bind an address vector before", "has no entry 0x7", "not a nearwire address", "up to 1024 bytes"];
    assert_prints("misuse_is_refused", &[("NEARWIRE_LOG", "warn")], &reasons);
}

#[test]
fn a_bad_setting_is_named_without_being_asked() {
    assert_prints("no_endpoint_opens", &[("NEARWIRE_BUDGET", "plenty")], &["NEARWIRE_BUDGET"]);
}
