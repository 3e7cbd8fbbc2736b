//! A MAD by its fields.

use qibemu_faults::names::{AttributeName, Classes, MethodName, StatusName};
use qibemu_faults::values::number;
use qibemu_faults::{Error, require};
use qibemu_mad::link::{PhysicalState, PortState};
use qibemu_mad::sa::{Components, SaMad};
use qibemu_mad::smp::{PortInfo, Smp};
use qibemu_mad::{Attribute, Bth, Class, Datagram, Deth, Mad, Method, Opcode, Packet, PortNumber, Qpn, Vl};
use serde::{Deserialize, Serialize};

use super::fields::Assignment;
use super::headers::{Addresses, SendContext, check_24_bits};
use crate::values::{Bytes, MKey, Wide};

/// A MAD.
#[derive(Clone, Debug, Serialize, Deserialize, clap::Args)]
#[serde(rename_all = "kebab-case")]
pub struct MadSpec {
    /// Such as PortInfo or PathRecord, or a number
    #[arg(long)]
    pub attribute: AttributeName,
    /// sm, sa, pma, cm, or a number [default: the first of those that has the attribute]
    #[arg(long)]
    pub class: Option<Classes>,
    /// Such as Get, Set or TrapRepress, or a number [default: Get; Send for cm; Set with --modify]
    #[arg(long)]
    pub method: Option<MethodName>,
    /// The attribute modifier [default: 0]
    #[arg(long, value_name = "NUMBER", value_parser = number::<u32>)]
    pub modifier: Option<u32>,
    /// A field of the attribute, by the name that a reply shows; it can be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    #[serde(default)]
    pub field: Vec<Assignment>,
    /// Get the attribute first, and send it back with only the fields changed
    #[arg(long)]
    #[serde(default)]
    pub modify: bool,
    /// The start of the attribute's bytes. The rest are 0
    #[arg(long, value_name = "HEX")]
    pub data: Option<Bytes>,
    /// An SMP's M_Key, in hex [default: 0]
    #[arg(long, value_name = "KEY")]
    pub mkey: Option<MKey>,
    /// A directed route, as the diagnostics write it: 0,1,4
    #[arg(long, value_name = "PORTS", value_delimiter = ',', value_parser = number::<u8>)]
    #[serde(default)]
    pub path: Vec<u8>,
    /// An SA request's component mask [default: 0]
    #[arg(long, value_name = "NUMBER")]
    pub mask: Option<Wide>,
    /// The status [default: 0]
    #[arg(long)]
    pub status: Option<StatusName>,
    /// The transaction ID [default: a new one]
    #[arg(long, value_name = "NUMBER")]
    pub transaction: Option<Wide>,
    /// [default: 2 for sa and cm, else 1]
    #[arg(long, value_name = "NUMBER", value_parser = number::<u8>)]
    pub class_version: Option<u8>,
    /// The destination queue pair [default: 0 for an SMP, else 1]
    #[arg(long, value_name = "NUMBER", value_parser = number::<u32>)]
    pub qp: Option<u32>,
    /// [default: the right one]
    #[arg(long, value_name = "NUMBER", value_parser = number::<u32>)]
    pub qkey: Option<u32>,
    #[command(flatten)]
    #[serde(flatten)]
    pub addresses: Addresses,
}

impl MadSpec {
    fn class(&self) -> Class {
        let has_it = |class: &Class| self.attribute.id(*class).is_ok();
        let by_attribute = [Class::SUBNET, Class::PERFORMANCE, Class::ADMINISTRATION].into_iter().find(has_it);
        match self.class.as_ref().map_or(by_attribute.unwrap_or(Class::CONNECTION), |classes| classes.0[0]) {
            Class::SUBNET if !self.path.is_empty() => Class::SUBNET_DIRECTED,
            class => class,
        }
    }

    fn mad(&self, context: SendContext, current: Option<&Mad>) -> Result<Mad, Error> {
        let class = self.class();
        let (version, method) = match class {
            Class::CONNECTION => (2, Method::SEND),
            Class::ADMINISTRATION => (SaMad::CLASS_VERSION, Method::GET),
            _ => (1, Method::GET),
        };
        let method = self.method.as_ref().map_or(if self.modify { Method::SET } else { method }, |it| it.0);
        let mut mad = Mad::new(class, version, method, self.attribute.id(class).map_err(Error)?);
        require(class == Class::SUBNET_DIRECTED || self.path.is_empty(), "only an SMP has a path")?;
        if class == Class::SUBNET_DIRECTED {
            let hops = self.path.strip_prefix(&[0]).unwrap_or(&self.path).iter().copied().map(PortNumber);
            let smp = Smp::directed(method, mad.attribute_id(), 0, &hops.collect::<Vec<_>>());
            mad = smp.ok_or_else(|| Error(format!("a path has at most {} hops", Smp::MAX_HOPS)))?.into();
        }
        if let Some(key) = self.mkey {
            require(class.is_subnet_management(), "only an SMP has an mkey")?;
            mad = Smp::from(mad).with_mkey(key.0).into();
        }
        if let Some(mask) = self.mask {
            require(class == Class::ADMINISTRATION, "only the class sa has a mask")?;
            mad = SaMad::from(mad).with_components(Components(mask.as_u64("mask")?)).into();
        }
        mad.set_class_version(self.class_version.unwrap_or(version));
        mad.set_modifier(self.modifier.unwrap_or(0));
        mad.set_status(self.status.as_ref().map(|it| it.0).unwrap_or_default());
        mad.set_transaction(self.transaction.map_or(Ok(context.transaction), |it| it.as_u64("transaction"))?);
        self.fill(&mut mad, current).map(|()| mad)
    }

    fn fill(&self, mad: &mut Mad, current: Option<&Mad>) -> Result<(), Error> {
        if let Some(current) = current {
            mad.data_mut().iter_mut().zip(current.data()).for_each(|(byte, now)| *byte = *now);
            if mad.class().is_subnet_management() && mad.attribute_id() == PortInfo::ID {
                // A port refuses to be set to the state that it is in (14.2.5.6).
                let info = mad.attribute::<PortInfo>().with_state(PortState::NO_CHANGE);
                *mad = mad.with_attribute(&info.with_physical_state(PhysicalState::NO_CHANGE));
            }
        }
        if let Some(Bytes(bytes)) = &self.data {
            let (room, length) = (mad.data().len(), bytes.len());
            require(length <= room, format!("that class has room for {room} bytes of data, not {length}"))?;
            mad.data_mut()[..length].copy_from_slice(bytes);
        }
        self.field.iter().try_for_each(|assignment| assignment.apply(mad))
    }

    /// The Get that must be answered before this MAD can be made, if it modifies an attribute.
    pub fn preceding_get(&self) -> Option<Self> {
        self.modify.then(|| Self { method: Some(MethodName(Method::GET)), transaction: None, ..self.clone() })
    }

    /// Its fields are written over the attribute of `current`, which answered [`Self::preceding_get`].
    pub fn packet(&self, context: SendContext, current: Option<&Mad>) -> Result<Packet, Error> {
        let mad = self.mad(context, current)?;
        let (vl, qp, qkey) = match mad.class().is_subnet_management() {
            true => (Vl::MANAGEMENT, Qpn::SMI, 0),
            false => (Vl(0), Qpn::GSI, Datagram::GSI_QKEY),
        };
        let destination = Qpn(check_24_bits("qp", self.qp.unwrap_or(qp.0))?);
        let bth = Bth::default().with_opcode(Opcode::UD_SEND_ONLY).with_destination_qp(destination);
        let deth = Deth::default().with_qkey(self.qkey.unwrap_or(qkey)).with_source_qp(qp);
        let rest = [&deth.as_bytes()[..], mad.as_bytes()].concat();
        self.addresses.wrap(context, vl, mad.class() == Class::SUBNET_DIRECTED, bth, &rest)
    }
}
