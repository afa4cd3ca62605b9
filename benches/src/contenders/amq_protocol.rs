//! The codec beneath lapin.

use std::hint::black_box;

use amq_protocol::frame::{AMQPFrame, parse_frame};
use anyhow::{Result, anyhow};

use crate::{
    contender::Contender,
    drive,
    run::Run,
    specimen, wire,
    workload::{Job, Workload},
};

pub const CONTENDER: Contender = Contender {
    name: "amq-protocol",
    takes_part: Workload::is_codec,
    run: |run| match run.workload.job {
        Job::Encode => encode(run),
        _ => decode(run),
    },
};

fn encode(run: &Run) -> Result<()> {
    let frames = specimen::frames(run, wire::publish());
    let mut out = Vec::new();
    drive::repeat(run, || {
        out.clear();
        wire::put_frames(black_box(&mut out), black_box(&frames))
    })
}

fn decode(run: &Run) -> Result<()> {
    let delivery = specimen::delivery(run)?;
    drive::repeat(run, || {
        let mut input = black_box(&delivery[..]);
        let mut content_len = 0;
        while !input.is_empty() {
            let (rest, frame) = parse_frame(input).map_err(|e| anyhow!("bad frame: {e}"))?;
            content_len += match black_box(&frame) {
                AMQPFrame::Header(_, header) => wire::headers_len(&header.properties),
                AMQPFrame::Body(_, body) => body.len(),
                _ => 0,
            };
            input = rest;
        }
        run.check(content_len)
    })
}
