//! The ways to log in.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use data_encoding::BASE64URL_NOPAD;
use exuvia_link::{Cause, Secret};

use crate::codec::Connect;
use crate::url::Target;

/// A login. `Debug` shows only its kind.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Credentials {
    /// A user name and a password.
    Password {
        /// The user's name.
        user: String,
        /// The password.
        password: Secret,
    },
    /// A token.
    Token(Secret),
    /// An nkey seed, with or without a JWT, as a credentials file has them. The client signs.
    #[cfg(feature = "nkeys")]
    Key(crate::auth::Credentials),
    /// A user JWT whose key is kept elsewhere.
    SignedJwt {
        /// The JWT.
        jwt: Secret,
        /// The 64 bytes of the Ed25519 signature of this attempt's challenge.
        signature: Vec<u8>,
    },
    /// An nkey whose seed is kept elsewhere.
    SignedNkey {
        /// The public key, which starts with `U`.
        public_key: String,
        /// The 64 bytes of the Ed25519 signature of this attempt's challenge.
        signature: Vec<u8>,
    },
    /// A JWT that needs no signature.
    BearerJwt(Secret),
}

impl Credentials {
    /// A user name and a password.
    pub fn password(user: impl Into<String>, password: impl Into<Secret>) -> Self {
        Self::Password {
            user: user.into(),
            password: password.into(),
        }
    }

    /// A token.
    pub fn token(token: impl Into<Secret>) -> Self {
        Self::Token(token.into())
    }

    /// Reads the text of a credentials file, or an nkey seed.
    #[cfg(feature = "nkeys")]
    pub fn parse(text: &str) -> Result<Self, crate::auth::CredentialsError> {
        crate::auth::Credentials::parse(text).map(Self::Key)
    }

    /// Fills in the fields of `CONNECT` for a server that sent `nonce`.
    pub fn log_in(&self, nonce: Option<&str>, connect: &mut Connect) -> Result<(), Cause> {
        let text = |secret: &Secret| Some(secret.expose().into());
        let nonce = || {
            let why = "the server sent no nonce to sign, so it takes no nkey or JWT";
            nonce.ok_or_else(|| Cause::Credentials(why.into()))
        };
        match self {
            Self::Password { user, password } => {
                (connect.user, connect.pass) = (Some(user.clone()), text(password));
            }
            Self::Token(token) => connect.auth_token = text(token),
            #[cfg(feature = "nkeys")]
            Self::Key(key) => key.log_in(nonce()?.as_bytes(), connect),
            Self::SignedJwt { jwt, signature } => {
                nonce()?;
                connect.jwt = text(jwt);
                connect.sig = Some(BASE64URL_NOPAD.encode(signature));
            }
            Self::SignedNkey {
                public_key,
                signature,
            } => {
                nonce()?;
                connect.nkey = Some(public_key.clone());
                connect.sig = Some(BASE64URL_NOPAD.encode(signature));
            }
            Self::BearerJwt(jwt) => connect.jwt = text(jwt),
        }
        Ok(())
    }

    pub(crate) fn of_url(target: &Target) -> Option<Self> {
        let user = target.user.as_ref()?;
        Some(match &target.password {
            Some(password) => Self::password(user.expose(), password.clone()),
            None => Self::Token(user.clone()),
        })
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self {
            Self::Password { .. } => "Password",
            Self::Token(_) => "Token",
            #[cfg(feature = "nkeys")]
            Self::Key(_) => "Key",
            Self::SignedJwt { .. } => "SignedJwt",
            Self::SignedNkey { .. } => "SignedNkey",
            Self::BearerJwt(_) => "BearerJwt",
        };
        f.debug_tuple(kind).finish_non_exhaustive()
    }
}
