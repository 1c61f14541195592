//! Hides known secrets in text, in the forms that programs commonly print them.

use std::{collections::BTreeSet, ops::Range};

use aho_corasick::AhoCorasick;
use base64::{
    Engine as _,
    engine::general_purpose::{STANDARD, STANDARD_NO_PAD},
};

/// Hiding anything shorter would shred the text, and so give the secret away.
const SHORTEST: usize = 4;
/// An automaton costs memory for each byte of each pattern, so longer ones are searched singly.
const LONGEST_IN_AUTOMATON: usize = 1024;

pub struct Mask {
    short: AhoCorasick,
    long: Vec<String>,
}

impl Mask {
    pub const HIDDEN: &str = "(sensitive)";

    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a String>) -> Self {
        let secrets = secrets.into_iter().filter(|secret| secret.trim().len() >= SHORTEST);
        let forms: BTreeSet<_> = secrets
            .flat_map(|secret| forms_of(secret))
            .filter(|form| form.len() >= SHORTEST)
            .collect();
        let (short, long): (Vec<_>, _) =
            forms.into_iter().partition(|form| form.len() <= LONGEST_IN_AUTOMATON);
        Self {
            short: AhoCorasick::new(short).expect("a state's limit keeps the patterns few enough"),
            long,
        }
    }

    pub fn finds(&self, text: &str) -> bool {
        !self.ranges(text).is_empty()
    }

    pub fn apply(&self, text: &str) -> String {
        let (mut masked, mut shown_from) = (String::with_capacity(text.len()), 0);
        for range in self.ranges(text) {
            masked.push_str(&text[shown_from..range.start]);
            masked.push_str(Self::HIDDEN);
            shown_from = range.end;
        }
        masked + &text[shown_from..]
    }

    /// How much of an unfinished text can be masked now: no secret, whole or begun, spans the cut.
    pub fn safe_cut(&self, text: &str) -> usize {
        let longest =
            self.long.iter().map(String::len).max().unwrap_or(self.short.max_pattern_len());
        let cut = text.floor_char_boundary(text.len().saturating_sub(longest));
        self.ranges(text)
            .into_iter()
            .find(|range| range.contains(&cut))
            .map_or(cut, |range| range.start)
    }

    /// Overlapping matches are merged, or one secret would leave the tail of another showing.
    fn ranges(&self, text: &str) -> Vec<Range<usize>> {
        let short = self.short.find_overlapping_iter(text).map(|found| found.range());
        let long = self.long.iter().filter(|form| form.len() <= text.len());
        let long =
            long.flat_map(|form| text.match_indices(form).map(|(at, form)| at..at + form.len()));
        let mut found: Vec<_> = short.chain(long).collect();
        found.sort_by_key(|range| range.start);

        let mut merged: Vec<Range<usize>> = Vec::new();
        for range in found {
            match merged.last_mut() {
                Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
                _ => merged.push(range),
            }
        }
        merged
    }
}

fn forms_of(secret: &str) -> Vec<String> {
    // Logs are masked line by line, so each line of a secret stands for itself.
    let mut forms: Vec<_> = secret.lines().map(|line| line.trim().to_owned()).collect();

    let quoted = serde_json::Value::from(secret).to_string();
    let escaped = &quoted[1..quoted.len() - 1];
    forms.push(escaped.to_owned());
    forms.push(escape_where(escaped, |c| matches!(c, '<' | '>' | '&')));
    forms.push(escape_where(escaped, |c| !c.is_ascii()));

    let mut encoded = Vec::new();
    for ending in ["", "\n"] {
        let whole = STANDARD.encode(format!("{secret}{ending}"));
        // `base64` wraps at 76 columns, and `openssl` at 64.
        for width in [76, 64].into_iter().filter(|_| whole.len() <= 16 * LONGEST_IN_AUTOMATON) {
            encoded.extend(
                whole
                    .as_bytes()
                    .chunks(width)
                    .map(|line| String::from_utf8_lossy(line).into_owned()),
            );
        }
    }
    // Within a longer text, the encoding depends on where in a group of three the secret starts.
    for skipped in 0..3 {
        let rest = &secret.as_bytes()[skipped..];
        encoded.push(STANDARD_NO_PAD.encode(&rest[..rest.len() / 3 * 3]));
    }
    encoded.retain(|form| form.len() >= 2 * SHORTEST);
    forms.extend(encoded.iter().map(|form| form.replace('+', "-").replace('/', "_")));
    forms.extend(encoded);
    forms
}

fn escape_where(text: &str, which: impl Fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if which(character) {
            escaped.extend(
                character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")),
            );
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mask(secrets: &[&str]) -> Mask {
        Mask::new(&secrets.iter().map(|secret| secret.to_string()).collect::<Vec<_>>())
    }

    #[test]
    fn a_secret_that_starts_with_another_leaves_no_tail() {
        assert_eq!(mask(&["hunter", "hunter2-long"]).apply("a hunter2-long b"), "a (sensitive) b");
    }

    #[test]
    fn escaped_forms_are_hidden() {
        let mask = mask(&["p\"a<ss>é"]);
        for form in [r#"p\"a<ss>é"#, r#"p\"a\u003css\u003eé"#, r#"p\"a<ss>\u00e9"#] {
            assert_eq!(mask.apply(form), Mask::HIDDEN, "{form}");
        }
    }

    #[test]
    fn base64_is_hidden_wherever_the_secret_starts() {
        let mask = mask(&["correct-horse-battery"]);
        for prefix in ["", "a", "ab", "user:"] {
            assert!(
                mask.finds(&STANDARD.encode(format!("{prefix}correct-horse-battery!"))),
                "{prefix}"
            );
        }
    }

    #[test]
    fn each_line_of_a_secret_is_hidden() {
        assert_eq!(mask(&["first line\r\nsecond line\n"]).apply("> second line"), "> (sensitive)");
    }

    #[test]
    fn text_masked_in_safe_pieces_never_shows_a_secret() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut word = |length| {
                (0..length).map(|_| ['a', 'b', 'é'][random.usize(..3)]).collect::<String>()
            };
            let (secrets, text) = ([word(5), word(9)], word(400));
            let mask = Mask::new(&secrets);

            let (mut shown, mut rest) = (String::new(), String::new());
            for character in text.chars() {
                rest.push(character);
                let cut = mask.safe_cut(&rest);
                shown += &mask.apply(rest.drain(..cut).as_str());
            }
            shown += &mask.apply(&rest);
            assert!(secrets.iter().all(|secret| !shown.contains(secret)), "seed {seed}: {shown}");
        }
    }
}
