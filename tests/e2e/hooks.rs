//! Hooks, and the context that they can rely on.

use std::{collections::BTreeSet, fs};

use crate::harness::*;

const HOOKS: [&str; 7] = [
    "before_init",
    "before_plan",
    "after_plan",
    "before_apply",
    "after_apply",
    "before_destroy",
    "after_destroy",
];

fn with_hooks(hooks: &str) -> Ebb {
    let ebb = Ebb::with_app("tofu");
    ebb.project.manifest(&format!("stacks: {{app: {{hooks: {{{hooks}}}}}}}"));
    ebb
}

/// The variables that docs/steps.md promises to a step.
fn documented(step: &str) -> BTreeSet<String> {
    let page = fs::read_to_string(repository().join("docs/steps.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with("Context")).unwrap();
    let rows = section
        .lines()
        .filter(|line| line.starts_with("| `"))
        .map(|line| line.split('|').map(str::trim).collect::<Vec<_>>());
    let applies = |steps: &str| {
        matches!(steps, "every step" | "managed state")
            || steps.split(", ").any(|name| name == step)
    };
    rows.filter(|cells| applies(cells[2]))
        .map(|cells| cells[1].trim_matches('`').to_owned())
        .collect()
}

#[test]
fn every_step_sees_the_documented_context_and_the_files_of_earlier_ones() {
    let ebb = with_hooks(&HOOKS.map(|hook| format!("{hook}: [./report.sh]")).join(", "));
    let script = r#"#!/bin/sh -e
        echo "$EBB_STEP" >>trail
        env -0 | curl -fsS --data-binary @- "$CLOUD/data/env-$EBB_STEP"
        cat trail ${EBB_PLAN_JSON-} ${EBB_OUTPUTS-} | curl -fsS --data-binary @- "$CLOUD/data/files-$EBB_STEP"
        echo {}"#;
    let engine_steps = r#"
        data "external" "report" { program = ["sh", "-c", "[ $EBB_STEP != plan ] && echo {} || ./report.sh"] }
        resource "terraform_data" "report" {
          provisioner "local-exec" { command = "./report.sh" }
          provisioner "local-exec" {
            when    = destroy
            command = "./report.sh"
          }
        }"#;
    ebb.project.write("app/report.sh", script).write("app/report.tf", engine_steps);
    let up = ebb.json("up pr-1");
    ebb.ok("destroy pr-1");

    let names = |env: &str| {
        env.split('\0')
            .filter_map(|line| Some(line.split_once('=')?.0.to_owned()))
            .collect::<BTreeSet<_>>()
    };
    let of_image = names(&docker(&[
        "run",
        "--rm",
        "--network=none",
        "--entrypoint=sh",
        STEP_IMAGE,
        "-c",
        "cd /; OLDPWD= CLOUD= env -0",
    ]));
    for step in HOOKS.into_iter().chain(["plan", "apply", "destroy"]) {
        let mut seen = names(&ebb.cloud.get(&format!("env-{step}")));
        // The engine adds these for the providers that it starts.
        seen.retain(|name| !name.contains("PLUGIN"));
        assert_eq!(&seen - &of_image, &documented(step) - &of_image, "{step}");
    }
    let env = ebb.cloud.get("env-after_apply");
    for line in [
        "EBB_ENVIRONMENT=pr-1",
        "EBB_STACK=app",
        &format!("EBB_RUN={}", up["run"].as_str().unwrap()),
    ] {
        assert!(env.split('\0').any(|seen| seen == line), "{line}");
    }

    let trail = "before_init\nbefore_plan\nplan\nafter_plan\nbefore_apply\napply\nafter_apply\nbefore_init\nbefore_destroy\n";
    assert!(
        ebb.cloud.get("files-after_destroy").starts_with(trail),
        "{}",
        ebb.cloud.get("files-after_destroy")
    );
    let json_of = |step: &str| {
        serde_json::from_str::<Value>(
            ebb.cloud.get(&format!("files-{step}")).lines().last().unwrap(),
        )
        .unwrap()
    };
    assert_eq!(json_of("before_apply")["resource_changes"].as_array().unwrap().len(), 3);
    assert_eq!(json_of("before_destroy")["release"], "v1");
}

#[test]
fn a_failed_after_plan_hook_is_a_gate() {
    let ebb = Ebb::start("tofu");
    let gate = "hooks: {after_plan: ['if grep -q create $EBB_PLAN_JSON; then echo not allowed; exit 7; fi']}";
    ebb.project
        .stacks(&["app", "top"])
        .manifest(&format!("stacks: {{app: {{{gate}}}, top: {{depends_on: [app]}}}}"));
    let report = ebb.report(1, "up pr-1");
    assert_eq!(results(&report), "app=failed top=blocked");
    assert_eq!(
        report["stacks"]["app"]["error"],
        "the after_plan hook exited with 7\n  not allowed"
    );
    assert_null(&ebb.report(1, "plan pr-1"), "plan");
    ebb.cloud.assert_empty();
}

#[test]
fn a_repeated_request_runs_the_test_again_and_applies_nothing() {
    let ebb = with_hooks(
        "after_apply: [{run: curl -fsS $CLOUD/notify/app, when: changed}, 'echo testing; curl -fsS $CLOUD/test/app']",
    );
    ebb.cloud.fail("test/app");
    ebb.exits(1, "up pr-1");
    ebb.cloud.allow("test/app");
    for _ in 0..2 {
        assert_has(ebb.ok("up pr-1").stderr, "after_apply | testing");
    }
    assert_eq!(
        ["test/app", "notify/app", "apply/pr-1/app"].map(|path| ebb.cloud.calls(path)),
        [3, 1, 1]
    );
}

#[test]
fn a_destroy_stops_a_running_test_and_nothing_is_applied_again() {
    let ebb = with_hooks("after_apply: [./test.sh]");
    ebb.project.write(
        "app/test.sh",
        "#!/bin/sh\ntrap 'curl -fsS $CLOUD/cleanup/app' INT\ncurl -fsS $CLOUD/test/app",
    );
    ebb.cloud.hold("test/app");
    let up = ebb.spawn("up pr-1");
    ebb.cloud.wait_for_call("test/app");
    ebb.ok("destroy pr-1");
    up.wait().exits(4);
    assert_eq!(ebb.steps("pr-1"), ["app:plan", "app:apply", "app:after_apply", "app:destroy"]);
    assert_eq!(ebb.cloud.calls("cleanup/app"), 1);
    ebb.cloud.assert_empty();
}

#[test]
fn a_hook_that_ignores_its_timeout_is_killed_after_the_grace() {
    let mut ebb = with_hooks("before_init: [{run: \"trap '' INT; sleep 600\", timeout: 1s}]");
    ebb.set("EBB_CANCEL_GRACE", "1s").run_services(&["planner"]);
    assert_has(ebb.exits(1, "up pr-1").stderr, "the before_init step passed its timeout of 1s");
}

#[test]
fn a_failed_before_destroy_hook_of_the_snapshot_halts_the_destroy_unless_skipped() {
    let ebb = with_hooks("before_destroy: [exit 1]");
    ebb.ok("up pr-1");
    ebb.project.manifest("stacks: {app: }");
    assert_has(ebb.exits(1, "destroy pr-1").stderr, "the before_destroy hook exited with 1");
    assert_eq!(ebb.cloud.things(), ["pr-1/app"]);
    ebb.ok("destroy pr-1 --skip-hooks");
    ebb.cloud.assert_empty();
}

#[test]
fn large_values_stay_whole_and_an_error_after_a_huge_line_is_visible() {
    let ebb = Ebb::start("tofu");
    let big = "variable \"big\" {}\noutput \"bigger\" { value = join(\"\", [for _ in range(10) : var.big]) }";
    let noisy = r"head -c 5242880 /dev/zero | tr '\0' '\377'; echo; echo the real error; exit 1";
    ebb.project
        .write("from/main.tf", big)
        .write("to/main.tf", "variable \"bigger\" {}\noutput \"length\" { value = length(var.bigger) }")
        .write("to/noisy.sh", &format!("#!/bin/sh\n{noisy}"))
        .write("big.json", &json!({"big": "x".repeat(300 << 10)}).to_string())
        .manifest("stacks: {from: , to: {inputs: {bigger: from.bigger}, hooks: {after_apply: [./noisy.sh]}}}");

    assert_has(
        &ebb.report(1, "up pr-1 --var-file big.json")["stacks"]["to"]["error"],
        "the real error",
    );
    assert_eq!(ebb.ok("output pr-1 from.bigger --raw").stdout, "x".repeat(3000 << 10));
    assert_eq!(ebb.json("output pr-1 to.length"), 3000 << 10);
    let log = ebb.ok("logs pr-1 --stack to").stdout;
    assert_eq!(log.matches('\u{fffd}').count(), 5 << 20);
    assert!(log.ends_with("the real error\n"));
}

#[test]
fn a_last_line_without_a_line_break_is_in_the_log() {
    let ebb = with_hooks("before_init: ['echo first; sleep 0.3; printf last; exit 1']");
    assert!(
        ebb.report(1, "up pr-1")["stacks"]["app"]["error"]
            .as_str()
            .unwrap()
            .ends_with("first\n  last")
    );
    assert_eq!(ebb.ok("logs pr-1").stdout, "app before_init | first\napp before_init | last\n");
}

#[test]
fn the_destroy_hooks_of_an_empty_stack_come_after_before_init() {
    let ebb = with_hooks("before_init: ['true'], before_destroy: ['true']");
    ebb.project.write("app/main.tf", "locals {}");
    ebb.ok("up pr-1");
    ebb.ok("destroy pr-1");
    assert_eq!(ebb.steps("pr-1")[2..], ["app:before_init", "app:before_destroy"]);
}
