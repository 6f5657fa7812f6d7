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
protocol:
  source: mll-lab-nu/MindCube, templates.py and run_inference.py
  around_prompt: ["{prompt}"]
  around_question: ["{instruction}\n", "[Question]", "{question}", "{options}"]
  separator: " "
  instruction: |-
    [Task]
    The images show one scene from several viewpoints. Work out where its objects are.
    [Answer Instruction]
    Choose one option, and write only its letter and text between tags, as in <answer>B. Behind</answer>.
  reply: "<answer>{answer}. {option}</answer>"
  authors_wording: "eac00e786278"
  max_tokens: 4096
licence: MIT
citation: "Yin et al., MindCube: Spatial Mental Modeling from Limited Views, 2025, arXiv:2506.21458"
