fn main() {
    // libfabric unloads its providers, while an endpoint's thread and the fork handlers may still need their code.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
