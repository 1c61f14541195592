//! Small pieces of text.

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

/// A value's JSON, cut to `width` bytes. An engine writes `<`, `>` and `&` as escapes.
pub fn value(value: &protocol::Value, width: usize) -> String {
    let escapes = [("\\u003c", "<"), ("\\u003e", ">"), ("\\u0026", "&")];
    let plain = |part: &str| {
        escapes
            .iter()
            .fold(part.to_owned(), |part, (escape, character)| part.replace(escape, character))
    };
    let json = Vec::from_iter(value.json().split("\\\\").map(plain)).join("\\\\");
    let cut = json.floor_char_boundary(width);
    format!("{}{}", &json[..cut], if cut < json.len() { "..." } else { "" })
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_escaped_ampersand_is_shown_as_one_and_an_escaped_backslash_is_kept() {
        let value = r#"["a\u0026b", "\\u0026"]"#.parse().unwrap();
        assert_eq!(super::value(&value, 99), r#"["a&b","\\u0026"]"#);
    }
}
