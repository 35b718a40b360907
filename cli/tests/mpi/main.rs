//! Unmodified MPI libraries on the libfabric provider. `docs/testing.md` has the commands.

/// Makes one test of this function for each library.
macro_rules! on_each_mpi {
    ($(#[$attribute:meta])* fn $name:ident($mpi:ident) $body:block) => {
        mod $name {
            use super::*;

            fn run($mpi: Mpi) $body

            #[test]
            $(#[$attribute])*
            fn open_mpi() {
                run(Mpi::Open);
            }

            #[test]
            $(#[$attribute])*
            fn open_mpi_5() {
                run(Mpi::Open5);
            }

            #[test]
            $(#[$attribute])*
            fn mpich() {
                run(Mpi::Mpich);
            }

            #[test]
            $(#[$attribute])*
            fn intel() {
                run(Mpi::Intel);
            }
        }
    };
}

mod containers;
mod endings;
mod mpi4py;
mod promises;
mod rdma;
mod rig;
mod tools;
