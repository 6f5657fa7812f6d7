title: MMSI-Bench
source:
  hub: RunsenXu/MMSI-Bench
  revision: "ec7c92bfaf7728fcca1d61e3e224e190af309436"
  files: MMSI_Bench.parquet
options_in_question: true
categories: question_type
official:
  samples: 1000
protocol:
  source: InternRobotics/MMSI-Bench, mmsi_bench.py; the limit is lmms-eval's
  around_question: ["{question}", "Options: {options}", "{instruction}"]
  option: "{letter}: {option}"
  separator: ", "
  instruction: Reply with only the letter of the right option, between backticks.
  reply: "`{answer}`"
  authors_wording: "ece01d7cc8e6"
  max_tokens: 2048
licence: CC BY-NC 4.0
citation: "Yang et al., MMSI-Bench: A Benchmark for Multi-Image Spatial Intelligence, 2025, arXiv:2505.23764"
