//! Declares options once, for every front end: Rust fields and setters, flags, and the keys of job files.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::lookup::Lookup;
use crate::contract::{Result, TableDef};

/// Options by name, as a front end has read them.
pub type Entry = serde_json::Map<String, Value>;

/// The kind of value that an option takes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// True or false.
    Flag,
    /// Any text.
    Text,
    /// A number.
    Number,
    /// One of these names, each with its description.
    Choice(&'static [(&'static str, &'static str)]),
    /// A list of columns.
    Columns,
    /// A list of texts, which may hold commas.
    Texts,
    /// Columns, each with a look-up.
    Lookups,
    /// Names, each with a value.
    Pairs,
    /// A table definition, which front ends read from its file.
    TableDef,
}

/// Where an option can be given.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Reach {
    /// For one table.
    Table,
    /// Also at the top of a job file, for all of its tables.
    Job,
    /// Also for one run of a job file, as a flag.
    Run,
}

/// A type that an option can have.
pub trait OptionType: DeserializeOwned {
    /// How front ends read it.
    const KIND: Kind;
}

impl<T: OptionType> OptionType for Option<T> {
    const KIND: Kind = T::KIND;
}

macro_rules! option_types {
    ($($type:ty => $kind:ident),+) => {$(
        impl OptionType for $type {
            const KIND: Kind = Kind::$kind;
        }
    )+};
}

option_types!(bool => Flag, String => Text, u64 => Number, f64 => Number, TableDef => TableDef);
option_types!(Vec<String> => Columns, BTreeMap<String, String> => Pairs, BTreeMap<String, Lookup> => Lookups);

/// What front ends know of one option.
#[derive(Debug, Clone, Copy)]
pub struct Declaration {
    /// Its key in a job file.
    pub name: &'static str,
    /// Its flag, where that is not its name with dashes.
    pub long: Option<&'static str>,
    /// Its heading in the help.
    pub group: &'static str,
    /// Its doc comment.
    pub help: &'static str,
    /// The kind of value that it takes.
    pub kind: Kind,
    /// What the help calls that value.
    pub value_name: &'static str,
    /// What holds without it, in words.
    pub default: Option<&'static str>,
    /// The modes or the formats that have a use for it. None means all.
    pub only_for: &'static [&'static str],
    /// Where it can be given.
    pub reach: Reach,
    /// Whether one text may hold several of its items, with commas between them.
    pub is_comma_separated: bool,
    /// Whether its value may look like a flag.
    pub may_start_with_dash: bool,
    /// Says why a value does not have its type.
    pub check: fn(&Value) -> Result<(), String>,
}

macro_rules! builders {
    ($($name:ident($($argument:ident: $type:ty)?) => $field:ident = $value:expr;)+) => {$(
        #[doc = concat!("Sets [`", stringify!($field), "`](field@Self::", stringify!($field), ").")]
        #[must_use]
        pub const fn $name(self $(, $argument: $type)?) -> Self {
            Self { $field: $value, ..self }
        }
    )+};
}

impl Declaration {
    /// An option of one table, with a value of type `T`.
    pub const fn new<T: OptionType>(name: &'static str, group: &'static str, help: &'static str) -> Self {
        Self {
            name,
            long: None,
            group,
            help: help.trim_ascii(),
            kind: T::KIND,
            value_name: "",
            default: None,
            only_for: &[],
            reach: Reach::Table,
            is_comma_separated: false,
            may_start_with_dash: false,
            check: |value| T::deserialize(value).map(drop).map_err(|error| error.to_string()),
        }
    }

    builders! {
        named(name: &'static str) => name = name;
        long(flag: &'static str) => long = Some(flag);
        value(name: &'static str) => value_name = name;
        default(words: &'static str) => default = Some(words);
        only_for(names: &'static [&'static str]) => only_for = names;
        texts() => kind = Kind::Texts;
        per_job() => reach = Reach::Job;
        per_run() => reach = Reach::Run;
        comma_separated() => is_comma_separated = true;
        with_dashes() => may_start_with_dash = true;
    }

    /// Its flag, as in `--op-column`.
    pub fn flag(&self) -> String {
        format!("--{}", self.long.unwrap_or(self.name).replace('_', "-"))
    }

    /// Whether the mode or the format of this name has a use for it.
    pub fn is_for(&self, name: &str) -> bool {
        self.only_for.is_empty() || self.only_for.contains(&name)
    }
}

/// A struct of options, as [`declare_options!`](crate::declare_options) makes them.
pub trait Declared {
    /// Its options, in the order of the help.
    const OPTIONS: &'static [Declaration];

    /// The options that differ from their defaults.
    fn given(&self) -> Vec<&'static Declaration>;

    /// Sets the options that the entry has, and takes them out of it.
    ///
    /// # Errors
    /// A value does not have its option's type.
    fn take_from(&mut self, entry: &mut Entry) -> Result<()>;
}

/// Defines a struct of options, in the groups of the help. It starts with the fields that are no options.
///
/// Each option becomes a public field and a setter of the same name, or of the name after `as`. The calls after `=`
/// are those of its [`Declaration`](crate::kit::Declaration).
#[doc(hidden)]
#[macro_export]
macro_rules! declare_options {
    (
        $(#[$meta:meta])*
        pub struct $name:ident { $($(#[$own_meta:meta])* $own_vis:vis $own:ident: $own_type:ty,)* }
        $($group:literal {$(
            $(#[doc = $doc:literal])+ $(#[serde($($serde:tt)+)])?
            $field:ident $(as $setter:ident)?: $type:ident $(<$($inner:ident),+>)? $(= $($call:ident($($argument:expr)?)).+)?,
        )+})+
    ) => {
        $(#[$meta])*
        #[derive(Clone, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        #[non_exhaustive]
        #[must_use]
        pub struct $name {
            $($(#[$own_meta])* $own_vis $own: $own_type,)*
            $($($(#[doc = $doc])+ #[serde(default $(, $($serde)+)?)] pub $field: $type $(<$($inner),+>)?,)+)+
        }

        impl $name {
            fn with_defaults($($own: $own_type),*) -> Self {
                Self { $($own,)* $($($field: Default::default(),)+)+ }
            }

            $($($crate::declare_options!(@setter [$($setter)? $field] $field [$($doc)+] $type $($($inner)+)?);)+)+
        }

        impl $crate::kit::Declared for $name {
            const OPTIONS: &'static [$crate::kit::Declaration] = &[$($(
                $crate::kit::Declaration::new::<$type $(<$($inner),+>)?>(stringify!($field), $group, concat!($($doc),+))
                    $($(.$call($($argument)?))+)?,
            )+)+];

            fn given(&self) -> Vec<&'static $crate::kit::Declaration> {
                let are_given = [$($(self.$field != <$type $(<$($inner),+>)?>::default(),)+)+];
                Self::OPTIONS.iter().zip(are_given).filter_map(|(option, is_given)| is_given.then_some(option)).collect()
            }

            fn take_from(&mut self, entry: &mut $crate::kit::Entry) -> $crate::Result<()> {
                let mut values = Self::OPTIONS.iter().map(|option| entry.shift_remove_entry(option.name));
                $($(if let Some(Some((key, value))) = values.next() {
                    self.$field = serde_json::from_value(value)
                        .map_err(|error| $crate::Error::new($crate::ErrorKind::Usage, format!("`{key}`: {error}")))?;
                })+)+
                Ok(())
            }
        }
    };
    (@setter [$name:ident $($_:ident)?] $field:ident [$($doc:literal)+] Vec String) => {
        $(#[doc = $doc])+
        pub fn $name(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
            self.$field = columns.into_iter().map(Into::into).collect();
            self
        }
    };
    (@setter [$name:ident $($_:ident)?] $field:ident [$($doc:literal)+] BTreeMap String String) => {
        $(#[doc = $doc])+
        pub fn $name(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
            self.$field.insert(name.into(), value.into());
            self
        }
    };
    (@setter [$name:ident $($_:ident)?] $field:ident [$($doc:literal)+] BTreeMap String $type:ident) => {
        $(#[doc = $doc])+
        pub fn $name(mut self, name: impl Into<String>, value: $type) -> Self {
            self.$field.insert(name.into(), value);
            self
        }
    };
    (@setter [$name:ident $($_:ident)?] $field:ident [$($doc:literal)+] Option String) => {
        $(#[doc = $doc])+
        pub fn $name(self, value: impl Into<String>) -> Self {
            Self { $field: Some(value.into()), ..self }
        }
    };
    (@setter $names:tt $field:ident $docs:tt Option $type:ident) => {
        $crate::declare_options!(@setter $names $field $docs $type);
    };
    (@setter [$name:ident $($_:ident)?] $field:ident [$($doc:literal)+] $type:ident) => {
        $(#[doc = $doc])+
        pub fn $name(self, value: $type) -> Self {
            Self { $field: value.into(), ..self }
        }
    };
}

/// Defines an option's type that has a fixed set of values, spelt the same in flags, job files and serde.
#[doc(hidden)]
#[macro_export]
macro_rules! declare_choice {
    ($(#[$meta:meta])* pub enum $name:ident as $what:literal {
        $($(#[doc = $doc:literal])+ $(#[$default:ident])? $variant:ident = $spelling:literal $(| $alias:literal)*,)+
    }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[serde(try_from = "String")]
        #[non_exhaustive]
        pub enum $name {
            $($(#[doc = $doc])+ $(#[$default])? #[serde(rename = $spelling)] $variant,)+
        }

        impl $name {
            /// Its spelling in flags and job files.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $spelling,)+ }
            }
        }

        impl $crate::kit::OptionType for $name {
            const KIND: $crate::kit::Kind = $crate::kit::Kind::Choice(&[$(($spelling, concat!($($doc),+)),)+]);
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                match text.to_lowercase().replace('_', "-").as_str() {
                    $($spelling $(| $alias)* => Ok(Self::$variant),)+
                    _ => Err($crate::Error::unknown_name($what, text, [$($spelling $(, $alias)*),+])),
                }
            }
        }

        impl TryFrom<String> for $name {
            type Error = $crate::Error;

            fn try_from(text: String) -> $crate::Result<Self> {
                text.parse()
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(self.name())
            }
        }
    };
}
