//! Text that a node or a file has chosen.

/// Whether a character can only stand for itself. Others start a line, steer a terminal, turn the text after them
/// round, or have no place in XML.
pub fn is_plain(character: char) -> bool {
    let is_layout = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    !(character.is_control() || is_layout || matches!(character, '\u{fffe}' | '\u{ffff}'))
}
