//! The users and groups that packages ask for, in `sysusers.d` or in their install scripts.
//!
//! A script is read and never run: it would run on the host. So each account that it may make is made, whatever the
//! conditions around that.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Debian's range for the accounts of packages.
const SYSTEM_IDS: std::ops::Range<u32> = 100..1000;
/// Stands for a value that only running a script would tell.
const UNKNOWN: &str = "?";
const MAX_VALUE_BYTES: usize = 256;
/// What may come before an assignment.
const KEYWORDS: [&str; 7] = ["then", "else", "do", "{", "export", "local", "readonly"];

/// The options of `adduser`, `useradd` and their kin that take a value and that we have no use for.
const IGNORED_OPTIONS: &str = "--gecos --comment -c --uid -u --firstuid --lastuid --firstgid --lastgid --conf \
    --password -p --key -K --root -R --prefix -P --skel -k --base-dir -b --stdoutmsglevel --stderrmsglevel";

/// The texts of `/etc/passwd` and `/etc/group`, to which accounts are added unless they exist.
pub struct Accounts {
    pub passwd: String,
    pub group: String,
}

#[derive(Default)]
struct User<'text> {
    name: &'text str,
    group: Option<&'text str>,
    home: Option<&'text str>,
    shell: Option<&'text str>,
}

impl Accounts {
    /// Takes a file of `sysusers.d`. It gives ids of our own choice.
    pub fn read_sysusers(&mut self, text: &str) {
        for words in text.lines().flat_map(shell_words::split) {
            let word = |index: usize| words.get(index).map(String::as_str);
            let (Some(kind), Some(name)) = (word(0), word(1)) else { continue };
            match (kind, word(2)) {
                ("g", _) => self.add_group(name),
                ("u" | "u!", id) => {
                    let group = id.and_then(|id| id.split_once(':')).map(|it| it.1).filter(|it| is_name(it));
                    self.add_user(&User { name, group: group.or(Some(name)), home: word(4), shell: word(5) });
                }
                ("m", Some(group)) => {
                    self.add_user(&User { name, group: Some(name), ..User::default() });
                    self.add_member(name, group);
                }
                _ => {}
            }
        }
    }

    /// Takes a `preinst` or a `postinst`.
    pub fn read_script(&mut self, text: &str) {
        let mut variables = BTreeMap::new();
        for line in text.replace("\\\n", " ").lines() {
            let words = shell_words::split(&expand(line, &variables).replace(';', " ; ")).unwrap_or_default();
            for command in words.split(|word| ["||", "&&", "|", ";"].contains(&word.as_str())) {
                let is_redirection = |word: &str| word.trim_start_matches(['1', '2']).starts_with(['<', '>']);
                let command = Vec::from_iter(command.iter().map(String::as_str).take_while(|it| !is_redirection(it)));
                let assignments =
                    command.iter().skip_while(|it| KEYWORDS.contains(it)).map_while(|it| it.split_once('='));
                for (name, value) in assignments.filter(|(_, value)| value.len() <= MAX_VALUE_BYTES) {
                    variables.insert(name.to_owned(), value.to_owned());
                }
                self.read_command(&command);
            }
        }
    }

    fn read_command(&mut self, command: &[&str]) {
        // A keyword or a wrapper may come first.
        let mut words = command.iter().copied().take_while(|word| *word != "echo");
        let programs = ["adduser", "useradd", "addgroup", "groupadd"];
        let Some(program) = words.find_map(|word| programs.into_iter().find(|it| word.rsplit('/').next() == Some(it)))
        else {
            return;
        };
        let (mut user, mut names, mut has_own_group) = (User::default(), Vec::new(), program == "useradd");
        while let Some(word) = words.next() {
            let (option, attached) = word.split_once('=').map_or((word, None), |(option, value)| (option, Some(value)));
            let mut value = || attached.or_else(|| words.next());
            match option {
                "--ingroup" | "--gid" | "-g" => user.group = value().filter(|it| is_name(it)),
                "--home" | "--home-dir" | "-d" => user.home = value(),
                "--shell" | "-s" => user.shell = value(),
                "--groups" | "-G" => _ = value(),
                "--group" => has_own_group = true,
                "--no-user-group" | "-N" => has_own_group = false,
                _ if IGNORED_OPTIONS.split(' ').any(|it| it == option) => _ = value(),
                _ => names.extend(is_name(word).then_some(word)),
            }
        }
        match (program, &names[..]) {
            ("adduser" | "addgroup", [name, group]) => self.add_member(name, group),
            ("addgroup" | "groupadd", [name]) => self.add_group(name),
            (_, [name]) => {
                // A script that gives the group as a number has made one of the user's name.
                let has_own_group = has_own_group || id_in(&self.group, name).is_some();
                self.add_user(&User { name, group: user.group.or(has_own_group.then_some(name)), ..user });
            }
            _ => {}
        }
    }

    fn add_group(&mut self, name: &str) {
        if let Some(id) = new_id(&self.group, name) {
            self.group += &format!("{name}:x:{id}:\n");
        }
    }

    fn add_user(&mut self, User { name, group, home, shell }: &User) {
        let Some(id) = new_id(&self.passwd, name) else { return };
        let group = group.unwrap_or("nogroup");
        self.add_group(group);
        let Some(group) = id_in(&self.group, group) else { return };
        let is_path = |path: &&str| path.starts_with('/') && !path.contains([':', '?']);
        let (home, shell) = (home.filter(is_path), shell.filter(is_path));
        let (home, shell) = (home.unwrap_or("/nonexistent"), shell.unwrap_or("/usr/sbin/nologin"));
        self.passwd += &format!("{name}:x:{id}:{group}::{home}:{shell}\n");
    }

    fn add_member(&mut self, user: &str, group: &str) {
        if id_in(&self.passwd, user).is_none() {
            return;
        }
        self.add_group(group);
        let join = |line: &str| match line.split(':').collect::<Vec<_>>()[..] {
            [name, _, _, members] if name == group && members.split(',').all(|member| member != user) => {
                format!("{line}{}{user}\n", if members.is_empty() { "" } else { "," })
            }
            _ => format!("{line}\n"),
        };
        self.group = self.group.lines().map(join).collect();
    }
}

/// Puts in the values of variables, and [`UNKNOWN`] for the output of commands.
fn expand(line: &str, variables: &BTreeMap<String, String>) -> String {
    static EXPANSION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\$\([^)]*\)|`[^`]*`|\$(\w+)|\$\{(\w+)(?::?[-=]([^}]*)|[^}]*)\}").expect("it is valid")
    });
    let value = |found: &Captures| {
        let known = found.get(1).or(found.get(2)).and_then(|name| variables.get(name.as_str()));
        let known = known.map(String::as_str).filter(|value| !value.is_empty() && !value.contains(UNKNOWN));
        known.or(found.get(3).map(|default| default.as_str())).unwrap_or(UNKNOWN).to_owned()
    };
    EXPANSION.replace_all(line, value).into()
}

fn is_name(word: &str) -> bool {
    word.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_')
        && word.chars().all(|it| it.is_ascii_alphanumeric() || "_-.".contains(it))
}

/// The name and the id of each line of either file.
fn entries(file: &str) -> impl Iterator<Item = (&str, u32)> {
    file.lines()
        .map(|line| line.split(':'))
        .filter_map(|mut fields| Some((fields.next()?, fields.nth(1)?.parse().ok()?)))
}

fn id_in(file: &str, name: &str) -> Option<u32> {
    entries(file).find(|entry| entry.0 == name).map(|entry| entry.1)
}

/// A free id, if this is a name and the file lacks it.
fn new_id(file: &str, name: &str) -> Option<u32> {
    let is_new = is_name(name) && id_in(file, name).is_none();
    SYSTEM_IDS.into_iter().find(|&id| entries(file).all(|entry| entry.1 != id)).filter(|_| is_new)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASSWD: &str = "root:*:0:0:root:/root:/bin/bash\n";
    const GROUP: &str = "users:*:100:\nnogroup:*:65534:\n";

    /// What is added to each file.
    fn added(read: fn(&mut Accounts, &str), text: &str) -> [String; 2] {
        let mut accounts = Accounts { passwd: PASSWD.into(), group: GROUP.into() };
        read(&mut accounts, text);
        read(&mut accounts, text);
        [accounts.passwd.replacen(PASSWD, "", 1), accounts.group.replacen(GROUP, "", 1)]
    }

    #[test]
    fn sysusers_gives_users_groups_and_members() {
        let text = "# u no\ng wheel 7\nu! one - \"Number One\" /var/one /bin/sh\n\nu\ttwo -:wheel\nm one wheel\nm two wheel\n\
            u root 0\nr - 1-9\n";
        assert_eq!(
            added(Accounts::read_sysusers, text),
            [
                "one:x:100:102::/var/one:/bin/sh\ntwo:x:101:101::/nonexistent:/usr/sbin/nologin\n",
                "wheel:x:101:one,two\none:x:102:\n"
            ]
        );
    }

    #[test]
    fn scripts_give_them_through_variables_and_under_conditions() {
        let script = r#"
            [ -z "$WHO" ] && WHO="${ANSWER:-one}"
            echo "WHO=" >>/etc/default/one
            if ! addgroup --system --gid 64000 "$WHO" >/dev/null; then echo adduser failed; fi
            id $WHO || adduser $quiet --gecos "Number One" --uid $ID --gid 64000 \
                --home $(dirname "$X") ${WHO} 2>/dev/null || true
            command -v adduser >/dev/null && /usr/sbin/adduser --system --home=/run/two _two
            useradd -r -s /bin/sh three; adduser three one
            # adduser no
            adduser --system "$NEVER_SET"
        "#;
        assert_eq!(
            added(Accounts::read_script, script),
            [
                "one:x:100:101::/nonexistent:/usr/sbin/nologin\n_two:x:101:65534::/run/two:/usr/sbin/nologin\n\
                 three:x:102:102::/nonexistent:/bin/sh\n",
                "one:x:101:three\nthree:x:102:\n"
            ]
        );
    }
}
