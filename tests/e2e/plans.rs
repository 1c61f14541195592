//! Applying exactly what was reviewed.

use crate::harness::*;

on_both_engines!(
    a_newer_plan_makes_the_older_stale,
    a_redelivered_apply_creates_nothing_twice,
    a_stack_with_an_unknown_input_waits_and_is_approved_by_itself,
    a_dependent_waits_only_for_a_value_that_is_replaced,
    the_planned_values_are_applied_whatever_has_changed_since,
    a_plan_to_destroy_is_applied_in_order,
);

fn id(report: &Value) -> &str {
    report["plan"].as_str().unwrap()
}

fn with_pair(engine: &str, output: &str) -> Ebb {
    let ebb = Ebb::start(engine);
    ebb.project
        .stacks(&["base", "app"])
        .manifest(&format!("stacks: {{base: , app: {{inputs: {{upstream: base.{output}}}}}}}"));
    ebb
}

fn a_newer_plan_makes_the_older_stale(engine: &str) {
    let ebb = Ebb::with_app(engine);
    let keyed = ebb.json("plan pr-1 --change other");
    let (a, b) =
        (ebb.report(2, "plan pr-1 --detailed-exitcode"), ebb.json("plan pr-1 --var release=b"));
    assert_eq!(ebb.status("pr-1")["status"], "new");
    assert_has(ebb.exits(4, &apply(&a)).stderr, "stale: a newer plan was accepted");
    assert_null(&ebb.json(&format!("show pr-1 --plan {}", id(&keyed))), "stale");
    ebb.cloud.assert_empty();

    ebb.ok(&apply(&b));
    assert_eq!(ebb.json("output pr-1 app.release"), "b");
    assert_has(ebb.exits(4, &apply(&b)).stderr, "it has been applied");
    assert_has(ebb.exits(4, &apply(&keyed)).stderr, "changed the stack app");
    ebb.ok("plan pr-1 --var release=b --detailed-exitcode");
}

fn a_redelivered_apply_creates_nothing_twice(engine: &str) {
    let ebb = Ebb::with_app(engine);
    let plan = ebb.json("plan pr-1");
    ebb.cloud.fail("apply/pr-1/app");
    ebb.exits(1, &apply(&plan));
    ebb.cloud.allow("apply/pr-1/app");

    let started = ebb.events("pr-1", "step-started").pop().unwrap();
    ebb.broker.publish(
        "ebb.task.applier.pr-1",
        json!({"environment": "pr-1", "step": started["step_id"]}),
    );
    ebb.broker
        .publish("ebb.request.apply.pr-1", &ebb.broker.stored("ebb.request.apply.pr-1")[0].text);
    ebb.exits(4, &apply(&plan));
    wait_until("the task to be taken", || ebb.broker.stored("ebb.task.>").is_empty());
    assert_eq!(ebb.steps("pr-1"), ["app:plan", "app:apply"]);
    assert_eq!(ebb.cloud.things(), ["pr-1/app"]);
}

fn a_stack_with_an_unknown_input_waits_and_is_approved_by_itself(engine: &str) {
    let ebb = with_pair(engine, "id");
    let first = ebb.json("plan pr-1");
    assert_eq!(results(&first), "app=waiting base=planned");
    assert_has(ebb.ok("show pr-1").stdout, "waiting on base.id");

    let second = ebb.report(3, &apply(&first));
    assert_eq!(results(&second), "app=planned base=applied");
    assert_eq!(ebb.status("pr-1")["status"], "awaiting_approval");
    assert_eq!(ebb.events("pr-1", "awaiting-approval")[0]["plan"], second["plan"]);
    assert_has(ebb.ok("show pr-1").stdout, &ebb.ok("output pr-1 base.id --raw").stdout);
    assert_eq!(ebb.cloud.things(), ["pr-1/base"]);

    ebb.ok(&apply(&second));
    assert_eq!(ebb.cloud.things(), ["pr-1/app", "pr-1/base"]);
}

fn a_dependent_waits_only_for_a_value_that_is_replaced(engine: &str) {
    let ebb = with_pair(engine, "id");
    ebb.project.stacks(&["known"]);
    let manifest = |release| {
        format!(
            "stacks: {{base: {{variables: {{release: {release}}}}}, app: {{inputs: {{upstream: base.id}}}}, known: {{inputs: {{upstream: base.release}}}}}}"
        )
    };
    ebb.project.manifest(&manifest("v1"));
    ebb.ok("up pr-1");
    ebb.project.manifest(&manifest("v2"));
    let plan = ebb.json("plan pr-1");
    assert_eq!(results(&plan), "app=waiting base=planned known=planned");
    assert_eq!(results(&ebb.report(3, &apply(&plan))), "app=planned base=applied known=applied");
    assert_eq!(ebb.json("output pr-1 known.upstream"), "v2");
}

fn the_planned_values_are_applied_whatever_has_changed_since(engine: &str) {
    let mut ebb = Ebb::start(engine);
    let main = |word: &str| {
        let read =
            r#"data "external" "read" { program = ["sh", "-c", "curl -fsS $CLOUD/data/value"] }"#;
        format!(
            "{read}\nresource \"terraform_data\" \"x\" {{ input = [\"{word}\", data.external.read.result.word] }}\noutput \"x\" {{ value = terraform_data.x.output }}"
        )
    };
    ebb.project.write("app/main.tf", &main("reviewed")).manifest("stacks: {app: }");
    ebb.cloud.put("value", r#"{"word": "then"}"#);
    let plan = ebb.json("plan pr-1");

    ebb.project.write("app/main.tf", &main("sneaked in"));
    ebb.cloud.put("value", r#"{"word": "now"}"#);
    ebb.restart_broker();
    ebb.run_services(&["server", "planner", "applier", "destroyer"]);
    ebb.ok(&apply(&plan));
    assert_eq!(ebb.json("output pr-1 app.x"), json!(["reviewed", "then"]));
}

fn a_plan_to_destroy_is_applied_in_order(engine: &str) {
    let ebb = with_pair(engine, "id");
    ebb.ok("up pr-1");
    let plan = ebb.json("plan pr-1 --destroy");
    assert_eq!(plan["stacks"]["base"]["changes"]["destroy"], 2);
    assert_eq!(ebb.status("pr-1")["status"], "ready");

    ebb.ok(&apply(&plan));
    assert_eq!(ebb.status("pr-1")["status"], "destroyed");
    assert_eq!(ebb.cloud.journal("destroy"), ["pr-1/app", "pr-1/base"]);
    assert_eq!(ebb.broker.stored("ebb.control.cancel-ack.pr-1").len(), 1);
}

#[test]
fn the_stricter_approval_governs_and_destructive_holds_only_what_deletes() {
    let ebb = Ebb::with_app("tofu");
    ebb.project.manifest("approval: destructive\nstacks: {app: }");
    ebb.ok("up pr-1");

    ebb.project.manifest("approval: auto\nstacks: {app: }");
    let held = ebb.report(3, "up pr-1 --var release=v2");
    assert_eq!(ebb.json("output pr-1 app.release"), "v1");
    ebb.ok(&apply(&held));
    ebb.ok("up pr-1 --var release=v3");

    ebb.project
        .manifest("approval: manual\nstacks: {app: }")
        .write("app/more.tf", "output \"more\" { value = 1 }");
    ebb.exits(3, "up pr-1 --var release=v3");
}

#[test]
fn a_plan_that_showed_a_removal_may_carry_it_out() {
    let ebb = with_pair("tofu", "id");
    ebb.ok("up pr-1");
    ebb.project.manifest("stacks: {base: }");
    let plan = ebb.json("plan pr-1");
    assert_has(ebb.ok("show pr-1").stdout, "- app: terraform_data.thing (delete)");
    assert_eq!(results(&ebb.json(&apply(&plan))), "app=destroyed base=unchanged");
    assert_eq!(ebb.cloud.things(), ["pr-1/base"]);
}

#[test]
fn a_plan_disturbs_no_run_and_goes_stale_by_it() {
    let ebb = Ebb::with_app("tofu");
    let up = ebb.hold_in_mid_apply("pr-1");
    let plan = ebb.json("plan pr-1 --var release=v2");
    assert_eq!(ebb.status("pr-1")["status"], "deploying");
    ebb.cloud.allow("apply/pr-1/app");
    up.wait().exits(0);
    assert_has(ebb.exits(4, &apply(&plan)).stderr, "the state of app changed");
}

#[test]
fn show_puts_replacements_first_and_masks_sensitive_values() {
    let ebb = Ebb::with_app("tofu");
    ebb.ok("up pr-1");
    ebb.project.write("app/a.tf", "resource \"terraform_data\" \"a\" { input = { open = \"<b>\", key = sensitive(\"hunter2\") } }");
    ebb.ok("plan pr-1 --var release=v2");

    let resources = ebb.json("show pr-1")["stacks"]["app"]["resources"].take();
    assert_eq!(
        (&resources[0]["action"], &resources[1]["action"]),
        (&json!("replace"), &json!("create"))
    );
    for format in ["text", "markdown", "json"] {
        let shown = ebb.ok(&format!("show pr-1 --format {format}")).stdout;
        assert!(
            shown.contains("(sensitive)") && shown.contains("<b>") && !shown.contains("hunter2"),
            "{shown}"
        );
    }
    assert_has(
        ebb.ok("show pr-1").stdout,
        "triggers_replace[0]: \"v1\" -> \"v2\" (forces replacement)",
    );
}

#[test]
fn only_a_failed_lookup_makes_a_dependent_wait() {
    let ebb = Ebb::start("tofu");
    ebb.project.stacks(&["base"]).manifest("stacks: {base: , app: {depends_on: [base]}}");
    ebb.project.write("app/main.tf", r#"data "external" "lookup" { program = ["false"] }"#);
    assert_eq!(results(&ebb.json("plan pr-1")), "app=waiting base=planned");
    let empty = r#"data "external" "lookup" { program = ["echo", "{}"] }
        output "x" { value = data.external.lookup.result.id }"#;
    ebb.project.write("app/main.tf", empty);
    assert_eq!(results(&ebb.json("plan pr-1")), "app=waiting base=planned");
    ebb.project.write("app/typo.tf", "output \"y\" { value = var.undeclared }");
    assert_eq!(results(&ebb.report(1, "plan pr-1")), "app=failed base=planned");
}

#[test]
fn a_rename_makes_other_plans_stale() {
    let ebb = Ebb::with_app("tofu");
    ebb.ok("up pr-1");
    let keeps_name = ebb.json("plan pr-1 --change a");
    ebb.project.manifest("stacks: {web: {path: app, renamed_from: app}}");
    ebb.ok(&apply(&ebb.json("plan pr-1 --change b")));
    assert_has(ebb.exits(4, &apply(&keeps_name)).stderr, "app was renamed to web");

    for command in ["plan typo --destroy", "recover typo", "drift typo"] {
        assert_has(ebb.exits(1, command).stderr, "there is no environment named typo");
    }
}
