//! ebb as its users meet it: the real programs, NATS, Docker and engines. Run them with `make test`.
//!
//! Each test has an installation of its own, and judges by a cloud of its own.

/// Makes two tests of a function that takes an engine's name.
macro_rules! on_both_engines {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn tofu() {
                super::$test("tofu");
            }

            #[test]
            fn terraform() {
                super::$test("terraform");
            }
        }
    )*};
}

mod backends;
mod cancel;
mod chaos;
mod convergence;
mod events;
mod faults;
mod gc;
mod git;
mod harness;
mod hooks;
mod hosts;
mod images;
mod offline;
mod plans;
mod secrets;
mod secure;
mod storage;
mod teardown;
mod up;
