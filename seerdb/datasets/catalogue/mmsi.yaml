title: MMSI-Bench
source:
  hub: RunsenXu/MMSI-Bench
  files: MMSI_Bench.parquet
options_in_question: true
categories: question_type
official:
  samples: 1000
licence: CC BY-NC 4.0
citation: "Yang et al., MMSI-Bench: A Benchmark for Multi-Image Spatial Intelligence, 2025, arXiv:2505.23764"
