//! A step's log, gathered into batches and kept within its limit.

use std::collections::VecDeque;

use protocol::{limits, log::LogBatch};

use super::context::Context;

/// Escaped as JSON, a batch and one more line still fit in a message.
const BATCH: usize = 128 * 1024;
const LONGEST_LINE: usize = 32 * 1024;
const TAIL: usize = limits::MIB as usize;

pub struct Log {
    batch: LogBatch,
    batch_bytes: usize,
    full: Vec<LogBatch>,
    /// Lines that an earlier worker has stored already.
    stored: u64,
    /// Bytes that the head may still take.
    room: usize,
    tail: VecDeque<String>,
    tail_bytes: usize,
    dropped: u64,
}

impl Log {
    pub fn new(context: &Context, stored: u64) -> Self {
        let batch = LogBatch {
            run: context.log.run,
            stack: context.log.stack.clone(),
            step: context.action.name().to_owned(),
            step_id: context.log.attempt.step.0,
            attempt: context.log.attempt.number,
            offset: 0,
            lines: Vec::new(),
        };
        Self::with_room(batch, stored, limits::LOG as usize - TAIL)
    }

    fn with_room(batch: LogBatch, stored: u64, room: usize) -> Self {
        Self {
            batch,
            batch_bytes: 0,
            full: Vec::new(),
            stored,
            room,
            tail: VecDeque::new(),
            tail_bytes: 0,
            dropped: 0,
        }
    }

    pub fn write(&mut self, text: &str) {
        for mut line in text.split('\n') {
            while line.len() > LONGEST_LINE {
                let (start, rest) = line.split_at(line.floor_char_boundary(LONGEST_LINE));
                self.write_line(start);
                line = rest;
            }
            self.write_line(line);
        }
    }

    fn write_line(&mut self, line: &str) {
        if self.room > 0 {
            self.room = self.room.saturating_sub(line.len() + 1);
            return self.keep(line.to_owned());
        }
        self.tail_bytes += line.len() + 1;
        self.tail.push_back(line.to_owned());
        while self.tail_bytes > TAIL {
            self.tail_bytes -= self.tail.pop_front().map_or(0, |line| line.len() + 1);
            self.dropped += 1;
        }
    }

    fn keep(&mut self, line: String) {
        if self.batch.offset < self.stored {
            self.batch.offset += 1;
            return;
        }
        self.batch_bytes += line.len() + 1;
        self.batch.lines.push(line);
        if self.batch_bytes >= BATCH {
            self.close_batch();
        }
    }

    pub fn close_batch(&mut self) {
        let lines = std::mem::take(&mut self.batch.lines);
        if !lines.is_empty() {
            let count = lines.len() as u64;
            self.full.push(LogBatch { lines, ..self.batch.clone() });
            self.batch.offset += count;
            self.batch_bytes = 0;
        }
    }

    pub fn finish(&mut self) {
        if self.dropped > 0 {
            self.keep(format!(
                "[ebb left out {} lines here: the log is over the limit of 100 MiB]",
                self.dropped
            ));
        }
        std::mem::take(&mut self.tail).into_iter().for_each(|line| self.keep(line));
        self.close_batch();
    }

    pub fn take_batches(&mut self) -> Vec<LogBatch> {
        std::mem::take(&mut self.full)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(stored: u64, room: usize, lines: impl Iterator<Item = String>) -> Vec<LogBatch> {
        let run = protocol::RunId(uuid::Uuid::nil());
        let batch = LogBatch {
            run,
            stack: None,
            step: "x".into(),
            step_id: 1,
            attempt: 1,
            offset: 0,
            lines: Vec::new(),
        };
        let mut log = Log::with_room(batch, stored, room);
        lines.for_each(|line| log.write(&line));
        log.finish();
        log.take_batches()
    }

    #[test]
    fn a_log_past_its_limit_keeps_its_head_and_tail_and_says_so() {
        let batches = write(0, 1000, (0..3000).map(|number| format!("{number:0999}")));
        let lines: Vec<_> = batches.into_iter().flat_map(|batch| batch.lines).collect();
        assert_eq!(lines[0].parse(), Ok(0));
        assert!(lines[1].contains("left out 1951 lines"), "{}", lines[1]);
        assert_eq!(lines.last().unwrap().parse(), Ok(2999));
    }

    #[test]
    fn a_resumed_log_goes_on_where_the_stored_one_ends() {
        let batches = write(2, 1000, ["a\nb", "c"].map(String::from).into_iter());
        assert_eq!((batches[0].offset, batches[0].lines.clone()), (2, vec!["c".to_owned()]));
    }
}
