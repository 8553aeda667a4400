//! Keys and JWTs for a server in operator mode, made without the client under test.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crc::{CRC_16_XMODEM, Crc};
use data_encoding::{BASE32_NOPAD, BASE64URL_NOPAD};
use ed25519_dalek::{Signer, SigningKey};
use serde_json::{Value, json};

#[derive(Clone)]
pub(crate) struct Key {
    /// The first letter of the public key.
    role: u8,
    key: SigningKey,
}

impl Key {
    pub(crate) fn user() -> Self {
        Self::generate(b'U')
    }

    pub(crate) fn public(&self) -> String {
        encode(&[self.prefix()], self.key.verifying_key().as_bytes())
    }

    pub(crate) fn seed(&self) -> String {
        let prefix = [(b'S' - b'A') << 3 | self.prefix() >> 5, self.prefix() << 3];
        encode(&prefix, self.key.as_bytes())
    }

    pub(crate) fn sign(&self, bytes: &[u8]) -> Vec<u8> {
        self.key.sign(bytes).to_bytes().into()
    }

    fn generate(role: u8) -> Self {
        let mut secret = [0; 32];
        getrandom::fill(&mut secret).unwrap();
        let key = SigningKey::from_bytes(&secret);
        Self { role, key }
    }

    fn prefix(&self) -> u8 {
        (self.role - b'A') << 3
    }

    fn issue(&self, subject: &Key, lifetime: Duration, mut nats: Value) -> String {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
        nats["version"] = 2.into();
        let header = json!({"typ": "JWT", "alg": "ed25519-nkey"});
        let claims = json!({
            "iat": now.as_secs(),
            "exp": (now + lifetime).as_secs(),
            "iss": self.public(),
            "sub": subject.public(),
            "nats": nats,
        });
        let parts = [header, claims].map(|it| BASE64URL_NOPAD.encode(it.to_string().as_bytes()));
        let signed = parts.join(".");
        let signature = BASE64URL_NOPAD.encode(&self.sign(signed.as_bytes()));
        format!("{signed}.{signature}")
    }
}

fn encode(prefix: &[u8], key: &[u8]) -> String {
    let mut raw = [prefix, key].concat();
    raw.extend(Crc::<u16>::new(&CRC_16_XMODEM).checksum(&raw).to_le_bytes());
    BASE32_NOPAD.encode(&raw)
}

pub(crate) const AN_HOUR: Duration = Duration::from_hours(1);

/// An operator with one account.
pub(crate) struct Operator {
    operator: Key,
    account: Key,
}

impl Operator {
    pub(crate) fn generate() -> Self {
        Self {
            operator: Key::generate(b'O'),
            account: Key::generate(b'A'),
        }
    }

    /// The configuration of a server that trusts it.
    pub(crate) fn config(&self) -> String {
        let Self { operator, account } = self;
        let own = operator.issue(operator, AN_HOUR, json!({"type": "operator"}));
        let limits = json!({"subs": -1, "data": -1, "payload": -1, "conn": -1});
        let jwt = operator.issue(
            account,
            AN_HOUR,
            json!({"type": "account", "limits": limits}),
        );
        let account = account.public();
        format!("operator: {own:?}\nresolver: MEMORY\nresolver_preload {{ {account}: {jwt:?} }}")
    }

    /// A user without limits, except for what `claims` sets.
    pub(crate) fn user(&self, lifetime: Duration, mut claims: Value) -> User {
        claims["type"] = "user".into();
        for limit in ["subs", "data", "payload"] {
            if claims[limit].is_null() {
                claims[limit] = (-1).into();
            }
        }
        let key = Key::user();
        let jwt = self.account.issue(&key, lifetime, claims);
        User { key, jwt }
    }
}

#[derive(Clone)]
pub(crate) struct User {
    pub(crate) key: Key,
    pub(crate) jwt: String,
}

impl User {
    /// The text of a credentials file.
    pub(crate) fn file(&self) -> String {
        format!(
            "-----BEGIN NATS USER JWT-----\n{}\n------END NATS USER JWT------\n\n\
             Keep the seed below to yourself.\n\n\
             -----BEGIN USER NKEY SEED-----\n{}\n------END USER NKEY SEED------\n",
            self.jwt,
            self.key.seed()
        )
    }
}
