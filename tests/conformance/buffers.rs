//! Typed slices, and owned buffers other than `Vec<u8>`.

use std::sync::Arc;

use nearwire::{ErrorKind, Payload};

use crate::{
    pair::{all_succeed, fails, mentions},
    pattern,
    sizes::LARGE,
};

fn weights(count: usize) -> Vec<f32> {
    (0..count).map(|at| at as f32 / 2.0).collect()
}

#[test]
fn typed_slices_go_and_come_in_every_style() {
    pair!(
        |side| {
            for count in [0, 3, LARGE / 4] {
                side.end.send_slice(side.peer, 1, &weights(count)).unwrap();
                side.end.send_slice(side.peer, 1, &weights(count)).unwrap();
                let borrowed = weights(count);
                side.end.scope(|scope| scope.send_slice(side.peer, 1, &borrowed)).unwrap();
                side.end.start_send_owned(side.peer, 1, Payload::from_owner(weights(count)));
                all_succeed(&mut side.end, 1);
            }
        },
        |side| {
            for count in [0, 3, LARGE / 4] {
                assert_eq!(side.end.recv_vec_of::<f32>(side.peer, 1).unwrap().0, weights(count));
                let [mut first, mut second, third] = [(); 3].map(|()| vec![-1.0_f32; count]);
                assert_eq!(side.end.recv_slice(side.peer, 1, &mut first).unwrap().len(), 4 * count);
                side.end.scope(|scope| scope.recv_slice(side.peer, 1, &mut second)).unwrap();
                let place = third.as_ptr();
                let request = side.end.start_recv_owned(side.peer, 1, third);
                let mut done = side.end.wait(request).unwrap();
                assert!(done.take_owned::<Vec<f64>>().is_none());
                let third: Vec<f32> = done.take_owned().unwrap();
                assert_eq!(third.as_ptr(), place);
                assert!([first, second, third].iter().all(|got| *got == weights(count)));
            }
        },
    );
}

#[test]
fn a_message_that_ends_within_an_item_is_an_error_and_is_not_lost() {
    pair!(|side| side.give(1, 10), |side| {
        mentions(fails(side.end.recv_vec_of::<f32>(side.peer, 1), ErrorKind::InvalidInput), &["10 bytes", "f32"]);
        fails(side.end.recv_vec_of::<()>(side.peer, 1), ErrorKind::InvalidInput);
        let mut items = [0_u32; 3];
        let error = fails(side.end.recv_slice(side.peer, 1, &mut items), ErrorKind::InvalidInput);
        pattern::check(1, error.status().unwrap().len(), &items.map(u32::to_le_bytes).concat()[..10]);
    });
}

#[test]
fn shared_bytes_are_sent_from_where_they_are_and_let_go_at_the_end() {
    pair!(
        |side| {
            let model: Arc<[u8]> = pattern::make(1, LARGE).into();
            let bytes = bytes::Bytes::from(pattern::make(1, LARGE));
            (0..10).for_each(|_| _ = side.end.start_send_owned(side.peer, 1, model.clone()));
            side.end.start_send_owned(side.peer, 1, bytes.clone());
            assert!(Arc::strong_count(&model) == 11 && !bytes.is_unique(), "the sends hold the bytes themselves");
            side.meet();
            all_succeed(&mut side.end, 11);
            assert!(Arc::strong_count(&model) == 1 && bytes.is_unique());
        },
        |side| {
            side.meet();
            (0..11).for_each(|_| side.take(1, LARGE));
        },
    );
}
