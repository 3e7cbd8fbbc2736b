//! The headers of the administrator's responses.

use qibemu_mad::sa::SaMad;
use qibemu_mad::{Datagram, Status, rmpp};

/// The response to a request, with the request's data.
pub fn response(request: &Datagram, status: Status) -> SaMad {
    SaMad::from(request.mad.response(status)).with_rmpp(rmpp::Header::default()).with_sm_key(0)
}

/// Sends `mad` back as a full member, since the requester may be a limited one.
pub fn reply(request: &Datagram, mad: SaMad) -> Datagram {
    let mut reply = request.reply(mad.into());
    reply.pkey = request.pkey.as_full_member();
    reply
}
