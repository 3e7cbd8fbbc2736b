//! The fields of attributes, by name.

use std::fmt;
use std::str::FromStr;

use qibemu_faults::names::choose;
use qibemu_faults::{Error, as_text, require};
use qibemu_mad::{Attribute, Class, Field, Mad, cm, pma, sa, smp};

use crate::values::Wide;

/// The fields of the attribute that a MAD carries. A table has none.
pub(crate) fn fields_of(mad: &Mad) -> &'static [Field] {
    macro_rules! among {
        ($($attribute:ty),*) => {
            [$((<$attribute>::ID, <$attribute>::FIELDS)),*].iter().find(|it| it.0 == mad.attribute_id()).map(|it| it.1)
        };
    }
    let fields = match mad.class() {
        Class::SUBNET | Class::SUBNET_DIRECTED => {
            among!(smp::Notice, smp::NodeInfo, smp::SwitchInfo, smp::PortInfo, smp::SmInfo)
        }
        Class::ADMINISTRATION => among!(pma::ClassPortInfo, smp::Notice, sa::PathRecord, sa::McMemberRecord),
        Class::PERFORMANCE => among!(
            pma::ClassPortInfo,
            pma::PortSamplesControl,
            pma::PortSamplesResult,
            pma::PortCounters,
            pma::PortCountersExtended,
            pma::PortSamplesResultExtended,
            pma::PortRcvErrorDetails,
            pma::PortXmitDiscardDetails,
            pma::PortVlXmitFlowCtlUpdateErrors,
            pma::PortVlXmitWaitCounters,
            pma::PortExtendedSpeedsCounters,
            pma::PortXmitDataSl,
            pma::PortRcvDataSl
        ),
        Class::CONNECTION => among!(
            cm::Request,
            cm::MessageReceived,
            cm::Reject,
            cm::Reply,
            cm::ReadyToUse,
            cm::DisconnectRequest,
            cm::DisconnectReply,
            cm::ServiceRequest,
            cm::ServiceReply
        ),
        _ => None,
    };
    fields.unwrap_or_default()
}

/// `NAME=VALUE`.
#[derive(Clone, Debug)]
pub struct Assignment {
    name: String,
    value: Wide,
}

impl Assignment {
    pub(super) fn apply(&self, mad: &mut Mad) -> Result<(), Error> {
        let (Self { name, value }, fields) = (self, fields_of(mad));
        require(!fields.is_empty(), "that attribute has no named fields: give its bytes as data")?;
        let field = choose(name, fields.iter().map(|field| (field.name.to_owned(), field)))
            .map_err(|choices| Error(format!("unknown field {name:?}; {choices}")))?;
        let fits = value.0 <= u128::MAX >> (128 - field.length);
        require(fits, format!("{value} does not fit the {} bits of {}", field.length, field.name))?;
        field.set(mad.data_mut(), value.0);
        Ok(())
    }
}

impl FromStr for Assignment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, value) = text.split_once('=').ok_or("write NAME=VALUE, as in subnet_timeout=18")?;
        let value = match value.trim() {
            "true" => Wide(1),
            "false" => Wide(0),
            number => number.parse()?,
        };
        Ok(Self { name: name.trim().to_owned(), value })
    }
}

impl fmt::Display for Assignment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.name, self.value)
    }
}

as_text!(Assignment);
