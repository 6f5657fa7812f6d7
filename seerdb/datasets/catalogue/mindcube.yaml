title: MindCube
source:
  hub: oscarqjh/MindCube_lmmseval  # lmms-eval's copy, with the prompts that the authors' script writes
  files: [tiny/combined-*.parquet, raw/MindCube_tinybench.jsonl, raw/MindCube.jsonl]
columns: {answer: gt_answer, prompt: input_prompt|question}
options_in_question: true
ignore: grounded_output
derive:
  setting:
    column: id
    cases: {around: around, rotation: rotation, translation: translation, among: among}
    otherwise: other
categories: setting
official:
  leave_out: {setting: translation}
  samples: [1050, 21154]  # tinybench, and the whole
licence: MIT
citation: "Yin et al., MindCube: Spatial Mental Modeling from Limited Views, 2025, arXiv:2506.21458"
