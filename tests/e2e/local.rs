//! The local stack, and `ebb doctor`.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::harness::*;

#[test]
fn one_terminal_destroys_what_another_applies_with_nothing_set_up() {
    let (account, cloud) = (Account::new(true), Cloud::start());
    fs::write(
        account.folder().join("main.tf"),
        include_str!("../fixtures/stack.tf").replace("$CLOUD", &cloud.url),
    )
    .unwrap();
    assert_has(account.exits(1, "ebb destroy dev").stderr, "there is no local stack");
    assert_has(account.exits(1, "CI=true ebb up dev").stderr, "CI is set, so none is created");
    assert!(!account.data().exists());

    cloud.hold("apply/dev/NAME");
    let up = Process::start(&mut account.shell("ebb up dev --var environment=dev"));
    cloud.wait_for_call("apply/dev/NAME");
    assert_has(account.exits(1, "ebb local stop").stderr, "dev is deploying");
    account.exits(0, "ebb destroy dev");
    assert_has(up.wait().exits(4).stderr, "Starting the local stack");
    cloud.assert_empty();

    assert_eq!(account.data().metadata().unwrap().permissions().mode() & 0o777, 0o700);
    let address: Value =
        serde_json::from_slice(&fs::read(account.data().join("address.json")).unwrap()).unwrap();
    assert_has(
        account
            .exits(1, &format!("ebb list --nats-url 127.0.0.1:{}", address["broker_port"]))
            .stderr,
        "authorization violation",
    );

    // A stack that is killed leaves its broker behind, which the next one must end.
    let pid = |name: &str| fs::read_to_string(account.data().join(format!("{name}.pid"))).unwrap();
    let orphan = pid("broker");
    account.exits(0, &format!("kill -KILL {}", pid("stack")));
    wait_until("it to be gone", || {
        account.exits(0, "ebb local status --json").json()["running"] == false
    });
    assert_has(account.exits(1, "CI=true ebb destroy dev").stderr, "no local stack is running");
    assert_eq!(account.exits(0, "ebb status dev --json").json()["status"], "destroyed");
    assert_ne!(pid("broker"), orphan);
    assert_has(account.exits(0, "ebb local stop").stdout, "stopped");
}

#[test]
fn with_no_nats_server_the_broker_runs_in_a_container() {
    let account = Account::new(false);
    account.exits(0, "ebb local start && ebb token create kept --role read && ebb local stop");
    assert_has(account.exits(0, "ebb token list").stdout, "kept");
    let brokers = || {
        docker(&[
            "ps",
            "--all",
            "--quiet",
            "--filter",
            &format!("volume={}", account.data().display()),
        ])
        .lines()
        .count()
    };
    assert_eq!(brokers(), 1);
    account.exits(0, "ebb local stop");
    assert_eq!(brokers(), 0);
}

#[test]
fn doctor_names_each_fault_with_its_remedy() {
    let mut ebb = Ebb::set_up("tofu");
    let failures = |ebb: &Ebb, own: &[(&str, &str)]| {
        let ran = run(ebb.command("doctor --json").envs(own.iter().copied()));
        let Value::Array(checks) = ran.json() else { panic!("{}", ran.stderr) };
        let failed = checks.iter().filter(|check| check["result"] == "failed");
        let failed = Vec::from_iter(failed.map(|check| {
            format!("{}: {}", check["check"].as_str().unwrap(), check["remedy"].as_str().unwrap())
        }));
        ran.exits(i32::from(!failed.is_empty()));
        failed.join("\n")
    };
    ebb.run_services(&["server", "planner"]);
    assert_eq!(failures(&ebb, &[]), "workers: start ebb-applier, ebb-destroyer");
    ebb.run_services(&["applier", "destroyer"]);
    assert_eq!(failures(&ebb, &[]), "");
    let folder = tempfile::TempDir::new().unwrap();
    let (bare, socket) =
        (Broker::start(folder.path(), "-1"), format!("unix://{}/no.sock", folder.path().display()));
    for (setting, value, wanted) in [
        (
            "EBB_NATS_URL",
            &*bare.url().replace("nats://", "tls://"),
            "broker: check that the broker runs",
        ),
        ("EBB_NATS_URL", &bare.url(), "streams: if it once had them"),
        ("DOCKER_HOST", &socket, "docker: check that it runs"),
        ("EBB_STEP_IMAGE", "ebb-nats:local", "image: set EBB_STEP_IMAGE"),
        ("EBB_STATE_URL", &ebb.cloud.url, "state: start it, and set EBB_STATE_URL"),
    ] {
        assert_has(failures(&ebb, &[(setting, value)]), wanted);
    }
}
