//! Runs the commands of the manual's guides, and of its page of Linux bugs.
//!
//! Such a page has two kinds of code block. An `sh` block is run. A `text` block after it holds lines that the output
//! must contain, in order, where `...` stands for any text. Any other block fails the test.

use std::ffi::OsString;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use qibemu_lab::Cache;
use qibemu_suite::{Group, Machine, Outcome, TestEnv, assert_contains, step_timeout, tests};
use tempfile::TempDir;

pub fn group() -> Group {
    let tests = tests![
        every_guide_has_a_test,
        own_qemu,
        inject_a_fault,
        #[Long]
        keep_a_lab,
        #[Long]
        patch_a_module,
        #[Long]
        clone_a_fabric,
        #[Long]
        teach_a_class,
        write_a_test,
        #[Long]
        test_a_patch,
        #[Long]
        debug_a_kernel,
        #[Long]
        bisect,
        #[Long]
        bring_a_suite,
        #[Long]
        test_storage,
        #[Long]
        boot_over_infiniband,
        #[Long]
        linux_bugs,
    ];
    Group::Separate { name: "guides", tests }
}

fn every_guide_has_a_test(_: &mut TestEnv) -> Outcome {
    for file in fs::read_dir(repository().join("docs/guide"))? {
        assert_contains(include_str!("guides.rs"), &format!("Page::read(\"guide/{}\")", file?.file_name().display()));
    }
    Ok(())
}

fn own_qemu(env: &mut TestEnv) -> Outcome {
    // The lab's kernel and disks take the place of the reader's image.
    let mut page = Page::read("guide/own-qemu.md")?;
    page.replace("-accel kvm -drive file=node1.qcow2,if=virtio -nographic", r#"\"\$@\""#);
    let [serve, boot, in_guest, status, stop] = &page.steps[..] else { panic!("the steps have changed") };
    let mut shell = Shell::start(env, &[])?;
    shell.follow(serve)?;

    let guest = Machine::NEW.guest(env)?;
    let program = quote(&guest.parts.qemu);
    let script = format!(r#"qemu-system-x86_64() {{ exec {program} "$@"; }}; {}"#, boot.commands);
    let mut launcher = Shell::launcher(env, shell.home.path())?;
    launcher.extend(["bash", "-c", &script, "bash"].map(Into::into));
    // The guest uses the guide's server, and not the lab's.
    let lab = env.boot_with(guest, |_| Ok(launcher))?;
    in_guest.check(&lab.nodes()[0].check(&format!("set -e\n{}", in_guest.commands), step_timeout())?);
    shell.follow(status)?;
    drop(lab);
    shell.follow(stop)
}

fn inject_a_fault(env: &mut TestEnv) -> Outcome {
    Shell::start(env, &[])?.follow_all(&Page::read("guide/inject-a-fault.md")?)
}

fn write_a_test(env: &mut TestEnv) -> Outcome {
    Shell::start(env, &[])?.follow_all(&Page::read("guide/write-a-test.md")?)
}

fn keep_a_lab(env: &mut TestEnv) -> Outcome {
    let mut shell = Shell::start(env, &[])?;
    shell.run("trap 'qibemu lab down &>/dev/null' EXIT")?;
    shell.follow_all(&Page::read("guide/keep-a-lab.md")?)
}

fn patch_a_module(env: &mut TestEnv) -> Outcome {
    let (mut shell, page) = (Shell::start(env, &[])?, Page::read("guide/patch-a-module.md")?);
    shell.run("trap 'qibemu lab down &>/dev/null' EXIT")?;
    let printed = shell.run(&page.steps[0].commands)?;
    page.steps[0].check(&printed);
    let file = "drivers/infiniband/ulp/ipoib/ipoib_main.c";
    let line = shell.run(&format!("sed -n '/WARN_ON(1);/=' ib/{file}"))?;
    assert_contains(&printed, &format!(" at {file}:{} ", line.trim()));
    page.steps[1..].iter().try_for_each(|step| shell.follow(step))
}

fn clone_a_fabric(env: &mut TestEnv) -> Outcome {
    let mut page = Page::read("guide/clone-a-fabric.md")?;
    let example = quote(&repository().join("qemu-configs/topologies/fat-tree.toml"));
    page.replace("ssh head-node sudo ibnetdiscover", &format!("qibemu topology {example} --to ibnetdiscover"));
    Shell::start(env, &[])?.follow_all(&page)
}

fn teach_a_class(env: &mut TestEnv) -> Outcome {
    let mut page = Page::read("guide/teach-a-class.md")?;
    page.replace("/opt/qibemu", r#""$QIBEMU_CACHE""#);
    Shell::start(env, &[])?.follow_all(&page)
}

fn bring_a_suite(env: &mut TestEnv) -> Outcome {
    let mut shell = Shell::start(env, &[])?;
    let check = quote(&repository().join("device/cli/tests/system/suite_check.sh"));
    shell.run(&format!("cp {check} check && mkdir common && echo def_traddr=127.0.0.1 >common/nvme"))?;
    shell.follow_all(&Page::read("guide/bring-a-suite.md")?)
}

fn test_storage(env: &mut TestEnv) -> Outcome {
    let mut page = Page::read("guide/test-storage.md")?;
    page.replace("~/qibemu", &quote(&repository()));
    Shell::start(env, &[])?.follow_all(&page)
}

fn boot_over_infiniband(env: &mut TestEnv) -> Outcome {
    let (mut shell, mut page) = (Shell::start(env, &[])?, Page::read("guide/boot-over-infiniband.md")?);
    page.replace("~/qibemu", &quote(&repository()));
    page.replace("qemu-system-x86_64", &quote(&Machine::NEW.guest(env)?.parts.qemu));
    shell.run("trap 'kill $(jobs -p) 2>/dev/null || true; qibemu lab down &>/dev/null' EXIT")?;
    shell.follow_all(&page)
}

fn debug_a_kernel(env: &mut TestEnv) -> Outcome {
    let mut page = Page::read("guide/debug-a-kernel.md")?;
    page.replace("gdb -x", &format!("{} -x", quote(&Cache::from_env()?.gdb()?)));
    Shell::start(env, &[])?.follow_all(&page)
}

fn test_a_patch(env: &mut TestEnv) -> Outcome {
    with_a_kernel_tree(env, "", &Page::read("guide/test-a-patch.md")?)
}

fn bisect(env: &mut TestEnv) -> Outcome {
    let history = "
        comment() { sed -i '$a /* A comment */' drivers/infiniband/sw/rdmavt/ah.c && git commit -qam 'Add a comment'; }
        comment && comment
        sed -i '/^void rvt_copy_sge/,/^}/{/data += len/d}' drivers/infiniband/sw/rdmavt/qp.c
        git commit -qam 'rdmavt: Simplify rvt_copy_sge'
        comment";
    with_a_kernel_tree(env, history, &Page::read("guide/bisect.md")?)
}

fn linux_bugs(env: &mut TestEnv) -> Outcome {
    let mut page = Page::read("reference/linux-bugs.md")?;
    // These need the reader's own disk image, a debug kernel (two of them), a kernel with UBSAN, and luck.
    page.leave_out("A card on the root bus follows a null pointer");
    page.leave_out("Loopback takes two locks in the wrong order");
    page.leave_out("lockdep takes the queues of QP0 and QP1 for one");
    page.leave_out("An array in user send DMA is declared too short");
    page.leave_out("A preempted completion handler reports an event twice");
    let mut shell = Shell::start(env, &[])?;
    // Most of the commands fail, so only their output can tell.
    assert!(page.steps.iter().all(|step| !step.output.is_empty()));
    shell.run("set +e")?;
    shell.follow_all(&page)
}

/// Follows `page` with a git tree of Linux in `~/linux`, to which `history` adds commits, and its build in `~/build`.
///
/// Both are copies of what `build-kernel` made. They are mounted over the originals, so that `make` finds the paths
/// that it knows and rebuilds only what the page changes.
fn with_a_kernel_tree(env: &TestEnv, history: &str, page: &Page) -> Outcome {
    let built = Command::new(repository().join("scripts/dev/build-kernel")).arg("plain").output()?;
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let build = PathBuf::from(String::from_utf8(built.stdout)?.trim_end());
    let copies = TempDir::new_in(build.parent().ok_or("the build has no parent folder")?)?;
    let mut shell = Shell::start(env, &["unshare", "--map-root-user", "--mount"])?;
    shell.run(&format!("build={} copies={}", quote(&build), quote(copies.path())))?;
    shell.run(
        r#"source=$(realpath "$build/source")
        cp -al "$source" "$copies/linux" && mount --bind "$copies/linux" "$source" && ln -s "$source" ~/linux || exit
        cp -a "$build" "$copies/build" && mount --bind "$copies/build" "$build" && ln -s "$build" ~/build || exit
        export LOCALVERSION=
        git config --global user.name qibemu
        git config --global user.email qibemu@example.invalid
        cd ~/linux
        git init -q
        git add -f drivers/infiniband
        git commit -qm 'Linux 6.12'
        git tag v6.12"#,
    )?;
    shell.run(history)?;
    shell.follow_all(page)
}

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn quote(path: &Path) -> String {
    shell_words::quote(&path.to_string_lossy()).into_owned()
}

struct Step {
    heading: String,
    commands: String,
    /// What the page says that the commands print.
    output: String,
}

impl Step {
    fn check(&self, printed: &str) {
        let one_line = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        let whole = one_line(printed);
        let mut rest = whole.as_str();
        for piece in self.output.lines().flat_map(|line| line.split("...")).map(one_line) {
            let Some((_, after)) = rest.split_once(&piece) else {
                panic!("{}: the page says {piece:?}, but the commands printed:\n{printed}", self.heading)
            };
            rest = after;
        }
    }
}

struct Page {
    steps: Vec<Step>,
}

impl Page {
    fn read(name: &str) -> Outcome<Self> {
        let text = fs::read_to_string(repository().join("docs").join(name))?;
        let (mut lines, mut heading, mut steps) = (text.lines(), "", Vec::<Step>::new());
        while let Some(line) = lines.next() {
            assert!(!line.starts_with("    "), "{name}: an indented block would not be run: {line}");
            if line.starts_with('#') {
                heading = line.trim_start_matches(['#', ' ']);
            }
            let Some(language) = line.trim_start().strip_prefix("```") else { continue };
            let block = lines.by_ref().take_while(|line| *line != "```").collect::<Vec<_>>().join("\n");
            match (language, steps.last_mut()) {
                ("sh", _) => steps.push(Step { heading: heading.into(), commands: block, output: String::new() }),
                ("text", Some(step)) if step.output.is_empty() => step.output = block,
                _ => panic!("{name}: a block under {heading:?} is neither commands nor their output"),
            }
        }
        Ok(Self { steps })
    }

    /// Swaps something that only the reader has for the test's own.
    fn replace(&mut self, readers: &str, ours: &str) {
        assert!(self.steps.iter().any(|step| step.commands.contains(readers)), "no command has {readers:?}");
        self.steps.iter_mut().for_each(|step| step.commands = step.commands.replace(readers, ours));
    }

    fn leave_out(&mut self, heading: &str) {
        self.steps.remove(self.steps.iter().position(|step| step.heading == heading).expect("the page has it"));
    }
}

/// The reader's terminal: one bash, which ends at the first command that fails, in an empty folder of a new home.
struct Shell {
    bash: Child,
    home: TempDir,
    log_dir: PathBuf,
    blocks_run: usize,
}

impl Shell {
    /// `wrapper` is a command that starts bash.
    fn start(env: &TestEnv, wrapper: &[&str]) -> Outcome<Self> {
        let home = TempDir::new()?;
        fs::create_dir(home.path().join("work"))?;
        let mut bash = Command::new("timeout");
        bash.arg("30m").args(Self::launcher(env, home.path())?).args(wrapper).args(["bash", "-e"]);
        bash.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut shell = Self { bash: bash.spawn()?, home, log_dir: env.log_dir.clone(), blocks_run: 0 };
        shell.run("trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT")?;
        Ok(shell)
    }

    /// The start of a command line that has the reader's folder and variables, with this build as `qibemu`.
    fn launcher(env: &TestEnv, home: &Path) -> Outcome<Vec<OsString>> {
        let (home, binaries) = (home.display(), env.qibemu.parent().ok_or("the binary has no folder")?);
        let mut words = vec!["env".into(), format!("--chdir={home}/work")];
        words.extend(["HOME", "XDG_RUNTIME_DIR", "TMPDIR"].map(|name| format!("{name}={home}")));
        words.push(format!("PATH={}:{}", binaries.display(), std::env::var("PATH")?));
        words.push(format!("QIBEMU_CACHE={}", Cache::from_env()?.root().display()));
        Ok(words.into_iter().map(Into::into).collect())
    }

    /// Returns what the commands printed. They and their output stay in the log folder.
    fn run(&mut self, commands: &str) -> Outcome<String> {
        self.blocks_run += 1;
        let [script, log] = ["sh", "log"].map(|ending| self.log_dir.join(format!("{}.{ending}", self.blocks_run)));
        fs::write(&script, commands)?;
        let input = self.bash.stdin.as_mut().ok_or("no pipe")?;
        writeln!(input, ". {} </dev/null >{} 2>&1; echo", quote(&script), quote(&log))?;
        let succeeded = BufReader::new(self.bash.stdout.as_mut().ok_or("no pipe")?).read_line(&mut String::new())? > 0;
        let printed = String::from_utf8_lossy(&fs::read(log)?).into_owned();
        assert!(succeeded, "these commands failed:\n{commands}\nThey printed:\n{printed}");
        Ok(printed)
    }

    fn follow(&mut self, step: &Step) -> Outcome {
        self.run(&step.commands).map(|printed| step.check(&printed))
    }

    fn follow_all(&mut self, page: &Page) -> Outcome {
        page.steps.iter().try_for_each(|step| self.follow(step))
    }
}

impl Drop for Shell {
    /// `wait` closes bash's input, which ends it.
    fn drop(&mut self) {
        let _ = self.bash.wait();
    }
}
