//! The stack graph. An arrow goes from a stack to one that needs it.

use project::{Input, Project, dependency_order};
use protocol::StackName;

use crate::arguments::GraphFormat;

pub fn draw(project: &Project, format: GraphFormat) -> String {
    let upstream =
        project.stacks.iter().map(|(name, stack)| (name, &stack.outline.upstream)).collect();
    let order = dependency_order(&upstream).expect("a loaded project has no cycle");
    let edges =
        || order.iter().flat_map(|name| upstream[name].iter().map(move |needed| (needed, *name)));
    match format {
        GraphFormat::Text => {
            let needs = |name: &StackName| {
                upstream[name]
                    .iter()
                    .map(|needed| read_from(project, name, needed))
                    .collect::<Vec<_>>()
                    .join(", ")
            };
            let row = |name: &&StackName| match needs(name) {
                needs if needs.is_empty() => vec![name.to_string()],
                needs => vec![name.to_string(), format!("<- {needs}")],
            };
            render::table(&order.iter().map(row).collect::<Vec<_>>())
        }
        GraphFormat::Dot => {
            let nodes = order.iter().map(|name| format!("  \"{name}\";\n"));
            let edges = edges().map(|(from, to)| format!("  \"{from}\" -> \"{to}\";\n"));
            format!(
                "digraph stacks {{\n  rankdir=LR;\n{}}}",
                nodes.chain(edges).collect::<String>()
            )
        }
        GraphFormat::Mermaid => {
            // A name such as `end` or `a--b` means something to Mermaid, so it is only ever a label.
            let id = |name: &StackName| {
                order.iter().position(|other| *other == name).unwrap_or_default()
            };
            let nodes = order.iter().map(|name| format!("  s{}[\"{name}\"]\n", id(name)));
            let edges = edges().map(|(from, to)| format!("  s{} --> s{}\n", id(from), id(to)));
            format!("flowchart LR\n{}", nodes.chain(edges).collect::<String>())
        }
    }
}

/// An upstream stack, with the outputs that are read from it.
fn read_from(project: &Project, name: &StackName, upstream: &StackName) -> String {
    let outputs = project.stacks[name].settings.inputs.values().filter_map(|input| match input {
        Input::Output { stack, output } if stack == upstream => Some(output.as_str()),
        _ => None,
    });
    match outputs.collect::<Vec<_>>().join(", ") {
        outputs if outputs.is_empty() => upstream.to_string(),
        outputs => format!("{upstream} ({outputs})"),
    }
}
