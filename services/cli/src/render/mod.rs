//! Text for people.

mod conclusion;
mod diff;
mod environment;
mod graph;

pub use conclusion::conclusion;
pub use diff::{diff_markdown, diff_text, load_diff};
pub use environment::{expiry, history, list, outputs, status};
pub use graph::graph;
