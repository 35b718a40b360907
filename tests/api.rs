//! What users rely on, and the listing in public-api.txt cannot show.

use std::io;

use nearwire::{
    AsyncEndpoint, AtomicOp, Config, Endpoint, ErrorKind, Filter, Peer, Ranks, Region, Source, Tag, Target,
};

/// Compiles only if each future can be given to `tokio::spawn`.
#[expect(dead_code)]
fn futures_are_send(end: &AsyncEndpoint, peer: &Peer, at: Target, region: Region, ranks: &mut Ranks) -> impl Send {
    async move {
        let _ = (end.connect_to("").await, end.establish(peer).await, end.watch(None).await);
        let _ = (end.send(peer, 1, b"").await, end.send_sync(peer, 1, Vec::new()).await);
        let _ = (end.probe(peer, 1).await, end.recv_vec(peer, 1).await);
        let _ = (end.send_owned(peer, 1, Vec::new()).await, end.send_slice(peer, 1, &[1.0]).await);
        let _ = (end.send_vectored(peer, 1, &[]).await, end.recv_vectored(peer, 1, &mut []).await);
        let _ = (end.recv(peer, 1, &mut []).await, end.recv_slice(peer, 1, &mut [1.0]).await);
        let _ = (end.recv_vec_of::<f32>(peer, 1).await, end.recv_owned(peer, 1, vec![1.0]).await);
        let _ = end.recv_claimed(end.claim(peer, 1).await.unwrap(), &mut []).await;
        let buffer = end.take_buffer(1).await.unwrap().freeze();
        let _ = (end.send_buffer(peer, 1, &buffer).await, end.send_buffer_to_all([peer], 1, &buffer).await);
        let _ = (end.recv_buffer(peer, 1).await, end.recv_claimed_buffer(end.claim(peer, 1).await.unwrap()).await);
        let _ = (end.call(peer, 1, "").await, end.notify(peer, 1, ()).await);
        let _ = (end.next_call().await, end.wait_next(None).await);
        let _ = (end.create_region(1).await, end.open_region(peer, 1).await, end.close_region(region).await);
        let _ = (end.put(at, b"").await, end.put_deferred(at, b"").await, end.get(at, &mut [0]).await);
        let _ = (end.atomic(at, AtomicOp::Add, &[1]).await, end.atomic_deferred(at, AtomicOp::Add, &[1]).await);
        let _ = (end.fetch_atomic(at, AtomicOp::Add, 1).await, end.compare_swap(at, 1, 2).await);
        let _ = (end.flush(peer).await, ranks.barrier_async(end).await);
        let _ = (end.close_within(Default::default()).await, end.close().await);
    }
}

fn open() -> Endpoint {
    Endpoint::with_config(Config::new().interfaces(["lo"])).unwrap()
}

#[test]
fn an_io_error_has_the_nearest_kind_and_keeps_the_explanation() {
    let error = open().within(Default::default()).probe(Source::Any, 1).unwrap_err();
    let converted = io::Error::from(error.clone());
    assert_eq!((converted.kind(), converted.to_string()), (io::ErrorKind::TimedOut, error.to_string()));
    assert_eq!(converted.downcast::<nearwire::Error>().unwrap().kind(), ErrorKind::TimedOut);
}

#[test]
fn a_filter_for_a_space_accepts_all_of_it_and_no_other() {
    let mut end = open();
    let own = end.connect(&end.address().clone()).unwrap();
    let tags = [Tag::new(5).in_space(8), Tag::new(u64::MAX).in_space(9), Tag::new(0).in_space(9)];
    tags.iter().for_each(|&tag| end.send(&own, tag, b"").unwrap());
    let claimed = std::iter::from_fn(|| end.try_claim(&own, Filter::space(9)).unwrap());
    assert_eq!(claimed.map(|message| message.status().tag()).collect::<Vec<_>>(), tags[1..]);
}

#[test]
fn handles_and_errors_can_cross_a_catch_unwind() {
    fn is_unwind_safe<T: std::panic::UnwindSafe + std::panic::RefUnwindSafe>() {}
    is_unwind_safe::<nearwire::Error>();
    is_unwind_safe::<nearwire::Peer>();
    is_unwind_safe::<nearwire::Region>();
    is_unwind_safe::<nearwire::RemoteRegion>();
    is_unwind_safe::<nearwire::SharedBuffer>();
    is_unwind_safe::<nearwire::SharedEndpoint>();
    is_unwind_safe::<nearwire::AsyncEndpoint>();
}

#[test]
fn an_async_endpoint_has_every_call_of_a_shared_one() {
    /// Futures, `timeout` and the progress task take the place of these.
    const NEEDLESS: [&str; 8] =
        ["interrupter", "start_background_progress", "try_with", "until", "wait", "wait_for", "with", "within"];
    let methods_of = |kind: &str| {
        let names = include_str!("public-api.txt").lines().filter_map(|line| line.split_once(&format!(" {kind}::")));
        std::collections::BTreeSet::from_iter(names.filter_map(|(_, rest)| rest.split(['(', '<']).next()))
    };
    assert_eq!(
        Vec::from_iter(methods_of("SharedEndpoint").difference(&methods_of("AsyncEndpoint")).copied()),
        NEEDLESS
    );
}
