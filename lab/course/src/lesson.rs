//! The lessons. Each has one C file, which gives both its solution and its starting file.

use std::str::FromStr;

const OPENS: &str = "/* YOURS:";
const CLOSES: &str = "/* END */";

#[derive(Clone, Copy, Debug)]
pub struct Lesson {
    /// From 1.
    pub number: usize,
    pub name: &'static str,
    /// In Markdown.
    pub page: &'static str,
    source: &'static str,
}

macro_rules! lessons {
    ($($number:literal $name:literal),*) => {
        [$(Lesson {
            number: $number,
            name: $name,
            page: include_str!(concat!("../lessons/", $number, "-", $name, ".md")),
            source: include_str!(concat!("../lessons/", $number, "-", $name, ".c")),
        }),*]
    };
}

pub const LESSONS: [Lesson; 15] = lessons![
    1 "find", 2 "identify", 3 "i2c", 4 "interrupt", 5 "link", 6 "pio", 7 "receive", 8 "sdma", 9 "agent",
    10 "probe", 11 "handler", 12 "dma", 13 "locking", 14 "register", 15 "events"
];

/// What a lesson's file is part of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Track {
    Program,
    Module,
}

impl Track {
    pub fn lessons(self) -> &'static [Lesson] {
        let (program, module) = LESSONS.split_at(9);
        if self == Self::Program { program } else { module }
    }
}

impl Lesson {
    pub fn title(self) -> &'static str {
        self.page.lines().next().and_then(|heading| heading.split_once(". ")).map_or("", |(_, title)| title)
    }

    pub fn file(self, ending: &str) -> String {
        format!("{}-{}.{ending}", self.number, self.name)
    }

    pub fn track(self) -> Track {
        if self.number <= Track::Program.lessons().len() { Track::Program } else { Track::Module }
    }

    /// Within its track.
    pub fn and_earlier(self) -> &'static [Self] {
        let lessons = self.track().lessons();
        &lessons[..=self.number - lessons[0].number]
    }

    /// Whether a subnet manager must be there. It would get in the way of the other lessons.
    pub fn needs_manager(self) -> bool {
        self.and_earlier().len() == self.track().lessons().len()
    }

    pub fn solution(self) -> String {
        let lines = self.source.split_inclusive('\n').filter(|line| line.trim() != CLOSES);
        lines.map(|line| line.replace(OPENS, "/* Solved:")).collect()
    }

    /// The solution, less the parts that are the learner's.
    pub fn starter(self) -> String {
        let mut is_learners = false;
        let keep = |line: &&str| {
            let was_learners = is_learners;
            is_learners = line.contains(OPENS) || is_learners && line.trim() != CLOSES;
            !was_learners
        };
        self.source.split_inclusive('\n').filter(keep).map(|line| line.replace(OPENS, "/* TODO:")).collect()
    }
}

impl FromStr for Lesson {
    type Err = String;

    /// Takes a number, a name, or a file's path.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let stem = text.rsplit('/').next().unwrap_or_default().trim_end_matches(".c").trim_end_matches(".md");
        let is_meant =
            |it: &Self| stem.parse() == Ok(it.number) || stem == it.name || it.file("") == format!("{stem}.");
        LESSONS
            .into_iter()
            .find(is_meant)
            .ok_or_else(|| "the lessons are 1 to 15; `qibemu learn list` names them".into())
    }
}
