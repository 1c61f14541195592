//! The outline of an HCL file: its blocks, and its attributes as source text.
//!
//! The parser tolerates errors and numbers of any length. Judging the file is the engine's job.

use tree_sitter::{Node, Parser, Tree};

pub struct Document<'a> {
    text: &'a str,
    tree: Tree,
}

#[derive(Clone, Copy)]
pub struct Body<'a> {
    text: &'a str,
    node: Node<'a>,
}

pub struct Block<'a> {
    pub kind: &'a str,
    pub labels: Vec<&'a str>,
    pub body: Body<'a>,
}

pub struct Attribute<'a> {
    pub name: &'a str,
    pub expression: &'a str,
    pub line: usize,
    body: Body<'a>,
}

fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).collect()
}

/// The grammar does not know `1e9`. It gets digits in the exponent's place, and every position
/// stays that of the real text.
fn without_exponents(text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    let mut in_number = false;
    for at in 0..bytes.len() {
        let follows_word =
            at > 0 && (bytes[at - 1].is_ascii_alphanumeric() || bytes[at - 1] == b'_');
        if let (true, [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..]) = (in_number, &bytes[at..]) {
            bytes[at..at + 2].fill(b'0');
        } else if let (true, [b'e' | b'E', b'0'..=b'9', ..]) = (in_number, &bytes[at..]) {
            bytes[at] = b'0';
        }
        in_number = bytes[at].is_ascii_digit() && (in_number || !follows_word);
    }
    bytes
}

/// A file cut before each line that starts a top-level block, as `fmt` lays them out.
pub fn top_level_blocks(text: &str) -> Vec<String> {
    let mut blocks = vec![String::new()];
    for line in text.split_inclusive('\n') {
        if line.starts_with(|c: char| c.is_ascii_lowercase()) && line.contains('{') {
            blocks.push(String::new());
        }
        blocks.last_mut().expect("it starts with one").push_str(line);
    }
    blocks
}

impl<'a> Document<'a> {
    pub fn parse(text: &'a str) -> Self {
        let text = text.trim_start_matches('\u{feff}');
        let mut parser = Parser::new();
        parser
            .set_language(&tree_sitter_hcl::LANGUAGE.into())
            .expect("the grammar fits the parser");
        Self {
            text,
            tree: parser.parse(without_exponents(text), None).expect("the parser has a language"),
        }
    }

    /// The line of the first syntax error.
    pub fn error_line(&self) -> Option<usize> {
        let mut node = Some(self.tree.root_node()).filter(Node::has_error)?;
        while let Some(child) = node.children(&mut node.walk()).find(Node::has_error) {
            node = child;
        }
        Some(node.start_position().row + 1)
    }

    pub fn body(&self) -> Body<'_> {
        Body { text: self.text, node: self.tree.root_node() }
    }

    /// The text of every string and heredoc, without its quotes.
    pub fn strings(&self) -> Vec<String> {
        let (mut strings, mut rest) = (Vec::new(), vec![self.tree.root_node()]);
        while let Some(node) = rest.pop() {
            if node.kind() == "template_literal" {
                let text = &self.text[node.byte_range()];
                strings.push(unquote(&format!("\"{text}\"")).unwrap_or_else(|| text.to_owned()));
            }
            rest.extend(children(node));
        }
        strings
    }
}

impl<'a> Body<'a> {
    fn items(self, kind: &'static str) -> impl Iterator<Item = Node<'a>> {
        let bodies = children(self.node).into_iter().filter(|node| node.kind() == "body");
        bodies.flat_map(children).filter(move |node| node.kind() == kind)
    }

    pub fn blocks(self) -> impl Iterator<Item = Block<'a>> {
        self.items("block").filter_map(move |node| {
            let words = children(node)
                .into_iter()
                .filter(|word| matches!(word.kind(), "identifier" | "string_lit"));
            let mut words = words.map(|word| self.text[word.byte_range()].trim_matches('"'));
            Some(Block {
                kind: words.next()?,
                labels: words.collect(),
                body: Body { node, ..self },
            })
        })
    }

    pub fn attributes(self) -> impl Iterator<Item = Attribute<'a>> {
        self.items("attribute").filter_map(move |node| {
            let part = |kind| children(node).into_iter().find(|part| part.kind() == kind);
            Some(Attribute {
                name: &self.text[part("identifier")?.byte_range()],
                expression: self.text[part("expression")?.byte_range()].trim(),
                line: node.start_position().row + 1,
                body: Body { node, ..self },
            })
        })
    }

    pub fn attribute(self, name: &str) -> Option<&'a str> {
        self.attributes()
            .find(|attribute| attribute.name == name)
            .map(|attribute| attribute.expression)
    }
}

impl<'a> Attribute<'a> {
    /// An entry of the object that is the attribute's value.
    pub fn field(&self, name: &str) -> Option<&'a str> {
        let Body { text, node } = self.body;
        let inner = |node, kind| children(node).into_iter().find(|child| child.kind() == kind);
        let object =
            ["expression", "collection_value", "object"].into_iter().try_fold(node, inner)?;
        children(object).into_iter().find_map(|entry| {
            let part = |field| Some(text[entry.child_by_field_name(field)?.byte_range()].trim());
            part("val").filter(|_| part("key").is_some_and(|key| key.trim_matches('"') == name))
        })
    }
}

/// The value of an expression that is a plain quoted string.
pub fn unquote(expression: &str) -> Option<String> {
    serde_json::from_str(expression).ok()
}
