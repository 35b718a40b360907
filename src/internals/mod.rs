//! Ways into private code for the fuzz targets and benchmarks, which are crates of their own. Not part of the API.

pub mod bench;
pub mod fuzz;
