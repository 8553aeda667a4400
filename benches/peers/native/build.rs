//! Builds the client of each C library that pkg-config finds.

fn main() {
    println!("cargo::rerun-if-changed=src");
    for name in ["libnats", "librabbitmq"] {
        println!("cargo::rustc-check-cfg=cfg({name})");
        let Ok(library) = pkg_config::Config::new().cargo_metadata(false).probe(name) else {
            println!("cargo::warning=left out {name}, which pkg-config does not find");
            // A path that does not exist makes the next build look again.
            println!("cargo::rerun-if-changed={name}.pc");
            continue;
        };
        cc::Build::new()
            .file(format!("src/{name}.c"))
            .includes(&library.include_paths)
            .flags(["-Wall", "-Wextra", "-Werror"])
            .compile(&format!("with-{name}"));
        // The library has to follow the code that needs it on the linker's command line.
        pkg_config::probe_library(name).expect("it was found a moment ago");
        println!("cargo::rustc-cfg={name}");
    }
}
