title: EmbSpatial-Bench
source:
  hub: Phineas476/EmbSpatial-Bench
  files: [embspatial_bench.json, data/test-*.parquet]
columns: {id: question_id, options: answer_options}
answers: index
categories: [relation, data_source]
official:
  samples: 3640
licence: Unconfirmed; see its page on the Hub. The images come from Matterport3D, ScanNet and AI2-THOR
citation: "Du et al., EmbSpatial-Bench: Benchmarking Spatial Understanding for Embodied Tasks with Large Vision-Language Models, 2024, arXiv:2406.05756"
