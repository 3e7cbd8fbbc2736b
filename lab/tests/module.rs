//! Kernel modules, built on the host. The whole-system suite loads them.

use qibemu_lab::{Cache, DebianKernel, Error, Module};

#[test]
fn the_port_cache_module_is_built_for_each_kernel() {
    for series in DebianKernel::STABLE {
        let path = Cache::from_env().unwrap().module(series, &Module::PORT_CACHE).unwrap();
        let module = std::fs::read(path).unwrap();
        assert!(String::from_utf8_lossy(&module).contains(&format!("vermagic={series}.")));
    }
}

#[test]
fn a_module_that_does_not_compile_is_named_with_the_compilers_words() {
    let module = Module { name: "broken", files: &[("Kbuild", "obj-m := broken.o\n"), ("broken.c", "#error oh no\n")] };
    let error = Cache::from_env().unwrap().module(DebianKernel::V6_12, &module).unwrap_err();
    assert!(matches!(error, Error::ModuleBuild { .. }) && error.to_string().contains("#error oh no"), "{error}");
}
