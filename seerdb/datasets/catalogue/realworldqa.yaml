title: RealWorldQA
source:
  hub: xai-org/RealworldQA
  files: data/test-*.parquet
options_in_question: true  # or none: a word or a number is the answer
instruction: Please answer
official:
  samples: 765
licence: CC BY-ND 4.0
citation: "xAI, RealWorldQA, huggingface.co/datasets/xai-org/RealworldQA"
