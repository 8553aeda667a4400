//! Seeds and credentials files.

mod seeded;

use exuvia_nats_proto::auth::{Credentials, CredentialsError, SeedError, UserKey, parse_jwt};
use exuvia_nats_proto::codec::Connect;
use proptest::{prelude::*, sample::select};

/// The key whose bytes are 0 to 31.
const SEED: &str = "SUAAAAICAMCAKBQHBAEQUCYMBUHA6EARCIJRIFIWC4MBSGQ3DQOR4H776Y";
const PUBLIC: &str = "UAB2CB576PHBBPQ5ODORRZ2LYCMWPZGWGCN2KDK7DXOIMZASKUY3RLKK";
const SIGNED_NONCE: &str =
    "-HTq4d6DDHVNb8MsTRAZtSIa0vXA_yuZblwTA7JT5wYzmKBxJ2wpYfjHh7hcptZlidbVw_6ZLyubjm_yDk-OCQ";
const JWT: &str = "eyJ0eXAiOiJKV1QifQ.eyJzdWIiOiJVIn0.c2ln-_";

fn block(label: &str, content: &str) -> String {
    format!("-----BEGIN {label}-----\n{content}\n------END {label}------\n")
}

fn file() -> String {
    let (jwt, seed) = (block("NATS USER JWT", JWT), block("USER NKEY SEED", SEED));
    format!("{jwt}\n**** Keep this safe ****\nSOMETHING\n\n{seed}\n********\n")
}

fn key() -> UserKey {
    UserKey::from_bytes(&std::array::from_fn(|at| at as u8))
}

#[test]
fn a_known_seed_gives_its_public_key_and_signature() {
    assert_eq!(UserKey::from_seed(SEED), Ok(key()));
    assert_eq!([key().expose_seed(), key().public_key()], [SEED, PUBLIC]);
    assert_eq!(key().sign(b"nonce"), SIGNED_NONCE);
}

#[test]
fn keys_and_signatures_match_another_implementation() {
    use data_encoding::{BASE32_NOPAD, BASE64URL_NOPAD};
    use ed25519_dalek::{Signer, SigningKey};

    for byte in (0..=255).step_by(15) {
        let (secret, nonce) = ([byte; 32], vec![b'n'; byte.into()]);
        let (ours, theirs) = (
            UserKey::from_bytes(&secret),
            SigningKey::from_bytes(&secret),
        );
        let public = BASE32_NOPAD.decode(ours.public_key().as_bytes()).unwrap();
        assert_eq!(public[1..33], theirs.verifying_key().to_bytes());
        let signature = BASE64URL_NOPAD.encode(&theirs.sign(&nonce).to_bytes());
        assert_eq!(ours.sign(&nonce), signature);
        assert_eq!(UserKey::from_seed(&ours.expose_seed()), Ok(ours));
    }
}

#[test]
fn a_bad_seed_is_told_apart() {
    for (text, error) in [
        ("", SeedError::Prefix),
        (PUBLIC, SeedError::PublicKey),
        (&SEED[..57], SeedError::Length { found: 57 }),
        (&SEED.replacen("SU", "SA", 1), SeedError::AccountSeed),
        (&SEED.replacen("SU", "SO", 1), SeedError::OperatorSeed),
        (&SEED.replacen('I', "1", 1), SeedError::NotBase32),
        (&SEED.replacen('I', "é", 1), SeedError::NotBase32),
        (&SEED.replacen('I', "J", 1), SeedError::Checksum),
    ] {
        assert_eq!(UserKey::from_seed(text), Err(error), "{text}");
    }
}

#[test]
fn a_login_sends_the_jwt_or_the_public_key_but_never_both() {
    let mut connect = Connect::default();
    Credentials::parse(&format!("\u{feff}{SEED} \r\n{PUBLIC}"))
        .unwrap()
        .log_in(b"x", &mut connect);
    assert_eq!(
        (connect.nkey.as_deref(), connect.jwt.as_deref()),
        (Some(PUBLIC), None)
    );
    Credentials::parse(&file())
        .unwrap()
        .log_in(b"nonce", &mut connect);
    assert_eq!(
        (connect.nkey.as_deref(), connect.jwt.as_deref()),
        (None, Some(JWT))
    );
    assert_eq!(connect.sig.as_deref(), Some(SIGNED_NONCE));
}

#[test]
fn a_jwt_is_read_with_or_without_markers() {
    assert_eq!(
        Credentials::parse(&format!("{JWT}\n{SEED}")),
        Credentials::parse(&file())
    );
    assert_eq!(parse_jwt(&block("NATS USER JWT", JWT)).as_deref(), Ok(JWT));
    assert_eq!(parse_jwt(SEED), Err(CredentialsError::NoJwt));
}

#[test]
fn a_bad_file_names_its_fault() {
    for (text, error) in [
        (String::new(), CredentialsError::NoSeed),
        (block("NATS USER JWT", JWT), CredentialsError::NoSeed),
        (block("USER NKEY SEED", PUBLIC), SeedError::PublicKey.into()),
        (
            block("NATS ACCOUNT JWT", JWT),
            CredentialsError::ForeignBlock { line: 1 },
        ),
        (
            block("NATS USER JWT", SEED),
            CredentialsError::BadJwt { line: 1 },
        ),
        (
            file()[..40].into(),
            CredentialsError::Unterminated { line: 1 },
        ),
        (
            file().repeat(2).replace('\n', "\r\n"),
            CredentialsError::Repeated { line: 13 },
        ),
        (
            format!("{SEED}\n{SEED}"),
            CredentialsError::Repeated { line: 2 },
        ),
    ] {
        assert_eq!(Credentials::parse(&text), Err(error), "{text}");
    }
}

#[test]
fn debug_shows_only_the_public_key() {
    assert_eq!(
        format!("{:?}", Credentials::parse(&file()).unwrap()),
        format!(
            r#"Credentials {{ jwt: Some("<hidden>"), key: UserKey {{ public_key: "{PUBLIC}", .. }} }}"#
        )
    );
}

proptest! {
    #![proptest_config(seeded::config(64))]

    #[test]
    fn any_key_survives_any_way_of_saving_its_file(
        secret: [u8; 32], lower_case: bool, seed_first: bool, dashes in 3..9usize, wrap in 1..40usize,
        start in select(&["", "\u{feff}", "\n\n"][..]),
        blank in select(&["", " ", "\t", "\u{a0}"][..]),
        line_end in select(&["\n", "\r\n", "\r", "\n\n"][..]),
    ) {
        let key = UserKey::from_bytes(&secret);
        let mut blocks = [("NATS USER JWT", JWT.into()), ("USER NKEY SEED", key.expose_seed())];
        blocks.rotate_left(seed_first.into());
        let marker = |word, label| {
            let marker = format!("{0}{blank}{word} {label}{0}", "-".repeat(dashes));
            if lower_case { marker.to_lowercase() } else { marker }
        };
        let lines = blocks.map(|(label, content)| {
            [marker("BEGIN", label), content[..wrap].into(), content[wrap..].into(), marker("END", label)]
        });
        let text = start.to_owned() + &lines.concat().join(&format!("{blank}{line_end}{blank}"));
        prop_assert_eq!(Credentials::parse(&text), Ok(Credentials { jwt: Some(JWT.into()), key }));
    }

    #[test]
    fn a_damaged_file_never_gives_another_key(at in 0..file().len(), stray: char) {
        let mut changed = file();
        changed.replace_range(at..=at, stray.encode_utf8(&mut [0; 4]));
        for text in [&changed, &file()[..at]] {
            prop_assert!(Credentials::parse(text).ok().is_none_or(|read| read.key == key()));
        }
    }
}
