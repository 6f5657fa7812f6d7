title: RefSpatial-Bench
source:
  hub: BAAI/RefSpatial-Bench
  revision: "5cb4c34a36c09962442fc5b76e2e462b75008329"
  files: data/*-00000-of-00001.parquet
compose: {question: "{prompt} {suffix}"}
columns: {metadata: object}
ignore: [prompt, suffix]
derive:
  split:
    column: file
    cases: {location: ^location, placement: ^placement, unseen: ^unseen}
unique_within: split
pointing: {credit: nonzero}
categories: [split, step]
official:
  leave_out: {split: unseen}
  samples: [277, 200]
protocol:
  source: Zhoues/RoboRefer, Evaluation/test_benchmark.py and summarize_acc.py
licence: Apache-2.0
citation: "Zhou et al., RoboRefer: Towards Spatial Referring with Reasoning in Vision-Language Models for Robotics, 2025, arXiv:2506.04308"
