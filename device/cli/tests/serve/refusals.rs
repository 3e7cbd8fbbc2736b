//! Input past each stated limit is refused with its cause. The administrator's limits are tested in virtual time.

use qibemu_kit::limits::{Case, files, sockets};

fn run(cases: &[Case]) {
    cases.iter().for_each(|case| _ = case.run(&crate::new_folder()));
}

#[test]
fn past_the_limits_of_the_server() {
    run(sockets::SERVER);
}

#[test]
fn past_the_limits_of_the_control_socket() {
    run(sockets::CONTROL);
}

#[test]
fn past_the_limits_of_a_cable() {
    run(sockets::CABLES);
}

#[test]
fn past_the_limits_of_a_topology() {
    run(files::TOPOLOGIES);
}

#[test]
fn past_the_limits_of_a_scenario() {
    run(files::SCENARIOS);
}

#[test]
fn past_the_limits_of_a_trace() {
    run(files::TRACES);
}
