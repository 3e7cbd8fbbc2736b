//! Tests of `qibemu topology`. The formats themselves are tested in their crate.

use crate::run_on_file;

const RAILS: &str = r#"version = 1
adapters = [{ name = "host", ports = 2, description = '"]; x -- y \N &lt;' }]
switches = [{ name = "a", manager = true }, { name = "b" }]
cables = [{ from = "host", to = "a:3" }, { from = "host", to = "b:4", speed = "DDR" }]
"#;

#[test]
fn a_sound_file_is_summarised_with_its_warnings() {
    let (code, summary, warnings) = run_on_file("topology", RAILS, "");
    assert_eq!(code, 0);
    assert_eq!(
        summary.lines().collect::<Vec<_>>(),
        [
            "adapters      1  host",
            "switches      2  a, b",
            "cables        2  1 at 4X QDR, 1 at 4X DDR",
            "managers      1  a:0"
        ]
    );
    assert!(warnings.contains("no built-in subnet manager reaches host:2, b,"), "{warnings}");
}

#[test]
fn a_faulty_file_prints_only_its_error() {
    let error = "qibemu: file:4: b has no port 37, only ports 1 to 36\n";
    assert_eq!(
        run_on_file("topology", RAILS.replace("b:4", "b:37"), "--to toml"),
        (1, String::new(), error.to_owned())
    );
}

#[test]
fn a_conversion_can_be_read_again_and_says_what_it_lost() {
    let (_, toml, _) = run_on_file("topology", RAILS, "--to toml");
    assert_eq!(run_on_file("topology", &toml, "").1, run_on_file("topology", RAILS, "").1);
    let (_, dump, warnings) = run_on_file("topology", RAILS, "--to ibnetdiscover");
    assert!(dump.contains("Switch\t36 \"S-0011750000800002\"\t\t# \"b\" base port 0 lid 0 lmc 0\n"), "{dump}");
    assert!(warnings.contains("no place for `manager`"), "{warnings}");
    assert!(run_on_file("topology", &dump, "").1.contains("2  1 at 4X QDR, 1 at 4X DDR"));
}

#[test]
fn a_description_stays_text_in_a_drawing() {
    let (_, dot, _) = run_on_file("topology", RAILS, "--to dot");
    for line in [
        r#""host" [label="host\n\"]; x -- y \\N &amp;lt;", "#,
        r#""a" -- "host" [taillabel=3, headlabel=1];"#,
        r#""b" -- "host" [taillabel=4, headlabel=2, style=dashed, label="4X DDR"];"#,
    ] {
        assert!(dot.contains(line), "{dot}");
    }
}
