/// The soname's number, which the Makefile reads too. It changes only if old programs could no longer run.
const ABI: u32 = 0;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libnearwire.so.{ABI}");
    // An open endpoint's thread runs this library's code, so `dlclose` must not unmap it.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
