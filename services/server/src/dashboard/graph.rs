//! The stacks as a picture: a column for each depth, and a line from each to those that need it.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use protocol::{StackName, status::EnvironmentStatus};

use super::layout::{badge, tone};

const WIDTH: usize = 176;
const HEIGHT: usize = 56;
const COLUMN: usize = WIDTH + 56;
const ROW: usize = HEIGHT + 16;
/// Characters that fit in a box.
const NAME: usize = 19;

type Graph = BTreeMap<StackName, BTreeSet<StackName>>;

#[derive(Default)]
struct Layout<'a> {
    columns: Vec<Vec<&'a StackName>>,
    /// Less those that others imply, which would run behind the boxes in between.
    edges: Vec<(&'a StackName, &'a StackName)>,
}

fn lay_out(graph: &Graph) -> Layout<'_> {
    // While a push reverses a dependency both directions count, and any order will do.
    let order = project::dependency_order(&graph.iter().collect())
        .unwrap_or_else(|_| graph.keys().collect());
    let (mut layout, mut placed) =
        (Layout::default(), BTreeMap::<_, (usize, BTreeSet<&StackName>)>::new());
    for name in order {
        let upstream: Vec<_> =
            graph[name].iter().filter(|other| placed.contains_key(other)).collect();
        let depth = upstream.iter().map(|other| placed[other].0 + 1).max().unwrap_or(0);
        let mut ancestors: BTreeSet<_> =
            upstream.iter().flat_map(|other| &placed[other].1).copied().collect();
        layout.edges.extend(
            upstream.iter().filter(|other| !ancestors.contains(*other)).map(|other| (*other, name)),
        );
        ancestors.extend(upstream);
        placed.insert(name, (depth, ancestors));
        layout.columns.resize(layout.columns.len().max(depth + 1), Vec::new());
        layout.columns[depth].push(name);
    }
    layout
}

pub fn draw(mut graph: Graph, status: &EnvironmentStatus) -> Markup {
    let run = status.run.as_ref();
    for name in run.iter().flat_map(|run| run.stacks.keys()) {
        graph.entry(name.clone()).or_default();
    }
    let Layout { columns, edges } = lay_out(&graph);
    let rows = columns.iter().map(Vec::len).max().unwrap_or(0);
    let mut corners = BTreeMap::new();
    for (depth, column) in columns.iter().enumerate() {
        let top = (rows - column.len()) * ROW / 2;
        corners.extend(
            column
                .iter()
                .enumerate()
                .map(|(row, name)| (*name, (2 + depth * COLUMN, 2 + top + row * ROW))),
        );
    }
    let curve = |(from, to): &(&StackName, &StackName)| {
        let (x1, y1) = (corners[from].0 + WIDTH, corners[from].1 + HEIGHT / 2);
        let (x2, y2) = (corners[to].0, corners[to].1 + HEIGHT / 2);
        format!("M{x1} {y1}C{0} {y1} {0} {y2} {x2} {y2}", x1.midpoint(x2))
    };
    html! {
        @if graph.is_empty() { p.muted { "It has no stacks." } } @else {
            // A phone has room for the order, and not for the picture.
            ol.phone-only { @for name in columns.iter().flatten() { li { (name) " " (badge(result_of(name, status))) } } }
            div.scroll.wide-only {
                svg.graph width=(columns.len() * COLUMN + 4 - (COLUMN - WIDTH)) height=(rows * ROW + 4 - (ROW - HEIGHT)) role="group" aria-label="Stacks, each to the right of those that it needs" {
                    @for edge in &edges { path d=(curve(edge)) {} }
                    @for name in columns.iter().flatten() { (node(name, corners[name], status)) }
                }
            }
        }
    }
}

fn result_of(name: &StackName, status: &EnvironmentStatus) -> String {
    let in_run = status.run.as_ref().and_then(|run| run.stacks.get(name));
    in_run.map_or("stored".into(), |stack| stack.result.to_string())
}

fn node(name: &StackName, (x, y): (usize, usize), status: &EnvironmentStatus) -> Markup {
    let run = status.run.as_ref();
    let result = result_of(name, status);
    let resources = status.stacks.get(name).map_or(0, |stack| stack.resources);
    let link = run
        .map(|run| format!("/environments/{}/runs/{}?stack={name}", status.environment, run.run));
    let text = name.as_str();
    html! {
        a href=[link] class=(tone(&result)) data-stack=(name) data-result=(result) {
            title { (name) ": " (result) }
            rect x=(x) y=(y) width=(WIDTH) height=(HEIGHT) rx="8" {}
            text.name x=(x + 12) y=(y + 23) { @if text.len() > NAME { (text[..NAME - 1]) "…" } @else { (text) } }
            text x=(x + 12) y=(y + 42) { (result) " · " (render::count(resources, "resource")) }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn graph(stacks: &[(&str, &str)]) -> Graph {
        let names =
            |text: &str| text.split_whitespace().map(|name| name.parse().unwrap()).collect();
        stacks.iter().map(|(name, upstream)| (name.parse().unwrap(), names(upstream))).collect()
    }

    #[test]
    fn an_edge_that_others_imply_is_not_drawn() {
        let graph = graph(&[("app", "db net"), ("db", "net"), ("net", "")]);
        let edges: Vec<_> =
            lay_out(&graph).edges.iter().map(|(from, to)| format!("{from}>{to}")).collect();
        assert_eq!(edges, ["net>db", "db>app"]);
    }

    #[test]
    fn a_reversed_dependency_is_still_laid_out() {
        assert_eq!(lay_out(&graph(&[("a", "b"), ("b", "a gone")])).columns.len(), 2);
    }
}
