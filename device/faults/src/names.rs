//! Wire codes by name or by number. Letter case and punctuation do not count: `RC_SEND_ONLY` is `rc-send-only`.

use std::fmt;
use std::str::FromStr;

use qibemu_mad::{AttributeId, Class, Mad, Method, Opcode, Status, sa};
use qibemu_trace::names::letters;

use crate::values::number;

fn dashed(name: &str) -> String {
    name.to_lowercase().replace(' ', "-")
}

/// The value that has this name. The error lists the names.
pub fn choose<T>(text: &str, choices: impl IntoIterator<Item = (String, T)>) -> Result<T, String> {
    let (wanted, mut names) = (letters(text), Vec::new());
    for (name, value) in choices {
        if letters(&name) == wanted {
            return Ok(value);
        } else if !names.contains(&name) {
            names.push(name);
        }
    }
    Err(format!("the choices are {}", names.join(", ")))
}

/// Declares a type that is written as one of these names, or as any number.
macro_rules! code {
    ($(#[$meta:meta])* $name:ident($inner:ty), $from_number:expr, $to_number:expr, $choices:expr) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct $name(pub $inner);

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let by_name = |_| choose(text, $choices).map_err(|choices| format!("{choices}, or a number"));
                number(text).map($from_number).or_else(by_name).map(Self)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match $choices.find(|(_, value)| *value == self.0) {
                    Some((name, _)) => f.write_str(&name),
                    None => write!(f, "{:#x}", $to_number(&self.0)),
                }
            }
        }

        as_text!($name);
    };
}

code! {
    /// One opcode, or all those of a transport.
    Opcodes(Vec<Opcode>), |code| vec![Opcode(code)], |all: &[Opcode]| all[0].0, opcodes()
}
code! {
    /// One management class, or the two of subnet management.
    Classes(Vec<Class>), |code| vec![Class(code)], |all: &[Class]| all[0].0, classes()
}
code! {
    /// A MAD's method.
    MethodName(Method), Method, |it: &Method| it.0, methods()
}
code! {
    /// A MAD's status.
    StatusName(Status), Status, |it: &Status| it.0, statuses()
}

fn opcodes() -> impl Iterator<Item = (String, Vec<Opcode>)> {
    let transports = [("rc", 0x00), ("uc", 0x20), ("ud", 0x60)];
    let transports = transports.map(|(name, first)| (name.to_owned(), (first..first + 0x20).map(Opcode).collect()));
    transports.into_iter().chain((0..=u8::MAX).map(Opcode).filter_map(|it| Some((dashed(it.name()?), vec![it]))))
}

fn classes() -> impl Iterator<Item = (String, Vec<Class>)> {
    let short: [(_, &[_]); 4] = [
        ("sm", &[Class::SUBNET, Class::SUBNET_DIRECTED]),
        ("sa", &[Class::ADMINISTRATION]),
        ("pma", &[Class::PERFORMANCE]),
        ("cm", &[Class::CONNECTION]),
    ];
    let formal = (0..=u8::MAX).map(Class).filter_map(|it| Some((it.name()?.to_owned(), vec![it])));
    short.into_iter().map(|(name, classes)| (name.to_owned(), classes.to_vec())).chain(formal)
}

fn methods() -> impl Iterator<Item = (String, Method)> {
    (0..=u8::MAX).map(Method).filter_map(|it| Some((it.name()?.to_owned(), it)))
}

fn statuses() -> impl Iterator<Item = (String, Status)> {
    let codes = (0..=0xff).chain((1..=0xff).map(|of_class| of_class << 8));
    codes.map(Status).filter_map(|it| Some((dashed(sa::status::name(it)?), it)))
}

/// An attribute. Each class has its own numbers, so a name stays a name until the class is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttributeName {
    /// As the specification spells it.
    Named(&'static str),
    /// This number in any class.
    Number(AttributeId),
}

fn attributes(class: Class) -> impl Iterator<Item = (&'static str, AttributeId)> {
    let name = move |id| Mad::new(class, 1, Method::GET, id).attribute_name();
    (0..=0xff).map(AttributeId).filter_map(move |id| Some((name(id)?, id)))
}

impl AttributeName {
    pub(crate) fn is_of(self, mad: &Mad) -> bool {
        match self {
            Self::Named(name) => mad.attribute_name() == Some(name),
            Self::Number(id) => mad.attribute_id() == id,
        }
    }

    /// Its number in a class.
    pub fn id(self, class: Class) -> Result<AttributeId, String> {
        match self {
            Self::Named(name) => choose(name, attributes(class).map(|(name, id)| (name.to_owned(), id)))
                .map_err(|choices| format!("the class {class} has no attribute {name}; {choices}, or a number")),
            Self::Number(id) => Ok(id),
        }
    }
}

impl FromStr for AttributeName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        number(text).map(|id| Self::Number(AttributeId(id))).or_else(|_| {
            let classes = [Class::SUBNET, Class::ADMINISTRATION, Class::PERFORMANCE, Class::CONNECTION];
            let all = classes.into_iter().flat_map(attributes).map(|(name, _)| (name.to_owned(), Self::Named(name)));
            choose(text, all).map_err(|choices| format!("{choices}, or a number"))
        })
    }
}

impl fmt::Display for AttributeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => f.write_str(name),
            Self::Number(id) => id.fmt(f),
        }
    }
}

as_text!(AttributeName);
