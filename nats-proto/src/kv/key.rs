//! Keys and patterns, and their subjects.

use alloc::string::String;

use super::Error;

const CHARACTERS: &str = "it may have only ASCII letters, digits, `-`, `/`, `_`, `=` and `.`";

/// The subject of `key` under `prefix`.
pub(super) fn subject(prefix: &str, key: &str) -> Result<String, Error> {
    match key.split('.').find_map(|token| broken_rule(key, token)) {
        Some(rule) => Err(Error::bad_name("key", key, rule)),
        None => Ok([prefix, key].concat()),
    }
}

/// The same for a pattern, in which a token may be `*` and the last one `>`.
pub(super) fn filter(prefix: &str, pattern: &str) -> Result<String, Error> {
    let tokens = pattern.rsplit('.').enumerate();
    let mut literal = tokens.filter(|it| !matches!(it, (_, "*") | (0, ">")));
    let rule = literal.find_map(|(_, token)| match token.contains(['*', '>']) {
        true => Some("`*` must be a whole token, and `>` the whole last one"),
        false => broken_rule(pattern, token),
    });
    match rule {
        Some(rule) => Err(Error::bad_name("key pattern", pattern, rule)),
        None => Ok([prefix, pattern].concat()),
    }
}

/// The key that `subject` names, behind any API prefix.
pub(super) fn of(subject: &str) -> &str {
    let rest = subject.split_once("$KV.").map_or(subject, |(_, rest)| rest);
    rest.split_once('.').map_or(rest, |(_, key)| key)
}

fn broken_rule(whole: &str, token: &str) -> Option<&'static str> {
    let allowed = |it: u8| it.is_ascii_alphanumeric() || matches!(it, b'-' | b'/' | b'_' | b'=');
    if whole.is_empty() {
        Some("it is empty")
    } else if token.is_empty() {
        Some("it may not start or end with `.`, or have two in a row")
    } else {
        (!token.bytes().all(allowed)).then_some(CHARACTERS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::check_publish_subject;

    #[test]
    fn every_short_text_that_passes_as_a_key_is_a_literal_subject_and_comes_back() {
        const ALPHABET: [char; 7] = ['a', '.', '*', '>', ' ', '\n', '$'];
        let mut passed = 0;
        for (length, number) in (0..=5).flat_map(|it| (0..7_usize.pow(it)).map(move |n| (it, n))) {
            let digit = |place| ALPHABET[number / 7_usize.pow(place) % 7];
            let text: String = (0..length).map(digit).collect();
            if let Ok(subject) = subject("$KV.B.", &text) {
                assert!(check_publish_subject(subject.as_bytes()).is_ok());
                assert_eq!(of(&subject), text);
                assert_eq!(filter("$KV.B.", &text), Ok(subject));
                passed += 1;
            }
        }
        // `a` and `.` alone, with no dot at an end or beside another: 1 + 1 + 2 + 3 + 5.
        assert_eq!(passed, 12);
    }
}
