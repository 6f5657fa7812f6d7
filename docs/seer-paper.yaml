# The grid that SEER's description outlines, with its seeds. The samples will not be the authors' own: our sampling
# code differs. It names no InternVL or LLaVA checkpoint, so those are RECAP's. Paths are relative to this file.
datasets:
  - {name: gqa-val, format: gqa, path: data/gqa/val_sceneGraphs.json, images: data/gqa/images, max_per_relation: 1500, seed: 23}
  - {name: vg, format: vg, path: data/vg/relationships.json, images: data/vg, max_per_relation: 1500, seed: 23}
  - {name: gqa-train, format: gqa, path: data/gqa/train_sceneGraphs.json, images: data/gqa/images, max_per_relation: 1500, seed: 20270723}
  - {name: gqa-complete, split: complete, source: gqa-val, seed: 2027}
  - {name: vg-complete, split: complete, source: vg, seed: 2027}
  - {name: gqa-train-complete, split: complete, source: gqa-train, seed: 20270723}
  - {name: gqa-900, split: balance, source: gqa-complete, per_relation: 100, seed: 23}
  - {name: vg-900, split: balance, source: vg-complete, per_relation: 100, seed: 23}
  - {name: frozen-900, split: freeze, source: gqa-train-complete, per_relation: 100, exclude: [gqa-complete, vg-complete], seed: 20270723}
  - {name: vsr, format: vsr, path: data/vsr/test.jsonl, download: true}
  - {name: spatialsense, format: spatialsense, path: data/spatialsense/annotations.json, settings: {split: test}}
  - {name: coco-geom, format: coco, path: data/coco/annotations/instances_val2017.json}

models:
  - Qwen/Qwen3-VL-8B-Instruct
  - Qwen/Qwen3-VL-8B-Thinking
  - Qwen/Qwen2.5-VL-7B-Instruct
  - OpenGVLab/InternVL3_5-8B-HF
  - llava-hf/llava-1.5-7b-hf

runs:  # the paper scores each option as it is written
  - method: seer
    tags: {set: balanced}
    datasets: [gqa-900, vg-900]
    models: [Qwen/Qwen3-VL-8B-Instruct, Qwen/Qwen3-VL-8B-Thinking, Qwen/Qwen2.5-VL-7B-Instruct, OpenGVLab/InternVL3_5-8B-HF]
    settings: {answer_tokens: option, controls: all, reciprocal: true}
  - method: seer
    tags: {set: balanced}
    datasets: [gqa-900, vg-900]
    models: [llava-hf/llava-1.5-7b-hf]
    grounder: Qwen/Qwen3-VL-8B-Instruct
    settings: {answer_tokens: option, grounder.answer_tokens: option, reciprocal: true}
  - method: seer
    datasets: [frozen-900, vsr, spatialsense, coco-geom]
    models: [Qwen/Qwen3-VL-8B-Instruct, Qwen/Qwen3-VL-8B-Thinking]
    settings: {answer_tokens: option, reciprocal: true}

# Each model's gain over GQA and Visual Genome together. Once people have filled in an audit: seerdb report audit_rates
table: {table: pooled, tags: {set: balanced}}
