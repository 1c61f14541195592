//! What needs no installation.

use std::fs;

use crate::harness::*;

fn ebb(arguments: &str) -> Ran {
    run(program("ebb").args(arguments.split(' ')).current_dir(repository()))
}

#[test]
fn the_committed_schemas_are_those_of_the_code() {
    for name in [
        "manifest", "up", "plan", "apply", "cancel", "destroy", "drift", "extend", "recover",
        "event", "status",
    ] {
        let committed =
            fs::read_to_string(repository().join(format!("schemas/{name}.json"))).unwrap();
        assert!(
            ebb(&format!("schema {name}")).stdout == committed,
            "run `ebb schema {name} >schemas/{name}.json`"
        );
    }
}

#[test]
fn the_examples_are_valid_and_their_graphs_are_drawn() {
    assert_eq!(ebb("validate examples/shop").exits(0).stdout, "examples/shop is valid: 6 stacks\n");
    assert_has(ebb("graph examples/shop").stdout, "storage   <- network (vpc_id)");
    assert_has(ebb("graph examples/shop --format dot").stdout, "\"identity\" -> \"app\";");
    assert_has(
        ebb("graph examples/hello --format mermaid").stdout,
        "s0[\"network\"]\n  s1[\"database\"]\n  s2[\"app\"]\n  s0 --> s1",
    );
}

#[test]
fn a_usage_error_exits_with_1() {
    ebb("up").exits(1);
    ebb("--help").exits(0);
}

#[test]
fn a_broker_that_is_missing_or_not_set_up_is_named() {
    assert_has(ebb("destroy pr-1").exits(1).stderr, "EBB_NATS_URL: it is not set");
    let folder = tempfile::TempDir::new().unwrap();
    let broker = Broker::start(folder.path(), "-1");
    let list = format!("list --nats-url {}", broker.url());
    assert_has(ebb(&list).exits(1).stderr, "run `ebb setup`");
    broker.process.signal("STOP");
    assert_has(ebb(&list).exits(1).stderr, "cannot connect to NATS at 127.0.0.1:");
}

#[test]
fn variables_and_state_past_their_limits_are_refused_before_any_broker_is_asked() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(257 << 20).unwrap();
    let path = file.path().display();
    assert_has(
        ebb(&format!("up pr-1 examples/hello --var-file {path}")).exits(1).stderr,
        "limit of 16 MiB",
    );
    assert_has(ebb(&format!("state push pr-1 app {path}")).exits(1).stderr, "limit of 256 MiB");
}
