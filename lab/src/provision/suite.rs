//! Debian's suites, and the mirror from which each is fetched.

use std::env;

use crate::error::{Error, Result};

const MIRROR: &str = "http://deb.debian.org/debian";
const SECURITY_MIRROR: &str = "http://security.debian.org/debian-security";
const VARIABLE: &str = "QIBEMU_MIRROR";

/// A suite, with those that it adds to and with its updates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Suite {
    Bullseye,
    Bookworm,
    BookwormBackports,
    Trixie,
    TrixieBackports,
    Forky,
    Sid,
    Experimental,
}

impl Suite {
    /// The number of the Debian release, if it is or will be one.
    pub fn debian(self) -> Option<u32> {
        match self {
            Self::Bullseye => Some(11),
            Self::Bookworm | Self::BookwormBackports => Some(12),
            Self::Trixie | Self::TrixieBackports => Some(13),
            Self::Forky => Some(14),
            Self::Sid | Self::Experimental => None,
        }
    }

    /// The suite that this one adds to, or else itself.
    pub fn base(self) -> Self {
        match self {
            Self::BookwormBackports => Self::Bookworm,
            Self::TrixieBackports => Self::Trixie,
            Self::Experimental => Self::Sid,
            other => other,
        }
    }

    /// Its lines for apt's `sources.list`, without the `deb` or `deb-src` that starts each.
    pub fn sources(self) -> Result<Vec<String>> {
        self.sources_with(|variable| env::var(variable).ok())
    }

    fn sources_with(self, setting: impl Fn(&str) -> Option<String>) -> Result<Vec<String>> {
        let url = |variable: String| match setting(&variable).as_deref().map(str::trim) {
            None | Some("") => Ok(None),
            Some(url) if url.contains("://") && !url.contains(char::is_whitespace) => Ok(Some(url.to_owned())),
            Some(text) => Err(Error::BadMirror { variable, text: text.into() }),
        };
        let base = self.base();
        let chosen = url(variable_of(base))?.or(url(VARIABLE.into())?);
        let mirror = chosen.as_deref().unwrap_or(MIRROR);
        let mut sources = vec![format!("{mirror} {base} main")];
        if self != base {
            sources.push(format!("{} {self} main", url(variable_of(self))?.as_deref().unwrap_or(mirror)));
        }
        if matches!(base, Self::Bullseye | Self::Bookworm | Self::Trixie) {
            // Whoever names a mirror may reach no other, and an archive has no updates.
            let has_updates = base != Self::Bullseye && chosen.is_none();
            sources.extend(has_updates.then(|| format!("{MIRROR} {base}-updates main")));
            let security = url(variable_of(format!("{base}-security")))?;
            let security = security.as_deref().or(chosen.is_none().then_some(SECURITY_MIRROR));
            sources.extend(security.map(|mirror| format!("{mirror} {base}-security main")));
        }
        Ok(sources)
    }

    /// What to do when it cannot be fetched.
    pub fn advice(self) -> String {
        format!(
            "set {VARIABLE}, or {} for this suite alone, to the URL of a Debian mirror or archive that has {self}",
            variable_of(self)
        )
    }
}

fn variable_of(suite: impl ToString) -> String {
    format!("{VARIABLE}_{}", suite.to_string().to_uppercase().replace('-', "_"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sources(suite: Suite, settings: &[(&str, &str)]) -> Result<Vec<String>> {
        suite.sources_with(|variable| settings.iter().find(|it| it.0 == variable).map(|it| it.1.into()))
    }

    #[test]
    fn a_suites_own_mirror_wins_and_no_default_is_added_to_it() {
        let settings = [
            ("QIBEMU_MIRROR", "http://all"),
            ("QIBEMU_MIRROR_BOOKWORM", " http://old\r\n"),
            ("QIBEMU_MIRROR_BOOKWORM_SECURITY", "http://fixes"),
            ("QIBEMU_MIRROR_TRIXIE", ""),
            ("QIBEMU_MIRROR_TRIXIE_BACKPORTS", "http://new"),
        ];
        let of = |suite| sources(suite, &settings).unwrap().join(", ");
        assert_eq!(of(Suite::Trixie), "http://all trixie main");
        assert_eq!(of(Suite::TrixieBackports), "http://all trixie main, http://new trixie-backports main");
        assert_eq!(
            of(Suite::BookwormBackports),
            "http://old bookworm main, http://old bookworm-backports main, http://fixes bookworm-security main"
        );
    }

    #[test]
    fn a_bad_mirror_is_named_and_spoils_only_its_suite() {
        let settings = [("QIBEMU_MIRROR_SID", "http://a b")];
        assert!(sources(Suite::Experimental, &settings).unwrap_err().to_string().starts_with("QIBEMU_MIRROR_SID is"));
        assert_eq!(sources(Suite::Trixie, &settings).unwrap().len(), 3);
    }
}
