//! The addresses in a report, which a kernel prints as `function+0x1a/0x40 [module]`.

use std::sync::LazyLock;

use regex::Regex;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Frame<'text> {
    /// The index of its line in the report.
    pub line: usize,
    pub module: Option<&'text str>,
    pub function: &'text str,
    /// The distance from the function to the next symbol.
    pub size: u64,
    /// Of a byte of the instruction that was running. For a caller that is the call, and not what follows it.
    pub offset: u64,
}

pub(crate) fn find_all(lines: &[String]) -> impl Iterator<Item = Frame<'_>> {
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"([[:word:].]+)\+0x([0-9a-f]+)/0x([0-9a-f]+)(?: \[([[:word:]]+)(?: [0-9a-f]{40})?\])?").unwrap()
    });
    // A WARN's headline has its file and line already. A `?` marks a word on the stack that is no caller.
    let is_wanted = |text: &str| !text.starts_with("WARNING: ") && !text.trim_start().starts_with("? ");
    let unplaced = lines.iter().enumerate().filter(move |(_, text)| is_wanted(text));
    unplaced.filter_map(|(line, text)| {
        let parts = ADDRESS.captures(text)?;
        let [offset, size] = [2, 3].map(|index| u64::from_str_radix(&parts[index], 16).ok());
        // In a stack that was saved, the interrupted instruction follows the interrupt's entry with no mark.
        let was_interrupted = lines[..line].last().is_some_and(|above| above.trim_start().starts_with("asm_"));
        let is_return_address = !text.starts_with("RIP: ") && !was_interrupted;
        Some(Frame {
            line,
            module: parts.get(4).map(|name| name.as_str()),
            function: parts.get(1)?.as_str(),
            size: size?,
            offset: offset?.checked_sub(is_return_address.into()).filter(|&offset| Some(offset) < size)?,
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(report: &str) -> Vec<String> {
        let lines = Vec::from_iter(report.lines().map(String::from));
        let show = |it: Frame| format!("{}:{} {:x} of {:x}", it.module.unwrap_or(""), it.function, it.offset, it.size);
        find_all(&lines).map(show).collect()
    }

    #[test]
    fn a_caller_is_at_its_call_and_an_interrupted_function_where_it_stopped() {
        for (report, frame) in [
            ("RIP: 0010:f.cold+0x0/0x20 [ib_qib]", "ib_qib:f.cold 0 of 20"),
            (" f+0x20/0x20", ":f 1f of 20"),
            (" f+0x5/0x20 [m 0123456789abcdef0123456789abcdef01234567]", "m:f 4 of 20"),
            ("    [<00000000c0ffee00>] f.isra.0+0x5/0x20 [m]", "m:f.isra.0 4 of 20"),
            ("BUG: KASAN: slab-use-after-free in f+0x5/0x20 [m]", "m:f 4 of 20"),
            (" asm_common_interrupt+0x26/0x40\n f+0x5/0x20", ":f 5 of 20"),
            (" ? asm_exc_invalid_op+0x1a/0x20\n f+0x5/0x20", ":f 4 of 20"),
        ] {
            assert_eq!(found(report).last().unwrap(), frame);
        }
    }

    #[test]
    fn a_doubted_address_or_one_outside_its_function_is_no_frame() {
        let report =
            " ? f+0x5/0x20\nhint: f+0x0/0x20\nRIP: 0010:f+0x20/0x20\n f+0x1ffffffffffffffff/0x20\nRIP: 0033:0x7f00";
        assert_eq!(found(report), [""; 0]);
    }
}
