//! Lines such as `caguid=0x10`, which bear on the nodes after them.

use qibemu_mad::Guid;

use super::cursor::End;
use super::line::{Limits, NodeLine, NodeType, Setting};

/// What settings say of the nodes that follow them.
#[derive(Default)]
pub(super) struct NodeSettings {
    pub vendor_id: Option<u32>,
    pub device_id: Option<u16>,
    pub system_guid: Option<Guid>,
    pub port_guid: Option<Guid>,
    /// By [`NodeType`].
    guids: [GuidCounter; 3],
    pub limits: Limits,
    pub module: String,
}

/// ibsim numbers the nodes of a type onward from the last GUID that was set.
#[derive(Default)]
struct GuidCounter {
    base: u64,
    next: Option<u64>,
    just_set: bool,
}

impl NodeSettings {
    pub fn apply(&mut self, setting: Setting) {
        match setting {
            Setting::VendorId(id) => self.vendor_id = Some(id),
            Setting::DeviceId(id) => self.device_id = Some(id),
            Setting::SystemGuid(guid) => self.system_guid = Some(guid),
            Setting::Guid(node_type, Guid(base), port_guid) => {
                self.guids[node_type as usize] = GuidCounter { base, next: Some(base), just_set: true };
                self.port_guid = port_guid;
            }
            Setting::GuidOffset(node_type, offset) => {
                let counter = &mut self.guids[node_type as usize];
                (counter.next, counter.just_set) = (Some(counter.base.wrapping_add(offset)), true);
            }
            Setting::Limits(limits) => self.limits = limits.or(self.limits),
            Setting::Module(name) => name.clone_into(&mut self.module),
        }
    }

    /// A node's GUID: the one set just before it, or the one in its ID, or the next in line.
    pub fn take_guid(&mut self, line: &NodeLine, in_id: Option<Guid>) -> Option<Guid> {
        let counter = &mut self.guids[line.node_type as usize];
        let next = counter.next.map(Guid);
        let guid = if std::mem::take(&mut counter.just_set) { next } else { in_id.or(next) };
        let used = if line.node_type == NodeType::Switch { 1 } else { line.ports.wrapping_add(1) };
        counter.next = counter.next.and(guid).map(|guid| guid.0.wrapping_add(used));
        guid
    }

    /// An ID as seen from outside the current module: `MODULE#NODE`, or `MODULE@ALIAS`.
    pub fn qualify(&self, id: &str) -> String {
        match self.module.as_str() {
            module if id.starts_with('@') => format!("{module}{id}"),
            module if module.is_empty() || id.contains(['#', '@']) => id.to_owned(),
            module => format!("{module}#{id}"),
        }
    }

    pub fn qualify_end(&self, end: &End<&str>) -> End<String> {
        End { id: self.qualify(end.id), number: end.number }
    }
}
