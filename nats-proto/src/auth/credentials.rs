//! The text of credentials files and seed files.

use alloc::{string::String, vec::Vec};
use core::fmt;

use super::nkey::{SeedError, UserKey};
use crate::codec::Connect;

/// A user's key, and the JWT that goes with it if the server runs in operator mode.
#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    /// The user's JWT. With none, the login is by the public key.
    pub jwt: Option<String>,
    /// The key that signs the server's nonce.
    pub key: UserKey,
}

impl Credentials {
    /// Reads the text of a credentials file, or of a file that holds only a seed.
    ///
    /// These make no difference: the kind of line end, a byte order mark, blank lines, blanks
    /// around lines, wrapped lines in a block, text outside the blocks, the order of the blocks,
    /// the letter case of their markers, and the number of dashes from three up.
    pub fn parse(text: &str) -> Result<Self, CredentialsError> {
        let Found { jwt, seed } = Found::scan(text)?;
        Ok(Self {
            jwt,
            key: UserKey::from_seed(&seed.ok_or(CredentialsError::NoSeed)?)?,
        })
    }

    /// Fills in the fields of `CONNECT` that log in to the server which sent `nonce`.
    pub fn log_in(&self, nonce: &[u8], connect: &mut Connect) {
        connect.nkey = self.jwt.is_none().then(|| self.key.public_key());
        connect.jwt.clone_from(&self.jwt);
        connect.sig = Some(self.key.sign(nonce));
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A bearer JWT logs in without any signature.
        let jwt = self.jwt.as_ref().map(|_| "<hidden>");
        f.debug_struct("Credentials")
            .field("jwt", &jwt)
            .field("key", &self.key)
            .finish()
    }
}

/// Reads only the JWT from a file as [`Credentials::parse`] takes it, for a key kept elsewhere.
pub fn parse_jwt(text: &str) -> Result<String, CredentialsError> {
    Found::scan(text)?.jwt.ok_or(CredentialsError::NoJwt)
}

/// A text does not hold one user's credentials. Lines count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CredentialsError {
    /// There is no seed.
    #[error("the credentials have no USER NKEY SEED block and no line that is a seed")]
    NoSeed,
    /// There is no JWT.
    #[error("the credentials have no NATS USER JWT block and no line that is a JWT")]
    NoJwt,
    /// The seed is there but unusable.
    #[error(transparent)]
    Seed(#[from] SeedError),
    /// The JWT is there but damaged.
    #[error("the JWT at line {line} is not three base64url parts joined by dots")]
    BadJwt {
        /// Where it starts.
        line: usize,
    },
    /// A block holds something else, such as an account's JWT or a TLS key.
    #[error("the block at line {line} is neither a NATS USER JWT nor a USER NKEY SEED")]
    ForeignBlock {
        /// Its `BEGIN` line.
        line: usize,
    },
    /// A block has no `END` line.
    #[error("the block at line {line} has no END line; the file may be cut short")]
    Unterminated {
        /// Its `BEGIN` line.
        line: usize,
    },
    /// There are two seeds or two JWTs, and no telling which is meant.
    #[error("line {line} starts a second JWT or seed; a file holds the credentials of one user")]
    Repeated {
        /// Where the second starts.
        line: usize,
    },
}

#[derive(Default)]
struct Found {
    jwt: Option<String>,
    seed: Option<String>,
}

#[derive(Clone, Copy)]
enum Item {
    Jwt,
    Seed,
}

enum Marker {
    /// `None` begins a block of another kind.
    Begin(Option<Item>),
    End,
}

impl Found {
    fn scan(text: &str) -> Result<Self, CredentialsError> {
        let (mut blocks, mut bare) = (Self::default(), Vec::new());
        let mut lines = (1..).zip(lines(text));
        while let Some((line, text)) = lines.next() {
            let Some(Marker::Begin(item)) = marker(text) else {
                bare.extend(bare_item(text).map(|item| (item, text, line)));
                continue;
            };
            let item = item.ok_or(CredentialsError::ForeignBlock { line })?;
            let mut content = String::new();
            loop {
                match lines.next().map(|(_, text)| (marker(text), text)) {
                    Some((None, text)) => content.push_str(text),
                    Some((Some(Marker::End), _)) => break,
                    _ => return Err(CredentialsError::Unterminated { line }),
                }
            }
            blocks.add(item, content, line)?;
        }
        // What a block has given is not looked for in the text around it.
        let mut loose = Self::default();
        for (item, text, line) in bare {
            if blocks.slot(item).is_none() {
                loose.add(item, text.into(), line)?;
            }
        }
        Ok(Self {
            jwt: blocks.jwt.or(loose.jwt),
            seed: blocks.seed.or(loose.seed),
        })
    }

    fn add(&mut self, item: Item, content: String, line: usize) -> Result<(), CredentialsError> {
        if matches!(item, Item::Jwt) && !is_jwt(&content) {
            return Err(CredentialsError::BadJwt { line });
        }
        match self.slot(item).replace(content) {
            Some(_) => Err(CredentialsError::Repeated { line }),
            None => Ok(()),
        }
    }

    fn slot(&mut self, item: Item) -> &mut Option<String> {
        match item {
            Item::Jwt => &mut self.jwt,
            Item::Seed => &mut self.seed,
        }
    }
}

/// The lines, ended by LF, CRLF or CR, without blanks or byte order marks around them.
fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines()
        .flat_map(|line| line.split('\r'))
        .map(|line| line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}'))
}

fn marker(line: &str) -> Option<Marker> {
    let label = line
        .strip_prefix("---")?
        .strip_suffix("---")?
        .trim_matches('-');
    let label = label.to_ascii_uppercase();
    match label.split_whitespace().collect::<Vec<_>>()[..] {
        ["BEGIN", .., "USER", "JWT"] => Some(Marker::Begin(Some(Item::Jwt))),
        // The seed itself says whose it is, which makes for a better error.
        ["BEGIN", .., "SEED"] => Some(Marker::Begin(Some(Item::Seed))),
        ["BEGIN", ..] => Some(Marker::Begin(None)),
        ["END", ..] => Some(Marker::End),
        _ => None,
    }
}

/// What a line outside any block is meant to be, judging by its start, so that a damaged one is
/// reported as such. Key generators can print the public key beside the seed; that is passed over.
fn bare_item(line: &str) -> Option<Item> {
    match line.as_bytes() {
        _ if line.contains(char::is_whitespace) => None,
        // Base64 of `{"`.
        [b'e', b'y', b'J', ..] => Some(Item::Jwt),
        [b'S', b'U' | b'A' | b'O', ..] => Some(Item::Seed),
        _ => None,
    }
}

fn is_jwt(text: &str) -> bool {
    let is_base64url = |byte: u8| byte.is_ascii_alphanumeric() || b"-_=".contains(&byte);
    text.split('.').count() == 3
        && text
            .split('.')
            .all(|part| !part.is_empty() && part.bytes().all(is_base64url))
}
