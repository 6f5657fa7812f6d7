# The grid that RECAP's description outlines. Paths are relative to this file.
datasets:
  - {name: vsr, format: vsr, path: data/vsr/test.jsonl, download: true, families: [left_right, vertical, topology, depth]}
  - {name: whatsup, format: whatsup, path: data/whatsup, download: true}
  - {name: gsrbench, format: gsrbench, path: data/whatsup, download: true, families: [left_right, vertical]}

models:
  # The authors' Qwen code scores the answer with a space before it and the end of the turn after it, on small images.
  - {model: Qwen/Qwen3-VL-8B-Instruct, settings: {answer_tokens: authors, max_pixels: 50176}}
  - {model: Qwen/Qwen3-VL-2B-Instruct, settings: {answer_tokens: authors, max_pixels: 50176}}
  # For the others they score it as it is written.
  - {model: OpenGVLab/InternVL3_5-8B-HF, settings: {answer_tokens: option}}
  - {model: llava-hf/llava-1.5-7b-hf, settings: {answer_tokens: option}}
  - {model: llava-hf/llava-onevision-qwen2-7b-ov-hf, settings: {answer_tokens: option}}

runs:
  - method: recap
    settings: {probes: all}

# The authors' Table 1, with each risk tested against confidence.
table:
  table: pivot
  rows: [model, risk]
  columns: [dataset, metric]
  where: {dataset: [vsr, whatsup]}
  baseline: risk=confidence
  mean: false
