//! One process of a provider for a whole step.
//!
//! An engine starts a provider up to five times in one command, and a large one takes seconds to
//! load. Where it is safe, the step starts it once, and the engine attaches to that process.
//!
//! Guarantees: a process holds one configuration, so a stack qualifies only if ebb has read all of
//! its code, that code can configure the provider in only one way, and it runs no program, which
//! could be a second engine that attaches too.
//!
//! Assumes: the provider can be configured again with the same values, as its own tests do.

use shell_words::quote;

use crate::{
    Engine, Module, Remote,
    providers::{Cached, Wanted},
};

/// Those that ebb has been tried with, the slowest to start first.
const ATTACHABLE: [&str; 2] = ["aws", "tls"];

/// Those that a stack may use besides, since they run no programs.
const BYSTANDERS: [&str; 3] = ["null", "random", "time"];

/// The address of the provider to attach to. `called` are all the modules below `root`.
pub fn attachable(engine: Engine, root: &Module, called: &[&Module]) -> Option<String> {
    let all = || called.iter().copied().chain([root]);
    let is_seen = |module: &Module| {
        !module.has_errors && !module.has_json && module.remote_modules == Remote::None
    };
    let is_simple = all().all(|module| is_seen(module) && !module.has_provisioner && !module.has_provider_alias)
 && called.iter().all(|module| !module.has_provider_block)
 // Two local names for one provider could each have a block.
 && Wanted::of(engine, None, [root].into_iter()).len() == root.providers.len();
    let used = Vec::from_iter(Wanted::of(engine, None, all()).into_iter().map(|one| one.address));
    let address = |name: &&str| engine.address_of(name);
    let known = Vec::from_iter(ATTACHABLE.iter().chain(&BYSTANDERS).map(address));
    let qualifies = is_simple && used.iter().all(|one| known.contains(one));
    ATTACHABLE.iter().map(address).find(|one| qualifies && used.contains(one))
}

/// Starts the provider, runs `meanwhile`, and has every later command attach to it.
pub fn attach_script(provider: &Cached, memory_bytes: i64, meanwhile: &str) -> String {
    // The engine and the provider together stay well within the step's limit.
    let soft_limit = memory_bytes / 8 * 3;
    format!(
        "{}start_provider {} {soft_limit}\n{meanwhile}attach_provider {} {}\n",
        include_str!("attach.sh"),
        quote(&provider.path()),
        quote(&provider.locked.address),
        quote(&provider.launcher_hash()),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROOT: &str = "provider \"aws\" {}\nresource \"random_pet\" \"a\" {}\n";

    fn module(name: &str, text: &str) -> Module {
        let mut module = Module::default();
        module.add_file(name, text);
        module
    }

    fn choice(root: &str, called: &Module) -> Option<String> {
        attachable(Engine::Tofu, &module("main.tf", &format!("{ROOT}{root}\n")), &[called])
    }

    #[test]
    fn a_provider_with_one_configuration_is_attached() {
        let called = module("main.tf", "resource \"aws_vpc\" \"a\" {}\n");
        assert_eq!(choice("", &called).unwrap(), "registry.opentofu.org/hashicorp/aws");
    }

    #[test]
    fn whatever_could_configure_it_a_second_way_rules_it_out() {
        let anywhere = [
            "provider \"aws\" { alias = \"west\" }",
            "module \"m\" { source = \"acme/m/aws\" }",
            "resource \"terraform_data\" \"a\" {\n provisioner \"local-exec\" {}\n}",
            "removed {\n provisioner \"local-exec\" {}\n}",
            "data \"external\" \"a\" {}",
            "check \"a\" {\n data \"external\" \"a\" {}\n}",
            "action \"local_command\" \"a\" {}",
            "resource {{",
        ];
        for text in anywhere {
            assert_eq!(choice(text, &Module::default()), None, "{text}");
            assert_eq!(choice("", &module("main.tf", &format!("{text}\n"))), None, "{text}");
        }
        let twice =
            "terraform {\n required_providers {\n other = { source = \"hashicorp/aws\" }\n }\n}";
        assert_eq!(choice(twice, &Module::default()), None);
        assert_eq!(choice("", &module("main.tf", "provider \"aws\" {}\n")), None);
        assert_eq!(choice("", &module("main.tf.json", "{}")), None);
    }
}
