//! The macro that turns the method table into types, parsers and encoders.

/// How `Debug` shows a field of each wire type.
macro_rules! shown {
    (secret $value:expr) => {
        &format_args!("<hidden>")
    };
    (shortstr $value:expr) => {
        &Quoted($value)
    };
    (longstr $value:expr) => {
        &Quoted($value)
    };
    ($other:ident $value:expr) => {
        &$value
    };
}

/// A row is `Type = class, method, "name" [reserved] { fields } [reserved];`. Reserved fields are
/// skipped when read and written as zero.
macro_rules! methods {
    ($(
        $(#[$doc:meta])+
        $Type:ident $(<$lt:lifetime>)? = $class:literal, $id:literal, $name:literal
        $([$before:ident])? { $($field:ident: $wire:ident),* } $([$($after:ident),+])?;
    )+) => {
        /// Any method.
        #[derive(Clone, Copy, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Method<'a> {
            $($(#[$doc])+ $Type($Type $(<$lt>)?),)+
        }

        impl<'a> Method<'a> {
            /// Parses a method frame's payload.
            #[inline]
            pub fn parse(payload: &'a [u8]) -> Result<Self, DecodeError> {
                let (ids, args) = split_ids(payload)?;
                match ids {
                    $(($class, $id) => $Type::parse(args).map(Self::$Type),)+
                    (class, id) => Err(DecodeError::UnknownMethod(class, id)),
                }
            }

            /// The class id and method id.
            pub fn ids(&self) -> (u16, u16) {
                match self {
                    $(Self::$Type(_) => $Type::IDS,)+
                }
            }

            /// The name in the specification, such as `basic.publish`.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$Type(_) => $name,)+
                }
            }
        }

        /// The class id, method id and name of every method.
        pub const ALL: &[((u16, u16), &str)] = &[$((($class, $id), $name)),+];

        impl Encode for Method<'_> {
            fn encode(&self, channel: u16, out: &mut Vec<u8>) -> Result<(), EncodeError> {
                match self {
                    $(Self::$Type(method) => method.encode(channel, out),)+
                }
            }
        }

        impl fmt::Debug for Method<'_> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$Type(method) => method.fmt(f),)+
                }
            }
        }

        $(
            #[doc = concat!("`", $name, "` (", $class, "/", $id, ").")]
            $(#[$doc])+
            #[derive(Clone, Copy, Default, PartialEq, Eq)]
            pub struct $Type $(<$lt>)? {
                $(
                    #[doc = concat!("The `", stringify!($field), "` argument (", stringify!($wire), ").")]
                    pub $field: borrowed!($wire),
                )*
            }

            impl $(<$lt>)? $Type $(<$lt>)? {
                /// The class id and method id.
                pub const IDS: (u16, u16) = ($class, $id);

                /// Parses the arguments: what follows the ids in the payload.
                #[inline(always)]
                pub fn parse(args: &$($lt)? [u8]) -> Result<Self, DecodeError> {
                    #[allow(unused_mut, reason = "some methods have no arguments")]
                    let mut reader = Reader::new(args);
                    $(reader.$before(concat!($name, " reserved field"))?;)?
                    $(let $field = reader.$wire(concat!($name, " ", stringify!($field)))?;)*
                    $($(reader.$after(concat!($name, " reserved field"))?;)+)?
                    reader.finish($name)?;
                    Ok(Self { $($field),* })
                }
            }

            impl $(<$lt>)? Encode for $Type $(<$lt>)? {
                #[inline]
                fn encode(&self, channel: u16, out: &mut Vec<u8>) -> Result<(), EncodeError> {
                    frame::write(Kind::Method, channel, out, |w| {
                        w.long("ids", ($class << 16) | $id)?;
                        $(w.$before("reserved field", Default::default())?;)?
                        $(w.$wire(concat!($name, " ", stringify!($field)), self.$field)?;)*
                        $($(w.$after("reserved field", Default::default())?;)+)?
                        Ok(())
                    })
                }
            }

            impl $(<$lt>)? fmt::Debug for $Type $(<$lt>)? {
                fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                    f.debug_struct(stringify!($Type))
                        $(.field(stringify!($field), shown!($wire self.$field)))*
                        .finish()
                }
            }

            impl<'a> From<$Type $(<$lt>)?> for Method<'a> {
                fn from(method: $Type $(<$lt>)?) -> Self {
                    Self::$Type(method)
                }
            }
        )+
    };
}

pub(super) use {methods, shown};
