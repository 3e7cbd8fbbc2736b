//! `--shard`: one runner's part of the tests.

use std::str::FromStr;

#[derive(Clone, Copy)]
pub struct Shard {
    /// It counts from 1.
    number: u16,
    count: u16,
}

impl Shard {
    pub fn is_whole(self) -> bool {
        self.count == 1
    }

    /// Each shard is a run of neighbours, so few groups need a lab on two runners. Only the list decides, so all
    /// runners agree.
    pub fn take<T>(self, mut tests: Vec<T>) -> Vec<T> {
        let end = |number: u16| (tests.len() * usize::from(number)).div_ceil(self.count.into());
        let part = end(self.number - 1)..end(self.number);
        tests.drain(part).collect()
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(number, count): (&str, &str)| {
            Some(Self { number: number.trim().parse().ok()?, count: count.trim().parse().ok()? })
        };
        let shard = text.split_once('/').and_then(parse).filter(|shard| (1..=shard.count).contains(&shard.number));
        shard.ok_or("write it as I/N, such as 2/4, where I runs from 1 to N and N is at most 65535")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shards_together_have_each_test_once() {
        for (length, count) in (0..20).flat_map(|length| (1..25).map(move |count| (length, count))) {
            let tests = Vec::from_iter(0..length);
            let shards = Vec::from_iter((1..=count).map(|number| Shard { number, count }.take(tests.clone())));
            assert_eq!(shards.concat(), tests);
            assert!(shards.iter().all(|shard| shard.len() <= tests.len().div_ceil(count.into())));
        }
    }
}
