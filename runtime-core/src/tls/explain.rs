//! TLS failures in plain words.

use rustls::{AlertDescription as Alert, CertificateError as Certificate, Error};

use super::Pem;

/// What an explanation needs to know of our own side.
#[derive(Clone, Copy, Debug)]
pub(super) struct Client {
    pub(super) has_identity: bool,
}

impl Client {
    pub(super) fn explain(self, error: &Error) -> String {
        let words = match error {
            Error::InvalidCertificate(error) => return server_certificate(error),
            Error::AlertReceived(alert) => self.alert(*alert),
            Error::InvalidMessage(rustls::InvalidMessage::InvalidContentType) => {
                Some("the server sent something that is not TLS; check the port and scheme")
            }
            _ => None,
        };
        words.map_or_else(|| error.to_string(), String::from)
    }

    fn alert(self, alert: Alert) -> Option<&'static str> {
        Some(match alert {
            Alert::CertificateRequired | Alert::BadCertificate if !self.has_identity => {
                "the server requires a client certificate, and none is configured"
            }
            // Before TLS 1.3 there is no alert of its own for this.
            Alert::HandshakeFailure if !self.has_identity => {
                "the server refused the handshake; it may require a client certificate, and none \
                 is configured"
            }
            Alert::CertificateExpired => "the server says that the client certificate has expired",
            Alert::UnknownCA => "the server does not trust the CA of the client certificate",
            Alert::CertificateRequired
            | Alert::BadCertificate
            | Alert::CertificateUnknown
            | Alert::CertificateRevoked
            | Alert::UnsupportedCertificate => "the server refused the client certificate",
            _ => return None,
        })
    }
}

fn server_certificate(error: &Certificate) -> String {
    let fault = match error {
        Certificate::NotValidForName | Certificate::NotValidForNameContext { .. } => {
            "is for the wrong name"
        }
        Certificate::UnknownIssuer => {
            return "the server's certificate is from an unknown CA; name the CA to trust".into();
        }
        Certificate::BadSignature => "is from an unknown CA that has the name of a trusted one",
        Certificate::Expired | Certificate::ExpiredContext { .. } => "has expired",
        Certificate::NotValidYet | Certificate::NotValidYetContext { .. } => "is not valid yet",
        _ => "is not acceptable",
    };
    format!("the server's certificate {fault} ({error})")
}

/// Why a client certificate and its key cannot be used.
pub(super) fn identity(chain: &Pem, key: &Pem, error: &Error) -> String {
    match error {
        Error::InconsistentKeys(_) => {
            format!("the key in {key} does not belong to the first certificate in {chain}")
        }
        _ => format!("cannot use the certificate in {chain} with the key in {key}: {error}"),
    }
}
