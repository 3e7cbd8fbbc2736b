//! An RC, UC or UD packet by its fields.

use qibemu_faults::names::Opcodes;
use qibemu_faults::values::number;
use qibemu_faults::{Error, require};
use qibemu_mad::{Bth, Deth, Opcode, Packet, Qpn, Vl};
use serde::{Deserialize, Serialize};

use super::headers::{Addresses, SendContext, check_24_bits};
use crate::values::{Bytes, Wide};

/// A packet of any transport. The opcode decides which headers follow the BTH, and what is not given is 0.
#[derive(Clone, Debug, Serialize, Deserialize, clap::Args)]
#[serde(rename_all = "kebab-case")]
pub struct TransportSpec {
    /// The destination queue pair; 0xffffff for multicast
    #[arg(long, value_name = "NUMBER", value_parser = number::<u32>)]
    pub qp: u32,
    /// Such as rc-send-only or rc-acknowledge, or a number [default: ud-send-only]
    #[arg(long)]
    pub opcode: Option<Opcodes>,
    /// The packet sequence number
    #[arg(long, value_name = "NUMBER", value_parser = number::<u32>)]
    pub psn: Option<u32>,
    /// Ask for an acknowledgement
    #[arg(long)]
    #[serde(default)]
    pub ack_request: bool,
    /// Ask for an event
    #[arg(long)]
    #[serde(default)]
    pub solicited: bool,
    /// Clear MigReq, which a connected queue pair expects to be set
    #[arg(long)]
    #[serde(default)]
    pub not_migrated: bool,
    /// DETH: the Q_Key
    #[arg(long, value_name = "NUMBER", value_parser = number::<u32>)]
    pub qkey: Option<u32>,
    /// DETH: the source queue pair
    #[arg(long, value_name = "NUMBER", value_parser = number::<u32>)]
    pub source_qp: Option<u32>,
    /// RETH or AtomicETH: the virtual address
    #[arg(long, value_name = "NUMBER")]
    pub address: Option<Wide>,
    /// RETH or AtomicETH: the R_Key
    #[arg(long, value_name = "NUMBER", value_parser = number::<u32>)]
    pub rkey: Option<u32>,
    /// RETH: the DMA length [default: the payload's]
    #[arg(long, value_name = "BYTES", value_parser = number::<u32>)]
    pub length: Option<u32>,
    /// AtomicETH: what to swap in, or to add
    #[arg(long, value_name = "NUMBER")]
    pub operand: Option<Wide>,
    /// AtomicETH: what to compare with
    #[arg(long, value_name = "NUMBER")]
    pub compare: Option<Wide>,
    /// AETH: such as 0x1f (ACK), 0x20 (RNR NAK), 0x60 (sequence NAK) or 0x62 (access NAK)
    #[arg(long, value_name = "NUMBER", value_parser = number::<u8>)]
    pub syndrome: Option<u8>,
    /// AETH: the message sequence number
    #[arg(long, value_name = "NUMBER", value_parser = number::<u32>)]
    pub msn: Option<u32>,
    /// The immediate data, or the key to invalidate
    #[arg(long, value_name = "NUMBER", value_parser = number::<u32>)]
    pub immediate: Option<u32>,
    /// The payload
    #[arg(long, value_name = "HEX")]
    pub data: Option<Bytes>,
    /// Fill the payload up with zeros to this length
    #[arg(long, value_name = "BYTES", value_parser = number::<u16>)]
    pub size: Option<u16>,
    #[command(flatten)]
    #[serde(flatten)]
    pub addresses: Addresses,
}

impl TransportSpec {
    pub(super) fn packet(&self, context: SendContext) -> Result<Packet, Error> {
        let opcode = match self.opcode.as_ref().map(|opcodes| &opcodes.0[..]) {
            None => Opcode::UD_SEND_ONLY,
            Some(&[opcode]) => opcode,
            Some(_) => return Err(Error("name one opcode, such as rc-send-only, and not a whole transport".into())),
        };
        let mut payload = self.data.clone().map(|data| data.0).unwrap_or_default();
        let size = self.size.map_or(payload.len(), usize::from);
        require(size >= payload.len(), format!("the data has {} bytes, which is more than size", payload.len()))?;
        payload.resize(size, 0);
        let bth = Bth::default()
            .with_opcode(opcode)
            .with_solicited(self.solicited)
            .with_migrated(!self.not_migrated)
            .with_destination_qp(Qpn(check_24_bits("qp", self.qp)?))
            .with_ack_request(self.ack_request)
            .with_psn(check_24_bits("psn", self.psn.unwrap_or(0))?);
        self.addresses.wrap(context, Vl(0), false, bth, &[self.extended_headers(opcode, size)?, payload].concat())
    }

    /// What lies between the BTH and the payload (9.3).
    fn extended_headers(&self, opcode: Opcode, payload_bytes: usize) -> Result<Vec<u8>, Error> {
        let keys: &[&str] = match (opcode, opcode.extended_header_bytes()) {
            (Opcode::UD_SEND_ONLY, _) => &["qkey", "source-qp"],
            (Opcode::UD_SEND_ONLY_IMMEDIATE, _) => &["qkey", "source-qp", "immediate"],
            (Opcode::RC_COMPARE_SWAP | Opcode::RC_FETCH_ADD, _) => &["address", "rkey", "operand", "compare"],
            (_, 0) => &[],
            _ if (Opcode::RC_READ_RESPONSE_FIRST..=Opcode::RC_ATOMIC_ACKNOWLEDGE).contains(&opcode) => {
                &["syndrome", "msn"]
            }
            (_, 4) => &["immediate"],
            (_, 16) => &["address", "rkey", "length"],
            _ => &["address", "rkey", "length", "immediate"],
        };
        // Each field's key, its bytes, and the value that the user gave.
        let fields: [(_, usize, Option<u128>); _] = [
            ("qkey", 4, self.qkey.map(Into::into)),
            ("source-qp", 3, self.source_qp.map(Into::into)),
            ("address", 8, self.address.map(|it| it.0)),
            ("rkey", 4, self.rkey.map(Into::into)),
            ("length", 4, self.length.map(Into::into)),
            ("operand", 8, self.operand.map(|it| it.0)),
            ("compare", 8, self.compare.map(|it| it.0)),
            ("syndrome", 1, self.syndrome.map(Into::into)),
            ("msn", 3, self.msn.map(Into::into)),
            ("immediate", 4, self.immediate.map(Into::into)),
        ];
        let mut bytes = Vec::new();
        for (key, width, given) in fields {
            if !keys.contains(&key) {
                require(given.is_none(), format!("{opcode} has no {key}"))?;
                continue;
            }
            let value = given.unwrap_or(if key == "length" { payload_bytes as u128 } else { 0 });
            require(value >> (8 * width) == 0, format!("{key} has {} bits", 8 * width))?;
            if key == "source-qp" {
                bytes.resize(Deth::SIZE - width, 0);
            }
            bytes.extend(&value.to_be_bytes()[16 - width..]);
        }
        bytes.resize(opcode.extended_header_bytes(), 0);
        Ok(bytes)
    }
}
