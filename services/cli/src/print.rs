//! The one place that prints. Data goes to stdout, and all else to stderr.

use std::io::{ErrorKind, Write, stderr, stdout};

use anyhow::Result;
use serde::Serialize;

/// Exactly these bytes. A reader that has left, as `head` does, changes no exit code.
pub fn raw(bytes: &[u8]) -> Result<()> {
    while_read(bytes).map(drop)
}

/// Says whether anyone still reads.
pub fn while_read(bytes: &[u8]) -> Result<bool> {
    let mut stdout = stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => Ok(written.map(|()| true)?),
    }
}

pub fn data(text: impl AsRef<str>) -> Result<()> {
    match inert(text.as_ref().trim_end_matches('\n')) {
        text if text.is_empty() => Ok(()),
        text => raw(format!("{text}\n").as_bytes()),
    }
}

/// JSON with `--json`, and otherwise the text made of it.
pub fn either<T: Serialize>(
    as_json: bool,
    value: &T,
    text: impl FnOnce(&T) -> String,
) -> Result<()> {
    if as_json { json(value) } else { data(text(value)) }
}

pub fn json(value: &impl Serialize) -> Result<()> {
    raw(format!("{}\n", serde_json::to_string_pretty(value)?).as_bytes())
}

pub fn note(text: impl AsRef<str>) {
    let _ = writeln!(stderr(), "{}", inert(text.as_ref()));
}

/// Text from a step or a label must not be able to steer the terminal.
pub fn inert(text: &str) -> String {
    console::strip_ansi_codes(text).replace(|c: char| c.is_control() && c != '\n' && c != '\t', " ")
}

/// Pads each column to its widest cell.
pub fn table(rows: &[Vec<String>]) -> String {
    let rows: Vec<Vec<_>> = rows
        .iter()
        .map(|row| row.iter().map(|cell| inert(cell).replace('\n', " ")).collect())
        .collect();
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell| console::measure_text_width(cell))
            .max()
    };
    let widths: Vec<_> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| console::pad_str(cell, *width, console::Alignment::Left, None));
        format!("{}\n", cells.collect::<Vec<_>>().join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

/// The two largest units: `14s`, `3m 5s`, `2d 4h`.
pub fn duration(duration: std::time::Duration) -> String {
    let seconds = duration.as_secs();
    match (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60) {
        (0, 0, 0) => format!("{seconds}s"),
        (0, 0, minutes) => format!("{minutes}m {}s", seconds % 60),
        (0, hours, minutes) => format!("{hours}h {minutes}m"),
        (days, hours, _) => format!("{days}d {hours}h"),
    }
}

pub fn count(number: impl Into<u64>, noun: &str) -> String {
    match number.into() {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}
