//! The server side of `ibping`, which uses a vendor class of the OpenFabrics Alliance.

use qibemu_mad::smp::NodeDescription;
use qibemu_mad::{Attribute, Class, Mad, Method, Status};

use crate::drop::require;

pub(crate) const CLASS: Class = Class(0x32);
const OUI: [u8; 3] = [0x00, 0x14, 0x05];
/// Where the data starts in a MAD of a vendor class with an OUI. The OUI ends here (16.5).
const DATA: usize = 40;

/// Answers with the node's description, where a host would give its name.
pub(crate) fn answer(mad: &Mad, description: &NodeDescription) -> Result<Mad, Status> {
    require(mad.as_bytes()[..DATA].ends_with(&OUI) && mad.class_version() == 1, Status::BAD_VERSION)?;
    require(mad.method() == Method::GET, Status::UNSUPPORTED_METHOD)?;
    let mut pong = mad.response(Status::OK);
    pong.data_mut().fill(0);
    pong.data_mut()[..NodeDescription::SIZE].copy_from_slice(description.bytes());
    Ok(pong)
}
