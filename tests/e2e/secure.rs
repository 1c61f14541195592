//! deploy/nats/secure.conf.

use std::process::Command;

use crate::{
    git::{Origin, preview_script},
    harness::*,
};

#[test]
fn the_ci_user_sends_and_follows_requests_and_cannot_approve_or_read_state() {
    let (folder, tls) = (tempfile::TempDir::new().unwrap(), certificates());
    let (store, file) =
        (folder.path().join("store"), |name| tls.path().join(name).display().to_string());
    let settings = [
        ("NATS_LISTEN", "127.0.0.1:-1".to_owned()),
        ("NATS_STORE_DIR", store.display().to_string()),
        ("NATS_STORE_KEY", "store-key".to_owned()),
        ("NATS_TLS_CERT", file("server.pem")),
        ("NATS_TLS_KEY", file("server.key")),
        ("NATS_EBB_PASSWORD", "one".to_owned()),
        ("NATS_CI_PASSWORD", "two".to_owned()),
    ];
    let mut server = Command::new(tool("bin/nats-server"));
    server.arg("--config").arg(repository().join("deploy/nats/secure.conf"));
    let broker =
        Broker::run(server.envs(settings.map(|(name, value)| (name, format!("'{value}'")))));
    let [operator, ci] =
        ["ebb:one", "ci:two"].map(|login| format!("tls://{login}@127.0.0.1:{}", broker.port));

    let mut ebb = Ebb::on(
        "tofu",
        folder,
        broker,
        &[("EBB_NATS_URL", &operator), ("EBB_NATS_CA", &file("ca.pem"))],
    );
    ebb.run_services(&["server", "planner", "applier", "destroyer"]);
    let as_ci =
        |mut command: Command| Process::start(command.envs(&ebb.settings).env("EBB_NATS_URL", &ci));
    let cli = |arguments: &str| as_ci(ebb.command(arguments));
    assert_has(run(ebb.command("list").env_remove("EBB_NATS_CA")).exits(1).stderr, "certificate");

    ebb.project.stacks(&["app"]).manifest("stacks: {app: }");
    ebb.project.write(
        "app/secret.tf",
        "output \"secret\" {\n  value = \"hunter2\"\n  sensitive = true\n}",
    );
    assert_has(cli("up pr-1").wait().exits(0).stdout, "app.release = \"v1\"");
    assert_has(cli("logs pr-1").wait().exits(0).stdout, "Apply complete");
    let plan = cli("plan pr-1 --var release=v2 --json").wait().exits(0).json();
    assert_has(cli("show pr-1").wait().exits(0).stdout, "\"v1\" -> \"v2\"");

    let apply = apply(&plan);
    for forbidden in [apply.as_str(), "state pull pr-1 app", "output pr-1 app.secret"].map(cli) {
        let refused = forbidden.wait().exits(1);
        assert_eq!(refused.stdout, "");
        assert_has(refused.stderr, "a refused permission looks the same");
    }
    assert_eq!(ebb.json("output pr-1 app.release"), "v1");
    ebb.ok(&apply);

    let origin = Origin::of(&ebb.project);
    let (_server, address) = origin.serve(&[]);
    as_ci(preview_script(&format!("up pr-2 http://{address}/shop.git pr/42"))).wait().exits(0);
    cli("destroy pr-1").wait().exits(0);
    assert_eq!(ebb.cloud.things(), ["pr-2/app"]);

    let search = run(Command::new("grep")
        .args(["--recursive", "--files-with-matches", "Apply complete"])
        .arg(store));
    assert_eq!(search.exits(1).stdout, "", "the store holds plain text");
}
