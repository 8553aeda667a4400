//! Message properties: encoded ([`PropertiesRef`]), borrowed ([`PropertyFields`]) and owned
//! ([`Properties`]).

use alloc::string::ToString;
use alloc::vec::Vec;
use core::time::Duration;

use super::table::{MAX_DEPTH, Table, Value};
use super::wire::{Reader, Writer, borrowed};
use super::{DecodeError, EncodeError, Text};

/// The `delivery_mode` of a message that a broker may lose when it restarts.
pub const TRANSIENT: u8 = 1;

/// The `delivery_mode` of a message that a durable queue keeps over a restart.
pub const PERSISTENT: u8 = 2;

/// The two lowest flags: a fifteenth property, and a second flags word. `basic` has neither.
const UNKNOWN_FLAGS: u16 = 0b11;

/// Encoded properties, from the flags word on. They are checked when they are decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PropertiesRef<'a>(&'a [u8]);

impl<'a> PropertiesRef<'a> {
    /// Wraps encoded properties.
    #[inline]
    pub const fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// The encoded properties.
    #[inline]
    pub const fn as_bytes(&self) -> &'a [u8] {
        self.0
    }

    /// Copies the properties, refusing headers with more than [`MAX_DEPTH`] levels.
    pub fn to_properties(&self) -> Result<Properties, DecodeError> {
        self.decode()?.to_properties_with_depth(MAX_DEPTH)
    }
}

/// No property set.
impl Default for PropertiesRef<'_> {
    fn default() -> Self {
        Self(&[0, 0])
    }
}

/// What differs between the wire types in the owned form: the Rust type, copying, and writing.
macro_rules! owned {
    (type shortstr) => {
        Text
    };
    (type table) => {
        Table
    };
    (type $number:ident) => {
        borrowed!($number)
    };
    (copy table $value:expr, $depth:ident) => {
        $value
            .map(|table| table.to_table_with_depth($depth))
            .transpose()?
    };
    (copy $other:ident $value:expr, $depth:ident) => {
        $value.map(Into::into)
    };
    (write shortstr $w:ident, $name:expr, $value:ident, $depth:ident) => {
        $w.shortstr($name, $value)
    };
    (write table $w:ident, $name:expr, $value:ident, $depth:ident) => {{
        let length = $w.open_length();
        $value.write($depth, $w)?;
        $w.close_length($name, length)
    }};
    (write $number:ident $w:ident, $name:expr, $value:ident, $depth:ident) => {
        $w.$number($name, *$value)
    };
}

/// A row is `flag bit, name: wire type`, in wire order.
macro_rules! properties {
    ($($(#[$doc:meta])+ $bit:literal, $field:ident: $wire:ident;)+) => {
        /// Decoded properties that borrow from the message.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct PropertyFields<'a> {
            $($(#[$doc])+ pub $field: Option<borrowed!($wire)>,)+
        }

        /// Properties to publish a message with.
        ///
        /// ```
        /// use exuvia_amqp_proto::codec::properties::Properties;
        ///
        /// let properties = Properties::new().content_type("text/plain").header("attempt", 2);
        /// assert_eq!(properties.content_type.unwrap(), "text/plain");
        /// ```
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct Properties {
            $($(#[$doc])+ pub $field: Option<owned!(type $wire)>,)+
        }

        impl<'a> PropertiesRef<'a> {
            /// Finds each property, without looking inside the headers.
            #[inline]
            pub fn decode(&self) -> Result<PropertyFields<'a>, DecodeError> {
                let mut reader = Reader::new(self.0);
                let flags = reader.short("property flags")?;
                if flags & UNKNOWN_FLAGS != 0 {
                    return Err(DecodeError::UnknownProperty(flags));
                }
                $(let $field = match flags & (1 << $bit) {
                    0 => None,
                    _ => Some(reader.$wire(concat!("property ", stringify!($field)))?),
                };)+
                reader.finish("the properties")?;
                Ok(PropertyFields { $($field),+ })
            }
        }

        impl PropertyFields<'_> {
            /// Copies the properties, refusing headers with more than `max` levels.
            pub fn to_properties_with_depth(&self, max: usize) -> Result<Properties, DecodeError> {
                Ok(Properties { $($field: owned!(copy $wire self.$field, max)),+ })
            }
        }

        impl Properties {
            /// Like [`encode`](Self::encode), allowing headers with `max` levels.
            pub fn encode_with_depth(&self, max: usize, out: &mut Vec<u8>) -> Result<(), EncodeError> {
                Writer::atomically(out, |w| {
                    w.short("property flags", $((u16::from(self.$field.is_some()) << $bit))|+)?;
                    $(if let Some(value) = &self.$field {
                        owned!(write $wire w, concat!("property ", stringify!($field)), value, max)?;
                    })+
                    Ok(())
                })
            }
        }
    };
}

properties! {
    /// The MIME type of the body.
    15, content_type: shortstr;
    /// How the body is compressed or otherwise encoded.
    14, content_encoding: shortstr;
    /// The application's own fields.
    13, headers: table;
    /// [`TRANSIENT`] or [`PERSISTENT`].
    12, delivery_mode: octet;
    /// Higher goes first, on a queue that has priorities.
    11, priority: octet;
    /// Which request a reply answers.
    10, correlation_id: shortstr;
    /// Where to send the reply.
    9, reply_to: shortstr;
    /// How long the message may wait in a queue, as decimal milliseconds.
    8, expiration: shortstr;
    /// The application's id for the message.
    7, message_id: shortstr;
    /// Seconds since the Unix epoch.
    6, timestamp: longlong;
    /// The application's name for this kind of message. The specification calls it "type".
    5, kind: shortstr;
    /// The publishing user. RabbitMQ checks it against the login.
    4, user_id: shortstr;
    /// The publishing application.
    3, app_id: shortstr;
    /// Reserved, but some publishers set it.
    2, cluster_id: shortstr;
}

macro_rules! setters {
    ($Argument:ty: $($field:ident)+) => {$(
        #[doc = concat!("Sets [`", stringify!($field), "`](field@Self::", stringify!($field), ").")]
        #[must_use]
        pub fn $field(mut self, value: $Argument) -> Self {
            self.$field = Some(value.into());
            self
        }
    )+};
}

impl Properties {
    /// No property set.
    pub fn new() -> Self {
        Self::default()
    }

    setters!(impl Into<Text>: content_type content_encoding correlation_id reply_to message_id);
    setters!(impl Into<Text>: kind user_id app_id cluster_id);
    setters!(u8: delivery_mode priority);
    setters!(u64: timestamp);

    /// Sets every header in `table`, and keeps the others.
    #[must_use]
    pub fn headers(mut self, table: Table) -> Self {
        let Some(headers) = &mut self.headers else {
            self.headers = Some(table);
            return self;
        };
        for (name, value) in table.iter() {
            headers.insert(name, value.clone());
        }
        self
    }

    /// Sets one header.
    #[must_use]
    pub fn header(mut self, name: impl Into<Text>, value: impl Into<Value>) -> Self {
        self.headers.get_or_insert_default().insert(name, value);
        self
    }

    /// Sets [`expiration`](field@Self::expiration), rounded up to whole milliseconds.
    #[must_use]
    pub fn expiration(mut self, after: Duration) -> Self {
        self.expiration = Some(after.as_nanos().div_ceil(1_000_000).to_string().into());
        self
    }

    /// Appends the flags word and the properties that are set. On error `out` is unchanged.
    pub fn encode(&self, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        self.encode_with_depth(MAX_DEPTH, out)
    }
}
