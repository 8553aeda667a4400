//! Why bytes could not be read or written.

/// Bytes that are not valid AMQP 0-9-1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// The first byte of a frame names no frame type.
    #[error("unknown frame type {0}")]
    UnknownFrameType(u8),
    /// The byte after a frame's payload is not the end marker.
    #[error("frame ends with {0:#04x} instead of 0xce")]
    BadFrameEnd(u8),
    /// A heartbeat has a payload, or is not on channel 0.
    #[error("heartbeat frame with a payload or on a channel other than 0")]
    BadHeartbeat,
    /// No method has these class and method ids.
    #[error("unknown method {0}/{1}")]
    UnknownMethod(u16, u16),
    /// A content header is for a class other than `basic`.
    #[error("content header for class {0} instead of 60 (basic)")]
    UnknownContentClass(u16),
    /// This flags word announces a property that does not exist.
    #[error("property flags {0:#06x} announce an unknown property")]
    UnknownProperty(u16),
    /// A table or array holds a value with this unknown type tag.
    #[error("unknown field type '{}'", .0.escape_ascii())]
    UnknownFieldType(u8),
    /// The input ends inside the named field.
    #[error("{0} is cut short")]
    Truncated(&'static str),
    /// Bytes follow the last field of the named item.
    #[error("unexpected bytes after {0}")]
    TrailingBytes(&'static str),
    /// Tables and arrays are nested deeper than this limit.
    #[error("field table is nested more than {0} levels deep")]
    TooDeep(usize),
}

/// A value that AMQP 0-9-1 cannot carry, or that RabbitMQ would close the connection for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EncodeError {
    /// A field is longer than its length prefix can say.
    #[error("{field} is {len} bytes long, and the limit is {max}")]
    TooLong {
        /// Which field.
        field: &'static str,
        /// Its length in bytes.
        len: usize,
        /// The most that fits.
        max: u32,
    },
    /// A float in a table is NaN or infinite.
    #[error("table entry {key:?} holds a NaN or infinite float, which RabbitMQ refuses")]
    NotFinite {
        /// The nearest key above the value.
        key: super::Text,
    },
    /// Tables and arrays are nested deeper than this limit.
    #[error("field table is nested more than {0} levels deep")]
    TooDeep(usize),
}
