//! `qibemu regs`, and the pages and scripts that the binary generates.

use std::process::Command;

use crate::new_folder;

fn squeezed(text: String) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn reference_page(name: &str) -> String {
    std::fs::read_to_string(format!("{}/../../docs/reference/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn the_reference_in_the_docs_is_current() {
    let is_current = new_folder().output("regs --markdown") == reference_page("registers.md");
    assert!(is_current, "run `qibemu regs --markdown >docs/reference/registers.md`");
}

#[test]
fn the_page_of_what_is_modelled_is_current_and_follows_the_marks() {
    let page = new_folder().output("regs --fidelity");
    assert!(page == reference_page("fidelity.md"), "run `qibemu regs --fidelity >docs/reference/fidelity.md`");
    for row in
        ["| Lane arbitration | modelled | 3 |  |  |", "| Cache hints | absent | 6 |", "| Send DMA | partly modelled |"]
    {
        assert!(page.contains(row), "{row}");
    }
}

#[test]
fn a_name_or_an_offset_explains_a_register_and_decodes_a_value() {
    let folder = new_folder();
    for words in ["IBCStatusA_1 0x2000_0261", "0x2540 536871521", "0X2544 0x20000261", "ibc-status-a_1 0x20000261"] {
        let text = squeezed(folder.output(&format!("regs {words}")));
        for part in
            ["IBCStatusA_1 at 0x2540: read-only", "7:5 LinkState = 3", "29 LinkSpeedQDR = 1", "8 LinkSpeedActive = 0"]
        {
            assert!(text.contains(part), "{part} is not in {text}");
        }
    }
    assert!(folder.output("regs ErrClear").contains("write 1 to clear in ErrStatus"));
    assert!(folder.output("regs Control 0x84").contains("The bits 0x84 are in no field"));
    assert!(folder.output("regs RcvTIDArray11[2]").starts_with("RcvTIDArray11[2] at 0x5b010"));
    assert!(folder.output("regs 0x1c0008").contains("SendBuf160+0x8"));
    assert!(squeezed(folder.output("regs rhf 0x1180001049")).contains("RcvType = 2"));
}

#[test]
fn other_words_are_searched_for_and_nonsense_is_refused() {
    let folder = new_folder();
    assert!(folder.output("regs").lines().nth(1).unwrap().starts_with("0x0       Revision "));
    for words in ["regs doorbell", "regs --search DOORBELL"] {
        assert_eq!(squeezed(folder.output(words)).matches("0x").count(), 1);
        assert!(folder.output(words).contains("SendDmaTail_0"));
    }
    assert!(folder.complaint("regs Scrach").contains("the nearest names are Scratch"));
    assert!(folder.complaint("regs 0xd0").contains("no register lies at offset 0xd0"));
    assert!(folder.complaint("regs Scratch ff").contains("hex needs 0x"));
    assert!(folder.complaint("regs Scratch 0x10000000000000000").contains("64 bits"));
}

#[test]
fn bash_completes_a_verb_and_each_command_has_a_man_page() {
    let folder = new_folder();
    std::fs::write(folder.path("completions"), folder.output("completions bash")).unwrap();
    let script =
        "source completions; COMP_WORDS=(qibemu ctl sm set-pk) COMP_CWORD=3; _qibemu qibemu set-pk sm; echo $COMPREPLY";
    let output = Command::new("bash").args(["-c", script]).current_dir(folder.path("")).output().unwrap();
    assert_eq!(output.stdout, b"set-pkeys\n");

    assert!(folder.output("man").contains("qibemu\\-learn(1)"));
    folder.output("man --into pages/man1");
    assert!(std::fs::read_to_string(folder.path("pages/man1/qibemu-ctl-read.1")).unwrap().contains("IBCStatusA_0"));
}
