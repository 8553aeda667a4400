//! User nkeys: Ed25519 keys written as base32 of a prefix, 32 bytes and a CRC-16.

use alloc::{boxed::Box, string::String};
use core::fmt;

use crc::{CRC_16_XMODEM, Crc, NoTable};
use data_encoding::{BASE32_NOPAD, BASE64URL_NOPAD};
use ed25519_compact::{KeyPair, SecretKey, Seed};

const CRC: Crc<u16, NoTable> = Crc::<u16, NoTable>::new(&CRC_16_XMODEM);

/// In base32 this starts a text with `U`.
const PUBLIC_PREFIX: [u8; 1] = [0xa0];
/// In base32 this starts a text with `SU`.
const SEED_PREFIX: [u8; 2] = [0x95, 0x00];

/// The public key of the seed that is all zeros. It is a valid seed, and the only one that
/// `ed25519_compact` refuses to derive a key from.
const PUBLIC_OF_ZEROS: [u8; 32] = [
    0x3b, 0x6a, 0x27, 0xbc, 0xce, 0xb6, 0xa4, 0x2d, 0x62, 0xa3, 0xa8, 0xd0, 0x2a, 0x6f, 0x0d, 0x73,
    0x65, 0x32, 0x15, 0x77, 0x1d, 0xe2, 0x43, 0xa6, 0x3a, 0xc0, 0x48, 0xa1, 0x8b, 0x59, 0xda, 0x29,
];

const PUBLIC_CHARS: usize = 56;
const SEED_CHARS: usize = 58;
const SEED_BYTES: usize = 36;

/// A user's private key. `Debug` shows only the public half.
#[derive(Clone, PartialEq, Eq)]
pub struct UserKey(Box<SecretKey>);

impl UserKey {
    /// Reads a seed: 58 characters that start with `SU`. Blanks around it are ignored.
    pub fn from_seed(seed: &str) -> Result<Self, SeedError> {
        let seed = seed.trim();
        match (seed.as_bytes(), seed.chars().count()) {
            ([b'S', b'U', ..], SEED_CHARS) => {}
            ([b'S', b'U', ..], found) => return Err(SeedError::Length { found }),
            ([b'S', b'A', ..], SEED_CHARS) => return Err(SeedError::AccountSeed),
            ([b'S', b'O', ..], SEED_CHARS) => return Err(SeedError::OperatorSeed),
            ([b'U' | b'A' | b'O', ..], PUBLIC_CHARS) => return Err(SeedError::PublicKey),
            _ => return Err(SeedError::Prefix),
        }
        let raw = BASE32_NOPAD
            .decode(seed.as_bytes())
            .map_err(|_| SeedError::NotBase32)?;
        let raw = <[u8; SEED_BYTES]>::try_from(raw).map_err(|_| SeedError::NotBase32)?;
        let [covered @ .., low, high] = raw;
        if CRC.checksum(&covered) != u16::from_le_bytes([low, high]) {
            return Err(SeedError::Checksum);
        }
        match covered {
            [first, second, secret @ ..] if [first, second] == SEED_PREFIX => {
                Ok(Self::from_bytes(&secret))
            }
            _ => Err(SeedError::Prefix),
        }
    }

    /// The key with this Ed25519 seed. For a new key, pass bytes from a secure random source.
    #[must_use]
    pub fn from_bytes(secret: &[u8; 32]) -> Self {
        let key = KeyPair::try_from_seed(Seed::new(*secret)).map(|pair| pair.sk);
        Self(Box::new(key.unwrap_or_else(|_| {
            let mut key = [0; SecretKey::BYTES];
            key[Seed::BYTES..].copy_from_slice(&PUBLIC_OF_ZEROS);
            SecretKey::new(key)
        })))
    }

    /// The secret text that [`from_seed`](Self::from_seed) reads.
    #[must_use]
    pub fn expose_seed(&self) -> String {
        to_text(&SEED_PREFIX, &self.0.seed())
    }

    /// The public key, as a server's configuration and the `nkey` of `CONNECT` have it.
    #[must_use]
    pub fn public_key(&self) -> String {
        to_text(&PUBLIC_PREFIX, &self.0.public_key())
    }

    /// The `sig` of `CONNECT` for the `nonce` of `INFO`, which is signed as it stands.
    #[must_use]
    pub fn sign(&self, nonce: &[u8]) -> String {
        BASE64URL_NOPAD.encode(&*self.0.sign(nonce, None))
    }
}

impl fmt::Debug for UserKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UserKey")
            .field("public_key", &self.public_key())
            .finish_non_exhaustive()
    }
}

/// A text is not a user's nkey seed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SeedError {
    /// It does not start as a user seed does.
    #[error("not a user nkey seed, which starts with SU")]
    Prefix,
    /// It is a public key.
    #[error("a public nkey was given where the user's seed, which starts with SU, is needed")]
    PublicKey,
    /// It is an account's seed.
    #[error("an account's nkey seed was given where a user's, which starts with SU, is needed")]
    AccountSeed,
    /// It is an operator's seed.
    #[error("an operator's nkey seed was given where a user's, which starts with SU, is needed")]
    OperatorSeed,
    /// It is cut short or has something added.
    #[error("the nkey seed has {found} characters instead of {SEED_CHARS}")]
    Length {
        /// The number of characters.
        found: usize,
    },
    /// It is not base32.
    #[error("the nkey seed is not valid base32 (A to Z and 2 to 7)")]
    NotBase32,
    /// Its CRC does not match.
    #[error("the nkey seed fails its checksum, so a character in it is wrong")]
    Checksum,
}

fn to_text(prefix: &[u8], key: &[u8; 32]) -> String {
    let mut raw = [prefix, key].concat();
    raw.extend(CRC.checksum(&raw).to_le_bytes());
    BASE32_NOPAD.encode(&raw)
}
