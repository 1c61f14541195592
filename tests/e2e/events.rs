//! Raw requests, events and logs.

use crate::harness::*;

#[test]
fn a_bad_request_is_rejected_once_and_stalls_nothing() {
    let ebb = Ebb::with_app("tofu");
    let missing = json!({"name": "0".repeat(32), "sha256": "0".repeat(64)});
    let cases = [
        ("up", "{not json".to_owned(), "cannot read the request"),
        ("up", "[]".to_owned(), "JSON object"),
        ("up", String::new(), "needs a `source`"),
        ("up", json!({"id": "typo", "sorce": {}}).to_string(), "unknown field `sorce`"),
        ("up", json!({"variables": "hunter2"}).to_string(), "a string, expected a map"),
        ("up", json!({"source": {"git": "file:///etc"}}).to_string(), "`git` must be"),
        ("up", json!({"source": {"bundle": missing}}).to_string(), "not in the store"),
        (
            "up",
            json!({"labels": {"a": "x".repeat(900_000)}}).to_string(),
            "over the limit of 256 bytes",
        ),
        ("apply", json!({"plan": "0".repeat(20)}).to_string(), "no saved plan"),
        ("destroy", json!({"order": -1}).to_string(), "cannot read the request"),
        ("recover", json!({"forget": ["x"]}).to_string(), "no environment named pr-1"),
        ("recover", json!({"x".repeat(900_000): true}).to_string(), "unknown field `xxx"),
        ("explode", String::new(), "not a kind of request"),
    ];
    for (verb, body, _) in &cases {
        ebb.broker.publish(&format!("ebb.request.{verb}.pr-1"), body);
    }
    ebb.broker.publish("ebb.request.destroy.Not-A-Name", json!({"id": "stray"}));
    ebb.ok("up pr-1");

    let rejected = ebb.events("pr-1", "rejected");
    assert_eq!(rejected.len(), cases.len());
    for (event, (.., reason)) in rejected.iter().zip(cases) {
        assert_has(event["reason"].as_str().unwrap(), reason);
    }
    assert_eq!(rejected[3]["request"], "typo");
    assert_has(
        &ebb.wait_for_event("Not-A-Name", "rejected", "stray")["reason"],
        "not a valid name",
    );
}

#[test]
fn events_are_cloud_events_and_a_repeated_id_is_the_same_request() {
    let ebb = Ebb::with_app("tofu");
    let report = ebb.json("up pr-1 --id first");
    assert_eq!(ebb.json("up pr-1 --id first --var release=v2"), report);

    let events = ebb.broker.stored("ebb.event.pr-1.*");
    let kinds: Vec<_> =
        events.iter().map(|event| event.subject.rsplit('.').next().unwrap()).collect();
    assert_eq!(
        kinds,
        ["accepted", "step-started", "step-finished", "step-started", "step-finished", "finished"]
    );
    for event in events.iter().map(|event| event.json()) {
        assert_eq!(
            (&event["specversion"], &event["data"]["request"], &event["data"]["run"]),
            (&json!("1.0"), &json!("first"), &report["run"])
        );
        assert!(
            ["id", "source", "type", "time"].iter().all(|key| event[key].is_string()),
            "{event}"
        );
    }
    assert_eq!(events[5].json()["data"]["report"], report);

    assert_has(ebb.exits(1, "destroy pr-1 --id first").stderr, "that of an earlier up");
    ebb.broker.publish("ebb.request.destroy.pr-1", "");
    ebb.wait_for_status("pr-1", "destroyed");
    ebb.ok("up pr-1 --id first");
    ebb.cloud.assert_empty();
}

#[test]
fn a_log_streams_live_survives_an_outage_and_replays() {
    let mut ebb = Ebb::with_app("tofu");
    ebb.project.manifest(
        "stacks: {app: {hooks: {after_apply: ['echo one; curl -fsS $CLOUD/test/app; echo two']}}}",
    );
    ebb.cloud.hold("test/app");
    let up = ebb.spawn("up pr-1");
    ebb.cloud.wait_for_call("test/app");
    let mut follower = ebb.spawn("logs pr-1 -f");
    follower.wait_for_line("after_apply | one");

    ebb.restart_broker();
    ebb.cloud.allow("test/app");
    up.wait().exits(0);
    let live = follower.wait().exits(0).stdout;
    assert!(live.ends_with("app after_apply | one\napp after_apply | two\n"), "{live}");
    assert_eq!(ebb.ok("logs pr-1").stdout, live);
}

#[test]
fn every_damaged_request_gets_exactly_one_answer() {
    let ebb = Ebb::start("tofu");
    let bundle = json!({"name": "0".repeat(32), "sha256": "0".repeat(64)});
    let samples = [
        (
            "up",
            json!({"order": 1, "source": {"bundle": bundle}, "variables": {"a": [1.5, null]}, "ttl": "8h"}),
        ),
        ("destroy", json!({"order": 18, "abandon": ["app"], "keep_going": true})),
        ("apply", json!({"plan": "0".repeat(20)})),
        ("extend", json!({"ttl": "1d"})),
        ("recover", json!({"forget": ["a.b"]})),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..150 {
        let (verb, body) = random.choice(&samples).unwrap();
        let mut text: Vec<_> = body.to_string().chars().collect();
        for _ in 0..random.usize(..3) {
            let at = random.usize(..text.len());
            text[at] =
                random.choice(['"', '\\', '{', ']', ',', '9', '-', 'e', 'é', '\0', ' ']).unwrap();
        }
        ebb.broker.publish(&format!("ebb.request.{verb}.pr-1"), String::from_iter(text));
    }
    ebb.ok("destroy pr-1 --order 1000000");
    assert_eq!(ebb.events("pr-1", "accepted").len() + ebb.events("pr-1", "rejected").len(), 151);
}
