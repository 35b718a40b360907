//! The example of a tokio service.

mod common;

use common::examples::example;
use nearwire_testbed::Spawn;

#[test]
fn the_service_outlives_its_clients_crashes() {
    let service = example("tokio_service");
    for route in ["shm", "tcp"] {
        let output = Spawn::new("service").env("NEARWIRE_ROUTES", route).exec(&service, &[]).finish();
        let count = |start: &str| output.lines().filter(|line| line.starts_with(start)).count();
        assert_eq!((count("a client left after 20 answers"), count("a client crashed after ")), (3, 3), "{output}");
        assert!(output.contains("3 clients had every sum right"), "{output}");
    }
}
