//! The options by which `ctl` and `top` find their server.

use std::path::PathBuf;

use anyhow::bail;
use qibemu_control::Client;
use qibemu_server::{Error, control_path};

use crate::lab::{Entry, Name};

#[derive(clap::Args)]
pub struct ServerArgs {
    /// The server's control socket [default: that of the one server or lab that is running]
    #[arg(long, value_name = "PATH", global = true)]
    control: Option<PathBuf>,
    /// The server of this lab, from `qibemu lab up`
    #[arg(long, value_name = "NAME", global = true)]
    lab: Option<Name>,
}

impl ServerArgs {
    pub fn client(self) -> anyhow::Result<Client> {
        Ok(Client::new(match (self.control, self.lab) {
            // clap would miss this if a verb stood between them. It keeps a guest to its own server.
            (Some(_), Some(_)) => bail!("give --control or --lab, and not both"),
            (Some(path), None) => path,
            (None, Some(name)) => control_of(&Entry::choose(Some(&name))?)?,
            (None, None) => only_server()?,
        }))
    }
}

fn control_of(lab: &Entry) -> anyhow::Result<PathBuf> {
    Ok(lab.details()?.control.into())
}

fn only_server() -> anyhow::Result<PathBuf> {
    let (servers, mut labs) = (control_path::choices()?, Entry::all()?);
    // A dead lab is worth a word only if nothing else could be meant.
    if servers.len() + labs.len() > 1 {
        labs.retain(Entry::is_held);
    }
    match (&servers[..], &labs[..]) {
        (_, []) => Ok(control_path::default_path()?),
        ([], [lab]) => control_of(lab),
        _ => {
            let labs = labs.iter().map(|lab| format!("--lab {}", lab.name));
            Err(Error::WhichServer(labs.chain(servers).collect()).into())
        }
    }
}
