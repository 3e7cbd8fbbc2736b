//! The whole of a fuzzer, but for the name of its target.

/// Gives each of libFuzzer's inputs to one instance of a [`qibemu_properties::Target`].
#[macro_export]
macro_rules! fuzz {
    ($target:ident) => {
        static TARGET: std::sync::LazyLock<std::sync::Mutex<qibemu_properties::$target>> =
            std::sync::LazyLock::new(Default::default);
        libfuzzer_sys::fuzz_target!(|bytes: &[u8]| qibemu_properties::Target::run(&mut *TARGET.lock().unwrap(), bytes));
    };
}
